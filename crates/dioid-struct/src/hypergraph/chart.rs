//! The values of one hypergraph's cells. The inside pass makes them from a row's scores, and the outside pass
//! takes marginals back to the leaves.

use std::f64::consts::LN_2;

use dioid_cpu::dispatch;
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::simd::{self, Isa, Level, Mask, Real, Vector};

use super::graph::Hypergraph;
use super::kernel::{self, BLOCK, MAX, MEAN, SUM, headroom, least_marginal};
use super::leaves::{self, ReadLeaves};
use crate::backend::cpu::RowGradient;

/// The planes of the outside pass.
#[derive(Clone, Copy)]
pub enum OutsidePlane {
    Marginals,
    Covariances,
}

/// The value of a whole row.
#[derive(Clone, Copy, Default)]
pub struct ChartTotal {
    /// The best score or `log Z`. It is NaN if a score is NaN or +inf.
    pub score: f64,
    /// The mean cost.
    pub mean: f64,
    /// Whether the chart was in f32, and its likely structures may have scores that need f64.
    pub needs_f64: bool,
}

/// What the leaves so far have held.
#[derive(Clone, Copy)]
struct Extremes {
    /// Whether some score was NaN or +inf.
    is_poisoned: bool,
    /// The highest score, or 0.
    highest: f64,
    /// The least size of the scores beyond [`EXACT_SCORES`].
    least_large: f64,
}

/// Up to this size, a score in f32 is split into exponent and mantissa without loss at every SIMD level.
const EXACT_SCORES: f64 = 1024.0;
/// Up to this many nats, exponents add exactly in f32.
const EXACT_SUMS: f64 = (1 << 22) as f64;

/// `P` planes of inside values, as [`kernel`] describes, and one fewer for the outside pass.
pub struct Chart<T, const P: usize> {
    level: Level,
    cells: Scratch<T>,
    /// The cells of a plane.
    pitch: usize,
    extremes: Extremes,
}

impl<T: Real, const P: usize> Chart<T, P> {
    pub fn new() -> Result<Self> {
        let extremes = Extremes { is_poisoned: false, highest: 0.0, least_large: f64::INFINITY };
        Ok(Self { level: Level::current(), cells: Scratch::new(0)?, pitch: 0, extremes })
    }

    pub fn lanes(&self) -> usize {
        self.level.lanes::<T>()
    }

    pub fn plane(&self, index: usize) -> &[T] {
        &self.cells[index * self.pitch..][..self.pitch]
    }

    /// The inside planes, the outside planes, and the spare room behind them.
    fn planes(&mut self) -> (kernel::Planes<'_, T>, [&mut [T]; 2], &mut [T]) {
        let (mut rest, pitch) = (&mut self.cells[..], self.pitch);
        let mut next = |exists: bool| {
            exists.then(|| rest.split_off_mut(..pitch)).flatten().unwrap_or_default()
        };
        let values = [MAX, SUM, MEAN].map(|plane| next(P >= plane));
        let marginals = [SUM, MEAN].map(|plane| next(P >= plane));
        (values, marginals, rest)
    }

