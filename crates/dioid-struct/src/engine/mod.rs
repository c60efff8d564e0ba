//! One engine for every model.
//!
//! A [`Model`] states its recurrence once, as a [`Circuit`] of sums and products over runs of cells.
//! The engine evaluates that circuit in the semiring that a quantity needs.
//!
//! | File | Job |
//! | --- | --- |
//! | `circuit` | the language of recurrences |
//! | `kernel` | the numbers, and one rule's SIMD code in both directions |
//! | `centred` | a row's scores, less what all its structures share |
//! | `chart` | a circuit's values: from scores, and back to their gradients |
//! | `sweep` | a whole row, piece by piece |
//! | `quantity` | from sweeps to one row's numbers and their gradients |
//! | `walk`, `ranked` | from a chart to structures: the best or a sample, and the k best |
//! | `batch` | an operation's inputs, and the rows' threads |
//! | `inference`, `search` | the operations that give numbers, and those that give structures |
//! | `slopes` | a row's gradients, and their sum with a cotangent |
//! | `cuda` | the operations on a device, for the models that have kernels |
//! | `problem` | the quantities, on tensors of any float dtype |

mod batch;
mod centred;
mod chart;
mod circuit;
#[cfg(feature = "cuda")]
pub mod cuda;
mod inference;
mod kernel;
mod leaves;
mod problem;
mod quantity;
mod ranked;
mod search;
mod slopes;
mod sweep;
mod walk;

use std::ops::Range;

use dioid_cpu::memory;
use dioid_cpu::simd::MAX_LANES;
use dioid_tensor::Result;
#[cfg(feature = "cuda")]
use dioid_tensor::Tensor;
use dioid_tensor::op::Input;

pub use self::batch::{Batch, parts, product, share_rows};
pub use self::centred::{Choices, Parts};
pub use self::circuit::{Circuit, Leaves, Part, Terms, cell, run};
pub use self::problem::{Problem, rounded};
pub use self::quantity::{Quantity, log_partition};
pub use self::search::best;
pub use self::slopes::Slopes;
pub use self::sweep::Subject;

/// A family of structures, with the padded sizes of a batch.
pub trait Model: Send + Sync {
    /// Checks the lengths and other integers, and describes each of `count` rows.
    fn rows(&self, count: usize, integers: [Option<Input<'_>>; 3]) -> Result<Vec<Row>>;

    /// How one structure is written as indices.
    fn indices(&self) -> Indices;

    /// About how many terms the circuit of a full row has.
    fn terms(&self) -> usize;

    /// For a recurrence that can be cut between any two steps.
    fn steps(&self, _: &Row) -> Option<Steps> {
        None
    }

    /// Calls `visit` with each of a row's [choices](crate::centring). They may overlap, and hold no padding.
    fn choices(&self, row: &Row, visit: &mut Choices<'_>) -> memory::Result<()>;

    /// Whether masking a position masks whole choices and nothing else, so that centring removes it.
    fn is_masked_by_choices(&self) -> bool {
        false
    }

    /// Writes a row's recurrence into an empty circuit: if it has [`steps`](Self::steps), those given.
    fn circuit(&self, row: &Row, steps: Range<usize>, circuit: &mut Circuit) -> memory::Result<()>;

    /// Writes, over -1s, the indices of the parts that a walk met in one circuit, last step first.
    fn encode(&self, parts: &[Part], indices: &mut [i64]);

    /// Completes the indices, after the walk's last circuit.
    fn tidy(&self, _: &mut [i64]) {}

    /// Calls `visit` for each use of a part by the structure with these indices.
    fn decode(&self, row: &Row, indices: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded;

    /// Checks the integers on a device, and gives the kernels for them and the scores.
    #[cfg(feature = "cuda")]
    fn on_device(&self, _: &[Tensor], _: [Option<&Tensor>; 3]) -> Result<cuda::Opened> {
        Ok(cuda::Opened::NoPath)
    }
}

/// The sizes of one row.
#[derive(Clone, Default)]
pub struct Row {
    /// Its steps, words or frames, or the items of the first of two sequences.
    pub len: usize,
    /// The items of the second sequence.
    pub second_len: usize,
    /// The symbols that it must spell.
    pub target: Vec<usize>,
}

/// The tensor that holds a structure for each row.
pub struct Indices {
    /// Its name in messages.
    pub name: &'static str,
    /// The names of its axes after `B`.
    pub layout: &'static str,
    pub shape: Vec<usize>,
}

/// The size of a recurrence with a step for each of a row's `len`.
#[derive(Clone, Copy)]
pub struct Steps {
    /// At most this many cells pass from one step to the next.
    pub state: usize,
    /// The cells of a step, leaves included.
    pub cells: usize,
}

impl Steps {
    /// The most cells that a run of `len` takes, at any SIMD level.
    pub fn room(len: usize) -> usize {
        len.next_multiple_of(MAX_LANES)
    }
}

pub type Decoded = std::result::Result<(), Fault>;

/// Why some indices are no structure of a row.
pub struct Fault {
    /// The entry at fault, along the first axis of a structure.
    pub at: usize,
    /// What follows the entry's name in a message.
    pub text: String,
    /// Whether they are well formed, and only have probability 0.
    pub is_impossible: bool,
}

impl Fault {
    pub fn malformed(at: usize, text: String) -> Self {
        Self { at, text, is_impossible: false }
    }

    pub fn impossible(at: usize, text: String) -> Self {
        Self { at, text, is_impossible: true }
    }

    /// `index`, which is entry `at`, if it is below the size of that `name`.
    pub fn unless_below(at: usize, index: i64, name: &str, size: usize) -> Result<usize, Self> {
        usize::try_from(index).ok().filter(|&index| index < size).ok_or_else(|| {
            Self::malformed(
                at,
                format!("is {index}, but must be at least 0 and below {name} = {size}"),
            )
        })
    }
}
