//! The log product of a tile, as a real product of shifted exponentials.
//!
//! ```text
//! y[i, j] = r[i] + c[j] + ln Σ_k e^(a[i, k] - r[i]) · e^(b[k, j] - c[j])
//! ```
//!
//! The shifts `r` and `c` are the maxima of each matrix row and column within the tile. A sum that
//! underflowed is recomputed from its own largest term, a vector at a time, so the worst input costs
//! one exponential for each term. [`dioid_cpu::logspace`] has the numerical argument.

use dioid_cpu::contract::Arithmetic;
use dioid_cpu::dispatch;
use dioid_cpu::logspace::{factor, ln_of_sum, threshold, trusted, unscaled};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::simd::{self, Isa, Level, Mask, Real, Vector};

use super::kernel::{PanelTerms, SumFold};
use super::panel::LinePanel;
use super::tile::{BandTile, PanelGradients, PanelPair};
use crate::product::plan::{BAND, OTHER, ProductForm};

/// Which entries of a panel lie in one matrix row or column, and so share a shift.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ShiftGroup {
    /// Those of one line.
    Line,
    /// Those with equal `x`.
    Column,
    /// Those with equal `line + x`.
    Antidiagonal,
}

/// The maximum of each group of a panel, without its NaNs.
struct PanelShifts<T> {
    group: ShiftGroup,
    maxima: Scratch<T>,
}

impl<T: Real> PanelShifts<T> {
    fn new(level: Level, scores: &LinePanel<T>, group: ShiftGroup) -> Result<Self> {
        let mut maxima = Scratch::filled(scores.lines + scores.width, T::neg_infinity())?;
        dispatch!(level, |isa| Self::raise(isa, scores, group, &mut maxima));
        Ok(Self { group, maxima })
    }

    #[inline(always)]
    fn raise<S: Isa>(isa: S, scores: &LinePanel<T>, group: ShiftGroup, maxima: &mut [T]) {
        for line in 0..scores.lines {
            let scores = scores.line(line);
            if group == ShiftGroup::Line {
                let mut top = Vector::splat(isa, T::neg_infinity());
                for scores in scores.chunks_exact(Vector::<T, S>::LANES) {
                    top = top.max(Vector::load(isa, scores));
                }
                maxima[line] = top.reduce_max();
            } else {
                let start = if group == ShiftGroup::Antidiagonal { line } else { 0 };
                simd::update(
                    isa,
                    [scores],
                    &mut maxima[start..][..scores.len()],
                    #[inline(always)]
                    |top, [score]| top.max(score),
                );
            }
        }
    }

    #[inline(always)]
    fn of_line(&self, line: usize) -> LineShifts<'_, T> {
        match self.group {
            ShiftGroup::Line => LineShifts::Same(self.maxima[line]),
            ShiftGroup::Column => LineShifts::Each(&self.maxima),
            ShiftGroup::Antidiagonal => LineShifts::Each(&self.maxima[line..]),
        }
    }

    /// The [`factor`]s of `scores`.
    fn factors(&self, level: Level, scores: &LinePanel<T>) -> Result<LinePanel<T>> {
        let mut factors = LinePanel::new(scores.lines, scores.width)?;
        dispatch!(level, |isa| self.write_factors(isa, scores, &mut factors));
        Ok(factors)
    }

    #[inline(always)]
    fn write_factors<S: Isa>(&self, isa: S, scores: &LinePanel<T>, factors: &mut LinePanel<T>) {
        let lanes = Vector::<T, S>::LANES;
        for line in 0..scores.lines {
            let (shifts, from) = (self.of_line(line), scores.line(line).chunks_exact(lanes));
            for (i, (from, to)) in
                from.zip(factors.line_mut(line).chunks_exact_mut(lanes)).enumerate()
            {
                factor(Vector::load(isa, from), shifts.at(isa, i * lanes)).store(to);
            }
        }
    }
}

/// The shifts along one line.
#[derive(Clone, Copy)]
enum LineShifts<'a, T> {
    Same(T),
    Each(&'a [T]),
}

