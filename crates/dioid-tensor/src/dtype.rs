//! Element types, at run time and at compile time.

use std::fmt;

use dioid_cpu::float::Float;

#[cfg(feature = "f16")]
use half::{bf16, f16};
use smallvec::SmallVec;

/// A Rust type that a tensor can hold. It cannot be implemented outside dioid.
///
/// ```
/// # use dioid_tensor::{DType, Element};
/// fn dtype_of<T: Element>(_: &[T]) -> DType {
///     T::DTYPE
/// }
/// assert_eq!(dtype_of(&[1u8, 2]), DType::U8);
/// ```
pub trait Element:
    Stored + Copy + Default + PartialOrd + fmt::Debug + Send + Sync + 'static
{
    /// The type's run-time name.
    const DTYPE: DType;
}

/// A floating-point [`Element`] whose wide type is one too.
pub trait FloatElement: Element + Float<Wide: Element> {}

impl<F: Element + Float<Wide: Element>> FloatElement for F {}

/// The values of a buffer. A single one lies inline, so that a number as an operand costs little.
pub type Values<T> = SmallVec<[T; 1]>;

/// Any element's value, exactly.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int(i64),
    Float(f64),
}

/// The private half of [`Element`].
pub trait Stored:
    Sized + bytemuck::Zeroable + bytemuck::NoUninit + bytemuck::CheckedBitPattern
{
    fn wrap(values: Values<Self>) -> Buffer;
    fn wrap_slice(values: &[Self]) -> Slice<'_>;
    fn wrap_slice_mut(values: &mut [Self]) -> SliceMut<'_>;
    /// The elements, or else their dtype.
    fn of_slice(slice: Slice<'_>) -> Result<&[Self], DType>;
    fn of_slice_mut(slice: SliceMut<'_>) -> Result<&mut [Self], DType>;
    fn values_mut(buffer: &mut Buffer) -> Option<&mut Values<Self>>;
    fn to_number(self) -> Number;
    /// Converts as Rust's `as` does; a bool is whatever is not 0.
    fn from_number(number: Number) -> Self;

    /// The same slice, where generic code has found that `U` is this type.
    fn same<U: bytemuck::Pod>(values: &[Self]) -> &[U] {
        bytemuck::cast_slice(values)
    }

    /// As [`Stored::same`].
    fn same_mut<U: bytemuck::Pod>(values: &mut [Self]) -> &mut [U];
}

macro_rules! pod_slice_mut {
    (bool, $values:ident) => {
        unreachable!("{} bools are not numbers", $values.len())
    };
    ($t:ident, $values:ident) => {
        bytemuck::cast_slice_mut($values)
    };
}

macro_rules! dtypes {
    ($($(#[$cfg:meta])* $variant:ident $t:ident $doc:literal, $to:expr, $int:expr, $float:expr;)+) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $($(#[$cfg])* #[doc = $doc] $variant,)+
        }

        impl DType {
            /// The name of the Rust type, such as `f32`.
            pub const fn name(self) -> &'static str {
                match self {
                    $($(#[$cfg])* Self::$variant => stringify!($t),)+
                }
            }

            /// The bytes of one element.
            pub const fn size(self) -> usize {
                match self {
                    $($(#[$cfg])* Self::$variant => size_of::<$t>(),)+
                }
            }
        }

        /// Memory of one dtype.
        #[allow(missing_docs)]
        pub enum Buffer {
            $($(#[$cfg])* $variant(Values<$t>),)+
        }

        /// Borrowed memory of one dtype.
        #[derive(Clone, Copy)]
        #[allow(missing_docs)]
        // A whole word for the tag lets these pass in registers, which loops of small steps depend on.
        #[repr(usize)]
        pub enum Slice<'a> {
            $($(#[$cfg])* $variant(&'a [$t]),)+
        }

        /// Memory of one dtype, borrowed for writing.
        #[allow(missing_docs)]
        #[repr(usize)]
        pub enum SliceMut<'a> {
            $($(#[$cfg])* $variant(&'a mut [$t]),)+
        }

        impl Buffer {
            /// All of it.
            #[inline]
            pub fn slice(&self) -> Slice<'_> {
                match self {
                    $($(#[$cfg])* Self::$variant(values) => Slice::$variant(values),)+
                }
            }

            /// All of it.
            #[inline]
            pub fn slice_mut(&mut self) -> SliceMut<'_> {
                match self {
                    $($(#[$cfg])* Self::$variant(values) => SliceMut::$variant(values),)+
                }
            }
        }

        impl Slice<'_> {
            /// The type of the elements.
            #[inline]
            pub fn dtype(self) -> DType {
                match self {
                    $($(#[$cfg])* Self::$variant(_) => DType::$variant,)+
                }
            }

            pub(crate) fn len(self) -> usize {
                match self {
                    $($(#[$cfg])* Self::$variant(values) => values.len(),)+
                }
            }

            /// Where the first element lies.
            pub fn address(self) -> usize {
                match self {
                    $($(#[$cfg])* Self::$variant(values) => values.as_ptr().addr(),)+
                }
            }

            /// The elements from `start` on.
            #[inline(always)]
            pub fn skip(self, start: usize) -> Self {
                match self {
                    $($(#[$cfg])* Self::$variant(values) => Self::$variant(&values[start..]),)+
                }
            }
        }

        impl SliceMut<'_> {
            /// A borrow for reading.
            #[inline]
            pub fn shared(&self) -> Slice<'_> {
                match self {
                    $($(#[$cfg])* Self::$variant(values) => Slice::$variant(values),)+
                }
            }

            /// A shorter borrow.
            #[inline]
            pub fn reborrow(&mut self) -> SliceMut<'_> {
                match self {
                    $($(#[$cfg])* Self::$variant(values) => SliceMut::$variant(values),)+
                }
            }

            /// The elements before `at`, and the rest.
            #[inline(always)]
            pub fn split_at(self, at: usize) -> (Self, Self) {
                match self {
                    $($(#[$cfg])* Self::$variant(values) => {
                        let (first, rest) = values.split_at_mut(at);
                        (Self::$variant(first), Self::$variant(rest))
                    })+
                }
            }

            /// Copies `from`, which has the same dtype and length.
            pub fn copy_from(&mut self, from: Slice<'_>) {
                match (self, from) {
                    $($(#[$cfg])* (Self::$variant(to), Slice::$variant(from)) => to.copy_from_slice(from),)+
                    _ => unreachable!("the dtypes differ"),
                }
            }

            /// Sets every element to zero.
            pub fn clear(&mut self) {
                match self {
                    $($(#[$cfg])* Self::$variant(values) => values.fill(Default::default()),)+
                }
            }
        }

        $(
            $(#[$cfg])*
            impl Element for $t {
                const DTYPE: DType = DType::$variant;
            }

            $(#[$cfg])*
            #[allow(clippy::redundant_closure_call)]
            impl Stored for $t {
                #[inline]
                fn wrap(values: Values<Self>) -> Buffer {
                    Buffer::$variant(values)
                }

                #[inline]
                fn wrap_slice(values: &[Self]) -> Slice<'_> {
                    Slice::$variant(values)
                }

                #[inline]
                fn wrap_slice_mut(values: &mut [Self]) -> SliceMut<'_> {
                    SliceMut::$variant(values)
                }

                #[inline]
                fn of_slice(slice: Slice<'_>) -> Result<&[Self], DType> {
                    if let Slice::$variant(values) = slice { Ok(values) } else { Err(slice.dtype()) }
                }

                #[inline]
                fn of_slice_mut(slice: SliceMut<'_>) -> Result<&mut [Self], DType> {
                    if let SliceMut::$variant(values) = slice { Ok(values) } else { Err(slice.shared().dtype()) }
                }

                #[inline]
                fn values_mut(buffer: &mut Buffer) -> Option<&mut Values<Self>> {
                    if let Buffer::$variant(values) = buffer { Some(values) } else { None }
                }

                fn same_mut<U: bytemuck::Pod>(values: &mut [Self]) -> &mut [U] {
                    pod_slice_mut!($t, values)
                }

                #[inline(always)]
                fn to_number(self) -> Number {
                    $to(self.into())
                }

                #[inline(always)]
                fn from_number(number: Number) -> Self {
                    match number {
                        Number::Int(value) => $int(value),
                        Number::Float(value) => $float(value),
                    }
                }
            }
        )+
    };
}

dtypes! {
    F32 f32 "`f32`.", Number::Float, |v| v as f32, |v| v as f32;
    F64 f64 "`f64`.", Number::Float, |v| v as f64, |v| v;
    #[cfg(feature = "f16")]
    F16 f16 "IEEE half precision, with the `f16` feature.", Number::Float,
        |v| f16::from_f32(round_to_odd(v as f64)), |v| f16::from_f32(round_to_odd(v));
    #[cfg(feature = "f16")]
    BF16 bf16 "bfloat16, with the `f16` feature.", Number::Float,
        |v| bf16::from_f32(round_to_odd(odd_f64(v))), |v| bf16::from_f32(round_to_odd(v));
    Bool bool "`bool`.", Number::Int, |v| v != 0, |v| v != 0.0;
    I64 i64 "`i64`, the type of indices and lengths.", Number::Int, |v| v, |v| v as i64;
    I32 i32 "`i32`.", Number::Int, |v| v as i32, |v| v as i32;
    I16 i16 "`i16`.", Number::Int, |v| v as i16, |v| v as i16;
    U16 u16 "`u16`.", Number::Int, |v| v as u16, |v| v as u16;
    I8 i8 "`i8`.", Number::Int, |v| v as i8, |v| v as i8;
    U8 u8 "`u8`.", Number::Int, |v| v as u8, |v| v as u8;
}

/// Narrows to f32 so that rounding the result to 16 bits is as good as rounding `value` once.
#[cfg(feature = "f16")]
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if !nearest.is_finite() || f64::from(nearest) == value {
        return nearest;
    }
    let toward_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(toward_zero | 1)
}

/// As [`round_to_odd`], from an integer to f64.
#[cfg(feature = "f16")]
fn odd_f64(value: i64) -> f64 {
    /// The bits that an f64 may lack.
    const LOW: i64 = (1 << 11) - 1;

    let fits = value.unsigned_abs() < 1 << 53 || value & LOW == 0;
    (if fits { value } else { (value & !LOW) | (LOW + 1) }) as f64
}

impl DType {
    /// Whether this is f32, f64, f16 or bf16: a type that can have gradients.
    pub const fn is_float(self) -> bool {
        crate::with_float!(self, _F => true, else => false)
    }

    /// Whether this is a signed or unsigned integer type.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }

    /// The type that arithmetic on this one is done in: f32 for f16 and bf16, else itself.
    #[doc(hidden)]
    pub const fn wide(self) -> Self {
        if self.is_float() && self.size() < 4 { Self::F32 } else { self }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Runs `body` with `F` naming the Rust type of a float dtype, or `other` for the rest.
#[cfg(feature = "f16")]
#[doc(hidden)]
#[macro_export]
macro_rules! with_float {
    ($dtype:expr, $F:ident => $body:expr, else => $other:expr) => {
        $crate::with_types!($dtype, $F => $body, $other; F32 f32, F64 f64, F16 $crate::f16, BF16 $crate::bf16)
    };
}

/// Runs `body` with `F` naming the Rust type of a float dtype, or `other` for the rest.
#[cfg(not(feature = "f16"))]
#[doc(hidden)]
#[macro_export]
macro_rules! with_float {
    ($dtype:expr, $F:ident => $body:expr, else => $other:expr) => {
        $crate::with_types!($dtype, $F => $body, $other; F32 f32, F64 f64)
    };
}

/// As [`with_float`], for a `body` that gives a `Result`: any other dtype is an error.
#[doc(hidden)]
#[macro_export]
macro_rules! try_float {
    ($dtype:expr, $F:ident => $body:expr) => {{
        let dtype = $dtype;
        $crate::with_float!(dtype, $F => $body, else => $crate::internal::unsuited(dtype, "floats"))
    }};
}

/// Runs `body` with `T` naming the Rust type of an integer dtype, or `other` for the rest.
#[doc(hidden)]
#[macro_export]
macro_rules! with_integer {
    ($dtype:expr, $T:ident => $body:expr, else => $other:expr) => {
        $crate::with_types!($dtype, $T => $body, $other; I64 i64, I32 i32, I16 i16, U16 u16, I8 i8, U8 u8)
    };
}

/// Runs `body` with `T` naming the Rust type of a dtype.
#[doc(hidden)]
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_float!($dtype, $T => $body, else => $crate::with_integer!($dtype, $T => $body, else => {
            type $T = bool;
            $body
        }))
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! with_types {
    ($dtype:expr, $T:ident => $body:expr, $other:expr; $($variant:ident $t:ty),+) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $T = $t;
                $body
            })+
            _ => $other,
        }
    };
}
