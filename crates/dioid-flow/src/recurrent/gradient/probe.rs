//! Finding by experiment that results do not depend on some elements of an input.
//!
//! Those elements are replaced, once by NaN and once by ordinary numbers, and the results must stay as
//! they are. NaN shows a dependence however weak, even through a factor of zero. The ordinary numbers
//! show it where NaN is dropped or refused, and they are what the gradient is then computed on.
//!
//! A result that is NaN already would stay so whatever it depends on, so it proves nothing.

use dioid_tensor::{DType, Key, Result, Tensor, Tree};

use super::masks::count;

/// What takes the place of elements that are not used.
#[derive(Clone, Copy)]
pub enum Filler {
    Nan,
    /// Numbers from 1/4 to 3/4, where most functions are smooth. They differ, since a normalisation
    /// of equal numbers would divide by zero.
    Fractions,
}

impl Filler {
    /// `x` where the bools `keep` hold, and the filler elsewhere. No gradient passes to what is replaced.
    pub fn outside(self, keep: &Tensor, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::Nan => keep.select(x, f64::NAN),
            Self::Fractions => {
                let uniform = Key::new(0).to_device(x.device())?.uniform(x.shape(), x.dtype())?;
                keep.select(x, (uniform * 0.5)? + 0.25)
            }
        }
    }
}

/// Whether `run` gives the `expected` results with either filler.
pub fn is_unaffected(
    expected: &[Tensor],
    run: &dyn Fn(Filler) -> Result<Vec<Tensor>>,
) -> Result<bool> {
    for filler in [Filler::Nan, Filler::Fractions] {
        let results = match (run(filler), filler) {
            (Ok(results), _) => results,
            (Err(_), Filler::Nan) => continue,
            (Err(_), Filler::Fractions) => return Ok(false),
        };
        for (result, expected) in results.iter().zip(expected) {
            if !agree(result, expected)? {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// Whether two float tensors are equal but for rounding: NaN anywhere in an operand can send a whole
/// product down another route.
pub fn agree(a: &Tensor, b: &Tensor) -> Result<bool> {
    let tolerance = match a.dtype() {
        DType::F64 => 1e-12,
        DType::F32 => 1e-5,
        _ => 1e-2,
    };
    let (a, b) = (a.widened()?, b.widened()?);
    let bound = ((a.abs()?.minimum(b.abs())? + 1.0)? * tolerance)?;
    let both_nan = a.ne(&a)?.and(b.ne(&b))?;
    Ok(count(&(&a - &b)?.abs()?.lt(bound)?.or(a.eq(&b))?.or(both_nan)?)? == a.len())
}

pub fn has_nan(x: &Tensor) -> Result<bool> {
    Ok(count(&x.ne(x)?)? > 0)
}
