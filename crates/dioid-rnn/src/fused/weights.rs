//! A layer's weights, packed for the forward pass.
//!
//! The gates are interleaved a vector at a time: `[i₀ f₀ g₀ o₀ i₁ f₁ ...]`, where each letter is one
//! vector of units. Any run of whole groups then finishes its units, whatever `H` is.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use dioid_cpu::contract::{Order, Packed, Source, Widened};
use dioid_cpu::float::Float;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::Scratch;
use dioid_cpu::simd::{Level, Real};
use dioid_tensor::internal::{FloatElement, Matrices};
use dioid_tensor::op::{ForwardContext, Input};
use dioid_tensor::{Result, Tensor, try_float};

use super::Form;
use crate::cell::{Cell, Kind};
use crate::layout::Layout;

/// The vectors of bias for each vector of units. A GRU's fourth is `b_h,n`, if the reset scales it.
pub const BIASES: usize = 4;

/// [`Weights`] of either wide type.
pub type Prepared = Arc<dyn Any + Send + Sync>;

pub struct Weights<T> {
    pub level: Level,
    pub input: Packed<T>,
    /// The gates that read `h`.
    pub recurrent: Packed<T>,
    /// The gate that reads `r * h`, if there is one.
    pub candidate: Option<Packed<T>>,
    pub bias: Scratch<T>,
    /// `[H, P]`.
    pub projection: Option<Packed<T>>,
}

impl<T: Real> Weights<T> {
    /// Packs one direction's weights among an operation's inputs.
    pub fn read<F: FloatElement<Wide = T>>(
        form: &Form,
        cx: &ForwardContext<'_>,
        direction: usize,
    ) -> Result<Self> {
        let first = form.weights(direction);
        let kernels = [kernel::<F>(form, cx.input(first)?)?, kernel(form, cx.input(first + 1)?)?];
        let biases = form.biases().map(|at| cx.input(first + at)?.values::<F>());
        let biases = biases.collect::<Result<Vec<_>>>()?.concat();
        let projection = form.projection(direction).map(|input| kernel(form, cx.input(input)?));
        Self::pack(form.cell, form.layout, kernels, &biases, projection.transpose()?)
    }

    /// The kernels are `[I, GH]` and `[H or P, GH]`, and the projection `[H, P]`. `biases` is
    /// empty, `b_x`, or `b_x` and then `b_h`.
    fn pack<F: Float<Wide = T>>(
        cell: Cell,
        layout: Layout,
        [input, recurrent]: [MatRef<'_, F>; 2],
        biases: &[F],
        projection: Option<MatRef<'_, F>>,
    ) -> Result<Self> {
        let (level, units, blocks) =
            (Level::current(), recurrent.cols() / cell.gates(), layout.blocks(cell));
        let lanes = level.lanes::<T>();
        let pack = |matrix, blocks| Packed::new(&Gates { matrix, blocks, units, lanes });
        let (direct, reset) = blocks.split_at(cell.direct_gates());
        let (input, candidate) =
            (pack(input, blocks)?, reset.first().map(|_| pack(recurrent, reset)));

        let mut bias = Scratch::filled(units.next_multiple_of(lanes) * BIASES, T::zero())?;
        for (side, values) in biases.chunks(blocks.len() * units).enumerate() {
            for (gate, block) in blocks.iter().enumerate() {
                let apart = cell.kind == Kind::ResetAfter && (side, gate) == (1, 2);
                let vectors =
                    bias.chunks_mut(lanes).skip(gate + usize::from(apart)).step_by(BIASES);
                let slots = vectors.flatten().zip(&values[block * units..][..units]);
                slots.for_each(|(slot, value)| *slot += value.widen());
            }
        }
        let (recurrent, candidate) = (pack(recurrent, direct)?, candidate.transpose()?);
        let projection = projection.map(|matrix| Packed::new(&Widened(matrix))).transpose()?;
        Ok(Self { level, input, recurrent, candidate, bias, projection })
    }
}

/// A kernel or a projection with a row for each of its inputs, however its layout stores it.
pub fn kernel<'a, F: FloatElement>(form: &Form, input: Input<'a>) -> Result<MatRef<'a, F>> {
    let matrix = Matrices::new(input)?.get(0);
    Ok(if form.layout.has_gates_first() { matrix.t() } else { matrix })
}

