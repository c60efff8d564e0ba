//! What a model's row provides to the engine.

use std::ops::Range;

use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::Result;
use dioid_cpu::parallel::Threads;
use dioid_cpu::simd::{MAX_LANES, Real};

use super::graph::Hypergraph;
use crate::backend::derived::Derived;
use crate::backend::structures::{Decoded, Part};

/// One row of a model. The implementing type holds whatever describes that row, such as lengths or a target.
pub trait Recurrence: Send + Sync {
    /// The number of its steps, words or frames, or of the items of both its sequences. A row without items
    /// reads no score, and no structure has more than two parts for each item, besides a start and an end.
    fn items(&self) -> usize;

    /// The size of a step, if the recurrence has one for each item and can be cut between any two.
    fn step_size(&self) -> Option<StepSize> {
        None
    }

    /// Numbers that decide the hypergraph among the rows of a batch. A thread keeps its last hypergraph, and
    /// uses it again for a row with the same key.
    fn key(&self) -> Option<Vec<usize>> {
        None
    }

    /// What gives its main scores, if they are not stored.
    fn derived(&self) -> Option<&Derived> {
        None
    }

    /// Lists the row's [choices](crate::centring). They may overlap, and hold no padding.
    fn choices(&self, choices: &mut dyn Choices) -> Result<()>;

    /// Whether masking a position masks whole choices and nothing else, so that centring removes the mask.
    fn is_masked_by_choices(&self) -> bool {
        false
    }

    /// Writes the recurrence into an empty hypergraph. If it has a step size, it writes only these `steps`.
    fn build(&self, steps: Range<usize>, graph: &mut Hypergraph) -> Result<()>;

    /// Writes, over -1s, the indices of the parts that a backtrace met in one hypergraph, last step first.
    fn encode(&self, parts: &[Part], indices: &mut [i64]);

    /// Completes the indices, after the backtrace's last hypergraph.
    fn tidy(&self, _: &mut [i64]) {}

    /// Calls `visit` for each use of a part by the structure with these indices.
    fn decode(&self, indices: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded;

    /// Gives the best score and writes its indices, if the row has a faster search than the hypergraph's. That
    /// has the hypergraph's sums, to the bit, and takes the same hyperedge in a tie.
    fn best(&self, _: OwnSearch<'_>, _indices: &mut [i64]) -> Result<Option<f64>> {
        Ok(None)
    }
}

/// What a row's own search works with.
#[derive(Clone, Copy)]
pub struct OwnSearch<'a> {
    pub scores: &'a dyn ReadScores,
    /// What the states that it keeps may take.
    pub bytes: usize,
    pub threads: Threads,
}

/// A row's centred scores, as f64.
pub trait ReadScores: Sync {
    /// Reads the scores at some offsets of one line of the first input, and tells whether all are below +inf,
    /// which NaN is not.
    fn pick(&self, line: usize, offsets: &[usize], to: &mut [f64]) -> bool;
}

impl<I: Real> ReadScores for &[MatRef<'_, I>] {
    fn pick(&self, line: usize, offsets: &[usize], to: &mut [f64]) -> bool {
        let line = self[0].row(line);
        to.iter_mut().zip(offsets).fold(true, |is_clean, (to, &offset)| {
            *to = line[offset].as_f64();
            is_clean & (line[offset] < I::infinity())
        })
    }
}

/// The size of one step of a recurrence.
#[derive(Clone, Copy)]
pub struct StepSize {
    /// At most this many cells pass from one step to the next.
    pub state: usize,
    /// The cells of a step, leaves included.
    pub cells: usize,
}

impl StepSize {
    /// The most cells that a run of `len` takes, at any SIMD level.
    pub fn room(len: usize) -> usize {
        len.next_multiple_of(MAX_LANES)
    }
}

/// Evenly spaced parts of one line.
#[derive(Clone, Copy)]
pub struct PartRun {
    pub first: Part,
    pub len: usize,
    pub stride: usize,
}

impl PartRun {
    pub fn adjacent(first: Part, len: usize) -> Self {
        Self { first, len, stride: 1 }
    }

    pub fn offsets(self) -> impl Iterator<Item = usize> {
        (0..self.len).map(move |index| self.first.offset + index * self.stride)
    }
}

/// Takes a row's choices.
pub trait Choices {
    /// Takes the parts of a choice, of which every structure `uses` so many. A run may come more than once,
    /// but runs do not overlap otherwise. The iterator is nearly always dropped after its first run.
    fn add(&mut self, uses: usize, runs: &mut dyn Iterator<Item = PartRun>) -> Result<()>;

    /// Takes a choice that is one run.
    fn add_run(&mut self, uses: usize, run: PartRun) -> Result<()> {
        self.add(uses, &mut std::iter::once(run))
    }
}
