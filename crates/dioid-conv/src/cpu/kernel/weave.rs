//! Interleaving the sums of the phases into an image.

use dioid_cpu::dispatch;
use dioid_cpu::simd::{Isa, Level, Real, Vector, prefetch};

/// Where the sums of one channel and sample lie, and where they go.
#[derive(Clone, Copy)]
pub struct Weaving {
    /// The phases down and across.
    pub phases: [usize; 2],
    /// The steps between the sums of two phases, and between two rows of one.
    pub phase: usize,
    pub row: usize,
    /// The cells to write, and the step between their rows.
    pub size: [usize; 2],
    pub stride: usize,
    /// How far on lie the cells that are written next, to be asked for meanwhile.
    pub ahead: usize,
}

/// Writes cell `(i, j)` of `to` from position `(i, j) div phases` of phase `(i, j) mod phases`. A
/// vector past the last position may be read.
pub fn weave<T: Real>(level: Level, sums: &[T], weaving: &Weaving, to: &mut [T]) {
    match weaving.phases[1] {
        1 => dispatch!(level, |isa| rows::<T, _, 1>(isa, sums, weaving, to)),
        2 => dispatch!(level, |isa| rows::<T, _, 2>(isa, sums, weaving, to)),
        4 => dispatch!(level, |isa| rows::<T, _, 4>(isa, sums, weaving, to)),
        8 => dispatch!(level, |isa| rows::<T, _, 8>(isa, sums, weaving, to)),
        _ => dispatch!(level, |isa| rows::<T, _, 0>(isa, sums, weaving, to)),
    }
}

/// `P` is the number of phases across, or 0 for one that is no small power of two.
#[inline(always)]
fn rows<T: Real, S: Isa, const P: usize>(isa: S, sums: &[T], weaving: &Weaving, to: &mut [T]) {
    let Weaving { phases: [down, across], phase, row, size: [height, width], stride, ahead } =
        *weaving;
    let to = &mut to[..(height - 1) * stride + width];
    let (mut position, mut residue) = (0, 0);
    for i in 0..height {
        let sums = &sums[residue * across * phase + position * row..];
        // A whole vector may run over into the next row, if that is yet to be written.
        let end = if width == stride { to.len() } else { i * stride + width };
        let to = &mut to[i * stride..end];
        if P == 0 {
            for r in 0..across.min(width) {
                let cells = to[r..width].chunks_mut(across);
                cells.zip(&sums[r * phase..]).for_each(|(cells, &sum)| cells[0] = sum);
            }
        } else {
            line::<T, S, P>(isa, sums, phase, [width, ahead], to);
        }
        residue += 1;
        if residue == down {
            (position, residue) = (position + 1, 0);
        }
    }
}

#[inline(always)]
fn line<T: Real, S: Isa, const P: usize>(
    isa: S,
    sums: &[T],
    phase: usize,
    [width, ahead]: [usize; 2],
    to: &mut [T],
) {
    let lanes = Vector::<T, S>::LANES;
    let len = width.div_ceil(P.max(1) * lanes) * lanes;
    let mut phases = [&[][..]; P];
    for r in 0..P {
        phases[r] = &sums[r * phase..][..len];
    }
    let mut at = 0;
    while at + lanes <= len {
        let mut parts = [Vector::splat(isa, T::zero()); P];
        for r in 0..P {
            parts[r] = Vector::load(isa, &phases[r][at..at + lanes]);
        }
        // `log2(P)` perfect shuffles.
        for _ in 0..P.max(1).ilog2() {
            let before = parts;
            for r in 0..P / 2 {
                (parts[2 * r], parts[2 * r + 1]) = before[r].interleave(before[r + P / 2]);
            }
        }
        if let Some(cells) = to.get_mut(at * P..(at + lanes) * P) {
            for r in 0..P {
                if (r * lanes * size_of::<T>()).is_multiple_of(64) {
                    prefetch(cells.as_ptr().wrapping_add(ahead + r * lanes));
                }
                parts[r].store(&mut cells[r * lanes..]);
            }
        } else {
            for r in 0..P {
                if at * P + r * lanes < width {
                    parts[r].store(&mut to[at * P + r * lanes..]);
                }
            }
        }
        at += lanes;
    }
}
