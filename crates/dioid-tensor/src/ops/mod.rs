//! The basic operations. Each folder's `mod` holds the methods, the checks and the gradient, and `cpu`
//! and `cuda` hold the kernels.

mod argsort;
mod axis;
mod cumsum;
mod elementwise;
mod extreme;
mod gather;
mod integer_sums;
mod join;
mod matmul;
mod product_plan;
mod softmax;
mod sum;
mod transfer;
mod view;

pub use axis::Axis;
pub use elementwise::Operand;
pub(crate) use join::assemble;
pub use matmul::real_product;
pub use product_plan::ProductPlan;

use crate::layout::{Dims, broadcast_shapes};
use crate::{DType, Result, bail};

/// The dtype that two named arguments must share.
pub fn same_dtype(op: &str, a: (&str, DType), b: (&str, DType)) -> Result<DType> {
    if a.1 != b.1 {
        bail!(DType, op, "{} is {} but {} is {}; convert one with `to_dtype`", a.0, a.1, b.0, b.1);
    }
    Ok(a.1)
}

/// The shape that two named arguments broadcast to.
pub fn broadcast((a_name, a): (&str, &[usize]), (b_name, b): (&str, &[usize])) -> Result<Dims> {
    broadcast_shapes(a, b).or_else(|(x, y)| {
        let both = format!("{a_name} {a:?} and {b_name} {b:?}");
        bail!(Shape, "", "{both} do not broadcast: sizes {x} and {y} differ")
    })
}

/// `name[row]`, the length of a sequence that is padded to `steps`.
pub fn checked_length(
    op: &str,
    name: &str,
    row: usize,
    length: i64,
    steps: usize,
) -> Result<usize> {
    match usize::try_from(length) {
        Ok(length) if length <= steps => Ok(length),
        _ => bail!(
            Value,
            op,
            "{name}[{row}] is {length}, but must be from 0 to the padded size {steps}"
        ),
    }
}

/// The error for a dtype that an operation does not take.
pub fn unsuited<T>(dtype: DType, wanted: &str) -> Result<T> {
    bail!(DType, "", "takes {wanted}, not {dtype}")
}
