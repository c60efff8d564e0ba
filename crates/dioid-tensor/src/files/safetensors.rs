//! Trees of tensors in safetensors files.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::path::Path;

use dioid_cpu::memory;
use safetensors::tensor::Metadata;
use safetensors::{Dtype, View};

use super::Place;
use crate::dtype::Values;
use crate::tree::describe;
use crate::{DType, DynTree, Element, Result, Tensor, Tree, bail, with_element};

/// The contents of a [safetensors](https://huggingface.co/docs/safetensors) file: named tensors, and
/// text entries. It needs the `safetensors` feature.
///
/// A tree's leaves are stored under their paths, as PyTorch stores a state dict.
///
/// ```
/// use dioid_tensor::{DType, Tensor, TensorFile};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("model.safetensors");
/// let model = (Tensor::ones([2, 3], DType::F32)?, Tensor::arange(3)?);
/// TensorFile::new(&model)?.with_metadata("epoch", "5").save(&path)?;
///
/// let file = TensorFile::load(&path)?;
/// let (_, steps) = file.restore(&model)?;
/// assert_eq!(steps.to_vec::<i64>()?, [0, 1, 2]);
/// assert_eq!(file.metadata()["epoch"], "5");
/// # Ok::<(), dioid_tensor::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TensorFile {
    tensors: BTreeMap<String, Tensor>,
    metadata: BTreeMap<String, String>,
}

impl TensorFile {
    /// The leaves of `tree`, detached, each named by its path. Nothing is written until
    /// [`save`](Self::save).
    ///
    /// ```
    /// # use dioid_tensor::{Tensor, TensorFile};
    /// let file = TensorFile::new(&(Tensor::arange(2)?, vec![Tensor::arange(3)?]))?;
    /// assert!(file.tensors().keys().eq(["0", "1.0"]));
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If two leaves have one path, or one has the format's own name `__metadata__`.
    pub fn new(tree: &impl Tree) -> Result<Self> {
        Self::from_leaves(tree.named_leaves())
    }

    fn from_leaves(leaves: Vec<(String, Tensor)>) -> Result<Self> {
        let mut tensors = BTreeMap::new();
        for (path, leaf) in leaves {
            if path == "__metadata__" || tensors.contains_key(&path) {
                bail!(Structure, "TensorFile::new", "the name {path:?} is taken");
            }
            tensors.insert(path, leaf.detach());
        }
        Ok(Self { tensors, metadata: BTreeMap::new() })
    }

