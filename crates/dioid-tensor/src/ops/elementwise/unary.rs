//! Elementwise functions of one tensor.

use dioid_cpu::pointwise::Function;

use super::cpu;
use crate::op::batch::{BatchContext, Batched};
use crate::op::{BackwardContext, ForwardContext, Planning, SaveContext, ShapeContext, hooks};
use crate::ops::unsuited;
use crate::{Op, Result, Tensor};

macro_rules! functions {
    ($($(#[$doc:meta])+ $method:ident $variant:ident,)+) => {
        #[derive(Clone, Copy)]
        pub(super) enum Unary {
            $($variant,)+
            Neg,
            Abs,
            Power(f64),
        }

        impl Unary {
            pub(super) fn function(self) -> Function {
                match self {
                    $(Self::$variant => Function::$variant,)+
                    Self::Neg => Function::Neg,
                    Self::Abs => Function::Abs,
                    Self::Power(exponent) => Function::Power(exponent),
                }
            }

            fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($method),)+
                    Self::Neg => "neg",
                    Self::Abs => "abs",
                    Self::Power(_) => "powf",
                }
            }
        }

        /// # Elementwise functions
        ///
        /// They take floats, unless another dtype is named, and keep the shape and the dtype. The
        /// derivative at a kink or a step is 0. f16 and bf16 are computed in f32 and rounded once.
        impl Tensor {
            $(
                $(#[$doc])+
                ///
                /// # Errors
                /// If the dtype is not a float.
                pub fn $method(&self) -> Result<Self> {
                    Self::apply(Unary::$variant, &[self])
                }
            )+

            /// `-x`, also for integers, which wrap around.
            ///
            /// ```
            /// # use dioid_tensor::Tensor;
            /// assert_eq!(Tensor::from_vec(vec![1i32, -2], [2])?.neg()?.to_vec::<i32>()?, [-1, 2]);
            /// # Ok::<(), dioid_tensor::Error>(())
            /// ```
            ///
            /// # Errors
            /// If the tensor is bool.
            pub fn neg(&self) -> Result<Self> {
                if self.dtype().is_integer() { 0.0 - self } else { Self::apply(Unary::Neg, &[self]) }
            }

            /// `|x|`, also for integers, which wrap around.
            ///
            /// ```
            /// # use dioid_tensor::Tensor;
            /// assert_eq!(Tensor::from_vec(vec![1i32, -2], [2])?.abs()?.to_vec::<i32>()?, [1, 2]);
            /// # Ok::<(), dioid_tensor::Error>(())
            /// ```
            ///
            /// # Errors
            /// If the tensor is bool.
            pub fn abs(&self) -> Result<Self> {
                if self.dtype().is_integer() { self.lt(0)?.select(-self, self) } else { Self::apply(Unary::Abs, &[self]) }
            }

            /// `x^exponent`. A negative `x` gives NaN for a fractional exponent.
            ///
            /// ```
            /// # use dioid_tensor::Tensor;
            /// assert_eq!(Tensor::scalar(2.0f32).powf(3.0)?.item::<f32>()?, 8.0);
            /// # Ok::<(), dioid_tensor::Error>(())
            /// ```
            ///
            /// # Errors
            /// If the dtype is not a float.
            pub fn powf(&self, exponent: f64) -> Result<Self> {
                Self::apply(Unary::Power(exponent), &[self])
            }
        }
    };
}

