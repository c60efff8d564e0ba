//! The elementwise functions, each as a loop over slices.

use crate::simd::{self, Isa, Real, Vector};

/// An elementwise function of floats, named after its tensor method. Truth values are 1 and 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Copy,
    Neg,
    Abs,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sqrt,
    Square,
    Recip,
    Sin,
    Cos,
    Tanh,
    Sigmoid,
    Relu,
    Sign,
    Floor,
    Ceil,
    Round,
    Power(f64),
    Add,
    Sub,
    Mul,
    Div,
    Maximum,
    Minimum,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    Select,
}

impl Function {
    /// Writes the function of `argument(0)`, `argument(1)` and so on to `out`.
    #[inline(always)]
    pub(super) fn evaluate<'a, T: Real, S: Isa>(
        self,
        isa: S,
        argument: impl Fn(usize) -> &'a [T],
        out: &mut [T],
    ) {
        macro_rules! vectors {
            (|$($name:ident $index:literal),+| $body:expr) => {
                simd::map(isa, [$(argument($index)),+], out, #[inline(always)] |[$($name),+]| $body)
            };
        }
        macro_rules! side_by_side {
            ($function:ident) => {{
                let (lanes, from, mut at) = (isa.lanes::<T>(), &argument(0)[..out.len()], 0);
                // As many vectors go through a long formula together as the registers have room for.
                if const { S::REGISTERS >= 32 } {
                    side_by_side!($function, 8, lanes, from, at);
                }
                side_by_side!($function, 4, lanes, from, at);
                simd::map(
                    isa,
                    [&from[at..]],
                    &mut out[at..],
                    #[inline(always)]
                    |x| Vector::$function(x)[0],
                )
            }};
            ($function:ident, $ways:literal, $lanes:ident, $from:ident, $at:ident) => {
                let groups = $from[$at..].chunks_exact($ways * $lanes);
                for (from, to) in groups.zip(out[$at..].chunks_exact_mut($ways * $lanes)) {
                    let mut x = [Vector::of(isa, 0.0); $ways];
                    for i in 0..$ways {
                        x[i] = Vector::load(isa, &from[i * $lanes..]);
                    }
                    let y = Vector::$function(x);
                    for i in 0..$ways {
                        y[i].store(&mut to[i * $lanes..]);
                    }
                    $at += $ways * $lanes;
                }
            };
        }
        macro_rules! scalars {
            (|$x:ident| $body:expr) => {
                for (slot, &$x) in out.iter_mut().zip(argument(0)) {
                    *slot = $body;
                }
            };
        }
        let (zero, one) = (Vector::<T, S>::of(isa, 0.0), Vector::<T, S>::of(isa, 1.0));
        match self {
            Self::Copy => vectors!(|x 0| x),
            Self::Neg => vectors!(|x 0| -x),
            Self::Abs => vectors!(|x 0| x.abs()),
            Self::Exp => side_by_side!(exp_of),
            Self::Log => vectors!(|x 0| x.ln()),
            Self::Sqrt => vectors!(|x 0| x.sqrt()),
            Self::Square => vectors!(|x 0| x * x),
            Self::Recip => vectors!(|x 0| one / x),
            Self::Tanh => side_by_side!(tanh_of),
            Self::Sigmoid => side_by_side!(sigmoid_of),
            Self::Relu => vectors!(|x 0| x.max(zero)),
            Self::Sign => vectors!(|x 0| x.abs().gt(zero).select(one.copysign(x), x)),
            Self::Expm1 => scalars!(|x| x.exp_m1()),
            Self::Log1p => scalars!(|x| x.ln_1p()),
            Self::Sin => scalars!(|x| x.sin()),
            Self::Cos => scalars!(|x| x.cos()),
            Self::Floor => scalars!(|x| x.floor()),
            Self::Ceil => scalars!(|x| x.ceil()),
            Self::Round => scalars!(|x| T::of(x.as_f64().round_ties_even())),
            Self::Power(exponent) => scalars!(|x| x.powf(T::of(exponent))),
            Self::Add => vectors!(|a 0, b 1| a + b),
            Self::Sub => vectors!(|a 0, b 1| a - b),
            Self::Mul => vectors!(|a 0, b 1| a * b),
            Self::Div => vectors!(|a 0, b 1| a / b),
            Self::Maximum => vectors!(|a 0, b 1| b.is_nan().select(b, a.max(b))),
            Self::Minimum => vectors!(|a 0, b 1| b.is_nan().select(b, a.min(b))),
            Self::Eq => vectors!(|a 0, b 1| a.eq(b).keep(one)),
            Self::Ne => vectors!(|a 0, b 1| (!a.eq(b)).keep(one)),
            Self::Lt => vectors!(|a 0, b 1| a.lt(b).keep(one)),
            Self::Le => vectors!(|a 0, b 1| a.le(b).keep(one)),
            Self::Gt => vectors!(|a 0, b 1| a.gt(b).keep(one)),
            Self::Ge => vectors!(|a 0, b 1| a.ge(b).keep(one)),
            Self::Select => vectors!(|mask 0, yes 1, no 2| mask.eq(zero).select(no, yes)),
        }
    }
}
