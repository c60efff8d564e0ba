//! The two inner operations of a product.

use crate::simd::{Isa, Lane, Mask, Real, Vector};

/// A semiring on vectors. Implementations mark each method `#[inline(always)]`.
pub trait Algebra<T: Lane>: Sync {
    /// Whether `a ⊗ b = b ⊗ a`, which lets the driver transpose a product.
    const COMMUTES: bool = true;

    /// Whether `mul_add` is one instruction. Such an algebra gets every shape of tile, while any other
    /// gets a few, which leave registers to spare.
    const FUSED: bool = false;

    /// The sum of no terms.
    fn zero(&self) -> T;

    /// `sum ⊕ term`.
    fn add<S: Isa>(&self, sum: Vector<T, S>, term: Vector<T, S>) -> Vector<T, S>;

    /// `a ⊗ b`.
    fn mul<S: Isa>(&self, a: Vector<T, S>, b: Vector<T, S>) -> Vector<T, S>;

    /// `sum ⊕ a ⊗ b`.
    #[inline(always)]
    fn mul_add<S: Isa>(&self, sum: Vector<T, S>, a: Vector<T, S>, b: Vector<T, S>) -> Vector<T, S> {
        self.add(sum, self.mul(a, b))
    }

    /// ⊕ over the lanes of a sum.
    fn total<S: Isa>(&self, sum: Vector<T, S>) -> T;
}

/// An algebra whose ⊕ picks one of its operands, so that a sum has a winner.
pub trait Selective<T: Lane>: Algebra<T> {
    /// Where `term` is strictly better than `sum`.
    fn beats<S: Isa>(&self, term: Vector<T, S>, sum: Vector<T, S>) -> Mask<T, S>;
}

/// `+` and `×`.
#[derive(Clone, Copy, Debug)]
pub struct Arithmetic;

impl<T: Real> Algebra<T> for Arithmetic {
    const FUSED: bool = true;

    #[inline(always)]
    fn zero(&self) -> T {
        T::zero()
    }

    #[inline(always)]
    fn add<S: Isa>(&self, sum: Vector<T, S>, term: Vector<T, S>) -> Vector<T, S> {
        sum + term
    }

    #[inline(always)]
    fn mul<S: Isa>(&self, a: Vector<T, S>, b: Vector<T, S>) -> Vector<T, S> {
        a * b
    }

    #[inline(always)]
    fn mul_add<S: Isa>(&self, sum: Vector<T, S>, a: Vector<T, S>, b: Vector<T, S>) -> Vector<T, S> {
        a.mul_add(b, sum)
    }

    #[inline(always)]
    fn total<S: Isa>(&self, sum: Vector<T, S>) -> T {
        sum.reduce_sum()
    }
}

macro_rules! selective {
    ($doc:literal, $name:ident, $zero:ident, $add:ident, $total:ident, $beats:ident, $mul:path) => {
        #[doc = $doc]
        ///
        /// A NaN term is dropped. That makes the zero absorb an infinite factor at no cost; callers
        /// look for NaN operands themselves.
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        impl<T: Real> Algebra<T> for $name {
            #[inline(always)]
            fn zero(&self) -> T {
                T::$zero()
            }

            #[inline(always)]
            fn add<S: Isa>(&self, sum: Vector<T, S>, term: Vector<T, S>) -> Vector<T, S> {
                sum.$add(term)
            }

            #[inline(always)]
            fn mul<S: Isa>(&self, a: Vector<T, S>, b: Vector<T, S>) -> Vector<T, S> {
                $mul(a, b)
            }

            #[inline(always)]
            fn total<S: Isa>(&self, sum: Vector<T, S>) -> T {
                sum.$total()
            }
        }

        impl<T: Real> Selective<T> for $name {
            #[inline(always)]
            fn beats<S: Isa>(&self, term: Vector<T, S>, sum: Vector<T, S>) -> Mask<T, S> {
                term.$beats(sum)
            }
        }
    };
}

selective!("`max` and `+`.", MaxPlus, neg_infinity, max, reduce_max, gt, Vector::add_beside_max);
selective!("`min` and `+`.", MinPlus, infinity, min, reduce_min, lt, Vector::add_beside_max);
selective!("`max` and `×`.", MaxTimes, zero, max, reduce_max, gt, std::ops::Mul::mul);
selective!("`max` and `min`.", MaxMin, neg_infinity, max, reduce_max, gt, Vector::min);
