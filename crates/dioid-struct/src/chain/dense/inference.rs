//! Log-partitions and expected counts of a whole batch, group by group and piece by piece.

use dioid_checkpoint::internal::Kind;
use dioid_cpu::contract::Packed;
use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::reduce::{self, Sum};
use dioid_cpu::simd::{Level, Real};
use dioid_tensor::Result;

use super::scores::{Form, Scores};
use super::shared::{SharedBackward, SharedForward, Transitions};
use super::stepwise::{StepwiseBackward, StepwiseForward};
use super::trellis::{Group, PLACES, for_groups, group_size};
use crate::pieces::{Job, Pieces, sharing};

/// The planes `[B, T, C]` that a forward sweep leaves for the backward one, unless a schedule forbids
/// that: the states and, with shared transitions, the sums. Each group has its planes together.
pub fn kept_planes(form: &Form) -> usize {
    if form.schedule == Kind::Direct { 1 + usize::from(form.is_factored()) } else { 0 }
}

/// `buffer` in parts of `len`, and then empty parts for ever.
fn runs_of<T>(buffer: &mut [T], len: usize) -> impl Iterator<Item = &mut [T]> {
    buffer.chunks_mut(len.max(1)).chain(std::iter::repeat_with(Default::default))
}

/// The sweeps of a batch that has at least one step.
pub struct Sweeps<'a, T> {
    scores: &'a Scores<'a, T>,
    /// Present if steps are products.
    transitions: Option<Transitions<'a, T>>,
    /// The rows of a group, and the values of one of its planes.
    size: usize,
    plane: usize,
}

/// The transitions for each sweep, if that needs them.
struct Operands<T> {
    forward: Option<Packed<T>>,
    backward: Option<Packed<T>>,
}

/// Where a group's backward sweep writes, and what it carries from piece to piece.
struct Retreat<'a, T> {
    raw: Scratch<T>,
    /// The weighted marginals of tags.
    nodes: MatMut<'a, T>,
    /// Those of moves, summed if steps are products. It may be empty.
    moves: &'a mut [T],
}

impl<'a, T: Real> Sweeps<'a, T> {
    /// With `products`, steps that share transitions run as products.
    pub fn new(scores: &'a Scores<'a, T>, products: bool) -> Result<Self> {
        let Form { steps, tags, .. } = scores.form;
        let transitions = (products && scores.form.is_factored())
            .then(|| Transitions::new(scores))
            .transpose()?;
        let size = group_size(&scores.form);
        Ok(Self { scores, transitions, size, plane: (size * steps).saturating_mul(tags) })
    }

    fn pack(&self, forward: bool, backward: bool) -> Result<Operands<T>> {
        let of = |is_wanted: bool| self.transitions.as_ref().filter(|_| is_wanted);
        Ok(Operands {
            forward: of(forward).map(Transitions::pack_forward).transpose()?,
            backward: of(backward).map(Transitions::pack_backward).transpose()?,
        })
    }

