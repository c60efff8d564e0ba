//! Elementwise functions of one tensor.

use dioid_cpu::parallel::ELEMENT_WORK;
use dioid_cpu::pointwise::Function;
use dioid_cpu::simd::Level;

use super::unsuited;
use crate::cpu::wide::map_wide;
#[cfg(feature = "cuda")]
use crate::cuda;
use crate::op::batch::{BatchContext, Batched};
use crate::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use crate::{Op, Result, Tensor, with_float};

macro_rules! functions {
    ($($(#[$doc:meta])+ $method:ident $variant:ident,)+) => {
        #[derive(Clone, Copy)]
        enum Unary {
            $($variant,)+
            Neg,
            Abs,
            Power(f64),
        }

        impl Unary {
            fn function(self) -> Function {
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
        /// They take floats, and any other dtype is an error unless it is named. The slope at a kink or
        /// a step is 0. f16 and bf16 are computed in f32 and rounded once.
        impl Tensor {
            $($(#[$doc])+ pub fn $method(&self) -> Result<Self> {
                Self::apply(Unary::$variant, &[self])
            })+

            /// `-x`, also for integers, which wrap around.
            pub fn neg(&self) -> Result<Self> {
                if self.dtype().is_integer() { 0.0 - self } else { Self::apply(Unary::Neg, &[self]) }
            }

            /// `|x|`, also for integers, which wrap around.
            pub fn abs(&self) -> Result<Self> {
                if self.dtype().is_integer() { self.lt(0)?.select(-self, self) } else { Self::apply(Unary::Abs, &[self]) }
            }

            /// `x` to a fixed power.
            pub fn powf(&self, exponent: f64) -> Result<Self> {
                Self::apply(Unary::Power(exponent), &[self])
            }
        }
    };
}

functions! {
    /// `e^x`, within 1.5 ulp.
    exp Exp,
    /// `e^x - 1`, accurate near 0.
    expm1 Expm1,
    /// The natural logarithm, within 1.5 ulp.
    log Log,
    /// `log(1 + x)`, accurate near 0.
    log1p Log1p,
    /// `√x`.
    sqrt Sqrt,
    /// `x²`.
    square Square,
    /// `1 / x`.
    recip Recip,
    /// The sine, in radians.
    sin Sin,
    /// The cosine, in radians.
    cos Cos,
    /// The hyperbolic tangent, within 3 ulp.
    tanh Tanh,
    /// `1 / (1 + e^-x)`, within 3 ulp.
    sigmoid Sigmoid,
    /// `max(x, 0)`. NaN stays NaN.
    relu Relu,
    /// -1, 0 or 1. NaN stays NaN.
    sign Sign,
    /// The largest integer that is not above `x`.
    floor Floor,
    /// The smallest integer that is not below `x`.
    ceil Ceil,
    /// The nearest integer, with ties to even.
    round Round,
}

impl Op for Unary {
    fn name(&self) -> &str {
        Unary::name(*self)
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [x] = cx.inputs()?;
        if !x.dtype().is_float() {
            return unsuited(x.dtype(), "floats");
        }
        cx.output(x.shape(), x.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let ([x], level) = (cx.inputs()?, Level::current());
        with_float!(x.dtype(), F => {
            map_wide::<F, 1>([x], x.shape(), cx.output(0)?, 2 * ELEMENT_WORK, &|[x], out| self.function().apply(level, &[x], out))
        }, else => unsuited(x.dtype(), "floats"))
    }

    #[cfg(feature = "cuda")]
    fn cuda(&self, cx: &cuda::Context<'_>) -> Result<Vec<Tensor>> {
        let out = cx.unwritten(0)?;
        cuda::map::function(self.function(), &out, &cx.inputs::<1>()?)?;
        Ok(vec![out])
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
