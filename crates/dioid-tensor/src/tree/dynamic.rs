//! A tree whose structure is known only at run time.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::{Error, ErrorKind, Result, Tensor, Tree, bail};

/// The most names in one path of [`DynTree::from_paths`].
const MAX_DEPTH: usize = 64;

/// A [`Tree`] whose structure is known only at run time.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(clippy::large_enum_variant, reason = "most nodes are leaves")]
pub enum DynTree {
    /// A tensor.
    Leaf(Tensor),
    /// A tuple, an array or a `Vec`. `()` and `None` are empty ones.
    Sequence(Vec<DynTree>),
    /// A map or a struct.
    Map(BTreeMap<String, DynTree>),
}

impl Tree for DynTree {
    fn to_dyn(&self) -> DynTree {
        self.clone()
    }

    fn rebuild(&self, tree: DynTree) -> Result<Self> {
        self.compare("rebuild", ["the tree", "the new one"], &tree, &mut String::new(), false)?;
        Ok(tree)
    }
}

impl DynTree {
    /// The tree with these leaves at these dotted paths. Names `0` to `n - 1` make a sequence.
    ///
    /// ```
    /// use dioid_tensor::{DynTree, Tensor};
    ///
    /// let leaves = ["layers.0.bias", "layers.1.bias"].map(|path| (path.to_owned(), Tensor::scalar(0f32)));
    /// let DynTree::Map(root) = DynTree::from_paths(leaves)? else { unreachable!() };
    /// assert!(matches!(&root["layers"], DynTree::Sequence(layers) if layers.len() == 2));
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a path is another's start or equal to it, or has more than 64 names.
    pub fn from_paths(leaves: impl IntoIterator<Item = (String, Tensor)>) -> Result<Self> {
        let mut root = Self::Map(BTreeMap::new());
        for (path, leaf) in leaves {
            let names = path.split('.').filter(|_| !path.is_empty());
            let depth = names.clone().count();
            if depth > MAX_DEPTH {
                bail!(
                    Structure,
                    "from_paths",
                    "a path has {depth} names; the limit is {MAX_DEPTH}"
                );
            }
            let mut node = &mut root;
            for name in names {
                let Self::Map(children) = node else {
                    bail!(Structure, "from_paths", "path {path:?} runs through a leaf");
                };
                node = children.entry(name.to_owned()).or_insert(Self::Map(BTreeMap::new()));
            }
            if !matches!(node, Self::Map(children) if children.is_empty()) {
                bail!(Structure, "from_paths", "path {path:?} is taken");
            }
            *node = Self::Leaf(leaf);
        }
        Ok(root.with_sequences())
    }

    fn with_sequences(self) -> Self {
        let Self::Map(children) = self else { return self };
        let mut children: BTreeMap<_, _> =
            children.into_iter().map(|(name, child)| (name, child.with_sequences())).collect();
        let indices: Vec<_> = (0..children.len()).map(|index| index.to_string()).collect();
        if indices.iter().all(|index| children.contains_key(index)) {
            Self::Sequence(indices.iter().filter_map(|index| children.remove(index)).collect())
        } else {
            Self::Map(children)
        }
    }

    /// Calls `f` with each leaf and its path, in order.
    pub(crate) fn visit(&mut self, f: &mut dyn FnMut(&str, &mut Tensor)) {
        self.visit_from(&mut String::new(), f);
    }

