//! Log-sum-exp, softmax and log-softmax.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;

use self::cpu::Form;
use super::{Axis, unsuited};
use crate::cpu::wide::{wide_values, write_wide};
use crate::layout::around;
use crate::op::batch::{BatchContext, Batched};
use crate::op::{BackwardContext, ForwardContext, Planning, SaveContext, ShapeContext, hooks};
use crate::{Op, Result, Tensor, try_float};

/// # Softmax
///
/// They take floats, and subtract the maximum first, so they are exact to rounding at any scale.
/// A line with a NaN gives NaN. So does a line with +inf, in its gradients too, except that its
/// log-sum-exp is +inf. A line that is all -inf has no weights: its softmax is 0, its log-softmax is
/// -inf, and it passes no gradient. An axis out of range is an error.
impl Tensor {
    /// `log Σ e^x` along an [axis](Axis); -inf if that is empty.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![1000.0f64, 1000.0], [2])?;
    /// assert_eq!(x.logsumexp(0)?.item::<f64>()?, 1000.0 + 2f64.ln());
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the dtype is not a float, or the axis is out of range.
    pub fn logsumexp(&self, axis: impl Into<Axis>) -> Result<Self> {
        self.normalise(axis.into(), Form::LogSum, Overflow::Nan)
    }

    /// The log semiring's sum: [`logsumexp`](Self::logsumexp), but a line with +inf passes no gradient.
    #[doc(hidden)]
    pub fn log_semiring_sum(&self, axis: Axis) -> Result<Self> {
        self.normalise(axis, Form::LogSum, Overflow::Weightless)
    }

    /// `e^x / Σ e^x` along an axis, in this tensor's shape.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![3.0, 3.0, f32::NEG_INFINITY], [3])?;
    /// assert_eq!(x.softmax(0)?.to_vec::<f32>()?, [0.5, 0.5, 0.0]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`logsumexp`](Self::logsumexp).
    pub fn softmax(&self, axis: isize) -> Result<Self> {
        self.normalise(Axis::keepdim(axis), Form::Weights, Overflow::Nan)
    }

    /// `x - log Σ e^x` along an axis, in this tensor's shape.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![1000.0f32, 0.0], [2])?;
    /// assert_eq!(x.log_softmax(0)?.to_vec::<f32>()?, [0.0, -1000.0]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`logsumexp`](Self::logsumexp).
    pub fn log_softmax(&self, axis: isize) -> Result<Self> {
        self.normalise(Axis::keepdim(axis), Form::LogWeights, Overflow::Nan)
    }

    fn normalise(&self, axis: Axis, form: Form, overflow: Overflow) -> Result<Self> {
        Self::apply(Normalise { axis, form, overflow }, &[self])
    }
}

/// The weights of a line with +inf.
#[derive(Clone, Copy, PartialEq)]
enum Overflow {
    Nan,
    /// All 0.
    Weightless,
}

struct Normalise {
    axis: Axis,
    form: Form,
    overflow: Overflow,
}

impl Op for Normalise {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        ["logsumexp", "softmax", "log_softmax"][self.form as usize]
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [x] = cx.inputs()?;
        let (_, reduced) = self.axis.resolve("", x.shape())?;
        if !x.dtype().is_float() {
            return unsuited(x.dtype(), "floats");
        }
        cx.output(if self.form == Form::LogSum { &reduced } else { x.shape() }, x.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let [x] = cx.inputs()?;
        let sizes = around(x.shape(), self.axis.resolve("", x.shape())?.0);
        try_float!(x.dtype(), F => write_wide(cx.output::<F>(0)?, |out| {
            Ok(cpu::normalise(self.form, self.overflows_to_nan(), &wide_values::<F>(x)?, sizes, out)?)
        }))
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        if self.form == Form::Weights { cx.keep_outputs() } else { cx.keep_inputs() }
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        #[cfg(feature = "cuda")]
        if let Some(gradient) = self.fused_gradient(cx)? {
            return cx.set_gradient(0, gradient);
        }
        let (shape, dtype) = (cx.input_shape(0)?, cx.input_dtype(0)?);
        let axis = self.axis.resolve("", shape)?.0 as isize;
        let (g, along) = (cx.cotangent(0)?.to_dtype(dtype.wide())?, Axis::keepdim(axis));
        let gradient = if self.form == Form::Weights {
            let y = cx.output(0)?.to_dtype(dtype.wide())?;
            let g = y.detach().sum(along)?.ne(0)?.select(g, 0)?;
            (&y * (&g - (&g * &y)?.sum(along)))?
        } else {
            // Weights come from the input: those from the rounded output would be far less accurate.
            let weights = cx.input(0)?.widened()?.normalise(along, Form::Weights, self.overflow)?;
            let live = weights.detach().sum(along)?.ne(0)?;
            if self.form == Form::LogSum {
                (weights * live.select(self.axis.restore(g)?, 0))?
            } else {
                let g = live.select(g, 0)?;
                (&g - (weights * g.sum(along)))?
            }
        };
        cx.set_gradient(0, gradient.to_dtype(dtype)?)
    }
}

impl Planning for Normalise {
    fn options(&self) -> String {
        format!("axis {}", self.axis.index())
    }

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        cx.apply_stacked(Self { axis: self.axis.after_steps(cx.shape(0))?, ..*self })
    }
}

impl Normalise {
    /// Whether the result for a line with +inf is NaN.
    fn overflows_to_nan(&self) -> bool {
        self.overflow == Overflow::Nan && self.form != Form::LogSum
    }
}
