//! Functions on tensors, recorded as graphs.
//!
//! [`trace`] calls a function once and keeps its operations. The resulting [`Function`] can be run,
//! differentiated, and listed or printed as a [`Graph`].
//!
//! ```
//! use dioid_graph::{DType, Tensor, trace};
//!
//! let f = trace(&Tensor::stand_in([3], DType::F32)?, |x| x.exp()?.sum_all())?;
//! assert_eq!(f.graph().to_string(), "\
//! main(%0: f32[3]) {
//!   %1: f32[3] = exp(%0)
//!   %2: f32[] = sum{to [1]}(%1)
//!   return %2
//! }");
//! assert_eq!(f.run(&Tensor::zeros([3], DType::F32)?)?.item::<f32>()?, 3.0);
//! # Ok::<(), dioid_graph::Error>(())
//! ```

#![forbid(unsafe_code)]

mod body;
mod call;
mod function;
mod gate;
mod keys;
mod listing;
mod loops;
mod paths;
mod plan;
mod print;
mod pullback;
mod records;
mod run;

#[doc(no_inline)]
pub use dioid_tensor::{
    Axis, DType, Device, DynTree, Element, Error, ErrorKind, Key, Result, Tensor, Tree, grad,
    grad_detached, impl_tree, vjp, vjp_detached,
};
#[cfg(feature = "f16")]
#[doc(no_inline)]
pub use dioid_tensor::{bf16, f16};
pub use function::{Function, trace};
pub use listing::{Graph, Node, Value};

/// What dioid's other crates need and users do not. It is outside the compatibility promise.
#[doc(hidden)]
pub mod internal {
    pub use crate::body::{Argument, Body};
    pub use crate::call::{Call, apply_as_call, differentiate, gradients_of};
    pub use crate::keys::Unrolled;
    pub use crate::loops::{Collect, Loop, Reversal, Roles, Scheduler};
    #[cfg(feature = "cuda")]
    pub use crate::plan::Replay;
    pub use crate::pullback::{Gradients, Repair, pull_back, set_gradients};
    pub use crate::records::{Values, borrowed, chosen, dependents, picked, record, rewrite};
    pub use crate::run::Runner;
}
