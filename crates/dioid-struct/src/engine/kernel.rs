//! The engine's numbers, and the SIMD code of one rule.
//!
//! A value has up to three *planes*, and their number `P` chooses the semiring:
//!
//! | `P` | Planes | Meaning |
//! | --- | --- | --- |
//! | [`MAX`] | exponent | the best score |
//! | [`SUM`] | and mantissa | the weight `4^exponent · mantissa` |
//! | [`MEAN`] | and mean | the weight, and the mean cost of the structures behind it |
//!
//! With the exponent in a float of its own, no weight overflows or underflows, a term needs neither
//! `exp` nor `ln`, and precision does not fall as scores add up. Exponents are multiples of ½; the
//! base 4 keeps that of the lowest finite score finite. Zero has the exponent -inf.
//!
//! The way back carries *flows*: the probability that a structure uses a cell and, with [`MEAN`], the
//! covariance of that use with the cost. A rule shares its cells' flows among its terms.

use dioid_cpu::simd::{Isa, Mask, Real, Vector};

use super::circuit::{Circuit, Operand, Rule, Terms};

pub const MAX: usize = 1;
pub const SUM: usize = 2;
pub const MEAN: usize = 3;

/// The most vectors of a rule that run side by side.
pub const BLOCK: usize = 3;

/// Flows are scaled by 2 to this power. Flows and weights that are smaller than its inverse count as
/// 0, so that no product is subnormal.
pub fn headroom<T: Real>() -> i32 {
    T::MAX_EXPONENT * 4 / 5
}

/// The least flow that counts, with its scale.
#[inline(always)]
pub fn least_flow<T: Real>() -> T {
    T::power_of_two(headroom::<T>() + 4 - T::MAX_EXPONENT)
}

/// A chart's exponents, mantissas and means. Those that its semiring lacks are empty.
pub type Planes<'a, T> = [&'a mut [T]; 3];

/// One step of a formula for each of `V` vectors.
macro_rules! each {
    ($any:expr, $v:ident => $step:expr) => {{
        let mut results = [$any; V];
        for $v in 0..V {
            results[$v] = $step;
        }
        results
    }};
}

/// Runs `$body` for each term, as `$terms` and its index among them.
macro_rules! for_terms {
    ($all:expr, |$terms:ident, $index:ident| $body:block) => {
        for $terms in $all {
            for $index in 0..$terms.count $body
        }
    };
}

/// Covers a rule's lanes with blocks of nearly equal size, and runs `$method` on each.
macro_rules! by_blocks {
    ($isa:expr, $rule:expr, $method:ident($($argument:expr),*)) => {{
        let most = if S::REGISTERS >= 32 { BLOCK } else { 2 };
        let (lanes, mut lane) = (Vector::<T, S>::LANES, 0);
        while lane < $rule.cells.len() {
            let left = ($rule.cells.len() - lane).div_ceil(lanes);
            let vectors = if left == most + 1 { 2 } else { left.min(most) };
            match vectors {
                3 if const { S::REGISTERS >= 32 } => Block::<S, 3> { isa: $isa, lane }.$method::<T, P>($($argument),*),
                2 => Block::<S, 2> { isa: $isa, lane }.$method::<T, P>($($argument),*),
                _ => Block::<S, 1> { isa: $isa, lane }.$method::<T, P>($($argument),*),
            }
            lane += vectors * lanes;
        }
    }};
}

/// Runs every rule.
#[inline(always)]
pub fn forward<T: Real, S: Isa, const P: usize>(
    isa: S,
    circuit: &Circuit,
    mut values: Planes<'_, T>,
) {
    for rule in &circuit.rules {
        by_blocks!(isa, rule, forward(rule, circuit.terms(rule), &mut values));
    }
}

/// Passes `flows` back through every rule. `room` holds a block of vectors for each term of a rule.
#[inline(always)]
pub fn backward<T: Real, S: Isa, const P: usize>(
    isa: S,
    circuit: &Circuit,
    values: Planes<'_, T>,
    mut flows: [&mut [T]; 2],
    room: &mut [T],
) {
    for rule in circuit.rules.iter().rev() {
        by_blocks!(isa, rule, backward(rule, circuit.terms(rule), &values, &mut flows, room));
    }
}

/// `V` vectors of a rule's lanes, from `lane` on.
#[derive(Clone, Copy)]
struct Block<S, const V: usize> {
    isa: S,
    lane: usize,
}

type Vectors<T, S, const V: usize> = [Vector<T, S>; V];

/// The sum of a rule's terms: `4^top · weight`, with a mean cost.
struct Sum<T: Real, S: Isa, const V: usize> {
    top: Vectors<T, S, V>,
    weight: Vectors<T, S, V>,
    mean: Vectors<T, S, V>,
}

