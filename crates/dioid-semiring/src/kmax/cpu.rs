//! The product of lists of the `C` best scores.
//!
//! Result `(i, j)` is the best `C` of `a[p, i, t] + b[q, t, j]`, over all terms `t` and ranks `p` and `q`.
//! Each SIMD lane keeps one result's sorted list. Most terms beat no lane's worst entry, and then cost
//! one addition and one comparison.

use std::ops::Range;

use dioid_cpu::contract::{Source, for_products, gather_rows, read_rows};
use dioid_cpu::dispatch;
use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::parallel::Threads;
use dioid_cpu::simd::{Isa, Level, MAX_LANES, Real, Vector};

use crate::op::{Gradients, Saved};
use crate::wide::{Planes, WideOperands, line_maxima};

/// The pairs of ranks `(p, q)` whose sum can be among the best, in order. Any other pair has at least
/// `components` pairs of the same term ahead of it.
pub fn pairs(components: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..components).flat_map(move |p| (0..components / (p + 1)).map(move |q| (p, q)))
}

type Lists<'a, T> = (Planes<'a, T>, Option<Planes<'a, i32>>);

pub fn product<T: Real>(
    components: usize,
    WideOperands { lhs, rhs, count, size: size @ [m, k, n] }: WideOperands<'_, T>,
    y: MatMut<'_, T>,
    witnesses: Option<MatMut<'_, i32>>,
) -> Result<()> {
    let (batch, work) = (count / components, k.saturating_mul(4 * components));
    let out = (Planes::new(y, components), witnesses.map(|all| Planes::new(all, components)));
    for_products(batch, [m, work, n], out, |items, (mut y, mut witnesses), threads| {
        if items.is_empty() {
            return Ok(());
        }
        let mut packed = PackedLists::new(components, size)?;
        items.enumerate().try_for_each(|(slot, item)| {
            packed.poison.fill(T::zero());
            for rank in (0..components).filter(|_| k > 0) {
                packed.load(
                    rank,
                    &lhs.item(rank * batch + item),
                    &rhs.item(rank * batch + item),
                )?;
            }
            let out = (y.item(slot, m, n), witnesses.as_mut().map(|all| all.item(slot, m, n)));
            threads.rows(m, work.saturating_mul(n), out, |rows, out, _| packed.multiply(rows, out))
        })
    })
}

/// Sends each finite score's cotangent to the two entries that it was made from.
pub fn gradients<T: Real>(
    components: usize,
    Saved { cotangent, residual, size: [m, k, n], .. }: &Saved<'_, T, i32>,
    (da, db): Gradients<'_, T>,
) -> Result<()> {
    let (batch, pairs) = (residual.count() / components, Vec::from_iter(pairs(components)));
    let out = [da.map(|da| Planes::new(da, components)), db.map(|db| Planes::new(db, components))];
    for_products(batch, [*m, 64 * components, *n], out, |items, [mut da, mut db], threads| {
        for (slot, item) in items.enumerate() {
            for index in (0..components).map(|rank| rank * batch + item) {
                let (g, witnesses, mut store) = (cotangent.item(index), residual.get(index), None);
                let g = gather_rows(&g, &mut store, threads)?;
                for i in 0..*m {
                    for (j, &g) in g.row(i).iter().enumerate() {
                        let Ok(source) = usize::try_from(witnesses.get(i, j)) else { continue };
                        let (term, (p, q)) = (source / pairs.len(), pairs[source % pairs.len()]);
                        da.iter_mut().for_each(|da| da.0[p].row(slot)[i * k + term] += g);
                        db.iter_mut().for_each(|db| db.0[q].row(slot)[term * n + j] += g);
                    }
                }
            }
        }
        Ok(())
    })
}

/// One product's operands.
struct PackedLists<T> {
    /// `[C, m, k]`.
    a: Scratch<T>,
    /// `[vectors of columns, C, k, lanes]`, padded with -inf.
    b: Scratch<T>,
    /// For each row and then each column, NaN if it has one and otherwise 0. It is added to the results.
    poison: Scratch<T>,
    components: usize,
    pairs: usize,
    size: [usize; 3],
    level: Level,
}

impl<T: Real> PackedLists<T> {
    fn new(components: usize, size @ [m, k, n]: [usize; 3]) -> Result<Self> {
        let (level, pairs) = (Level::current(), pairs(components).count());
        let padded = (components * k).saturating_mul(n.next_multiple_of(level.lanes::<T>()));
        let b = Scratch::filled(padded, T::neg_infinity())?;
        let (a, poison) = (Scratch::matrix(components * m, k)?, Scratch::new(m + n)?);
        Ok(Self { a, b, poison, components, pairs, size, level })
    }

