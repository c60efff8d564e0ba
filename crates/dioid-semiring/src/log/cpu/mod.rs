//! Batches of log products. Tiny ones run one to a SIMD lane, and the others one after another.

mod backward;
mod exact;
mod forward;
mod lanes;
mod small;
mod steps;

use std::ops::Range;

use dioid_cpu::contract::{Source, for_products, lane_groups};
use dioid_cpu::logspace::Scale;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::Result;
use dioid_cpu::simd::Level;

pub use self::exact::EXACT_WORK;
pub use self::forward::Shifted;
use self::lanes::LogLanes;
use self::small::{SmallProduct, right_factors};
pub use self::steps::{gradient_step, product_step};
use crate::op::{Gradients, Saved, gradients_of};
use crate::wide::{Wide, WideOperands};

/// Writes the products to `y`, and their sums of shifted exponentials to `sums`.
pub fn product<T: Wide>(
    operands: WideOperands<'_, T>,
    y: MatMut<'_, T>,
    sums: Option<MatMut<'_, T>>,
) -> Result<()> {
    let WideOperands { lhs, rhs, count, size: size @ [m, _, n] } = operands;
    for_products(count, size, (y, sums), |items, (mut y, mut sums), threads| {
        let (mut lanes, level) = (LogLanes::new(operands)?, Level::current());
        for (slots, items) in lane_groups::<T>(level, items) {
            let mut unfinished = u64::MAX;
            if let Some(lanes) = &mut lanes {
                let sums = sums.as_mut().map(|sums| sums.row_block(slots.clone()));
                unfinished = lanes.forward(items.clone(), y.row_block(slots.clone()), sums)?;
            }
            for (slot, item) in selected(unfinished, slots, items) {
                let (a, b) = (lhs.item(item), rhs.item(item));
                let mut sums = sums.as_mut().map(|sums| sums.item(slot, m, n));
                if let Some([a, b]) = small::in_place(level, [&a, &b]).filter(|_| lanes.is_none()) {
                    let right = &right_factors(level, b, Scale::Factors)?;
                    let (y, sums) = (y.item(slot, m, n), sums.as_mut().map(MatMut::reborrow));
                    if (SmallProduct { a, b, right, level }).forward(y, sums) {
                        continue;
                    }
                }
                Shifted::new(&a, &b, threads)?.forward(y.item(slot, m, n), sums)?;
            }
        }
        Ok(())
    })
}

pub fn gradients<T: Wide>(saved: &Saved<'_, T, T>, out: Gradients<'_, T>) -> Result<()> {
    let operands = saved.operands.expect("a log product keeps its operands");
    let WideOperands { lhs, rhs, count, size } = operands;
    for_products(count, size, out, |items, mut out, threads| {
        let (mut lanes, level) = (LogLanes::new(operands)?, Level::current());
        for (slots, items) in lane_groups::<T>(level, items) {
            let mut unfinished = u64::MAX;
            if let Some(lanes) = &mut lanes {
                let da = out.0.as_mut().map(|all| all.row_block(slots.clone()));
                let db = out.1.as_mut().map(|all| all.row_block(slots.clone()));
                unfinished = lanes.backward(saved, items.clone(), (da, db))?;
            }
            for (slot, item) in selected(unfinished, slots, items) {
                let (a, b, g) = (lhs.item(item), rhs.item(item), saved.cotangent.item(item));
                let sums = saved.residual.get(item);
                if let Some([a, b]) = small::in_place(level, [&a, &b]).filter(|_| lanes.is_none())
                    && let Some(g) = g.in_place().filter(MatRef::has_rows)
                {
                    let right = &right_factors(level, b, Scale::Weights)?;
                    let out = gradients_of(&mut out, slot, size);
                    if (SmallProduct { a, b, right, level }).backward(g, sums, out) {
                        continue;
                    }
                }
                let out = gradients_of(&mut out, slot, size);
                Shifted::new(&a, &b, threads)?.backward(&g, sums, out)?;
            }
        }
        Ok(())
    })
}

/// The products of one vector's worth whose bit in `lanes` is set.
fn selected(
    lanes: u64,
    slots: Range<usize>,
    items: Range<usize>,
) -> impl Iterator<Item = (usize, usize)> {
    let first = slots.start;
    slots.zip(items).filter(move |(slot, _)| (lanes >> (slot - first)) & 1 == 1)
}
