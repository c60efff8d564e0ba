//! Elementwise arithmetic on two tensors.

use dioid_cpu::parallel::ELEMENT_WORK;
use dioid_cpu::pointwise::Function;
use dioid_cpu::simd::Level;
use num_traits::{PrimInt, WrappingAdd, WrappingMul, WrappingSub};

use super::compare::Compare;
use super::operand::tensor_dtype;
use super::{Operand, broadcast, unsuited};
use crate::cpu::strided;
use crate::cpu::wide::{map_mixed, map_wide, write_chunk};
#[cfg(feature = "cuda")]
use crate::cuda;
use crate::op::batch::{BatchContext, Batched};
use crate::op::{BackwardContext, ForwardContext, Planning, SaveContext, ShapeContext, hooks};
use crate::{DType, Op, Result, Tensor, bail, with_float, with_integer};

/// # Arithmetic
///
/// The operands broadcast and share a dtype, which may not be bool; anything else is an error.
/// Integers wrap around. `+`, `-`, `*` and `/` are the same operations.
impl Tensor {
    /// `self + rhs`.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let (row, column) = (Tensor::arange(2)?, Tensor::from_vec(vec![10i64, 20], [2, 1])?);
    /// assert_eq!(row.add(&column)?.to_vec::<i64>()?, [10, 11, 20, 21]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the dtypes differ or are bool, the shapes do not broadcast, or `rhs` is an `Err` or a
    /// number that does not fit the dtype.
    pub fn add(&self, rhs: impl Operand) -> Result<Self> {
        self.binary(Arithmetic::Add, rhs)
    }

    /// `self - rhs`.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// assert_eq!(Tensor::arange(3)?.sub(1)?.to_vec::<i64>()?, [-1, 0, 1]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`add`](Self::add).
    pub fn sub(&self, rhs: impl Operand) -> Result<Self> {
        self.binary(Arithmetic::Sub, rhs)
    }

    /// `self * rhs`, element by element.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::arange(3)?;
    /// assert_eq!(x.mul(&x)?.to_vec::<i64>()?, [0, 1, 4]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`add`](Self::add).
    pub fn mul(&self, rhs: impl Operand) -> Result<Self> {
        self.binary(Arithmetic::Mul, rhs)
    }

    /// `self / rhs`. Integers round toward zero.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// assert_eq!(Tensor::scalar(-7.0f32).div(2)?.item::<f32>()?, -3.5);
    /// assert_eq!(Tensor::scalar(-7i32).div(2)?.item::<i32>()?, -3);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`add`](Self::add), and if an integer is divided by 0.
    pub fn div(&self, rhs: impl Operand) -> Result<Self> {
        self.binary(Arithmetic::Div, rhs)
    }

    /// The larger of each pair, or NaN if either is. A tie sends the gradient to `self`.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// assert_eq!(Tensor::arange(3)?.maximum(1)?.to_vec::<i64>()?, [1, 1, 2]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`add`](Self::add).
    pub fn maximum(&self, rhs: impl Operand) -> Result<Self> {
        self.binary(Arithmetic::Maximum, rhs)
    }

    /// The smaller of each pair, or NaN if either is. A tie sends the gradient to `self`.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// assert_eq!(Tensor::arange(3)?.minimum(1)?.to_vec::<i64>()?, [0, 1, 1]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`add`](Self::add).
    pub fn minimum(&self, rhs: impl Operand) -> Result<Self> {
        self.binary(Arithmetic::Minimum, rhs)
    }

    /// `minimum(maximum(self, low), high)`. So it is `high` wherever `low` is above that.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// assert_eq!(Tensor::arange(5)?.clamp(1, 3)?.to_vec::<i64>()?, [1, 1, 2, 3, 3]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`add`](Self::add), for each bound.
    pub fn clamp(&self, low: impl Operand, high: impl Operand) -> Result<Self> {
        // A bound that is itself an error keeps its own name.
        low.value().and(high.value())?;
        self.maximum(low).and_then(|x| x.minimum(high)).map_err(|error| error.renamed("clamp"))
    }

