//! Rounding a 16-bit parameter so that small updates add up.
//!
//! Rounding to nearest loses every update below half a unit in the last place. Here a value that lies
//! a share `s` of the way from one 16-bit number to the next goes to the next in a share `s` of the
//! steps: it does if `s + phase ≥ 1`, where `phase` is the fractional part of
//!
//! ```text
//! step · φ + index · √2 + leaf · √3
//! ```
//!
//! Multiples of the golden ratio `φ` fill the unit interval more evenly than random draws do. So even
//! a single weight under a steady update stays within a few units of its exact course, where random
//! rounding would stray by the square root of the steps.
//!
//! A compensation term or an f32 copy would be closer still, but is state: it would add to the memory
//! that 16-bit weights are chosen to save, and to what a checkpoint must hold.

use dioid_cpu::dispatch;
use dioid_cpu::simd::{Level, Real};
use dioid_tensor::DType;

/// The fractional parts of `φ`, `√2` and `√3`, in units of 2⁻³².
const PER_STEP: u32 = 0x9E37_79B9;
const PER_INDEX: u32 = 0x6A09_E667;
const PER_LEAF: u32 = 0xBB67_AE85;

/// The numbers of f16 or bf16.
struct Format {
    fraction_bits: u32,
    least_normal: f32,
    greatest: f32,
}

impl Format {
    fn of(dtype: DType) -> Self {
        // By name, since the variants exist only with a feature of another crate.
        if dtype.name() == "f16" {
            Self { fraction_bits: 10, least_normal: 1.0 / 16384.0, greatest: 65504.0 }
        } else {
            let greatest = f32::from_bits(0x7F7F_0000);
            Self { fraction_bits: 7, least_normal: f32::MIN_POSITIVE, greatest }
        }
    }
}

/// The phase of a parameter's first element in one step, in units of 2⁻³².
#[derive(Clone, Copy)]
pub struct Dither(pub(super) u32);

impl Dither {
    pub fn new(step: i64, leaf: usize) -> Self {
        let of_leaf = (leaf as u32).wrapping_mul(PER_LEAF);
        Self((step as u32).wrapping_mul(PER_STEP).wrapping_add(of_leaf))
    }

    /// The dither of the elements from `index` on.
    #[inline(always)]
    pub fn skip(self, index: usize) -> Self {
        Self((index as u32).wrapping_mul(PER_INDEX).wrapping_add(self.0))
    }

    /// Moves each of `values`, which are f32, to one of its two neighbours in `dtype`. NaN and what
    /// lies beyond the greatest number stay as they are.
    pub fn round<T: Real>(self, level: Level, values: &mut [T], dtype: DType) {
        let Format { fraction_bits, least_normal, greatest } = Format::of(dtype);
        let dropped = f32::MANTISSA_DIGITS - 1 - fraction_bits;
        dispatch!(level, |_isa| {
            for (index, slot) in values.iter_mut().enumerate() {
                let value = slot.as_f64() as f32;
                // Subnormal numbers are spaced as the least normal ones are.
                let lift = if value.abs() < least_normal { least_normal } else { 0.0 };
                let bits = (value.abs() + lift).to_bits() + (self.skip(index).0 >> (32 - dropped));
                let rounded = (f32::from_bits(bits >> dropped << dropped) - lift).copysign(value);
                *slot = T::of(f64::from(if value.abs() < greatest { rounded } else { value }));
            }
        });
    }
}
