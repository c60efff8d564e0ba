//! Images as they lie in memory: a view to read, and a part of an output to write.
//!
//! The algorithms are generic only over the type that they compute in. They reach the stored type, which
//! may have 16 bits, through the two traits here.

use std::ops::Range;

use dioid_cpu::contract::{Source, Widened};
use dioid_cpu::float::Float;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::Result;
use dioid_cpu::parallel::{Cut, Split};

/// The layout of a view of `[samples, channels, height, width]`.
#[derive(Clone, Copy)]
pub struct ImageLayout {
    pub offset: usize,
    pub shape: [usize; 4],
    pub strides: [isize; 4],
}

impl ImageLayout {
    /// Where an element lies in the view's buffer.
    #[inline(always)]
    pub fn place(&self, index: [usize; 4]) -> usize {
        let steps = index.iter().zip(self.strides).map(|(&at, stride)| at as isize * stride);
        self.offset.wrapping_add_signed(steps.sum())
    }

    /// Whether the channels of a pixel are adjacent, and the pixels of a row are not.
    pub fn is_channels_last(&self) -> bool {
        self.shape[1] > 1 && self.strides[1] == 1 && self.strides[3] != 1
    }
}

/// Stored images that are read as `T`.
pub trait Images<T>: Sync {
    fn layout(&self) -> ImageLayout;

    /// The buffer, if it holds `T`.
    fn wide(&self) -> Option<&[T]>;

    /// Lends `read` a matrix of `[channels, pixels]` that starts at the element `first`. Its pixels run
    /// along the images' rows.
    fn with_matrix(&self, first: [usize; 4], shape: [usize; 2], read: Reading<'_, T>)
    -> Result<()>;
}

type Reading<'a, T> = &'a mut dyn FnMut(&dyn Source<T>) -> Result<()>;

/// A buffer, and the images in it.
#[derive(Clone, Copy)]
pub struct ImageView<'a, F> {
    pub data: &'a [F],
    pub layout: ImageLayout,
}

impl<F: Float> Images<F::Wide> for ImageView<'_, F> {
    fn layout(&self) -> ImageLayout {
        self.layout
    }

    fn wide(&self) -> Option<&[F::Wide]> {
        F::as_wide_slice(self.data)
    }

    fn with_matrix(
        &self,
        first: [usize; 4],
        shape: [usize; 2],
        read: Reading<'_, F::Wide>,
    ) -> Result<()> {
        let [_, by_channel, _, by_col] = self.layout.strides;
        let offset = self.layout.place(first);
        read(&Widened(MatRef::strided(self.data, offset, shape, [by_channel, by_col])))
    }
}

/// One task's part of the output, which is computed in `T`. The cells of several channels lie side by
/// side, and can be asked for together only if the planes were not cut into bands.
pub trait ImageSink<T> {
    /// Whether the stored type has 16 bits.
    fn is_narrow(&self) -> bool;

    /// The cells of some channels of a sample, unless the stored type has 16 bits.
    fn wide(&mut self, sample: usize, channels: Range<usize>) -> Option<&mut [T]>;

    /// Rounds `values` into those cells, from the cell `start` on.
    fn round(&mut self, sample: usize, channels: Range<usize>, start: usize, values: &[T]);
}

/// For a few samples, the same band of cells in each of some channels.
pub struct OutputPlanes<'a, F> {
    /// Channels by cells.
    samples: Vec<MatMut<'a, F>>,
    /// The cells that one column stands for in a [`Cut`].
    unit: usize,
}

impl<'a, F: Copy> OutputPlanes<'a, F> {
    /// Whole samples, which lie side by side in `values`.
    pub fn new(values: &'a mut [F], [channels, cells]: [usize; 2], unit: usize) -> Self {
        let samples = values.chunks_exact_mut(channels * cells);
        Self { samples: samples.map(|sample| MatMut::new(sample, channels, cells)).collect(), unit }
    }

    fn cells(&mut self, sample: usize, channels: Range<usize>) -> &mut [F] {
        let planes = &mut self.samples[sample];
        if channels.len() == 1 {
            return planes.row(channels.start);
        }
        let cells = channels.start * planes.cols()..channels.end * planes.cols();
        &mut planes.as_slice().expect("whole planes are adjacent")[cells]
    }
}

impl<F: Float> ImageSink<F::Wide> for OutputPlanes<'_, F> {
    fn is_narrow(&self) -> bool {
        size_of::<F>() < size_of::<F::Wide>()
    }

    fn wide(&mut self, sample: usize, channels: Range<usize>) -> Option<&mut [F::Wide]> {
        F::as_wide_slice_mut(self.cells(sample, channels))
    }

    fn round(&mut self, sample: usize, channels: Range<usize>, start: usize, values: &[F::Wide]) {
        F::narrow_slice(values, &mut self.cells(sample, channels)[start..][..values.len()]);
    }
}

impl<F: Copy + Send> Split for OutputPlanes<'_, F> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let Self { samples, unit } = self;
        let cut = if let Cut::Cols(at) = cut { Cut::Cols(at * unit) } else { cut };
        let (first, rest) = samples.into_iter().map(|sample| sample.split(cut)).unzip();
        (Self { samples: first, unit }, Self { samples: rest, unit })
    }
}