functions! {
    /// `e^x`, within 1.5 ulp.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let y = Tensor::scalar(1.0f64).exp()?.item::<f64>()?;
    /// assert!((y - std::f64::consts::E).abs() < 1e-12);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    exp Exp,
    /// `e^x - 1`, accurate near 0.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let y = Tensor::scalar(1e-20f64).expm1()?.item::<f64>()?;
    /// assert!((y / 1e-20 - 1.0).abs() < 1e-12);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    expm1 Expm1,
    /// The natural logarithm, within 1.5 ulp. It is -inf at 0, and NaN below.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![1.0f32, 0.0], [2])?;
    /// assert_eq!(x.log()?.to_vec::<f32>()?, [0.0, f32::NEG_INFINITY]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    log Log,
    /// `log(1 + x)`, accurate near 0.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let y = Tensor::scalar(1e-20f64).log1p()?.item::<f64>()?;
    /// assert!((y / 1e-20 - 1.0).abs() < 1e-12);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    log1p Log1p,
    /// `√x`. It is NaN below 0.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// assert_eq!(Tensor::scalar(9.0f32).sqrt()?.item::<f32>()?, 3.0);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    sqrt Sqrt,
    /// `x²`.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// assert_eq!(Tensor::scalar(-3.0f32).square()?.item::<f32>()?, 9.0);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    square Square,
    /// `1 / x`.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// assert_eq!(Tensor::scalar(4.0f32).recip()?.item::<f32>()?, 0.25);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    recip Recip,
    /// The sine, in radians.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let y = Tensor::scalar(std::f64::consts::FRAC_PI_6).sin()?.item::<f64>()?;
    /// assert!((y - 0.5).abs() < 1e-12);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    sin Sin,
    /// The cosine, in radians.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let y = Tensor::scalar(std::f64::consts::FRAC_PI_3).cos()?.item::<f64>()?;
    /// assert!((y - 0.5).abs() < 1e-12);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    cos Cos,
    /// The hyperbolic tangent, `(e^x - e^-x) / (e^x + e^-x)`, within 3 ulp.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let y = Tensor::scalar(2f64.ln()).tanh()?.item::<f64>()?;
    /// assert!((y - 0.6).abs() < 1e-12);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    tanh Tanh,
    /// `1 / (1 + e^-x)`, within 3 ulp.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// assert_eq!(Tensor::scalar(0.0f32).sigmoid()?.item::<f32>()?, 0.5);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    sigmoid Sigmoid,
    /// `max(x, 0)`. NaN stays NaN.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![-1.0f32, 2.0], [2])?;
    /// assert_eq!(x.relu()?.to_vec::<f32>()?, [0.0, 2.0]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    relu Relu,
    /// -1, 0 or 1. NaN stays NaN.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![-3.0f32, 0.0, 0.5], [3])?;
    /// assert_eq!(x.sign()?.to_vec::<f32>()?, [-1.0, 0.0, 1.0]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    sign Sign,
    /// The largest integer that is not above `x`.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![-1.5f32, 1.5], [2])?;
    /// assert_eq!(x.floor()?.to_vec::<f32>()?, [-2.0, 1.0]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    floor Floor,
    /// The smallest integer that is not below `x`.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![-1.5f32, 1.5], [2])?;
    /// assert_eq!(x.ceil()?.to_vec::<f32>()?, [-1.0, 2.0]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ceil Ceil,
    /// The nearest integer, with ties to even.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![1.5f32, 2.5, 2.6], [3])?;
    /// assert_eq!(x.round()?.to_vec::<f32>()?, [2.0, 2.0, 3.0]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    round Round,
}

impl Op for Unary {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        Unary::name(*self)
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [x] = cx.inputs()?;
        if !x.dtype().is_float() {
            let takes_integers = matches!(self, Self::Neg | Self::Abs);
            return unsuited(x.dtype(), if takes_integers { "numbers" } else { "floats" });
        }
        cx.output(x.shape(), x.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        cpu::unary(self.function(), cx)
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        match self {
            Self::Neg | Self::Sign | Self::Floor | Self::Ceil | Self::Round => {}
            Self::Exp | Self::Sqrt | Self::Recip | Self::Tanh | Self::Sigmoid | Self::Relu => {
                cx.keep_outputs()
            }
            _ => cx.keep_inputs(),
        }
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let (g, x, y) = (cx.cotangent(0)?, || cx.input(0), || cx.output(0));
        let gradient = match *self {
            Self::Neg => -g,
            Self::Abs => g * x()?.sign(),
            Self::Exp => g * y(),
            Self::Expm1 => g * x()?.exp(),
            Self::Log => g / x(),
            Self::Log1p => g / (x()? + 1),
            Self::Sqrt => g / (y()? * 2),
            Self::Square => g * (x()? * 2),
            Self::Recip => -(g * y()?.square())?,
            Self::Sin => g * x()?.cos(),
            Self::Cos => -(g * x()?.sin())?,
            Self::Tanh => g * (1.0 - y()?.square()?),
            Self::Sigmoid => g * (y()? * (1.0 - y()?)),
            Self::Relu => y()?.gt(0)?.select(g, 0),
            Self::Sign | Self::Floor | Self::Ceil | Self::Round | Self::Power(0.0) => {
                Ok(g.zeros_like())
            }
            Self::Power(exponent) => g * (x()?.powf(exponent - 1.0)? * exponent),
        };
        cx.set_gradient(0, gradient?)
    }
}

impl Planning for Unary {
    fn options(&self) -> String {
        if let Self::Power(exponent) = self { exponent.to_string() } else { String::new() }
    }

    fn pointwise(&self) -> Option<Function> {
        Some(self.function())
    }

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        cx.apply_broadcast(*self)
    }

    fn is_linear(&self, _: &[bool]) -> bool {
        matches!(self, Self::Neg)
    }
}
