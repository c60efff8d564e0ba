//! The three products, and their gradients.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod plan;

use std::any::Any;

use dioid_semiring::Semiring;
use dioid_tensor::internal::{Matrices, hooks, same_dtype};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor, bail, try_float};

use self::plan::{BandedPlan, ProductForm};
use crate::band::Band;
use crate::batch::BroadcastBatch;
use crate::matrix::{Banded, matrix_shape};
use crate::ring::Ring;

/// The product `Y[i, j] = ⊕_k lhs[i, k] ⊗ rhs[k, j]`, over the `k` for which both factors are stored.
///
/// The result's `lu` and `ld` are the sums of the operands'. Batch axes broadcast. For bands of `v`
/// and `w` diagonals, both passes take time `O(n·v·w)` and memory `O(n·(v + w))` for each matrix.
///
/// Special values and gradients are those of the [`Semiring`]; ties go to the lowest `k`. f16 and
/// bf16 are computed in f32 and rounded once.
///
/// ```
/// use dioid_banded::{Banded, Semiring, Tensor, matmul};
///
/// let lower = Banded::new(Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 0.0], [2, 2])?, 0, 1)?;
/// let square = matmul(&lower, &lower, &Semiring::REAL)?;
/// assert_eq!((square.lu(), square.ld()), (0, 2));
/// assert_eq!(square.to_dense(&Semiring::REAL)?.to_vec::<f32>()?, [1.0, 0.0, 8.0, 9.0]);
/// # Ok::<(), dioid_banded::Error>(())
/// ```
///
/// # Errors
/// If the sizes or the dtypes differ, the batch axes do not broadcast, the result's band overflows
/// `isize`, or the semiring is not real, log, max-plus or min-plus.
pub fn matmul(lhs: &Banded, rhs: &Banded, semiring: &Semiring) -> Result<Banded> {
    let op = "banded_matmul";
    let ((n, batch), ring) = (lhs.checked_pair(op, rhs)?, Ring::new(op, semiring)?);
    let band = Band::of_product(op, lhs.band, rhs.band)?;
    let plan = BandedPlan::new(ring, batch, n, rhs.band, ProductForm::Banded(lhs.band), semiring);
    let data =
        Tensor::apply(BandedProduct { plan, dtype: lhs.data.dtype() }, &[&lhs.data, &rhs.data])?;
    Ok(Banded { data, band })
}

/// As [`matmul`], with a dense `rhs [.., n, p]` and a dense result `[.., n, p]`.
///
/// For a band of `w` diagonals, both passes take time `O(n·w·p)` for each matrix.
///
/// ```
/// use dioid_banded::{Banded, Semiring, Tensor, matmul_dense};
///
/// let lower = Banded::new(Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 0.0], [2, 2])?, 0, 1)?;
/// let x = Tensor::from_vec(vec![10.0f32, 1.0], [2, 1])?;
/// assert_eq!(matmul_dense(&lower, &x, &Semiring::REAL)?.to_vec::<f32>()?, [10.0, 23.0]);
/// # Ok::<(), dioid_banded::Error>(())
/// ```
///
/// # Errors
/// As [`matmul`], and if `rhs` has a rank below 2 or does not have `n` rows.
pub fn matmul_dense(lhs: &Banded, rhs: &Tensor, semiring: &Semiring) -> Result<Tensor> {
    let op = "banded_matmul_dense";
    let n = lhs.checked_size(op, "lhs")?;
    same_dtype(op, ("lhs", lhs.data.dtype()), ("rhs", rhs.dtype()))?;
    let [rows, p] = matrix_shape(op, "rhs", rhs)?;
    if rows != n {
        bail!(Shape, op, "lhs has {n} columns but rhs {:?} has {rows} rows", rhs.shape());
    }
    let ring = Ring::new(op, semiring)?;
    let batch = BroadcastBatch::new(op, lhs.data.shape(), rhs.shape())?.swapped();
    let plan = BandedPlan::new(ring, batch, n, lhs.band, ProductForm::DenseColumns(p), semiring);
    Tensor::apply(BandedProduct { plan, dtype: rhs.dtype() }, &[rhs, &lhs.data])
}

/// As [`matmul`], with a dense `lhs [.., p, n]` and a dense result `[.., p, n]`.
///
/// For a band of `w` diagonals, both passes take time `O(n·w·p)` for each matrix.
///
/// ```
/// use dioid_banded::{Banded, Semiring, Tensor, dense_matmul};
///
/// let lower = Banded::new(Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 0.0], [2, 2])?, 0, 1)?;
/// let x = Tensor::from_vec(vec![0.0f32, 5.0], [1, 2])?;
/// assert_eq!(dense_matmul(&x, &lower, &Semiring::MAX_PLUS)?.to_vec::<f32>()?, [7.0, 8.0]);
/// # Ok::<(), dioid_banded::Error>(())
/// ```
///
/// # Errors
/// As [`matmul`], and if `lhs` has a rank below 2 or does not have `n` columns.
pub fn dense_matmul(lhs: &Tensor, rhs: &Banded, semiring: &Semiring) -> Result<Tensor> {
    let op = "banded_dense_matmul";
    let n = rhs.checked_size(op, "rhs")?;
    same_dtype(op, ("lhs", lhs.dtype()), ("rhs", rhs.data.dtype()))?;
    let [p, cols] = matrix_shape(op, "lhs", lhs)?;
    if cols != n {
        bail!(Shape, op, "lhs {:?} has {cols} columns but rhs has {n} rows", lhs.shape());
    }
    let ring = Ring::new(op, semiring)?;
    let batch = BroadcastBatch::new(op, lhs.shape(), rhs.data.shape())?;
    let plan = BandedPlan::new(ring, batch, n, rhs.band, ProductForm::DenseRows(p), semiring);
    Tensor::apply(BandedProduct { plan, dtype: lhs.dtype() }, &[lhs, &rhs.data])
}

