//! The microkernel: a tile of sums that stays in registers along the inner dimension.
//!
//! ```text
//! for p in terms:
//!     for i in 0..R:              a row; lhs[i, p] is broadcast to all lanes
//!         for v in 0..V:          a vector of columns
//!             tile[i][v] ⊕= lhs[i, p] ⊗ rhs[p, v]
//! sums = tile, or sums ⊕= tile
//! ```
//!
//! It is generic over the algebra ([`Accumulate`]), the shape (`R` rows by `V` vectors) and the way in
//! which the operands are addressed ([`Addressing`]). The driver, the recurrent layers and convolution
//! all run it. Each sum takes its terms in order, so its bits do not depend on the shape of its tile.

use std::hint::black_box;
use std::ops::Range;

use super::accumulate::{Accumulate, Pass};
use super::algebra::Algebra;
use super::output::{RawSums, Sums};
use crate::simd::{Isa, Lane, Vector, prefetch_far};
use crate::tuning::{LINE_BYTES, PREFETCH_TERMS, UNROLL, panel_width_of};

/// A part of a product: some of its outputs, and some of their terms.
#[derive(Clone)]
pub struct Region {
    /// The rows of the left operand and of the sums.
    pub rows: Range<usize>,
    /// The indices along the inner dimension.
    pub terms: Range<usize>,
    /// The columns of the right operand and of the sums.
    pub cols: Range<usize>,
}

/// Where the rows of the right operand start.
#[derive(Clone, Copy)]
pub enum RowStarts {
    /// At multiples of this stride.
    Strided(isize),
    /// At the offsets in this table.
    Indexed(*const u32),
}

/// Where the operands of one tile lie, from its first term on. Everything here is inlined, so the fields
/// that an [`Addressing`] sets to constants cost nothing.
#[derive(Clone, Copy)]
pub struct TileAddresses<T, const R: usize> {
    /// `lhs[i, p]` is at `lhs_rows[i] + p * lhs_step`.
    pub lhs_rows: [*const T; R],
    pub lhs_step: isize,
    /// The address that `rhs_rows` count from.
    pub rhs: *const T,
    pub rhs_rows: RowStarts,
    /// The step to the next panel, for a tile that is wider than one.
    pub panel_stride: usize,
    /// Packed rows that a later tile will read, of which this one prefetches one in each unrolled turn.
    pub ahead: Option<*const T>,
}

/// A pair of operands, as the microkernel addresses them.
///
/// # Safety
/// If [`covers`](Self::covers) accepts a region, then for each of its tiles [`tile`](Self::tile) gives
/// addresses at which every term has `R` readable elements and `V` readable vectors.
pub unsafe trait Addressing<T>: Copy {
    /// Whether a region consists of whole tiles. If not, it is one column of tiles, which may be ragged.
    const WHOLE_TILES: bool;

    /// The height from which tiles are unrolled.
    const UNROLLED_ROWS: usize;

    /// Whether tiles of `R` rows by `V` vectors can compute `region`.
    fn covers<S: Isa, const R: usize, const V: usize>(&self, isa: S, region: &Region) -> bool;

    /// The addresses for the tile at `(row, col)`, of whose `R` rows only `height` exist.
    fn tile<S: Isa, const R: usize>(
        &self,
        isa: S,
        corner: (usize, usize),
        height: usize,
        terms: &Range<usize>,
    ) -> TileAddresses<T, R>;

    /// What the sums of each row start from, if that is not the algebra's zero.
    #[inline(always)]
    fn bias(&self) -> Option<&[T]> {
        None
    }
}

/// A product, to be computed region by region.
pub struct Microkernel<'a, T, K, A> {
    pub kernel: &'a K,
    pub operands: A,
    pub sums: Sums<'a, T>,
    /// The index of the operands' first term, and whether `sums` are written or added to.
    pub pass: Pass,
}

/// A tile in registers. The compiler drops the witnesses unless the algebra keeps them.
#[derive(Clone, Copy)]
struct RegisterTile<T: Lane, S: Isa, const R: usize, const V: usize> {
    sums: [[Vector<T, S>; V]; R],
    witnesses: [[Vector<T, S>; V]; R],
}

