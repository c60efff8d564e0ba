//! The tensor, gradients and basic operations of [dioid](https://docs.rs/dioid).
//!
//! | Item | What it is |
//! | --- | --- |
//! | [`Tensor`] | an immutable, cheaply cloned array, with its operations as methods |
//! | [`grad`], [`vjp`] | reverse-mode derivatives, to any order |
//! | [`Tree`] | nested collections of tensors: parameters, gradients, files |
//! | [`Op`] | the trait behind every operation, and behind your own |
//! | [`Key`] | random numbers that depend on nothing but the key |
//! | [`borrowing`], [`Destination`] | reading and writing memory that others own |
//!
//! ```
//! use dioid_tensor::{Tensor, grad};
//!
//! let w = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [2, 2])?.tracked();
//! let x = Tensor::from_vec(vec![1.0f32, -1.0], [1, 2])?;
//! let loss = (x.matmul(&w)? * 0.5)?.sum_all()?;
//! assert_eq!(grad(&loss, &w)?.to_vec::<f32>()?, [0.5, 0.5, -0.5, -0.5]);
//! # Ok::<(), dioid_tensor::Error>(())
//! ```

#![deny(unsafe_code)]

#[cfg(feature = "ndarray-0_17")]
mod arrays;
mod autograd;
mod buffer;
mod cpu;
mod create;
#[cfg(feature = "cuda")]
#[doc(hidden)]
pub mod cuda;
mod device;
mod display;
mod dtype;
mod error;
#[cfg(any(feature = "npy", feature = "safetensors"))]
mod files;
mod foreign;
mod layout;
pub mod op;
mod ops;
mod random;
mod record;
mod role;
mod tensor;
mod threads;
mod tree;

pub use autograd::{grad, grad_detached, vjp, vjp_detached};
pub use device::Device;
pub use dtype::{DType, Element};
pub use error::{Error, ErrorKind, Result};
#[cfg(feature = "safetensors")]
pub use files::TensorFile;
pub use foreign::{Destination, Scope, borrowing};
#[cfg(feature = "f16")]
pub use half::{bf16, f16};
pub use op::Op;
pub use ops::{Axis, Operand};
pub use random::Key;
pub use tensor::Tensor;
pub use threads::{num_threads, set_num_threads};
pub use tree::{DynTree, Tree};

/// What dioid's other crates need and users do not. It is outside the compatibility promise.
#[doc(hidden)]
pub mod internal {
    pub use crate::autograd::{
        DrawKey, Moment, Truncation, check_distinct_keys, draw_key, partial_vjp, visited_nodes,
    };
    pub use crate::cpu::matrices::Matrices;
    pub use crate::cpu::products::{Operands, by_item};
    pub use crate::cpu::strided::{CHUNK, Cursor, Reader, map as map_chunks};
    pub use crate::cpu::wide::{Elements, wide_values, write_wide};
    pub use crate::dtype::{Buffer, FloatElement, Slice, SliceMut};
    pub use crate::hooks;
    pub use crate::layout::{Dims, Layout, broadcast_shapes, resolve_axis};
    pub use crate::op::apply::{adopt, apply_into, apply_shared};
    pub use crate::op::backward::KeyContext;
    pub use crate::op::batch::{BatchContext, Batched, move_axis};
    pub use crate::op::{Planning, PreparedForward};
    pub use crate::ops::{
        ProductPlan, broadcast, checked_length, real_product, same_dtype, unsuited,
    };
    pub use crate::random::{philox, uniform_at};
    pub use crate::record::{Record, Recorder, Step};
    pub use crate::tree::{Comparable, Incomparable, Settings, describe, of_fields, take_field};
}
