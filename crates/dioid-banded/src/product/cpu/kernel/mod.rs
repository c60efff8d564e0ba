//! The one inner loop: `out[line][x] = ⊕_step own[line, step][x] ⊗ shared[step][x]`.
//!
//! Both passes of every product have this form, and differ only in how they index their panels. Two
//! microkernels compute it, and both take each sum's terms in the order of the steps.

mod long;
mod short;
mod terms;

use dioid_cpu::dispatch;
use dioid_cpu::memory::Result;
use dioid_cpu::parallel::{Cut, Threads};
use dioid_cpu::simd::{Level, Real};

use self::terms::LineRun;
pub use self::terms::{ArgmaxFold, FactorView, Fold, PanelIndex, PanelTerms, SumFold};
use super::panel::LinePanel;

/// From this many vectors' worth of steps, and this many lines, [`long`] is the faster microkernel. Its halves
/// are a vector's worth of steps apart, and share no loads for so long. A vector counts as at least 32 bytes.
const LONG_VECTORS: usize = 8;
const LONG_LINES: usize = 8;

/// The panel of `lines` by `width` sums.
pub fn fold<T: Real, K: Fold<T>>(
    level: Level,
    threads: Threads,
    terms: &PanelTerms<'_, T>,
    fold: K,
    lines: usize,
    width: usize,
) -> Result<LinePanel<T>> {
    let mut out = LinePanel::new(lines, width)?;
    let steps = terms.window.as_ref().map_or(terms.steps, |window| window.len().min(terms.steps));
    let work = (2 * width).saturating_mul(steps);
    let is_long =
        steps >= LONG_VECTORS * level.lanes::<T>().max(32 / size_of::<T>()) && lines >= LONG_LINES;
    let at_once = if is_long { 8 * LONG_LINES } else { K::LINES };
    threads.runs(Cut::Rows, lines, at_once, work, out.view_mut(), |lines, out, _| {
        let run = LineRun { terms, fold: &fold, first: lines.start, out };
        if is_long {
            dispatch!(level, |isa| long::fill(isa, run));
        } else {
            dispatch!(level, |isa| short::fill(isa, run));
        }
        Ok(())
    })?;
    Ok(out)
}
