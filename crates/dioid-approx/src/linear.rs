//! The linear operation and the convolution: one op, which sums products in one of two patterns.

use dioid_conv::Conv2d;
use dioid_conv::internal::{Geometry, bias_gradient};
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::parallel::Threads;
use dioid_tensor::internal::{BatchContext, Batched, Matrices, Planning, hooks};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor, bail};

use crate::Multiplier;
use crate::cpu::{self, Convolution, Factors};
use crate::multiplier::check_floats;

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
    check_floats(LINEAR, &[("input", Some(input))])?;
    check_parameters(LINEAR, weight, bias, 2)?;
    check_channels(LINEAR, input, weight, &[2, 4])?;
    let op = Sums { name: LINEAR, multiplier: multiplier.clone(), geometry: None };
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
    Sums { geometry, ..op }.apply(&input, &weight, bias)?.reshape([batch, features, height, width])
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
    check_floats(CONV2D, &[("input", Some(input))])?;
    check_parameters(CONV2D, weight, bias, 4)?;
    check_rank(CONV2D, "input", input, &[4])?;
    let geometry = Some(options.geometry(CONV2D, input, weight, bias)?);
    Sums { name: CONV2D, multiplier: multiplier.clone(), geometry }.apply(input, weight, bias)
}

fn check_rank(op: &str, name: &str, operand: &Tensor, ranks: &[usize]) -> Result<()> {
    let (shape, rank) = (operand.shape(), operand.rank());
    if !ranks.contains(&rank) {
        let ranks: Vec<_> = ranks.iter().map(usize::to_string).collect();
        bail!(Shape, op, "{name} {shape:?} has rank {rank}, not {}", ranks.join(" or "));
    }
    Ok(())
}

/// Checks a weight of this `rank` and its bias.
pub fn check_parameters(
    op: &str,
    weight: &Tensor,
    bias: Option<&Tensor>,
    rank: usize,
) -> Result<()> {
    check_floats(op, &[("weight", Some(weight)), ("bias", bias)])?;
    check_rank(op, "weight", weight, &[rank])?;
    let features = weight.shape()[0];
    match bias.map(Tensor::shape) {
        Some(shape) if shape != [features] => {
            bail!(Shape, op, "bias is {shape:?}, not [{features}]: one for each output channel")
        }
        _ => Ok(()),
    }
}

/// Checks that `input` has one of the `ranks`, and as many channels as the matrix `weight` takes.
pub fn check_channels(op: &str, input: &Tensor, weight: &Tensor, ranks: &[usize]) -> Result<()> {
    check_rank(op, "input", input, ranks)?;
    check_rank(op, "weight", weight, &[2])?;
    let (input, weight) = (input.shape(), weight.shape());
    if input[1] != weight[1] {
        let (channels, taken) = (input[1], weight[1]);
        bail!(
            Shape,
            op,
            "input {input:?} has {channels} channels but weight {weight:?} takes {taken}"
        );
    }
    Ok(())
}

/// Takes the input, the weight and perhaps a bias.
#[derive(Clone)]
struct Sums {
    name: &'static str,
    multiplier: Multiplier,
    /// Without one, the operands are matrices.
    geometry: Option<Geometry>,
}

impl Sums {
    fn apply(self, input: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        match bias {
            Some(bias) => Tensor::apply(self, &[input, weight, bias]),
            None => Tensor::apply(self, &[input, weight]),
        }
    }
}

impl Op for Sums {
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
        let (x, w, out) = (cx.input(0)?, cx.input(1)?, cx.output::<f32>(0)?);
        if out.is_empty() {
            return Ok(());
        }
        let bias = (cx.input_count() > 2).then(|| cx.input(2)?.values::<f32>()).transpose()?;
        let (images, features) = (Matrices::<f32>::new(x)?, w.shape()[0]);
        let weight = w.values::<f32>()?;
        let weight = MatRef::new(&weight, features, weight.len() / features);
        self.multiplier.with_unit([x, w], |unit| {
            if let Some(geometry) = &self.geometry {
                let bias = bias.as_deref();
                return Ok(Convolution { unit, geometry, images, weight, bias }.write(out)?);
            }
            let factors = Factors { lhs: images.get(0), rhs: weight, weight_first: false };
            cpu::sums(unit, factors, MatMut::new(out, x.shape()[0], features), Threads::ALL)?;
            if let Some(bias) = &bias {
                for row in out.chunks_exact_mut(features) {
                    row.iter_mut().zip(bias.iter()).for_each(|(sum, bias)| *sum += bias);
                }
            }
            Ok(())
        })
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
        cx.set_gradient_with(
            2,
            |_| if self.geometry.is_some() { bias_gradient(g) } else { g.sum(0) },
        )
    }
}

impl Planning for Sums {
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

#[cfg(feature = "cuda")]
impl dioid_tensor::cuda::CudaOp for Sums {
    fn forward(&self, cx: &mut dioid_tensor::cuda::Context<'_>) -> Result<()> {
        crate::cuda::layer(&self.multiplier, self.geometry.as_ref(), cx)
    }
}

/// Runs a loop's steps as one batch, if only the first input varies. `op` gets the batch's size.
pub fn batch_rows<O: Op>(cx: &BatchContext<'_>, op: impl FnOnce(usize) -> O) -> Batched {
    if cx.varies[1..].contains(&true) {
        return Ok(None);
    }
    let (rows, rest) = (cx.shape(0)[0], &cx.shape(0)[1..]);
    let joined = cx.inputs[0].reshape([&[cx.steps * rows], rest].concat())?;
    let inputs: Vec<_> = [&joined].into_iter().chain(&cx.inputs[1..]).collect();
    let output = Tensor::apply(op(cx.steps * rows), &inputs)?;
    Ok(Some(vec![output.reshape([&[cx.steps, rows], &output.shape()[1..]].concat())?]))
}
