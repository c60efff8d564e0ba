//! Copying the runs of an image into padded planes.
//!
//! Rows are written in order and in whole vectors. What runs over a row's end is zeros, which are
//! either its padding or overwritten by the next row, so even the shortest row needs no masked store.

use dioid_cpu::dispatch;
use dioid_cpu::simd::{Isa, Level, Mask, Real, Vector, prefetch};

use crate::cpu::images::ImageView;
use crate::cpu::window::Span;

/// The planes to be filled.
#[derive(Clone, Copy)]
pub struct PlaneLayout<'a> {
    pub channels: usize,
    pub samples: usize,
    /// The step from a row of one sample to the same row of the next.
    pub pitch: usize,
    /// The steps between planes, and between channels.
    pub plane: usize,
    pub channel: usize,
    /// The runs along a row.
    pub cols: &'a [Span],
}

/// Fills one plane for each channel, each of `rows` and each run along a row. `steps` are the cells
/// of `from` between a run's rows and between its columns.
pub fn fill_planes<T: Real>(
    level: Level,
    from: ImageView<'_, T>,
    steps: [usize; 2],
    rows: &[Span],
    layout: &PlaneLayout<'_>,
    to: &mut [T],
) {
    // A step that overflows is never taken.
    let steps = [0, 1].map(|axis| from.layout.strides[axis + 2].wrapping_mul(steps[axis] as isize));
    match steps[1] {
        1 => dispatch!(level, |isa| planes::<T, _, 1>(isa, from, steps, rows, *layout, to)),
        2 => dispatch!(level, |isa| planes::<T, _, 2>(isa, from, steps, rows, *layout, to)),
        4 => dispatch!(level, |isa| planes::<T, _, 4>(isa, from, steps, rows, *layout, to)),
        _ => dispatch!(level, |isa| planes::<T, _, 0>(isa, from, steps, rows, *layout, to)),
    }
}

/// `STEP` is the step along a row, or 0 for one that only scalar loads can take.
#[inline(always)]
fn planes<T: Real, S: Isa, const STEP: usize>(
    isa: S,
    from: ImageView<'_, T>,
    [row_step, col_step]: [isize; 2],
    rows: &[Span],
    PlaneLayout { channels, samples, pitch, plane, channel: by_channel, cols }: PlaneLayout<'_>,
    to: &mut [T],
) {
    let lanes = Vector::<T, S>::LANES;
    // The pieces of a tile are too short, and are read in too odd an order, for the hardware prefetcher.
    // So each load prefetches the same cells of a later channel.
    let ahead = from.layout.strides[1].wrapping_mul(if plane < 512 { 2 } else { 1 });
    for channel in 0..channels {
        let mut next = channel * by_channel;
        for &rows in rows {
            for &cols in cols {
                let to = &mut to[next..next + plane];
                next += plane;
                let mut written = 0;
                if rows.len > 0 && cols.len > 0 {
                    let run = Run {
                        data: from.data,
                        first: from.layout.place([0, channel, rows.first, cols.first]),
                        shape: [rows.len, samples, cols.len],
                        steps: [row_step, from.layout.strides[0], col_step],
                        ahead,
                        at: rows.before * samples * pitch + cols.before,
                        pitch,
                    };
                    written = match STEP > 0 && pitch.max(cols.len) <= lanes {
                        true => run.write_narrow::<S, STEP>(isa, to),
                        false => run.write::<S, STEP>(isa, to),
                    };
                }
                // No data lies in a plane's last vector.
                zeros(isa, to, written, plane - lanes);
                zeros(isa, to, plane - lanes, plane);
            }
        }
    }
}

/// The cells of an image that go into one plane. There is at least one.
struct Run<'a, T> {
    data: &'a [T],
    first: usize,
    /// The rows, samples and columns, and the cells between each.
    shape: [usize; 3],
    steps: [isize; 3],
    /// How far ahead of a load to prefetch.
    ahead: isize,
    /// Where in the plane the first row goes, and the step to the next.
    at: usize,
    pitch: usize,
}

