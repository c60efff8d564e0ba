//! The checked sizes of a convolution.
//!
//! A convolution and its transpose link the same three arrays: *coarse* images, *fine* images and a
//! weight. Along an axis, coarse cell `i` and tap `p` meet fine cell
//! `i * stride + p * dilation - begin`. Summing over those meetings gives any one array from the
//! other two:
//!
//! | Result | It is | And the gradient of |
//! | --- | --- | --- |
//! | fine | the transposed convolution | a convolution's input |
//! | coarse | the convolution | a transposed convolution's input |
//! | weight | | the weight of either |

use std::ops::Range;

/// Which images a convolution makes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// The fine ones, from the coarse ones.
    Enlarge,
    /// The coarse ones, from the fine ones.
    Reduce,
}

impl Direction {
    pub fn opposite(self) -> Self {
        if self == Self::Enlarge { Self::Reduce } else { Self::Enlarge }
    }

    /// Turns `input, output` into `[coarse, fine]`, and also `coarse, fine` into `[input, output]`.
    pub fn by_size<T>(self, first: T, second: T) -> [T; 2] {
        if self == Self::Enlarge { [first, second] } else { [second, first] }
    }
}

/// How a sum is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// By kernels that read the images in place.
    Direct,
    /// By a general matrix product: the contraction driver, or cuBLAS.
    Product,
}

/// One spatial axis. Every field is at most `isize::MAX`, and so is the last cell before any is
/// cut, `(coarse - 1) * stride + (kernel - 1) * dilation`. Only `begin` may be 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// The cells of a coarse image.
    pub coarse: usize,
    /// The cells of a fine image.
    pub fine: usize,
    /// The taps.
    pub kernel: usize,
    /// The fine cells from one coarse cell to the next.
    pub stride: usize,
    /// The fine cells from one tap to the next.
    pub dilation: usize,
    /// The padding before the first fine cell.
    pub begin: usize,
}

impl Axis {
    /// The height of a 1-d convolution.
    pub(crate) const UNIT: Self =
        Self { coarse: 1, fine: 1, kernel: 1, stride: 1, dilation: 1, begin: 0 };

    /// The fine cell where a coarse cell meets a tap. It may lie outside the image.
    #[inline]
    pub fn meeting(&self, cell: usize, tap: usize) -> isize {
        (cell * self.stride + tap * self.dilation) as isize - self.begin as isize
    }

    /// The taps of a coarse cell that land inside the fine image.
    pub(crate) fn taps_inside(&self, cell: usize) -> Range<usize> {
        inside(self.meeting(cell, 0) as i128, self.dilation, self.kernel, self.fine)
    }

    /// The coarse cells whose `tap` lands inside the fine image.
    pub fn cells_inside(&self, tap: usize) -> Range<usize> {
        inside(self.meeting(0, tap) as i128, self.stride, self.coarse, self.fine)
    }

    /// The coarse cells whose taps do not all land before, or all after, the fine image.
    pub(crate) fn cells_in_reach(&self) -> Range<usize> {
        let reach = (self.kernel - 1) * self.dilation;
        let last_tap = self.meeting(0, self.kernel - 1) as i128;
        inside(last_tap, self.stride, self.coarse, self.fine + reach)
    }
}

/// The `i < count` for which `start + i * step` lies in `0..size`.
#[inline]
pub fn inside(start: i128, step: usize, count: usize, size: usize) -> Range<usize> {
    let first_from = |bound: i128| {
        ((bound - start).max(0) as u128).div_ceil(step as u128).min(count as u128) as usize
    };
    first_from(0)..first_from(size as i128)
}

/// The sizes of a 2-d convolution and of its transpose. The three shapes have no empty axis but the
/// batch, and their numbers of elements fit an `isize`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// The samples.
    pub batch: usize,
    /// The independent groups of channels.
    pub groups: usize,
    /// The coarse channels of one group.
    pub coarse_channels: usize,
    /// The fine channels of one group.
    pub fine_channels: usize,
    /// Height and width.
    pub axes: [Axis; 2],
    /// The algorithm, if it is not to be chosen by its cost.
    pub route: Option<Route>,
}

impl Geometry {
    /// The shape of the coarse images.
    pub fn coarse_shape(&self) -> [usize; 4] {
        let [height, width] = self.axes;
        [self.batch, self.groups * self.coarse_channels, height.coarse, width.coarse]
    }

    /// The shape of the fine images.
    pub fn fine_shape(&self) -> [usize; 4] {
        let [height, width] = self.axes;
        [self.batch, self.groups * self.fine_channels, height.fine, width.fine]
    }

    /// The shape of the weight.
    pub fn weight_shape(&self) -> [usize; 4] {
        let [height, width] = self.axes;
        [self.groups * self.coarse_channels, self.fine_channels, height.kernel, width.kernel]
    }

    /// The taps of one kernel.
    pub fn taps(&self) -> usize {
        self.axes[0].kernel * self.axes[1].kernel
    }
}
