//! A checked call of a fused layer, and the layout of the residual that both backends keep.

use std::ops::Range;

use dioid_tensor::{Result, bail};

use crate::cell::Cell;
use crate::layout::Layout;

/// More steps than any memory holds. Only a broadcast or empty view has so many.
const MOST_STEPS: u64 = 1 << 44;

/// The sizes and options of a checked call.
#[derive(Clone, Copy, Debug)]
pub struct RnnPlan {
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
pub enum Optional {
    Hidden,
    Memory,
    Mask,
    Lengths,
}

impl RnnPlan {
    /// Refuses a call that would run for days.
    pub fn check_size(&self) -> Result<()> {
        let Self { rows, steps, .. } = *self;
        if (rows as u64).saturating_mul(steps as u64) > MOST_STEPS {
            bail!(OutOfMemory, "", "x has {rows} rows of {steps} steps; the limit is 2^44 in all");
        }
        Ok(())
    }

    /// The index of a direction's input kernel, which its other tensors follow.
    pub fn weights(&self, direction: usize) -> usize {
        1 + direction * self.tensors
    }

    /// The indices of the biases among a direction's tensors.
    pub fn biases(&self) -> Range<usize> {
        2..self.tensors - usize::from(self.projects)
    }

    /// The index of a direction's projection.
    pub fn projection(&self, direction: usize) -> Option<usize> {
        self.projects.then(|| self.weights(direction) + self.biases().end)
    }

    /// 1 for a GRU's `h`, or 2 with an LSTM's `c`.
    pub fn state_count(&self) -> usize {
        1 + usize::from(self.cell.is_lstm())
    }

    /// The widths of `h` and of an LSTM's `c`.
    pub fn state_widths(&self) -> [usize; 2] {
        [self.outputs, self.units]
    }

    /// The index of an optional input, if it is given.
    pub fn input(&self, which: Optional) -> Option<usize> {
        let before = self.given[..which as usize].iter().filter(|&&given| given).count();
        self.given[which as usize].then(|| self.weights(self.directions) + before)
    }

    pub fn input_count(&self) -> usize {
        self.weights(self.directions) + self.given.iter().filter(|&&given| given).count()
    }

    /// The size of the outputs' time axis.
    pub fn slots(&self) -> usize {
        if self.sequences { self.steps } else { 1 }
    }

    /// The weights that every round reads: the recurrent kernel's, and the projection's.
    pub fn round_weights(&self) -> usize {
        ((self.cell.gates() + usize::from(self.projects)) * self.units).saturating_mul(self.outputs)
    }

    /// The multiply-adds of one row's step.
    pub fn step_work(&self) -> usize {
        (self.cell.gates() * self.units)
            .saturating_mul(self.inputs)
            .saturating_add(self.round_weights())
    }

    /// The values that a live step keeps for the backward pass: whole planes of `H`.
    pub fn saved_width<T>(&self) -> usize {
        planes(self.cell) * padded::<T>(self.units)
    }
}

/// `len` values rounded up to cache lines, which are whole vectors at every SIMD level.
pub fn padded<T>(len: usize) -> usize {
    len.next_multiple_of(64 / size_of::<T>())
}

/// Which recurrent product a pass over the gates belongs to.
#[derive(Clone, Copy, PartialEq)]
pub enum GateStage {
    /// The product of `h`, which every cell has.
    Direct,
    /// The product of `r * h`, in a GRU that resets before it.
    Candidate,
}

/// The number of *planes*, vectors of `H` values, that the residual holds for each live step. They
/// are the activated gates in Keras's order, an [inner value](inner_plane), and the old `h`.
pub fn planes(cell: Cell) -> usize {
    cell.gates() + 2
}

/// The plane of an LSTM's old `c`. A GRU keeps `q_n` there, or `r * h` if it resets before the product.
pub fn inner_plane(cell: Cell) -> usize {
    cell.gates()
}

/// The plane of the old `h`.
pub fn hidden_plane(cell: Cell) -> usize {
    cell.gates() + 1
}
