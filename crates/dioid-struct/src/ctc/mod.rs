//! Connectionist temporal classification.

#[cfg(feature = "cuda")]
mod cuda;

use std::ops::Range;

use dioid_cpu::memory::{self, collected};
use dioid_tensor::op::Input;
use dioid_tensor::{Result, Tensor, bail};

use crate::arguments::{check_not_empty, check_scores, checked_integers, read_lengths};
use crate::distribution::{Distribution, Sealed};
#[cfg(feature = "cuda")]
use crate::engine::cuda::Opened;
use crate::engine::{
    Batch, Choices, Circuit, Decoded, Fault, Indices, Leaves, Model, Part, Parts, Problem,
    Quantity, Row, Steps, Terms, cell, product, rounded, run,
};

/// A batch of [`Distribution`]s over the ways in which frames can spell a target, and the CTC loss.
///
/// There are `B` rows, padded to `T` frames, and `C` symbols. A structure is a symbol for each frame
/// that becomes the target when runs of equal symbols are merged and blanks then dropped. The indices
/// are those symbols, `[B, T]`, so [`best`](Distribution::best) is the forced alignment. A row with a
/// target of `S` symbols takes `O(T·S)` time.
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
    size: Size,
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    zero_infinity: bool,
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
    /// ```
    /// # use dioid_struct::{Ctc, DType, Distribution, Tensor};
    /// // Three frames can spell `1 1` in only one way.
    /// let log_probs = Tensor::zeros([3, 1, 2], DType::F32)?;
    /// let (frames, symbols) = (Tensor::full([1], 3i64)?, Tensor::full([1], 2i64)?);
    /// let ctc = Ctc::new(&log_probs, &Tensor::full([1, 2], 1i64)?, &frames, &symbols)?;
    /// assert_eq!(ctc.best()?.indices.to_vec::<i64>()?, [1, 0, 1]);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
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
        let [frames, rows, symbols] = check_scores(OP, "log_probs", log_probs, "[T, B, C]")?;
        check_not_empty(OP, "log_probs", log_probs, "C", symbols)?;
        let (shape, longest) = match *targets.shape() {
            [all] => (vec![all], all / rows.max(1)),
            [.., longest] => (vec![rows, longest], longest),
            [] => (vec![rows, 0], 0),
        };
        let lengths = |name, lengths| checked_integers(OP, name, lengths, "[B]", &[rows]);
        Ok(Self {
            size: Size { frames, symbols, blank: 0, usual_target: longest },
            log_probs: log_probs.clone(),
            targets: checked_integers(OP, "targets", targets, "of rank 1, or [B, S]", &shape)?,
            input_lengths: lengths("input_lengths", input_lengths)?,
            target_lengths: lengths("target_lengths", target_lengths)?,
            zero_infinity: false,
        })
    }

    /// Sets which symbol is the blank.
    ///
    /// ```
    /// # use dioid_struct::{Ctc, DType, Distribution, Tensor};
    /// # let integers = |values: &[i64]| Tensor::from_slice(values, [values.len()]);
    /// let log_probs = Tensor::zeros([3, 1, 2], DType::F32)?;
    /// let ctc = Ctc::new(&log_probs, &integers(&[0, 0])?, &integers(&[3])?, &integers(&[2])?)?;
    /// assert_eq!(ctc.blank(1)?.best()?.indices.to_vec::<i64>()?, [0, 1, 0]);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// If it is not below `C`.
    pub fn blank(self, blank: usize) -> Result<Self> {
        if blank >= self.size.symbols {
            bail!(Value, OP, "blank is {blank}, but must be below C = {}", self.size.symbols);
        }
        Ok(Self { size: Size { blank, ..self.size }, ..self })
    }

    /// Whether an infeasible row has a [`loss`](Self::loss) of 0 in place of +inf.
    ///
    /// ```
    /// # use dioid_struct::{Ctc, DType, Reduction, Tensor};
    /// # let integers = |values: &[i64]| Tensor::from_slice(values, [values.len()]);
    /// // Two frames are too few to spell `1 1`.
    /// let log_probs = Tensor::zeros([2, 1, 2], DType::F32)?;
    /// let ctc = Ctc::new(&log_probs, &integers(&[1, 1])?, &integers(&[2])?, &integers(&[2])?)?;
    /// assert_eq!(ctc.loss(Reduction::Sum)?.item::<f32>()?, f32::INFINITY);
    /// assert_eq!(ctc.zero_infinity(true).loss(Reduction::Sum)?.item::<f32>()?, 0.0);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    #[must_use]
    pub fn zero_infinity(self, zero_infinity: bool) -> Self {
        Self { zero_infinity, ..self }
    }

    /// `-log Z` for each row, reduced: `[B]` for [`Reduction::None`], and otherwise of rank 0. Its
    /// gradient is the true one, minus the marginals, whether or not `log_probs` came from a
    /// softmax. Feasible rows pass theirs even if another makes the loss infinite.
    ///
    /// ```
    /// # use dioid_struct::{Ctc, Reduction, Tensor};
    /// # let integers = |values: &[i64]| Tensor::from_slice(values, [values.len()]);
    /// // The only path takes three frames that each score -1, and spells two symbols.
    /// let log_probs = Tensor::full([3, 1, 2], -1.0f64)?;
    /// let ctc = Ctc::new(&log_probs, &integers(&[1, 1])?, &integers(&[3])?, &integers(&[2])?)?;
    /// assert!((ctc.loss(Reduction::Sum)?.item::<f64>()? - 3.0).abs() < 1e-12);
    /// assert!((ctc.loss(Reduction::Mean)?.item::<f64>()? - 1.5).abs() < 1e-12);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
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
}

