//! A loop on a device: the chunks' graphs are applied as they are, one launch an operation.

use std::collections::HashMap;
use std::ops::Range;

use dioid_tensor::internal::Record;
use dioid_tensor::{Result, Tensor, cuda};

use crate::operations::{Collect, Loop, Roles};
use crate::plan::{Phases, chunk, simplify};
use crate::records::TryVec;

/// What a chunk's values may take. Chunks are large, since each of their operations is one launch.
const CHUNK_BYTES: usize = 64 << 20;

impl cuda::CudaOp for Loop {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        let (inputs, history) = (cx.all_inputs(), cx.declared().len() > self.roles.results.len());
        let mut replay = Replay::new(self, history, CHUNK_BYTES)?;
        if (2..=replay.most).contains(&self.length) {
            return cx.set_outputs(replay.graph(self.length)?.replay("", inputs)?);
        }
        let mut outputs = replay.start(inputs, cx.declared())?;
        replay.range(&inputs[self.roles.carries..], 0, &mut outputs, 0..self.length)?;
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
