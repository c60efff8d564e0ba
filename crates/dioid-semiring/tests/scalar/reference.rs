//! Products term by term, with the error that each result may have.

use dioid_semiring::{DType, Semiring, Tensor};
use testkit::values;

pub const INF: f64 = f64::INFINITY;
pub const NAN: f64 = f64::NAN;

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

/// A number, and how far a result may lie from it before its last rounding.
#[derive(Clone, Copy, Debug, Default)]
pub struct Near {
    pub value: f64,
    pub error: f64,
}

impl Near {
    fn add(&mut self, value: f64, error: f64) {
        self.value += value;
        self.error += error;
    }
}

pub struct Reference {
    ring: Ring,
    double: bool,
    operands: [Vec<f64>; 2],
    /// For each output, where its row of `a` and its column of `b` start.
    starts: Vec<[usize; 2]>,
    depth: usize,
    cols: usize,
    pub shape: Vec<usize>,
    pub y: Vec<Near>,
    pub argmax: Vec<i64>,
}

impl Reference {
    pub fn new(ring: Ring, a: &Tensor, b: &Tensor) -> Self {
        let rank = a.rank().max(b.rank());
        let padded = |x: &Tensor| [&vec![1; rank - x.rank()], x.shape()].concat();
        let (left, right) = (padded(a), padded(b));
        let [m, k, n] = [left[rank - 2], left[rank - 1], right[rank - 1]];
        let (mut shape, mut items) = (vec![], vec![[0, 0]]);
        for (&x, &y) in left[..rank - 2].iter().zip(&right) {
            let size = if x == 1 { y } else { x };
            let along = |[a, b]: [usize; 2]| (0..size).map(move |i| [a * x + i % x, b * y + i % y]);
            items = items.into_iter().flat_map(along).collect();
            shape.push(size);
        }
        shape.extend([m, n]);
        let outputs = |[a, b]: [usize; 2]| {
            (0..m * n).map(move |at| [(a * m + at / n) * k, b * k * n + at % n])
        };
        let mut this = Self {
            ring,
            double: a.dtype() == DType::F64,
            operands: [values(a), values(b)],
            starts: items.into_iter().flat_map(outputs).collect(),
            depth: k,
            cols: n,
            shape,
            y: vec![],
            argmax: vec![],
        };
        (this.y, this.argmax) = (0..this.starts.len()).map(|at| this.sum(&this.terms(at))).unzip();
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

    fn places(&self, output: usize, p: usize) -> [usize; 2] {
        let [a, b] = self.starts[output];
        [a + p, b + p * self.cols]
    }

    fn factors(&self, output: usize, p: usize) -> [f64; 2] {
        let [a, b] = self.places(output, p);
        [self.operands[0][a], self.operands[1][b]]
    }

    fn terms(&self, output: usize) -> Vec<f64> {
        let factors = (0..self.depth).map(|p| self.factors(output, p));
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
                for (side, place) in self.places(at, p).into_iter().enumerate() {
                    let share = g * shares[side];
                    gradients[side][place].add(share, g.abs() * error + self.rounding(share));
                }
            };
            match self.ring {
                Real => (0..self.depth).for_each(|p| {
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
