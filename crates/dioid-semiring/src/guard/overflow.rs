//! Integer products whose results do not fit their dtype.
//!
//! The kernels saturate each term, which is exact whenever the winner fits: a term that overflows
//! toward the zero loses anyway. Two values within half the dtype's range cannot overflow, so one pass
//! over the operands clears nearly every product.

#[cfg(feature = "cuda")]
use dioid_tensor::Tensor;
use dioid_tensor::internal::{CHUNK, Reader, broadcast};
use dioid_tensor::op::Input;
use dioid_tensor::{DType, Element, Result, bail};

use super::{distinct, unravel};
use crate::selective::Selective;

/// The check of a max-plus or min-plus product, of i32 or i64.
#[derive(Clone, Copy)]
pub struct Overflow {
    pub semiring: Selective,
    /// Whether the factors are multiplied element by element, and not as matrices.
    pub elementwise: bool,
}

impl Overflow {
    /// The semiring's zero, and the greatest value of the dtype.
    fn limits(self, dtype: DType) -> (i64, i64) {
        let greatest = if dtype == DType::I32 { i32::MAX.into() } else { i64::MAX };
        (if self.semiring == Selective::MaxPlus { !greatest } else { greatest }, greatest)
    }

    /// Refuses the first result that does not fit. The factors' own axes follow `steps` others.
    pub(super) fn check(self, factors: [Input<'_>; 2], steps: usize) -> Result<()> {
        match factors[0].dtype() {
            DType::I32 => self.check_as::<i32>(factors, steps),
            _ => self.check_as::<i64>(factors, steps),
        }
    }

    fn check_as<T: Element + Into<i64>>(self, [a, b]: [Input<'_>; 2], steps: usize) -> Result<()> {
        if !self.has_large_value::<T>(a)? && !self.has_large_value::<T>(b)? {
            return Ok(());
        }
        let own_axes = if self.elementwise { 0 } else { 2 };
        let [(a_batch, a_own), (b_batch, b_own)] =
            [a, b].map(|x| x.shape().split_at(x.shape().len() - own_axes));
        let batch = broadcast(("lhs", a_batch), ("rhs", b_batch))?;
        let (m, k, n) = if self.elementwise { (1, 1, 1) } else { (a_own[0], a_own[1], b_own[1]) };
        let shape = [&batch[..], &[m, n][..own_axes]].concat();
        let lhs = Reader::<T>::broadcast(a, &[&batch[..], a_own].concat())?;
        let rhs = Reader::<T>::broadcast(b, &[&batch[..], b_own].concat())?;
        let (mut lhs, mut rhs) = (lhs.cursor(), rhs.cursor());

        let (zero, greatest) = self.limits(a.dtype());
        let total = |[a, b]: [i64; 2]| i128::from(a) + i128::from(b);
        // The best term is the one that lies furthest from the zero, on the side of the other values.
        let merit = |term| if zero < 0 { total(term) } else { -total(term) };
        let blocks = |row| (0..n).step_by(CHUNK).map(move |first| (row, first));
        let mut winners = Vec::new();
        for (row, first) in (0..batch.iter().product::<usize>() * m).flat_map(blocks) {
            winners.clear();
            winners.resize(CHUNK.min(n - first), None);
            for p in 0..k {
                let left = lhs.chunk(row * k + p, 1)[0].into();
                let rights = rhs.chunk((row / m * k + p) * n + first, winners.len());
                for (winner, &right) in winners.iter_mut().zip(rights) {
                    let term = [left, right.into()];
                    if !term.contains(&zero) && winner.is_none_or(|old| merit(term) > merit(old)) {
                        *winner = Some(term);
                    }
                }
            }
            for (col, &winner) in (first..).zip(&winners) {
                let Some(term @ [left, right]) = winner else { continue };
                let sum = total(term);
                if sum == zero.into() || !(i128::from(!greatest)..=greatest.into()).contains(&sum) {
                    bail!(
                        Value,
                        "",
                        "the product of lhs and rhs at {:?} is {left} + {right} = {sum}, which does not fit {}, where {zero} is the semiring's zero",
                        &unravel(row * n + col, &shape)[steps..],
                        a.dtype()
                    );
                }
            }
        }
        Ok(())
    }

    /// Whether a value other than the zero lies outside half the dtype's range.
    fn has_large_value<T: Element + Into<i64>>(self, x: Input<'_>) -> Result<bool> {
        let ((zero, greatest), all) = (self.limits(T::DTYPE), distinct(x.layout()));
        let (reader, half) = (Reader::<T>::new(x.with_layout(&all))?, greatest / 2);
        let is_large = |value: i64| (value != zero) & !(-half..=half).contains(&value);
        let mut cursor = reader.cursor();
        Ok((0..all.len()).step_by(CHUNK).any(|start| {
            let values = cursor.chunk(start, CHUNK.min(all.len() - start));
            values.iter().fold(false, |any, &value| any | is_large(value.into()))
        }))
    }

    /// The same test of each element.
    #[cfg(feature = "cuda")]
    pub(super) fn large_values(self, x: &Tensor) -> Result<Tensor> {
        let (zero, greatest) = self.limits(x.dtype());
        x.gt(greatest / 2)?.or(x.lt(-(greatest / 2)))?.and(x.ne(zero))
    }
}