impl<T: Lane, K: Accumulate<T>, A: Addressing<T>> Microkernel<'_, T, K, A> {
    /// Computes `region` with tiles of `R` rows by `V` vectors, one column of tiles after another.
    ///
    /// Each shape is a function of its own, so that it has all the registers to itself.
    ///
    /// # Panics
    /// If the region exceeds the sums or the operands, or does not suit the shape.
    #[inline(never)]
    pub fn run<S: Isa, const R: usize, const V: usize>(&mut self, isa: S, region: &Region) {
        isa.enter(
            #[inline(always)]
            || self.tiles::<S, R, V>(isa, region.clone()),
        );
    }

    #[inline(always)]
    fn tiles<S: Isa, const R: usize, const V: usize>(&mut self, isa: S, region: Region) {
        // The compiler knows that no store changes these copies, and so hoists what it derives from them.
        let (kernel, operands, pass) = (self.kernel, self.operands, self.pass);
        let Region { rows, terms, cols } = &region;
        let (width, depth) = (V * Vector::<T, S>::LANES, terms.len());
        let may_be_short = const {
            !A::WHOLE_TILES && (V == 1 || V * 8 > S::REGISTERS && R > 2 || K::RUN.is_some())
        };
        let all = self.sums.raw(rows.end, cols.end, K::WITNESSES);
        assert!(may_be_short || rows.len().is_multiple_of(R));
        assert!(operands.covers::<S, R, V>(isa, &region));
        // Partial stores would cost a shallow product a third of its time. If whole rows without gaps are
        // overwritten, in order, a row's last vector may instead run on into the rows that follow.
        let may_overrun =
            !K::WITNESSES && pass.first && cols.start == 0 && all.stride() == cols.end;

        let (mut row, mut col) = (rows.start, cols.start);
        while row < rows.end && col < cols.end {
            let height = if may_be_short { R.min(rows.end - row) } else { R };
            let addresses = operands.tile::<S, R>(isa, (row, col), height, terms);
            let out = all.at(row, col);
            if R > 3 && depth >= PREFETCH_TERMS {
                for i in 0..R {
                    for line in 0..(width * size_of::<T>()).div_ceil(LINE_BYTES) {
                        out.at(i, line * LINE_BYTES / size_of::<T>()).prefetch();
                    }
                }
            }

            let mut tile = RegisterTile::<T, S, R, V>::new(isa, kernel);
            if let Some(bias) = operands.bias() {
                let bias = &bias[row..][..R];
                for i in 0..R {
                    tile.sums[i] = [Vector::splat(isa, bias[i]); V];
                }
            }
            // Algebras other than the real one are unrolled only in the tile that does most of their work,
            // and not with 32 registers, where that tile would spill.
            let unrolls = const {
                R >= A::UNROLLED_ROWS && (K::Algebra::FUSED || R > 2 && V > 1 && S::REGISTERS < 32)
            };
            let first_index = pass.start + terms.start;
            // SAFETY: this is a tile of the region that the operands cover.
            unsafe {
                if const { K::RUN.is_some() } {
                    tile.add_runs(kernel, addresses, depth, first_index, unrolls);
                } else {
                    tile.add_terms(kernel, addresses, 0..depth, first_index, unrolls);
                }
            }

            let size = (height, width.min(cols.end - col));
            let fits = size == (R, width)
                || may_overrun && (row + R - 1) * cols.end + width <= rows.end * cols.end;
            // SAFETY: so much of the tile lies inside the sums, which `self` borrows exclusively, and so does
            // all of one that fits.
            unsafe {
                if const { A::WHOLE_TILES } || const { K::RUN.is_none() } && fits {
                    tile.store(kernel, out, pass.first);
                } else {
                    // Only copies have their address taken, or the tile would never leave memory.
                    let (sums, witnesses) = (tile.sums, tile.witnesses);
                    let sums = sums.as_flattened();
                    let witnesses = if K::WITNESSES { witnesses.as_flattened() } else { sums };
                    store_ragged(kernel, sums, witnesses, size, out, pass.first);
                }
            }
            // Down the column of tiles, and then on to the next column if there can be one.
            row += R;
            if A::WHOLE_TILES && row >= rows.end {
                (row, col) = (rows.start, col + width);
            }
        }
    }
}