impl<S: Isa, const V: usize> Block<S, V> {
    #[inline(always)]
    fn load<T: Real>(self, plane: &[T], at: usize) -> Vectors<T, S, V> {
        let lanes = Vector::<T, S>::LANES;
        let cells = &plane[at..at + V * lanes];
        each!(Vector::of(self.isa, 0.0), v => Vector::load(self.isa, &cells[v * lanes..][..lanes]))
    }

    #[inline(always)]
    fn store<T: Real>(self, plane: &mut [T], at: usize, vectors: Vectors<T, S, V>) {
        let lanes = Vector::<T, S>::LANES;
        let cells = &mut plane[at..at + V * lanes];
        for v in 0..V {
            vectors[v].store(&mut cells[v * lanes..][..lanes]);
        }
    }

    #[inline(always)]
    fn read<T: Real>(self, plane: &[T], operand: Operand, term: usize) -> Vectors<T, S, V> {
        let at = operand.at(term, self.lane);
        if operand.is_shared {
            [Vector::splat(self.isa, plane[at]); V]
        } else {
            self.load(plane, at)
        }
    }

    /// One plane of a term. Mantissas are `MULTIPLIED`, and the other planes added.
    #[inline(always)]
    fn term<T: Real, const MULTIPLIED: bool>(
        self,
        plane: &[T],
        terms: &Terms,
        term: usize,
    ) -> Vectors<T, S, V> {
        let left = self.read(plane, terms.left, term);
        let Some(right) = terms.right else { return left };
        let right = self.load(plane, right.at(term, 0) + self.lane);
        each!(left[0], v => if MULTIPLIED { left[v] * right[v] } else { left[v] + right[v] })
    }

    /// Adds to an operand's flows.
    #[inline(always)]
    fn add<T: Real>(
        self,
        plane: &mut [T],
        operand: Operand,
        term: usize,
        shares: Vectors<T, S, V>,
    ) {
        let at = operand.at(term, self.lane);
        if operand.is_shared {
            let mut sum = shares[0];
            for v in 1..V {
                sum = sum + shares[v];
            }
            plane[at] += sum.reduce_sum();
        } else {
            let old = self.load(plane, at);
            self.store(plane, at, each!(old[0], v => old[v] + shares[v]));
        }
    }

    #[inline(always)]
    fn add_to_term<T: Real>(
        self,
        plane: &mut [T],
        terms: &Terms,
        term: usize,
        shares: Vectors<T, S, V>,
    ) {
        self.add(plane, terms.left, term, shares);
        if let Some(right) = terms.right {
            self.add(plane, right, term, shares);
        }
    }

    /// With `KEEP`, it leaves each term's weight in `room`.
    #[inline(always)]
    fn sum<T: Real, const P: usize, const KEEP: bool>(
        self,
        all: &[Terms],
        [exponents, mantissas, means]: &Planes<'_, T>,
        room: &mut [T],
    ) -> Sum<T, S, V> {
        let zero = Vector::of(self.isa, 0.0);
        let mut top = [Vector::splat(self.isa, T::neg_infinity()); V];
        let (mut weight, mut cost, mut kept) = ([zero; V], [zero; V], 0);
        for_terms!(all, |terms, term| {
            let exponent = self.term::<T, false>(exponents, terms, term);
            top = each!(zero, v => top[v].max(exponent[v]));
        });
        if P == MAX {
            return Sum { top, weight, mean: cost };
        }
        for_terms!(all, |terms, term| {
            let exponent = self.term::<T, false>(exponents, terms, term);
            let mantissa = self.term::<T, true>(mantissas, terms, term);
            let scale = each!(zero, v => power_of_four(exponent[v] - top[v]));
            weight = each!(zero, v => mantissa[v].mul_add(scale[v], weight[v]));
            let own = each!(zero, v => mantissa[v] * scale[v]);
            if KEEP {
                self.store(room, kept, own);
                kept += V * Vector::<T, S>::LANES;
            }
            if P == MEAN {
                // The mean of a term without weight may have overflowed.
                let mean = self.term::<T, false>(means, terms, term);
                cost = each!(zero, v => own[v].mul_add(own[v].gt(zero).keep(mean[v]), cost[v]));
            }
        });
        let mean = each!(zero, v => weight[v].gt(zero).keep(cost[v] / weight[v]));
        Sum { top, weight, mean }
    }

