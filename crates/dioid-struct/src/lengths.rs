//! The lengths of a padded batch's rows.

use dioid_cpu::memory;
use dioid_tensor::op::Input;
use dioid_tensor::{DType, Result, Tensor, bail};

/// Checks that an argument has the shape that its `layout`, such as `[B, T]`, comes to, and a dtype.
pub fn check_argument(
    op: &str,
    name: &str,
    tensor: &Tensor,
    layout: &str,
    shape: &[usize],
    dtype: DType,
) -> Result<()> {
    if tensor.shape() != shape {
        let (found, rank) = (tensor.shape(), tensor.rank());
        bail!(
            Shape,
            op,
            "{name} has shape {found:?}, of rank {rank}, but must be {layout} = {shape:?}"
        );
    }
    if tensor.dtype() != dtype {
        bail!(DType, op, "{name} has dtype {}, but must be {dtype}", tensor.dtype());
    }
    Ok(())
}

/// Each row's length, which is `padded` if none are given.
pub fn read_lengths(lengths: Option<Input<'_>>, rows: usize, padded: usize) -> Result<Vec<usize>> {
    let mut checked = memory::with_capacity(rows)?;
    let Some(lengths) = lengths else {
        checked.resize(rows, padded);
        return Ok(checked);
    };
    for (row, &length) in lengths.values::<i64>()?.iter().enumerate() {
        match usize::try_from(length) {
            Ok(length) if length <= padded => checked.push(length),
            _ => bail!(
                Value,
                "",
                "lengths[{row}] is {length}, but must be from 0 to the padded size {padded}"
            ),
        }
    }
    Ok(checked)
}
