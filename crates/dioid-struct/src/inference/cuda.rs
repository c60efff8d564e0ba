//! The operations on a CUDA device.

use dioid_checkpoint::internal::Kind;
use dioid_tensor::cuda::{Context, CudaOp};
use dioid_tensor::{Device, Error, ErrorKind, Result, Tensor, Tree, bail};

use super::{Inference, quantity, weighted};
use crate::backend::cuda::{KernelSet, OnDevice, Opened};
use crate::backend::{Answer, BatchAxis, Residuals};

impl Inference {
    /// Checks the integers, and gives the model's kernels.
    fn kernels(&self, cx: &Context<'_>) -> Result<Box<dyn KernelSet>> {
        let (query, inputs) = (&self.query, cx.all_inputs());
        if query.schedule != Kind::Direct {
            let device = inputs[0].device();
            bail!(
                Unsupported,
                "",
                "has no path on {device} under a schedule; move its inputs to the cpu"
            );
        }
        let (scores, integers) = inputs[..query.given_input()].split_at(query.axes.len());
        match self.model.on_device(scores, integers)? {
            Opened::Ready(kernels) if !matches!(query.residuals, Residuals::Private(_)) => {
                Ok(kernels)
            }
            Opened::Faulty => Err(self.refusal(inputs)),
            _ => Err(cx.no_path()),
        }
    }

    /// As [`weighted`]. A device has only marginals and counts of uses, none of which is infinite.
    fn weight(&self, wanted: &[usize], cx: &mut Context<'_>) -> Result<()> {
        let inputs = &cx.all_inputs()[self.query.weights_input()..];
        for (output, (&input, of_rows)) in wanted.iter().zip(&inputs[1..]).enumerate() {
            let axis = self.query.axes[input];
            let mut shape = vec![1; of_rows.rank() - usize::from(axis == BatchAxis::Second)];
            shape[0] = self.query.rows;
            let weights = inputs[0].to_dtype(of_rows.dtype())?.reshape(shape)?;
            let weighted = of_rows.eq(0)?.select(of_rows, of_rows * weights)?;
            let gradient = if axis == BatchAxis::Absent { weighted.sum(0)? } else { weighted };
            cx.set_output(output, &gradient)?;
        }
        Ok(())
    }

    /// The error for inputs that are known to be faulty. The CPU finds the fault and writes the message.
    fn refusal(&self, inputs: &[Tensor]) -> Error {
        let on_cpu = inputs.to_vec().to_device(&Device::CPU);
        let error = on_cpu.and_then(|inputs| self.clone().apply(&inputs)).err();
        error.unwrap_or_else(|| {
            Error::new(ErrorKind::Value, "", "a length or an index is out of range")
        })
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
        let (query, inputs, kernels) = (&self.query, cx.all_inputs(), self.kernels(cx)?);
        let has_weights = matches!(query.answer, Answer::Gradients(_));
        let weights = has_weights.then(|| inputs[query.weights_input()].clone());
        let refusal = || self.refusal(inputs);
        let mut backend = OnDevice::new(kernels, query, cx, &refusal)?;
        let results = quantity::evaluate(query, &mut backend, weights, inputs[0].device())?;
        results.map_or(Ok(()), |results| cx.set_output(0, &results))
    }
}
