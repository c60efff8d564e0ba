//! How frameworks name, shape and order a layer's weights.

use std::fmt;
use std::str::FromStr;

use dioid_tensor::internal::same_dtype;
use dioid_tensor::{Error, Result, Tensor, bail};

use crate::cell::{Cell, CellKind, parse};

/// More inputs or units than any memory holds weights for. Below it, sizes can be multiplied freely.
const MOST_WEIGHTS: usize = isize::MAX as usize >> 12;

/// PyTorch's name for an LSTM's projection, which no other layout has.
pub const PROJECTION: &str = "weight_hr";

/// `I`, `H`, and `P` if the layer has a projection.
#[derive(Clone, Copy, Debug)]
pub struct LayerSizes {
    pub inputs: usize,
    pub units: usize,
    pub projection: Option<usize>,
}

impl LayerSizes {
    /// The width of `h`, and so of the output.
    pub fn outputs(&self) -> usize {
        self.projection.unwrap_or(self.units)
    }

    /// Checks that a layer has units, no more weights than can be counted, and no projection that
    /// widens.
    pub fn check(&self, op: &str) -> Result<()> {
        let Self { inputs, units, .. } = *self;
        if units == 0 {
            bail!(Shape, op, "the number of units is 0, but must be at least 1");
        }
        if inputs.saturating_add(units).saturating_mul(units) > MOST_WEIGHTS {
            let sizes = format!("{inputs} inputs and {units} units");
            bail!(OutOfMemory, op, "{sizes} are too many weights to hold");
        }
        if let Some(size) = self.projection.filter(|size| !(1..=units).contains(size)) {
            bail!(Shape, op, "proj_size is {size}, but must be from 1 to the {units} units");
        }
        Ok(())
    }
}

/// A framework's way to store a layer. `G` is 4 for an LSTM and 3 for a GRU.
///
/// | Layout | Kernels | Biases | LSTM gates | GRU gates |
/// | --- | --- | --- | --- | --- |
/// | `keras` | `kernel [I, GH]`, `recurrent_kernel [H, GH]` | `bias [GH]`, the sum `b_x + b_h`; for [`Cell::GRU`], `[2, GH]` | i f g o | z r n |
/// | `torch` | `weight_ih [GH, I]`, `weight_hh [GH, H]` | `bias_ih [GH]`, `bias_hh [GH]` | i f g o | r z n |
/// | `onnx` | `W [1, GH, I]`, `R [1, GH, H]` | `B [1, 2GH]` | i o f g | z r n |
///
/// Only PyTorch's holds an LSTM's projection: `weight_hr [P, H]`, beside `weight_hh [4H, P]`.
///
/// It parses from, and prints as, the name in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// Keras's.
    Keras,
    /// PyTorch's.
    Torch,
    /// ONNX's.
    Onnx,
}

impl FromStr for Layout {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse("layout", &Self::NAMES, name)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize].1)
    }
}

impl Layout {
    const NAMES: [(Self, &str); 3] =
        [(Self::Keras, "keras"), (Self::Torch, "torch"), (Self::Onnx, "onnx")];

    /// The two kernels, then the biases.
    pub(crate) fn names(self) -> &'static [&'static str] {
        match self {
            Self::Keras => &["kernel", "recurrent_kernel", "bias"],
            Self::Torch => &["weight_ih", "weight_hh", "bias_ih", "bias_hh"],
            Self::Onnx => &["W", "R", "B"],
        }
    }

    /// For each gate in Keras's order, its place in this layout's.
    pub(crate) fn blocks(self, cell: Cell) -> &'static [usize] {
        match (self, cell.is_lstm()) {
            (Self::Onnx, true) => &[0, 2, 3, 1],
            (_, true) => &[0, 1, 2, 3],
            (Self::Torch, false) => &[1, 0, 2],
            (_, false) => &[0, 1, 2],
        }
    }

    /// Whether a kernel's gates are its rows.
    pub(crate) fn has_gates_first(self) -> bool {
        self != Self::Keras
    }
}

/// Turns a tensor's name in its layout into the name that the user knows it by.
pub type Label<'a> = dyn Fn(&str) -> String + 'a;

/// What a layer computes and how it stores its weights, whatever their sizes.
#[derive(Clone, Copy, PartialEq)]
pub struct LayerForm {
    pub cell: Cell,
    pub layout: Layout,
    /// Whether the last tensor is a projection, as it is in PyTorch.
    pub projects: bool,
}

