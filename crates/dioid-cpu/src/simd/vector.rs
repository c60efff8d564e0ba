//! One vector type for every element type and instruction set.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Shl, Shr, Sub};

use super::isa::{FloatRegister, MaskRegister, Register, formula, inlined};
use super::{Isa, Lane, Real};

/// The most lanes that any [`Vector`] has.
pub const MAX_LANES: usize = 16;

const X86: bool = cfg!(target_arch = "x86_64");

/// A register of `T`. Integer arithmetic wraps. `&`, `|`, `^`, `<<` and `>>` work on the bits of any
/// `T`, and shift zeros in.
#[derive(Clone, Copy)]
pub struct Vector<T: Lane, S: Isa>(T::Native<S>);

/// One truth value for each lane of a [`Vector`].
#[derive(Clone, Copy)]
pub struct Mask<T: Lane, S: Isa>(<T::Native<S> as Register<T, S>>::Mask);

impl<T: Lane, S: Isa> Vector<T, S> {
    pub const LANES: usize = <T::Native<S>>::LANES;

    inlined! {
        /// `value` in every lane.
        pub fn splat(isa: S, value: T) -> Self {
            Self(Register::splat(isa, value))
        }

        pub fn isa(self) -> S {
            self.0.isa()
        }

        /// The first values of `from`, and zeros where it is too short.
        pub fn load(isa: S, from: &[T]) -> Self {
            formula!(isa, {
                if from.len() >= Self::LANES {
                    Self(Register::load(isa, &from[..Self::LANES]))
                } else {
                    Self(Register::from_words(isa.load_words(bytemuck::cast_slice(from))))
                }
            })
        }

        /// The first values of `from`, and `fill` where it is too short.
        pub fn load_or(isa: S, from: &[T], fill: T) -> Self {
            formula!(isa, {
                let loaded = Self::load(isa, from);
                if from.len() >= Self::LANES {
                    loaded
                } else {
                    Mask::first(isa, from.len()).select(loaded, Self::splat(isa, fill))
                }
            })
        }

        /// Stores as many lanes as fit.
        pub fn store(self, to: &mut [T]) {
            formula!(self.isa(), {
                if to.len() >= Self::LANES {
                    self.0.store(&mut to[..Self::LANES]);
                } else {
                    self.isa().store_words(self.0.to_words(), bytemuck::cast_slice_mut(to));
                }
            })
        }

        /// Loads a whole vector.
        ///
        /// # Safety
        /// `from` is valid for reading [`Self::LANES`] values.
        pub unsafe fn read(isa: S, from: *const T) -> Self {
            // SAFETY: the caller's promise.
            Self::load(isa, unsafe { std::slice::from_raw_parts(from, Self::LANES) })
        }

        pub fn lanes(&self) -> &[T] {
            self.0.as_slice()
        }

        /// The same bits, as lanes of another type.
        pub fn cast<U: Lane>(self) -> Vector<U, S> {
            Vector(Register::from_words(self.0.to_words()))
        }

        pub(crate) fn to_words(self) -> S::I32 {
            self.0.to_words()
        }

        pub(crate) fn from_words(words: S::I32) -> Self {
            Self(Register::from_words(words))
        }

        /// `other` where it is greater, else `self`. So a NaN in `other` is dropped on every CPU.
        pub fn max(self, other: Self) -> Self {
            // x86's instruction gives its second operand whenever the comparison fails.
            if X86 { Self(other.0.max(self.0)) } else { other.gt(self).select(other, self) }
        }

        /// `other` where it is less, else `self`. So a NaN in `other` is dropped on every CPU.
        pub fn min(self, other: Self) -> Self {
            if X86 { Self(other.0.min(self.0)) } else { other.lt(self).select(other, self) }
        }

        pub fn reduce_sum(self) -> T {
            self.0.reduce_sum()
        }

        /// The largest lane. Unspecified if one is NaN.
        pub fn reduce_max(self) -> T {
            self.0.reduce_max()
        }

        /// The smallest lane. Unspecified if one is NaN.
        pub fn reduce_min(self) -> T {
            self.0.reduce_min()
        }

        /// `[self[0], other[0], self[1], other[1], ...]`, in two vectors.
        pub fn interleave(self, other: Self) -> (Self, Self) {
            let (low, high) = self.0.interleave(other.0);
            (Self(low), Self(high))
        }

        /// The inverse of [`interleave`](Self::interleave): the even lanes of both, and the odd ones.
        pub fn deinterleave(self, other: Self) -> (Self, Self) {
            let (even, odd) = self.0.deinterleave(other.0);
            (Self(even), Self(odd))
        }

        pub fn eq(self, other: Self) -> Mask<T, S> {
            Mask(self.0.eq(other.0))
        }

        pub fn lt(self, other: Self) -> Mask<T, S> {
            Mask(self.0.lt(other.0))
        }

        pub fn le(self, other: Self) -> Mask<T, S> {
            Mask(self.0.le(other.0))
        }

        pub fn gt(self, other: Self) -> Mask<T, S> {
            other.lt(self)
        }

        pub fn ge(self, other: Self) -> Mask<T, S> {
            other.le(self)
        }

        pub fn is_nan(self) -> Mask<T, S> {
            !self.eq(self)
        }
    }
}

