//! The masked recurrent loop of Keras, as a scan.

mod gradient;
mod live;
mod mask;
mod options;
mod sequences;
mod step;

use dioid_tensor::{Result, Tensor, Tree};

pub use self::mask::StepMask;
use self::options::{OP, Options};
use self::sequences::Sequences;
use self::step::MaskedStep;
use crate::driver::{Driver, LoopLeaves, check_successor};

/// A loop over batches of sequences with a step of your own, masks and lengths: Keras's `rnn`.
///
/// With no options it equals this loop, where indexing and stacking act on every leaf:
///
/// ```text
/// for t in 0..T { (outputs[:, t], states) = step(inputs[:, t], states) }
/// ```
///
/// The leaves of `inputs` are `[B, T, ...]`, and those of the states and the output `[B, ...]`, of
/// any dtype. `B` and `T` may be 0. As a [`scan`](crate::scan)'s body, `step` may capture tensors
/// and must be pure. Gradients reach the inputs, the initial states, constants and captured tensors.
///
/// ```
/// use dioid_flow::{DType, Recurrent, Tensor};
///
/// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 10.0, 20.0, 30.0], [2, 3])?;
/// let mask = Tensor::from_vec(vec![true, false, true, false, true, true], [2, 3])?;
/// let y = Recurrent::new().mask(&mask).run(&x, Tensor::zeros([2], DType::F32)?, |x, sum| {
///     let sum = (sum + x)?;
///     Ok((sum.clone(), sum))
/// })?;
/// assert_eq!(y.outputs.to_vec::<f32>()?, [1.0, 1.0, 4.0, 0.0, 20.0, 50.0]);
/// assert_eq!(y.states.to_vec::<f32>()?, [4.0, 50.0]);
/// # Ok::<(), dioid_flow::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Recurrent {
    options: Options,
}

/// The results of a [`Recurrent`] loop.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RecurrentOutput<Y, S> {
    /// The output of the last step visited, after masking; zeros if there are no steps.
    pub last_output: Y,
    /// The outputs in the order computed, with a time axis where the inputs have theirs.
    pub outputs: Y,
    /// The final states.
    pub states: S,
}

impl Recurrent {
    /// A loop that visits every step of batch-major inputs in order, and keeps all outputs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Marks the *live* steps: the non-zero entries of a `[B, T]` or `[B, T, 1]` tensor of any dtype.
    ///
    /// Any other step leaves the states as they are and repeats the output before it, or gives zeros
    /// if there is none. It passes no gradient, whatever the inputs hold there. A `[B, T, W]` mask
    /// acts index by index along axis 1 of every state and output.
    pub fn mask(self, mask: &Tensor) -> Self {
        Self { options: Options { mask: Some(mask.clone()), ..self.options } }
    }

    /// Leaves only the steps `t < lengths[b]` live, for integers `[B]` from 0 to `T`. This is in input
    /// time, whichever the direction, and the outputs keep all their steps.
    pub fn lengths(self, lengths: &Tensor) -> Self {
        Self { options: Options { lengths: Some(lengths.clone()), ..self.options } }
    }

    /// Stops after `min(steps, T)` steps, and the outputs have that many. With
    /// [`go_backwards`](Self::go_backwards), they are the last steps of the inputs.
    #[doc(alias = "input_length")]
    pub fn max_steps(self, steps: usize) -> Self {
        Self { options: Options { max_steps: Some(steps), ..self.options } }
    }

    /// Visits the last step first. The outputs stay in the order computed.
    pub fn go_backwards(self, go_backwards: bool) -> Self {
        Self { options: Options { go_backwards, ..self.options } }
    }

    /// Makes the inputs, the mask and the outputs `[T, B, ...]`.
    pub fn time_major(self, time_major: bool) -> Self {
        Self { options: Options { time_major, ..self.options } }
    }

    /// Makes the output zero at every step that is not live.
    pub fn zero_output_for_mask(self, zero_output_for_mask: bool) -> Self {
        Self { options: Options { zero_output_for_mask, ..self.options } }
    }

