//! Linear chains.
//!
//! | File | Job |
//! | --- | --- |
//! | `recurrence` | the chain for the engine, which has every form and quantity |
//! | `dense` | faster sweeps for dense moves, in which rows step together as matrix products |
//! | `cuda` | the chain on a device |

#[cfg(feature = "cuda")]
mod cuda;
mod dense;
mod recurrence;

use dioid_banded::{Banded, Semiring};
use dioid_checkpoint::Schedule;
use dioid_checkpoint::internal::kind_of;
use dioid_tensor::{Result, Tensor, bail};

use self::dense::{Form, Inference};
use self::recurrence::{MOVES, Moves, Recurrence};
use crate::arguments::{
    check_argument, check_not_empty, check_scores, checked_boundary, checked_integers,
    checked_lengths, or_zeros,
};
use crate::distribution::{Best, Distribution, Sealed};
use crate::engine::{Batch, Problem, Quantity, rounded};

/// A batch of [`Distribution`]s over sequences of tags: a linear-chain CRF, or an HMM.
///
/// There are `B` rows, padded to `T` steps, and `C` tags. The indices are the tags, `[B, T]`, and the
/// marginals are theirs, `[B, T, C]`. Of paths that tie, the better is the one with the lower last tag,
/// then the lower tag before that, and so on. With dense moves a row takes `O(T·C²)` time.
///
/// ```
/// use dioid_struct::{Distribution, LinearChain, Tensor, grad};
///
/// // One row of three steps and two tags, where changing tags costs 1.
/// let emissions = Tensor::from_vec(vec![2.0f32, 0.0, 0.0, 0.5, 2.0, 0.0], [1, 3, 2])?.tracked();
/// let transitions = Tensor::from_vec(vec![0.0f32, -1.0, -1.0, 0.0], [2, 2])?;
/// let chain = LinearChain::new(&emissions, &transitions)?;
/// assert_eq!(chain.best()?.indices.to_vec::<i64>()?, [0, 0, 0]);
///
/// let gold = Tensor::from_vec(vec![0i64, 1, 0], [1, 3])?;
/// let loss = chain.log_prob(&gold)?.neg()?.sum_all()?;
/// assert_eq!(grad(&loss, &emissions)?.shape(), [1, 3, 2]);
/// # Ok::<(), dioid_struct::Error>(())
/// ```
#[doc(alias = "CRF", alias = "HMM")]
#[derive(Clone, Debug)]
pub struct LinearChain {
    /// `[B, T, C]`.
    size: [usize; 3],
    form: Moves,
    moves: Tensor,
    emissions: Option<Tensor>,
    start: Option<Tensor>,
    end: Option<Tensor>,
    lengths: Option<Tensor>,
    schedule: Schedule,
}

const OP: &str = "LinearChain";

impl LinearChain {
    /// The chain with `s(y) = Σ emissions[b, t, y[t]] + Σ transitions[y[t], y[t + 1]]`, for
    /// `emissions [B, T, C]` and `transitions [C, C]`.
    ///
    /// ```
    /// # use dioid_struct::{Distribution, LinearChain, Tensor};
    /// let emissions = Tensor::from_vec(vec![2.0f32, 0.0, 0.0, 3.0], [1, 2, 2])?;
    /// let transitions = Tensor::from_vec(vec![0.0f32, -1.0, -1.0, 0.0], [2, 2])?;
    /// let best = LinearChain::new(&emissions, &transitions)?.best()?;
    /// assert_eq!(best.score.item::<f32>()?, 2.0 - 1.0 + 3.0);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a shape is wrong, `C` is 0, or the dtypes differ or are not floats.
    pub fn new(emissions: &Tensor, transitions: &Tensor) -> Result<Self> {
        let size @ [_, _, tags] = check_emissions(emissions)?;
        check_argument(OP, "transitions", transitions, "[C, C]", &[tags, tags], emissions.dtype())?;
        Ok(Self::of(size, Moves::Shared, transitions, Some(emissions)))
    }