impl<T: Real> Run<'_, T> {
    /// Writes the rows, with zeros before each, and tells how far it has written.
    #[inline(always)]
    fn write<S: Isa, const STEP: usize>(&self, isa: S, to: &mut [T]) -> usize {
        let Self { shape: [rows, samples, cols], mut at, pitch, .. } = *self;
        let lanes = Vector::<T, S>::LANES;
        // The last vector of a row is the partial one, if any is.
        let whole = (cols - 1) / lanes * lanes;
        let last = Mask::first(isa, cols - whole);
        let (mut row, mut start, mut sample, mut written) = (self.first, self.first, 0, 0);
        for _ in 0..rows * samples {
            zeros(isa, to, written, at);
            let out = &mut to[at..at + whole + lanes];
            if STEP == 0 {
                Vector::splat(isa, T::zero()).store(&mut out[whole..]);
                gather(self.data, start, self.steps[2], &mut out[..cols]);
            } else {
                copy::<T, S, STEP>(isa, &self.data[start..], self.ahead, last, out);
            }
            (written, at, sample) = (at + whole + lanes, at + pitch, sample + 1);
            start = start.wrapping_add_signed(self.steps[1]);
            if sample == samples {
                row = row.wrapping_add_signed(self.steps[0]);
                (start, sample) = (row, 0);
            }
        }
        written
    }

    /// As [`write`](Self::write), where one vector covers a row and its padding.
    #[inline(always)]
    fn write_narrow<S: Isa, const STEP: usize>(&self, isa: S, to: &mut [T]) -> usize {
        let Self { shape: [rows, samples, cols], mut at, pitch, .. } = *self;
        let lanes = Vector::<T, S>::LANES;
        let (last, mut row) = (Mask::first(isa, cols), self.first);
        zeros(isa, to, 0, at);
        for _ in 0..rows {
            let mut start = row;
            for _ in 0..samples {
                copy::<T, S, STEP>(
                    isa,
                    &self.data[start..],
                    self.ahead,
                    last,
                    &mut to[at..at + lanes],
                );
                (at, start) = (at + pitch, start.wrapping_add_signed(self.steps[1]));
            }
            row = row.wrapping_add_signed(self.steps[0]);
        }
        at - pitch + lanes
    }
}

/// Zeroes `start..end`, and up to a vector more.
#[inline(always)]
fn zeros<T: Real, S: Isa>(isa: S, to: &mut [T], mut start: usize, end: usize) {
    while start < end {
        Vector::splat(isa, T::zero()).store(&mut to[start..][..Vector::<T, S>::LANES]);
        start += Vector::<T, S>::LANES;
    }
}

/// Fills `to` with every `STEP`-th value of `from`, keeping only the `last` lanes of the last vector.
#[inline(always)]
fn copy<T: Real, S: Isa, const STEP: usize>(
    isa: S,
    from: &[T],
    ahead: isize,
    last: Mask<T, S>,
    to: &mut [T],
) {
    let lanes = Vector::<T, S>::LANES;
    let (body, tail) = to.split_at_mut(to.len() - lanes);
    let (head, rest) = from.split_at(body.len() * STEP);
    for (to, from) in body.chunks_exact_mut(lanes).zip(head.chunks_exact(lanes * STEP)) {
        pick::<T, S, STEP>(isa, from, ahead).store(to);
    }
    // The same call twice, so that the first is compiled without partial loads.
    let picked = match rest.get(..lanes * STEP) {
        Some(whole) => pick::<T, S, STEP>(isa, whole, ahead),
        None => pick::<T, S, STEP>(isa, rest, ahead),
    };
    last.keep(picked).store(tail);
}

/// A vector of every `STEP`-th value, where `STEP` is a power of two.
#[inline(always)]
fn pick<T: Real, S: Isa, const STEP: usize>(isa: S, from: &[T], ahead: isize) -> Vector<T, S> {
    let (lanes, mut parts) = (Vector::<T, S>::LANES, [Vector::splat(isa, T::zero()); 4]);
    for i in 0..STEP {
        if (i * lanes * size_of::<T>()).is_multiple_of(64) {
            prefetch(from.as_ptr().wrapping_offset(ahead).wrapping_add(i * lanes));
        }
        parts[i] = Vector::load(isa, &from[from.len().min(i * lanes)..]);
    }
    for round in 0..STEP.max(1).ilog2() {
        for i in 0..STEP >> (round + 1) {
            parts[i] = parts[2 * i].deinterleave(parts[2 * i + 1]).0;
        }
    }
    parts[0]
}

/// Fills `to` with the values that lie `step` apart from `at` on.
#[inline(always)]
fn gather<T: Copy>(from: &[T], mut at: usize, step: isize, to: &mut [T]) {
    for slot in to {
        *slot = from[at];
        at = at.wrapping_add_signed(step);
    }
}
