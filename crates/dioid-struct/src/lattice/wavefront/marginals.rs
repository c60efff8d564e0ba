//! The gradients of `log Z` for each row of a pack.
//!
//! Marginals flow back from the end, through the same edges as the forward pass. Only a tile that some of them
//! reach is evaluated again, and most of a long lattice lies too far from the likely paths for that.

use dioid_checkpoint::internal::Kind;
use dioid_cpu::dispatch;
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::simd::{Isa, Level, MAX_LANES, Real, Vector};
use dioid_tensor::Result;

use super::distances;
use super::kernel::Pass;
use super::lanes::deinterleave;
use super::pack::{Pack, Plan, Progress, in_lanes, relative};
use super::tiling::Tile;
use super::workspace::{Workspace, ends};
use crate::backend::derived::Formula;
use crate::scaled::{self, headroom, least_marginal};

/// Takes a tile's weighted marginals for each table, and the gradients of its stretches of two series.
pub type Collect<'a, T> = dyn FnMut(Tile, &[T], &[T]) + Send + 'a;

/// What is asked of a pack.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    /// One for each row.
    pub weights: &'a [f64],
    /// Whether the marginals of the tables are, and the gradients of series.
    pub tables: bool,
    pub series: bool,
}

/// Gives each row's `log Z`, and collects the gradients of those for which that is finite.
pub fn gradients<T: Real>(
    pack: &mut Pack<'_, T>,
    schedule: Kind,
    wanted: Wanted<'_>,
    collect: &mut Collect<'_, T>,
) -> Result<Vec<f64>> {
    let tiling = pack.plan.tiling;
    let [line, side] = tiling.edges(1);
    let of_tables = if wanted.tables { tiling.given_count() } else { 0 };
    let of_series = if wanted.series {
        (tiling.sides[0] + tiling.sides[1]) * pack.plan.rows[0].features()
    } else {
        0
    };
    let len = line + side + of_tables + of_series;
    let (mut totals, mut sums, blank) =
        (Vec::new(), Vec::new(), vec![T::zero(); line + side + MAX_LANES]);
    // A wave's outputs are collected a batch at a time, which has a few vectors of tiles for each thread if there are several.
    let batch = pack.plan.level.lanes::<T>() * (4 * pack.workspaces.len() - 3);
    let mut outputs = Scratch::<T>::matrix(batch, len)?;
    // The tiles of the wave after this one that marginals have reached, in order, and the marginals of their edges.
    let (mut later, mut edges) = (Vec::<Tile>::new(), Vec::new());
    pack.reverse(schedule, &mut |pack, wave, before| {
        if totals.is_empty() {
            (totals, sums) = (0..wanted.weights.len())
                .map(|row| (pack.total(row), pack.sum_of_ends(row)))
                .unzip();
        }
        let counts = |row: usize| totals[row].is_finite() && wanted.weights[row] != 0.0;
        let plan = &pack.plan;
        let flow = Flow {
            progress: &pack.progress,
            sums: &sums,
            later: &later,
            edges: &edges,
            blank: &blank,
        };
        let tiles = flow.reached(plan, wave, &counts);
        let mut own_edges = memory::with_capacity(tiles.len() * (line + side))?;
        for tiles in tiles.chunks(batch) {
            let mut jobs = Vec::from_iter(tiles.iter().copied().zip(outputs.chunks_exact_mut(len)));
            in_lanes(plan, &mut pack.workspaces, &mut jobs, |workspace, tiles, outputs| {
                workspace.evaluate(plan, tiles, before, true);
                flow.through(plan, workspace, tiles);
                write_outputs(plan, workspace, tiles, wanted, outputs);
            });
            for (tile, output) in jobs {
                let (tables, series) = output[line + side..].split_at(of_tables);
                collect(tile, tables, series);
                own_edges.extend_from_slice(&output[..line + side]);
            }
        }
        for (row, progress) in pack.progress.iter_mut().enumerate() {
            let own = tiles.iter().filter(|tile| tile.row == row).map(|tile| tile.at);
            if !counts(row) || (!plan.rows[row].is_local && wave < plan.waves[row].len()) {
                progress.limit = own.reduce(|[a, b], [i, j]| [a.max(i), b.max(j)]);
            }
        }
        (later, edges) = (tiles, own_edges);
        Ok(())
    })?;
    Ok(totals)
}

/// The marginals that flow into a wave: from the wave after it, and from the ends of its own tiles.
struct Flow<'a, T> {
    progress: &'a [Progress<T>],
    /// The sum of each row's ends.
    sums: &'a [[f64; 2]],
    later: &'a [Tile],
    /// For each of the later tiles, the marginals of its top and left edges.
    edges: &'a [T],
    blank: &'a [T],
}

