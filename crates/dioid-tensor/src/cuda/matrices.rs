//! The ordinary product, by cuBLAS.

use dioid_cuda::{Kind, Matrix, Product};

use super::{dense, fill, gpu, memory, resident, strides, unwritten_like};
use crate::ops::ProductPlan;
use crate::{DType, Result, Tensor};

/// What cuBLAS calls a float dtype.
pub fn kind(dtype: DType) -> Kind {
    match dtype.name() {
        "f32" => Kind::F32,
        "f64" => Kind::F64,
        "f16" => Kind::F16,
        _ => Kind::BF16,
    }
}

/// A resident tensor of rank 3, without negative strides, as cuBLAS takes it.
pub fn matrix(x: &Tensor) -> Result<Matrix<'_>> {
    let strides =
        [0, 1, 2].map(|axis| if x.shape()[axis] > 1 { strides(x)[axis] as usize } else { 0 });
    Ok(Matrix { memory: memory(x)?, kind: kind(x.dtype), offset: x.layout.offset(), strides })
}

/// `[items, rows, columns]`, copied only if cuBLAS cannot read it as it lies.
fn readable(x: &Tensor) -> Result<Tensor> {
    let ([_, rows, cols], x) = (x.dims()?, resident(x)?);
    let [_, row_stride, col_stride] = matrix(&x)?.strides;
    let forwards = strides(&x).iter().all(|&stride| stride >= 0);
    if forwards && Matrix::suits([rows, cols], [row_stride, col_stride]) {
        Ok(x)
    } else {
        dense(&x)
    }
}

/// The product of two float tensors with the same batch axes.
pub fn product(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let out = unwritten_like(a, &ProductPlan::folded_shape(a.shape(), b.shape()))?;
    batched_product_into(&out, a, b).map(|()| out)
}

/// Writes that product to a contiguous tensor.
pub(crate) fn batched_product_into(out: &Tensor, a: &Tensor, b: &Tensor) -> Result<()> {
    let (batch, &[m, n]) = out.shape().split_last_chunk().expect("they are matrices");
    let (items, k) = (batch.iter().product(), a.shape()[a.rank() - 1]);
    if [items, m, k, n].contains(&0) {
        return memory(out)?.clear().map_err(Into::into);
    }
    let out = out.reshape([items, m, n])?;
    product_into(&out, &a.reshape([items, m, k])?, &b.reshape([items, k, n])?, false)
}

/// Writes or adds the product of two tensors of rank 3 to a view whose rows are contiguous.
pub fn product_into(out: &Tensor, a: &Tensor, b: &Tensor, adds: bool) -> Result<()> {
    let ([items, m, k], [.., n]) = (a.dims()?, b.dims::<3>()?);
    let sizes = [items, m, k, n];
    if sizes.contains(&0) {
        return if adds { Ok(()) } else { fill(out, 0.0) };
    }
    let (a, b) = (readable(a)?, readable(b)?);
    let product = Product { sizes, lhs: matrix(&a)?, rhs: matrix(&b)?, out: matrix(out)?, adds };
    Ok(product.run(gpu(out.device())?.main())?)
}
