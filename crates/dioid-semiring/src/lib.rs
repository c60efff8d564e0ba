//! Fast, differentiable matrix products and sums over semirings.
//!
//! A [`Semiring`] names the two operations, ⊕ and ⊗, that take the place of `+` and `×`.
//!
//! ```
//! use dioid_semiring::{Semiring, Tensor, grad, matmul};
//!
//! // The cheapest route of two hops between each pair of three towns.
//! let inf = f32::INFINITY;
//! let roads = Tensor::from_vec(vec![0.0, 2.0, 9.0, inf, 0.0, 3.0, inf, inf, 0.0], [3, 3])?.tracked();
//! let cost = matmul(&roads, &roads, &Semiring::MIN_PLUS)?.index(0, 0)?.index(0, 2)?;
//! assert_eq!(cost.item::<f32>()?, 5.0);
//! // Its gradient marks the roads that it uses.
//! assert_eq!(grad(&cost, &roads)?.to_vec::<f32>()?, [0.0, 1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0]);
//! # Ok::<(), dioid_semiring::Error>(())
//! ```

#![forbid(unsafe_code)]

// The public functions check their arguments, and call the `Rules` behind a `Semiring`.
mod einsum;
mod elementwise;
mod guard;
mod laws;
mod memory;
mod product;
mod semiring;
mod walks;

// Each semiring implements `Rules`, and the kernels of its `Product`.
mod boolean;
mod custom;
mod expectation;
mod kmax;
mod log;
mod real;
mod sampled;
mod selective;

// What the semirings share.
#[cfg(feature = "cuda")]
mod cuda;
mod op;
mod rules;
mod wide;

pub use custom::algebra::{Algebra, Value};
#[doc(no_inline)]
pub use dioid_tensor::{
    Axis, DType, Device, DynTree, Element, Error, ErrorKind, Key, Result, Tensor, Tree, grad,
    grad_detached, impl_tree, vjp, vjp_detached,
};
#[cfg(feature = "f16")]
#[doc(no_inline)]
pub use dioid_tensor::{bf16, f16};
pub use einsum::einsum;
pub use elementwise::{add, mul};
pub use laws::check_laws;
pub use product::{Argmax, dot, matmul, matmul_argmax, sum, sum_argmax};
pub use semiring::Semiring;
pub use walks::{closure, power};

/// What dioid's other crates need and users do not. It is outside the compatibility promise.
#[doc(hidden)]
pub mod internal {
    pub use crate::einsum::network::{Demand, Network, Plan};
    pub use crate::log::cpu::EXACT_WORK;
    pub use crate::memory::{Footprint, lane_bytes};
    pub use crate::product::{multiply, unguarded};
    pub use crate::rules::Sizes;
    pub use crate::sampled::cpu::draw_in_place;
    pub use crate::sampled::matmul_drawn_by;
    pub use crate::semiring::{Memory, Request};
}
