//! The three products: their checks, and the plan that results.

mod op;

use std::any::Any;

use dioid_cpu::parallel::SPARE_BYTES;
use dioid_semiring::Semiring;
use dioid_tensor::internal::same_dtype;
use dioid_tensor::{Op, Result, Tensor, bail};

use self::op::Product;
use crate::Banded;
use crate::band::Band;
use crate::batch::Batch;
use crate::cpu::plan::{Form, Geometry, Plan};
use crate::matrix::matrix_shape;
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
    let ((n, batch), ring) = (lhs.beside(op, rhs)?, Ring::new(op, semiring)?);
    let band = Band::of_product(op, lhs.band, rhs.band)?;
    let plan = plan(ring, batch, n, rhs.band, Form::Banded(lhs.band), semiring);
    Ok(Banded {
        data: Tensor::apply(Product { plan, dtype: lhs.data.dtype() }, &[&lhs.data, &rhs.data])?,
        band,
    })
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
    let batch = Batch::new(op, lhs.data.shape(), rhs.shape())?.swapped();
    let plan = plan(ring, batch, n, lhs.band, Form::DenseColumns(p), semiring);
    Tensor::apply(Product { plan, dtype: rhs.dtype() }, &[rhs, &lhs.data])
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
    let batch = Batch::new(op, lhs.shape(), rhs.data.shape())?;
    let plan = plan(ring, batch, n, rhs.band, Form::DenseRows(p), semiring);
    Tensor::apply(Product { plan, dtype: lhs.dtype() }, &[lhs, &rhs.data])
}

/// A product keeps only its operands in any case, so only a budget changes it.
fn plan(ring: Ring, batch: Batch, n: usize, band: Band, form: Form, semiring: &Semiring) -> Plan {
    let other = match form {
        Form::Banded(other) => other.width(),
        Form::DenseRows(p) | Form::DenseColumns(p) => p,
    };
    let sizes = batch.shape_with([n, band.width()]).into_iter().chain([other]);
    let terms = sizes.fold(1u64, |terms, size| terms.saturating_mul(size as u64));
    let room = semiring.budget(terms).map(|budget| budget.saturating_add(SPARE_BYTES));
    Plan { ring, batch, n, band, form, room }
}

/// The tiles of `op` and the memory that they may take, if it is a banded product under a budget.
pub fn pieces_and_bytes(op: &dyn Op) -> Option<(u64, usize)> {
    let Product { plan, dtype } = (op as &dyn Any).downcast_ref()?;
    let (room, mut geometry, items) = (plan.room?, Geometry::new(plan)?, plan.batch.items());
    let pieces = match geometry.fit(room, dtype.wide().size()) {
        Some(_) => {
            plan.n.div_ceil(geometry.tile_width(items, 4 * geometry.halo()))
                * geometry.vectors().div_ceil(geometry.chunk)
        }
        None => plan.result_shape().iter().product(),
    };
    Some(((items * pieces) as u64, room))
}
