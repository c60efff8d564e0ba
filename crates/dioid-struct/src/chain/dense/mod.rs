//! Chains with dense moves, whose rows step together.
//!
//! | File | Job |
//! | --- | --- |
//! | `ops` | the operations, and their gradients |
//! | `inference` | sums over paths for a whole batch |
//! | `scores` | the inputs as slices, and sums along a given path |
//! | `trellis` | the two sweeps over a group of rows, given a rule for one step |
//! | `shared`, `stepwise` | those rules: one transition matrix, and one for each step |
//! | `viterbi` | the best paths |
//! | `handover` | the rows whose scores lie too far apart for these sweeps |

mod handover;
mod inference;
mod ops;
mod scores;
mod shared;
mod stepwise;
mod trellis;
mod viterbi;

pub use self::ops::{Inference, Quantity};
pub use self::scores::Form;
