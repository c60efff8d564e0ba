//! A loop on a device. The chunks' graphs are applied as they are, with one launch for each operation.
//!
//! What remains in a chunk's inner loop would take those launches at every step. So a *block* of its steps is
//! captured as a CUDA graph, on buffers that stay in place, and each later block is a copy in, one launch of
//! that graph, and a copy out.

use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};

use dioid_tensor::internal::Record;
use dioid_tensor::{Result, Tensor, cuda};

use crate::operations::{Collect, Loop, Roles};
use crate::plan::{Phases, chunk, simplify};
use crate::records::TryVec;

/// What a chunk's values may take. Chunks are large, since each of their operations is one launch.
const CHUNK_BYTES: usize = 64 << 20;

/// Capturing a block costs several times as much as launching its steps, so a loop must have this many blocks.
const LEAST_BLOCKS: usize = 8;

/// The fewest and the most steps of a block, and what its buffers may take.
const BLOCK_STEPS: RangeInclusive<usize> = 4..=32;
const BLOCK_BYTES: usize = 16 << 20;

impl cuda::CudaOp for Loop {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        let (inputs, history) = (cx.all_inputs(), cx.declared().len() > self.roles.results.len());
        let mut replay = Replay::new(self, history, CHUNK_BYTES)?;
        if (2..=replay.most).contains(&self.length) {
            return cx.set_outputs(replay.graph(self.length)?.replay("", inputs)?);
        }
        let mut outputs = replay.start(inputs, cx.declared())?;
        let (rest, mut left) = (&inputs[self.roles.carries..], 0..self.length);
        if replay.most == 1 {
            left = replay.blocks(rest, &mut outputs, self.length)?;
        }
        replay.range(rest, 0, &mut outputs, left)?;
        cx.set_outputs(outputs)
    }
}

/// Runs any range of a loop's steps.
pub struct Replay {
    body: Record,
    roles: Roles,
    reverse: bool,
    /// The steps of the longest chunk.
    most: usize,
    chunks: HashMap<usize, Record>,
}

impl Replay {
    /// For chunks that hold about `bytes`.
    pub fn new(of: &Loop, history: bool, bytes: usize) -> Result<Self> {
        let ((mut body, roles), mut most) = (of.with_history(history), 1);
        if !of.is_inner {
            body = simplify(&body)?;
            most = (bytes / Phases::new(&body, &roles).bytes_per_step().max(1)).max(1);
        }
        Ok(Self { body, roles, reverse: of.reverse, most, chunks: HashMap::new() })
    }

    /// The outputs before any step: the first carries, room for stacks, and zeros for sums.
    pub fn start(&self, inputs: &[Tensor], like: &[Tensor]) -> Result<Vec<Tensor>> {
        let output = |(index, (like, role)): (usize, (&Tensor, &Collect))| match role {
            Collect::Carry => Ok(inputs[index].clone()),
            Collect::Stack => cuda::unwritten_like(like, like.shape()),
            Collect::Sum => cuda::zeroed_like(like, like.shape()),
        };
        like.iter().zip(&self.roles.results).enumerate().map(output).try_vec()
    }

    fn graph(&mut self, steps: usize) -> Result<&Record> {
        if !self.chunks.contains_key(&steps) {
            let graph = chunk(&Phases::new(&self.body, &self.roles), steps, self.reverse)?;
            self.chunks.insert(steps, graph);
        }
        Ok(&self.chunks[&steps])
    }

