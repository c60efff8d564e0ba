//! Chains with dense moves, whose rows step together.
//!
//! | File | Job |
//! | --- | --- |
//! | `ops` | the operations, and their gradients |
//! | `inference` | sums over paths for a whole batch |
//! | `scores` | the inputs as slices, and sums along a given path |
//! | `trellis` | the two sweeps over a group of rows, given a rule for one step |
//! | `shared`, `stepwise`, `viterbi` | those rules: one transition matrix, one for each step, and `max` |
//! | `viterbi_lanes` | the best paths of many rows with few tags |

mod inference;
mod ops;
mod scores;
mod shared;
mod stepwise;
mod trellis;
mod viterbi;
mod viterbi_lanes;

pub use self::ops::{Inference, Quantity};
pub use self::scores::Form;
