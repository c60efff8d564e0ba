//! AVX-512 as Skylake has it.
//!
//! `fearless_simd` starts at Ice Lake, which would leave Skylake and Cascade Lake servers at half their
//! speed, and no kernel needs the later extensions.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::isa::{FloatRegister, Isa, MaskRegister, Register, inlined};

/// Proof that the CPU has AVX-512 F, BW, CD, DQ and VL.
#[derive(Clone, Copy, Debug)]
pub struct Avx512(());

macro_rules! features {
    ($($feature:tt),+) => {
        impl Avx512 {
            pub(super) fn detect() -> Option<Self> {
                ($(is_x86_feature_detected!($feature))&&+).then_some(Self(()))
            }
        }

        #[inline]
        $(#[target_feature(enable = $feature)])+
        fn with_features<R>(f: impl FnOnce() -> R) -> R {
            f()
        }
    };
}

features!(
    "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl", "bmi1", "bmi2", "lzcnt", "popcnt"
);

/// Evaluates intrinsics that touch no memory, in a method that was given an `Avx512` or a `Zmm`.
macro_rules! proved {
    ($intrinsics:expr) => {
        // SAFETY: the method's argument proves that the CPU has the instructions.
        unsafe { $intrinsics }
    };
}

impl Isa for Avx512 {
    const REGISTERS: usize = 32;
    type F32 = Zmm<__m512>;
    type F64 = Zmm<__m512d>;
    type I32 = Zmm<__m512i>;
    type I64 = Zmm<__m512i>;

    #[inline(always)]
    fn enter<R>(self, f: impl FnOnce() -> R) -> R {
        // SAFETY: `detect`, which made `self`, found the features that this function enables.
        unsafe { with_features(f) }
    }

    #[inline(always)]
    fn load_words(self, words: &[u32]) -> Self::I32 {
        // SAFETY: `self` proves AVX-512F, and the mask covers only lanes inside `words`.
        Zmm(unsafe { _mm512_maskz_loadu_epi32(first(words.len()), words.as_ptr().cast()) })
    }

    #[inline(always)]
    fn store_words(self, vector: Self::I32, words: &mut [u32]) {
        // SAFETY: `self` proves AVX-512F, and the mask covers only lanes inside `words`.
        unsafe { _mm512_mask_storeu_epi32(words.as_mut_ptr().cast(), first(words.len()), vector.0) }
    }

    /// On Zen 5, a perfect shuffle costs twice as much as one that stays within a register's quarters or
    /// moves them whole. So each sixteenth of the square is transposed where it lies, and then they change places.
    #[inline(always)]
    fn transpose_square(self, square: &mut [Self::I32]) -> bool {
        let (side, mut rows) = (square.len() / 4, [square[0].0; 16]);
        for i in 0..square.len() {
            rows[i] = square[i].0;
        }
        for _ in 0..side.ilog2() {
            let before = rows;
            for pair in 0..2 * side {
                let first = pair / (side / 2) * side + pair % (side / 2);
                let (a, b) = (before[first], before[first + side / 2]);
                (rows[2 * pair], rows[2 * pair + 1]) = proved!(match side {
                    4 => (_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b)),
                    _ => (_mm512_unpacklo_epi64(a, b), _mm512_unpackhi_epi64(a, b)),
                });
            }
        }
        for _ in 0..2 {
            let before = rows;
            for i in 0..2 * side {
                let (a, b) = (before[i + i / side * side], before[i + i / side * side + side]);
                rows[i] = proved!(_mm512_shuffle_i32x4::<0b10_00_10_00>(a, b));
                rows[2 * side + i] = proved!(_mm512_shuffle_i32x4::<0b11_01_11_01>(a, b));
            }
        }
        for i in 0..square.len() {
            square[i].0 = rows[i];
        }
        true
    }
}

#[inline(always)]
fn first(lanes: usize) -> __mmask16 {
    ((1u32 << lanes.min(16)) - 1) as u16
}

/// A register. Each is made from an [`Avx512`] or from another register.
#[derive(Clone, Copy)]
pub struct Zmm<R>(R);

/// The indices, into two registers side by side, of a result's `N` lanes.
macro_rules! indices {
    ($index:ty, $lanes:literal, |$lane:ident| $from:expr) => {
        const {
            let (mut indices, mut $lane) = ([0; $lanes], 0);
            while $lane < $lanes {
                indices[$lane] = $from as $index;
                $lane += 1;
            }
            transmute::<[$index; $lanes], __m512i>(indices)
        }
    };
}

