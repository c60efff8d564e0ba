//! The trait beneath every quantity, and the query that a backend is opened for.
//!
//! A [`Backend`] sweeps the rows of one batch. It knows nothing of quantities or cotangents: the
//! operation in [`inference`](crate::inference) makes those from its sweeps.
//!
//! | Backend | Serves |
//! | --- | --- |
//! | `hypergraph::Engine` | every quantity of the models that are a recurrence, on the CPU |
//! | `lattice::wavefront` | sums and best paths of lattices, on the CPU |
//! | `solver` | spanning trees and grammars, as matrix products on the CPU |
//! | `chain::dense` | sums, covariances and best paths of chains, as matrix products on the CPU |
//! | `cuda::OnDevice` | sums, covariances and best structures on a device, by a model's set of kernels |

pub mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
pub mod derived;
pub mod structures;

use dioid_checkpoint::internal::Kind;
use dioid_tensor::{DType, Result, Tensor};

/// The sweeps over one batch, with its inputs checked and the operation's large outputs in hand.
///
/// Numbers of rows and of structures pass as f64 tensors on the scores' device, of shape `[B, 1]` and
/// `[B, k]`. Those that come back are of the [centred](crate::centring) scores. Gradients are added to the
/// outputs that the backend holds, under these terms:
///
/// - A weight of 0 adds nothing, and neither does a row whose `log Z` is infinite.
/// - A row whose `log Z` is NaN puts NaN in the gradients of its own scores, whatever its weight, and
///   adds nothing to those of the scores that all rows share.
/// - A sweep with weights comes before any other call that adds.
pub trait Backend {
    /// Whether the operation takes any gradient from this backend.
    fn wants_gradients(&self) -> bool;

    /// The forward sweep, which gives each row's `log Z`.
    fn forward(&mut self, member: Member) -> Result<Tensor>;

    /// The backward sweep, after a forward one unless that left residuals. It adds each row's marginals
    /// times its weight to the gradients, and gives `log Z`.
    fn backward(&mut self, member: Member, weights: &Tensor) -> Result<Tensor>;

    /// Gives `log Z` of `p` and the mean of a cost under `p`. With weights, it adds each part's covariance
    /// with the cost to `p`'s gradients, and the mean's derivative in `q`'s scores to `q`'s.
    fn covariance(&mut self, cost: Cost, weights: Option<&Tensor>) -> Result<Moments>;

    /// Writes the indices of the structures that `goal` asks for, and gives their scores.
    fn search(&mut self, goal: Goal) -> Result<Tensor>;

    /// What centring took out of each row's scores in the last sweep or search. `None` stands for zeros.
    fn offsets(&mut self) -> Result<Option<Tensor>>;

    /// The scores of the given structures, which are -inf for those that the model excludes. Malformed
    /// indices are an error, and so are blank ones in a row whose `log_z` is finite.
    fn score(&mut self, log_z: &Tensor) -> Result<Tensor>;

    /// Adds each given structure's weight to the gradient of every part that it uses. Indices that have a
    /// weight and are neither a structure nor blank are an error.
    fn add_uses(&mut self, weights: &Tensor) -> Result<()>;

    /// Completes the outputs, after the last call that adds.
    fn finish(&mut self) -> Result<()>;
}

/// One of the two distributions of a divergence. Every other quantity has only `p`.
#[derive(Clone, Copy, PartialEq)]
pub enum Member {
    P,
    Q,
}

/// What a structure costs, in terms of its score `s` under `p` and `s_q` under `q`.
#[derive(Clone, Copy, PartialEq)]
pub enum Cost {
    /// `-s`.
    Entropy,
    /// `-s_q`.
    CrossEntropy,
    /// `s - s_q`.
    Kl,
    /// The sum of a given number for each part. These take the place of `q`'s scores, and are not centred.
    Given,
}

