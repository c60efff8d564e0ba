//! Fused, differentiable LSTM and GRU layers.
//!
//! | Item | What it is |
//! | --- | --- |
//! | [`Layer`] | one layer, with the options of Keras |
//! | [`Stack`] | stacked and bidirectional layers, as in PyTorch |
//! | [`Stream`] | either of them, fed a chunk or a step at a time |
//! | [`Cell`], [`Layout`], [`Init`] | what a step computes, how weights are stored, and how they start |
//!
//! `B` is the batch, `T` the steps, `I` the input's width, `H` the units, `G` the gates, `D` the
//! directions, and `P` the width of an LSTM's [projection](Layer::torch_projected).
//!
//! ```
//! use dioid_rnn::{Cell, DType, Init, Key, LayerOptions, Tensor};
//!
//! let gru = Init::keras().layer(&Key::new(0), Cell::GRU, 8, 16)?;
//! let x = Key::new(1).normal([2, 10, 8], DType::F32)?;
//! let lengths = Tensor::from_vec(vec![10i64, 4], [2])?;
//! assert_eq!(gru.apply(&x, &LayerOptions::new().lengths(&lengths))?.last_output.shape(), [2, 16]);
//! # Ok::<(), dioid_rnn::Error>(())
//! ```

#![forbid(unsafe_code)]

mod apply;
mod call;
mod cell;
mod fused;
mod init;
mod layer;
mod layout;
mod looped;
mod options;
mod stack;
mod state_dict;
mod stream;

pub use apply::LayerOutput;
pub use cell::{Activation, Cell};
#[cfg(feature = "safetensors")]
#[doc(no_inline)]
pub use dioid_tensor::TensorFile;
#[doc(no_inline)]
pub use dioid_tensor::{
    Axis, DType, Device, DynTree, Element, Error, ErrorKind, Key, Result, Tensor, Tree, grad,
    grad_detached, impl_tree, vjp, vjp_detached,
};
#[cfg(feature = "f16")]
#[doc(no_inline)]
pub use dioid_tensor::{bf16, f16};
pub use init::Init;
pub use layer::Layer;
pub use layout::Layout;
pub use options::{LayerOptions, Route, StackOptions};
pub use stack::{Stack, StackConfig, StackOutput};
pub use stream::{Stream, StreamStates};
