//! ⊕ and ⊗ entry by entry: both operands are copied to the result's band, and the semiring does the rest.

use dioid_semiring::Semiring;
use dioid_tensor::Result;

use crate::Banded;
use crate::band::{Band, overlap};
use crate::storage::Mapping;

/// `Y[r, c] = lhs[r, c] ⊕ rhs[r, c]`, in the narrowest band that holds both. Batch axes broadcast.
///
/// In max-plus and min-plus a tie sends the gradient to `lhs`.
///
/// ```
/// use dioid_banded::{Banded, Semiring, Tensor, add};
///
/// let main = Banded::new(Tensor::from_vec(vec![1.0f32, 2.0], [2, 1])?, 0, 0)?;
/// let below = Banded::new(Tensor::from_vec(vec![5.0f32, 0.0], [2, 1])?, -1, 1)?;
/// let sum = add(&main, &below, &Semiring::REAL)?;
/// assert_eq!(sum.to_dense(&Semiring::REAL)?.to_vec::<f32>()?, [1.0, 0.0, 5.0, 2.0]);
/// # Ok::<(), dioid_banded::Error>(())
/// ```
///
/// # Errors
/// If the sizes or the dtypes differ, the batch axes do not broadcast, the result does not fit in
/// memory, or the semiring has no banded form.
pub fn add(lhs: &Banded, rhs: &Banded, semiring: &Semiring) -> Result<Banded> {
    let op = "banded_add";
    lhs.checked_pair(op, rhs)?;
    let ([a_lu, a_ld], [b_lu, b_ld]) = (lhs.band.sides(), rhs.band.sides());
    let band = Band::new(op, a_lu.max(b_lu), a_ld.max(b_ld))?;
    let [a, b] = [lhs, rhs].map(|operand| operand.copied(op, band, Mapping::SAME, semiring));
    Ok(Banded { data: dioid_semiring::add(&a?.data, &b?.data, semiring)?, band })
}

/// `Y[r, c] = lhs[r, c] ⊗ rhs[r, c]`, on the diagonals that both store. Batch axes broadcast.
///
/// If they share none, the result is the one diagonal `lu = min(lhs.lu(), rhs.lu())`, full of the
/// semiring's zero.
///
/// ```
/// use dioid_banded::{Banded, Semiring, Tensor, mul};
///
/// let data = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
/// let (upper, lower) = (Banded::new(data.clone(), 1, 0)?, Banded::new(data, 0, 1)?);
/// let main = mul(&upper, &lower, &Semiring::LOG)?;
/// assert_eq!((main.lu(), main.ld(), main.data().to_vec::<f32>()?), (0, 0, vec![3.0, 7.0]));
/// # Ok::<(), dioid_banded::Error>(())
/// ```
///
/// # Errors
/// As [`add`].
pub fn mul(lhs: &Banded, rhs: &Banded, semiring: &Semiring) -> Result<Banded> {
    let op = "banded_mul";
    lhs.checked_pair(op, rhs)?;
    let shared = overlap(lhs.band.diagonals(), rhs.band.diagonals());
    let band = Band::new(op, -shared.start, shared.start.max(shared.end - 1))?;
    // A diagonal that only one operand stores forms no terms, so even a NaN on it must stay behind.
    let mapping = if shared.is_empty() { Mapping::NOTHING } else { Mapping::SAME };
    let [a, b] = [lhs, rhs].map(|operand| operand.copied(op, band, mapping, semiring));
    Ok(Banded { data: dioid_semiring::mul(&a?.data, &b?.data, semiring)?, band })
}
