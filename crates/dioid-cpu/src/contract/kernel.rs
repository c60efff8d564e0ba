//! What the driver asks of an algebra, block by block. The trait has no generic method, so the driver
//! is compiled once for all algebras.

use super::accumulate::{Accumulate, ByRuns, Pass, Plain, Witnessed};
use super::algebra::{Algebra, Selective};
use super::dot::dots;
use super::lane_kernel::{InterleavedRef, lane_kernel};
use super::macrokernel::macrokernel;
use super::output::Sums;
use super::pack::Panels;
use crate::dispatch;
use crate::matrix::MatRef;
use crate::simd::{Isa, Lane, Level, Vector};

/// Products of blocks that fit in cache, and that have terms. Kernels never allocate.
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

    /// `sums = lhs × rhs` in each lane. `sums` has one row for each element, which is a whole vector.
    fn batch_in_lanes(
        &self,
        level: Level,
        lhs: InterleavedRef<'_, T>,
        rhs: InterleavedRef<'_, T>,
        sums: Sums<'_, T>,
    );

    /// `sums ⊕= later`, where `later` sums terms of higher index.
    fn merge(&self, level: Level, sums: Sums<'_, T>, later: Sums<'_, T>);
}

/// Implements [`Kernel`] for `$kernel`, with `$by_terms` for the routes that have no tiles.
macro_rules! vector_kernel {
    ($kernel:ident<A: $($bound:path),+>, |$this:ident| $by_terms:expr) => {
        impl<T: Lane, A: $($bound +)+> Kernel<T> for $kernel<A> {
            fn zero(&self) -> T {
                self.0.zero()
            }

            fn has_witnesses(&self) -> bool {
                <Self as Accumulate<T>>::WITNESSES
            }

            fn commutes(&self) -> bool {
                A::COMMUTES
            }

            #[inline(never)]
            fn tiles(
                &self,
                level: Level,
                lhs: MatRef<'_, T>,
                rhs: Panels<'_, T>,
                mut sums: Sums<'_, T>,
                pass: Pass,
            ) {
                dispatch!(level, |isa| macrokernel(isa, self, lhs, rhs, sums.reborrow(), pass));
            }

            fn dots(
                &$this,
                level: Level,
                lhs: MatRef<'_, T>,
                columns: MatRef<'_, T>,
                sums: Sums<'_, T>,
                pass: Pass,
            ) {
                dots($by_terms, level, lhs, columns, sums, pass);
            }

            fn batch_in_lanes(&$this, level: Level, lhs: InterleavedRef<'_, T>, rhs: InterleavedRef<'_, T>, sums: Sums<'_, T>) {
                lane_kernel($by_terms, level, lhs, rhs, sums);
            }

            fn merge(&$this, level: Level, sums: Sums<'_, T>, later: Sums<'_, T>) {
                merge($by_terms, level, sums, later);
            }
        }
    };
}

vector_kernel!(Plain<A: Algebra<T>>, |self| self);
vector_kernel!(Witnessed<A: Selective<T>>, |self| self);
// An exact witness is also a valid start for the search of a run.
vector_kernel!(ByRuns<A: Selective<T>, Copy>, |self| &Witnessed(self.0));

#[inline(never)]
fn merge<T: Lane, K: Accumulate<T>>(
    kernel: &K,
    level: Level,
    mut sums: Sums<'_, T>,
    mut later: Sums<'_, T>,
) {
    dispatch!(level, |isa| for i in 0..sums.values.rows() {
        let ((values, winners), (later, later_winners)) = (sums.row(i), later.row(i));
        for at in (0..values.len()).step_by(isa.lanes::<T>()) {
            // Without witnesses, their rows are empty.
            let place = at.min(winners.len());
            let (sum, witness) =
                (Vector::load(isa, &later[at..]), Vector::load(isa, &later_winners[place..]));
            kernel.deposit(&mut values[at..], &mut winners[place..], sum, witness, false);
        }
    });
}
