//! Dynamic programs over two sequences: alignments, warping paths and transducers.
//!
//! A model states its [`Rules`](rules::Rules) once, and all backends follow from those. The wavefront gives `log Z`,
//! marginals and the best structure. The hypergraph engine gives the other quantities, and takes the rows that
//! have NaN or masks.
//!
//! | File | Job |
//! | --- | --- |
//! | `rules` | states, moves and tables of scores |
//! | `row` | one row's points and band, and the scores that they read |
//! | `batch` | the options that all lattices share, and the checks of their integers |
//! | `graph` | the rules as a hypergraph |
//! | `wavefront` | the rules as SIMD code over tiles |
//! | `cuda` | the rules as an argument of the kernels on a device |

mod batch;
#[cfg(feature = "cuda")]
mod cuda;
mod graph;
mod row;
pub mod rules;
mod wavefront;

pub use self::batch::{Batch, Form};
pub use self::row::{Kind, Lattice, LatticeRow};
