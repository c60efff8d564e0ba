//! The operations that copy entries bit for bit. All are one `Op`, whose gradient is the inverse copy.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;

use dioid_semiring::Semiring;
use dioid_tensor::internal::{Dims, Matrices, hooks};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{Op, Result, Tensor, bail, try_float};

use crate::band::Band;
use crate::matrix::{Banded, matrix_shape};
use crate::ring::Ring;
use crate::storage::{CopyPlan, Mapping, MatrixStorage};

impl Banded {
    /// The band of dense matrices `x [.., n, n]`. What lies outside it is dropped unchecked.
    ///
    /// ```
    /// use dioid_banded::{Banded, Semiring, Tensor};
    ///
    /// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
    /// let upper = Banded::from_dense(&x, 1, 0, &Semiring::LOG)?;
    /// assert_eq!(upper.data().to_vec::<f32>()?, [f32::NEG_INFINITY, 1.0, 2.0, 4.0]);
    /// # Ok::<(), dioid_banded::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `x` is not a batch of square float matrices, the band has no diagonal, or the semiring has
    /// no banded form.
    pub fn from_dense(x: &Tensor, lu: isize, ld: isize, semiring: &Semiring) -> Result<Self> {
        let name = "banded_from_dense";
        let band = Band::new(name, lu as i128, ld as i128)?;
        let [rows, cols] = matrix_shape(name, "x", x)?;
        if rows != cols {
            bail!(Shape, name, "x {:?} has {rows} rows but {cols} columns", x.shape());
        }
        let (from, to) = (MatrixStorage::Dense, MatrixStorage::Banded(band));
        let plan = CopyPlan { from, to, mapping: Mapping::SAME };
        Ok(Self { data: copy(name, x, plan, semiring)?, band })
    }

    /// The dense matrices `[.., n, n]`, with the semiring's zero outside the band.
    ///
    /// # Errors
    /// If the result does not fit in memory, or the semiring has no banded form.
    pub fn to_dense(&self, semiring: &Semiring) -> Result<Tensor> {
        let op = "banded_to_dense";
        self.checked_size(op, "data")?;
        let (from, to) = (MatrixStorage::Banded(self.band), MatrixStorage::Dense);
        copy(op, &self.data, CopyPlan { from, to, mapping: Mapping::SAME }, semiring)
    }

    /// `Y[r, c] = M[c, r]`, in the band `(ld, lu)`.
    ///
    /// # Errors
    /// If the semiring has no banded form.
    pub fn transpose(&self, semiring: &Semiring) -> Result<Self> {
        self.copied("banded_transpose", self.band.transposed(), Mapping::Transpose, semiring)
    }

    /// The same matrices in the band `(lu, ld)`. New diagonals hold the semiring's zero, and those
    /// left out are dropped.
    ///
    /// # Errors
    /// If the band has no diagonal, the result does not fit in memory, or the semiring has no banded
    /// form.
    pub fn reband(&self, lu: isize, ld: isize, semiring: &Semiring) -> Result<Self> {
        let op = "banded_reband";
        self.copied(op, Band::new(op, lu as i128, ld as i128)?, Mapping::SAME, semiring)
    }

    /// `Y[r, c] = M[r + rows, c + cols]`, or the semiring's zero where that lies outside the matrix.
    /// The band becomes `(lu + rows - cols, ld - rows + cols)`.
    ///
    /// ```
    /// use dioid_banded::{Banded, Semiring, Tensor};
    ///
    /// let diagonal = Banded::new(Tensor::from_vec(vec![1.0f32, 2.0], [2, 1])?, 0, 0)?;
    /// let raised = diagonal.shift(1, 0, &Semiring::REAL)?;
    /// assert_eq!((raised.lu(), raised.ld()), (1, -1));
    /// assert_eq!(raised.to_dense(&Semiring::REAL)?.to_vec::<f32>()?, [0.0, 2.0, 0.0, 0.0]);
    /// # Ok::<(), dioid_banded::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the new band overflows `isize`, or the semiring has no banded form.
    pub fn shift(&self, rows: isize, cols: isize, semiring: &Semiring) -> Result<Self> {
        let (op, [lu, ld]) = ("banded_shift", self.band.sides());
        let (rows, cols) = (rows as i128, cols as i128);
        let band = Band::new(op, lu + rows - cols, ld - rows + cols)?;
        self.copied(op, band, Mapping::Shift { rows, cols }, semiring)
    }

    /// The entries that `mapping` brings to `band`, and the semiring's zero in its other slots.
    pub(crate) fn copied(
        &self,
        op: &'static str,
        band: Band,
        mapping: Mapping,
        semiring: &Semiring,
    ) -> Result<Self> {
        self.checked_size(op, "data")?;
        let (from, to) = (MatrixStorage::Banded(self.band), MatrixStorage::Banded(band));
        Ok(Self { data: copy(op, &self.data, CopyPlan { from, to, mapping }, semiring)?, band })
    }
}

fn copy(name: &'static str, x: &Tensor, plan: CopyPlan, semiring: &Semiring) -> Result<Tensor> {
    Tensor::apply(CopyEntries { name, plan, fill: Ring::new(name, semiring)?.zero() }, &[x])
}

struct CopyEntries {
    name: &'static str,
    plan: CopyPlan,
    /// What the slots get that no entry is copied to.
    fill: f64,
}

impl Op for CopyEntries {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        self.name
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [x] = cx.inputs()?;
        let mut shape = Dims::from_slice(x.shape());
        if let [.., n, width] = &mut shape[..] {
            *width = self.plan.to.width(*n);
        }
        cx.output(&shape, x.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let [x] = cx.inputs()?;
        try_float!(x.dtype(), F => match cx.output::<F>(0)? {
            [] => Ok(()),
            out => Ok(cpu::copy(self.plan, &Matrices::new(x)?, self.fill, out)?),
        })
    }

    fn save(&self, _: &mut SaveContext<'_>) {}

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let inverse = Self { name: self.name, plan: self.plan.inverse(), fill: 0.0 };
        cx.set_gradient(0, Tensor::apply(inverse, &[&cx.cotangent(0)?])?)
    }
}
