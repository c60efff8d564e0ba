//! Making inputs.

use std::ops::{Bound, RangeBounds};

use dioid_tensor::DType::{self, BF16, Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16};
use dioid_tensor::{Result, Tensor};

use crate::results::values;

/// The float dtypes.
pub const FLOATS: [DType; 4] = [F32, F64, F16, BF16];

/// The integer dtypes.
pub const INTEGERS: [DType; 6] = [I64, I32, I16, U16, I8, U8];

/// Every dtype.
pub const DTYPES: [DType; 11] = [F32, F64, F16, BF16, I64, I32, I16, U16, I8, U8, Bool];

/// The contiguous tensor of `values`, converted to `dtype`.
#[track_caller]
pub fn tensor(values: &[f64], shape: &[usize], dtype: DType) -> Tensor {
    Tensor::from_slice(values, shape).unwrap().to_dtype(dtype).unwrap()
}

/// A seeded source of inputs (SplitMix64), which owes nothing to the library's own generator.
pub struct Rng(u64);

impl Rng {
    /// The source of a seed.
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// 64 random bits.
    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        z ^ (z >> 31)
    }

    /// A number in `[0, 1)`.
    pub fn fraction(&mut self) -> f64 {
        (self.word() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// A number in `0..n`.
    pub fn below(&mut self, n: usize) -> usize {
        assert!(n > 0, "there is no number below 0");
        (self.word() % n as u64) as usize
    }

    /// Normal numbers of mean 0 and deviation `scale`.
    pub fn normal(&mut self, shape: &[usize], scale: f64, dtype: DType) -> Tensor {
        self.fill(shape, dtype, |rng| {
            let radius = (-2.0 * (1.0 - rng.fraction()).ln()).sqrt();
            scale * radius * (std::f64::consts::TAU * rng.fraction()).cos()
        })
    }

    /// Whole numbers from a bounded `range`. A small one gives ties and exact sums.
    pub fn integers(
        &mut self,
        shape: &[usize],
        range: impl RangeBounds<i64>,
        dtype: DType,
    ) -> Tensor {
        let (start, end) = match (range.start_bound(), range.end_bound()) {
            (Bound::Included(&start), Bound::Excluded(&end)) => (start, end),
            (Bound::Included(&start), Bound::Included(&last)) => (start, last + 1),
            _ => panic!("the range needs both ends"),
        };
        self.fill(shape, dtype, |rng| (start + rng.below((end - start) as usize) as i64) as f64)
    }

    /// `x` with about `share` of its elements replaced by picks from `specials`.
    pub fn sprinkle(&mut self, x: &Tensor, specials: &[f64], share: f64) -> Tensor {
        let mut values = values(x);
        for value in &mut values {
            if self.fraction() < share {
                *value = specials[self.below(specials.len())];
            }
        }
        tensor(&values, x.shape(), x.dtype())
    }

    fn fill(&mut self, shape: &[usize], dtype: DType, draw: impl Fn(&mut Self) -> f64) -> Tensor {
        let values: Vec<_> = (0..shape.iter().product()).map(|_: usize| draw(self)).collect();
        tensor(&values, shape, dtype)
    }
}

/// The values of `x`, untracked, under several layouts: contiguous, with the last two axes exchanged
/// in memory, with every axis flipped, at every other place, and inside a padded buffer.
///
/// The gaps hold NaN, or 99 if the dtype has none, so that a stray read shows.
pub fn views(x: &Tensor) -> Vec<Tensor> {
    try_views(&x.detach()).expect("views of a tensor")
}

fn try_views(x: &Tensor) -> Result<Vec<Tensor>> {
    let (rank, mut all) = (x.rank() as isize, vec![x.contiguous()?]);
    let gap = tensor(&[if x.dtype().is_float() { f64::NAN } else { 99.0 }], &[], x.dtype());
    if rank >= 2 {
        all.push(x.transpose(-1, -2)?.contiguous()?.transpose(-1, -2)?);
    }
    let flip = |x: Tensor| (0..rank).try_fold(x, |x, axis| x.flip(axis));
    all.push(flip(flip(x.clone())?.contiguous()?)?);
    all.push(Tensor::stack(&[gap.broadcast_to(x.shape())?, x.clone()], -1)?.index(-1, 1)?);

    let mut padded = x.clone();
    for axis in 0..x.rank() {
        let mut shape = padded.shape().to_vec();
        shape[axis] = 1;
        let border = gap.broadcast_to(shape)?;
        padded = Tensor::concat(&[border.clone(), padded, border], axis as isize)?;
    }
    all.push((0..rank).try_fold(padded, |p, axis| p.slice(axis, 1..=x.shape()[axis as usize]))?);
    Ok(all)
}
