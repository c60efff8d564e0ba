//! Linear chains.
//!
//! | File | Job |
//! | --- | --- |
//! | `model` | the choice of a backend |
//! | `row` | one row's hypergraph, which serves every form and quantity |
//! | `dense` | the faster backend for dense transitions |
//! | `cuda` | the kernels on a device |

#[cfg(feature = "cuda")]
mod cuda;
mod dense;
mod model;
mod row;

use std::sync::Arc;

use dioid_banded::{Banded, Semiring};
use dioid_checkpoint::Schedule;
use dioid_tensor::{DType, Result, Tensor, bail};

use self::model::{ChainModel, LiveSteps};
use self::row::{ChainRow, EMISSIONS, END, TRANSITIONS, TransitionForm};
use crate::arguments::{Named, or_zeros};
use crate::backend::{BatchAxis, Cost, Indices, Quantity};
use crate::distribution::{Distribution, Sealed};
use crate::model::Integers;
use crate::problem::{Best, Problem};

/// A batch of [`Distribution`]s over sequences of tags: a linear-chain CRF, or an HMM.
///
/// There are `B` rows, padded to `T` steps, and `C` tags. The indices are the tags, `[B, T]`, and the
/// marginals are theirs, `[B, T, C]`. Of paths that tie, the better is the one with the lower last tag,
/// then the lower tag before that, and so on. With dense transitions a row takes `O(T·C²)` time.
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
    form: TransitionForm,
    transitions: Tensor,
    emissions: Option<Tensor>,
    start: Option<Tensor>,
    end: Option<Tensor>,
    lengths: Option<Tensor>,
    mask: Option<Tensor>,
    schedule: Schedule,
}

const OP: &str = "LinearChain";

impl LinearChain {
    /// The chain with `s(y) = Σ emissions[b, t, y[t]] + Σ transitions[y[t], y[t + 1]]`, for
    /// `emissions [B, T, C]` and `transitions [C, C]`.
    ///
    /// # Errors
    /// If a shape is wrong, `C` is 0, or the dtypes differ or are not floats.
    pub fn new(emissions: &Tensor, transitions: &Tensor) -> Result<Self> {
        let size @ [_, _, tags] = check_emissions(emissions)?;
        Named::new(OP, "transitions", transitions).scores("[C, C]", &[tags, tags], emissions)?;
        Ok(Self::of(size, TransitionForm::Shared, transitions, Some(emissions)))
    }

