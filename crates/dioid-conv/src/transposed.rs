//! The transposed convolution.

use std::sync::Arc;

use dioid_tensor::{Result, Tensor};

use crate::check::Call;
use crate::cpu::WeightCache;
use crate::geometry::{Direction, Geometry};
use crate::ops::Convolve;
use crate::options::{AxisOptions, Extent, Padding, PerAxis, shared_options};

/// A transposed convolution of images.
pub type ConvTranspose2d = ConvTranspose<2>;

/// A transposed convolution of signals.
pub type ConvTranspose1d = ConvTranspose<1>;

/// The options of a transposed convolution over `N` spatial axes.
///
/// Each input pixel adds a copy of the kernel, scaled by its value, to the output. With `I` input
/// and `O` output channels a group, input channel `c` in group `g`, and `o < O`:
///
/// ```text
/// y[b, g·O + o, i·sH + p·dH - top, j·sW + q·dW - left] += x[b, c, i, j] · w[c, o, p, q]
/// ```
///
/// | Tensor | Shape; in 1-d, without the height |
/// | --- | --- |
/// | input | `[B, groups·I, H, W]`, or without `B` for one sample |
/// | weight | `[groups·I, O, kH, kW]` |
/// | bias | `[groups·O]` |
/// | output | `[B, groups·O, H', W']`, with `n' = (n - 1)·s + d·(k - 1) + 1 + output_padding - begin - end` |
///
/// Padding *cuts* cells from the output, and 'same' padding gives `n' = n·s`. A cell that no tap
/// reaches holds the bias. An infinite or NaN input affects only the cells that the formula names.
///
/// ```
/// use dioid_conv::{ConvTranspose2d, DType, Tensor};
///
/// let x = Tensor::ones([8, 16, 5, 7], DType::F32)?;
/// let weight = Tensor::ones([16, 3, 4, 4], DType::F32)?;
/// let y = ConvTranspose2d::new().stride(2).padding(1).apply(&x, &weight)?;
/// assert_eq!(y.shape(), [8, 3, 10, 14]);
/// # Ok::<(), dioid_conv::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConvTranspose<const N: usize> {
    axes: [AxisOptions; N],
    groups: usize,
}

shared_options!(ConvTranspose);

impl<const N: usize> ConvTranspose<N> {
    /// Lengthens the output at its end, by less than the larger of the stride and the dilation. The
    /// added cells hold data wherever the padding had cut some.
    ///
    /// With 'same' padding the size stays `n·s`: the cells are added before the padding is worked
    /// out, so they can only shift the output.
    #[must_use]
    pub fn output_padding(self, cells: impl PerAxis<N>) -> Self {
        self.set(cells.each(), |axis, cells| axis.extent = Extent::OutputPadding(cells))
    }

    /// The output's size, in place of [`output_padding`](Self::output_padding).
    ///
    /// It must be one that some output padding gives. With 'same' padding it must be one that a
    /// 'same' convolution shrinks to the input's size, and the result is that convolution's adjoint.
    ///
    /// ```
    /// # use dioid_conv::{ConvTranspose1d, DType, Tensor};
    /// let (x, w) = (Tensor::ones([1, 4], DType::F32)?, Tensor::ones([1, 1, 3], DType::F32)?);
    /// let up = ConvTranspose1d::new().stride(2).padding(1);
    /// assert_eq!(up.output_size(7).apply(&x, &w)?.shape(), [1, 7]);
    /// assert_eq!(up.output_size(8).apply(&x, &w)?.shape(), [1, 8]);
    /// assert!(up.output_size(9).apply(&x, &w).is_err());
    /// # Ok::<(), dioid_conv::Error>(())
    /// ```
    #[must_use]
    pub fn output_size(self, size: impl PerAxis<N>) -> Self {
        self.set(size.each(), |axis, size| axis.extent = Extent::OutputSize(size))
    }

    /// The transposed convolution of `input`. [The type's page](Self) has the formula and the shapes.
    ///
    /// # Errors
    /// If a rank or a number of channels does not fit, the dtypes differ or are not floats, a size
    /// other than the batch is 0, an option is out of range, the padding leaves no output, or the
    /// output is too large.
    pub fn apply(&self, input: &Tensor, weight: &Tensor) -> Result<Tensor> {
        self.run(input, weight, None, None)
    }

    /// As [`apply`](Self::apply), plus one number for each output channel. A 16-bit result is still
    /// rounded only once.
    ///
    /// # Errors
    /// As [`apply`](Self::apply), and if `bias` has another shape or dtype.
    pub fn apply_with_bias(
        &self,
        input: &Tensor,
        weight: &Tensor,
        bias: &Tensor,
    ) -> Result<Tensor> {
        self.run(input, weight, Some(bias), None)
    }

    /// The checked sizes of a call.
    #[doc(hidden)]
    pub fn geometry(&self, input: &Tensor, weight: &Tensor) -> Result<Geometry> {
        self.call().transposed(input, weight, None)
    }

    pub(crate) fn run(
        &self,
        input: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        cache: Option<Arc<WeightCache>>,
    ) -> Result<Tensor> {
        let geometry = self.call().transposed(input, weight, bias)?;
        let op = Convolve { name: Self::NAME, geometry, direction: Direction::Enlarge, cache };
        op.apply_any(input, weight, bias)
    }

    const NAME: &'static str = if N == 1 { "conv_transpose1d" } else { "conv_transpose2d" };

    pub(crate) fn call(&self) -> Call<'_> {
        Call { op: Self::NAME, axes: &self.axes, groups: self.groups }
    }
}
