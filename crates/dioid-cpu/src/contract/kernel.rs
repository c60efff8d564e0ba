//! What the driver asks of an algebra, block by block.

use super::across::{self, Bundle};
use super::algebra::{Algebra, Selective};
use super::output::Sums;
use super::pack::Panels;
use super::{dot, tile};
use crate::dispatch;
use crate::matrix::MatRef;
use crate::simd::{Isa, Lane, Level, Mask, Vector, for_vectors};

/// Which part of the inner dimension a block is.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    /// The index of the block's first term.
    pub start: usize,
    /// Whether the sums hold nothing yet, and must not be read.
    pub first: bool,
}

/// Products of blocks that fit in cache. Kernels never allocate.
pub trait Kernel<T>: Sync {
    /// The sum of no terms.
    fn zero(&self) -> T;

    /// Whether sums carry witnesses.
    fn has_witnesses(&self) -> bool;

    /// Whether the operands may be exchanged.
    fn commutes(&self) -> bool;

    /// `sums ⊕= lhs × rhs`, with vectors along the rows of `rhs`.
    fn tiles(
        &self,
        level: Level,
        lhs: MatRef<'_, T>,
        rhs: Panels<'_, T>,
        sums: Sums<'_, T>,
        pass: Pass,
    );

    /// `sums ⊕= lhs × columnsᵀ`, with vectors along the inner dimension. Both operands have rows.
    fn dots(
        &self,
        level: Level,
        lhs: MatRef<'_, T>,
        columns: MatRef<'_, T>,
        sums: Sums<'_, T>,
        pass: Pass,
    );

    /// `sums = lhs × rhs` in each lane. `sums` has one row for each element.
    fn across(&self, level: Level, lhs: Bundle<'_, T>, rhs: Bundle<'_, T>, sums: Sums<'_, T>);

    /// `sums ⊕= later`, where `later` sums terms of higher index.
    fn merge(&self, level: Level, sums: Sums<'_, T>, later: Sums<'_, T>);
}

/// An algebra, and whether and how winners are tracked in it.
pub trait Accumulate<T: Lane>: Sync {
    type Algebra: Algebra<T>;
    const WITNESSES: bool;
    /// The terms that a tile sums between looks at the witnesses, unless it looks at each.
    const RUN: Option<usize> = None;

    fn algebra(&self) -> &Self::Algebra;

    /// Where `term` takes the witness from `sum`.
    fn beats<S: Isa>(&self, term: Vector<T, S>, sum: Vector<T, S>) -> Mask<T, S>;

    /// Takes the term `a ⊗ b`, of this `index`, into a sum.
    #[inline(always)]
    fn take<S: Isa>(
        &self,
        sum: &mut Vector<T, S>,
        witness: &mut Vector<T, S>,
        a: Vector<T, S>,
        b: Vector<T, S>,
        index: Vector<T, S>,
    ) {
        if Self::WITNESSES {
            let term = self.algebra().mul(a, b);
            *witness = self.beats(term, *sum).select(index, *witness);
            *sum = self.algebra().add(*sum, term);
        } else {
            *sum = self.algebra().mul_add(*sum, a, b);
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

    #[inline(always)]
    fn beats<S: Isa>(&self, term: Vector<T, S>, _: Vector<T, S>) -> Mask<T, S> {
        Mask::none(term.isa())
    }
}

/// The kernel that also gives the lowest index of each sum's best term.
///
/// Indices ride in lanes of `T`, so with a 4-byte `T` the inner size must be below 2³¹.
#[derive(Clone, Copy, Debug)]
pub struct Witnessed<A>(pub A);

impl<T: Lane, A: Selective<T>> Accumulate<T> for Witnessed<A> {
    type Algebra = A;
    const WITNESSES: bool = true;

    #[inline(always)]
    fn algebra(&self) -> &A {
        &self.0
    }

    #[inline(always)]
    fn beats<S: Isa>(&self, term: Vector<T, S>, sum: Vector<T, S>) -> Mask<T, S> {
        self.0.beats(term, sum)
    }
}

/// The kernels that are written on vectors.
pub trait Vectorised {}

impl<A> Vectorised for Plain<A> {}
impl<A> Vectorised for Witnessed<A> {}

impl<T: Lane, K: Accumulate<T> + Vectorised> Kernel<T> for K {
    fn zero(&self) -> T {
        self.algebra().zero()
    }

    fn has_witnesses(&self) -> bool {
        K::WITNESSES
    }

    fn commutes(&self) -> bool {
        K::Algebra::COMMUTES
    }

    fn tiles(
        &self,
        level: Level,
        lhs: MatRef<'_, T>,
        rhs: Panels<'_, T>,
        mut sums: Sums<'_, T>,
        pass: Pass,
    ) {
        dispatch!(level, |isa| tile::tiles(isa, self, lhs, rhs, &mut sums, pass));
    }

    fn dots(
        &self,
        level: Level,
        lhs: MatRef<'_, T>,
        columns: MatRef<'_, T>,
        mut sums: Sums<'_, T>,
        pass: Pass,
    ) {
        dispatch!(level, |isa| dot::dots(isa, self, lhs, columns, &mut sums, pass));
    }

    fn across(&self, level: Level, lhs: Bundle<'_, T>, rhs: Bundle<'_, T>, mut sums: Sums<'_, T>) {
        dispatch!(level, |isa| across::across(isa, self, lhs, rhs, &mut sums));
    }

    fn merge(&self, level: Level, mut sums: Sums<'_, T>, mut later: Sums<'_, T>) {
        dispatch!(level, |isa| {
            for i in 0..sums.values.rows() {
                for_vectors::<T, _>(
                    isa,
                    sums.values.cols(),
                    #[inline(always)]
                    |at, n| {
                        let value = Vector::load(isa, &later.values.row(i)[at..][..n]);
                        let witness = match &mut later.witnesses {
                            Some(witnesses) => Vector::load(isa, &witnesses.row(i)[at..][..n]),
                            None => value,
                        };
                        deposit(self, &mut sums, i, at..at + n, value, witness, false);
                    },
                );
            }
        });
    }
}

/// Adds a vector of partial sums, of later terms, to part of a row.
#[inline(always)]
pub(super) fn deposit<T: Lane, S: Isa, K: Accumulate<T>>(
    kernel: &K,
    sums: &mut Sums<'_, T>,
    row: usize,
    cols: std::ops::Range<usize>,
    mut value: Vector<T, S>,
    mut witness: Vector<T, S>,
    first: bool,
) {
    let (isa, values) = (value.isa(), &mut sums.values.row(row)[cols.clone()]);
    if K::WITNESSES
        && let Some(witnesses) = &mut sums.witnesses
    {
        let witnesses = &mut witnesses.row(row)[cols];
        if !first {
            let better = kernel.beats(value, Vector::load(isa, values));
            witness = better.select(witness, Vector::load(isa, witnesses));
        }
        witness.store(witnesses);
    }
    if !first {
        value = kernel.algebra().add(Vector::load(isa, values), value);
    }
    value.store(values);
}
