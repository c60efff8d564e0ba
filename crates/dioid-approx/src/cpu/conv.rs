//! A convolution, as products of the weight with the patches of some output pixels at a time.

use std::ops::Range;

use dioid_conv::internal::Geometry;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{self, Result, Scratch};
use dioid_cpu::parallel::Threads;
use dioid_tensor::internal::Matrices;

use super::{Factors, Unit};

/// The values of a chunk's patches. With fewer pixels, packing the weight or laying it out would
/// take much of the time; with more, nothing is gained.
const CHUNK_VALUES: usize = 128 << 10;
const LEAST_PIXELS: usize = 512;
const MOST_PIXELS: usize = 4096;

pub struct Convolution<'a> {
    pub unit: &'a dyn Unit,
    pub geometry: &'a Geometry,
    /// One for each sample and channel.
    pub images: Matrices<'a, f32>,
    /// One row for each output channel.
    pub weight: MatRef<'a, f32>,
    pub bias: Option<&'a [f32]>,
}

/// Whole samples, or some pixels of one.
struct Chunk<'a> {
    samples: Range<usize>,
    pixels: Range<usize>,
    /// One row for each sample and channel.
    out: MatMut<'a, f32>,
}

impl Convolution<'_> {
    pub fn write(&self, out: &mut [f32]) -> Result<()> {
        let [batch, channels, height, width] = self.geometry.coarse_shape();
        let (pixels, depth) = (height * width, self.weight.cols());
        let most = (CHUNK_VALUES / depth).clamp(LEAST_PIXELS, MOST_PIXELS);
        let (together, parts) = ((most / pixels).max(1), pixels.div_ceil(most));
        let size = pixels.div_ceil(parts).next_multiple_of(64);

        let mut chunks = memory::with_capacity(batch.div_ceil(together) * parts)?;
        for (index, out) in out.chunks_mut(together * channels * pixels).enumerate() {
            let (first, rows) = (index * together, out.len() / pixels);
            let mut rest = MatMut::new(out, rows, pixels);
            for start in (0..pixels).step_by(size) {
                let (out, pixels) = (rest, start..pixels.min(start + size));
                let (out, later) = out.split_cols(pixels.len());
                chunks.push(Chunk { samples: first..first + rows / channels, pixels, out });
                rest = later;
            }
        }
        let work = (channels * depth).saturating_mul(most * self.unit.work());
        Threads::ALL.rows(chunks.len(), work, &mut chunks[..], |_, chunks, threads| {
            chunks.iter_mut().try_for_each(|chunk| self.chunk(chunk, threads))
        })
    }

    fn chunk(
        &self,
        Chunk { samples, pixels, out }: &mut Chunk<'_>,
        threads: Threads,
    ) -> Result<()> {
        let Geometry { groups, coarse_channels: features, fine_channels: channels, .. } =
            *self.geometry;
        let (depth, taps, len) = (self.weight.cols(), self.geometry.taps(), pixels.len());
        let cols = samples.len() * len;
        let (mut patches, mut sums) =
            (Scratch::matrix(depth, cols)?, Scratch::matrix(features, cols)?);
        for group in 0..groups {
            let mut to = patches.mat_mut(depth, cols);
            for (slot, sample) in samples.clone().enumerate() {
                for channel in 0..channels {
                    let image = self.images.get((sample * groups + group) * channels + channel);
                    let to = to
                        .block(channel * taps..(channel + 1) * taps, slot * len..(slot + 1) * len);
                    self.unfold(image, pixels.clone(), to);
                }
            }
            let lhs = self.weight.row_block(group * features..(group + 1) * features);
            let factors = Factors { lhs, rhs: patches.mat(depth, cols).t(), weight_first: true };
            super::sums(self.unit, factors, sums.mat_mut(features, cols), threads)?;
            for (sums, feature) in sums.chunks_exact(cols).zip(group * features..) {
                let bias = self.bias.map_or(0.0, |bias| bias[feature]);
                for (slot, sums) in sums.chunks_exact(len).enumerate() {
                    let out = out.row(slot * groups * features + feature);
                    out.iter_mut().zip(sums).for_each(|(out, sum)| *out = sum + bias);
                }
            }
        }
        Ok(())
    }

    /// Writes, for each tap, the cells of `image` that it meets at the output's `pixels`.
    fn unfold(&self, image: MatRef<'_, f32>, pixels: Range<usize>, mut to: MatMut<'_, f32>) {
        let [down, across] = self.geometry.axes;
        let (width, is_dense) = (across.coarse, across.stride == 1 && image.has_rows());
        to.fill(0.0);
        for q in 0..across.kernel {
            let inside = across.cells_inside(q);
            for p in 0..down.kernel {
                let (rows, to) = (down.cells_inside(p), to.row(p * across.kernel + q));
                for i in
                    rows.start.max(pixels.start / width)..rows.end.min(pixels.end.div_ceil(width))
                {
                    let start = pixels.start.max(i * width + inside.start);
                    let end = pixels.end.min(i * width + inside.end);
                    if start >= end {
                        continue;
                    }
                    let (y, x) = (
                        down.meeting(i, p) as usize,
                        across.meeting(start - i * width, q) as usize,
                    );
                    let to = &mut to[start - pixels.start..end - pixels.start];
                    if is_dense {
                        to.copy_from_slice(&image.row(y)[x..][..to.len()]);
                    } else {
                        for (j, slot) in to.iter_mut().enumerate() {
                            *slot = image.get(y, x + j * across.stride);
                        }
                    }
                }
            }
        }
    }
}
