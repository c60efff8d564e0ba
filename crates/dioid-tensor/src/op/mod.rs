//! Writing your own operations.
//!
//! An operation that implements [`Op`] and is run with [`Tensor::apply`](crate::Tensor::apply) works like a
//! built-in one: on views, on stand-ins, and under [`grad`](crate::grad).
//!
//! ```
//! use dioid_tensor::op::{BackwardContext, ForwardContext, ShapeContext};
//! use dioid_tensor::{Op, Result, Tensor, grad};
//!
//! struct Cube;
//!
//! impl Op for Cube {
//!     fn name(&self) -> &str {
//!         "cube"
//!     }
//!
//!     fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
//!         let [x] = cx.inputs()?;
//!         cx.output(x.shape(), x.dtype())
//!     }
//!
//!     fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
//!         let [x] = cx.inputs()?;
//!         for (y, x) in cx.output::<f32>(0)?.iter_mut().zip(x.values::<f32>()?.iter()) {
//!             *y = x * x * x;
//!         }
//!         Ok(())
//!     }
//!
//!     fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
//!         let derivative = (cx.input(0)?.square()? * 3.0)?;
//!         cx.set_gradient(0, (derivative * cx.cotangent(0))?)
//!     }
//! }
//!
//! let x = Tensor::scalar(2.0f32).tracked();
//! let dx = grad(&Tensor::apply(Cube, &[&x])?, &x)?;
//! assert_eq!(dx.item::<f32>()?, 12.0);
//! assert_eq!(grad(&dx, &x)?.item::<f32>()?, 12.0);
//! # Ok::<(), dioid_tensor::Error>(())
//! ```

pub(crate) mod apply;
pub(crate) mod backward;
pub(crate) mod batch;
mod forward;
mod input;
mod planning;

pub(crate) use apply::apply_shared;
pub use backward::{BackwardContext, SaveContext};
pub(crate) use backward::{Gradient, KeyContext};
pub use forward::{ForwardContext, ShapeContext};
pub use input::Input;
#[doc(hidden)]
pub use planning::{Planning, PreparedForward};

pub(crate) use crate::hooks;
use crate::{Result, bail};

/// An operation on tensors, with any number of inputs and outputs.
///
/// This one has no gradient; the [module](self) shows one that has.
///
/// ```
/// # use dioid_tensor::op::{ForwardContext, ShapeContext};
/// # use dioid_tensor::{DType, Op, Result, Tensor};
/// struct CountOnes;
///
/// impl Op for CountOnes {
///     fn name(&self) -> &str {
///         "count_ones"
///     }
///
///     fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
///         cx.output(cx.input(0)?.shape(), DType::U8)
///     }
///
///     fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
///         let x = cx.input(0)?.values::<i64>()?;
///         for (y, x) in cx.output::<u8>(0)?.iter_mut().zip(x.iter()) {
///             *y = x.count_ones() as u8;
///         }
///         Ok(())
///     }
/// }
///
/// assert_eq!(Tensor::apply(CountOnes, &[&Tensor::arange(4)?])?.to_vec::<u8>()?, [0, 1, 1, 2]);
/// # Ok::<(), dioid_tensor::Error>(())
/// ```
pub trait Op: std::any::Any + Send + Sync {
    /// The name that errors and graphs show.
    fn name(&self) -> &str;

    /// Checks the inputs' shapes and dtypes, and declares the outputs. It cannot read values.
    ///
    /// # Errors
    /// If the number of inputs, a shape or a dtype does not suit the operation.
    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()>;

    /// Writes every element of the outputs. Values, such as indices and lengths, are checked here.
    ///
    /// It runs on the CPU, and not at all if an input is a stand-in.
    ///
    /// # Errors
    /// If a value does not suit the operation.
    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()>;

    /// Chooses what [`Op::backward`] may read. All inputs and outputs are kept unless this is overridden.
    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
        cx.keep_outputs();
    }

    /// Sets the gradient of each wanted input, by applying operations to what was saved.
    ///
    /// Values that are read out and put into a new tensor would count as constants in a second
    /// derivative, so a fused kernel belongs in an operation of its own. The gradient of an input
    /// without elements is never wanted.
    ///
    /// # Errors
    /// Always, unless this is overridden: an operation has no gradient by default. The backward
    /// pass also fails if a wanted gradient is left unset.
    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let _ = cx;
        bail!(Gradient, self.name(), "has no gradient rule; detach its inputs if none should pass")
    }

    /// What graphs and loops may assume of the operation. By default they assume nothing.
    #[doc(hidden)]
    fn planning(&self) -> &dyn Planning {
        &planning::Opaque
    }

    /// The operation's path on a CUDA device, if it has one.
    #[cfg(feature = "cuda")]
    #[doc(hidden)]
    fn cuda(&self) -> Option<&dyn crate::cuda::CudaOp> {
        None
    }
}

/// Says, within an `impl Op`, which of `Planning` and `CudaOp` the type implements too.
///
/// `CudaOp` counts only with the calling crate's `cuda` feature.
#[doc(hidden)]
#[macro_export]
macro_rules! hooks {
    (Planning) => {
        fn planning(&self) -> &dyn $crate::internal::Planning {
            self
        }
    };
    (CudaOp) => {
        #[cfg(feature = "cuda")]
        fn cuda(&self) -> Option<&dyn $crate::cuda::CudaOp> {
            Some(self)
        }
    };
    (Planning, CudaOp) => {
        $crate::hooks!(Planning);
        $crate::hooks!(CudaOp);
    };
}
