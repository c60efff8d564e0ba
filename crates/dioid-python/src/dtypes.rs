//! The names that NumPy, PyTorch and JAX all give to dioid's dtypes.

use dioid::{DType, Error, ErrorKind, Result};

const NAMES: [(DType, &str); 11] = [
    (DType::F32, "float32"),
    (DType::F64, "float64"),
    (DType::F16, "float16"),
    (DType::BF16, "bfloat16"),
    (DType::Bool, "bool"),
    (DType::I64, "int64"),
    (DType::I32, "int32"),
    (DType::I16, "int16"),
    (DType::I8, "int8"),
    (DType::U16, "uint16"),
    (DType::U8, "uint8"),
];

pub fn name(dtype: DType) -> &'static str {
    NAMES.iter().find(|(own, _)| *own == dtype).map_or(dtype.name(), |(_, name)| name)
}

/// The dtype that is called `name`. An error is about that `argument` of `op`.
pub fn parse(op: &str, argument: &str, name: &str) -> Result<DType> {
    let found = NAMES.iter().find(|(_, own)| *own == name).map(|(dtype, _)| *dtype);
    found.ok_or_else(|| {
        let known = NAMES.map(|(_, name)| name).join(", ");
        let message = format!("{argument} has dtype {name}, but dioid has only {known}");
        Error::new(ErrorKind::DType, op, message)
    })
}
