//! Both passes of one tile, in each semiring.

use dioid_cpu::contract::{Arithmetic, MaxPlus, MinPlus};
use dioid_cpu::dispatch;
use dioid_cpu::memory::Result;
use dioid_cpu::simd::{Isa, Mask, Real, Vector};

use super::kernel::{ArgmaxFold, SumFold};
use super::log;
use super::panel::LinePanel;
use super::tile::{BandTile, PanelGradients, PanelPair};
use crate::ring::Ring;

pub fn product<T: Real>(
    tile: &BandTile,
    ring: Ring,
    operands: PanelPair<T>,
) -> Result<LinePanel<T>> {
    let mut out = match ring {
        Ring::Real => return tile.fold(SumFold(Arithmetic), &operands),
        Ring::Log => log::product(tile, &operands)?,
        Ring::MaxPlus => tile.fold(SumFold(MaxPlus), &operands)?,
        Ring::MinPlus => tile.fold(SumFold(MinPlus), &operands)?,
    };
    if operands.iter().any(|panel| dispatch!(tile.level, |isa| has_nan(isa, panel))) {
        spread_nan(tile, operands, &mut out)?;
    }
    Ok(out)
}

#[inline(always)]
fn has_nan<T: Real, S: Isa>(isa: S, panel: &LinePanel<T>) -> bool {
    let mut found = Mask::none(isa);
    for line in 0..panel.lines {
        for values in panel.line(line).chunks_exact(Vector::<T, S>::LANES) {
            found = found | Vector::load(isa, values).is_nan();
        }
    }
    found.any()
}

/// The kernels drop NaN terms, so that the zero absorbs an infinity. A real product of nothing but
/// the NaN factors finds the results that must be NaN all the same.
#[cold]
fn spread_nan<T: Real>(
    tile: &BandTile,
    mut operands: PanelPair<T>,
    out: &mut LinePanel<T>,
) -> Result<()> {
    for value in operands.iter_mut().flat_map(|panel| &mut *panel.values) {
        *value = if value.is_nan() { *value } else { T::zero() };
    }
    let marks = tile.fold(SumFold(Arithmetic), &operands)?;
    for (value, &mark) in out.values.iter_mut().zip(&*marks.values) {
        *value = if mark.is_nan() { mark } else { *value };
    }
    Ok(())
}

/// Adds the gradients for the cotangents `g`.
pub fn add_gradients<T: Real>(
    tile: &BandTile,
    ring: Ring,
    mut operands: PanelPair<T>,
    g: &LinePanel<T>,
    sums: &mut PanelGradients<T>,
) -> Result<()> {
    match ring {
        Ring::Real => return tile.add_real_gradients::<T, false>(&operands, g, sums),
        Ring::Log => return log::add_gradients(tile, &operands, g, sums),
        Ring::MaxPlus => {}
        // Negated scores have the same winners in max-plus, so one kernel finds both.
        Ring::MinPlus => {
            operands.iter_mut().flat_map(|panel| &mut *panel.values).for_each(|x| *x = -*x)
        }
    }
    // Each cotangent goes to the two factors of its result's winning term.
    let (winners, terms) = (tile.fold(ArgmaxFold(MaxPlus), &operands)?, tile.terms(&operands));
    for (sum, view) in sums.iter_mut().zip([terms.own, terms.shared]) {
        let Some(sum) = sum.as_mut().map(|sum| &mut *sum.values) else { continue };
        for line in 0..winners.lines {
            for (x, (winner, &g)) in winners.line(line).iter().zip(g.line(line)).enumerate() {
                if let Ok(step) = usize::try_from(winner.to_index()) {
                    sum[view.index(line, step, x)] += g;
                }
            }
        }
    }
    Ok(())
}
