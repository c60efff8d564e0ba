//! Bools that have a tensor's rank, broadcast to it, and tell which of its elements are used.

use dioid_tensor::{Axis, DType, Result, Tensor};

/// One bool, with the rank and the device of `like`.
pub fn everywhere(value: bool, like: &Tensor) -> Result<Tensor> {
    Tensor::scalar(value).to_device(like.device())?.reshape(vec![1; like.rank()])
}

/// The number of bools that are set.
pub fn count(mask: &Tensor) -> Result<usize> {
    Ok(mask.to_dtype(DType::F64)?.sum_all()?.item::<f64>()? as usize)
}

/// A shape of `rank` axes that has `sizes` from axis `offset` on, and ones around them.
pub fn padded(sizes: &[usize], offset: usize, rank: usize) -> Vec<usize> {
    let mut shape = vec![1; rank];
    shape[offset..][..sizes.len()].copy_from_slice(sizes);
    shape
}

/// For each element of a tensor of `shape`, whether `mask` holds anywhere that it is broadcast to.
pub fn any_to(mut mask: Tensor, shape: &[usize]) -> Result<Tensor> {
    let extra = mask.rank() - shape.len();
    for (axis, size) in padded(shape, extra, mask.rank()).into_iter().enumerate() {
        if size < mask.shape()[axis] {
            mask = mask.max(Axis::keepdim(axis as isize))?;
        }
    }
    mask.reshape(&mask.shape()[extra..])
}

/// The same mask with size 1 on each axis along which it is constant, or `None` if it holds nowhere.
pub fn compressed(mut mask: Tensor) -> Result<Option<Tensor>> {
    let mut set = count(&mask)?;
    if set == 0 {
        return Ok(None);
    }
    for axis in 0..mask.rank() {
        let size = mask.shape()[axis];
        if size > 1 && set.is_multiple_of(size) {
            let any = mask.max(Axis::keepdim(axis as isize))?;
            if count(&any)? == set / size {
                (mask, set) = (any, set / size);
            }
        }
    }
    Ok(Some(mask))
}
