//! The SIMD code of the inside and outside passes.
//!
//! A value has up to three *planes*, and their number `P` chooses the semiring:
//!
//! | `P` | Planes | Meaning |
//! | --- | --- | --- |
//! | [`MAX`] | exponent | the best score |
//! | [`SUM`] | and mantissa | the weight `4^exponent · mantissa` |
//! | [`MEAN`] | and mean | the weight, and the mean cost of the structures behind it |
//!
//! [`scaled`](crate::scaled) has the arithmetic of weights.
//!
//! The outside pass carries *marginals*, the probability that a structure uses a cell, and with [`MEAN`] the
//! covariance of that use with the cost. For a head `h` with hyperedges `e`, each with tails `l` and `r`:
//!
//! ```text
//! inside:   weight[e] = weight[l] · weight[r]         weight[h] = weight[factor] · Σ_e weight[e]
//!           mean[e]   = mean[l] + mean[r]             mean[h]   = mean[factor] + Σ_e share[e] · mean[e]
//!           share[e]  = weight[e] / Σ_e weight[e]
//! outside:  marginal[l], marginal[r]     += share[e] · marginal[h]
//!           covariance[l], covariance[r] += share[e] · (covariance[h] + marginal[h] · (mean[e] - Σ_e share[e] · mean[e]))
//! ```
//!
//! The factor gets the head's marginal and covariance whole. Both passes have the same loops:
//!
//! ```text
//! for each run of heads, which the outside pass takes last to first
//!   for each block of up to BLOCK vectors of its lanes
//!     for each hyperedge: find the largest exponent
//!     for each hyperedge: add its weight, relative to that exponent
//!     for each hyperedge, in the outside pass: add its share to its tails
//! ```

use dioid_cpu::memory::{stretch, stretch_mut};
use dioid_cpu::simd::{Isa, Mask, Real, Vector};

use super::graph::{Heads, Hyperedges, Hypergraph, Tail};
use crate::scaled::{least_marginal, normalised, power_of_four};

pub const MAX: usize = 1;
pub const SUM: usize = 2;
pub const MEAN: usize = 3;

/// The most vectors of a run of heads that are computed side by side.
pub const BLOCK: usize = 3;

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

/// Runs `$body` for each hyperedge, as its family `$edges` and its index in that.
macro_rules! for_edges {
    ($all:expr, |$edges:ident, $index:ident| $body:block) => {
        for &family in $all {
            let $edges = &family;
            // Each common kind has a copy of the loop, which is compiled without the tests for the other kinds.
            match (family.left.is_shared, family.right.map(|right| right.is_shared)) {
                (false, Some(false)) => for $index in 0..$edges.count $body,
                (false, None) => for $index in 0..$edges.count $body,
                _ => for $index in 0..$edges.count $body,
            }
        }
    };
}

/// Covers the lanes of some heads with blocks of nearly equal size, and runs `$method` on each.
macro_rules! by_blocks {
    ($isa:expr, $heads:expr, $method:ident($($argument:expr),*)) => {{
        let most = if S::REGISTERS >= 32 { BLOCK } else { 2 };
        let (lanes, mut lane) = (Vector::<T, S>::LANES, 0);
        while lane < $heads.cells.len() {
            let left = ($heads.cells.len() - lane).div_ceil(lanes);
            let vectors = if left == most + 1 { 2 } else { left.min(most) };
            match vectors {
                3 if const { S::REGISTERS >= 32 } => LaneBlock::<S, 3> { isa: $isa, lane }.$method::<T, P>($($argument),*),
                2 => LaneBlock::<S, 2> { isa: $isa, lane }.$method::<T, P>($($argument),*),
                _ => LaneBlock::<S, 1> { isa: $isa, lane }.$method::<T, P>($($argument),*),
            }
            lane += vectors * lanes;
        }
    }};
}

/// Computes every head.
#[inline(always)]
pub fn inside<T: Real, S: Isa, const P: usize>(
    isa: S,
    graph: &Hypergraph,
    mut values: Planes<'_, T>,
) {
    for heads in &graph.heads {
        by_blocks!(isa, heads, inside(heads, graph.edges(heads), &mut values));
    }
}

