//! The transducer, or RNN-T.

mod additive;
#[cfg(feature = "cuda")]
mod cuda;
mod logits;
mod picks;

use std::collections::BTreeMap;

use dioid_checkpoint::Schedule;
use dioid_cpu::memory;
use dioid_tensor::{Result, Tensor, bail, grad};

use self::picks::Picks;
use crate::arguments::Named;
use crate::backend::derived::{MAIN, Shown};
use crate::backend::structures::{Decoded, Fault, Part};
use crate::backend::{BatchAxis, Indices, Quantity};
use crate::ctc::Reduction;
use crate::distribution::{Distribution, Sealed};
use crate::hypergraph::{Choices, PartRun};
use crate::lattice::rules::{Band, Encoding, Family, Rules, State, Table, above, left};
use crate::lattice::{Batch, Form, Kind, Lattice, LatticeRow};
use crate::problem::{Problem, rounded};

/// A batch of [`Distribution`]s over the frames at which a transducer emits each of a target's `U` symbols.
///
/// A path starts at `(0, 0)`. `emits[t, u]` moves it to `(t, u + 1)`, and `blanks[t, u]` to `(t + 1, u)`. It ends with
/// the blank of the last frame, after the whole target. The indices are `[B, U]`: each symbol's frame. The marginals
/// are those of `emits`. With no frames, only an empty target is feasible.
///
/// ```
/// use dioid_struct::{DType, Reduction, Tensor, Transducer};
///
/// // One symbol of two, at either of two frames: two paths, each of three even choices.
/// let (logits, targets) = (Tensor::zeros([1, 2, 2, 2], DType::F64)?, Tensor::ones([1, 1], DType::I64)?);
/// let loss = Transducer::from_logits(&logits, &targets)?.loss(Reduction::Mean)?;
/// assert!((loss.item::<f64>()? - 4f64.ln()).abs() < 1e-12);
/// # Ok::<(), dioid_struct::Error>(())
/// ```
#[doc(alias = "rnnt_loss", alias = "RNN-T")]
#[derive(Clone, Debug)]
pub struct Transducer {
    batch: Batch,
    /// The float arguments with their names: `emits` and `blanks`, the logits, or the encoder and the decoder.
    inputs: Vec<(&'static str, Tensor)>,
    /// Present unless the scores are given.
    targets: Option<Tensor>,
    blank: usize,
}

const OP: &str = "Transducer";
const LENGTHS: [&str; 2] = ["input_lengths", "target_lengths"];

impl Transducer {
    /// The model of `blanks [B, T, U + 1]` and `emits [B, T, U]`.
    ///
    /// # Errors
    /// If a shape is wrong, or the dtypes differ or are not floats.
    pub fn new(blanks: &Tensor, emits: &Tensor) -> Result<Self> {
        let sizes @ [rows, frames, symbols] = Named::new(OP, "emits", emits).sizes("[B, T, U]")?;
        let blanks = Named::new(OP, "blanks", blanks).scores(
            "[B, T, U + 1]",
            &[rows, frames, symbols + 1],
            emits,
        )?;
        let inputs = vec![("emits", emits.clone()), ("blanks", blanks)];
        Ok(Self { batch: Batch::new(OP, sizes, LENGTHS), inputs, targets: None, blank: 0 })
    }

    /// The model whose scores are the log-softmax of `logits [B, T, U + 1, V]`, at the blank and at the integer
    /// `targets [B, U]`. The only array as large as the logits is their gradient.
    ///
    /// # Errors
    /// If a shape or a dtype is wrong. A symbol out of range, or a blank in a target, is an error of each quantity.
    pub fn from_logits(logits: &Tensor, targets: &Tensor) -> Result<Self> {
        let [rows, frames, _, symbols] =
            Named::new(OP, "logits", logits).sizes("[B, T, U + 1, V]")?;
        let model = Self::of_targets([rows, frames], targets, vec![("logits", logits.clone())])?;
        Named::new(OP, "logits", logits)
            .check_shape("[B, T, U + 1, V]", &[rows, frames, model.batch.lens[1] + 1, symbols])?;
        Ok(model)
    }

