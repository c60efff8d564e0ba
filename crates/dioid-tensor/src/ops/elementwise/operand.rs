//! The right side of an arithmetic operation: a tensor or a number.

use std::borrow::Cow;
use std::fmt::Display;

use crate::dtype::{Number, Stored};
use crate::op::Input;
use crate::ops::same_dtype;
use crate::{DType, Device, Op, Result, Tensor, bail, with_element};

/// A tensor, a reference to one, a `Result<Tensor>`, or a number.
///
/// A number takes the dtype in which the tensor that it meets is computed. So it is rounded to f32
/// beside f32, f16 and bf16, and must fit an integer dtype exactly. The result has the tensor's dtype.
/// The trait cannot be implemented outside dioid.
///
/// ```
/// use dioid_tensor::Tensor;
///
/// let x = Tensor::from_vec(vec![1.0f32, 2.0], [2])?;
/// let y = ((&x * 3)? + x.square())?;
/// assert_eq!(y.to_vec::<f32>()?, [4.0, 10.0]);
/// # Ok::<(), dioid_tensor::Error>(())
/// ```
pub trait Operand: Sealed {}

impl<T: Sealed> Operand for T {}

pub enum Value<'a> {
    Tensor(&'a Tensor),
    Number(Number),
}

pub trait Sealed {
    fn value(&self) -> Result<Value<'_>>;
}

impl<'a> Value<'a> {
    pub fn dtype(&self) -> Option<DType> {
        if let Self::Tensor(tensor) = self { Some(tensor.dtype()) } else { None }
    }

    /// The other operand of `op` on `lhs`: a tensor of its dtype, or the number in its wide dtype.
    pub(super) fn beside(self, op: &str, lhs: &Tensor) -> Result<Cow<'a, Tensor>> {
        if let Some(dtype) = self.dtype() {
            same_dtype(op, ("lhs", lhs.dtype()), ("rhs", dtype))?;
        }
        self.tensor(op, lhs.dtype().wide(), lhs.device())
    }

    /// The tensor, or the number as a scalar of `dtype`.
    pub fn tensor(self, op: &str, dtype: DType, device: &Device) -> Result<Cow<'a, Tensor>> {
        let number = match self {
            Self::Tensor(tensor) => return Ok(Cow::Borrowed(tensor)),
            Self::Number(number) => number,
        };
        let exact = match (number, with_element!(dtype, T => T::from_number(number).to_number())) {
            (_, Number::Float(_)) => true,
            (Number::Int(given), Number::Int(held)) => given == held,
            (Number::Float(given), Number::Int(held)) => {
                given.fract() == 0.0 && given as i128 == i128::from(held)
            }
        };
        let given: &dyn Display = match &number {
            _ if exact => return Ok(Cow::Owned(Tensor::constant(&[], dtype, device, number))),
            Number::Int(given) => given,
            Number::Float(given) => given,
        };
        bail!(Value, op, "the number {given} does not fit {dtype}")
    }
}

/// The dtype of an operation on two operands. Theirs differ only if one is a number, which is then the wider.
#[inline]
pub(super) fn tensor_dtype([a, b]: [Input<'_>; 2]) -> DType {
    if b.dtype().size() < a.dtype().size() { b.dtype() } else { a.dtype() }
}

impl Sealed for Tensor {
    fn value(&self) -> Result<Value<'_>> {
        Ok(Value::Tensor(self))
    }
}

impl Sealed for &Tensor {
    fn value(&self) -> Result<Value<'_>> {
        Ok(Value::Tensor(self))
    }
}

impl Sealed for Result<Tensor> {
    fn value(&self) -> Result<Value<'_>> {
        self.as_ref().map(Value::Tensor).map_err(Clone::clone)
    }
}

macro_rules! numbers {
    ($($t:ty => $kind:ident),+) => {$(
        impl Sealed for $t {
            fn value(&self) -> Result<Value<'_>> {
                Ok(Value::Number(Number::$kind((*self).into())))
            }
        }
    )+};
}

numbers!(f64 => Float, f32 => Float, i64 => Int, i32 => Int, i16 => Int, i8 => Int);
numbers!(u32 => Int, u16 => Int, u8 => Int);

macro_rules! large_numbers {
    ($($t:ty),+) => {$(
        impl Sealed for $t {
            fn value(&self) -> Result<Value<'_>> {
                Ok(Value::Number(i64::try_from(*self).map_or(Number::Float(*self as f64), Number::Int)))
            }
        }
    )+};
}

large_numbers!(u64, usize, isize);

impl Tensor {
    /// Applies `op` to this tensor and another operand. It is compiled once for each `op`, in this crate.
    #[inline(never)]
    pub(super) fn binary(&self, op: impl Op, rhs: Result<Value<'_>>) -> Result<Self> {
        let rhs = rhs?.beside(op.name(), self)?;
        Self::apply(op, &[self, &rhs])
    }
}
