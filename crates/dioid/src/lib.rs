//! Fast, differentiable tensor operators that the big frameworks lack or run slowly.
//!
//! The root holds the core: [`Tensor`] and its operations, [`grad`], [`Tree`] for collections of
//! tensors, and [`Op`] for operations of your own. Each module is a crate that also works alone.
//!
//! | Feature | What it adds | Default |
//! | --- | --- | --- |
//! | `semiring` | the module `semiring`: products and sums over log, max-plus and other algebras | yes |
//! | `banded` | the module `banded`: banded matrices and their products, in four semirings | yes |
//! | `checkpoint` | the module `checkpoint`: products and scans within a memory budget | yes |
//! | `struct` | the module `structured`: chains, segments, trees, CTC and alignment | yes |
//! | `conv` | the module `conv`: transposed and ordinary convolution | yes |
//! | `approx` | the module `approx`: layers on approximate hardware multipliers | yes |
//! | `flow` | the module `flow`: map, scan and other loops whose bodies are closures | yes |
//! | `graph` | the module `graph`: tracing a function, to list, print, run and differentiate it | yes |
//! | `rnn` | the module `rnn`: fused LSTM and GRU layers, stacks and streams | yes |
//! | `optim` | the module `optim`: SGD, AdamW and gradient clipping | yes |
//! | `safetensors` | `TensorFile`, which saves and loads trees of tensors | yes |
//! | `npy` | `Tensor::load_npy` and `save_npy`, for NumPy's files | no |
//! | `ndarray-0_17` | `TryFrom` between tensors and the arrays of ndarray 0.17 | no |
//! | `f16` | the dtypes f16 and bf16, in every operator | no |
//! | `cuda` | `Device::cuda`: tensors on an NVIDIA GPU | no |
//!
//! ```
//! use dioid::{Tensor, grad};
//!
//! let x = Tensor::from_vec(vec![0.0f32, 0.0], [2])?.tracked();
//! let softmax = grad(&x.logsumexp(0)?, &x)?;
//! assert_eq!(softmax.to_vec::<f32>()?, [0.5, 0.5]);
//! # Ok::<(), dioid::Error>(())
//! ```

#![forbid(unsafe_code)]

#[cfg(feature = "approx")]
#[doc(inline)]
pub use dioid_approx as approx;
#[cfg(feature = "banded")]
#[doc(inline)]
pub use dioid_banded as banded;
#[cfg(feature = "checkpoint")]
#[doc(inline)]
pub use dioid_checkpoint as checkpoint;
#[cfg(feature = "conv")]
#[doc(inline)]
pub use dioid_conv as conv;
#[cfg(feature = "flow")]
#[doc(inline)]
pub use dioid_flow as flow;
#[cfg(feature = "graph")]
#[doc(inline)]
pub use dioid_graph as graph;
#[cfg(feature = "optim")]
#[doc(inline)]
pub use dioid_optim as optim;
#[cfg(feature = "rnn")]
#[doc(inline)]
pub use dioid_rnn as rnn;
#[cfg(feature = "semiring")]
#[doc(inline)]
pub use dioid_semiring as semiring;
#[cfg(feature = "struct")]
#[doc(inline)]
pub use dioid_struct as structured;
#[cfg(feature = "safetensors")]
#[doc(inline)]
pub use dioid_tensor::TensorFile;
// A glob would also bring in the hidden macros, and `bail!` would then clash with a user's own.
#[doc(inline)]
pub use dioid_tensor::{
    Axis, DType, Destination, Device, DynTree, Element, Error, ErrorKind, Key, Op, Operand, Result,
    Scope, Tensor, Tree, borrowing, grad, grad_detached, impl_tree, num_threads, op,
    set_num_threads, vjp, vjp_detached,
};
#[cfg(feature = "f16")]
pub use dioid_tensor::{bf16, f16};

/// The manual's examples, run as tests.
#[cfg(doctest)]
mod manual {
    #[cfg(feature = "approx")]
    #[doc = include_str!("../../../docs/approx.md")]
    mod approx {}
    #[doc = include_str!("../../../docs/architecture.md")]
    mod architecture {}
    #[cfg(feature = "banded")]
    #[doc = include_str!("../../../docs/banded.md")]
    mod banded {}
    #[cfg(all(feature = "optim", feature = "safetensors"))]
    #[doc = include_str!("../../../docs/optimisers.md")]
    mod optimisers {}
    #[cfg(feature = "struct")]
    #[doc = include_str!("../../../docs/chains.md")]
    mod chains {}
    #[cfg(feature = "conv")]
    #[doc = include_str!("../../../docs/conv.md")]
    mod conv {}
    #[cfg(feature = "checkpoint")]
    #[doc = include_str!("../../../docs/checkpoint.md")]
    mod checkpoint {}
    #[cfg(feature = "semiring")]
    #[doc = include_str!("../../../docs/cuda.md")]
    mod cuda {}
    #[cfg(feature = "flow")]
    #[doc = include_str!("../../../docs/flow.md")]
    mod flow {}
    #[cfg(all(feature = "flow", feature = "graph"))]
    #[doc = include_str!("../../../docs/graphs.md")]
    mod graphs {}
    #[doc = include_str!("../../../docs/gradients.md")]
    mod gradients {}
    #[doc = include_str!("../../../docs/porting.md")]
    mod porting {}
    #[cfg(feature = "semiring")]
    #[doc = include_str!("../../../README.md")]
    mod readme {}
    #[cfg(feature = "struct")]
    #[doc = include_str!("../../../docs/lattices.md")]
    mod lattices {}
    #[cfg(feature = "struct")]
    #[doc = include_str!("../../../docs/trees.md")]
    mod trees {}
    #[cfg(feature = "struct")]
    #[doc = include_str!("../../../docs/recipes.md")]
    mod recipes {}
    #[cfg(feature = "flow")]
    #[doc = include_str!("../../../docs/recurrent.md")]
    mod recurrent {}
    #[cfg(all(feature = "rnn", feature = "safetensors"))]
    #[doc = include_str!("../../../docs/rnn.md")]
    mod rnn {}
    #[cfg(feature = "semiring")]
    #[doc = include_str!("../../../docs/semirings.md")]
    mod semirings {}
    #[cfg(feature = "struct")]
    #[doc = include_str!("../../../docs/structured.md")]
    mod structured {}
    #[cfg(feature = "safetensors")]
    #[doc = include_str!("../../../docs/tensors.md")]
    mod tensors {}
}
