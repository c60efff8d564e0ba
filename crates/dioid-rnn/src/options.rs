//! The options of a call.

use dioid_tensor::Tensor;

/// How a call is computed. Both paths give the same results up to rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Route {
    /// One operation for the whole sequence. It has first derivatives only.
    Fused,
    /// The general recurrent loop over basic operations. It has derivatives of any order.
    Loop,
}

/// The options of [`Layer::apply`](crate::Layer::apply), which are those of Keras. All are off by default.
///
/// ```
/// use dioid_rnn::{Activation::Linear, Cell, Layer, LayerOptions, Tensor};
///
/// // With every gate at 1 but the candidate, which is `x`, this LSTM is a running sum.
/// let cell = Cell::LSTM.activation(Linear).recurrent_activation(Linear);
/// let w = Tensor::from_vec(vec![0.0f32, 0.0, 1.0, 0.0], [1, 4])?;
/// let sum = Layer::keras(cell, &w, &w.zeros_like(), Some(&(1.0 - &w)?.squeeze(0)?))?;
/// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], [1, 3, 1])?;
/// let outputs = |options: LayerOptions| sum.apply(&x, &options)?.outputs.to_vec::<f32>();
///
/// assert_eq!(outputs(LayerOptions::new())?, [6.0]);
/// let all = || LayerOptions::new().return_sequences(true);
/// assert_eq!(outputs(all().c0(&Tensor::full([1, 1], 10.0f32)?))?, [11.0, 13.0, 16.0]);
/// assert_eq!(outputs(all().go_backwards(true))?, [3.0, 5.0, 6.0]);
/// assert_eq!(outputs(all().lengths(&Tensor::full([1], 2i64)?))?, [1.0, 3.0, 3.0]);
/// assert_eq!(outputs(all().mask(&x.ne(2)?))?, [1.0, 1.0, 4.0]);
/// assert_eq!(outputs(all().mask(&x.ne(2)?).zero_output_for_mask(true))?, [1.0, 0.0, 4.0]);
/// # Ok::<(), dioid_rnn::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LayerOptions {
    pub(crate) h0: Option<Tensor>,
    pub(crate) c0: Option<Tensor>,
    pub(crate) mask: Option<Tensor>,
    pub(crate) lengths: Option<Tensor>,
    pub(crate) time_major: bool,
    pub(crate) go_backwards: bool,
    pub(crate) zero_output_for_mask: bool,
    pub(crate) return_sequences: bool,
    pub(crate) unroll: bool,
    pub(crate) force_loop: bool,
}

impl LayerOptions {
    /// The defaults: states that start at zero, every step live, and only the last output kept.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the initial `h`: `[B, H]`, `[1, B, H]` or `[B, 1, H]`. With a projection it is `P` wide.
    /// Without this option, `h` starts at zero.
    pub fn h0(self, h0: &Tensor) -> Self {
        Self { h0: Some(h0.clone()), ..self }
    }

    /// Sets an LSTM's initial `c`: `[B, H]`, `[1, B, H]` or `[B, 1, H]`.
    pub fn c0(self, c0: &Tensor) -> Self {
        Self { c0: Some(c0.clone()), ..self }
    }

    /// Marks the *live* steps: the non-zero entries of a `[B, T]` or `[B, T, 1]` tensor of any dtype.
    ///
    /// Any other step leaves the states as they are and repeats the output before it, or gives zeros
    /// if there is none. Its input affects no result and no gradient, even if it is NaN.
    pub fn mask(self, mask: &Tensor) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// Leaves only the steps `t < lengths[b]` live, for integers `[B]` from 0 to `T`.
    pub fn lengths(self, lengths: &Tensor) -> Self {
        Self { lengths: Some(lengths.clone()), ..self }
    }

    /// Makes the input, the mask and the outputs `[T, B, ...]`.
    pub fn time_major(self, time_major: bool) -> Self {
        Self { time_major, ..self }
    }

    /// Visits the last step first. The outputs stay in the order computed.
    pub fn go_backwards(self, go_backwards: bool) -> Self {
        Self { go_backwards, ..self }
    }

    /// Makes the output zero at every step that is not live.
    pub fn zero_output_for_mask(self, zero_output_for_mask: bool) -> Self {
        Self { zero_output_for_mask, ..self }
    }

    /// Keeps the output of every step, and not only the last.
    pub fn return_sequences(self, return_sequences: bool) -> Self {
        Self { return_sequences, ..self }
    }

    /// Takes [`Route::Loop`], and puts one copy of the step in a trace for each time step.
    pub fn unroll(self, unroll: bool) -> Self {
        Self { unroll, ..self }
    }

    /// Takes [`Route::Loop`], which has derivatives of any order.
    pub fn force_loop(self, force_loop: bool) -> Self {
        Self { force_loop, ..self }
    }
}

/// The options of [`Stack::apply`](crate::Stack::apply). All are off by default.
///
/// ```
/// use dioid_rnn::{Cell, DType, Init, Key, StackConfig, StackOptions, Tensor};
///
/// let stack = Init::torch().stack(&Key::new(0), &StackConfig::new(Cell::GRU), 5, 2)?;
/// let options = StackOptions::new().lengths(&Tensor::full([1], 4i64)?).time_major(true);
/// let y = stack.apply(&Tensor::ones([7, 1, 5], DType::F32)?, &options)?;
/// assert_eq!(y.outputs.index(0, 4)?.to_vec::<f32>()?, [0.0, 0.0]);
/// # Ok::<(), dioid_rnn::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct StackOptions(pub(crate) LayerOptions);

impl Default for StackOptions {
    fn default() -> Self {
        Self(LayerOptions::new().return_sequences(true).zero_output_for_mask(true))
    }
}

impl StackOptions {
    /// The defaults: a batch-major input, states that start at zero, and every step live.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the initial `h`: `[num_layers·D, B, H]`, at index `layer·D + direction`. With projections it
    /// is `P` wide.
    pub fn h0(self, h0: &Tensor) -> Self {
        Self(self.0.h0(h0))
    }

    /// Sets an LSTM's initial `c`: `[num_layers·D, B, H]`, in the order of [`h0`](Self::h0).
    pub fn c0(self, c0: &Tensor) -> Self {
        Self(self.0.c0(c0))
    }

    /// Marks the live steps, as [`LayerOptions::mask`] does. The output is zero at the others.
    pub fn mask(self, mask: &Tensor) -> Self {
        Self(self.0.mask(mask))
    }

    /// Leaves only the steps `t < lengths[b]` live, for integers `[B]` from 0 to `T` in any order.
    pub fn lengths(self, lengths: &Tensor) -> Self {
        Self(self.0.lengths(lengths))
    }

    /// Makes the input, the mask and the outputs `[T, B, ...]`: the opposite of `batch_first`.
    pub fn time_major(self, time_major: bool) -> Self {
        Self(self.0.time_major(time_major))
    }

    /// Takes [`Route::Loop`], which has derivatives of any order.
    pub fn force_loop(self, force_loop: bool) -> Self {
        Self(self.0.force_loop(force_loop))
    }
}
