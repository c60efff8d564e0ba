//! The boolean product on sets of bits, with 64 columns to a word.

use dioid_cpu::contract::for_products;
use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::parallel::Threads;
use dioid_cpu::simd::Level;
use dioid_tensor::Result;
use dioid_tensor::internal::{Operands, by_item};
use dioid_tensor::op::ForwardContext;

/// The words of a row of the result that are built in registers together.
const WORDS: usize = 8;

pub fn products(cx: &mut ForwardContext<'_>) -> Result<()> {
    let Operands { lhs, rhs, count, size: size @ [m, _, n] } = Operands::<bool>::new(cx)?;
    Ok(for_products(count, size, by_item(cx.output(0)?, count), |items, mut out, threads| {
        items.enumerate().try_for_each(|(slot, item)| {
            product(lhs.get(item), rhs.get(item), out.item(slot, m, n), threads)
        })
    })?)
}

/// Each row of the result is the union of the rows of `b` that the row of `a` picks.
fn product(
    a: MatRef<'_, bool>,
    b: MatRef<'_, bool>,
    out: MatMut<'_, bool>,
    threads: Threads,
) -> memory::Result<()> {
    let (level, [m, k, n]) = (Level::current(), [a.rows(), a.cols(), b.cols()]);
    let blocks = n.div_ceil(64 * WORDS);
    let mut sets = Scratch::<u64>::matrix(blocks.saturating_mul(k), WORDS)?;
    let (sets, _) = sets.as_chunks_mut::<WORDS>();
    for block in 0..blocks {
        for p in 0..k {
            for (w, set) in sets[block * k + p].iter_mut().enumerate() {
                *set = word(b, p, (block * WORDS + w) * 64);
            }
        }
    }
    threads.rows(m, (k * blocks + n) * 32, out, |rows, mut out, _| {
        dispatch!(level, |_isa| {
            for (slot, i) in rows.enumerate() {
                for (block, out) in out.row(slot).chunks_mut(64 * WORDS).enumerate() {
                    let mut union = [0u64; WORDS];
                    for start in (0..k).step_by(64) {
                        let mut picked = word(a, i, start);
                        while picked != 0 {
                            let set = &sets[block * k + start + picked.trailing_zeros() as usize];
                            for w in 0..WORDS {
                                union[w] |= set[w];
                            }
                            picked &= picked - 1;
                        }
                    }
                    for (out, word) in out.chunks_mut(64).zip(union) {
                        for (bit, slot) in out.iter_mut().enumerate() {
                            *slot = (word >> bit) & 1 != 0;
                        }
                    }
                }
            }
        });
        Ok(())
    })
}

/// Up to 64 elements of a row, from `start`, as bits.
fn word(matrix: MatRef<'_, bool>, row: usize, start: usize) -> u64 {
    let cols = start..matrix.cols().min(start + 64);
    if cols.len() < 64 || !matrix.has_rows() {
        return cols.fold(0, |word, col| word | u64::from(matrix.get(row, col)) << (col - start));
    }
    // The product gathers the low bits of eight bytes in its top byte.
    let (bytes, _) = matrix.row(row)[cols].as_chunks::<8>();
    let eight = |bytes: &[bool; 8]| {
        u64::from_le_bytes(bytes.map(u8::from)).wrapping_mul(0x0102_0408_1020_4080) >> 56
    };
    bytes.iter().rev().fold(0, |word, bytes| word << 8 | eight(bytes))
}
