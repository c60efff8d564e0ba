//! The values of a circuit's cells: from a row's scores, and back to their gradients.

use std::f64::consts::LN_2;

use dioid_cpu::dispatch;
use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::simd::{self, Isa, Level, Mask, Real, Vector};

use super::circuit::Circuit;
use super::kernel::{self, BLOCK, MAX, MEAN, SUM, headroom, least_flow};
use super::leaves;
use super::slopes::Slopes;

/// What a row's leaves hold. Each slice has a matrix of lines for each input of the model.
#[derive(Clone, Copy)]
pub enum Source<'a, I> {
    /// The scores, which are also the costs.
    Own(&'a [MatRef<'a, I>]),
    /// The first scores, with the second as their costs.
    Costed([&'a [MatRef<'a, I>]; 2]),
    /// The first scores, with their excess over the second as their costs.
    Compared([&'a [MatRef<'a, I>]; 2]),
    /// Where the first scores allow a part: 1 if the second forbid it, and otherwise 0.
    Forbidden([&'a [MatRef<'a, I>]; 2]),
}

/// What the leaves pass to the gradient.
#[derive(Clone, Copy)]
pub enum Flow {
    Marginal,
    Covariance,
}

/// The value of a whole row.
#[derive(Clone, Copy, Default)]
pub struct Total {
    /// The best score or `log Z`. It is NaN if a score is NaN or +inf.
    pub score: f64,
    /// The mean cost.
    pub mean: f64,
    /// Whether the chart was in f32, and its likely structures may have scores that need f64.
    pub is_blurred: bool,
}

/// What the leaves so far have held.
#[derive(Clone, Copy)]
struct Extremes {
    /// Whether some score was NaN or +inf.
    is_spoiled: bool,
    /// The highest score, or 0.
    highest: f64,
    /// The least size of the scores beyond [`EXACT_SCORES`].
    least_large: f64,
}

/// Up to this size, a score in f32 is split into exponent and mantissa without loss at every SIMD level.
const EXACT_SCORES: f64 = 1024.0;
/// Up to this many nats, exponents add exactly in f32.
const EXACT_SUMS: f64 = (1 << 22) as f64;

/// `P` planes of values, as [`kernel`] describes, and one fewer of flows.
pub struct Chart<T, const P: usize> {
    level: Level,
    cells: Scratch<T>,
    /// The cells of a plane.
    pitch: usize,
    extremes: Extremes,
}

impl<T: Real, const P: usize> Chart<T, P> {
    pub fn new() -> Result<Self> {
        let extremes = Extremes { is_spoiled: false, highest: 0.0, least_large: f64::INFINITY };
        Ok(Self { level: Level::current(), cells: Scratch::new(0)?, pitch: 0, extremes })
    }

    pub fn lanes(&self) -> usize {
        self.level.lanes::<T>()
    }

    pub fn plane(&self, index: usize) -> &[T] {
        &self.cells[index * self.pitch..][..self.pitch]
    }

    /// The values, the flows, and what lies behind them.
    fn planes(&mut self) -> (kernel::Planes<'_, T>, [&mut [T]; 2], &mut [T]) {
        let (mut rest, pitch) = (&mut self.cells[..], self.pitch);
        let mut next = |exists: bool| {
            exists.then(|| rest.split_off_mut(..pitch)).flatten().unwrap_or_default()
        };
        let values = [MAX, SUM, MEAN].map(|plane| next(P >= plane));
        let flows = [SUM, MEAN].map(|plane| next(P >= plane));
        (values, flows, rest)
    }

    /// Computes every cell. `entry` holds the planes of the circuit's entry, one after another.
    /// With `for_flows` there is room for [`retreat`](Self::retreat).
    pub fn evaluate<I: Real>(
        &mut self,
        circuit: &Circuit,
        source: Source<'_, I>,
        entry: &[T],
        for_flows: bool,
    ) -> Result<()> {
        // Rules read whole vectors. An odd number of lines keeps the planes in different cache sets.
        let line = 64 / size_of::<T>();
        self.pitch = ((circuit.size.div_ceil(line) + 1) | 1) * line;
        let (planes, room) =
            if for_flows { (2 * P - 1, circuit.most_terms * BLOCK * line) } else { (P, 0) };
        let len = self.pitch.saturating_mul(planes).saturating_add(room);
        if self.cells.len() < len {
            self.cells = Scratch::new(0)?;
            self.cells = Scratch::new(len)?;
        }

        let (level, before) = (self.level, self.extremes);
        let ([exponents, mantissas, means], ..) = self.planes();
        exponents.fill(T::neg_infinity());
        circuit.ones.iter().for_each(|cells| exponents[cells.clone()].fill(T::zero()));
        means.fill(T::zero());
        leaves::read(level, circuit, source, exponents, means);
        let mut planes = [exponents, mantissas, means];
        let extremes = lift::<T, P>(level, &mut planes, circuit.padded(circuit.leaf_count), before);
        for (plane, entry) in planes.iter_mut().zip(entry.chunks_exact(circuit.entry.len().max(1)))
        {
            plane[circuit.entry.clone()].copy_from_slice(entry);
        }
        run::<T, P>(level, circuit, planes);
        self.extremes = extremes;
        Ok(())
    }

