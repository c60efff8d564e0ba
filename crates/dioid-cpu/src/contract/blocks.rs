//! The routes of a product, and its loops over cache blocks. One thread runs each region.
//!
//! ```text
//! for NC columns:
//!     for a band of rows:             all of them, unless unfinished sums must wait in scratch
//!         for KC terms:               pack this block of rhs, which stays in L2
//!             for MC rows:            copy this block of lhs, unless tiles can read it in place
//!                 macrokernel, and after the last terms the epilogue
//! ```

use std::ops::Range;

use super::accumulate::Pass;
use super::kernel::Kernel;
use super::microkernel::Region;
use super::output::Sums;
use super::pack::{self, Packed, Panels};
use super::source::{Order, Source, Transposed, read_rows};
use crate::matrix::{MatMut, MatRef};
use crate::memory::{Result, Scratch};
use crate::simd::{Lane, Level, MAX_LANES};
use crate::transpose::transpose;
use crate::tuning::{self, DOT_BLOCK, FEW_VECTORS, KC, MC, l1_elements};

/// A bound on the elements of `bytes` each that one thread packs for a product of size `[m, k, n]`, or
/// for it and its two `gradients`.
pub fn scratch_per_thread(
    level: Level,
    bytes: usize,
    [m, k, n]: [usize; 3],
    gradients: bool,
) -> usize {
    let (panel, [dot_kc, dot_nc]) = (tuning::panel_width::<u8>(level) / bytes, DOT_BLOCK);
    let one = |[m, k, n]: [usize; 3]| {
        // A product with few columns may run as its transpose.
        let cols = if n <= FEW_VECTORS { m.max(n) } else { n }.min(tuning::nc(bytes));
        let blocked = k.min(KC) * (cols.next_multiple_of(panel) + m.min(MC) + MAX_LANES);
        let dots = k.min(dot_kc) * (n.min(dot_nc) + m.min(MC));
        if m.min(n) <= FEW_VECTORS { blocked.max(dots) } else { blocked }
    };
    let backward = if gradients { one([m, n, k]).max(one([k, m, n])) } else { 0 };
    one([m, k, n]).max(backward)
}

/// Takes a finished block and its place in the region.
pub type Finish<'a, T> = dyn FnMut(usize, usize, Sums<'_, T>) + 'a;

