//! The largest and the smallest element along an axis.

use dioid_cpu::contract::{MaxPlus, MinPlus};
use dioid_cpu::parallel::Threads;
use dioid_cpu::reduce;

use super::Axis;
use super::gather::scatter_into_zeros;
use crate::cpu::wide::{wide_values, write_wide};
#[cfg(feature = "cuda")]
use crate::cuda;
use crate::layout::around;
use crate::op::batch::{BatchContext, Batched};
use crate::op::{BackwardContext, ForwardContext, Planning, SaveContext, ShapeContext, hooks};
use crate::{DType, Element, Op, Result, Tensor, bail, with_element, with_float};

/// # Extremes
///
/// They take any dtype. The *winner* is the first NaN if there is one, and otherwise the first element
/// that equals the extreme; it alone gets the gradient. An axis that is empty or out of range is an error.
impl Tensor {
    /// The largest element along an [axis](Axis). For bools, whether any is true.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![1i32, 5, 4, 2], [2, 2])?;
    /// assert_eq!(x.max(1)?.to_vec::<i32>()?, [5, 4]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the axis is empty or out of range.
    pub fn max(&self, axis: impl Into<Axis>) -> Result<Self> {
        Self::apply(Extreme { axis: axis.into(), largest: true, indices: false }, &[self])
    }

    /// The smallest element along an [axis](Axis). For bools, whether all are true.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![1i32, 5, 4, 2], [2, 2])?;
    /// assert_eq!(x.min(1)?.to_vec::<i32>()?, [1, 2]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`max`](Self::max).
    pub fn min(&self, axis: impl Into<Axis>) -> Result<Self> {
        Self::apply(Extreme { axis: axis.into(), largest: false, indices: false }, &[self])
    }

    /// The largest of all elements, with rank 0.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![1i32, 5, 4, 2], [2, 2])?;
    /// assert_eq!(x.max_all()?.item::<i32>()?, 5);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there are no elements.
    pub fn max_all(&self) -> Result<Self> {
        self.flat_and_filled("max_all")?.max(0)
    }

    /// The smallest of all elements, with rank 0.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![1i32, 5, 4, 2], [2, 2])?;
    /// assert_eq!(x.min_all()?.item::<i32>()?, 1);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there are no elements.
    pub fn min_all(&self) -> Result<Self> {
        self.flat_and_filled("min_all")?.min(0)
    }

    fn flat_and_filled(&self, op: &str) -> Result<Self> {
        if self.is_empty() {
            bail!(Shape, op, "shape {:?} has no elements", self.shape());
        }
        self.reshape([self.len()])
    }

    /// The i64 index of the winner of [`max`](Self::max): the first NaN, or else the first of the
    /// largest elements.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![1.0f32, 5.0, 5.0], [3])?;
    /// assert_eq!(x.argmax(0)?.item::<i64>()?, 1);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`max`](Self::max).
    pub fn argmax(&self, axis: impl Into<Axis>) -> Result<Self> {
        Self::apply(Extreme { axis: axis.into(), largest: true, indices: true }, &[self])
    }

    /// The i64 index of the winner of [`min`](Self::min): the first NaN, or else the first of the
    /// smallest elements.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![5.0f32, 1.0, 1.0], [3])?;
    /// assert_eq!(x.argmin(0)?.item::<i64>()?, 1);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`max`](Self::max).
    pub fn argmin(&self, axis: impl Into<Axis>) -> Result<Self> {
        Self::apply(Extreme { axis: axis.into(), largest: false, indices: true }, &[self])
    }
}

struct Extreme {
    axis: Axis,
    largest: bool,
    /// Whether the output is the winners' indices; otherwise those are an extra output.
    indices: bool,
}

