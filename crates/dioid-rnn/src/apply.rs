//! Running a layer, by the fused path or by the general loop.

use dioid_tensor::{Result, Tensor};

use crate::call::{RnnCall, States, narrow};
use crate::fused::{Recurrence, RnnPlan};
use crate::layer::Layer;
use crate::looped;
use crate::options::{LayerOptions, Route};

/// The results of [`Layer::apply`]. With a projection, all but `c` have `P` in place of `H`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerOutput {
    /// The output of the last step visited, `[B, H]`; zeros if there are no steps.
    pub last_output: Tensor,
    /// `[B, T, H]`, or `[T, B, H]` if time-major. Without `return_sequences`, `T` is 1.
    pub outputs: Tensor,
    /// The final `h`, `[B, H]`.
    pub h: Tensor,
    /// An LSTM's final `c`, `[B, H]`.
    pub c: Option<Tensor>,
}

impl Layer {
    /// Runs the [`Cell`](crate::Cell) over `x`, which is `[B, T, I]`. `B` may be 0, and so may `T` unless unrolled.
    ///
    /// Gradients reach `x`, the initial states and the weights. f16 and bf16 hold their states and
    /// sums in f32. Rows never affect each other's outputs.
    ///
    /// ```
    /// use dioid_rnn::{Activation, Cell, Layer, LayerOptions, Tensor};
    ///
    /// // With every gate at 1 but the candidate, which is `x`, this LSTM is a running sum.
    /// let cell = Cell::LSTM.activation(Activation::Linear).recurrent_activation(Activation::Linear);
    /// let kernel = Tensor::from_vec(vec![0.0f32, 0.0, 1.0, 0.0], [1, 4])?;
    /// let bias = Tensor::from_vec(vec![1.0f32, 1.0, 0.0, 1.0], [4])?;
    /// let layer = Layer::keras(cell, &kernel, &kernel.zeros_like(), Some(&bias))?;
    ///
    /// let x = Tensor::from_vec(vec![1.0f32, f32::NAN, 2.0], [1, 3, 1])?;
    /// let options = LayerOptions::new().mask(&x.is_finite()?).return_sequences(true);
    /// assert_eq!(layer.apply(&x, &options)?.outputs.to_vec::<f32>()?, [1.0, 1.0, 3.0]);
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `x` or an option's tensor has another shape than [`LayerOptions`] gives; if `x` or a state has
    /// another dtype than the weights; if the lengths are not integers, or one is out of range; if
    /// a GRU is given a `c0`; if, with [`unroll`](LayerOptions::unroll), `T` is 0 or above 2²⁰; or if
    /// the layer was rebuilt from leaves that do not fit it.
    pub fn apply(&self, x: &Tensor, options: &LayerOptions) -> Result<LayerOutput> {
        let (call, initial) = self.call(x, options)?;
        let (outputs, states) = call.run(std::slice::from_ref(self), x, &initial)?;
        let axis = call.time_axis();
        let last_output = match outputs.shape()[axis as usize] {
            0 => outputs.sum(axis)?,
            slots => outputs.index(axis, slots - 1)?,
        };
        let (h, c) = narrow(&states, self.dtype(), |state| state.squeeze(0))?;
        Ok(LayerOutput { last_output, outputs, h, c })
    }

    /// The path that [`apply`](Self::apply) takes with these arguments.
    ///
    /// # Errors
    /// Those of `apply` that concern shapes and dtypes.
    pub fn route(&self, x: &Tensor, options: &LayerOptions) -> Result<Route> {
        Ok(self.call(x, options)?.0.route)
    }

    pub(crate) fn call<'a>(
        &self,
        x: &Tensor,
        options: &'a LayerOptions,
    ) -> Result<(RnnCall<'a>, States)> {
        self.check(self.cell().name(), &str::to_owned)?;
        let call = RnnCall::new(self.cell().name(), self, x, options)?;
        let rows = call.rows;
        let accepts = |shape: &[usize], width| shape == [rows, width] || shape == [rows, 1, width];
        let initial = call.initial(self, 1, "[B, H], [B, 1, H] or [1, B, H]", &accepts)?;
        Ok((call, initial))
    }
}

impl RnnCall<'_> {
    /// Runs one layer, or the two directions of one, and gives the outputs and the final states.
    pub fn run(&self, layers: &[Layer], x: &Tensor, states: &States) -> Result<(Tensor, States)> {
        if self.route == Route::Loop {
            return looped::run(self, layers, x, states);
        }
        let optional = [&states[0], &states[1], &self.mask, &self.lengths];
        let (first, options) = (&layers[0], self.options);
        let plan = RnnPlan {
            name: self.op,
            cell: first.cell(),
            layout: first.layout(),
            tensors: first.tensors.len(),
            directions: layers.len(),
            rows: self.rows,
            steps: self.steps,
            inputs: first.input_size(),
            units: first.units(),
            outputs: first.output_size(),
            projects: first.form.projects,
            time_major: options.time_major,
            backwards: options.go_backwards,
            repeats: !options.zero_output_for_mask,
            sequences: options.return_sequences,
            given: optional.map(Option::is_some),
        };
        let weights = layers.iter().flat_map(|layer| &layer.tensors);
        let inputs: Vec<_> =
            [x].into_iter().chain(weights).chain(optional.into_iter().flatten()).collect();
        let prepared = layers.iter().map(|layer| layer.prepared.clone()).collect();
        let mut results = Tensor::apply_many(Recurrence { plan, prepared }, &inputs)?;
        let c = if plan.cell.is_lstm() { results.pop() } else { None };
        let h = results.pop();
        Ok((results.swap_remove(0), [h, c]))
    }
}
