//! A checked product of a band with another matrix.

use dioid_cpu::parallel::SPARE_BYTES;
use dioid_semiring::Semiring;

use crate::band::Band;
use crate::batch::BroadcastBatch;
use crate::ring::Ring;

/// The index of the operand whose shape [`ProductForm`] gives.
pub const OTHER: usize = 0;
/// The index of the banded operand that a sum steps through.
pub const BAND: usize = 1;

/// The other operand of a product with a band `M`.
#[derive(Clone, Copy, Debug)]
pub enum ProductForm {
    /// `A × M`, for a banded `A`.
    Banded(Band),
    /// `X × M`, for `X [p, n]`.
    DenseRows(usize),
    /// `M × X`, for `X [n, p]`. ⊗ commutes, so it is computed as `Xᵀ × Mᵀ`.
    DenseColumns(usize),
}

/// The band `M` of size `n`, and the other operand.
#[derive(Clone, Debug)]
pub struct BandedPlan {
    pub ring: Ring,
    pub batch: BroadcastBatch,
    pub n: usize,
    pub band: Band,
    pub form: ProductForm,
    /// The bytes of scratch memory that a pass may hold.
    pub room: Option<usize>,
}

impl BandedPlan {
    /// A product keeps only its operands under any memory strategy, so only a budget changes it.
    pub fn new(
        ring: Ring,
        batch: BroadcastBatch,
        n: usize,
        band: Band,
        form: ProductForm,
        semiring: &Semiring,
    ) -> Self {
        let other = match form {
            ProductForm::Banded(other) => other.width(),
            ProductForm::DenseRows(p) | ProductForm::DenseColumns(p) => p,
        };
        let sizes = batch.shape_with([n, band.width()]).into_iter().chain([other]);
        let terms = sizes.fold(1u64, |terms, size| terms.saturating_mul(size as u64));
        let room = semiring.budget(terms).map(|budget| budget.saturating_add(SPARE_BYTES));
        Self { ring, batch, n, band, form, room }
    }

    /// How one matrix of an operand is stored.
    pub fn operand_shape(&self, operand: usize) -> [usize; 2] {
        match (operand, self.form) {
            (BAND, _) => [self.n, self.band.width()],
            (_, ProductForm::Banded(band)) => [self.n, band.width()],
            _ => self.result_shape(),
        }
    }

    /// How one matrix of the result is stored.
    pub fn result_shape(&self) -> [usize; 2] {
        match self.form {
            ProductForm::Banded(band) => [self.n, band.width() + self.band.width() - 1],
            ProductForm::DenseRows(p) => [p, self.n],
            ProductForm::DenseColumns(p) => [self.n, p],
        }
    }
}