#[derive(Clone, Copy)]
pub enum Rhs<'a, T> {
    Source(&'a dyn Source<T>),
    Packed(&'a Packed<T>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ProductRoute {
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

/// The operands of a product, and the route that their shapes and layouts have chosen.
pub struct ProductJob<'a, T> {
    pub level: Level,
    pub kernel: &'a dyn Kernel<T>,
    lhs: &'a dyn Source<T>,
    rhs: Rhs<'a, T>,
    /// `[m, k, n]`.
    pub size: [usize; 3],
    route: ProductRoute,
    /// Whether [`run`](Self::run) adds to the sums that it is given.
    adds: bool,
}

impl<'a, T: Lane> ProductJob<'a, T> {
    #[inline]
    pub fn new(
        level: Level,
        kernel: &'a dyn Kernel<T>,
        lhs: &'a dyn Source<T>,
        rhs: Rhs<'a, T>,
    ) -> Self {
        let ([m, k], [depth, n]) = match rhs {
            Rhs::Source(rhs) => (lhs.shape(), rhs.shape()),
            Rhs::Packed(rhs) => (lhs.shape(), rhs.shape),
        };
        assert_eq!(k, depth, "the inner sizes differ");
        let (size, route) = ([m, k, n], ProductRoute::Blocked);
        let job = Self { level, kernel, lhs, rhs, size, route, adds: false };
        if let Rhs::Source(rhs) = rhs { Self { route: job.choose(rhs), ..job } } else { job }
    }

    /// The same product, to be added to sums that exist. It must have terms.
    #[inline]
    pub fn adding(self) -> Self {
        let route =
            if self.route == ProductRoute::Flipped { ProductRoute::Blocked } else { self.route };
        Self { route, adds: true, ..self }
    }

    #[inline(never)]
    fn choose(&self, rhs: &dyn Source<T>) -> ProductRoute {
        let ([m, k, n], lanes) = (self.size, self.level.lanes::<T>());
        let few = FEW_VECTORS.min(lanes / 2);
        let long = k >= 2 * lanes;
        // The memory that one block of a deep operand spans depends on its stride.
        let in_place = rhs.in_place().filter(MatRef::has_rows);
        let stride = in_place.map_or(n, |rhs| rhs.strides()[0].unsigned_abs());
        let span = k.min(KC).saturating_mul(if k <= KC { n } else { n.max(stride) }.max(lanes));
        if n <= few && long && (m <= few || self.lhs.order() == Order::Rows) {
            ProductRoute::Dots
        } else if n <= few && m >= 2 * lanes && self.kernel.commutes() {
            ProductRoute::Flipped
        } else if m <= FEW_VECTORS && long && rhs.order() == Order::Cols {
            ProductRoute::Dots
        } else if in_place.is_none() {
            ProductRoute::Blocked
        } else if m <= tuning::THIN_ROWS && span > tuning::THIN_LEAST_BYTES / size_of::<T>() {
            ProductRoute::Thin
        } else if span <= l1_elements::<T>() {
            ProductRoute::Small
        } else {
            ProductRoute::Blocked
        }
    }

    #[inline]
    pub fn panel_width(&self) -> usize {
        tuning::panel_width::<T>(self.level)
    }

    /// What a task pays for an element of each operand.
    pub fn operand_costs(&self) -> [u128; 2] {
        let packs_rhs = self.route == ProductRoute::Blocked && matches!(self.rhs, Rhs::Source(_));
        [self.direct_lhs().is_none(), packs_rhs]
            .map(|packs| if packs { tuning::PACKING_COST } else { tuning::READING_COST })
    }

    /// The left operand, if tiles should read it as it lies. They can take any strides, but those
    /// of a large column-major matrix touch a new line at each step, which pays only for one panel.
    #[inline]
    fn direct_lhs(&self) -> Option<MatRef<'a, T>> {
        let [m, k, n] = self.size;
        self.lhs.in_place().filter(|lhs| {
            let is_read_once = m <= tuning::STRIDED_ROWS && n <= self.panel_width();
            let is_cheap = is_read_once || m.saturating_mul(k) <= l1_elements::<T>();
            lhs.has_rows() || (is_cheap && self.route != ProductRoute::Dots)
        })
    }

    /// The rows and the columns of the right operand that are worked on at once: `kc` and `nc`. They
    /// are evened out, so that no last block is tiny.
    #[inline]
    fn block(&self, k: usize, n: usize) -> (usize, usize) {
        let even = |len: usize, most: usize, step: usize| {
            if len <= most {
                len.max(1)
            } else {
                len.div_ceil(len.div_ceil(most)).next_multiple_of(step)
            }
        };

        let [depth, width] = match self.route {
            ProductRoute::Dots => DOT_BLOCK,
            ProductRoute::Thin if self.size[2] > 4 * self.panel_width() => tuning::THIN_BLOCK,
            _ => [KC, tuning::nc(size_of::<T>())],
        };
        (even(k, depth, 16), even(n, width, self.panel_width()))
    }

    /// Computes a product that is one block and needs no packing, and tells whether it was one.
    /// Such a product takes less time than setting up the loops does.
    #[inline]
    pub fn run_at_once(&self, sums: MatMut<'_, T>) -> bool {
        let [m, k, n] = self.size;
        if m > MC || k == 0 || k > KC || k.saturating_mul(n) > l1_elements::<T>() {
            return false;
        }
        let right = match self.rhs {
            Rhs::Packed(packed) => Some(packed.block(0..k, 0..n)),
            Rhs::Source(source) if self.route == ProductRoute::Small => {
                source.in_place().and_then(|rhs| Panels::in_place(self.level, rhs))
            }
            Rhs::Source(_) => None,
        };
        let (Some(left), Some(right)) = (self.direct_lhs(), right) else { return false };
        self.kernel.tiles(self.level, left, right, Sums::new(sums), Pass { start: 0, first: true });
        true
    }

    /// Computes a region of the product, into `sums` if they are given and otherwise into scratch.
    #[inline(never)]
    pub fn run(
        &self,
        Region { rows, terms, cols }: Region,
        mut sums: Option<Sums<'_, T>>,
        finish: &mut Finish<'_, T>,
    ) -> Result<()> {
        if let (ProductRoute::Flipped, Rhs::Source(rhs)) = (self.route, self.rhs) {
            return self.flipped(rhs, Region { rows, terms, cols }, sums, finish);
        }
        let (m, k, n) = (rows.len(), terms.len(), cols.len());
        let (kc, nc) = self.block(k, n);
        let witnesses = self.kernel.has_witnesses();
        // With one pass `MC` rows are finished at once, and the next ones can use the same scratch.
        let one_pass = k <= kc;
        let band = if one_pass || sums.is_some() { m } else { tuning::HELD_ROWS };
        let held_rows = if sums.is_some() { 0 } else { m.min(if one_pass { MC } else { band }) };
        let mut held = Scratch::<T>::new(Sums::<T>::size(held_rows, nc, witnesses))?;
        let (lhs_in_place, mut lhs_buffer, mut rhs_buffer) = (self.direct_lhs(), None, None);

        for j in chunks(0..n, nc) {
            let from_cols = cols.start + j.start..cols.start + j.end;
            for band in chunks(0..m, band) {
                let mut held = Sums::carve(&mut held, held_rows, j.len(), witnesses);
                for p in chunks(terms.clone(), kc) {
                    let pass = Pass { start: p.start, first: p.start == terms.start && !self.adds };
                    let right =
                        self.right(p.clone(), from_cols.clone(), &mut rhs_buffer, [kc, nc])?;
                    for i in chunks(band.clone(), MC) {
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
                                let buffer = ready(&mut lhs_buffer, m.min(MC) * kc)?;
                                let to = MatMut::new(buffer, i.len(), p.len());
                                read_rows(self.level, self.lhs, from_rows.start, p.start, to)?;
                                MatRef::new(buffer, i.len(), p.len())
                            }
                        };
                        let (kernel, level, mut out) = (self.kernel, self.level, block.reborrow());
                        match right {
                            RhsBlock::Panels(panels) => {
                                kernel.tiles(level, left, panels, out, pass)
                            }
                            RhsBlock::Columns(columns) => {
                                kernel.dots(level, left, columns, out, pass)
                            }
                            RhsBlock::Empty => {
                                out.values.fill(kernel.zero());
                                if let Some(witnesses) = &mut out.witnesses {
                                    witnesses.fill(T::from_index(-1));
                                }
                            }
                        }
                        if p.end == terms.end {
                            finish(i.start, j.start, block);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// A block of the right operand, in the form that the route's kernel takes.
    #[inline]
    fn right<'b>(
        &'b self,
        rows: Range<usize>,
        cols: Range<usize>,
        buffer: &'b mut Option<Scratch<T>>,
        [kc, nc]: [usize; 2],
    ) -> Result<RhsBlock<'b, T>> {
        let source = match self.rhs {
            _ if rows.is_empty() => return Ok(RhsBlock::Empty),
            Rhs::Packed(packed) => return Ok(RhsBlock::Panels(packed.block(rows, cols))),
            Rhs::Source(source) => source,
        };
        let in_place = source.in_place().map(|rhs| rhs.block(rows.clone(), cols.clone()));
        if self.route == ProductRoute::Dots {
            if let Some(columns) = in_place.map(MatRef::t).filter(MatRef::has_rows) {
                return Ok(RhsBlock::Columns(columns));
            }
            let buffer = ready(buffer, kc * nc)?;
            let to = MatMut::new(buffer, cols.len(), rows.len());
            read_rows(self.level, &Transposed(source), cols.start, rows.start, to)?;
            return Ok(RhsBlock::Columns(MatRef::new(buffer, cols.len(), rows.len())));
        }
        if self.route != ProductRoute::Blocked
            && let Some(panels) = in_place.and_then(|rhs| Panels::in_place(self.level, rhs))
        {
            return Ok(RhsBlock::Panels(panels));
        }
        let buffer = ready(buffer, pack::packed_len::<T>(self.level, kc, nc))?;
        pack::pack(self.level, source, rows, cols, buffer).map(RhsBlock::Panels)
    }

    /// Runs `rhsᵀ × lhsᵀ`, and transposes each finished block back.
    #[inline(never)]
    fn flipped(
        &self,
        rhs: &dyn Source<T>,
        Region { rows, terms, cols }: Region,
        mut sums: Option<Sums<'_, T>>,
        finish: &mut Finish<'_, T>,
    ) -> Result<()> {
        let (left, right) = (Transposed(rhs), Transposed(self.lhs));
        let job = ProductJob::new(self.level, self.kernel, &left, Rhs::Source(&right));
        let witnesses = self.kernel.has_witnesses();
        let widest = job.block(terms.len(), rows.len()).1;
        let mut buffer = Scratch::new(Sums::<T>::size(widest, cols.len(), witnesses))?;
        job.run(Region { rows: cols, terms, cols: rows }, None, &mut |j, i, flipped| {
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
enum RhsBlock<'a, T> {
    Panels(Panels<'a, T>),
    Columns(MatRef<'a, T>),
    Empty,
}

/// `range` in steps of `size`. An empty range is one empty step, so that an empty sum is written.
/// Unlike [`pieces`](crate::parallel::pieces) it does not divide, which a short product would feel.
#[inline(always)]
pub fn chunks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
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
