//! A lattice's rules as SIMD code, with one tile in each lane.
//!
//! The lanes never meet, so this is the scalar recurrence. A *line* holds the states that are carried down from the
//! row of points above, and a *side* those that are carried in from the left. Both are updated in place, so they
//! come in as a tile's top and left edges and leave as its bottom and right ones:
//!
//! ```text
//! for each i: left = side[i]; diagonal = line[0]; line[0] = left
//!   for each j: above = line[j + 1]
//!     for each state, unrolled: for each move, unrolled: one term
//!     line[j + 1] = left = the states; diagonal = above
//!   side[i] = left
//! ```
//!
//! The backward pass is the transpose of that. It carries marginals, and multiplies them by each move's share of
//! its state, which the forward pass has kept.

use std::ops::Range;

use dioid_cpu::dispatch;
use dioid_cpu::simd::{self, Isa, Level, Real, Vector};
use dioid_cpu::tuning::LINE_BYTES;

use crate::lattice::row::Lattice;
use crate::lattice::rules::{Carried, MOST_MOVES, MOST_STATES, MOST_TABLES, Source, State};
use crate::scaled::{LaneExtremes, least_marginal, normalised, power_of_four};

#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    /// A value is a best score. It keeps each point's witness, with two bits for the best move into each state.
    Best,
    /// A value is an exponent and a mantissa. It keeps each move's share.
    Sums,
    /// A value is a marginal. It writes those of the scores in place of the scores.
    Marginals,
}

/// A vector of tiles. Every place and length here counts vectors.
pub struct Tiles<'a, T> {
    /// The rows of points to do, and the points in each.
    pub rows: Range<usize>,
    pub cols: usize,
    /// Each table's scores, or their exponents, from its place on. Mantissas lie so much further on.
    pub scores: &'a mut [T],
    pub places: [usize; MOST_TABLES],
    pub mantissas: usize,
    pub line: &'a mut [T],
    pub side: &'a mut [T],
    /// A forward pass keeps nothing if this is empty.
    pub kept: &'a mut [T],
    /// A search raises this to the highest score that it reads, or to +inf for NaN.
    pub highest: &'a mut [T],
    pub ahead: &'a Ahead,
    pub is_local: bool,
}

/// The stored scores of the tiles to the right, which the next wave has. Their lines are too many and too short for
/// the hardware to foresee, and it drops most of a long burst of prefetches. So the kernel asks for a few at each row.
#[derive(Default)]
pub struct Ahead {
    /// The address of each line, and the bytes of one.
    pub starts: Vec<usize>,
    pub bytes: usize,
}

impl Ahead {
    #[inline(always)]
    fn prefetch(&self, lines: Range<usize>) {
        for start in self.starts.get(lines).unwrap_or_default() {
            for line in 0..self.bytes.div_ceil(LINE_BYTES) {
                simd::prefetch_far(std::ptr::without_provenance::<u8>(
                    start.wrapping_add((line + 1) * LINE_BYTES - 1),
                ));
            }
        }
    }
}

