//! The gradient of a sampled product. A draw may not depend on the pieces, so each result reads all
//! its terms where they lie.

use dioid_cpu::matrix::MatRef;
use dioid_cpu::parallel::Threads;
use dioid_semiring::internal::{EXACT_WORK, draw_in_place};
use dioid_tensor::internal::{FloatElement, Layout, SliceMut, uniform_at};
use dioid_tensor::op::Input;
use dioid_tensor::{Result, with_float};

use super::Product;

/// The results that are drawn together, before their cotangents are added in order.
const BATCH: usize = 1024;

/// The inputs are the operands, the key and the cotangent.
pub fn gradients(
    product: &Product,
    inputs: &[Input<'_>],
    wanted: &[usize],
    sums: Vec<SliceMut<'_>>,
) -> Result<()> {
    with_float!(product.dtype, F => run::<F>(product, inputs, wanted, sums), else => Ok(()))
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

fn run<F: FloatElement>(
    product: &Product,
    inputs: &[Input<'_>],
    wanted: &[usize],
    sums: Vec<SliceMut<'_>>,
) -> Result<()> {
    let (result, key) = (&product.shapes[2], inputs[2].values::<i64>()?[0]);
    let (inner, len) = ([result.len() - 1, result.len() - 2], result.iter().product::<usize>());
    let (k, data) = (
        product.shapes[0][inner[0]],
        [inputs[0].strided::<F>()?.0, inputs[1].strided()?.0, inputs[3].strided()?.0],
    );
    let cotangent = |index| data[2][locate(inputs[3].layout(), result, index, None)].widen();
    let line = |operand: usize, index: usize| {
        let layout = inputs[operand].layout();
        let start = locate(layout, result, index, Some(inner[operand]));
        MatRef::strided(data[operand], start, [1, k], [0, layout.strides()[inner[operand]]])
    };
    let mut outputs = Vec::new();
    for (&operand, sum) in wanted.iter().zip(sums) {
        outputs.push((
            inner[operand],
            Layout::contiguous("", &product.shapes[operand])?,
            sum.typed::<F::Wide>()?,
        ));
    }

    let mut drawn = [None; BATCH];
    for first in (0..len).step_by(BATCH) {
        let drawn = &mut drawn[..BATCH.min(len - first)];
        Threads::ALL.rows(
            drawn.len(),
            k.saturating_mul(16 * EXACT_WORK),
            &mut *drawn,
            |run, drawn, _| {
                for (slot, index) in drawn.iter_mut().zip(first + run.start..) {
                    let passes = cotangent(index) != F::Wide::default();
                    *slot = passes
                        .then(|| {
                            draw_in_place(line(0, index), line(1, index), uniform_at(key, index))
                        })
                        .flatten();
                }
                Result::<()>::Ok(())
            },
        )?;
        for (term, index) in
            drawn.iter().zip(first..).filter_map(|(&term, index)| Some((term?, index)))
        {
            for (inner, layout, sum) in &mut outputs {
                sum[locate(layout, result, index, Some(*inner))
                    + term * layout.strides()[*inner].unsigned_abs()] += cotangent(index);
            }
        }
    }
    Ok(())
}
