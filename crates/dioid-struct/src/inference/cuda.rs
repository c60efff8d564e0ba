//! The operations on a CUDA device.

use dioid_checkpoint::internal::Kind;
use dioid_tensor::cuda::{self, Context, CudaOp, Grid, address, arguments};
use dioid_tensor::{Result, Tensor, bail};

use super::{Inference, quantity, weighted};
use crate::backend::cpu::RowShape;
use crate::backend::cuda::{KernelSet, OnDevice, Rows, STRUCTURED, numbers};
use crate::backend::{Answer, BatchAxis, Goal, Quantity, Residuals};

impl Inference {
    /// Gives the model's kernels, and checks its integers.
    fn kernels(&self, cx: &Context<'_>) -> Result<(Box<dyn KernelSet>, Rows)> {
        let (query, inputs) = (&self.query, cx.all_inputs());
        let device = inputs[0].device();
        if query.schedule != Kind::Direct {
            bail!(
                Unsupported,
                "",
                "has no path on {device} under a schedule; move its inputs to the cpu"
            );
        }
        let mut sets = self.model.on_device(&inputs[query.axes.len()..query.given_input()])?;
        let is_on_cpu_only = matches!(query.quantity, Quantity::Search(goal) if goal != Goal::Best)
            || matches!(query.residuals, Residuals::Private(_));
        if sets.is_empty() || is_on_cpu_only {
            bail!(Unsupported, "", "has no path on {device}; move its inputs to the cpu");
        }
        let of_q = sets.get(1).map(|q| q.sequences());
        let rows = Rows::check(cx, query.rows, sets[0].sequences(), of_q)?;
        Ok((sets.swap_remove(0), rows))
    }

    /// As [`weighted`].
    fn weight(&self, wanted: &[usize], cx: &mut Context<'_>) -> Result<()> {
        let inputs = &cx.all_inputs()[self.query.weights_input()..];
        let weights = cuda::dense(&inputs[0])?;
        for (output, (&input, of_rows)) in wanted.iter().zip(&inputs[1..]).enumerate() {
            let (axis, of_rows, out) =
                (self.query.axes[input], cuda::dense(of_rows)?, cx.output(output)?);
            let len = RowShape::new(axis, out.shape(), &None).columns(0).len();
            let flat =
                |x| numbers(x, axis == BatchAxis::Absent, 0, [0; 4]).map(|own| own.into_struct());
            let rest = arguments![address(&weights)?, self.query.rows, len, out.len()];
            let arguments = flat(&of_rows)?.then(flat(&out)?).then(rest);
            cuda::launch_named(
                &STRUCTURED,
                "weight_rows",
                out.device(),
                Grid::over(out.len()),
                arguments,
            )?;
        }
        Ok(())
    }
}

impl CudaOp for Inference {
    fn check(&self, cx: &Context<'_>) -> Result<()> {
        let will_run = !cx.declared().iter().all(Tensor::is_empty);
        if will_run { Ok(()) } else { self.kernels(cx).map(drop) }
    }

    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        if let Some(wanted) = weighted::wanted(&self.query) {
            return self.weight(wanted, cx);
        }
        let (query, inputs, (kernels, rows)) = (&self.query, cx.all_inputs(), self.kernels(cx)?);
        let has_weights = matches!(query.answer, Answer::Gradients(_));
        let weights = has_weights.then(|| inputs[query.weights_input()].clone());
        let mut backend = OnDevice::new(&*kernels, rows, query, cx)?;
        let results = quantity::evaluate(query, &mut backend, weights, inputs[0].device())?;
        results.map_or(Ok(()), |results| cx.set_output(0, &results))
    }
}
