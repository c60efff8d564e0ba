//! The checks of shapes, dtypes and lengths that the models share.

use dioid_cpu::memory::collected;
use dioid_tensor::internal::checked_length;
use dioid_tensor::op::Input;
use dioid_tensor::{DType, Result, Tensor, bail};

use crate::engine::Row;

/// The sizes of a model's main scores, which must be floats with the axes in `layout`.
pub fn check_scores<const N: usize>(
    op: &str,
    name: &str,
    scores: &Tensor,
    layout: &str,
) -> Result<[usize; N]> {
    let (shape, rank) = (scores.shape(), scores.rank());
    let Ok(sizes) = scores.dims() else {
        bail!(Shape, op, "{name} has shape {shape:?}, of rank {rank}, but must be {layout}");
    };
    if !scores.dtype().is_float() {
        bail!(DType, op, "{name} has dtype {}, but must be a float", scores.dtype());
    }
    Ok(sizes)
}

/// Checks that the axis called `axis`, of `size`, is not empty.
pub fn check_not_empty(
    op: &str,
    name: &str,
    scores: &Tensor,
    axis: &str,
    size: usize,
) -> Result<()> {
    if size == 0 {
        bail!(
            Shape,
            op,
            "{name} has shape {:?}, so {axis} is 0, but it must be at least 1",
            scores.shape()
        );
    }
    Ok(())
}

/// Checks that an argument has the shape that its `layout`, such as `[B, T]`, comes to.
fn check_shape(op: &str, name: &str, tensor: &Tensor, layout: &str, shape: &[usize]) -> Result<()> {
    if tensor.shape() != shape {
        let (found, rank) = (tensor.shape(), tensor.rank());
        let rank = if rank == shape.len() { String::new() } else { format!(", of rank {rank}") };
        bail!(Shape, op, "{name} has shape {found:?}{rank}, but must be {layout} = {shape:?}");
    }
    Ok(())
}

/// Checks an argument's shape and dtype.
pub fn check_argument(
    op: &str,
    name: &str,
    tensor: &Tensor,
    layout: &str,
    shape: &[usize],
    dtype: DType,
) -> Result<()> {
    check_shape(op, name, tensor, layout, shape)?;
    if tensor.dtype() != dtype {
        bail!(DType, op, "{name} has dtype {}, but must be {dtype}", tensor.dtype());
    }
    Ok(())
}

/// An argument of this shape and of any integer dtype, as i64.
pub fn checked_integers(
    op: &str,
    name: &str,
    integers: &Tensor,
    layout: &str,
    shape: &[usize],
) -> Result<Tensor> {
    check_shape(op, name, integers, layout, shape)?;
    if !integers.dtype().is_integer() {
        bail!(
            DType,
            op,
            "{name} has dtype {}, but must be i64 or another integer",
            integers.dtype()
        );
    }
    integers.to_dtype(DType::I64)
}

/// `lengths` as i64, if it is integers `[rows]`.
pub fn checked_lengths(
    op: &str,
    name: &str,
    lengths: &Tensor,
    rows: usize,
) -> Result<Option<Tensor>> {
    checked_integers(op, name, lengths, "[B]", &[rows]).map(Some)
}

/// `start` or `end`, if it has a score of the dtype of `scores` for each of `tags`.
pub fn checked_boundary(
    op: &str,
    name: &str,
    boundary: &Tensor,
    scores: &Tensor,
    tags: usize,
) -> Result<Option<Tensor>> {
    check_argument(op, name, boundary, "[C]", &[tags], scores.dtype())?;
    Ok(Some(boundary.clone()))
}

/// `scores`, or if they are absent zeros of `shape` with the dtype and the device of `like`.
pub fn or_zeros(scores: &Option<Tensor>, shape: &[usize], like: &Tensor) -> Result<Tensor> {
    let zeros = || Tensor::zeros([], like.dtype())?.to_device(like.device())?.broadcast_to(shape);
    scores.clone().map_or_else(zeros, Ok)
}

/// Each row's length, which is `padded` if none are given.
pub fn read_lengths(
    name: &str,
    lengths: Option<Input<'_>>,
    rows: usize,
    padded: usize,
) -> Result<Vec<usize>> {
    let Some(lengths) = lengths else { return Ok(collected(rows, std::iter::repeat(padded))?) };
    let lengths = lengths.values::<i64>()?;
    for (row, &length) in lengths.iter().enumerate() {
        checked_length("", name, row, length, padded)?;
    }
    Ok(collected(rows, lengths.iter().map(|&length| length as usize))?)
}

/// The rows of a model that has one length a row.
pub fn read_rows(lengths: Option<Input<'_>>, rows: usize, padded: usize) -> Result<Vec<Row>> {
    let lengths = read_lengths("lengths", lengths, rows, padded)?;
    Ok(collected(rows, lengths.into_iter().map(|len| Row { len, ..Row::default() }))?)
}