    /// As [`new`](Self::new), where the moves outside the band of `transitions` are forbidden. With `W`
    /// diagonals a row takes `O(T·C·W)` time. A tag can move up by at most `lu`, and down by at most `ld`.
    ///
    /// ```
    /// use dioid_struct::{Banded, DType, Distribution, LinearChain, Tensor};
    ///
    /// // Each of 1000 tags can stay, or move up by 1.
    /// let transitions = Banded::new(Tensor::zeros([1000, 2], DType::F64)?, 1, 0)?;
    /// let chain = LinearChain::from_banded(&Tensor::zeros([1, 2, 1000], DType::F64)?, &transitions)?;
    /// assert!((chain.log_partition()?.item::<f64>()? - 1999f64.ln()).abs() < 1e-12);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`new`](Self::new). `transitions` must be one matrix of size `C`.
    pub fn from_banded(emissions: &Tensor, transitions: &Banded) -> Result<Self> {
        let (size, lu, ld) = (check_emissions(emissions)?, transitions.lu(), transitions.ld());
        let (layout, shape) = ("[C, lu + ld + 1]", [size[2], (lu + ld + 1) as usize]);
        check_argument(
            OP,
            "the data of transitions",
            transitions.data(),
            layout,
            &shape,
            emissions.dtype(),
        )?;
        Ok(Self::of(size, Moves::Banded { lu, ld }, transitions.data(), Some(emissions)))
    }

    /// The chain with `s(y) = Σ edges[b, t, y[t], y[t + 1]]`, for `edges [B, T - 1, C, C]`.
    ///
    /// ```
    /// # use dioid_struct::{Distribution, LinearChain, Tensor};
    /// let edges = Tensor::from_vec(vec![0.0f32, 0.0, 5.0, 0.0], [1, 1, 2, 2])?;
    /// assert_eq!(LinearChain::from_edges(&edges)?.best()?.indices.to_vec::<i64>()?, [1, 0]);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape is wrong, `C` is 0, or the dtype is not a float.
    pub fn from_edges(edges: &Tensor) -> Result<Self> {
        let layout = "[B, T - 1, C, C]";
        let [rows, moves, tags, _] = check_scores(OP, "edges", edges, layout)?;
        check_argument(OP, "edges", edges, layout, &[rows, moves, tags, tags], edges.dtype())?;
        check_not_empty(OP, "edges", edges, "C", tags)?;
        Ok(Self::of([rows, moves + 1, tags], Moves::Stepwise, edges, None))
    }

    fn of(size: [usize; 3], form: Moves, moves: &Tensor, emissions: Option<&Tensor>) -> Self {
        let (moves, emissions, schedule) = (moves.clone(), emissions.cloned(), Schedule::DIRECT);
        Self { size, form, moves, emissions, start: None, end: None, lengths: None, schedule }
    }

    /// Adds `start[y[0]]` to each score, for `start [C]`.
    ///
    /// ```
    /// # use dioid_struct::{DType, Distribution, LinearChain, Tensor};
    /// # let chain = LinearChain::from_edges(&Tensor::zeros([1, 2, 2, 2], DType::F64)?)?;
    /// // `chain` has three steps and two tags, and every path scores 0.
    /// let chain = chain.start(&Tensor::from_vec(vec![0.0f64, 1.0], [2])?)?;
    /// assert_eq!(chain.best()?.indices.to_vec::<i64>()?, [1, 0, 0]);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape or the dtype is wrong.
    pub fn start(self, start: &Tensor) -> Result<Self> {
        Ok(Self { start: checked_boundary(OP, "start", start, &self.moves, self.size[2])?, ..self })
    }

    /// Adds `end[y[n - 1]]` to each score, for `end [C]` and a row of length `n`.
    ///
    /// ```
    /// # use dioid_struct::{DType, Distribution, LinearChain, Tensor};
    /// # let chain = LinearChain::from_edges(&Tensor::zeros([1, 2, 2, 2], DType::F64)?)?;
    /// // `chain` has three steps and two tags, and every path scores 0.
    /// let chain = chain.end(&Tensor::from_vec(vec![0.0f64, 1.0], [2])?)?;
    /// assert_eq!(chain.best()?.indices.to_vec::<i64>()?, [0, 0, 1]);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape or the dtype is wrong.
    pub fn end(self, end: &Tensor) -> Result<Self> {
        Ok(Self { end: checked_boundary(OP, "end", end, &self.moves, self.size[2])?, ..self })
    }

    /// Sets each row's number of steps, as integers `[B]` from 0 to `T`.
    ///
    /// ```
    /// # use dioid_struct::{DType, Distribution, LinearChain, Tensor};
    /// # let chain = LinearChain::from_edges(&Tensor::zeros([1, 2, 2, 2], DType::F64)?)?;
    /// // `chain` has three steps and two tags, and every path scores 0.
    /// let chain = chain.lengths(&Tensor::full([1], 2i64)?)?;
    /// assert_eq!(chain.best()?.indices.to_vec::<i64>()?, [0, 0, -1]);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape or the dtype is wrong. A length out of range is an error of each quantity.
    pub fn lengths(self, lengths: &Tensor) -> Result<Self> {
        Ok(Self { lengths: checked_lengths(OP, "lengths", lengths, self.size[0])?, ..self })
    }

