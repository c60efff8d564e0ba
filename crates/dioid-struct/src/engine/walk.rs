//! From a chart's total down to the parts of one structure.

use dioid_cpu::simd::Real;
use dioid_tensor::internal::uniform_at;

use super::chart::Chart;
use super::circuit::{Circuit, Operands, Part};
use super::kernel::{MAX, headroom};

/// One structure, which is found piece by piece, last to first.
///
/// In a chart of best scores it takes the first best term of each cell. In one of weights it draws a
/// term in proportion to its weight.
pub struct Walk {
    /// The cell of the next circuit's exit at which it goes on.
    lane: usize,
    key: i64,
    draws: usize,
}

impl Walk {
    pub fn new(key: i64) -> Self {
        Self { lane: 0, key, draws: 0 }
    }

    /// Adds the parts in one circuit to `parts`: those of a cell, then those of the cells under it.
    pub fn through<T: Real, const P: usize>(
        &mut self,
        chart: &Chart<T, P>,
        circuit: &Circuit,
        parts: &mut Vec<Part>,
    ) {
        let mut pending = vec![circuit.exit.start + self.lane];
        while let Some(cell) = pending.pop() {
            if let Some((rule, lane)) = circuit.rule_of(cell) {
                let terms = circuit.operands(rule, lane);
                let best = first_best(terms.clone(), |term| exponent_of(chart, term));
                let chosen = if P == MAX {
                    best
                } else {
                    best.and_then(|best| self.draw(chart, terms, best))
                };
                pending.extend(
                    chosen.into_iter().flat_map(|(left, right)| [Some(left), right]).flatten(),
                );
                pending.extend(rule.factor.map(|factor| factor.at(0, lane)));
            } else if circuit.entry.contains(&cell) {
                self.lane = cell - circuit.entry.start;
            } else {
                parts.extend(circuit.part_of(cell));
            }
        }
    }

    fn draw<T: Real, const P: usize>(
        &mut self,
        chart: &Chart<T, P>,
        terms: impl Iterator<Item = Operands> + Clone,
        best: Operands,
    ) -> Option<Operands> {
        if terms.clone().nth(1).is_none() {
            return Some(best);
        }
        let (top, mantissas) = (exponent_of(chart, best), chart.plane(1));
        let weight = |term @ (left, right): Operands| {
            let power = 2.0 * (exponent_of(chart, term) - top).as_f64();
            let mantissa =
                right.map_or(mantissas[left], |right| mantissas[left] * mantissas[right]);
            let counts = power > f64::from(-headroom::<T>());
            if counts { mantissa.as_f64() * f64::power_of_two(power as i32) } else { 0.0 }
        };
        let mut left = uniform_at(self.key, self.draws) * terms.clone().map(weight).sum::<f64>();
        self.draws += 1;
        let mut terms = terms;
        let drawn = terms.find(|&term| {
            left -= weight(term);
            left < 0.0
        });
        drawn.or(Some(best))
    }
}

pub fn exponent_of<T: Real, const P: usize>(chart: &Chart<T, P>, (left, right): Operands) -> T {
    let exponents = chart.plane(0);
    right.map_or(exponents[left], |right| exponents[left] + exponents[right])
}

/// The first item with the highest score, unless all are -inf or NaN.
pub fn first_best<A: Copy, T: Real>(
    items: impl Iterator<Item = A>,
    score: impl Fn(A) -> T,
) -> Option<A> {
    let better = |best: (Option<A>, T), item| match score(item) {
        score if score > best.1 => (Some(item), score),
        _ => best,
    };
    items.fold((None, T::neg_infinity()), better).0
}