    /// Takes `outputs` through a loop in blocks, and gives the steps that are left if it cannot.
    fn blocks(
        &mut self,
        rest: &[Tensor],
        outputs: &mut [Tensor],
        length: usize,
    ) -> Result<Range<usize>> {
        let (roles, sequences) = (self.roles.results.clone(), self.roles.sequences);
        let stacks = outputs.iter().zip(&roles).filter(|(_, role)| **role == Collect::Stack);
        let rows = rest[..sequences].iter().chain(stacks.map(|(stack, _)| stack));
        let step_bytes: usize = rows.map(|x| x.len() / length.max(1) * x.dtype().size()).sum();
        let steps =
            (length / LEAST_BLOCKS).min(*BLOCK_STEPS.end()).min(BLOCK_BYTES / step_bytes.max(1));
        let Some(first) = outputs.first().filter(|_| BLOCK_STEPS.contains(&steps)) else {
            return Ok(0..length);
        };
        let (gpu, reverse) = (cuda::gpu(first.device())?, self.reverse);
        let oriented =
            |Range { start, end }| if reverse { length - end..length - start } else { start..end };
        // The odd steps come first, so that whatever an operation sets up once is not captured.
        let odd = (length - 1) % steps + 1;
        self.range(rest, 0, outputs, oriented(0..odd))?;

        let block = |x: &Tensor| cuda::unwritten_like(x, &[&[steps], &x.shape()[1..]].concat());
        let mut inputs = rest[..sequences].iter().map(block).try_vec()?;
        inputs.extend_from_slice(&rest[sequences..]);
        let buffer = |(output, role): (&Tensor, &Collect)| match role {
            Collect::Carry => copied(output),
            Collect::Stack => block(output),
            Collect::Sum => Ok(output.clone()),
        };
        let buffers = outputs.iter().zip(&roles).map(buffer).try_vec()?;
        let carries = self.roles.carries;
        let graph = gpu.capture(|| {
            let mut ends = buffers.clone();
            self.range(&inputs, 0, &mut ends, 0..steps)?;
            // A carry may end as a view of a buffer that another is about to overwrite.
            let ends = ends[..carries].iter().map(copied).try_vec()?;
            buffers.iter().zip(&ends).try_for_each(|(buffer, end)| cuda::map::copy(buffer, end))
        })?;
        let Some(graph) = graph else { return Ok(oriented(odd..length)) };

        for start in (odd..length).step_by(steps) {
            let rows = |x: &Tensor| x.slice(0, oriented(start..start + steps));
            for (buffer, sequence) in inputs.iter().zip(&rest[..sequences]) {
                cuda::map::copy(buffer, &rows(sequence)?)?;
            }
            graph.launch()?;
            for ((stack, buffer), role) in outputs.iter().zip(&buffers).zip(&roles) {
                if *role == Collect::Stack {
                    cuda::map::copy(&rows(stack)?, buffer)?;
                }
            }
        }
        outputs[..carries].clone_from_slice(&buffers[..carries]);
        Ok(0..0)
    }

    /// Takes `outputs` through some steps. `rest` is the inputs after the carries. Its first `local`
    /// sequences have rows for these steps alone, and a stack may too.
    pub fn range(
        &mut self,
        rest: &[Tensor],
        local: usize,
        outputs: &mut [Tensor],
        steps: Range<usize>,
    ) -> Result<()> {
        let mut left = steps.clone();
        while !left.is_empty() {
            // After two lengths, powers of two keep the graphs few.
            let mut count = left.len().min(self.most);
            if self.chunks.len() > 1 && !self.chunks.contains_key(&count) {
                count = 1 << count.ilog2();
            }
            let first = if self.reverse { left.end - count } else { left.start };
            left = if self.reverse { left.start..first } else { first + count..left.end };
            let rows = |x: &Tensor, is_local: bool| {
                let first = if is_local { first - steps.start } else { first };
                if count == 1 { x.index(0, first) } else { x.slice(0, first..first + count) }
            };
            let mut inputs = outputs[..self.roles.carries].to_vec();
            for (index, x) in rest.iter().enumerate() {
                let is_sequence = index < self.roles.sequences;
                inputs.push(if is_sequence { rows(x, index < local)? } else { x.clone() });
            }
            let results =
                if count == 1 { &self.body } else { self.graph(count)? }.replay("", &inputs)?;
            for ((out, result), role) in outputs.iter_mut().zip(results).zip(&self.roles.results) {
                match role {
                    Collect::Carry => *out = result,
                    Collect::Stack => {
                        cuda::map::copy(&rows(out, out.shape()[0] == steps.len())?, &result)?
                    }
                    Collect::Sum => cuda::map::add(out, &result)?,
                }
            }
        }
        Ok(())
    }
}

fn copied(x: &Tensor) -> Result<Tensor> {
    let copy = cuda::unwritten_like(x, x.shape())?;
    cuda::map::copy(&copy, x).map(|()| copy)
}
