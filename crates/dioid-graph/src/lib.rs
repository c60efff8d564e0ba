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

mod activity;
mod aligned;
mod body;
mod call;
mod destinations;
mod function;
mod identity;
mod keys;
mod listing;
mod loops;
mod operations;
mod plan;
mod print;
mod pullback;
mod records;
mod run;
mod split;

#[doc(no_inline)]
pub use dioid_tensor::{
    Axis, DType, Destination, Device, DynTree, Element, Error, ErrorKind, Key, Result, Tensor,
    Tree, grad, grad_detached, impl_tree, vjp, vjp_detached,
};
#[cfg(feature = "f16")]
#[doc(no_inline)]
pub use dioid_tensor::{bf16, f16};
pub use function::{Function, trace};
pub use listing::{Graph, Node, Value};
pub use split::Split;

/// What dioid's other crates need and users do not. It is outside the compatibility promise.
#[doc(hidden)]
pub mod internal {
    pub use crate::body::{Argument, Body};
    pub use crate::call::{apply_as_call, differentiate, gradients_of};
    pub use crate::identity::Identity;
    pub use crate::keys::Unrolled;
    #[cfg(feature = "cuda")]
    pub use crate::loops::Replay;
    pub use crate::loops::Reversal;
    pub use crate::operations::{Call, Collect, Gradients, Loop, Repair, Roles, Scheduler};
    pub use crate::pullback::{pull_back, set_gradients, tracking};
    pub use crate::records::{
        TryVec, Values, borrowed, chosen, dependents, downcast, is_linear, picked, reapply, record,
        rewrite,
    };
    pub use crate::run::Runner;
}
