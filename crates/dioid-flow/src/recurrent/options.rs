//! What the builder of a recurrent loop has been told.

use dioid_tensor::Tensor;

/// The name that errors show.
pub const OP: &str = "rnn";

/// The fields are named after the methods of [`Recurrent`](crate::Recurrent).
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub mask: Option<Tensor>,
    pub lengths: Option<Tensor>,
    pub layer: Option<&'static str>,
    pub max_steps: Option<usize>,
    pub go_backwards: bool,
    pub time_major: bool,
    pub zero_output_for_mask: bool,
    /// The opposite of `return_sequences`.
    pub last_only: bool,
    pub unroll: bool,
}
