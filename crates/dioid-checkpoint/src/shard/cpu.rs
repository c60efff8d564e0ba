//! A sharded product whose operands, results and gradients are on the host.

use std::ops::AddAssign;

use dioid_tensor::internal::{Dims, Layout, SliceMut};
use dioid_tensor::op::Input;
use dioid_tensor::{DType, Device, Element, Result, Tensor, try_float, with_element};

use super::cut::Ranges;
use super::job::{ShardInputs, ShardJob};
use super::plan::ShardPlan;
use super::sampled;

pub fn forward(plan: &ShardPlan, inputs: &[Input<'_>], mut out: Vec<SliceMut<'_>>) -> Result<()> {
    ShardJob::new(plan, &[], ShardInputs::Host(inputs))?.forward(&mut |output, block, piece| {
        store(piece, &plan.result, block, out[output].reborrow())
    })
}

pub fn backward(
    plan: &ShardPlan,
    wanted: &[usize],
    inputs: &[Input<'_>],
    mut sums: Vec<SliceMut<'_>>,
) -> Result<()> {
    sums.iter_mut().for_each(SliceMut::clear);
    if plan.is_sampled() && plan.offload.is_cpu() {
        return try_float!(plan.dtype, F => sampled::on_host::<F>(plan, inputs, wanted, sums));
    }
    ShardJob::new(plan, wanted, ShardInputs::Host(inputs))?.backward(&mut |output, block, piece| {
        accumulate(piece, &plan.operands[wanted[output]], block, sums[output].reborrow())
    })
}

/// Copies `piece` to a `block` of `out`, which is row-major and has `shape`.
pub fn store(piece: &Tensor, shape: &[usize], block: &Ranges, out: SliceMut<'_>) -> Result<()> {
    with_element!(piece.dtype(), T => place(piece, shape, block, out, <[T]>::copy_from_slice))
}

/// Adds it there, in f32 or f64.
pub fn accumulate(
    piece: &Tensor,
    shape: &[usize],
    block: &Ranges,
    out: SliceMut<'_>,
) -> Result<()> {
    fn add<T: AddAssign + Copy>(sums: &mut [T], terms: &[T]) {
        sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum += term);
    }

    match piece.dtype() {
        DType::F64 => place(piece, shape, block, out, add::<f64>),
        _ => place(piece, shape, block, out, add::<f32>),
    }
}

/// Calls `put` on each row of a `block` of `out`, which is row-major and has `shape`, and on that row
/// of `piece`.
fn place<T: Element>(
    piece: &Tensor,
    shape: &[usize],
    block: &Ranges,
    out: SliceMut<'_>,
    put: impl Fn(&mut [T], &[T]),
) -> Result<()> {
    let piece = piece.to_device(&Device::CPU)?.contiguous()?;
    let (values, out) = (piece.as_slice::<T>()?, out.typed::<T>()?);
    for_rows(shape, block, &mut |to, from, len| put(&mut out[to..][..len], &values[from..][..len]))
}

/// Calls `f` with the start of each row of a block in the whole and in the block, and with its length.
fn for_rows(shape: &[usize], block: &Ranges, f: &mut dyn FnMut(usize, usize, usize)) -> Result<()> {
    let layout = Layout::contiguous("", shape)?.block(block);
    // Whole inner axes join the row.
    let outer = (1..shape.len()).rfind(|&axis| block[axis].len() < shape[axis]).unwrap_or(0);
    let (mut index, mut at) = (Dims::from_elem(0, outer), layout.offset());
    let len = layout.shape()[outer..].iter().product();
    for from in (0..layout.len()).step_by(len) {
        f(at, from, len);
        for axis in (0..outer).rev() {
            let stride = layout.strides()[axis].unsigned_abs();
            (index[axis], at) = (index[axis] + 1, at + stride);
            if index[axis] < block[axis].len() {
                break;
            }
            (index[axis], at) = (0, at - stride * block[axis].len());
        }
    }
    Ok(())
}
