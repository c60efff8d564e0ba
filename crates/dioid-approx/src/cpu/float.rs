//! What the float multipliers share: signs, exponents and special values.

/// The bits of an f32 that hold its fraction.
pub const FRACTION: i32 = (1 << 23) - 1;

/// The bits of 1.0.
pub const ONE: i32 = 127 << 23;

#[inline(always)]
pub fn bits(x: f32) -> i32 {
    x.to_bits() as i32
}

#[inline(always)]
pub fn from_bits(bits: i32) -> f32 {
    f32::from_bits(bits as u32)
}

/// The biased exponent.
#[inline(always)]
pub fn exponent(x: f32) -> i32 {
    bits(x) >> 23 & 255
}

/// The mask that chops a float to a significand of this width, from 1 up.
pub fn leading(width: u32) -> i32 {
    -1 << 24u32.saturating_sub(width)
}

/// The significand, from 1 to below 2.
#[inline(always)]
pub fn significand(x: f32) -> f32 {
    from_bits(bits(x) & FRACTION | ONE)
}

/// The signed power of two in `x`: a zero if `x` is subnormal.
#[inline(always)]
pub fn scale(x: f32) -> f32 {
    from_bits(bits(x) & !FRACTION)
}

/// Turns each product of the significands of `x` and `w` into the product of the numbers.
#[inline(always)]
pub fn assemble(x: &[f32], w: &[f32], products: &mut [f32]) {
    for ((product, &x), &w) in products.iter_mut().zip(x).zip(w) {
        let (ex, ew, sign) = (exponent(x), exponent(w), (bits(x) ^ bits(w)) & i32::MIN);
        let size = match ex + ew + exponent(*product) - 2 * 127 {
            ..=0 => 0,
            255.. => 255 << 23,
            biased => biased << 23 | bits(*product) & FRACTION,
        };
        let special = (ex == 0) | (ex == 255) | (ew == 0) | (ew == 255);
        // Only the signs of ordinary numbers enter this, so that no lane takes a slow subnormal path.
        let class = |x: f32, biased| match biased {
            0 => scale(x),
            255 => x,
            _ => 1f32.copysign(x),
        };
        *product = if special { class(x, ex) * class(w, ew) } else { from_bits(sign | size) };
    }
}
