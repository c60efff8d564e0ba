//! The three sums of a [`Geometry`], and the bias's gradient, as ops on tensors of rank 4.
//!
//! The derivatives of each of the three are the other two, so there are derivatives of any order.

use std::sync::Arc;

use dioid_cpu::memory::Scratch;
use dioid_tensor::internal::{
    BatchContext, Batched, FloatElement, Planning, PreparedForward, hooks, wide_values, write_wide,
};
use dioid_tensor::op::{BackwardContext, ForwardContext, Input, SaveContext, ShapeContext};
use dioid_tensor::{Op, Result, Tensor, bail, try_float};

use crate::cpu::{self, ConvOperands, ImageLayout, ImageView, WeightCache};
use crate::geometry::{Direction, Geometry};

impl Geometry {
    /// The transposed convolution of `coarse`: the gradient of a convolution's input.
    pub fn fine(&self, coarse: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        self.convolve(Direction::Enlarge).apply(coarse, weight, bias)
    }

    /// The convolution of `fine`: the gradient of a transposed convolution's input.
    pub fn coarse(&self, fine: &Tensor, weight: &Tensor) -> Result<Tensor> {
        self.convolve(Direction::Reduce).apply(fine, weight, None)
    }

    /// The gradient of the weight, from the input and the output's cotangent, whichever is which.
    pub fn weight(&self, coarse: &Tensor, fine: &Tensor) -> Result<Tensor> {
        Tensor::apply(WeightGradient(*self), &[coarse, fine])
    }

    fn convolve(&self, direction: Direction) -> Convolve {
        let name = if direction == Direction::Enlarge { "conv_transpose2d" } else { "conv2d" };
        Convolve { name, geometry: *self, direction, cache: None }
    }
}

/// The sum of each channel of a cotangent of rank 4.
pub fn bias_gradient(cotangent: &Tensor) -> Result<Tensor> {
    Tensor::apply(BiasGradient, &[cotangent])
}

/// A convolution or its transpose. It takes images, the weight and perhaps a bias.
#[derive(Clone)]
pub struct Convolve {
    pub name: &'static str,
    pub geometry: Geometry,
    pub direction: Direction,
    /// Where to keep the packed weight, if it is the same in every run.
    pub cache: Option<Arc<WeightCache>>,
}

impl Convolve {
    pub fn apply(self, images: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        match bias {
            Some(bias) => Tensor::apply(self, &[images, weight, bias]),
            None => Tensor::apply(self, &[images, weight]),
        }
    }

    /// As `apply`, also for signals or a single sample, which it views at rank 4.
    pub fn apply_any(
        self,
        input: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Tensor> {
        let unbatched = input.rank() < weight.rank();
        let input = if unbatched { &input.unsqueeze(0)? } else { input };
        let output = if weight.rank() == 3 {
            self.apply(&input.unsqueeze(2)?, &weight.unsqueeze(2)?, bias)?.squeeze(2)?
        } else {
            self.apply(input, weight, bias)?
        };
        if unbatched { output.squeeze(0) } else { Ok(output) }
    }

    fn run<F: FloatElement>(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (geometry, out) = (&self.geometry, cx.output::<F>(0)?);
        if out.is_empty() {
            return Ok(());
        }
        let (images, weight, channels) =
            (images::<F>(cx.input(0)?)?, cx.input(1)?, cx.output_shape(0)?[1]);
        let given = (cx.input_count() > 2).then(|| wide_values::<F>(cx.input(2)?)).transpose()?;
        let zeros =
            Scratch::filled(if given.is_some() { 0 } else { channels }, Default::default())?;
        let operands = ConvOperands {
            geometry,
            images: &images,
            weight: &|| wide_values::<F>(weight),
            cache: self.cache.as_deref(),
            bias: given.as_deref().unwrap_or(&zeros),
        };
        operands.run(self.direction, out)
    }
}

impl Op for Convolve {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        self.name
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let (coarse, fine) = (self.geometry.coarse_shape(), self.geometry.fine_shape());
        let [from, to] = self.direction.by_size(coarse, fine);
        declare(cx, [from, self.geometry.weight_shape()], to)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let dtype = cx.input(0)?.dtype();
        try_float!(dtype, F => self.run::<F>(cx))
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_factors();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let (geometry, g) = (&self.geometry, &cx.cotangent(0)?);
        cx.set_gradient_with(2, |_| bias_gradient(g))?;
        // A loop's planner needs two separate operations, to batch one and sum the other.
        #[cfg(feature = "cuda")]
        if cx.wants(0) && cx.wants(1) && !g.device().is_cpu() && !g.is_stand_in() {
            let op = BothGradients { geometry: *geometry, forward: self.direction };
            let gradients = Tensor::apply_many(op, &[&cx.input(0)?, &cx.input(1)?, g])?;
            return (0..).zip(gradients).try_for_each(|(input, g)| cx.set_gradient(input, g));
        }
        let adjoint = geometry.convolve(self.direction.opposite());
        cx.set_gradient_with(0, |cx| adjoint.apply(g, &cx.input(1)?, None))?;
        cx.set_gradient_with(1, |cx| {
            let [coarse, fine] = self.direction.by_size(cx.input(0)?, g.clone());
            geometry.weight(&coarse, &fine)
        })
    }
}

