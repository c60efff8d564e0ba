//! Rewriting a body into the form that the other passes like. A plan is never differentiated.

use std::any::Any;

use dioid_cpu::pointwise::Function;
use dioid_tensor::internal::{Record, Step};
use dioid_tensor::{Result, Tensor};

use super::assembly::is_fusable;
use super::elementwise::Pointwise;
use crate::call::Call;
use crate::records::{Values, borrowed, like, record};

/// `body` with calls inlined, without detaching or dead steps, and with masks as numbers.
pub fn simplify(body: &Record) -> Result<Record> {
    record(like(body, &body.arguments), |arguments| inline(body, arguments))
}

fn inline(body: &Record, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
    let mut values = Values::new(body, arguments);
    let mut makers: Vec<Option<&Step>> = vec![None; body.values.len()];
    for step in &body.steps {
        makers[step.made()].fill(Some(step));
        let inputs = values.get(&step.inputs);
        if let Some(call) = (&*step.op as &dyn Any).downcast_ref::<Call>() {
            values.set(step.made(), inline(&call.body, &inputs)?);
        } else if step.op.detaches() {
            values.set(step.made(), inputs);
        } else if step.op.pointwise() == Some(Function::Select) && is_fusable(inputs[1].dtype()) {
            // A mask of ones and zeros can stay in a register with the values that it picks from.
            let dtype = inputs[1].dtype();
            let comparison = makers[step.inputs[0]].and_then(|maker| {
                let function =
                    maker.op.pointwise().filter(|function| *function != Function::Copy)?;
                (body.values[maker.inputs[0]].dtype() == dtype).then_some((function, maker))
            });
            let mask = match comparison {
                Some((function, maker)) => {
                    Tensor::apply(Pointwise(function), &borrowed(&values.get(&maker.inputs)))?
                }
                None => inputs[0].to_dtype(dtype)?,
            };
            values[step.outputs.start] =
                Tensor::apply(Pointwise(Function::Select), &[&mask, &inputs[1], &inputs[2]])?;
        } else {
            values.apply(step)?;
        }
    }
    Ok(values.get(&body.results))
}