    /// As [`from_logits`](Self::from_logits), for the logits `encoder[t] + decoder[u]`, which are never formed.
    /// `encoder` is `[B, T, V]`, and `decoder` `[B, U + 1, V]`.
    ///
    /// # Errors
    /// As [`from_logits`](Self::from_logits).
    pub fn from_additive(encoder: &Tensor, decoder: &Tensor, targets: &Tensor) -> Result<Self> {
        let [rows, frames, symbols] = Named::new(OP, "encoder", encoder).sizes("[B, T, V]")?;
        let model = Self::of_targets(
            [rows, frames],
            targets,
            vec![("encoder", encoder.clone()), ("decoder", decoder.clone())],
        )?;
        Named::new(OP, "decoder", decoder).scores(
            "[B, U + 1, V]",
            &[rows, model.batch.lens[1] + 1, symbols],
            encoder,
        )?;
        Ok(model)
    }

    fn of_targets(
        [rows, frames]: [usize; 2],
        targets: &Tensor,
        inputs: Vec<(&'static str, Tensor)>,
    ) -> Result<Self> {
        let [_, longest] = Named::new(OP, "targets", targets).dims("[B, U]")?;
        let targets =
            Some(Named::new(OP, "targets", targets).integers("[B, U]", &[rows, longest])?);
        let model = Self {
            batch: Batch::new(OP, [rows, frames, longest], LENGTHS),
            inputs,
            targets,
            blank: 0,
        };
        Named::new(OP, model.inputs[0].0, &model.inputs[0].1)
            .check_not_empty("V", model.symbols())?;
        Ok(model)
    }

    /// `V`.
    fn symbols(&self) -> usize {
        self.inputs[0].1.shape().last().copied().unwrap_or_default()
    }

    /// Sets the blank among the logits, which is 0 otherwise.
    ///
    /// # Errors
    /// If it is not below `V`, or the model has no logits.
    pub fn blank(self, blank: usize) -> Result<Self> {
        if self.targets.is_none() {
            bail!(Value, OP, "blank is {blank}, but the scores were given and have no symbols");
        }
        if blank >= self.symbols() {
            bail!(Value, OP, "blank is {blank}, but must be below V = {}", self.symbols());
        }
        Ok(Self { blank, ..self })
    }

    /// Sets each row's number of frames, as integers `[B]` from 0 to `T`.
    ///
    /// # Errors
    /// If the shape or the dtype is wrong. A length out of range is an error of each quantity.
    pub fn input_lengths(self, lengths: &Tensor) -> Result<Self> {
        Ok(Self { batch: self.batch.with_lengths(0, lengths)?, ..self })
    }

    /// Sets the length of each row's target, as integers `[B]` from 0 to `U`.
    ///
    /// # Errors
    /// As [`input_lengths`](Self::input_lengths).
    pub fn target_lengths(self, lengths: &Tensor) -> Result<Self> {
        Ok(Self { batch: self.batch.with_lengths(1, lengths)?, ..self })
    }

    /// Holds only the wavefronts that `schedule` allows, and recomputes the others.
    #[must_use]
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.batch.schedule = schedule;
        self
    }

