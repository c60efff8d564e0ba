//! Batches of tiny products, one product a lane.
//!
//! Rows of a tiny matrix fill vectors badly, and getting a product started costs more than its
//! arithmetic. So a vector's worth of matrices is interleaved, and each step of the plain triple loop
//! serves them all.

use std::ops::Range;

use super::algebra::Algebra;
use super::kernel::{Accumulate, Kernel};
use super::output::{Epilogue, Sums};
use super::source::{Order, Source, Transposed, read_rows};
use crate::matrix::MatMut;
use crate::memory::{Result, Scratch};
use crate::simd::{Isa, Lane, Level, Vector};
use crate::transpose::transpose;

/// Whether `count` products of size `[m, k, n]` are best run across lanes. Each element goes through
/// `passes` loops, and the more there are, the larger the matrices that gain.
pub fn suits_lanes<T>(level: Level, count: usize, [m, k, n]: [usize; 3], passes: usize) -> bool {
    let elements = (m + n).saturating_mul(k).saturating_add(m.saturating_mul(n));
    // Narrow vectors waste less on short rows, and gain less from this.
    let most = if level.lanes::<T>() >= 16 { 1536 } else { 1024 };
    k > 0 && elements <= most * (passes + 1) / 2 && 2 * count >= level.lanes::<T>().max(8)
}

/// `items` a vector's worth at a time: their places in the run, and in the batch.
pub fn lane_groups<T>(
    level: Level,
    items: Range<usize>,
) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    let lanes = level.lanes::<T>();
    (0..items.len()).step_by(lanes).map(move |slot| {
        let end = items.len().min(slot + lanes);
        (slot..end, items.start + slot..items.start + end)
    })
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

/// A borrowed [`Interleaved`], or its transpose.
#[derive(Clone, Copy)]
pub struct Bundle<'a, T> {
    values: &'a [T],
    shape: [usize; 2],
    /// In vectors.
    strides: [usize; 2],
    count: usize,
}

impl<T: Lane> Interleaved<T> {
    /// Room for matrices of this shape, in row-major order.
    pub fn new(level: Level, shape: [usize; 2]) -> Result<Self> {
        Ok(Self {
            buffer: Scratch::matrix(shape[0] * shape[1], level.lanes::<T>())?,
            shape,
            order: Order::Rows,
            count: 0,
            level,
        })
    }

    /// Takes one matrix from each row of `items`, where its elements lie in `order`.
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
        MatMut::strided(
            &mut self.buffer,
            self.shape[0] * self.shape[1],
            count,
            self.level.lanes::<T>(),
        )
    }

    /// All vectors, in the order in which they were loaded.
    pub fn values(&mut self) -> &mut [T] {
        &mut self.buffer
    }

    /// The matrices.
    #[inline(always)]
    pub fn bundle(&self) -> Bundle<'_, T> {
        let [rows, cols] = self.shape;
        Bundle {
            values: &self.buffer,
            count: self.count,
            shape: self.shape,
            strides: if self.order == Order::Rows { [cols, 1] } else { [1, rows] },
        }
    }

    /// The step in [`values`](Self::values) from one row or column to the next, and along one.
    #[inline(always)]
    pub fn steps(&self, lines: Order) -> [usize; 2] {
        let [down, across] = self.bundle().strides.map(|stride| stride * self.level.lanes::<T>());
        if lines == Order::Rows { [down, across] } else { [across, down] }
    }

    /// Becomes `lhs × rhs`.
    pub fn multiply(
        &mut self,
        kernel: &dyn Kernel<T>,
        lhs: Bundle<'_, T>,
        rhs: Bundle<'_, T>,
        witnesses: Option<&mut Self>,
    ) {
        let (level, lanes) = (self.level, lhs.count);
        (self.order, self.count) = (Order::Rows, lanes);
        let sums = Sums {
            values: self.elements(lanes),
            witnesses: witnesses.map(|witnesses| witnesses.elements(lanes)),
        };
        kernel.across(level, lhs, rhs, sums);
    }
}

