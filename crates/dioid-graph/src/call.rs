//! Running and differentiating a [`Call`].

use std::sync::Arc;

use dioid_tensor::internal::{KeyContext, Planning, Record, hooks};
use dioid_tensor::op::{BackwardContext, ForwardContext, Input, SaveContext, ShapeContext};
use dioid_tensor::{Op, Result, Tensor};

use crate::activity::Activity;
use crate::keys;
use crate::operations::{Call, Gradients};
use crate::pullback::{pull, set_gradients, wanted_inputs};
use crate::records::{TryVec, borrowed, chosen, close, like, record};

/// The name of a call that repeats another operation's work, for its gradient.
const RECOMPUTE: &str = "recompute";

/// `f(inputs)` as one operation. `f` is given stand-ins, and takes nothing but numbers from around it.
pub fn apply_as_call(
    name: &'static str,
    inputs: &[Tensor],
    f: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    call(name, record(inputs, f)?, inputs)
}

fn call(name: &'static str, body: Record, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    Tensor::apply_many(Call { name, body, repair: None }, &borrowed(inputs))
}

/// The backward pass of an operation that kept its inputs, and whose outputs equal `f` of them.
pub fn differentiate(
    cx: &mut BackwardContext<'_>,
    f: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<()> {
    set_gradients(gradients_of(cx, f)?, cx)
}

/// The gradients that [`differentiate`] sets.
pub fn gradients_of(
    cx: &BackwardContext<'_>,
    f: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Gradients> {
    gradients(&record(&cx.all_inputs()?, f)?, cx)
}

/// The gradients of `body`. They come from a call too, so that tracking them keeps nothing that is
/// computed on the way either.
fn gradients(body: &Record, cx: &BackwardContext<'_>) -> Result<Gradients> {
    let (mut inputs, cotangents, count) = (cx.all_inputs()?, cx.cotangents(), cx.input_count());
    let activity = Activity::new(body, &wanted_inputs(cx));
    let reached = activity.reached(&|output| cotangents[output].is_some());
    let (targets, mut gradients) = (chosen(count, &|input| reached[input]), vec![None; count]);
    if targets.is_empty() {
        return Ok(gradients);
    }
    let seeded = chosen(cotangents.len(), &|at| cotangents[at].is_some() && activity.is_active(at));
    inputs.extend(seeded.iter().filter_map(|&output| cotangents[output].clone()));

    let mut backward = record(&inputs, |arguments| {
        let (arguments, cotangents) = arguments.split_at(count);
        pull(body, arguments, &targets, &seeded, cotangents, &|_| None)
    })?;
    inputs.extend(close(&mut backward).iter().map(Tensor::bare));
    for (input, gradient) in targets.into_iter().zip(call(RECOMPUTE, backward, &inputs)?) {
        gradients[input] = Some(gradient);
    }
    Ok(gradients)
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
        let inputs = cx.all_inputs().iter().map(Input::to_tensor).try_vec()?;
        let results = self.body.replay(self.name, &inputs)?;
        results.iter().zip(cx.all_outputs()).try_for_each(|(y, out)| y.as_input().copy_to(out))
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let mut gradients = gradients(&self.body, cx)?;
        if let Some(repair) = self.repair {
            gradients = repair(Arc::new(Self { repair: None, ..self.clone() }), cx, gradients)?;
        }
        set_gradients(gradients, cx)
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
