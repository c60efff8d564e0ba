//! The operations, with their own parameters.

use dioid_conv::internal::kaiming;
use dioid_conv::{Conv2d, PerAxis};
use dioid_tensor::{DType, Key, Result, Tensor, impl_tree};

use crate::linear::{CONV2D, LINEAR, conv2d, linear};
use crate::multiplier::Multiplier;
use crate::operands::check_parameters;

/// [`linear`] with its parameters and multiplier: a [`Tree`](crate::Tree) with the leaves `bias` and
/// `weight`.
///
/// ```
/// use dioid_approx::{DType, Key, LinearLayer, Multiplier, Tensor, Tree, grad};
///
/// let exact = LinearLayer::init(&Key::new(0), 64, 10, &Multiplier::chopped(24)?)?.tracked();
/// let rough = exact.with_multiplier(&Multiplier::truncated(8, 10)?);
/// let y = rough.apply(&Tensor::ones([32, 64], DType::F32)?)?;
/// assert_eq!(grad(&y.sum_all()?, &rough)?.weight().shape(), [10, 64]);
/// # Ok::<(), dioid_approx::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct LinearLayer {
    weight: Tensor,
    bias: Option<Tensor>,
    multiplier: Multiplier,
}

impl_tree!(LinearLayer { weight, bias; multiplier });

impl LinearLayer {
    /// A layer with the given parameters: a weight of `[F, C]`, and a bias of `[F]`.
    ///
    /// # Errors
    /// If they have other shapes, or are not f32.
    pub fn new(weight: Tensor, bias: Option<Tensor>, multiplier: &Multiplier) -> Result<Self> {
        check_parameters(LINEAR, &weight, bias.as_ref(), 2)?;
        Ok(Self { weight, bias, multiplier: multiplier.clone() })
    }

    /// A layer that starts as PyTorch's does: the weight is Kaiming-uniform, within `1 / sqrt(C)` of zero,
    /// and so is the bias.
    ///
    /// # Errors
    /// If `key` is not a single key, or the weight is too large.
    pub fn init(
        key: &Key,
        in_channels: usize,
        out_channels: usize,
        multiplier: &Multiplier,
    ) -> Result<Self> {
        let (weight, bias) =
            kaiming(LINEAR, key, &[out_channels, in_channels], out_channels, DType::F32)?;
        Self::new(weight, Some(bias), multiplier)
    }

    /// The output `[B, F]` for `input [B, C]`, or `[B, F, X, Y]` for `[B, C, X, Y]`.
    ///
    /// # Errors
    /// As [`linear`].
    pub fn apply(&self, input: &Tensor) -> Result<Tensor> {
        linear(input, &self.weight, self.bias.as_ref(), &self.multiplier)
    }
}

/// [`conv2d`] with its parameters, options and multiplier: a [`Tree`](crate::Tree) with the leaves
/// `bias` and `weight`.
///
/// ```
/// use dioid_approx::{Conv2d, Conv2dLayer, DType, Key, Multiplier, Tensor};
///
/// let (options, multiplier) = (Conv2d::new().stride(2).padding(1), Multiplier::mitchell(8)?);
/// let layer = Conv2dLayer::init(&Key::new(0), 3, 16, 3, &options, &multiplier)?;
/// assert_eq!(layer.apply(&Tensor::ones([2, 3, 8, 8], DType::F32)?)?.shape(), [2, 16, 4, 4]);
/// # Ok::<(), dioid_approx::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Conv2dLayer {
    weight: Tensor,
    bias: Option<Tensor>,
    options: Conv2d,
    multiplier: Multiplier,
}

impl_tree!(Conv2dLayer { weight, bias; options, multiplier });

impl Conv2dLayer {
    /// A layer with the given parameters: a weight of `[F, C / groups, kH, kW]`, and a bias of `[F]`.
    ///
    /// # Errors
    /// Those of [`conv2d`] that do not depend on the input.
    pub fn new(
        weight: Tensor,
        bias: Option<Tensor>,
        options: &Conv2d,
        multiplier: &Multiplier,
    ) -> Result<Self> {
        check_parameters(CONV2D, &weight, bias.as_ref(), 4)?;
        options.check_weight(CONV2D, &weight)?;
        Ok(Self { weight, bias, options: *options, multiplier: multiplier.clone() })
    }

    /// A layer that starts as PyTorch's does: the weight is Kaiming-uniform, within
    /// `1 / sqrt(C / groups · kH · kW)` of zero, and so is the bias.
    ///
    /// # Errors
    /// If `key` is not a single key, a size is 0, `groups` does not divide both numbers of channels, an
    /// option is out of range, or the weight is too large.
    pub fn init(
        key: &Key,
        in_channels: usize,
        out_channels: usize,
        kernel: impl PerAxis<2>,
        options: &Conv2d,
        multiplier: &Multiplier,
    ) -> Result<Self> {
        let shape = options.weight_shape(CONV2D, in_channels, out_channels, kernel)?;
        let (weight, bias) = kaiming(CONV2D, key, &shape, shape[0], DType::F32)?;
        Self::new(weight, Some(bias), options, multiplier)
    }

    /// The output `[B, F, H', W']` for `input [B, C, H, W]`.
    ///
    /// # Errors
    /// As [`conv2d`].
    pub fn apply(&self, input: &Tensor) -> Result<Tensor> {
        conv2d(input, &self.weight, self.bias.as_ref(), &self.options, &self.multiplier)
    }

    /// The options.
    pub fn options(&self) -> &Conv2d {
        &self.options
    }
}

macro_rules! shared_methods {
    ($($layer:ty),+) => {$(
        impl $layer {
            /// The same parameters under another multiplier.
            #[must_use]
            pub fn with_multiplier(&self, multiplier: &Multiplier) -> Self {
                Self { multiplier: multiplier.clone(), ..self.clone() }
            }

            /// The layer without its bias.
            #[must_use]
            pub fn without_bias(self) -> Self {
                Self { bias: None, ..self }
            }

            /// The weight: `[F, C]`, or `[F, C / groups, kH, kW]` for a convolution.
            pub fn weight(&self) -> &Tensor {
                &self.weight
            }

            /// The bias, `[F]`.
            pub fn bias(&self) -> Option<&Tensor> {
                self.bias.as_ref()
            }

            /// The multiplier.
            pub fn multiplier(&self) -> &Multiplier {
                &self.multiplier
            }
        }
    )+};
}

shared_methods!(LinearLayer, Conv2dLayer);
