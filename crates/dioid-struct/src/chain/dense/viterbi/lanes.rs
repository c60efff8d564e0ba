//! The best paths of a group with few tags, one row a lane.
//!
//! A row of 17 tags half fills its second vector, and each maximum over it crosses lanes. With the
//! rows in the lanes instead, every operation is whole and elementwise, at the price of stepping all
//! rows as far as the longest.

use dioid_cpu::contract::{Contraction, MaxPlus, Plain};
use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::simd::{Isa, MAX_LANES, Mask, Real, Vector};
use dioid_cpu::transpose::{transpose, transposed};

use super::close_calls::{Referee, States};
use super::{centred, is_bounded, is_centred, lowered, state};
use crate::chain::dense::scores::Part;
use crate::chain::dense::trellis::Group;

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

    /// Writes the group's best scores and paths.
    pub fn run(&self, best: &mut [f64], paths: &mut MatMut<'_, i64>) -> Result<()> {
        let (group, tags, width) = (self.group, self.group.tags(), self.width);
        let (rows, lanes) = (group.rows.len(), group.level.lanes::<T>());
        let (mut lengths, mut taken) = (vec![0; width], vec![0.0; width]);
        lengths[..rows].copy_from_slice(&group.scores.lengths[group.rows.clone()]);
        let trellis = self.sweep(&lengths, &mut taken)?;

        let mut moves = Scratch::matrix(tags.next_multiple_of(MAX_LANES), MAX_LANES)?;
        let mut margins = Scratch::matrix(self.steps, lanes)?;
        let mut referee = Referee::new(group.scores, Some(self.columns))?;
        for first in (0..rows).step_by(lanes) {
            let (own, trellis) = (first..rows.min(first + lanes), &trellis[first..]);
            let mut paths = paths.row_block(own.clone());
            let lengths = &lengths[first..];
            dispatch!(group.level, |isa| {
                self.trace_back(isa, trellis, lengths, &mut moves, &mut margins, &mut paths)
            });
            for (lane, at) in own.enumerate() {
                let (trellis, margins) = (&trellis[lane..], &margins[lane..]);
                let mut states = LaneStates { trellis, width, margins, lanes };
                best[at] =
                    referee.settle(group.rows.start + at, &mut states, taken[at], paths.row(lane));
            }
        }
        Ok(())
    }

    /// Gives the states, as `[steps, tags, width]`. Each row's `taken` gets what is taken out of them, or
    /// NaN if one is NaN or +inf.
    fn sweep(&self, lengths: &[usize], taken: &mut [f64]) -> Result<Scratch<T>> {
        let (group, tags, width) = (self.group, self.group.tags(), self.width);
        // At first it holds the emissions.
        let mut trellis = Scratch::matrix(self.steps * tags, width)?;
        if group.rows.len() < width {
            trellis.fill(T::zero());
        }
        let emissions =
            group.scores.all_emissions().block(group.rows.clone(), 0..self.steps * tags);
        let by_lane = MatMut::strided(&mut trellis, self.steps * tags, group.rows.len(), width);
        transpose(group.level, emissions, by_lane);

        let mut incoming = Scratch::matrix(tags, width)?;
        let start = group.scores.boundary(Part::Start);
        incoming.chunks_exact_mut(width).zip(start).for_each(|(line, &start)| line.fill(start));
        for step in 0..self.steps {
            let (earlier, states) =
                trellis[..(step + 1) * tags * width].split_at_mut(step * tags * width);
            if step > 0 {
                let before = MatRef::new(&earlier[(step - 1) * tags * width..], tags, width);
                Contraction::new(&Plain(MaxPlus), &self.columns, &before)
                    .write(incoming.mat_mut(tags, width))?;
            }
            dispatch!(group.level, |isa| {
                for lane in (0..width).step_by(isa.lanes::<T>()) {
                    let (incoming, states) = (&incoming[lane..], &mut states[lane..]);
                    self.enter(isa, step, incoming, states, &lengths[lane..], &mut taken[lane..]);
                }
            });
        }
        Ok(trellis)
    }

    /// Turns one step's emissions into states, for one vector of rows.
    #[inline(always)]
    fn enter<S: Isa>(
        &self,
        isa: S,
        step: usize,
        incoming: &[T],
        states: &mut [T],
        lengths: &[usize],
        taken: &mut [f64],
    ) {
        let (lanes, mut is_spoiled) = (isa.lanes::<T>(), Mask::none(isa));
        let (tags, mut top) = (self.group.tags(), Vector::splat(isa, T::neg_infinity()));
        for tag in 0..tags {
            let slot = &mut states[tag * self.width..][..lanes];
            let incoming = Vector::load(isa, &incoming[tag * self.width..][..lanes]);
            let emission = Vector::load(isa, slot);
            is_spoiled = is_spoiled | !(incoming + emission).lt(Vector::splat(isa, T::infinity()));
            state(incoming, emission).store(slot);
        }
        for lane in is_spoiled.lanes().filter(|&lane| step < lengths[lane]) {
            taken[lane] = f64::NAN;
        }
        if !is_centred::<T>(step) {
            return;
        }
        for tag in 0..tags {
            top = top.max(Vector::load(isa, &states[tag * self.width..][..lanes]));
        }
        for tag in 0..tags {
            let slot = &mut states[tag * self.width..][..lanes];
            centred(Vector::load(isa, slot), top).store(slot);
        }
        for ((taken, &length), top) in taken.iter_mut().zip(lengths).zip(top.lanes()) {
            *taken += if step < length { top.as_f64() } else { 0.0 };
        }
    }

    /// Follows one vector of rows back. Each step's `margins` get how far its winners are surely ahead of
    /// the runners-up. `moves` is scratch.
    #[inline(always)]
    fn trace_back<S: Isa>(
        &self,
        isa: S,
        trellis: &[T],
        lengths: &[usize],
        moves: &mut [T],
        margins: &mut [T],
        paths: &mut MatMut<'_, i64>,
    ) {
        let (tags, lanes) = (self.group.tags(), isa.lanes::<T>());
        let (lengths, lowest) = (&lengths[..lanes], Vector::splat(isa, T::neg_infinity()));
        // Each lane's scores of the moves into its next tag, or at its last step those of `end`.
        let mut into_next = [self.group.scores.boundary(Part::End); MAX_LANES];
        for step in (0..lengths.iter().copied().max().unwrap_or(0)).rev() {
            for first in (0..tags).step_by(lanes) {
                if tags - first <= 2 {
                    for tag in first..tags {
                        let to = &mut moves[tag * lanes..][..lanes];
                        (0..lanes).for_each(|lane| to[lane] = into_next[lane][tag]);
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
            let (mut best, mut second) = (lowest, lowest);
            let mut winner = Vector::splat(isa, T::from_index(0));
            for (tag, moves) in moves.chunks_exact(lanes).take(tags).enumerate() {
                let score =
                    Vector::load(isa, &trellis[(step * tags + tag) * self.width..][..lanes])
                        + Vector::load(isa, moves);
                winner =
                    score.gt(best).select(Vector::splat(isa, T::from_index(tag as i64)), winner);
                second = second.max(best.min(score));
                best = best.max(score);
            }
            if is_bounded::<T>() {
                (lowered(best) - second).store(&mut margins[step * lanes..][..lanes]);
            }
            for lane in (0..lanes).filter(|&lane| step < lengths[lane]) {
                let tag = winner.lanes()[lane].to_index();
                paths.row(lane)[step] = tag;
                into_next[lane] = self.columns.row(tag as usize);
            }
        }
    }
}

/// One lane of the trellis and of the margins.
struct LaneStates<'a, T> {
    trellis: &'a [T],
    width: usize,
    margins: &'a [T],
    lanes: usize,
}

impl<T: Real> States<T> for LaneStates<'_, T> {
    fn read(&self, step: usize, to: &mut [T]) {
        let states = self.trellis[step * to.len() * self.width..].iter().step_by(self.width);
        to.iter_mut().zip(states).for_each(|(to, &state)| *to = state);
    }

    fn last_close_call(&mut self, _: &[i64], end: usize, excess: T) -> Option<usize> {
        (0..end).rev().find(|step| self.margins[step * self.lanes] <= excess)
    }
}
