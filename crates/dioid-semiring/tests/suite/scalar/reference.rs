//! Products term by term, with the error that each result may have.

use dioid_semiring::{DType, Semiring, Tensor};
use testkit::values;

pub use crate::common::{INF, NAN};
use crate::common::{Layout, Near};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ring {
    Real,
    Log,
    MaxPlus,
    MinPlus,
    MaxTimes,
    MaxMin,
    Boolean,
}
use Ring::*;

pub const ALL: [Ring; 7] = [Real, Log, MaxPlus, MinPlus, MaxTimes, MaxMin, Boolean];
pub const ON_FLOATS: [Ring; 6] = [Real, Log, MaxPlus, MinPlus, MaxTimes, MaxMin];
pub const SELECTIVE: [Ring; 4] = [MaxPlus, MinPlus, MaxTimes, MaxMin];

impl Ring {
    pub fn semiring(self) -> Semiring {
        match self {
            Real => Semiring::REAL,
            Log => Semiring::LOG,
            MaxPlus => Semiring::MAX_PLUS,
            MinPlus => Semiring::MIN_PLUS,
            MaxTimes => Semiring::MAX_TIMES,
            MaxMin => Semiring::MAX_MIN,
            Boolean => Semiring::BOOLEAN,
        }
    }

    pub fn zero(self) -> f64 {
        match self {
            Real | MaxTimes | Boolean => 0.0,
            Log | MaxPlus | MaxMin => -INF,
            MinPlus => INF,
        }
    }

    pub fn one(self) -> f64 {
        match self {
            Real | MaxTimes | Boolean => 1.0,
            Log | MaxPlus | MinPlus => 0.0,
            MaxMin => INF,
        }
    }

    /// `dtype`, or bool for the boolean semiring.
    pub fn dtype(self, dtype: DType) -> DType {
        if self == Boolean { DType::Bool } else { dtype }
    }

    /// Whether an output of this value passes no gradient.
    pub fn is_dead(self, y: f64) -> bool {
        self != Real && (!y.is_finite() || y == self.zero())
    }

    /// `a ⊗ b`, rounded to the working precision where terms are compared or overflow.
    fn term(self, a: f64, b: f64, double: bool) -> f64 {
        let exact = match self {
            Real => return a * b,
            _ if a.is_nan() || b.is_nan() => NAN,
            _ if a == self.zero() || b == self.zero() => self.zero(),
            Log | MaxPlus | MinPlus => a + b,
            MaxTimes => a * b,
            MaxMin | Boolean => a.min(b),
        };
        let rounded = if double { exact } else { f64::from(exact as f32) };
        if self == Log && rounded.is_finite() { exact } else { rounded }
    }
}

pub struct Reference {
    ring: Ring,
    double: bool,
    operands: [Vec<f64>; 2],
    pub layout: Layout,
    pub y: Vec<Near>,
    pub argmax: Vec<i64>,
}

impl Reference {
    pub fn new(ring: Ring, a: &Tensor, b: &Tensor) -> Self {
        let mut this = Self {
            ring,
            double: a.dtype() == DType::F64,
            operands: [values(a), values(b)],
            layout: Layout::new(a.shape(), b.shape()),
            y: vec![],
            argmax: vec![],
        };
        (this.y, this.argmax) =
            (0..this.layout.outputs()).map(|at| this.sum(&this.terms(at))).unzip();
        this
    }

    /// Whether the gradients are specified.
    pub fn has_gradients(&self) -> bool {
        let nan = self.operands.iter().flatten().any(|x| x.is_nan());
        self.ring == Real || (self.ring != Boolean && !nan)
    }

    fn epsilon(&self) -> f64 {
        if self.double { f64::EPSILON } else { f32::EPSILON.into() }
    }

    /// The error allowed to `log`, on values and weights.
    fn log_tolerance(&self) -> f64 {
        if self.double { 2e-13 } else { 2e-5 }
    }

    /// The error that a summand may bring to a real sum.
    fn rounding(&self, summand: f64) -> f64 {
        32.0 * self.epsilon() * summand.abs()
    }

    fn factors(&self, output: usize, p: usize) -> [f64; 2] {
        let [a, b] = self.layout.places(output, p);
        [self.operands[0][a], self.operands[1][b]]
    }

    fn terms(&self, output: usize) -> Vec<f64> {
        let factors = (0..self.layout.depth).map(|p| self.factors(output, p));
        factors.map(|[a, b]| self.ring.term(a, b, self.double)).collect()
    }

    fn sum(&self, terms: &[f64]) -> (Near, i64) {
        let (zero, mut y) = (self.ring.zero(), Near::default());
        if self.ring == Real {
            terms.iter().for_each(|&term| y.add(term, self.rounding(term)));
            return (y, -1);
        }
        let pick = if self.ring == MinPlus { f64::min } else { f64::max };
        let nan = terms.iter().any(|term| term.is_nan());
        y.value = if nan { NAN } else { terms.iter().copied().fold(zero, pick) };
        if self.ring == Log && y.value.is_finite() {
            y.value += shifted_sum(terms).1.ln();
            y.error = self.log_tolerance() * y.value.abs().max(1.0);
        }
        let winner = terms.iter().position(|&term| term == y.value && term != zero);
        (y, winner.map_or(-1, |p| p as i64))
    }

    /// The gradients of both operands for the cotangent `g`.
    pub fn gradients(&self, g: &[f64]) -> [Vec<Near>; 2] {
        let mut gradients = self.operands.each_ref().map(|x| vec![Near::default(); x.len()]);
        for (at, &g) in g.iter().enumerate().filter(|&(at, _)| !self.ring.is_dead(self.y[at].value))
        {
            let mut pass = |p: usize, shares: [f64; 2], error: f64| {
                for (side, place) in self.layout.places(at, p).into_iter().enumerate() {
                    let share = g * shares[side];
                    gradients[side][place].add(share, g.abs() * error + self.rounding(share));
                }
            };
            match self.ring {
                Real => (0..self.layout.depth).for_each(|p| {
                    let [a, b] = self.factors(at, p);
                    pass(p, [b, a], 0.0);
                }),
                Log => {
                    let terms = self.terms(at);
                    let (top, sum) = shifted_sum(&terms);
                    // Rounding two terms moves their difference, and so a weight's logarithm.
                    let moved = 2.0 * self.epsilon() * top.abs();
                    for (p, term) in terms.into_iter().enumerate().filter(|&(_, t)| t > -INF) {
                        let weight = (term - top).exp() / sum;
                        let most = ((term - top + moved).exp() / sum).min(1.0);
                        let least = weight * (-moved).exp();
                        pass(p, [weight; 2], self.log_tolerance() + most - least);
                    }
                }
                ring => {
                    let winner = self.argmax[at] as usize;
                    let shares = match (ring, self.factors(at, winner)) {
                        (MaxTimes, [a, b]) => [b, a],
                        (MaxMin, [a, b]) => [f64::from(a <= b), f64::from(a > b)],
                        _ => [1.0; 2],
                    };
                    pass(winner, shares, 0.0);
                }
            }
        }
        gradients
    }
}

/// The largest term, and the sum of the exponentials of the terms less that one.
fn shifted_sum(terms: &[f64]) -> (f64, f64) {
    let top = terms.iter().copied().fold(-INF, f64::max);
    (top, terms.iter().map(|term| (term - top).exp()).sum())
}
