//! Rounding f32 to the values of a 16-bit float, without leaving f32.

use crate::simd::{self, Isa, Vector};

/// A 16-bit format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// IEEE's, with 11 significant bits.
    F16,
    /// The upper half of an f32.
    Bf16,
}

impl Rounding {
    /// Rounds each value to the nearest, ties to even.
    #[inline(always)]
    pub fn apply<S: Isa>(self, isa: S, values: &mut [f32]) {
        match self {
            Self::F16 => simd::update(
                isa,
                [],
                values,
                #[inline(always)]
                |x, []| to_f16(x),
            ),
            Self::Bf16 => simd::update(
                isa,
                [],
                values,
                #[inline(always)]
                |x, []| to_bf16(x),
            ),
        }
    }
}

/// Adding 2¹³ times a value's leading bit pushes out all but 11 of its bits.
#[inline(always)]
fn to_f16<S: Isa>(x: Vector<f32, S>) -> Vector<f32, S> {
    let (isa, infinity) = (x.isa(), Vector::splat(x.isa(), f32::INFINITY));
    let leading = (x & infinity).max(Vector::of(isa, 1.0 / 16384.0)).min(Vector::of(isa, 32768.0));
    let shift = leading * Vector::of(isa, 8192.0);
    let size = (x.abs() + shift) - shift;
    size.gt(Vector::of(isa, 65504.0)).select(infinity, size).copysign(x)
}

#[inline(always)]
fn to_bf16<S: Isa>(x: Vector<f32, S>) -> Vector<f32, S> {
    let (isa, bits) = (x.isa(), x.cast::<i32>());
    let odd = (bits >> 16) & Vector::splat(isa, 1);
    let rounded = (bits + Vector::splat(isa, 0x7fff) + odd) & Vector::splat(isa, !0xffff);
    x.is_nan().select(x, rounded.cast())
}

#[cfg(all(test, feature = "f16"))]
mod tests {
    use half::{bf16, f16};

    use super::Rounding;
    use crate::dispatch;
    use crate::simd::Level;

    #[test]
    fn it_rounds_as_the_conversions_do() {
        // Every sign and exponent, on and beside the ties of both formats.
        let around = |high: u32| [0, 1, 0xfff].map(|low| f32::from_bits(high << 12 | low));
        let values: Vec<_> = (0..1 << 20).flat_map(around).collect();
        let formats = [
            (Rounding::F16, (|x| f16::from_f32(x).to_f32()) as fn(f32) -> f32),
            (Rounding::Bf16, |x| bf16::from_f32(x).to_f32()),
        ];
        for level in Level::present() {
            for (rounding, convert) in formats {
                let mut rounded = values.clone();
                dispatch!(level, |isa| rounding.apply(isa, &mut rounded));
                for (&x, got) in values.iter().zip(rounded) {
                    let agrees =
                        got.to_bits() == convert(x).to_bits() || x.is_nan() && got.is_nan();
                    assert!(agrees, "{rounding:?} of {x:e} is {got:e}");
                }
            }
        }
    }
}
