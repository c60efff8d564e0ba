//! A batch of tiny products in lanes: one product in each lane of a vector.
//!
//! Rows of a tiny matrix fill vectors badly, and getting a product started costs more than its
//! arithmetic. So a vector's worth of matrices is interleaved, and each step of the plain triple loop
//! serves them all.

use std::ops::Range;

use super::kernel::Kernel;
use super::lane_kernel::InterleavedRef;
use super::output::{Epilogue, Sums};
use super::source::{Order, Source, Transposed, read_rows};
use crate::matrix::MatMut;
use crate::memory::{Result, Scratch};
use crate::parallel::pieces;
use crate::simd::{Lane, Level};
use crate::transpose::transpose;
use crate::tuning::most_elements_in_lanes;

/// Whether `count` products of size `[m, k, n]` are best run with the batch in lanes. Each element goes
/// through `passes` loops, and the more there are, the larger the matrices that gain.
pub fn suits_lanes<T>(level: Level, count: usize, [m, k, n]: [usize; 3], passes: usize) -> bool {
    let elements = (m + n).saturating_mul(k).saturating_add(m.saturating_mul(n));
    let most = most_elements_in_lanes(level.lanes::<T>());
    k > 0 && elements <= most * (passes + 1) / 2 && 2 * count >= level.lanes::<T>().max(8)
}

/// Cuts `items` into groups that fill a vector, and gives each group's places among `items` and in the
/// whole batch.
pub fn lane_groups<T>(
    level: Level,
    items: Range<usize>,
) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    pieces(items.clone(), level.lanes::<T>())
        .map(move |group| (group.start - items.start..group.end - items.start, group))
}

/// One matrix for each lane: each element is a vector. Lanes that were not loaded hold anything.
pub struct Interleaved<T> {
    buffer: Scratch<T>,
    shape: [usize; 2],
    order: Order,
    /// The lanes in use.
    count: usize,
    level: Level,
}

impl<T: Lane> Interleaved<T> {
    /// Room for matrices of this shape, in row-major order.
    pub fn new(level: Level, shape: [usize; 2]) -> Result<Self> {
        let buffer = Scratch::matrix(shape[0] * shape[1], level.lanes::<T>())?;
        Ok(Self { buffer, shape, order: Order::Rows, count: 0, level })
    }

    /// Takes one matrix from each row of `items`, where its elements lie in `order`.
    #[inline(never)]
    pub fn load(&mut self, items: &dyn Source<T>, order: Order) -> Result<()> {
        (self.order, self.count) = (order, items.shape()[0]);
        read_rows(self.level, &Transposed(items), 0, 0, self.elements(self.count))
    }

    /// Writes one matrix to each row of `items`.
    pub fn store(&mut self, items: MatMut<'_, T>) {
        debug_assert_eq!(self.order, Order::Rows);
        transpose(self.level, self.elements(items.rows()).as_ref(), items);
    }

    /// One row for each element, of the first `count` lanes.
    fn elements(&mut self, count: usize) -> MatMut<'_, T> {
        let [rows, cols] = self.shape;
        MatMut::strided(&mut self.buffer, rows * cols, count, self.level.lanes::<T>())
    }

    /// All vectors, in the order in which they were loaded.
    pub fn values(&mut self) -> &mut [T] {
        &mut self.buffer
    }

    #[inline(always)]
    pub fn view(&self) -> InterleavedRef<'_, T> {
        let [rows, cols] = self.shape;
        InterleavedRef {
            values: &self.buffer,
            count: self.count,
            shape: self.shape,
            strides: if self.order == Order::Rows { [cols, 1] } else { [1, rows] },
        }
    }

    /// The step in [`values`](Self::values) from one row or column to the next, and along one.
    #[inline(always)]
    pub fn steps(&self, lines: Order) -> [usize; 2] {
        let matrices = if lines == Order::Rows { self.view() } else { self.view().t() };
        matrices.strides.map(|stride| stride * self.level.lanes::<T>())
    }

    /// Becomes `lhs × rhs`.
    pub fn multiply(
        &mut self,
        kernel: &dyn Kernel<T>,
        lhs: InterleavedRef<'_, T>,
        rhs: InterleavedRef<'_, T>,
        witnesses: Option<&mut Self>,
    ) {
        let (level, lanes) = (self.level, self.level.lanes::<T>());
        (self.order, self.count) = (Order::Rows, lhs.count);
        let sums = Sums {
            values: self.elements(lanes),
            witnesses: witnesses.map(|witnesses| witnesses.elements(lanes)),
        };
        kernel.batch_in_lanes(level, lhs, rhs, sums);
    }
}

/// The buffers for a batch in lanes that ends in an [`Epilogue`].
pub struct LaneBatch<T> {
    /// The operands, which are loaded before each run.
    pub lhs: Interleaved<T>,
    pub rhs: Interleaved<T>,
    sums: Interleaved<T>,
    witnesses: Option<Interleaved<T>>,
    /// The results, one row a product.
    items: Scratch<T>,
}

impl<T: Lane> LaneBatch<T> {
    /// For products of size `[m, k, n]` by `kernel`.
    pub fn new(level: Level, kernel: &dyn Kernel<T>, [m, k, n]: [usize; 3]) -> Result<Self> {
        let new = |rows, cols| Interleaved::new(level, [rows, cols]);
        let witnesses = kernel.has_witnesses().then(|| new(m, n)).transpose()?;
        let items = Scratch::new(Sums::<T>::size(level.lanes::<T>(), m * n, witnesses.is_some()))?;
        Ok(Self { lhs: new(m, k)?, rhs: new(k, n)?, sums: new(m, n)?, witnesses, items })
    }

    /// Multiplies the first `count` lanes. The epilogue sees one row for each product, in `sums` if
    /// that is given.
    pub fn run(
        &mut self,
        kernel: &dyn Kernel<T>,
        count: usize,
        mut sums: Option<MatMut<'_, T>>,
        epilogue: &mut impl Epilogue<T>,
    ) {
        self.sums.multiply(kernel, self.lhs.view(), self.rhs.view(), self.witnesses.as_mut());
        let [m, n] = self.sums.shape;
        let mut items = Sums::carve(&mut self.items, count, m * n, self.witnesses.is_some());
        if let (Some(from), Some(to)) = (&mut self.witnesses, &mut items.witnesses) {
            from.store(to.reborrow());
        }
        if let Some(sums) = &mut sums {
            items.values = sums.reborrow();
        }
        self.sums.store(items.values.reborrow());
        epilogue.finish(0, 0, items);
    }
}
