//! The element types of vectors.

use std::fmt::Debug;

use bytemuck::Pod;

use super::isa::{FloatRegister, Isa, Register};

/// A number of 4 or 8 bytes.
pub trait Lane: Pod + Default + PartialOrd + Debug + Send + Sync {
    /// The widest vector of this type.
    type Native<S: Isa>: Register<Self, S>;

    /// The integer of the same size.
    type Bits: Lane;

    /// The value whose bits are `index`, truncated. Indices ride in vectors of the element type.
    fn from_index(index: i64) -> Self;

    /// The inverse of [`Lane::from_index`].
    fn to_index(self) -> i64;
}

macro_rules! lane {
    ($t:ty, $native:ident, $int:ty) => {
        impl Lane for $t {
            type Native<S: Isa> = S::$native;
            type Bits = $int;

            #[inline(always)]
            fn from_index(index: i64) -> Self {
                bytemuck::cast(index as $int)
            }

            #[inline(always)]
            fn to_index(self) -> i64 {
                bytemuck::cast::<Self, $int>(self).into()
            }
        }
    };
}

lane!(f32, F32, i32);
lane!(f64, F64, i64);
lane!(i32, I32, i32);
lane!(i64, I64, i64);

/// `f32` or `f64`: a type that kernels compute in.
pub trait Real: Lane + num_traits::Float + num_traits::NumAssign {
    /// [`Lane::Native`], with its floating-point operations in scope.
    type Float<S: Isa>: FloatRegister<Self, S>;

    /// The stored bits of the significand.
    const FRACTION_BITS: u32;

    /// The largest exponent, which is also the exponent's bias.
    const MAX_EXPONENT: i32;

    /// The nearest value to `value`.
    fn of(value: f64) -> Self;

    /// The value, exactly.
    fn as_f64(self) -> f64;

    /// `2^exponent`, for a normal result.
    #[inline(always)]
    fn power_of_two(exponent: i32) -> Self {
        Self::from_index(i64::from(exponent + Self::MAX_EXPONENT) << Self::FRACTION_BITS)
    }
}

macro_rules! real {
    ($t:ty, $native:ident) => {
        impl Real for $t {
            type Float<S: Isa> = S::$native;
            const FRACTION_BITS: u32 = <$t>::MANTISSA_DIGITS - 1;
            const MAX_EXPONENT: i32 = <$t>::MAX_EXP - 1;

            #[inline(always)]
            fn of(value: f64) -> Self {
                value as $t
            }

            #[inline(always)]
            fn as_f64(self) -> f64 {
                self.into()
            }
        }
    };
}

real!(f32, F32);
real!(f64, F64);
