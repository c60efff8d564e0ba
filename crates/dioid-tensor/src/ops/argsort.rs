//! The order of the elements along an axis.

use dioid_cpu::memory;

use crate::dtype::{Number, Stored};
use crate::layout::{around, resolve_axis};
use crate::op::batch::{BatchContext, Batched};
use crate::op::{ForwardContext, Planning, ShapeContext, hooks};
use crate::{DType, Op, Result, Tensor, with_element};

impl Tensor {
    /// The indices that put each line along an axis in ascending order, as i64 in this tensor's shape. Equal
    /// elements keep their order, and NaN comes last. [`gather`](Self::gather) then sorts, with gradients.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![3.0f32, f32::NAN, 1.0, 3.0], [4])?;
    /// assert_eq!(x.argsort(0)?.to_vec::<i64>()?, [2, 0, 3, 1]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the axis is out of range, or the tensor is not on the CPU.
    pub fn argsort(&self, axis: isize) -> Result<Self> {
        Self::apply(Argsort(resolve_axis("argsort", axis, self.rank())?), &[self])
    }
}

struct Argsort(usize);

/// An integer that orders as the number does. With it, one sort serves every dtype.
fn key(number: Number) -> i64 {
    match number {
        Number::Int(value) => value,
        Number::Float(value) if value.is_nan() => i64::MAX,
        Number::Float(value) if value < 0.0 => -(value.abs().to_bits() as i64),
        Number::Float(value) => value.abs().to_bits() as i64,
    }
}

impl Op for Argsort {
    hooks!(Planning);

    fn name(&self) -> &str {
        "argsort"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(cx.input(0)?.shape(), DType::I64)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (x, out) = (cx.input(0)?, cx.output::<i64>(0)?);
        if out.is_empty() {
            return Ok(());
        }
        with_element!(x.dtype(), T => {
            out.iter_mut().zip(&*x.values::<T>()?).for_each(|(out, x)| *out = key(x.to_number()))
        });
        let [_, len, inner] = around(x.shape(), self.0);
        let mut line = memory::with_capacity(len)?;
        for block in out.chunks_mut(len * inner) {
            for first in 0..inner {
                line.extend(block[first..].iter().step_by(inner).copied().zip(0i64..));
                line.sort_unstable();
                let slots = block[first..].iter_mut().step_by(inner);
                slots.zip(line.drain(..)).for_each(|(slot, (_, index))| *slot = index);
            }
        }
        Ok(())
    }
}

impl Planning for Argsort {
    fn options(&self) -> String {
        format!("axis {}", self.0)
    }

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        cx.apply_stacked(Self(self.0 + 1))
    }
}
