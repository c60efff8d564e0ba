//! How wrong a multiplier is.

use dioid_tensor::Result;

use crate::multiplier::{Kind, Multiplier, significands};
use crate::table8::Table8;

/// Statistics of `E`, the approximate product less the exact one, over all pairs of operands.
///
/// Shares are from 0 to 1, not percentages. EvoApprox's names are in brackets.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Metrics {
    /// The share of pairs with `E != 0` (EP).
    pub error_rate: f64,
    /// The mean of `|E|` (MAE).
    pub med: f64,
    /// The largest `|E|` (WCE).
    pub wce: f64,
    /// The mean of `|E / exact|`, over the pairs whose exact product is not 0 (MRE).
    pub mred: f64,
    /// The largest such ratio (WCRE).
    pub wcre: f64,
    /// The mean of `E`.
    pub bias: f64,
    /// The mean of `E²` (MSE).
    pub mse: f64,
}

impl Metrics {
    /// From each pair's approximate and exact product.
    fn of(pairs: impl Iterator<Item = [f64; 2]>) -> Self {
        let [mut count, mut wrong, mut nonzero] = [0.0; 3];
        let [mut sum, mut sizes, mut squares, mut ratios, mut wce, mut wcre] = [0.0f64; 6];
        for [approximate, exact] in pairs {
            let error = approximate - exact;
            count += 1.0;
            wrong += f64::from(error != 0.0);
            sum += error;
            sizes += error.abs();
            squares += error * error;
            wce = wce.max(error.abs());
            if exact != 0.0 {
                nonzero += 1.0;
                ratios += (error / exact).abs();
                wcre = wcre.max((error / exact).abs());
            }
        }
        let [error_rate, med, bias, mse] = [wrong, sizes, sum, squares].map(|sum| sum / count);
        Self { error_rate, med, wce, mred: ratios / nonzero, wcre, bias, mse }
    }
}

impl Multiplier {
    /// The errors over all pairs of significands, so without that of chopping the operands. Those of a
    /// quantised multiplier are its [circuit's](Table8::metrics).
    ///
    /// ```
    /// // Mitchell's multiplier is worst at 1.5 × 1.5, where it is a ninth too low.
    /// assert_eq!(dioid_approx::Multiplier::mitchell(8)?.metrics()?.wcre, 1.0 / 9.0);
    /// # Ok::<(), dioid_approx::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `frac_bits` is above 12.
    pub fn metrics(&self) -> Result<Metrics> {
        if let Kind::Quantised { table, .. } = self.kind() {
            return Ok(table.metrics());
        }
        let (side, entries) = self.entries("Multiplier::metrics")?;
        let all = significands(side.ilog2() + 1);
        let exact = all.iter().flat_map(|&x| all.iter().map(move |&w| f64::from(x) * f64::from(w)));
        Ok(Metrics::of(entries.iter().zip(exact).map(|(&entry, exact)| [entry.into(), exact])))
    }
}

impl Table8 {
    /// The errors over all 65536 pairs.
    ///
    /// ```
    /// # use dioid_approx::Table8;
    /// // Three products in four are even, and come out 1 too high.
    /// let odd = Table8::unsigned(|x, w| (u16::from(x) * u16::from(w)) | 1).metrics();
    /// assert_eq!((odd.error_rate, odd.wce), (0.75, 1.0));
    /// ```
    pub fn metrics(&self) -> Metrics {
        let value = |byte: usize| match self.is_signed() {
            true => f64::from(byte as i8),
            false => f64::from(byte as u8),
        };
        Metrics::of((0..1 << 16).map(|at| [self.entry(at).into(), value(at >> 8) * value(at)]))
    }
}
