//! Max-plus and min-plus on i32 and i64.
//!
//! The zero is the type's least or greatest value. It absorbs, and every other term saturates. A
//! [guard](crate::guard) then refuses a product in which a saturated term wins.
//!
//! A float holds the sum of two small integers exactly, and its infinities absorb as the zero does. So
//! the float kernels serve, on operands that are converted as they are packed. Only i64 values that are
//! too large for f64 need a loop of their own.

use dioid_cpu::contract::{for_products, gather_rows};
use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::parallel::Threads;
use dioid_cpu::simd::{Lane, Level, Real};
use dioid_tensor::internal::{CHUNK, Matrices, Operands, Reader, by_item};
use dioid_tensor::op::{ForwardContext, Input};
use dioid_tensor::{DType, Element, Result};
use num_traits::{PrimInt, WrappingNeg};

use super::forward::{Selected, products};
use crate::rules::Selective;
use crate::wide::{Batch, BatchItem, Wide, WideOperands, distinct};

/// i32 or i64.
pub trait Integer: Element + Lane + PrimInt + WrappingNeg {}

impl<I: Element + Lane + PrimInt + WrappingNeg> Integer for I {}

/// The semiring's zero, and the greatest value of the dtype.
pub fn limits(semiring: Selective, dtype: DType) -> (i64, i64) {
    let greatest = if dtype == DType::I32 { i32::MAX.into() } else { i64::MAX };
    (if semiring == Selective::MaxPlus { !greatest } else { greatest }, greatest)
}

/// The bits of the largest magnitude among the operands' values other than `zero`.
pub fn magnitude_bits<I: Integer>(operands: [Input<'_>; 2], zero: i64) -> Result<u32> {
    let (zero, mut union) = (I::from_index(zero), I::zero());
    for x in operands.into_iter().filter(|x| !x.shape().contains(&0)) {
        let all = distinct(x.layout());
        let reader = Reader::<I>::new(x.with_layout(&all))?;
        let mut cursor = reader.cursor();
        for start in (0..all.len()).step_by(CHUNK) {
            for &value in cursor.chunk(start, CHUNK.min(all.len() - start)) {
                let magnitude = if value < I::zero() { value.wrapping_neg() } else { value };
                union = union | if value == zero { I::zero() } else { magnitude };
            }
        }
    }
    Ok(I::zero().leading_zeros() - union.leading_zeros())
}

pub fn product<I: Integer>(
    semiring: Selective,
    cx: &mut ForwardContext<'_>,
    argmax: Option<&mut [i64]>,
) -> Result<()> {
    if cx.output_shape(0)?.contains(&0) {
        return Ok(());
    }
    // A sum has one bit more than its factors.
    match magnitude_bits::<I>(cx.inputs()?, limits(semiring, I::DTYPE).0)? + 1 {
        ..=f32::MANTISSA_DIGITS => in_floats::<I, f32>(semiring, cx, argmax),
        bits if bits <= f64::MANTISSA_DIGITS => in_floats::<I, f64>(semiring, cx, argmax),
        _ => saturating(semiring, cx, argmax),
    }
}

fn in_floats<I: Integer, T: Wide>(
    semiring: Selective,
    cx: &mut ForwardContext<'_>,
    argmax: Option<&mut [i64]>,
) -> Result<()> {
    let Operands { lhs, rhs, count, size } = Operands::<I>::new(cx)?;
    let zero = I::from_index(limits(semiring, I::DTYPE).0);
    let (lhs, rhs) = (&AsFloats { matrices: lhs, zero }, &AsFloats { matrices: rhs, zero });
    let out = Selected {
        bytes: by_item(bytemuck::cast_slice_mut(cx.output::<I>(0)?), count),
        dtype: I::DTYPE,
        store: |sums: &[T], bytes| {
            let (least, greatest) = (I::min_value().to_index(), I::max_value().to_index());
            for (slot, sum) in bytemuck::cast_slice_mut(bytes).iter_mut().zip(sums) {
                // An infinity saturates to the zero, and so does a sum that overflows toward it.
                *slot = I::from_index((sum.as_f64() as i64).clamp(least, greatest));
            }
        },
        argmax: argmax.map(|all| by_item(all, count)),
        winners: None,
    };
    Ok(products(semiring, WideOperands { lhs, rhs, count, size }, out)?)
}

/// Integers that are read as floats, with the zero as an infinity.
struct AsFloats<'a, I> {
    matrices: Matrices<'a, I>,
    zero: I,
}

