//! The best alignment of a large row, in bounded memory.
//!
//! A *tile* of the lattice follows from its top and left edges. A large one is cut into a grid of smaller tiles,
//! of which only the edges are kept. The tiles of one antidiagonal of the grid go to separate threads. The path
//! crosses fewer than `2g` of `g²` tiles, and only those are traced, in the same way, down to tiles that are kept whole.

use std::ops::Range;

use dioid_cpu::memory::{self, Result, Scratch};
use dioid_cpu::parallel;

use crate::backend::structures::Part;
use crate::hypergraph::OwnSearch;

/// The places of an alignment's scores among the inputs.
pub const MATCHES: usize = 0;
pub const GAPS: [usize; 2] = [1, 2];

/// A tile with sides up to this long, 512 KiB, is kept whole.
const SIDE: usize = 256;
/// The work of one point, in multiply-adds of a tuned product.
const POINT_WORK: usize = 64;

const NONE: f64 = f64::NEG_INFINITY;

/// The best score of a row with these `lens`, and if that is finite its parts, last to first. `matches` has
/// rows of `width`.
pub fn best(
    search: OwnSearch<'_>,
    lens: [usize; 2],
    width: usize,
    band: usize,
) -> Result<(f64, Vec<Part>)> {
    let mut gaps = [memory::zeroed(lens[0])?, memory::zeroed(lens[1])?];
    if !(0..2).all(|side| search.scores.read(Part::new(GAPS[side], 0), &mut gaps[side])) {
        return Ok((f64::NAN, Vec::new()));
    }
    // Along the lattice's own edges, paths have only gaps.
    let edge = |gaps: &[f64]| {
        let sums = gaps.iter().take(band).scan(0.0, |sum, gap| {
            *sum += gap;
            Some(*sum)
        });
        memory::collected(
            gaps.len() + 1,
            [0.0].into_iter().chain(sums).chain(std::iter::repeat(NONE)),
        )
    };
    let (left, top) = (edge(&gaps[0])?, edge(&gaps[1])?);
    let lattice = Lattice { search, gaps, width, band };
    let mut path =
        Path { point: lens, parts: memory::with_capacity(lens[0] + lens[1])?, score: None };
    lattice.trace(Tile { corner: [0, 0], top: &top, left: &left }, search.bytes / 2, &mut path)?;
    for side in 0..2 {
        path.parts.extend((0..path.point[side]).rev().map(|item| Part::new(GAPS[side], item)));
    }
    Ok((path.score.unwrap_or(NONE), path.parts))
}

struct Lattice<'a> {
    search: OwnSearch<'a>,
    gaps: [Vec<f64>; 2],
    width: usize,
    band: usize,
}

/// The points from a `corner` on, with the best scores along the two edges that start there.
#[derive(Clone, Copy)]
struct Tile<'a> {
    corner: [usize; 2],
    top: &'a [f64],
    left: &'a [f64],
}

/// The path, as far as it has been traced from the last point back.
struct Path {
    point: [usize; 2],
    parts: Vec<Part>,
    /// It is known once the last point has been reached, and NaN once a score of NaN or +inf has been read.
    score: Option<f64>,
}

impl Path {
    /// Whether it is still to be traced, and lies off the edges that start at `corner`.
    fn is_inside(&self, corner: [usize; 2]) -> bool {
        self.point[0] > corner[0]
            && self.point[1] > corner[1]
            && self.score.is_none_or(f64::is_finite)
    }
}

