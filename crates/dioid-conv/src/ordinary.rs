//! The ordinary convolution.

use dioid_tensor::{Result, Tensor};

use crate::check::Call;
use crate::geometry::{Direction, Geometry};
use crate::ops::Convolve;
use crate::options::{AxisOptions, Padding, PerAxis, shared_options};

/// A convolution of images.
pub type Conv2d = Conv<2>;

/// A convolution of signals.
pub type Conv1d = Conv<1>;

/// The options of a convolution over `N` spatial axes. With the same options and weight, it is the
/// adjoint of [`ConvTranspose`](crate::ConvTranspose).
///
/// With `I` input and `O` output channels a group, and output channel `f` in group `g`:
///
/// ```text
/// y[b, f, i, j] = Σ x[b, g·I + c, i·sH + p·dH - top, j·sW + q·dW - left] · w[f, c, p, q]
/// ```
///
/// | Tensor | Shape; in 1-d, without the height |
/// | --- | --- |
/// | input | `[B, groups·I, H, W]`, or without `B` for one sample |
/// | weight | `[groups·O, I, kH, kW]` |
/// | bias | `[groups·O]` |
/// | output | `[B, groups·O, H', W']`, with `n' = (n + begin + end - d·(k - 1) - 1) div s + 1` |
///
/// Padding surrounds the input with zeros, and 'same' padding gives `n' = ceil(n / s)`.
///
/// ```
/// use dioid_conv::{Conv1d, Tensor};
///
/// let x = Tensor::from_vec(vec![1.0f32, 4.0, 9.0, 16.0], [1, 4])?;
/// let difference = Tensor::from_vec(vec![-1.0f32, 1.0], [1, 1, 2])?;
/// assert_eq!(Conv1d::new().apply(&x, &difference)?.to_vec::<f32>()?, [3.0, 5.0, 7.0]);
/// # Ok::<(), dioid_conv::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conv<const N: usize> {
    axes: [AxisOptions; N],
    groups: usize,
}

shared_options!(Conv);

impl<const N: usize> Conv<N> {
    /// The convolution of `input`. [The type's page](Self) has the formula and the shapes.
    ///
    /// # Errors
    /// If a rank or a number of channels does not fit, the dtypes differ or are not floats, a size
    /// other than the batch is 0, an option is 0, the kernel is longer than the padded input, or the
    /// output is too large.
    pub fn apply(&self, input: &Tensor, weight: &Tensor) -> Result<Tensor> {
        self.run(input, weight, None)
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
        self.run(input, weight, Some(bias))
    }

    /// The checked sizes of a call. Errors bear the name `op`.
    #[doc(hidden)]
    pub fn geometry(
        &self,
        op: &str,
        input: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Geometry> {
        self.call(op).ordinary(input, weight, bias)
    }

    /// Checks the options and a weight, without an input.
    #[doc(hidden)]
    pub fn check_weight(&self, op: &str, weight: &Tensor) -> Result<()> {
        self.call(op).weight(weight, "output")
    }

    /// The shape of a layer's weight.
    #[doc(hidden)]
    pub fn weight_shape(
        &self,
        op: &str,
        in_channels: usize,
        out_channels: usize,
        kernel: impl PerAxis<N>,
    ) -> Result<Vec<usize>> {
        let per_group = self.call(op).per_group(in_channels, "input")?;
        Ok([&[out_channels, per_group][..], &kernel.each()].concat())
    }

    fn call<'a>(&'a self, op: &'a str) -> Call<'a> {
        Call { op, axes: &self.axes, groups: self.groups }
    }

    fn run(&self, input: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let name = if N == 1 { "conv1d" } else { "conv2d" };
        let geometry = self.geometry(name, input, weight, bias)?;
        let op = Convolve { name, geometry, direction: Direction::Reduce, cache: None };
        op.apply_any(input, weight, bias)
    }
}
