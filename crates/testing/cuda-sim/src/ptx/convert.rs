//! `cvt`, as a few steps in a row.

use half::f16;

use super::float::{directed, single};
use super::integer::{extend, with_integer};
use super::program::Pure;

/// Floats go by way of f64, which holds them all.
pub fn steps(to: &str, from: &str, rounding: &str) -> Option<Vec<Pure>> {
    match (to.starts_with('f'), from.starts_with('f')) {
        (false, false) if rounding.is_empty() => Some(vec![extend(from)?, extend(to)?]),
        (true, false) if rounding == "rn" => Some(vec![from_integer(to, from)?]),
        (false, true) => Some(vec![widen(from)?, whole(rounding)?, to_integer(to, from)?]),
        (true, true) if to == from && !rounding.is_empty() => {
            Some(vec![widen(from)?, whole(rounding)?, narrow(to, "")?])
        }
        // `half` would round an f64 twice.
        (true, true) if (to, from) != ("f16", "f64") => {
            Some(vec![widen(from)?, narrow(to, rounding)?])
        }
        _ => None,
    }
}

fn widen(from: &str) -> Option<Pure> {
    Some(match from {
        "f16" => |a, _, _, _| f16::from_bits(a as u16).to_f64().to_bits(),
        "f32" => |a, _, _, _| f64::from(single(a)).to_bits(),
        "f64" => |a, _, _, _| a,
        _ => return None,
    })
}

fn narrow(to: &str, rounding: &str) -> Option<Pure> {
    Some(match (to, rounding) {
        ("f16", "rn") => |a, _, _, _| f16::from_f32(f64::from_bits(a) as f32).to_bits().into(),
        ("f32", "" | "rn") => |a, _, _, _| (f64::from_bits(a) as f32).to_bits().into(),
        ("f32", "rm") => |a, _, _, _| directed::<-1>(f64::from_bits(a), 0.0),
        ("f32", "rz") => |a, _, _, _| directed::<0>(f64::from_bits(a), 0.0),
        ("f32", "rp") => |a, _, _, _| directed::<1>(f64::from_bits(a), 0.0),
        ("f64", "") => |a, _, _, _| a,
        _ => return None,
    })
}

fn whole(rounding: &str) -> Option<Pure> {
    Some(match rounding {
        "rni" => |a, _, _, _| f64::from_bits(a).round_ties_even().to_bits(),
        "rzi" => |a, _, _, _| f64::from_bits(a).trunc().to_bits(),
        "rmi" => |a, _, _, _| f64::from_bits(a).floor().to_bits(),
        "rpi" => |a, _, _, _| f64::from_bits(a).ceil().to_bits(),
        _ => return None,
    })
}

#[allow(clippy::unnecessary_cast, reason = "one of the types is u64")]
fn from_integer(to: &str, from: &str) -> Option<Pure> {
    with_integer!(from, T => Some(match to {
        "f32" => |a, _, _, _| (a as T as f32).to_bits().into(),
        "f64" => |a, _, _, _| (a as T as f64).to_bits(),
        _ => return None,
    }))
}

/// Saturates. NaN gives 0, unless either side has 64 bits: then it gives the top bit alone.
#[allow(clippy::unnecessary_cast, reason = "one of the types is u64")]
fn to_integer(to: &str, from: &str) -> Option<Pure> {
    with_integer!(to, T => Some(if T::BITS == 64 || from == "f64" {
        |a, _, _, _| match f64::from_bits(a) {
            value if value.is_nan() => 1 << (T::BITS - 1),
            value => value as T as u64,
        }
    } else {
        |a, _, _, _| f64::from_bits(a) as T as u64
    }))
}
