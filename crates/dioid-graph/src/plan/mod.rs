//! Planning a loop, from shapes alone.
//!
//! A loop runs in *chunks* of steps. What does not wait for the step before is done for the whole
//! chunk at once, around an inner loop of what does. Then elementwise runs are fused.

mod assembly;
mod chunk;
mod elementwise;
mod fuse;
mod phases;
mod recurrence;
#[cfg(feature = "cuda")]
mod replay;
mod simplify;

use dioid_tensor::Result;
use dioid_tensor::internal::Record;

pub use self::chunk::batch_all;
use self::fuse::fuse;
use self::phases::Phases;
#[cfg(feature = "cuda")]
pub use self::replay::Replay;
use crate::loops::{Collect, Loop, Roles};
use crate::records::{bytes, like};

/// What a chunk's values may take: they then stay in L2.
const CHUNK_BYTES: usize = 256 << 10;

/// Every chunk streams the weights and their gradients, so it may be as large as they are, up to this.
const LARGEST_CHUNK_BYTES: usize = 8 << 20;

/// What they may take under a schedule, which is there to save memory.
const SEGMENT_BYTES: usize = 32 << 10;

/// Beyond this many steps, a chunk's fixed costs are nothing.
const MOST_STEPS: usize = 1024;

/// The graphs that run a loop.
pub struct Plan {
    pub roles: Roles,
    pub reverse: bool,
    /// The elements that one step gives for each result.
    pub sizes: Vec<usize>,
    /// The longest first.
    pub stages: Vec<Stage>,
}

/// The graph of a chunk.
pub struct Stage {
    /// The steps, which its sequences and stacked results have as a first axis. `None` is one step
    /// without that axis.
    pub steps: Option<usize>,
    pub graph: Record,
}

impl Plan {
    pub fn new(of: &Loop, history: bool) -> Result<Self> {
        Self::with_chunks(of, history, None, |most| {
            let steps = even_chunks(of.length, most);
            [steps, of.length % steps].into_iter().filter(|&steps| steps > 0).collect()
        })
    }

    /// A plan with small chunks, whose stages add up to any length. Each stage packs the weights for
    /// itself, so large ones get few stages.
    pub fn for_segments(of: &Loop, history: bool) -> Result<Self> {
        let small = streamed(&of.body, &of.roles) <= SEGMENT_BYTES;
        let lengths: &[usize] = if small { &[256, 64, 32, 16, 8, 4, 2, 1] } else { &[16, 1] };
        Self::with_chunks(of, history, Some(SEGMENT_BYTES), |most| {
            lengths.iter().copied().filter(|&steps| steps <= most).collect()
        })
    }

    /// `lengths` gives the steps of each stage, from the most that fit in `bytes`.
    fn with_chunks(
        of: &Loop,
        history: bool,
        bytes: Option<usize>,
        lengths: impl FnOnce(usize) -> Vec<usize>,
    ) -> Result<Self> {
        let (mut body, roles) = of.with_history(history);
        let mut stages = Vec::new();
        if !of.is_residue {
            body = simplify::simplify(&body)?;
            let phases = Phases::new(&body, &roles);
            let bytes = bytes
                .unwrap_or_else(|| streamed(&body, &roles).clamp(CHUNK_BYTES, LARGEST_CHUNK_BYTES));
            let most = (bytes / phases.bytes_per_step().max(1)).min(MOST_STEPS).min(of.length);
            if most > 1 {
                for steps in lengths(most) {
                    let graph = fuse(&chunk::chunk(&phases, steps, of.reverse)?, roles.varying())?;
                    stages.push(Stage { steps: Some(steps), graph });
                }
            }
        }
        if stages.is_empty() {
            stages.push(Stage { steps: None, graph: fuse(&body, roles.varying())? });
        }
        let sizes = like(&body, &body.results).map(|result| result.len()).collect();
        Ok(Self { roles, reverse: of.reverse, sizes, stages })
    }
}

/// The bytes of the shared arguments and the sums.
fn streamed(body: &Record, roles: &Roles) -> usize {
    let sums =
        like(body, &body.results).zip(&roles.results).filter(|(_, role)| **role == Collect::Sum);
    let all = like(body, &body.arguments[roles.varying()..]).chain(sums.map(|(sum, _)| sum));
    all.map(bytes).fold(0, usize::saturating_add)
}

/// The steps of a chunk: at most `most`, and a divisor of `length` if one is near.
fn even_chunks(length: usize, most: usize) -> usize {
    let divisor =
        (most.div_ceil(2).max(2)..=most).rev().find(|&steps| length.is_multiple_of(steps));
    divisor.unwrap_or_else(|| length.div_ceil(length.div_ceil(most)))
}