/// The tiles of `op` and the memory that they may take, if it is a banded product under a budget.
pub fn pieces_and_bytes(op: &dyn Op) -> Option<(u64, usize)> {
    let BandedProduct { plan, dtype } = (op as &dyn Any).downcast_ref()?;
    Some((cpu::pieces(plan, plan.room?, dtype.wide().size())?, plan.room?))
}

/// Takes the operands, in the order of the plan's indices.
struct BandedProduct {
    plan: BandedPlan,
    dtype: DType,
}

impl Op for BandedProduct {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        match self.plan.form {
            ProductForm::Banded(_) => "banded_matmul",
            ProductForm::DenseRows(_) => "banded_dense_matmul",
            ProductForm::DenseColumns(_) => "banded_matmul_dense",
        }
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(&self.plan.batch.shape_with(self.plan.result_shape()), self.dtype)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let [other, band] = cx.inputs()?;
        try_float!(other.dtype(), F => match cx.output::<F>(0)? {
            [] => Ok(()),
            out => Ok(cpu::product(&self.plan, &[Matrices::new(other)?, Matrices::new(band)?], out)?),
        })
    }

    /// Softmax weights and winners are found again, a tile at a time and in cache. Keeping them
    /// would take up to twice the result's memory.
    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let wanted = [cx.wants(0), cx.wants(1)];
        let inputs = [&cx.input(0)?, &cx.input(1)?, &cx.cotangent(0)?];
        let gradients = BandedGradients { plan: self.plan.clone(), wanted }.apply(inputs)?;
        set_gradients(cx, gradients)
    }
}

fn set_gradients(cx: &mut BackwardContext<'_>, gradients: [Option<Tensor>; 2]) -> Result<()> {
    for (operand, gradient) in gradients.into_iter().enumerate() {
        gradient.map_or(Ok(()), |gradient| cx.set_gradient(operand, gradient))?;
    }
    Ok(())
}

/// Takes the operands and the cotangent, and has one output for each gradient that is wanted.
struct BandedGradients {
    plan: BandedPlan,
    wanted: [bool; 2],
}

impl BandedGradients {
    fn apply(self, inputs: [&Tensor; 3]) -> Result<[Option<Tensor>; 2]> {
        let wanted = self.wanted;
        let mut outputs = Tensor::apply_many(self, &inputs)?.into_iter();
        Ok(wanted.map(|wanted| if wanted { outputs.next() } else { None }))
    }

    /// The output that holds an operand's gradient.
    fn output_of(&self, operand: usize) -> Option<usize> {
        self.wanted[operand].then_some(operand * usize::from(self.wanted[0]))
    }
}

impl Op for BandedGradients {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        "banded_matmul_backward"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        for operand in (0..2).filter(|&operand| self.wanted[operand]) {
            let input = cx.input(operand)?;
            cx.output(input.shape(), input.dtype())?;
        }
        Ok(())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let [other, band, g] = cx.inputs()?;
        try_float!(g.dtype(), F => {
            let mut zeros = |operand| self.output_of(operand).map(|at| cx.zeroed_output::<F>(at));
            let out = [zeros(0).transpose()?, zeros(1).transpose()?];
            if g.shape().contains(&0) {
                return Ok(());
            }
            let operands = [Matrices::new(other)?, Matrices::new(band)?];
            Ok(cpu::gradients(&self.plan, &operands, &Matrices::new(g)?, out)?)
        })
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        if self.plan.ring == Ring::Real {
            cx.keep_inputs();
        }
    }

    /// A real product is bilinear, so the derivatives of its gradients are products and gradients
    /// again, with the cotangent of one gradient in the place of its operand.
    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        if self.plan.ring != Ring::Real {
            bail!(Gradient, self.name(), "only the real semiring has second derivatives");
        }
        let (operands, cotangent) = ([cx.input(0)?, cx.input(1)?], cx.input(2)?);
        let (mut of_operands, mut of_cotangent) = ([None, None], None::<Tensor>);
        for (operand, opposite) in [(0, 1), (1, 0)] {
            let Some(output) = self.output_of(operand) else {
                of_operands[opposite] = Some(operands[opposite].zeros_like());
                continue;
            };
            let mut factors = operands.clone();
            factors[operand] = cx.cotangent(output)?;
            let [other, band] = &factors;
            if cx.wants(opposite) {
                let op = Self { plan: self.plan.clone(), wanted: [opposite == 0, opposite == 1] };
                of_operands[opposite] = op.apply([other, band, &cotangent])?[opposite].take();
            }
            if cx.wants(2) {
                let op = BandedProduct { plan: self.plan.clone(), dtype: other.dtype() };
                let part = Tensor::apply(op, &[other, band])?;
                of_cotangent = Some(of_cotangent.map_or(Ok(part.clone()), |sum| sum + &part)?);
            }
        }
        of_cotangent.map_or(Ok(()), |sum| cx.set_gradient(2, sum))?;
        set_gradients(cx, of_operands)
    }
}
