//! What the checks of values on a device share.

use super::{Context, map, resident, strides, unwritten};
use crate::dtype::Number;
use crate::{DType, ErrorKind, Result, Tensor};

/// The view without the repeats of its broadcast axes.
pub fn distinct(x: &Tensor) -> Result<Tensor> {
    let mut repeats = (0..x.rank()).filter(|&axis| strides(x)[axis] == 0 && x.shape()[axis] > 1);
    repeats.try_fold(x.clone(), |x, axis| x.slice(axis as isize, ..1))
}

/// Bools that tell which of the i64 `x` are not in `0..end`, by one launch.
pub fn outside(x: &Tensor, end: usize) -> Result<Tensor> {
    /// The comparison's number in `kernels/elementwise.cu`.
    const OUTSIDE: i32 = 9;
    let end = Number::Int(end.try_into().unwrap_or(i64::MAX));
    let end = Tensor::constant(&[], DType::I64, x.device(), end);
    let flags = unwritten(x.device(), x.shape(), DType::Bool)?;
    map::numbered(&map::ELEMENTWISE, "compare", OUTSIDE, &flags, &[x, &end]).map(|()| flags)
}

/// Refuses i64 `lengths` that are not from 0 to `steps`, in the words of the CPU.
pub fn refuse_lengths(cx: &Context<'_>, lengths: &Tensor, steps: usize) -> Result<()> {
    if lengths.is_empty() {
        return Ok(());
    }
    let lengths = resident(&distinct(lengths)?)?;
    let message =
        format!("lengths[{{at}}] is {{value}}, but must be from 0 to the padded size {steps}");
    let is_faulty = outside(&lengths, steps.saturating_add(1))?;
    cx.refuse_where(&is_faulty, &lengths, ErrorKind::Value, message)
}