/// The result of [`Backend::covariance`].
pub struct Moments {
    pub log_z: Tensor,
    /// It is NaN where `log_z` is, and otherwise +inf if `q` forbids a structure that `p` allows. A given
    /// cost that is not finite makes it NaN, if such a structure has that part.
    pub mean: Tensor,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Best,
    /// The `k` best.
    Top,
    /// A draw for each of the given keys.
    Samples,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Quantity {
    LogPartition,
    LogProb,
    /// `s(y)`, whose gradient counts each part's uses.
    Score,
    /// An entropy, a divergence or the mean of a given cost.
    Expected(Cost),
    Search(Goal),
}

/// What an operation gives of its quantity.
#[derive(Clone, PartialEq)]
pub enum Answer {
    /// The results, then the indices of a search, and then the [`Residuals`].
    Results,
    /// The gradient of the results' sum for each of these inputs: marginals, or indicators. Any private
    /// [`Residuals`] follow.
    Counts(Vec<usize>),
    /// The gradient for each of these inputs, with a weight for each result.
    Gradients(Vec<usize>),
}

/// What the forward pass leaves for the backward one.
#[derive(Clone, PartialEq)]
pub enum Residuals {
    /// Nothing, so the backward pass sweeps again.
    None,
    /// Each row's gradient for every input, which the backward pass only has to weight.
    RowGradients,
    /// Tensors of these shapes and dtypes, which only the model's backend on the CPU understands.
    Private(Vec<(Vec<usize>, DType)>),
}

/// Where an input of scores has the batch.
#[derive(Clone, Copy, PartialEq)]
pub enum BatchAxis {
    First,
    /// After an axis of *lines*, as CTC's frames are.
    Second,
    /// All rows share the input.
    Absent,
    /// The rows' steps lie end to end along the first axis.
    Packed,
}

/// The tensor that holds a structure for each row.
#[derive(Clone)]
pub struct Indices {
    /// Its name in messages.
    pub name: &'static str,
    /// The names of its axes after `B`, or of the one axis of packed rows.
    pub layout: &'static str,
    pub shape: Vec<usize>,
}

/// The place of an input among a model's integers.
#[derive(Clone, Copy)]
pub struct IntegerInput(pub usize);

impl IntegerInput {
    /// Its place among the operation's inputs.
    pub fn index(self, query: &Query) -> usize {
        query.axes.len() + self.0
    }
}

/// One application of the operation, whose inputs come in this order:
///
/// 1. the scores, in f32 or f64, with `q`'s after `p`'s;
/// 2. the model's integers, likewise;
/// 3. the given structures or the keys of samples, if the quantity takes either;
/// 4. for [`Answer::Gradients`], the weights and then any residuals.
#[derive(Clone)]
pub struct Query {
    pub quantity: Quantity,
    pub answer: Answer,
    pub residuals: Residuals,
    pub schedule: Kind,
    pub rows: usize,
    /// `k`, if the results have an axis of structures after the batch.
    pub per_row: Option<usize>,
    /// One for each input of scores.
    pub axes: Vec<BatchAxis>,
    /// The number of inputs that hold the model's integers.
    pub integers: usize,
    /// The marks of the live steps, if the rows are [closed up](crate::live).
    pub live: Option<IntegerInput>,
    /// The rows' lengths, if they are [packed](BatchAxis::Packed).
    pub packed: Option<IntegerInput>,
    pub indices: Indices,
    /// About how many terms the sums of a full row have.
    pub terms: usize,
}

impl Query {
    /// The number of results of a row.
    pub fn count(&self) -> usize {
        self.per_row.unwrap_or(1)
    }

    /// The number of inputs of scores that one distribution has.
    pub fn scores_each(&self) -> usize {
        let is_paired = matches!(self.quantity, Quantity::Expected(cost) if cost != Cost::Entropy);
        self.axes.len() / (1 + usize::from(is_paired))
    }

    /// The number of inputs that hold a distribution's scores, which given costs do not.
    pub fn distributed(&self) -> usize {
        match self.quantity {
            Quantity::Expected(Cost::Given) => self.scores_each(),
            _ => self.axes.len(),
        }
    }

    /// The shape of all rows' indices. Packed rows have no axis of their own.
    pub fn indices_shape(&self) -> Vec<usize> {
        let rows = self.packed.is_none().then_some(self.rows);
        [rows.as_slice(), self.per_row.as_slice(), &self.indices.shape].concat()
    }

    /// The input that holds the given structures or the keys.
    pub fn given_input(&self) -> usize {
        self.axes.len() + self.integers
    }

    pub fn weights_input(&self) -> usize {
        let has_given = matches!(self.quantity, Quantity::LogProb | Quantity::Score);
        self.given_input() + usize::from(has_given)
    }

    /// Whether output 0 holds a number for each row or structure.
    pub fn has_results(&self) -> bool {
        self.answer == Answer::Results && self.quantity != Quantity::Search(Goal::Samples)
    }

    /// The output that holds the indices of a search.
    pub fn found_output(&self) -> Option<usize> {
        matches!(self.quantity, Quantity::Search(_)).then(|| usize::from(self.has_results()))
    }

    /// Whether the outputs are probabilities, which rounding must not take above 1.
    pub fn gives_marginals(&self) -> bool {
        self.quantity == Quantity::LogPartition && matches!(self.answer, Answer::Counts(_))
    }
}

/// The product of `sizes`, or `usize::MAX`.
pub fn product(sizes: &[usize]) -> usize {
    sizes.iter().fold(1, |product, &size| product.saturating_mul(size))
}
