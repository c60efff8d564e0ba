//! The terms of a panel of sums, and what the kernels keep of them.

use std::ops::Range;

use dioid_cpu::contract::{Algebra, Selective};
use dioid_cpu::matrix::MatMut;
use dioid_cpu::simd::{Isa, Real, Vector};

use crate::product::cpu::panel::LinePanel;

/// An entry of a panel.
pub struct PanelIndex {
    pub line: isize,
    pub column: isize,
}

/// Where in a panel the factor of each output line and step begins.
#[derive(Clone, Copy)]
pub struct FactorView<'a, T> {
    pub values: &'a [T],
    start: isize,
    pub per_line: isize,
    per_step: isize,
}

impl<'a, T: Real> FactorView<'a, T> {
    /// `first` gives the factor of the first sum of an output line at a step, and is linear in both.
    pub fn new(panel: &'a LinePanel<T>, first: impl Fn(isize, isize) -> PanelIndex) -> Self {
        let flat = |PanelIndex { line, column }| line * panel.pitch as isize + column;
        let start = flat(first(0, 0));
        let (per_line, per_step) = (flat(first(1, 0)) - start, flat(first(0, 1)) - start);
        Self { values: &panel.values, start, per_line, per_step }
    }

    /// The index in the panel's values. It is out of their range if the panel has no such line.
    #[inline(always)]
    pub fn index(&self, line: usize, step: usize, x: usize) -> usize {
        x.wrapping_add_signed(self.offset(line as isize, step as isize))
    }

    #[inline(always)]
    pub fn offset(&self, line: isize, step: isize) -> isize {
        self.start + line * self.per_line + step * self.per_step
    }

    /// The last index at which `len` values can be read. Comparing with it is both the bounds check
    /// and the test for the edge of the band.
    #[inline(always)]
    pub fn last_start(&self, len: usize) -> usize {
        self.values.len().checked_sub(len).expect("a panel is as wide as a block")
    }

    #[inline(always)]
    pub fn load<S: Isa>(&self, isa: S, line: usize, step: usize, x: usize) -> Vector<T, S> {
        Vector::load(isa, &self.values[self.index(line, step, x)..][..Vector::<T, S>::LANES])
    }
}

/// The terms of a panel of sums. A term exists where both panels have the lines that it names.
pub struct PanelTerms<'a, T> {
    /// The factor that differs from one output line to the next.
    pub own: FactorView<'a, T>,
    /// The factor that is the same for all output lines, and so is loaded once for several.
    pub shared: FactorView<'a, T>,
    /// The lines of the shared panel.
    pub steps: usize,
    /// The values of `step - line` for which the own panel has a line, unless it always has one.
    pub window: Option<Range<isize>>,
    /// The changes of line and step that lead to the same own factor from the next column. The first
    /// is never positive.
    pub slide_lines: isize,
    pub slide_steps: isize,
}

impl<T: Real> PanelTerms<'_, T> {
    /// The steps at which some of `lines` has a term.
    #[inline(always)]
    pub fn steps_of(&self, lines: Range<usize>) -> Range<usize> {
        let Some(window) = &self.window else { return 0..self.steps };
        let step = |line: usize, offset| line.saturating_add_signed(offset).min(self.steps);
        step(lines.start, window.start)..step(lines.end - 1, window.end)
    }
}

/// The output lines that one thread computes.
pub struct LineRun<'a, T, K> {
    pub terms: &'a PanelTerms<'a, T>,
    pub fold: &'a K,
    /// The output line in the first row of `out`.
    pub first: usize,
    pub out: MatMut<'a, T>,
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
pub struct SumFold<A>(pub A);

impl<T: Real, A: Algebra<T>> Fold<T> for SumFold<A> {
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
pub struct ArgmaxFold<A>(pub A);

impl<T: Real, A: Selective<T>> Fold<T> for ArgmaxFold<A> {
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
