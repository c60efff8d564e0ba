//! The two passes as operations.

use dioid_tensor::internal::hooks;
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor, bail, try_float};

use super::{Form, Prepared, backward, forward};

/// Takes `x`, each direction's tensors and the optional inputs of its [`Form`]. It gives the outputs
/// and the final states, and keeps each live step's planes as an extra output.
pub struct Recurrence {
    pub form: Form,
    /// For each direction, its tensors as they were packed before.
    pub prepared: Vec<Option<Prepared>>,
}

impl Recurrence {
    fn state_count(&self) -> usize {
        1 + usize::from(self.form.cell.is_lstm())
    }
}

impl Op for Recurrence {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        self.form.name
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let (form, dtype) = (&self.form, cx.input(0)?.dtype());
        let Form { rows, steps, outputs, directions, .. } = *form;
        let [outer, inner] =
            if form.time_major { [form.slots(), rows] } else { [rows, form.slots()] };
        cx.output(&[outer, inner, directions * outputs], dtype)?;
        for &width in &form.state_widths()[..self.state_count()] {
            cx.output(&[directions, rows, width], dtype.wide())?;
        }
        let width =
            if dtype == DType::F64 { form.saved_width::<f64>() } else { form.saved_width::<f32>() };
        // Only the live steps are written, and only they are read.
        cx.extra(&[directions, rows.saturating_mul(steps), width], dtype.wide())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        try_float!(cx.input(0)?.dtype(), F => forward::run::<F>(&self.form, &self.prepared, cx))
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let wanted: Vec<_> = (0..cx.input_count()).map(|input| cx.wants(input)).collect();
        let inputs = (0..cx.input_count()).map(|input| cx.input(input)).chain([cx.extra(0)]);
        let cotangents = (0..=self.state_count()).map(|output| cx.cotangent(output));
        let inputs = inputs.chain(cotangents).collect::<Result<Vec<_>>>()?;
        let op = Reverse { form: self.form, wanted };
        let targets: Vec<_> = op.targets().collect();
        let gradients = Tensor::apply_many(op, &inputs.iter().collect::<Vec<_>>())?;
        let mut pairs = targets.into_iter().zip(gradients);
        pairs.try_for_each(|(input, gradient)| cx.set_gradient(input, gradient))
    }
}

#[cfg(feature = "cuda")]
impl dioid_tensor::cuda::CudaOp for Recurrence {
    fn check(&self, cx: &dioid_tensor::cuda::Context<'_>) -> Result<()> {
        super::cuda::check(&self.form, cx)
    }

    fn forward(&self, cx: &mut dioid_tensor::cuda::Context<'_>) -> Result<()> {
        super::cuda::forward(&self.form, cx)
    }
}

/// Takes the inputs of a [`Recurrence`], its extra output and its cotangents, and gives the gradient
/// of each wanted input.
struct Reverse {
    form: Form,
    wanted: Vec<bool>,
}

impl Reverse {
    fn targets(&self) -> impl Iterator<Item = usize> {
        (0..self.wanted.len()).filter(|&input| self.wanted[input])
    }
}

impl Op for Reverse {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        if self.form.cell.is_lstm() { "lstm_backward" } else { "gru_backward" }
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        for input in self.targets() {
            let like = cx.input(input)?;
            cx.output(like.shape(), like.dtype())?;
        }
        Ok(())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        try_float!(cx.input(0)?.dtype(), F => backward::run::<F>(&self.form, &self.wanted, cx))
    }

    fn save(&self, _: &mut SaveContext<'_>) {}

    fn backward(&self, _: &mut BackwardContext<'_>) -> Result<()> {
        bail!(Gradient, self.form.name, "the fused path has no second derivative; set `force_loop`")
    }
}

#[cfg(feature = "cuda")]
impl dioid_tensor::cuda::CudaOp for Reverse {
    fn forward(&self, cx: &mut dioid_tensor::cuda::Context<'_>) -> Result<()> {
        super::cuda::backward(&self.form, &self.wanted, cx)
    }
}
