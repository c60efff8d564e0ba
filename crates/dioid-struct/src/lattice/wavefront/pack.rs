//! A *pack* of rows whose waves are swept together.
//!
//! ```text
//! for each wave
//!   for each vector of its tiles, from any of the rows, on any thread
//!     gather the tiles' scores, and their top and left edges from the records of the wave before
//!     run the kernel, and scatter the bottom and right edges into this wave's records
//! ```
//!
//! A wave's records are the whole state between waves, so a long row is cut into [`Pieces`] of waves. A reverse
//! sweep evaluates again only the tiles that lead to where it has got to.

use std::ops::Range;

use dioid_checkpoint::internal::Kind;
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::parallel::{self, Threads};
use dioid_cpu::simd::{Level, Real};
use dioid_tensor::Result;

use super::kernel::Kernel;
use super::scores::LoadScores;
use super::tiling::{Tile, Tiling};
use super::workspace::Workspace;
use crate::lattice::row::LatticeRow;
use crate::pieces::{PieceJob, Pieces};
use crate::scaled::{self, Extremes};

/// The work of one move of one point, in multiply-adds of a tuned product.
pub const MOVE_WORK: usize = 12;

/// From here on, not even f64 keeps the other scores beside a mask, so the scores must be centred.
const MASKED: f64 = (1 << 27) as f64;

/// What every tile of a pack is evaluated with.
pub struct Plan<'a, T> {
    pub level: Level,
    pub tiling: Tiling,
    pub kernel: Kernel<T>,
    pub scores: &'a dyn LoadScores<T>,
    pub rows: Vec<&'a LatticeRow>,
    /// For each row, the [first indices](Tiling::wave) of each wave's tiles, and [where](Tiling::locate) its last point is.
    pub waves: Vec<Vec<Range<usize>>>,
    lasts: Vec<([usize; 2], [usize; 2])>,
    /// Each row's first record among those of a wave, and then the number of all.
    pub firsts: Vec<usize>,
    /// The record of a tile outside the lattice, and the line above the first tile.
    pub blank: Vec<T>,
    pub start: Vec<T>,
}

impl<T: Real> Plan<'_, T> {
    pub fn wave(&self, row: usize, wave: usize) -> Range<usize> {
        self.waves[row].get(wave).cloned().unwrap_or_default()
    }

    /// The record of the tile that lies one back along an `axis`, among the `records` of its wave.
    pub fn before<'a>(
        &'a self,
        Tile { row, mut at }: Tile,
        axis: usize,
        records: &'a [T],
    ) -> &'a [T] {
        let Some(index) = at[axis].checked_sub(1) else { return &self.blank };
        at[axis] = index;
        let (wave, len) = (self.wave(row, at[0] + at[1]), self.blank.len());
        if wave.contains(&at[0]) {
            &records[(self.firsts[row] + at[0] - wave.start) * len..][..len]
        } else {
            &self.blank
        }
    }

    pub fn has(&self, Tile { row, at }: Tile) -> bool {
        self.wave(row, at[0] + at[1]).contains(&at[0])
    }

    /// The place of the lattice's last point in a tile, if it is there and holds the total.
    pub fn end_in(&self, tile: Tile) -> Option<[usize; 2]> {
        let (at, point) = self.lasts[tile.row];
        (at == tile.at && !self.rows[tile.row].is_local).then_some(point)
    }

    /// The lines `i` of a local lattice that end in a tile.
    pub fn lines_ended(&self, tile: Tile) -> Range<usize> {
        let (row, [top, _]) = (self.rows[tile.row], self.tiling.corner(tile));
        let is_last = row.is_local && !self.has(Tile { at: [tile.at[0], tile.at[1] + 1], ..tile });
        if is_last { top..row.grid()[0].min(top + self.tiling.sides[0]) } else { 0..0 }
    }
}

/// What the waves so far have told about a row.
pub struct Progress<T> {
    extremes: Extremes,
    /// The value of the end. A local lattice has that of each line's tally, and then 1 for the empty structure.
    pub ends: Vec<[T; 2]>,
    /// The last tile along each axis that still matters, if any does.
    pub limit: Option<[usize; 2]>,
}

pub struct Pack<'a, T> {
    pub plan: Plan<'a, T>,
    pub progress: Vec<Progress<T>>,
    /// One for each thread.
    pub workspaces: Vec<Workspace<T>>,
}

