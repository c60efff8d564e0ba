//! What differs among instruction sets and `fearless_simd` does not cover.

use fearless_simd::prelude::*;

/// An instruction set. A value proves that the CPU has it.
pub trait Isa: Simd {
    /// The number of vector registers.
    const REGISTERS: usize;

    /// The number of `T` in a vector.
    #[inline(always)]
    fn lanes<T>(self) -> usize {
        Self::u8s::LEN / size_of::<T>()
    }

    /// Runs `f` with this set's target features enabled.
    #[inline(always)]
    fn enter<R>(self, f: impl FnOnce() -> R) -> R {
        self.vectorize(f)
    }

    /// Loads fewer words than a vector holds, and zeros after them.
    #[inline(always)]
    fn load_words(self, words: &[u32]) -> Self::u32s {
        Self::u32s::from_fn(
            self,
            #[inline(always)]
            |i| words.get(i).copied().unwrap_or(0),
        )
    }

    /// Stores fewer words than a vector holds.
    #[inline(always)]
    fn store_words(self, vector: Self::u32s, words: &mut [u32]) {
        for (i, &word) in vector.as_slice().iter().enumerate() {
            if let Some(slot) = words.get_mut(i) {
                *slot = word;
            }
        }
    }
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

pub use arch::{Baseline, baseline};

#[cfg(target_arch = "x86_64")]
mod arch {
    use std::arch::x86_64::*;

    use fearless_simd::prelude::*;
    use fearless_simd::x86::{Avx2, Avx512};

    use super::Isa;

    pub type Baseline = fearless_simd::x86::Sse2;

    pub fn baseline(level: fearless_simd::Level) -> Option<Baseline> {
        level.as_sse2()
    }

    impl Isa for Baseline {
        const REGISTERS: usize = 16;
    }

    #[inline(always)]
    fn first_of_8(isa: Avx2, len: usize) -> __m256i {
        let lanes = fearless_simd::i32x8::simd_from(isa, [0, 1, 2, 3, 4, 5, 6, 7]);
        lanes.simd_lt(len.min(8) as i32).to_vector().into()
    }

    impl Isa for Avx2 {
        const REGISTERS: usize = 16;

        #[inline(always)]
        fn load_words(self, words: &[u32]) -> Self::u32s {
            let mask = first_of_8(self, words.len());
            // SAFETY: `self` proves AVX2, and the mask covers only lanes inside `words`.
            unsafe { _mm256_maskload_epi32(words.as_ptr().cast(), mask) }.simd_into(self)
        }

        #[inline(always)]
        fn store_words(self, vector: Self::u32s, words: &mut [u32]) {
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
    }

    #[inline(always)]
    fn first_of_16(len: usize) -> u16 {
        ((1u32 << len.min(16)) - 1) as u16
    }

    impl Isa for Avx512 {
        const REGISTERS: usize = 32;

        #[inline(always)]
        fn load_words(self, words: &[u32]) -> Self::u32s {
            let mask = first_of_16(words.len());
            // SAFETY: `self` proves AVX-512F, and the mask covers only lanes inside `words`.
            unsafe { _mm512_maskz_loadu_epi32(mask, words.as_ptr().cast()) }.simd_into(self)
        }

        #[inline(always)]
        fn store_words(self, vector: Self::u32s, words: &mut [u32]) {
            let mask = first_of_16(words.len());
            // SAFETY: `self` proves AVX-512F, and the mask covers only lanes inside `words`.
            unsafe { _mm512_mask_storeu_epi32(words.as_mut_ptr().cast(), mask, vector.into()) }
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    pub type Baseline = fearless_simd::aarch64::Neon;

    pub fn baseline(level: fearless_simd::Level) -> Option<Baseline> {
        level.as_neon()
    }

    impl super::Isa for Baseline {
        const REGISTERS: usize = 32;
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod arch {
    pub type Baseline = fearless_simd::Fallback;

    pub fn baseline(_: fearless_simd::Level) -> Option<Baseline> {
        Some(Baseline::new())
    }

    impl super::Isa for Baseline {
        const REGISTERS: usize = 16;
    }
}
