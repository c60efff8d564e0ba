//! Log-partitions and expected counts of a whole batch, group by group.

use dioid_cpu::contract::Packed;
use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::reduce::{self, Sum};
use dioid_cpu::simd::{Level, Real};

use super::scores::{Form, Scores};
use super::shared::{SharedBackward, SharedForward, Transitions};
use super::stepwise::{StepwiseBackward, StepwiseForward};
use super::trellis::{Group, for_groups, group_size};

/// The planes `[B, T, C]` that a forward sweep leaves for the backward one: the states and, with
/// shared transitions, the sums. Each group has its planes together.
pub fn planes(form: &Form) -> usize {
    1 + usize::from(form.is_factored())
}

/// `buffer` in parts of `len`, and then empty parts for ever.
fn parts<T>(buffer: &mut [T], len: usize) -> impl Iterator<Item = &mut [T]> {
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

    fn pack(
        &self,
        pack: fn(&Transitions<'a, T>) -> Result<Packed<T>>,
    ) -> Result<Option<Packed<T>>> {
        self.transitions.as_ref().map(pack).transpose()
    }

    /// `trellis` holds the states and, if there is room, the sums.
    fn forward(
        &self,
        group: &Group<'_, T>,
        packed: &Option<Packed<T>>,
        trellis: &mut [T],
    ) -> Result<Vec<f64>> {
        let (states, sums) = trellis.split_at_mut(group.len());
        match (&self.transitions, packed) {
            (Some(transitions), Some(packed)) => {
                let sums = (!sums.is_empty()).then_some(sums);
                group.log_partitions(
                    &mut SharedForward::new(group, transitions, packed, sums)?,
                    states,
                )
            }
            _ => group.log_partitions(&mut StepwiseForward::<T, false>(group), states),
        }
    }

    /// Writes the weighted marginals of tags to `nodes`, and those of moves to `moves`: summed
    /// if steps are products. Either may be empty.
    fn backward(
        &self,
        group: &Group<'_, T>,
        packed: &Option<Packed<T>>,
        trellis: &[T],
        weights: &[T],
        (nodes, moves): (&mut [T], &mut [T]),
    ) -> Result<()> {
        let (Form { steps, tags, .. }, rows) = (self.scores.form, group.rows.len());
        let mut unwanted = Scratch::matrix(if nodes.is_empty() { rows * steps } else { 0 }, tags)?;
        let nodes =
            MatMut::new(if nodes.is_empty() { &mut unwanted } else { nodes }, rows, steps * tags);
        let ((states, sums), moves) =
            (trellis.split_at(group.len()), (!moves.is_empty()).then_some(moves));
        if let (Some(transitions), Some(packed)) = (&self.transitions, packed) {
            let mut rule = SharedBackward::new(
                group,
                transitions,
                packed,
                sums,
                moves.map(|total| (total, weights)),
            )?;
            group.backward(&mut rule, states, weights, nodes)?;
            return rule.finish();
        }
        let edges = moves.map(|edges| (MatMut::new(edges, rows, edges.len() / rows), weights));
        group.backward(&mut StepwiseBackward::new(group, edges)?, states, weights, nodes)
    }

    /// Each group's part of `nodes [B, T, C]` and `edges [B, T - 1, C, C]`, which may be empty.
    fn outputs<'b>(
        &self,
        nodes: &'b mut [T],
        edges: &'b mut [T],
    ) -> impl Iterator<Item = (&'b mut [T], &'b mut [T])> + use<'b, T> {
        let (rows, edges_len) = (self.scores.form.rows, edges.len());
        parts(nodes, self.plane)
            .zip(parts(edges, edges_len / rows * self.size))
            .take(rows.div_ceil(self.size))
    }

    /// Writes each row's `log Z`, and fills `saved` unless it is empty.
    pub fn log_partitions(&self, out: &mut [f64], saved: &mut [T]) -> Result<()> {
        let packed = self.pack(Transitions::pack_forward)?;
        let saved = parts(saved, self.plane.saturating_mul(planes(&self.scores.form)));
        for_groups(self.scores, out.chunks_mut(self.size).zip(saved), |group, (out, saved)| {
            let mut own = Scratch::new(if saved.is_empty() { group.len() } else { 0 })?;
            out.copy_from_slice(&self.forward(
                group,
                &packed,
                if saved.is_empty() { &mut own } else { saved },
            )?);
            Ok(())
        })
    }

    /// Writes the marginals of tags or of moves over zeros. Moves need steps that are not products.
    pub fn marginals(&self, nodes: &mut [T], edges: &mut [T]) -> Result<()> {
        let (forward, backward) =
            (self.pack(Transitions::pack_forward)?, self.pack(Transitions::pack_backward)?);
        for_groups(self.scores, self.outputs(nodes, edges), |group, (nodes, edges)| {
            let mut trellis = Scratch::matrix(1 + usize::from(forward.is_some()), group.len())?;
            let totals = self.forward(group, &forward, &mut trellis)?;
            let weights: Vec<_> = totals.into_iter().map(|total| weight(T::one(), total)).collect();
            self.backward(group, &backward, &trellis, &weights, (nodes, edges))
        })
    }

    /// Writes, over zeros, the gradients of `Σ weights · log Z` for the tags at each step and for
    /// the moves. Either may be empty.
    pub fn gradients(
        &self,
        saved: &[T],
        weights: &[T],
        nodes: &mut [T],
        moves: &mut [T],
    ) -> Result<()> {
        let (Form { rows, .. }, packed) =
            (self.scores.form, self.pack(Transitions::pack_backward)?);
        let stride = self.plane * planes(&self.scores.form);
        let run = |group: &Group<'_, T>, (nodes, moves): &mut (&mut [T], &mut [T])| {
            let trellis = &saved[group.rows.start / self.size * stride..];
            self.backward(group, &packed, trellis, &weights[group.rows.clone()], (nodes, moves))
        };
        if self.transitions.is_none() || moves.is_empty() {
            return for_groups(self.scores, self.outputs(nodes, moves), run);
        }
        // Each group sums its own share, and the shares are added in order.
        let (later, len) = (rows.div_ceil(self.size) - 1, moves.len());
        let mut shares = Scratch::filled(later.saturating_mul(len), T::zero())?;
        let all = std::iter::once(&mut *moves).chain(shares.chunks_mut(len));
        for_groups(self.scores, parts(nodes, self.plane).zip(all), run)?;
        reduce::down(Level::current(), &Sum, shares.mat(later, len), moves);
        Ok(())
    }
}

/// What a row with this result passes on of its cotangent: nothing if the result is infinite.
pub fn weight<T: Real>(cotangent: T, result: f64) -> T {
    match result {
        _ if result.is_finite() => cotangent,
        _ if result.is_nan() => T::nan(),
        _ => T::zero(),
    }
}
