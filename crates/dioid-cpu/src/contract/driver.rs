//! A whole product, and its sharing among threads.

use std::ops::Range;

use super::blocks::{Finish, ProductJob, Rhs};
use super::kernel::Kernel;
use super::microkernel::Region;
use super::output::{Epilogue, Rounded, Sums};
use super::pack::Packed;
use super::source::Source;
use crate::float::Float;
use crate::matrix::MatMut;
use crate::memory::{Result, Scratch};
use crate::parallel::{self, Cut, Split, Threads};
use crate::simd::{Lane, Level, MAX_LANES};
use crate::tuning::{KC, MR, SPLIT_K_OUTPUTS, SPLIT_K_PARTS, SPLIT_K_TERMS};

/// One matrix product, ready to run.
pub struct Contraction<'a, T> {
    job: ProductJob<'a, T>,
    threads: Threads,
}

impl<'a, T: Lane> Contraction<'a, T> {
    /// `lhs × rhs`.
    ///
    /// # Panics
    /// If the inner sizes differ.
    #[inline]
    pub fn new(kernel: &'a dyn Kernel<T>, lhs: &'a dyn Source<T>, rhs: &'a dyn Source<T>) -> Self {
        let job = ProductJob::new(Level::current(), kernel, lhs, Rhs::Source(rhs));
        Self { job, threads: Threads::ALL }
    }

    /// `lhs × rhs`, for a right operand that serves many products.
    #[inline]
    pub fn prepacked(
        kernel: &'a dyn Kernel<T>,
        lhs: &'a dyn Source<T>,
        rhs: &'a Packed<T>,
    ) -> Self {
        let job = ProductJob::new(rhs.level, kernel, lhs, Rhs::Packed(rhs));
        Self { job, threads: Threads::ALL }
    }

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
    pub fn run<E: Epilogue<T>>(self, sums: Option<MatMut<'_, T>>, mut epilogue: E) -> Result<()> {
        let (job, threads) = (&self.job, self.threads.count(work(self.job.size)));
        if let Some(sums) = &sums {
            assert!([sums.rows(), sums.cols()] == [job.size[0], job.size[2]]);
            assert!(!job.kernel.has_witnesses());
        }
        if threads == 1 || job.size[0] == 0 || job.size[2] == 0 || splits_k(job.size) {
            run_whole(job, threads, sums, &mut |i, j, block| epilogue.finish(i, j, block))
        } else {
            run_on_grid(job, threads, sums, Box::new(epilogue))
        }
    }
}

/// The work of a product. A thin one is bound by reading its operands, a shallow one by writing its
/// result and a tiny one by getting started, and not by arithmetic.
#[inline]
fn work([m, k, n]: [usize; 3]) -> usize {
    m.max(8).saturating_mul(k.max(16)).saturating_mul(n.max(8))
}

/// Whether a product's inner dimension is cut into parts. The number of threads has no say in that.
#[inline]
fn splits_k([m, k, n]: [usize; 3]) -> bool {
    k >= 2 * SPLIT_K_TERMS && m.saturating_mul(n) <= SPLIT_K_OUTPUTS
}

/// Shares a batch of `count` products of size `[m, k, n]` among threads: calls `f` with runs of the
/// batch, their rows of `out`, and the threads left for each product. It does nothing if the
/// products have no outputs.
pub fn for_products<O: Split>(
    count: usize,
    size: [usize; 3],
    out: O,
    f: impl Fn(Range<usize>, O, Threads) -> Result<()> + Sync,
) -> Result<()> {
    // Tiny products go a vector's worth at a time.
    let step = if count >= 16 * MAX_LANES { MAX_LANES } else { 1 };
    if size[0] == 0 || size[2] == 0 {
        Ok(())
    } else {
        Threads::ALL.runs(Cut::Rows, count, step, work(size), out, f)
    }
}

/// Runs a product whose outputs are not shared among threads.
#[inline(never)]
fn run_whole<T: Lane>(
    job: &ProductJob<'_, T>,
    threads: usize,
    mut sums: Option<MatMut<'_, T>>,
    finish: &mut Finish<'_, T>,
) -> Result<()> {
    let [m, k, n] = job.size;
    if m == 0 || n == 0 {
        Ok(())
    } else if let Some(sums) = &mut sums
        && job.run_at_once(sums.reborrow())
    {
        finish(0, 0, Sums::new(sums.reborrow()));
        Ok(())
    } else if splits_k(job.size) {
        run_split_k(job, threads, sums, finish)
    } else {
        job.run(Region { rows: 0..m, terms: 0..k, cols: 0..n }, sums.map(Sums::new), finish)
    }
}

