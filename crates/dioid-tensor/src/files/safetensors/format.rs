//! Between tensors and the bytes of the format.

use std::borrow::Cow;

use dioid_cpu::memory;
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, View};

use crate::dtype::Values;
use crate::{DType, Element, Result, Tensor, bail, with_element};

/// A file's checked header, and its data.
///
/// `SafeTensors::read_metadata` adds the header's sizes without a check, so it panics on some damaged
/// files wherever overflow checks are on.
pub fn split_header(bytes: &[u8]) -> Result<(Metadata, &[u8]), String> {
    /// The format's limit.
    const MAX_HEADER: u64 = 100_000_000;

    let (size, rest) = bytes.split_first_chunk().ok_or("it has no header")?;
    let size = u64::from_le_bytes(*size);
    let parts = rest.split_at_checked(size as usize).filter(|_| size <= MAX_HEADER);
    let (header, body) = parts.ok_or_else(|| format!("its header claims {size} bytes"))?;
    let header: Metadata = serde_json::from_slice(header).map_err(|error| error.to_string())?;
    if header.data_len() != body.len() {
        return Err(format!("it has {} bytes of data, not {}", body.len(), header.data_len()));
    }
    Ok((header, body))
}

const DTYPES: &[(DType, Dtype)] = &[
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    #[cfg(feature = "f16")]
    (DType::F16, Dtype::F16),
    #[cfg(feature = "f16")]
    (DType::BF16, Dtype::BF16),
    (DType::Bool, Dtype::BOOL),
    (DType::I64, Dtype::I64),
    (DType::I32, Dtype::I32),
    (DType::I16, Dtype::I16),
    (DType::U16, Dtype::U16),
    (DType::I8, Dtype::I8),
    (DType::U8, Dtype::U8),
];

/// Converts between native and little-endian elements of `size` bytes.
fn little_endian(bytes: &[u8], size: usize) -> Cow<'_, [u8]> {
    if cfg!(target_endian = "little") {
        Cow::Borrowed(bytes)
    } else {
        bytes.chunks_exact(size).flat_map(|element| element.iter().rev().copied()).collect()
    }
}

fn decode_as<T: Element>(bytes: &[u8], shape: &[usize]) -> Result<Tensor> {
    let mut values = memory::with_capacity(bytes.len() / size_of::<T>())?;
    for element in little_endian(bytes, size_of::<T>()).chunks_exact(size_of::<T>()) {
        match bytemuck::checked::try_pod_read_unaligned::<T>(element) {
            Ok(value) => values.push(value),
            Err(_) => bail!(File, "", "byte {} is not a bool", element[0]),
        }
    }
    Tensor::from_values("", Values::from_vec(values), shape)
}

/// The tensor, unless this build lacks its dtype.
pub fn decode(info: &TensorInfo, bytes: &[u8]) -> Option<Result<Tensor>> {
    let &(dtype, _) = DTYPES.iter().find(|(_, stored)| *stored == info.dtype)?;
    Some(with_element!(dtype, T => decode_as::<T>(bytes, &info.shape)))
}

/// A tensor of a dtype that this build lacks, as it was stored.
pub struct Foreign {
    dtype: Dtype,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl Foreign {
    pub fn new(info: &TensorInfo, bytes: &[u8]) -> Result<Self> {
        let bytes = memory::collected(bytes.len(), bytes.iter().copied())?;
        Ok(Self { dtype: info.dtype, shape: info.shape.clone(), bytes })
    }

    /// The error for reading it.
    pub fn refuse<T>(&self, op: &str, name: &str) -> Result<T> {
        let is_optional = matches!(self.dtype, Dtype::F16 | Dtype::BF16);
        let hint = if is_optional { " without the `f16` feature" } else { "" };
        bail!(DType, op, "tensor {name:?}: dtype {} is not supported{hint}", self.dtype)
    }

    pub fn entry(&self) -> Entry<'_> {
        Entry { dtype: self.dtype, shape: &self.shape, bytes: Cow::Borrowed(&self.bytes) }
    }
}

impl std::fmt::Debug for Foreign {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {:?}", self.dtype, self.shape)
    }
}

/// A tensor, as the format's writer takes it.
pub struct Entry<'a> {
    dtype: Dtype,
    shape: &'a [usize],
    bytes: Cow<'a, [u8]>,
}

impl<'a> Entry<'a> {
    /// For a contiguous tensor on the CPU.
    pub fn new(tensor: &'a Tensor) -> Result<Self> {
        let own = tensor.dtype();
        let &(_, dtype) =
            DTYPES.iter().find(|(dtype, _)| *dtype == own).expect("every dtype is listed");
        let bytes = with_element!(own, T => bytemuck::cast_slice(tensor.as_slice::<T>()?));
        Ok(Self { dtype, shape: tensor.shape(), bytes: little_endian(bytes, own.size()) })
    }
}

impl View for Entry<'_> {
    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn shape(&self) -> &[usize] {
        self.shape
    }

    fn data(&self) -> Cow<'_, [u8]> {
        Cow::Borrowed(&self.bytes)
    }

    fn data_len(&self) -> usize {
        self.bytes.len()
    }
}
