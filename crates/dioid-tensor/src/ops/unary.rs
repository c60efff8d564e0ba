//! Elementwise functions of one tensor.

use dioid_cpu::dispatch;
use dioid_cpu::parallel::ELEMENT_WORK;
use dioid_cpu::simd::{self, Level, Real, Vector};

use super::unsuited;
use crate::cpu::wide::map_wide;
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
            map_wide::<F, 1>([x], x.shape(), cx.output(0)?, 2 * ELEMENT_WORK, &|[x], out| self.kernel(level, x, out))
        }, else => unsuited(x.dtype(), "floats"))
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

#[inline(always)]
fn each<T: Copy>(x: &[T], out: &mut [T], f: impl Fn(T) -> T) {
    for (slot, &x) in out.iter_mut().zip(x) {
        *slot = f(x);
    }
}

impl Unary {
    fn kernel<T: Real>(self, level: Level, x: &[T], out: &mut [T]) {
        macro_rules! vectors {
            ($method:ident) => {
                dispatch!(level, |isa| simd::map(
                    isa,
                    [x],
                    out,
                    #[inline(always)]
                    |[x]: [Vector<T, _>; 1]| x.$method(),
                ))
            };
        }
        let zero = T::zero();
        match self {
            Self::Exp => vectors!(exp),
            Self::Log => vectors!(ln),
            Self::Tanh => vectors!(tanh),
            Self::Sigmoid => vectors!(sigmoid),
            Self::Sqrt => vectors!(sqrt),
            Self::Expm1 => each(x, out, T::exp_m1),
            Self::Log1p => each(x, out, T::ln_1p),
            Self::Sin => each(x, out, T::sin),
            Self::Cos => each(x, out, T::cos),
            Self::Power(exponent) => each(x, out, |x| x.powf(T::of(exponent))),
            Self::Neg => each(x, out, |x| -x),
            Self::Abs => each(x, out, T::abs),
            Self::Square => each(x, out, |x| x * x),
            Self::Relu => each(x, out, |x| if x < zero { zero } else { x }),
            Self::Sign => each(x, out, |x| if x == zero { x } else { x.signum() }),
            Self::Recip => dispatch!(level, |_isa| each(x, out, T::recip)),
            Self::Floor => dispatch!(level, |_isa| each(x, out, T::floor)),
            Self::Ceil => dispatch!(level, |_isa| each(x, out, T::ceil)),
            Self::Round => {
                dispatch!(level, |_isa| each(x, out, |x| T::of(x.as_f64().round_ties_even())))
            }
        }
    }
}
