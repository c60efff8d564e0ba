//! Linear chains.
//!
//! | File | Job |
//! | --- | --- |
//! | `ops` | the operations, and their gradients |
//! | `inference` | sums over paths for a whole batch |
//! | `scores` | the inputs as slices, and sums along a given path |
//! | `trellis` | the two sweeps over a group of rows, given a rule for one step |
//! | `shared`, `stepwise`, `viterbi` | those rules: one transition matrix, one for each step, and `max` |
//! | `viterbi_lanes` | the best paths of many rows with few tags |

mod inference;
mod ops;
mod scores;
mod shared;
mod stepwise;
mod trellis;
mod viterbi;
mod viterbi_lanes;

use dioid_tensor::{DType, Result, Tensor, bail};

use self::ops::{Inference, Quantity};
use self::scores::Form;
use crate::lengths::check_argument;

/// A batch of distributions over sequences of tags: a linear-chain CRF, or an HMM.
///
/// There are `B` rows, padded to `T` steps, and `C` tags. Scores are in log space and need not be
/// normalised. Results hold for scores of any spread, and have the scores' dtype.
///
/// - A score of -inf forbids its part. A row with no path left is *infeasible*, which is no error.
/// - A row whose result is infinite passes no gradient.
/// - Entries past a row's length may hold anything, and no row affects another.
///
/// ```
/// use dioid_struct::{LinearChain, Tensor, grad};
///
/// // One row of three steps and two tags, where changing tags costs 1.
/// let emissions = Tensor::from_vec(vec![2.0f32, 0.0, 0.0, 0.5, 2.0, 0.0], [1, 3, 2])?.tracked();
/// let transitions = Tensor::from_vec(vec![0.0f32, -1.0, -1.0, 0.0], [2, 2])?;
/// let chain = LinearChain::new(&emissions, &transitions)?;
/// assert_eq!(chain.viterbi()?.path.to_vec::<i64>()?, [0, 0, 0]);
///
/// let gold = Tensor::from_vec(vec![0i64, 1, 0], [1, 3])?;
/// let loss = chain.log_prob(&gold)?.neg()?.sum_all()?;
/// assert_eq!(grad(&loss, &emissions)?.shape(), [1, 3, 2]);
/// # Ok::<(), dioid_struct::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct LinearChain {
    /// `[B, T, C]`.
    size: [usize; 3],
    /// `transitions` or `edges`.
    moves: Tensor,
    emissions: Option<Tensor>,
    start: Option<Tensor>,
    end: Option<Tensor>,
    lengths: Option<Tensor>,
}

/// The result of [`LinearChain::viterbi`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BestPath {
    /// Each row's best score, `[B]`; -inf if the row is infeasible. It is not a log-probability.
    pub score: Tensor,
    /// The tags, i64 `[B, T]`, with -1 in padding and in infeasible rows.
    pub path: Tensor,
}

const OP: &str = "LinearChain";

impl LinearChain {
    /// The chain with `s(y) = Σ emissions[b, t, y[t]] + Σ transitions[y[t], y[t + 1]]`, for
    /// `emissions [B, T, C]` and `transitions [C, C]`.
    ///
    /// # Errors
    /// If a shape is wrong, `C` is 0, or the dtypes differ or are not floats.
    pub fn new(emissions: &Tensor, transitions: &Tensor) -> Result<Self> {
        let Ok(size @ [_, _, tags]) = emissions.dims() else {
            bail!(
                Shape,
                OP,
                "emissions has shape {:?}, of rank {}, but must be [B, T, C]",
                emissions.shape(),
                emissions.rank()
            );
        };
        check_scores("emissions", emissions)?;
        check_argument(OP, "transitions", transitions, "[C, C]", &[tags, tags], emissions.dtype())?;
        Ok(Self {
            size,
            moves: transitions.clone(),
            emissions: Some(emissions.clone()),
            start: None,
            end: None,
            lengths: None,
        })
    }

    /// The chain with `s(y) = Σ edges[b, t, y[t], y[t + 1]]`, for `edges [B, T - 1, C, C]`.
    ///
    /// # Errors
    /// If the shape is wrong, `C` is 0, or the dtype is not a float.
    pub fn from_edges(edges: &Tensor) -> Result<Self> {
        let Ok([rows, moves, tags, _]) = edges.dims() else {
            bail!(
                Shape,
                OP,
                "edges has shape {:?}, of rank {}, but must be [B, T - 1, C, C]",
                edges.shape(),
                edges.rank()
            );
        };
        check_argument(
            OP,
            "edges",
            edges,
            "[B, T - 1, C, C]",
            &[rows, moves, tags, tags],
            edges.dtype(),
        )?;
        check_scores("edges", edges)?;
        Ok(Self {
            size: [rows, moves + 1, tags],
            moves: edges.clone(),
            emissions: None,
            start: None,
            end: None,
            lengths: None,
        })
    }

