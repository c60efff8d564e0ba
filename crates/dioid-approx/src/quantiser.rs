//! From floats to the codes of an 8-bit circuit.

use dioid_cpu::dispatch;
use dioid_cpu::simd::Level;
use dioid_tensor::internal::{CHUNK, Reader};
use dioid_tensor::op::Input;
use dioid_tensor::{Result, bail};

use crate::cpu::Scale;

/// How one operand of a [quantised](crate::Multiplier::quantised) multiplier becomes codes:
/// `x / scale` is rounded, ties to even, the zero point is added, and the sum is clamped to 8 bits.
#[derive(Clone, Copy, Debug, PartialEq)]
#[doc(alias = "Quantizer")]
pub struct Quantiser(ScaleSource);

#[derive(Clone, Copy, Debug, PartialEq)]
enum ScaleSource {
    Fixed { scale: f32, zero_point: i32 },
    Range([f32; 2]),
    Dynamic,
}

impl Quantiser {
    /// The [`range`](Self::range) of the operand's finite values, anew in each call. So a sample's
    /// result depends on the rest of its batch.
    pub const DYNAMIC: Self = Self(ScaleSource::Dynamic);

    /// Code `q` stands for `scale · (q - zero_point)`.
    ///
    /// ```
    /// # use dioid_approx::{Multiplier, Quantiser, Table8, Tensor, multiply};
    /// # let exact = Table8::unsigned(|x, w| u16::from(x) * u16::from(w));
    /// let halves = Quantiser::new(0.5, 128)?;
    /// let multiplier = Multiplier::quantised(&exact, halves, halves)?;
    /// let y = multiply(&Tensor::scalar(-1.3f32), &Tensor::scalar(2.0f32), &multiplier)?;
    /// assert_eq!(y.item::<f32>()?, -1.5 * 2.0);
    /// # Ok::<(), dioid_approx::Error>(())
    /// ```
    ///
    /// # Errors
    /// Unless `scale` is a positive normal number.
    pub fn new(scale: f32, zero_point: i32) -> Result<Self> {
        if !(scale.is_normal() && scale > 0.0) {
            bail!(Value, "Quantiser::new", "scale is {scale}, but must be positive and normal");
        }
        Ok(Self(ScaleSource::Fixed { scale, zero_point }))
    }

    /// The codes that cover `min` to `max`, and 0. An unsigned circuit spreads them over 0 to 255. A
    /// signed one has zero point 0, and gives the larger magnitude the code 127.
    ///
    /// ```
    /// # use dioid_approx::{Multiplier, Quantiser, Table8, Tensor, multiply};
    /// # let exact = Table8::unsigned(|x, w| u16::from(x) * u16::from(w));
    /// let whole = Quantiser::range(0.0, 255.0)?;
    /// let x = Tensor::from_vec(vec![-1.0f32, 2.4, 300.0], [3])?;
    /// let y = multiply(&x, &Tensor::scalar(1f32), &Multiplier::quantised(&exact, whole, whole)?)?;
    /// assert_eq!(y.to_vec::<f32>()?, [0.0, 2.0, 255.0]);
    /// # Ok::<(), dioid_approx::Error>(())
    /// ```
    ///
    /// # Errors
    /// Unless both are finite, and `min <= max`.
    pub fn range(min: f32, max: f32) -> Result<Self> {
        if !(min.is_finite() && max.is_finite() && min <= max) {
            let op = "Quantiser::range";
            bail!(Value, op, "min is {min} and max is {max}, but they must be finite and in order");
        }
        Ok(Self(ScaleSource::Range([min, max])))
    }

    pub(crate) fn check(self, op: &str, name: &str, signed: bool) -> Result<()> {
        let [least, most] = Scale::limits(signed);
        match self.0 {
            ScaleSource::Fixed { zero_point, .. } if !(least..=most).contains(&zero_point) => {
                bail!(
                    Value,
                    op,
                    "the {name}'s zero_point is {zero_point}, but this table's codes are {least} to {most}"
                )
            }
            _ => Ok(()),
        }
    }

    /// The scale, unless it depends on the operand.
    pub(crate) fn fixed(self, signed: bool) -> Option<Scale> {
        match self.0 {
            ScaleSource::Fixed { scale, zero_point } => Some(Scale { scale, zero_point, signed }),
            ScaleSource::Range(range) => Some(covering(range, signed)),
            ScaleSource::Dynamic => None,
        }
    }

    pub(crate) fn resolve(self, operand: Input<'_>, signed: bool) -> Result<Scale> {
        self.fixed(signed).map_or_else(|| Ok(covering(finite_range(operand)?, signed)), Ok)
    }
}

/// The scale whose codes cover a range and 0. The kernel `resolve` does the same on a device.
fn covering([min, max]: [f32; 2], signed: bool) -> Scale {
    let (min, max) = (f64::from(min.min(0.0)), f64::from(max.max(0.0)));
    let step = if signed { max.max(-min) / 127.0 } else { (max - min) / 255.0 };
    let scale = (step as f32).max(f32::MIN_POSITIVE);
    let zero_point = if signed { 0 } else { (-min / f64::from(scale)).round_ties_even() as i32 };
    Scale { scale, zero_point, signed }
}

/// The least and the largest of an operand's finite values and 0.
fn finite_range(operand: Input<'_>) -> Result<[f32; 2]> {
    operand.check_readable()?;
    let (reader, len) = (Reader::<f32>::new(operand)?, operand.layout().len());
    let (mut cursor, mut magnitudes) = (reader.cursor(), [0; 2]);
    for start in (0..len).step_by(CHUNK) {
        let values = cursor.chunk(start, CHUNK.min(len - start));
        // Floats of one sign are ordered as their bits are, and maxima of integers vectorise.
        magnitudes = dispatch!(Level::current(), |_isa| values.iter().fold(
            magnitudes,
            |[low, high], value| {
                let bits = if value.is_finite() { value.to_bits() as i32 } else { 0 };
                [low.max(bits ^ i32::MIN), high.max(bits)]
            }
        ));
    }
    Ok([-f32::from_bits(magnitudes[0] as u32), f32::from_bits(magnitudes[1] as u32)])
}
