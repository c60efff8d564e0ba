//! `log Z` and its gradients for a whole batch.
//!
//! ```text
//! for each group of rows, on any thread
//!   for each piece of its steps, of which there is one unless a schedule asks for more
//!     for each step: one product for all the group's rows
//! ```

use dioid_checkpoint::internal::Kind;
use dioid_cpu::contract::Packed;
use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::reduce::{self, Sum};
use dioid_cpu::simd::{Level, Real};
use dioid_tensor::Result;

use super::scores::ChainScores;
use super::shared::{SharedBackward, SharedForward, Transitions};
use super::stepwise::{StepwiseBackward, StepwiseForward};
use super::trellis::{PLACES, RowGroup, for_groups, group_size, place};
use crate::backend::cpu::{RowGradient, ScoreGradients, chunks};
use crate::pieces::{PieceJob, Pieces, sharing};

/// The planes `[B, T, C]` that a forward sweep can keep for the backward one: the states and, with shared
/// transitions, the sums. Each group has its planes together.
pub fn kept_planes(is_shared: bool) -> usize {
    1 + usize::from(is_shared)
}

/// The sweeps of a batch that has at least one step.
pub struct ChainSums<'a, T> {
    scores: &'a ChainScores<'a, T>,
    /// Present if the steps share them, and so are products.
    transitions: Option<Transitions<'a, T>>,
    /// The same, packed for each sweep that will run.
    for_forward: Option<Packed<T>>,
    for_backward: Option<Packed<T>>,
    /// The rows of a group.
    size: usize,
    /// The values of a group's kept planes.
    kept_len: usize,
}

/// Where a group's backward sweep writes, and what it carries from piece to piece.
struct GroupGradients<'a, T> {
    raw: Scratch<T>,
    /// The weighted marginals of tags.
    tags: MatMut<'a, T>,
    /// Those of transitions, summed if they are shared. It is empty if they are not wanted.
    transitions: &'a mut [T],
}

impl<'a, T: Real> ChainSums<'a, T> {
    /// Prepares for a `forward` sweep, a `backward` one, or both.
    pub fn new(scores: &'a ChainScores<'a, T>, forward: bool, backward: bool) -> Result<Self> {
        let transitions = scores.is_shared.then(|| Transitions::new(scores)).transpose()?;
        let shared_if = |is_wanted: bool| transitions.as_ref().filter(|_| is_wanted);
        let for_forward = shared_if(forward).map(Transitions::pack_forward).transpose()?;
        let for_backward = shared_if(backward).map(Transitions::pack_backward).transpose()?;
        let size = group_size(scores);
        let kept_len =
            (size * scores.steps).saturating_mul(scores.tags * kept_planes(scores.is_shared));
        Ok(Self { scores, transitions, for_forward, for_backward, size, kept_len })
    }

    /// Writes each row's `log Z` over zeros, and fills the `planes` unless they are empty.
    pub fn log_partitions(&self, totals: &mut [f64], planes: &mut [T]) -> Result<()> {
        let outputs = totals.chunks_mut(self.size).zip(chunks(planes, self.kept_len));
        self.for_groups(outputs, &|group, pieces, (totals, planes)| {
            if !planes.is_empty() {
                return self.forward(group, planes, totals);
            }
            pieces.forward(&mut |steps, job| {
                self.evaluate(&group.piece(steps), job, totals).map(drop)
            })
        })
    }