/// Passes `marginals` back from every head. `room` holds a block of vectors for each hyperedge of a head.
#[inline(always)]
pub fn outside<T: Real, S: Isa, const P: usize>(
    isa: S,
    graph: &Hypergraph,
    values: Planes<'_, T>,
    mut marginals: [&mut [T]; 2],
    room: &mut [T],
) {
    for heads in graph.heads.iter().rev() {
        by_blocks!(isa, heads, outside(heads, graph.edges(heads), &values, &mut marginals, room));
    }
}

/// `V` vectors of a run of heads, from `lane` on.
#[derive(Clone, Copy)]
struct LaneBlock<S, const V: usize> {
    isa: S,
    lane: usize,
}

type Vectors<T, S, const V: usize> = [Vector<T, S>; V];

/// The sum of a head's terms: `4^top · weight`, with a mean cost.
struct ScaledSum<T: Real, S: Isa, const V: usize> {
    top: Vectors<T, S, V>,
    weight: Vectors<T, S, V>,
    mean: Vectors<T, S, V>,
}

impl<S: Isa, const V: usize> LaneBlock<S, V> {
    #[inline(always)]
    fn load<T: Real>(self, plane: &[T], at: usize) -> Vectors<T, S, V> {
        let lanes = Vector::<T, S>::LANES;
        let cells = stretch(plane, at, V * lanes);
        each!(Vector::of(self.isa, 0.0), v => Vector::load(self.isa, &cells[v * lanes..][..lanes]))
    }

    #[inline(always)]
    fn store<T: Real>(self, plane: &mut [T], at: usize, vectors: Vectors<T, S, V>) {
        let lanes = Vector::<T, S>::LANES;
        let cells = stretch_mut(plane, at, V * lanes);
        for v in 0..V {
            vectors[v].store(&mut cells[v * lanes..][..lanes]);
        }
    }

    #[inline(always)]
    fn read<T: Real>(self, plane: &[T], tail: Tail, term: usize) -> Vectors<T, S, V> {
        let at = tail.at(term, self.lane);
        if tail.is_shared { [Vector::splat(self.isa, plane[at]); V] } else { self.load(plane, at) }
    }

    /// One plane of a term. Mantissas are `MULTIPLIED`, and the other planes added.
    #[inline(always)]
    fn term<T: Real, const MULTIPLIED: bool>(
        self,
        plane: &[T],
        edges: &Hyperedges,
        term: usize,
    ) -> Vectors<T, S, V> {
        let left = self.read(plane, edges.left, term);
        let Some(right) = edges.right else { return left };
        let right = self.load(plane, right.at(term, 0) + self.lane);
        each!(left[0], v => if MULTIPLIED { left[v] * right[v] } else { left[v] + right[v] })
    }

