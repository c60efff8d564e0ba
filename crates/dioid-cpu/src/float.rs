//! Stored floating-point types, and the types that they are computed in.

use bytemuck::Pod;

use crate::matrix::{MatMut, MatRef};
use crate::simd::Real;

/// f32 or f64, computed as they are, or f16 or bf16, computed in f32.
pub trait Float: Pod + Default + Send + Sync {
    /// The type of all arithmetic.
    type Wide: Real + Float<Wide = Self::Wide>;

    /// The value, exactly.
    fn widen(self) -> Self::Wide;

    /// The nearest value, ties to even.
    fn narrow(value: Self::Wide) -> Self;

    /// Widens `from` into `to`, which is as long.
    fn widen_slice(from: &[Self], to: &mut [Self::Wide]);

    /// Rounds `from` into `to`, which is as long.
    fn narrow_slice(from: &[Self::Wide], to: &mut [Self]);

    /// The same matrix, if this type is its own wide type.
    #[inline(always)]
    fn as_wide(_: MatRef<'_, Self>) -> Option<MatRef<'_, Self::Wide>> {
        None
    }

    /// The same matrix, if this type is its own wide type.
    #[inline(always)]
    fn as_wide_mut(matrix: MatMut<'_, Self>) -> Result<MatMut<'_, Self::Wide>, MatMut<'_, Self>> {
        Err(matrix)
    }

    /// The same slice, if this type is its own wide type.
    #[inline(always)]
    fn as_wide_slice(values: &[Self]) -> Option<&[Self::Wide]> {
        (size_of::<Self>() == size_of::<Self::Wide>()).then(|| bytemuck::cast_slice(values))
    }

    /// The same slice, if this type is its own wide type.
    #[inline(always)]
    fn as_wide_slice_mut(values: &mut [Self]) -> Option<&mut [Self::Wide]> {
        (size_of::<Self>() == size_of::<Self::Wide>()).then(|| bytemuck::cast_slice_mut(values))
    }
}

macro_rules! wide {
    ($t:ty) => {
        impl Float for $t {
            type Wide = Self;

            #[inline(always)]
            fn widen(self) -> Self {
                self
            }

            #[inline(always)]
            fn narrow(value: Self) -> Self {
                value
            }

            #[inline]
            fn widen_slice(from: &[Self], to: &mut [Self]) {
                to.copy_from_slice(from);
            }

            #[inline]
            fn narrow_slice(from: &[Self], to: &mut [Self]) {
                to.copy_from_slice(from);
            }

            #[inline(always)]
            fn as_wide(matrix: MatRef<'_, Self>) -> Option<MatRef<'_, Self>> {
                Some(matrix)
            }

            #[inline(always)]
            fn as_wide_mut(matrix: MatMut<'_, Self>) -> Result<MatMut<'_, Self>, MatMut<'_, Self>> {
                Ok(matrix)
            }
        }
    };
}

wide!(f32);
wide!(f64);

#[cfg(feature = "f16")]
mod sixteen {
    use half::slice::HalfFloatSliceExt;
    use half::{bf16, f16};

    use super::Float;
    use crate::dispatch;
    use crate::simd::Level;

    macro_rules! narrow {
        ($t:ty, $widen_slice:expr, $narrow_slice:expr) => {
            impl Float for $t {
                type Wide = f32;

                #[inline(always)]
                fn widen(self) -> f32 {
                    self.to_f32()
                }

                #[inline(always)]
                fn narrow(value: f32) -> Self {
                    Self::from_f32(value)
                }

                fn widen_slice(from: &[Self], to: &mut [f32]) {
                    $widen_slice(from, to)
                }

                fn narrow_slice(from: &[f32], to: &mut [Self]) {
                    $narrow_slice(to, from)
                }
            }
        };
    }

    narrow!(f16, <[f16]>::convert_to_f32_slice, <[f16]>::convert_from_f32_slice);
    narrow!(bf16, widen_bf16, narrow_bf16);

    // `half` converts bf16 one value at a time, with branches; these two loops vectorise.

    fn widen_bf16(from: &[bf16], to: &mut [f32]) {
        dispatch!(Level::current(), |_isa| {
            for (wide, value) in to.iter_mut().zip(from) {
                *wide = f32::from_bits(u32::from(value.to_bits()) << 16);
            }
        });
    }

    fn narrow_bf16(to: &mut [bf16], from: &[f32]) {
        dispatch!(Level::current(), |_isa| {
            for (narrow, value) in to.iter_mut().zip(from) {
                let bits = value.to_bits();
                let rounded = bits.wrapping_add(0x7fff + ((bits >> 16) & 1));
                let bits = if value.is_nan() { bits | 0x40_0000 } else { rounded };
                *narrow = bf16::from_bits((bits >> 16) as u16);
            }
        });
    }
}
