//! The binomial schedule of Griewank and Walther (Revolve, ACM TOMS 26, 2000).
//!
//! With `s` snapshots, the start among them, and no step run more than `r` times, `binom(s + r, s)`
//! steps can be reversed.

use std::ops::Range;

use dioid_tensor::Result;

/// `binom(a + b, a)`, or `u128::MAX` if that is too large to work out.
fn reach(a: u128, b: u128) -> u128 {
    let grow = |product: u128, i| product.checked_mul(a.max(b) + i).map(|product| product / i);
    (1..=a.min(b)).try_fold(1, grow).unwrap_or(u128::MAX)
}

/// The least `r` for so many steps.
fn repeats(steps: u128, snapshots: u128) -> u128 {
    let mut high = 1;
    while reach(snapshots, high) < steps {
        high *= 2;
    }
    let mut low = high / 2;
    while low < high {
        let middle = low.midpoint(high);
        (low, high) =
            if reach(snapshots, middle) < steps { (middle + 1, high) } else { (low, middle) };
    }
    low
}

/// How far to go before the next snapshot, of at least 2 steps.
pub fn advance(steps: usize, snapshots: usize) -> usize {
    let (steps, snapshots) = (steps as u128, snapshots as u128);
    let fewer = repeats(steps, snapshots) - 1;
    reach(snapshots, fewer).min(steps - reach(snapshots - 1, fewer)) as usize
}

/// The forward steps that a reversal takes, besides one for each step's own gradient.
pub fn recomputed(steps: usize, snapshots: usize) -> u64 {
    let (steps, snapshots) = (steps as u128, snapshots as u128);
    let Some(fewer) = repeats(steps, snapshots).checked_sub(1) else { return 0 };
    ((fewer + 1) * steps)
        .checked_sub(reach(snapshots + 1, fewer))
        .and_then(|count| count.try_into().ok())
        .unwrap_or(u64::MAX)
}

/// What to do with some steps, from the carry in a slot.
pub enum Move {
    /// Run them, and hold the carry after them in the next slot.
    Advance,
    /// Reverse them. All their carries fit in the slots from this one on, which are then free.
    Reverse,
}

/// Makes the moves that reverse the steps at `positions`, whose first carry is in slot 0.
pub fn revolve(
    positions: Range<usize>,
    slots: usize,
    mut make: impl FnMut(Move, Range<usize>, usize) -> Result<()>,
) -> Result<()> {
    // The step whose carry each slot holds, and the first step that has been reversed.
    let (mut held, mut end) = (vec![positions.start], positions.end);
    while let Some(&start) = held.last() {
        let (slot, free) = (held.len() - 1, slots - held.len());
        if end - start <= free + 1 {
            make(Move::Reverse, start..end, slot)?;
            end = start;
            held.pop();
        } else {
            let next = start + advance(end - start, free);
            make(Move::Advance, start..next, slot)?;
            held.push(next);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_schedule_is_the_best_of_all() {
        const STEPS: usize = 120;
        let mut fewer: Vec<u64> =
            (0..=STEPS).map(|steps| if steps > 1 { u64::MAX / 2 } else { 0 }).collect();
        for snapshots in 1..8 {
            let mut best = vec![0; STEPS + 1];
            for steps in 2..=STEPS {
                let cost = |first: usize| first as u64 + best[first] + fewer[steps - first];
                let least = (1..steps).map(cost).min().unwrap();
                assert_eq!(
                    (cost(advance(steps, snapshots)), recomputed(steps, snapshots)),
                    (least, least)
                );
                best[steps] = least;
            }
            fewer = best;
        }
    }

    #[test]
    fn large_figures() {
        assert_eq!(recomputed(1000, 10), 3636);
        assert_eq!(recomputed(1 << 31, 1), (1 << 30) * ((1 << 31) - 1));
        assert_eq!(recomputed(usize::MAX, 1), u64::MAX);
        assert_eq!(recomputed(usize::MAX, usize::MAX), u64::MAX - 1);
    }
}
