//! The best structure of each row of a pack. Only the tiles on its path are evaluated with witnesses.

use dioid_checkpoint::internal::Kind;
use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory;
use dioid_cpu::simd::Real;
use dioid_tensor::Result;

use super::pack::{Pack, Plan, in_lanes};
use super::tiling::Tile;
use crate::backend::derived::{Formula, MAIN};
use crate::backend::structures::Part;
use crate::lattice::row::LatticeRow;
use crate::lattice::rules::Source;

/// A row's best structure, as far as it has been traced from its end.
pub struct Trace {
    pub score: f64,
    /// Those that the indices show, last to first.
    pub parts: Vec<Part>,
    /// The point and the state that it has got to, until it has reached its beginning.
    cursor: Option<([usize; 2], usize)>,
}

/// A score of NaN marks a row that the engine must search.
pub fn best<T: Real>(pack: &mut Pack<'_, T>, schedule: Kind) -> Result<Vec<Trace>> {
    let mut traces = Vec::new();
    pack.reverse(schedule, &mut |pack, wave, before| {
        if traces.is_empty() {
            traces = (0..pack.plan.rows.len())
                .map(|row| Trace::new(pack, row))
                .collect::<memory::Result<_>>()?;
        }
        let plan = &pack.plan;
        let place = |trace: &Trace| trace.cursor.map(|(point, _)| plan.tiling.locate(point).0);
        let jobs = traces
            .iter_mut()
            .enumerate()
            .filter_map(|(row, trace)| Some((Tile { row, at: place(trace)? }, trace)));
        let mut jobs = Vec::from_iter(jobs.filter(|(tile, _)| tile.at[0] + tile.at[1] == wave));
        in_lanes(plan, &mut pack.workspaces, &mut jobs, |workspace, tiles, traces| {
            workspace.evaluate(plan, tiles, before, true);
            for (lane, (trace, &tile)) in traces.iter_mut().zip(tiles).enumerate() {
                trace.cross(plan, tile, |point| {
                    workspace.kept[point * tiles.len() + lane].as_f64() as u16 as usize
                });
            }
        });
        pack.progress
            .iter_mut()
            .zip(&traces)
            .for_each(|(progress, trace)| progress.limit = place(trace));
        Ok(())
    })?;
    Ok(traces)
}

impl Trace {
    fn new<T: Real>(pack: &Pack<'_, T>, index: usize) -> memory::Result<Self> {
        let (row, score) = (pack.plan.rows[index], pack.total(index));
        let [rows, cols] = row.grid();
        let cursor = match row.rules().tally {
            _ if !score.is_finite() => None,
            // The empty structure wins a tie, and after it the first line.
            Some(tally) if row.is_local => {
                let i = pack.progress[index].ends.iter().position(|end| end[0].as_f64() == score);
                i.filter(|_| score > 0.0)
                    .map(|i| ([i, (cols - 1).min(i + row.offsets()[1] as usize)], tally))
            }
            _ => Some(([rows - 1, cols - 1], row.rules().end)),
        };
        Ok(Self { score, parts: memory::with_capacity(row.steps())?, cursor })
    }

    /// Follows the witnesses of a tile's points until it leaves the tile.
    fn cross<T: Real>(&mut self, plan: &Plan<'_, T>, tile: Tile, witness: impl Fn(usize) -> usize) {
        let (row, [top, left]) = (plan.rows[tile.row], plan.tiling.corner(tile));
        while let Some((point @ [i, j], index)) =
            self.cursor.filter(|&([i, j], _)| i >= top && j >= left)
        {
            let state = &row.rules().states[index];
            let chosen = state.moves
                [(witness((i - top) * plan.tiling.sides[1] + j - left) >> (2 * index)) & 3];
            for table in [state.factor, chosen.weight] {
                let table = table
                    .map(|table| &row.rules().tables[table])
                    .filter(|table| !table.is_constant());
                self.parts.extend(table.and_then(|table| row.part(table, point)));
            }
            self.cursor = chosen.from.and_then(|Source { state, step: [di, dj] }| {
                Some(([i.checked_sub(di)?, j.checked_sub(dj)?], state))
            });
        }
    }
}

/// Whether f32 adds all of a row's scores exactly, and so finds what f64 does with twice the lanes. That holds for a
/// substitution matrix and gaps that are small multiples of one power of two, as integers are.
pub fn is_exact_in_f32<I: Real>(row: &LatticeRow, inputs: &[MatRef<'_, I>]) -> bool {
    let Some(&Formula::Substitution { alphabet, .. }) = row.formula() else { return false };
    let scores =
        || inputs[MAIN + 1..].iter().flat_map(|input| input.row(0)).map(|score| score.as_f64());
    // A larger matrix would take longer to check than the row to search.
    let is_large = alphabet.saturating_mul(alphabet) > row.steps() * row.longest() / 16;
    if is_large || !row.rules().is_busy() {
        return false;
    }
    let largest =
        scores().filter(|score| score.is_finite()).fold(1.0, |top, score| score.abs().max(top));
    let bound = largest * 2.0 * (row.steps() + 1) as f64;
    let scale = (f64::from(f32::MANTISSA_DIGITS) - bound.log2().ceil()).exp2();
    let is_whole = |score: f64| (score * scale) as i64 as f64 == score * scale;
    bound < 1e30 && scores().all(|score| score == f64::NEG_INFINITY || is_whole(score))
}