impl<T: Real, S: Isa> Vector<T, S> {
    inlined! {
        fn float(self) -> T::Float<S> {
            Register::from_words(self.0.to_words())
        }

        fn from_float(float: T::Float<S>) -> Self {
            Self(Register::from_words(float.to_words()))
        }

        /// The integers behind the floats.
        pub fn to_bits(self) -> Vector<T::Bits, S> {
            self.cast()
        }

        pub fn from_bits(bits: Vector<T::Bits, S>) -> Self {
            bits.cast()
        }

        /// The nearest `T` to `value`, in every lane.
        pub fn of(isa: S, value: f64) -> Self {
            Self::splat(isa, T::of(value))
        }

        /// `self * a + b`, rounded once where the CPU can.
        pub fn mul_add(self, a: Self, b: Self) -> Self {
            Self::from_float(self.float().mul_add(a.float(), b.float()))
        }

        /// `self + other`, to the bit, for a loop that also takes a maximum of each sum.
        ///
        /// AMD's cores run `add` and `max` on the same two pipes and leave the two multipliers idle, so
        /// `self * 1 + other` nearly doubles such a loop's speed. The 1 takes a register.
        pub fn add_beside_max(self, other: Self) -> Self {
            #[cfg(target_arch = "x86_64")]
            if self.isa().lanes::<u8>() >= 32 {
                let mut one = T::one().to_index();
                // SAFETY: the template is a comment. It only hides the value from the optimiser.
                unsafe {
                    std::arch::asm!("/* {0} */", inout(reg) one, options(pure, nomem, nostack, preserves_flags));
                }
                return self.mul_add(Self::splat(self.isa(), T::from_index(one)), other);
            }
            self + other
        }

        pub fn sqrt(self) -> Self {
            Self::from_float(self.float().sqrt())
        }

        pub fn abs(self) -> Self {
            Self::from_float(self.float().abs())
        }

        /// The size of `self` with the sign of `sign`.
        pub fn copysign(self, sign: Self) -> Self {
            Self::from_float(self.float().copysign(sign.float()))
        }

        /// The lanes that are neither infinite nor NaN.
        pub fn is_finite(self) -> Mask<T, S> {
            self.abs().lt(Self::splat(self.isa(), T::infinity()))
        }
    }
}

macro_rules! operator {
    ($wrapper:ident, $name:ident, $method:ident) => {
        impl<T: Lane, S: Isa> $name for $wrapper<T, S> {
            type Output = Self;

            inlined! {
                fn $method(self, other: Self) -> Self {
                    Self(self.0.$method(other.0))
                }
            }
        }
    };
}

operator!(Vector, Add, add);
operator!(Vector, Sub, sub);
operator!(Vector, Mul, mul);
operator!(Vector, BitAnd, bitand);
operator!(Vector, BitOr, bitor);
operator!(Vector, BitXor, bitxor);
operator!(Mask, BitAnd, bitand);
operator!(Mask, BitOr, bitor);

macro_rules! shift {
    ($name:ident, $method:ident) => {
        impl<T: Lane, S: Isa> $name<u32> for Vector<T, S> {
            type Output = Self;

            inlined! {
                fn $method(self, bits: u32) -> Self {
                    Self(self.0.$method(bits))
                }
            }
        }
    };
}

shift!(Shl, shl);
shift!(Shr, shr);

impl<T: Real, S: Isa> Div for Vector<T, S> {
    type Output = Self;

    inlined! {
        fn div(self, other: Self) -> Self {
            Self::from_float(self.float().div(other.float()))
        }
    }
}

impl<T: Real, S: Isa> Neg for Vector<T, S> {
    type Output = Self;

    inlined! {
        fn neg(self) -> Self {
            formula!(self.isa(), Self::from_float(self.float().neg()))
        }
    }
}

impl<T: Lane, S: Isa> Not for Mask<T, S> {
    type Output = Self;

    inlined! {
        fn not(self) -> Self {
            Self(self.0.not())
        }
    }
}

impl<T: Lane, S: Isa> Mask<T, S> {
    inlined! {
        /// False in every lane.
        pub fn none(isa: S) -> Self {
            Self(MaskRegister::from_bits(isa, 0))
        }

        /// True in the first `count` lanes.
        pub fn first(isa: S, count: usize) -> Self {
            Self(MaskRegister::from_bits(isa, (1 << count.min(MAX_LANES)) - 1))
        }

        /// `yes` in the true lanes and `no` in the others.
        pub fn select(self, yes: Vector<T, S>, no: Vector<T, S>) -> Vector<T, S> {
            Vector(Register::select(self.0, yes.0, no.0))
        }

        /// `values` in the true lanes and 0 in the others.
        pub fn keep(self, values: Vector<T, S>) -> Vector<T, S> {
            formula!(values.isa(), self.select(values, Vector::splat(values.isa(), T::default())))
        }

        pub fn any(self) -> bool {
            self.0.any()
        }

        /// The indices of the true lanes, in order.
        pub fn lanes(self) -> impl Iterator<Item = usize> {
            let mut bits = self.bits();
            std::iter::from_fn(move || {
                let lane = (bits != 0).then(|| bits.trailing_zeros() as usize);
                bits &= bits.wrapping_sub(1);
                lane
            })
        }

        /// Bit `i` is lane `i`.
        pub fn bits(self) -> u64 {
            self.0.bits()
        }
    }
}
