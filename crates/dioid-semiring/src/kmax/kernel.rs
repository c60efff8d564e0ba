//! The product of lists of the k best scores.
//!
//! Each lane keeps one result's sorted list. Most terms beat no lane's worst entry, and cost one
//! addition and one comparison.

use dioid_cpu::contract::{Transposed, Widened, read_rows};
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::parallel::Threads;
use dioid_cpu::simd::{Isa, Level, MAX_LANES, Real, Vector};
use dioid_cpu::{dispatch, reduce};
use dioid_tensor::internal::FloatElement;

use super::{KMax, Outputs};

/// One product's operands, widened.
pub struct Factors<T> {
    /// `[C, m, k]`.
    a: Scratch<T>,
    /// `[vectors of columns, C, k, lanes]`, padded with -inf.
    b: Scratch<T>,
    /// For each row and then each column: NaN if it has one, and otherwise 0.
    pub poison: Scratch<T>,
    components: usize,
    pairs: usize,
    size: [usize; 3],
    level: Level,
}

impl<T: Real> Factors<T> {
    pub fn new(
        level: Level,
        components: usize,
        size @ [m, k, n]: [usize; 3],
    ) -> memory::Result<Self> {
        let b = Scratch::filled(
            (components * k).saturating_mul(n.next_multiple_of(level.lanes::<T>())),
            T::neg_infinity(),
        )?;
        Ok(Self {
            a: Scratch::matrix(components * m, k)?,
            b,
            poison: Scratch::filled(m + n, T::zero())?,
            components,
            pairs: KMax(components).pairs().count(),
            size,
            level,
        })
    }

    pub fn take<F: FloatElement<Wide = T>>(
        &mut self,
        component: usize,
        a: MatRef<'_, F>,
        b: MatRef<'_, F>,
    ) -> memory::Result<()> {
        let ([m, k, n], level, (a, b)) = (self.size, self.level, (Widened(a), Widened(b)));
        let lanes = level.lanes::<T>();
        if k == 0 {
            return Ok(());
        }
        read_rows(level, &a, 0, 0, MatMut::new(&mut self.a[component * m * k..], m, k))?;
        for (panel, j) in
            self.b.chunks_exact_mut(self.components * k * lanes).zip((0..n).step_by(lanes))
        {
            read_rows(
                level,
                &b,
                0,
                j,
                MatMut::strided(&mut panel[component * k * lanes..], k, lanes.min(n - j), lanes),
            )?;
        }
        let mut maxima = Scratch::new(m + n)?;
        reduce::rows_of(level, &reduce::MAX, &a, 0, &mut maxima[..m])?;
        reduce::rows_of(level, &reduce::MAX, &Transposed(&b), 0, &mut maxima[m..])?;
        self.poison
            .iter_mut()
            .zip(&*maxima)
            .filter(|(_, top)| top.is_nan())
            .for_each(|(slot, &nan)| *slot = nan);
        Ok(())
    }

    pub fn product(&self, out: Outputs<'_, T>, threads: Threads) -> memory::Result<()> {
        let ([m, k, n], components) = (self.size, self.components);
        threads.rows(
            m,
            (4 * components * k).saturating_mul(n),
            out,
            |rows, (mut y, mut witnesses), _| {
                let mut lists = Scratch::matrix(2 * components, MAX_LANES)?;
                let (scores, sources) =
                    lists.as_chunks_mut::<MAX_LANES>().0.split_at_mut(components);
                dispatch!(self.level, |isa| {
                    let lanes = isa.lanes::<T>();
                    for j in (0..n).step_by(lanes) {
                        let (panel, cols) = (
                            &self.b[j * components * k..][..components * k * lanes],
                            j..n.min(j + lanes),
                        );
                        for (slot, i) in rows.clone().enumerate() {
                            self.best(isa, i, panel, scores, sources);
                            let poison = Vector::splat(isa, self.poison[i])
                                + Vector::load(isa, &self.poison[m + j..]);
                            for rank in 0..components {
                                let score = Vector::load(isa, &scores[rank]) + poison;
                                score.store(&mut y.0[rank].row(slot)[cols.clone()]);
                                if let Some(witnesses) = &mut witnesses {
                                    let source = score.is_finite().select(
                                        Vector::load(isa, &sources[rank]),
                                        Vector::splat(isa, T::from_index(-1)),
                                    );
                                    for (out, source) in witnesses.0[rank].row(slot)[cols.clone()]
                                        .iter_mut()
                                        .zip(source.lanes())
                                    {
                                        *out = source.to_index() as i32;
                                    }
                                }
                            }
                        }
                    }
                });
                Ok(())
            },
        )
    }

    /// The lists of one row against one vector of columns.
    ///
    /// Candidates come in the order that breaks ties, and take a place only by beating its holder.
    /// Components `p` and `q` have `(p + 1)(q + 1) - 1` candidates of the same term ahead of them.
    #[inline(always)]
    pub fn best<S: Isa>(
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
        // The best terms of `C` separate runs are `C` candidates, so none below them all has a place.
        let (firsts, mut floor) = (&self.a[row * k..][..k], Vector::splat(isa, T::infinity()));
        for run in 0..components {
            let mut top = worst;
            for term in run * k / components..(run + 1) * k / components {
                top = top.max(
                    Vector::splat(isa, firsts[term])
                        + Vector::load(isa, &panel[term * lanes..][..lanes]),
                );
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
