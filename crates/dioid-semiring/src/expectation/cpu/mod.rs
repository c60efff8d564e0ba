//! Batches of expectation products.

mod backward;
mod costs;
mod exact;
mod forward;

use dioid_cpu::contract::for_products;
use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::Result;
use dioid_cpu::simd::Real;

use self::costs::{ExpectationItem, sources};
use super::kind::Expectation;
use crate::op::{Gradients, Saved};
use crate::wide::{Batch, BatchItem, Planes, Wide, WideOperands};

pub fn product<T: Real>(
    kind: Expectation,
    WideOperands { lhs, rhs, count, size: size @ [m, _, n] }: WideOperands<'_, T>,
    y: MatMut<'_, T>,
    saved: Option<MatMut<'_, T>>,
) -> Result<()> {
    let out = (Planes::new(y, kind.count()), saved.map(|all| Planes::new(all, kind.count())));
    for_products(count / kind.count(), effort(size), out, |items, (mut y, mut saved), threads| {
        items.enumerate().try_for_each(|(slot, item)| {
            let places = kind.places(item, count);
            let (a, b) = (components(lhs, places), components(rhs, places));
            let saved = saved.as_mut().map(|all| all.item(slot, m, n));
            ExpectationItem::new(kind, &a, &b, threads)?.forward(y.item(slot, m, n), saved)
        })
    })
}

pub fn gradients<T: Wide>(
    kind: Expectation,
    saved: &Saved<'_, T, T>,
    (da, db): Gradients<'_, T>,
) -> Result<()> {
    let operands = saved.operands.expect("an expectation product keeps its operands");
    let WideOperands { lhs, rhs, count, size: size @ [m, k, n] } = operands;
    let out = [da, db].map(|all| all.map(|all| Planes::new(all, kind.count())));
    for_products(count / kind.count(), effort(size), out, |items, [mut da, mut db], threads| {
        items.enumerate().try_for_each(|(slot, item)| {
            let places = kind.places(item, count);
            let [a, b, g] = [lhs, rhs, saved.cotangent].map(|all| components(all, places));
            let residual = places.map(|place| saved.residual.get(place));
            let da = da.as_mut().map(|da| da.item(slot, m, k));
            let out = [da, db.as_mut().map(|db| db.item(slot, k, n))];
            ExpectationItem::new(kind, &a, &b, threads)?.backward(sources(kind, &g), residual, out)
        })
    })
}

fn components<T: Real>(all: &dyn Batch<T>, [x, u, h]: [usize; 3]) -> [BatchItem<'_, T>; 3] {
    [all.item(x), all.item(u), all.item(h)]
}

/// The size of a real product that does as much work.
fn effort([m, k, n]: [usize; 3]) -> [usize; 3] {
    [m, k.max(64).saturating_mul(4), n]
}