impl Op for Extreme {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        [["min", "argmin"], ["max", "argmax"]][usize::from(self.largest)][usize::from(self.indices)]
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [x] = cx.inputs()?;
        let (axis, shape) = self.axis.resolve("", x.shape())?;
        if x.shape()[axis] == 0 {
            bail!(Shape, "", "axis {axis} of shape {:?} has size 0", x.shape());
        }
        if self.indices {
            return cx.output(&shape, DType::I64);
        }
        cx.output(&shape, x.dtype())?;
        cx.extra(&shape, DType::I64)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let [x] = cx.inputs()?;
        let sizes = around(x.shape(), self.axis.resolve("", x.shape())?.0);
        if sizes.contains(&0) {
            return Ok(());
        }
        let winners = if self.indices { Some(cx.output::<i64>(0)?) } else { cx.extra(0)? };
        with_float!(x.dtype(), F => {
            let values = wide_values::<F>(x)?;
            let find = |best: &mut [_]| {
                if self.largest {
                    reduce::axis(&reduce::Extreme(MaxPlus), &values, sizes, best, Threads::ALL)?;
                } else {
                    reduce::axis(&reduce::Extreme(MinPlus), &values, sizes, best, Threads::ALL)?;
                }
                winners.into_iter().for_each(|winners| first_equal(&values, sizes, best, winners));
                Ok(())
            };
            if self.indices {
                find(&mut dioid_cpu::memory::Scratch::new(sizes[0] * sizes[2])?)
            } else {
                write_wide(cx.output::<F>(0)?, find)
            }
        }, else => with_element!(x.dtype(), T => {
            let values = x.values::<T>()?;
            let mut own: Vec<T>;
            let best = if self.indices {
                own = dioid_cpu::memory::zeroed(sizes[0] * sizes[2])?;
                &mut own
            } else {
                cx.output::<T>(0)?
            };
            self.ordered(&values, sizes, best);
            winners.into_iter().for_each(|winners| first_equal(&values, sizes, best, winners));
            Ok(())
        }))
    }

    fn save(&self, _: &mut SaveContext<'_>) {}

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let shape = cx.input_shape(0)?;
        let (winners, g) = (self.axis.restore(cx.extra(0)?)?, self.axis.restore(cx.cotangent(0)?)?);
        cx.set_gradient(
            0,
            scatter_into_zeros(shape, self.axis.resolve("", shape)?.0, &winners, &g)?,
        )
    }
}

impl Planning for Extreme {
    fn options(&self) -> String {
        format!("axis {}", self.axis.index())
    }

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        cx.apply_stacked(Self { axis: self.axis.after_steps(cx.shape(0))?, ..*self })
    }
}

#[cfg(feature = "cuda")]
impl cuda::CudaOp for Extreme {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        let [x] = cx.inputs()?;
        let sizes = around(x.shape(), self.axis.resolve("", x.shape())?.0);
        let [best, winners] = cuda::reduce::extreme(x, sizes, self.largest)?;
        cx.set_outputs(if self.indices { vec![winners] } else { vec![best, winners] })
    }
}

impl Extreme {
    /// The extremes of integers or bools.
    fn ordered<T: Element>(&self, values: &[T], [_, len, inner]: [usize; 3], best: &mut [T]) {
        let pick = |best: T, &value: &T| if (value > best) == self.largest { value } else { best };
        for (block, best) in values.chunks_exact(len * inner).zip(best.chunks_exact_mut(inner)) {
            if inner == 1 {
                best[0] = block.iter().fold(block[0], pick);
                continue;
            }
            best.copy_from_slice(&block[..inner]);
            for row in block.chunks_exact(inner) {
                best.iter_mut().zip(row).for_each(|(best, value)| *best = pick(*best, value));
            }
        }
    }
}

/// The first index along the middle axis that holds `best`, or a NaN.
fn first_equal<T: Element>(
    values: &[T],
    [_, len, inner]: [usize; 3],
    best: &[T],
    winners: &mut [i64],
) {
    /// Elements tested without a branch.
    const RUN: usize = 32;

    #[allow(clippy::eq_op, reason = "the test for NaN of any element type")]
    let wins = |value: T, best: T| (value == best) | (value != value);
    let blocks = values.chunks_exact(len * inner).zip(best.chunks_exact(inner));
    for ((block, best), winners) in blocks.zip(winners.chunks_exact_mut(inner)) {
        if inner == 1 {
            let holds =
                |run: &[T]| run.iter().fold(false, |any, &value| any | wins(value, best[0]));
            let start = block.chunks(RUN).position(holds).unwrap_or(0) * RUN;
            winners[0] = (start
                + block[start..].iter().position(|&value| wins(value, best[0])).unwrap_or(0))
                as i64;
            continue;
        }
        for (index, row) in block.chunks_exact(inner).enumerate().rev() {
            for ((winner, &value), &best) in winners.iter_mut().zip(row).zip(best) {
                *winner = if wins(value, best) { index as i64 } else { *winner };
            }
        }
    }
}
