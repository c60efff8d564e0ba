//! Which steps are live, and the order in which they are visited.

use std::cmp::Reverse;
use std::ops::Range;

use dioid_cpu::memory;
use dioid_cpu::parallel::pieces;
use dioid_tensor::internal::checked_length;
use dioid_tensor::op::{ForwardContext, Input};
use dioid_tensor::{Element, Result, with_element};

use crate::fused::plan::{Optional, RnnPlan};

/// Whether the mask is non-zero at a row and a time.
type MaskReader<'a> = Box<dyn Fn(usize, usize) -> bool + Sync + 'a>;

/// The live steps of a batch. The mask is read where it lies.
pub struct LiveMask<'a> {
    mask: Option<MaskReader<'a>>,
    lengths: Vec<usize>,
    /// For each row, and one past the last, the number of live steps in the rows before it.
    starts: Vec<usize>,
}

impl<'a> LiveMask<'a> {
    pub fn read(plan: &RnnPlan, cx: &ForwardContext<'a>) -> Result<Self> {
        let RnnPlan { rows, steps, .. } = *plan;
        plan.check_size()?;
        let mut lengths = memory::with_capacity(rows)?;
        match plan.input(Optional::Lengths) {
            None => lengths.resize(rows, steps),
            Some(input) => {
                for (row, &length) in cx.input(input)?.values::<i64>()?.iter().enumerate() {
                    lengths.push(checked_length("", "lengths", row, length, steps)?);
                }
            }
        }
        let mask = plan.input(Optional::Mask).map(|input| {
            let mask = cx.input(input)?;
            with_element!(mask.dtype(), M => read_mask::<M>(mask, plan.time_major))
        });
        let mask = mask.transpose()?;
        let mut starts = memory::with_capacity(rows.saturating_add(1))?;
        starts.push(0);
        for (row, &length) in lengths.iter().enumerate() {
            let count = |mask: &MaskReader<'_>| (0..length).filter(|&time| mask(row, time)).count();
            starts.push(starts[row] + mask.as_ref().map_or(length, count));
        }
        Ok(Self { mask, lengths, starts })
    }

    /// The number of live steps in some rows.
    pub fn count(&self, rows: Range<usize>) -> usize {
        self.starts[rows.end] - self.starts[rows.start]
    }

    /// Cuts the rows into at most `parts` runs with about as many live steps each, and further so
    /// that none has more than `most` rows.
    pub fn groups(&self, parts: usize, most: usize) -> Vec<Range<usize>> {
        let rows = self.lengths.len();
        let (total, mut groups, mut start) = (self.count(0..rows), Vec::new(), 0);
        for part in 1..=parts {
            let goal = total / parts * part;
            let end = match part < parts {
                true => self.starts[..rows].partition_point(|&before| before < goal),
                false => rows,
            };
            let size = (end - start).div_ceil((end - start).div_ceil(most).max(1)).max(1);
            groups.extend(pieces(start..end, size));
            start = end;
        }
        groups
    }
}

fn read_mask<M: Element>(mask: Input<'_>, time_major: bool) -> Result<MaskReader<'_>> {
    let (values, first, strides) = mask.strided::<M>()?;
    let (row_stride, time_stride) = (strides[time_major as usize], strides[!time_major as usize]);
    Ok(Box::new(move |row, time| {
        let offset = row as isize * row_stride + time as isize * time_stride;
        values[first.wrapping_add_signed(offset)] != M::default()
    }))
}

/// One live step of one row.
#[derive(Clone, Debug)]
pub struct LiveStep {
    pub row: usize,
    pub time: usize,
    /// The indices on the outputs' time axis that show this step's result.
    pub slots: Range<usize>,
    /// Its index among the live steps of the rows that are visited, taken row by row.
    pub index: usize,
}

/// Successive rounds, and their live steps.
#[derive(Default)]
pub struct RoundChunk {
    /// Each round's part of `live_steps`, in which the rows are in the order of [`Rounds::order`].
    pub rounds: Vec<Range<usize>>,
    pub live_steps: Vec<LiveStep>,
}

/// Lists the rounds of some rows in one direction. A *position* counts steps in that direction, and a
/// row's *rank* is its index in `order`.
pub struct Rounds<'a> {
    plan: &'a RnnPlan,
    live: &'a LiveMask<'a>,
    backwards: bool,
    first_row: usize,
    /// The rows, with the most live steps first.
    pub order: Vec<usize>,
    /// The next live position of each row in `order` that has one.
    cursors: Vec<usize>,
    round: usize,
}

impl<'a> Rounds<'a> {
    pub fn new(
        plan: &'a RnnPlan,
        live: &'a LiveMask<'a>,
        direction: usize,
        rows: Range<usize>,
    ) -> Self {
        let mut order: Vec<_> = rows.clone().collect();
        order.sort_unstable_by_key(|&row| (Reverse(live.count(row..row + 1)), row));
        let (backwards, first_row) = (plan.backwards || direction == 1, rows.start);
        let mut schedule =
            Self { plan, live, backwards, first_row, order, cursors: vec![], round: 0 };
        let firsts = schedule.order.iter().map(|&row| schedule.seek(row, 0));
        schedule.cursors = firsts.take_while(|&position| position < plan.steps).collect();
        schedule
    }

    fn time(&self, position: usize) -> usize {
        if self.backwards { self.plan.steps - 1 - position } else { position }
    }

    /// A row's first live position from `from` on, or `T`.
    #[inline]
    fn seek(&self, row: usize, from: usize) -> usize {
        let (steps, length) = (self.plan.steps, self.live.lengths[row]);
        let mut range = if self.backwards { from.max(steps - length)..steps } else { from..length };
        let is_live = |&at: &usize| self.live.mask.as_ref().is_none_or(|m| m(row, self.time(at)));
        range.find(is_live).unwrap_or(steps)
    }

    /// Puts the next rounds in `chunk`: one, and more while they hold at most `most` steps. It
    /// tells whether any were left.
    pub fn next(&mut self, most: usize, chunk: &mut RoundChunk) -> bool {
        let RnnPlan { steps, directions, repeats, sequences, .. } = *self.plan;
        let RoundChunk { rounds, live_steps } = chunk;
        rounds.clear();
        live_steps.clear();
        while !self.cursors.is_empty()
            && (live_steps.is_empty() || live_steps.len() + self.cursors.len() <= most)
        {
            rounds.push(live_steps.len()..live_steps.len() + self.cursors.len());
            for rank in 0..self.cursors.len() {
                let (row, at) = (self.order[rank], self.cursors[rank]);
                let (time, next) = (self.time(at), self.seek(row, at + 1));
                // The steps up to the next live one may repeat this one's output.
                let end = if repeats { next } else { at + 1 };
                let slots = match (sequences, directions) {
                    (false, _) => 0..usize::from(end == steps),
                    (true, 1) => at..end,
                    (true, _) => time..time + 1,
                };
                let index = self.live.count(self.first_row..row) + self.round;
                live_steps.push(LiveStep { row, time, slots, index });
                self.cursors[rank] = next;
            }
            // The rows that have ended are the last ones, since those are the shortest.
            while self.cursors.last() == Some(&steps) {
                self.cursors.pop();
            }
            self.round += 1;
        }
        !live_steps.is_empty()
    }
}