impl<I: Integer, T: Real> Batch<T> for AsFloats<'_, I> {
    fn item(&self, index: usize) -> BatchItem<'_, T> {
        BatchItem::converted(self, index, self.matrices.get(index))
    }

    fn read(&self, index: usize, _: Level, line: usize, start: usize, mut to: MatMut<'_, T>) {
        let (from, zero) = (self.matrices.get(index).lines(line, start, &to), self.zero);
        let infinity = if zero < I::zero() { T::neg_infinity() } else { T::infinity() };
        let float =
            |value: I| if value == zero { infinity } else { T::of(value.to_index() as f64) };
        for i in 0..to.rows() {
            let slots = to.row(i).iter_mut();
            if from.has_rows() {
                slots.zip(from.row(i)).for_each(|(slot, &value)| *slot = float(value));
            } else {
                slots.enumerate().for_each(|(j, slot)| *slot = float(from.get(i, j)));
            }
        }
    }
}

/// The product of i64 values of any size.
fn saturating(
    semiring: Selective,
    cx: &mut ForwardContext<'_>,
    argmax: Option<&mut [i64]>,
) -> Result<()> {
    /// The work of one term.
    const WORK: usize = 32;

    let Operands { lhs, rhs, count, size: [m, k, n] } = Operands::<i64>::new(cx)?;
    let (zero, work) = (limits(semiring, DType::I64).0, k.saturating_mul(WORK));
    let out = (by_item(cx.output(0)?, count), argmax.map(|all| by_item(all, count)));
    Ok(for_products(count, [m, work, n], out, |items, (mut y, mut argmax), threads| {
        items.enumerate().try_for_each(|(slot, item)| {
            let (a, b, mut store) = (lhs.get(item), rhs.get(item), None);
            let b = gather_rows(&b, &mut store, Threads::ONE)?;
            let out = (y.item(slot, m, n), argmax.as_mut().map(|all| all.item(slot, m, n)));
            threads.rows(m, work.saturating_mul(n), out, |rows, (y, argmax), _| {
                saturating_rows(zero, a.row_block(rows), b, y, argmax)
            })
        })
    })?)
}

/// The inner loop has no branch, so that the compiler vectorises it.
fn saturating_rows(
    zero: i64,
    a: MatRef<'_, i64>,
    b: MatRef<'_, i64>,
    mut y: MatMut<'_, i64>,
    mut argmax: Option<MatMut<'_, i64>>,
) -> memory::Result<()> {
    // Flipping all bits reverses the order, so one comparison serves both semirings.
    let (flip, mut unwanted) = (zero ^ i64::MIN, Scratch::new(b.cols())?);
    dispatch!(Level::current(), |_isa| {
        for i in 0..a.rows() {
            let sums = y.row(i);
            let winners = argmax.as_mut().map_or(&mut unwanted[..], |argmax| argmax.row(i));
            sums.fill(zero);
            winners.fill(-1);
            for (p, left) in (0..a.cols()).map(|p| (p, a.get(i, p))).filter(|(_, a)| *a != zero) {
                for ((sum, winner), &right) in sums.iter_mut().zip(&mut *winners).zip(b.row(p)) {
                    let term = left.saturating_add(right);
                    let wins = (right != zero) & (term ^ flip > *sum ^ flip);
                    (*sum, *winner) = if wins { (term, p as i64) } else { (*sum, *winner) };
                }
            }
        }
    });
    Ok(())
}
