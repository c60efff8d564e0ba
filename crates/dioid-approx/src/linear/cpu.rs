//! The layers on the CPU. A linear layer is one matrix of sums. A convolution multiplies the weight by
//! the im2col matrix of a chunk of output pixels at a time:
//!
//! ```text
//! for each chunk of pixels, on any thread
//!     for each group
//!         patches[channel · taps + tap, pixel] = the input that the tap meets at the pixel
//!         out[feature, pixel] = bias[feature] + Σ_p weight[feature, p] (*) patches[p, pixel]
//! ```

use std::ops::Range;

use dioid_conv::internal::Geometry;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{self, Result, Scratch};
use dioid_cpu::parallel::{Threads, pieces};
use dioid_tensor::internal::Matrices;
use dioid_tensor::op::ForwardContext;

use crate::cpu::{self, SumJob, Unit};
use crate::multiplier::Multiplier;

/// The size of a chunk's im2col matrix, and the bounds on its pixels. With fewer pixels, packing the
/// weight or tabulating its products would take much of the time. With more, nothing is gained.
const CHUNK_VALUES: usize = 128 << 10;
const LEAST_PIXELS: usize = 512;
const MOST_PIXELS: usize = 4096;

pub fn forward(
    multiplier: &Multiplier,
    geometry: Option<&Geometry>,
    cx: &mut ForwardContext<'_>,
) -> dioid_tensor::Result<()> {
    let (x, w, out) = (cx.input(0)?, cx.input(1)?, cx.output::<f32>(0)?);
    if out.is_empty() {
        return Ok(());
    }
    let bias = (cx.input_count() > 2).then(|| cx.input(2)?.values::<f32>()).transpose()?;
    let (images, features) = (Matrices::<f32>::new(x)?, w.shape()[0]);
    let (weight, bias) = (w.values::<f32>()?, bias.as_deref());
    let weight = MatRef::new(&weight, features, weight.len() / features);
    multiplier.with_unit([x, w], |unit| {
        if let Some(geometry) = geometry {
            return Ok(Im2col { unit, geometry, images, weight, bias }.write(out)?);
        }
        let job =
            SumJob { lhs: images.get(0), rhs: weight, weight_first: false, threads: Threads::ALL };
        cpu::sums(unit, job, MatMut::new(out, x.shape()[0], features))?;
        for (row, bias) in out.chunks_exact_mut(features).zip(bias.iter().cycle()) {
            row.iter_mut().zip(*bias).for_each(|(sum, bias)| *sum += bias);
        }
        Ok(())
    })
}

struct Im2col<'a> {
    unit: &'a dyn Unit,
    geometry: &'a Geometry,
    /// One for each sample and channel.
    images: Matrices<'a, f32>,
    /// One row for each output channel.
    weight: MatRef<'a, f32>,
    bias: Option<&'a [f32]>,
}

/// Whole samples, or some pixels of one.
struct PixelChunk<'a> {
    samples: Range<usize>,
    pixels: Range<usize>,
    /// One row for each sample and channel.
    out: MatMut<'a, f32>,
}

impl Im2col<'_> {
    fn write(&self, out: &mut [f32]) -> Result<()> {
        let [batch, channels, height, width] = self.geometry.coarse_shape();
        let (pixels, depth) = (height * width, self.weight.cols());
        let most = (CHUNK_VALUES / depth).clamp(LEAST_PIXELS, MOST_PIXELS);
        let (together, parts) = ((most / pixels).max(1), pixels.div_ceil(most));
        let size = pixels.div_ceil(parts).next_multiple_of(64);

        let mut chunks = memory::with_capacity(batch.div_ceil(together) * parts)?;
        for (index, out) in out.chunks_mut(together * channels * pixels).enumerate() {
            let (first, rows) = (index * together, out.len() / pixels);
            let mut rest = MatMut::new(out, rows, pixels);
            for pixels in pieces(0..pixels, size) {
                let (out, later) = rest.split_cols(pixels.len());
                chunks.push(PixelChunk { samples: first..first + rows / channels, pixels, out });
                rest = later;
            }
        }
        let work = (channels * depth).saturating_mul(most * self.unit.work());
        Threads::ALL.rows(chunks.len(), work, &mut chunks[..], |_, chunks, threads| {
            chunks.iter_mut().try_for_each(|chunk| self.chunk(chunk, threads))
        })
    }

    fn chunk(&self, chunk: &mut PixelChunk<'_>, threads: Threads) -> Result<()> {
        let PixelChunk { samples, pixels, out } = chunk;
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
                    self.im2col(image, pixels.clone(), to);
                }
            }
            let lhs = self.weight.row_block(group * features..(group + 1) * features);
            let job =
                SumJob { lhs, rhs: patches.mat(depth, cols).t(), weight_first: true, threads };
            cpu::sums(self.unit, job, sums.mat_mut(features, cols))?;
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
    fn im2col(&self, image: MatRef<'_, f32>, pixels: Range<usize>, mut to: MatMut<'_, f32>) {
        let [vertical, horizontal] = self.geometry.axes;
        let (width, is_dense) = (horizontal.coarse, horizontal.stride == 1 && image.has_rows());
        let (first_row, end_row) = (pixels.start / width, pixels.end.div_ceil(width));
        to.fill(0.0);
        for q in 0..horizontal.kernel {
            let inside = horizontal.cells_inside(q);
            for p in 0..vertical.kernel {
                let (rows, to) = (vertical.cells_inside(p), to.row(p * horizontal.kernel + q));
                for i in rows.start.max(first_row)..rows.end.min(end_row) {
                    let start = pixels.start.max(i * width + inside.start);
                    let end = pixels.end.min(i * width + inside.end);
                    if start >= end {
                        continue;
                    }
                    let y = vertical.meeting(i, p) as usize;
                    let x = horizontal.meeting(start - i * width, q) as usize;
                    let to = &mut to[start - pixels.start..end - pixels.start];
                    if is_dense {
                        to.copy_from_slice(&image.row(y)[x..][..to.len()]);
                    } else {
                        for (j, slot) in to.iter_mut().enumerate() {
                            *slot = image.get(y, x + j * horizontal.stride);
                        }
                    }
                }
            }
        }
    }
}
