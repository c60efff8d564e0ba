//! Stacks from PyTorch's state dicts.

use std::collections::BTreeMap;

use dioid_tensor::{Result, Tensor, bail};

use crate::layer::Layer;
use crate::layout::{LayerForm, Layout, PROJECTION};
use crate::stack::{OP, Stack, StackConfig, key};

impl Stack {
    /// The stack in a PyTorch state dict, under the keys that start with `prefix`, such as
    /// `"encoder.rnn."`. Other keys are ignored. The keys tell whether it has biases, and whether an
    /// LSTM has [projections](Layer::torch_projected).
    ///
    /// ```
    /// use std::collections::BTreeMap;
    ///
    /// use dioid_rnn::{Cell, DType, Stack, StackConfig, Tensor};
    ///
    /// let dict = BTreeMap::from([
    ///     ("rnn.weight_ih_l0".to_owned(), Tensor::zeros([6, 5], DType::F32)?),
    ///     ("rnn.weight_hh_l0".to_owned(), Tensor::zeros([6, 2], DType::F32)?),
    ///     ("head.weight".to_owned(), Tensor::zeros([9, 2], DType::F32)?),
    /// ]);
    /// let stack = Stack::from_state_dict(&StackConfig::new(Cell::GRU), &dict, "rnn.")?;
    /// assert_eq!(stack.layers()[0].units(), 2);
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a key under the prefix is missing, unknown, or of the wrong shape or dtype; the message
    /// names it. Biases must be all present or all absent, and so must projections. Also if `config`
    /// has 0 layers, or a [`Cell::GRU_RESET_BEFORE`](crate::Cell::GRU_RESET_BEFORE).
    pub fn from_state_dict(
        config: &StackConfig,
        dict: &BTreeMap<String, Tensor>,
        prefix: &str,
    ) -> Result<Self> {
        let own = dict.iter().filter_map(|(key, value)| Some((key.strip_prefix(prefix)?, value)));
        let mut unused: BTreeMap<_, _> = own.collect();
        let biased =
            unused.keys().any(|key| key.starts_with("bias_ih_l") || key.starts_with("bias_hh_l"));
        let StackConfig { cell, num_layers, directions } = *config;
        let projects = cell.is_lstm() && unused.contains_key(key(PROJECTION, 0, 1).as_str());
        let form = LayerForm { cell, layout: Layout::Torch, projects };
        let names = form.names(if biased { 4 } else { 2 } + usize::from(projects));

        let mut found = Vec::new();
        for index in 0..num_layers.saturating_mul(directions) {
            let tensors = names.clone().map(|name| key(name, index, directions)).map(|key| {
                match unused.remove(key.as_str()) {
                    Some(tensor) => Ok(tensor.clone()),
                    None if key.starts_with(PROJECTION) => bail!(
                        Structure,
                        OP,
                        "the state dict has \"{prefix}{PROJECTION}_l0\", but no key \"{prefix}{key}\""
                    ),
                    None => bail!(Structure, OP, "the state dict has no key \"{prefix}{key}\""),
                }
            });
            found.push(tensors.collect::<Result<Vec<_>>>()?);
        }
        if let Some(key) = unused.keys().next().filter(|_| num_layers > 0) {
            let hint = match key.starts_with(PROJECTION) && !projects {
                true => "; only an LSTM has projections, and then every layer has one",
                false => "",
            };
            let others: Vec<_> = unused.keys().skip(1).take(MOST_NAMED).collect();
            let others =
                if others.is_empty() { String::new() } else { format!(", nor do {others:?}") };
            bail!(
                Structure,
                OP,
                "the key \"{prefix}{key}\" has no place in {num_layers} layers of {directions} \
                 directions{others}{hint}"
            );
        }
        let layers = found.into_iter().enumerate().map(|(index, tensors)| {
            let label = |name: &str| format!("{prefix}{}", key(name, index, directions));
            Layer::new(OP, form, tensors, &label)
        });
        Self::with_prefix(layers.collect::<Result<_>>()?, directions, prefix)
    }

    /// The `torch.nn.LSTM` or `torch.nn.GRU` under `prefix` in a safetensors file. The keys and shapes
    /// tell its cell, depth, directions and projections. A file holds no activations, so they are
    /// PyTorch's; for others, use [`from_state_dict`](Self::from_state_dict).
    ///
    /// ```
    /// use dioid_rnn::{Cell, Init, Key, Stack, StackConfig, TensorFile};
    ///
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("gru.safetensors");
    /// let config = StackConfig::new(Cell::GRU).num_layers(2);
    /// TensorFile::new(&Init::torch().stack(&Key::new(0), &config, 5, 2)?)?.save(&path)?;
    ///
    /// let stack = Stack::load(&path, "")?;
    /// assert_eq!((stack.layers().len(), stack.layers()[0].cell()), (2, Cell::GRU));
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the file cannot be read, and as [`from_state_dict`](Self::from_state_dict).
    #[cfg(feature = "safetensors")]
    pub fn load(path: impl AsRef<std::path::Path>, prefix: &str) -> Result<Self> {
        let file = dioid_tensor::TensorFile::load_under(path.as_ref(), prefix)?;
        Self::from_state_dict(&infer(file.tensors(), prefix)?, file.tensors(), prefix)
    }
}

/// The most further keys that one message lists.
const MOST_NAMED: usize = 7;

/// What the keys under `prefix` describe.
#[cfg(feature = "safetensors")]
fn infer(dict: &BTreeMap<String, Tensor>, prefix: &str) -> Result<StackConfig> {
    use crate::cell::Cell;

    const FIRST: &str = "weight_hh_l0";
    let Some(recurrent) = dict.get(&format!("{prefix}{FIRST}")) else {
        let prefixes: Vec<_> = dict.keys().filter_map(|key| key.strip_suffix(FIRST)).collect();
        let hint = match &prefixes[..prefixes.len().min(MOST_NAMED)] {
            [] => String::new(),
            some => format!("; it has that key under the prefixes {some:?}"),
        };
        bail!(Structure, OP, "the file has no key \"{prefix}{FIRST}\"{hint}");
    };
    let keys = || dict.keys().filter_map(|key| key.strip_prefix(prefix));
    let cell = match *recurrent.shape() {
        // With a projection it is `[4H, P]`, which tells no cell.
        _ if keys().any(|key| key.starts_with(PROJECTION)) => Cell::LSTM,
        [width, units] if units.checked_mul(3) == Some(width) => Cell::GRU,
        [width, units] if units.checked_mul(4) == Some(width) => Cell::LSTM,
        ref shape => bail!(
            Shape,
            OP,
            "{prefix}{FIRST} has shape {shape:?}, but must be [4H, H] for an LSTM or [3H, H] for a GRU"
        ),
    };
    let level = |key: &str| key.trim_end_matches("_reverse").rsplit_once("_l")?.1.parse().ok();
    let known =
        || keys().filter(|key| Layout::Torch.names().iter().any(|name| key.starts_with(name)));
    let top: usize = known().filter_map(level).max().unwrap_or(0);
    let bidirectional = known().any(|key| key.ends_with("_reverse"));
    Ok(StackConfig::new(cell).num_layers(top.saturating_add(1)).bidirectional(bidirectional))
}
