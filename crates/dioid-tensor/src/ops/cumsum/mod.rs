//! Running sums.

#[cfg(feature = "cuda")]
mod cuda;

use bytemuck::Zeroable;
use dioid_cpu::memory;

use super::integer_sums::fitted;
use super::unsuited;
use crate::dtype::{Number, Stored};
use crate::layout::{around, resolve_axis};
use crate::op::batch::{BatchContext, Batched};
use crate::op::{BackwardContext, ForwardContext, Planning, SaveContext, ShapeContext, hooks};
use crate::{DType, Element, Op, Result, Tensor, try_float, with_integer};

impl Tensor {
    /// The running sums along an axis, in this tensor's shape and dtype. Floats are summed in f64, and each sum is
    /// rounded once.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// assert_eq!(Tensor::arange(4)?.cumsum(0)?.to_vec::<i64>()?, [0, 1, 3, 6]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the tensor is bool, the axis is out of range, or a sum of integers does not fit the dtype.
    pub fn cumsum(&self, axis: isize) -> Result<Self> {
        Self::apply(Cumsum(resolve_axis("cumsum", axis, self.rank())?), &[self])
    }
}

struct Cumsum(usize);

impl Cumsum {
    /// `add` takes an element into its running sum, and gives the result there.
    fn run<T: Element, S: Zeroable + Copy>(
        &self,
        cx: &mut ForwardContext<'_>,
        add: impl Fn(&mut S, T) -> Result<T>,
    ) -> Result<()> {
        let (x, out) = (cx.input(0)?, cx.output::<T>(0)?);
        if out.is_empty() {
            return Ok(());
        }
        let ([_, len, inner], values) = (around(x.shape(), self.0), x.values::<T>()?);
        let mut sums = memory::zeroed::<S>(inner)?;
        for (values, out) in values.chunks(len * inner).zip(out.chunks_mut(len * inner)) {
            sums.fill(S::zeroed());
            for (values, out) in values.chunks(inner).zip(out.chunks_mut(inner)) {
                for ((sum, &value), out) in sums.iter_mut().zip(values).zip(out) {
                    *out = add(sum, value)?;
                }
            }
        }
        Ok(())
    }
}

impl Op for Cumsum {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        "cumsum"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        match cx.input(0)? {
            x if x.dtype() == DType::Bool => unsuited(DType::Bool, "numbers"),
            x => cx.output(x.shape(), x.dtype()),
        }
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let dtype = cx.input(0)?.dtype();
        with_integer!(dtype, T => self.run(cx, |sum: &mut i128, x: T| {
            *sum += i128::from(x);
            fitted(*sum)
        }), else => try_float!(dtype, F => self.run(cx, |sum: &mut f64, x: F| {
            *sum += f64::from_number(x.to_number());
            Ok(F::from_number(Number::Float(*sum)))
        })))
    }

    fn save(&self, _: &mut SaveContext<'_>) {}

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let axis = self.0 as isize;
        cx.set_gradient(0, cx.cotangent(0)?.flip(axis)?.cumsum(axis)?.flip(axis)?)
    }
}

impl Planning for Cumsum {
    fn options(&self) -> String {
        format!("axis {}", self.0)
    }

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        cx.apply_stacked(Self(self.0 + 1))
    }

    fn is_linear(&self, _: &[bool]) -> bool {
        true
    }
}
