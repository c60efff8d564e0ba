//! Folding a loop's step into keys.

use dioid_tensor::internal::{DrawKey, Record, Recorder};
use dioid_tensor::{DType, Key, Op, Result, Tensor, Tree, bail};

use crate::records::{Values, chosen, close, downcast, mark, picked, record};

/// `body`, with the step folded into each key that does not depend on the first `varying` arguments.
/// The step, an i64, is a new argument after those. It is `None` if there is no such key.
pub fn fold_step(op: &str, body: &Record, varying: usize) -> Result<Option<Record>> {
    if !body.draws() {
        return Ok(None);
    }
    let mut varies = vec![false; body.values.len()];
    mark(&mut varies, &body.arguments[..varying]);
    let mut arguments = picked(&body.values, &body.arguments);
    arguments.insert(varying, Tensor::scalar(0i64).to_device(arguments[0].device())?);

    let mut folded_any = false;
    let mut folded = record(&arguments, |arguments| {
        let mut arguments = arguments.to_vec();
        let index = arguments.remove(varying);
        let mut values = Values::new(body, &arguments);
        for step in &body.steps {
            let mut inputs = values.get(&step.inputs);
            let mut any_varies = step.inputs.iter().any(|&value| varies[value]);
            for at in key_inputs(&*step.op).into_iter().filter(|&at| !varies[step.inputs[at]]) {
                let key = Key::new(0).with_leaves(vec![inputs[at].clone()])?;
                inputs[at] = key.fold_in(&index)?.leaves().remove(0);
                (any_varies, folded_any) = (true, true);
            }
            varies[step.made()].fill(any_varies);
            values.apply_to(step, &inputs)?;
        }
        Ok(values.get(&body.results))
    })?;
    if folded_any && body.took_gradients && body.read_values {
        bail!(
            Value,
            op,
            "the body takes a gradient and reads values, so it may see draws that are the same in \
             every step; put `key.split(n)` among the inputs, and make the sampled semiring from each"
        );
    }
    (folded.read_values, folded.took_gradients) = (body.read_values, body.took_gradients);
    Ok(folded_any.then_some(folded))
}

/// The inputs that are keys of sampled products and nothing else, so that folding changes only draws.
fn key_inputs(op: &dyn Op) -> Vec<usize> {
    if downcast::<DrawKey>(op).is_some() {
        return vec![0];
    }
    let Some(body) = op.planning().body().filter(|body| body.draws()) else { return Vec::new() };
    let (mut is_key, mut has_other_use) =
        (vec![false; body.values.len()], vec![false; body.values.len()]);
    mark(&mut has_other_use, &body.results);
    for step in body.steps.iter().rev() {
        let (mut keys, made) = (key_inputs(&*step.op), step.outputs.start);
        // `fold_in`, `split` and views make a key from their first input.
        let is_simple = step.made().len() == 1 && step.op.planning().body().is_none();
        if is_simple && is_key[made] && !has_other_use[made] {
            keys.push(0);
        }
        for (at, &value) in step.inputs.iter().enumerate() {
            let as_key = keys.contains(&at) && body.values[value].dtype() == DType::I64;
            is_key[value] |= as_key;
            has_other_use[value] |= !as_key;
        }
    }
    let is_only_key = |value: usize| is_key[value] && !has_other_use[value];
    chosen(body.arguments.len(), &|at| is_only_key(body.arguments[at]))
}

/// The steps of a loop that applies its body's operations as they come. If the first step has a
/// sampled product, each step is recorded so that its number can be folded into the keys.
pub struct Unrolled {
    op: &'static str,
    index: i64,
    may_draw: bool,
}

impl Unrolled {
    /// For the loop of this name.
    pub fn new(op: &'static str) -> Self {
        Self { op, index: 0, may_draw: true }
    }

    /// `f(inputs)` as the next step.
    pub fn step(
        &mut self,
        inputs: Vec<Tensor>,
        f: &mut dyn FnMut(Vec<Tensor>) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        if !self.may_draw {
            return f(inputs);
        }
        let Self { op, index, .. } = *self;
        let recorder = Recorder::default();
        let arguments = inputs.map_leaves(|input| recorder.argument(op, input))?;
        let (mut body, results) = recorder.finish(op, &f(arguments)?)?;
        *self = Self { op, index: index + 1, may_draw: index > 0 || body.draws() };

        let (varying, mut inputs) = (inputs.len(), [inputs, close(&mut body)].concat());
        if let Some(folded) = fold_step(op, &body, varying)? {
            inputs.insert(varying, Tensor::scalar(index).to_device(inputs[0].device())?);
            return folded.replay(op, &inputs);
        }
        // An enclosing record has not seen the operations yet.
        if inputs.iter().any(Tensor::is_recorded) { body.replay(op, &inputs) } else { Ok(results) }
    }
}
