//! Products with transitions that are held in [`Blocks`].
//!
//! ```text
//! for each panel, on any thread
//!   for a few rows at a time, whose sums for the panel stay in registers
//!     for each source: ⊗ the rows' states there with the line, and ⊕ that to the sums
//! ```

use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::parallel::{self, Cut, Threads};
use dioid_cpu::simd::{Isa, Level, Real, Vector};

use crate::chain::blocks::{Blocks, PANEL, Panel};

/// A line is at most this many vectors.
const VECTORS: usize = PANEL / 2;

/// `R` lines of sums.
struct Tile<T: Real, S: Isa, const R: usize, const MAX: bool>([[Vector<T, S>; VECTORS]; R]);

impl<T: Real, S: Isa, const R: usize, const MAX: bool> Tile<T, S, R, MAX> {
    const LANES: usize = Vector::<T, S>::LANES;

    #[inline(always)]
    fn new(isa: S) -> Self {
        Self([[Vector::splat(isa, if MAX { T::neg_infinity() } else { T::zero() }); VECTORS]; R])
    }

    /// Takes in a line times `factor(r)`, for each line `r` of the sums.
    #[inline(always)]
    fn add(&mut self, isa: S, line: &[T; PANEL], factor: impl Fn(usize) -> T) {
        for r in 0..R {
            let factor = Vector::splat(isa, factor(r));
            for v in 0..PANEL / Self::LANES {
                let (value, sum) = (Vector::load(isa, &line[v * Self::LANES..]), self.0[r][v]);
                self.0[r][v] = if MAX {
                    sum.max(factor.add_beside_max(value))
                } else {
                    factor.mul_add(value, sum)
                };
            }
        }
    }

    #[inline(always)]
    fn line(&self, r: usize) -> [T; PANEL] {
        let mut line = [T::zero(); PANEL];
        for v in 0..PANEL / Self::LANES {
            self.0[r][v].store(&mut line[v * Self::LANES..]);
        }
        line
    }
}

/// Covers `0..$len` with tiles that take up to half the registers, and runs `$body` with each one's first
/// line and its number `R` of them.
macro_rules! by_tiles {
    ($len:expr, |$first:ident, $R:ident| $body:expr) => {{
        let mut $first = 0;
        while $first < $len {
            $first += match ($len - $first).min(S::REGISTERS / 2 / (PANEL / Vector::<T, S>::LANES)) {
                4.. => by_tiles!(@with $R = 4, $body),
                2.. => by_tiles!(@with $R = 2, $body),
                _ => by_tiles!(@with $R = 1, $body),
            };
        }
    }};
    (@with $R:ident = $count:literal, $body:expr) => {{
        const $R: usize = $count;
        $body;
        $R
    }};
}

/// Writes `lhs` times the matrix of these `values`, in the real semiring or with `MAX` in max-plus.
pub fn product<T: Real, const MAX: bool>(
    blocks: &Blocks,
    lhs: MatRef<'_, T>,
    values: &[T],
    out: MatMut<'_, T>,
    threads: Threads,
) -> Result<()> {
    // A few rows wait for the lines to arrive.
    let (level, tags) = (Level::current(), lhs.cols());
    let work = lhs.rows().max(4) * size_of::<T>() / 2 * blocks.len() / tags;
    threads.runs(Cut::Cols, tags, PANEL, work, out, |run, mut out, _| {
        for panel in run.clone().step_by(PANEL).map(|tag| blocks.panel_of(tag)) {
            let columns = panel.tags.start - run.start..panel.tags.end - run.start;
            let (lines, out) =
                (values[panel.values].as_chunks().0, out.block(0..lhs.rows(), columns));
            dispatch!(level, |isa| panel_product::<T, _, MAX>(isa, lhs, panel.sources, lines, out));
        }
        Ok(())
    })
}

#[inline(always)]
fn panel_product<T: Real, S: Isa, const MAX: bool>(
    isa: S,
    lhs: MatRef<'_, T>,
    sources: &[usize],
    lines: &[[T; PANEL]],
    mut out: MatMut<'_, T>,
) {
    by_tiles!(lhs.rows(), |first, R| {
        let (mut tile, mut rows) = (Tile::<T, S, R, MAX>::new(isa), [&[][..]; R]);
        for r in 0..R {
            rows[r] = &lhs.row(first + r)[..lhs.cols()];
        }
        for (&source, line) in sources.iter().zip(lines) {
            tile.add(
                isa,
                line,
                #[inline(always)]
                |r| rows[r][source],
            );
        }
        for r in 0..R {
            match out.row(first + r) {
                whole if whole.len() == PANEL => whole.copy_from_slice(&tile.line(r)),
                last => last.copy_from_slice(&tile.line(r)[..last.len()]),
            }
        }
    });
}

/// Writes the values of `lhsᵀ rhs` that the blocks hold.
pub fn outer<T: Real>(
    blocks: &Blocks,
    [lhs, rhs]: [MatRef<'_, T>; 2],
    mut out: &mut [T],
    threads: Threads,
) -> Result<()> {
    /// The rows whose lines of `rhs` stay in L1.
    const ROWS: usize = 128;

    let level = Level::current();
    let count = threads.count(blocks.len().saturating_mul(lhs.rows()));
    out.fill(T::zero());
    let own = |panel: Panel<'_>| out.split_off_mut(..panel.values.len()).unwrap_or_default();
    let outputs: Vec<_> = blocks.panels().map(own).collect();
    parallel::for_each(blocks.panels().zip(outputs).collect(), count, |(panel, out)| {
        let mut lines = Scratch::filled(ROWS * PANEL, T::zero())?;
        let (lines, out) = (lines.as_chunks_mut().0, out.as_chunks_mut().0);
        for rows in parallel::pieces(0..lhs.rows(), ROWS) {
            for (line, row) in lines.iter_mut().zip(rows.clone()) {
                line[..panel.tags.len()].copy_from_slice(&rhs.row(row)[panel.tags.clone()]);
            }
            let (lines, lhs) = (&lines[..rows.len()], lhs.row_block(rows));
            dispatch!(level, |isa| panel_outer(isa, lhs, panel.sources, lines, out));
        }
        Ok(())
    })
}

#[inline(always)]
fn panel_outer<T: Real, S: Isa>(
    isa: S,
    lhs: MatRef<'_, T>,
    sources: &[usize],
    lines: &[[T; PANEL]],
    out: &mut [[T; PANEL]],
) {
    by_tiles!(sources.len(), |first, R| {
        let (mut tile, own) = (Tile::<T, S, R, false>::new(isa), &sources[first..][..R]);
        for (row, line) in lines.iter().enumerate() {
            let row = lhs.row(row);
            tile.add(
                isa,
                line,
                #[inline(always)]
                |r| row[own[r]],
            );
        }
        for r in 0..R {
            out[first + r].iter_mut().zip(tile.line(r)).for_each(|(sum, term)| *sum += term);
        }
    });
}