    #[inline]
    pub(super) fn binary(&self, op: impl Op, rhs: impl Operand) -> Result<Self> {
        let rhs = rhs.value()?.beside(op.name(), self)?;
        Self::apply(op, &[self, &rhs])
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
    Maximum,
    Minimum,
}

fn is_narrow(dtype: DType) -> bool {
    dtype != dtype.wide()
}

impl Op for Arithmetic {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        match self {
            Self::Add => "add",
            Self::Sub => "sub",
            Self::Mul => "mul",
            Self::Div => "div",
            Self::Maximum => "maximum",
            Self::Minimum => "minimum",
        }
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [a, b] = cx.inputs()?;
        let dtype = tensor_dtype([a, b]);
        if !dtype.is_float() && !dtype.is_integer() {
            return unsuited(dtype, "numbers");
        }
        cx.output(&broadcast(("lhs", a.shape()), ("rhs", b.shape()))?, dtype)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (inputs, shape, level) = (cx.inputs()?, cx.output_shape(0)?, Level::current());
        let dtype = tensor_dtype(inputs);
        with_float!(dtype, F => {
            let (out, kernel) = (cx.output(0)?, |operands: [&[_]; 2], out: &mut [_]| self.function().apply(level, &operands, out));
            if inputs[0].dtype() == inputs[1].dtype() {
                return map_wide::<F, 2>(inputs, shape, out, ELEMENT_WORK, &kernel);
            }
            map_mixed::<F, F>(inputs, shape, out, &|operands, out| write_chunk(out, |out| kernel(operands, out)))
        }, else => with_integer!(dtype, T => {
            strided::map::<T, T, 2>(inputs, shape, cx.output(0)?, ELEMENT_WORK, &|[a, b], out| self.integers(a, b, out))
        }, else => unsuited(dtype, "numbers")))
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        match self {
            Self::Add | Self::Sub => {}
            Self::Mul => cx.keep_factors(),
            Self::Div => {
                cx.keep_input(1);
                match (cx.is_tracked(1), is_narrow(cx.inputs[1].dtype())) {
                    (true, true) => cx.keep_input(0),
                    (true, false) => cx.keep_output(0),
                    (false, _) => {}
                }
            }
            Self::Maximum | Self::Minimum => cx.keep_inputs(),
        }
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let g = cx.cotangent(0)?;
        // A saved input may be a number in the wide dtype, which the public methods would refuse.
        let on_cotangent = |op: Self, saved: Result<Tensor>| Tensor::apply(op, &[&g, &saved?]);
        for input in 0..2 {
            cx.set_gradient_with(input, |cx| {
                let whole = match (self, input) {
                    (Self::Add, _) | (Self::Sub, 0) => Ok(g.clone()),
                    (Self::Sub, _) => -&g,
                    (Self::Mul, _) => on_cotangent(Self::Mul, cx.input(1 - input)),
                    (Self::Div, 0) => on_cotangent(Self::Div, cx.input(1)),
                    (Self::Div, _) if is_narrow(g.dtype()) => {
                        // Either quotient may leave the range of f16 where their product does not.
                        let (lhs, rhs) = (cx.input(0)?.widened()?, cx.input(1)?.widened()?);
                        (-((g.widened()? / &rhs)? * (lhs / rhs))?)?.to_dtype(g.dtype())
                    }
                    (Self::Div, _) => -((&g / cx.input(1))? * cx.output(0))?,
                    (Self::Maximum | Self::Minimum, _) => {
                        let loses = if *self == Self::Maximum { Compare::Lt } else { Compare::Gt };
                        let second = Tensor::apply(loses, &[&cx.input(0)?, &cx.input(1)?])?;
                        if input == 1 { second.select(&g, 0) } else { second.select(0, &g) }
                    }
                };
                whole?.sum_to(cx.input_shape(input)?)
            })?;
        }
        Ok(())
    }
}

impl Planning for Arithmetic {
    fn pointwise(&self) -> Option<Function> {
        Some(self.function())
    }

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        cx.apply_broadcast(*self)
    }

    fn is_linear(&self, varies: &[bool]) -> bool {
        matches!(
            (self, varies),
            (Self::Add | Self::Sub, [true, true])
                | (Self::Mul | Self::Div, [true, false])
                | (Self::Mul, [false, true])
        )
    }
}

#[cfg(feature = "cuda")]
impl cuda::CudaOp for Arithmetic {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        let ([a, b], out) = (cx.inputs()?, cx.output(0)?);
        if *self == Self::Div && b.dtype().is_integer() && cuda::any(b, |b| b.eq(0))? {
            return by_zero();
        }
        cuda::map::function(self.function(), &out, &[a, b])
    }
}

/// `out[i] = f(a[i], b[i])`, in a form that the compiler vectorises.
#[inline(always)]
pub fn zip<T: Copy, O>(a: &[T], b: &[T], out: &mut [O], f: impl Fn(T, T) -> O) {
    for ((slot, &a), &b) in out.iter_mut().zip(a).zip(b) {
        *slot = f(a, b);
    }
}

fn by_zero<T>() -> Result<T> {
    bail!(Value, "", "rhs holds an integer 0")
}

impl Arithmetic {
    fn function(self) -> Function {
        match self {
            Self::Add => Function::Add,
            Self::Sub => Function::Sub,
            Self::Mul => Function::Mul,
            Self::Div => Function::Div,
            Self::Maximum => Function::Maximum,
            Self::Minimum => Function::Minimum,
        }
    }

    fn integers<T: PrimInt + WrappingAdd + WrappingSub + WrappingMul>(
        self,
        a: &[T],
        b: &[T],
        out: &mut [T],
    ) -> Result<()> {
        match self {
            Self::Add => zip(a, b, out, |a, b| a.wrapping_add(&b)),
            Self::Sub => zip(a, b, out, |a, b| a.wrapping_sub(&b)),
            Self::Mul => zip(a, b, out, |a, b| a.wrapping_mul(&b)),
            Self::Div if b.contains(&T::zero()) => return by_zero(),
            // Only the least integer over -1 overflows, and it wraps to itself.
            Self::Div => zip(a, b, out, |a, b| a.checked_div(&b).unwrap_or(a)),
            Self::Maximum => zip(a, b, out, T::max),
            Self::Minimum => zip(a, b, out, T::min),
        }
        Ok(())
    }
}