impl LayerForm {
    /// The names of a layer's `count` tensors.
    pub fn names(self, count: usize) -> impl Iterator<Item = &'static str> + Clone {
        let own = &self.layout.names()[..count - usize::from(self.projects)];
        own.iter().copied().chain(self.projects.then_some(PROJECTION))
    }

    /// The shape of each tensor.
    pub fn shapes(self, sizes: LayerSizes, biased: bool) -> Vec<Vec<usize>> {
        let (LayerSizes { inputs, units, projection }, outputs) = (sizes, sizes.outputs());
        let width = self.cell.gates().saturating_mul(units);
        let kernel = |len| match self.layout {
            Layout::Keras => vec![len, width],
            Layout::Torch => vec![width, len],
            Layout::Onnx => vec![1, width, len],
        };
        let mut shapes = vec![kernel(inputs), kernel(outputs)];
        match self.layout {
            _ if !biased => {}
            Layout::Keras if self.cell.kind == CellKind::ResetAfter => shapes.push(vec![2, width]),
            Layout::Keras => shapes.push(vec![width]),
            Layout::Torch => shapes.extend([vec![width], vec![width]]),
            Layout::Onnx => shapes.push(vec![1, width.saturating_mul(2)]),
        }
        shapes.extend(projection.map(|size| vec![size, units]));
        shapes
    }

    /// Checks that the layout can hold the cell and the projection.
    pub fn check(self, op: &str) -> Result<()> {
        let Self { cell, layout, projects } = self;
        if projects && !cell.is_lstm() {
            bail!(Value, op, "only an LSTM has a projection ({PROJECTION}), and the cell is a GRU");
        }
        if projects && layout != Layout::Torch {
            bail!(
                Value,
                op,
                "only PyTorch's layout holds a projection ({PROJECTION}), not {layout}"
            );
        }
        if layout == Layout::Torch && cell.kind == CellKind::ResetBefore {
            bail!(Value, op, "PyTorch's layout holds only the GRU with reset_after");
        }
        Ok(())
    }

    /// Checks a layer's tensors, and gives its sizes.
    pub fn sizes(self, op: &str, tensors: &[Tensor], label: &Label<'_>) -> Result<LayerSizes> {
        self.check(op)?;
        let Self { cell, layout, projects } = self;
        let names: Vec<_> = self.names(tensors.len()).map(label).collect();
        let due = if layout == Layout::Onnx { 3 } else { 2 };
        let size = |index: usize| {
            let (name, shape, rank) =
                (&names[index], tensors[index].shape(), tensors[index].rank());
            if rank != due {
                bail!(
                    Shape,
                    op,
                    "{name} has shape {shape:?}, of rank {rank}, but must have rank {due}"
                );
            }
            Ok(shape[if layout.has_gates_first() { rank - 1 } else { 0 }])
        };
        // The projection sets `H`, or else the recurrent kernel, whose own fault is reported first.
        let source = if projects { tensors.len() - 1 } else { 1 };
        let (inputs, units, dtype) = (size(0)?, size(source)?, tensors[source].dtype());
        let projection = projects.then(|| tensors[source].shape()[0]);
        let sizes = LayerSizes { inputs, units, projection };
        let shapes = self.shapes(sizes, tensors.len() > 2 + usize::from(projects));
        let source = &names[source];
        if !dtype.is_float() {
            bail!(DType, op, "{source} has dtype {dtype}, but must be a float");
        }
        for index in [1, 0].into_iter().chain(2..tensors.len()) {
            let (name, shape, due) = (&names[index], tensors[index].shape(), &shapes[index]);
            if shape != due {
                let reason = format!("for {} gates of {source}'s {units} units", cell.gates());
                bail!(Shape, op, "{name} has shape {shape:?}, but must be {due:?} {reason}");
            }
            same_dtype(op, (name, tensors[index].dtype()), (source, dtype))?;
        }
        sizes.check(op)?;
        Ok(sizes)
    }

    /// A layer's checked kernels and biases in another layout, which can hold the cell.
    pub fn convert(self, to: Layout, units: usize, tensors: &[Tensor]) -> Result<Vec<Tensor>> {
        let Self { cell, layout, .. } = self;
        let (width, from) = (cell.gates() * units, layout.blocks(cell));
        let mut sources = vec![0; cell.gates()];
        to.blocks(cell).iter().zip(from).for_each(|(&to, &from)| sources[to] = from);
        let reorder = |tensor: &Tensor, axis| {
            let blocks = sources.iter().map(|at| tensor.slice(axis, at * units..(at + 1) * units));
            Tensor::concat(&blocks.collect::<Result<Vec<_>>>()?, axis)
        };

        let mut converted = Vec::new();
        for kernel in &tensors[..2] {
            let mut kernel =
                if layout == Layout::Onnx { kernel.squeeze(0)? } else { kernel.clone() };
            if layout.has_gates_first() != to.has_gates_first() {
                kernel = kernel.transpose(0, 1)?;
            }
            let kernel = reorder(&kernel, if to.has_gates_first() { 0 } else { 1 })?;
            converted.push(if to == Layout::Onnx { kernel.unsqueeze(0)? } else { kernel });
        }
        let mut sides = Vec::new();
        for bias in &tensors[2..] {
            sides.extend(reorder(&bias.reshape([bias.len() / width, width])?, 1)?.unbind(0)?);
        }
        let (input, recurrent) = match &sides[..] {
            [] => return Ok(converted),
            [sum] => (sum.clone(), sum.zeros_like().contiguous()?),
            [input, recurrent, ..] => (input.clone(), recurrent.clone()),
        };
        converted.extend(match to {
            Layout::Keras if cell.kind == CellKind::ResetAfter => {
                vec![Tensor::stack(&[input, recurrent], 0)?]
            }
            Layout::Keras => vec![input.add(recurrent)?],
            Layout::Torch => vec![input, recurrent],
            Layout::Onnx => vec![Tensor::concat(&[input, recurrent], 0)?.unsqueeze(0)?],
        });
        Ok(converted)
    }
}
