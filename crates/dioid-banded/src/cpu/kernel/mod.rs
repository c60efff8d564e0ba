//! The one inner loop: `out[line][x] = ⊕_step own[line, step][x] ⊗ shared[step][x]`.
//!
//! Both passes of every product have this form, and differ only in how they walk their panels.

mod long;
mod short;

use std::ops::Range;

use dioid_cpu::contract::{Algebra, Selective};
use dioid_cpu::dispatch;
use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::Result;
use dioid_cpu::parallel::{Cut, Threads};
use dioid_cpu::simd::{Isa, Level, Real, Vector};

use super::panel::Panel;

/// From this many bytes' worth of steps, and this many lines, [`long`] is the faster kernel.
const LONG_BYTES: usize = 256;
const LONG_LINES: usize = 8;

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
        x.wrapping_add_signed(self.offset(line as isize, step as isize))
    }

    #[inline(always)]
    fn offset(&self, line: isize, step: isize) -> isize {
        self.start + line * self.per_line + step * self.per_step
    }

    /// The last index at which `len` values can be read. Comparing with it is both the bounds check
    /// and the test for the edge of the band.
    #[inline(always)]
    fn last_start(&self, len: usize) -> usize {
        self.values.len().checked_sub(len).expect("a panel is as wide as a block")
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
    /// The change of `[line, step]` that leads to the same own factor from the next column. The line
    /// does not grow.
    pub slide: [isize; 2],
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
        let long = steps >= LONG_BYTES / size_of::<T>() && lines >= LONG_LINES;
        let at_once = if long { 8 * LONG_LINES } else { K::LINES };
        threads.runs(Cut::Rows, lines, at_once, work, out.view_mut(), |lines, out, _| {
            let run = Run { terms: self, fold: &fold, first: lines.start, out };
            if long {
                dispatch!(level, |isa| long::fill(isa, run));
            } else {
                dispatch!(level, |isa| short::fill(isa, run));
            }
            Ok(())
        })?;
        Ok(out)
    }
}

/// The output lines that one thread computes.
struct Run<'a, T, K> {
    terms: &'a Terms<'a, T>,
    fold: &'a K,
    /// The output line in the first row of `out`.
    first: usize,
    out: MatMut<'a, T>,
}

/// What is kept in registers while the terms of a sum pass, and what comes of it.
pub trait Fold<T: Real>: Sync {
    /// The output lines of a block of 16 registers: 4, or 2 if a state takes two registers.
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