    /// Writes the gradients of `Σ weights · log Z` over zeros. Unless the forward sweep has kept its `planes`
    /// and its `totals`, it runs again and writes the totals.
    pub fn gradients(
        &self,
        totals: &mut [f64],
        planes: &[T],
        weights: &[f64],
        gradients: &mut ScoreGradients<'_, T>,
    ) -> Result<()> {
        let &ChainScores { rows, steps, tags, is_shared, ref lengths, .. } = self.scores;
        let [emissions, transitions, start, end] = &mut gradients.inputs[..] else { return Ok(()) };
        let (emissions, transitions) = (emissions.values(), transitions.values());
        // The marginals of the first and the last tags are needed even if the others are not.
        let held = if emissions.is_empty() { steps.min(PLACES) } else { steps };
        let mut spare = memory::zeroed(if emissions.is_empty() { rows * held * tags } else { 0 })?;
        let of_tags = if emissions.is_empty() { &mut spare[..] } else { emissions };

        // Each group sums its own share of shared transitions' gradient, and the shares are added in order.
        let later_groups = if is_shared { rows.div_ceil(self.size) - 1 } else { 0 };
        let group_len =
            if is_shared { transitions.len() } else { transitions.len() / rows * self.size };
        let mut shares = Scratch::filled(later_groups.saturating_mul(group_len), T::zero())?;
        let of_transitions =
            transitions.chunks_mut(group_len.max(1)).chain(chunks(&mut shares, group_len));
        let outputs = totals.chunks_mut(self.size).zip(of_tags.chunks_mut(self.size * held * tags));
        let outputs = outputs.zip(of_transitions);
        self.for_groups(outputs, &|group, pieces, ((totals, of_tags), transitions)| {
            let raw = Scratch::matrix(group.reaching(0), tags)?;
            let tags = MatMut::new(of_tags, totals.len(), held * tags);
            let mut out = GroupGradients { raw, tags, transitions };
            let weights_for = |totals: &[f64]| -> Vec<T> {
                let live =
                    |(total, &weight): (&f64, _)| if total.is_finite() { weight } else { 0.0 };
                totals.iter().zip(&weights[group.rows.clone()]).map(live).map(T::of).collect()
            };
            if !planes.is_empty() {
                let kept = &planes[group.rows.start / self.size * self.kept_len..];
                return self.backward(group, kept, &weights_for(totals), &mut out);
            }
            // A piece adds to the running totals each time it is evaluated. They are right when the last
            // piece is, because every other has then been evaluated once.
            let (mut running, mut weights) = (vec![0.0; totals.len()], None);
            pieces.reverse(&mut |steps, job| {
                let (piece, is_reversed) =
                    (group.piece(steps), matches!(job, PieceJob::Reverse(_)));
                let trellis = self.evaluate(&piece, job, &mut running)?;
                if !is_reversed {
                    return Ok(());
                }
                let weights = weights.get_or_insert_with(|| {
                    totals.copy_from_slice(&running);
                    weights_for(totals)
                });
                self.backward(&piece, &trellis, weights, &mut out)
            })
        })?;
        if is_shared && !transitions.is_empty() {
            let shares = shares.mat(later_groups, group_len);
            reduce::fold_columns(Level::current(), &Sum, shares, transitions);
            // The product for this gradient leaves out a weight of NaN, but that must show here too.
            let counts = |row: usize| lengths[row] > 0 && totals[row].is_finite();
            if (0..rows).any(|row| weights[row].is_nan() && counts(row)) {
                transitions.fill(T::nan());
            }
        }

        let last = |length: usize| if held == steps { length - 1 } else { place(length - 1, true) };
        for (boundary, is_end) in [(start, false), (end, true)] {
            let RowGradient::Shared(tallies) = boundary.of_row(0)? else { continue };
            for (row, &length) in lengths.iter().enumerate().filter(|&(_, &length)| length > 0) {
                let step = row * held + if is_end { last(length) } else { 0 };
                let pairs = tallies.iter_mut().zip(&of_tags[step * tags..]);
                pairs.for_each(|(tally, marginal)| *tally += marginal.as_f64());
            }
        }
        Ok(())
    }

    /// Calls `f` with each group, its pieces and its item of `outputs`.
    fn for_groups<O: Send>(
        &self,
        outputs: impl Iterator<Item = O>,
        f: &GroupJob<'_, T, O>,
    ) -> Result<()> {
        let &ChainScores { rows, tags, schedule, .. } = self.scores;
        // A step has its states and sums, and as much again for the transitions' gradient.
        let (state, step_bytes) = (self.size * tags, 4 * self.size * tags * size_of::<T>());
        sharing(schedule, rows.div_ceil(self.size), step_bytes, |schedule| {
            for_groups(self.scores, outputs, |group, output| {
                let pieces = match schedule {
                    Kind::Direct => Pieces::whole(group.steps.len()),
                    _ => Pieces::new::<T>(schedule, group.steps.len(), step_bytes, state),
                };
                f(group, pieces, output)
            })
        })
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
    fn forward(
        &self,
        group: &RowGroup<'_, T>,
        trellis: &mut [T],
        totals: &mut [f64],
    ) -> Result<()> {
        let (states, sums) = trellis.split_at_mut(group.len());
        let (Some(transitions), Some(packed)) = (&self.transitions, &self.for_forward) else {
            return Ok(group.forward(&mut StepwiseForward::<T, false>(group), states, totals)?);
        };
        let sums = (!sums.is_empty()).then_some(sums);
        let mut stepper = SharedForward::new(group, transitions, packed, sums)?;
        Ok(group.forward(&mut stepper, states, totals)?)
    }

    fn backward(
        &self,
        group: &RowGroup<'_, T>,
        trellis: &[T],
        weights: &[T],
        GroupGradients { raw, tags, transitions: gradient }: &mut GroupGradients<'_, T>,
    ) -> Result<()> {
        let (rows, (states, sums)) = (group.rows.len(), trellis.split_at(group.len()));
        let gradient = (!gradient.is_empty()).then_some(&mut **gradient);
        let (Some(transitions), Some(packed)) = (&self.transitions, &self.for_backward) else {
            let edges =
                gradient.map(|edges| (MatMut::new(edges, rows, edges.len() / rows), weights));
            let mut stepper = StepwiseBackward::new(group, edges)?;
            return Ok(group.backward(&mut stepper, states, weights, raw, tags)?);
        };
        let gradient = gradient.map(|total| (total, weights));
        let mut stepper = SharedBackward::new(group, transitions, packed, sums, gradient)?;
        group.backward(&mut stepper, states, weights, raw, tags)?;
        Ok(stepper.finish()?)
    }
}

/// What is done with a group, its pieces and its outputs.
type GroupJob<'a, T, O> = dyn Fn(&RowGroup<'_, T>, Pieces, &mut O) -> Result<()> + Sync + 'a;
