//! The best path.
//!
//! The forward sweep keeps no witnesses, which would halve its speed. The way back finds again only
//! the one winner a step that the path needs.

use dioid_cpu::contract::{Contraction, MaxPlus, Packed, Plain};
use dioid_cpu::dispatch;
use dioid_cpu::logspace::largest_term;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{self, Result, Scratch};
use dioid_cpu::simd::{self, Isa, Real, Vector, for_vectors};

use super::scores::Scores;
use super::shared::Transitions;
use super::stepwise::StepwiseForward;
use super::trellis::{Forward, Group, Step, for_groups, group_size};
use super::viterbi_lanes::Lanes;

/// Writes each row's best score, and its path to its row of `paths`.
pub fn viterbi<T: Real>(
    scores: &Scores<'_, T>,
    best: &mut [f64],
    paths: &mut [i64],
) -> dioid_tensor::Result<()> {
    let (size, steps) = (group_size(&scores.form), scores.form.steps);
    let transitions = scores.form.is_factored().then(|| Transitions::new(scores)).transpose()?;
    let shared = transitions.as_ref().map(SharedMaximum::new).transpose()?;
    let columns = transitions.as_ref().map(Transitions::columns).transpose()?;
    for_groups(
        scores,
        best.chunks_mut(size).zip(paths.chunks_mut(size * steps)),
        |group, (best, paths)| {
            let mut paths = MatMut::new(paths, group.rows.len(), steps);
            let totals = match (&shared, columns.and_then(|columns| Lanes::new(group, columns))) {
                (Some(shared), Some(lanes)) => lanes.run(&shared.offsets, &mut paths)?,
                (Some(shared), None) => sweep(group, &mut (group, shared), columns, &mut paths)?,
                (None, _) => {
                    sweep(group, &mut StepwiseForward::<T, true>(group), None, &mut paths)?
                }
            };
            for (row, total) in totals.into_iter().enumerate() {
                best[row] = total;
                if !total.is_finite() {
                    paths.row(row).fill(-1);
                }
            }
            Ok(())
        },
    )
}

/// Writes a group's paths, and gives their scores.
fn sweep<T: Real>(
    group: &Group<'_, T>,
    rule: &mut dyn Forward<T>,
    columns: Option<MatRef<'_, T>>,
    paths: &mut MatMut<'_, i64>,
) -> Result<Vec<f64>> {
    let mut states = Scratch::new(group.len())?;
    let mut totals = vec![0.0; group.rows.len()];
    group.forward(rule, &mut states, &mut totals, &best_of)?;
    trace_back(group, columns, &states, paths)?;
    Ok(totals)
}

/// A row's best score, from what was taken out of its states and from the last of them.
fn best_of<T: Real>(total: f64, last: &[T]) -> f64 {
    total + last.iter().fold(T::neg_infinity(), |best, &state| best.max(state)).as_f64()
}

struct SharedMaximum<T> {
    packed: Packed<T>,
    /// NaN for a column with a NaN, which the product would drop, and otherwise 0.
    offsets: Vec<T>,
}

impl<T: Real> SharedMaximum<T> {
    fn new(transitions: &Transitions<'_, T>) -> Result<Self> {
        let mut offsets = memory::with_capacity(transitions.maxima.len())?;
        offsets.extend(
            transitions.maxima.iter().map(|&top| if top.is_nan() { top } else { T::zero() }),
        );
        Ok(Self { packed: Packed::new(&transitions.matrix)?, offsets })
    }
}

impl<T: Real> Forward<T> for (&Group<'_, T>, &SharedMaximum<T>) {
    fn advance(&mut self, step: &Step, before: &[T], out: &mut [T]) -> Result<()> {
        let tags = self.0.tags();
        Contraction::prepacked(
            &Plain(MaxPlus),
            &MatRef::new(before, step.rows, tags),
            &self.1.packed,
        )
        .threads(self.0.threads)
        .write(MatMut::new(out, step.rows, tags))
    }

    fn needs_centring(&self) -> bool {
        false
    }

    fn offsets(&self) -> &[T] {
        &self.1.offsets
    }
}

/// All rows step back together, so that their chains of dependent loads overlap.
fn trace_back<T: Real>(
    group: &Group<'_, T>,
    columns: Option<MatRef<'_, T>>,
    states: &[T],
    paths: &mut MatMut<'_, i64>,
) -> Result<()> {
    let (tags, scores) = (group.tags(), group.scores);
    let (mut column, mut next, mut going_on) = (Scratch::new(tags)?, vec![0; group.rows.len()], 0);
    let (columns, column) = (columns.and_then(|columns| columns.as_slice()), &mut *column);
    group.backwards(|Step { index: step, rows, here, .. }| {
        let states = &states[here];
        dispatch!(group.level, |isa| simd::specialised::<T, _, _>(
            isa,
            tags,
            #[inline(always)]
            |tags| {
                for (slot, (next, &row)) in next[..rows].iter_mut().zip(group.order).enumerate() {
                    let into_next = match columns {
                        _ if slot >= going_on => scores.zeros(),
                        Some(columns) => &columns[*next * tags..],
                        None => column_of(scores.moves(row, step + 1), *next, column),
                    };
                    *next = first_best(isa, &states[slot * tags..][..tags], into_next);
                    paths.row(row - group.rows.start)[step] = *next as i64;
                }
            },
        ));
        going_on = rows;
        Ok(())
    })
}

#[inline(never)]
fn column_of<'a, T: Copy>(matrix: &[T], index: usize, column: &'a mut [T]) -> &'a [T] {
    let scores = matrix[index..].iter().step_by(column.len());
    column.iter_mut().zip(scores).for_each(|(slot, &score)| *slot = score);
    column
}

/// The lowest index of the largest `a[i] + b[i]`; any index if none is above -inf.
#[inline(always)]
fn first_best<T: Real, S: Isa>(isa: S, a: &[T], b: &[T]) -> usize {
    let (b, lowest) = (&b[..a.len()], T::neg_infinity());
    // Which vector holds the winner cannot be predicted, so 64 tags are searched without a branch.
    let top = Vector::splat(isa, largest_term(isa, a, b));
    for (index, (a, b)) in a.chunks(64).zip(b.chunks(64)).enumerate() {
        let (b, mut equal) = (&b[..a.len()], 0);
        for_vectors::<T, S>(
            isa,
            a.len(),
            #[inline(always)]
            |at, n| {
                equal |= (Vector::load_or(isa, &a[at..][..n], lowest)
                    + Vector::load(isa, &b[at..][..n]))
                .eq(top)
                .bits()
                    << at
            },
        );
        if equal != 0 {
            return index * 64 + (equal.trailing_zeros() as usize).min(a.len() - 1);
        }
    }
    0
}
