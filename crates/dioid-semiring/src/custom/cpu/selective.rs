//! A user's algebra whose ⊕ picks a term. The forward pass notes each result's witness, and the backward
//! pass sends the cotangent to that term alone.
//!
//! Tiles note only the last run of terms that changed a sum, and that run is searched once at the end.

use std::ops::Range;

use dioid_cpu::contract::{gather_rows, read_rows};
use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::Scratch;
use dioid_cpu::parallel::{Cut, Threads, pieces};
use dioid_cpu::simd::{Isa, Level, MAX_LANES, Vector};
use dioid_tensor::internal::{Matrices, Operands, by_item};
use dioid_tensor::op::ForwardContext;
use dioid_tensor::{Result, bail};

use super::backward::chain;
use super::{Operation, no_derivatives};
use crate::custom::algebra::{Algebra, Value};
use crate::op::{Wanted, gradients_of};

/// The rows of a tile, and its most columns.
const HEIGHT: usize = 4;
pub const WIDTH: usize = 16;
/// The terms of a run.
const RUN: usize = MAX_LANES;
/// The work of a term, and of passing on one cotangent.
const TERM_WORK: usize = 4;
const COTANGENT_WORK: usize = 64;
/// The witness of a sum that is the zero, or NaN.
const NO_TERM: i32 = -1;

/// Some results of one product, with their rows of `a` and their columns of `b`.
pub struct Block<'a, 'y, 'w, T> {
    a: MatRef<'a, T>,
    b: MatRef<'a, T>,
    y: MatMut<'y, T>,
    witnesses: MatMut<'w, i32>,
}

type ForwardKernel<'k, T> = dyn Fn(Block<'_, '_, '_, T>) -> Result<()> + Sync + 'k;

/// Writes the products and their `witnesses`.
pub fn product<T: Value>(
    cx: &mut ForwardContext<'_>,
    witnesses: &mut [i32],
    kernel: &ForwardKernel<'_, T>,
) -> Result<()> {
    let Operands { lhs, rhs, count, size: [m, k, n] } = Operands::<T>::new(cx)?;
    let out = (by_item(cx.output::<T>(0)?, count), by_item(witnesses, count));
    if m == 0 || n == 0 {
        return Ok(());
    }
    let work = |results: usize| results.saturating_mul(k).saturating_mul(TERM_WORK);
    Threads::ALL.rows(count, work(m * n), out, |items, (mut y, mut witnesses), threads| {
        items.enumerate().try_for_each(|(slot, item)| {
            let (a, b, mut store) = (lhs.get(item), rhs.get(item), None);
            let a = gather_rows(&a, &mut store, threads)?;
            let out = (y.item(slot, m, n), witnesses.item(slot, m, n));
            threads.runs(Cut::Cols, n, WIDTH, work(m), out, |cols, out, threads| {
                let (b, work) = (b.block(0..k, cols.clone()), work(cols.len()));
                threads.runs(Cut::Rows, m, HEIGHT, work, out, |rows, (y, witnesses), _| {
                    kernel(Block { a: a.row_block(rows), b, y, witnesses })
                })
            })
        })
    })
}

