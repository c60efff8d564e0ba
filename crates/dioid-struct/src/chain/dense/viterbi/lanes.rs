//! The best paths of a group with few tags, with the batch in the lanes.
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

use super::bounds::{centred, is_centred, lowered, state};
use super::close_calls::{CloseCalls, KeptStates};
use crate::chain::dense::trellis::RowGroup;
use crate::chain::row::{EMISSIONS, END, START};

/// The most tags of this route.
const MOST_TAGS: usize = 64;
/// The lines of a table that has one for each tag and one more. A power of two lets a mask stand in for
/// the check of an index.
const LINES: usize = 2 * MOST_TAGS;

pub struct BatchInLanes<'a, T> {
    group: &'a RowGroup<'a, T>,
    /// Row `j` holds the scores of the transitions into tag `j`.
    columns: MatRef<'a, T>,
    /// The group's rows, rounded up to whole vectors.
    width: usize,
    /// The steps of the longest row.
    steps: usize,
}

impl<'a, T: Real> BatchInLanes<'a, T> {
    /// The route, if it beats the general one. The costs are measured cycles a step.
    pub fn new(group: &'a RowGroup<'a, T>, columns: MatRef<'a, T>) -> Option<Self> {
        let (tags, lanes) = (group.tags(), group.level.lanes::<T>());
        let (width, steps) =
            (group.rows.len().next_multiple_of(lanes), group.scores.lengths[group.order[0]]);
        // Without masks, the partial vector at a row's end is stored in pieces.
        let is_pieced = !tags.is_multiple_of(lanes) && group.level.registers() < 32;
        let by_row =
            (1.5 * (tags * tags.div_ceil(lanes)) as f64 + 60.0) * if is_pieced { 1.5 } else { 1.0 };
        let by_rows = (group.len() / tags) as f64 * by_row;
        let by_lanes = (steps * width / lanes) as f64 * (1.5 * tags as f64 + 40.0) * tags as f64;
        // The traceback counts steps in floats, which are exact up to 2^24.
        let is_better = tags <= MOST_TAGS && steps < 1 << 24 && by_lanes < by_rows;
        let is_regular = !group.scores.is_packed && !group.scores.is_own[END];
        (is_better && is_regular).then_some(Self { group, columns, width, steps })
    }