    /// Sets a text entry, in place of any with that key.
    ///
    /// ```
    /// # use dioid_tensor::TensorFile;
    /// let file = TensorFile::new(&())?.with_metadata("epoch", "4").with_metadata("epoch", "5");
    /// assert_eq!(file.metadata()["epoch"], "5");
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    #[must_use]
    pub fn with_metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    /// The text entries.
    ///
    /// ```
    /// # use dioid_tensor::TensorFile;
    /// let file = TensorFile::new(&())?.with_metadata("epoch", "5");
    /// assert!(file.metadata().keys().eq(["epoch"]));
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// The tensors, by name.
    ///
    /// ```
    /// # use dioid_tensor::{Tensor, TensorFile};
    /// let file = TensorFile::new(&[Tensor::arange(2)?, Tensor::arange(3)?])?;
    /// assert_eq!(file.tensors().values().map(Tensor::len).sum::<usize>(), 5);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    pub fn tensors(&self) -> &BTreeMap<String, Tensor> {
        &self.tensors
    }

    /// One tensor.
    ///
    /// ```
    /// # use dioid_tensor::{Tensor, TensorFile};
    /// let file = TensorFile::new(&[Tensor::arange(2)?, Tensor::arange(3)?])?;
    /// assert_eq!(file.get("1")?.to_vec::<i64>()?, [0, 1, 2]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is none of that name.
    pub fn get(&self, name: &str) -> Result<Tensor> {
        match self.tensors.get(name) {
            Some(tensor) => Ok(tensor.clone()),
            None => bail!(
                Structure,
                "TensorFile::get",
                "there is no tensor {name:?} among the file's {}, which begin {:?}",
                self.tensors.len(),
                self.tensors.keys().take(4).collect::<Vec<_>>()
            ),
        }
    }

    /// The tensors as a tree, nested by the dots in their names.
    ///
    /// ```
    /// # use dioid_tensor::{DynTree, Tensor, TensorFile};
    /// let file = TensorFile::new(&[Tensor::arange(2)?, Tensor::arange(3)?])?;
    /// assert!(matches!(file.to_tree()?, DynTree::Sequence(items) if items.len() == 2));
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`DynTree::from_paths`].
    pub fn to_tree(&self) -> Result<DynTree> {
        DynTree::from_paths(self.tensors.clone())
    }

    /// A tree like `template`, whose leaves may be stand-ins, with the file's tensors.
    ///
    /// They come back untracked, each on the device of the template's leaf.
    ///
    /// ```
    /// # use dioid_tensor::{DType, Tensor, TensorFile};
    /// let file = TensorFile::new(&[Tensor::arange(3)?])?;
    /// let [steps] = file.restore(&[Tensor::stand_in([3], DType::I64)?])?;
    /// assert_eq!(steps.to_vec::<i64>()?, [0, 1, 2]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a leaf is missing from the file or has another shape or dtype there, or the file
    /// has a tensor that the template lacks.
    pub fn restore<T: Tree>(&self, template: &T) -> Result<T> {
        template.with_leaves(self.leaves_like(template.named_leaves())?)
    }

    fn leaves_like(&self, template: Vec<(String, Tensor)>) -> Result<Vec<Tensor>> {
        let (mut unused, mut leaves) = (self.tensors.clone(), Vec::new());
        for (path, wanted) in &template {
            let leaf = self
                .get(path)
                .map_err(|error| error.renamed("restore"))?
                .to_device(wanted.device())?;
            wanted.check_like(
                "restore",
                "the template",
                &leaf,
                &describe("the file's tensor", path),
            )?;
            unused.remove(path);
            leaves.push(leaf);
        }
        match unused.keys().next() {
            Some(name) => bail!(
                Structure,
                "restore",
                "the template has no leaf for the file's tensor {name:?}"
            ),
            None => Ok(leaves),
        }
    }

    /// Writes the file. It appears whole or not at all, and a failure leaves an older one as it was.
    ///
    /// ```
    /// # use dioid_tensor::{Tensor, TensorFile};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("model.safetensors");
    /// TensorFile::new(&[Tensor::arange(3)?])?.save(&path)?;
    /// assert_eq!(TensorFile::load(&path)?.tensors().len(), 1);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a tensor is a stand-in, the names and text exceed the format's 100 MB, or writing fails.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_to(path.as_ref())
    }

    fn save_to(&self, path: &Path) -> Result<()> {
        let mut entries = Vec::new();
        for (name, tensor) in &self.tensors {
            if tensor.is_stand_in() {
                bail!(NoData, "save", "{} is a stand-in", describe("the tensor", name));
            }
            entries.push((name, tensor.to_device(&crate::Device::CPU)?.contiguous()?));
        }
        let views = entries
            .iter()
            .map(|(name, tensor)| Ok((name, Entry::new(tensor)?)))
            .collect::<Result<Vec<_>>>()?;
        let metadata: HashMap<_, _> = self.metadata.clone().into_iter().collect();
        let metadata = (!metadata.is_empty()).then_some(metadata);
        Place { op: "save", path }
            .replace(|draft| safetensors::serialize_to_file(views, metadata, draft))
    }

    /// Reads a whole file. Its tensors are on the CPU.
    ///
    /// ```
    /// # use dioid_tensor::{ErrorKind, Tensor, TensorFile};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("model.safetensors");
    /// # TensorFile::new(&[Tensor::arange(3)?])?.save(&path)?;
    /// assert_eq!(TensorFile::load(&path)?.get("0")?.to_vec::<i64>()?, [0, 1, 2]);
    /// let missing = TensorFile::load(path.with_file_name("other.safetensors"));
    /// assert_eq!(missing.unwrap_err().kind(), ErrorKind::FileNotFound);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If it cannot be read, is damaged, or holds a dtype that this build lacks.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_under(path.as_ref(), "")
    }

    /// As [`load`](Self::load), but tensors whose names do not start with `prefix` are not decoded, and
    /// stand there as empty ones.
    #[doc(hidden)]
    pub fn load_under(path: &Path, prefix: &str) -> Result<Self> {
        let place = Place { op: "load", path };
        let bytes = place.read()?;
        let (header, body) = split_header(&bytes).map_err(|error| {
            let hint = if bytes.starts_with(b"PK") {
                "; convert a `torch.save` file with `safetensors.torch.save_file`"
            } else {
                ""
            };
            place.error(format!("it is damaged or not a safetensors file ({error}){hint}"))
        })?;
        let mut tensors = BTreeMap::new();
        for (name, info) in header.tensors() {
            if !name.starts_with(prefix) {
                tensors.insert(name, Tensor::zeros([0], DType::F32)?);
                continue;
            }
            let in_tensor = |why: &dyn Display| place.error(format!("tensor {name:?}: {why}"));
            let Some(&(dtype, _)) = DTYPES.iter().find(|(_, stored)| *stored == info.dtype) else {
                let hint = if matches!(info.dtype, Dtype::F16 | Dtype::BF16) {
                    " without the `f16` feature"
                } else {
                    ""
                };
                return Err(in_tensor(&format!("dtype {} is not supported{hint}", info.dtype)));
            };
            let data = body.get(info.data_offsets.0..info.data_offsets.1);
            let data = data.ok_or_else(|| in_tensor(&"its data lies past the end of the file"))?;
            let tensor = with_element!(dtype, T => decode::<T>(data, &info.shape))
                .map_err(|e| in_tensor(&e))?;
            tensors.insert(name, tensor);
        }
        Ok(Self { tensors, metadata: header.metadata().clone().into_iter().flatten().collect() })
    }
}