impl<T: Value> Block<'_, '_, '_, T> {
    pub fn forward(self, algebra: &impl Algebra<Value = T>) -> Result<()> {
        match self.b.cols() {
            WIDTH.. => self.panels::<WIDTH>(algebra),
            4.. => self.panels::<4>(algebra),
            _ => self.panels::<1>(algebra),
        }
    }

    /// The last panel overlaps the one before it, and the last tile repeats a row, so the algebra sees no padding.
    fn panels<const W: usize>(mut self, algebra: &impl Algebra<Value = T>) -> Result<()> {
        let (level, [m, k, n]) = (Level::current(), [self.a.rows(), self.a.cols(), self.b.cols()]);
        let (mut panel, mut columns) = (Scratch::matrix(k, W)?, Scratch::matrix(W, k)?);
        for j in (0..n).step_by(W).map(|j| j.min(n - W)) {
            read_rows(level, &self.b, 0, j, panel.mat_mut(k, W))?;
            read_rows(level, &panel.mat(k, W).t(), 0, 0, columns.mat_mut(W, k))?;
            let (panel, columns) = (panel.as_chunks::<W>().0, columns.mat(W, k));
            dispatch!(level, |isa| {
                for rows in pieces(0..m, HEIGHT) {
                    let mut left = [self.a.row(rows.start); HEIGHT];
                    for (slot, i) in rows.clone().enumerate() {
                        left[slot] = self.a.row(i);
                    }
                    let [sums, runs] = tile(isa, algebra, left, panel);
                    for (slot, i) in rows.enumerate() {
                        self.y.row(i)[j..j + W].copy_from_slice(&sums[slot]);
                        let witnesses = &mut self.witnesses.row(i)[j..j + W];
                        for lane in 0..W {
                            let factors = [left[slot], columns.row(lane)];
                            let (run, sum) = (runs[slot][lane].to_index(), sums[slot][lane]);
                            witnesses[lane] = search(isa, algebra, factors, run, sum)?;
                        }
                    }
                }
                Result::<()>::Ok(())
            })?;
        }
        Ok(())
    }
}

/// The sums, and for each the index of the first term of the last run that changed it.
#[inline(always)]
fn tile<T: Value, S: Isa, const W: usize>(
    isa: S,
    algebra: &impl Algebra<Value = T>,
    mut left: [&[T]; HEIGHT],
    panel: &[[T; W]],
) -> [[[T; W]; HEIGHT]; 2] {
    let (zeros, lanes) = ([[algebra.zero(); W]; HEIGHT], isa.lanes::<T>());
    let (mut sums, mut runs) = (zeros, [[T::from_index(NO_TERM.into()); W]; HEIGHT]);
    for row in &mut left {
        *row = &row[..panel.len()];
    }
    for run in pieces(0..panel.len(), RUN) {
        // A run has sums of its own, so that it need not wait for the one before it.
        let (mut own, start) = (zeros, Vector::splat(isa, T::from_index(run.start as i64)));
        for p in run {
            for i in 0..HEIGHT {
                for j in 0..W {
                    own[i][j] = algebra.add(own[i][j], algebra.mul(left[i][p], panel[p][j]));
                }
            }
        }
        for i in 0..HEIGHT {
            let before = sums[i];
            for j in 0..W {
                sums[i][j] = algebra.add(before[j], own[i][j]);
            }
            for at in (0..W.div_ceil(lanes)).map(|vector| vector * lanes) {
                let same = Vector::load(isa, &sums[i][at..]).eq(Vector::load(isa, &before[at..]));
                same.select(Vector::load(isa, &runs[i][at..]), start).store(&mut runs[i][at..]);
            }
        }
    }
    [sums, runs]
}

/// The first term of a `run` that equals `sum`.
#[inline(always)]
fn search<T: Value, S: Isa>(
    isa: S,
    algebra: &impl Algebra<Value = T>,
    [a, b]: [&[T]; 2],
    run: i64,
    sum: T,
) -> Result<i32> {
    let Ok(start) = usize::try_from(run) else { return Ok(NO_TERM) };
    let place = if let (Some(a), Some(b)) =
        (a[start..].first_chunk::<RUN>(), b[start..].first_chunk::<RUN>())
    {
        let (mut terms, mut equal) = (*a, 0);
        for p in 0..RUN {
            terms[p] = algebra.mul(a[p], b[p]);
        }
        for at in (0..RUN).step_by(isa.lanes::<T>()) {
            equal |= Vector::load(isa, &terms[at..]).eq(Vector::splat(isa, sum)).bits() << at;
        }
        (equal != 0).then(|| start + equal.trailing_zeros() as usize)
    } else {
        (start..a.len()).find(|&p| algebra.mul(a[p], b[p]) == sum)
    };
    match place {
        Some(p) => Ok(p as i32),
        None if sum.partial_cmp(&sum).is_none() => Ok(NO_TERM),
        None => not_selective(algebra.name(), sum),
    }
}

