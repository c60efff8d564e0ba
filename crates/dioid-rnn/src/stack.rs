//! Stacked and bidirectional layers.

use dioid_tensor::internal::{same_dtype, take_field};
use dioid_tensor::{DynTree, Result, Tensor, Tree, bail};

use crate::call::{RnnCall, States, join, narrow};
use crate::cell::Cell;
use crate::layer::Layer;
use crate::layout::{LayerForm, Layout, PROJECTION};
use crate::options::{Route, StackOptions};

/// The name that a stack's errors show.
pub const OP: &str = "rnn_stack";

/// Layers that each read the output of the one below, as `torch.nn.LSTM` and `torch.nn.GRU` do.
///
/// If it is bidirectional (`D = 2`), each layer also runs backwards with weights of its own. That
/// output is put back in input order and follows the forward one on the last axis.
///
/// It is a [`Tree`] whose leaves have the layout's names followed by `_l0`, `_l1`, ..., and then
/// `_reverse` for the second direction. In PyTorch's layout, that is a state dict.
///
/// ```
/// use dioid_rnn::{Cell, DType, Init, Key, StackConfig, StackOptions, Tensor};
///
/// let config = StackConfig::new(Cell::LSTM).num_layers(2).bidirectional(true);
/// let stack = Init::torch().stack(&Key::new(0), &config, 8, 16)?;
///
/// let x = Key::new(1).normal([3, 10, 8], DType::F32)?;
/// let lengths = Tensor::from_vec(vec![10i64, 0, 7], [3])?;
/// let y = stack.apply(&x, &StackOptions::new().lengths(&lengths))?;
/// assert_eq!((y.outputs.shape(), y.h.shape()), (&[3, 10, 32][..], &[4, 3, 16][..]));
/// # Ok::<(), dioid_rnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Stack {
    /// At index `layer·D + direction`. There is at least one.
    layers: Vec<Layer>,
    directions: usize,
}

/// The cell, depth and directions of a [`Stack`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct StackConfig {
    pub(crate) cell: Cell,
    pub(crate) num_layers: usize,
    pub(crate) directions: usize,
}

impl StackConfig {
    /// One layer in one direction.
    ///
    /// ```
    /// # use dioid_rnn::{Cell, StackConfig};
    /// let config = StackConfig::new(Cell::GRU).num_layers(3).bidirectional(true);
    /// ```
    pub fn new(cell: Cell) -> Self {
        Self { cell, num_layers: 1, directions: 1 }
    }

    /// Sets the depth, which must be at least 1.
    pub fn num_layers(self, num_layers: usize) -> Self {
        Self { num_layers, ..self }
    }

    /// Gives each layer a second direction.
    pub fn bidirectional(self, bidirectional: bool) -> Self {
        Self { directions: 1 + usize::from(bidirectional), ..self }
    }
}

/// The results of [`Stack::apply`]. With projections, all but `c` have `P` in place of `H`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StackOutput {
    /// The top layer's outputs: `[B, T, D·H]`, or `[T, B, D·H]` if time-major.
    #[doc(alias = "output")]
    pub outputs: Tensor,
    /// The final `h`: `[num_layers·D, B, H]`, at index `layer·D + direction`.
    #[doc(alias = "h_n")]
    pub h: Tensor,
    /// An LSTM's final `c`: `[num_layers·D, B, H]`, in the order of `h`.
    #[doc(alias = "c_n")]
    pub c: Option<Tensor>,
}

/// The key of a tensor of the layer at `index`.
pub fn key(name: &str, index: usize, directions: usize) -> String {
    let reverse = if index % directions == 1 { "_reverse" } else { "" };
    format!("{name}_l{}{reverse}", index / directions)
}

impl Stack {
    /// A stack of `layers`, from the bottom up. If it is `bidirectional`, each forward layer is
    /// followed by its backward one.
    ///
    /// # Errors
    /// If there is no layer or a direction is missing; if the layers differ in cell, layout, dtype,
    /// units, projection or having a bias; or if one does not take the width of the output below it.
    pub fn new(layers: Vec<Layer>, bidirectional: bool) -> Result<Self> {
        Self::with_prefix(layers, 1 + usize::from(bidirectional), "")
    }

    /// Messages put `prefix` before the keys.
    pub(crate) fn with_prefix(layers: Vec<Layer>, directions: usize, prefix: &str) -> Result<Self> {
        if layers.is_empty() {
            bail!(Value, OP, "num_layers is 0, but must be at least 1");
        }
        if !layers.len().is_multiple_of(directions) {
            bail!(Value, OP, "{} layers do not make pairs of directions", layers.len());
        }
        let stack = Self { layers, directions };
        stack.check(prefix)?;
        Ok(stack)
    }