impl<T: Real> LineShifts<'_, T> {
    #[inline(always)]
    fn at<S: Isa>(self, isa: S, x: usize) -> Vector<T, S> {
        match self {
            Self::Same(shift) => Vector::splat(isa, shift),
            Self::Each(shifts) => Vector::load(isa, &shifts[x..][..Vector::<T, S>::LANES]),
        }
    }
}

/// A tile's operands as factors, and their real product.
struct ShiftedTile<T> {
    shifts: [PanelShifts<T>; 2],
    factors: PanelPair<T>,
    sums: LinePanel<T>,
    threshold: T,
}

impl<T: Real> ShiftedTile<T> {
    fn new(tile: &BandTile, [other, band]: &PanelPair<T>) -> Result<Self> {
        let (groups, terms) = match tile.form {
            ProductForm::Banded(_) => {
                ([ShiftGroup::Antidiagonal, ShiftGroup::Column], band.lines.min(other.lines))
            }
            ProductForm::DenseRows(_) => ([ShiftGroup::Line, ShiftGroup::Column], band.lines),
            ProductForm::DenseColumns(_) => {
                ([ShiftGroup::Line, ShiftGroup::Antidiagonal], band.lines)
            }
        };
        let level = tile.level;
        let shifts =
            [PanelShifts::new(level, other, groups[0])?, PanelShifts::new(level, band, groups[1])?];
        let factors = [shifts[OTHER].factors(level, other)?, shifts[BAND].factors(level, band)?];
        let sums = tile.fold(SumFold(Arithmetic), &factors)?;
        Ok(Self { shifts, factors, sums, threshold: threshold(terms) })
    }

    /// Runs `visit` on each vector of sums, which it replaces.
    #[inline(always)]
    fn update<S: Isa>(
        &mut self,
        isa: S,
        mut visit: impl FnMut(ResultVector<T, S>) -> Vector<T, S>,
    ) {
        let (threshold, zero) = (Vector::splat(isa, self.threshold), Vector::of(isa, 0.0));
        let columns = self.shifts[BAND].of_line(self.factors[BAND].lines - 1);
        for line in 0..self.sums.lines {
            let (rows, sums) = (self.shifts[OTHER].of_line(line), self.sums.line_mut(line));
            for (i, slots) in sums.chunks_exact_mut(Vector::<T, S>::LANES).enumerate() {
                let (x, sum) = (i * slots.len(), Vector::load(isa, slots));
                let top = rows.at(isa, x) + columns.at(isa, x);
                let trusted = trusted(sum, threshold);
                let underflowed = !trusted & sum.gt(zero);
                visit(ResultVector { line, x, sum, top, trusted, underflowed }).store(slots);
            }
        }
    }
}

/// One vector of results. Those that are neither trusted nor underflowed have only terms of -inf.
struct ResultVector<T: Real, S: Isa> {
    line: usize,
    x: usize,
    sum: Vector<T, S>,
    /// The two shifts, added before anything else because they may cancel.
    top: Vector<T, S>,
    trusted: Mask<T, S>,
    underflowed: Mask<T, S>,
}

#[inline(always)]
fn term<T: Real, S: Isa>(
    isa: S,
    terms: &PanelTerms<'_, T>,
    line: usize,
    step: usize,
    x: usize,
) -> Vector<T, S> {
    terms.own.load(isa, line, step, x) + terms.shared.load(isa, line, step, x)
}

/// The largest term of each result, and the sum of `e^(term - largest)`. NaN terms are left out.
#[inline(always)]
fn exact_sum<T: Real, S: Isa>(
    isa: S,
    terms: &PanelTerms<'_, T>,
    line: usize,
    x: usize,
) -> [Vector<T, S>; 2] {
    let (mut top, mut sum) = (Vector::splat(isa, T::neg_infinity()), Vector::of(isa, 0.0));
    for step in terms.steps_of(line..line + 1) {
        top = top.max(term(isa, terms, line, step, x));
    }
    for step in terms.steps_of(line..line + 1) {
        sum = sum + (term(isa, terms, line, step, x) - top).exp_or_zero();
    }
    [top, sum]
}

