//! A layer's weights, packed for the forward pass.
//!
//! The gates are interleaved a vector at a time: `[i₀ f₀ g₀ o₀ i₁ f₁ ...]`, where each letter is one
//! vector of units. Any run of whole groups of columns then has all the gates of its units, so the
//! cell can be finished for that run alone. With `L` lanes and `G` gates:
//!
//! ```text
//! packed[k, (v·G + gate)·L + lane] = kernel[k, blocks[gate]·H + v·L + lane], or 0 past the last unit
//! ```

use std::ops::Range;

use dioid_cpu::contract::{Order, Packed, Source, Widened};
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::Scratch;
use dioid_cpu::simd::{Level, Real};
use dioid_tensor::Result;
use dioid_tensor::internal::{FloatElement, Matrices};
use dioid_tensor::op::Input;

use crate::cell::{Cell, CellKind};
use crate::fused::plan::RnnPlan;
use crate::layout::{LayerForm, Layout};

/// The vectors of bias for each vector of units. A GRU's fourth is `b_h,n`, if the reset scales it.
pub const BIASES: usize = 4;

pub struct PackedWeights<T> {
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

impl<T: Real> PackedWeights<T> {
    /// Packs the `tensors` of one direction.
    pub fn new<F: FloatElement<Wide = T>>(form: LayerForm, tensors: &[Input<'_>]) -> Result<Self> {
        let LayerForm { cell, layout, projects } = form;
        let (end, mut biases) = (tensors.len() - usize::from(projects), Vec::new());
        for bias in &tensors[2..end] {
            biases.extend(bias.values::<F>()?.iter().map(|value| value.widen()));
        }
        let matrix = |index: usize| kernel::<F>(layout, tensors[index]).map(Widened);
        let projection = if projects { Some(Packed::new(&matrix(end)?)?) } else { None };
        Self::pack(cell, layout, [&matrix(0)?, &matrix(1)?], &biases, projection)
    }

    /// The kernels are `[I, GH]` and `[H or P, GH]`, and the projection `[H, P]`. `biases` is
    /// empty, `b_x`, or `b_x` and then `b_h`.
    fn pack(
        cell: Cell,
        layout: Layout,
        [input, recurrent]: [&dyn Source<T>; 2],
        biases: &[T],
        projection: Option<Packed<T>>,
    ) -> Result<Self> {
        let (level, units, blocks) =
            (Level::current(), recurrent.shape()[1] / cell.gates(), layout.blocks(cell));
        let lanes = level.lanes::<T>();
        let pack = |matrix, blocks| Packed::new(&InterleavedGates { matrix, blocks, units, lanes });
        let (direct, reset) = blocks.split_at(cell.direct_gates());
        let (input, candidate) =
            (pack(input, blocks)?, reset.first().map(|_| pack(recurrent, reset)));

        let mut bias = Scratch::filled(units.next_multiple_of(lanes) * BIASES, T::zero())?;
        for (side, values) in biases.chunks(blocks.len() * units).enumerate() {
            for (gate, block) in blocks.iter().enumerate() {
                // The two biases of a gate are added up, unless the reset scales one of them.
                let is_scaled = cell.kind == CellKind::ResetAfter && (side, gate) == (1, 2);
                let vectors =
                    bias.chunks_mut(lanes).skip(gate + usize::from(is_scaled)).step_by(BIASES);
                let slots = vectors.flatten().zip(&values[block * units..][..units]);
                slots.for_each(|(slot, value)| *slot += *value);
            }
        }
        let (recurrent, candidate) = (pack(recurrent, direct)?, candidate.transpose()?);
        Ok(Self { level, input, recurrent, candidate, bias, projection })
    }

    /// The interleaved columns of all the gates.
    pub fn width(&self, plan: &RnnPlan) -> usize {
        plan.units.next_multiple_of(self.level.lanes::<T>()) * plan.cell.gates()
    }
}

/// A kernel or a projection with a row for each of its inputs, however its layout stores it.
pub fn kernel<'a, F: FloatElement>(layout: Layout, input: Input<'a>) -> Result<MatRef<'a, F>> {
    let matrix = Matrices::new(input)?.get(0);
    Ok(if layout.has_gates_first() { matrix.t() } else { matrix })
}

/// Some gates of a kernel, interleaved, with zeros after the last unit.
struct InterleavedGates<'a, T> {
    matrix: &'a dyn Source<T>,
    /// Where each gate lies among the kernel's blocks of `units` columns.
    blocks: &'a [usize],
    units: usize,
    lanes: usize,
}

impl<T> InterleavedGates<'_, T> {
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

impl<T: Real> Source<T> for InterleavedGates<'_, T> {
    fn shape(&self) -> [usize; 2] {
        [self.matrix.shape()[0], self.units.next_multiple_of(self.lanes) * self.blocks.len()]
    }

    fn order(&self) -> Order {
        self.matrix.order()
    }

    fn read(&self, level: Level, line: usize, start: usize, mut to: MatMut<'_, T>) {
        let (source, [lines, len]) = (self.matrix, [to.rows(), to.cols()]);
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
