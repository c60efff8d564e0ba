//! Comparisons, logic and selection.

use dioid_cpu::pointwise::Function;

use super::cpu;
use super::operand::{Operand, Sealed, Value, tensor_dtype};
use crate::op::batch::{BatchContext, Batched};
use crate::op::{BackwardContext, ForwardContext, Planning, SaveContext, ShapeContext, hooks};
use crate::ops::{broadcast, same_dtype, unsuited};
use crate::{DType, Op, Result, Tensor, bail};

/// # Comparisons and logic
///
/// The operands broadcast and share a dtype; anything else is an error. Results are bool.
/// A comparison with NaN is false, except for [`ne`](Self::ne). f16 and bf16 are compared with a
/// number in f32, so none of their values equals 0.1.
impl Tensor {
    /// `self == rhs`.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// assert_eq!(Tensor::arange(3)?.eq(1)?.to_vec::<bool>()?, [false, true, false]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the dtypes differ, the shapes do not broadcast, or `rhs` is an `Err` or a number that
    /// does not fit the dtype.
    pub fn eq(&self, rhs: impl Operand) -> Result<Self> {
        self.binary(Compare::Eq, rhs.value())
    }

    /// `self != rhs`.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// assert_eq!(Tensor::arange(3)?.ne(1)?.to_vec::<bool>()?, [true, false, true]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`eq`](Self::eq).
    pub fn ne(&self, rhs: impl Operand) -> Result<Self> {
        self.binary(Compare::Ne, rhs.value())
    }

    /// `self < rhs`.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// assert_eq!(Tensor::arange(3)?.lt(1)?.to_vec::<bool>()?, [true, false, false]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`eq`](Self::eq).
    pub fn lt(&self, rhs: impl Operand) -> Result<Self> {
        self.binary(Compare::Lt, rhs.value())
    }

    /// `self <= rhs`.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// assert_eq!(Tensor::arange(3)?.le(1)?.to_vec::<bool>()?, [true, true, false]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`eq`](Self::eq).
    pub fn le(&self, rhs: impl Operand) -> Result<Self> {
        self.binary(Compare::Le, rhs.value())
    }

    /// `self > rhs`.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// assert_eq!(Tensor::arange(3)?.gt(1)?.to_vec::<bool>()?, [false, false, true]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`eq`](Self::eq).
    pub fn gt(&self, rhs: impl Operand) -> Result<Self> {
        self.binary(Compare::Gt, rhs.value())
    }

    /// `self >= rhs`.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// assert_eq!(Tensor::arange(3)?.ge(1)?.to_vec::<bool>()?, [false, true, true]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`eq`](Self::eq).
    pub fn ge(&self, rhs: impl Operand) -> Result<Self> {
        self.binary(Compare::Ge, rhs.value())
    }

    /// Where an element is NaN. An integer or a bool never is.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![1.0, f32::INFINITY, f32::NAN], [3])?;
    /// assert_eq!(x.is_nan()?.to_vec::<bool>()?, [false, false, true]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the result is too large to allocate.
    pub fn is_nan(&self) -> Result<Self> {
        self.ne(self)
    }

    /// Where an element is neither infinite nor NaN: everywhere, for integers and bools.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![1.0, f32::INFINITY, f32::NAN], [3])?;
    /// assert_eq!(x.is_finite()?.to_vec::<bool>()?, [true, false, false]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the result is too large to allocate.
    pub fn is_finite(&self) -> Result<Self> {
        if self.dtype().is_float() { self.detach().abs()?.lt(f64::INFINITY) } else { self.eq(self) }
    }

    /// Where both bools are true.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::arange(3)?;
    /// assert_eq!(x.gt(0)?.and(x.lt(2))?.to_vec::<bool>()?, [false, true, false]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`eq`](Self::eq), and if the dtype is not bool.
    pub fn and(&self, rhs: impl Operand) -> Result<Self> {
        self.binary(Compare::And, rhs.value())
    }