impl<T: Lane> Bundle<'_, T> {
    /// The transposes.
    pub fn t(self) -> Self {
        let Self { shape: [rows, cols], strides: [down, across], .. } = self;
        Self { shape: [cols, rows], strides: [across, down], ..self }
    }

    /// The rows and the columns of each matrix.
    pub(super) fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// Element `(row, col)` of the matrices that are in use, of `lanes`.
    #[inline(always)]
    pub(super) fn element(&self, row: usize, col: usize, lanes: usize) -> &[T] {
        &self.values[(row * self.strides[0] + col * self.strides[1]) * lanes..][..self.count]
    }

    /// Element `(row, col)` of every matrix.
    #[inline(always)]
    pub fn get<S: Isa>(&self, isa: S, row: usize, col: usize) -> Vector<T, S> {
        let lanes = Vector::<T, S>::LANES;
        Vector::load(
            isa,
            &self.values[(row * self.strides[0] + col * self.strides[1]) * lanes..][..lanes],
        )
    }
}

/// The buffers for products across lanes that end in an [`Epilogue`].
pub struct Across<T> {
    /// The left operands, to be loaded before each run.
    pub lhs: Interleaved<T>,
    /// The right operands.
    pub rhs: Interleaved<T>,
    sums: Interleaved<T>,
    witnesses: Option<Interleaved<T>>,
    /// The results, one row a product.
    items: Scratch<T>,
}

impl<T: Lane> Across<T> {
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
        sums: Option<MatMut<'_, T>>,
        epilogue: &mut impl Epilogue<T>,
    ) {
        self.sums.multiply(kernel, self.lhs.bundle(), self.rhs.bundle(), self.witnesses.as_mut());
        let [m, n] = self.sums.shape;
        let mut items = Sums::carve(&mut self.items, count, m * n, self.witnesses.is_some());
        if let (Some(from), Some(to)) = (&mut self.witnesses, &mut items.witnesses) {
            from.store(to.reborrow());
        }
        let mut values = sums;
        let mut items =
            Sums { values: values.as_mut().map_or(items.values, MatMut::reborrow), ..items };
        self.sums.store(items.values.reborrow());
        epilogue.finish(0, 0, items);
    }
}

/// The side of a tile of sums. With its operands it fills 15 registers.
const SIDE: usize = 3;

#[inline(always)]
pub(super) fn across<T: Lane, S: Isa, K: Accumulate<T>>(
    isa: S,
    kernel: &K,
    lhs: Bundle<'_, T>,
    rhs: Bundle<'_, T>,
    out: &mut Sums<'_, T>,
) {
    let (lanes, algebra, [m, k], [depth, n]) =
        (Vector::<T, S>::LANES, kernel.algebra(), lhs.shape, rhs.shape);
    assert!(k == depth && lhs.values.len() == m * k * lanes && rhs.values.len() == k * n * lanes);
    assert!(out.values.rows() == m * n && out.values.cols() <= lanes);
    for i in (0..m).step_by(SIDE) {
        for j in (0..n).step_by(SIDE) {
            // A tile at an edge repeats the last row or column.
            let (rows, cols) = (
                [i, (i + 1).min(m - 1), (i + 2).min(m - 1)],
                [j, (j + 1).min(n - 1), (j + 2).min(n - 1)],
            );
            let mut sums = [[Vector::splat(isa, algebra.zero()); SIDE]; SIDE];
            let mut witnesses = [[Vector::splat(isa, T::from_index(-1)); SIDE]; SIDE];
            for p in 0..k {
                let index = Vector::splat(isa, T::from_index(p as i64));
                let (mut left, mut right) = ([index; SIDE], [index; SIDE]);
                for s in 0..SIDE {
                    let (a, b) = (
                        rows[s] * lhs.strides[0] + p * lhs.strides[1],
                        p * rhs.strides[0] + cols[s] * rhs.strides[1],
                    );
                    // SAFETY: a bundle's strides are dense in one order or the other, so an element
                    // inside its shape is one of the vectors whose number was just checked.
                    unsafe {
                        left[s] = Vector::read(isa, lhs.values.as_ptr().add(a * lanes));
                        right[s] = Vector::read(isa, rhs.values.as_ptr().add(b * lanes));
                    }
                }
                for r in 0..SIDE {
                    for c in 0..SIDE {
                        kernel.take(
                            &mut sums[r][c],
                            &mut witnesses[r][c],
                            left[r],
                            right[c],
                            index,
                        );
                    }
                }
            }
            for r in 0..SIDE {
                for c in 0..SIDE {
                    sums[r][c].store(out.values.row(rows[r] * n + cols[c]));
                    if K::WITNESSES
                        && let Some(out) = &mut out.witnesses
                    {
                        witnesses[r][c].store(out.row(rows[r] * n + cols[c]));
                    }
                }
            }
        }
    }
}