    /// Computes every cell. `entry` holds the planes of the hypergraph's entry, one after another.
    /// With `for_outside` there is room for the [`outside`](Self::outside) pass.
    pub fn inside(
        &mut self,
        graph: &Hypergraph,
        leaves: &dyn ReadLeaves<T>,
        entry: &[T],
        for_outside: bool,
    ) -> Result<()> {
        // Heads read whole vectors, so a plane has a spare cache line. An odd number of lines keeps
        // the planes in different cache sets.
        let line = 64 / size_of::<T>();
        self.pitch = ((graph.size.div_ceil(line) + 1) | 1) * line;
        let (planes, room) =
            if for_outside { (2 * P - 1, graph.most_edges * BLOCK * line) } else { (P, 0) };
        let len = self.pitch.saturating_mul(planes).saturating_add(room);
        if self.cells.len() < len {
            self.cells = Scratch::new(0)?;
            self.cells = Scratch::new(len)?;
        }

        let (level, before) = (self.level, self.extremes);
        let ([exponents, mantissas, means], ..) = self.planes();
        exponents.fill(T::neg_infinity());
        graph.ones.iter().for_each(|cells| exponents[cells.clone()].fill(T::zero()));
        means.fill(T::zero());
        leaves.read(level, graph, exponents, means);
        let mut planes = [exponents, mantissas, means];
        let extremes = lift::<T, P>(level, &mut planes, graph.padded(graph.leaf_count), before);
        for (plane, entry) in planes.iter_mut().zip(entry.chunks_exact(graph.entry.len().max(1))) {
            plane[graph.entry.clone()].copy_from_slice(entry);
        }
        run_inside::<T, P>(level, graph, planes);
        self.extremes = extremes;
        Ok(())
    }

    /// Replaces `state` with the planes of the hypergraph's exit.
    pub fn save_exit(&self, graph: &Hypergraph, state: &mut [T]) {
        for (plane, state) in state.chunks_exact_mut(graph.exit.len()).enumerate() {
            state.copy_from_slice(&self.plane(plane)[graph.exit.clone()]);
        }
    }

    /// The value of a row whose last hypergraph this is, and whose structures have at most so many `parts`.
    pub fn total(&self, graph: &Hypergraph, parts: usize) -> ChartTotal {
        let Extremes { is_poisoned, highest, least_large } = self.extremes;
        let of = |plane: usize| self.plane(plane)[graph.exit.start].as_f64();
        let score = if P == MAX { of(0) } else { of(0) * (2.0 * LN_2) + of(1).ln() };
        // A structure that matters scores within 100 nats of the total, and its positive parts can only
        // make up for so much. That bounds each of its parts, and every sum of them.
        let reach = score.abs() + 100.0 + parts as f64 * highest;
        let is_single = size_of::<T>() < size_of::<f64>();
        ChartTotal {
            score: if is_poisoned { f64::NAN } else { score },
            mean: if P == MEAN { of(2) } else { 0.0 },
            needs_f64: is_single && reach.is_finite() && reach >= least_large.min(EXACT_SUMS),
        }
    }

    /// Passes marginals back to the leaves and the entry. `carried` holds the planes of the exit's marginals,
    /// or is empty for a row's last hypergraph. It is left with those of the entry.
    pub fn outside(&mut self, graph: &Hypergraph, carried: &mut Vec<T>) {
        let (level, (values, mut marginals, room)) = (self.level, self.planes());
        marginals.iter_mut().for_each(|plane| plane.fill(T::zero()));
        let certain = T::power_of_two(headroom::<T>());
        if carried.is_empty() {
            marginals[0][graph.exit.start] = certain;
        }
        // Each structure passes through one cell of the exit. Saying so stops roundings from adding up.
        let width = graph.exit.len();
        let sum: f64 = carried.iter().take(width).map(|marginal| marginal.as_f64()).sum();
        let scale = T::of(if sum > 0.0 { certain.as_f64() / sum } else { 0.0 });
        for (plane, carried) in marginals.iter_mut().zip(carried.chunks_exact(width)) {
            let exit = plane[graph.exit.clone()].iter_mut();
            exit.zip(carried).for_each(|(cell, &carried)| *cell = carried * scale);
        }
        let planes = marginals.each_mut().map(|plane| &mut **plane);
        dispatch!(level, |isa| kernel::outside::<T, _, P>(isa, graph, values, planes, room));
        carried.clear();
        for plane in &marginals[..P - 1] {
            carried.extend_from_slice(&plane[graph.entry.clone()]);
        }
    }

