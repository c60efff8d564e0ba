//! The routes of a product, and their loops over cache blocks. One thread runs each piece.

use std::ops::Range;

use super::kernel::{Kernel, Pass};
use super::output::Sums;
use super::pack::{self, DEPTH, Packed, Panels};
use super::source::{Order, Source, Transposed, read_rows};
use crate::matrix::{MatMut, MatRef};
use crate::memory::{Result, Scratch};
use crate::simd::{Lane, Level, MAX_LANES};
use crate::transpose::transpose;

/// Rows of the left operand that meet each panel while it is hot: whole tiles, and whole vectors
/// when a column-major operand is transposed.
const STRIP: usize = 48;
/// Rows whose unfinished sums are held in scratch at once.
const HELD_ROWS: usize = 12 * STRIP;
/// An operand of at most this many bytes stays in L1 as it lies.
const SMALL_BYTES: usize = 24 << 10;
/// Up to this many rows, packing the right operand costs more than it saves.
const THIN_ROWS: usize = 12;
/// Rows of an unpacked right operand read side by side; the prefetcher follows this many streams.
const THIN_DEPTH: usize = 16;
/// Up to this many rows or columns, inner products beat tiles that would be mostly padding.
const FEW_VECTORS: usize = 4;
const DOT_DEPTH: usize = 2048;

/// A bound on the elements of `bytes` each that one thread packs for a product of size `[m, k, n]`, or
/// for it and its two `gradients`.
pub fn scratch_per_thread(
    level: Level,
    bytes: usize,
    [m, k, n]: [usize; 3],
    gradients: bool,
) -> usize {
    let panel = pack::panel_width::<u8>(level) / bytes;
    let widest = block_bytes(level) / bytes / DEPTH;
    let one = |[m, k, n]: [usize; 3]| {
        let cols = if n <= FEW_VECTORS { m.max(n) } else { n };
        let blocked =
            k.min(DEPTH) * (cols.min(widest).next_multiple_of(panel) + m.min(STRIP) + MAX_LANES);
        let dots =
            if m.min(n) <= FEW_VECTORS { k.min(DOT_DEPTH) * (n.min(32) + m.min(STRIP)) } else { 0 };
        blocked.max(dots)
    };
    [[m, k, n], [m, n, k], [k, m, n]][..if gradients { 3 } else { 1 }]
        .iter()
        .copied()
        .map(one)
        .max()
        .unwrap_or(0)
}

/// Half of L2, which CPUs with 64-byte vectors have more of.
#[inline]
fn block_bytes(level: Level) -> usize {
    if level.lanes::<u8>() == 64 { 512 << 10 } else { 256 << 10 }
}

/// Takes a finished block and its place in the piece.
pub type Finish<'a, T> = dyn FnMut(usize, usize, Sums<'_, T>) + 'a;

#[derive(Clone, Copy)]
pub enum Rhs<'a, T> {
    Source(&'a dyn Source<T>),
    Packed(&'a Packed<T>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// The right operand is packed block by block, or was packed before.
    Blocked,
    /// The right operand fits in L1, and is read as it lies.
    Small,
    /// A few rows times a row-major matrix, which is streamed as it lies.
    Thin,
    /// A matrix and a few vectors, all contiguous along the inner dimension.
    Dots,
    /// A column-major matrix times a few vectors, run as its transpose.
    Flipped,
}

pub struct Job<'a, T> {
    pub level: Level,
    pub kernel: &'a dyn Kernel<T>,
    lhs: &'a dyn Source<T>,
    rhs: Rhs<'a, T>,
    /// `[m, k, n]`.
    pub size: [usize; 3],
    pub route: Route,
}

impl<'a, T: Lane> Job<'a, T> {
    #[inline]
    pub fn new(
        level: Level,
        kernel: &'a dyn Kernel<T>,
        lhs: &'a dyn Source<T>,
        rhs: Rhs<'a, T>,
    ) -> Self {
        let ([m, k], [depth, n]) = match rhs {
            Rhs::Source(rhs) => (lhs.shape(), rhs.shape()),
            Rhs::Packed(rhs) => (lhs.shape(), rhs.shape()),
        };
        assert_eq!(k, depth, "the inner sizes differ");
        let mut job = Self { level, kernel, lhs, rhs, size: [m, k, n], route: Route::Blocked };
        if let Rhs::Source(rhs) = rhs {
            job.route = job.choose(rhs);
        }
        job
    }

    #[inline]
    fn choose(&self, rhs: &dyn Source<T>) -> Route {
        let ([m, k, n], lanes) = (self.size, self.level.lanes::<T>());
        let few = FEW_VECTORS.min(lanes / 2);
        let long = k >= 2 * lanes;
        // What one block of a deep operand spans depends on its stride.
        let stride = rhs.in_place().map_or(n, |rhs| rhs.strides()[0].unsigned_abs());
        let span = if k <= DEPTH { n } else { n.max(stride) };
        if n <= few && long && (m <= few || self.lhs.order() == Order::Rows) {
            Route::Dots
        } else if n <= few && m >= 2 * lanes && self.kernel.commutes() {
            Route::Flipped
        } else if m <= FEW_VECTORS && long && rhs.order() == Order::Cols {
            Route::Dots
        } else if !rhs.in_place().is_some_and(|rhs| rhs.has_rows()) {
            Route::Blocked
        } else if k.min(DEPTH).saturating_mul(span.max(lanes)) <= SMALL_BYTES / size_of::<T>() {
            Route::Small
        } else if m <= THIN_ROWS {
            Route::Thin
        } else {
            Route::Blocked
        }
    }