/// What a reverse sweep does with each wave, given the records of the one before it.
pub type VisitWave<'a, 'p, T> = dyn FnMut(&mut Pack<'p, T>, usize, &[T]) -> Result<()> + Send + 'a;

impl<'a, T: Real> Pack<'a, T> {
    /// A reverse sweep `keeps` witnesses or shares.
    pub fn new(
        tiling: Tiling,
        kernel: Kernel<T>,
        (rows, scores): (Vec<&'a LatticeRow>, &'a dyn LoadScores<T>),
        threads: Threads,
        keeps: bool,
    ) -> Result<Self> {
        let (level, mut firsts) = (Level::current(), vec![0]);
        rows.iter().for_each(|row| firsts.push(firsts[firsts.len() - 1] + tiling.widest(row)));
        let (zero, one) = ([T::neg_infinity(), T::one()], [T::zero(), T::one()]);
        let blank = zero[..tiling.parts].repeat(tiling.record_len() / tiling.parts);
        let (mut start, source) = (blank.clone(), tiling.rules.start);
        if !rows[0].is_local {
            start[tiling.on_edge(0, 1 - source.step[1], source.state) * tiling.parts] = T::zero();
        }
        let progress = |row: &&LatticeRow| {
            let ends = std::iter::repeat_n(zero, if row.is_local { row.grid()[0] } else { 1 });
            let ends =
                memory::collected(ends.len() + usize::from(row.is_local), ends.chain([one]))?;
            Ok(Progress { extremes: Extremes::NONE, ends, limit: Some([usize::MAX; 2]) })
        };
        let progress = rows.iter().map(progress).collect::<Result<_>>()?;
        let waves = |row: &&LatticeRow| {
            memory::collected(tiling.waves(row), (0..).map(|wave| tiling.wave(row, wave)))
        };
        let waves = rows.iter().map(waves).collect::<memory::Result<_>>()?;
        let lasts =
            rows.iter().map(|row| tiling.locate(row.grid().map(|points| points - 1))).collect();
        let plan = Plan { level, tiling, kernel, scores, rows, waves, lasts, firsts, blank, start };
        // Half of the waves are shorter than half the longest, so each thread should have two vectors of that.
        let (tiles, lanes) = (plan.firsts[plan.rows.len()], level.lanes::<T>());
        let work = tiling.sides[0]
            * tiling.sides[1]
            * tiling.rules.move_count()
            * MOVE_WORK
            * tiling.parts;
        let count =
            threads.awake().count(tiles.saturating_mul(work)).min(tiles / (2 * lanes)).max(1);
        let workspaces =
            (0..count).map(|_| Workspace::new(&plan, keeps)).collect::<memory::Result<_>>()?;
        Ok(Self { plan, progress, workspaces })
    }

    fn waves(&self) -> usize {
        self.plan.waves.iter().map(Vec::len).max().unwrap_or(0)
    }

    /// The numbers in the records of a wave.
    fn state_len(&self) -> usize {
        self.plan.firsts[self.plan.rows.len()] * self.plan.blank.len()
    }

    /// Sweeps all waves, and keeps none.
    pub fn forward(&mut self) -> Result<()> {
        let (mut state, mut spare) =
            (Scratch::new(self.state_len())?, Scratch::new(self.state_len())?);
        parallel::in_pool(self.workspaces.len(), || {
            self.advance_through(0..self.waves(), &mut state, &mut spare)
        });
        Ok(())
    }

    /// Visits the waves, last to first. The totals are known by the first visit.
    pub fn reverse(&mut self, schedule: Kind, visit: &mut VisitWave<'_, 'a, T>) -> Result<()> {
        let (len, taken) = (self.state_len(), self.workspaces.iter().map(Workspace::bytes).sum());
        let schedule = if let Kind::Budget(bytes) = schedule {
            Kind::Budget(bytes.saturating_sub(taken))
        } else {
            schedule
        };
        let pieces = Pieces::new::<T>(schedule, self.waves(), len * size_of::<T>(), len);
        parallel::in_pool(self.workspaces.len(), || {
            let mut states = Scratch::matrix(pieces.longest() + 1, len)?;
            pieces.reverse(&mut |waves, job| {
                let entry = match job {
                    PieceJob::Advance(state) => {
                        self.advance_through(waves, state, &mut states[..len]);
                        return Ok(());
                    }
                    PieceJob::Reverse(entry) => entry,
                };
                states[..entry.len()].copy_from_slice(entry);
                for (index, wave) in waves.clone().enumerate() {
                    let (before, after) = states[index * len..][..2 * len].split_at_mut(len);
                    self.advance(wave, before, after);
                }
                waves
                    .enumerate()
                    .rev()
                    .try_for_each(|(index, wave)| visit(self, wave, &states[index * len..][..len]))
            })
        })
    }

    fn advance_through(&mut self, waves: Range<usize>, state: &mut [T], spare: &mut [T]) {
        let (is_odd, mut before, mut after) = (waves.len() % 2 == 1, state, spare);
        for wave in waves {
            self.advance(wave, before, after);
            (before, after) = (after, before);
        }
        if is_odd {
            after.copy_from_slice(before);
        }
    }

    /// Writes the records of a wave's tiles that matter.
    fn advance(&mut self, wave: usize, before: &[T], mut after: &mut [T]) {
        let (plan, len, mut jobs) = (&self.plan, self.plan.blank.len(), Vec::new());
        for (row, progress) in self.progress.iter().enumerate() {
            let own = after
                .split_off_mut(..(plan.firsts[row + 1] - plan.firsts[row]) * len)
                .unwrap_or_default();
            let Some([down, across]) = progress.limit else { continue };
            let tiles = plan.wave(row, wave).map(|i| Tile { row, at: [i, wave - i] });
            let matters = |(tile, _): &(Tile, _)| tile.at[0] <= down && tile.at[1] <= across;
            jobs.extend(tiles.zip(own.chunks_exact_mut(len)).filter(matters));
        }
        jobs.sort_unstable_by_key(|(tile, _)| *tile);
        in_lanes(plan, &mut self.workspaces, &mut jobs, |workspace, tiles, records| {
            workspace.evaluate(plan, tiles, before, false);
            workspace.write_records(plan, records);
        });
        let (parts, [line, side]) = (plan.tiling.parts, plan.tiling.edges(plan.tiling.parts));
        for (tile, record) in jobs {
            let (progress, value) =
                (&mut self.progress[tile.row], |at: usize| [record[at], record[at + parts - 1]]);
            let [highest, least_large] = [2, 3].map(|field| record[line + side + field].as_f64());
            progress.extremes = progress.extremes.and(Extremes { highest, least_large });
            if plan.end_in(tile).is_some() {
                progress.ends[0] = value(line + side);
            }
            for (point, i) in plan.lines_ended(tile).enumerate() {
                let tally = plan.tiling.rules.tally.expect("a local lattice has a tally");
                progress.ends[i] = value(line + plan.tiling.on_edge(1, point, tally) * parts);
            }
        }
    }

    /// The sum of a row's [ends](Progress::ends), as the highest exponent and a mantissa.
    pub fn sum_of_ends(&self, row: usize) -> [f64; 2] {
        let ends = &self.progress[row].ends;
        let top = ends.iter().fold(f64::NEG_INFINITY, |top, end| top.max(end[0].as_f64()));
        let is_sum = self.plan.tiling.parts > 1 && top.is_finite();
        [top, if is_sum { ends.iter().map(|&end| relative(end, top)).sum() } else { 1.0 }]
    }

    /// A row's best score or `log Z`, or NaN if the row must be done in f64 or by the engine.
    pub fn total(&self, index: usize) -> f64 {
        let (row, extremes, sum) =
            (self.plan.rows[index], self.progress[index].extremes, self.sum_of_ends(index));
        let (is_sum, parts) = (self.plan.tiling.parts > 1, 2 * (row.steps() + 1));
        let total = if is_sum { scaled::logarithm(sum) } else { sum[0] };
        let needs_f64 = is_sum
            && size_of::<T>() < size_of::<f64>()
            && (!total.is_finite() || extremes.need_f64(total, parts));
        // Masks may have overflowed to a total of -inf.
        let is_masked = row.derived.is_none() && extremes.reach(total, parts) >= MASKED;
        if extremes.is_poisoned() || needs_f64 || is_masked { f64::NAN } else { total }
    }
}

/// A weight, in units of `4^top`.
pub fn relative<T: Real>([exponent, mantissa]: [T; 2], top: f64) -> f64 {
    mantissa.as_f64() * (2.0 * (exponent.as_f64() - top)).exp2()
}

/// Calls `f` with each vector of the `jobs`' tiles and with their outputs, on a thread for each workspace. Spare lanes
/// repeat the last tile, and have no output.
pub fn in_lanes<T: Real, O: Send + ?Sized>(
    plan: &Plan<'_, T>,
    workspaces: &mut [Workspace<T>],
    jobs: &mut [(Tile, &mut O)],
    f: impl Fn(&mut Workspace<T>, &[Tile], &mut [&mut O]) + Sync,
) {
    let lanes = plan.level.lanes::<T>();
    let share = jobs.len().div_ceil(lanes).div_ceil(workspaces.len()).max(1) * lanes;
    let tasks = Vec::from_iter(workspaces.iter_mut().zip(jobs.chunks_mut(share)));
    let count = tasks.len();
    let Ok(()) = parallel::for_each(tasks, count, |(workspace, jobs)| {
        for jobs in jobs.chunks_mut(lanes) {
            let tiles = Vec::from_iter((0..lanes).map(|lane| jobs[lane.min(jobs.len() - 1)].0));
            f(
                workspace,
                &tiles,
                &mut Vec::from_iter(jobs.iter_mut().map(|(_, output)| &mut **output)),
            );
        }
        Ok::<_, std::convert::Infallible>(())
    });
}
