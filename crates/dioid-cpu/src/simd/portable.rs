//! The instruction sets that `fearless_simd` serves: SSE2, AVX2, NEON and plain code.

use fearless_simd::prelude::*;

use super::isa::{FloatRegister, Isa, MaskRegister, Register, inlined};

/// What differs among these sets and `fearless_simd` does not cover.
pub trait Portable: Simd + std::fmt::Debug {
    /// [`Isa::REGISTERS`].
    const REGISTERS: usize;

    /// [`Isa::load_words`].
    #[inline(always)]
    fn load_part(self, words: &[u32]) -> Self::u32s {
        Self::u32s::from_fn(
            self,
            #[inline(always)]
            |i| words.get(i).copied().unwrap_or(0),
        )
    }

    /// [`Isa::store_words`].
    #[inline(always)]
    fn store_part(self, vector: Self::u32s, words: &mut [u32]) {
        for (i, &word) in vector.as_slice().iter().enumerate() {
            if let Some(slot) = words.get_mut(i) {
                *slot = word;
            }
        }
    }

    /// [`Isa::transpose_square`].
    #[inline(always)]
    fn transpose_rows(self, _square: &mut [Wrapped<Self::i32s>]) -> bool {
        false
    }
}

impl<S: Portable> Isa for S {
    const REGISTERS: usize = <S as Portable>::REGISTERS;
    type F32 = Wrapped<S::f32s>;
    type F64 = Wrapped<S::f64s>;
    type I32 = Wrapped<S::i32s>;
    type I64 = Wrapped<S::i64s>;

    #[inline(always)]
    fn enter<R>(self, f: impl FnOnce() -> R) -> R {
        self.vectorize(f)
    }

    inlined! {
        load_words(self, words: &[u32]) -> Self::I32 = Wrapped(self.load_part(words).bitcast());
        store_words(self, vector: Self::I32, words: &mut [u32]) -> () = self.store_part(vector.0.bitcast(), words);
    }

    #[inline(always)]
    fn transpose_square(self, square: &mut [Self::I32]) -> bool {
        self.transpose_rows(square)
    }
}

/// A vector or a mask of `fearless_simd`.
#[derive(Clone, Copy)]
pub struct Wrapped<V>(V);

/// Applies an operator to the bits of vectors, in unsigned lanes of their own width.
macro_rules! on_bits {
    ($a:expr, $operator:tt, $b:expr) => {
        Self(if size_of::<V::Element>() == 4 {
            ($a.0.bitcast::<S::u32s>() $operator $b).bitcast()
        } else {
            ($a.0.bitcast::<S::u64s>() $operator $b).bitcast()
        })
    };
    ($a:expr, $operator:tt vector $b:expr) => {
        Self(($a.0.bitcast::<S::u32s>() $operator $b.0.bitcast::<S::u32s>()).bitcast())
    };
}

impl<S: Portable, V: SimdBase<S, ByteVector = S::u8s>> Register<V::Element, S> for Wrapped<V> {
    const LANES: usize = V::LEN;
    type Mask = Wrapped<V::Mask>;

    inlined! {
        isa(self) -> S = self.0.token();
        splat(isa: S, value: V::Element) -> Self = Self(V::splat(isa, value));
        load(isa: S, from: &[V::Element]) -> Self = Self(V::from_slice(isa, from));
        store(self, to: &mut [V::Element]) -> () = self.0.store_slice(to);
        as_slice(&self) -> &[V::Element] = self.0.as_slice();
        to_words(self) -> Wrapped<S::i32s> = Wrapped(self.0.bitcast());
        from_words(words: Wrapped<S::i32s>) -> Self = Self(words.0.bitcast());

        add(self, other: Self) -> Self = Self(self.0 + other.0);
        sub(self, other: Self) -> Self = Self(self.0 - other.0);
        mul(self, other: Self) -> Self = Self(self.0 * other.0);
        max(self, other: Self) -> Self = Self(self.0.max(other.0));
        min(self, other: Self) -> Self = Self(self.0.min(other.0));
        bitand(self, other: Self) -> Self = on_bits!(self, & vector other);
        bitor(self, other: Self) -> Self = on_bits!(self, | vector other);
        bitxor(self, other: Self) -> Self = on_bits!(self, ^ vector other);
        shl(self, bits: u32) -> Self = on_bits!(self, <<, bits);
        shr(self, bits: u32) -> Self = on_bits!(self, >>, bits);

        reduce_sum(self) -> V::Element = self.0.reduce_sum();
        reduce_max(self) -> V::Element = self.0.reduce_max();
        reduce_min(self) -> V::Element = self.0.reduce_min();
        interleave(self, other: Self) -> (Self, Self) = both(self.0.interleave(other.0));
        deinterleave(self, other: Self) -> (Self, Self) = both(self.0.deinterleave(other.0));

        eq(self, other: Self) -> Self::Mask = Wrapped(self.0.simd_eq(other.0));
        lt(self, other: Self) -> Self::Mask = Wrapped(self.0.simd_lt(other.0));
        le(self, other: Self) -> Self::Mask = Wrapped(self.0.simd_le(other.0));
        select(mask: Self::Mask, yes: Self, no: Self) -> Self = Self(mask.0.select(yes.0, no.0));
    }
}

