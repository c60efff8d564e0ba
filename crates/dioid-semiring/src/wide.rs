//! Operands and results in the type that they are computed in, which is f32 or f64.
//!
//! The stored type of an operand matters only where it is read. So the CPU kernels take their operands
//! as [`Batch`]es, and are compiled for two types and not for every dtype.

use std::ops::Range;

use dioid_cpu::contract::{
    Interleaved, Order, Source, Transposed, Widened, read_rows, suits_lanes,
};
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::parallel::{Cut, ELEMENT_WORK, Split, Threads};
use dioid_cpu::reduce;
use dioid_cpu::simd::{Level, Real};
use dioid_tensor::Result;
use dioid_tensor::internal::{FloatElement, Layout, Matrices, Operands, by_item, write_wide};
use dioid_tensor::op::ForwardContext;

/// f32 or f64.
pub trait Wide: Real + FloatElement<Wide = Self> {}

impl<T: Real + FloatElement<Wide = T>> Wide for T {}

/// A batch of matrices whose elements are converted to `T` as they are read.
pub trait Batch<T: Real>: Sync {
    /// One of the matrices.
    fn item(&self, index: usize) -> BatchItem<'_, T>;

    /// [`Source::read`] of one of the matrices.
    fn read(&self, index: usize, level: Level, line: usize, start: usize, to: MatMut<'_, T>);

    /// Loads up to one vector's worth of matrices into the lanes of `to`.
    fn interleave(&self, items: Range<usize>, to: &mut Interleaved<T>) -> memory::Result<()> {
        let ([rows, cols], count) = (self.item(items.start).shape, items.len());
        let mut all = Scratch::matrix(count, rows * cols)?;
        for (index, one) in items.zip(all.chunks_exact_mut(rows * cols)) {
            read_rows(Level::current(), &self.item(index), 0, 0, MatMut::new(one, rows, cols))?;
        }
        to.load(&all.mat(count, rows * cols), Order::Rows)
    }
}

impl<F: FloatElement> Batch<F::Wide> for Matrices<'_, F> {
    fn item(&self, index: usize) -> BatchItem<'_, F::Wide> {
        let matrix = self.get(index);
        BatchItem { in_place: F::as_wide(matrix), ..BatchItem::converted(self, index, matrix) }
    }

    fn read(&self, index: usize, level: Level, line: usize, start: usize, to: MatMut<'_, F::Wide>) {
        Widened(self.get(index)).read(level, line, start, to);
    }

    fn interleave(&self, items: Range<usize>, to: &mut Interleaved<F::Wide>) -> memory::Result<()> {
        Matrices::interleave(self, items, to)
    }
}

/// One matrix of a [`Batch`].
pub struct BatchItem<'a, T> {
    batch: &'a dyn Batch<T>,
    index: usize,
    shape: [usize; 2],
    order: Order,
    in_place: Option<MatRef<'a, T>>,
}

impl<'a, T: Real> BatchItem<'a, T> {
    /// The item that `batch` converts from the matrix `stored`.
    pub fn converted<S: Copy>(
        batch: &'a dyn Batch<T>,
        index: usize,
        stored: MatRef<'_, S>,
    ) -> Self {
        let shape = [stored.rows(), stored.cols()];
        Self { batch, index, shape, order: stored.order(), in_place: None }
    }
}

impl<T: Real> Source<T> for BatchItem<'_, T> {
    fn shape(&self) -> [usize; 2] {
        self.shape
    }

    fn order(&self) -> Order {
        self.order
    }

    fn in_place(&self) -> Option<MatRef<'_, T>> {
        self.in_place
    }

    fn read(&self, level: Level, line: usize, start: usize, to: MatMut<'_, T>) {
        self.batch.read(self.index, level, line, start, to);
    }
}

/// The operands of a batch of products.
#[derive(Clone, Copy)]
pub struct WideOperands<'a, T> {
    pub lhs: &'a dyn Batch<T>,
    pub rhs: &'a dyn Batch<T>,
    /// The matrices of each operand, with each component counted.
    pub count: usize,
    /// `[m, k, n]`.
    pub size: [usize; 3],
}

impl<'a, T: Real> WideOperands<'a, T> {
    pub fn new<F: FloatElement<Wide = T>>(stored: &'a Operands<'_, F>) -> Self {
        Self { lhs: &stored.lhs, rhs: &stored.rhs, count: stored.count, size: stored.size }
    }

    /// Whether the products are best run one to a lane, if each element goes through `passes` loops.
    pub fn suit_lanes(&self, passes: usize) -> bool {
        suits_lanes::<T>(Level::current(), self.count, self.size, passes)
    }
}

/// Takes the operands, the results with one row for each matrix, and the residual if it is wanted.
type ForwardKernel<'k, T, R> =
    dyn Fn(WideOperands<'_, T>, MatMut<'_, T>, Option<MatMut<'_, R>>) -> memory::Result<()> + 'k;

/// Runs the forward pass of a product whose operands and result are stored as `F`.
pub fn forward<'a, F: FloatElement, R: Copy>(
    cx: &mut ForwardContext<'a>,
    residual: Option<&'a mut [R]>,
    kernel: &ForwardKernel<'_, F::Wide, R>,
) -> Result<()> {
    let stored = Operands::<F>::new(cx)?;
    let residual = residual.map(|residual| by_item(residual, stored.count));
    write_wide(cx.output::<F>(0)?, |y| {
        Ok(kernel(WideOperands::new(&stored), by_item(y, stored.count), residual)?)
    })
}

/// The maximum of each row of `a`, and then of each column of `b`. It is NaN for a line that has one.
pub fn line_maxima<T: Real>(
    a: &dyn Source<T>,
    b: &dyn Source<T>,
    threads: Threads,
) -> memory::Result<Scratch<T>> {
    let ([m, k], [_, n], level) = (a.shape(), b.shape(), Level::current());
    let mut maxima = Scratch::new(m + n)?;
    let (rows, cols) = maxima.split_at_mut(m);
    for (lines, out) in [(a, rows), (&Transposed(b), cols)] {
        threads.runs(Cut::Rows, out.len(), 64, k * ELEMENT_WORK / 2, out, |run, out, _| {
            reduce::rows_of(level, &reduce::MAX, lines, run.start, out)
        })?;
    }
    Ok(maxima)
}

/// The view without the repeats of its broadcast axes.
pub fn distinct(layout: &Layout) -> Layout {
    let sizes = layout.shape().iter().zip(layout.strides());
    let ranges = sizes.map(|(&size, &stride)| 0..if stride == 0 { 1 } else { size });
    layout.block(&ranges.collect::<Vec<_>>())
}

/// An output with one matrix for each component.
pub struct Planes<'a, T>(pub Vec<MatMut<'a, T>>);

impl<'a, T: Copy> Planes<'a, T> {
    /// Cuts the rows of `all` into equal parts.
    pub fn new(mut all: MatMut<'a, T>, components: usize) -> Self {
        let (items, mut planes) = (all.rows() / components, Vec::with_capacity(components));
        for _ in 0..components {
            let plane;
            (plane, all) = all.split_rows(items);
            planes.push(plane);
        }
        Self(planes)
    }

    pub fn item(&mut self, slot: usize, rows: usize, cols: usize) -> Planes<'_, T> {
        Planes(self.0.iter_mut().map(|plane| plane.item(slot, rows, cols)).collect())
    }
}

impl<T: Copy + Send> Split for Planes<'_, T> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let (first, rest) = self.0.into_iter().map(|plane| plane.split(cut)).unzip();
        (Self(first), Self(rest))
    }
}
