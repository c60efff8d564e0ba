//! A record as one operation, which keeps only its inputs and recomputes the rest.

use dioid_tensor::internal::{KeyContext, Planning, Record, hooks};
use dioid_tensor::op::{BackwardContext, ForwardContext, Input, SaveContext, ShapeContext};
use dioid_tensor::{Op, Result, Tensor};

use crate::keys;
use crate::paths::Activity;
use crate::pullback::{chosen, pull};
use crate::records::{borrowed, close, like, record};

/// The name of a call that repeats another operation's work, for its gradient.
const RECOMPUTE: &str = "recompute";

pub struct Call {
    pub name: &'static str,
    /// Its captures, if any, are untracked constants.
    pub body: Record,
}

/// `f(inputs)` as one operation. `f` is given stand-ins, and takes nothing but numbers from around it.
pub fn apply_as_call(
    name: &'static str,
    inputs: &[Tensor],
    f: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    Tensor::apply_many(Call { name, body: record(inputs, f)? }, &borrowed(inputs))
}

/// The backward pass of an operation that kept its inputs, and whose outputs equal `f` of them.
pub fn differentiate(
    cx: &mut BackwardContext<'_>,
    f: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<()> {
    Call { name: RECOMPUTE, body: record(&cx.all_inputs()?, f)? }.backward(cx)
}

impl Op for Call {
    hooks!(Planning);

    fn name(&self) -> &str {
        self.name
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        like(&self.body, &self.body.results)
            .try_for_each(|result| cx.output(result.shape(), result.dtype()))
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let inputs = cx.all_inputs().iter().map(Input::to_tensor).collect::<Result<Vec<_>>>()?;
        let results = self.body.replay(self.name, &inputs)?;
        results
            .iter()
            .zip(cx.all_outputs())
            .try_for_each(|(result, out)| result.as_input().copy_to(out))
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    /// The gradient is a call too, so that tracking it keeps nothing that it computes either.
    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let (mut inputs, cotangents) = (cx.all_inputs()?, cx.cotangents());
        let count = inputs.len();
        let wanted: Vec<_> = (0..count).map(|input| cx.wants(input)).collect();
        let activity = Activity::new(&self.body, &wanted);
        let reached = activity.paths(|output| cotangents[output].is_some()).arguments();
        let targets = chosen(count, |input| reached[input]);
        (0..count).for_each(|input| cx.set_no_gradient(input));
        if targets.is_empty() {
            return Ok(());
        }
        let seeded = chosen(cotangents.len(), |output| {
            cotangents[output].is_some() && activity.moves(output)
        });
        inputs.extend(seeded.iter().filter_map(|&output| cotangents[output].clone()));

        let mut body = record(&inputs, |arguments| {
            let (arguments, cotangents) = arguments.split_at(count);
            pull(
                &self.body,
                arguments,
                &targets,
                seeded.iter().copied().zip(cotangents.iter().cloned()),
            )
        })?;
        inputs.extend(close(&mut body).iter().map(Tensor::bare));
        let gradients = Tensor::apply_many(Self { name: RECOMPUTE, body }, &borrowed(&inputs))?;
        targets
            .into_iter()
            .zip(gradients)
            .try_for_each(|(input, gradient)| cx.set_gradient(input, gradient))
    }
}

impl Planning for Call {
    fn evaluate(&self, inputs: &[&Tensor], _: bool) -> Result<Option<Vec<Tensor>>> {
        let inputs: Vec<_> = inputs.iter().map(|input| input.bare()).collect();
        self.body.replay(self.name, &inputs).map(Some)
    }

    fn keys(&self, cx: &KeyContext<'_>) -> Result<Vec<Tensor>> {
        if self.name == RECOMPUTE { Ok(Vec::new()) } else { keys::of_record(&self.body, cx) }
    }

    fn body(&self) -> Option<&Record> {
        Some(&self.body)
    }
}
