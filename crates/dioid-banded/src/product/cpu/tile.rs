//! One tile of a product: which entries of its panels meet, in each pass.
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

use dioid_cpu::contract::Arithmetic;
use dioid_cpu::dispatch;
use dioid_cpu::memory::Result;
use dioid_cpu::parallel::Threads;
use dioid_cpu::simd::{self, Level, Real};

use super::kernel::{self, FactorView, Fold, PanelIndex, PanelTerms, SumFold};
use super::panel::LinePanel;
use crate::product::plan::{BAND, OTHER, ProductForm};

/// The operands of one tile, in the order of [`OTHER`] and [`BAND`].
pub type PanelPair<T> = [LinePanel<T>; 2];

/// The gradients that are wanted, each shaped as its operand's panel. They are added to.
pub type PanelGradients<T> = [Option<LinePanel<T>>; 2];

/// The shape of a tile, and the SIMD level and threads that compute it.
#[derive(Clone, Copy)]
pub struct BandTile {
    pub level: Level,
    pub threads: Threads,
    pub form: ProductForm,
    /// The columns of the panel of results.
    pub width: usize,
    /// In the backward pass, the columns before this one only serve those after it. Their
    /// gradients are left incomplete, and belong to another tile.
    pub owned_from: usize,
}

impl BandTile {
    /// 1 if a step leads to the next diagonal of the other operand, else 0.
    fn skew(&self) -> isize {
        matches!(self.form, ProductForm::Banded(_)).into()
    }

    /// The terms of the results: the table above.
    pub fn terms<'a, T: Real>(&self, [other, band]: &'a PanelPair<T>) -> PanelTerms<'a, T> {
        let (last, skew) = (band.lines as isize - 1, self.skew());
        let own = FactorView::new(other, |u, t| PanelIndex { line: u - skew * t, column: t });
        let shared = FactorView::new(band, |_, t| match self.form {
            ProductForm::DenseColumns(_) => PanelIndex { line: last - t, column: t },
            _ => PanelIndex { line: t, column: 0 },
        });
        let window = (skew == 1).then(|| 1 - other.lines as isize..1);
        PanelTerms { own, shared, steps: band.lines, window, slide_lines: -skew, slide_steps: -1 }
    }

    /// The terms of an operand's real gradient, in its owned columns: the table above, solved for
    /// that operand's line and column.
    fn gradient_terms<'a, T: Real>(
        &self,
        operand: usize,
        [other, band]: &'a PanelPair<T>,
        g: &'a LinePanel<T>,
    ) -> PanelTerms<'a, T> {
        let (x, last, skew) = (self.owned_from as isize, band.lines as isize - 1, self.skew());
        let band_is_left = matches!(self.form, ProductForm::DenseColumns(_));
        if operand == OTHER {
            // Line `v` of the other operand meets each step `t` of the band.
            let own = FactorView::new(g, |v, t| PanelIndex { line: v + skew * t, column: x - t });
            let shared = FactorView::new(band, |_, t| match band_is_left {
                true => PanelIndex { line: last - t, column: x },
                false => PanelIndex { line: t, column: x - t },
            });
            let (steps, window) = (band.lines, None);
            return PanelTerms { own, shared, steps, window, slide_lines: -skew, slide_steps: 1 };
        }
        // Line `t` of the band meets each line `u` of the results, so those are the steps.
        let own = match band_is_left {
            true => FactorView::new(g, |t, u| PanelIndex { line: u, column: x - last + t }),
            false => {
                FactorView::new(other, |t, u| PanelIndex { line: u - skew * t, column: x + t })
            }
        };
        let shared = if band_is_left { other } else { g };
        let shared = FactorView::new(shared, |_, u| PanelIndex { line: u, column: x });
        let window = (skew == 1).then_some(0..other.lines as isize);
        PanelTerms { own, shared, steps: g.lines, window, slide_lines: -1, slide_steps: -skew }
    }

    /// One value for each result.
    pub fn fold<T: Real>(
        &self,
        fold: impl Fold<T>,
        operands: &PanelPair<T>,
    ) -> Result<LinePanel<T>> {
        let lines = operands[OTHER].lines + self.skew() as usize * (operands[BAND].lines - 1);
        kernel::fold(self.level, self.threads, &self.terms(operands), fold, lines, self.width)
    }

    /// Adds the gradients of a real product, each times its own operand if `SCALED`.
    pub fn add_real_gradients<T: Real, const SCALED: bool>(
        &self,
        operands: &PanelPair<T>,
        g: &LinePanel<T>,
        sums: &mut PanelGradients<T>,
    ) -> Result<()> {
        let (Self { level, threads, .. }, owned) = (*self, self.owned_from..self.width);
        for (operand, sum) in sums.iter_mut().enumerate() {
            let Some(sum) = sum else { continue };
            let (terms, lines) = (self.gradient_terms(operand, operands, g), sum.lines);
            let part =
                kernel::fold(level, threads, &terms, SumFold(Arithmetic), lines, owned.len())?;
            dispatch!(level, |isa| {
                for line in 0..lines {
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