    /// Adds to a tail's cells in a plane of the outside pass.
    #[inline(always)]
    fn add<T: Real>(self, plane: &mut [T], tail: Tail, term: usize, shares: Vectors<T, S, V>) {
        let at = tail.at(term, self.lane);
        if tail.is_shared {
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
        edges: &Hyperedges,
        term: usize,
        shares: Vectors<T, S, V>,
    ) {
        self.add(plane, edges.left, term, shares);
        if let Some(right) = edges.right {
            self.add(plane, right, term, shares);
        }
    }

    /// Sums the terms. With `KEEP`, it leaves each term's weight in `room`.
    #[inline(always)]
    fn sum<T: Real, const P: usize, const KEEP: bool>(
        self,
        all: &[Hyperedges],
        [exponents, mantissas, means]: &Planes<'_, T>,
        room: &mut [T],
    ) -> ScaledSum<T, S, V> {
        let zero = Vector::of(self.isa, 0.0);
        let mut top = [Vector::splat(self.isa, T::neg_infinity()); V];
        let (mut weight, mut cost, mut kept) = ([zero; V], [zero; V], 0);
        for_edges!(all, |edges, term| {
            let exponent = self.term::<T, false>(exponents, edges, term);
            top = each!(zero, v => top[v].max(exponent[v]));
        });
        if P == MAX {
            return ScaledSum { top, weight, mean: cost };
        }
        for_edges!(all, |edges, term| {
            let exponent = self.term::<T, false>(exponents, edges, term);
            let mantissa = self.term::<T, true>(mantissas, edges, term);
            let scale = each!(zero, v => power_of_four(exponent[v] - top[v]));
            weight = each!(zero, v => mantissa[v].mul_add(scale[v], weight[v]));
            let own = each!(zero, v => mantissa[v] * scale[v]);
            if KEEP {
                self.store(room, kept, own);
                kept += V * Vector::<T, S>::LANES;
            }
            if P == MEAN {
                // The mean of a term without weight may have overflowed.
                let mean = self.term::<T, false>(means, edges, term);
                cost = each!(zero, v => own[v].mul_add(own[v].gt(zero).keep(mean[v]), cost[v]));
            }
        });
        let mean = each!(zero, v => weight[v].gt(zero).keep(cost[v] / weight[v]));
        ScaledSum { top, weight, mean }
    }

    #[inline(always)]
    fn inside<T: Real, const P: usize>(
        self,
        heads: &Heads,
        all: &[Hyperedges],
        values: &mut Planes<'_, T>,
    ) {
        let ScaledSum { top: mut exponent, weight: mut mantissa, mut mean } =
            self.sum::<T, P, false>(all, values, &mut []);
        let ([exponents, mantissas, means], any) = (values, exponent[0]);
        if let Some(factor) = heads.factor {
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
        let at = heads.cells.start + self.lane;
        if P >= SUM {
            for v in 0..V {
                (exponent[v], mantissa[v]) = normalised(exponent[v], mantissa[v]);
            }
            self.store(mantissas, at, mantissa);
        }
        if P == MEAN {
            self.store(means, at, mean);
        }
        // The lanes past the last head must stay zero, because later heads may read them.
        let last = heads.cells.end - at - (V - 1) * Vector::<T, S>::LANES;
        if last < Vector::<T, S>::LANES {
            let zero = Vector::splat(self.isa, T::neg_infinity());
            exponent[V - 1] = Mask::first(self.isa, last).select(exponent[V - 1], zero);
        }
        self.store(exponents, at, exponent);
    }

    /// The terms are summed again, so that their shares add up to 1 however their exponents rounded.
    #[inline(always)]
    fn outside<T: Real, const P: usize>(
        self,
        heads: &Heads,
        all: &[Hyperedges],
        values: &Planes<'_, T>,
        [marginals, covariances]: &mut [&mut [T]; 2],
        room: &mut [T],
    ) {
        let (zero, at) = (Vector::of(self.isa, 0.0), heads.cells.start + self.lane);
        let (marginal, mut any) = (self.load(marginals, at), Mask::none(self.isa));
        let live = each!(any, v => marginal[v].gt(Vector::splat(self.isa, least_marginal())));
        for v in 0..V {
            any = any | live[v];
        }
        // Most of a long lattice lies too far from the likely paths to matter.
        if !any.any() {
            return;
        }
        let covariance = if P == MEAN { self.load(covariances, at) } else { [zero; V] };
        if let Some(factor) = heads.factor {
            self.add(marginals, factor, 0, marginal);
            if P == MEAN {
                self.add(covariances, factor, 0, covariance);
            }
        }

        let ScaledSum { weight, mean, .. } = self.sum::<T, P, true>(all, values, room);
        let live = each!(any, v => live[v] & weight[v].gt(zero));
        let marginal = each!(zero, v => live[v].keep(marginal[v] / weight[v]));
        let covariance = each!(zero, v => live[v].keep(covariance[v] / weight[v]));
        let mut kept = 0;
        for_edges!(all, |edges, term| {
            let own = self.load(room, kept);
            kept += V * Vector::<T, S>::LANES;
            let shares = each!(zero, v => own[v] * marginal[v]);
            self.add_to_term(marginals, edges, term, shares);
            if P == MEAN {
                let cost = self.term::<T, false>(values[2], edges, term);
                let excess = each!(zero, v => shares[v].gt(zero).keep(cost[v] - mean[v]));
                let shares = each!(zero, v => shares[v].mul_add(excess[v], own[v] * covariance[v]));
                self.add_to_term(covariances, edges, term, shares);
            }
        });
    }
}