/// As [`RegisterTile::store`], for a tile in memory of which only `height` rows and `width` columns exist.
/// All shapes share this code.
#[inline(never)]
unsafe fn store_ragged<T: Lane, S: Isa, K: Accumulate<T>>(
    kernel: &K,
    sums: &[Vector<T, S>],
    witnesses: &[Vector<T, S>],
    (height, width): (usize, usize),
    out: RawSums<T>,
    overwrite: bool,
) {
    sums[0].isa().enter(
        #[inline(always)]
        move || {
            let (lanes, witnesses) = (Vector::<T, S>::LANES, &witnesses[..sums.len()]);
            let vectors = width.div_ceil(lanes);
            for v in 0..vectors {
                let len = lanes.min(width - v * lanes);
                for i in 0..height {
                    // SAFETY: the caller's promise.
                    let (values, winners) =
                        unsafe { out.at(i, v * lanes).slices(len, K::WITNESSES) };
                    let at = i * vectors + v;
                    kernel.deposit(values, winners, sums[at], witnesses[at], overwrite);
                }
            }
        },
    );
}

impl<T: Lane, S: Isa, const R: usize, const V: usize> RegisterTile<T, S, R, V> {
    #[inline(always)]
    fn new(isa: S, kernel: &impl Accumulate<T>) -> Self {
        let (zero, nobody) = (kernel.algebra().zero(), T::from_index(-1));
        Self {
            sums: [[Vector::splat(isa, zero); V]; R],
            witnesses: [[Vector::splat(isa, nobody); V]; R],
        }
    }

    /// Takes some terms into every sum. Witnesses count the terms from `first_index`.
    ///
    /// # Safety
    /// Each of those terms has `R` readable elements and `V` readable vectors at `addresses`.
    #[inline(always)]
    unsafe fn add_terms<K: Accumulate<T>>(
        &mut self,
        kernel: &K,
        addresses: TileAddresses<T, R>,
        mut terms: Range<usize>,
        first_index: usize,
        unrolls: bool,
    ) {
        let isa = self.sums[0][0].isa();
        if unrolls && let Some(addresses) = addresses.with_constant_strides(isa) {
            let width = panel_width_of::<T, S>(isa);
            let mut ahead = addresses.ahead.map(|at| at.wrapping_add(terms.start / UNROLL * width));
            for _ in 0..terms.len() / UNROLL {
                if let Some(row) = &mut ahead {
                    for line in 0..(width * size_of::<T>()).div_ceil(LINE_BYTES) {
                        prefetch_far(row.wrapping_byte_add(line * LINE_BYTES));
                    }
                    *row = row.wrapping_add(width);
                }
                for term in 0..UNROLL {
                    // SAFETY: the caller's promise.
                    unsafe { self.add_term(kernel, &addresses, terms.start + term, first_index) };
                }
                terms.start += UNROLL;
            }
        }
        for p in terms {
            // SAFETY: the caller's promise.
            unsafe { self.add_term(kernel, &addresses, p, first_index) };
        }
    }

    /// As [`add_terms`](Self::add_terms) for `0..depth`, but each witness notes only the start of the run
    /// of terms that holds the winner.
    #[inline(always)]
    unsafe fn add_runs<K: Accumulate<T>>(
        &mut self,
        kernel: &K,
        addresses: TileAddresses<T, R>,
        depth: usize,
        first_index: usize,
        unrolls: bool,
    ) {
        // The witnesses alternate between two arrays. With one, the compiler makes masked stores, which
        // AMD's AVX2 cores run from microcode.
        let (mut old, mut new) = (&mut { self.witnesses }, &mut { self.witnesses });
        let (isa, mut start) = (self.sums[0][0].isa(), 0);
        while start < depth {
            let (mut run, end) =
                (Self::new(isa, kernel), depth.min(start + K::RUN.unwrap_or(depth)));
            // SAFETY: the caller's promise.
            unsafe { run.add_terms(kernel, addresses, start..end, first_index, unrolls) };
            let index = Vector::splat(isa, T::from_index((first_index + start) as i64));
            for i in 0..R {
                for v in 0..V {
                    let (sum, partial) = (&mut self.sums[i][v], run.sums[i][v]);
                    new[i][v] = kernel.beats(partial, *sum).select(index, old[i][v]);
                    *sum = kernel.algebra().add(*sum, partial);
                }
            }
            // This keeps them in memory, and the registers free for the next run.
            (old, new, _) = black_box((new, old, &mut self.sums));
            start = end;
        }
        self.witnesses = *old;
    }

