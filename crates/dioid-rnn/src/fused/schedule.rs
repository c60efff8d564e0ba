//! Which steps are live, and the order in which they are visited.

use std::cmp::Reverse;
use std::ops::Range;

use dioid_cpu::memory;
use dioid_cpu::parallel::pieces;
use dioid_tensor::internal::Matrices;
use dioid_tensor::op::{ForwardContext, Input};
use dioid_tensor::{Element, Result, bail, with_element};

use super::{Form, Optional};

/// More steps than any memory holds. Only a broadcast or empty view has so many.
const MOST_STEPS: u64 = 1 << 44;

pub fn check_size(&Form { rows, steps, .. }: &Form) -> Result<()> {
    if (rows as u64).saturating_mul(steps as u64) > MOST_STEPS {
        bail!(OutOfMemory, "", "x has {rows} rows of {steps} steps; the limit is 2^44 in all");
    }
    Ok(())
}

pub fn checked_length(form: &Form, row: usize, length: i64) -> Result<usize> {
    dioid_tensor::internal::checked_length("", "lengths", row, length, form.steps)
}

/// Whether the mask is non-zero at a row and a time.
type Mask<'a> = Box<dyn Fn(usize, usize) -> bool + Sync + 'a>;

/// The live steps of a batch. The mask is read where it lies.
pub struct Live<'a> {
    mask: Option<Mask<'a>>,
    lengths: Vec<usize>,
    /// For each row, and one past the last, the number of live steps in the rows before it.
    starts: Vec<usize>,
}

impl<'a> Live<'a> {
    pub fn read(form: &Form, cx: &ForwardContext<'a>) -> Result<Self> {
        let Form { rows, steps, .. } = *form;
        check_size(form)?;
        let mut lengths = memory::with_capacity(rows)?;
        match form.input(Optional::Lengths) {
            None => lengths.resize(rows, steps),
            Some(input) => {
                for (row, &length) in cx.input(input)?.values::<i64>()?.iter().enumerate() {
                    lengths.push(checked_length(form, row, length)?);
                }
            }
        }
        let mask = form.input(Optional::Mask).map(|input| {
            let mask = cx.input(input)?;
            with_element!(mask.dtype(), M => read_mask::<M>(mask, form.time_major))
        });
        let mask = mask.transpose()?;
        let mut starts = memory::with_capacity(rows.saturating_add(1))?;
        starts.push(0);
        for (row, &length) in lengths.iter().enumerate() {
            let count = |mask: &Mask<'_>| (0..length).filter(|&time| mask(row, time)).count();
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

fn read_mask<M: Element>(mask: Input<'_>, time_major: bool) -> Result<Mask<'_>> {
    let mask = Matrices::<M>::new(mask)?.get(0);
    let mask = if time_major { mask.t() } else { mask };
    Ok(Box::new(move |row, time| mask.get(row, time) != M::default()))
}

/// One live step of one row.
#[derive(Clone, Debug)]
pub struct Place {
    pub row: usize,
    pub time: usize,
    /// The indices on the outputs' time axis that show this step's result.
    pub slots: Range<usize>,
    /// Its index among the live steps of the walk's rows, taken row by row.
    pub index: usize,
}

/// Successive rounds.
#[derive(Default)]
pub struct Chunk {
    /// Each round's part of `places`, in which the rows are in the order of [`Walk::order`].
    pub rounds: Vec<Range<usize>>,
    pub places: Vec<Place>,
}

/// The visit of some rows' live steps in one direction. A *position* counts steps in that direction.
pub struct Walk<'a> {
    form: &'a Form,
    live: &'a Live<'a>,
    backwards: bool,
    first_row: usize,
    /// The rows, with the most live steps first.
    pub order: Vec<usize>,
    /// The next live position of each row in `order` that has one.
    cursors: Vec<usize>,
    round: usize,
}

impl<'a> Walk<'a> {
    pub fn new(form: &'a Form, live: &'a Live<'a>, direction: usize, rows: Range<usize>) -> Self {
        let mut order: Vec<_> = rows.clone().collect();
        order.sort_by_key(|&row| Reverse(live.count(row..row + 1)));
        let (backwards, first_row) = (form.backwards || direction == 1, rows.start);
        let mut walk = Self { form, live, backwards, first_row, order, cursors: vec![], round: 0 };
        let firsts = walk.order.iter().map(|&row| walk.seek(row, 0));
        walk.cursors = firsts.take_while(|&position| position < form.steps).collect();
        walk
    }

    fn time(&self, position: usize) -> usize {
        if self.backwards { self.form.steps - 1 - position } else { position }
    }

    /// A row's first live position from `from` on, or `T`.
    #[inline]
    fn seek(&self, row: usize, from: usize) -> usize {
        let (steps, length) = (self.form.steps, self.live.lengths[row]);
        let mut range = if self.backwards { from.max(steps - length)..steps } else { from..length };
        let is_live = |&at: &usize| self.live.mask.as_ref().is_none_or(|m| m(row, self.time(at)));
        range.find(is_live).unwrap_or(steps)
    }

    /// Puts the next rounds in `chunk`: one, and more while they hold at most `most` places. It
    /// tells whether any were left.
    pub fn next(&mut self, most: usize, chunk: &mut Chunk) -> bool {
        let Form { steps, directions, repeats, sequences, .. } = *self.form;
        let Chunk { rounds, places } = chunk;
        rounds.clear();
        places.clear();
        while !self.cursors.is_empty()
            && (places.is_empty() || places.len() + self.cursors.len() <= most)
        {
            rounds.push(places.len()..places.len() + self.cursors.len());
            for rank in 0..self.cursors.len() {
                let (row, at) = (self.order[rank], self.cursors[rank]);
                let (time, next) = (self.time(at), self.seek(row, at + 1));
                let end = if repeats { next } else { at + 1 };
                let slots = match (sequences, directions) {
                    (false, _) => 0..usize::from(end == steps),
                    (true, 1) => at..end,
                    (true, _) => time..time + 1,
                };
                let index = self.live.count(self.first_row..row) + self.round;
                places.push(Place { row, time, slots, index });
                self.cursors[rank] = next;
            }
            while self.cursors.last() == Some(&steps) {
                self.cursors.pop();
            }
            self.round += 1;
        }
        !places.is_empty()
    }
}
