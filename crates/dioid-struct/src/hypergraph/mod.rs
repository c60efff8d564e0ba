//! The general backend: the inside and outside algorithms on a hypergraph.
//!
//! Each row of a model states its [`Recurrence`] once, as a [`Hypergraph`] of sums and products over runs of
//! cells. The [`Engine`] evaluates that in the semiring that a quantity needs.
//!
//! | File | Job |
//! | --- | --- |
//! | `recurrence` | what a model's row must provide |
//! | `graph` | the hypergraph |
//! | `kernel` | the SIMD code of the inside and outside passes |
//! | `leaves` | from a row's scores to the leaves, and from the leaves to its gradients |
//! | `chart` | the values of one hypergraph's cells |
//! | `sweep` | a whole row, piece by piece |
//! | `centred` | a row's scores, less what all its structures share |
//! | `backtrace`, `ranked` | from a chart to structures: the best or a sample, and the k best |
//! | `task` | one row's sums, gradients and searches |
//! | `engine` | the backend, which shares the rows among threads |

mod backtrace;
mod centred;
mod chart;
mod engine;
mod graph;
mod kernel;
mod leaves;
mod ranked;
mod recurrence;
mod sweep;
mod task;

pub use self::engine::{ByLength, Engine, RowParts, open};
pub use self::graph::{Hyperedges, Hypergraph, Leaves, Tail, cell, run};
pub use self::recurrence::{Choices, OwnSearch, PartRun, Recurrence, StepSize};
