//! The scores of a vector of tiles: read from the inputs, or derived from them.

use dioid_cpu::dispatch;
use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::{self, Result};
use dioid_cpu::simd::{Isa, Level, MAX_LANES, Real, Vector};

use super::distances;
use super::kernel::Ahead;
use super::lanes::interleave;
use super::tiling::{Tile, Tiling};
use crate::backend::derived::{Formula, MAIN, SERIES, SUBSTITUTION};
use crate::lattice::row::LatticeRow;
use crate::lattice::rules::{Band, Table};

/// Up to this many symbols, a row has a *profile*: each symbol's scores against all of `b`. A tile then reads it as
/// it does stored scores.
const PROFILED_ALPHABET: usize = 64;

/// The scores of a pack's rows. Behind this trait, the sweeps are compiled once for either type of input.
pub trait LoadScores<T>: Sync {
    /// Writes each table for the first `rows` of some `tiles`, of which there is one for each lane. Distances
    /// leave the two stretches of series that they came from, and stored scores note what lies `ahead`.
    fn load(
        &self,
        level: Level,
        tiles: &[Tile],
        rows: usize,
        scores_and_series: [&mut [T]; 2],
        ahead: &mut Ahead,
    );
}

pub struct PackScores<'a, I> {
    tiling: Tiling,
    rows: Vec<RowScores<'a, I>>,
}

struct RowScores<'a, I> {
    row: &'a LatticeRow,
    inputs: Vec<&'a [I]>,
    profile: Vec<I>,
}

impl<'a, I: Real> PackScores<'a, I> {
    pub fn new<'b>(
        tiling: Tiling,
        rows: impl Iterator<Item = (&'a LatticeRow, &'b [MatRef<'a, I>])>,
    ) -> Result<Self>
    where
        'a: 'b,
    {
        let of_row = |(row, inputs): (&'a LatticeRow, &[MatRef<'a, I>])| {
            let (inputs, mut profile) =
                (Vec::from_iter(inputs.iter().map(|input| input.row(0))), Vec::new());
            if let Some(&Formula::Substitution {
                alphabet: alphabet @ 1..=PROFILED_ALPHABET,
                symbols: [_, ref b],
            }) = row.formula()
            {
                profile = memory::with_capacity(alphabet * b.len())?;
                for against in inputs[SUBSTITUTION].chunks_exact(alphabet) {
                    profile.extend(b.iter().map(|&symbol| against[symbol]));
                }
            }
            Ok(RowScores { row, inputs, profile })
        };
        Ok(Self { tiling, rows: rows.map(of_row).collect::<Result<_>>()? })
    }

    /// Reads so many `lines` of a table. What lies outside its span is left for the mask.
    fn read<T: Real>(
        &self,
        level: Level,
        (table, input): (&Table, usize),
        tiles: &[Tile],
        [lines, cols]: [usize; 2],
        out: &mut [T],
        ahead: &mut Ahead,
    ) {
        let (lanes, mut sources) = (tiles.len(), [&[][..]; MAX_LANES]);
        let mut firsts = vec![0; lines * lanes];
        for (lane, &tile) in tiles.iter().enumerate() {
            let RowScores { row, inputs, profile } = &self.rows[tile.row];
            let ([down, across], corner) = (row.strides(table), self.tiling.corner(tile));
            let [top, left] = [0, 1].map(|axis| corner[axis] as isize - table.shift[axis] as isize);
            if let (MAIN, Some(Formula::Substitution { symbols: [a, b], .. })) =
                (input, row.formula())
            {
                sources[lane] = profile;
                for line in 0..lines {
                    let symbol = a.get((top + line as isize) as usize).unwrap_or(&0);
                    firsts[line * lanes + lane] = (symbol * b.len()) as isize + left;
                }
            } else {
                sources[lane] = inputs[input];
                for line in 0..lines {
                    firsts[line * lanes + lane] =
                        (top + line as isize) * down as isize + left * across as isize;
                }
            }
        }
        interleave(level, &sources, &firsts, cols, out);
        if table.is_matrix() && self.rows[tiles[0].row].row.derived.is_none() {
            let start =
                |(source, first): (&&[I], isize)| source.as_ptr().wrapping_offset(first).addr();
            let next = sources[..lanes].iter().cycle().zip(firsts).map(start);
            ahead.starts.extend(next.map(|start| start.wrapping_add(cols * size_of::<I>())));
            ahead.bytes = cols * size_of::<I>();
        }
    }

