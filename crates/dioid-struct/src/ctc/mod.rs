//! Connectionist temporal classification.

#[cfg(feature = "cuda")]
mod cuda;
mod row;
mod search;
mod spans;
mod targets;

use std::sync::Arc;

use dioid_checkpoint::Schedule;
use dioid_tensor::{Result, Tensor, bail};

use self::row::CtcSize;
use self::spans::FindSpans;
pub use self::spans::Spans;
use crate::arguments::Named;
use crate::backend::cpu::CpuCall;
#[cfg(feature = "cuda")]
use crate::backend::cuda::KernelSets;
use crate::backend::{Backend, BatchAxis, Indices, IntegerInput, Quantity, product};
use crate::distribution::{Distribution, Sealed};
use crate::hypergraph;
use crate::model::{Integers, Model, Outline};
use crate::problem::{Problem, rounded};

/// A batch of [`Distribution`]s over the ways in which frames can spell a target, and the CTC loss.
///
/// There are `B` rows, padded to `T` frames, and `C` symbols. A structure is a symbol for each frame
/// that becomes the target when runs of equal symbols are merged and blanks then dropped. The indices
/// are those symbols, `[B, T]`, so [`best`](Distribution::best) is the forced alignment. A row with a
/// target of `S` symbols takes `O(T·S)` time. `best` needs about 32 MiB and `O(S·log T)` more, and shares a
/// long row among threads.
///
/// ```
/// use dioid_struct::{Ctc, Distribution, Reduction, Tensor};
///
/// // Two frames of a blank and one symbol, all equally likely. Three of the four pairs spell it.
/// let log_probs = Tensor::from_vec(vec![0.5f64.ln(); 4], [2, 1, 2])?;
/// let integers = |values: &[i64]| Tensor::from_slice(values, [1]);
/// let ctc = Ctc::new(&log_probs, &integers(&[1])?, &integers(&[2])?, &integers(&[1])?)?;
/// assert!((ctc.loss(Reduction::Mean)?.item::<f64>()? + 0.75f64.ln()).abs() < 1e-12);
/// assert_eq!(ctc.best()?.indices.shape(), [1, 2]);
/// # Ok::<(), dioid_struct::Error>(())
/// ```
#[doc(alias = "ctc_loss")]
#[derive(Clone, Debug)]
pub struct Ctc {
    size: CtcSize,
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    zero_infinity: bool,
    schedule: Schedule,
}

/// How [`Ctc::loss`] combines the rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// It does not: the loss is `[B]`.
    None,
    /// It adds them.
    Sum,
    /// It divides each by the length of its target, or by 1 if that is 0, and takes their mean. An
    /// empty batch gives 0.
    #[default]
    Mean,
}

const OP: &str = "Ctc";

impl Ctc {
    /// The model of `log_probs [T, B, C]`, time first, which are used as given. The blank is symbol 0.
    ///
    /// `targets` is `[B, S]`, padded with any integers, or the rows' targets end to end. Both
    /// lengths are `[B]`. All three may have any integer dtype.
    ///
    /// # Errors
    /// If a shape or a dtype is wrong, or `C` is 0. A target that holds the blank or a symbol out of
    /// range is an error of each quantity.
    pub fn new(
        log_probs: &Tensor,
        targets: &Tensor,
        input_lengths: &Tensor,
        target_lengths: &Tensor,
    ) -> Result<Self> {
        let [frames, rows, symbols] = Named::new(OP, "log_probs", log_probs).sizes("[T, B, C]")?;
        Named::new(OP, "log_probs", log_probs).check_not_empty("C", symbols)?;
        let (shape, longest) = match *targets.shape() {
            [all] => (vec![all], all / rows.max(1)),
            [.., longest] => (vec![rows, longest], longest),
            [] => (vec![rows, 0], 0),
        };
        let lengths = |name, lengths| Named::new(OP, name, lengths).lengths(rows);
        Ok(Self {
            size: CtcSize { frames, symbols, blank: 0, usual_target: longest },
            log_probs: log_probs.clone(),
            targets: Named::new(OP, "targets", targets).integers("of rank 1, or [B, S]", &shape)?,
            input_lengths: lengths("input_lengths", input_lengths)?,
            target_lengths: lengths("target_lengths", target_lengths)?,
            zero_infinity: false,
            schedule: Schedule::DIRECT,
        })
    }

    /// Sets which symbol is the blank.
    ///
    /// # Errors
    /// If it is not below `C`.
    pub fn blank(self, blank: usize) -> Result<Self> {
        if blank >= self.size.symbols {
            bail!(Value, OP, "blank is {blank}, but must be below C = {}", self.size.symbols);
        }
        Ok(Self { size: CtcSize { blank, ..self.size }, ..self })
    }

    /// Whether an infeasible row has a [`loss`](Self::loss) of 0 in place of +inf.
    #[must_use]
    pub fn zero_infinity(self, zero_infinity: bool) -> Self {
        Self { zero_infinity, ..self }
    }