    /// `path` has a dot before each name.
    fn visit_from(&mut self, path: &mut String, f: &mut dyn FnMut(&str, &mut Tensor)) {
        match self {
            Self::Leaf(leaf) => f(path.get(1..).unwrap_or_default(), leaf),
            Self::Sequence(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    below(path, &index, |path| item.visit_from(path, f));
                }
            }
            Self::Map(entries) => {
                for (name, entry) in entries {
                    below(path, name, |path| entry.visit_from(path, f));
                }
            }
        }
    }

    /// Checks that `other` has this tree's structure, shapes and dtypes.
    #[doc(hidden)]
    pub fn check_like(&self, op: &str, name: &str, other: &Self, other_name: &str) -> Result<()> {
        self.compare(op, [name, other_name], other, &mut String::new(), true)
    }

    fn compare(
        &self,
        op: &str,
        names: [&str; 2],
        other: &Self,
        path: &mut String,
        leaves: bool,
    ) -> Result<()> {
        let at = |path: &str| names.map(|name| describe(name, path.get(1..).unwrap_or_default()));
        match (self, other) {
            (Self::Leaf(a), Self::Leaf(b))
                if leaves && (a.shape(), a.dtype()) != (b.shape(), b.dtype()) =>
            {
                let [name, other_name] = at(path);
                a.check_like(op, &name, b, &other_name)
            }
            (Self::Leaf(_), Self::Leaf(_)) => Ok(()),
            (Self::Sequence(a), Self::Sequence(b)) if a.len() == b.len() => {
                let mut pairs = a.iter().zip(b).enumerate();
                pairs.try_for_each(|(index, (a, b))| {
                    below(path, &index, |path| a.compare(op, names, b, path, leaves))
                })
            }
            (Self::Map(a), Self::Map(b)) if a.keys().eq(b.keys()) => {
                let mut pairs = a.iter().zip(b.values());
                pairs.try_for_each(|((name, a), b)| {
                    below(path, name, |path| a.compare(op, names, b, path, leaves))
                })
            }
            _ => {
                let ([name, other_name], [due, found]) = (at(path), [self.kind(), other.kind()]);
                let difference = format!("{other_name} is {found} but {name} is {due}");
                bail!(Structure, op, "the structure differs: {difference}")
            }
        }
    }

    fn kind(&self) -> String {
        match self {
            Self::Leaf(_) => "a tensor".to_owned(),
            Self::Sequence(items) => format!("a sequence of {}", items.len()),
            Self::Map(entries) => format!("a map of {:?}", entries.keys()),
        }
    }

    pub(super) fn unlike(&self, wanted: &str) -> Error {
        let message =
            format!("the structure differs: {} stands where {wanted} belongs", self.kind());
        Error::new(ErrorKind::Structure, "rebuild", message)
    }

    pub(super) fn into_sequence(self, len: usize) -> Result<Vec<Self>> {
        match self {
            Self::Sequence(items) if items.len() == len => Ok(items),
            other => Err(other.unlike(&format!("a sequence of {len}"))),
        }
    }

    #[doc(hidden)]
    pub fn into_map(self, len: usize) -> Result<BTreeMap<String, Self>> {
        match self {
            Self::Map(entries) if entries.len() == len => Ok(entries),
            other => Err(other.unlike(&format!("a map of {len} entries"))),
        }
    }
}

/// Runs `f` with one more name on `path`.
fn below<R>(
    path: &mut String,
    name: &dyn std::fmt::Display,
    f: impl FnOnce(&mut String) -> R,
) -> R {
    let len = path.len();
    write!(path, ".{name}").expect("writing to a string cannot fail");
    let result = f(path);
    path.truncate(len);
    result
}

/// A leaf of a named tree, for a message.
pub fn describe(tree: &str, path: &str) -> String {
    if path.is_empty() { tree.to_owned() } else { format!("{tree} at {path:?}") }
}

impl Tensor {
    /// Checks that `other` has this tensor's shape, dtype and device.
    pub(crate) fn check_like(
        &self,
        op: &str,
        name: &str,
        other: &Self,
        other_name: impl std::fmt::Display,
    ) -> Result<()> {
        if self.shape() != other.shape() {
            let (found, due) = (other.shape(), self.shape());
            bail!(Shape, op, "{other_name} has shape {found:?} but {name} has shape {due:?}");
        }
        if self.dtype() != other.dtype() {
            let (found, due) = (other.dtype(), self.dtype());
            bail!(DType, op, "{other_name} has dtype {found} but {name} has dtype {due}");
        }
        if self.device() != other.device() {
            let (found, due) = (other.device(), self.device());
            bail!(Device, op, "{other_name} is on {found} but {name} is on {due}");
        }
        Ok(())
    }
}

/// The bodies of [`Tree`]'s provided methods. Here they are compiled once for all trees.
impl DynTree {
    pub(super) fn into_leaves(mut self) -> Vec<Tensor> {
        let mut leaves = Vec::new();
        self.visit(&mut |_, leaf| leaves.push(leaf.clone()));
        leaves
    }

    pub(super) fn into_named_leaves(mut self) -> Vec<(String, Tensor)> {
        let mut leaves = Vec::new();
        self.visit(&mut |path, leaf| leaves.push((path.to_owned(), leaf.clone())));
        leaves
    }

    pub(super) fn replace_leaves(mut self, leaves: Vec<Tensor>) -> Result<Self> {
        let (given, mut needed, mut leaves) = (leaves.len(), 0, leaves.into_iter());
        self.visit(&mut |_, leaf| {
            needed += 1;
            if let Some(next) = leaves.next() {
                *leaf = next;
            }
        });
        if needed != given {
            bail!(Structure, "with_leaves", "the tree has {needed} leaves but {given} were given");
        }
        Ok(self)
    }

    pub(super) fn map_each(mut self, f: &mut dyn FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
        let mut outcome = Ok(());
        self.visit(&mut |_, leaf| {
            if outcome.is_ok() {
                outcome = f(leaf).map(|mapped| *leaf = mapped);
            }
        });
        outcome.map(|()| self)
    }
}