pub type Kernel<T> = fn(Level, Pass, Tiles<'_, T>);

/// One model's kernels.
pub struct Kernels {
    pub single: Kernel<f32>,
    pub double: Kernel<f64>,
}

impl Kernels {
    pub const fn of<L: Lattice>() -> Self {
        Self { single: run::<L, f32>, double: run::<L, f64> }
    }
}

fn run<L: Lattice, T: Real>(level: Level, pass: Pass, tiles: Tiles<'_, T>) {
    match pass {
        Pass::Sums => dispatch!(level, |isa| specialised::<L, T, _, 2>(isa, tiles)),
        Pass::Marginals => dispatch!(level, |isa| backward::<L, T, _>(isa, tiles)),
        // A search with few moves gains too little from f32 to be compiled for it.
        Pass::Best if const { size_of::<T>() == 8 || L::RULES.is_busy() } => {
            dispatch!(level, |isa| specialised::<L, T, _, 1>(isa, tiles))
        }
        Pass::Best => unreachable!("this lattice is searched in f64"),
    }
}

/// Runs `$body` for each of a lattice's states, in the order of the `$index`es. A loop would be too long to be unrolled.
macro_rules! for_states {
    ($state:ident in $($index:literal)+ => $body:expr) => {$(
        if const { $index < L::RULES.states.len() } {
            let $state: usize = $index;
            $body;
        }
    )+};
}

/// A best score, or an exponent and a mantissa.
type Value<T, S, const P: usize> = [Vector<T, S>; P];
type States<T, S, const P: usize> = [Value<T, S, P>; MOST_STATES];

#[inline(always)]
fn get<T: Real, S: Isa>(isa: S, vectors: &[T], at: usize) -> Vector<T, S> {
    let lanes = Vector::<T, S>::LANES;
    Vector::load(isa, &vectors[at * lanes..(at + 1) * lanes])
}

#[inline(always)]
fn set<T: Real, S: Isa>(vectors: &mut [T], at: usize, vector: Vector<T, S>) {
    let lanes = Vector::<T, S>::LANES;
    vector.store(&mut vectors[at * lanes..(at + 1) * lanes]);
}

/// The `carried` states of one point of an edge. The others are `absent`.
#[inline(always)]
fn read<T: Real, S: Isa, const P: usize>(
    point: &[T],
    carried: Carried,
    absent: Value<T, S, P>,
) -> States<T, S, P> {
    let mut states = [absent; MOST_STATES];
    for state in 0..MOST_STATES {
        for part in 0..P {
            if let Some(place) = carried.places[state] {
                states[state][part] = get(absent[0].isa(), point, place * P + part);
            }
        }
    }
    states
}

/// Weights are normalised only here. Along a row of a tile, their mantissas stay far inside the range of f32.
#[inline(always)]
fn write<T: Real, S: Isa, const P: usize>(
    point: &mut [T],
    carried: Carried,
    states: &States<T, S, P>,
) {
    for state in 0..MOST_STATES {
        let (Some(place), value) = (carried.places[state], states[state]) else { continue };
        if P == 1 {
            set(point, place, value[0]);
        } else {
            let (exponent, mantissa) = normalised(value[0], value[P - 1]);
            set(point, 2 * place, exponent);
            set(point, 2 * place + 1, mantissa);
        }
    }
}

/// Of the four points that a move can come from, the one that a step leads back to.
#[inline(always)]
fn neighbour([di, dj]: [usize; 2]) -> usize {
    2 * di + dj
}
const HERE: usize = 0;
const LEFT: usize = 1;
const ABOVE: usize = 2;
const DIAGONAL: usize = 3;

/// A table's first vector for row `i`, and the step to the next point's.
#[inline(always)]
fn row_of<L: Lattice, T>(tiles: &Tiles<'_, T>, table: usize, i: usize) -> (usize, usize) {
    let [down, across] = L::RULES.tables[table].varies.map(usize::from);
    (tiles.places[table] + down * i * if across == 1 { tiles.cols } else { 1 }, across)
}

#[inline(always)]
fn times<L: Lattice, T: Real, S: Isa, const P: usize>(
    a: Value<T, S, P>,
    b: Value<T, S, P>,
) -> Value<T, S, P> {
    let mut product = a;
    product[P - 1] = a[P - 1] * b[P - 1];
    let is_busy = const { P == 1 && L::RULES.is_busy() };
    product[0] = if is_busy { a[0].add_beside_max(b[0]) } else { a[0] + b[0] };
    product
}

/// A search keeps the witnesses of few tiles, so the others get a loop without them.
#[inline(always)]
fn specialised<L: Lattice, T: Real, S: Isa, const P: usize>(isa: S, tiles: Tiles<'_, T>) {
    match !tiles.kept.is_empty() {
        false if simd::SPECIALISES && P == 1 => forward::<L, T, S, P>(isa, tiles, false),
        keeps => forward::<L, T, S, P>(isa, tiles, keeps),
    }
}

#[inline(always)]
fn forward<L: Lattice, T: Real, S: Isa, const P: usize>(
    isa: S,
    mut tiles: Tiles<'_, T>,
    keeps: bool,
) {
    let [down, across] = const { [L::RULES.carried(0), L::RULES.carried(1)] };
    let lanes = Vector::<T, S>::LANES;
    let (on_line, on_side) = (down.count * P * lanes, across.count * P * lanes);
    let each_kept = lanes * if P == 1 { 1 } else { const { L::RULES.move_count() } };
    let mut zero = [Vector::of(isa, 1.0); P];
    zero[0] = Vector::of(isa, f64::NEG_INFINITY);
    let mut begin = zero;
    if tiles.is_local {
        begin[0] = Vector::of(isa, 0.0);
    }
    let (line, side, kept) = (
        std::mem::take(&mut tiles.line),
        std::mem::take(&mut tiles.side),
        std::mem::take(&mut tiles.kept),
    );
    let ((corner, line), mut extremes) = (line.split_at_mut(on_line), LaneExtremes::new(isa));
    for i in tiles.rows.clone() {
        let edge = &mut side[i * on_side..][..on_side];
        let mut near = [[zero; MOST_STATES]; 4];
        (near[LEFT], near[DIAGONAL]) = (read(edge, across, zero), read(corner, down, zero));
        write(corner, down, &near[LEFT]);
        tiles.ahead.prefetch(i * lanes..(i + 1) * lanes);
        let (mut scores, mut rows) = ([zero; MOST_TABLES], [[&tiles.scores[..0]; P]; MOST_TABLES]);
        for table in 0..L::RULES.tables.len() {
            let (first, step) = row_of::<L, T>(&tiles, table, i);
            for part in 0..P {
                let row = &tiles.scores[(first + part * tiles.mantissas) * lanes..];
                (scores[table][part], rows[table][part]) =
                    (get(isa, row, 0), &row[..step * tiles.cols * lanes]);
            }
        }
        for table in 0..L::RULES.tables.len() * usize::from(P == 1) {
            extremes.add(scores[table][0]);
        }
        for (j, point) in line[..tiles.cols * on_line].chunks_exact_mut(on_line).enumerate() {
            for table in 0..L::RULES.tables.len() {
                for part in 0..P * usize::from(L::RULES.tables[table].varies[1]) {
                    scores[table][part] = get(isa, rows[table][part], j);
                    if P == 1 {
                        extremes.add(scores[table][0]);
                    }
                }
            }
            near[ABOVE] = read(point, down, zero);
            let mut witness = Vector::of(isa, 0.0);
            let mut own = keeps.then(|| &mut kept[(i * tiles.cols + j) * each_kept..][..each_kept]);
            for_states!(state in 0 1 2 3 4 5 6 => {
                let State { moves, factor } = L::RULES.states[state];
                let mut terms = [begin; MOST_MOVES];
                for (term, each) in terms.iter_mut().zip(moves) {
                    let Some(Source { state, step }) = each.from else { continue };
                    *term = near[neighbour(step)][state];
                    if let Some(table) = each.weight {
                        *term = times::<L, T, S, P>(*term, scores[table]);
                    }
                }
                let terms = &terms[..moves.len()];
                let mut sum = if P == 1 {
                    best(terms, own.is_some().then_some((&mut witness, state)))
                } else {
                    let first = L::RULES.moves_before(state) * lanes;
                    add(terms, own.as_mut().map(|own| &mut own[first..]))
                };
                if let Some(table) = factor {
                    sum = times::<L, T, S, P>(sum, scores[table]);
                }
                near[HERE][state] = sum;
            });
            if let Some(own) = own.filter(|_| P == 1) {
                witness.store(own);
            }
            write(point, down, &near[HERE]);
            (near[LEFT], near[DIAGONAL]) = (near[HERE], near[ABOVE]);
        }
        write(edge, across, &near[LEFT]);
    }
    extremes.fields()[0].max(Vector::load(isa, tiles.highest)).store(tiles.highest);
}

/// The highest term. It adds the place of the first such one to a `witness`, in the bits of a state.
#[inline(always)]
fn best<T: Real, S: Isa, const P: usize>(
    terms: &[Value<T, S, P>],
    witness: Option<(&mut Vector<T, S>, usize)>,
) -> Value<T, S, P> {
    let mut top = terms[0][0];
    for term in &terms[1..] {
        top = top.max(term[0]);
    }
    if let Some((witness, state)) = witness {
        let digit = |index: usize| (index << (2 * state)) as f64;
        let mut first = Vector::of(top.isa(), digit(terms.len() - 1));
        for index in (0..terms.len() - 1).rev() {
            first = terms[index][0].eq(top).select(Vector::of(top.isa(), digit(index)), first);
        }
        *witness = *witness + first;
    }
    [top; P]
}

/// The sum of some weights. A division gives their `shares`, so that a term that is the whole sum gets exactly 1.
#[inline(always)]
fn add<T: Real, S: Isa, const P: usize>(
    terms: &[Value<T, S, P>],
    shares: Option<&mut [T]>,
) -> Value<T, S, P> {
    let mut sum = best(terms, None);
    let mut parts = [sum[0]; MOST_MOVES];
    for (index, term) in terms.iter().enumerate() {
        parts[index] = term[P - 1] * power_of_four(term[0] - sum[0]);
        sum[P - 1] = if index == 0 { parts[0] } else { sum[P - 1] + parts[index] };
    }
    if let Some(shares) = shares {
        let whole = sum[P - 1].max(Vector::splat(sum[0].isa(), T::min_positive_value()));
        for index in 0..terms.len() {
            set(shares, index, parts[index] / whole);
        }
    }
    sum
}

#[inline(always)]
fn backward<L: Lattice, T: Real, S: Isa>(isa: S, mut tiles: Tiles<'_, T>) {
    let [down, across] = const { [L::RULES.carried(0), L::RULES.carried(1)] };
    let lanes = Vector::<T, S>::LANES;
    let (on_line, on_side) = (down.count * lanes, across.count * lanes);
    let each_kept = lanes * const { L::RULES.move_count() };
    // The compiler leaves out an addition to -0, but not one to 0.
    let (zero, least) = ([Vector::of(isa, -0.0)], Vector::splat(isa, least_marginal()));
    let (line, side) = (std::mem::take(&mut tiles.line), std::mem::take(&mut tiles.side));
    let (corner, line) = line.split_at_mut(on_line);
    for i in tiles.rows.clone().rev() {
        let edge = &mut side[i * on_side..][..on_side];
        // What has flowed back so far into the points around the next one.
        let mut near = [[zero; MOST_STATES]; 4];
        near[LEFT] = read(edge, across, zero);
        for (j, point) in line.chunks_exact_mut(on_line).take(tiles.cols).enumerate().rev() {
            let here = joined(read(point, down, zero), near[LEFT]);
            near = [here, [zero; MOST_STATES], near[DIAGONAL], [zero; MOST_STATES]];
            let shares = &tiles.kept[(i * tiles.cols + j) * each_kept..][..each_kept];
            let mut uses = [zero[0]; MOST_TABLES];
            for_states!(state in 6 5 4 3 2 1 0 => {
                let (State { moves, factor }, [marginal]) = (&L::RULES.states[state], near[HERE][state]);
                let marginal = marginal.gt(least).keep(marginal);
                if let &Some(table) = factor {
                    uses[table] = uses[table] + marginal;
                }
                for (index, each) in moves.iter().enumerate() {
                    let Some(Source { state: source, step }) = each.from else { continue };
                    let flow = marginal * get(isa, shares, L::RULES.moves_before(state) + index);
                    let into = &mut near[neighbour(step)][source][0];
                    *into = *into + flow;
                    if let Some(table) = each.weight {
                        uses[table] = uses[table] + flow;
                    }
                }
            });
            for table in 0..L::RULES.tables.len() {
                let (first, step) = row_of::<L, T>(&tiles, table, i);
                let (at, is_own) = (first + j * step, L::RULES.tables[table].is_matrix());
                let sum =
                    if is_own { uses[table] } else { uses[table] + get(isa, tiles.scores, at) };
                set(tiles.scores, at, sum);
            }
            write(point, down, &near[ABOVE]);
        }
        write(edge, across, &joined(read(corner, down, zero), near[LEFT]));
        write(corner, down, &near[DIAGONAL]);
    }
}

#[inline(always)]
fn joined<T: Real, S: Isa>(mut sums: States<T, S, 1>, others: States<T, S, 1>) -> States<T, S, 1> {
    for state in 0..MOST_STATES {
        sums[state][0] = sums[state][0] + others[state][0];
    }
    sums
}
