//! Sums of integers, which are exact or an error. Only the total must fit the dtype, so the order of
//! the terms does not matter.

use bytemuck::cast;
use dioid_cpu::memory::Scratch;

#[cfg(feature = "cuda")]
use crate::{DType, ErrorKind, Tensor, cuda};
use crate::{Element, Result, bail};

/// Sums in i128, which no tensor can overflow. Each takes two words of scratch memory.
pub struct IntegerSums(Scratch<u64>);

impl IntegerSums {
    pub fn zeros(len: usize) -> Result<Self> {
        Ok(Self(Scratch::filled(len.saturating_mul(2), 0)?))
    }

    /// The sums along the middle axis of `values`, whose sizes are not 0.
    pub fn along(
        mut values: impl Iterator<Item = i128>,
        [outer, len, inner]: [usize; 3],
    ) -> Result<Self> {
        let mut all = Self::zeros(outer * inner)?;
        for sums in all.slots().chunks_exact_mut(inner) {
            match sums {
                [sum] => *sum = cast(values.by_ref().take(len).sum::<i128>()),
                _ => (0..len).for_each(|_| add_each(sums, values.by_ref())),
            }
        }
        Ok(all)
    }

    /// Adds a term to each sum from `at` on.
    pub fn add<T: Copy + Into<i128>>(&mut self, at: usize, terms: &[T]) {
        add_each(&mut self.slots()[at..], terms.iter().map(|&term| term.into()));
    }

    pub fn iter(&self) -> impl Iterator<Item = i128> {
        self.0.as_chunks::<2>().0.iter().map(|&sum| cast(sum))
    }

    /// Writes the sums, unless one does not fit.
    pub fn store<T: Element + TryFrom<i128>>(&self, out: &mut [T]) -> Result<()> {
        for (slot, sum) in out.iter_mut().zip(self.iter()) {
            *slot = fitted(sum)?;
        }
        Ok(())
    }

    fn slots(&mut self) -> &mut [[u64; 2]] {
        self.0.as_chunks_mut().0
    }
}

/// A sum in the dtype of its terms, unless it does not fit.
#[inline]
pub fn fitted<T: Element + TryFrom<i128>>(sum: i128) -> Result<T> {
    T::try_from(sum).or_else(|_| {
        bail!(
            Value,
            "",
            "the sum {sum} does not fit {}; convert the terms with `to_dtype`",
            T::DTYPE
        )
    })
}

#[inline]
fn add_each(sums: &mut [[u64; 2]], terms: impl Iterator<Item = i128>) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum = cast(cast::<_, i128>(*sum) + term);
    }
}

/// Refuses the i64 `sums` that a device made for output 0, if any does not fit its dtype.
///
/// A sum of narrower terms is exact. One of i64 terms that has wrapped around is off by a multiple of 2⁶⁴,
/// and its `estimate`, the same sum in f64, by far less than half of that.
#[cfg(feature = "cuda")]
pub fn refuse_on_device(
    cx: &cuda::Context<'_>,
    sums: &Tensor,
    estimates: impl FnOnce() -> Result<Tensor>,
) -> Result<()> {
    let dtype = cx.declared()[0].dtype();
    let (is_faulty, sums, sum) = if dtype == DType::I64 {
        let estimates = estimates()?.reshape(sums.shape())?;
        let gaps = (&estimates - sums.to_dtype(DType::F64))?.abs()?;
        (gaps.gt(2f64.powi(63))?, estimates, "a sum of about")
    } else {
        (sums.to_dtype(dtype)?.to_dtype(DType::I64)?.ne(sums)?, sums.clone(), "the sum")
    };
    let message =
        format!("{sum} {{value}} does not fit {dtype}; convert the terms with `to_dtype`");
    cx.refuse_where(&is_faulty, &sums, ErrorKind::Value, message)
}
