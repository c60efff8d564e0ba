//! *Slopes* are the gradients of each row's result, kept apart for each row.

use dioid_cpu::matrix::MatMut;
use dioid_cpu::parallel::{Cut, ELEMENT_WORK, Threads};
use dioid_cpu::simd::Real;
use dioid_tensor::internal::hooks;
use dioid_tensor::op::{ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Element, Op, Result, Tensor};

use super::batch::Batch;
use super::circuit::Part;

/// One row's slopes for one input.
pub enum Slopes<'a, I> {
    Unwanted,
    Own(MatMut<'a, I>),
    /// A shared score may be used so often that adding in f32 would drift.
    Shared(&'a mut [f64]),
}

impl<'a, I: Real> Slopes<'a, I> {
    /// All rows' slopes side by side, from a tensor of the [`layout`] of an input with so many `lines`.
    pub fn own(values: &'a mut [I], lines: usize) -> Self {
        let width = values.len() / lines.max(1);
        Self::Own(MatMut::new(values, lines, width))
    }

    /// Cuts off the slopes of the first of `rows` rows.
    pub fn next_of(&mut self, rows: usize) -> Self {
        let (first, rest) = match std::mem::replace(self, Self::Unwanted) {
            Self::Unwanted => return Self::Unwanted,
            Self::Own(all) => {
                let len = all.cols() / rows;
                let (first, rest) = all.split_cols(len);
                (Self::Own(first), Self::Own(rest))
            }
            Self::Shared(all) => {
                let (first, rest) = all.split_at_mut(all.len() / rows);
                (Self::Shared(first), Self::Shared(rest))
            }
        };
        *self = rest;
        first
    }

    pub fn is_wanted(&self) -> bool {
        !matches!(self, Self::Unwanted)
    }

    pub fn clear(&mut self) {
        match self {
            Self::Unwanted => {}
            Self::Own(lines) => lines.fill(I::zero()),
            Self::Shared(line) => line.fill(0.0),
        }
    }

    /// Lowers to 1 the marginals of a row's own scores that rounding has taken above it.
    pub fn cap(&mut self) {
        let Self::Own(lines) = self else { return };
        for line in 0..lines.rows() {
            lines.row(line).iter_mut().for_each(|p| *p = if *p > I::one() { I::one() } else { *p });
        }
    }

    pub fn add(&mut self, part: Part, weight: f64) {
        match self {
            Self::Unwanted => {}
            Self::Own(lines) => lines.row(part.line)[part.offset] += I::of(weight),
            Self::Shared(line) => line[part.offset] += weight,
        }
    }
}

/// The shape and the dtype of all rows' slopes for an input.
pub fn layout(batch: Batch, rows: usize, shape: &[usize], dtype: DType) -> (Vec<usize>, DType) {
    match batch {
        Batch::Absent => ([&[rows], shape].concat(), DType::F64),
        _ => (shape.to_vec(), dtype),
    }
}

/// An input's gradient, from its slopes. They are multiplied by the `cotangent`, if there is one.
pub fn gradient(
    batch: Batch,
    slopes: Tensor,
    cotangent: Option<&Tensor>,
    dtype: DType,
) -> Result<Tensor> {
    let axis = usize::from(batch == Batch::Second);
    let slopes = match cotangent {
        Some(weights) => {
            let weights = weights.reshape([weights.len()])?.to_dtype(slopes.dtype())?;
            Tensor::apply(Weighted { axis }, &[&slopes, &weights])?
        }
        None => slopes,
    };
    if batch == Batch::Absent { slopes.sum(0)?.to_dtype(dtype) } else { Ok(slopes) }
}

/// Multiplies slopes by a weight for each index of an axis. A slope of 0 stays 0 whatever its weight.
struct Weighted {
    axis: usize,
}

impl Weighted {
    fn run<T: Real + Element>(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (input, weights) = (cx.input(0)?, cx.input(1)?.values::<T>()?);
        let (slopes, out) = (input.values::<T>()?, cx.output::<T>(0)?);
        if out.is_empty() {
            return Ok(());
        }
        let len = input.shape()[self.axis + 1..].iter().product();
        let (count, work) = (out.len() / len, len * ELEMENT_WORK);
        Threads::ALL.runs(
            Cut::Rows,
            count,
            1,
            work,
            MatMut::new(out, count, len),
            |runs, mut out, _| {
                for (at, run) in runs.enumerate() {
                    let weight = weights[run % weights.len()];
                    let pairs = out.row(at).iter_mut().zip(&slopes[run * len..]);
                    pairs.for_each(|(out, &slope)| {
                        *out = if slope == T::zero() { slope } else { slope * weight }
                    });
                }
                Ok(())
            },
        )
    }
}

impl Op for Weighted {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        "structured_backward"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let slopes = cx.input(0)?;
        cx.output(slopes.shape(), slopes.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        if cx.input(0)?.dtype() == DType::F32 { self.run::<f32>(cx) } else { self.run::<f64>(cx) }
    }

    fn save(&self, _: &mut SaveContext<'_>) {}
}

#[cfg(feature = "cuda")]
impl dioid_tensor::cuda::CudaOp for Weighted {
    fn forward(&self, cx: &mut dioid_tensor::cuda::Context<'_>) -> Result<()> {
        let [slopes, weights] = cx.inputs()?;
        let mut shape = vec![1; slopes.rank() - self.axis];
        shape[0] = weights.len();
        cx.set_outputs(vec![slopes.eq(0)?.select(slopes, slopes * weights.reshape(shape))?])
    }
}