macro_rules! register {
    (
        [$t:ty; $lanes:literal] in $raw:ty, masked by $mask:ty, indexed by $index:ty;
        $splat:ident $add:ident $sub:ident $mul:ident $max:ident $min:ident $shl:ident $shr:ident
        $sum:ident $largest:ident $smallest:ident $permute:ident $blend:ident
        $compare:ident($eq:ident, $lt:ident, $le:ident)
    ) => {
        #[allow(clippy::useless_transmute, reason = "it is useless for the integers alone")]
        impl Register<$t, Avx512> for Zmm<$raw> {
            const LANES: usize = $lanes;
            type Mask = $mask;

            #[inline(always)]
            fn load(_: Avx512, from: &[$t]) -> Self {
                // SAFETY: the slice was just cut to the register's size, and any bits are a register.
                Self(unsafe { from[..$lanes].as_ptr().cast::<$raw>().read_unaligned() })
            }

            #[inline(always)]
            fn store(self, to: &mut [$t]) {
                // SAFETY: the slice was just cut to the register's size, and any bits are numbers.
                unsafe { to[..$lanes].as_mut_ptr().cast::<$raw>().write_unaligned(self.0) }
            }

            #[inline(always)]
            fn as_slice(&self) -> &[$t] {
                // SAFETY: the register is that many numbers, and is aligned more strictly than they are.
                unsafe { std::slice::from_raw_parts((&raw const self.0).cast(), $lanes) }
            }

            #[inline(always)]
            fn to_words(self) -> Zmm<__m512i> {
                // SAFETY: all registers have one size, and any bits are valid in each.
                Zmm(unsafe { transmute::<$raw, __m512i>(self.0) })
            }

            #[inline(always)]
            fn from_words(words: Zmm<__m512i>) -> Self {
                // SAFETY: likewise.
                Self(unsafe { transmute::<__m512i, $raw>(words.0) })
            }

            inlined! {
                isa(self) -> Avx512 = Avx512(());
                splat(_: Avx512, value: $t) -> Self = Self(proved!($splat(value)));

                add(self, other: Self) -> Self = Self(proved!($add(self.0, other.0)));
                sub(self, other: Self) -> Self = Self(proved!($sub(self.0, other.0)));
                mul(self, other: Self) -> Self = Self(proved!($mul(self.0, other.0)));
                max(self, other: Self) -> Self = Self(proved!($max(self.0, other.0)));
                min(self, other: Self) -> Self = Self(proved!($min(self.0, other.0)));
                bitand(self, other: Self) -> Self = on_words!($t, _mm512_and_si512(self, other));
                bitor(self, other: Self) -> Self = on_words!($t, _mm512_or_si512(self, other));
                bitxor(self, other: Self) -> Self = on_words!($t, _mm512_xor_si512(self, other));
                shl(self, bits: u32) -> Self = on_words!($t, $shl(self; _mm_cvtsi32_si128(bits as i32)));
                shr(self, bits: u32) -> Self = on_words!($t, $shr(self; _mm_cvtsi32_si128(bits as i32)));

                reduce_sum(self) -> $t = proved!($sum(self.0));
                reduce_max(self) -> $t = proved!($largest(self.0));
                reduce_min(self) -> $t = proved!($smallest(self.0));
                interleave(self, other: Self) -> (Self, Self) = proved!((
                    Self($permute(self.0, indices!($index, $lanes, |i| i / 2 + i % 2 * $lanes), other.0)),
                    Self($permute(self.0, indices!($index, $lanes, |i| (i + $lanes) / 2 + i % 2 * $lanes), other.0)),
                ));
                deinterleave(self, other: Self) -> (Self, Self) = proved!((
                    Self($permute(self.0, indices!($index, $lanes, |i| 2 * i), other.0)),
                    Self($permute(self.0, indices!($index, $lanes, |i| 2 * i + 1), other.0)),
                ));

                eq(self, other: Self) -> $mask = proved!($compare::<$eq>(self.0, other.0));
                lt(self, other: Self) -> $mask = proved!($compare::<$lt>(self.0, other.0));
                le(self, other: Self) -> $mask = proved!($compare::<$le>(self.0, other.0));
                select(mask: $mask, yes: Self, no: Self) -> Self = Self(proved!($blend(mask, no.0, yes.0)));
            }
        }
    };
}