    fn check(&self, prefix: &str) -> Result<()> {
        let first = &self.layers[0];
        let label = |name: &str, index| format!("{prefix}{}", key(name, index, self.directions));
        for (index, layer) in self.layers.iter().enumerate() {
            layer.check(OP, &|name| label(name, index))?;
            if layer.form != first.form || layer.tensors.len() != first.tensors.len() {
                let parts = "cell, layout, or having a bias or a projection";
                bail!(Structure, OP, "layers {index} and 0 differ in {parts}");
            }
            let name = |tensor: usize, index| label(first.layout().names()[tensor], index);
            let (units, below) = (first.units(), self.directions * first.output_size());
            if layer.dtype() != first.dtype() {
                same_dtype(OP, (&name(0, index), layer.dtype()), (&name(0, 0), first.dtype()))?;
            }
            if layer.units() != units {
                let (own, other) = (name(1, index), name(1, 0));
                bail!(Shape, OP, "{own} has {} units, but {other} has {units}", layer.units());
            }
            if layer.output_size() != first.output_size() {
                let (own, other) = (label(PROJECTION, index), label(PROJECTION, 0));
                let (size, due) = (layer.output_size(), first.output_size());
                bail!(Shape, OP, "{own} projects to {size} values, but {other} to {due}");
            }
            let width = if index < self.directions { first.input_size() } else { below };
            if layer.input_size() != width {
                let (own, inputs) = (name(0, index), layer.input_size());
                bail!(Shape, OP, "{own} takes {inputs} features, but its input has {width}");
            }
        }
        Ok(())
    }