    /// Looks each score up in a substitution matrix that is too large for a profile.
    fn look_up<T: Real>(&self, table: &Table, tiles: &[Tile], rows: usize, out: &mut [T]) {
        let cols = self.tiling.sides[1];
        for (lane, &tile) in tiles.iter().enumerate() {
            let (RowScores { row, inputs, .. }, [top, left]) =
                (&self.rows[tile.row], self.tiling.corner(tile));
            let Some(Formula::Substitution { alphabet, symbols: [a, b] }) = row.formula() else {
                continue;
            };
            let [top, left] = [top.wrapping_sub(table.shift[0]), left.wrapping_sub(table.shift[1])];
            for (i, symbol) in (0..rows).filter_map(|i| Some((i, a.get(top.wrapping_add(i))?))) {
                let against = &inputs[SUBSTITUTION][symbol * alphabet..];
                for (j, &symbol) in
                    (0..cols).filter_map(|j| Some((j, b.get(left.wrapping_add(j))?)))
                {
                    out[(i * cols + j) * tiles.len() + lane] = T::of(against[symbol].as_f64());
                }
            }
        }
    }

    /// Reads the stretch of each series that the tiles cover. Steps past a row's length read as 0.
    fn read_series<T: Real>(&self, level: Level, tiles: &[Tile], features: usize, out: &mut [T]) {
        let outs = out.split_at_mut(self.tiling.sides[0] * features * tiles.len());
        for (axis, out) in [outs.0, outs.1].into_iter().enumerate() {
            let run = |&tile: &Tile| {
                let RowScores { row, inputs, .. } = &self.rows[tile.row];
                (
                    &inputs[SERIES[axis]][..row.lens[axis] * features],
                    (self.tiling.corner(tile)[axis] * features) as isize,
                )
            };
            let (sources, firsts): (Vec<_>, Vec<_>) = tiles.iter().map(run).unzip();
            interleave(level, &sources, &firsts, self.tiling.sides[axis] * features, out);
        }
    }

    /// Which of a table's scores each tile has, unless all have all.
    fn windows<T: Real>(
        &self,
        table: &Table,
        tiles: &[Tile],
        shape: [usize; 2],
    ) -> Option<Windows<T>> {
        let [rows, cols] = shape.map(|side| side as isize);
        let window = |&tile: &Tile| {
            let (row, [top, left]) =
                (self.rows[tile.row].row, self.tiling.corner(tile).map(|at| at as isize));
            let span = |axis: usize, first: isize, side: isize| match row.span(table, axis) {
                _ if !table.varies[axis] => (0, side),
                span => (span.start as isize - first, span.end as isize - first),
            };
            let [least, most] = row.offsets().map(|offset| offset + top - left);
            let is_banded = table.is_matrix() && row.rules().band != Band::Implied;
            let band = if is_banded { (least, most + 1) } else { (-rows, cols) };
            [span(0, top, rows), span(1, left, cols), band]
        };
        let covers = |[is, js, band]: [(isize, isize); 3]| {
            is.0 <= 0
                && is.1 >= rows
                && js.0 <= 0
                && js.1 >= cols
                && band.0 <= 1 - rows
                && band.1 >= cols
        };
        if table.is_constant() || tiles.iter().map(window).all(covers) {
            return None;
        }
        let mut windows = [[T::zero(); MAX_LANES]; 6];
        for (lane, window) in tiles.iter().map(window).enumerate() {
            for (all, bound) in
                windows.iter_mut().zip(window.into_iter().flat_map(<[isize; 2]>::from))
            {
                all[lane] = T::of(bound.clamp(-rows, rows.max(cols)) as f64);
            }
        }
        Some(windows)
    }
}

