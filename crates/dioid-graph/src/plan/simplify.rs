//! Rewriting a body into the form that the other passes expect. A plan is never differentiated, so
//! whatever matters only to gradients can go.

use dioid_cpu::pointwise::Function;
use dioid_tensor::internal::{Record, Step};
use dioid_tensor::{Result, Tensor};

use super::assembly::is_fusable;
use super::elementwise::Pointwise;
use crate::identity::Identity;
use crate::operations::{Call, History};
use crate::records::{Values, borrowed, downcast, rewrite};

/// `body` with calls inlined, without detaching or dead steps, and with masks as numbers.
pub fn simplify(body: &Record) -> Result<Record> {
    rewrite(body, |arguments| inline(body, arguments))
}

fn inline(body: &Record, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
    let mut values = Values::new(body, arguments);
    let mut makers: Vec<Option<&Step>> = vec![None; body.values.len()];
    for step in &body.steps {
        makers[step.made()].fill(Some(step));
        let inputs = values.get(&step.inputs);
        if let Some(call) = downcast::<Call>(&*step.op) {
            values.set(step.made(), inline(&call.body, &inputs)?);
        } else if let Some(history) = downcast::<History>(&*step.op) {
            values.set(step.made(), history.among(&inputs).to_vec());
        } else if step.op.planning().detaches() || changes_nothing(body, step) {
            values.set(step.made(), inputs);
        } else if step.op.planning().pointwise() == Some(Function::Select)
            && is_fusable(inputs[1].dtype())
            && inputs[1].device().is_cpu()
        {
            // A mask of ones and zeros can stay in a register with the values that it picks from.
            let dtype = inputs[1].dtype();
            let mask = if let Some(maker) = makers[step.inputs[0]]
                && let Some(comparison) = maker.op.planning().pointwise()
                && comparison != Function::Copy
                && body.values[maker.inputs[0]].dtype() == dtype
            {
                Tensor::apply(Pointwise(comparison), &borrowed(&values.get(&maker.inputs)))?
            } else {
                inputs[0].to_dtype(dtype)?
            };
            values[step.outputs.start] =
                Tensor::apply(Pointwise(Function::Select), &[&mask, &inputs[1], &inputs[2]])?;
        } else {
            values.apply(step)?;
        }
    }
    Ok(values.get(&body.results))
}

/// Whether a step is a gate, or a view of its one input as it is, which a tracked tensor's `sum_to` may
/// leave. A view with more inputs stays, because it keeps alive the checks that give them.
fn changes_nothing(body: &Record, step: &Step) -> bool {
    let [input] = step.inputs[..] else { return downcast::<Identity>(&*step.op).is_some() };
    let layout = |value: usize| body.values[value].as_input().layout();
    let from = layout(input);
    step.op.planning().view(from, layout(step.outputs.start)).as_ref() == Some(from)
}

#[cfg(test)]
mod tests {
    use dioid_tensor::DType;

    use super::*;
    use crate::records::record;

    #[test]
    fn views_that_change_nothing_do_not_part_elementwise_steps() -> Result<()> {
        let body = record(&[Tensor::stand_in([3, 3], DType::F32)?], |x| {
            let same = x[0].tracked().exp()?.sum_to([3, 3])?.broadcast_to([3, 3])?;
            Ok(vec![same.tanh()?.transpose(0, 1)?])
        })?;
        let steps = simplify(&body)?.steps;
        let names: Vec<_> = steps.iter().map(|step| step.op.name()).collect();
        assert_eq!(names, ["exp", "tanh", "permute"]);
        Ok(())
    }
}