#[cold]
fn not_selective<T: Value>(name: &str, sum: T) -> Result<i32> {
    bail!(
        Value,
        "",
        "the {name} semiring says `is_selective`, but its sum {sum:?} is none of the terms"
    )
}

/// What the backward pass of one product reads.
pub struct Witnessed<'a, T> {
    a: MatRef<'a, T>,
    b: MatRef<'a, T>,
    g: MatRef<'a, T>,
    witnesses: MatRef<'a, i32>,
}

/// Some rows of `da`, or some columns of `db`.
pub enum Part<'a, T> {
    Rows(Range<usize>, MatMut<'a, T>),
    Cols(Range<usize>, MatMut<'a, T>),
}

type BackwardKernel<'k, T> = dyn Fn(&Witnessed<'_, T>, Part<'_, T>) -> Result<()> + Sync + 'k;

/// The inputs are the cotangent, the witnesses and the operands.
pub fn gradients<T: Value>(
    wanted: &Wanted,
    cx: &mut ForwardContext<'_>,
    kernel: &BackwardKernel<'_, T>,
) -> Result<()> {
    let [g, witnesses, a, b] = cx.inputs()?;
    let (g, a, b) = (Matrices::new(g)?, Matrices::new(a)?, Matrices::new(b)?);
    let (witnesses, count, size @ [m, _, n]) =
        (Matrices::new(witnesses)?, g.count(), wanted.size());
    let out = wanted.by_item(wanted.buffers::<T>(cx)?, count);
    if size.contains(&0) {
        return Ok(());
    }
    Threads::ALL.rows(count, m * n * COTANGENT_WORK, out, |items, mut out, threads| {
        items.enumerate().try_for_each(|(slot, item)| {
            let (a, b, g) = (a.get(item), b.get(item), g.get(item));
            let product = Witnessed { a, b, g, witnesses: witnesses.get(item) };
            let (da, db) = gradients_of(&mut out, slot, size);
            threads.rows(m, n * COTANGENT_WORK, da, |rows, da, _| {
                da.map_or(Ok(()), |da| kernel(&product, Part::Rows(rows, da)))
            })?;
            threads.runs(Cut::Cols, n, WIDTH, m * COTANGENT_WORK, db, |cols, db, _| {
                db.map_or(Ok(()), |db| kernel(&product, Part::Cols(cols, db)))
            })
        })
    })
}

impl<T: Value> Witnessed<'_, T> {
    pub fn backward(&self, algebra: &impl Algebra<Value = T>, part: Part<'_, T>) -> Result<()> {
        let (m, n) = (self.g.rows(), self.g.cols());
        match part {
            Part::Rows(rows, mut da) => {
                self.shares(algebra, rows.clone(), 0..n, |[i, p, _], shares| {
                    da.row(i - rows.start)[p] += shares[0];
                })
            }
            // A few columns of `db` at a time stay in cache.
            Part::Cols(cols, mut db) => pieces(cols.clone(), 4 * WIDTH).try_for_each(|block| {
                self.shares(algebra, 0..m, block, |[_, p, j], shares| {
                    db.row(p)[j - cols.start] += shares[1];
                })
            }),
        }
    }

    /// Calls `add` with each result's `[i, p, j]`, and with the gradients of its witness's two factors.
    #[inline(always)]
    fn shares(
        &self,
        algebra: &impl Algebra<Value = T>,
        rows: Range<usize>,
        cols: Range<usize>,
        mut add: impl FnMut([usize; 3], [T; 2]),
    ) -> Result<()> {
        let Self { a, b, g, witnesses } = *self;
        for i in rows {
            for j in cols.clone() {
                let Ok(p) = usize::try_from(witnesses.get(i, j)) else { continue };
                let Some(derivatives) = algebra.mul_derivatives(a.get(i, p), b.get(p, j)) else {
                    return Err(no_derivatives(algebra.name(), Operation::Mul));
                };
                add([i, p, j], derivatives.map(|derivative| chain(g.get(i, j), derivative)));
            }
        }
        Ok(())
    }
}