/// The results, with NaN terms left out.
pub fn product<T: Real>(tile: &BandTile, scores: &PanelPair<T>) -> Result<LinePanel<T>> {
    let (mut shifted, terms) = (ShiftedTile::new(tile, scores)?, tile.terms(scores));
    dispatch!(tile.level, |isa| shifted.update(
        isa,
        #[inline(always)]
        |ResultVector { line, x, sum, top, trusted, underflowed }| {
            let result =
                trusted.select(top + ln_of_sum(sum), Vector::splat(isa, T::neg_infinity()));
            if !underflowed.any() {
                return result;
            }
            let [top, sum] = exact_sum(isa, &terms, line, x);
            underflowed.select(top.is_finite().select(top + sum.ln_in_range(0), top), result)
        },
    ));
    Ok(shifted.sums)
}

/// Adds the gradients for the cotangents `g`.
///
/// A term's weight is the product of its factors over their sum. So with `g / sum` as cotangent, each
/// gradient is that of the real product, times the operand's own factor.
pub fn add_gradients<T: Real>(
    tile: &BandTile,
    scores: &PanelPair<T>,
    g: &LinePanel<T>,
    gradients: &mut PanelGradients<T>,
) -> Result<()> {
    let (mut shifted, terms) = (ShiftedTile::new(tile, scores)?, tile.terms(scores));
    // Sums of 2³¹ smaller quotients, each times a factor of at most 1, cannot overflow.
    let largest = T::power_of_two(T::MAX_EXPONENT - 31);
    dispatch!(tile.level, |isa| {
        shifted.update(
            isa,
            #[inline(always)]
            |ResultVector { line, x, sum, top, trusted, underflowed }| {
                let g = Vector::load(isa, &g.line(line)[x..]);
                let (quotient, finite) = (g / unscaled(sum), trusted & top.is_finite());
                let moderate = quotient.abs().lt(Vector::splat(isa, largest));
                let exact = (underflowed | (finite & !moderate)) & !g.eq(Vector::of(isa, 0.0));
                if exact.any() {
                    add_exact_gradients(&terms, line, x, exact.keep(g), gradients);
                }
                (finite & moderate).keep(quotient)
            },
        );
        for factors in &mut shifted.factors {
            unscale(isa, factors);
        }
    });
    tile.add_real_gradients::<T, true>(&shifted.factors, &shifted.sums, gradients)
}

/// Turns factors into plain exponentials, and those at the floor into 0: a masked score gets a
/// gradient of exactly 0.
#[inline(always)]
fn unscale<T: Real, S: Isa>(isa: S, factors: &mut LinePanel<T>) {
    let zero = Vector::of(isa, 0.0);
    let floor = factor(zero, Vector::splat(isa, T::infinity()));
    let scale = Vector::of(isa, 1.0) / factor(zero, zero);
    for line in 0..factors.lines {
        simd::update(
            isa,
            [],
            factors.line_mut(line),
            #[inline(always)]
            |factor, []| factor.gt(floor).keep(factor * scale),
        );
    }
}

/// Adds the gradients of one vector of results, from their own largest terms.
#[inline(always)]
fn add_exact_gradients<T: Real, S: Isa>(
    terms: &PanelTerms<'_, T>,
    line: usize,
    x: usize,
    g: Vector<T, S>,
    gradients: &mut PanelGradients<T>,
) {
    let (isa, lanes) = (g.isa(), Vector::<T, S>::LANES);
    let [top, sum] = exact_sum(isa, terms, line, x);
    let scale = g / sum;
    for step in terms.steps_of(line..line + 1) {
        // Beside an infinite `top` every weight is 0, and a weight of 0 gets nothing, even of NaN.
        let weight = (term(isa, terms, line, step, x) - top).exp_or_zero();
        let share = weight.gt(Vector::of(isa, 0.0)).keep(weight * scale);
        for (gradient, view) in gradients.iter_mut().zip([&terms.own, &terms.shared]) {
            if let Some(gradient) = gradient {
                let to = &mut gradient.values[view.index(line, step, x)..][..lanes];
                (Vector::load(isa, to) + share).store(to);
            }
        }
    }
}
