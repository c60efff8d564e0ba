//! One case: its question, and the gradients that it asks for.

use std::any::Any;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::OnceLock;

use dioid_tensor::{Device, DynTree, Error, ErrorKind, Tensor, TensorFile, Tree, vjp};
use serde_json::Value;

/// Why a case has no tensors for an answer.
pub enum Failure {
    Error(String),
    Unsupported(String),
}

impl<E: std::error::Error + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        match (&error as &dyn Any).downcast_ref().map(Error::kind) {
            Some(ErrorKind::Unsupported) => Self::Unsupported(error.to_string()),
            _ => Self::Error(error.to_string()),
        }
    }
}

pub type Result<T> = std::result::Result<T, Failure>;
pub type Tensors = BTreeMap<String, Tensor>;

/// The results of a case's forward pass, with their names.
pub type Outputs = Vec<(String, Tensor)>;

pub struct Case {
    pub op: String,
    attrs: Value,
    /// Those in `wrt` are tracked.
    inputs: Tensors,
    cotangents: Tensors,
    wrt: Vec<String>,
    setup: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Case {
    pub fn read(path: &Path, device: &Device) -> Result<Self> {
        let file = TensorFile::load(path)?;
        let text = |key: &str, absent| file.metadata().get(key).map_or(absent, String::as_str);
        let under = |prefix: &str| -> Tensors {
            let named = file.tensors().iter();
            named
                .filter_map(|(name, tensor)| {
                    Some((name.strip_prefix(prefix)?.to_owned(), tensor.clone()))
                })
                .collect()
        };
        let (mut inputs, wrt) = (
            under("in.").to_device(device)?,
            serde_json::from_str::<Vec<String>>(text("wrt", "[]"))?,
        );
        inputs
            .iter_mut()
            .filter(|(name, _)| wrt.contains(name))
            .for_each(|(_, input)| *input = input.tracked());
        let attrs = serde_json::from_str(text("attrs", "{}"))?;
        let (op, cotangents) = (text("op", "").to_owned(), under("cot.").to_device(device)?);
        Ok(Self { op, attrs, inputs, cotangents, wrt, setup: OnceLock::new() })
    }

    /// Whether no gradient is wanted, so that the runs may share a prepared layer.
    pub fn is_forward_only(&self) -> bool {
        self.wrt.is_empty()
    }

    /// What `make` gave in the case's first run, which is not timed.
    pub fn setup<T: Any + Send + Sync>(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        let kept = match self.setup.get() {
            Some(kept) => kept,
            None => {
                let made = make()?;
                self.setup.get_or_init(|| Box::new(made))
            }
        };
        Ok(kept.downcast_ref().expect("a case has one setup"))
    }

    /// The outputs and the gradients, under their names in the answer.
    pub fn answer(&self, outputs: Outputs) -> Result<Tensors> {
        let mut answer: Tensors =
            outputs.iter().map(|(name, output)| (format!("out.{name}"), output.clone())).collect();
        if !self.wrt.is_empty() {
            let pulled = outputs
                .into_iter()
                .filter_map(|(name, output)| Some((output, self.cotangents.get(&name)?.clone())));
            let (outputs, cotangents): (Vec<_>, Vec<_>) = pulled.unzip();
            let targets = self
                .wrt
                .iter()
                .map(|name| self.input(name).cloned())
                .collect::<Result<Vec<_>>>()?;
            let names = self.wrt.iter().map(|name| format!("grad.{name}"));
            answer.extend(names.zip(vjp(&outputs, &cotangents, &targets)?));
        }
        Ok(answer)
    }

    pub fn optional(&self, name: &str) -> Option<&Tensor> {
        self.inputs.get(name)
    }

    pub fn input(&self, name: &str) -> Result<&Tensor> {
        self.optional(name).ok_or_else(|| Failure::Error(format!("the case has no input {name}")))
    }

    /// The inputs under a root name. With none, it is an empty tree.
    pub fn tree(&self, root: &str) -> Result<DynTree> {
        let leaves = self.inputs.iter().filter_map(|(name, leaf)| {
            let (first, path) = name.split_once('.').unwrap_or((name, ""));
            (first == root).then(|| (path.to_owned(), leaf.clone()))
        });
        Ok(DynTree::from_paths(leaves)?)
    }

    /// The inputs whose names start with `prefix`, under the rest of their names.
    pub fn under(&self, prefix: &str) -> Tensors {
        let named = self.inputs.iter();
        named.filter_map(|(name, x)| Some((name.strip_prefix(prefix)?.into(), x.clone()))).collect()
    }

    /// A flag, which is true if it is absent.
    pub fn flag_or_true(&self, name: &str) -> bool {
        self.attrs[name] != false
    }

    fn misfit(&self, name: &str, wanted: &str) -> Failure {
        Failure::Error(format!("{name} is {}, but must be {wanted}", self.attrs[name]))
    }

    /// A flag, which is false if it is absent.
    pub fn flag(&self, name: &str) -> bool {
        self.attrs[name] == true
    }

    pub fn text(&self, name: &str) -> Result<&str> {
        self.attrs[name].as_str().ok_or_else(|| self.misfit(name, "text"))
    }

    pub fn number(&self, name: &str) -> Result<f64> {
        self.attrs[name].as_f64().ok_or_else(|| self.misfit(name, "a number"))
    }

    pub fn optional_integer<T: TryFrom<i64>>(&self, name: &str) -> Result<Option<T>> {
        (!self.attrs[name].is_null()).then(|| self.integer(name)).transpose()
    }

    pub fn integer<T: TryFrom<i64>>(&self, name: &str) -> Result<T> {
        let value = self.attrs[name].as_i64().and_then(|value| value.try_into().ok());
        value.ok_or_else(|| self.misfit(name, std::any::type_name::<T>()))
    }

    /// A list of `N` numbers, none negative.
    pub fn sizes<const N: usize>(&self, name: &str) -> Result<[usize; N]> {
        let sizes = serde_json::from_value::<Vec<usize>>(self.attrs[name].clone()).ok();
        let sizes = sizes.and_then(|sizes| sizes.try_into().ok());
        sizes.ok_or_else(|| self.misfit(name, &format!("a list of {N} sizes")))
    }
}
