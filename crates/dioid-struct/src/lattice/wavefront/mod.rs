//! The backend for the sums and the best structures of lattices.
//!
//! A row is cut into tiles, and the tiles of one antidiagonal of that grid are a *wave*. They do not depend on each
//! other, and nor do those of different rows, so each lane of a vector takes one tile. The same kernel thus runs along
//! the wavefront of one large row, and across many small rows. Only the tiles' edges are kept, and scores are read or
//! derived a tile at a time.
//!
//! Sums are tried in the scores' own precision, and then in f64. A row that holds NaN or +inf, or cannot avoid a
//! mask, is *handed over* to the hypergraph engine.
//!
//! | File | Job |
//! | --- | --- |
//! | `tiling` | the tiles, the waves, and the layout of a tile's numbers |
//! | `pack` | the waves of some rows, forwards and in reverse |
//! | `workspace` | one vector of tiles |
//! | `kernel` | the recurrence and its transpose, compiled for each model |
//! | `scores`, `distances`, `lanes` | from the inputs to the tiles' scores |
//! | `search` | the best structures |
//! | `marginals`, `gradients` | the backward pass, and its way to the inputs |

mod distances;
mod gradients;
mod kernel;
mod lanes;
mod marginals;
mod pack;
mod scores;
mod search;
mod tiling;
mod workspace;

use dioid_checkpoint::internal::Kind;
use dioid_cpu::memory::collected;
use dioid_cpu::parallel::{self, Cut, Threads};
use dioid_cpu::simd::{Level, Real};
use dioid_tensor::{Result, Tensor};

use self::gradients::RowGradients;
use self::kernel::Kernel;
pub use self::kernel::Kernels;
use self::marginals::Wanted;
use self::pack::{MOVE_WORK, Pack};
use self::scores::PackScores;
use self::tiling::Tiling;
use super::row::LatticeRow;
use crate::backend::cpu::{CpuCall, RowGradient, WideFloat};
use crate::backend::derived::{MAIN, SERIES};
use crate::backend::{Backend, Cost, Goal, Member, Moments, Query};
use crate::hypergraph::{Engine, RowParts};
use crate::pieces::{PIECE_BYTES, SEARCH_BYTES};

/// A budget allows one thread for each so many bytes, which is a few times its workspace.
const THREAD_BYTES: usize = 2 << 20;

/// Opens the backend for some `rows`, which are padded to `full`.
pub fn open<'a>(
    mut call: CpuCall<'a, '_>,
    full: &LatticeRow,
    rows: Vec<LatticeRow>,
) -> Result<Box<dyn Backend + 'a>> {
    let (full, of_engine) = (full.clone(), Box::new(collected(rows.len(), rows.iter().cloned())?));
    let is_swept = Vec::new();
    Ok(match call.is_f32() {
        true => Box::new(Wavefront {
            engine: Engine::<f32>::new(&mut call, of_engine)?,
            full,
            rows,
            is_swept,
        }),
        false => Box::new(Wavefront {
            engine: Engine::<f64>::new(&mut call, of_engine)?,
            full,
            rows,
            is_swept,
        }),
    })
}

struct Wavefront<'a, I> {
    /// It holds the inputs and the outputs, for both backends.
    engine: Engine<'a, I>,
    full: LatticeRow,
    rows: Vec<LatticeRow>,
    /// For each row, whether its last total came from here, and so was not centred.
    is_swept: Vec<bool>,
}

#[derive(Clone, Copy)]
enum Task<'a> {
    /// With a weight for each row, the marginals too.
    Sums(Option<&'a [f64]>),
    Best,
}

/// A row with its scores and outputs. Its total is NaN until it is done.
struct RowJob<'a, 'p, 'g, I> {
    row: &'a LatticeRow,
    parts: &'a mut RowParts<'p, 'g, I>,
    total: &'a mut f64,
}

