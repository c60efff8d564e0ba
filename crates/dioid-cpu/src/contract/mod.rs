//! The contraction driver: `sums[i, j] = ⊕_p lhs[i, p] ⊗ rhs[p, j]`, blocked, packed and threaded.
//!
//! Three things plug in:
//!
//! | Hook | Decides |
//! | --- | --- |
//! | [`Kernel`], usually from an [`Algebra`] | ⊕ and ⊗, and whether witnesses are kept |
//! | [`Source`] | an operand's values, made block by block as it is packed |
//! | [`Epilogue`] | what becomes of each finished block, while it is still in cache |
//!
//! Shapes and layouts alone choose the route and the order of every sum. Threads get separate
//! outputs, or parts of the inner dimension whose bounds the shapes fix.

mod across;
mod algebra;
mod blocks;
mod dot;
mod kernel;
mod output;
mod pack;
mod repeated;
mod runs;
mod scalar;
mod source;
mod tile;

pub use across::{Across, Bundle, Interleaved, lane_groups, suits_lanes};
pub use algebra::{
    Algebra, Arithmetic, IntegerMaxPlus, MaxMin, MaxPlus, MaxTimes, MinPlus, Selective,
};
pub use blocks::scratch_per_thread;
pub use kernel::{Kernel, Pass, Plain, Witnessed};
pub use output::{Epilogue, Rounded, Sums, Times};
pub use pack::{DEPTH, Packed, Panels, for_rows, panel_width};
pub use repeated::Accum;
pub use runs::{ByRuns, Search, suits_runs};
pub use scalar::{Scalar, ScalarAlgebra};
pub use source::{Order, Source, Transposed, Widened, gather_rows, read_rows};

use self::blocks::{Job, Rhs, Route};
use crate::float::Float;
use crate::matrix::MatMut;
use crate::memory::{Result, Scratch};
use crate::parallel::{self, Cut, Split, Threads};
use crate::simd::{Lane, Level, MAX_LANES};

/// With at most this many outputs, a long inner dimension is cut into parts.
const FEW_OUTPUTS: usize = 96 * 96;
/// The shortest such part, and the most parts.
const PART_DEPTH: usize = 4096;
const MOST_PARTS: usize = 32;

/// One matrix product, ready to run.
pub struct Contraction<'a, T> {
    job: Job<'a, T>,
    threads: Threads,
}

impl<'a, T: Lane> Contraction<'a, T> {
    /// `lhs × rhs`.
    ///
    /// # Panics
    /// If the inner sizes differ.
    #[inline]
    pub fn new(kernel: &'a dyn Kernel<T>, lhs: &'a dyn Source<T>, rhs: &'a dyn Source<T>) -> Self {
        Self {
            job: Job::new(Level::current(), kernel, lhs, Rhs::Source(rhs)),
            threads: Threads::ALL,
        }
    }

    /// `lhs × rhs`, for a right operand that serves many products.
    #[inline]
    pub fn prepacked(
        kernel: &'a dyn Kernel<T>,
        lhs: &'a dyn Source<T>,
        rhs: &'a Packed<T>,
    ) -> Self {
        Self { job: Job::new(rhs.level(), kernel, lhs, Rhs::Packed(rhs)), threads: Threads::ALL }
    }

    /// Limits the threads.
    #[inline]
    pub fn threads(self, threads: Threads) -> Self {
        Self { threads, ..self }
    }

    /// Writes the product to `sums`.
    #[inline]
    pub fn write(self, sums: MatMut<'_, T>) -> Result<()> {
        self.run(Some(sums), ())
    }

    /// Writes the product to `out`, rounding it once if `out` is a 16-bit type.
    #[inline]
    pub fn write_rounded<F: Float<Wide = T>>(self, out: MatMut<'_, F>) -> Result<()> {
        match F::as_wide_mut(out) {
            Ok(sums) => self.write(sums),
            Err(out) => self.run(None, Rounded(out)),
        }
    }

    /// Hands each finished block to `epilogue`. The blocks lie in `sums` if it is given, whose
    /// earlier contents are ignored, and otherwise in scratch.
    ///
    /// # Panics
    /// If `sums` has the wrong shape, or is given to a kernel that keeps witnesses.
    #[inline]
    pub fn run<E: Epilogue<T>>(
        self,
        mut sums: Option<MatMut<'_, T>>,
        mut epilogue: E,
    ) -> Result<()> {
        let Self { job, threads } = self;
        let [m, k, n] = job.size;
        if let Some(sums) = &sums {
            assert!(sums.rows() == m && sums.cols() == n && !job.kernel.has_witnesses());
        }
        if m == 0 || n == 0 {
            return Ok(());
        }
        if let Some(sums) = &mut sums
            && job.run_at_once(sums.reborrow())
        {
            epilogue.finish(0, 0, Sums::new(sums.reborrow()));
            return Ok(());
        }
        let threads = threads.count(work(job.size));
        if k >= 2 * PART_DEPTH && m.saturating_mul(n) <= FEW_OUTPUTS {
            return by_parts(&job, threads, sums, &mut |i, j, block| epilogue.finish(i, j, block));
        }
        if threads == 1 {
            return job.run([0..m, 0..k, 0..n], sums.map(Sums::new), &mut |i, j, block| {
                epilogue.finish(i, j, block)
            });
        }
        let (row_parts, col_parts) = grid(&job, threads);
        let mut tasks = Vec::with_capacity(row_parts * col_parts);
        for (rows, band) in parallel::divide((sums, epilogue), Cut::Rows, m, tile::ROWS, row_parts)
        {
            let parts = parallel::divide(band, Cut::Cols, n, job.panel_width(), col_parts);
            tasks.extend(parts.into_iter().map(|(cols, part)| (rows.clone(), cols, part)));
        }
        parallel::for_each(tasks, threads, |(rows, cols, (sums, mut epilogue))| {
            job.run([rows, 0..k, cols], sums.map(Sums::new), &mut |i, j, block| {
                epilogue.finish(i, j, block)
            })
        })
    }
}

