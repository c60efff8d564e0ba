//! A layer over a whole sequence as one operation, and its gradient as another.
//!
//! [`Cell`](crate::Cell) has the equations of a step, in which `p = x·kernel + b_x` and
//! `q = h·recurrent_kernel + b_h`. Only `q` waits for the step before, so both backends compute `p` for
//! many steps in one large product. The backward pass does the same for the gradients of the input and
//! the kernels, from the *gate deltas*: the gradients of `p` and `q`.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod plan;

use dioid_tensor::internal::hooks;
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor, bail, try_float};

pub use self::cpu::{Prepared, prepare};
pub use self::plan::RnnPlan;

/// Takes `x`, each direction's tensors and the optional inputs of its [`RnnPlan`]. It gives the outputs
/// and the final states, and keeps each live step's [planes](plan::planes) as a residual.
pub struct Recurrence {
    pub plan: RnnPlan,
    /// For each direction, its weights if they were packed before.
    pub prepared: Vec<Option<Prepared>>,
}

impl Op for Recurrence {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        self.plan.name
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let (plan, dtype) = (&self.plan, cx.input(0)?.dtype());
        let RnnPlan { rows, steps, outputs, directions, .. } = *plan;
        let [outer, inner] =
            if plan.time_major { [plan.slots(), rows] } else { [rows, plan.slots()] };
        cx.output(&[outer, inner, directions * outputs], dtype)?;
        for &width in &plan.state_widths()[..plan.state_count()] {
            cx.output(&[directions, rows, width], dtype.wide())?;
        }
        let width =
            if dtype == DType::F64 { plan.saved_width::<f64>() } else { plan.saved_width::<f32>() };
        // Only the live steps are written, and only they are read.
        cx.extra(&[directions, rows.saturating_mul(steps), width], dtype.wide())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        try_float!(cx.input(0)?.dtype(), F => cpu::forward::<F>(&self.plan, &self.prepared, cx))
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let wanted: Vec<_> = (0..cx.input_count()).map(|input| cx.wants(input)).collect();
        let mut inputs = cx.all_inputs()?;
        inputs.push(cx.extra(0)?);
        for output in 0..=self.plan.state_count() {
            inputs.push(cx.cotangent(output)?);
        }
        let op = RecurrenceGradient { plan: self.plan, wanted };
        let targets: Vec<_> = op.targets().collect();
        let gradients = Tensor::apply_many(op, &inputs.iter().collect::<Vec<_>>())?;
        targets.into_iter().zip(gradients).try_for_each(|(input, gradient)| {
            cx.set_gradient(input, gradient.to_dtype(inputs[input].dtype())?)
        })
    }
}

/// Takes the inputs of a [`Recurrence`], its residual and its cotangents. It gives the gradient of each
/// wanted input in the wide dtype, in which it is summed.
struct RecurrenceGradient {
    plan: RnnPlan,
    wanted: Vec<bool>,
}

impl RecurrenceGradient {
    fn targets(&self) -> impl Iterator<Item = usize> {
        (0..self.wanted.len()).filter(|&input| self.wanted[input])
    }
}

impl Op for RecurrenceGradient {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        if self.plan.cell.is_lstm() { "lstm_backward" } else { "gru_backward" }
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        for input in self.targets() {
            let like = cx.input(input)?;
            cx.output(like.shape(), like.dtype().wide())?;
        }
        Ok(())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        try_float!(cx.input(0)?.dtype(), F => cpu::backward::<F>(&self.plan, &self.wanted, cx))
    }

    fn save(&self, _: &mut SaveContext<'_>) {}

    fn backward(&self, _: &mut BackwardContext<'_>) -> Result<()> {
        bail!(Gradient, self.plan.name, "the fused path has no second derivative; set `force_loop`")
    }
}