/// Calls an integer intrinsic on registers of `$t`.
macro_rules! on_words {
    ($t:ty, $intrinsic:ident($($register:expr),+ $(; $other:expr)?)) => {
        Register::<$t, Avx512>::from_words(Zmm(proved!($intrinsic(
            $(Register::<$t, Avx512>::to_words($register).0),+ $(, $other)?
        ))))
    };
}

register! {
    [f32; 16] in __m512, masked by __mmask16, indexed by i32;
    _mm512_set1_ps _mm512_add_ps _mm512_sub_ps _mm512_mul_ps _mm512_max_ps _mm512_min_ps
    _mm512_sll_epi32 _mm512_srl_epi32 _mm512_reduce_add_ps _mm512_reduce_max_ps _mm512_reduce_min_ps
    _mm512_permutex2var_ps _mm512_mask_blend_ps _mm512_cmp_ps_mask(_CMP_EQ_OQ, _CMP_LT_OQ, _CMP_LE_OQ)
}
register! {
    [f64; 8] in __m512d, masked by __mmask8, indexed by i64;
    _mm512_set1_pd _mm512_add_pd _mm512_sub_pd _mm512_mul_pd _mm512_max_pd _mm512_min_pd
    _mm512_sll_epi64 _mm512_srl_epi64 _mm512_reduce_add_pd _mm512_reduce_max_pd _mm512_reduce_min_pd
    _mm512_permutex2var_pd _mm512_mask_blend_pd _mm512_cmp_pd_mask(_CMP_EQ_OQ, _CMP_LT_OQ, _CMP_LE_OQ)
}
register! {
    [i32; 16] in __m512i, masked by __mmask16, indexed by i32;
    _mm512_set1_epi32 _mm512_add_epi32 _mm512_sub_epi32 _mm512_mullo_epi32 _mm512_max_epi32
    _mm512_min_epi32 _mm512_sll_epi32 _mm512_srl_epi32 _mm512_reduce_add_epi32 _mm512_reduce_max_epi32
    _mm512_reduce_min_epi32 _mm512_permutex2var_epi32 _mm512_mask_blend_epi32
    _mm512_cmp_epi32_mask(_MM_CMPINT_EQ, _MM_CMPINT_LT, _MM_CMPINT_LE)
}
register! {
    [i64; 8] in __m512i, masked by __mmask8, indexed by i64;
    _mm512_set1_epi64 _mm512_add_epi64 _mm512_sub_epi64 _mm512_mullo_epi64 _mm512_max_epi64
    _mm512_min_epi64 _mm512_sll_epi64 _mm512_srl_epi64 _mm512_reduce_add_epi64 _mm512_reduce_max_epi64
    _mm512_reduce_min_epi64 _mm512_permutex2var_epi64 _mm512_mask_blend_epi64
    _mm512_cmp_epi64_mask(_MM_CMPINT_EQ, _MM_CMPINT_LT, _MM_CMPINT_LE)
}

macro_rules! float_register {
    ($t:ty, $raw:ty, $mul_add:ident $div:ident $sqrt:ident $abs:ident) => {
        impl FloatRegister<$t, Avx512> for Zmm<$raw> {
            inlined! {
                mul_add(self, a: Self, b: Self) -> Self = Self(proved!($mul_add(self.0, a.0, b.0)));
                div(self, other: Self) -> Self = Self(proved!($div(self.0, other.0)));
                neg(self) -> Self = self.bitxor(Self::splat(self.isa(), -0.0));
                sqrt(self) -> Self = Self(proved!($sqrt(self.0)));
                abs(self) -> Self = Self(proved!($abs(self.0)));
                copysign(self, sign: Self) -> Self = self.abs().bitor(sign.bitand(Self::splat(self.isa(), -0.0)));
            }
        }
    };
}

float_register!(f32, __m512, _mm512_fmadd_ps _mm512_div_ps _mm512_sqrt_ps _mm512_abs_ps);
float_register!(f64, __m512d, _mm512_fmadd_pd _mm512_div_pd _mm512_sqrt_pd _mm512_abs_pd);

macro_rules! mask_register {
    ($($mask:ty),+) => {$(
        impl MaskRegister<Avx512> for $mask {
            inlined! {
                from_bits(_: Avx512, bits: u64) -> Self = bits as $mask;
                bits(self) -> u64 = self.into();
                any(self) -> bool = self != 0;
                bitand(self, other: Self) -> Self = self & other;
                bitor(self, other: Self) -> Self = self | other;
                not(self) -> Self = !self;
            }
        }
    )+};
}

mask_register!(__mmask8, __mmask16);