#[inline(always)]
fn both<V>((first, second): (V, V)) -> (Wrapped<V>, Wrapped<V>) {
    (Wrapped(first), Wrapped(second))
}

impl<S: Portable, V: SimdFloat<S, ByteVector = S::u8s>> FloatRegister<V::Element, S>
    for Wrapped<V>
{
    inlined! {
        mul_add(self, a: Self, b: Self) -> Self = Self(self.0.mul_add(a.0, b.0));
        div(self, other: Self) -> Self = Self(self.0 / other.0);
        neg(self) -> Self = Self(-self.0);
        sqrt(self) -> Self = Self(self.0.sqrt());
        abs(self) -> Self = Self(self.0.abs());
        copysign(self, sign: Self) -> Self = Self(self.0.copysign(sign.0));
    }
}

impl<S: Portable, M: SimdMask<S>> MaskRegister<S> for Wrapped<M> {
    inlined! {
        from_bits(isa: S, bits: u64) -> Self = Self(M::from_bitmask(isa, bits));
        bits(self) -> u64 = self.0.to_bitmask();
        any(self) -> bool = self.0.any_true();
        bitand(self, other: Self) -> Self = Self(self.0 & other.0);
        bitor(self, other: Self) -> Self = Self(self.0 | other.0);
        not(self) -> Self = Self(!self.0);
    }
}

pub use arch::{Baseline, baseline};

#[cfg(target_arch = "x86_64")]
mod arch {
    use std::arch::x86_64::*;

    use fearless_simd::prelude::*;
    use fearless_simd::x86::Avx2;

    use super::{Portable, Wrapped};

    pub type Baseline = fearless_simd::x86::Sse2;

    pub fn baseline(level: fearless_simd::Level) -> Option<Baseline> {
        level.as_sse2()
    }

    impl Portable for Baseline {
        const REGISTERS: usize = 16;
    }

    #[inline(always)]
    fn first_of_8(isa: Avx2, len: usize) -> __m256i {
        let lanes = fearless_simd::i32x8::simd_from(isa, [0, 1, 2, 3, 4, 5, 6, 7]);
        lanes.simd_lt(len.min(8) as i32).to_vector().into()
    }

    impl Portable for Avx2 {
        const REGISTERS: usize = 16;

        #[inline(always)]
        fn load_part(self, words: &[u32]) -> Self::u32s {
            let mask = first_of_8(self, words.len());
            // SAFETY: `self` proves AVX2, and the mask covers only lanes inside `words`.
            unsafe { _mm256_maskload_epi32(words.as_ptr().cast(), mask) }.simd_into(self)
        }

        #[inline(always)]
        fn store_part(self, vector: Self::u32s, words: &mut [u32]) {
            // AMD runs a masked store from microcode, at several times the cost of these branches.
            let (whole, mut rest): (__m256i, _) = (vector.into(), words);
            // SAFETY: `self` proves AVX2, and each store covers just the chunk that was split off.
            unsafe {
                let mut part = _mm256_castsi256_si128(whole);
                if let Some(four) = rest.split_off_mut(..4) {
                    _mm_storeu_si128(four.as_mut_ptr().cast(), part);
                    part = _mm256_extracti128_si256::<1>(whole);
                }
                if let Some(two) = rest.split_off_mut(..2) {
                    _mm_storel_epi64(two.as_mut_ptr().cast(), part);
                    part = _mm_unpackhi_epi64(part, part);
                }
                if let Some(last) = rest.first_mut() {
                    *last = _mm_cvtsi128_si32(part) as u32;
                }
            }
        }

        /// A perfect shuffle crosses the registers' halves, which doubles its cost. So each quarter of
        /// the square is transposed where it lies, and two of them then change places.
        #[inline(always)]
        fn transpose_rows(self, square: &mut [Wrapped<Self::i32s>]) -> bool {
            let half = square.len() / 2;
            let mut rows: [__m256i; 8] = [square[0].0.into(); 8];
            for i in 0..square.len() {
                rows[i] = square[i].0.into();
            }
            // SAFETY: `self` proves AVX2, and nothing here touches memory.
            unsafe {
                for _ in 0..half.ilog2() {
                    let before = rows;
                    for pair in 0..half {
                        let first = pair / (half / 2) * half + pair % (half / 2);
                        let (a, b) = (before[first], before[first + half / 2]);
                        (rows[2 * pair], rows[2 * pair + 1]) = match half {
                            4 => (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b)),
                            _ => (_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b)),
                        };
                    }
                }
                for i in 0..half {
                    let (a, b) = (rows[i], rows[half + i]);
                    square[i].0 = _mm256_permute2x128_si256::<0x20>(a, b).simd_into(self);
                    square[half + i].0 = _mm256_permute2x128_si256::<0x31>(a, b).simd_into(self);
                }
            }
            true
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    pub type Baseline = fearless_simd::aarch64::Neon;

    pub fn baseline(level: fearless_simd::Level) -> Option<Baseline> {
        level.as_neon()
    }

    impl super::Portable for Baseline {
        const REGISTERS: usize = 32;
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod arch {
    pub type Baseline = fearless_simd::Fallback;

    pub fn baseline(_: fearless_simd::Level) -> Option<Baseline> {
        Some(Baseline::new())
    }

    impl super::Portable for Baseline {
        const REGISTERS: usize = 16;
    }
}