    /// Calls `f` with each group, its pieces and its item of `parts`.
    fn for_groups<P: Send>(
        &self,
        parts: impl Iterator<Item = P>,
        f: impl Fn(&Group<'_, T>, Pieces, &mut P) -> Result<()> + Sync,
    ) -> Result<()> {
        let Form { rows, tags, schedule, .. } = self.scores.form;
        // A step has its states and sums, and as much again for the transitions' gradient.
        let (state, step_bytes) = (self.size * tags, 4 * self.size * tags * size_of::<T>());
        sharing(schedule, rows.div_ceil(self.size), step_bytes, |schedule| {
            for_groups(self.scores, parts, |group, part| {
                let pieces = match schedule {
                    Kind::Direct => Pieces::whole(group.steps.len()),
                    _ => Pieces::new::<T>(schedule, group.steps.len(), step_bytes, state),
                };
                f(group, pieces, part)
            })
        })
    }

    /// `trellis` holds the states and, if there is room, the sums.
    fn forward(
        &self,
        group: &Group<'_, T>,
        operands: &Operands<T>,
        trellis: &mut [T],
        totals: &mut [f64],
    ) -> Result<()> {
        let (states, sums) = trellis.split_at_mut(group.len());
        let Some((transitions, packed)) = self.transitions.as_ref().zip(operands.forward.as_ref())
        else {
            return Ok(group.forward(&mut StepwiseForward::<T, false>(group), states, totals)?);
        };
        let sums = (!sums.is_empty()).then_some(sums);
        let mut rule = SharedForward::new(group, transitions, packed, sums)?;
        Ok(group.forward(&mut rule, states, totals)?)
    }

    /// Does the forward part of a job, and gives the piece's trellis.
    fn evaluate(
        &self,
        piece: &Group<'_, T>,
        operands: &Operands<T>,
        job: &mut Job<'_, T>,
        totals: &mut [f64],
    ) -> Result<Scratch<T>> {
        let (state, has_sums) = match job {
            Job::Advance(state) => (&**state, false),
            Job::Reverse(state) => (&**state, operands.backward.is_some()),
        };
        let mut trellis = Scratch::matrix(1 + usize::from(has_sums), piece.len())?;
        trellis[..piece.entry_len()].copy_from_slice(&state[..piece.entry_len()]);
        self.forward(piece, operands, &mut trellis, totals)?;
        if let Job::Advance(state) = job {
            state[..piece.exit().len()].copy_from_slice(&trellis[piece.exit()]);
        }
        Ok(trellis)
    }

    fn backward(
        &self,
        group: &Group<'_, T>,
        operands: &Operands<T>,
        trellis: &[T],
        weights: &[T],
        Retreat { raw, nodes, moves }: &mut Retreat<'_, T>,
    ) -> Result<()> {
        let (rows, (states, sums)) = (group.rows.len(), trellis.split_at(group.len()));
        let moves = (!moves.is_empty()).then_some(&mut **moves);
        if let Some((transitions, packed)) =
            self.transitions.as_ref().zip(operands.backward.as_ref())
        {
            let gradient = moves.map(|total| (total, weights));
            let mut rule = SharedBackward::new(group, transitions, packed, sums, gradient)?;
            group.backward(&mut rule, states, weights, raw, nodes)?;
            return Ok(rule.finish()?);
        }
        let edges = moves.map(|edges| (MatMut::new(edges, rows, edges.len() / rows), weights));
        Ok(group.backward(
            &mut StepwiseBackward::new(group, edges)?,
            states,
            weights,
            raw,
            nodes,
        )?)
    }

    /// Writes each row's `log Z` over zeros, and fills `saved` unless it is empty.
    pub fn log_partitions(&self, out: &mut [f64], saved: &mut [T]) -> Result<()> {
        let operands = self.pack(true, false)?;
        let saved = runs_of(saved, self.plane.saturating_mul(kept_planes(&self.scores.form)));
        self.for_groups(out.chunks_mut(self.size).zip(saved), |group, pieces, (totals, saved)| {
            if !saved.is_empty() {
                return self.forward(group, &operands, saved, totals);
            }
            pieces.forward(|steps, mut job| {
                self.evaluate(&group.piece(steps), &operands, &mut job, totals).map(drop)
            })
        })
    }

    /// Writes the marginals of tags or of moves over zeros. Moves need steps that are not products.
    pub fn marginals(&self, nodes: &mut [T], edges: &mut [T]) -> Result<()> {
        let Form { rows, steps, tags, schedule, .. } = self.scores.form;
        let mut unwanted =
            memory::zeroed(if nodes.is_empty() { rows * steps.min(PLACES) * tags } else { 0 })?;
        let nodes = if nodes.is_empty() { &mut unwanted } else { nodes };
        if schedule == Kind::Direct {
            return self.retreat(&[], None, nodes, self.of_groups(edges));
        }
        // A total is only right after one pass through all pieces.
        let mut totals = memory::zeroed(rows)?;
        self.log_partitions(&mut totals, &mut [])?;
        self.retreat(&[], Some(&unit_weights(&totals)), nodes, self.of_groups(edges))
    }

    /// Writes, over zeros, the gradients of `Σ weights · log Z`: for the tags at each step or at each
    /// of their places, and for the moves unless that is empty.
    pub fn gradients(
        &self,
        saved: &[T],
        weights: &[T],
        nodes: &mut [T],
        moves: &mut [T],
    ) -> Result<()> {
        if self.transitions.is_none() || moves.is_empty() {
            return self.retreat(saved, Some(weights), nodes, self.of_groups(moves));
        }
        // Each group sums its own share, and the shares are added in order.
        let (later, len) = (self.scores.form.rows.div_ceil(self.size) - 1, moves.len());
        let mut shares = Scratch::filled(later.saturating_mul(len), T::zero())?;
        let all = std::iter::once(&mut *moves).chain(shares.chunks_mut(len));
        self.retreat(saved, Some(weights), nodes, all)?;
        reduce::down(Level::current(), &Sum, shares.mat(later, len), moves);
        Ok(())
    }

    /// Each group's part of `values [B, ..]`.
    fn of_groups<'b>(&self, values: &'b mut [T]) -> impl Iterator<Item = &'b mut [T]> + use<'b, T> {
        let rows = self.scores.form.rows;
        runs_of(values, values.len() / rows * self.size).take(rows.div_ceil(self.size))
    }

    /// The backward sweeps, after forward ones unless those `saved` their planes. Without `weights`,
    /// rows are one piece and have those of their totals.
    fn retreat<'b>(
        &self,
        saved: &[T],
        weights: Option<&[T]>,
        nodes: &mut [T],
        moves: impl Iterator<Item = &'b mut [T]>,
    ) -> Result<()> {
        let operands = self.pack(saved.is_empty(), true)?;
        self.for_groups(self.of_groups(nodes).zip(moves), |group, pieces, (nodes, moves)| {
            let (rows, weights) = (group.rows.len(), weights.map(|all| &all[group.rows.clone()]));
            let (raw, width) =
                (Scratch::matrix(group.reaching(0), group.tags())?, nodes.len() / rows);
            let mut retreat = Retreat { raw, nodes: MatMut::new(nodes, rows, width), moves };
            if let Some(weights) = weights.filter(|_| !saved.is_empty()) {
                let first =
                    group.rows.start / self.size * self.plane * kept_planes(&self.scores.form);
                return self.backward(group, &operands, &saved[first..], weights, &mut retreat);
            }
            let mut totals = vec![0.0; rows];
            pieces.reverse(|steps, mut job| {
                let piece = group.piece(steps);
                let trellis = self.evaluate(&piece, &operands, &mut job, &mut totals)?;
                let Job::Reverse(_) = job else { return Ok(()) };
                let weights = weights.map_or_else(|| unit_weights(&totals), <[T]>::to_vec);
                self.backward(&piece, &operands, &trellis, &weights, &mut retreat)
            })
        })
    }
}

fn unit_weights<T: Real>(totals: &[f64]) -> Vec<T> {
    totals.iter().map(|&total| weight(T::one(), total)).collect()
}

/// What a row with this result passes on of its cotangent: nothing if the result is infinite.
pub fn weight<T: Real>(cotangent: T, result: f64) -> T {
    match result {
        _ if result.is_finite() => cotangent,
        _ if result.is_nan() => T::nan(),
        _ => T::zero(),
    }
}
