//! The gradients of the input and the weights, as products of a chunk's gate deltas.
//!
//! Each matrix here has one row for each live step of the chunk. With the deltas `δp` and `δq`:
//!
//! ```text
//! dx                 = δp · kernelᵀ    scattered to the steps' rows and times
//! dkernel           += xᵀ · δp
//! drecurrent_kernel += hᵀ · δq         with r * h for the candidate of a GRU that resets before
//! db_x, db_h        += the column sums of δp and δq
//! dweight_hr        += dhᵀ · m         if an LSTM projects
//! ```

use std::ops::Range;

use dioid_cpu::contract::{Accum, Packed};
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::simd::{Level, Real};
use dioid_tensor::op::ForwardContext;
use dioid_tensor::{Element, Result};

use super::products::{AWAKE, PaddedRows, add_rows, multiply, multiply_transposed};
use super::schedule::LiveStep;
use super::stored::Sequence;
use crate::cell::CellKind;
use crate::fused::plan::{Optional, RnnPlan, hidden_plane, inner_plane, padded};

/// The parts of one live step's row of deltas.
pub struct DeltaColumns {
    /// `δp` and `δq`, which are the same columns unless a GRU resets after the product.
    pub p: Range<usize>,
    pub q: Range<usize>,
    /// The parts of `q` that came from `h`, and from `r * h`.
    pub direct: Range<usize>,
    pub candidate: Range<usize>,
    /// The factors of a projection's gradient. Without a projection they are empty.
    pub dh: Range<usize>,
    pub m: Range<usize>,
}

impl DeltaColumns {
    pub fn new(plan: &RnnPlan) -> Self {
        let RnnPlan { cell, units, .. } = *plan;
        let p = 0..cell.gates() * units;
        let q = if cell.kind == CellKind::ResetAfter { p.end..2 * p.end } else { p.clone() };
        let direct = q.start..q.start + cell.direct_gates() * units;
        let [outputs, units] = if plan.projects { plan.state_widths() } else { [0; 2] };
        let dh = q.end..q.end + outputs;
        Self { candidate: direct.end..q.end, m: dh.end..dh.end + units, p, q, direct, dh }
    }
}

/// What a kernel multiplied in the forward pass.
#[derive(Clone, Copy)]
enum KernelInput {
    X,
    Plane(usize),
}

/// The gate deltas of a chunk, and where to find what the kernels multiplied at its steps.
pub struct ChunkDeltas<'a, T> {
    pub plan: &'a RnnPlan,
    pub live_steps: &'a [LiveStep],
    pub deltas: MatRef<'a, T>,
    pub x: &'a Sequence<'a, T>,
    pub saved: &'a [T],
}