/// An [`Epilogue`] whose type is erased, so that the sharing of work is compiled once for all of them.
trait AnyEpilogue<'e, T>: Send {
    fn finish_block(&mut self, row: usize, col: usize, block: Sums<'_, T>);
    fn split_box(self: Box<Self>, cut: Cut) -> (BoxedEpilogue<'e, T>, BoxedEpilogue<'e, T>);
}

type BoxedEpilogue<'e, T> = Box<dyn AnyEpilogue<'e, T> + 'e>;

impl<'e, T, E: Epilogue<T> + 'e> AnyEpilogue<'e, T> for E {
    fn finish_block(&mut self, row: usize, col: usize, block: Sums<'_, T>) {
        self.finish(row, col, block);
    }

    fn split_box(self: Box<Self>, cut: Cut) -> (BoxedEpilogue<'e, T>, BoxedEpilogue<'e, T>) {
        let (first, rest) = E::split(*self, cut);
        (Box::new(first), Box::new(rest))
    }
}

impl<T> Split for BoxedEpilogue<'_, T> {
    fn split(self, cut: Cut) -> (Self, Self) {
        self.split_box(cut)
    }
}

/// Cuts the outputs into a grid with one task a thread, choosing the grid whose slowest task is quickest.
#[inline(never)]
fn run_on_grid<T: Lane>(
    job: &ProductJob<'_, T>,
    threads: usize,
    sums: Option<MatMut<'_, T>>,
    epilogue: BoxedEpilogue<'_, T>,
) -> Result<()> {
    let ([m, k, n], width) = (job.size, job.panel_width());
    let (row_tiles, panels) = (m.div_ceil(MR), n.div_ceil(width));
    // Each task reads or packs its part of both operands, whatever the other tasks do.
    let [lhs_cost, rhs_cost] = job.operand_costs();
    let time = |&(row_parts, col_parts): &(usize, usize)| {
        let rows = m.min(row_tiles.div_ceil(row_parts) * MR) as u128;
        let cols = n.min(panels.div_ceil(col_parts) * width) as u128;
        rows * cols + lhs_cost * rows + rhs_cost * cols
    };
    let grids = (1..=threads.min(row_tiles)).map(|parts| (parts, (threads / parts).min(panels)));
    let (row_parts, col_parts) = grids.min_by_key(time).unwrap_or((1, 1));

    let mut tasks = Vec::with_capacity(row_parts * col_parts);
    for (rows, band) in parallel::divide((sums, epilogue), Cut::Rows, m, MR, row_parts) {
        for (cols, part) in parallel::divide(band, Cut::Cols, n, width, col_parts) {
            tasks.push((Region { rows: rows.clone(), terms: 0..k, cols }, part));
        }
    }
    parallel::for_each(tasks, threads, |(region, (sums, mut epilogue))| {
        job.run(region, sums.map(Sums::new), &mut |i, j, block| epilogue.finish_block(i, j, block))
    })
}

/// Sums each part of the inner dimension on its own, and then adds the parts in order. This gives a
/// product with few outputs something to share among threads, and a long sum a smaller error.
#[inline(never)]
fn run_split_k<T: Lane>(
    job: &ProductJob<'_, T>,
    threads: usize,
    sums: Option<MatMut<'_, T>>,
    finish: &mut Finish<'_, T>,
) -> Result<()> {
    let ([m, k, n], witnesses) = (job.size, job.kernel.has_witnesses());
    let depth = k.div_ceil((k / SPLIT_K_TERMS).min(SPLIT_K_PARTS)).next_multiple_of(KC);
    let size = Sums::<T>::size(m, n, witnesses);
    let mut buffer = Scratch::<T>::matrix(k.div_ceil(depth), size)?;
    let parts = parallel::pieces(0..k, depth).zip(buffer.chunks_mut(size)).collect();
    parallel::for_each(parts, threads, |(terms, buffer)| {
        let sums = Sums::carve(buffer, m, n, witnesses);
        job.run(Region { rows: 0..m, terms, cols: 0..n }, Some(sums), &mut |_, _, _| ())
    })?;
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
