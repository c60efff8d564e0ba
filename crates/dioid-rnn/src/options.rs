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
/// use dioid_rnn::{Options, Tensor};
///
/// let mask = Tensor::from_vec(vec![true, true, false], [1, 3])?;
/// let options = Options::new().mask(&mask).return_sequences(true);
/// # Ok::<(), dioid_rnn::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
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

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the initial `h`: `[B, H]`, `[1, B, H]` or `[B, 1, H]`. Without it, `h` starts at zero.
    pub fn h0(self, h0: &Tensor) -> Self {
        Self { h0: Some(h0.clone()), ..self }
    }

    /// Sets an LSTM's initial `c`, in the shapes that [`h0`](Self::h0) takes.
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

    /// Takes [`Route::Loop`].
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
pub struct StackOptions(pub(crate) Options);

impl Default for StackOptions {
    fn default() -> Self {
        Self(Options::new().return_sequences(true).zero_output_for_mask(true))
    }
}

impl StackOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the initial `h`: `[num_layers·D, B, H]`, at index `layer·D + direction`.
    pub fn h0(self, h0: &Tensor) -> Self {
        Self(self.0.h0(h0))
    }

    /// Sets an LSTM's initial `c`, shaped as [`h0`](Self::h0).
    pub fn c0(self, c0: &Tensor) -> Self {
        Self(self.0.c0(c0))
    }

    /// Marks the live steps, as [`Options::mask`] does. The output is zero at the others.
    pub fn mask(self, mask: &Tensor) -> Self {
        Self(self.0.mask(mask))
    }

    /// Leaves only the steps `t < lengths[b]` live, for integers `[B]` from 0 to `T` in any order.
    pub fn lengths(self, lengths: &Tensor) -> Self {
        Self(self.0.lengths(lengths))
    }

    /// Makes the input, the mask and the output `[T, B, ...]`: the opposite of `batch_first`.
    pub fn time_major(self, time_major: bool) -> Self {
        Self(self.0.time_major(time_major))
    }

    /// Takes [`Route::Loop`].
    pub fn force_loop(self, force_loop: bool) -> Self {
        Self(self.0.force_loop(force_loop))
    }
}