impl Planning for Convolve {
    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        if cx.varies[1..].contains(&true) {
            return Ok(None);
        }
        let images = join_steps(cx, 0)?;
        let geometry = Geometry { batch: images.shape()[0], ..self.geometry };
        let op = Self { geometry, ..self.clone() };
        let output = op.apply(&images, &cx.inputs[1], cx.inputs.get(2))?;
        let shape = [&[cx.steps, self.geometry.batch], &output.shape()[1..]].concat();
        Ok(Some(vec![output.reshape(shape)?]))
    }

    fn prepare(&self, inputs: &[Input<'_>], _: bool) -> Result<Option<PreparedForward>> {
        if inputs[1].memory().is_none() || self.cache.is_some() {
            return Ok(None);
        }
        let caching = Self { cache: Some(Arc::default()), ..self.clone() };
        Ok(Some(Box::new(move |cx| caching.forward(cx))))
    }
}

/// The weight's gradient. It takes coarse images and fine ones.
pub struct WeightGradient(pub Geometry);

impl Op for WeightGradient {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        "conv_weight_gradient"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        declare(cx, [self.0.coarse_shape(), self.0.fine_shape()], self.0.weight_shape())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let [coarse, fine] = cx.inputs()?;
        try_float!(coarse.dtype(), F => write_wide(cx.output::<F>(0)?, |out| {
            Ok(cpu::weight_gradient(&self.0, &images::<F>(coarse)?, &images::<F>(fine)?, out)?)
        }))
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_factors();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let g = &cx.cotangent(0)?;
        cx.set_gradient_with(0, |cx| self.0.coarse(&cx.input(1)?, g))?;
        cx.set_gradient_with(1, |cx| self.0.fine(&cx.input(0)?, g, None))
    }
}

impl Planning for WeightGradient {
    fn batch_sum(&self, cx: &BatchContext<'_>) -> Result<Option<Tensor>> {
        let [coarse, fine] = [0, 1].map(|input| join_steps(cx, input)?.widened());
        let (coarse, fine) = (coarse?, fine?);
        Geometry { batch: coarse.shape()[0], ..self.0 }.weight(&coarse, &fine).map(Some)
    }
}

/// From a convolution's images, weight and cotangent to the gradients of the first two. On a device
/// they share the cotangent's im2col matrix.
#[cfg(feature = "cuda")]
pub struct BothGradients {
    pub geometry: Geometry,
    pub forward: Direction,
}

#[cfg(feature = "cuda")]
impl Op for BothGradients {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        "conv_gradients"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [images, weight, _] = cx.inputs()?;
        [images, weight].iter().try_for_each(|like| cx.output(like.shape(), like.dtype()))
    }

    /// A graph that was traced on a device stays there.
    fn forward(&self, _: &mut ForwardContext<'_>) -> Result<()> {
        bail!(Unsupported, "", "has no path on the cpu")
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let (x, weight, g) = (cx.input(0)?, cx.input(1)?, cx.input(2)?);
        let (of_images, of_weight) = (cx.cotangent(0)?, cx.cotangent(1)?);
        let convolve =
            |way, images, weight| self.geometry.convolve(way).apply(images, weight, None);
        cx.set_gradient_with(0, |_| convolve(self.forward.opposite(), &g, &of_weight))?;
        let [coarse, fine] = self.forward.by_size(&of_images, &g);
        cx.set_gradient_with(1, |_| self.geometry.weight(coarse, fine))?;
        cx.set_gradient_with(2, |_| {
            convolve(self.forward, &of_images, &weight)? + convolve(self.forward, &x, &of_weight)
        })
    }
}

/// The sum of each channel. Unlike `sum_to`, it reads a view in place and needs no buffer that
/// grows with the images.
pub struct BiasGradient;

impl Op for BiasGradient {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        "conv_bias_gradient"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [g] = cx.inputs()?;
        match g.shape() {
            &[_, channels, _, _] => cx.output(&[channels], g.dtype()),
            shape => bail!(Shape, "", "the cotangent {shape:?} does not have rank 4"),
        }
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let [g] = cx.inputs()?;
        try_float!(g.dtype(), F => write_wide(cx.output::<F>(0)?, |out| {
            Ok(cpu::channel_sums(&images::<F>(g)?, out)?)
        }))
    }

    fn save(&self, _: &mut SaveContext<'_>) {}

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let shape = cx.input_shape(0)?;
        cx.set_gradient(0, cx.cotangent(0)?.reshape([shape[1], 1, 1])?.broadcast_to(shape)?)
    }
}

impl Planning for BiasGradient {
    fn batch_sum(&self, cx: &BatchContext<'_>) -> Result<Option<Tensor>> {
        bias_gradient(&join_steps(cx, 0)?.widened()?).map(Some)
    }
}

/// The images of all steps of a loop, as one batch.
fn join_steps(cx: &BatchContext<'_>, input: usize) -> Result<Tensor> {
    let stacked = cx.stacked(input)?;
    let [steps, batch, channels, height, width] = stacked.dims()?;
    stacked.reshape([steps * batch, channels, height, width])
}

/// Declares the output, if the first two inputs have the shapes that the kernels rely on.
fn declare(cx: &mut ShapeContext<'_>, factors: [[usize; 4]; 2], output: [usize; 4]) -> Result<()> {
    for (index, due) in factors.iter().enumerate() {
        let shape = cx.input(index)?.shape();
        if shape != due {
            bail!(Shape, "", "operand {index} has shape {shape:?}, not {due:?}");
        }
    }
    cx.output(&output, cx.input(0)?.dtype())
}

fn images<F: FloatElement>(input: Input<'_>) -> Result<ImageView<'_, F>> {
    let (data, offset, strides) = input.strided()?;
    let (Ok(shape), Ok(strides)) = (input.shape().try_into(), strides.try_into()) else {
        bail!(Shape, "", "shape {:?} does not have rank 4", input.shape());
    };
    input.check_readable()?;
    Ok(ImageView { data, layout: ImageLayout { offset, shape, strides } })
}
