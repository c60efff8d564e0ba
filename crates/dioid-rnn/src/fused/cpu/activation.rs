//! Activations and their derivatives on vectors, and rows that are read as whole vectors.

use std::ops::Range;

use dioid_cpu::simd::{Isa, Real, Vector};

use crate::cell::Activation;

#[inline(always)]
pub fn activate<T: Real, S: Isa>(activation: Activation, v: Vector<T, S>) -> Vector<T, S> {
    let (zero, one) = (Vector::of(v.isa(), 0.0), Vector::of(v.isa(), 1.0));
    match activation {
        Activation::Tanh => v.quick_tanh(),
        Activation::Sigmoid => v.quick_sigmoid(),
        Activation::Linear => v,
        Activation::Relu => v.max(zero),
        Activation::Softsign => v / (one + v.abs()),
        Activation::HardSigmoid | Activation::LegacyHardSigmoid => {
            // In this form the kinks give exactly 0 and 1.
            let width = activation.ramp();
            let ramp = (v + Vector::of(v.isa(), width / 2.0)) / Vector::of(v.isa(), width);
            ramp.max(zero).min(one)
        }
    }
}

/// `cotangent` times the activation's derivative where its value is `y`.
#[inline(always)]
pub fn pull_back<T: Real, S: Isa>(
    activation: Activation,
    y: Vector<T, S>,
    cotangent: Vector<T, S>,
) -> Vector<T, S> {
    let (zero, one) = (Vector::of(y.isa(), 0.0), Vector::of(y.isa(), 1.0));
    match activation {
        Activation::Tanh => cotangent * (-y).mul_add(y, one),
        Activation::Sigmoid => cotangent * (y * (one - y)),
        Activation::Linear => cotangent,
        Activation::Relu => y.gt(zero).keep(cotangent),
        Activation::Softsign => cotangent * ((one - y.abs()) * (one - y.abs())),
        Activation::HardSigmoid | Activation::LegacyHardSigmoid => {
            let derivative = Vector::of(y.isa(), activation.ramp().recip());
            (y.gt(zero) & y.lt(one)).keep(cotangent * derivative)
        }
    }
}

/// Evaluates `body` with a name bound to an activation. Tanh and the sigmoid are constants there, so a
/// loop in it is compiled for each. The others are cheap, and share a loop that branches.
macro_rules! specialise {
    ($activation:expr, |$name:ident| $body:expr) => {
        match $activation {
            Activation::Tanh if dioid_cpu::simd::SPECIALISES => {
                let $name = Activation::Tanh;
                $body
            }
            Activation::Sigmoid if dioid_cpu::simd::SPECIALISES => {
                let $name = Activation::Sigmoid;
                $body
            }
            $name => $body,
        }
    };
}
pub(super) use specialise;

/// Runs `body` on each whole vector of some equally long rows, whose names stand for those vectors
/// in it. The second list's are stored back.
macro_rules! vectorwise {
    ($isa:expr, [$($from:ident),*], [$first:ident $(, $to:ident)*] => $body:block) => {{
        let (isa, len) = ($isa, $first.len());
        let lanes = Vector::<T, S>::LANES;
        $(let $from = &$from[..len];)*
        $(let $to = &mut $to[..len];)*
        for at in (0..len / lanes).map(|vector| vector * lanes) {
            #[allow(unused_assignments, reason = "the optimiser drops the loads that nothing reads")]
            let results = {
                $(let $from = get(isa, $from, at);)*
                let mut $first = get(isa, $first, at);
                $(let mut $to = get(isa, $to, at);)*
                $body
                [$first $(, $to)*]
            };
            let rows = [&mut *$first $(, &mut *$to)*];
            for i in 0..rows.len() {
                put(rows[i], at, results[i]);
            }
        }
    }};
}
pub(super) use vectorwise;

/// The whole vector that starts at `row[at]`.
#[inline(always)]
pub fn get<T: Real, S: Isa>(isa: S, row: &[T], at: usize) -> Vector<T, S> {
    Vector::load(isa, &row[at..at + Vector::<T, S>::LANES])
}

/// Stores a whole vector from `row[at]` on.
#[inline(always)]
pub fn put<T: Real, S: Isa>(row: &mut [T], at: usize, value: Vector<T, S>) {
    value.store(&mut row[at..at + Vector::<T, S>::LANES]);
}

/// Cuts a row of planes, each `plane` long, into the part `units` of each.
#[inline(always)]
pub fn planes_mut<T, const N: usize>(
    row: &mut [T],
    plane: usize,
    units: Range<usize>,
) -> [&mut [T]; N] {
    let (mut rest, mut parts) = (row, std::array::from_fn(|_| Default::default()));
    for part in &mut parts {
        let whole;
        (whole, rest) = rest.split_at_mut(plane);
        *part = &mut whole[units.clone()];
    }
    parts
}