    /// Where either bool is true.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::arange(3)?;
    /// assert_eq!(x.lt(1)?.or(x.gt(1))?.to_vec::<bool>()?, [true, false, true]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`and`](Self::and).
    pub fn or(&self, rhs: impl Operand) -> Result<Self> {
        self.binary(Compare::Or, rhs.value())
    }

    /// Where the bool is false.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let mask = Tensor::from_vec(vec![true, false], [2])?;
    /// assert_eq!(mask.not()?.to_vec::<bool>()?, [false, true]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the dtype is not bool.
    pub fn not(&self) -> Result<Self> {
        self.binary(Compare::Not, self.value())
    }

    /// `yes` where this bool tensor is true, and `no` elsewhere: NumPy's `where`.
    ///
    /// All three broadcast. What is not chosen reaches neither the result nor, through this
    /// operation, a gradient, even if it is NaN.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![-1.0f32, 2.0], [2])?;
    /// assert_eq!(x.gt(0)?.select(&x, &x * 0.25)?.to_vec::<f32>()?, [-0.25, 2.0]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If this tensor is not bool, the others' dtypes differ or both are numbers, the shapes do not
    /// broadcast, or a choice is an `Err` or a number that does not fit the other's dtype.
    pub fn select(&self, yes: impl Operand, no: impl Operand) -> Result<Self> {
        self.select_values(yes.value()?, no.value()?)
    }

    fn select_values(&self, yes: Value<'_>, no: Value<'_>) -> Result<Self> {
        let Some(dtype) = yes.dtype().or(no.dtype()) else {
            bail!(
                DType,
                "select",
                "yes and no are both numbers, so the result has no dtype; make one a `Tensor::scalar`"
            );
        };
        let [yes, no] = [yes, no].map(|choice| choice.tensor("select", dtype, self.device()));
        Self::apply(Select, &[self, &*yes?, &*no?])
    }
}

#[derive(Clone, Copy)]
pub(super) enum Compare {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    And,
    Or,
    Not,
}

impl Op for Compare {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        ["eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not"][*self as usize]
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [a, b] = cx.inputs()?;
        let dtype = tensor_dtype([a, b]);
        if matches!(self, Self::And | Self::Or | Self::Not) && dtype != DType::Bool {
            return unsuited(dtype, "bool");
        }
        cx.output(&broadcast(("lhs", a.shape()), ("rhs", b.shape()))?, DType::Bool)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        match self.pointwise() {
            Some(relation) => cpu::compare(relation, cx),
            None if matches!(self, Self::And) => cpu::logic(|a, b| a & b, cx),
            None if matches!(self, Self::Or) => cpu::logic(|a, b| a | b, cx),
            None => cpu::logic(|a, _| !a, cx),
        }
    }
}

impl Planning for Compare {
    fn pointwise(&self) -> Option<Function> {
        use Function::{Eq, Ge, Gt, Le, Lt, Ne};
        [Eq, Ne, Lt, Le, Gt, Ge].get(*self as usize).copied()
    }

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        cx.apply_broadcast(*self)
    }
}

pub(super) struct Select;

impl Op for Select {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        "select"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [mask, yes, no] = cx.inputs()?;
        if mask.dtype() != DType::Bool {
            return unsuited(mask.dtype(), "a bool mask");
        }
        let dtype = same_dtype("", ("yes", yes.dtype()), ("no", no.dtype()))?;
        let choices = broadcast(("yes", yes.shape()), ("no", no.shape()))?;
        cx.output(&broadcast(("the mask", mask.shape()), ("the choices", &choices))?, dtype)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        cpu::select(cx)
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_input(0);
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let (mask, g) = (cx.input(0)?, cx.cotangent(0)?);
        cx.set_gradient_with(1, |cx| mask.select(&g, 0)?.sum_to(cx.input_shape(1)?))?;
        cx.set_gradient_with(2, |cx| mask.select(0, &g)?.sum_to(cx.input_shape(2)?))
    }
}

impl Planning for Select {
    fn pointwise(&self) -> Option<Function> {
        Some(Function::Select)
    }

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        cx.apply_broadcast(Self)
    }
}