impl<I: Real, T: Real> LoadScores<T> for PackScores<'_, I> {
    fn load(
        &self,
        level: Level,
        tiles: &[Tile],
        rows: usize,
        [scores, series]: [&mut [T]; 2],
        ahead: &mut Ahead,
    ) {
        let (lanes, first) = (tiles.len(), self.rows[tiles[0].row].row);
        for (index, table) in self.tiling.rules.tables.iter().enumerate() {
            let [all_rows, cols] = self.tiling.shape_of(index);
            let rows = rows.min(all_rows);
            let (out, unused) = scores[self.tiling.places[index] * lanes..]
                [..all_rows * cols * lanes]
                .split_at_mut(rows * cols * lanes);
            unused.fill(T::zero());
            match (table.input, first.formula()) {
                (None, _) => out.fill(T::zero()),
                (Some(input), _) if table.is_constant() => {
                    let times = if table.is_doubled { 2.0 } else { 1.0 };
                    let own = tiles.iter().map(|tile| self.rows[tile.row].inputs[input][0]);
                    out.iter_mut()
                        .zip(own)
                        .for_each(|(out, score)| *out = T::of(times * score.as_f64()));
                }
                (Some(MAIN), Some(&Formula::Distances { features, scale })) => {
                    self.read_series(level, tiles, features, series);
                    distances::scores(level, self.tiling.sides, (features, scale), series, out);
                }
                (Some(MAIN), Some(&Formula::Substitution { alphabet, .. }))
                    if alphabet > PROFILED_ALPHABET =>
                {
                    self.look_up(table, tiles, rows, out)
                }
                (Some(input), _) if table.varies[1] => {
                    self.read(level, (table, input), tiles, [rows, cols], out, ahead)
                }
                (Some(input), _) => self.read(level, (table, input), tiles, [1, rows], out, ahead),
            }
            if let Some(windows) = self.windows(table, tiles, [rows, cols]) {
                mask(level, &windows, cols, out);
            }
            // The move from the start has no score of its own.
            if table.is_matrix() && table.shift != [0, 0] {
                out.iter_mut()
                    .zip(tiles)
                    .filter(|(_, tile)| tile.at == [0, 0])
                    .for_each(|(out, _)| *out = T::zero());
            }
        }
    }
}

/// For each lane, the start and the end of the range of `i`, of `j` and of `j - i` within its tile.
type Windows<T> = [[T; MAX_LANES]; 6];

/// Sets the scores outside each lane's window to -inf.
#[inline(never)]
fn mask<T: Real>(level: Level, windows: &Windows<T>, cols: usize, scores: &mut [T]) {
    dispatch!(level, |isa| {
        let (lanes, mut bounds) = (isa.lanes::<T>(), [Vector::of(isa, 0.0); 6]);
        for at in 0..6 {
            bounds[at] = Vector::load(isa, &windows[at]);
        }
        let [top, bottom, left, right, least, most] = bounds;
        let (one, none) = (Vector::of(isa, 1.0), Vector::of(isa, f64::NEG_INFINITY));
        for (i, line) in scores.chunks_exact_mut(cols * lanes).enumerate() {
            let (i, mut j) = (Vector::of(isa, i as f64), Vector::of(isa, 0.0));
            let (start, end) =
                (left.max(least + i), (i.ge(top) & i.lt(bottom)).keep(right.min(most + i)));
            for scores in line.chunks_exact_mut(lanes) {
                // A plain choice would become a masked store, which AMD runs from microcode.
                let is_inside = j.ge(start) & j.lt(end);
                (is_inside.keep(Vector::load(isa, scores)) + (!is_inside).keep(none)).store(scores);
                j = j + one;
            }
        }
    });
}
