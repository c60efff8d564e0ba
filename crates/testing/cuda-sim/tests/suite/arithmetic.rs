//! NVIDIA's maths library and integer code, interpreted, against Rust's.

use cuda_sim::Rig;
use half::f16;

use crate::client::Fixture;

const PTX: &str = include_str!("../ptx/sim_math.ptx");

/// Runs a kernel on each pair of `values`, and compares its row of results.
fn compare<T: Copy + Default + std::fmt::Debug, const N: usize>(
    fixture: &Fixture,
    name: &str,
    values: &[T],
    expected: impl Fn(T, T) -> [T; N],
    agree: impl Fn(T, T) -> bool,
) {
    let pairs = values.iter().flat_map(|&x| values.iter().map(move |&y| (x, y)));
    let (x, y): (Vec<_>, Vec<_>) = pairs.clone().unzip();
    let (out, side) = (fixture.allocate(N * size_of_val(&x[..])), values.len() as u32);
    fixture.run(name, side, side, &[fixture.upload(&x), fixture.upload(&y), out, N as u64]);
    for (row, (x, y)) in fixture.download::<T>(out, N * x.len()).chunks(N).zip(pairs) {
        for (column, (&found, expected)) in row.iter().zip(expected(x, y)).enumerate() {
            assert!(
                agree(found, expected),
                "{name}({x:?}, {y:?}), column {column}: {found:?}, not {expected:?}"
            );
        }
    }
}

const FLOATS: [f64; 16] = [
    0.0,
    -0.0,
    1.0,
    -2.5,
    0.3,
    3.5,
    1e-40,
    1e-7,
    87.1,
    -103.0,
    70_000.7,
    3e9,
    -1e30,
    f64::INFINITY,
    f64::NEG_INFINITY,
    f64::NAN,
];

#[test]
fn functions_of_floats() {
    macro_rules! check {
        ($fixture:expr, $T:ty) => {{
            let expected = |x: $T, y: $T| {
                let tests = [
                    x.is_nan(),
                    x.is_infinite(),
                    x.is_finite(),
                    x < y,
                    x < y || x.is_nan() || y.is_nan(),
                    x != y,
                ];
                let flags =
                    tests.iter().rev().fold(0u8, |flags, &test| flags << 1 | u8::from(test));
                [
                    x.exp(),
                    x.exp_m1(),
                    x.ln(),
                    x.ln_1p(),
                    x.tanh(),
                    x.sqrt(),
                    x.sqrt().recip(),
                    x.powf(y),
                    x.sin(),
                    x.cos(),
                    x.floor(),
                    x.ceil(),
                    x.round_ties_even(),
                    x.trunc(),
                    x / y,
                    x.min(y),
                    x.max(y),
                    x.abs(),
                    x.copysign(y),
                    x.mul_add(y, -x),
                    flags.into(),
                ]
            };
            let agree = |a: $T, b: $T| {
                let slack = 4.0 * <$T>::EPSILON * b.abs().max(<$T>::MIN_POSITIVE);
                a == b || (a.is_nan() && b.is_nan()) || (b.is_finite() && (a - b).abs() <= slack)
            };
            compare(
                $fixture,
                concat!("functions_", stringify!($T)),
                &FLOATS.map(|x| x as $T),
                expected,
                agree,
            );
        }};
    }
    Rig::FULL.test(|| {
        let fixture = Fixture::new(PTX);
        check!(&fixture, f32);
        check!(&fixture, f64);
    });
}

const WORDS: [u64; 9] = [0, 1, 7, 100, !0, !20, 1 << 63, 0x8000_0080, 0x9e37_79b9_7f4a_fc15];

#[test]
fn integers_and_bits() {
    macro_rules! check {
        ($fixture:expr, $($T:ty),+) => {$({
            let expected = |x: $T, y: $T| {
                let shift = y as u32 % <$T>::BITS;
                let divisible = y != 0 && y as i128 != -1;
                let [quotient, rest] = if divisible { [x / y, x % y] } else { [0; 2] };
                [
                    x.wrapping_add(y), x.wrapping_sub(y), x.wrapping_mul(y), quotient, rest, x / 7, x % 10,
                    x.min(y), x.max(y), x >> shift, x << shift, x & !y, x | y, x ^ y, x >> 2 & 7,
                ]
            };
            compare($fixture, concat!("integers_", stringify!($T)), &WORDS.map(|x| x as $T), expected, |a, b| a == b);
        })+};
    }
    let tricks = |x: u64, y: u64| {
        let (a, b) = (x as u32, y as u32);
        let (wide, signed) =
            (u64::from(a) * u64::from(b), i64::from(a as i32) * i64::from(b as i32));
        let first = |word: u64| if word == 0 { 0 } else { u64::from(word.trailing_zeros()) + 1 };
        let ([a0, a1, ..], [b0, .., b3]) = (a.to_le_bytes(), b.to_le_bytes());
        [
            wide >> 32,
            (signed >> 32) as u64,
            ((u128::from(x) * u128::from(y)) >> 64) as u64,
            ((i128::from(x as i64) * i128::from(y as i64)) >> 64) as u64,
            a.leading_zeros().into(),
            x.leading_zeros().into(),
            a.count_ones().into(),
            x.count_ones().into(),
            first(a.into()),
            first(x),
            a.reverse_bits().into(),
            a.rotate_left(b).into(),
            (a >> 7 | b << 25).into(),
            x.rotate_left(13),
            u32::from_le_bytes([a0, b0, a1, b3]).into(),
            (a >> 5 & 511).into(),
            ((a as i32) << 18 >> 23) as u64,
            (b & !0xff0 | a << 4 & 0xff0).into(),
            signed as u64,
            wide.wrapping_add(x),
            (x as i64 >> 1).unsigned_abs(),
        ]
    };
    Rig::FULL.test(|| {
        let fixture = Fixture::new(PTX);
        check!(&fixture, i8, u16, i32, u32, i64, u64);
        compare(&fixture, "bit_tricks", &WORDS, tricks, |a, b| a == b);
    });
}

/// The f32 on either side of a number.
fn neighbours(exact: f64) -> [f32; 2] {
    let near = exact as f32;
    [
        if f64::from(near) > exact { near.next_down() } else { near },
        if f64::from(near) < exact { near.next_up() } else { near },
    ]
}

#[test]
fn conversions_and_directed_rounding() {
    let conversions = |x: f64, _| {
        let (single, [down, up], whole) = (x as f32, neighbours(x), x as i64);
        [
            single.into(),
            if x < 0.0 { up } else { down }.into(),
            down.into(),
            up.into(),
            (single.round_ties_even() as i32).into(),
            (single as i32).into(),
            (single.floor() as i32).into(),
            (single.ceil() as u32).into(),
            whole as f64,
            x as u64 as f64,
            (whole as f32).into(),
            single.clamp(0.0, 1.0).into(),
            f16::from_f32(single).into(),
        ]
    };
    // For these operands f64 is exact.
    let directed = |x: f32, y: f32| {
        let (x, y) = (f64::from(x), f64::from(y));
        <[f32; 6]>::try_from([x + y, x * y, x * y + y].map(neighbours).as_flattened()).unwrap()
    };
    Rig::FULL.test(|| {
        let fixture = Fixture::new(PTX);
        compare(&fixture, "convert", &FLOATS[..15], conversions, |a, b| a == b);
        compare(&fixture, "directed_rounding", &[0.3, -1.7, 2.0, 11.1, -0.9], directed, |a, b| {
            a == b
        });
    });
}