impl<T: Real> ChunkDeltas<'_, T> {
    fn part(&self, cols: &Range<usize>) -> MatRef<'_, T> {
        self.deltas.block(0..self.live_steps.len(), cols.clone())
    }

    /// A kernel's input is gathered only when it is needed, so that it is still in L2 then.
    fn gather(&self, input: KernelInput) -> memory::Result<PaddedRows<T>> {
        let plan = self.plan;
        let KernelInput::Plane(plane) = input else {
            let mut x = PaddedRows::new(self.live_steps.len(), plan.inputs)?;
            self.x.gather(self.live_steps, x.all_mut());
            return Ok(x);
        };
        let (width, start) = (plan.saved_width::<T>(), plane * padded::<T>(plan.units));
        let mut rows = PaddedRows::new(self.live_steps.len(), plan.outputs)?;
        for (i, step) in self.live_steps.iter().enumerate() {
            let saved = &self.saved[step.index * width + start..][..plan.outputs];
            rows.all_mut().row(i).copy_from_slice(saved);
        }
        Ok(rows)
    }

    /// Adds to the gradients of the input kernel and the recurrent one, as the layout stores them.
    fn add_to_kernels(&self, kernels: [Option<&mut [T]>; 2], accum: Accum) -> memory::Result<()> {
        let (plan, columns, [input, recurrent]) =
            (self.plan, DeltaColumns::new(self.plan), kernels);
        let (gates_first, at) = (plan.layout.has_gates_first(), columns.direct.len());
        let matrix = |sums, len| match gates_first {
            true => MatMut::new(sums, columns.p.len(), len),
            false => MatMut::new(sums, len, columns.p.len()),
        };
        let split = |sums| match matrix(sums, plan.outputs) {
            sums if gates_first => sums.split_rows(at),
            sums => sums.split_cols(at),
        };
        let (direct, candidate) = recurrent.map(split).unzip();
        let input = input.map(|sums| (KernelInput::X, matrix(sums, plan.inputs)));
        let direct = direct.map(|sums| (KernelInput::Plane(hidden_plane(plan.cell)), sums));
        if plan.cell.is_lstm() {
            return self.add_products(&columns.p, [input, direct], accum);
        }
        self.add_products(&columns.p, [input, None], accum)?;
        self.add_products(&columns.direct, [direct, None], accum)?;
        let candidate = candidate.filter(|_| !columns.candidate.is_empty());
        let candidate = candidate.map(|sums| (KernelInput::Plane(inner_plane(plan.cell)), sums));
        self.add_products(&columns.candidate, [candidate, None], accum)
    }

    /// Adds `inputᵀ · deltas`, or its transpose if the gates come first, to up to two kernels that
    /// fed the same `cols`. The deltas are packed or transposed once for both.
    fn add_products(
        &self,
        cols: &Range<usize>,
        kernels: [Option<(KernelInput, MatMut<'_, T>)>; 2],
        accum: Accum,
    ) -> memory::Result<()> {
        let (deltas, len) = (self.part(cols), self.live_steps.len());
        if kernels.iter().all(Option::is_none) {
            return Ok(());
        }
        if self.plan.layout.has_gates_first() {
            let (mut inputs, mut sums) = ([None, None], [None, None]);
            for (at, (input, own)) in kernels.into_iter().flatten().enumerate() {
                inputs[at] = Some(Packed::new(&self.gather(input)?.top(len))?);
                sums[at] = Some(own);
            }
            return multiply_transposed(deltas, inputs.each_ref().map(Option::as_ref), sums, accum);
        }
        let deltas = Packed::new(&deltas)?;
        for (input, sums) in kernels.into_iter().flatten() {
            let input = self.gather(input)?;
            multiply_transposed(input.top(len), [Some(&deltas), None], [Some(sums), None], accum)?;
        }
        Ok(())
    }
}

/// The wanted gradients of one direction's tensors.
struct WeightGradients<'a, T> {
    kernels: [Option<&'a mut [T]>; 2],
    /// Those of `b_x` and `b_h`. A lone bias counts as `b_x`.
    biases: [Option<&'a mut [T]>; 2],
    projection: Option<&'a mut [T]>,
    /// The first chunk replaces what the matrices hold, which spares clearing them.
    accum: Accum,
}

/// The outputs of the backward pass.
pub struct LayerGradients<'a, T> {
    plan: &'a RnnPlan,
    pub x: Option<&'a mut [T]>,
    directions: Vec<WeightGradients<'a, T>>,
    /// Those of `h0` and `c0`.
    pub initial: [Option<&'a mut [T]>; 2],
}

impl<'a, T: Real + Element> LayerGradients<'a, T> {
    /// Takes the outputs, one for each wanted input in order, of a call with `live` steps in all.
    pub fn new<'b: 'a>(
        plan: &'a RnnPlan,
        wanted: &[bool],
        live: usize,
        cx: &mut ForwardContext<'b>,
    ) -> Result<Self> {
        let mut take = |input: Option<usize>, is_replaced: bool| {
            let Some(input) = input.filter(|&input| wanted[input]) else { return Ok(None) };
            let index = wanted[..input].iter().filter(|&&wanted| wanted).count();
            if is_replaced { cx.output::<T>(index) } else { cx.zeroed_output(index) }.map(Some)
        };
        let x = take(Some(0), live > 0 && live == plan.rows * plan.steps)?;
        let (width, mut directions) = (plan.cell.gates() * plan.units, Vec::new());
        for direction in 0..plan.directions {
            let (first, mut biases) = (plan.weights(direction), [None, None]);
            for (side, input) in plan.biases().enumerate() {
                // One tensor may hold both sides.
                let out = take(Some(first + input), false)?.unwrap_or_default();
                for (bias, part) in biases[side..].iter_mut().zip(out.chunks_mut(width)) {
                    *bias = Some(part);
                }
            }
            let kernels = [take(Some(first), live > 0)?, take(Some(first + 1), live > 0)?];
            let projection = take(plan.projection(direction), live > 0)?;
            directions.push(WeightGradients { kernels, biases, projection, accum: Accum::Replace });
        }
        let [h, c] =
            [Optional::Hidden, Optional::Memory].map(|which| take(plan.input(which), true));
        Ok(Self { plan, x, directions, initial: [h?, c?] })
    }

    /// Adds a chunk's share. `kernel` is the transposed input kernel, if the input's gradient is wanted.
    pub fn add(
        &mut self,
        direction: usize,
        chunk: &ChunkDeltas<'_, T>,
        kernel: Option<&Packed<T>>,
    ) -> memory::Result<()> {
        let (plan, level, columns) = (self.plan, Level::current(), DeltaColumns::new(self.plan));
        let (RnnPlan { rows, steps, inputs, .. }, live_steps) = (*plan, chunk.live_steps);
        if let (Some(sums), Some(kernel)) = (&mut self.x, kernel) {
            let mut dx = PaddedRows::new(live_steps.len(), inputs)?;
            multiply(chunk.part(&columns.p), kernel, 0, dx.all_mut(), Accum::Replace, AWAKE);
            let dx = dx.top(live_steps.len());
            for (i, &LiveStep { row, time, .. }) in live_steps.iter().enumerate() {
                let at = if plan.time_major { time * rows + row } else { row * steps + time };
                let sums = &mut sums[at * inputs..][..inputs];
                match direction {
                    0 => sums.copy_from_slice(dx.row(i)),
                    _ => add_rows(level, dx.row_block(i..i + 1), sums),
                }
            }
        }
        let WeightGradients { kernels, biases, projection, accum } =
            &mut self.directions[direction];
        if biases.iter().any(Option::is_some) {
            // A chunk is summed by itself first, so that the rounding error grows with the size of a
            // chunk and with their number, and not with the product of the two.
            let mut sums = Scratch::filled(columns.q.end, T::zero())?;
            add_rows(level, chunk.part(&(0..columns.q.end)), &mut sums);
            for (bias, part) in biases.iter_mut().zip([columns.p, columns.q]) {
                let part = MatRef::new(&sums[part.clone()], 1, part.len());
                bias.iter_mut().for_each(|bias| add_rows(level, part, bias));
            }
        }
        if let Some(sums) = projection {
            let m = Packed::new(&chunk.part(&columns.m))?;
            let sums = [Some(MatMut::new(sums, plan.outputs, plan.units)), None];
            multiply_transposed(chunk.part(&columns.dh), [Some(&m), None], sums, *accum)?;
        }
        let kernels = kernels.each_mut().map(Option::as_deref_mut);
        chunk.add_to_kernels(kernels, std::mem::replace(accum, Accum::Add))
    }

    /// Takes the states' cotangents before the first step, for the rows in `order`.
    pub fn set_initial(&mut self, direction: usize, order: &[usize], states: &[PaddedRows<T>; 2]) {
        let (rows, widths) = (self.plan.rows, self.plan.state_widths());
        for ((out, state), width) in self.initial.iter_mut().zip(states).zip(widths) {
            let Some(out) = out else { continue };
            for (rank, &row) in order.iter().enumerate() {
                let from = &state.top(order.len()).row(rank)[..width];
                out[(direction * rows + row) * width..][..width].copy_from_slice(from);
            }
        }
    }
}
