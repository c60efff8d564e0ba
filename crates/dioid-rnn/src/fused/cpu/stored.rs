//! Reading and writing tensors of the stored type a row at a time, as values of the wide type `T`.

use std::ops::Range;

use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory;
use dioid_cpu::simd::Real;
use dioid_tensor::Result;
use dioid_tensor::internal::{FloatElement, Matrices};
use dioid_tensor::op::Input;

use super::schedule::LiveStep;
use crate::fused::plan::RnnPlan;

/// Fills a slice from the last axis, given a row, a step and the first index on that axis.
type Reader<'a, T> = dyn Fn(usize, usize, usize, &mut [T]) + Sync + 'a;

/// A view of rank 3, whose first two axes are a row and a step.
pub struct Sequence<'a, T>(Box<Reader<'a, T>>);

impl<'a, T: Real> Sequence<'a, T> {
    pub fn new<F: FloatElement<Wide = T>>(input: Input<'a>, time_major: bool) -> Result<Self> {
        let matrices = Matrices::<F>::new(input)?;
        Ok(Self(Box::new(move |row, step, start, to| {
            let (outer, inner) = if time_major { (step, row) } else { (row, step) };
            let from = matrices.get(outer).block(inner..inner + 1, start..start + to.len());
            match from.strides()[1] {
                _ if to.is_empty() => {}
                1 => F::widen_slice(from.row(0), to),
                0 => to.fill(from.get(0, 0).widen()),
                _ => to.iter_mut().enumerate().for_each(|(j, slot)| *slot = from.get(0, j).widen()),
            }
        })))
    }

    /// Fills `to` from the last axis, starting at `start`.
    pub fn read(&self, row: usize, step: usize, start: usize, to: &mut [T]) {
        self.0(row, step, start, to);
    }

    /// Fills a row of `to` for each live step.
    pub fn gather(&self, live_steps: &[LiveStep], mut to: MatMut<'_, T>) {
        for (i, step) in live_steps.iter().enumerate() {
            self.read(step.row, step.time, 0, to.row(i));
        }
    }

    /// For states `[D, B, _]`, read as time-major: fills `to` with one direction's rows in `order`.
    pub fn gather_states(&self, order: &[usize], direction: usize, mut to: MatMut<'_, T>) {
        for (rank, &row) in order.iter().enumerate() {
            self.read(row, direction, 0, to.row(rank));
        }
    }
}

/// Rounds an `h` into the outputs. Its index counts a task's rows and slots in the tensor's order.
pub type Writer<'a, T> = Box<dyn FnMut(usize, &[T]) + Send + 'a>;

/// Divides the outputs among the tasks: one for each direction and, within that, each group of rows.
pub fn writers<'a, F: FloatElement>(
    plan: &RnnPlan,
    groups: &[Range<usize>],
    outputs: &'a mut [F],
) -> memory::Result<Vec<Writer<'a, F::Wide>>> {
    let mut owned = memory::with_capacity(plan.directions * groups.len())?;
    for rows in groups.iter().cycle().take(plan.directions * groups.len()) {
        owned.push(memory::with_capacity(rows.len() * plan.slots())?);
    }
    let mut pieces = outputs.chunks_exact_mut(plan.outputs);
    let (outer, inner) = if plan.time_major { (plan.slots(), 1) } else { (1, plan.slots()) };
    for _ in 0..outer {
        for (group, rows) in groups.iter().enumerate() {
            for _ in 0..rows.len() * inner {
                for direction in 0..plan.directions {
                    owned[direction * groups.len() + group].extend(pieces.next());
                }
            }
        }
    }
    let writer = |mut pieces: Vec<&'a mut [F]>| -> Writer<'a, F::Wide> {
        Box::new(move |index, h| F::narrow_slice(h, pieces[index]))
    };
    Ok(owned.into_iter().map(writer).collect())
}
