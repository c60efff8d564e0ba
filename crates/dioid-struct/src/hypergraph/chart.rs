//! The values of one hypergraph's cells. The inside pass makes them from a row's scores, and the outside pass
//! takes marginals back to the leaves.

use dioid_cpu::dispatch;
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::simd::{self, Isa, Level, Real, Vector};

use super::graph::Hypergraph;
use super::kernel::{self, BLOCK, MAX, MEAN, SUM};
use super::leaves::ReadLeaves;
use crate::scaled::{self, Extremes, LaneExtremes, headroom};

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
        Ok(Self {
            level: Level::current(),
            cells: Scratch::new(0)?,
            pitch: 0,
            extremes: Extremes::NONE,
        })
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
        let extremes = lift::<T, P>(level, &mut planes, graph.padded(graph.leaf_count)).and(before);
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
        let of = |plane: usize| self.plane(plane)[graph.exit.start];
        let score = if P == MAX { of(0).as_f64() } else { scaled::logarithm([of(0), of(1)]) };
        ChartTotal {
            score: if self.extremes.is_poisoned() { f64::NAN } else { score },
            mean: if P == MEAN { of(2).as_f64() } else { 0.0 },
            needs_f64: size_of::<T>() < size_of::<f64>() && self.extremes.need_f64(score, parts),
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

    /// `weight` times the leaves of an outside plane, which uses that plane up.
    pub fn weighted(&mut self, graph: &Hypergraph, plane: OutsidePlane, weight: f64) -> &[T] {
        let (level, (_, [marginals, covariances], _)) = (self.level, self.planes());
        let plane = if let OutsidePlane::Marginals = plane { marginals } else { covariances };
        let leaves = &mut plane[..graph.padded(graph.leaf_count)];
        unscale(level, leaves, T::of(weight));
        leaves
    }

    /// NaN for every leaf, in place of an outside pass.
    pub fn poisoned(&mut self) -> &[T] {
        let (_, [marginals, _], _) = self.planes();
        marginals.fill(T::nan());
        marginals
    }
}

/// Turns the scores in the first `len` cells into values.
#[inline(never)]
fn lift<T: Real, const P: usize>(
    level: Level,
    [exponents, mantissas, means]: &mut kernel::Planes<'_, T>,
    len: usize,
) -> Extremes {
    if P >= SUM {
        mantissas[len..].fill(T::one());
    }
    dispatch!(level, |isa| {
        let (lanes, mut extremes) = (isa.lanes::<T>(), LaneExtremes::new(isa));
        for (index, cells) in exponents[..len].chunks_exact_mut(lanes).enumerate() {
            let (score, here) = (Vector::load(isa, cells), index * lanes..(index + 1) * lanes);
            if P == MAX {
                extremes.add(score);
            } else {
                let (exponent, mantissa) = extremes.split(score);
                exponent.store(cells);
                mantissa.store(&mut mantissas[here.clone()]);
            }
            if P == MEAN {
                let cost = Vector::load(isa, &means[here.clone()]);
                cost.is_finite().keep(cost).store(&mut means[here]);
            }
        }
        let [highest, least_large] = extremes.fields();
        Extremes {
            highest: highest.reduce_max().as_f64(),
            least_large: least_large.reduce_min().as_f64(),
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

#[inline(never)]
fn unscale<T: Real>(level: Level, marginals: &mut [T], weight: T) {
    dispatch!(level, |isa| simd::update(
        isa,
        [],
        marginals,
        #[inline(always)]
        |marginal, []| scaled::unscaled(marginal, Vector::splat(isa, weight)),
    ));
}