/// A file's checked header, and its data.
///
/// `SafeTensors::read_metadata` adds the header's sizes without a check, so it panics on some damaged
/// files wherever overflow checks are on.
fn split_header(bytes: &[u8]) -> Result<(Metadata, &[u8]), String> {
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

fn decode<T: Element>(bytes: &[u8], shape: &[usize]) -> Result<Tensor> {
    let mut values = memory::with_capacity(bytes.len() / size_of::<T>())?;
    for element in little_endian(bytes, size_of::<T>()).chunks_exact(size_of::<T>()) {
        match bytemuck::checked::try_pod_read_unaligned::<T>(element) {
            Ok(value) => values.push(value),
            Err(_) => bail!(File, "", "byte {} is not a bool", element[0]),
        }
    }
    Tensor::from_values("", Values::from_vec(values), shape)
}

/// A contiguous tensor, as the format's writer takes it.
struct Entry<'a> {
    tensor: &'a Tensor,
    bytes: &'a [u8],
}

impl<'a> Entry<'a> {
    fn new(tensor: &'a Tensor) -> Result<Self> {
        Ok(Self {
            tensor,
            bytes: with_element!(tensor.dtype(), T => bytemuck::cast_slice(tensor.as_slice::<T>()?)),
        })
    }
}

impl View for Entry<'_> {
    fn dtype(&self) -> Dtype {
        DTYPES
            .iter()
            .find(|(dtype, _)| *dtype == self.tensor.dtype())
            .expect("every dtype is listed")
            .1
    }

    fn shape(&self) -> &[usize] {
        self.tensor.shape()
    }

    fn data(&self) -> Cow<'_, [u8]> {
        little_endian(self.bytes, self.tensor.dtype().size())
    }

    fn data_len(&self) -> usize {
        self.bytes.len()
    }
}
