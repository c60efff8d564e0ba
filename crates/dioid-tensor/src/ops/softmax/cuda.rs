//! Log-sum-exp and its relatives on a CUDA device: two reductions, and one elementwise pass.

use super::Normalise;
use crate::Result;
use crate::cuda::reduce::{REDUCE, extreme, sum_of_exponentials};
use crate::cuda::{Context, CudaOp, dense, fill, map};
use crate::layout::around;

/// The flag of `kernels/reduce.cu`.
const OVERFLOWS_TO_NAN: i32 = 4;

impl CudaOp for Normalise {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let ([x], out) = (cx.inputs()?, cx.output(0)?);
        let sizes @ [outer, len, inner] = around(x.shape(), self.axis.resolve("", x.shape())?.0);
        if len == 0 {
            return fill(&out, f64::NEG_INFINITY);
        }
        let x = dense(x)?.reshape(sizes)?;
        let [tops, _] = extreme(&x, sizes, true)?;
        let sums = sum_of_exponentials(&x, sizes, &tops)?;
        let form = self.form as i32 | if self.overflows_to_nan() { OVERFLOWS_TO_NAN } else { 0 };
        let width = out.len() / (outer * inner);
        let out = out.reshape([outer, width, inner])?;
        map::numbered(&REDUCE, "normalise", form, &out, &[&x.slice(1, ..width)?, &tops, &sums])
    }
}