    #[inline(always)]
    fn forward<T: Real, const P: usize>(
        self,
        rule: &Rule,
        all: &[Terms],
        values: &mut Planes<'_, T>,
    ) {
        let Sum { top: mut exponent, weight: mut mantissa, mut mean } =
            self.sum::<T, P, false>(all, values, &mut []);
        let ([exponents, mantissas, means], any) = (values, exponent[0]);
        if let Some(factor) = rule.factor {
            let own = self.read(exponents, factor, 0);
            exponent = each!(any, v => exponent[v] + own[v]);
            if P >= SUM {
                let own = self.read(mantissas, factor, 0);
                mantissa = each!(any, v => mantissa[v] * own[v]);
            }
            if P == MEAN {
                let own = self.read(means, factor, 0);
                mean = each!(any, v => mean[v] + own[v]);
            }
        }
        let at = rule.cells.start + self.lane;
        if P >= SUM {
            for v in 0..V {
                (exponent[v], mantissa[v]) = normalised(exponent[v], mantissa[v]);
            }
            self.store(mantissas, at, mantissa);
        }
        if P == MEAN {
            self.store(means, at, mean);
        }
        let last = rule.cells.end - at - (V - 1) * Vector::<T, S>::LANES;
        if last < Vector::<T, S>::LANES {
            let zero = Vector::splat(self.isa, T::neg_infinity());
            exponent[V - 1] = Mask::first(self.isa, last).select(exponent[V - 1], zero);
        }
        self.store(exponents, at, exponent);
    }

    /// The terms are summed again, so that their shares add up to 1 however their exponents rounded.
    #[inline(always)]
    fn backward<T: Real, const P: usize>(
        self,
        rule: &Rule,
        all: &[Terms],
        values: &Planes<'_, T>,
        [flows, covariances]: &mut [&mut [T]; 2],
        room: &mut [T],
    ) {
        let (zero, at) = (Vector::of(self.isa, 0.0), rule.cells.start + self.lane);
        let (flow, least) = (self.load(flows, at), Vector::splat(self.isa, least_flow()));
        let (live, mut any) =
            (each!(Mask::none(self.isa), v => flow[v].gt(least)), Mask::none(self.isa));
        for v in 0..V {
            any = any | live[v];
        }
        // Most of a long lattice lies too far from the likely paths to matter.
        if !any.any() {
            return;
        }
        let covariance = if P == MEAN { self.load(covariances, at) } else { [zero; V] };
        if let Some(factor) = rule.factor {
            self.add(flows, factor, 0, flow);
            if P == MEAN {
                self.add(covariances, factor, 0, covariance);
            }
        }

        let Sum { weight, mean, .. } = self.sum::<T, P, true>(all, values, room);
        let live = each!(any, v => live[v] & weight[v].gt(zero));
        let flow = each!(zero, v => live[v].keep(flow[v] / weight[v]));
        let covariance = each!(zero, v => live[v].keep(covariance[v] / weight[v]));
        let mut kept = 0;
        for_terms!(all, |terms, term| {
            let own = self.load(room, kept);
            kept += V * Vector::<T, S>::LANES;
            let shares = each!(zero, v => own[v] * flow[v]);
            self.add_to_term(flows, terms, term, shares);
            if P == MEAN {
                let cost = self.term::<T, false>(values[2], terms, term);
                let excess = each!(zero, v => shares[v].gt(zero).keep(cost[v] - mean[v]));
                let shares = each!(zero, v => shares[v].mul_add(excess[v], own[v] * covariance[v]));
                self.add_to_term(covariances, terms, term, shares);
            }
        });
    }
}

/// Added to a small multiple of ½, this leaves twice that number in the sum's low bits.
#[inline(always)]
fn rounder<T: Real>() -> f64 {
    (3u64 << (T::FRACTION_BITS - 2)) as f64
}

/// `4^h` for `h <= 0`, or 0 if that is negligible or `h` is NaN.
#[inline(always)]
fn power_of_four<T: Real, S: Isa>(h: Vector<T, S>) -> Vector<T, S> {
    let biased = h + Vector::of(h.isa(), rounder::<T>() + f64::from(T::MAX_EXPONENT) / 2.0);
    let counts = h.gt(Vector::of(h.isa(), f64::from(-headroom::<T>()) / 2.0));
    counts.keep(Vector::from_bits(biased.to_bits() << T::FRACTION_BITS))
}

/// The same number with a mantissa from 1 to 2. Zero keeps its exponent of -inf.
#[inline(always)]
fn normalised<T: Real, S: Isa>(
    exponent: Vector<T, S>,
    mantissa: Vector<T, S>,
) -> (Vector<T, S>, Vector<T, S>) {
    let isa = exponent.isa();
    let biased = (mantissa >> T::FRACTION_BITS) | Vector::of(isa, rounder::<T>());
    let shift = biased - Vector::of(isa, rounder::<T>() + f64::from(T::MAX_EXPONENT) / 2.0);
    let fraction = Vector::splat(isa, T::from_index((1 << T::FRACTION_BITS) - 1));
    (exponent + shift, (mantissa & fraction) | Vector::of(isa, 1.0))
}