    /// One layer of ONNX's `W [D, GH, I]`, `R [D, GH, H]` and `B [D, 2GH]`, forward direction first.
    ///
    /// ```
    /// use dioid_rnn::{Cell, DType, Stack, Tensor};
    ///
    /// let zeros = |shape: &[usize]| Tensor::zeros(shape, DType::F32);
    /// let stack = Stack::onnx(Cell::LSTM, &zeros(&[2, 8, 5])?, &zeros(&[2, 8, 2])?, None)?;
    /// assert!(stack.is_bidirectional());
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`Layer::onnx`], and if `D` is not 1 or 2 throughout.
    pub fn onnx(cell: Cell, w: &Tensor, r: &Tensor, b: Option<&Tensor>) -> Result<Self> {
        let &[directions @ (1 | 2), _, _] = w.shape() else {
            bail!(Shape, OP, "W has shape {:?}, but must be [D, GH, I] with D = 1 or 2", w.shape());
        };
        let tensors = [w, r].into_iter().chain(b);
        for (name, tensor) in Layout::Onnx.names().iter().zip(tensors.clone()) {
            if tensor.shape().first() != Some(&directions) {
                let shape = tensor.shape();
                bail!(Shape, OP, "{name} has shape {shape:?}, but W has {directions} directions");
            }
        }
        let label = |name: &str| {
            if directions == 1 { name.to_owned() } else { format!("a direction of {name}") }
        };
        let form = LayerForm { cell, layout: Layout::Onnx, projects: false };
        let layers = (0..directions).map(|direction| {
            let own = tensors.clone().map(|tensor| tensor.slice(0, direction..=direction));
            Layer::new(OP, form, own.collect::<Result<_>>()?, &label)
        });
        Self::new(layers.collect::<Result<_>>()?, directions == 2)
    }

    /// The layers, at index `layer·D + direction`.
    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// Whether `D` is 2.
    pub fn is_bidirectional(&self) -> bool {
        self.directions == 2
    }

    fn map(&self, f: impl Fn(&Layer) -> Result<Layer>) -> Result<Self> {
        Ok(Self { layers: self.layers.iter().map(f).collect::<Result<_>>()?, ..*self })
    }

    /// Applies [`Layer::to_layout`] to every layer.
    ///
    /// # Errors
    /// As [`Layer::to_layout`].
    pub fn to_layout(&self, layout: Layout) -> Result<Self> {
        self.map(|layer| layer.to_layout(layout))
    }

    /// Applies [`Layer::prepare`] to every layer.
    ///
    /// # Errors
    /// As [`Layer::prepare`].
    pub fn prepare(&self) -> Result<Self> {
        self.map(Layer::prepare)
    }

    /// Runs the layers over `x`, which is `[B, T, I]`. [`StackOutput`] has the results' shapes.
    ///
    /// The output is zero at steps that are not live, so the backward direction starts at a row's last
    /// live step. A row without one keeps its initial states.
    ///
    /// ```
    /// # use dioid_rnn::{Activation::Linear, Cell, Layer, Stack, StackOptions, Tensor};
    /// # let cell = Cell::LSTM.activation(Linear).recurrent_activation(Linear);
    /// # let w = Tensor::from_vec(vec![0.0f32, 0.0, 1.0, 0.0], [1, 4])?;
    /// # let sum = Layer::keras(cell, &w, &w.zeros_like(), Some(&w.neg()?.add(1)?.squeeze(0)?))?;
    /// // `sum` is an LSTM whose output is the running sum of its input.
    /// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], [1, 3, 1])?;
    /// let y = Stack::new(vec![sum.clone(), sum], true)?.apply(&x, &StackOptions::new())?;
    /// assert_eq!(y.outputs.to_vec::<f32>()?, [[1.0, 6.0], [3.0, 5.0], [6.0, 3.0]].concat());
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`Layer::apply`], with the shapes of [`StackOptions`].
    pub fn apply(&self, x: &Tensor, options: &StackOptions) -> Result<StackOutput> {
        let (call, initial) = self.call(x, options)?;
        let (outputs, finals) = self.run_levels(&call, x, &initial)?;
        let (h, c) = narrow(&join(&finals)?, x.dtype(), |state| Ok(state.clone()))?;
        Ok(StackOutput { outputs, h, c })
    }

    /// The path that [`apply`](Self::apply) takes with these arguments.
    ///
    /// # Errors
    /// Those of `apply` that concern shapes and dtypes.
    pub fn route(&self, x: &Tensor, options: &StackOptions) -> Result<Route> {
        Ok(self.call(x, options)?.0.route)
    }

    /// Checks the arguments, and gives the initial states of each level.
    pub(crate) fn call<'a>(
        &self,
        x: &Tensor,
        options: &'a StackOptions,
    ) -> Result<(RnnCall<'a>, Vec<States>)> {
        self.check("")?;
        let (first, count) = (&self.layers[0], self.layers.len());
        let call = RnnCall::new(OP, first, x, &options.0)?;
        let all = call.initial(first, count, "[num_layers·D, B, H]", &|_, _| false)?;
        let levels = (0..count).step_by(self.directions).map(|start| {
            let own = |state: &Tensor| state.slice(0, start..start + self.directions);
            let [h, c] = all.each_ref().map(|state| state.as_ref().map(own).transpose());
            Ok([h?, c?])
        });
        Ok((call, levels.collect::<Result<_>>()?))
    }

    /// Gives the top layer's outputs, and each level's final states.
    pub(crate) fn run_levels(
        &self,
        call: &RnnCall<'_>,
        x: &Tensor,
        initial: &[States],
    ) -> Result<(Tensor, Vec<States>)> {
        let (mut x, mut finals) = (x.clone(), Vec::with_capacity(initial.len()));
        for (layers, initial) in self.layers.chunks(self.directions).zip(initial) {
            let states;
            (x, states) = call.run(layers, &x, initial)?;
            finals.push(states);
        }
        Ok((x, finals))
    }

    fn keyed(&self) -> impl Iterator<Item = impl Iterator<Item = (String, &Tensor)>> {
        self.layers.iter().enumerate().map(move |(index, layer)| {
            layer.named().map(move |(name, tensor)| (key(name, index, self.directions), tensor))
        })
    }
}

impl Tree for Stack {
    fn to_dyn(&self) -> DynTree {
        DynTree::Map(self.keyed().flatten().map(|(key, tensor)| (key, tensor.to_dyn())).collect())
    }

    fn rebuild(&self, tree: DynTree) -> Result<Self> {
        let mut entries = tree.into_map(self.layers.len() * self.layers[0].tensors.len())?;
        let layers = self.layers.iter().zip(self.keyed()).map(|(layer, keyed)| {
            let tensors = keyed.map(|(key, old)| old.rebuild(take_field(&mut entries, &key)?));
            Ok(layer.with_tensors(tensors.collect::<Result<_>>()?))
        });
        Ok(Self { layers: layers.collect::<Result<_>>()?, ..*self })
    }

    fn same_settings(&self, other: &Self) -> bool {
        self.layers.same_settings(&other.layers)
    }
}
