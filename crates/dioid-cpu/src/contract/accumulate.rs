//! How a sum takes its terms: alone, or with a *witness*, the index of the term that wins it.

use super::algebra::{Algebra, Selective};
use crate::simd::{Isa, Lane, Mask, Vector};
use crate::tuning::RUN_TERMS;

/// Which part of the inner dimension a block is.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    /// The index of the block's first term.
    pub start: usize,
    /// Whether the sums hold nothing yet, and must not be read.
    pub first: bool,
}

/// An algebra, and whether and how witnesses are tracked in it.
pub trait Accumulate<T: Lane>: Sync {
    type Algebra: Algebra<T>;
    const WITNESSES: bool;
    /// The terms that a tile sums between updates of the witnesses, unless it updates them at each.
    const RUN: Option<usize> = None;

    fn algebra(&self) -> &Self::Algebra;

    /// The lanes in which `term` takes the witness from `sum`.
    #[inline(always)]
    fn beats<S: Isa>(&self, term: Vector<T, S>, _sum: Vector<T, S>) -> Mask<T, S> {
        Mask::none(term.isa())
    }

    /// Takes the term `a ⊗ b`, which has this `index`, into a sum.
    #[inline(always)]
    fn take<S: Isa>(
        &self,
        sum: &mut Vector<T, S>,
        witness: &mut Vector<T, S>,
        a: Vector<T, S>,
        b: Vector<T, S>,
        index: Vector<T, S>,
    ) {
        if const { Self::WITNESSES && Self::RUN.is_none() } {
            let term = self.algebra().mul(a, b);
            *witness = self.beats(term, *sum).select(index, *witness);
            *sum = self.algebra().add(*sum, term);
        } else {
            *sum = self.algebra().mul_add(*sum, a, b);
        }
    }

    /// The sum and the witness of up to one vector of earlier terms, which are in `values` and `winners`,
    /// followed by those of `sum` and `witness`.
    #[inline(always)]
    fn after<S: Isa>(
        &self,
        values: &[T],
        winners: &[T],
        sum: Vector<T, S>,
        mut witness: Vector<T, S>,
    ) -> (Vector<T, S>, Vector<T, S>) {
        let earlier = Vector::load(sum.isa(), values);
        if const { Self::WITNESSES } {
            witness = self.beats(sum, earlier).select(witness, Vector::load(sum.isa(), winners));
        }
        (self.algebra().add(earlier, sum), witness)
    }

    /// Stores what [`after`](Self::after) gives, or with `overwrite` just `sum` and `witness`.
    #[inline(always)]
    fn deposit<S: Isa>(
        &self,
        values: &mut [T],
        winners: &mut [T],
        mut sum: Vector<T, S>,
        mut witness: Vector<T, S>,
        overwrite: bool,
    ) {
        if !overwrite {
            (sum, witness) = self.after(values, winners, sum, witness);
        }
        sum.store(values);
        if const { Self::WITNESSES } {
            witness.store(winners);
        }
    }
}

/// The kernel that gives the sums of an algebra.
#[derive(Clone, Copy, Debug)]
pub struct Plain<A>(pub A);

impl<T: Lane, A: Algebra<T>> Accumulate<T> for Plain<A> {
    type Algebra = A;
    const WITNESSES: bool = false;

    #[inline(always)]
    fn algebra(&self) -> &A {
        &self.0
    }
}

/// The kernel that also gives the lowest index of each sum's best term.
///
/// Indices ride in lanes of `T`, so with a 4-byte `T` the inner size must be below 2³¹.
#[derive(Clone, Copy, Debug)]
pub struct Witnessed<A>(pub A);

/// The kernel whose witnesses lie less than a run of terms before the winners.
/// [`Search`](super::Search) completes them.
#[derive(Clone, Copy, Debug)]
pub struct ByRuns<A>(pub A);

macro_rules! with_witnesses {
    ($kernel:ident, $run:expr) => {
        impl<T: Lane, A: Selective<T>> Accumulate<T> for $kernel<A> {
            type Algebra = A;
            const WITNESSES: bool = true;
            const RUN: Option<usize> = $run;

            #[inline(always)]
            fn algebra(&self) -> &A {
                &self.0
            }

            #[inline(always)]
            fn beats<S: Isa>(&self, term: Vector<T, S>, sum: Vector<T, S>) -> Mask<T, S> {
                self.0.beats(term, sum)
            }
        }
    };
}

with_witnesses!(Witnessed, None);
with_witnesses!(ByRuns, Some(RUN_TERMS));
