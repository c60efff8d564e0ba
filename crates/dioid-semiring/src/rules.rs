//! The trait behind a [`Semiring`](crate::Semiring), and the definitions that several semirings share.

use dioid_cpu::simd::MAX_LANES;
use dioid_tensor::internal::{Dims, ProductPlan};
use dioid_tensor::{Axis, DType, Key, Result, Tensor};

/// What the public functions need to know of a semiring.
#[derive(Default)]
pub struct Properties<'a> {
    pub name: &'a str,
    /// The size of the component axis, if there is one.
    pub components: Option<usize>,
    /// The condition on elements, if not every value of a dtype is one.
    pub domain: Option<Domain>,
    /// Whether an element is made from two plain scores.
    pub lifts_pairs: bool,
    /// Whether `a ⊕ a = a`.
    pub is_idempotent: bool,
    /// Whether a user's algebra says that `a ⊕ b` is `a` or `b`.
    pub picks_a_term: bool,
    /// Whether `a ⊗ b` may differ from `b ⊗ a`.
    pub may_not_commute: bool,
    /// Whether ⊕ weighs its terms by their exponentials.
    pub is_logarithmic: bool,
    /// The semiring, if its sums have winners.
    pub selective: Option<Selective>,
    /// The key, if the backward pass is random.
    pub key: Option<&'a Key>,
}

/// One semiring's operations. Their arguments have been checked.
pub trait Rules: Send + Sync {
    fn properties(&self) -> Properties<'_>;

    fn takes(&self, dtype: DType) -> bool {
        dtype.is_float()
    }

    /// One element, with rank 0 or with the component axis alone.
    fn constant(&self, which: Constant, dtype: DType) -> Result<Tensor>;

    /// The product of the plan's operands, with its batch axes still folded.
    fn matmul(&self, plan: &ProductPlan) -> Result<Tensor>;

    /// ⊕ along an axis. [`sum_by_product`] is right for any semiring.
    fn sum(&self, x: &Tensor, axis: Axis) -> Result<Tensor>;

    /// `a ⊕ b`, for operands of one shape that are not of a 16-bit float type.
    fn add(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let axis = isize::from(self.properties().components.is_some());
        self.sum(&Tensor::stack(&[a, b], axis)?, axis.into())
    }

    /// `a ⊗ b`, for the same operands.
    fn mul(&self, a: &Tensor, b: &Tensor) -> Result<Tensor>;

    fn read(&self, y: &Tensor) -> Result<Tensor> {
        Ok(y.clone())
    }

    /// `y` in a form in which equal elements have equal components.
    fn canonical(&self, y: &Tensor) -> Result<Tensor> {
        Ok(y.clone())
    }

    /// Bounds on the wide elements that a pass holds, with its results but without the contraction
    /// driver's buffers: in all, and further on each thread.
    ///
    /// The default covers a copy of each operand for each pass, and partial sums with their witnesses,
    /// even where i32 is computed in f64.
    fn scratch(&self, sizes: &Sizes) -> (f64, f64) {
        let ([a, b, y], parts) = (sizes.elements(), (sizes.size[1] as f64 / 2048.0).min(64.0));
        let results = y * (4.0 + parts + if sizes.argmax { 3.0 + parts } else { 0.0 });
        let backward = if sizes.backward { a + 2.0 * b + y } else { 0.0 };
        (results + a + sizes.padded_rhs() + backward, 0.0)
    }
}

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

/// The semirings whose ⊕ picks one of its terms.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Selective {
    MaxPlus,
    MinPlus,
    MaxTimes,
    MaxMin,
}

/// A condition that a semiring's elements meet. NaN meets both.
#[derive(Clone, Copy)]
pub enum Domain {
    NonNegative,
    /// No component is below the next.
    Descending,
}

/// One pass over a batch of dense products, as the kernels see it. The left operand has rows.
pub struct Sizes {
    /// The matrices of each operand, with each component counted.
    pub items: f64,
    /// `[m, k, n]`.
    pub size: [usize; 3],
    /// Whether the pass is the product with its gradients.
    pub backward: bool,
    /// Whether witnesses are asked for.
    pub argmax: bool,
    /// Whether a broadcast batch axis has joined the rows or the columns.
    pub(crate) is_folded: bool,
}

impl Sizes {
    /// Folds a batch as [`ProductPlan`] does. `matrices` counts those of the left operand, the right
    /// one and the result.
    pub fn new(matrices: [f64; 3], [m, k, n]: [usize; 3], backward: bool, argmax: bool) -> Self {
        let [lhs, rhs, result] = matrices;
        let items = lhs * rhs / result;
        let size = [(lhs / items * m as f64) as usize, k, (rhs / items * n as f64) as usize];
        Self { items, size, backward, argmax, is_folded: items < result }
    }

    /// The elements of the left operand, the right one and the result.
    pub fn elements(&self) -> [f64; 3] {
        let [m, k, n] = self.size.map(|size| size as f64);
        [m * k, k * n, m * n].map(|matrix| self.items * matrix)
    }

    /// The elements of the right operand, if its rows are padded to whole vectors.
    fn padded_rhs(&self) -> f64 {
        self.items * self.size[1] as f64 * (self.size[2] as f64 + MAX_LANES as f64)
    }
}

/// A view of a constant, whose shape after the component axis is `shape`.
pub fn filled(rules: &dyn Rules, which: Constant, shape: &[usize], dtype: DType) -> Result<Tensor> {
    let element = rules.constant(which, dtype)?;
    let padded: Dims = element.shape().iter().copied().chain(shape.iter().map(|_| 1)).collect();
    element.reshape(padded)?.broadcast_to([element.shape(), shape].concat())
}

/// ⊕ along an axis, as a row of ones times the terms. In that order, the kernels' vectors run along
/// the results.
pub fn sum_by_product(rules: &dyn Rules, x: &Tensor, axis: Axis) -> Result<Tensor> {
    let (axis, shape) = axis.resolve("sum", x.shape())?;
    let leading = &x.shape()[..usize::from(rules.properties().components.is_some())];
    let outer = x.shape()[leading.len()..axis].iter().product();
    let (len, inner) = (x.shape()[axis], x.shape()[axis + 1..].iter().product());
    let (ones, terms) = if inner == 1 {
        (vec![1, len], x.reshape([leading, &[outer, len]].concat())?.transpose(-1, -2)?)
    } else {
        (vec![outer, 1, len], x.reshape([leading, &[outer, len, inner]].concat())?)
    };
    let ones = filled(rules, Constant::One, &ones, x.dtype())?.to_device(x.device())?;
    rules.matmul(&ProductPlan::new("sum", &ones, &terms, leading.len())?)?.reshape(shape)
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
