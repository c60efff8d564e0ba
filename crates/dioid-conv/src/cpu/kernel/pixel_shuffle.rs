//! The pixel shuffle, which interleaves the sums of the sub-pixel phases into an image:
//!
//! ```text
//! image[i, j] = sums[phase (i mod P, j mod Q)][position (i div P, j div Q)]
//! ```

use dioid_cpu::dispatch;
use dioid_cpu::simd::{Isa, Level, Real, Vector, prefetch};

/// Where the sums of one channel and sample lie, and where they go.
#[derive(Clone, Copy)]
pub struct PixelShuffle {
    /// `P` and `Q`.
    pub row_phases: usize,
    pub col_phases: usize,
    /// The steps between the sums of two phases, and between two rows of one.
    pub phase_stride: usize,
    pub row_stride: usize,
    /// The cells to write, and the step between their rows.
    pub height: usize,
    pub width: usize,
    pub out_stride: usize,
    /// The distance to the cells that the next call writes, which are prefetched meanwhile.
    pub ahead: usize,
}

/// Writes the image `to`. It may read a vector past the last position of the sums.
pub fn pixel_shuffle<T: Real>(level: Level, sums: &[T], shuffle: &PixelShuffle, to: &mut [T]) {
    match shuffle.col_phases {
        1 => dispatch!(level, |isa| rows::<T, _, 1>(isa, sums, shuffle, to)),
        2 => dispatch!(level, |isa| rows::<T, _, 2>(isa, sums, shuffle, to)),
        4 => dispatch!(level, |isa| rows::<T, _, 4>(isa, sums, shuffle, to)),
        8 => dispatch!(level, |isa| rows::<T, _, 8>(isa, sums, shuffle, to)),
        _ => dispatch!(level, |isa| rows::<T, _, 0>(isa, sums, shuffle, to)),
    }
}

/// `Q` is the number of phases along a row, or 0 if that is not a small power of two.
#[inline(always)]
fn rows<T: Real, S: Isa, const Q: usize>(isa: S, sums: &[T], shuffle: &PixelShuffle, to: &mut [T]) {
    let PixelShuffle { row_phases, col_phases, phase_stride, row_stride, .. } = *shuffle;
    let PixelShuffle { height, width, out_stride, .. } = *shuffle;
    let to = &mut to[..(height - 1) * out_stride + width];
    let (mut position, mut residue) = (0, 0);
    for i in 0..height {
        let sums = &sums[residue * col_phases * phase_stride + position * row_stride..];
        // A whole vector may run over into the next row, if that is yet to be written.
        let end = if width == out_stride { to.len() } else { i * out_stride + width };
        let to = &mut to[i * out_stride..end];
        if Q == 0 {
            for r in 0..col_phases.min(width) {
                let cells = to[r..width].chunks_mut(col_phases);
                cells.zip(&sums[r * phase_stride..]).for_each(|(cells, &sum)| cells[0] = sum);
            }
        } else {
            line::<T, S, Q>(isa, sums, *shuffle, to);
        }
        residue += 1;
        if residue == row_phases {
            (position, residue) = (position + 1, 0);
        }
    }
}

/// Writes one row, by interleaving a vector from each of its `Q` phases at a time.
#[inline(always)]
fn line<T: Real, S: Isa, const Q: usize>(
    isa: S,
    sums: &[T],
    PixelShuffle { phase_stride, width, ahead, .. }: PixelShuffle,
    to: &mut [T],
) {
    let lanes = Vector::<T, S>::LANES;
    let len = width.div_ceil(Q.max(1) * lanes) * lanes;
    let mut phases = [&[][..]; Q];
    for r in 0..Q {
        phases[r] = &sums[r * phase_stride..][..len];
    }
    let mut at = 0;
    while at + lanes <= len {
        let mut parts = [Vector::splat(isa, T::zero()); Q];
        for r in 0..Q {
            parts[r] = Vector::load(isa, &phases[r][at..at + lanes]);
        }
        // `log2(Q)` perfect shuffles.
        for _ in 0..Q.max(1).ilog2() {
            let before = parts;
            for r in 0..Q / 2 {
                (parts[2 * r], parts[2 * r + 1]) = before[r].interleave(before[r + Q / 2]);
            }
        }
        if let Some(cells) = to.get_mut(at * Q..(at + lanes) * Q) {
            for r in 0..Q {
                if (r * lanes * size_of::<T>()).is_multiple_of(64) {
                    prefetch(cells.as_ptr().wrapping_add(ahead + r * lanes));
                }
                parts[r].store(&mut cells[r * lanes..]);
            }
        } else {
            for r in 0..Q {
                if at * Q + r * lanes < width {
                    parts[r].store(&mut to[at * Q + r * lanes..]);
                }
            }
        }
        at += lanes;
    }
}
