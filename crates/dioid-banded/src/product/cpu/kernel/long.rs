//! Long sums, in blocks that use each load of the own panel twice.
//!
//! Those loads straddle cache lines, and at one for each term they would halve the speed. But the
//! sums one vector further along need the same loads, some [lines and steps](PanelTerms::slide_lines) away.
//! So a block has two halves, each one vector wide, that pass over the own panel together.

use std::ops::Range;

use dioid_cpu::simd::{Isa, Real, Vector};

use super::terms::{Fold, LineRun, PanelTerms};
use crate::band::overlap;

/// Fills the run. Blocks take half of the registers.
#[inline(always)]
pub fn fill<T: Real, S: Isa, K: Fold<T>>(isa: S, run: LineRun<'_, T, K>) {
    if const { S::REGISTERS * K::LINES >= 128 } {
        blocks::<T, S, K, 8>(isa, run);
    } else if const { S::REGISTERS * K::LINES >= 64 } {
        blocks::<T, S, K, 4>(isa, run);
    } else {
        blocks::<T, S, K, 2>(isa, run);
    }
}

#[inline(always)]
fn blocks<T: Real, S: Isa, K: Fold<T>, const L: usize>(isa: S, run: LineRun<'_, T, K>) {
    let LineRun { terms, fold, first, mut out } = run;
    let (lanes, rows) = (Vector::<T, S>::LANES, out.rows() as isize);
    let [line_lag, step_lag] = [terms.slide_lines, terms.slide_steps].map(|by| by * lanes as isize);
    for x in (0..out.cols()).step_by(2 * lanes) {
        // The second half lags, so blocks go on past the last row until it has got there too.
        for row in (0..rows - line_lag).step_by(L) {
            let (tops, xs) = ([row, row + line_lag], [x, x + lanes]);
            let mut steps = [0..0, 0..0];
            for half in 0..2 {
                let Range { start, end } = overlap(tops[half]..tops[half] + L as isize, 0..rows);
                if start < end && xs[half] < out.cols() {
                    let own = terms.steps_of(first + start as usize..first + end as usize);
                    let lag = half as isize * step_lag;
                    steps[half] = own.start as isize - lag..own.end as isize - lag;
                }
            }
            let block = TwinBlock { isa, terms, fold, line: first as isize + row, x, step_lag };
            let states = block.sums::<L>(&steps);
            for half in 0..2 {
                for l in 0..L {
                    let row = tops[half] + l as isize;
                    if !steps[half].is_empty() && (0..rows).contains(&row) {
                        let to = &mut out.row(row as usize)[xs[half]..][..lanes];
                        fold.finish(states[half][l]).store(to);
                    }
                }
            }
        }
    }
}

/// Some lines of two halves. Lines and steps are counted as the first half does.
struct TwinBlock<'a, T, S, K> {
    isa: S,
    terms: &'a PanelTerms<'a, T>,
    fold: &'a K,
    line: isize,
    x: usize,
    step_lag: isize,
}

impl<T: Real, S: Isa, K: Fold<T>> TwinBlock<'_, T, S, K> {
    /// Takes each half through its steps: alone, then beside the other, then alone again.
    #[inline(always)]
    fn sums<const L: usize>(&self, [first, second]: &[Range<isize>; 2]) -> [[K::State<S>; L]; 2] {
        let mut states = [[self.fold.start(self.isa); L]; 2];
        let both = overlap(first.clone(), second.clone());
        for alone in [isize::MIN..both.start, both.start.max(both.end)..isize::MAX] {
            self.take::<L, true, false>(overlap(first.clone(), alone.clone()), &mut states);
            self.take::<L, false, true>(overlap(second.clone(), alone.clone()), &mut states);
            if alone.start == isize::MIN {
                self.take::<L, true, true>(both.clone(), &mut states);
            }
        }
        states
    }

    #[inline(always)]
    fn take<const L: usize, const FIRST: bool, const SECOND: bool>(
        &self,
        steps: Range<isize>,
        states: &mut [[K::State<S>; L]; 2],
    ) {
        let (isa, lanes) = (self.isa, Vector::<T, S>::LANES);
        let PanelTerms { own, shared, .. } = *self.terms;
        let last = own.last_start(lanes);
        for step in steps {
            let mut halves = [[Vector::of(isa, 0.0); 2]; 2];
            for half in 0..2 {
                if [FIRST, SECOND][half] {
                    let step = step + half as isize * self.step_lag;
                    let b = shared.load(isa, 0, step as usize, self.x + half * lanes);
                    halves[half] = [b, Vector::splat(isa, T::from_index(step as i64))];
                }
            }
            let mut at = self.x.wrapping_add_signed(own.offset(self.line, step));
            for l in 0..L {
                if at <= last {
                    let a = Vector::load(isa, &own.values[at..at + lanes]);
                    for half in 0..2 {
                        if [FIRST, SECOND][half] {
                            let [b, step] = halves[half];
                            states[half][l] = self.fold.next(states[half][l], [a, b], step);
                        }
                    }
                }
                at = at.wrapping_add_signed(own.per_line);
            }
        }
    }
}