    /// Holds only the states that `schedule` allows, and recomputes the others. Under a budget, memory
    /// besides the scores, the results and the gradients does not grow with `T`.
    /// [`topk`](Self::topk) does not follow it.
    ///
    /// ```
    /// # use dioid_struct::{DType, Distribution, Key, LinearChain, Schedule};
    /// let chain = LinearChain::from_edges(&Key::new(0).normal([1, 99, 2, 2], DType::F64)?)?;
    /// let direct = chain.marginals()?;
    /// let lean = chain.schedule(Schedule::every(10)?).marginals()?;
    /// assert!((lean - direct)?.abs()?.max_all()?.item::<f64>()? < 1e-9);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    #[must_use]
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// `P(y[t] = i and y[t + 1] = j)`, of shape `[B, max(T - 1, 0), C, C]`. Otherwise it is as
    /// [`marginals`](Distribution::marginals).
    ///
    /// ```
    /// # use dioid_struct::{LinearChain, Tensor};
    /// let edges = Tensor::from_vec(vec![1.0f64, 2.0, 3.0, 4.0], [1, 1, 2, 2])?.log()?;
    /// let pairs = LinearChain::from_edges(&edges)?.edge_marginals()?;
    /// assert!((pairs.to_vec::<f64>()?[1] - 0.2).abs() < 1e-12);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`marginals`](Distribution::marginals).
    pub fn edge_marginals(&self) -> Result<Tensor> {
        let mut dense = self.clone();
        if let Moves::Banded { lu, ld } = self.form {
            dense.moves = Banded::new(dense.moves, lu, ld)?.to_dense(&Semiring::LOG)?;
        }
        if self.moves.device().is_cpu() {
            return Ok(dense.dense(dense::Quantity::EdgeMarginals, None)?.swap_remove(0));
        }
        // They are the marginals of the moves, once each step has its own.
        let [rows, steps, tags] = self.size;
        dense.moves = dense.moves.broadcast_to([rows, steps.saturating_sub(1), tags, tags])?;
        dense.form = Moves::Stepwise;
        dense.problem()?.marginals("edge_marginals", [MOVES]).map(|[marginals]| marginals)
    }

    /// The `k` best paths of finite score, best first: scores `[B, k]`, with gradients, and tags
    /// `[B, k, T]`. Spare slots have a score of -inf and tags of -1. Each path after the first adds
    /// `O(T·C)` time.
    ///
    /// ```
    /// # use dioid_struct::{LinearChain, Tensor};
    /// let edges = Tensor::from_vec(vec![1.0f32, 4.0, 3.0, 2.0], [1, 1, 2, 2])?;
    /// let top = LinearChain::from_edges(&edges)?.topk(2)?;
    /// assert_eq!(top.score.to_vec::<f32>()?, [4.0, 3.0]);
    /// assert_eq!(top.indices.to_vec::<i64>()?, [[0, 1], [1, 0]].concat());
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `k` is 0, or a length is out of range.
    pub fn topk(&self, k: usize) -> Result<Best> {
        if k == 0 {
            bail!(Value, "topk", "k is 0, but must be at least 1");
        }
        self.problem()?.best(Some(k))
    }

    /// `-Σ p(y) log q(y)`, of shape `[B]`, where `p` is this chain. It has gradients for both.
    ///
    /// It is 0 where `p` is infeasible, and +inf where `q` forbids a path that `p` allows.
    ///
    /// ```
    /// # use dioid_struct::{DType, Key, LinearChain};
    /// // `q` gives each of the 4 paths the same probability.
    /// let edges = Key::new(0).normal([1, 1, 2, 2], DType::F64)?;
    /// let p = LinearChain::from_edges(&edges)?;
    /// let q = LinearChain::from_edges(&edges.zeros_like())?;
    /// assert!((p.cross_entropy(&q)?.item::<f64>()? - 4f64.ln()).abs() < 1e-12);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the chains differ in form, band, sizes, dtype or lengths, or a length is out of range.
    pub fn cross_entropy(&self, q: &Self) -> Result<Tensor> {
        self.against("cross_entropy", Quantity::CrossEntropy, q)
    }

    /// `Σ p(y) (log p(y) - log q(y))`. Otherwise it is as [`cross_entropy`](Self::cross_entropy).
    ///
    /// ```
    /// # use dioid_struct::{DType, LinearChain, Tensor};
    /// // `p` allows half of the paths that `q` does.
    /// let q = LinearChain::from_edges(&Tensor::zeros([1, 2, 2, 2], DType::F64)?)?;
    /// let p = q.clone().start(&Tensor::from_vec(vec![0.0, f64::NEG_INFINITY], [2])?)?;
    /// assert!((p.kl(&q)?.item::<f64>()? - 2f64.ln()).abs() < 1e-12);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`cross_entropy`](Self::cross_entropy).
    pub fn kl(&self, q: &Self) -> Result<Tensor> {
        self.against("kl", Quantity::Kl, q)
    }

