//! The one inner loop: `out[line][x] = ⊕_step own[line, step][x] ⊗ shared[step][x]`.
//!
//! Both passes of every product have this form, and differ only in how they walk their panels.

use std::ops::Range;

use dioid_cpu::contract::{Algebra, Selective};
use dioid_cpu::dispatch;
use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::Result;
use dioid_cpu::parallel::{Cut, Threads};
use dioid_cpu::simd::{Isa, Level, Real, Vector};

use super::panel::Panel;
use super::plan::pieces;
use crate::band::overlap;

/// Where in a panel the factor of each output line and step begins.
#[derive(Clone, Copy)]
pub struct Walk<'a, T> {
    values: &'a [T],
    start: isize,
    per_line: isize,
    per_step: isize,
}

impl<'a, T: Real> Walk<'a, T> {
    /// Each of the three is a `[line, column]` of the panel, or a distance in it.
    pub fn new(panel: &'a Panel<T>, [start, per_line, per_step]: [[isize; 2]; 3]) -> Self {
        let flat = |[line, column]: [isize; 2]| line * panel.pitch() as isize + column;
        let (start, per_line, per_step) = (flat(start), flat(per_line), flat(per_step));
        Self { values: panel.values(), start, per_line, per_step }
    }

    /// The index in the panel's values. It is out of their range if the panel has no such line.
    #[inline(always)]
    pub fn index(&self, line: usize, step: usize, x: usize) -> usize {
        let begin = self.start + line as isize * self.per_line + step as isize * self.per_step;
        x.wrapping_add_signed(begin)
    }

    #[inline(always)]
    pub fn load<S: Isa>(&self, isa: S, line: usize, step: usize, x: usize) -> Vector<T, S> {
        Vector::load(isa, &self.values[self.index(line, step, x)..][..Vector::<T, S>::LANES])
    }
}

/// The terms of a panel of sums. A term exists where both panels have the lines that it names.
pub struct Terms<'a, T> {
    pub own: Walk<'a, T>,
    /// The same for all output lines, so it is loaded once for several.
    pub shared: Walk<'a, T>,
    /// The lines of the shared panel.
    pub steps: usize,
    /// The values of `step - line` for which the own panel has a line, unless it always has one.
    pub window: Option<Range<isize>>,
}

impl<T: Real> Terms<'_, T> {
    /// The steps at which some of `lines` has a term.
    #[inline(always)]
    pub fn steps_of(&self, lines: Range<usize>) -> Range<usize> {
        let Some(window) = &self.window else { return 0..self.steps };
        let step = |line: usize, offset| line.saturating_add_signed(offset).min(self.steps);
        step(lines.start, window.start)..step(lines.end - 1, window.end)
    }

    /// The panel of `lines` by `width` sums. Each takes its terms in the order of the steps.
    pub fn fold<K: Fold<T>>(
        &self,
        (level, threads): (Level, Threads),
        fold: K,
        lines: usize,
        width: usize,
    ) -> Result<Panel<T>> {
        let mut out = Panel::new(lines, width)?;
        let steps = self.window.as_ref().map_or(self.steps, |window| window.len().min(self.steps));
        let work = (2 * width).saturating_mul(steps);
        threads.runs(Cut::Rows, lines, K::LINES, work, out.view_mut(), |lines, out, _| {
            dispatch!(level, |isa| Blocks::fill(isa, self, &fold, lines.start, out));
            Ok(())
        })?;
        Ok(out)
    }
}

/// What is kept in registers while the terms of a sum pass, and what comes of it.
pub trait Fold<T: Real>: Sync {
    /// The output lines of a block: 4, or 2 if a state takes two registers.
    const LINES: usize;

    type State<S: Isa>: Copy;

    fn start<S: Isa>(&self, isa: S) -> Self::State<S>;

    /// `step` holds the step's index in each lane.
    fn next<S: Isa>(
        &self,
        state: Self::State<S>,
        factors: [Vector<T, S>; 2],
        step: Vector<T, S>,
    ) -> Self::State<S>;

    fn finish<S: Isa>(&self, state: Self::State<S>) -> Vector<T, S>;
}

/// The sum itself.
pub struct Sum<A>(pub A);

impl<T: Real, A: Algebra<T>> Fold<T> for Sum<A> {
    const LINES: usize = 4;

    type State<S: Isa> = Vector<T, S>;

    #[inline(always)]
    fn start<S: Isa>(&self, isa: S) -> Vector<T, S> {
        Vector::splat(isa, self.0.zero())
    }

    #[inline(always)]
    fn next<S: Isa>(
        &self,
        sum: Vector<T, S>,
        [a, b]: [Vector<T, S>; 2],
        _: Vector<T, S>,
    ) -> Vector<T, S> {
        self.0.mul_add(sum, a, b)
    }

    #[inline(always)]
    fn finish<S: Isa>(&self, sum: Vector<T, S>) -> Vector<T, S> {
        sum
    }
}

/// The first step whose term equals the sum, as an index in a lane; -1 if the sum is not finite.
pub struct Winner<A>(pub A);

impl<T: Real, A: Selective<T>> Fold<T> for Winner<A> {
    const LINES: usize = 2;

    type State<S: Isa> = [Vector<T, S>; 2];

    #[inline(always)]
    fn start<S: Isa>(&self, isa: S) -> Self::State<S> {
        [Vector::splat(isa, self.0.zero()), Vector::splat(isa, T::from_index(-1))]
    }

