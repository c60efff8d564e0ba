//! One tile of a product: which of its entries meet, and both passes in each semiring.
//!
//! With `w` lines in the band, result `[u][x]` has one term for each step `t`, in the order of `k`:
//!
//! | Form | Other operand | Band |
//! | --- | --- | --- |
//! | `Banded` | `[u - t][x + t]` | `[t][x]` |
//! | `DenseRows` | `[u][x + t]` | `[t][x]` |
//! | `DenseColumns` | `[u][x + t]` | `[w - 1 - t][x + t]` |
//!
//! Where `k` is outside the matrix, packing made both factors the zero, so edges need no care. The
//! same holds for the sums that make the gradients.

use dioid_cpu::contract::{Arithmetic, MaxPlus, MinPlus};
use dioid_cpu::dispatch;
use dioid_cpu::memory::Result;
use dioid_cpu::parallel::Threads;
use dioid_cpu::simd::{self, Isa, Level, Mask, Real, Vector};

use super::kernel::{Fold, Sum, Terms, Walk, Winner};
use super::log;
use super::panel::Panel;
use super::plan::{BAND, Form, OTHER};
use crate::ring::Ring;

/// The operands of one tile, in the order of [`OTHER`] and [`BAND`].
pub type Pair<T> = [Panel<T>; 2];

/// The gradients that are wanted, each shaped as its operand's panel. They are added to.
pub type Sums<T> = [Option<Panel<T>>; 2];

/// The shape of a tile, and the means to compute it.
#[derive(Clone, Copy)]
pub struct Tile {
    pub level: Level,
    pub threads: Threads,
    pub form: Form,
    /// The size of the panel of results.
    pub lines: usize,
    pub width: usize,
    /// In the backward pass, the columns before this one only serve those after it. Their
    /// gradients are left incomplete, and belong to another tile.
    pub owned_from: usize,
}

impl Tile {
    /// 1 if a step moves to the next diagonal of the other operand, else 0.
    fn skew(&self) -> isize {
        matches!(self.form, Form::Banded(_)).into()
    }

