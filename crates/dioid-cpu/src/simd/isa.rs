//! What an instruction set provides. [`Vector`](super::Vector) documents each operation.

use std::fmt::Debug;

/// An instruction set. A value proves that the CPU has it.
pub trait Isa: Copy + Debug + Send + Sync + 'static {
    /// The number of vector registers.
    const REGISTERS: usize;

    type F32: FloatRegister<f32, Self>;
    type F64: FloatRegister<f64, Self>;
    type I32: Register<i32, Self>;
    type I64: Register<i64, Self>;

    /// The number of `T` in a vector.
    #[inline(always)]
    fn lanes<T>(self) -> usize {
        Self::I32::LANES * 4 / size_of::<T>()
    }

    /// Runs `f` with this set's target features enabled.
    fn enter<R>(self, f: impl FnOnce() -> R) -> R;

    /// Loads fewer words than a vector holds, and zeros after them.
    fn load_words(self, words: &[u32]) -> Self::I32;

    /// Stores fewer words than a vector holds.
    fn store_words(self, vector: Self::I32, words: &mut [u32]);

    /// Transposes a square of 32-bit or 64-bit lanes, if this set has a quicker way than perfect shuffles.
    #[inline(always)]
    fn transpose_square(self, _square: &mut [Self::I32]) -> bool {
        false
    }
}

/// A vector register. Like an [`Isa`], a value proves that the CPU has it.
pub trait Register<T, S: Isa>: Copy + Send + Sync {
    const LANES: usize;
    type Mask: MaskRegister<S>;

    fn isa(self) -> S;
    fn splat(isa: S, value: T) -> Self;
    /// `from` has `LANES` values.
    fn load(isa: S, from: &[T]) -> Self;
    /// `to` has `LANES` values.
    fn store(self, to: &mut [T]);
    fn as_slice(&self) -> &[T];
    fn to_words(self) -> S::I32;
    fn from_words(words: S::I32) -> Self;

    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    /// On x86, `other` if either is NaN. Elsewhere that is unspecified.
    fn max(self, other: Self) -> Self;
    /// Likewise.
    fn min(self, other: Self) -> Self;
    fn bitand(self, other: Self) -> Self;
    fn bitor(self, other: Self) -> Self;
    fn bitxor(self, other: Self) -> Self;
    fn shl(self, bits: u32) -> Self;
    fn shr(self, bits: u32) -> Self;

    fn reduce_sum(self) -> T;
    fn reduce_max(self) -> T;
    fn reduce_min(self) -> T;
    fn interleave(self, other: Self) -> (Self, Self);
    fn deinterleave(self, other: Self) -> (Self, Self);

    fn eq(self, other: Self) -> Self::Mask;
    fn lt(self, other: Self) -> Self::Mask;
    fn le(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;
}

/// A register of floats.
pub trait FloatRegister<T, S: Isa>: Register<T, S> {
    fn mul_add(self, a: Self, b: Self) -> Self;
    fn div(self, other: Self) -> Self;
    fn neg(self) -> Self;
    fn sqrt(self) -> Self;
    fn abs(self) -> Self;
    fn copysign(self, sign: Self) -> Self;
}

/// A truth value for each lane of a register.
pub trait MaskRegister<S>: Copy + Send + Sync {
    /// Bits beyond the lanes are ignored.
    fn from_bits(isa: S, bits: u64) -> Self;
    fn bits(self) -> u64;
    fn any(self) -> bool;
    fn bitand(self, other: Self) -> Self;
    fn bitor(self, other: Self) -> Self;
    fn not(self) -> Self;
}

/// Marks functions of a few instructions. Each is an ordinary item, or `name(arguments) -> Type = expression;`.
///
/// Inlining them is left to the optimiser, which then strips their layers of wrappers once, and not at each
/// use. One that is too long to be inlined on a rare path must be a [`formula!`].
macro_rules! inlined {
    ($($name:ident($($arguments:tt)*) -> $output:ty = $body:expr;)+) => {
        $crate::simd::isa::inlined!($(fn $name($($arguments)*) -> $output { $body })+);
    };
    ($($function:item)+) => {$(
        #[inline]
        $function
    )+};
}
pub(super) use inlined;

/// A longer formula as a function of its own, with the target features. The optimiser reduces it to its
/// instructions once and inlines those. Where it does not, as on a rare path, the formula still runs at full speed.
macro_rules! formula {
    ($isa:expr, $body:expr) => {
        $crate::simd::Isa::enter(
            $isa,
            #[inline(always)]
            move || $body,
        )
    };
}
pub(super) use formula;

/// `address`, which the optimiser then cannot relate to any other.
///
/// A tile's rows lie evenly apart. Knowing that, the compiler steps from one to the next in every term,
/// by a chain of additions that crowds the multiply-adds out of a narrow core's front end.
#[inline(always)]
#[allow(clippy::pointers_in_nomem_asm_block, reason = "the assembly is a comment")]
pub fn opaque<T>(mut address: *const T) -> *const T {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: the template is a comment, so the pointer comes out as it went in.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) address, options(pure, nomem, nostack, preserves_flags));
    }
    let _ = &mut address;
    address
}

/// As [`prefetch`], into L2, for a line that is not needed soon.
#[inline(always)]
pub fn prefetch_far<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    let _ = address;
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    let _ = address;
}
