//! Linear chains.
//!
//! | File | Job |
//! | --- | --- |
//! | `model` | the choice of a backend |
//! | `row` | one row's hypergraph, which serves every form and quantity |
//! | `blocks` | which transitions are allowed, where most are not |
//! | `dense` | the faster backend, whose steps are matrix products |
//! | `cuda` | the kernels on a device |

mod blocks;
#[cfg(feature = "cuda")]
mod cuda;
mod dense;
mod model;
mod row;

use std::sync::Arc;

use dioid_banded::{Banded, Semiring};
use dioid_checkpoint::Schedule;
use dioid_tensor::{DType, Result, Tensor, bail};

use self::model::ChainModel;
use self::row::{ChainRow, EMISSIONS, TRANSITIONS, TransitionForm};
use crate::arguments::{Named, counting, or_zeros};
use crate::backend::{BatchAxis, Indices};
use crate::distribution::{Distribution, Sealed};
use crate::model::Integers;
use crate::problem::Problem;

/// A batch of [`Distribution`]s over sequences of tags: a linear-chain CRF, or an HMM.
///
/// There are `B` rows, padded to `T` steps, and `C` tags. The indices are the tags, `[B, T]`, and the
/// marginals are theirs, `[B, T, C]`. Of paths that tie, the better is the one with the lower last tag,
/// then the lower tag before that, and so on. A row takes `O(T·C²)` time, or less if the transitions have
/// blocks of -inf.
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
    /// `[B, T, C]`, or `[B, ΣT, C]` if the rows are packed.
    size: [usize; 3],
    is_packed: bool,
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
    /// `emissions [B, T, C]` and `transitions [C, C]`, or `[B, C, C]` with each row's own.
    ///
    /// # Errors
    /// If a shape is wrong, `C` is 0, or the dtypes differ or are not floats.
    pub fn new(emissions: &Tensor, transitions: &Tensor) -> Result<Self> {
        Self::factored(check_emissions(emissions)?, emissions, transitions)
    }

    /// As [`new`](Self::new), for rows that lie end to end in `emissions [ΣT, C]` and have these `lengths [B]`.
    /// Time and memory follow `ΣT`.
    ///
    /// Results lose their batch axis where they have one of steps. So marginals are `[ΣT, C]`, and tags are `[ΣT]`,
    /// or `[k, ΣT]` for `k` paths in each row.
    ///
    /// ```
    /// use dioid_struct::{DType, Distribution, LinearChain, Tensor};
    ///
    /// let emissions = Tensor::from_vec(vec![0.0f32, 1.0, 1.0, 0.0, 0.0, 2.0], [3, 2])?;
    /// let lengths = Tensor::from_vec(vec![2i64, 1], [2])?;
    /// let best = LinearChain::from_packed(&emissions, &Tensor::zeros([2, 2], DType::F32)?, &lengths)?.best()?;
    /// assert_eq!((best.score.to_vec::<f32>()?, best.indices.to_vec::<i64>()?), (vec![2.0, 2.0], vec![1, 0, 1]));
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`new`](Self::new). Lengths that do not add up to `ΣT` are an error of each quantity.
    pub fn from_packed(emissions: &Tensor, transitions: &Tensor, lengths: &Tensor) -> Result<Self> {
        let [steps, tags] = Named::new(OP, "emissions", emissions).sizes("[ΣT, C]")?;
        Named::new(OP, "emissions", emissions).check_not_empty("C", tags)?;
        Named::new(OP, "lengths", lengths).lengths(lengths.len())?;
        let chain = Self::factored([lengths.len(), steps, tags], emissions, transitions)?;
        Self { is_packed: true, ..chain }.lengths(lengths)
    }

    fn factored(size: [usize; 3], emissions: &Tensor, transitions: &Tensor) -> Result<Self> {
        let ([rows, _, tags], argument) = (size, Named::new(OP, "transitions", transitions));
        argument.shared_or_own("C, C", &[rows, tags, tags], emissions)?;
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
        let (is_packed, start, end, lengths, mask) = (false, None, None, None, None);
        Self { size, is_packed, form, transitions, emissions, start, end, lengths, mask, schedule }
    }

    /// Adds `start[y[0]]` to each score, for `start [C]`, or `[B, C]` with each row's own.
    ///
    /// # Errors
    /// If the shape or the dtype is wrong.
    pub fn start(self, start: &Tensor) -> Result<Self> {
        Ok(Self { start: Some(self.boundary("start", start)?), ..self })
    }

    /// Adds `end[y[n - 1]]` to each score, for a row of length `n` and `end [C]` or `[B, C]`.
    ///
    /// # Errors
    /// If the shape or the dtype is wrong.
    pub fn end(self, end: &Tensor) -> Result<Self> {
        Ok(Self { end: Some(self.boundary("end", end)?), ..self })
    }

    fn boundary(&self, name: &str, scores: &Tensor) -> Result<Tensor> {
        let [rows, _, tags] = self.size;
        Named::new(OP, name, scores).shared_or_own("C", &[rows, tags], &self.transitions)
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
    /// If the shape is wrong, the dtype is a float, or the chain is [of edges](Self::from_edges) or
    /// [packed](Self::from_packed).
    pub fn mask(self, mask: &Tensor) -> Result<Self> {
        if self.form == TransitionForm::Stepwise {
            bail!(
                Value,
                OP,
                "a chain of edges takes no mask, as no edge joins the steps around a gap"
            );
        }
        if self.is_packed {
            bail!(Value, OP, "packed rows take no mask; leave those steps out of the emissions");
        }
        Named::new(OP, "mask", mask).check_shape("[B, T]", &self.size[..2])?;
        if mask.dtype().is_float() {
            bail!(DType, OP, "mask has dtype {}, but must be bool or an integer", mask.dtype());
        }
        Ok(Self { mask: Some(mask.to_dtype(DType::Bool)?), ..self })
    }

    /// Holds only the states that `schedule` allows, and recomputes the others. Under a budget, memory
    /// besides the scores, the results and the gradients does not grow with `T`.
    /// [`topk`](Distribution::topk) does not follow it.
    #[must_use]
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// `P(y[t] = i and y[t + 1] = j)`, of shape `[B, max(T - 1, 0), C, C]`. Otherwise it is as
    /// [`marginals`](Distribution::marginals). Under a [mask](Self::mask), `t + 1` is the next live step.
    /// Packed rows give `[ΣT, C, C]`, with zeros at each row's last step.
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
        let ([rows, steps, tags], transitions) = (self.size, transitions.widened()?);
        let edges = match (&self.lengths, self.is_packed, transitions.rank() == 3) {
            (Some(lengths), true, true) => transitions.take(0, &rows_of_steps(lengths, steps)?)?,
            (_, true, _) => transitions.broadcast_to([steps, tags, tags])?,
            (_, false, is_own) => {
                let matrices = if is_own { transitions.unsqueeze(1)? } else { transitions };
                matrices.broadcast_to([rows, steps.saturating_sub(1), tags, tags])?
            }
        };
        let problem = self.problem_with(&edges, TransitionForm::Stepwise)?;
        problem.marginals("edge_marginals", [TRANSITIONS]).map(|[marginals]| marginals)
    }

    /// The problem of this chain with these `transitions`.
    fn problem_with(&self, transitions: &Tensor, form: TransitionForm) -> Result<Problem> {
        let ([rows, steps, tags], is_stepwise) = (self.size, form == TransitionForm::Stepwise);
        let by_step = if self.is_packed { BatchAxis::Packed } else { BatchAxis::First };
        let by_rank = |scores: Tensor, shared: usize| {
            let axis = if scores.rank() == shared { BatchAxis::Absent } else { BatchAxis::First };
            (scores, axis)
        };
        let scores = [
            (or_zeros(&self.emissions, &self.size, &self.transitions)?, by_step),
            if is_stepwise {
                (transitions.clone(), by_step)
            } else {
                by_rank(transitions.clone(), 2)
            },
            by_rank(or_zeros(&self.start, &[tags], &self.transitions)?, 1),
            by_rank(or_zeros(&self.end, &[tags], &self.transitions)?, 1),
        ];
        let mut integers = Integers::default();
        let lengths = integers.lengths("lengths", &self.lengths, steps);
        let live = self.live()?.map(|live| integers.add(&live));
        let has_emissions = self.emissions.is_some();
        let full = ChainRow { len: steps, tags, form, has_emissions, blocks: None, narrow: None };
        let terms = full.with_len(if self.is_packed { steps / rows.max(1) } else { steps }).terms();
        let model = ChainModel {
            full,
            is_on_cpu: transitions.device().is_cpu(),
            #[cfg(feature = "cuda")]
            is_packed: self.is_packed,
            lengths,
            live,
        };
        let layout = if self.is_packed { "ΣT" } else { "T" };
        let indices = Indices { name: "tags", layout, shape: vec![steps] };
        let problem =
            Problem::new(Arc::new(model), indices, terms, &scores, integers)?.under(self.schedule);
        match (live, lengths.input) {
            (Some(live), _) if is_stepwise => problem.masked(live, &[EMISSIONS, TRANSITIONS]),
            (Some(live), _) => problem.masked(live, &[EMISSIONS]),
            (None, Some(lengths)) if self.is_packed => Ok(problem.packed(lengths)),
            _ => Ok(problem),
        }
    }

    /// Whether each step is live, by the mask and the lengths together, if there is a mask.
    fn live(&self) -> Result<Option<Tensor>> {
        let (Some(mask), Some(lengths)) = (&self.mask, &self.lengths) else {
            return Ok(self.mask.clone());
        };
        let steps = counting(self.size[1], self.transitions.device())?;
        mask.and(steps.lt(lengths.unsqueeze(1))?).map(Some)
    }
}