impl<I: WideFloat> Wavefront<'_, I> {
    /// Each row's total, or NaN if it is handed over.
    fn sweep(&mut self, task: Task<'_>) -> Result<Vec<f64>> {
        let (query, mut totals) = (self.engine.query, self.engine.unknown(1)?);
        let (has_weights, sweeper) =
            (matches!(task, Task::Sums(Some(_))), Sweeper { query, full: &self.full, task });
        self.engine.with_rows(has_weights, |parts| {
            let jobs = self.rows.iter().zip(parts).zip(&mut totals);
            let mut jobs = collected(
                query.rows,
                jobs.map(|((row, parts), total)| RowJob { row, parts, total }),
            )?;
            if let Kind::Budget(bytes) = query.schedule {
                // The packs take turns, and as many threads as have room share the waves of each.
                return parallel::confined((bytes / THREAD_BYTES).max(1), || {
                    sweeper.run(&mut jobs, Threads::ALL)
                });
            }
            let work = query.terms.saturating_mul(MOVE_WORK * (1 + 2 * usize::from(has_weights)));
            // Each thread's rows fill the lanes. Most searches are in f64.
            let lanes = if let Task::Best = task {
                Level::current().lanes::<f64>()
            } else {
                Level::current().lanes::<I>()
            };
            Threads::ALL.runs(
                Cut::Rows,
                query.rows,
                lanes,
                work,
                &mut jobs[..],
                |_, jobs, threads| sweeper.run(jobs, threads),
            )
        })?;
        self.is_swept = collected(query.rows, totals.iter().map(|total| !total.is_nan()))?;
        Ok(totals)
    }
}

/// What is done with every row.
struct Sweeper<'a> {
    query: &'a Query,
    full: &'a LatticeRow,
    task: Task<'a>,
}

impl Sweeper<'_> {
    fn run<I: Real>(&self, jobs: &mut [RowJob<'_, '_, '_, I>], threads: Threads) -> Result<()> {
        for job in jobs.iter_mut().filter(|job| job.parts.needs_clearing) {
            job.parts.gradients.iter_mut().for_each(RowGradient::clear);
        }
        let suits_f32 = |job: &RowJob<'_, '_, '_, I>| match self.task {
            Task::Sums(_) => size_of::<I>() == size_of::<f32>(),
            Task::Best => search::is_exact_in_f32(job.row, &job.parts.inputs),
        };
        self.attempt(self.full.kind.kernels.single, jobs, &suits_f32, threads)?;
        self.attempt(self.full.kind.kernels.double, jobs, &|_| true, threads)
    }

    /// Does in `T` the rows that are not yet done, if it `suits` them.
    fn attempt<I: Real, T: Real>(
        &self,
        kernel: Kernel<T>,
        jobs: &mut [RowJob<'_, '_, '_, I>],
        suits: &dyn Fn(&RowJob<'_, '_, '_, I>) -> bool,
        threads: Threads,
    ) -> Result<()> {
        // A marginal of 0 must meet no infinite difference of series.
        let is_tame = |job: &RowJob<'_, '_, '_, I>| {
            let (features, bound) = (job.row.features(), T::max_value().sqrt().as_f64());
            let steps = |axis: usize| {
                &job.parts.inputs[SERIES[axis]].row(0)[..job.row.lens[axis] * features]
            };
            features == 0
                || (0..2).all(|axis| {
                    steps(axis).iter().fold(true, |all, x| all & (x.as_f64().abs() < bound))
                })
        };
        let is_open = |job: &&mut RowJob<'_, '_, '_, I>| {
            job.total.is_nan() && job.row.steps() > 0 && suits(job) && is_tame(job)
        };
        let mut jobs = Vec::from_iter(jobs.iter_mut().filter(is_open));
        let is_tight = matches!(self.query.schedule, Kind::Budget(bytes) if bytes < THREAD_BYTES);
        let tiling = Tiling::new(
            self.full,
            self.query.rows,
            if let Task::Best = self.task { 1 } else { 2 },
            is_tight,
        );
        let schedule = match (self.task, self.query.schedule) {
            (Task::Best, Kind::Direct) => Kind::Budget(SEARCH_BYTES),
            (_, schedule) => schedule,
        };
        // A pack has as many rows as fit one piece, up to one for each lane.
        let room = if let Kind::Budget(bytes) = schedule {
            PIECE_BYTES.min(bytes / 2)
        } else {
            PIECE_BYTES
        };
        let bytes_of = |row: &LatticeRow| {
            tiling.waves(row) * tiling.widest(row) * tiling.record_len() * size_of::<T>()
        };
        let largest = jobs.iter().map(|job| bytes_of(job.row)).max().unwrap_or(1);
        let size = (room / largest).clamp(1, Level::current().lanes::<T>());
        jobs.chunks_mut(size).try_for_each(|jobs| {
            let scores =
                PackScores::new(tiling, jobs.iter().map(|job| (job.row, &job.parts.inputs[..])))?;
            let (rows, keeps) =
                (jobs.iter().map(|job| job.row).collect(), !matches!(self.task, Task::Sums(None)));
            self.finish(
                &mut Pack::new(tiling, kernel, (rows, &scores), threads, keeps)?,
                schedule,
                jobs,
            )
        })
    }

    /// Sweeps a pack, and writes its rows' outputs.
    fn finish<I: Real, T: Real>(
        &self,
        pack: &mut Pack<'_, T>,
        schedule: Kind,
        jobs: &mut [&mut RowJob<'_, '_, '_, I>],
    ) -> Result<()> {
        let totals = match self.task {
            Task::Sums(None) => {
                pack.forward()?;
                (0..jobs.len()).map(|row| pack.total(row)).collect()
            }
            Task::Sums(Some(weights)) => {
                let weights = &Vec::from_iter(jobs.iter().map(|job| weights[job.parts.index]));
                let (first, tiling) = (&jobs[0], pack.plan.tiling);
                let is_wanted = |input: usize| first.parts.gradients[input].is_wanted();
                let wanted = match first.row.features() {
                    0 => Wanted { weights, tables: true, series: false },
                    _ => Wanted {
                        weights,
                        tables: is_wanted(MAIN) && first.parts.inputs[MAIN].cols() > 0,
                        series: SERIES.into_iter().any(is_wanted),
                    },
                };
                let mut rows = Vec::from_iter(
                    jobs.iter_mut()
                        .map(|job| RowGradients::new(tiling, job.row, job.parts.gradients)),
                );
                let totals =
                    marginals::gradients(pack, schedule, wanted, &mut |tile, tables, series| {
                        rows[tile.row].add(tiling.corner(tile), tables, series)
                    })?;
                rows.into_iter().for_each(RowGradients::finish);
                totals
            }
            Task::Best => {
                let traces = search::best(pack, schedule)?;
                for (job, trace) in jobs.iter_mut().zip(&traces) {
                    let indices = job.parts.found.row(0);
                    indices.fill(-1);
                    if I::of(trace.score).is_finite() {
                        job.row.encode(&trace.parts, indices);
                        job.row.tidy(indices);
                    }
                }
                traces.iter().map(|trace| trace.score).collect()
            }
        };
        for (job, total) in jobs.iter_mut().zip(totals) {
            *job.total = total;
            if self.query.gives_marginals() {
                job.parts.gradients.iter_mut().for_each(RowGradient::cap);
            }
        }
        Ok(())
    }
}

