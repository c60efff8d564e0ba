//! The backward pass of a selective product. With `p` the witness of result `(i, j)`:
//!
//! ```text
//! da[i, p] += g[i, j] · ∂(a ⊗ b)/∂a
//! db[p, j] += g[i, j] · ∂(a ⊗ b)/∂b
//! ```
//!
//! A row of `da` gets cotangents from that row of the result alone, and a column of `db` from that
//! column. So threads share the rows for the one and the columns for the other.

use std::ops::Range;

use dioid_cpu::contract::{Source, gather_rows};
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::Result;
use dioid_cpu::parallel::{Cut, Threads, pieces};
use dioid_cpu::simd::Real;

use crate::op::{Gradients, Saved, gradients_of};
use crate::rules::Selective;

/// The work of passing on one cotangent.
const WORK: usize = 64;

/// The columns of `db` that are added to at a time, so that they stay in cache.
const WIDTH: usize = 64;

pub fn gradients<T: Real>(
    semiring: Selective,
    saved: &Saved<'_, T, i32>,
    out: Gradients<'_, T>,
) -> Result<()> {
    let size @ [m, _, n] = saved.size;
    Threads::ALL.rows(saved.residual.count(), m * n * WORK, out, |items, mut out, threads| {
        items.enumerate().try_for_each(|(slot, item)| {
            let (g, mut stores) = (saved.cotangent.item(item), (None, None, None));
            let factors = saved.operands.map(|both| (both.lhs.item(item), both.rhs.item(item)));
            let mut winners = Winners {
                semiring,
                terms: saved.residual.get(item),
                g: gather_rows(&g, &mut stores.0, threads)?,
                operands: None,
            };
            if let Some((a, b)) = &factors {
                let a = a.in_place().map_or_else(|| gather_rows(a, &mut stores.1, threads), Ok)?;
                let b = b.in_place().map_or_else(|| gather_rows(b, &mut stores.2, threads), Ok)?;
                winners.operands = Some([a, b]);
            }
            let (da, db) = gradients_of(&mut out, slot, size);
            threads.rows(m, n * WORK, da, |rows, da, _| {
                da.into_iter().for_each(|da| winners.scatter::<0>(rows.clone(), 0..n, da));
                Result::Ok(())
            })?;
            threads.runs(Cut::Cols, n, 16, m * WORK, db, |cols, db, _| {
                db.into_iter().for_each(|db| winners.scatter::<1>(0..m, cols.clone(), db));
                Ok(())
            })
        })
    })
}

/// The witnesses and the cotangents of one product, and its operands if the derivatives need them.
struct Winners<'a, T> {
    semiring: Selective,
    terms: MatRef<'a, i32>,
    g: MatRef<'a, T>,
    operands: Option<[MatRef<'a, T>; 2]>,
}

impl<T: Real> Winners<'_, T> {
    /// Adds a block of cotangents to `out`, which is those rows of `da` if `SIDE` is 0, and otherwise
    /// those columns of `db`.
    fn scatter<const SIDE: usize>(
        &self,
        rows: Range<usize>,
        cols: Range<usize>,
        mut out: MatMut<'_, T>,
    ) {
        for block in pieces(cols.clone(), if SIDE == 0 { cols.len() } else { WIDTH }) {
            for i in rows.clone() {
                let (terms, g) = (&self.terms.row(i)[block.clone()], &self.g.row(i)[block.clone()]);
                let results = terms.iter().zip(g).zip(block.start - cols.start..);
                let Some([a, b]) = &self.operands else {
                    // The common case takes one test for each result, since -1 is past the end too.
                    for ((&term, &g), col) in results {
                        let p = term as usize;
                        if SIDE == 0 && p < out.cols() {
                            out.row(i - rows.start)[p] += g;
                        } else if SIDE == 1 && p < out.rows() {
                            out.row(p)[col] += g;
                        }
                    }
                    continue;
                };
                for ((&term, &g), col) in results {
                    let Ok(p) = usize::try_from(term) else { continue };
                    let (a, b) = (a.get(i, p), b.get(p, cols.start + col));
                    let (row, col) = if SIDE == 0 { (i - rows.start, p) } else { (p, col) };
                    out.row(row)[col] += match self.semiring {
                        Selective::MaxTimes => g * [b, a][SIDE],
                        Selective::MaxMin if (a <= b) != (SIDE == 0) => T::zero(),
                        _ => g,
                    };
                }
            }
        }
    }
}