    /// Adds `start[y[0]]` to each score, for `start [C]`.
    ///
    /// # Errors
    /// If the shape or the dtype is wrong.
    pub fn start(self, start: &Tensor) -> Result<Self> {
        check_argument(OP, "start", start, "[C]", &self.size[2..], self.moves.dtype())?;
        Ok(Self { start: Some(start.clone()), ..self })
    }

    /// Adds `end[y[n - 1]]` to each score, for `end [C]` and a row of length `n`.
    ///
    /// # Errors
    /// If the shape or the dtype is wrong.
    pub fn end(self, end: &Tensor) -> Result<Self> {
        check_argument(OP, "end", end, "[C]", &self.size[2..], self.moves.dtype())?;
        Ok(Self { end: Some(end.clone()), ..self })
    }

    /// Sets each row's number of tags, as i64 `[B]`, in any order. A row of length 0 has one path,
    /// of score 0.
    ///
    /// # Errors
    /// If the shape or the dtype is wrong. A length outside `0..=T` is an error of each quantity.
    pub fn lengths(self, lengths: &Tensor) -> Result<Self> {
        check_argument(OP, "lengths", lengths, "[B]", &self.size[..1], DType::I64)?;
        Ok(Self { lengths: Some(lengths.clone()), ..self })
    }

    /// `log Z = log Σ exp s(y)`, of shape `[B]`: an HMM's log-likelihood. It is -inf for an
    /// infeasible row. Its gradient is each part's expected number of uses.
    pub fn log_partition(&self) -> Result<Tensor> {
        Ok(self.infer(Quantity::LogPartition, None)?.swap_remove(0))
    }

    /// `s(tags) - log Z`, of shape `[B]`, for i64 `tags [B, T]`. It is -inf if the tags use a
    /// forbidden part or the row is infeasible. Padded tags may be any integer.
    ///
    /// # Errors
    /// If the shape or the dtype of `tags` is wrong, or a tag is outside `0..C`.
    pub fn log_prob(&self, tags: &Tensor) -> Result<Tensor> {
        check_argument("log_prob", "tags", tags, "[B, T]", &self.size[..2], DType::I64)?;
        Ok(self.infer(Quantity::LogProb, Some(tags))?.swap_remove(0))
    }

    /// `P(y[t] = c)`, of shape `[B, T, C]`; 0 in padding and in infeasible rows. Differentiating it is
    /// an error.
    pub fn marginals(&self) -> Result<Tensor> {
        Ok(self.infer(Quantity::Marginals, None)?.swap_remove(0))
    }

    /// `P(y[t] = i and y[t + 1] = j)`, of shape `[B, max(T - 1, 0), C, C]`. Otherwise it is as
    /// [`marginals`](Self::marginals).
    pub fn edge_marginals(&self) -> Result<Tensor> {
        Ok(self.infer(Quantity::EdgeMarginals, None)?.swap_remove(0))
    }

    /// The path of the highest score. Of equal paths it is the one with the lowest last tag, then
    /// the lowest tag before that, and so on. The score's gradient counts each part's uses.
    pub fn viterbi(&self) -> Result<BestPath> {
        let mut outputs = self.infer(Quantity::Viterbi, None)?;
        Ok(BestPath { path: outputs.swap_remove(1), score: outputs.swap_remove(0) })
    }

    fn infer(&self, quantity: Quantity, tags: Option<&Tensor>) -> Result<Vec<Tensor>> {
        let parts = [
            Some(&self.moves),
            self.emissions.as_ref(),
            self.start.as_ref(),
            self.end.as_ref(),
            self.lengths.as_ref(),
            tags,
        ];
        let form = Form::new(self.size, parts.map(|part| part.is_some()));
        Tensor::apply_many(
            Inference { form, quantity },
            &parts.into_iter().flatten().collect::<Vec<_>>(),
        )
    }
}

fn check_scores(name: &str, scores: &Tensor) -> Result<()> {
    if !scores.dtype().is_float() {
        bail!(DType, OP, "{name} has dtype {}, but must be a float", scores.dtype());
    }
    if scores.shape().last() == Some(&0) {
        bail!(
            Shape,
            OP,
            "{name} has shape {:?}, so C is 0, but a chain needs at least 1 tag",
            scores.shape()
        );
    }
    Ok(())
}
