//! The counter-based generator, and draws from it on the CPU.

use dioid_cpu::parallel::{Cut, Threads};

use crate::dtype::{Number, Stored};
use crate::op::ForwardContext;
use crate::{DType, Element, Result, with_float};

/// Each use of a key counts in a stream of its own. These numbers are part of the results.
#[derive(Clone, Copy, PartialEq)]
pub enum Stream {
    Uniform = 0,
    Normal = 1,
    Split = 2,
    FoldIn = 3,
    Permutation = 4,
}

/// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), with its output as two words.
pub fn philox(key: u64, counter: [u64; 2]) -> [u64; 2] {
    let halves = |word: u64| [word as u32, (word >> 32) as u32];
    let ([mut k0, mut k1], [mut c0, mut c1], [mut c2, mut c3]) =
        (halves(key), halves(counter[0]), halves(counter[1]));
    for _ in 0..10 {
        let ([low0, high0], [low1, high1]) =
            (halves(u64::from(c0) * 0xD251_1F53), halves(u64::from(c2) * 0xCD9E_8D57));
        (c0, c1, c2, c3) = (high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0);
        (k0, k1) = (k0.wrapping_add(0x9E37_79B9), k1.wrapping_add(0xBB67_AE85));
    }
    [u64::from(c0) | u64::from(c1) << 32, u64::from(c2) | u64::from(c3) << 32]
}

impl Stream {
    pub fn words(self, key: i64, index: u64) -> [u64; 2] {
        philox(key as u64, [index, self as u64])
    }
}

/// The multiple of `2^-digits` in `[0, 1)` that the top bits of `word` give.
fn fraction(word: u64, digits: u32) -> f64 {
    (word >> (64 - digits)) as f64 / (1u64 << digits) as f64
}

/// Element `index` of what `Key::uniform` gives in f64, for the key whose leaf holds `key`.
pub fn uniform_at(key: i64, index: usize) -> f64 {
    fraction(Stream::Uniform.words(key, index as u64 / 2)[index % 2], f64::MANTISSA_DIGITS)
}

/// Draws `size` numbers for each key.
pub fn draw(stream: Stream, size: usize, dtype: DType, cx: &mut ForwardContext<'_>) -> Result<()> {
    let keys = cx.input(0)?.values::<i64>()?;
    with_float!(dtype, F => fill(stream, size, &keys, cx.output::<F>(0)?, |[first, second]| {
        let pair = if stream == Stream::Uniform {
            [first, second].map(|word| fraction(word, F::MANTISSA_DIGITS))
        } else {
            // Box and Muller's method, with a `libm` that is the same on every platform.
            let radius = (-2.0 * libm::log(1.0 - fraction(first, 53))).sqrt();
            let (sin, cos) = libm::sincos(std::f64::consts::TAU * fraction(second, 53));
            [radius * cos, radius * sin]
        };
        pair.map(|value| F::from_number(Number::Float(value)))
    }), else => {
        let out = cx.output::<i64>(0)?;
        fill(stream, size, &keys, out, |words| words.map(|word| word as i64))?;
        if stream == Stream::Permutation {
            out.chunks_exact_mut(size).for_each(shuffle);
        }
        Ok(())
    })
}

/// Makes elements `2i` and `2i + 1` of each key's result from its block `i`.
fn fill<T: Element>(
    stream: Stream,
    size: usize,
    keys: &[i64],
    out: &mut [T],
    pair: impl Fn([u64; 2]) -> [T; 2] + Sync,
) -> Result<()> {
    /// The work of one draw.
    const WORK: usize = 512;

    keys.iter().zip(out.chunks_exact_mut(size)).try_for_each(|(&key, out)| {
        Threads::ALL.runs(Cut::Rows, size, 2, WORK, out, |run, out, _| {
            for (slots, block) in out.chunks_mut(2).zip(run.start as u64 / 2..) {
                slots.copy_from_slice(&pair(stream.words(key, block))[..slots.len()]);
            }
            Ok(())
        })
    })
}

/// Turns random words into a permutation, by Fisher and Yates's shuffle from the inside out.
fn shuffle(words: &mut [i64]) {
    for i in 0..words.len() {
        let j = ((u128::from(words[i] as u64) * (i as u128 + 1)) >> 64) as usize;
        words[i] = words[j];
        words[j] = i as i64;
    }
}