impl<T: Real> Flow<'_, T> {
    /// The marginal of one of a row's ends, with its headroom.
    fn of_end(&self, row: usize, end: usize) -> T {
        let [top, sum] = self.sums[row];
        T::of(
            relative(self.progress[row].ends[end], top) / sum * f64::power_of_two(headroom::<T>()),
        )
    }

    /// The tiles of a wave that get any, in order.
    fn reached(
        &self,
        plan: &Plan<'_, T>,
        wave: usize,
        counts: &dyn Fn(usize) -> bool,
    ) -> Vec<Tile> {
        let ([line, side], mut tiles) = (plan.tiling.edges(1), Vec::new());
        for (&Tile { row, at: [i, j] }, output) in
            self.later.iter().zip(self.edges.chunks_exact(line + side))
        {
            let flows = |edge: &[T]| {
                edge.iter().fold(false, |any, &marginal| any | (marginal > least_marginal()))
            };
            tiles.extend((i > 0 && flows(&output[..line])).then(|| Tile { row, at: [i - 1, j] }));
            tiles.extend(
                (j > 0 && flows(&output[line..][..side])).then(|| Tile { row, at: [i, j - 1] }),
            );
        }
        for row in (0..plan.rows.len()).filter(|&row| counts(row)) {
            // Only the first tile of a wave can be the last of its lines.
            let Some(i) = plan.wave(row, wave).next() else { continue };
            let tile = Tile { row, at: [i, wave - i] };
            let has_ends =
                plan.lines_ended(tile).any(|line| self.of_end(row, line) > least_marginal());
            tiles.extend((has_ends || plan.end_in(tile).is_some()).then_some(tile));
        }
        tiles.sort_unstable();
        tiles.dedup();
        tiles
    }

    /// The backward pass over some tiles that have just been evaluated.
    fn through(&self, plan: &Plan<'_, T>, workspace: &mut Workspace<T>, tiles: &[Tile]) {
        let (tiling, lanes, [line, side]) = (&plan.tiling, tiles.len(), plan.tiling.edges(1));
        let after = |axis: usize| {
            let output = |&(mut tile): &Tile| {
                tile.at[axis] += 1;
                self.later
                    .binary_search(&tile)
                    .map_or(self.blank, |index| &self.edges[index * (line + side)..])
            };
            tiles.iter().map(output).collect()
        };
        workspace.read_edges(plan.level, [line, side], [0, 1].map(after));
        for (lane, &tile) in tiles.iter().enumerate() {
            for ((point, i), tally) in
                plan.lines_ended(tile).enumerate().zip(tiling.rules.tally.iter().cycle())
            {
                let at = line + tiling.on_edge(1, point, *tally);
                workspace.records[at * lanes + lane] = self.of_end(tile.row, i);
            }
        }
        // The kernel overwrites the matrices, and adds to the other tables.
        for table in
            (0..tiling.rules.tables.len()).filter(|&table| !tiling.rules.tables[table].is_matrix())
        {
            let [rows, cols] = tiling.shape_of(table);
            workspace.scores[tiling.places[table] * lanes..][..rows * cols * lanes].fill(T::zero());
        }
        let mut rest = workspace.rows;
        for ([i, j], lane) in ends(plan, tiles).into_iter().rev() {
            workspace.run(plan, Pass::Marginals, i + 1..rest, true);
            rest = i + 1;
            workspace.records[tiling.on_edge(0, j + 1, tiling.rules.end) * lanes + lane] =
                self.of_end(tiles[lane].row, 0);
        }
        workspace.run(plan, Pass::Marginals, 0..rest, true);
    }
}

/// Writes each tile's edges, and then what is wanted of it.
fn write_outputs<T: Real>(
    plan: &Plan<'_, T>,
    workspace: &mut Workspace<T>,
    tiles: &[Tile],
    wanted: Wanted<'_>,
    outputs: &mut [&mut [T]],
) {
    let (level, tiling, lanes) = (plan.level, &plan.tiling, tiles.len());
    let mut first = tiling.edges(1).iter().sum();
    deinterleave(level, &workspace.records[..first * lanes], outputs, 0);
    let marginals = &mut workspace.scores[..tiling.given_count() * lanes];
    weigh(
        level,
        marginals,
        &Vec::from_iter(tiles.iter().map(|tile| T::of(wanted.weights[tile.row]))),
    );
    if wanted.tables {
        deinterleave(level, marginals, outputs, first);
        first += tiling.given_count();
    }
    if let (true, Some(&Formula::Distances { features, scale })) =
        (wanted.series, plan.rows[0].formula())
    {
        let half = workspace.series.len() / 2;
        let (series, gradients) = workspace.series.split_at_mut(half);
        let marginals = &marginals[..workspace.rows * tiling.sides[1] * lanes];
        distances::gradients(level, tiling.sides, (features, scale), series, marginals, gradients);
        deinterleave(level, gradients, outputs, first);
    }
}

/// Takes the headroom off some `marginals`, and multiplies them by each lane's weight.
#[inline(never)]
fn weigh<T: Real>(level: Level, marginals: &mut [T], weights: &[T]) {
    dispatch!(level, |isa| {
        let weights = Vector::load(isa, weights);
        for marginals in marginals.chunks_exact_mut(isa.lanes::<T>()) {
            scaled::unscaled(Vector::load(isa, marginals), weights).store(marginals);
        }
    });
}