    /// As [`new`](Self::new), where all pairs of tags outside the band of `transitions` are forbidden. With `W`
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
        let (data, shape) = (transitions.data(), [size[2], (lu + ld + 1) as usize]);
        let argument = Named::new(OP, "the data of transitions", data);
        argument.scores("[C, lu + ld + 1]", &shape, emissions)?;
        Ok(Self::of(size, TransitionForm::Banded { lu, ld }, data, Some(emissions)))
    }

    /// The chain with `s(y) = Σ edges[b, t, y[t], y[t + 1]]`, for `edges [B, T - 1, C, C]`.
    ///
    /// # Errors
    /// If the shape is wrong, `C` is 0, or the dtype is not a float.
    pub fn from_edges(edges: &Tensor) -> Result<Self> {
        let (argument, layout) = (Named::new(OP, "edges", edges), "[B, T - 1, C, C]");
        let [rows, pairs, tags, _] = argument.sizes(layout)?;
        argument.check_shape(layout, &[rows, pairs, tags, tags])?;
        argument.check_not_empty("C", tags)?;
        Ok(Self::of([rows, pairs + 1, tags], TransitionForm::Stepwise, edges, None))
    }

    fn of(
        size: [usize; 3],
        form: TransitionForm,
        transitions: &Tensor,
        emissions: Option<&Tensor>,
    ) -> Self {
        let (transitions, emissions, schedule) =
            (transitions.clone(), emissions.cloned(), Schedule::DIRECT);
        let (start, end, lengths, mask) = (None, None, None, None);
        Self { size, form, transitions, emissions, start, end, lengths, mask, schedule }
    }

    /// Adds `start[y[0]]` to each score, for `start [C]`.
    ///
    /// # Errors
    /// If the shape or the dtype is wrong.
    pub fn start(self, start: &Tensor) -> Result<Self> {
        let start = Named::new(OP, "start", start);
        Ok(Self { start: Some(start.scores("[C]", &[self.size[2]], &self.transitions)?), ..self })
    }

    /// Adds `end[y[n - 1]]` to each score, for `end [C]` and a row of length `n`.
    ///
    /// # Errors
    /// If the shape or the dtype is wrong.
    pub fn end(self, end: &Tensor) -> Result<Self> {
        let end = Named::new(OP, "end", end);
        Ok(Self { end: Some(end.scores("[C]", &[self.size[2]], &self.transitions)?), ..self })
    }

    /// Sets each row's number of steps, as integers `[B]` from 0 to `T`.
    ///
    /// # Errors
    /// If the shape or the dtype is wrong. A length out of range is an error of each quantity.
    pub fn lengths(self, lengths: &Tensor) -> Result<Self> {
        let lengths = Named::new(OP, "lengths", lengths).lengths(self.size[0])?;
        Ok(Self { lengths: Some(lengths), ..self })
    }

    /// Leaves out the steps where `mask [B, T]` is false or 0, as if each row were closed up.
    ///
    /// A transition joins neighbouring live steps, and `start` and `end` score the first and the last one.
    /// The other steps are padding. With [`lengths`](Self::lengths) too, a step must be live in both.
    ///
    /// ```
    /// # use dioid_struct::{DType, Distribution, LinearChain, Tensor};
    /// let emissions = Tensor::from_vec(vec![0.0, 1.0, f32::NAN, f32::NAN, 1.0, 0.0], [1, 3, 2])?;
    /// let chain = LinearChain::new(&emissions, &Tensor::zeros([2, 2], DType::F32)?)?;
    /// let chain = chain.mask(&Tensor::from_vec(vec![true, false, true], [1, 3])?)?;
    /// assert_eq!(chain.best()?.indices.to_vec::<i64>()?, [1, -1, 0]);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape is wrong, the dtype is a float, or the chain is [of edges](Self::from_edges).
    pub fn mask(self, mask: &Tensor) -> Result<Self> {
        if self.form == TransitionForm::Stepwise {
            bail!(
                Value,
                OP,
                "a chain of edges takes no mask, as no edge joins the steps around a gap"
            );
        }
        Named::new(OP, "mask", mask).check_shape("[B, T]", &self.size[..2])?;
        if mask.dtype().is_float() {
            bail!(DType, OP, "mask has dtype {}, but must be bool or an integer", mask.dtype());
        }
        Ok(Self { mask: Some(mask.to_dtype(DType::Bool)?), ..self })
    }

    /// Holds only the states that `schedule` allows, and recomputes the others. Under a budget, memory
    /// besides the scores, the results and the gradients does not grow with `T`.
    /// [`topk`](Self::topk) does not follow it.
    #[must_use]
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// `P(y[t] = i and y[t + 1] = j)`, of shape `[B, max(T - 1, 0), C, C]`. Otherwise it is as
    /// [`marginals`](Distribution::marginals). Under a [mask](Self::mask), `t + 1` is the next live step.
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
        let transitions = match self.form {
            TransitionForm::Banded { lu, ld } => {
                Banded::new(self.transitions.clone(), lu, ld)?.to_dense(&Semiring::LOG)?
            }
            _ => self.transitions.clone(),
        };
        // They are the marginals of the transitions, once each step has its own. Widening comes first, so
        // that those stay a view of one matrix.
        let [rows, steps, tags] = self.size;
        let edges =
            transitions.widened()?.broadcast_to([rows, steps.saturating_sub(1), tags, tags])?;
        let problem = self.problem_with(&edges, TransitionForm::Stepwise, None)?;
        problem.marginals("edge_marginals", [TRANSITIONS]).map(|[marginals]| marginals)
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
    /// If the chains differ in form, band, sizes, dtype or live steps, or a length is out of range.
    pub fn cross_entropy(&self, q: &Self) -> Result<Tensor> {
        self.against("cross_entropy", Cost::CrossEntropy, q)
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
        self.against("kl", Cost::Kl, q)
    }

    fn against(&self, op: &'static str, cost: Cost, q: &Self) -> Result<Tensor> {
        if self.form != q.form {
            bail!(Shape, op, "this chain has {}, but q has {}", self.form, q.form);
        }
        if self.size != q.size {
            bail!(Shape, op, "this chain has [B, T, C] = {:?}, but q has {:?}", self.size, q.size);
        }
        let [dtype, of_q] = [self, q].map(|chain| chain.transitions.dtype());
        if dtype != of_q {
            bail!(DType, op, "this chain has dtype {dtype}, but q has {of_q}");
        }
        self.problem_with(&self.transitions, self.form, Some(q))?
            .value(op, Quantity::Expected(cost))
    }

    /// The problem of this chain with these `transitions`, and of `q` beside it.
    fn problem_with(
        &self,
        transitions: &Tensor,
        form: TransitionForm,
        q: Option<&Self>,
    ) -> Result<Problem> {
        let ([_, steps, tags], mut scores) = (self.size, Vec::with_capacity(8));
        let axis =
            if form == TransitionForm::Stepwise { BatchAxis::First } else { BatchAxis::Absent };
        for (chain, transitions) in
            [(self, transitions)].into_iter().chain(q.map(|q| (q, &q.transitions)))
        {
            let emissions = or_zeros(&chain.emissions, &self.size, &self.transitions)?;
            scores.push((emissions, BatchAxis::First));
            scores.push((transitions.clone(), axis));
            for boundary in [&chain.start, &chain.end] {
                scores.push((or_zeros(boundary, &[tags], &self.transitions)?, BatchAxis::Absent));
            }
        }
        let mut integers = Integers::default();
        let is_masked = self.mask.is_some() || q.is_some_and(|q| q.mask.is_some());
        let mut steps_of = |chain: &Self, name| -> Result<LiveSteps> {
            let live = is_masked.then(|| chain.live()).transpose()?;
            let lengths = integers.lengths(name, &chain.lengths, steps);
            Ok(LiveSteps { lengths, live: live.map(|live| integers.add(&live)) })
        };
        let model = ChainModel {
            full: ChainRow { len: steps, tags, form, has_emissions: self.emissions.is_some() },
            is_on_cpu: transitions.device().is_cpu(),
            steps: steps_of(self, "lengths")?,
            steps_of_q: q.map(|q| steps_of(q, "q's lengths")).transpose()?,
        };
        let (live, terms) = (model.steps.live, model.full.terms());
        let indices = Indices { name: "tags", layout: "T", shape: vec![steps] };
        let problem =
            Problem::new(Arc::new(model), indices, terms, &scores, integers)?.under(self.schedule);
        match live {
            Some(live) => problem.masked(live, (EMISSIONS..scores.len()).step_by(END + 1)),
            None => Ok(problem),
        }
    }

    /// Whether each step is live, by the mask and the lengths together.
    fn live(&self) -> Result<Tensor> {
        let ([rows, steps, _], device) = (self.size, self.transitions.device());
        let all = || Tensor::scalar(true).to_device(device)?.broadcast_to([rows, steps]);
        let mask = self.mask.clone().map_or_else(all, Ok)?;
        let Some(lengths) = &self.lengths else { return Ok(mask) };
        mask.and(Tensor::arange(steps)?.to_device(device)?.lt(lengths.unsqueeze(1))?)
    }
}

impl Distribution for LinearChain {}

impl Sealed for LinearChain {
    fn problem(&self) -> Result<Problem> {
        self.problem_with(&self.transitions, self.form, None)
    }
}

fn check_emissions(emissions: &Tensor) -> Result<[usize; 3]> {
    let size @ [_, _, tags] = Named::new(OP, "emissions", emissions).sizes("[B, T, C]")?;
    Named::new(OP, "emissions", emissions).check_not_empty("C", tags)?;
    Ok(size)
}
