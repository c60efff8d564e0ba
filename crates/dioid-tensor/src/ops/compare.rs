//! Comparisons, logic and selection.

use dioid_cpu::parallel::ELEMENT_WORK;
use dioid_cpu::pointwise::Function;

use super::arithmetic::zip;
use super::operand::tensor_dtype;
use super::{Operand, broadcast, same_dtype, unsuited};
use crate::cpu::strided::{self, Reader};
use crate::cpu::wide::map_mixed;
#[cfg(feature = "cuda")]
use crate::cuda;
use crate::op::batch::{BatchContext, Batched};
use crate::op::{BackwardContext, ForwardContext, Planning, SaveContext, ShapeContext, hooks};
use crate::{DType, Element, Op, Result, Tensor, bail, try_float, with_element};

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
        self.binary(Compare::Eq, rhs)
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
        self.binary(Compare::Ne, rhs)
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
        self.binary(Compare::Lt, rhs)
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
        self.binary(Compare::Le, rhs)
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
        self.binary(Compare::Gt, rhs)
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
        self.binary(Compare::Ge, rhs)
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
        self.binary(Compare::And, rhs)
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
        self.binary(Compare::Or, rhs)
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
        self.binary(Compare::Not, self)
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
        let (yes, no) = (yes.value()?, no.value()?);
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
        let (inputs, shape, out) = (cx.inputs()?, cx.output_shape(0)?, cx.output(0)?);
        let dtype = tensor_dtype(inputs);
        if inputs[0].dtype() != inputs[1].dtype() {
            return try_float!(dtype, F => map_mixed::<F, bool>(inputs, shape, out, &|[a, b], out| self.kernel(a, b, out)));
        }
        with_element!(dtype, T => {
            strided::map::<T, bool, 2>(inputs, shape, out, ELEMENT_WORK, &|[a, b], out| {
                self.kernel(a, b, out);
                Ok(())
            })
        })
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

#[cfg(feature = "cuda")]
impl cuda::CudaOp for Compare {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        let out = cx.output(0)?;
        cuda::map::compare(*self as i32, &out, cx.inputs()?)
    }
}

impl Compare {
    fn kernel<T: Element>(self, a: &[T], b: &[T], out: &mut [bool]) {
        let no = T::default();
        match self {
            Self::Eq => zip(a, b, out, |a, b| a == b),
            Self::Ne => zip(a, b, out, |a, b| a != b),
            Self::Lt => zip(a, b, out, |a, b| a < b),
            Self::Le => zip(a, b, out, |a, b| a <= b),
            Self::Gt => Self::Lt.kernel(b, a, out),
            Self::Ge => Self::Le.kernel(b, a, out),
            Self::And => zip(a, b, out, |a, b| (a != no) & (b != no)),
            Self::Or => zip(a, b, out, |a, b| (a != no) | (b != no)),
            Self::Not => zip(a, b, out, |a, _| a == no),
        }
    }
}

struct Select;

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
        let ([mask, yes, no], shape) = (cx.inputs()?, cx.output_shape(0)?);
        let mask = Reader::<bool>::broadcast(mask, shape)?;
        with_element!(yes.dtype(), T => {
            let (yes, no) = (Reader::<T>::broadcast(yes, shape)?, Reader::<T>::broadcast(no, shape)?);
            let cursors = || (mask.cursor(), yes.cursor(), no.cursor());
            strided::for_chunks(cx.output::<T>(0)?, ELEMENT_WORK, cursors, |(mask, yes, no), start, out| {
                let choices = yes.chunk(start, out.len()).iter().zip(no.chunk(start, out.len()));
                for ((&take, slot), (&yes, &no)) in mask.chunk(start, out.len()).iter().zip(out).zip(choices) {
                    *slot = if take { yes } else { no };
                }
                Ok(())
            })
        })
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

#[cfg(feature = "cuda")]
impl cuda::CudaOp for Select {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        let out = cx.output(0)?;
        cuda::map::select(&out, cx.inputs()?)
    }
}