    /// Holds only the frames' states that `schedule` allows, and recomputes the others.
    #[must_use]
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// `-log Z` for each row, reduced: `[B]` for [`Reduction::None`], and otherwise of rank 0. Its
    /// gradient is the true one, minus the marginals, whether or not `log_probs` came from a
    /// softmax. Feasible rows pass theirs even if another makes the loss infinite.
    ///
    /// # Errors
    /// If a length or a target is out of range, a target holds the blank, or targets given end to
    /// end are not as many as their lengths add up to.
    pub fn loss(&self, reduction: Reduction) -> Result<Tensor> {
        let dtype = self.log_probs.dtype();
        let mut losses = self.problem()?.wide("ctc_loss", Quantity::LogPartition)?.neg()?;
        if self.zero_infinity {
            losses = losses.eq(f64::INFINITY)?.select(0, &losses)?;
        }
        if reduction == Reduction::Mean {
            let sizes = self.target_lengths.to_dtype(losses.dtype())?.maximum(1)?;
            losses = losses.div(sizes.mul(losses.len() as f64)?)?;
        }
        match reduction {
            Reduction::None => rounded(losses, dtype),
            Reduction::Sum | Reduction::Mean => losses.sum_all()?.to_dtype(dtype),
        }
    }

    /// The frames that each symbol of the targets has in the alignments `indices [B, T]`, which may come from
    /// [`best`](Distribution::best) or from a sample.
    ///
    /// ```
    /// use dioid_struct::{Ctc, DType, Tensor};
    ///
    /// let integers = |values: &[i64]| Tensor::from_slice(values, [values.len()]);
    /// let log_probs = Tensor::zeros([5, 1, 3], DType::F32)?;
    /// let ctc = Ctc::new(&log_probs, &integers(&[2, 1])?, &integers(&[5])?, &integers(&[2])?)?;
    /// let spans = ctc.spans(&integers(&[0, 2, 2, 0, 1])?.unsqueeze(0)?)?;
    /// assert_eq!([spans.first.to_vec::<i64>()?, spans.last.to_vec()?], [[1, 4], [2, 4]]);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`loss`](Self::loss), and if the shape or the dtype is wrong, or a row's frames neither spell its
    /// target nor are all -1.
    #[doc(alias = "merge_tokens")]
    pub fn spans(&self, indices: &Tensor) -> Result<Spans> {
        let shape = [self.input_lengths.len(), self.size.frames];
        let symbols = Named::new("spans", "symbols", indices).integers("[B, T]", &shape)?;
        let scores = self.log_probs.widened()?;
        let inputs = [&scores, &self.targets, &self.input_lengths, &self.target_lengths, &symbols];
        let mut found = Tensor::apply_many(FindSpans(self.size), &inputs)?;
        let probability = found.remove(2).to_dtype(self.log_probs.dtype())?;
        Ok(Spans { probability, last: found.remove(1), first: found.remove(0) })
    }
}

impl Distribution for Ctc {}

impl Sealed for Ctc {
    fn problem(&self) -> Result<Problem> {
        let mut integers = Integers::default();
        let all = [&self.targets, &self.input_lengths, &self.target_lengths];
        let model = CtcModel { size: self.size, integers: all.map(|input| integers.add(input)) };
        let indices = Indices { name: "symbols", layout: "T", shape: vec![self.size.frames] };
        let terms = product(&[self.size.frames, self.size.usual_target.max(4), 6]);
        let scores = [(self.log_probs.clone(), BatchAxis::Second)];
        Ok(Problem::new(Arc::new(model), indices, terms, &scores, integers)?.under(self.schedule))
    }

    fn arguments(&self) -> Vec<(&'static str, Option<&Tensor>)> {
        vec![("log_probs", Some(&self.log_probs))]
    }
}

struct CtcModel {
    size: CtcSize,
    /// The targets, the frames' lengths and the targets' lengths.
    integers: [IntegerInput; 3],
}

impl Model for CtcModel {
    fn form(&self) -> String {
        format!("the blank {}", self.size.blank)
    }

    fn outline(&self, call: &CpuCall<'_, '_>) -> Result<Vec<Outline>> {
        let rows = self.size.rows(self.integers.map(|input| call.integers(input)))?;
        Ok(vec![
            Outline::Numbers("input_lengths", rows.iter().map(|row| row.len).collect()),
            Outline::Numbers("target_lengths", rows.iter().map(|row| row.target.len()).collect()),
            Outline::Lists("target symbol", rows.into_iter().map(|row| row.target).collect()),
        ])
    }

    fn on_cpu<'a>(&self, call: CpuCall<'a, '_>) -> Result<Box<dyn Backend + 'a>> {
        let rows = self.size.rows(self.integers.map(|input| call.integers(input)))?;
        hypergraph::open(call, rows.into_iter())
    }

    #[cfg(feature = "cuda")]
    fn on_device(&self, integers: &[Tensor]) -> Result<KernelSets> {
        let integers = self.integers.map(|input| &integers[input.0]);
        Ok(vec![Box::new(cuda::CtcKernels::new(self.size, integers)?)])
    }
}