impl<I: WideFloat> Backend for Wavefront<'_, I> {
    fn wants_gradients(&self) -> bool {
        self.engine.wants_gradients()
    }

    fn forward(&mut self, member: Member) -> Result<Tensor> {
        let totals = if member == Member::P {
            self.sweep(Task::Sums(None))?
        } else {
            self.engine.unknown(1)?
        };
        self.engine.sweep_rows(totals, member, None)
    }

    fn backward(&mut self, member: Member, weights: &Tensor) -> Result<Tensor> {
        let weights = weights.to_vec()?;
        let totals = if member == Member::P {
            self.sweep(Task::Sums(Some(&weights)))?
        } else {
            self.engine.unknown(1)?
        };
        self.engine.sweep_rows(totals, member, Some(&weights))
    }

    fn covariance(&mut self, cost: Cost, weights: Option<&Tensor>) -> Result<Moments> {
        self.engine.covariance(cost, weights)
    }

    fn search(&mut self, goal: Goal) -> Result<Tensor> {
        if goal != Goal::Best {
            return self.engine.search(goal);
        }
        let scores = self.sweep(Task::Best)?;
        self.engine.search_rows(scores, goal)
    }

    fn offsets(&mut self) -> Result<Option<Tensor>> {
        self.engine.offsets()
    }

    /// The engine centres the scores of a structure, so it is given back what `log Z` has not lost.
    fn score(&mut self, log_z: &Tensor) -> Result<Tensor> {
        let scores = self.engine.score(log_z)?;
        let offsets = self.engine.offsets_mut().iter_mut().zip(&self.is_swept);
        let offsets = Vec::from_iter(
            offsets.map(|(offset, &is_swept)| if is_swept { std::mem::take(offset) } else { 0.0 }),
        );
        crate::backend::cpu::unless_zero(&offsets)?
            .map_or(Ok(scores.clone()), |offsets| &scores + offsets)
    }

    fn add_uses(&mut self, weights: &Tensor) -> Result<()> {
        self.engine.add_uses(weights)
    }

    fn finish(&mut self) -> Result<()> {
        self.engine.finish()
    }
}
