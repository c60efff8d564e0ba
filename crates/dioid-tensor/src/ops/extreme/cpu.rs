//! Extremes on the CPU: one pass finds each line's value, and a second its first index.

use dioid_cpu::contract::{MaxPlus, MinPlus};
use dioid_cpu::parallel::Threads;
use dioid_cpu::reduce;

use crate::cpu::wide::{wide_values, write_wide};
use crate::op::ForwardContext;
use crate::{Element, Result, with_float, with_integer};

/// Reduces the middle axis of `sizes`. With `indices`, the output is the winners' indices.
pub fn extreme(
    sizes: [usize; 3],
    largest: bool,
    indices: bool,
    cx: &mut ForwardContext<'_>,
) -> Result<()> {
    let [x] = cx.inputs()?;
    if sizes.contains(&0) {
        return Ok(());
    }
    let winners = if indices { Some(cx.output::<i64>(0)?) } else { cx.extra(0)? };
    with_float!(x.dtype(), F => {
        let values = wide_values::<F>(x)?;
        let find = |best: &mut [_]| {
            if largest {
                reduce::axis(&reduce::Extreme(MaxPlus), &values, sizes, best, Threads::ALL)?;
            } else {
                reduce::axis(&reduce::Extreme(MinPlus), &values, sizes, best, Threads::ALL)?;
            }
            winners.into_iter().for_each(|winners| first_equal(&values, sizes, best, winners));
            Ok(())
        };
        if indices {
            find(&mut dioid_cpu::memory::Scratch::new(sizes[0] * sizes[2])?)
        } else {
            write_wide(cx.output::<F>(0)?, find)
        }
    }, else => with_integer!(x.dtype(), T => {
        of_ordered::<T>(sizes, largest, winners, (!indices).then(|| cx.output(0)).transpose()?, &x.values()?)
    }, else => {
        of_ordered::<bool>(sizes, largest, winners, (!indices).then(|| cx.output(0)).transpose()?, &x.values()?)
    }))
}

/// The extremes of integers or bools, and their winners.
fn of_ordered<T: Element>(
    sizes @ [outer, len, inner]: [usize; 3],
    largest: bool,
    winners: Option<&mut [i64]>,
    best: Option<&mut [T]>,
    values: &[T],
) -> Result<()> {
    let mut own = dioid_cpu::memory::zeroed(if best.is_none() { outer * inner } else { 0 })?;
    let best = best.unwrap_or(&mut own);
    let pick = |best: T, &value: &T| if (value > best) == largest { value } else { best };
    for (block, best) in values.chunks_exact(len * inner).zip(best.chunks_exact_mut(inner)) {
        if inner == 1 {
            best[0] = block.iter().fold(block[0], pick);
            continue;
        }
        best.copy_from_slice(&block[..inner]);
        for row in block.chunks_exact(inner) {
            best.iter_mut().zip(row).for_each(|(best, value)| *best = pick(*best, value));
        }
    }
    winners.into_iter().for_each(|winners| first_equal(values, sizes, best, winners));
    Ok(())
}

/// The first index along the middle axis that holds `best`, or a NaN.
fn first_equal<T: Element>(
    values: &[T],
    [_, len, inner]: [usize; 3],
    best: &[T],
    winners: &mut [i64],
) {
    /// Elements tested without a branch.
    const RUN: usize = 32;

    #[allow(clippy::eq_op, reason = "the test for NaN of any element type")]
    let wins = |value: T, best: T| (value == best) | (value != value);
    let blocks = values.chunks_exact(len * inner).zip(best.chunks_exact(inner));
    for ((block, best), winners) in blocks.zip(winners.chunks_exact_mut(inner)) {
        if inner == 1 {
            let holds =
                |run: &[T]| run.iter().fold(false, |any, &value| any | wins(value, best[0]));
            let start = block.chunks(RUN).position(holds).unwrap_or(0) * RUN;
            let within = block[start..].iter().position(|&value| wins(value, best[0]));
            winners[0] = (start + within.unwrap_or(0)) as i64;
            continue;
        }
        for (index, row) in block.chunks_exact(inner).enumerate().rev() {
            for ((winner, &value), &best) in winners.iter_mut().zip(row).zip(best) {
                *winner = if wins(value, best) { index as i64 } else { *winner };
            }
        }
    }
}