    /// For the named layer, whose mask has rank 2. The step is given zeros where it is not live, and an
    /// error about a length names the layer.
    #[doc(hidden)]
    pub fn for_layer(self, layer: &'static str) -> Self {
        Self { options: Options { layer: Some(layer), ..self.options } }
    }

    /// Whether to keep every step's output, which is the default. Otherwise `outputs` is `last_output`
    /// with a time axis of size 1, and no earlier output is stored.
    #[doc(alias = "return_all_outputs")]
    pub fn return_sequences(self, return_sequences: bool) -> Self {
        Self { options: Options { last_only: !return_sequences, ..self.options } }
    }

    /// Calls the step for each time step, so that a trace holds its copies and no loop. It changes
    /// no value.
    pub fn unroll(self, unroll: bool) -> Self {
        Self { options: Options { unroll, ..self.options } }
    }

    /// Runs `step(x_t, states)`, which gives `(output, new_states)`. The [type](Self) has the loop
    /// and the shapes.
    ///
    /// # Errors
    /// If `inputs` has no leaf, or one of rank below 2; if any leaf, the mask or the lengths
    /// disagree in `B`, `T` or `W`; if the lengths are not integers, or one is out of range; if the
    /// states or the output change in structure, shape or dtype; if the states'
    /// [settings](Tree::same_settings) change; if, with [`unroll`](Self::unroll), `T` is 0 or more
    /// than 2²⁰ steps are visited; and those of `step`.
    pub fn run<X: Tree + Sync, S: Tree + Sync, Y: Tree>(
        &self,
        inputs: &X,
        states: S,
        step: impl Fn(X, S) -> Result<(Y, S)> + Sync,
    ) -> Result<RecurrentOutput<Y, S>> {
        self.run_trees(inputs, states, &(), &|x, states, ()| step(x, states))
    }

    /// As [`run`](Self::run), with `constants` passed whole to every call.
    ///
    /// # Errors
    /// As `run`.
    pub fn run_with<X: Tree + Sync, S: Tree + Sync, C: Tree + Sync, Y: Tree>(
        &self,
        inputs: &X,
        states: S,
        constants: &C,
        step: impl Fn(X, S, C) -> Result<(Y, S)> + Sync,
    ) -> Result<RecurrentOutput<Y, S>> {
        self.run_trees(inputs, states, constants, &step)
    }

    /// This is compiled once for each choice of trees, however many steps there are.
    fn run_trees<X: Tree + Sync, S: Tree + Sync, C: Tree + Sync, Y: Tree>(
        &self,
        inputs: &X,
        states: S,
        constants: &C,
        step: &(dyn Fn(X, S, C) -> Result<(Y, S)> + Sync),
    ) -> Result<RecurrentOutput<Y, S>> {
        let sequences = &Sequences::new(&self.options, &inputs.named_leaves(), &states.to_dyn())?;
        let on_leaves = |LoopLeaves { carry, xs, args }| {
            let (x, old) = (inputs.with_leaves(xs)?, states.with_leaves(carry)?);
            let (output, new) = step(x, old, constants.with_leaves(args)?)?;
            check_successor(OP, ["states", "the step's new states"], &states, &new)?;
            Ok((new.leaves(), output))
        };
        let xs = sequences.inputs.clone();
        let leaves = LoopLeaves { carry: states.leaves(), xs, args: constants.leaves() };
        // The output is carried, and a scan's carry must be known before the scan starts.
        let unmasked = Driver { op: OP, length: sequences.visits, leaves, ..Driver::default() };
        let (probe, output) = unmasked.record(0, &unmasked.leaves.carry, &on_leaves)?;
        let output = output.map_leaves(|leaf| Ok(leaf.to_stand_in()))?;
        let masked = MaskedStep {
            options: &self.options,
            sequences,
            reads_values: probe.record.read_values,
            output: output.to_dyn(),
            step: &|leaves| on_leaves(leaves).map(|(states, output)| (states, output.to_dyn())),
        };
        drop(probe);
        let [last, all, finals] = masked.run(unmasked.leaves)?;
        Ok(RecurrentOutput {
            last_output: output.with_leaves(last)?,
            outputs: output.with_leaves(all)?,
            states: states.with_leaves(finals)?,
        })
    }
}
