//! Operations on f32 and f64. Approximate instructions give the nearest result, or nearly.

use super::opcode::Opcode;
use super::program::Pure;

pub fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

pub fn flush(a: u64, _: u64, _: u64, _: u64) -> u64 {
    if single(a).is_subnormal() { a & 1 << 31 } else { a }
}

pub fn saturate(a: u64, _: u64, _: u64, _: u64) -> u64 {
    if single(a) > 0.0 { single(a).min(1.0).to_bits().into() } else { 0 }
}

/// Rounds `value + error` to f32 towards `SIDE`: -1 for down, 1 for up, 0 for zero.
pub fn directed<const SIDE: i8>(value: f64, error: f64) -> u64 {
    let nearest = value as f32;
    let missing = (value - f64::from(nearest)) + error;
    let up = if SIDE == 0 { value < 0.0 } else { SIDE > 0 };
    let rounded = match up {
        true if missing > 0.0 => nearest.next_up(),
        false if missing < 0.0 => nearest.next_down(),
        _ => nearest,
    };
    rounded.to_bits().into()
}

/// `a * b + c`. The product is exact in f64, and the sum's error is recovered.
fn fused<const SIDE: i8>(a: u64, b: u64, c: u64) -> u64 {
    let (product, c) = (f64::from(single(a)) * f64::from(single(b)), f64::from(single(c)));
    // Only rounding down gives opposite terms a negative zero.
    let sum = if SIDE < 0 { -(-product - c) } else { product + c };
    let part = sum - product;
    directed::<SIDE>(sum, (product - (sum - part)) + (c - part))
}

fn directed_operation<const SIDE: i8>(name: &str) -> Option<Pure> {
    const ONE: u64 = 1f32.to_bits() as u64;
    Some(match name {
        "add" => |a, b, _, _| fused::<SIDE>(a, ONE, b),
        "fma" => |a, b, c, _| fused::<SIDE>(a, b, c),
        "mul" => |a, b, _, _| directed::<SIDE>(f64::from(single(a)) * f64::from(single(b)), 0.0),
        _ => return None,
    })
}

macro_rules! operations {
    ($function:ident, $T:ty, $Bits:ty) => {
        #[allow(clippy::unnecessary_cast, clippy::neg_cmp_op_on_partial_ord)]
        fn $function(name: &str, form: &str) -> Option<Pure> {
            fn of(bits: u64) -> $T {
                <$T>::from_bits(bits as $Bits)
            }
            fn bits(value: $T) -> u64 {
                value.to_bits() as u64
            }
            Some(match (name, form) {
                ("add", "" | "rn") => |a, b, _, _| bits(of(a) + of(b)),
                ("sub", "" | "rn") => |a, b, _, _| bits(of(a) - of(b)),
                ("mul", "" | "rn") => |a, b, _, _| bits(of(a) * of(b)),
                ("fma", "rn") => |a, b, c, _| bits(of(a).mul_add(of(b), of(c))),
                ("div", "rn" | "full") => |a, b, _, _| bits(of(a) / of(b)),
                ("div", "approx") => |a, b, _, _| bits(of(a) * of(b).recip()),
                ("rcp", "rn" | "approx") => |a, _, _, _| bits(of(a).recip()),
                ("sqrt", "rn" | "approx") => |a, _, _, _| bits(of(a).sqrt()),
                ("rsqrt", "approx") => |a, _, _, _| bits(of(a).sqrt().recip()),
                ("ex2", "approx") => |a, _, _, _| bits(of(a).exp2()),
                ("lg2", "approx") => |a, _, _, _| bits(of(a).log2()),
                ("neg", "") => |a, _, _, _| bits(-of(a)),
                ("abs", "") => |a, _, _, _| bits(of(a).abs()),
                ("copysign", "") => |a, b, _, _| bits(of(b).copysign(of(a))),
                // -0 counts as less than +0.
                ("min", "") => {
                    |a, b, _, _| if of(a) == of(b) { a | b } else { bits(of(a).min(of(b))) }
                }
                ("max", "") => {
                    |a, b, _, _| if of(a) == of(b) { a & b } else { bits(of(a).max(of(b))) }
                }
                ("setp", "eq") => |a, b, _, _| (of(a) == of(b)).into(),
                ("setp", "neu") => |a, b, _, _| (of(a) != of(b)).into(),
                ("setp", "ne") => |a, b, _, _| (of(a) < of(b) || of(a) > of(b)).into(),
                ("setp", "equ") => |a, b, _, _| (!(of(a) < of(b) || of(a) > of(b))).into(),
                ("setp", "lt") => |a, b, _, _| (of(a) < of(b)).into(),
                ("setp", "le") => |a, b, _, _| (of(a) <= of(b)).into(),
                ("setp", "gt") => |a, b, _, _| (of(a) > of(b)).into(),
                ("setp", "ge") => |a, b, _, _| (of(a) >= of(b)).into(),
                ("setp", "ltu") => |a, b, _, _| (!(of(a) >= of(b))).into(),
                ("setp", "leu") => |a, b, _, _| (!(of(a) > of(b))).into(),
                ("setp", "gtu") => |a, b, _, _| (!(of(a) <= of(b))).into(),
                ("setp", "geu") => |a, b, _, _| (!(of(a) < of(b))).into(),
                ("setp", "nan") => |a, b, _, _| (of(a).is_nan() || of(b).is_nan()).into(),
                ("setp", "num") => |a, b, _, _| (!of(a).is_nan() && !of(b).is_nan()).into(),
                _ => return None,
            })
        }
    };
}
operations!(of_single, f32, u32);
operations!(of_double, f64, u64);

pub fn operation(opcode: &mut Opcode<'_>, kind: &str) -> Option<Pure> {
    match (kind, opcode.name, opcode.first()) {
        ("f32", name, "rm") => directed_operation::<-1>(name),
        ("f32", name, "rz") => directed_operation::<0>(name),
        ("f32", name, "rp") => directed_operation::<1>(name),
        ("f32", name, form) => of_single(name, form),
        // A first guess, from and to the upper word alone.
        ("f64", "rcp", "approx") if opcode.flag("ftz") => {
            Some(|a, _, _, _| f64::from_bits(a >> 32 << 32).recip().to_bits() >> 32 << 32)
        }
        ("f64", name, form) => of_double(name, form),
        _ => None,
    }
}
