//! Planning a loop, from shapes alone.
//!
//! A loop runs in *chunks* of steps. What does not wait for the step before is done for the whole
//! chunk at once, around an inner loop of what does:
//!
//! ```text
//! once:            what depends on the shared arguments alone
//! for each chunk:
//!     before:      what depends on the sequences too, batched over the chunk's steps
//!     for each step:
//!         inner:   what the next carry needs, and what has no batching rule
//!     after:       the rest, batched
//! ```
//!
//! The passes are [`simplify`](simplify()), [`Phases`], [`chunk`](chunk()) and [`fuse`](fuse()), in that order.

mod assembly;
mod chunk;
mod elementwise;
mod fuse;
mod phases;
mod recurrence;
mod short_row;
mod simplify;

use dioid_cpu::tuning::LOOP_CHUNK_BYTES;
use dioid_tensor::Result;
use dioid_tensor::internal::Record;

pub use self::chunk::{batch_all, chunk};
use self::fuse::fuse;
pub use self::phases::Phases;
pub use self::simplify::simplify;
use crate::operations::{ChunkGraph, Collect, Loop, LoopPlan, Roles};
use crate::records::{like, total_bytes};

/// Every chunk streams the weights and their gradients, so it may be as large as they are, up to this.
const LARGEST_CHUNK_BYTES: usize = 8 << 20;

/// The memory that a chunk's values may take under a schedule, which is there to save memory.
const SEGMENT_BYTES: usize = 32 << 10;

/// With this many steps, a chunk's fixed costs are already negligible.
const MOST_STEPS: usize = 1024;

/// The plan for all of a loop's steps.
pub fn for_whole(of: &Loop, history: bool) -> Result<LoopPlan> {
    with_chunks(of, history, None, &|most| {
        let steps = even_chunks(of.length, most);
        [steps, of.length % steps].into_iter().filter(|&steps| steps > 0).collect()
    })
}

/// A plan with small chunks, whose lengths add up to any number of steps. Each length packs the weights
/// for itself, so large weights get few lengths.
pub fn for_segments(of: &Loop, history: bool) -> Result<LoopPlan> {
    let small = streamed(&of.body, &of.roles) <= SEGMENT_BYTES;
    let lengths: &[usize] = if small { &[256, 64, 32, 16, 8, 4, 2, 1] } else { &[16, 1] };
    with_chunks(of, history, Some(SEGMENT_BYTES), &|most| {
        lengths.iter().copied().filter(|&steps| steps <= most).collect()
    })
}

/// `lengths` gives the steps of each kind of chunk, from the most that fit in `bytes`.
fn with_chunks(
    of: &Loop,
    history: bool,
    bytes: Option<usize>,
    lengths: &dyn Fn(usize) -> Vec<usize>,
) -> Result<LoopPlan> {
    let (mut body, roles) = of.with_history(history);
    let mut chunks = Vec::new();
    if !of.is_inner {
        body = simplify(&body)?;
        let phases = Phases::new(&body, &roles);
        let bytes = bytes.unwrap_or_else(|| {
            streamed(&body, &roles).clamp(LOOP_CHUNK_BYTES, LARGEST_CHUNK_BYTES)
        });
        let most = (bytes / phases.bytes_per_step().max(1)).min(MOST_STEPS).min(of.length);
        if most > 1 && phases.gains_from_chunks() {
            for steps in lengths(most) {
                let graph = fuse(&chunk(&phases, steps, of.reverse)?, roles.varying())?;
                chunks.push(ChunkGraph { steps: Some(steps), graph });
            }
        }
    }
    if chunks.is_empty() {
        chunks.push(ChunkGraph { steps: None, graph: fuse(&body, roles.varying())? });
    }
    let sizes = like(&body, &body.results).map(|result| result.len()).collect();
    Ok(LoopPlan { roles, reverse: of.reverse, sizes, chunks })
}

/// The bytes of the shared arguments and the sums.
fn streamed(body: &Record, roles: &Roles) -> usize {
    let sums =
        like(body, &body.results).zip(&roles.results).filter(|(_, role)| **role == Collect::Sum);
    total_bytes(like(body, &body.arguments[roles.varying()..]).chain(sums.map(|(sum, _)| sum)))
}

/// The steps of a chunk: at most `most`, and a divisor of `length` if one is near.
fn even_chunks(length: usize, most: usize) -> usize {
    let divisor =
        (most.div_ceil(2).max(2)..=most).rev().find(|&steps| length.is_multiple_of(steps));
    divisor.unwrap_or_else(|| length.div_ceil(length.div_ceil(most)))
}
