//! One thread's room for a vector of tiles, and the passes over it.

use std::ops::Range;

use dioid_cpu::dispatch;
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::simd::{Isa, Level, MAX_LANES, Real, Vector};

use super::kernel::{Ahead, Pass, Tiles};
use super::lanes::{deinterleave, interleave};
use super::pack::Plan;
use super::tiling::{TAIL, Tile};
use crate::scaled::LaneExtremes;

pub struct Workspace<T> {
    /// The tiles' records, in lanes.
    pub records: Scratch<T>,
    /// Their scores and, from the vector `mantissas` on, the mantissas of those.
    pub scores: Scratch<T>,
    mantissas: usize,
    /// Their stretches of two series, and then room for the gradients of those.
    pub series: Scratch<T>,
    pub kept: Scratch<T>,
    ahead: Ahead,
    /// The rows of points that some tile has.
    pub rows: usize,
}

impl<T: Real> Workspace<T> {
    pub fn new(plan: &Plan<'_, T>, keeps: bool) -> Result<Self> {
        let (tiling, lanes) = (&plan.tiling, plan.level.lanes::<T>());
        // The odd gap keeps a score and its mantissa in different cache sets.
        let ([rows, cols], mantissas) =
            (tiling.sides, tiling.score_count.next_multiple_of(128) + 21);
        let each_kept =
            usize::from(keeps) * if tiling.parts == 1 { 1 } else { tiling.rules.move_count() };
        let mut scores =
            Scratch::matrix(tiling.score_count + (tiling.parts - 1) * mantissas, lanes)?;
        // The band's scores are their own exponents.
        scores
            .iter_mut()
            .skip((mantissas + tiling.given_count()) * lanes)
            .for_each(|mantissa| *mantissa = T::one());
        Ok(Self {
            records: Scratch::matrix(tiling.record_len(), lanes)?,
            scores,
            mantissas,
            series: Scratch::matrix(plan.rows[0].features(), 2 * (rows + cols) * lanes)?,
            kept: Scratch::matrix(rows * cols * each_kept, lanes)?,
            ahead: Ahead::default(),
            rows: 0,
        })
    }

    pub fn bytes(&self) -> usize {
        [&self.records, &self.scores, &self.series, &self.kept]
            .into_iter()
            .map(|own| size_of_val(&own[..]))
            .sum()
    }

    /// The forward pass over some `tiles`, from the records of the wave `before` them.
    pub fn evaluate(&mut self, plan: &Plan<'_, T>, tiles: &[Tile], before: &[T], keeps: bool) {
        let (level, tiling, lanes) = (plan.level, &plan.tiling, tiles.len());
        let rows_of = |&tile: &Tile| plan.rows[tile.row].grid()[0] - tiling.corner(tile)[0];
        self.rows = tiles.iter().map(rows_of).max().unwrap_or(0).min(tiling.sides[0]);

        let top = |&tile: &Tile| {
            if tile.at == [0, 0] { &plan.start[..] } else { plan.before(tile, 0, before) }
        };
        let sources = [
            tiles.iter().map(top).collect(),
            tiles.iter().map(|&tile| plan.before(tile, 1, before)).collect(),
        ];
        self.read_edges(level, tiling.edges(tiling.parts), sources);

        let half = self.series.len() / 2;
        self.ahead.starts.clear();
        plan.scores.load(
            level,
            tiles,
            self.rows,
            [&mut self.scores, &mut self.series[..half]],
            &mut self.ahead,
        );
        // Witnesses and shares are kept on the way back.
        if keeps {
            self.ahead.starts.clear();
        }
        let (scores, rest) = self.scores.split_at_mut(tiling.score_count * lanes);
        let tail = (tiling.record_len() - TAIL) * lanes;
        let extremes = &mut self.records[tail + 2 * lanes..];
        match rest.get_mut((self.mantissas - tiling.score_count) * lanes..) {
            Some(mantissas) => {
                lift(level, &mut scores[..tiling.given_count() * lanes], mantissas, extremes)
            }
            None => extremes.fill(T::zero()),
        }

        // The end is read from the line as soon as that is the lattice's last.
        let (pass, mut done) = (if tiling.parts == 1 { Pass::Best } else { Pass::Sums }, 0);
        for ([i, j], lane) in ends(plan, tiles) {
            self.run(plan, pass, done..i + 1, keeps);
            done = i + 1;
            let end = tiling.on_edge(0, j + 1, tiling.rules.end) * tiling.parts;
            for part in 0..tiling.parts {
                self.records[tail + part * lanes + lane] =
                    self.records[(end + part) * lanes + lane];
            }
        }
        self.run(plan, pass, done..self.rows, keeps);
    }

    /// Gathers the line and the side, which have these `lens`, each from its place in a record for each lane.
    pub fn read_edges(&mut self, level: Level, lens: [usize; 2], sources: [Vec<&[T]>; 2]) {
        for (first, (len, records)) in [0, lens[0]].into_iter().zip(lens.into_iter().zip(sources)) {
            let (lanes, firsts) = (records.len(), [first as isize; MAX_LANES]);
            interleave(level, &records, &firsts[..lanes], len, &mut self.records[first * lanes..]);
        }
    }

    pub fn write_records(&self, plan: &Plan<'_, T>, records: &mut [&mut [T]]) {
        deinterleave(plan.level, &self.records, records, 0);
    }

    pub fn run(&mut self, plan: &Plan<'_, T>, pass: Pass, rows: Range<usize>, keeps: bool) {
        let (tiling, lanes) = (&plan.tiling, plan.level.lanes::<T>());
        let [line, _] = tiling.edges(if pass == Pass::Sums { 2 } else { 1 });
        let (edges, tail) = self.records.split_at_mut((tiling.record_len() - TAIL) * lanes);
        let ((line, side), highest) =
            (edges.split_at_mut(line * lanes), &mut tail[2 * lanes..3 * lanes]);
        let (scores, kept) = (&mut *self.scores, if keeps { &mut *self.kept } else { &mut [] });
        let (cols, places, mantissas, is_local) =
            (tiling.sides[1], tiling.places, self.mantissas, plan.rows[0].is_local);
        (plan.kernel)(
            plan.level,
            pass,
            Tiles {
                rows,
                cols,
                scores,
                places,
                mantissas,
                line,
                side,
                kept,
                highest,
                ahead: &self.ahead,
                is_local,
            },
        );
    }
}

/// The place of the lattice's end in each of the `tiles` that has it, with the tile's lane, from the top down.
pub fn ends<T: Real>(plan: &Plan<'_, T>, tiles: &[Tile]) -> Vec<([usize; 2], usize)> {
    let mut ends = Vec::from_iter(
        tiles.iter().zip(0..).filter_map(|(&tile, lane)| Some((plan.end_in(tile)?, lane))),
    );
    ends.sort_unstable();
    ends
}

/// Splits the `scores` into exponents and `mantissas`, and writes their `extremes`.
#[inline(never)]
fn lift<T: Real>(level: Level, scores: &mut [T], mantissas: &mut [T], extremes: &mut [T]) {
    dispatch!(level, |isa| {
        let (lanes, mut found) = (isa.lanes::<T>(), LaneExtremes::new(isa));
        for (scores, mantissas) in
            scores.chunks_exact_mut(lanes).zip(mantissas.chunks_exact_mut(lanes))
        {
            let (exponent, mantissa) = found.split(Vector::load(isa, scores));
            exponent.store(scores);
            mantissa.store(mantissas);
        }
        let [highest, least_large] = found.fields();
        highest.store(extremes);
        least_large.store(&mut extremes[lanes..]);
    });
}
