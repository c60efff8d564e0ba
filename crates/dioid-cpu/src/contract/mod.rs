//! The contraction driver: `sums[i, j] = ⊕_p lhs[i, p] ⊗ rhs[p, j]`, blocked, packed and threaded.
//!
//! Three things plug in:
//!
//! | Hook | Decides |
//! | --- | --- |
//! | [`Kernel`], usually from an [`Algebra`] | ⊕ and ⊗, and whether witnesses are kept |
//! | [`Source`] | an operand's values, made block by block as it is packed |
//! | [`Epilogue`] | what becomes of each finished block, while it is still in cache |
//!
//! A call passes down these files, as through the loops of BLIS:
//!
//! | File | Its job |
//! | --- | --- |
//! | `driver` | shares the product among threads |
//! | `blocks` | chooses the route, and loops over the blocks of `NC`, `KC` and `MC`, which `pack` copies |
//! | `kernel` | picks the SIMD level and the algebra's code |
//! | `macrokernel` | covers a block with tiles |
//! | `microkernel` | sums one tile in registers |
//!
//! The recurrent layers enter at `kernel`, through [`Packed::multiply`], and so does a small [`add_product`].
//! Convolution enters at the [`Microkernel`], with [`Indexed`] operands. Few rows or columns go to `dot`, and
//! a batch of tiny matrices to `lanes`.
//!
//! Shapes and layouts alone choose the order of every sum. Threads get separate outputs, or parts of
//! the inner dimension whose bounds the shapes fix.

mod accumulate;
mod algebra;
mod blocks;
mod dot;
mod driver;
mod indexed;
mod kernel;
mod lane_kernel;
mod lanes;
mod macrokernel;
mod microkernel;
mod output;
mod pack;
mod repeated;
mod runs;
mod scalar;
mod source;
mod update;

pub use accumulate::{ByRuns, Pass, Plain, Witnessed};
pub use algebra::{Algebra, Arithmetic, MaxMin, MaxPlus, MaxTimes, MinPlus, Selective};
pub use blocks::scratch_per_thread;
pub use dot::dot_lanes;
pub use driver::{Contraction, for_products};
pub use indexed::{Indexed, IndexedRows};
pub use kernel::Kernel;
pub use lane_kernel::InterleavedRef;
pub use lanes::{Interleaved, LaneBatch, lane_groups, suits_lanes};
pub use microkernel::{Microkernel, Region};
pub use output::{Epilogue, Margins, Rounded, Sums, Times};
pub use pack::{Packed, Panels};
pub use repeated::Accum;
pub use runs::{Search, suits_runs};
pub use scalar::{Scalar, ScalarAlgebra};
pub use source::{Order, Source, Transposed, Widened, for_rows, gather_rows, read_rows};
pub use update::add_product;

pub use crate::tuning::KC;
