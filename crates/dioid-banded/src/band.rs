//! Which diagonals are stored.

use std::ops::Range;

use dioid_tensor::{Result, bail};

/// `lu` diagonals above the main one and `ld` below it: at least one, and at most `isize::MAX`.
///
/// Either count may be near the end of `isize`, so arithmetic on bands is done in `i128`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Band {
    lu: isize,
    ld: isize,
}

impl Band {
    pub fn new(op: &str, lu: i128, ld: i128) -> Result<Self> {
        let width = lu + ld + 1;
        if width < 1 {
            bail!(Value, op, "lu = {lu} and ld = {ld} leave no diagonal: lu + ld + 1 is {width}");
        }
        match [lu, ld, width].map(isize::try_from) {
            [Ok(lu), Ok(ld), Ok(_)] => Ok(Self { lu, ld }),
            _ => bail!(Value, op, "the band of lu = {lu} and ld = {ld} overflows isize"),
        }
    }

    /// The band of a product.
    pub fn of_product(op: &str, lhs: Self, rhs: Self) -> Result<Self> {
        let ([a_lu, a_ld], [b_lu, b_ld]) = (lhs.sides(), rhs.sides());
        Self::new(op, a_lu + b_lu, a_ld + b_ld)
    }

    pub fn lu(self) -> isize {
        self.lu
    }

    pub fn ld(self) -> isize {
        self.ld
    }

    /// `[lu, ld]`, with room for arithmetic.
    pub fn sides(self) -> [i128; 2] {
        [self.lu as i128, self.ld as i128]
    }

    /// The number of diagonals.
    pub fn width(self) -> usize {
        (self.lu + self.ld + 1) as usize
    }

    /// The values of `row - column` that are stored, in the order of the slots.
    pub fn diagonals(self) -> Range<i128> {
        let [lu, ld] = self.sides();
        -lu..ld + 1
    }

    pub fn transposed(self) -> Self {
        Self { lu: self.ld, ld: self.lu }
    }
}

/// The values that lie in both ranges. The result's end may precede its start.
pub fn overlap<T: Ord>(a: Range<T>, b: Range<T>) -> Range<T> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// The values of `row - column` in a matrix of size `n`.
pub fn diagonals_of(n: usize) -> Range<i128> {
    1 - n as i128..n as i128
}