    /// Packs the scores of one rank.
    fn load(&mut self, rank: usize, a: &dyn Source<T>, b: &dyn Source<T>) -> Result<()> {
        let ([m, k, n], lanes) = (self.size, self.level.lanes::<T>());
        read_rows(self.level, a, 0, 0, MatMut::new(&mut self.a[rank * m * k..], m, k))?;
        let panels = self.b.chunks_exact_mut(self.components * k * lanes);
        for (panel, j) in panels.zip((0..n).step_by(lanes)) {
            let to = MatMut::strided(&mut panel[rank * k * lanes..], k, lanes.min(n - j), lanes);
            read_rows(self.level, b, 0, j, to)?;
        }
        let maxima = line_maxima(a, b, Threads::ONE)?;
        for (slot, &nan) in self.poison.iter_mut().zip(&*maxima).filter(|(_, top)| top.is_nan()) {
            *slot = nan;
        }
        Ok(())
    }

    /// Writes some rows of the product.
    fn multiply(&self, rows: Range<usize>, (mut y, mut witnesses): Lists<'_, T>) -> Result<()> {
        let ([m, k, n], components) = (self.size, self.components);
        let mut lists = Scratch::matrix(2 * components, MAX_LANES)?;
        let (scores, sources) = lists.as_chunks_mut::<MAX_LANES>().0.split_at_mut(components);
        dispatch!(self.level, |isa| {
            let (lanes, none) = (isa.lanes::<T>(), Vector::splat(isa, T::from_index(-1)));
            for j in (0..n).step_by(lanes) {
                let panel = &self.b[j * components * k..][..components * k * lanes];
                let (cols, poison) =
                    (j..n.min(j + lanes), Vector::load(isa, &self.poison[m + j..]));
                for (slot, i) in rows.clone().enumerate() {
                    self.best(isa, i, panel, scores, sources);
                    let poison = Vector::splat(isa, self.poison[i]) + poison;
                    for rank in 0..components {
                        let score = Vector::load(isa, &scores[rank]) + poison;
                        score.store(&mut y.0[rank].row(slot)[cols.clone()]);
                        let Some(witnesses) = &mut witnesses else { continue };
                        let found =
                            score.is_finite().select(Vector::load(isa, &sources[rank]), none);
                        let out = &mut witnesses.0[rank].row(slot)[cols.clone()];
                        for (out, source) in out.iter_mut().zip(found.lanes()) {
                            *out = source.to_index() as i32;
                        }
                    }
                }
            }
        });
        Ok(())
    }

    /// The lists of one row against one vector of columns.
    ///
    /// Candidates come in the order that breaks ties, and take a place only by beating its holder.
    #[inline(always)]
    fn best<S: Isa>(
        &self,
        isa: S,
        row: usize,
        panel: &[T],
        scores: &mut [[T; MAX_LANES]],
        sources: &mut [[T; MAX_LANES]],
    ) {
        let ([m, k, _], components, lanes) = (self.size, self.components, isa.lanes::<T>());
        let mut worst = Vector::splat(isa, T::neg_infinity());
        scores.fill([T::neg_infinity(); MAX_LANES]);
        // The best terms of `C` separate runs are `C` candidates, so no score below them all has a place.
        let (firsts, mut floor) = (&self.a[row * k..][..k], Vector::splat(isa, T::infinity()));
        for run in 0..components {
            let mut top = worst;
            for term in run * k / components..(run + 1) * k / components {
                let right = Vector::load(isa, &panel[term * lanes..][..lanes]);
                top = top.max(Vector::splat(isa, firsts[term]) + right);
            }
            floor = floor.min(top);
        }
        for (term, (&first, firsts)) in firsts.iter().zip(panel.chunks_exact(lanes)).enumerate() {
            let best = Vector::splat(isa, first) + Vector::load(isa, firsts);
            if !(best.gt(worst) & best.ge(floor)).any() {
                continue;
            }
            let mut first_pair = term * self.pairs;
            'term: for p in 0..components {
                let left = Vector::splat(isa, self.a[(p * m + row) * k + term]);
                for q in (0..components).take_while(|q| (p + 1) * (q + 1) <= components) {
                    let candidate =
                        left + Vector::load(isa, &panel[(q * k + term) * lanes..][..lanes]);
                    match ((candidate.gt(worst) & candidate.ge(floor)).any(), q) {
                        (false, 0) => break 'term,
                        (false, _) => break,
                        _ => {}
                    }
                    let source = T::from_index((first_pair + q) as i64);
                    insert(candidate, Vector::splat(isa, source), scores, sources);
                    worst = Vector::load(isa, &scores[components - 1]);
                }
                first_pair += components / (p + 1);
            }
        }
    }
}

/// Puts `candidate` ahead of the first entry that it beats in each lane, and moves the rest down.
#[inline(always)]
fn insert<T: Real, S: Isa>(
    candidate: Vector<T, S>,
    source: Vector<T, S>,
    scores: &mut [[T; MAX_LANES]],
    sources: &mut [[T; MAX_LANES]],
) {
    let (isa, mut moving) = (candidate.isa(), (candidate, source));
    for (score, source) in scores.iter_mut().zip(sources) {
        let held = (Vector::load(isa, score), Vector::load(isa, source));
        let beaten = candidate.gt(held.0);
        beaten.select(moving.0, held.0).store(score);
        beaten.select(moving.1, held.1).store(source);
        moving = (beaten.select(held.0, moving.0), beaten.select(held.1, moving.1));
    }
}