/// The work of a product. A thin one is bound by reading its operands, a shallow one by writing its
/// result and a tiny one by getting started, and not by arithmetic.
fn work([m, k, n]: [usize; 3]) -> usize {
    m.max(8).saturating_mul(k.max(16)).saturating_mul(n.max(8))
}

/// Shares a batch of `count` products of size `[m, k, n]` among threads: calls `f` with runs of the
/// batch, their rows of `out`, and the threads left for each product. It does nothing if the
/// products have no outputs.
pub fn for_products<O: Split>(
    count: usize,
    size: [usize; 3],
    out: O,
    f: impl Fn(std::ops::Range<usize>, O, Threads) -> Result<()> + Sync,
) -> Result<()> {
    // Tiny products go a vector's worth at a time.
    let step = if count >= 16 * MAX_LANES { MAX_LANES } else { 1 };
    if size[0] == 0 || size[2] == 0 {
        Ok(())
    } else {
        Threads::ALL.runs(Cut::Rows, count, step, work(size), out, f)
    }
}

/// How many parts to cut the rows and the columns into.
fn grid<T: Lane>(job: &Job<'_, T>, threads: usize) -> (usize, usize) {
    let [m, _, n] = job.size;
    let (row_tiles, panels) = (m.div_ceil(tile::ROWS), n.div_ceil(job.panel_width()));
    // A task packs what it reads, so each operand that needs packing costs about this many
    // multiply-adds an element, again in every task.
    let lhs_cost = if job.lhs_in_place() { 4 } else { 24 };
    let rhs_cost = if job.route == Route::Blocked && !job.is_prepacked() { 24 } else { 4 };
    let time = |&(row_parts, col_parts): &(usize, usize)| {
        let rows = m.min(row_tiles.div_ceil(row_parts) * tile::ROWS) as u128;
        let cols = n.min(panels.div_ceil(col_parts) * job.panel_width()) as u128;
        rows * cols + lhs_cost * rows + rhs_cost * cols
    };
    let grids = (1..=threads.min(row_tiles)).map(|parts| (parts, (threads / parts).min(panels)));
    grids.min_by_key(time).unwrap_or((1, 1))
}

/// Sums parts of the inner dimension apart, then in order. This gives a product with few outputs
/// something to share among threads, and a long sum a smaller error.
fn by_parts<T: Lane>(
    job: &Job<'_, T>,
    threads: usize,
    sums: Option<MatMut<'_, T>>,
    finish: &mut blocks::Finish<'_, T>,
) -> Result<()> {
    let [m, k, n] = job.size;
    let parts = (k / PART_DEPTH).min(MOST_PARTS);
    let depth = k.div_ceil(parts).next_multiple_of(pack::DEPTH);
    let witnesses = job.kernel.has_witnesses();
    let size = Sums::<T>::size(m, n, witnesses);
    let mut buffer = Scratch::<T>::matrix(k.div_ceil(depth), size)?;
    parallel::for_each(
        buffer.chunks_mut(size).enumerate().collect(),
        threads,
        |(part, buffer)| {
            let inner = part * depth..k.min((part + 1) * depth);
            job.run(
                [0..m, inner, 0..n],
                Some(Sums::carve(buffer, m, n, witnesses)),
                &mut |_, _, _| (),
            )
        },
    )?;
    let (first, rest) = buffer.split_at_mut(size);
    let mut total = Sums::carve(first, m, n, witnesses);
    for later in rest.chunks_mut(size) {
        job.kernel.merge(job.level, total.reborrow(), Sums::carve(later, m, n, witnesses));
    }
    if let Some(mut sums) = sums {
        (0..m).for_each(|i| sums.row(i).copy_from_slice(total.values.row(i)));
        finish(0, 0, Sums::new(sums));
    } else {
        finish(0, 0, total);
    }
    Ok(())
}

/// Values that go with each row and each column of a product, for an [`Epilogue`] to hold.
#[derive(Clone, Copy)]
pub struct Margins<'a, T> {
    /// One value a row.
    pub rows: &'a [T],
    /// One value a column.
    pub cols: &'a [T],
}

impl<T: Sync> Split for Margins<'_, T> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let Self { rows, cols } = self;
        match cut {
            Cut::Rows(at) => (Self { rows: &rows[..at], cols }, Self { rows: &rows[at..], cols }),
            Cut::Cols(at) => (Self { rows, cols: &cols[..at] }, Self { rows, cols: &cols[at..] }),
        }
    }
}
