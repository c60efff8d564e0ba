//! Operations on integers, bits and predicates.

use super::opcode::Opcode;
use super::program::Pure;

/// Evaluates `$body` with `$T` as the integer type that `$kind` names.
macro_rules! with_integer {
    ($kind:expr, $T:ident => $body:expr) => {
        with_integer!($kind, $T => $body; "s8" => i8, "s16" => i16, "s32" => i32, "s64" => i64,
            "u8" | "b8" => u8, "u16" | "b16" => u16, "u32" | "b32" => u32, "u64" | "b64" => u64)
    };
    ($kind:expr, $T:ident => $body:expr; $($name:pat => $t:ty),+) => {
        match $kind {
            $($name => {
                type $T = $t;
                $body
            })+
            _ => None,
        }
    };
}
pub(super) use with_integer;

/// Extends a value of this type to 64 bits.
#[allow(clippy::unnecessary_cast, reason = "one of the types is u64")]
pub fn extend(kind: &str) -> Option<Pure> {
    with_integer!(kind, T => Some(|a, _, _, _| a as T as u64))
}

pub fn predicate(name: &str) -> Option<Pure> {
    Some(match name {
        "and" => |a, b, _, _| a & b,
        "or" => |a, b, _, _| a | b,
        "xor" => |a, b, _, _| a ^ b,
        "not" => |a, _, _, _| a ^ 1,
        _ => return None,
    })
}

#[allow(clippy::unnecessary_cast, reason = "one of the types is u64")]
pub fn operation(opcode: &mut Opcode<'_>, kind: &str) -> Option<Pure> {
    let (name, form) = (opcode.name, opcode.first());
    with_integer!(kind, T => Some(match (name, form) {
        ("add", "") => |a, b, _, _| a.wrapping_add(b),
        ("sub", "") => |a, b, _, _| a.wrapping_sub(b),
        ("neg", "") => |a, _, _, _| a.wrapping_neg(),
        ("abs", "") => |a, _, _, _| (a as T as i128).unsigned_abs() as u64,
        ("mul", "lo") => |a, b, _, _| a.wrapping_mul(b),
        ("mad", "lo") => |a, b, c, _| a.wrapping_mul(b).wrapping_add(c),
        ("mul", "hi") => |a, b, _, _| ((a as T as i128).wrapping_mul(b as T as i128) >> T::BITS) as u64,
        ("mul", "wide") => |a, b, _, _| (a as T as u64).wrapping_mul(b as T as u64),
        ("mad", "wide") => |a, b, c, _| (a as T as u64).wrapping_mul(b as T as u64).wrapping_add(c),
        ("div", "") => |a, b, _, _| (a as T).wrapping_div(b as T) as u64,
        ("rem", "") => |a, b, _, _| (a as T).wrapping_rem(b as T) as u64,
        ("min", "") => |a, b, _, _| (a as T).min(b as T) as u64,
        ("max", "") => |a, b, _, _| (a as T).max(b as T) as u64,
        ("and" | "or" | "xor", "") => predicate(name)?,
        ("not", "") => |a, _, _, _| !a,
        ("shl", "") => |a, b, _, _| a.checked_shl(b as u32).unwrap_or(0),
        ("shr", "") => |a, b, _, _| ((a as T as i128) >> (b as u32).min(127)) as u64,
        ("popc", "") => |a, _, _, _| (a as T).count_ones().into(),
        ("clz", "") => |a, _, _, _| (a as T).leading_zeros().into(),
        ("brev", "") => |a, _, _, _| (a as T).reverse_bits() as u64,
        ("bfind", "shiftamt") if kind.starts_with('u') => {
            |a, _, _, _| if a as T == 0 { u64::MAX } else { (a as T).leading_zeros().into() }
        }
        ("bfe", "") => |a, start, len, _| {
            let (field, spare) = ((a as T as i128) >> (start & 255).min(127), 128 - (len & 255).min(64));
            match (spare, T::MIN) {
                (128, _) => 0,
                (_, 0) => ((field as u128) << spare >> spare) as u64,
                _ => (field << spare >> spare) as u64,
            }
        },
        ("bfi", "") => |a, b, start, len| {
            let start = (start & 255).min(64);
            let mask = ((1u128 << (len & 255).min(64)) - 1) << start;
            ((u128::from(a) << start & mask) | (u128::from(b) & !mask)) as u64
        },
        ("shf", "l") if opcode.flag("wrap") => |a, b, n, _| joined(a, b) << (n & 31) >> 32,
        ("shf", "r") if opcode.flag("wrap") => |a, b, n, _| joined(a, b) >> (n & 31),
        ("prmt", "") => |a, b, picks, _| {
            (0..4).fold(0, |word, i| {
                let pick = picks >> (4 * i);
                let byte = (joined(a, b) >> (8 * (pick & 7))) as i8;
                word | u64::from((if pick & 8 == 0 { byte } else { byte >> 7 }) as u8) << (8 * i)
            })
        },
        ("setp", "eq") => |a, b, _, _| (a as T == b as T).into(),
        ("setp", "ne") => |a, b, _, _| (a as T != b as T).into(),
        ("setp", "lt") => |a, b, _, _| ((a as T) < b as T).into(),
        ("setp", "le") => |a, b, _, _| (a as T <= b as T).into(),
        ("setp", "gt") => |a, b, _, _| (a as T > b as T).into(),
        ("setp", "ge") => |a, b, _, _| (a as T >= b as T).into(),
        _ => return None,
    }))
}

pub fn joined(low: u64, high: u64) -> u64 {
    high << 32 | u64::from(low as u32)
}

/// An operation on u32 that takes a carry as its fourth operand, and gives one in bit 32.
pub fn with_carry(opcode: &mut Opcode<'_>) -> Option<Pure> {
    fn low(word: u64) -> u64 {
        word & 0xffff_ffff
    }
    Some(match (opcode.name.trim_end_matches('c'), opcode.first()) {
        ("add", "") => |a, b, _, carry| low(a) + low(b) + carry,
        ("sub", "") => |a, b, _, borrow| low(a).wrapping_sub(low(b) + borrow),
        ("mad", "lo") => |a, b, c, carry| low(low(a) * low(b)) + low(c) + carry,
        ("mad", "hi") => |a, b, c, carry| ((low(a) * low(b)) >> 32) + low(c) + carry,
        _ => return None,
    })
}