    /// The terms of the results.
    pub fn terms<'a, T: Real>(&self, [other, band]: &'a Pair<T>) -> Terms<'a, T> {
        let shared = match self.form {
            Form::DenseColumns(_) => [[band.lines() as isize - 1, 0], [0, 0], [-1, 1]],
            _ => [[0, 0], [0, 0], [1, 0]],
        };
        Terms {
            own: Walk::new(other, [[0, 0], [1, 0], [-self.skew(), 1]]),
            shared: Walk::new(band, shared),
            steps: band.lines(),
            window: (self.skew() == 1).then(|| 1 - other.lines() as isize..1),
            slide: [-self.skew(), -1],
        }
    }

    /// The terms of an operand's real gradient, in its owned columns: the table above, solved for
    /// that operand's line and column.
    fn gradient_terms<'a, T: Real>(
        &self,
        operand: usize,
        [other, band]: &'a Pair<T>,
        g: &'a Panel<T>,
    ) -> Terms<'a, T> {
        let (x, last, skew) = (self.owned_from as isize, band.lines() as isize - 1, self.skew());
        let g_by_step = Walk::new(g, [[0, x], [1, 0], [skew, -1]]);
        let in_place = |panel| Walk::new(panel, [[0, x], [0, 0], [1, 0]]);
        let (own, shared, steps) = match (operand, self.form) {
            (OTHER, Form::DenseColumns(_)) => {
                (g_by_step, Walk::new(band, [[last, x], [0, 0], [-1, 0]]), band.lines())
            }
            (OTHER, _) => (g_by_step, Walk::new(band, [[0, x], [0, 0], [1, -1]]), band.lines()),
            (_, Form::DenseColumns(_)) => {
                (Walk::new(g, [[0, x - last], [0, 1], [1, 0]]), in_place(other), g.lines())
            }
            _ => (Walk::new(other, [[0, x], [-skew, 1], [1, 0]]), in_place(g), g.lines()),
        };
        let window = (operand == BAND && skew == 1).then(|| 0..other.lines() as isize);
        let slide = if operand == BAND { [-1, -skew] } else { [-skew, 1] };
        Terms { own, shared, steps, window, slide }
    }

    /// One value for each result.
    pub fn fold<T: Real>(&self, fold: impl Fold<T>, operands: &Pair<T>) -> Result<Panel<T>> {
        self.terms(operands).fold((self.level, self.threads), fold, self.lines, self.width)
    }

    /// The results.
    pub fn product<T: Real>(&self, ring: Ring, operands: Pair<T>) -> Result<Panel<T>> {
        let mut out = match ring {
            Ring::Real => return self.fold(Sum(Arithmetic), &operands),
            Ring::Log => log::product(self, &operands)?,
            Ring::MaxPlus => self.fold(Sum(MaxPlus), &operands)?,
            Ring::MinPlus => self.fold(Sum(MinPlus), &operands)?,
        };
        if dispatch!(self.level, |isa| has_nan(isa, &operands[OTHER])
            || has_nan(isa, &operands[BAND]))
        {
            self.spread_nan(operands, &mut out)?;
        }
        Ok(out)
    }

    /// The kernels drop NaN terms, so that the zero absorbs an infinity. A real product of nothing
    /// but the NaN factors finds the results that must be NaN all the same.
    #[cold]
    fn spread_nan<T: Real>(&self, mut operands: Pair<T>, out: &mut Panel<T>) -> Result<()> {
        for value in operands.iter_mut().flat_map(Panel::values_mut) {
            *value = if value.is_nan() { *value } else { T::zero() };
        }
        let marks = self.fold(Sum(Arithmetic), &operands)?;
        for (value, &mark) in out.values_mut().iter_mut().zip(marks.values()) {
            *value = if mark.is_nan() { mark } else { *value };
        }
        Ok(())
    }

    /// Adds the gradients for the cotangents `g`.
    pub fn add_gradients<T: Real>(
        &self,
        ring: Ring,
        operands: &Pair<T>,
        g: &Panel<T>,
        sums: &mut Sums<T>,
    ) -> Result<()> {
        let winners = match ring {
            Ring::Real => return self.add_real_gradients::<T, false>(operands, g, sums),
            Ring::Log => return log::add_gradients(self, operands, g, sums),
            Ring::MaxPlus => self.fold(Winner(MaxPlus), operands)?,
            Ring::MinPlus => self.fold(Winner(MinPlus), operands)?,
        };
        let terms = self.terms(operands);
        for (sum, walk) in sums.iter_mut().zip([terms.own, terms.shared]) {
            let Some(sum) = sum.as_mut().map(Panel::values_mut) else { continue };
            for line in 0..self.lines {
                for (x, (winner, &g)) in winners.line(line).iter().zip(g.line(line)).enumerate() {
                    if let Ok(step) = usize::try_from(winner.to_index()) {
                        sum[walk.index(line, step, x)] += g;
                    }
                }
            }
        }
        Ok(())
    }

    /// Adds the gradients of a real product, each times its own operand if `SCALED`.
    pub fn add_real_gradients<T: Real, const SCALED: bool>(
        &self,
        operands: &Pair<T>,
        g: &Panel<T>,
        sums: &mut Sums<T>,
    ) -> Result<()> {
        let owned = self.owned_from..self.width;
        for (operand, sum) in sums.iter_mut().enumerate() {
            let Some(sum) = sum else { continue };
            let (terms, means) =
                (self.gradient_terms(operand, operands, g), (self.level, self.threads));
            let part = terms.fold(means, Sum(Arithmetic), sum.lines(), owned.len())?;
            dispatch!(self.level, |isa| {
                for line in 0..part.lines() {
                    simd::update(
                        isa,
                        [part.line(line), &operands[operand].line(line)[owned.clone()]],
                        &mut sum.line_mut(line)[owned.clone()],
                        #[inline(always)]
                        |sum, [part, own]| if SCALED { part.mul_add(own, sum) } else { sum + part },
                    );
                }
            });
        }
        Ok(())
    }
}

#[inline(always)]
fn has_nan<T: Real, S: Isa>(isa: S, panel: &Panel<T>) -> bool {
    let mut found = Mask::none(isa);
    for line in 0..panel.lines() {
        for values in panel.line(line).chunks_exact(Vector::<T, S>::LANES) {
            found = found | Vector::load(isa, values).is_nan();
        }
    }
    found.any()
}
