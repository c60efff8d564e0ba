//! The linear layer and the convolution. They are one operation, which sums the multiplier's products
//! in one of two patterns, and whose gradients are those of the exact layer.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;

use dioid_conv::Conv2d;
use dioid_conv::internal::{Geometry, bias_gradient};
use dioid_tensor::internal::{BatchContext, Batched, Planning, hooks};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor};

use crate::multiplier::Multiplier;
use crate::operands::{batch_rows, check_channels, check_float, check_parameters, check_rank};

pub const LINEAR: &str = "approx_linear";
pub const CONV2D: &str = "approx_conv2d";

/// `y[n, f, ..] = bias[f] + Σ input[n, c, ..] (*) weight[f, c]`, where `(*)` is the multiplier's product.
///
/// | Tensor | Shape; any size may be 0 |
/// | --- | --- |
/// | input | `[B, C]` or `[B, C, X, Y]` |
/// | weight | `[F, C]` |
/// | bias | `[F]` |
/// | output | `[B, F]` or `[B, F, X, Y]` |
///
/// Sums are in f32 and in any order. They may take a product before it is rounded to 24 bits or flushed
/// to zero. Infinite and NaN products spread as in IEEE addition.
///
/// ```
/// # use dioid_approx::{Multiplier, Tensor, linear};
/// let (x, w) = (Tensor::full([1, 3], 1.5f32)?, Tensor::full([2, 3], 1.5f32)?);
/// let bias = Tensor::from_vec(vec![0.0f32, 0.5], [2])?;
/// let y = linear(&x, &w, Some(&bias), &Multiplier::mitchell(8)?)?;
/// assert_eq!(y.to_vec::<f32>()?, [3.0 * 2.0, 3.0 * 2.0 + 0.5]);
/// # Ok::<(), dioid_approx::Error>(())
/// ```
///
/// # Errors
/// If a tensor is not f32, or has another shape.
pub fn linear(
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    multiplier: &Multiplier,
) -> Result<Tensor> {
    check_float(LINEAR, "input", input)?;
    check_parameters(LINEAR, weight, bias, 2)?;
    check_channels(LINEAR, input, weight, &[2, 4])?;
    let op = LayerOp { name: LINEAR, multiplier: multiplier.clone(), geometry: None };
    // An input of rank 4 takes a convolution with a kernel of one pixel.
    let &[batch, channels, height, width] = input.shape() else {
        return op.apply(input, weight, bias);
    };
    let features = weight.shape()[0];
    if input.is_empty() || weight.is_empty() {
        // A convolution takes no empty axis.
        let rows = input.permute([0, 2, 3, 1])?.reshape([batch * height * width, channels])?;
        let output = op.apply(&rows, weight, bias)?;
        return output.reshape([batch, height, width, features])?.permute([0, 3, 1, 2]);
    }
    let input = input.reshape([batch, channels, 1, height * width])?;
    let weight = weight.reshape([features, channels, 1, 1])?;
    let geometry = Some(Conv2d::new().geometry(LINEAR, &input, &weight, bias)?);
    LayerOp { geometry, ..op }
        .apply(&input, &weight, bias)?
        .reshape([batch, features, height, width])
}

/// The convolution that [`Conv2d`] describes, with the multiplier's products and the sums of [`linear`].
///
/// The input is `[B, C, H, W]`, the weight `[F, C / groups, kH, kW]` and the bias `[F]`. The output
/// is `[B, F, H', W']`. Padding is multiplied like any other zero.
///
/// ```
/// use dioid_approx::{Conv2d, Multiplier, Tensor, conv2d};
///
/// let (x, w) = (Tensor::full([1, 1, 2, 2], 1.5f32)?, Tensor::full([1, 1, 3, 3], 1.5f32)?);
/// let y = conv2d(&x, &w, None, &Conv2d::new().padding(1), &Multiplier::mitchell(8)?)?;
/// assert_eq!(y.to_vec::<f32>()?, [4.0 * 2.0; 4]);
/// # Ok::<(), dioid_approx::Error>(())
/// ```
///
/// # Errors
/// If a tensor is not f32, the input's rank is not 4, and as [`Conv2d::apply_with_bias`].
pub fn conv2d(
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    options: &Conv2d,
    multiplier: &Multiplier,
) -> Result<Tensor> {
    check_float(CONV2D, "input", input)?;
    check_parameters(CONV2D, weight, bias, 4)?;
    check_rank(CONV2D, "input", input, &[4])?;
    let geometry = Some(options.geometry(CONV2D, input, weight, bias)?);
    LayerOp { name: CONV2D, multiplier: multiplier.clone(), geometry }.apply(input, weight, bias)
}

/// Takes the input, the weight and perhaps a bias.
#[derive(Clone)]
struct LayerOp {
    name: &'static str,
    multiplier: Multiplier,
    /// A convolution's geometry. Without one, the operands are matrices.
    geometry: Option<Geometry>,
}

impl LayerOp {
    fn apply(self, input: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        Tensor::apply(self, &Vec::from_iter([input, weight].into_iter().chain(bias)))
    }
}

impl Op for LayerOp {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        self.name
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        match &self.geometry {
            Some(geometry) => cx.output(&geometry.coarse_shape(), DType::F32),
            None => cx.output(&[cx.input(0)?.shape()[0], cx.input(1)?.shape()[0]], DType::F32),
        }
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        cpu::forward(&self.multiplier, self.geometry.as_ref(), cx)
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_factors();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let g = &cx.cotangent(0)?;
        cx.set_gradient_with(0, |cx| match &self.geometry {
            Some(geometry) => geometry.fine(g, &cx.input(1)?, None),
            None => g.matmul(&cx.input(1)?),
        })?;
        cx.set_gradient_with(1, |cx| match &self.geometry {
            Some(geometry) => geometry.weight(g, &cx.input(0)?),
            None => g.transpose(0, 1)?.matmul(&cx.input(0)?),
        })?;
        cx.set_gradient_with(2, |_| self.geometry.map_or_else(|| g.sum(0), |_| bias_gradient(g)))
    }
}

impl Planning for LayerOp {
    fn options(&self) -> String {
        self.multiplier.to_string()
    }

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        if self.multiplier.ranges_over(0) {
            return Ok(None);
        }
        batch_rows(cx, |batch| Self {
            geometry: self.geometry.map(|geometry| Geometry { batch, ..geometry }),
            ..self.clone()
        })
    }
}
