//! The best paths of a group with few tags, one row a lane.
//!
//! A row of 17 tags half fills its second vector, and each maximum over it crosses lanes. With the
//! rows in the lanes instead, every operation is whole and elementwise, at the price of stepping all
//! rows as far as the longest. The arithmetic is that of the general sweep, so the bits are too.

use dioid_cpu::contract::{Contraction, MaxPlus, Plain};
use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::reduce::{MAX, Reducer};
use dioid_cpu::simd::{Isa, MAX_LANES, Real, Vector};
use dioid_cpu::transpose::{transpose, transposed};

use super::scores::Part;
use super::trellis::{Group, RARELY};

pub struct Lanes<'a, T> {
    group: &'a Group<'a, T>,
    /// Row `j` holds the scores of the moves into tag `j`.
    columns: MatRef<'a, T>,
    /// The group's rows, rounded up to whole vectors.
    width: usize,
    /// The longest row's.
    steps: usize,
}

impl<'a, T: Real> Lanes<'a, T> {
    /// The route, if it beats the general one. The costs are measured cycles a step.
    pub fn new(group: &'a Group<'a, T>, columns: MatRef<'a, T>) -> Option<Self> {
        let (tags, lanes) = (group.tags(), group.level.lanes::<T>());
        let (width, steps) =
            (group.rows.len().next_multiple_of(lanes), group.scores.lengths[group.order[0]]);
        // Without masks, the partial vector at a row's end is stored in pieces.
        let is_pieced = !tags.is_multiple_of(lanes) && group.level.registers() < 32;
        let by_row =
            (1.5 * (tags * tags.div_ceil(lanes)) as f64 + 60.0) * if is_pieced { 1.5 } else { 1.0 };
        let by_rows = (group.len() / tags) as f64 * by_row;
        let by_lanes = (steps * width / lanes) as f64 * (1.5 * tags as f64 + 40.0) * tags as f64;
        (tags <= 64 && by_lanes < by_rows).then_some(Self { group, columns, width, steps })
    }

    /// Writes the paths, and gives their scores. `offsets` is added after each product.
    pub fn run(&self, offsets: &[T], paths: &mut MatMut<'_, i64>) -> Result<Vec<f64>> {
        let (group, tags, width) = (self.group, self.group.tags(), self.width);
        let (rows, scores) = (group.rows.len(), group.scores);
        // `[steps, tags, width]`: at first the emissions, and then the states.
        let mut trellis = Scratch::matrix(self.steps * tags, width)?;
        if rows < width {
            trellis.fill(T::zero());
        }
        let emissions = scores.all_emissions().block(group.rows.clone(), 0..self.steps * tags);
        transpose(
            group.level,
            emissions,
            MatMut::strided(&mut trellis, self.steps * tags, rows, width),
        );

        let mut lengths = vec![0; width];
        lengths[..rows].copy_from_slice(&scores.lengths[group.rows.clone()]);
        let (mut incoming, mut totals) =
            (Scratch::filled(tags * width, T::zero())?, vec![0.0; width]);
        for step in 0..self.steps {
            let (earlier, states) =
                trellis[..(step + 1) * tags * width].split_at_mut(step * tags * width);
            if step > 0 {
                let before = MatRef::new(&earlier[(step - 1) * tags * width..], tags, width);
                Contraction::new(&Plain(MaxPlus), &self.columns, &before)
                    .write(incoming.mat_mut(tags, width))?;
            }
            let offsets = if step == 0 { scores.boundary(Part::Start) } else { offsets };
            dispatch!(group.level, |isa| {
                for lane in (0..width).step_by(isa.lanes::<T>()) {
                    let lanes = (&lengths[lane..], &mut totals[lane..]);
                    self.enter(isa, step, (&incoming[lane..], offsets), &mut states[lane..], lanes);
                }
            });
        }
        let mut moves = Scratch::matrix(tags.next_multiple_of(MAX_LANES), MAX_LANES)?;
        dispatch!(group.level, |isa| {
            for lane in (0..rows).step_by(isa.lanes::<T>()) {
                let mut paths = paths.row_block(lane..rows.min(lane + isa.lanes::<T>()));
                self.trace_back(
                    isa,
                    &trellis[lane..],
                    (&lengths[lane..], &mut totals[lane..]),
                    &mut moves,
                    &mut paths,
                );
            }
        });
        totals.truncate(rows);
        Ok(totals)
    }