    /// `-log Z`. Its mean is over the rows, whatever their targets' lengths.
    ///
    /// # Errors
    /// As [`log_partition`](Distribution::log_partition).
    pub fn loss(&self, reduction: Reduction) -> Result<Tensor> {
        let (dtype, losses) = (
            self.inputs[0].1.dtype(),
            self.problem()?.wide("rnnt_loss", Quantity::LogPartition)?.neg()?,
        );
        match reduction {
            Reduction::None => rounded(losses, dtype),
            Reduction::Sum => losses.sum_all()?.to_dtype(dtype),
            Reduction::Mean => (&losses / losses.len() as f64)?.sum_all()?.to_dtype(dtype),
        }
    }
}

impl Distribution for Transducer {
    /// Logits have no uses of their own, so they get the gradient of `log Z`, as scores do.
    fn counts(&self) -> Result<BTreeMap<String, Tensor>> {
        // Each input gets a node of its own, in case one depends on the other.
        let variable = |(name, input): &(&'static str, Tensor)| {
            Ok((
                *name,
                if input.is_tracked() { input.unsqueeze(0)?.squeeze(0)? } else { input.tracked() },
            ))
        };
        let own = Self {
            inputs: self.inputs.iter().map(variable).collect::<Result<_>>()?,
            ..self.clone()
        };
        let (names, inputs): (Vec<_>, Vec<_>) =
            own.inputs.iter().map(|(name, input)| ((*name).to_owned(), input.clone())).unzip();
        let counts =
            grad(&own.problem()?.wide("counts", Quantity::LogPartition)?.sum_all()?, &inputs)?;
        let is_tracked = self.inputs.iter().any(|(_, input)| input.is_tracked());
        Ok(names
            .into_iter()
            .zip(counts.into_iter().map(|own| if is_tracked { own } else { own.detach() }))
            .collect())
    }
}

impl Sealed for Transducer {
    fn problem(&self) -> Result<Problem> {
        let (first, last) = (&self.inputs[0].1, &self.inputs[self.inputs.len() - 1].1);
        let (emits, blanks) = match &self.targets {
            None => (first.clone(), last.clone()),
            Some(targets) => {
                let picks = Picks::new(&self.batch, targets, self.blank, self.symbols())?;
                if first.rank() == 4 {
                    let both = logits::picked(first, &picks)?;
                    (both.index(3, 1)?.slice(2, ..self.batch.lens[1])?, both.index(3, 0)?)
                } else {
                    additive::picked(first, last, &picks)?
                }
            }
        };
        let indices = Indices { name: "frames", layout: "U", shape: vec![self.batch.lens[1]] };
        let problem = self.batch.problem(
            &const { Kind::of::<Self>() },
            (&Form::Stored(emits), Shown::All),
            &[(blanks, BatchAxis::First)],
            indices,
        )?;
        Ok(problem.with_dtype(first.dtype()))
    }

    fn arguments(&self) -> Vec<(&'static str, Option<&Tensor>)> {
        self.inputs.iter().map(|(name, input)| (*name, Some(input))).collect()
    }
}

/// The place of `blanks` among the inputs and the tables.
const BLANKS: usize = 1;

impl Lattice for Transducer {
    const RULES: Rules = Rules {
        tables: &[
            Table::matrix(MAIN).shifted([0, 1]),
            Table { extra: 1, ..Table::matrix(BLANKS).shifted([1, 0]) },
        ],
        states: &[State::sum(&[above(0).times(BLANKS), left(0).times(MAIN)])],
        is_between: true,
        start: above(0).source(),
        end: 0,
        tally: None,
        band: Band::Widened,
        encoding: Encoding::Lines,
        family: Family::Transducer,
    };

    fn decode(row: &LatticeRow, indices: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded {
        let ([frames, symbols], mut now, mut excluded) = (row.lens, 0, None);
        for (symbol, &frame) in indices[..symbols].iter().enumerate() {
            let frame = Fault::unless_below(symbol, frame, "the row's frames", frames)?;
            if frame < now {
                excluded.get_or_insert_with(|| {
                    Fault::impossible(
                        symbol,
                        format!("is {frame}, but the symbol before is at {now}"),
                    )
                });
            }
            (now..frame).for_each(|frame| visit(blank(row, frame, symbol)));
            visit(row.main([frame, symbol]));
            now = frame;
        }
        (now..frames).for_each(|frame| visit(blank(row, frame, symbols)));
        excluded.map_or(Ok(()), Err)
    }

    /// Each frame has one blank, and each symbol one frame.
    fn choices(row: &LatticeRow, choices: &mut dyn Choices) -> memory::Result<()> {
        let [frames, symbols] = row.lens;
        let blanks = (0..frames).map(|frame| PartRun::adjacent(blank(row, frame, 0), symbols + 1));
        let emits = (0..symbols).map(|symbol| PartRun {
            first: row.main([0, symbol]),
            len: frames,
            stride: row.width,
        });
        blanks.chain(emits).try_for_each(|run| choices.add_run(1, run))
    }
}

fn blank(row: &LatticeRow, frame: usize, symbol: usize) -> Part {
    Part::new(BLANKS, frame * (row.width + 1) + symbol)
}
