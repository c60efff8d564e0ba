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
/// use dioid_rnn::{LayerOptions, Tensor};
///
/// let mask = Tensor::from_vec(vec![true, true, false], [1, 3])?;
/// let options = LayerOptions::new().mask(&mask).return_sequences(true);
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
    ///
    /// ```
    /// # use dioid_rnn::{Activation::Linear, Cell, Layer, LayerOptions, Tensor};
    /// # let cell = Cell::LSTM.activation(Linear).recurrent_activation(Linear);
    /// # let w = Tensor::from_vec(vec![0.0f32, 0.0, 1.0, 0.0], [1, 4])?;
    /// # let sum = Layer::keras(cell, &w, &w.zeros_like(), Some(&w.neg()?.add(1)?.squeeze(0)?))?;
    /// // `sum` is an LSTM whose output is the running sum of its input.
    /// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], [1, 3, 1])?;
    /// assert_eq!(sum.apply(&x, &LayerOptions::new())?.outputs.to_vec::<f32>()?, [6.0]);
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the initial `h`: `[B, H]`, `[1, B, H]` or `[B, 1, H]`. With a projection it is `P` wide.
    /// Without this option, `h` starts at zero.
    ///
    /// ```
    /// # use dioid_rnn::{Cell, DType, Layer, LayerOptions, Tensor};
    /// # let zeros = Tensor::zeros([1, 3], DType::F32)?;
    /// # let x = Tensor::ones([1, 1, 1], DType::F32)?;
    /// # let gru = Layer::keras(Cell::GRU, &zeros, &zeros, None)?;
    /// // With zero kernels, a step of `gru` halves `h`.
    /// let options = LayerOptions::new().h0(&Tensor::full([1, 1], 8.0f32)?);
    /// assert_eq!(gru.apply(&x, &options)?.h.item::<f32>()?, 4.0);
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    pub fn h0(self, h0: &Tensor) -> Self {
        Self { h0: Some(h0.clone()), ..self }
    }

    /// Sets an LSTM's initial `c`: `[B, H]`, `[1, B, H]` or `[B, 1, H]`.
    ///
    /// ```
    /// # use dioid_rnn::{Activation::Linear, Cell, Layer, LayerOptions, Tensor};
    /// # let cell = Cell::LSTM.activation(Linear).recurrent_activation(Linear);
    /// # let w = Tensor::from_vec(vec![0.0f32, 0.0, 1.0, 0.0], [1, 4])?;
    /// # let sum = Layer::keras(cell, &w, &w.zeros_like(), Some(&w.neg()?.add(1)?.squeeze(0)?))?;
    /// // `sum` is an LSTM whose output is the running sum of its input.
    /// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], [1, 3, 1])?;
    /// let options = LayerOptions::new().c0(&Tensor::full([1, 1], 10.0f32)?);
    /// assert_eq!(sum.apply(&x, &options)?.last_output.item::<f32>()?, 16.0);
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    pub fn c0(self, c0: &Tensor) -> Self {
        Self { c0: Some(c0.clone()), ..self }
    }

    /// Marks the *live* steps: the non-zero entries of a `[B, T]` or `[B, T, 1]` tensor of any dtype.
    ///
    /// Any other step leaves the states as they are and repeats the output before it, or gives zeros
    /// if there is none. Its input affects no result and no gradient, even if it is NaN.
    ///
    /// ```
    /// # use dioid_rnn::{Activation::Linear, Cell, Layer, LayerOptions, Tensor};
    /// # let cell = Cell::LSTM.activation(Linear).recurrent_activation(Linear);
    /// # let w = Tensor::from_vec(vec![0.0f32, 0.0, 1.0, 0.0], [1, 4])?;
    /// # let sum = Layer::keras(cell, &w, &w.zeros_like(), Some(&w.neg()?.add(1)?.squeeze(0)?))?;
    /// // `sum` is an LSTM whose output is the running sum of its input.
    /// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], [1, 3, 1])?;
    /// let options = LayerOptions::new().mask(&x.ne(2)?).return_sequences(true);
    /// assert_eq!(sum.apply(&x, &options)?.outputs.to_vec::<f32>()?, [1.0, 1.0, 4.0]);
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    pub fn mask(self, mask: &Tensor) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// Leaves only the steps `t < lengths[b]` live, for integers `[B]` from 0 to `T`.
    ///
    /// ```
    /// # use dioid_rnn::{Activation::Linear, Cell, Layer, LayerOptions, Tensor};
    /// # let cell = Cell::LSTM.activation(Linear).recurrent_activation(Linear);
    /// # let w = Tensor::from_vec(vec![0.0f32, 0.0, 1.0, 0.0], [1, 4])?;
    /// # let sum = Layer::keras(cell, &w, &w.zeros_like(), Some(&w.neg()?.add(1)?.squeeze(0)?))?;
    /// // `sum` is an LSTM whose output is the running sum of its input.
    /// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], [1, 3, 1])?;
    /// let options = LayerOptions::new().lengths(&Tensor::full([1], 2i64)?);
    /// assert_eq!(sum.apply(&x, &options)?.last_output.item::<f32>()?, 3.0);
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    pub fn lengths(self, lengths: &Tensor) -> Self {
        Self { lengths: Some(lengths.clone()), ..self }
    }

    /// Makes the input, the mask and the outputs `[T, B, ...]`.
    ///
    /// ```
    /// # use dioid_rnn::{Cell, DType, Init, Key, LayerOptions, Tensor};
    /// let gru = Init::keras().layer(&Key::new(0), Cell::GRU, 5, 2)?;
    /// let x = Tensor::ones([7, 1, 5], DType::F32)?;
    /// assert_eq!(gru.apply(&x, &LayerOptions::new().time_major(true))?.h.shape(), [1, 2]);
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    pub fn time_major(self, time_major: bool) -> Self {
        Self { time_major, ..self }
    }

    /// Visits the last step first. The outputs stay in the order computed.
    ///
    /// ```
    /// # use dioid_rnn::{Activation::Linear, Cell, Layer, LayerOptions, Tensor};
    /// # let cell = Cell::LSTM.activation(Linear).recurrent_activation(Linear);
    /// # let w = Tensor::from_vec(vec![0.0f32, 0.0, 1.0, 0.0], [1, 4])?;
    /// # let sum = Layer::keras(cell, &w, &w.zeros_like(), Some(&w.neg()?.add(1)?.squeeze(0)?))?;
    /// // `sum` is an LSTM whose output is the running sum of its input.
    /// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], [1, 3, 1])?;
    /// let options = LayerOptions::new().go_backwards(true).return_sequences(true);
    /// assert_eq!(sum.apply(&x, &options)?.outputs.to_vec::<f32>()?, [3.0, 5.0, 6.0]);
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    pub fn go_backwards(self, go_backwards: bool) -> Self {
        Self { go_backwards, ..self }
    }

    /// Makes the output zero at every step that is not live.
    ///
    /// ```
    /// # use dioid_rnn::{Activation::Linear, Cell, Layer, LayerOptions, Tensor};
    /// # let cell = Cell::LSTM.activation(Linear).recurrent_activation(Linear);
    /// # let w = Tensor::from_vec(vec![0.0f32, 0.0, 1.0, 0.0], [1, 4])?;
    /// # let sum = Layer::keras(cell, &w, &w.zeros_like(), Some(&w.neg()?.add(1)?.squeeze(0)?))?;
    /// // `sum` is an LSTM whose output is the running sum of its input.
    /// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], [1, 3, 1])?;
    /// let options = LayerOptions::new().mask(&x.ne(2)?).zero_output_for_mask(true);
    /// let y = sum.apply(&x, &options.return_sequences(true))?;
    /// assert_eq!(y.outputs.to_vec::<f32>()?, [1.0, 0.0, 4.0]);
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    pub fn zero_output_for_mask(self, zero_output_for_mask: bool) -> Self {
        Self { zero_output_for_mask, ..self }
    }

    /// Keeps the output of every step, and not only the last.
    ///
    /// ```
    /// # use dioid_rnn::{Activation::Linear, Cell, Layer, LayerOptions, Tensor};
    /// # let cell = Cell::LSTM.activation(Linear).recurrent_activation(Linear);
    /// # let w = Tensor::from_vec(vec![0.0f32, 0.0, 1.0, 0.0], [1, 4])?;
    /// # let sum = Layer::keras(cell, &w, &w.zeros_like(), Some(&w.neg()?.add(1)?.squeeze(0)?))?;
    /// // `sum` is an LSTM whose output is the running sum of its input.
    /// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], [1, 3, 1])?;
    /// let y = sum.apply(&x, &LayerOptions::new().return_sequences(true))?;
    /// assert_eq!(y.outputs.to_vec::<f32>()?, [1.0, 3.0, 6.0]);
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    pub fn return_sequences(self, return_sequences: bool) -> Self {
        Self { return_sequences, ..self }
    }

    /// Takes [`Route::Loop`], and puts one copy of the step in a trace for each time step.
    ///
    /// ```
    /// # use dioid_rnn::{Cell, DType, Init, Key, LayerOptions, Route, Tensor};
    /// # let gru = Init::keras().layer(&Key::new(0), Cell::GRU, 5, 2)?;
    /// # let x = Tensor::ones([1, 3, 5], DType::F32)?;
    /// assert_eq!(gru.route(&x, &LayerOptions::new().unroll(true))?, Route::Loop);
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    pub fn unroll(self, unroll: bool) -> Self {
        Self { unroll, ..self }
    }

    /// Takes [`Route::Loop`], which has derivatives of any order.
    ///
    /// ```
    /// # use dioid_rnn::{Cell, DType, Init, Key, LayerOptions, Route, Tensor};
    /// # let gru = Init::keras().layer(&Key::new(0), Cell::GRU, 5, 2)?;
    /// # let x = Tensor::ones([1, 3, 5], DType::F32)?;
    /// assert_eq!(gru.route(&x, &LayerOptions::new().force_loop(true))?, Route::Loop);
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    pub fn force_loop(self, force_loop: bool) -> Self {
        Self { force_loop, ..self }
    }
}

