//! Max-plus and min-plus on i32 and i64.
//!
//! The zero is the type's least or greatest value. It absorbs, and every other term saturates; a
//! [guard](crate::guard) then refuses a product in which a saturated term wins. When no operand is near
//! the type's limits, a stand-in for the zero does all that with plain additions.

use dioid_cpu::contract::{
    Contraction, Epilogue, IntegerMaxPlus, Kernel, Plain, Sums, Witnessed, for_products, read_rows,
};
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::parallel::{Cut, Split, Threads};
use dioid_cpu::simd::{Lane, Level, MAX_LANES};
use dioid_tensor::internal::{Operands, by_item};
use dioid_tensor::op::ForwardContext;
use dioid_tensor::{Element, Result, Tensor};
use num_traits::{PrimInt, Signed};

use super::Selective;
use super::product::SelectiveProduct;

pub trait Integer: Element + Lane + PrimInt + Signed {}

impl<T: Element + Lane + PrimInt + Signed> Integer for T {}

/// `a ⊗ b`, element by element, wherever that fits.
pub fn mul(a: &Tensor, b: &Tensor, zero: &Tensor) -> Result<Tensor> {
    a.eq(zero)?.or(b.eq(zero))?.select(zero, a + b)
}

pub fn product<T: Integer>(op: &SelectiveProduct, cx: &mut ForwardContext<'_>) -> Result<()> {
    let Operands { lhs, rhs, count, size: size @ [m, _, n] } = Operands::<T>::new(cx)?;
    let code = Code::<T>::new(op.semiring == Selective::MaxPlus);
    let argmax = op.argmax.then(|| cx.output::<i64>(1)).transpose()?.map(|out| by_item(out, count));
    let out = (by_item(cx.output::<T>(0)?, count), argmax);
    Ok(for_products(count, size, out, |items, (mut values, mut argmax), threads| {
        items.enumerate().try_for_each(|(slot, item)| {
            let out = (values.item(slot, m, n), argmax.as_mut().map(|all| all.item(slot, m, n)));
            code.product(lhs.get(item), rhs.get(item), out, threads)
        })
    })?)
}

type Outputs<'a, T> = (MatMut<'a, T>, Option<MatMut<'a, i64>>);

/// Writes both semirings as max-plus on values that cannot overflow.
///
/// Values are below `limit` in size, and the zero is `-4·limit`. So a term is above `-2·limit`
/// exactly when neither factor is the zero, and two zeros sum to the type's least value.
#[derive(Clone, Copy)]
struct Code<T> {
    largest: bool,
    zero: T,
    limit: T,
}

impl<T: Integer> Code<T> {
    fn new(largest: bool) -> Self {
        let zero = if largest { T::min_value() } else { T::max_value() };
        Self { largest, zero, limit: T::one() << (8 * size_of::<T>() - 4) }
    }

    fn empty(self) -> T {
        -(self.limit << 1)
    }

    /// The matrix in this code, row by row, if its values are small enough.
    fn encode(self, matrix: MatRef<'_, T>) -> memory::Result<Option<Scratch<T>>> {
        let (len, mut fits) = (matrix.rows() * matrix.cols(), true);
        // The spare vector lets a small product read the matrix as it lies.
        let mut coded = Scratch::new(len + MAX_LANES)?;
        if len > 0 {
            read_rows(
                Level::current(),
                &matrix,
                0,
                0,
                coded.mat_mut(matrix.rows(), matrix.cols()),
            )?;
        }
        for value in &mut coded[..len] {
            let small = -self.limit < *value && *value < self.limit;
            fits &= small | (*value == self.zero);
            *value = if small { self.oriented(*value) } else { -(self.limit << 2) };
        }
        Ok(fits.then_some(coded))
    }

    fn oriented(self, value: T) -> T {
        if self.largest { value } else { -value }
    }

    fn product(
        self,
        a: MatRef<'_, T>,
        b: MatRef<'_, T>,
        out: Outputs<'_, T>,
        threads: Threads,
    ) -> memory::Result<()> {
        let [m, k, n] = [a.rows(), a.cols(), b.cols()];
        let (Some(left), Some(right)) = (self.encode(a)?, self.encode(b)?) else {
            return threads.rows(m, (k * 64).saturating_mul(n), out, |rows, out, _| {
                self.saturating(a.row_block(rows), b, out);
                Ok(())
            });
        };
        let algebra = IntegerMaxPlus(self.empty());
        let kernel: &dyn Kernel<T> =
            if out.1.is_some() { &Witnessed(algebra) } else { &Plain(algebra) };
        Contraction::new(kernel, &left.mat(m, k), &right.mat(k, n))
            .threads(threads)
            .run(None, Decode { code: self, out })
    }

    /// The definition, for operands near the type's limits.
    fn saturating(
        self,
        a: MatRef<'_, T>,
        b: MatRef<'_, T>,
        (mut values, mut argmax): Outputs<'_, T>,
    ) {
        values.fill(self.zero);
        argmax.iter_mut().for_each(|argmax| argmax.fill(-1));
        for i in 0..a.rows() {
            let (best, mut winners) = (values.row(i), argmax.as_mut().map(|argmax| argmax.row(i)));
            for p in (0..a.cols()).filter(|&p| a.get(i, p) != self.zero) {
                for (j, best) in
                    best.iter_mut().enumerate().filter(|&(j, _)| b.get(p, j) != self.zero)
                {
                    let term = a.get(i, p).saturating_add(b.get(p, j));
                    if term != *best && (term > *best) == self.largest {
                        *best = term;
                        winners.iter_mut().for_each(|winners| winners[j] = p as i64);
                    }
                }
            }
        }
    }
}

struct Decode<'a, T> {
    code: Code<T>,
    out: Outputs<'a, T>,
}

impl<T: Integer> Split for Decode<'_, T> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let (first, rest) = self.out.split(cut);
        (Self { out: first, ..self }, Self { out: rest, ..self })
    }
}

impl<T: Integer> Epilogue<T> for Decode<'_, T> {
    fn finish(&mut self, row: usize, col: usize, mut block: Sums<'_, T>) {
        let code = self.code;
        for i in 0..block.values.rows() {
            for (slot, &mut sum) in
                self.out.0.row(row + i)[col..].iter_mut().zip(block.values.row(i))
            {
                *slot = if sum == code.empty() { code.zero } else { code.oriented(sum) };
            }
            if let (Some(argmax), Some(witnesses)) = (&mut self.out.1, &mut block.witnesses) {
                for (slot, witness) in argmax.row(row + i)[col..].iter_mut().zip(witnesses.row(i)) {
                    *slot = witness.to_index();
                }
            }
        }
    }
}