    fn against(&self, op: &'static str, quantity: Quantity, q: &Self) -> Result<Tensor> {
        if self.form != q.form {
            bail!(Shape, op, "this chain has {}, but q has {}", self.form, q.form);
        }
        if self.size != q.size {
            bail!(Shape, op, "this chain has [B, T, C] = {:?}, but q has {:?}", self.size, q.size);
        }
        if self.moves.dtype() != q.moves.dtype() {
            bail!(
                DType,
                op,
                "this chain has dtype {}, but q has {}",
                self.moves.dtype(),
                q.moves.dtype()
            );
        }
        self.problem_with(Some(q))?.value(op, quantity)
    }

    /// The engine's inputs: this chain's, and then those of `q`.
    fn problem_with(&self, q: Option<&Self>) -> Result<Problem> {
        let ([_, steps, tags], mut scores) = (self.size, Vec::new());
        let moves = if self.form == Moves::Stepwise { Batch::First } else { Batch::Absent };
        for chain in std::iter::once(self).chain(q) {
            scores.push((or_zeros(&chain.emissions, &self.size, &self.moves)?, Batch::First));
            scores.push((chain.moves.clone(), moves));
            for boundary in [&chain.start, &chain.end] {
                scores.push((or_zeros(boundary, &[tags], &self.moves)?, Batch::Absent));
            }
        }
        let scores: Vec<_> = scores.iter().map(|(scores, batch)| (scores, *batch)).collect();
        let model = Recurrence { steps, tags, moves: self.form, is_paired: q.is_some() };
        let lengths = [self.lengths.as_ref(), q.and_then(|q| q.lengths.as_ref()), None];
        Ok(Problem::new(model, &scores, lengths)?.under(self.schedule))
    }

    /// Whether the dense sweeps serve this chain.
    fn is_dense(&self) -> bool {
        !matches!(self.form, Moves::Banded { .. }) && self.moves.device().is_cpu()
    }

    fn dense(&self, quantity: dense::Quantity, tags: Option<&Tensor>) -> Result<Vec<Tensor>> {
        let parts = [
            Some(&self.moves),
            self.emissions.as_ref(),
            self.start.as_ref(),
            self.end.as_ref(),
            self.lengths.as_ref(),
            tags,
        ];
        let form = Form::new(self.size, kind_of(self.schedule), parts.map(|part| part.is_some()));
        Tensor::apply_many(
            Inference { form, quantity },
            &parts.into_iter().flatten().collect::<Vec<_>>(),
        )
    }
}

impl Sealed for LinearChain {
    fn problem(&self) -> Result<Problem> {
        self.problem_with(None)
    }
}

impl Distribution for LinearChain {
    fn log_partition(&self) -> Result<Tensor> {
        if !self.is_dense() {
            return self.problem()?.value("log_partition", Quantity::LogPartition);
        }
        rounded(self.dense(dense::Quantity::LogPartition, None)?.swap_remove(0), self.moves.dtype())
    }

    fn log_prob(&self, tags: &Tensor) -> Result<Tensor> {
        if !self.is_dense() || tags.rank() == 3 {
            return self.problem()?.log_prob(tags);
        }
        let tags = checked_integers("log_prob", "tags", tags, "[B, T]", &self.size[..2])?;
        rounded(
            self.dense(dense::Quantity::LogProb, Some(&tags))?.swap_remove(0),
            self.moves.dtype(),
        )
    }

    fn marginals(&self) -> Result<Tensor> {
        if !self.is_dense() {
            return self.problem()?.marginals("marginals", [0]).map(|[marginals]| marginals);
        }
        Ok(self.dense(dense::Quantity::Marginals, None)?.swap_remove(0))
    }

    fn best(&self) -> Result<Best> {
        if !self.is_dense() || self.schedule != Schedule::DIRECT {
            return self.problem()?.best(None);
        }
        let mut outputs = self.dense(dense::Quantity::Viterbi, None)?;
        Ok(Best {
            indices: outputs.swap_remove(1),
            score: rounded(outputs.swap_remove(0), self.moves.dtype())?,
        })
    }
}

fn check_emissions(emissions: &Tensor) -> Result<[usize; 3]> {
    let size @ [_, _, tags] = check_scores(OP, "emissions", emissions, "[B, T, C]")?;
    check_not_empty(OP, "emissions", emissions, "C", tags)?;
    Ok(size)
}