    #[inline]
    pub fn panel_width(&self) -> usize {
        pack::panel_width::<T>(self.level)
    }

    pub fn lhs_in_place(&self) -> bool {
        self.direct_lhs().is_some()
    }

    pub fn is_prepacked(&self) -> bool {
        matches!(self.rhs, Rhs::Packed(_))
    }

    /// The left operand, if tiles should read it as it lies. They can take any strides, but those
    /// of a large column-major matrix touch a new line at each step, which pays only for one panel.
    #[inline]
    fn direct_lhs(&self) -> Option<MatRef<'a, T>> {
        let [m, k, n] = self.size;
        let small = m.saturating_mul(k) <= SMALL_BYTES / size_of::<T>();
        self.lhs.in_place().filter(|lhs| {
            lhs.has_rows()
                || (self.route != Route::Dots && (small || (m <= 64 && n <= self.panel_width())))
        })
    }

    /// The rows and the columns of the right operand that are worked on at once (`kc`, `nc`).
    #[inline]
    fn block(&self, k: usize, n: usize) -> (usize, usize) {
        let even = |len: usize, most: usize, step: usize| {
            if len <= most {
                len.max(1)
            } else {
                len.div_ceil(len.div_ceil(most)).next_multiple_of(step)
            }
        };

        let (depth, width) = match self.route {
            Route::Dots => (DOT_DEPTH, 32),
            Route::Thin if self.size[2] > 4 * self.panel_width() => (THIN_DEPTH, 4096),
            _ => (DEPTH, block_bytes(self.level) / size_of::<T>() / DEPTH),
        };
        (even(k, depth, 16), even(n, width, self.panel_width()))
    }

    /// Computes a product that is one block and needs no packing, and tells whether it was one.
    /// Such a product takes less time than setting up the loops does.
    #[inline]
    pub fn run_at_once(&self, sums: MatMut<'_, T>) -> bool {
        let [m, k, n] = self.size;
        if m > STRIP || k == 0 || k > DEPTH || k.saturating_mul(n) > SMALL_BYTES / size_of::<T>() {
            return false;
        }
        let right = match self.rhs {
            Rhs::Packed(packed) => Some(packed.block(0..k, 0..n)),
            Rhs::Source(source) if self.route == Route::Small => {
                source.in_place().and_then(|rhs| Panels::in_place(self.level, rhs))
            }
            Rhs::Source(_) => None,
        };
        let (Some(left), Some(right)) = (self.direct_lhs(), right) else { return false };
        self.kernel.tiles(self.level, left, right, Sums::new(sums), Pass { start: 0, first: true });
        true
    }

    /// Computes the block `rows` by `cols` of the product, over the terms `inner`.
    pub fn run(
        &self,
        [rows, inner, cols]: [Range<usize>; 3],
        mut sums: Option<Sums<'_, T>>,
        finish: &mut Finish<'_, T>,
    ) -> Result<()> {
        if let (Route::Flipped, Rhs::Source(rhs)) = (self.route, self.rhs) {
            return self.flipped(rhs, [rows, inner, cols], sums, finish);
        }
        let (m, k, n) = (rows.len(), inner.len(), cols.len());
        let (kc, nc) = self.block(k, n);
        let witnesses = self.kernel.has_witnesses();
        // With one pass a strip is finished at once, and every strip can use the same scratch.
        let one_pass = k <= kc;
        let mc = if one_pass || sums.is_some() { m } else { HELD_ROWS };
        let held_rows = if sums.is_some() { 0 } else { m.min(if one_pass { STRIP } else { mc }) };
        let mut held = Scratch::<T>::new(Sums::<T>::size(held_rows, nc, witnesses))?;
        let (lhs_in_place, mut lhs_buffer, mut rhs_buffer) = (self.direct_lhs(), None, None);

        for j in chunks(0..n, nc) {
            let from_cols = cols.start + j.start..cols.start + j.end;
            for band in chunks(0..m, mc) {
                let mut held = Sums::carve(&mut held, held_rows, j.len(), witnesses);
                for p in chunks(inner.clone(), kc) {
                    let pass = Pass { start: p.start, first: p.start == inner.start };
                    let right =
                        self.right(p.clone(), from_cols.clone(), &mut rhs_buffer, [kc, nc])?;
                    for i in chunks(band.clone(), STRIP) {
                        let mut block = match &mut sums {
                            Some(sums) => sums.block(i.clone(), j.clone()),
                            None if one_pass => held.block(0..i.len(), 0..j.len()),
                            None => {
                                held.block(i.start - band.start..i.end - band.start, 0..j.len())
                            }
                        };
                        let from_rows = rows.start + i.start..rows.start + i.end;
                        let left = match lhs_in_place {
                            Some(lhs) => lhs.block(from_rows, p.clone()),
                            None => {
                                let buffer = ready(&mut lhs_buffer, m.min(STRIP) * kc)?;
                                let to = MatMut::new(buffer, i.len(), p.len());
                                read_rows(self.level, self.lhs, from_rows.start, p.start, to)?;
                                MatRef::new(buffer, i.len(), p.len())
                            }
                        };
                        self.multiply(left, right, block.reborrow(), pass);
                        if p.end == inner.end {
                            finish(i.start, j.start, block);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn multiply(
        &self,
        left: MatRef<'_, T>,
        right: Right<'_, T>,
        mut sums: Sums<'_, T>,
        pass: Pass,
    ) {
        match right {
            Right::Panels(panels) => self.kernel.tiles(self.level, left, panels, sums, pass),
            Right::Columns(columns) => self.kernel.dots(self.level, left, columns, sums, pass),
            Right::Empty => {
                sums.values.fill(self.kernel.zero());
                sums.witnesses.iter_mut().for_each(|witnesses| witnesses.fill(T::from_index(-1)));
            }
        }
    }

    /// A block of the right operand, in the form that the route's kernel takes.
    #[inline]
    fn right<'b>(
        &'b self,
        rows: Range<usize>,
        cols: Range<usize>,
        buffer: &'b mut Option<Scratch<T>>,
        [kc, nc]: [usize; 2],
    ) -> Result<Right<'b, T>> {
        let source = match self.rhs {
            _ if rows.is_empty() => return Ok(Right::Empty),
            Rhs::Packed(packed) => return Ok(Right::Panels(packed.block(rows, cols))),
            Rhs::Source(source) => source,
        };
        let in_place = source.in_place().map(|rhs| rhs.block(rows.clone(), cols.clone()));
        if self.route == Route::Dots {
            if let Some(columns) = in_place.map(MatRef::t).filter(MatRef::has_rows) {
                return Ok(Right::Columns(columns));
            }
            let buffer = ready(buffer, kc * nc)?;
            let to = MatMut::new(buffer, cols.len(), rows.len());
            read_rows(self.level, &Transposed(source), cols.start, rows.start, to)?;
            return Ok(Right::Columns(MatRef::new(buffer, cols.len(), rows.len())));
        }
        if self.route != Route::Blocked
            && let Some(panels) = in_place.and_then(|rhs| Panels::in_place(self.level, rhs))
        {
            return Ok(Right::Panels(panels));
        }
        let buffer = ready(buffer, pack::packed_len::<T>(self.level, kc, nc))?;
        pack::pack(self.level, source, rows, cols, buffer).map(Right::Panels)
    }

    /// Runs `rhsᵀ × lhsᵀ`, and transposes each finished block back.
    fn flipped(
        &self,
        rhs: &dyn Source<T>,
        [rows, inner, cols]: [Range<usize>; 3],
        mut sums: Option<Sums<'_, T>>,
        finish: &mut Finish<'_, T>,
    ) -> Result<()> {
        let (left, right) = (Transposed(rhs), Transposed(self.lhs));
        let job = Job::new(self.level, self.kernel, &left, Rhs::Source(&right));
        let witnesses = self.kernel.has_witnesses();
        let widest = job.block(inner.len(), rows.len()).1;
        let mut buffer = Scratch::new(Sums::<T>::size(widest, cols.len(), witnesses))?;
        job.run([cols, inner, rows], None, &mut |j, i, flipped| {
            let (height, width) = (flipped.values.cols(), flipped.values.rows());
            let mut block = match &mut sums {
                Some(sums) => sums.block(i..i + height, j..j + width),
                None => Sums::carve(&mut buffer, height, width, witnesses),
            };
            transpose(self.level, flipped.values.as_ref(), block.values.reborrow());
            if let (Some(from), Some(to)) = (&flipped.witnesses, &mut block.witnesses) {
                transpose(self.level, from.as_ref(), to.reborrow());
            }
            finish(i, j, block);
        })
    }
}

#[derive(Clone, Copy)]
enum Right<'a, T> {
    Panels(Panels<'a, T>),
    Columns(MatRef<'a, T>),
    Empty,
}

/// `range` in steps of `size`. An empty range is one empty step, so that an empty sum is written.
#[inline(always)]
fn chunks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let step = move |start: usize| start..range.end.min(start + size);
    std::iter::successors(Some(step(range.start)), move |last| {
        (last.end < range.end).then(|| step(last.end))
    })
}

/// Allocates a buffer on its first use.
#[inline]
fn ready<T: Lane>(buffer: &mut Option<Scratch<T>>, len: usize) -> Result<&mut [T]> {
    Ok(match buffer {
        Some(buffer) => buffer,
        None => buffer.insert(Scratch::new(len)?),
    })
}
