//! Long rows in pieces: how a schedule cuts them, and the order in which the backward pass meets them.
//!
//! The backward pass evaluates each piece again, from a state that was kept or that the binomial schedule
//! rebuilds.

use std::ops::Range;

use dioid_checkpoint::internal::{Kind, Move, revolve};
use dioid_cpu::memory::Scratch;
use dioid_cpu::parallel;
use dioid_cpu::simd::Real;
use dioid_tensor::Result;

/// Without a schedule, the search for a row's best structure keeps states of about so many bytes.
pub const SEARCH_BYTES: usize = 32 << 20;
/// A piece takes about this many bytes, unless a schedule asks for less.
pub const PIECE_BYTES: usize = 4 << 20;
/// The steps of a piece. Fewer would not outweigh loading what all steps share, and more would let
/// the roundings of the backward pass add up.
const PIECE_STEPS: [usize; 2] = [16, 1024];
/// A budget is shared by as many tasks at once as can each have this much, and 64 steps.
const LEAST_SHARE: usize = 256 << 10;

/// Calls `run` with the schedule of each of `tasks`, on as many threads as the budget has shares.
///
/// The shares depend on the sizes alone, as the pieces decide the order of some sums.
pub fn sharing<R>(
    schedule: Kind,
    tasks: usize,
    step_bytes: usize,
    run: impl FnOnce(Kind) -> R,
) -> R {
    let Kind::Budget(bytes) = schedule else { return run(schedule) };
    let shares = (bytes / step_bytes.saturating_mul(64).max(LEAST_SHARE)).clamp(1, tasks.max(1));
    parallel::confined(shares, || run(Kind::Budget(bytes / shares)))
}

/// What to do with the steps of a piece, given the state before them.
pub enum PieceJob<'a, T> {
    /// Replace the state with that after them.
    Advance(&'a mut [T]),
    /// Run the backward pass through them.
    Reverse(&'a [T]),
}

impl<T> PieceJob<'_, T> {
    /// The state before the piece.
    pub fn state(&self) -> &[T] {
        match self {
            Self::Advance(state) => state,
            Self::Reverse(state) => state,
        }
    }
}

/// Does a job for the piece that has these steps.
pub type RunPiece<'a, T> = dyn FnMut(Range<usize>, PieceJob<'_, T>) -> Result<()> + 'a;

#[derive(Clone, Copy)]
pub struct Pieces {
    /// The steps of the row, and of a piece.
    len: usize,
    steps: usize,
    /// The most states to keep, and the numbers in each.
    slots: usize,
    state_len: usize,
}

impl Pieces {
    pub fn whole(len: usize) -> Self {
        Self { len, steps: len.max(1), slots: 2, state_len: 0 }
    }

    /// For `len` steps that each take `step_bytes`, and hand on `state_len` numbers.
    pub fn new<T>(schedule: Kind, len: usize, step_bytes: usize, state_len: usize) -> Self {
        let usual = (PIECE_BYTES / step_bytes).clamp(PIECE_STEPS[0], PIECE_STEPS[1]);
        let (most, slots) = match schedule {
            Kind::Direct => {
                // Pieces of this many steps take as much memory as the states between them.
                let balanced =
                    (len.saturating_mul(state_len * size_of::<T>()) / step_bytes).isqrt();
                (balanced.clamp(usual, PIECE_STEPS[1]), usize::MAX)
            }
            Kind::Every(steps) => (steps.min(PIECE_STEPS[1]), usize::MAX),
            Kind::Snapshots(slots) => (1, slots),
            Kind::Budget(bytes) => {
                let steps = (bytes / 2 / step_bytes).clamp(1, usual);
                let slots = bytes.saturating_sub(steps * step_bytes) / size_of::<T>() / state_len;
                // With fewer, the time would grow with a power of the length.
                (steps, slots.max((len / steps).max(1).ilog2() as usize))
            }
        };
        match len.div_ceil(most) {
            0 | 1 => Self::whole(len),
            count => {
                Self { len, steps: len.div_ceil(count), slots: slots.clamp(2, count), state_len }
            }
        }
    }

    /// The most steps of a piece.
    pub fn longest(&self) -> usize {
        self.steps
    }

    fn count(&self) -> usize {
        self.len.div_ceil(self.steps).max(1)
    }

    fn steps_of(&self, piece: usize) -> Range<usize> {
        piece * self.steps..self.len.min((piece + 1) * self.steps)
    }

    /// Advances through all pieces but the last, and then gives that one to [`PieceJob::Reverse`].
    pub fn forward<T: Real>(&self, run: &mut RunPiece<'_, T>) -> Result<()> {
        let (mut state, last) = (Scratch::new(self.state_len)?, self.count() - 1);
        (0..last).try_for_each(|piece| run(self.steps_of(piece), PieceJob::Advance(&mut state)))?;
        run(self.steps_of(last), PieceJob::Reverse(&state))
    }

    /// Gives each piece to [`PieceJob::Reverse`], last to first. Before the last piece gets that job, each
    /// other has been advanced exactly once.
    pub fn reverse<T: Real>(&self, run: &mut RunPiece<'_, T>) -> Result<()> {
        let (mut states, len) = (Scratch::matrix(self.slots, self.state_len)?, self.state_len);
        revolve(0..self.count(), self.slots, |action, pieces, slot| {
            let mut advance = |mut pieces: Range<usize>, from: usize| {
                states.copy_within(from * len..(from + 1) * len, (from + 1) * len);
                let state = &mut states[(from + 1) * len..][..len];
                pieces.try_for_each(|piece| run(self.steps_of(piece), PieceJob::Advance(state)))
            };
            if let Move::Advance = action {
                return advance(pieces, slot);
            }
            let slot_of = |piece: usize| slot + piece - pieces.start;
            for piece in pieces.start..pieces.end - 1 {
                advance(piece..piece + 1, slot_of(piece))?;
            }
            pieces.clone().rev().try_for_each(|piece| {
                run(self.steps_of(piece), PieceJob::Reverse(&states[slot_of(piece) * len..][..len]))
            })
        })
    }
}