    /// Writes the group's best scores and paths.
    pub fn run(&self, best: &mut [f64], paths: &mut [&mut [i64]]) -> Result<()> {
        let (group, width, rows) = (self.group, self.width, self.group.rows.len());
        let (mut lengths, mut taken) = (vec![0; width], vec![0.0; width]);
        lengths[..rows].copy_from_slice(&group.scores.lengths[group.rows.clone()]);
        let trellis = self.sweep(&lengths, &mut taken)?;
        let Traced { winners, margins, least_margins } = self.trace_back(&trellis, &lengths)?;
        let mut by_row = Scratch::matrix(width, self.steps)?;
        transpose(group.level, winners.mat(self.steps, width), by_row.mat_mut(width, self.steps));
        let mut close_calls = CloseCalls::new(group.scores, Some(self.columns))?;
        for lane in (0..rows).filter(|&lane| lengths[lane] > 0) {
            let path = &mut *paths[lane];
            let winners = &by_row[lane * self.steps..];
            path.iter_mut().zip(winners).for_each(|(tag, winner)| *tag = winner.to_index());
            let (trellis, margins) = (&trellis[lane..], &margins[lane..]);
            let mut states =
                LaneStates { trellis, margins, least_margin: least_margins[lane], width };
            best[lane] =
                close_calls.settle(group.rows.start + lane, &mut states, taken[lane], path);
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
        let (all, rows) = (&group.scores.inputs[EMISSIONS], group.scores.rows);
        let emissions = MatRef::new(all, rows, all.len() / rows)
            .block(group.rows.clone(), 0..self.steps * tags);
        let by_lane = MatMut::strided(&mut trellis, self.steps * tags, group.rows.len(), width);
        transpose(group.level, emissions, by_lane);

        let mut incoming = Scratch::filled(tags * width, T::zero())?;
        for (lane, row) in group.rows.clone().enumerate() {
            let own = incoming[lane..].iter_mut().step_by(width);
            own.zip(group.scores.boundary(START, row)).for_each(|(state, &start)| *state = start);
        }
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
                    let own = lane..lane + isa.lanes::<T>();
                    let (lengths, taken) = (&lengths[own.clone()], &mut taken[own]);
                    let is_live = |lane: usize| step < lengths[lane];
                    let is_poisoned = self.enter(isa, lane, &incoming, states);
                    let poisoned = is_poisoned.lanes().filter(|&lane| is_live(lane));
                    poisoned.for_each(|lane| taken[lane] = f64::NAN);
                    if is_centred::<T>(step) {
                        let tops = self.centre(isa, lane, states);
                        for (lane, (taken, top)) in taken.iter_mut().zip(tops.lanes()).enumerate() {
                            *taken += if is_live(lane) { top.as_f64() } else { 0.0 };
                        }
                    }
                }
            });
        }
        Ok(trellis)
    }

    /// Turns one step's emissions into states, for the vector of rows from `first` on. Tells which rows
    /// have a state of NaN or +inf.
    #[inline(always)]
    fn enter<S: Isa>(&self, isa: S, first: usize, incoming: &[T], states: &mut [T]) -> Mask<T, S> {
        let (own, mut is_poisoned) = (first..first + isa.lanes::<T>(), Mask::none(isa));
        for (incoming, states) in
            incoming.chunks_exact(self.width).zip(states.chunks_exact_mut(self.width))
        {
            let (incoming, slot) =
                (Vector::load(isa, &incoming[own.clone()]), &mut states[own.clone()]);
            let emission = Vector::load(isa, slot);
            is_poisoned =
                is_poisoned | !(incoming + emission).lt(Vector::splat(isa, T::infinity()));
            state(incoming, emission).store(slot);
        }
        is_poisoned
    }

    /// Takes each of those rows' maximum out of its states, and gives it.
    #[inline(always)]
    fn centre<S: Isa>(&self, isa: S, first: usize, states: &mut [T]) -> Vector<T, S> {
        let (own, mut top) =
            (first..first + isa.lanes::<T>(), Vector::splat(isa, T::neg_infinity()));
        for states in states.chunks_exact(self.width) {
            top = top.max(Vector::load(isa, &states[own.clone()]));
        }
        for states in states.chunks_exact_mut(self.width) {
            let slot = &mut states[own.clone()];
            centred(Vector::load(isa, slot), top).store(slot);
        }
        top
    }

    /// For each vector of tags, a table whose line `j` has their transitions into tag `j`. The line after the
    /// last tag's has their `end`.
    fn tables(&self) -> Result<Scratch<T>> {
        let (tags, lanes) = (self.group.tags(), self.group.level.lanes::<T>());
        let mut tables = Scratch::matrix(tags.div_ceil(lanes), LINES * lanes)?;
        let end = self.group.scores.boundary(END, 0);
        for (next, line) in (0..tags).map(|tag| self.columns.row(tag)).chain([end]).enumerate() {
            for (table, transitions) in
                tables.chunks_exact_mut(LINES * lanes).zip(line.chunks(lanes))
            {
                table[next * lanes..][..transitions.len()].copy_from_slice(transitions);
            }
        }
        Ok(tables)
    }

    /// Follows all rows back together, so that their chains of dependent loads overlap.
    fn trace_back(&self, trellis: &[T], lengths: &[usize]) -> Result<Traced<T>> {
        let (tags, width, tables) = (self.group.tags(), self.width, self.tables()?);
        let lengths: Vec<_> = lengths.iter().map(|&length| T::of(length as f64)).collect();
        let (mut winners, ended) =
            (Scratch::matrix(self.steps + 1, width)?, T::from_index(tags as i64));
        winners[self.steps * width..].fill(ended);
        let mut margins = Scratch::matrix(self.steps, width)?;
        let mut least_margins = Scratch::filled(width, T::infinity())?;
        let (all, least) = ((&mut *winners, &mut *margins), &mut *least_margins);
        dispatch!(self.group.level, |isa| {
            for step in (0..self.steps).rev() {
                let (winners, later) = all.0[step * width..][..2 * width].split_at_mut(width);
                let margins = &mut all.1[step * width..][..width];
                let states = &trellis[step * tags * width..][..tags * width];
                for first in (0..width).step_by(isa.lanes::<T>()) {
                    let own = first..first + isa.lanes::<T>();
                    let (winner, margin) =
                        self.winners(isa, first, states, &tables, &later[own.clone()]);
                    let is_live =
                        Vector::of(isa, step as f64).lt(Vector::load(isa, &lengths[own.clone()]));
                    is_live
                        .select(winner, Vector::splat(isa, ended))
                        .store(&mut winners[own.clone()]);
                    margin.store(&mut margins[own.clone()]);
                    Vector::load(isa, &least[own.clone()]).min(margin).store(&mut least[own]);
                }
            }
        });
        Ok(Traced { winners, margins, least_margins })
    }

    /// For the vector of rows from `first` on, the first tag with the best sum of its state and its
    /// transition into the `later` tag, and how far that sum is surely ahead of the others.
    #[inline(always)]
    fn winners<S: Isa>(
        &self,
        isa: S,
        first: usize,
        states: &[T],
        tables: &[T],
        later: &[T],
    ) -> (Vector<T, S>, Vector<T, S>) {
        let (lanes, lowest) = (isa.lanes::<T>(), Vector::splat(isa, T::neg_infinity()));
        let (mut best, mut second, mut winner) =
            (lowest, lowest, Vector::splat(isa, T::from_index(0)));
        let (mut states, mut tag) = (states.chunks_exact(self.width), 0);
        for table in tables.chunks_exact(LINES * lanes) {
            let mut square = [lowest; MAX_LANES];
            for lane in 0..lanes {
                let line = later[lane].to_index() as usize % LINES;
                square[lane] = Vector::load(isa, &table[line * lanes..][..lanes]);
            }
            let transitions = transposed(square);
            for at in 0..lanes {
                let Some(states) = states.next() else { break };
                let score = Vector::load(isa, &states[first..first + lanes]) + transitions[at];
                winner = score.gt(best).select(Vector::splat(isa, T::from_index(tag)), winner);
                second = second.max(best.min(score));
                (best, tag) = (best.max(score), tag + 1);
            }
        }
        (winner, lowered(best) - second)
    }
}

/// What the traceback finds, as `[steps, width]`.
struct Traced<T> {
    /// The tags, as the integers behind the floats. Past a row's length they are the number of tags.
    winners: Scratch<T>,
    /// How far each is surely ahead of the runner-up.
    margins: Scratch<T>,
    /// Each lane's least margin.
    least_margins: Scratch<T>,
}

/// One lane of the trellis and of the margins.
struct LaneStates<'a, T> {
    trellis: &'a [T],
    margins: &'a [T],
    least_margin: T,
    width: usize,
}

impl<T: Real> KeptStates<T> for LaneStates<'_, T> {
    fn read(&self, step: usize, to: &mut [T]) {
        let states = self.trellis[step * to.len() * self.width..].iter().step_by(self.width);
        to.iter_mut().zip(states).for_each(|(to, &state)| *to = state);
    }

    fn last_close_call(&mut self, _: &[i64], end: usize, excess: T) -> Option<usize> {
        let end = if self.least_margin <= excess { end } else { 0 };
        (0..end).rev().find(|step| self.margins[step * self.width] <= excess)
    }
}
