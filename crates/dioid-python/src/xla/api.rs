//! The part of XLA's `xla/ffi/api/c_api.h` that a handler needs. A struct may end before the header's does.

use std::ffi::{c_char, c_int, c_void};
use std::mem::offset_of;

use dioid::DType;

/// Declares structs with the header's names for their fields, and lists where those lie.
macro_rules! structs {
    ($($name:ident as $c_name:literal { $($field:ident: $type:ty,)+ })+) => {
        $(
            #[repr(C)]
            #[allow(non_snake_case, reason = "the names are the header's")]
            pub struct $name {
                $(pub $field: $type,)+
            }
        )+

        /// Each field's struct in the header, its name, its offset and its size.
        const FIELDS: &[(&str, &str, usize, usize)] =
            &[$($(($c_name, stringify!($field), offset_of!($name, $field), size_of::<$type>()),)+)+];
    };
}

structs! {
    Extension as "XLA_FFI_Extension_Base" {
        struct_size: usize,
        r#type: c_int,
        next: *mut Extension,
    }
    Version as "XLA_FFI_Api_Version" {
        struct_size: usize,
        extension_start: *mut Extension,
        major_version: c_int,
        minor_version: c_int,
    }
    Metadata as "XLA_FFI_Metadata" {
        struct_size: usize,
        api_version: Version,
        traits: u32,
    }
    MetadataExtension as "XLA_FFI_Metadata_Extension" {
        extension_base: Extension,
        metadata: *mut Metadata,
    }
    NewError as "XLA_FFI_Error_Create_Args" {
        struct_size: usize,
        extension_start: *mut Extension,
        message: *const c_char,
        errc: c_int,
    }
    Api as "XLA_FFI_Api" {
        struct_size: usize,
        extension_start: *mut Extension,
        api_version: Version,
        internal_api: *const c_void,
        XLA_FFI_Error_Create: unsafe extern "C" fn(*mut NewError) -> *mut c_void,
        XLA_FFI_Error_GetMessage: *const c_void,
        XLA_FFI_Error_Destroy: *const c_void,
        XLA_FFI_Handler_Register: *const c_void,
        XLA_FFI_Stream_Get: unsafe extern "C" fn(*mut GetStream) -> *mut c_void,
        XLA_FFI_Type_Register: *const c_void,
        XLA_FFI_ExecutionContext_Get: *const c_void,
        XLA_FFI_State_Set: *const c_void,
        XLA_FFI_State_Get: *const c_void,
        XLA_FFI_DeviceMemory_Allocate: *const c_void,
        XLA_FFI_DeviceMemory_Free: *const c_void,
        XLA_FFI_ThreadPool_Schedule: *const c_void,
        XLA_FFI_ThreadPool_NumThreads: *const c_void,
        XLA_FFI_Future_Create: *const c_void,
        XLA_FFI_Future_SetAvailable: *const c_void,
        XLA_FFI_Future_SetError: *const c_void,
        XLA_FFI_RunId_Get: *const c_void,
        XLA_FFI_DeviceOrdinal_Get: unsafe extern "C" fn(*mut GetOrdinal) -> *mut c_void,
    }
    GetStream as "XLA_FFI_Stream_Get_Args" {
        struct_size: usize,
        extension_start: *mut Extension,
        ctx: *mut c_void,
        stream: *mut c_void,
    }
    GetOrdinal as "XLA_FFI_DeviceOrdinal_Get_Args" {
        struct_size: usize,
        extension_start: *mut Extension,
        ctx: *mut c_void,
        device_ordinal: i32,
    }
    Buffer as "XLA_FFI_Buffer" {
        struct_size: usize,
        extension_start: *mut Extension,
        dtype: c_int,
        data: *mut u8,
        rank: i64,
        dims: *const i64,
    }
    ByteSpan as "XLA_FFI_ByteSpan" {
        ptr: *const u8,
        len: usize,
    }
    Arguments as "XLA_FFI_Args" {
        struct_size: usize,
        extension_start: *mut Extension,
        size: i64,
        types: *const c_int,
        args: *const *const Buffer,
    }
    Results as "XLA_FFI_Rets" {
        struct_size: usize,
        extension_start: *mut Extension,
        size: i64,
        types: *const c_int,
        rets: *const *const Buffer,
    }
    Attributes as "XLA_FFI_Attrs" {
        struct_size: usize,
        extension_start: *mut Extension,
        size: i64,
        types: *const c_int,
        names: *const *const ByteSpan,
        attrs: *const *const c_void,
    }
    CallFrame as "XLA_FFI_CallFrame" {
        struct_size: usize,
        extension_start: *mut Extension,
        api: *const Api,
        ctx: *mut c_void,
        stage: c_int,
        args: Arguments,
        rets: Results,
        attrs: Attributes,
    }
}

/// Declares members of the header's enums, and lists them.
macro_rules! constants {
    ($($name:ident as $c_name:literal = $value:literal;)+) => {
        $(pub const $name: c_int = $value;)+

        const CONSTANTS: &[(&str, c_int)] = &[$(($c_name, $value),)+];
    };
}

constants! {
    MAJOR_VERSION as "XLA_FFI_API_MAJOR" = 0;
    METADATA as "XLA_FFI_Extension_Metadata" = 1;
    STRING as "XLA_FFI_AttrType_STRING" = 4;
    INVALID_ARGUMENT as "XLA_FFI_Error_Code_INVALID_ARGUMENT" = 3;
    RESOURCE_EXHAUSTED as "XLA_FFI_Error_Code_RESOURCE_EXHAUSTED" = 8;
    UNIMPLEMENTED as "XLA_FFI_Error_Code_UNIMPLEMENTED" = 12;
}

/// The oldest version that has all of the above. XLA accepts a handler for an older version than its own.
pub const MINOR_VERSION: c_int = 1;

/// Each dtype's name after `XLA_FFI_DataType_`, and its number.
pub const DTYPES: [(DType, &str, c_int); 11] = [
    (DType::F32, "F32", 11),
    (DType::U8, "U8", 6),
    (DType::I32, "S32", 4),
    (DType::F64, "F64", 12),
    (DType::I64, "S64", 5),
    (DType::F16, "F16", 10),
    (DType::BF16, "BF16", 16),
    (DType::Bool, "PRED", 1),
    (DType::I16, "S16", 3),
    (DType::I8, "S8", 2),
    (DType::U16, "U16", 7),
];

/// All that this file takes for granted, as expressions in C that must hold.
pub fn assumptions() -> Vec<String> {
    let fields = FIELDS.iter().map(|(name, field, offset, size)| {
        let field = field.trim_start_matches("r#");
        format!("offsetof({name}, {field}) == {offset} && sizeof((({name}*)0)->{field}) == {size}")
    });
    let constants = CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}"));
    let dtypes =
        DTYPES.iter().map(|(_, name, value)| format!("XLA_FFI_DataType_{name} == {value}"));
    fields
        .chain(constants)
        .chain(dtypes)
        .chain([format!("XLA_FFI_API_MINOR >= {MINOR_VERSION}")])
        .collect()
}
