//! Monotonic alignment search, as in Glow-TTS.

use dioid_checkpoint::Schedule;
use dioid_cpu::memory;
use dioid_tensor::{Result, Tensor};

use crate::arguments::Named;
use crate::backend::Indices;
use crate::backend::derived::{MAIN, Shown};
use crate::backend::structures::{Decoded, Fault, Part};
use crate::distribution::{Distribution, Sealed};
use crate::hypergraph::{Choices, PartRun};
use crate::lattice::rules::{Band, Encoding, Family, Rules, State, Table, diagonal, left};
use crate::lattice::{Batch, Form, Kind, Lattice, LatticeRow};
use crate::problem::Problem;

/// A batch of [`Distribution`]s over the ways to give each of `T` frames to one of `N` tokens, in order.
///
/// The first frame goes to token 0, the last to the last token, and each other to the token of the frame before or to
/// the next one. The indices are `[B, T]`: each frame's token. A row with fewer frames than tokens is infeasible, and
/// so is one with frames but no token. Of alignments that tie, the better reaches each token sooner.
///
/// ```
/// use dioid_struct::{Distribution, MonotonicAlignment, Tensor};
///
/// let scores = Tensor::from_vec(vec![0.0f32, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0], [1, 2, 4])?;
/// assert_eq!(MonotonicAlignment::new(&scores)?.best()?.indices.to_vec::<i64>()?, [0, 0, 1, 1]);
/// # Ok::<(), dioid_struct::Error>(())
/// ```
#[doc(alias = "maximum_path")]
#[derive(Clone, Debug)]
pub struct MonotonicAlignment {
    batch: Batch,
    form: Form,
}

const OP: &str = "MonotonicAlignment";

impl MonotonicAlignment {
    /// The model of `scores [B, N, T]`, for tokens by frames.
    ///
    /// # Errors
    /// If the rank is wrong, or the dtype is not a float.
    pub fn new(scores: &Tensor) -> Result<Self> {
        let sizes = Named::new(OP, "scores", scores).sizes("[B, N, T]")?;
        let mut batch = Batch::new(OP, sizes, ["token_lengths", "frame_lengths"]);
        // The cells that some alignment can use are just those of the narrowest band.
        batch.band = 0;
        Ok(Self { batch, form: Form::Stored(scores.clone()) })
    }

    /// Sets each row's number of tokens, as integers `[B]` from 0 to `N`.
    ///
    /// # Errors
    /// If the shape or the dtype is wrong. A length out of range is an error of each quantity.
    pub fn token_lengths(self, lengths: &Tensor) -> Result<Self> {
        Ok(Self { batch: self.batch.with_lengths(0, lengths)?, ..self })
    }

    /// Sets each row's number of frames, as integers `[B]` from 0 to `T`.
    ///
    /// # Errors
    /// As [`token_lengths`](Self::token_lengths).
    pub fn frame_lengths(self, lengths: &Tensor) -> Result<Self> {
        Ok(Self { batch: self.batch.with_lengths(1, lengths)?, ..self })
    }

    /// Holds only the wavefronts that `schedule` allows, and recomputes the others.
    #[must_use]
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.batch.schedule = schedule;
        self
    }
}

impl Distribution for MonotonicAlignment {}

impl Sealed for MonotonicAlignment {
    fn problem(&self) -> Result<Problem> {
        let indices = Indices { name: "tokens", layout: "T", shape: vec![self.batch.lens[1]] };
        self.batch.problem(&const { Kind::of::<Self>() }, (&self.form, Shown::All), &[], indices)
    }

    fn arguments(&self) -> Vec<(&'static str, Option<&Tensor>)> {
        vec![("scores", self.form.stored())]
    }
}

impl Lattice for MonotonicAlignment {
    const RULES: Rules = Rules {
        tables: &[Table::matrix(MAIN)],
        states: &[State::sum(&[left(0), diagonal(0)]).times(0)],
        is_between: false,
        start: diagonal(0).source(),
        end: 0,
        tally: None,
        band: Band::Implied,
        encoding: Encoding::Lines,
        family: Family::Monotonic,
    };

    fn decode(row: &LatticeRow, indices: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded {
        let ([tokens, frames], mut next, mut excluded) = (row.lens, 0..1, None);
        for (frame, &token) in indices[..frames].iter().enumerate() {
            let token = Fault::unless_below(frame, token, "the row's tokens", tokens)?;
            if !next.contains(&token) {
                let text =
                    || format!("is {token}, but must be from {} to {}", next.start, next.end - 1);
                excluded.get_or_insert_with(|| Fault::impossible(frame, text()));
            }
            visit(row.main([token, frame]));
            next = token..token + 2;
        }
        if frames == 0 || next.start + 1 != tokens {
            let text = format!("ends the row before the last of its {tokens} tokens");
            excluded.get_or_insert(Fault::impossible(frames.saturating_sub(1), text));
        }
        excluded.map_or(Ok(()), Err)
    }

    /// Each frame has one token.
    fn choices(row: &LatticeRow, choices: &mut dyn Choices) -> memory::Result<()> {
        let of_frame =
            |frame| PartRun { first: row.main([0, frame]), len: row.lens[0], stride: row.width };
        (0..row.lens[1]).try_for_each(|frame| choices.add_run(1, of_frame(frame)))
    }
}
