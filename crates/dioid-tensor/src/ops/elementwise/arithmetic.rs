//! Elementwise arithmetic on two tensors, and its operators.

use std::ops::{Add, Div, Mul, Neg, Sub};

use dioid_cpu::pointwise::Function;

use super::compare::Compare;
use super::cpu;
use super::operand::{Operand, Sealed, tensor_dtype};
use crate::op::batch::{BatchContext, Batched};
use crate::op::{BackwardContext, ForwardContext, Planning, SaveContext, ShapeContext, hooks};
use crate::ops::{broadcast, unsuited};
use crate::{DType, Op, Result, Tensor};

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
        self.binary(Arithmetic::Add, rhs.value())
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
        self.binary(Arithmetic::Sub, rhs.value())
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
        self.binary(Arithmetic::Mul, rhs.value())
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
        self.binary(Arithmetic::Div, rhs.value())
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
        self.binary(Arithmetic::Maximum, rhs.value())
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
        self.binary(Arithmetic::Minimum, rhs.value())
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
        cpu::arithmetic(self.function(), cx)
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

impl Arithmetic {
    pub(super) fn function(self) -> Function {
        match self {
            Self::Add => Function::Add,
            Self::Sub => Function::Sub,
            Self::Mul => Function::Mul,
            Self::Div => Function::Div,
            Self::Maximum => Function::Maximum,
            Self::Minimum => Function::Minimum,
        }
    }
}

macro_rules! operators {
    ($($name:ident $method:ident),+) => {$(
        impl<R: Operand> $name<R> for &Tensor {
            type Output = Result<Tensor>;

            fn $method(self, rhs: R) -> Result<Tensor> {
                Tensor::$method(self, rhs)
            }
        }

        impl<R: Operand> $name<R> for Tensor {
            type Output = Result<Tensor>;

            fn $method(self, rhs: R) -> Result<Tensor> {
                Tensor::$method(&self, rhs)
            }
        }

        impl $name<&Tensor> for f64 {
            type Output = Result<Tensor>;

            fn $method(self, rhs: &Tensor) -> Result<Tensor> {
                Tensor::apply(Arithmetic::$name, &[&*self.value()?.beside(stringify!($method), rhs)?, rhs])
            }
        }

        impl $name<Tensor> for f64 {
            type Output = Result<Tensor>;

            fn $method(self, rhs: Tensor) -> Result<Tensor> {
                $name::$method(self, &rhs)
            }
        }
    )+};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl Neg for &Tensor {
    type Output = Result<Tensor>;

    fn neg(self) -> Result<Tensor> {
        Tensor::neg(self)
    }
}

impl Neg for Tensor {
    type Output = Result<Tensor>;

    fn neg(self) -> Result<Tensor> {
        Tensor::neg(&self)
    }
}
