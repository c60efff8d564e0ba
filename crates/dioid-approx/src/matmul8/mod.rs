//! The product of two matrices of bytes by a circuit. On the CPU it is
//! [`ByteTable::sums`](crate::cpu::ByteTable::sums).

#[cfg(feature = "cuda")]
mod cuda;

use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::parallel::Threads;
use dioid_tensor::internal::{BatchContext, Batched, Planning, hooks};
use dioid_tensor::op::{ForwardContext, Input, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor, bail};

use crate::cpu::SumJob;
use crate::operands::{batch_rows, check_channels};
use crate::table8::Table8;

/// `y[m, n] = Σ table[input[m, k], weight[n, k]]`, as i32, summed exactly and modulo 2³².
///
/// ```
/// use dioid_approx::{Table8, Tensor, matmul8};
///
/// let odd = Table8::signed(|x, w| (i16::from(x) * i16::from(w)) | 1);
/// let (x, w) = (Tensor::from_vec(vec![-3i8, 0], [1, 2])?, Tensor::from_vec(vec![5i8, 7], [1, 2])?);
/// assert_eq!(matmul8(&x, &w, &odd)?.item::<i32>()?, -15 + 1);
/// # Ok::<(), dioid_approx::Error>(())
/// ```
///
/// # Errors
/// Unless `input` is `[M, K]` and `weight` `[N, K]`, both i8 for a signed table and u8 otherwise.
pub fn matmul8(input: &Tensor, weight: &Tensor, table: &Table8) -> Result<Tensor> {
    const OP: &str = "matmul8";
    let (due, entries) = (table.operand_dtype(), if table.is_signed() { "i16" } else { "u16" });
    for (name, operand) in [("input", input), ("weight", weight)] {
        if operand.dtype() != due {
            bail!(DType, OP, "{name} is {}, but a table of {entries} takes {due}", operand.dtype());
        }
    }
    check_channels(OP, input, weight, &[2])?;
    Tensor::apply(Matmul8(table.clone()), &[input, weight])
}

#[derive(Clone)]
struct Matmul8(Table8);

impl Op for Matmul8 {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        "matmul8"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [x, w] = cx.inputs()?;
        cx.output(&[x.shape()[0], w.shape()[0]], DType::I32)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let ([x, w], out) = (cx.inputs()?, cx.output::<i32>(0)?);
        if out.is_empty() {
            return Ok(());
        }
        let job =
            SumJob { lhs: bytes(x)?, rhs: bytes(w)?, weight_first: false, threads: Threads::ALL };
        Ok(self.0.kernels().sums(job, MatMut::new(out, x.shape()[0], w.shape()[0]))?)
    }
}

impl Planning for Matmul8 {
    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        batch_rows(cx, |_| self.clone())
    }
}

/// The bit patterns of a matrix of u8 or i8.
fn bytes(matrix: Input<'_>) -> Result<MatRef<'_, u8>> {
    matrix.check_readable()?;
    let (data, offset, strides) = if matrix.dtype() == DType::U8 {
        matrix.strided::<u8>()?
    } else {
        let (data, offset, strides) = matrix.strided::<i8>()?;
        (bytemuck::cast_slice(data), offset, strides)
    };
    let shape = matrix.shape();
    Ok(MatRef::strided(data, offset, [shape[0], shape[1]], [strides[0], strides[1]]))
}
