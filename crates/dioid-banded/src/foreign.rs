//! The band layouts of SciPy and LAPACK.
//!
//! Both libraries name the lower bandwidth first, and so do the functions here.

use dioid_semiring::Semiring;
use dioid_tensor::{Result, Tensor, bail};

use crate::Banded;
use crate::band::Band;
use crate::matrix::matrix_shape;
use crate::storage::Mapping;

impl Banded {
    /// The matrices that `scipy.linalg.solve_banded((l, u), ab, ..)` reads from `ab [.., l + u + 1, n]`:
    /// `ab[.., u + r - c, c] = M[r, c]`. Nothing is copied.
    ///
    /// The lower bandwidth comes first, as in SciPy: `ld` is `l`, and `lu` is `u`.
    ///
    /// ```
    /// use dioid_banded::{Banded, Semiring, Tensor};
    ///
    /// let ab = Tensor::from_vec(vec![0.0f64, 4.0, 5.0, 1.0, 2.0, 3.0], [2, 3])?;
    /// let m = Banded::from_scipy(&ab, 0, 1)?;
    /// let dense = m.to_dense(&Semiring::REAL)?;
    /// assert_eq!(dense.to_vec::<f64>()?, [1.0, 4.0, 0.0, 0.0, 2.0, 5.0, 0.0, 0.0, 3.0]);
    /// assert_eq!(m.to_scipy()?.to_vec::<f64>()?, ab.to_vec::<f64>()?);
    /// # Ok::<(), dioid_banded::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `ab` is not a batch of float matrices with `l + u + 1` rows.
    pub fn from_scipy(ab: &Tensor, l: usize, u: usize) -> Result<Self> {
        let op = "banded_from_scipy";
        let (band, [rows, _]) = (Band::new(op, u as i128, l as i128)?, matrix_shape(op, "ab", ab)?);
        if rows != band.width() {
            let (shape, width) = (ab.shape(), band.width());
            bail!(Shape, op, "ab {shape:?} has {rows} rows, but l = {l} and u = {u} need {width}");
        }
        Ok(Self { data: ab.transpose(-1, -2)?, band })
    }

    /// The array `[.., ld + lu + 1, n]` that `scipy.linalg.solve_banded((ld, lu), ..)` takes, with 0
    /// in the slots outside the matrix. See [`from_scipy`](Self::from_scipy).
    ///
    /// # Errors
    /// If `lu` or `ld` is negative, or the result does not fit in memory.
    pub fn to_scipy(&self) -> Result<Tensor> {
        self.exported("banded_to_scipy", 0)?.transpose(-1, -2)
    }

    /// The matrices that BLAS's `gbmv` reads from `ab [.., n, ldab]`, which is the memory of the
    /// column-major `AB(ldab, n)`: `ab[.., c, ku + r - c] = M[r, c]`. Nothing is copied.
    ///
    /// `ld` is `kl`, and `lu` is `ku`. Slots past the first `kl + ku + 1` are ignored.
    ///
    /// # Errors
    /// If `ab` is not a batch of float matrices with `ldab >= kl + ku + 1`.
    pub fn from_gbmv(ab: &Tensor, kl: usize, ku: usize) -> Result<Self> {
        Self::from_lapack("banded_from_gbmv", ab, [kl, ku], 0)
    }

    /// The contiguous `[.., n, ld + lu + 1]` that `gbmv` takes with `kl = ld` and `ku = lu`, with 0 in
    /// the slots outside the matrix. See [`from_gbmv`](Self::from_gbmv).
    ///
    /// # Errors
    /// If `lu` or `ld` is negative, or the result does not fit in memory.
    pub fn to_gbmv(&self) -> Result<Tensor> {
        self.exported("banded_to_gbmv", 0)
    }

    /// The matrices that LAPACK's `gbsv` and `gbtrf` read from `ab [.., n, ldab]`, which is the memory
    /// of the column-major `AB(ldab, n)`: `ab[.., c, kl + ku + r - c] = M[r, c]`. Nothing is copied.
    ///
    /// `ld` is `kl`, and `lu` is `ku`. The first `kl` slots, which the factorisation fills in, are
    /// ignored, as are those past `2 kl + ku + 1`.
    ///
    /// # Errors
    /// If `ab` is not a batch of float matrices with `ldab >= 2 kl + ku + 1`.
    pub fn from_gbsv(ab: &Tensor, kl: usize, ku: usize) -> Result<Self> {
        Self::from_lapack("banded_from_gbsv", ab, [kl, ku], kl)
    }

    /// The contiguous `[.., n, 2 ld + lu + 1]` that `gbsv` and `gbtrf` take with `kl = ld` and
    /// `ku = lu`, with 0 in the slots that hold no entry. See [`from_gbsv`](Self::from_gbsv).
    ///
    /// # Errors
    /// If `lu` or `ld` is negative, or the result does not fit in memory.
    pub fn to_gbsv(&self) -> Result<Tensor> {
        self.exported("banded_to_gbsv", self.ld())
    }

    fn from_lapack(op: &str, ab: &Tensor, [kl, ku]: [usize; 2], spare: usize) -> Result<Self> {
        let band = Band::new(op, ku as i128, kl as i128)?;
        // Each of the two is at most `isize::MAX`.
        let ([_, ldab], needed) = (matrix_shape(op, "ab", ab)?, spare + band.width());
        if ldab < needed {
            bail!(
                Shape,
                op,
                "ab {:?} has ldab = {ldab}, but kl = {kl} and ku = {ku} need at least {needed}",
                ab.shape()
            );
        }
        Ok(Self { data: ab.slice(-1, spare..needed)?, band })
    }

    /// The data after `spare` slots of 0, and with 0 outside the matrix.
    fn exported(&self, op: &'static str, spare: isize) -> Result<Tensor> {
        let [lu, ld] = self.band.sides();
        if lu < 0 || ld < 0 {
            bail!(Value, op, "lu = {lu} and ld = {ld} must not be negative; `reband` first");
        }
        let band = Band::new(op, lu + spare as i128, ld)?;
        Ok(self.copied(op, band, Mapping::SAME, &Semiring::REAL)?.data)
    }
}
