//! Changing the dtype.

use dioid_cpu::pointwise::Function;

use super::cpu;
use crate::dtype::Buffer;
use crate::layout::Layout;
use crate::op::batch::{BatchContext, Batched};
use crate::op::{
    BackwardContext, ForwardContext, Input, Planning, SaveContext, ShapeContext, hooks,
};
use crate::{DType, Op, Result, Tensor};

impl Tensor {
    /// The values in another dtype, converted as by Rust's `as`.
    ///
    /// Floats are rounded to nearest. A float becomes an integer by rounding toward zero and
    /// saturating, with NaN as 0; integers wrap around; whatever is not 0 is `true`.
    /// Gradients pass between float dtypes. With its own dtype, the tensor itself is returned.
    ///
    /// ```
    /// # use dioid_tensor::{DType, Tensor};
    /// let x = Tensor::from_vec(vec![-1.0f32, 2.7, 300.0], [3])?;
    /// assert_eq!(x.to_dtype(DType::U8)?.to_vec::<u8>()?, [0, 2, 255]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the result is too large to allocate.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() { Ok(self.clone()) } else { Self::apply(Cast(dtype), &[self]) }
    }

    /// The tensor in the dtype that it is computed in: f32 for the 16-bit floats.
    #[doc(hidden)]
    pub fn widened(&self) -> Result<Self> {
        self.to_dtype(self.dtype().wide())
    }
}

pub(super) struct Cast(pub DType);

impl Op for Cast {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        "to_dtype"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(cx.input(0)?.shape(), self.0)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        cpu::cast(self.0, cx)
    }

    fn save(&self, _: &mut SaveContext<'_>) {}

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        cx.set_gradient_with(0, |cx| cx.cotangent(0)?.to_dtype(cx.input_dtype(0)?))
    }
}

impl Planning for Cast {
    fn pointwise(&self) -> Option<Function> {
        Some(Function::Copy)
    }

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        cx.apply_broadcast(Self(self.0))
    }
}

impl Input<'_> {
    /// The values in another dtype, as a tensor without history.
    #[doc(hidden)]
    pub fn cast(&self, dtype: DType) -> Result<Tensor> {
        let declared = [(Layout::contiguous("", self.shape())?, dtype)];
        let mut buffer = Buffer::unspecified(dtype, self.layout().len())?;
        let mut cx = ForwardContext::new(std::slice::from_ref(self), &declared, 0);
        cx.lend(buffer.slice_mut());
        Cast(dtype).forward(&mut cx)?;
        drop(cx);
        Tensor::from_buffer(buffer, self.shape())
    }
}
