//! Images as they lie in memory: a view to read, and a part of an output to write.

use std::ops::Range;

use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::parallel::{Cut, Split};

/// A view of `[samples, channels, height, width]`.
#[derive(Clone, Copy)]
pub struct Images<'a, F> {
    pub data: &'a [F],
    pub offset: usize,
    pub shape: [usize; 4],
    pub strides: [isize; 4],
}

impl<'a, F: Copy> Images<'a, F> {
    /// Where an element lies in `data`.
    #[inline(always)]
    pub fn place(&self, index: [usize; 4]) -> usize {
        let steps = index.iter().zip(self.strides).map(|(&at, stride)| at as isize * stride);
        self.offset.wrapping_add_signed(steps.sum())
    }

    /// Whether the channels of a pixel are adjacent, and the pixels of a row are not.
    pub fn is_channels_last(&self) -> bool {
        self.shape[1] > 1 && self.strides[1] == 1 && self.strides[3] != 1
    }

    /// Channels by pixels: `pixels` of them along the rows, from the element `first` on.
    pub fn matrix(&self, first: [usize; 4], channels: usize, pixels: usize) -> MatRef<'a, F> {
        let strides = [self.strides[1], self.strides[3]];
        MatRef::strided(self.data, self.place(first), [channels, pixels], strides)
    }
}

/// For a few samples, the same band of cells in each of some channels: one task's output.
pub struct Planes<'a, F> {
    /// Channels by cells.
    samples: Vec<MatMut<'a, F>>,
    /// The cells that one column stands for in a [`Cut`].
    unit: usize,
}

impl<'a, F: Copy> Planes<'a, F> {
    /// Whole samples, which lie side by side in `values`.
    pub fn new(values: &'a mut [F], [channels, cells]: [usize; 2], unit: usize) -> Self {
        let samples = values.chunks_exact_mut(channels * cells);
        Self { samples: samples.map(|sample| MatMut::new(sample, channels, cells)).collect(), unit }
    }

    #[inline]
    pub fn plane(&mut self, sample: usize, channel: usize) -> &mut [F] {
        self.samples[sample].row(channel)
    }

    /// Some channels of one sample, side by side. The planes were not cut into bands.
    pub fn whole(&mut self, sample: usize, channels: Range<usize>) -> &mut [F] {
        let cells = self.samples[sample].cols();
        let all = self.samples[sample].as_slice().expect("whole planes are adjacent");
        &mut all[channels.start * cells..channels.end * cells]
    }
}

impl<F: Copy + Send> Split for Planes<'_, F> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let Self { samples, unit } = self;
        let cut = if let Cut::Cols(at) = cut { Cut::Cols(at * unit) } else { cut };
        let (first, rest) = samples.into_iter().map(|sample| sample.split(cut)).unzip();
        (Self { samples: first, unit }, Self { samples: rest, unit })
    }
}