    /// As [`add_terms`](Self::add_terms), for the one term `p`.
    #[inline(always)]
    unsafe fn add_term<K: Accumulate<T>>(
        &mut self,
        kernel: &K,
        addresses: &TileAddresses<T, R>,
        p: usize,
        first_index: usize,
    ) {
        let (isa, lanes) = (self.sums[0][0].isa(), Vector::<T, S>::LANES);
        let (width, column) =
            (panel_width_of::<T, S>(isa), addresses.lhs_step.wrapping_mul(p as isize));
        let index = Vector::splat(isa, T::from_index(first_index.wrapping_add(p) as i64));
        let row = addresses.rhs.wrapping_offset(match addresses.rhs_rows {
            RowStarts::Strided(stride) => stride.wrapping_mul(p as isize),
            // SAFETY: the caller's promise.
            RowStarts::Indexed(table) => (unsafe { *table.add(p) }) as isize,
        });
        macro_rules! left {
            ($i:expr) => {
                // SAFETY: the caller's promise.
                Vector::splat(isa, unsafe { *addresses.lhs_rows[$i].wrapping_offset(column) })
            };
        }
        macro_rules! right {
            ($v:expr) => {{
                let at = $v * lanes / width * addresses.panel_stride + $v * lanes % width;
                // SAFETY: the caller's promise.
                unsafe { Vector::read(isa, row.wrapping_add(at)) }
            }};
        }
        // The shorter side of the tile is held in registers, and the longer one passes through a single
        // register. Loading both first would spill the sums.
        if const { V <= R } {
            let mut held = [index; V];
            for v in 0..V {
                held[v] = right!(v);
            }
            for i in 0..R {
                let left = left!(i);
                for v in 0..V {
                    let (sum, witness) = (&mut self.sums[i][v], &mut self.witnesses[i][v]);
                    kernel.take(sum, witness, left, held[v], index);
                }
            }
        } else {
            let mut held = [index; R];
            for i in 0..R {
                held[i] = left!(i);
            }
            for v in 0..V {
                let right = right!(v);
                for i in 0..R {
                    let (sum, witness) = (&mut self.sums[i][v], &mut self.witnesses[i][v]);
                    kernel.take(sum, witness, held[i], right, index);
                }
            }
        }
    }

    /// Writes the whole tile, row after row, or adds it to the sums of earlier terms.
    ///
    /// # Safety
    /// `V` vectors can be written at each of `R` rows of `out`, and nothing else refers to them.
    #[inline(always)]
    unsafe fn store<K: Accumulate<T>>(mut self, kernel: &K, out: RawSums<T>, overwrite: bool) {
        let lanes = Vector::<T, S>::LANES;
        if !overwrite {
            for i in 0..R {
                for v in 0..V {
                    // SAFETY: the caller's promise.
                    let (values, winners) =
                        unsafe { out.at(i, v * lanes).slices(lanes, K::WITNESSES) };
                    (self.sums[i][v], self.witnesses[i][v]) =
                        kernel.after(values, winners, self.sums[i][v], self.witnesses[i][v]);
                }
            }
        }
        for i in 0..R {
            for v in 0..V {
                // SAFETY: the caller's promise.
                let (values, winners) = unsafe { out.at(i, v * lanes).slices(lanes, K::WITNESSES) };
                kernel.deposit(values, winners, self.sums[i][v], self.witnesses[i][v], true);
            }
        }
    }
}

impl<T: Lane, const R: usize> TileAddresses<T, R> {
    /// The same addresses, if the compiler can be told their strides. The terms of an unrolled loop then
    /// share their pointers.
    #[inline(always)]
    fn with_constant_strides<S: Isa>(self, isa: S) -> Option<Self> {
        let width = panel_width_of::<T, S>(isa) as isize;
        match self.rhs_rows {
            RowStarts::Indexed(_) => Some(self),
            RowStarts::Strided(stride) if stride == width && self.lhs_step == 1 => {
                Some(Self { lhs_step: 1, rhs_rows: RowStarts::Strided(width), ..self })
            }
            RowStarts::Strided(_) => None,
        }
    }
}