    /// Adds `weight` times the leaves of an outside plane to the gradients, and uses that plane up.
    pub fn scatter<I: Real>(
        &mut self,
        graph: &Hypergraph,
        plane: OutsidePlane,
        weight: f64,
        gradients: &mut [RowGradient<'_, I>],
    ) {
        if !gradients.iter().any(RowGradient::is_wanted) {
            return;
        }
        let (level, (_, marginals, _)) = (self.level, self.planes());
        let marginals = &mut marginals[plane as usize][..graph.padded(graph.leaf_count)];
        unscale(level, marginals, T::of(weight));
        leaves::scatter(level, graph, marginals, gradients);
    }

    /// Puts NaN in the gradient of every leaf that is the row's own, in place of an outside pass. A row of NaN
    /// must not poison what the other rows learn.
    pub fn poison<I: Real>(&mut self, graph: &Hypergraph, gradients: &mut [RowGradient<'_, I>]) {
        let (level, (_, [marginals, _], _)) = (self.level, self.planes());
        marginals.fill(T::nan());
        leaves::scatter(level, graph, marginals, gradients);
        let is_shared = |gradient: &&mut RowGradient<I>| matches!(gradient, RowGradient::Shared(_));
        gradients.iter_mut().filter(is_shared).for_each(RowGradient::clear);
    }
}

/// Turns the scores in the first `len` cells into values, and adds them to the extremes from `before`.
#[inline(never)]
fn lift<T: Real, const P: usize>(
    level: Level,
    [exponents, mantissas, means]: &mut kernel::Planes<'_, T>,
    len: usize,
    before: Extremes,
) -> Extremes {
    if P >= SUM {
        mantissas[len..].fill(T::one());
    }
    dispatch!(level, |isa| {
        let (lanes, mut is_poisoned) = (isa.lanes::<T>(), Mask::none(isa));
        let infinity = Vector::splat(isa, T::infinity());
        let (mut highest, mut least_large) = (Vector::of(isa, 0.0), infinity);
        for (index, cells) in exponents[..len].chunks_exact_mut(lanes).enumerate() {
            let (score, here) = (Vector::load(isa, cells), index * lanes..(index + 1) * lanes);
            is_poisoned = is_poisoned | !score.lt(infinity);
            if size_of::<T>() < size_of::<f64>() {
                let is_large = score.abs().gt(Vector::of(isa, EXACT_SCORES));
                least_large = least_large.min(is_large.select(score.abs(), infinity));
                highest = highest.max(score);
            }
            if P >= SUM {
                let (exponent, mantissa) = score.exp_split();
                exponent.store(cells);
                mantissa.store(&mut mantissas[here.clone()]);
            }
            if P == MEAN {
                let cost = Vector::load(isa, &means[here.clone()]);
                cost.is_finite().keep(cost).store(&mut means[here]);
            }
        }
        Extremes {
            is_poisoned: before.is_poisoned || is_poisoned.any(),
            highest: before.highest.max(highest.reduce_max().as_f64()),
            least_large: before.least_large.min(least_large.reduce_min().as_f64()),
        }
    })
}

#[inline(never)]
fn run_inside<T: Real, const P: usize>(
    level: Level,
    graph: &Hypergraph,
    planes: kernel::Planes<'_, T>,
) {
    dispatch!(level, |isa| kernel::inside::<T, _, P>(isa, graph, planes));
}

/// Takes the headroom off `marginals`, and multiplies them by `weight`. A marginal of 0 stays 0.
#[inline(never)]
fn unscale<T: Real>(level: Level, marginals: &mut [T], weight: T) {
    let down = T::power_of_two(-headroom::<T>());
    dispatch!(level, |isa| simd::update(
        isa,
        [],
        marginals,
        #[inline(always)]
        |marginal, []| {
            let counts = marginal.abs().gt(Vector::splat(isa, least_marginal()));
            let unscaled = counts.keep(marginal) * Vector::splat(isa, down);
            counts.keep(unscaled * Vector::splat(isa, weight))
        },
    ));
}