    /// Turns one step's emissions into states, for one vector of rows.
    #[inline(always)]
    fn enter<S: Isa>(
        &self,
        isa: S,
        step: usize,
        (incoming, offsets): (&[T], &[T]),
        states: &mut [T],
        (lengths, totals): (&[usize], &mut [f64]),
    ) {
        let (lanes, end) = (isa.lanes::<T>(), self.group.scores.boundary(Part::End));
        let (lengths, lowest) = (&lengths[..lanes], Vector::splat(isa, T::neg_infinity()));
        let ending = Vector::from_fn(
            isa,
            #[inline(always)]
            |lane| if lengths[lane] == step + 1 { T::one() } else { T::zero() },
        );
        let (ending, mut top) = (ending.gt(Vector::of(isa, 0.0)), lowest);
        for (tag, (&offset, &end)) in offsets.iter().zip(end).enumerate() {
            let slot = &mut states[tag * self.width..][..lanes];
            let arrived = Vector::load(isa, &incoming[tag * self.width..][..lanes])
                + Vector::splat(isa, offset);
            let state = (arrived + ending.keep(Vector::splat(isa, end))) + Vector::load(isa, slot);
            state.store(slot);
            top = MAX.fold(top, state);
        }
        if !step.is_multiple_of(RARELY) {
            if !top.is_nan().any() {
                return;
            }
            top = top.is_nan().keep(top);
        }
        for tag in 0..offsets.len() {
            let slot = &mut states[tag * self.width..][..lanes];
            lowest.max(Vector::load(isa, slot) - top).store(slot);
        }
        for ((total, &length), top) in totals.iter_mut().zip(lengths).zip(top.lanes()) {
            *total += if step < length { top.as_f64() } else { 0.0 };
        }
    }

    /// Follows one vector of rows back, and completes their totals. `moves` is scratch.
    #[inline(always)]
    fn trace_back<S: Isa>(
        &self,
        isa: S,
        trellis: &[T],
        (lengths, totals): (&[usize], &mut [f64]),
        moves: &mut [T],
        paths: &mut MatMut<'_, i64>,
    ) {
        let (tags, lanes, zeros) = (self.group.tags(), isa.lanes::<T>(), self.group.scores.zeros());
        let (lengths, lowest) = (&lengths[..lanes], Vector::splat(isa, T::neg_infinity()));
        // Each lane's scores of the moves into its next tag; zeros at its last step.
        let mut into_next = [zeros; MAX_LANES];
        for step in (0..lengths.iter().copied().max().unwrap_or(0)).rev() {
            for first in (0..tags).step_by(lanes) {
                if tags - first <= 2 {
                    for (tag, lane) in
                        (first..tags).flat_map(|tag| (0..lanes).map(move |lane| (tag, lane)))
                    {
                        moves[tag * lanes + lane] = into_next[lane][tag];
                    }
                    continue;
                }
                let mut square = [lowest; MAX_LANES];
                for lane in 0..lanes {
                    square[lane] = Vector::load(isa, &into_next[lane][first..]);
                }
                let (square, to) =
                    (transposed(square), &mut moves[first * lanes..][..lanes * lanes]);
                for tag in 0..lanes {
                    square[tag].store(&mut to[tag * lanes..]);
                }
            }
            let (mut best, mut winner) = (lowest, Vector::splat(isa, T::from_index(0)));
            for (tag, moves) in moves.chunks_exact(lanes).take(tags).enumerate() {
                let score =
                    Vector::load(isa, &trellis[(step * tags + tag) * self.width..][..lanes])
                        + Vector::load(isa, moves);
                winner =
                    score.gt(best).select(Vector::splat(isa, T::from_index(tag as i64)), winner);
                best = best.max(score);
            }
            for lane in (0..lanes).filter(|&lane| step < lengths[lane]) {
                let tag = winner.lanes()[lane].to_index();
                paths.row(lane)[step] = tag;
                into_next[lane] = self.columns.row(tag as usize);
                if step + 1 == lengths[lane] {
                    totals[lane] += best.lanes()[lane].as_f64();
                }
            }
        }
    }
}