/// The options of [`Stack::apply`](crate::Stack::apply). All are off by default.
///
/// ```
/// use dioid_rnn::{StackOptions, Tensor};
///
/// let lengths = Tensor::from_vec(vec![3i64, 0, 5], [3])?;
/// let options = StackOptions::new().lengths(&lengths).time_major(true);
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
    ///
    /// ```
    /// # use dioid_rnn::{Activation::Linear, Cell, Layer, Stack, StackOptions, Tensor};
    /// # let cell = Cell::LSTM.activation(Linear).recurrent_activation(Linear);
    /// # let w = Tensor::from_vec(vec![0.0f32, 0.0, 1.0, 0.0], [1, 4])?;
    /// # let sum = Layer::keras(cell, &w, &w.zeros_like(), Some(&w.neg()?.add(1)?.squeeze(0)?))?;
    /// // `sum` is an LSTM whose output is the running sum of its input.
    /// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], [1, 3, 1])?;
    /// let y = Stack::new(vec![sum], false)?.apply(&x, &StackOptions::new())?;
    /// assert_eq!(y.outputs.to_vec::<f32>()?, [1.0, 3.0, 6.0]);
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the initial `h`: `[num_layers·D, B, H]`, at index `layer·D + direction`. With projections it
    /// is `P` wide.
    ///
    /// ```
    /// # use dioid_rnn::{Cell, DType, Layer, Stack, StackOptions, Tensor};
    /// # let zeros = Tensor::zeros([1, 3], DType::F32)?;
    /// # let x = Tensor::ones([1, 1, 1], DType::F32)?;
    /// # let gru = Layer::keras(Cell::GRU, &zeros, &zeros, None)?;
    /// // With zero kernels, a step of `gru` halves `h`.
    /// let options = StackOptions::new().h0(&Tensor::from_vec(vec![8.0f32, 2.0], [2, 1, 1])?);
    /// let y = Stack::new(vec![gru.clone(), gru], false)?.apply(&x, &options)?;
    /// assert_eq!(y.h.to_vec::<f32>()?, [4.0, 1.0]);
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    pub fn h0(self, h0: &Tensor) -> Self {
        Self(self.0.h0(h0))
    }

    /// Sets an LSTM's initial `c`: `[num_layers·D, B, H]`, in the order of [`h0`](Self::h0).
    ///
    /// ```
    /// # use dioid_rnn::{Activation::Linear, Cell, Layer, Stack, StackOptions, Tensor};
    /// # let cell = Cell::LSTM.activation(Linear).recurrent_activation(Linear);
    /// # let w = Tensor::from_vec(vec![0.0f32, 0.0, 1.0, 0.0], [1, 4])?;
    /// # let sum = Layer::keras(cell, &w, &w.zeros_like(), Some(&w.neg()?.add(1)?.squeeze(0)?))?;
    /// // `sum` is an LSTM whose output is the running sum of its input.
    /// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], [1, 3, 1])?;
    /// let options = StackOptions::new().c0(&Tensor::full([1, 1, 1], 10.0f32)?);
    /// let y = Stack::new(vec![sum], false)?.apply(&x, &options)?;
    /// assert_eq!(y.outputs.to_vec::<f32>()?, [11.0, 13.0, 16.0]);
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    pub fn c0(self, c0: &Tensor) -> Self {
        Self(self.0.c0(c0))
    }

    /// Marks the live steps, as [`LayerOptions::mask`] does. The output is zero at the others.
    ///
    /// ```
    /// # use dioid_rnn::{Activation::Linear, Cell, Layer, Stack, StackOptions, Tensor};
    /// # let cell = Cell::LSTM.activation(Linear).recurrent_activation(Linear);
    /// # let w = Tensor::from_vec(vec![0.0f32, 0.0, 1.0, 0.0], [1, 4])?;
    /// # let sum = Layer::keras(cell, &w, &w.zeros_like(), Some(&w.neg()?.add(1)?.squeeze(0)?))?;
    /// // `sum` is an LSTM whose output is the running sum of its input.
    /// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], [1, 3, 1])?;
    /// let y = Stack::new(vec![sum], false)?.apply(&x, &StackOptions::new().mask(&x.ne(2)?))?;
    /// assert_eq!(y.outputs.to_vec::<f32>()?, [1.0, 0.0, 4.0]);
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    pub fn mask(self, mask: &Tensor) -> Self {
        Self(self.0.mask(mask))
    }

    /// Leaves only the steps `t < lengths[b]` live, for integers `[B]` from 0 to `T` in any order.
    ///
    /// ```
    /// # use dioid_rnn::{Activation::Linear, Cell, Layer, Stack, StackOptions, Tensor};
    /// # let cell = Cell::LSTM.activation(Linear).recurrent_activation(Linear);
    /// # let w = Tensor::from_vec(vec![0.0f32, 0.0, 1.0, 0.0], [1, 4])?;
    /// # let sum = Layer::keras(cell, &w, &w.zeros_like(), Some(&w.neg()?.add(1)?.squeeze(0)?))?;
    /// // `sum` is an LSTM whose output is the running sum of its input.
    /// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], [1, 3, 1])?;
    /// let options = StackOptions::new().lengths(&Tensor::full([1], 2i64)?);
    /// let y = Stack::new(vec![sum], false)?.apply(&x, &options)?;
    /// assert_eq!(y.outputs.to_vec::<f32>()?, [1.0, 3.0, 0.0]);
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    pub fn lengths(self, lengths: &Tensor) -> Self {
        Self(self.0.lengths(lengths))
    }

    /// Makes the input, the mask and the outputs `[T, B, ...]`: the opposite of `batch_first`.
    ///
    /// ```
    /// # use dioid_rnn::{Cell, DType, Init, Key, StackConfig, StackOptions, Tensor};
    /// let stack = Init::torch().stack(&Key::new(0), &StackConfig::new(Cell::GRU), 5, 2)?;
    /// let x = Tensor::ones([7, 1, 5], DType::F32)?;
    /// let y = stack.apply(&x, &StackOptions::new().time_major(true))?;
    /// assert_eq!((y.outputs.shape(), y.h.shape()), (&[7, 1, 2][..], &[1, 1, 2][..]));
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    pub fn time_major(self, time_major: bool) -> Self {
        Self(self.0.time_major(time_major))
    }

    /// Takes [`Route::Loop`], which has derivatives of any order.
    ///
    /// ```
    /// # use dioid_rnn::{Cell, DType, Init, Key, Route, StackConfig, StackOptions, Tensor};
    /// # let stack = Init::torch().stack(&Key::new(0), &StackConfig::new(Cell::GRU), 5, 2)?;
    /// # let x = Tensor::ones([1, 3, 5], DType::F32)?;
    /// assert_eq!(stack.route(&x, &StackOptions::new().force_loop(true))?, Route::Loop);
    /// # Ok::<(), dioid_rnn::Error>(())
    /// ```
    pub fn force_loop(self, force_loop: bool) -> Self {
        Self(self.0.force_loop(force_loop))
    }
}