    #[inline(always)]
    fn next<S: Isa>(
        &self,
        [best, winner]: Self::State<S>,
        [a, b]: [Vector<T, S>; 2],
        step: Vector<T, S>,
    ) -> Self::State<S> {
        let term = self.0.mul(a, b);
        [self.0.add(best, term), self.0.beats(term, best).select(step, winner)]
    }

    #[inline(always)]
    fn finish<S: Isa>(&self, [best, winner]: Self::State<S>) -> Vector<T, S> {
        best.is_finite().select(winner, Vector::splat(best.isa(), T::from_index(-1)))
    }
}

/// A long sum is taken `CHUNK` steps at a time, for `GROUP` lines in turn. What those read then stays
/// in the first-level cache, as all that a sum of up to `SHORT` steps reads does.
const GROUP: usize = 32;
const CHUNK: usize = 24;
const SHORT: usize = 96;

/// The most vectors across a block.
const WIDEST: usize = 4;

/// The sums of a run of output lines, a block of registers at a time.
struct Blocks<'a, T: Real, S: Isa, K: Fold<T>> {
    isa: S,
    terms: &'a Terms<'a, T>,
    fold: &'a K,
    /// The output line in the first row of `out`.
    first: usize,
    out: MatMut<'a, T>,
    /// The unfinished sums of a group.
    paused: [[K::State<S>; WIDEST]; GROUP],
}

impl<'a, T: Real, S: Isa, K: Fold<T>> Blocks<'a, T, S, K> {
    /// Fills `out`. A block takes half of the registers.
    #[inline(always)]
    fn fill(isa: S, terms: &'a Terms<'a, T>, fold: &'a K, first: usize, out: MatMut<'a, T>) {
        let paused = [[fold.start(isa); WIDEST]; GROUP];
        let mut blocks = Self { isa, terms, fold, first, out, paused };
        let (lanes, mut x) = (Vector::<T, S>::LANES, 0);
        while x < blocks.out.cols() {
            x += lanes
                * match (blocks.out.cols() - x) / lanes {
                    WIDEST.. if S::REGISTERS >= 32 => blocks.column::<WIDEST>(x),
                    2.. => blocks.column::<2>(x),
                    _ => blocks.column::<1>(x),
                };
        }
    }

    /// Fills `V` vectors of every row from column `x`, and gives `V`.
    #[inline(always)]
    fn column<const V: usize>(&mut self, x: usize) -> usize {
        for rows in pieces(0..self.out.rows(), GROUP) {
            let steps = self.terms.steps_of(self.first + rows.start..self.first + rows.end);
            let chunk = if steps.len() <= SHORT { SHORT } else { CHUNK };
            for steps in pieces(steps, chunk) {
                let mut row = rows.start;
                while row < rows.end {
                    row += match rows.end - row {
                        4.. if K::LINES == 4 => self.block::<4, V>(row, x, steps.clone()),
                        2.. if K::LINES == 2 => self.block::<2, V>(row, x, steps.clone()),
                        _ => self.block::<1, V>(row, x, steps.clone()),
                    };
                }
            }
        }
        V
    }

    /// Takes some steps for `L` rows by `V` vectors, and gives `L`.
    #[inline(always)]
    fn block<const L: usize, const V: usize>(
        &mut self,
        row: usize,
        x: usize,
        chunk: Range<usize>,
    ) -> usize {
        let Self { isa, terms, fold, .. } = *self;
        let (lanes, line) = (Vector::<T, S>::LANES, self.first + row);
        let all = terms.steps_of(line..line + L);
        let steps = overlap(all.clone(), chunk);
        if steps.is_empty() {
            return L;
        }
        let (paused, mut states) =
            (&mut self.paused[row % GROUP..][..L], [[fold.start(isa); V]; L]);
        if steps.start > all.start {
            for l in 0..L {
                states[l].copy_from_slice(&paused[l][..V]);
            }
        }
        let states = take_steps(isa, terms, fold, [line, x], steps.clone(), states);
        for l in 0..L {
            if steps.end < all.end {
                paused[l][..V].copy_from_slice(&states[l]);
            } else {
                let to = &mut self.out.row(row + l)[x..][..V * lanes];
                for v in 0..V {
                    fold.finish(states[l][v]).store(&mut to[v * lanes..]);
                }
            }
        }
        L
    }
}

/// Folds the terms of some steps into the `states` of `L` lines by `V` vectors.
#[inline(always)]
fn take_steps<T: Real, S: Isa, K: Fold<T>, const L: usize, const V: usize>(
    isa: S,
    Terms { own, shared, .. }: &Terms<'_, T>,
    fold: &K,
    [line, x]: [usize; 2],
    steps: Range<usize>,
    mut states: [[K::State<S>; V]; L],
) -> [[K::State<S>; V]; L] {
    let lanes = Vector::<T, S>::LANES;
    let last = own.values.len().checked_sub(V * lanes).expect("a panel is as wide as a block");
    for step in steps {
        let from = &shared.values[shared.index(0, step, x)..][..V * lanes];
        let index = Vector::splat(isa, T::from_index(step as i64));
        let mut b = [index; V];
        for v in 0..V {
            b[v] = Vector::load(isa, &from[v * lanes..]);
        }
        for l in 0..L {
            // The bounds check doubles as the test for the edge of the band.
            let at = own.index(line + l, step, x);
            if at <= last {
                let from = &own.values[at..at + V * lanes];
                for v in 0..V {
                    let a = Vector::load(isa, &from[v * lanes..]);
                    states[l][v] = fold.next(states[l][v], [a, b[v]], index);
                }
            }
        }
    }
    states
}