/// Packs the checked tensors of a layer, which have values.
pub fn prepare(cell: Cell, layout: Layout, projects: bool, tensors: &[Tensor]) -> Result<Prepared> {
    fn typed<F: FloatElement>(
        cell: Cell,
        layout: Layout,
        projects: bool,
        tensors: &[Tensor],
    ) -> Result<Prepared> {
        let kernel = |index: usize| -> Result<_> {
            let (values, shape) = (tensors[index].as_slice::<F>()?, tensors[index].shape());
            let matrix = MatRef::new(values, shape[shape.len() - 2], shape[shape.len() - 1]);
            Ok(if layout.has_gates_first() { matrix.t() } else { matrix })
        };
        let end = tensors.len() - usize::from(projects);
        let (kernels, projection) =
            ([kernel(0)?, kernel(1)?], projects.then(|| kernel(end)).transpose()?);
        let biases =
            tensors[2..end].iter().map(Tensor::as_slice::<F>).collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(Weights::pack(cell, layout, kernels, &biases.concat(), projection)?))
    }
    let tensors: Vec<_> = tensors.iter().map(|t| t.detach().contiguous()).collect::<Result<_>>()?;
    try_float!(tensors[0].dtype(), F => typed::<F>(cell, layout, projects, &tensors))
}

/// Some gates of a kernel, interleaved, with zeros after the last unit.
struct Gates<'a, F> {
    matrix: MatRef<'a, F>,
    /// Where each gate lies among the kernel's blocks of `units` columns.
    blocks: &'a [usize],
    units: usize,
    lanes: usize,
}

impl<F: Float> Gates<'_, F> {
    /// Cuts `cols` where the gate changes, and gives each run with the kernel's columns for it.
    /// There are fewer of those where the run has padding.
    fn runs(&self, cols: Range<usize>) -> impl Iterator<Item = [Range<usize>; 2]> {
        let (lanes, gates) = (self.lanes, self.blocks.len());
        (cols.start / lanes..cols.end.div_ceil(lanes)).map(move |vector| {
            let run = cols.start.max(vector * lanes)..cols.end.min((vector + 1) * lanes);
            let unit = vector / gates * lanes + run.start % lanes;
            let [start, end] = [unit, unit + run.len()]
                .map(|unit| self.blocks[vector % gates] * self.units + unit.min(self.units));
            [run.start - cols.start..run.end - cols.start, start..end]
        })
    }
}

impl<F: Float> Source<F::Wide> for Gates<'_, F> {
    fn shape(&self) -> [usize; 2] {
        [self.matrix.rows(), self.units.next_multiple_of(self.lanes) * self.blocks.len()]
    }

    fn order(&self) -> Order {
        self.matrix.order()
    }

    fn read(&self, level: Level, line: usize, start: usize, mut to: MatMut<'_, F::Wide>) {
        let (source, [lines, len]) = (Widened(self.matrix), [to.rows(), to.cols()]);
        if self.order() == Order::Rows {
            for [run, from] in self.runs(start..start + len) {
                let (used, mut padding) = to.block(0..lines, run).split_cols(from.len());
                source.read(level, line, from.start, used);
                padding.fill(Default::default());
            }
        } else {
            for [run, from] in self.runs(line..line + lines) {
                let (used, mut padding) = to.row_block(run).split_rows(from.len());
                source.read(level, from.start, start, used);
                padding.fill(Default::default());
            }
        }
    }
}
