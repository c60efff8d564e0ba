//! `log Z` and its gradients for a whole batch.
//!
//! ```text
//! for each group of rows, on any thread
//!   for each piece of its steps, of which there is one unless a schedule asks for more
//!     for each step: one product for all the group's rows
//! ```

use dioid_checkpoint::internal::Kind;
use dioid_cpu::logspace::Scale;
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::simd::Real;
use dioid_tensor::Result;

use super::gradients::{ChainGradients, front};
use super::moves::Operand;
use super::scores::ChainScores;
use super::shared::{SharedBackward, SharedForward};
use super::stepwise::{StepwiseBackward, StepwiseForward};
use super::transitions::Transitions;
use super::trellis::{RowGroup, for_groups, group_size};
use crate::pieces::{PieceJob, Pieces, sharing};

/// The planes of a value for each step and tag that a forward sweep can keep for the backward one: the states
/// and, with shared transitions, the sums. Each group has its planes together.
pub fn kept_planes(is_shared: bool) -> usize {
    1 + usize::from(is_shared)
}

/// Writes each row's `log Z` over zeros, and fills the `planes` unless they are empty.
pub fn log_partitions<T: Real>(
    scores: &ChainScores<'_, T>,
    totals: &mut [f64],
    mut planes: &mut [T],
) -> Result<()> {
    let size = group_size(scores);
    let of_group = |(group, totals)| {
        let bounds = [group, group + 1].map(|group: usize| kept_before(scores, group * size));
        (totals, front(&mut planes, bounds[1] - bounds[0]))
    };
    let outputs = totals.chunks_mut(size).enumerate().map(of_group);
    for_sweeps(scores, [true, false], outputs, &|sweeps, group, pieces, (totals, planes)| {
        if !planes.is_empty() {
            return sweeps.forward(group, planes, totals);
        }
        pieces
            .forward(&mut |steps, job| sweeps.evaluate(&group.piece(steps), job, totals).map(drop))
    })
}

/// Writes the gradients of `Σ weights · log Z`. Unless the forward sweep has kept its `planes` and its `totals`,
/// it runs again and writes the totals.
pub fn gradients<T: Real>(
    scores: &ChainScores<'_, T>,
    (totals, planes): (&mut [f64], &[T]),
    weights: &[f64],
    mut gradients: ChainGradients<'_, T>,
) -> Result<()> {
    let size = group_size(scores);
    gradients.by_group(scores, size, |gradients| {
        let outputs = totals.chunks_mut(size).zip(gradients);
        for_sweeps(
            scores,
            [planes.is_empty(), true],
            outputs,
            &|sweeps, group, pieces, (totals, out)| {
                let mut raw = Scratch::matrix(group.reaching(0), scores.tags)?;
                let weights_for = |totals: &[f64]| -> Vec<T> {
                    let live =
                        |(total, &weight): (&f64, _)| if total.is_finite() { weight } else { 0.0 };
                    totals.iter().zip(&weights[group.rows.clone()]).map(live).map(T::of).collect()
                };
                if !planes.is_empty() {
                    let kept = &planes[kept_before(scores, group.rows.start)..];
                    return sweeps.backward(group, kept, &weights_for(totals), &mut raw, out);
                }
                // A piece adds to the running totals each time it is evaluated. They are right when the last
                // piece is, because every other has then been evaluated once.
                let (mut running, mut weights) = (vec![0.0; totals.len()], None);
                pieces.reverse(&mut |steps, job| {
                    let (piece, is_reversed) =
                        (group.piece(steps), matches!(job, PieceJob::Reverse(_)));
                    let trellis = sweeps.evaluate(&piece, job, &mut running)?;
                    if !is_reversed {
                        return Ok(());
                    }
                    let weights = weights.get_or_insert_with(|| {
                        totals.copy_from_slice(&running);
                        weights_for(totals)
                    });
                    sweeps.backward(&piece, &trellis, weights, &mut raw, out)
                })
            },
        )
    })??;
    if scores.is_shared() && !gradients.transitions.is_empty() {
        // The product for this gradient leaves out a weight of NaN, but that must show here too.
        let counts = |row: usize| scores.lengths[row] > 0 && totals[row].is_finite();
        for row in (0..scores.rows).filter(|&row| weights[row].is_nan() && counts(row)) {
            let (matrix, len) =
                (if scores.has_own_matrices() { row } else { 0 }, scores.layout.len());
            gradients.transitions[matrix * len..][..len].fill(T::nan());
        }
    }
    Ok(())
}

/// The values of the kept planes that the rows before one have.
pub fn kept_before<T: Real>(scores: &ChainScores<'_, T>, row: usize) -> usize {
    scores.firsts[row.min(scores.rows)]
        .saturating_mul(scores.tags * kept_planes(scores.is_shared()))
}

/// What is done with a group, its pieces and its outputs.
type GroupJob<'a, T, O> =
    dyn Fn(&Sweeps<'_, T>, &RowGroup<'_, T>, Pieces, &mut O) -> Result<()> + Sync + 'a;

