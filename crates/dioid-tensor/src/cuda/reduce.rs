//! Reductions along the middle axis of `[outer, len, inner]`. Results are wide, and `[outer, 1, inner]`.

use bytemuck::{Pod, Zeroable};
use dioid_cuda::{Arguments, Grid, Module, arguments, module};

use super::{address, address_or_null, class, computed, dense, launch_named, map, unwritten};
use crate::{DType, Result, Tensor};

const REDUCE: Module = module!("reduce");

/// How threads share the lines, as in `kernels/lines.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Lines {
    sizes: [usize; 3],
    /// Few long lines are cut into parts, whose results a further launch reduces.
    pub parts: usize,
    span: usize,
    blocks: usize,
    across: u32,
    along: u32,
}

impl Lines {
    /// The plan for these sizes, with enough blocks to fill a device.
    pub fn new(sizes: [usize; 3]) -> Self {
        Self::filling(sizes, 1024)
    }

    /// The plan that leaves each line to one block, unless that would leave most of a device idle.
    pub(crate) fn uncut(sizes: [usize; 3]) -> Option<Self> {
        Some(Self::filling(sizes, 256)).filter(|lines| lines.parts == 1)
    }

    fn filling(sizes @ [outer, len, inner]: [usize; 3], blocks: usize) -> Self {
        /// The fewest elements of a thread that are worth another part, and the most that it takes.
        const RUN: [usize; 2] = [32, 4096];
        let across = inner.next_power_of_two().min(32);
        // Merging costs a thread as much as a few quads do. But a short line is still read side by side.
        let along = len.div_ceil(16).max(len.div_ceil(4).min(8 / across));
        let along = along.next_power_of_two().min(256 / across);
        let whole = outer.div_ceil(Self::in_block(outer, across * along)) * inner.div_ceil(across);
        let parts =
            (blocks / whole).min(len / (along * RUN[0])).max(len.div_ceil(along * RUN[1])).max(1);
        // No part may be empty.
        let span = len.div_ceil(parts).max(1).next_multiple_of(4);
        let parts = len.div_ceil(span).max(1);
        Self {
            sizes,
            parts,
            span,
            blocks: whole * parts,
            across: across as u32,
            along: along as u32,
        }
    }

    /// The outer indices of a block, if each takes this many threads.
    fn in_block(outer: usize, threads: usize) -> usize {
        outer.next_power_of_two().clamp(32 / threads, 256 / threads)
    }

    /// The launch of a kernel that takes it.
    pub fn grid(&self) -> Grid {
        let each = self.across * self.along;
        Grid {
            blocks: self.blocks,
            threads: each * Self::in_block(self.sizes[0], each as usize) as u32,
        }
    }

    /// Runs a kernel of `kernels/reduce.cu`, and gives the results of the parts.
    fn reduce(
        self,
        family: &str,
        x: &Tensor,
        before: Arguments,
        after: Arguments,
    ) -> Result<Tensor> {
        let (x, name) = (dense(x)?, format!("{family}_{}", class(x.dtype)));
        let out = unwritten(x.device(), &self.results(), computed(x.dtype))?;
        let arguments = arguments![self, address(&x)?, map::kind(x.dtype)].then(before);
        let arguments = arguments.with(address(&out)?).then(after);
        launch_named(&REDUCE, &name, x.device(), self.grid(), arguments).map(|()| out)
    }

    fn results(&self) -> [usize; 3] {
        [self.sizes[0], self.parts, self.sizes[2]]
    }
}

/// `Σ x / divisor`, or with `tops` that of `exp(x - tops)`.
pub(crate) fn sum(
    x: &Tensor,
    sizes: [usize; 3],
    tops: Option<&Tensor>,
    divisor: f64,
) -> Result<Tensor> {
    let lines = Lines::new(sizes);
    let options = arguments![address_or_null(tops)?, if lines.parts == 1 { divisor } else { 1.0 }];
    let sums = lines.reduce("sum", x, options, arguments![])?;
    if lines.parts == 1 { Ok(sums) } else { sum(&sums, lines.results(), None, divisor) }
}

/// The extremes, and their first indices.
pub(crate) fn extreme(x: &Tensor, mut sizes: [usize; 3], largest: bool) -> Result<[Tensor; 2]> {
    // After the first round, each value stands for the winner of a part.
    let (mut best, mut indices) = (x.clone(), None);
    loop {
        let lines = Lines::new(sizes);
        let winners = unwritten(x.device(), &lines.results(), DType::I64)?;
        let options = arguments![address_or_null(indices.as_ref())?, i32::from(largest)];
        best = lines.reduce("extreme", &best, options, arguments![address(&winners)?])?;
        if lines.parts == 1 {
            return Ok([best, winners]);
        }
        (sizes, indices) = (lines.results(), Some(winners));
    }
}