/// The row that each of so many packed `steps` belongs to. Faulty `lengths` are left for the model to report.
fn rows_of_steps(lengths: &Tensor, steps: usize) -> Result<Tensor> {
    let last = lengths.len().saturating_sub(1);
    let within = |x: Tensor| x.maximum(0)?.minimum(steps);
    let ends = within(within(lengths.slice(0, ..last)?)?.cumsum(0)?)?;
    let integers =
        |len, value: i64| Tensor::scalar(value).to_device(lengths.device())?.broadcast_to([len]);
    integers(steps + 1, 0)?.index_add(0, &ends, &integers(last, 1)?)?.cumsum(0)?.slice(0, ..steps)
}

impl Distribution for LinearChain {}

impl Sealed for LinearChain {
    fn problem(&self) -> Result<Problem> {
        self.problem_with(&self.transitions, self.form)
    }

    fn arguments(&self) -> Vec<(&'static str, Option<&Tensor>)> {
        let name = if self.form == TransitionForm::Stepwise { "edges" } else { "transitions" };
        vec![
            ("emissions", self.emissions.as_ref()),
            (name, Some(&self.transitions)),
            ("start", self.start.as_ref()),
            ("end", self.end.as_ref()),
        ]
    }
}

fn check_emissions(emissions: &Tensor) -> Result<[usize; 3]> {
    let size @ [_, _, tags] = Named::new(OP, "emissions", emissions).sizes("[B, T, C]")?;
    Named::new(OP, "emissions", emissions).check_not_empty("C", tags)?;
    Ok(size)
}
