//! A function's gradient as two stateless passes.

use dioid_tensor::internal::{Record, Step, partial_vjp};
use dioid_tensor::{Result, Tensor, Tree, bail};

use crate::function::{Function, check_keys, stand_ins};
use crate::pullback::tracking;
use crate::records::{chosen, mark, picked, prune, record, viewed};

/// The two passes of a [`Function`], with nothing between them but plain tensors, the *residuals*.
///
/// This is the form in which another framework's automatic differentiation takes an operator.
///
/// ```
/// use dioid_graph::{Tensor, trace};
///
/// let inputs = (Tensor::scalar(0.0f32), Tensor::scalar(3.0f32));
/// let split = trace(&inputs, |(x, w)| x.exp()? * w)?.split(&[1])?;
///
/// let (y, residuals) = split.forward.run(&inputs)?;
/// let gradients = split.backward.run(&(inputs, residuals, Tensor::scalar(2.0f32)))?;
/// assert_eq!((y.item::<f32>()?, gradients[0].item::<f32>()?), (3.0, 2.0));
/// # Ok::<(), dioid_graph::Error>(())
/// ```
#[derive(Clone)]
#[non_exhaustive]
pub struct Split<X, Y> {
    /// From the inputs to the outputs and the residuals.
    pub forward: Function<X, (Y, Vec<Tensor>)>,
    /// From the inputs, the residuals and the outputs' cotangents to the wanted gradients.
    pub backward: Function<(X, Vec<Tensor>, Y), Vec<Tensor>>,
}

impl<X: Tree, Y: Tree> Function<X, Y> {
    /// The passes that give the gradients of the `wanted` inputs, which are numbered as leaves.
    ///
    /// The backward pass repeats no arithmetic of the forward one. No residual is an input or a view of
    /// another, so they can be stored as they are. How many there are may depend on the sizes.
    ///
    /// # Errors
    /// If a wanted input does not exist or is not a float; and as [`vjp`](Self::vjp).
    pub fn split(&self, wanted: &[usize]) -> Result<Split<X, Y>> {
        let (inputs, outputs) = (&self.inputs, &self.outputs);
        let [forward, backward] = passes(&self.record, wanted)?;
        let residuals = picked(&forward.values, &forward.results[self.record.results.len()..]);
        let gradients = picked(&backward.values, &backward.results);
        Ok(Split {
            forward: Function {
                record: forward,
                inputs: stand_ins(inputs)?,
                outputs: (stand_ins(outputs)?, residuals.clone()),
            },
            backward: Function {
                record: backward,
                inputs: (stand_ins(inputs)?, residuals, stand_ins(outputs)?),
                outputs: gradients,
            },
        })
    }
}

/// Records the function together with its gradient, and cuts that record where the outputs are known.
fn passes(function: &Record, wanted: &[usize]) -> Result<[Record; 2]> {
    let (inputs, outputs) = (function.arguments.len(), function.results.len());
    let like = picked(&function.values, &[&function.arguments[..], &function.results].concat());
    for &leaf in wanted {
        match like[..inputs].get(leaf).map(Tensor::dtype) {
            None => bail!(Value, "split", "input {leaf} is wanted, but there are {inputs}"),
            Some(dtype) if dtype.is_float() => {}
            Some(dtype) => bail!(DType, "split", "input {leaf} is {dtype}, which has no gradient"),
        }
    }
    check_keys("split", function, &like[..inputs], wanted)?;
    let joint = record(&like, |all| {
        let arguments = tracking(&all[..inputs], wanted);
        let results = function.replay("split", &arguments)?;
        let roots = results.iter().cloned().zip(all[inputs..].iter().cloned()).collect();
        Ok([results, partial_vjp(roots, &picked(&arguments, wanted))?].concat())
    })?;

    let (arguments, cotangents) = joint.arguments.split_at(inputs);
    let (results, gradients) = joint.results.split_at(outputs);
    let part = |arguments: &[&[usize]], results: &[&[usize]]| {
        prune(Record { arguments: arguments.concat(), results: results.concat(), ..joint.clone() })
    };
    let residuals = residuals(&joint, &part(&[arguments], &[results]).steps, gradients);
    Ok([
        part(&[arguments], &[results, &residuals]),
        part(&[arguments, &residuals, cotangents], &[gradients]),
    ])
}

/// The values of the `forward` steps that the `gradients` need. Views are left for the backward pass to take
/// again, since storing one would copy an input, or spell out a broadcast.
fn residuals(joint: &Record, forward: &[Step], gradients: &[usize]) -> Vec<usize> {
    let (mut is_computed, mut is_needed) =
        (vec![false; joint.values.len()], vec![false; joint.values.len()]);
    for step in forward.iter().filter(|step| viewed(joint, step).is_none()) {
        is_computed[step.made()].fill(true);
    }
    mark(&mut is_needed, gradients);
    for step in joint.steps.iter().rev() {
        if step.made().any(|value| is_needed[value] && !is_computed[value]) {
            mark(&mut is_needed, &step.inputs);
        }
    }
    chosen(is_needed.len(), &|value| is_needed[value] && is_computed[value])
}