    /// Replaces `state` with the planes of the circuit's exit.
    pub fn save_exit(&self, circuit: &Circuit, state: &mut [T]) {
        for (plane, state) in state.chunks_exact_mut(circuit.exit.len()).enumerate() {
            state.copy_from_slice(&self.plane(plane)[circuit.exit.clone()]);
        }
    }

    /// The value of a row whose last circuit this is, and whose structures have at most so many `parts`.
    pub fn total(&self, circuit: &Circuit, parts: usize) -> Total {
        let Extremes { is_spoiled, highest, least_large } = self.extremes;
        let of = |plane: usize| self.plane(plane)[circuit.exit.start].as_f64();
        let score = if P == MAX { of(0) } else { of(0) * (2.0 * LN_2) + of(1).ln() };
        // A structure that matters scores within 100 nats of the total, and its positive parts can only
        // make up for so much. That bounds each of its parts, and every sum of them.
        let reach = score.abs() + 100.0 + parts as f64 * highest;
        let is_single = size_of::<T>() < size_of::<f64>();
        Total {
            score: if is_spoiled { f64::NAN } else { score },
            mean: if P == MEAN { of(2) } else { 0.0 },
            is_blurred: is_single && reach.is_finite() && reach >= least_large.min(EXACT_SUMS),
        }
    }

    /// Passes flows back to the leaves and the entry. `carried` holds the planes of the exit's flows,
    /// or is empty for a row's last circuit. It is left with those of the entry.
    pub fn retreat(&mut self, circuit: &Circuit, carried: &mut Vec<T>) {
        let (level, (values, mut flows, room)) = (self.level, self.planes());
        flows.iter_mut().for_each(|plane| plane.fill(T::zero()));
        let certain = T::power_of_two(headroom::<T>());
        if carried.is_empty() {
            flows[0][circuit.exit.start] = certain;
        }
        // Each structure passes through one cell of the exit. Saying so stops roundings from adding up.
        let width = circuit.exit.len();
        let sum: f64 = carried.iter().take(width).map(|flow| flow.as_f64()).sum();
        let scale = T::of(if sum > 0.0 { certain.as_f64() / sum } else { 0.0 });
        for (plane, carried) in flows.iter_mut().zip(carried.chunks_exact(width)) {
            plane[circuit.exit.clone()]
                .iter_mut()
                .zip(carried)
                .for_each(|(to, &flow)| *to = flow * scale);
        }
        let [first, second] = &mut flows;
        dispatch!(level, |isa| kernel::backward::<T, _, P>(
            isa,
            circuit,
            values,
            [first, second],
            room
        ));
        carried.clear();
        flows[..P - 1]
            .iter()
            .for_each(|plane| carried.extend_from_slice(&plane[circuit.entry.clone()]));
    }

    /// Adds `weight` times one kind of flow to the slopes of the leaves' inputs, and uses that flow up.
    pub fn scatter<I: Real>(
        &mut self,
        circuit: &Circuit,
        flow: Flow,
        weight: f64,
        slopes: &mut [Slopes<'_, I>],
    ) {
        if !slopes.iter().any(Slopes::is_wanted) {
            return;
        }
        let (level, (_, flows, _)) = (self.level, self.planes());
        let flows = &mut flows[flow as usize][..circuit.padded(circuit.leaf_count)];
        unscale(level, flows, T::of(weight));
        leaves::spread(level, circuit, flows, slopes);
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
        let (lanes, mut is_spoiled) = (isa.lanes::<T>(), Mask::none(isa));
        let infinity = Vector::splat(isa, T::infinity());
        let (mut highest, mut least_large) = (Vector::of(isa, 0.0), infinity);
        for (index, cells) in exponents[..len].chunks_exact_mut(lanes).enumerate() {
            let (score, here) = (Vector::load(isa, cells), index * lanes..(index + 1) * lanes);
            is_spoiled = is_spoiled | !score.lt(infinity);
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
            is_spoiled: before.is_spoiled || is_spoiled.any(),
            highest: before.highest.max(highest.reduce_max().as_f64()),
            least_large: before.least_large.min(least_large.reduce_min().as_f64()),
        }
    })
}

#[inline(never)]
fn run<T: Real, const P: usize>(level: Level, circuit: &Circuit, planes: kernel::Planes<'_, T>) {
    dispatch!(level, |isa| kernel::forward::<T, _, P>(isa, circuit, planes));
}

/// Takes the headroom off `flows`, and multiplies them by `weight`. A flow of 0 stays 0.
#[inline(never)]
fn unscale<T: Real>(level: Level, flows: &mut [T], weight: T) {
    let down = T::power_of_two(-headroom::<T>());
    dispatch!(level, |isa| simd::update(
        isa,
        [],
        flows,
        #[inline(always)]
        |flow, []| {
            let counts = flow.abs().gt(Vector::splat(isa, least_flow()));
            counts.keep(counts.keep(flow) * Vector::splat(isa, down) * Vector::splat(isa, weight))
        },
    ));
}
