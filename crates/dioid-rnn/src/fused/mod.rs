//! A layer over a whole sequence as one operation, and its gradient as another.
//!
//! Rows are independent, so each row's live steps are closed up and the rows are sorted by their
//! number. *Round* `j` then takes the `j`-th live step of a prefix of the rows, and any mask costs
//! only its live steps. Rounds come in *chunks*: the products that do not wait for the state are
//! done once a chunk, which keeps them large and keeps memory from growing with the steps.
//!
//! An LSTM's projection is one more product a round: `h = weight_hr · m`, where `m = o * φ(c)`. It is
//! never wider than `H`, so `h` lies at the start of the rows and planes that would otherwise hold `m`.

mod activation;
mod backward;
#[cfg(feature = "cuda")]
mod cuda;
mod forward;
mod gates;
mod gradients;
mod op;
mod products;
mod rows;
mod schedule;
mod sequence;
mod slopes;
mod step;
mod weights;

pub use op::Recurrence;
pub use weights::{Prepared, prepare};

use std::ops::Range;

use crate::cell::Cell;
use crate::layout::Layout;

/// The sizes and options of a checked call.
#[derive(Clone, Copy, Debug)]
pub struct Form {
    /// The name that errors show.
    pub name: &'static str,
    pub cell: Cell,
    pub layout: Layout,
    /// The tensors of one direction: the two kernels, its biases, and the projection if it `projects`.
    pub tensors: usize,
    pub projects: bool,
    /// 1, or 2 for a layer whose second direction runs backwards and is put back in input order.
    pub directions: usize,
    /// `B`, `T`, `I` and `H`.
    pub rows: usize,
    pub steps: usize,
    pub inputs: usize,
    pub units: usize,
    /// The width of `h`: `P` or `H`.
    pub outputs: usize,
    pub time_major: bool,
    /// Whether a lone direction runs backwards. Its outputs stay in the order computed.
    pub backwards: bool,
    /// Whether a step that is not live repeats the output before it.
    pub repeats: bool,
    /// Whether the outputs have all steps, or only the last.
    pub sequences: bool,
    /// Which of the [`Optional`] inputs are given.
    pub given: [bool; 4],
}

/// The inputs that may follow `x` and the weights, in order. States are `[D, B, _]` in the wide type.
#[derive(Clone, Copy)]
enum Optional {
    Hidden,
    Memory,
    Mask,
    Lengths,
}

impl Form {
    /// The index of a direction's input kernel, which its other tensors follow.
    fn weights(&self, direction: usize) -> usize {
        1 + direction * self.tensors
    }

    /// The places of the biases among a direction's tensors.
    fn biases(&self) -> Range<usize> {
        2..self.tensors - usize::from(self.projects)
    }

    /// The index of a direction's projection.
    fn projection(&self, direction: usize) -> Option<usize> {
        self.projects.then(|| self.weights(direction) + self.biases().end)
    }

    /// The widths of `h` and of an LSTM's `c`.
    fn state_widths(&self) -> [usize; 2] {
        [self.outputs, self.units]
    }

    fn input(&self, which: Optional) -> Option<usize> {
        let before = self.given[..which as usize].iter().filter(|&&given| given).count();
        self.given[which as usize].then(|| self.weights(self.directions) + before)
    }

    fn input_count(&self) -> usize {
        self.weights(self.directions) + self.given.iter().filter(|&&given| given).count()
    }

    /// The size of the outputs' time axis.
    fn slots(&self) -> usize {
        if self.sequences { self.steps } else { 1 }
    }

    /// The weights that every round reads: the recurrent kernel's, and the projection's.
    fn round_weights(&self) -> usize {
        ((self.cell.gates() + usize::from(self.projects)) * self.units).saturating_mul(self.outputs)
    }

    /// The multiply-adds of one row's step.
    fn step_work(&self) -> usize {
        (self.cell.gates() * self.units)
            .saturating_mul(self.inputs)
            .saturating_add(self.round_weights())
    }

    /// The values that a live step keeps for the backward pass: whole planes of `H`.
    fn saved_width<T>(&self) -> usize {
        gates::planes(self.cell) * padded::<T>(self.units)
    }
}

/// `len` values rounded up to cache lines, which are whole vectors at every SIMD level.
fn padded<T>(len: usize) -> usize {
    len.next_multiple_of(64 / size_of::<T>())
}

/// The distance between scratch rows of `len` values: an odd number of lines, so that the rows of a
/// tile fall in different cache sets.
fn pitch<T>(len: usize) -> usize {
    padded::<T>(len) | (64 / size_of::<T>())
}
