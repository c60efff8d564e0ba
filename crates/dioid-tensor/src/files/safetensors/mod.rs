//! Trees of tensors in safetensors files.

mod format;
mod ties;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use self::format::{Entry, Foreign, split_header};
use super::FileAccess;
use crate::tree::describe;
use crate::{DType, DynTree, Result, Tensor, Tree, bail};

/// The contents of a [safetensors](https://huggingface.co/docs/safetensors) file: named tensors, and
/// text entries. It needs the `safetensors` feature.
///
/// A tree's leaves are stored under their paths, as PyTorch stores a state dict. Tied weights, which
/// `safetensors.torch.save_model` stores once, can be read by each of their names.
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
    /// With the listed ties, and a stand-in for each foreign tensor.
    tensors: BTreeMap<String, Tensor>,
    metadata: BTreeMap<String, String>,
    /// The text entries of a loaded file that tie a name to a stored tensor.
    ties: BTreeMap<String, String>,
    /// The tensors of dtypes that this build lacks.
    foreign: BTreeMap<String, Arc<Foreign>>,
}

impl TensorFile {
    /// The leaves of `tree`, detached, each named by its path. Nothing is written until
    /// [`save`](Self::save).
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
        let (metadata, ties, foreign) = Default::default();
        Ok(Self { tensors, metadata, ties, foreign })
    }

    /// Sets a text entry, in place of any with that key.
    #[must_use]
    pub fn with_metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        let key = key.into();
        // A listed weight that loses its entry is stored on its own.
        if let Some(stored) = self.ties.remove(&key).filter(|_| ties::is_listed(&key)) {
            let foreign = self.foreign.get(&stored).cloned();
            self.foreign.extend(foreign.map(|foreign| (key.clone(), foreign)));
        }
        self.metadata.insert(key, value.into());
        self
    }

    /// The text entries.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// The tensors, by name.
    ///
    /// One whose dtype dioid lacks is a u8 stand-in of its shape, so reading or saving its values is an
    /// error. A tied weight is here under each name that holds a dot, `weight` or `bias`.
    pub fn tensors(&self) -> &BTreeMap<String, Tensor> {
        &self.tensors
    }

    /// One tensor.
    ///
    /// # Errors
    /// If there is none of that name, or dioid lacks its dtype.
    pub fn get(&self, name: &str) -> Result<Tensor> {
        let stored = self.stored_name(name);
        if let Some(foreign) = self.foreign.get(stored) {
            return foreign.refuse("TensorFile::get", name);
        }
        match self.tensors.get(stored) {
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

    fn stored_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.ties.get(name).map_or(name, String::as_str)
    }

    /// The tensors that a file holds the bytes of.
    fn stored(&self) -> impl Iterator<Item = (&String, &Tensor)> {
        self.tensors.iter().filter(|(name, _)| !self.ties.contains_key(*name))
    }

    /// The tensors as a tree, nested by the dots in their names.
    ///
    /// # Errors
    /// As [`DynTree::from_paths`], and if dioid lacks a tensor's dtype.
    pub fn to_tree(&self) -> Result<DynTree> {
        if let Some((name, foreign)) = self.foreign.first_key_value() {
            return foreign.refuse("to_tree", name);
        }
        DynTree::from_paths(self.tensors.clone())
    }

    /// A tree like `template`, whose leaves may be stand-ins, with the file's tensors.
    ///
    /// They come back untracked, each on the device of the template's leaf. The template may have a
    /// tied weight under one of its names or under several.
    ///
    /// # Errors
    /// If a leaf is missing from the file or has another shape or dtype there, or the file
    /// has a tensor that the template lacks.
    pub fn restore<T: Tree>(&self, template: &T) -> Result<T> {
        template.with_leaves(self.leaves_like(template.named_leaves())?)
    }

    fn leaves_like(&self, template: Vec<(String, Tensor)>) -> Result<Vec<Tensor>> {
        let mut unused: BTreeSet<_> = self.stored().map(|(name, _)| name.as_str()).collect();
        let mut leaves = Vec::new();
        for (path, wanted) in &template {
            let leaf = self.get(path).map_err(|error| error.renamed("restore"))?;
            let leaf = leaf.to_device(wanted.device())?;
            let name = describe("the file's tensor", path);
            wanted.check_like("restore", "the template", &leaf, &name)?;
            unused.remove(self.stored_name(path));
            leaves.push(leaf);
        }
        if let Some(name) = unused.first() {
            bail!(Structure, "restore", "the template has no leaf for the file's tensor {name:?}");
        }
        Ok(leaves)
    }

    /// Writes the file. It appears whole or not at all, and a failure leaves an older one as it was.
    ///
    /// A loaded file keeps its ties, and its tensors of dtypes that dioid lacks.
    ///
    /// # Errors
    /// If a tensor is a stand-in, the names and text exceed the format's 100 MB, or writing fails.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_to(path.as_ref())
    }

    fn save_to(&self, path: &Path) -> Result<()> {
        let mut entries = Vec::new();
        for (name, tensor) in self.stored().filter(|(name, _)| !self.foreign.contains_key(*name)) {
            if tensor.is_stand_in() {
                bail!(NoData, "save", "{} is a stand-in", describe("the tensor", name));
            }
            entries.push((name, tensor.to_device(&crate::Device::CPU)?.contiguous()?));
        }
        let views = entries
            .iter()
            .map(|(name, tensor)| Ok((*name, Entry::new(tensor)?)))
            .chain(self.foreign.iter().map(|(name, foreign)| Ok((name, foreign.entry()))))
            .collect::<Result<Vec<_>>>()?;
        let metadata: HashMap<_, _> = self.metadata.clone().into_iter().collect();
        let metadata = (!metadata.is_empty()).then_some(metadata);
        FileAccess { op: "save", path }
            .replace(|draft| safetensors::serialize_to_file(views, metadata, draft))
    }

    /// Reads a whole file. Its tensors are on the CPU.
    ///
    /// # Errors
    /// If it cannot be read or is damaged. A dtype that dioid lacks is an error only when a tensor of
    /// it is asked for.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(path.as_ref(), "")
    }

    /// As [`load`](Self::load), for a caller who reads every tensor whose name starts with `prefix`, and
    /// no other. So their dtypes are checked here, and the others may be stand-ins.
    #[doc(hidden)]
    pub fn load_under(path: &Path, prefix: &str) -> Result<Self> {
        let file = Self::read(path, prefix)?;
        for name in file.tensors.keys().filter(|name| name.starts_with(prefix)) {
            if let Some(foreign) = file.foreign.get(file.stored_name(name)) {
                return foreign.refuse("load", name);
            }
        }
        Ok(file)
    }

    fn read(path: &Path, prefix: &str) -> Result<Self> {
        let access = FileAccess { op: "load", path };
        let bytes = access.read()?;
        let (header, body) = split_header(&bytes).map_err(|error| {
            let advice = "; convert a `torch.save` file with `safetensors.torch.save_file`";
            let hint = if bytes.starts_with(b"PK") { advice } else { "" };
            access.error(format!("it is damaged or not a safetensors file ({error}){hint}"))
        })?;
        let metadata = header.metadata().clone().into_iter().flatten().collect();
        let ties = ties::find(&metadata, |name| header.info(name).is_some());
        let wanted_ties = ties.iter().filter(|(name, _)| name.starts_with(prefix));
        let wanted: BTreeSet<_> = wanted_ties.map(|(_, stored)| stored).collect();

        let (mut tensors, mut foreign) = (BTreeMap::new(), BTreeMap::new());
        for (name, info) in header.tensors() {
            let in_tensor = |why: &dyn Display| access.error(format!("tensor {name:?}: {why}"));
            let data = body.get(info.data_offsets.0..info.data_offsets.1);
            let data = data.ok_or_else(|| in_tensor(&"its data lies past the end of the file"))?;
            let tensor = if name.starts_with(prefix) || wanted.contains(&name) {
                format::decode(info, data).unwrap_or_else(|| {
                    foreign.insert(name.clone(), Arc::new(Foreign::new(info, data)?));
                    Tensor::stand_in(&info.shape, DType::U8)
                })
            } else {
                Tensor::stand_in([], DType::U8)
            };
            let tensor = tensor.map_err(|error| in_tensor(&error))?;
            tensors.insert(name, tensor);
        }
        for (name, stored) in ties.iter().filter(|(name, _)| ties::is_listed(name)) {
            tensors.insert(name.clone(), tensors[stored].clone());
        }
        Ok(Self { tensors, metadata, ties, foreign })
    }
}
