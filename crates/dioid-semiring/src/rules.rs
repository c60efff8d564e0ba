//! What stands behind a [`Semiring`](crate::Semiring). Only the product is required: the sum and the
//! elementwise operations are products too, unless a semiring has a faster way.

use dioid_tensor::internal::{Dims, ProductPlan};
use dioid_tensor::{Axis, DType, Key, Result, Tensor};

use crate::guard::Domain;
use crate::memory::Sizes;
use crate::selective::Selective;

#[derive(Clone, Copy, PartialEq)]
pub enum Constant {
    Zero,
    One,
}

impl Constant {
    /// This constant of a scalar semiring.
    pub fn of(self, zero: f64, one: f64, dtype: DType) -> Result<Tensor> {
        Tensor::scalar(if self == Self::Zero { zero } else { one }).to_dtype(dtype)
    }
}

/// One semiring's operations, on arguments that were checked.
pub trait Rules: Send + Sync {
    fn name(&self) -> &str;

    fn takes(&self, dtype: DType) -> bool {
        dtype.is_float()
    }

    fn components(&self) -> Option<usize> {
        None
    }

    fn leading(&self) -> usize {
        self.components().map_or(0, |_| 1)
    }

    /// The rule for elements, if not every value of a dtype is one.
    fn domain(&self) -> Option<Domain> {
        None
    }

    /// The plain scores that lift to one element.
    fn scores(&self) -> usize {
        1
    }

    /// One element, with rank 0 or with the component axis alone.
    fn constant(&self, which: Constant, dtype: DType) -> Result<Tensor>;

    /// The product of the plan's operands, still folded.
    fn matmul(&self, plan: &ProductPlan) -> Result<Tensor>;

    fn sum(&self, x: &Tensor, axis: Axis) -> Result<Tensor> {
        self.sum_by_product(x, axis)
    }

    fn sum_by_product(&self, x: &Tensor, axis: Axis) -> Result<Tensor> {
        let (axis, shape) = axis.resolve("sum", x.shape())?;
        let (leading, rest) = x.shape().split_at(self.leading());
        let size = |sizes: &[usize]| sizes.iter().product::<usize>();
        let (outer, len, inner) =
            (size(&rest[..axis - leading.len()]), x.shape()[axis], size(&x.shape()[axis + 1..]));
        // A row of ones times the terms, so that vectors run along the results.
        let (ones, terms) = if inner == 1 {
            (vec![1, len], x.reshape([leading, &[outer, len]].concat())?.transpose(-1, -2)?)
        } else {
            (vec![outer, 1, len], x.reshape([leading, &[outer, len, inner]].concat())?)
        };
        let ones = self.filled(Constant::One, &ones, x.dtype())?.to_device(x.device())?;
        self.matmul(&ProductPlan::new("sum", &ones, &terms, leading.len())?)?.reshape(shape)
    }

    /// The operands have one shape, and are not of a 16-bit float type.
    fn add(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.sum(&Tensor::stack(&[a, b], self.leading() as isize)?, self.leading().into())
    }

    /// The operands have one shape, and are not of a 16-bit float type.
    fn mul(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let (leading, rest) = a.shape().split_at(self.leading());
        let batch = [leading, &[rest.iter().product(), 1, 1]].concat();
        self.matmul(&ProductPlan::new(
            "mul",
            &a.reshape(&batch)?,
            &b.reshape(&batch)?,
            leading.len(),
        )?)?
        .reshape(a.shape())
    }

    fn read(&self, y: &Tensor) -> Result<Tensor> {
        Ok(y.clone())
    }

    /// `y` with whatever does not tell elements apart made equal.
    fn canonical(&self, y: &Tensor) -> Result<Tensor> {
        Ok(y.clone())
    }

    /// Whether `a ⊕ a = a`.
    fn is_idempotent(&self) -> bool {
        false
    }

    /// The key, if the backward pass is random.
    fn key(&self) -> Option<&Key> {
        None
    }

    fn is_logarithmic(&self) -> bool {
        false
    }

    /// See [`Semiring::scratch`](crate::Semiring::scratch). This covers a copy of each operand for each
    /// pass, and sums in scratch with their witnesses.
    fn scratch(&self, sizes: &Sizes) -> (f64, f64) {
        let ([a, b, y], long) = (sizes.elements(), sizes.size[1] as f64 / 2048.0);
        let results = y * (4.0 + long.min(64.0) + if sizes.argmax { 2.0 } else { 0.0 });
        (
            results
                + if sizes.backward {
                    2.0 * a + 2.0 * b + sizes.padded_rhs() + y
                } else {
                    a + sizes.padded_rhs()
                },
            0.0,
        )
    }

    /// The semiring, if its sums have winners.
    fn selective(&self) -> Option<Selective> {
        None
    }

    /// A view of a constant, of `shape` after the component axis.
    fn filled(&self, which: Constant, shape: &[usize], dtype: DType) -> Result<Tensor> {
        let element = self.constant(which, dtype)?;
        let padded: Dims = element.shape().iter().copied().chain(shape.iter().map(|_| 1)).collect();
        element.reshape(padded)?.broadcast_to([element.shape(), shape].concat())
    }
}

/// The operands of a result of `shape`, in their wide type.
///
/// Widening, like any step on one operand alone, writes out every element of a broadcast view. So if
/// one operand lacks values both become stand-ins, and a result too large to allocate fails here.
pub fn widen(both @ [a, b]: [&Tensor; 2], shape: &[usize]) -> Result<[Tensor; 2]> {
    let wide = a.dtype().wide();
    if a.lacks_values() || b.lacks_values() {
        // Selecting keeps an operand tracked.
        let unknown = Tensor::stand_in([], DType::Bool)?.to_device(a.device())?;
        let [a, b] = both.map(|x| unknown.select(x, x)?.to_dtype(wide));
        return Ok([a?, b?]);
    }
    if a.dtype() != wide && a.device().is_cpu() && !a.is_stand_in() && !b.is_stand_in() {
        Tensor::zeros(shape, DType::Bool)?;
    }
    Ok([a.to_dtype(wide)?, b.to_dtype(wide)?])
}

/// `a + b` as a ⊗ whose zero is the infinity `zero`: it absorbs the other infinity, and an infinite
/// result passes no gradient.
pub fn absorbing_sum(a: &Tensor, b: &Tensor, zero: f64) -> Result<Tensor> {
    let wide = a.dtype().wide();
    let sum = (a.to_dtype(wide)? + b.to_dtype(wide))?;
    let absorbed = a.eq(zero)?.and(b.eq(b))?.or(b.eq(zero)?.and(a.eq(a)))?;
    sum.is_finite()?.select(&sum, absorbed.select(zero, sum.detach()))?.to_dtype(a.dtype())
}
