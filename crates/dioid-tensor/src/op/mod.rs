//! Writing your own operations.
//!
//! An operation that implements [`Op`] and is run with [`Tensor::apply`] works like a built-in one:
//! on views, on stand-ins, and under [`grad`](crate::grad).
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
//!         let slope = (cx.input(0)?.square()? * 3.0)?;
//!         cx.set_gradient(0, (slope * cx.cotangent(0))?)
//!     }
//! }
//!
//! let x = Tensor::scalar(2.0f32).tracked();
//! let slope = grad(&Tensor::apply(Cube, &[&x])?, &x)?;
//! assert_eq!(slope.item::<f32>()?, 12.0);
//! assert_eq!(grad(&slope, &x)?.item::<f32>()?, 12.0);
//! # Ok::<(), dioid_tensor::Error>(())
//! ```

pub(crate) mod apply;
pub(crate) mod backward;
pub(crate) mod batch;
mod forward;
mod input;

pub(crate) use apply::apply_shared;
pub use backward::{BackwardContext, SaveContext};
pub(crate) use backward::{Gradient, KeyContext};
pub use forward::{ForwardContext, ShapeContext};
pub use input::Input;

use std::sync::Arc;

use dioid_cpu::pointwise::Function;

use self::batch::{BatchContext, Batched};
use crate::layout::Layout;
use crate::record::Record;
use crate::{Device, Result, Tensor, bail};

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

    /// The output as a view of the first input, given the output's contiguous layout.
    #[doc(hidden)]
    fn view(&self, _input: &Layout, _output: &Layout) -> Option<Layout> {
        None
    }

    /// Whether the outputs are untracked whatever the inputs are.
    #[doc(hidden)]
    fn detaches(&self) -> bool {
        false
    }

    /// The outputs, and the extra ones if asked, made by other operations in place of `forward`.
    #[doc(hidden)]
    fn evaluate(&self, _inputs: &[&Tensor], _extras: bool) -> Result<Option<Vec<Tensor>>> {
        Ok(None)
    }

    /// Refuses faulty values on a CUDA device, even if every output is empty.
    #[cfg(feature = "cuda")]
    #[doc(hidden)]
    fn cuda_check(&self, _cx: &crate::cuda::Context<'_>) -> Result<()> {
        Ok(())
    }

    /// Computes the wanted outputs on a CUDA device. Not all of them are empty.
    #[cfg(feature = "cuda")]
    #[doc(hidden)]
    fn cuda(&self, cx: &crate::cuda::Context<'_>) -> Result<Vec<Tensor>> {
        Err(cx.no_path())
    }

    /// The outputs' device, if it is not the inputs'.
    #[doc(hidden)]
    fn destination(&self) -> Option<&Device> {
        None
    }

    /// Whether `backward` passes on the cotangents of the extra outputs too.
    #[doc(hidden)]
    fn differentiates_extras(&self) -> bool {
        false
    }

    /// The options that a graph prints.
    #[doc(hidden)]
    fn options(&self) -> String {
        String::new()
    }

    /// The function that the operation runs in a loop, or once.
    #[doc(hidden)]
    fn body(&self) -> Option<&Record> {
        None
    }

    /// Whether `backward` may draw random numbers. Such an operation keeps all its inputs.
    #[doc(hidden)]
    fn draws(&self) -> bool {
        self.body().is_some_and(Record::draws)
    }

    /// The keys that `backward` draws from, as i64 tensors of any shape. An operation that repeats
    /// another's work for its gradient has none of its own.
    #[doc(hidden)]
    fn keys(&self, _cx: &KeyContext<'_>) -> Result<Vec<Tensor>> {
        Ok(Vec::new())
    }

    /// For the planner: the operation as an elementwise function of inputs that broadcast.
    #[doc(hidden)]
    fn pointwise(&self) -> Option<Function> {
        None
    }

    /// For the planner: the outputs of many steps at once.
    #[doc(hidden)]
    fn batch(&self, _cx: &BatchContext<'_>) -> Batched {
        Ok(None)
    }

    /// For the planner: the sum of the output over many steps, in the wide dtype, if that can be had
    /// without the output of each.
    #[doc(hidden)]
    fn batch_sum(&self, _cx: &BatchContext<'_>) -> Result<Option<Tensor>> {
        Ok(None)
    }

    /// For the planner: whether the one output is linear in the inputs that vary, taken together.
    #[doc(hidden)]
    fn is_linear(&self, _varies: &[bool]) -> bool {
        false
    }

    /// For the planner: a faster `forward` for inputs that always have these strides, and these values
    /// where they have any. `extras` tells whether the extra outputs will be read.
    #[doc(hidden)]
    fn prepare(&self, _inputs: &[Input<'_>], _extras: bool) -> Result<Option<Arc<dyn Op>>> {
        Ok(None)
    }
}