impl Lattice<'_> {
    /// Traces the path from a tile's last point to one of its edges, with `bytes` for the edges within it.
    fn trace(&self, tile: Tile<'_>, bytes: usize, path: &mut Path) -> Result<()> {
        let lens = [tile.left.len() - 1, tile.top.len() - 1];
        if lens[0].max(lens[1]) <= SIDE {
            return self.keeping_all(tile, path);
        }
        let most = (bytes / size_of::<f64>() / (lens[0] + lens[1])).max(2);
        let sides = lens.map(|len| len.div_ceil(most).max(SIDE));
        let [down, across] = [0, 1].map(|axis| lens[axis].div_ceil(sides[axis]));
        let span =
            |axis: usize, at: usize| at * sides[axis]..lens[axis].min((at + 1) * sides[axis]) + 1;
        // The top edges of each row of the grid, and the left edges of each column.
        let pitches = [lens[1] + 1, lens[0] + 1];
        let mut edges =
            [Scratch::matrix(down + 1, pitches[0])?, Scratch::matrix(across + 1, pitches[1])?];
        edges[0][..pitches[0]].copy_from_slice(tile.top);
        edges[1][..pitches[1]].copy_from_slice(tile.left);
        let places = |at: [usize; 2], axis: usize| {
            let (first, Range { start, end }) =
                (at[axis] * pitches[axis], span(1 - axis, at[1 - axis]));
            first + start..first + end
        };
        let corner = |at: [usize; 2]| [0, 1].map(|axis| tile.corner[axis] + at[axis] * sides[axis]);

        let threads = self.search.threads.awake();
        let count =
            threads.count(down.min(across).saturating_mul(sides[0] * sides[1] * POINT_WORK));
        let is_clean = parallel::in_pool(count, || {
            for sum in 0..down + across - 2 {
                let tiles =
                    (sum.saturating_sub(across - 1)..down.min(sum + 1)).map(|i| [i, sum - i]);
                let mut exits: Vec<_> = tiles.map(|at| (at, None)).collect();
                parallel::for_each(exits.iter_mut().collect(), count, |(at, exits)| {
                    let [top, left] = [0, 1].map(|axis| &edges[axis][places(*at, axis)]);
                    self.exits(Tile { corner: corner(*at), top, left }).map(|found| *exits = found)
                })?;
                for ([i, j], exits) in exits {
                    let Some([bottom, right]) = exits else { return Ok(false) };
                    edges[0][places([i + 1, j], 0)].copy_from_slice(&bottom);
                    edges[1][places([i, j + 1], 1)].copy_from_slice(&right);
                }
            }
            Result::Ok(true)
        })?;
        if !is_clean {
            path.score = Some(f64::NAN);
        }
        while path.is_inside(tile.corner) {
            let at = [0, 1].map(|axis| (path.point[axis] - tile.corner[axis] - 1) / sides[axis]);
            let corner = corner(at);
            let [top, left] = [0, 1].map(|axis| {
                &edges[axis][places(at, axis)][..=path.point[1 - axis] - corner[1 - axis]]
            });
            self.trace(Tile { corner, top, left }, bytes / 2, path)?;
        }
        Ok(())
    }

    /// A tile's bottom and right edges, unless a score is NaN or +inf.
    fn exits(&self, tile: Tile<'_>) -> Result<Option<[Vec<f64>; 2]>> {
        let mut line = memory::collected(tile.top.len(), tile.top.iter().copied())?;
        let (mut right, mut matches) =
            (memory::zeroed(tile.left.len())?, Scratch::new(line.len())?);
        for (row, right) in right.iter_mut().enumerate() {
            if row > 0 && !self.advance(tile, row, &mut line, &mut matches) {
                return Ok(None);
            }
            *right = line[line.len() - 1];
        }
        Ok(Some([line, right]))
    }

    /// Replaces `line` with the next `row` of a tile, and tells whether its matches are below +inf.
    /// Points outside the band are -inf.
    fn advance(&self, tile: Tile<'_>, row: usize, line: &mut [f64], matches: &mut [f64]) -> bool {
        let (i, corner) = (tile.corner[0] + row, tile.corner[1]);
        let first = i.saturating_sub(self.band).saturating_sub(corner).max(1);
        let end =
            line.len().min(i.saturating_add(self.band).saturating_add(1).saturating_sub(corner));
        let mut left = if first == 1 { tile.left[row] } else { NONE };
        let Some(before) = line.get_mut(first - 1) else { return true };
        let mut diagonal = std::mem::replace(before, left);
        let Some(points) = line.get_mut(first..end) else { return true };
        let (item, matches) = (corner + first - 1, &mut matches[..points.len()]);
        let is_clean =
            self.search.scores.read(Part::new(MATCHES, (i - 1) * self.width + item), matches);
        let (gap_a, max) = (self.gaps[0][i - 1], |a: f64, b: f64| if b > a { b } else { a });
        for ((point, matched), gap_b) in points.iter_mut().zip(matches).zip(&self.gaps[1][item..]) {
            left = max(max(diagonal + *matched, *point + gap_a), left + gap_b);
            diagonal = std::mem::replace(point, left);
        }
        is_clean
    }

    /// Traces the path through a table of all a tile's points.
    fn keeping_all(&self, tile: Tile<'_>, path: &mut Path) -> Result<()> {
        let (pitch, [top, left]) = (tile.top.len(), tile.corner);
        let (mut table, mut matches) =
            (Scratch::matrix(tile.left.len(), pitch)?, Scratch::new(pitch)?);
        table[..pitch].copy_from_slice(tile.top);
        for row in 1..tile.left.len() {
            table.copy_within((row - 1) * pitch..row * pitch, row * pitch);
            if !self.advance(tile, row, &mut table[row * pitch..][..pitch], &mut matches) {
                path.score = Some(f64::NAN);
            }
        }
        let score = |[i, j]: [usize; 2]| table[(i - top) * pitch + j - left];
        path.score.get_or_insert(score(path.point));
        while path.is_inside(tile.corner) {
            let ([i, j], mut matched) = (path.point, [0.0]);
            let pair = Part::new(MATCHES, (i - 1) * self.width + j - 1);
            self.search.scores.read(pair, &mut matched);
            // The first step that gives the point its score, in the order of the hypergraph's hyperedges.
            let (part, point) = if score([i - 1, j - 1]) + matched[0] == score([i, j]) {
                (pair, [i - 1, j - 1])
            } else if score([i - 1, j]) + self.gaps[0][i - 1] == score([i, j]) {
                (Part::new(GAPS[0], i - 1), [i - 1, j])
            } else {
                (Part::new(GAPS[1], j - 1), [i, j - 1])
            };
            path.parts.push(part);
            path.point = point;
        }
        Ok(())
    }
}