/// Calls `f` with each group, the sweeps for it in these `directions`, its pieces and its item of `outputs`.
fn for_sweeps<T: Real, O: Send>(
    scores: &ChainScores<'_, T>,
    directions: [bool; 2],
    outputs: impl Iterator<Item = O>,
    f: &GroupJob<'_, T, O>,
) -> Result<()> {
    let (&ChainScores { rows, tags, schedule, .. }, size) = (scores, group_size(scores));
    let common =
        (!scores.has_own_matrices()).then(|| Sweeps::new(scores, 0, directions)).transpose()?;
    // A step has its states and sums, and as much again for the transitions' gradient.
    let (state, step_bytes) = (size * tags, 4 * size * tags * size_of::<T>());
    sharing(schedule, rows.div_ceil(size), step_bytes, |schedule| {
        for_groups(scores, outputs, |group, output| {
            let pieces = match schedule {
                _ if group.steps.is_empty() => return Ok(()),
                Kind::Direct => Pieces::whole(group.steps.len()),
                _ => Pieces::new::<T>(schedule, group.steps.len(), step_bytes, state),
            };
            match &common {
                Some(common) => f(common, group, pieces, output),
                None => {
                    f(&Sweeps::new(scores, group.rows.start, directions)?, group, pieces, output)
                }
            }
        })
    })
}

/// The sweeps of the groups that have the same transitions.
pub struct Sweeps<'a, T> {
    /// Present if the steps share them, and so are products.
    pub transitions: Option<Transitions<'a, T>>,
    /// The same, as the operand of each sweep that will run.
    for_forward: Option<Operand<T>>,
    pub for_backward: Option<Operand<T>>,
}

impl<'a, T: Real> Sweeps<'a, T> {
    /// Prepares the transitions of a row for a `forward` sweep, a `backward` one, or both.
    pub fn new(
        scores: &'a ChainScores<'a, T>,
        row: usize,
        [forward, backward]: [bool; 2],
    ) -> memory::Result<Self> {
        let transitions = scores.is_shared().then(|| Transitions::new(scores, row)).transpose()?;
        let operand = |is_wanted: bool, scale| {
            transitions.as_ref().filter(|_| is_wanted).map(|own| own.operand(scale)).transpose()
        };
        let (for_forward, for_backward) =
            (operand(forward, Scale::Factors)?, operand(backward, Scale::Weights)?);
        Ok(Self { transitions, for_forward, for_backward })
    }

    /// Does the forward part of a job, and gives the piece's trellis.
    fn evaluate(
        &self,
        piece: &RowGroup<'_, T>,
        job: PieceJob<'_, T>,
        totals: &mut [f64],
    ) -> Result<Scratch<T>> {
        let has_sums = matches!(job, PieceJob::Reverse(_)) && self.for_backward.is_some();
        let mut trellis = Scratch::matrix(1 + usize::from(has_sums), piece.len())?;
        trellis[..piece.entry_len()].copy_from_slice(&job.state()[..piece.entry_len()]);
        self.forward(piece, &mut trellis, totals)?;
        if let PieceJob::Advance(state) = job {
            state[..piece.exit().len()].copy_from_slice(&trellis[piece.exit()]);
        }
        Ok(trellis)
    }

    /// The forward sweep. `trellis` gets the states and, if there is room, the sums.
    pub fn forward(
        &self,
        group: &RowGroup<'_, T>,
        trellis: &mut [T],
        totals: &mut [f64],
    ) -> Result<()> {
        let (states, sums) = trellis.split_at_mut(group.len());
        let (Some(transitions), Some(operand)) = (&self.transitions, &self.for_forward) else {
            return Ok(group.forward(&mut StepwiseForward::<T, false>(group), states, totals)?);
        };
        let sums = (!sums.is_empty()).then_some(sums);
        let mut stepper = SharedForward::new(group, transitions, operand, sums)?;
        Ok(group.forward(&mut stepper, states, totals)?)
    }

    fn backward(
        &self,
        group: &RowGroup<'_, T>,
        trellis: &[T],
        weights: &[T],
        raw: &mut [T],
        ChainGradients { emissions, transitions: gradient, ends }: &mut ChainGradients<'_, T>,
    ) -> Result<()> {
        let (states, sums) = trellis.split_at(group.len());
        let gradient = (!gradient.is_empty()).then_some((&mut **gradient, weights));
        let (Some(transitions), Some(operand)) = (&self.transitions, &self.for_backward) else {
            let mut stepper = StepwiseBackward::new(group, gradient)?;
            return Ok(group.backward(&mut stepper, states, weights, raw, [emissions, ends])?);
        };
        let mut stepper = SharedBackward::new(group, transitions, operand, sums, gradient)?;
        group.backward(&mut stepper, states, weights, raw, [emissions, ends])?;
        Ok(stepper.finish()?)
    }
}
