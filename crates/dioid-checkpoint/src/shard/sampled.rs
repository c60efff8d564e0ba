//! The gradient of a sampled product. Its draws must be the direct product's whatever the pieces are,
//! so each is made from the result's index in the whole, and from all the terms of its sum.

use dioid_cpu::matrix::MatRef;
use dioid_cpu::parallel::Threads;
use dioid_cpu::simd::Real;
use dioid_semiring::internal::{EXACT_WORK, draw_in_place};
#[cfg(feature = "cuda")]
use dioid_tensor::Tensor;
use dioid_tensor::internal::{FloatElement, Layout, SliceMut, uniform_at};
use dioid_tensor::op::Input;
use dioid_tensor::{Element, Result};

use super::plan::ShardPlan;

/// The results that are drawn together, before their cotangents are added in order.
const BATCH: usize = 1024;

/// Each result reads its terms where they lie. The inputs are the operands, the key and the cotangent.
pub fn on_host<F: FloatElement>(
    plan: &ShardPlan,
    inputs: &[Input<'_>],
    wanted: &[usize],
    sums: Vec<SliceMut<'_>>,
) -> Result<()> {
    let (result, key) = (&plan.result, inputs[2].values::<i64>()?[0]);
    let data = [inputs[0].strided::<F>()?.0, inputs[1].strided()?.0, inputs[3].strided()?.0];
    let factors = |operand: usize, index: usize| {
        let (layout, inner) = (inputs[operand].layout(), result.len() - 1 - operand);
        let start = locate(layout, result, index, Some(inner));
        MatRef::strided(data[operand], start, [1, plan.inner()], [0, layout.strides()[inner]])
    };
    scatter(plan, wanted, sums, &|index| {
        let g = data[2][locate(inputs[3].layout(), result, index, None)].widen();
        let draw = || draw_in_place(factors(0, index), factors(1, index), uniform_at(key, index));
        Some(((g != F::Wide::default()).then(draw)??, g))
    })
}

/// Adds each result's cotangent to the two factors of its term. `draw` gives that term and the
/// cotangent, unless the result passes no gradient.
fn scatter<T: Real + Element>(
    plan: &ShardPlan,
    wanted: &[usize],
    sums: Vec<SliceMut<'_>>,
    draw: &(dyn Fn(usize) -> Option<(usize, T)> + Sync),
) -> Result<()> {
    let (result, mut outputs) = (&plan.result, Vec::new());
    for (&operand, sum) in wanted.iter().zip(sums) {
        let layout = Layout::contiguous("", &plan.operands[operand])?;
        outputs.push((result.len() - 1 - operand, layout, sum.typed::<T>()?));
    }
    let (len, work) = (result.iter().product(), plan.inner().saturating_mul(16 * EXACT_WORK));
    let mut drawn = [None; BATCH];
    for first in (0..len).step_by(BATCH) {
        let drawn = &mut drawn[..BATCH.min(len - first)];
        Threads::ALL.rows(drawn.len(), work, &mut *drawn, |run, drawn, _| {
            drawn.iter_mut().zip(first + run.start..).for_each(|(slot, index)| *slot = draw(index));
            Result::<()>::Ok(())
        })?;
        for (&drawn, index) in drawn.iter().zip(first..) {
            let Some((term, g)) = drawn else { continue };
            for (inner, layout, sum) in &mut outputs {
                let first = locate(layout, result, index, Some(*inner));
                sum[first + term * layout.strides()[*inner].unsigned_abs()] += g;
            }
        }
    }
    Ok(())
}

/// Where a result's element lies in a view that broadcasts to it, leaving out the axis `inner`.
fn locate(layout: &Layout, result: &[usize], mut index: usize, inner: Option<usize>) -> usize {
    let mut at = layout.offset();
    for axis in (0..result.len()).rev() {
        if layout.shape()[axis] > 1 && Some(axis) != inner {
            at = at.wrapping_add_signed((index % result[axis]) as isize * layout.strides()[axis]);
        }
        index /= result[axis];
    }
    at
}

/// The gradients of a `tile` of a result of some `shape`. The tile's operands have its whole sums.
#[cfg(feature = "cuda")]
pub fn on_device(
    shape: &[usize],
    tile: &[std::ops::Range<usize>],
    operands: &[Tensor],
    [key, cotangent]: [&Tensor; 2],
    wanted: &[usize],
) -> Result<Vec<Tensor>> {
    use dioid_graph::internal::pull_back;
    use dioid_semiring::internal::matmul_drawn_by;

    let device = cotangent.device();
    let mut indices = Tensor::scalar(0i64).to_device(device)?;
    for (range, &size) in tile.iter().zip(shape) {
        let own = Tensor::arange(range.len())?.add(range.start)?.to_device(device)?;
        indices = indices.mul(size)?.unsqueeze(-1)?.add(own)?;
    }
    let uniform = dioid_tensor::cuda::uniform_at(key, &indices)?;
    drop(indices);
    pull_back(operands, wanted, cotangent, |x| matmul_drawn_by(&x[0], &x[1], &uniform))
}