impl Distribution for Ctc {}

impl Sealed for Ctc {
    fn problem(&self) -> Result<Problem> {
        let integers = [&self.targets, &self.input_lengths, &self.target_lengths].map(Some);
        Problem::new(self.size, &[(&self.log_probs, Batch::Second)], integers)
    }
}

#[derive(Clone, Copy, Debug)]
struct Size {
    frames: usize,
    symbols: usize,
    blank: usize,
    /// The padded or the mean length of a target.
    usual_target: usize,
}

impl Size {
    fn checked_target(
        &self,
        target: &[i64],
        place: impl Fn(usize) -> String,
    ) -> Result<Vec<usize>> {
        for (at, &symbol) in target.iter().enumerate() {
            match Fault::unless_below(at, symbol, "C", self.symbols) {
                Err(fault) => bail!(Value, "", "targets[{}] {}", place(at), fault.text),
                Ok(symbol) if symbol == self.blank => {
                    bail!(Value, "", "targets[{}] is {symbol}, which is the blank", place(at))
                }
                Ok(_) => {}
            }
        }
        Ok(collected(target.len(), target.iter().map(|&symbol| symbol as usize))?)
    }
}

impl Model for Size {
    fn rows(
        &self,
        count: usize,
        [targets, frames, lengths]: [Option<Input<'_>>; 3],
    ) -> Result<Vec<Row>> {
        let Some(targets) = targets else { bail!(Op, "", "has no targets") };
        let (is_flat, padded) =
            (targets.shape().len() == 1, targets.shape()[targets.shape().len() - 1]);
        let frames = read_lengths("input_lengths", frames, count, self.frames)?;
        let lengths = read_lengths(
            "target_lengths",
            lengths,
            count,
            if is_flat { usize::MAX } else { padded },
        )?;
        let sum: u128 = lengths.iter().map(|&length| length as u128).sum();
        if is_flat && sum != padded as u128 {
            bail!(
                Value,
                "",
                "targets has {padded} symbols end to end, but target_lengths add up to {sum}"
            );
        }
        let (targets, mut rows, mut first) =
            (targets.values::<i64>()?, memory::with_capacity(count)?, 0);
        for (row, (len, symbols)) in frames.into_iter().zip(lengths).enumerate() {
            let place =
                |at| if is_flat { format!("{}", first + at) } else { format!("{row}, {at}") };
            rows.push(Row {
                len,
                target: self.checked_target(&targets[first..][..symbols], place)?,
                ..Row::default()
            });
            first += if is_flat { symbols } else { padded };
        }
        Ok(rows)
    }

    fn is_masked_by_choices(&self) -> bool {
        true
    }

    fn indices(&self) -> Indices {
        Indices { name: "symbols", layout: "T", shape: vec![self.frames] }
    }

    fn terms(&self) -> usize {
        product(&[self.frames, self.usual_target.max(4), 6])
    }

    fn steps(&self, row: &Row) -> Option<Steps> {
        let state = Steps::room(row.target.len() + 2) + Steps::room(row.target.len());
        Some(Steps { state, cells: state + row.target.len() + 1 })
    }

    fn choices(&self, row: &Row, visit: &mut Choices<'_>) -> memory::Result<()> {
        let frame = |t| [Parts::adjacent(Part { input: 0, line: t, offset: 0 }, self.symbols)];
        (0..row.len).try_for_each(|t| visit(1, &frame(t)))
    }

    /// With lanes for the `s` symbols that are done, and `differs[s]` 1 or 0 as symbol `s` differs from
    /// the one before or not:
    ///
    /// ```text
    /// blank[t][s] = log_probs[t, blank] · (blank[t - 1][s] + symbol[t - 1][s - 1])
    /// symbol[t][s] = log_probs[t, target[s]] · (symbol[t - 1][s] + blank[t - 1][s] + symbol[t - 1][s - 1] · differs[s])
    /// ```
    fn circuit(&self, row: &Row, steps: Range<usize>, circuit: &mut Circuit) -> memory::Result<()> {
        let (target, len) = (&row.target, row.target.len());
        // The last cell of a frame's blanks stays zero, and stands for `symbol[-1]`.
        let (symbols, pitch) =
            (circuit.padded(len + 2), circuit.padded(len + 2) + circuit.padded(len));
        let (initial, differs) = (circuit.zeros(pitch), circuit.zeros(len));
        circuit.set_ones(initial..initial + 1)?;
        let mut at = differs;
        for distinct in target.chunk_by(|a, b| a != b) {
            circuit.set_ones(at + 1..at + distinct.len())?;
            at += distinct.len();
        }
        circuit.picks = collected(len, target.iter().copied())?;
        // A frame does at most one symbol, so only these can be reached and still be finished.
        let lanes = circuit.padded(1);
        let window =
            |t: usize| ((len + t).saturating_sub(row.len) / lanes * lanes).min(t + 1)..t + 1;
        let within = |t: usize, most: usize| window(t).start.min(most)..window(t).end.min(most);
        let mut scores = circuit.zeros(0);
        for t in steps.clone() {
            let (part, picked) = (|offset| Part { input: 0, line: t, offset }, within(t, len));
            circuit.load(Leaves::adjacent(part(self.blank), 1))?;
            circuit.load(Leaves { first: part(picked.start), len: picked.len(), stride: None })?;
        }

        let mut before = initial;
        if steps.start > 0 {
            before = circuit.nodes(pitch);
            circuit.entry = before..before + pitch;
        }
        for t in steps.clone() {
            let (here, low, picked) = (circuit.nodes(pitch), window(t).start, within(t, len).len());
            let (blank, symbol) = (before + low, before + symbols + low);
            let [stay, rest, advance] = [symbol, blank, symbol - 1].map(|at| Terms::of(run(at)));
            circuit.sum(
                here + low,
                within(t, len + 1).len(),
                &[rest, advance],
                Some(cell(scores)),
            )?;
            let skip = Terms::product(advance.left, run(differs + low));
            circuit.sum(
                here + symbols + low,
                picked,
                &[stay, rest, skip],
                Some(run(scores + 1)),
            )?;
            (before, scores) = (here, scores + 1 + picked);
        }
        circuit.exit = before..before + pitch;
        if steps.end == row.len {
            circuit
                .total(&[before + len, before + symbols + len - 1].map(|at| Terms::of(run(at))))?;
        }
        Ok(())
    }

    fn encode(&self, parts: &[Part], symbols: &mut [i64]) {
        parts.iter().for_each(|part| symbols[part.line] = part.offset as i64);
    }

    fn decode(&self, row: &Row, symbols: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded {
        let (mut rest, mut before, mut wrong) = (row.target.iter(), self.blank, None);
        for (t, &symbol) in symbols[..row.len].iter().enumerate() {
            let symbol = Fault::unless_below(t, symbol, "C", self.symbols)?;
            visit(Part { input: 0, line: t, offset: symbol });
            if symbol != before && symbol != self.blank && rest.next() != Some(&symbol) {
                wrong.get_or_insert_with(|| {
                    Fault::impossible(
                        t,
                        format!("is {symbol}, which does not come next in the target"),
                    )
                });
            }
            before = symbol;
        }
        let missing = || {
            Fault::impossible(
                row.len,
                format!("is past the last frame, but the target has {} more symbols", rest.len()),
            )
        };
        wrong.or_else(|| (rest.len() > 0).then(missing)).map_or(Ok(()), Err)
    }

    #[cfg(feature = "cuda")]
    fn on_device(&self, scores: &[Tensor], integers: [Option<&Tensor>; 3]) -> Result<Opened> {
        let [Some(targets), Some(frames), Some(lengths)] = integers else {
            bail!(Op, "", "has no targets")
        };
        cuda::open(*self, &scores[0], [targets, frames, lengths])
    }
}
