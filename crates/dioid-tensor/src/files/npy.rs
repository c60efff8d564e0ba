//! One tensor in a file of NumPy's.

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::Path;

use dioid_cpu::memory;
use npyz::{AutoSerialize, Deserialize, NpyFile, Order, WriteOptions, WriterBuilder};

use super::FileAccess;
use crate::{DType, Device, Element, Error, Result, Tensor, bail};

/// The longest header that NumPy itself takes.
const MOST_HEADER_BYTES: usize = 10_000;

/// What the format calls a dtype, after the byte order, and the functions for it.
struct Format {
    dtype: DType,
    code: &'static str,
    read: fn(NpyFile<&[u8]>) -> Result<Tensor>,
    write: fn(&Tensor, &Path) -> io::Result<()>,
}

const fn format<T: Element + AutoSerialize + Deserialize>(code: &'static str) -> Format {
    Format { dtype: T::DTYPE, code, read: read::<T>, write: write::<T> }
}

const FORMATS: &[Format] = &[
    format::<f32>("f4"),
    format::<f64>("f8"),
    #[cfg(feature = "f16")]
    format::<half::f16>("f2"),
    format::<bool>("b1"),
    format::<i64>("i8"),
    format::<i32>("i4"),
    format::<i16>("i2"),
    format::<u16>("u2"),
    format::<i8>("i1"),
    format::<u8>("u1"),
];

impl Tensor {
    /// Reads a file that `numpy.save` wrote, in either byte order. One in Fortran's order gives a
    /// transposed view. It needs the `npy` feature.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("steps.npy");
    /// Tensor::arange(3)?.save_npy(&path)?;
    /// assert_eq!(Tensor::load_npy(&path)?.to_vec::<i64>()?, [0, 1, 2]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If it cannot be read, is damaged, or holds a dtype that this build lacks. Pickles are never read.
    pub fn load_npy(path: impl AsRef<Path>) -> Result<Self> {
        load(FileAccess { op: "load_npy", path: path.as_ref() })
    }

    /// Writes a file for `numpy.load`. It appears whole or not at all, and a failure leaves an
    /// older one as it was. It needs the `npy` feature.
    ///
    /// # Errors
    /// If the tensor is a stand-in or is bf16, which NumPy lacks, or if writing fails.
    pub fn save_npy(&self, path: impl AsRef<Path>) -> Result<()> {
        save(self, FileAccess { op: "save_npy", path: path.as_ref() })
    }
}

fn save(x: &Tensor, access: FileAccess<'_>) -> Result<()> {
    let Some(format) = FORMATS.iter().find(|format| format.dtype == x.dtype()) else {
        bail!(DType, access.op, "NumPy has no {}; convert the tensor to f32", x.dtype());
    };
    if x.is_stand_in() {
        bail!(NoData, access.op, "the tensor is a stand-in");
    }
    let x = x.detach().to_device(&Device::CPU)?.contiguous()?;
    access.replace(|draft| (format.write)(&x, draft))
}

fn write<T: Element + AutoSerialize>(x: &Tensor, path: &Path) -> io::Result<()> {
    let shape: Vec<_> = x.shape().iter().map(|&size| size as u64).collect();
    let options = WriteOptions::<T>::new().default_dtype().shape(&shape);
    let mut writer = options.writer(BufWriter::new(File::create(path)?)).begin_nd()?;
    writer.extend(x.as_slice::<T>().map_err(io::Error::other)?.iter().copied())?;
    writer.finish()
}

fn load(access: FileAccess<'_>) -> Result<Tensor> {
    let bytes = access.read()?;
    let data = data_bytes(&bytes).map_err(|why| access.error(why))?;
    let file = NpyFile::new(&bytes[..])
        .map_err(|why| access.error(format!("its header is damaged ({why})")))?;
    let name = file.dtype().descr().replace('\'', "");
    let Some(format) = FORMATS.iter().find(|format| name.get(1..) == Some(format.code)) else {
        let is_half = name.ends_with("f2");
        let cure = if is_half { "enable the `f16` feature" } else { "convert it with `astype`" };
        return Err(access.error(format!("dtype {name:?} is not supported; {cure}")));
    };
    let due = u128::from(file.len()) * format.dtype.size() as u128;
    if due != data as u128 {
        let why = format!("it has {data} bytes of data, but {name}{:?} needs {due}", file.shape());
        return Err(access.error(why));
    }
    (format.read)(file).map_err(|error| {
        Error::new(error.kind(), access.op, format!("{}: {error}", access.path.display()))
    })
}

/// The bytes after the header, if that is one which the parser is safe with. It would allocate whatever
/// length a file claims, take exponential time over nested brackets, and overflow on a huge shape.
fn data_bytes(bytes: &[u8]) -> Result<usize, String> {
    let (length, rest) = match bytes.strip_prefix(b"\x93NUMPY") {
        Some([1, _, a, b, rest @ ..]) => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        Some([_, _, a, b, c, d, rest @ ..]) => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        _ if bytes.starts_with(b"PK") => {
            return Err("it is an archive; unzip a .npz file to get its arrays".into());
        }
        _ => return Err("it is not a .npy file".into()),
    };
    let header = rest.get(..length as usize).filter(|header| header.len() <= MOST_HEADER_BYTES);
    let header = header.ok_or_else(|| format!("its header claims {length} bytes"))?;
    let text = String::from_utf8_lossy(header);
    let count = |mark| header.iter().filter(|&&byte| byte == mark).count();
    if count(b'[') > 0 {
        return Err("it holds records; save each field as an array of its own".into());
    }
    let sizes = text.split(['(', ')']).nth(1).filter(|_| [count(b'{'), count(b'(')] == [1, 1]);
    let sizes = sizes.ok_or("its header is damaged")?;
    let mut words = sizes.split(',').map(str::trim).filter(|word| !word.is_empty());
    match words.try_fold(1isize, |len, word| len.checked_mul(word.parse::<isize>().ok()?.max(1))) {
        Some(_) => Ok(rest.len() - header.len()),
        None => Err(format!("its shape ({}) is damaged or too large", sizes.escape_debug())),
    }
}

fn read<T: Element + Deserialize>(file: NpyFile<&[u8]>) -> Result<Tensor> {
    let (mut shape, order): (Vec<_>, _) =
        (file.shape().iter().map(|&size| size as usize).collect(), file.order());
    let mut values = memory::with_capacity(file.len() as usize)?;
    let damaged =
        |why: &dyn std::fmt::Display| Error::new(crate::ErrorKind::File, "", why.to_string());
    for value in file.data::<T>().map_err(|why| damaged(&why))? {
        values.push(value.map_err(|why| damaged(&why))?);
    }
    if order == Order::C {
        return Tensor::from_vec(values, shape);
    }
    shape.reverse();
    Tensor::from_vec(values, &shape)?.permute((0..shape.len()).rev().collect::<Vec<_>>())
}
