//! From a chart's total down to the parts of one structure.

use dioid_cpu::memory::{self, Result};
use dioid_cpu::simd::Real;
use dioid_tensor::internal::uniform_at;

use super::chart::Chart;
use super::circuit::{Circuit, Leaves, Operands, Part, Rule};
use super::kernel::{MAX, headroom};

/// An evaluated circuit, with what it takes to tell quickly where a cell comes from.
pub struct Map<'a, T, const P: usize> {
    pub circuit: &'a Circuit,
    /// The chart's first plane and, unless that has best scores, its second.
    pub exponents: &'a [T],
    mantissas: &'a [T],
    /// For each vector of cells, the first run of leaves or the first rule that ends after its start.
    owners: Vec<usize>,
    /// The log of a vector's cells.
    shift: u32,
}

impl<'a, T: Real, const P: usize> Map<'a, T, P> {
    pub fn new(chart: &'a Chart<T, P>, circuit: &'a Circuit) -> Result<Self> {
        let (lanes, shift) = (chart.lanes(), chart.lanes().ilog2());
        let mut owners = memory::with_capacity(circuit.size.div_ceil(lanes))?;
        let mut cover = |owner, end: usize| owners.resize(end.div_ceil(lanes), owner);
        circuit.leaves.iter().enumerate().for_each(|(owner, (at, run))| cover(owner, at + run.len));
        cover(circuit.leaves.len(), circuit.leaf_count);
        circuit.rules.iter().enumerate().for_each(|(owner, rule)| cover(owner, rule.cells.end));
        let mantissas = chart.plane(usize::from(P != MAX));
        Ok(Self { circuit, exponents: chart.plane(0), mantissas, owners, shift })
    }

    /// The rule that sets a cell, and the cell's lane in it.
    #[inline(always)]
    pub fn rule_of(&self, cell: usize) -> Option<(&'a Rule, usize)> {
        let owner = self.owners.get(cell >> self.shift).filter(|_| cell >= self.circuit.leaf_count);
        let rule = self.circuit.rules.get(*owner?).filter(|rule| rule.cells.contains(&cell))?;
        Some((rule, cell - rule.cells.start))
    }

    /// The score that a leaf holds, if any.
    #[inline(always)]
    pub fn part_of(&self, cell: usize) -> Option<Part> {
        let runs = self.circuit.leaves.get(*self.owners.get(cell >> self.shift)?..)?;
        let &(at, Leaves { first, stride, .. }) =
            runs.iter().find(|(at, run)| cell < at + run.len)?;
        let lane = cell.checked_sub(at)?;
        let offset = match stride {
            Some(stride) => first.offset.wrapping_add_signed(lane as isize * stride),
            None => self.circuit.picks[first.offset + lane],
        };
        Some(Part { offset, ..first })
    }

    #[inline(always)]
    fn exponent(&self, (left, right): Operands) -> T {
        right.map_or(self.exponents[left], |right| self.exponents[left] + self.exponents[right])
    }

    /// The first term of a rule's lane with the highest exponent, unless all are -inf or NaN.
    #[inline(always)]
    pub fn best_term(&self, rule: &Rule, lane: usize) -> Option<Operands> {
        let (mut top, mut best, mut count) = (T::neg_infinity(), usize::MAX, 0);
        self.circuit.for_terms(rule, lane, |term| {
            let exponent = self.exponent(term);
            best = std::hint::select_unpredictable(exponent > top, count, best);
            (top, count) = (if exponent > top { exponent } else { top }, count + 1);
        });
        self.circuit.term(rule, lane, best)
    }

    /// The term at which the running sum of the weights passes `share` of them all.
    #[inline(always)]
    fn term_at(&self, rule: &Rule, lane: usize, share: f64, sums: &mut [f64]) -> Option<Operands> {
        let (mut top, mut sum, mut count) = (T::neg_infinity(), 0.0, 0);
        self.circuit.for_terms(rule, lane, |term| {
            let exponent = self.exponent(term);
            top = if exponent > top { exponent } else { top };
        });
        self.circuit.for_terms(rule, lane, |term @ (left, right)| {
            let power = 2.0 * (self.exponent(term) - top).as_f64();
            if power > f64::from(-headroom::<T>()) {
                let mantissa = self.mantissas[left];
                let mantissa = right.map_or(mantissa, |right| mantissa * self.mantissas[right]);
                sum += mantissa.as_f64() * f64::power_of_two(power as i32);
            }
            (sums[count], count) = (sum, count + 1);
        });
        // A share is below 1, so the product rounds to less than the last sum.
        let passed = sums[..count].iter().filter(|&&before| before <= share * sum).count();
        self.circuit.term(rule, lane, passed)
    }
}

/// What the walks through one circuit work in.
pub struct Trail {
    /// The parts that the last walk met: those of a cell, then those of the cells under it.
    pub parts: Vec<Part>,
    pending: Vec<usize>,
    sums: Vec<f64>,
}

impl Trail {
    pub fn new(circuit: &Circuit) -> Result<Self> {
        Ok(Self {
            parts: Vec::new(),
            pending: Vec::new(),
            sums: memory::zeroed(circuit.most_terms)?,
        })
    }
}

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

    pub fn through<T: Real, const P: usize>(&mut self, map: &Map<'_, T, P>, trail: &mut Trail) {
        let (circuit, Trail { parts, pending, sums }) = (map.circuit, trail);
        parts.clear();
        pending.push(circuit.exit.start + self.lane);
        while let Some(cell) = pending.pop() {
            if cell < circuit.leaf_count {
                parts.extend(map.part_of(cell));
            } else if let Some((rule, lane)) = map.rule_of(cell) {
                let chosen = if P == MAX || circuit.term(rule, lane, 1).is_none() {
                    map.best_term(rule, lane)
                } else {
                    self.draws += 1;
                    map.term_at(rule, lane, uniform_at(self.key, self.draws - 1), sums)
                };
                if let Some((left, right)) = chosen {
                    pending.push(left);
                    pending.extend(right);
                }
                pending.extend(rule.factor.map(|factor| factor.at(0, lane)));
            } else if circuit.entry.contains(&cell) {
                self.lane = cell - circuit.entry.start;
            }
        }
    }
}
