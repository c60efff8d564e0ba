//! The kernel of pairwise DTW, with one pair in each lane.
//!
//! A *group* of series of similar lengths lies across the lanes of a few vectors, and meets one series of the other set
//! at a time. That one is broadcast, so a cell takes one load, a subtraction, two minima and a multiply-add:
//!
//! ```text
//! for each strip of columns, which stays in cache
//!   for each step i of the one series
//!     for each step j of the strip that is in the band
//!       cost(i, j) = (x[i] - y[j])² + min(cost(i - 1, j - 1), cost(i - 1, j), cost(i, j - 1))
//! ```

use std::ops::Range;

use dioid_cpu::dispatch;
use dioid_cpu::memory::{self, Result, Scratch};
use dioid_cpu::parallel::{self, Threads};
use dioid_cpu::simd::{self, Isa, Level, MAX_LANES, Vector};

/// The vectors of a group. Each cell waits for the one to its left, so fewer would leave the core idle.
const VECTORS: usize = 4;
const STRIP: usize = 96;
/// A task lays a group out for so many series.
const TASK_SERIES: usize = 16;
/// The work of one cell, in multiply-adds of a tuned product.
const CELL_WORK: usize = 8;

const FAR: f64 = f64::INFINITY;

pub struct SeriesSet<'a> {
    pub series: Vec<&'a [f64]>,
    pub features: usize,
}

impl SeriesSet<'_> {
    fn len_of(&self, index: usize) -> usize {
        self.series[index].len() / self.features
    }

    /// The series that are finite and not empty, shortest first.
    fn order(&self) -> Result<Vec<usize>> {
        let mut order = memory::collected(self.series.len(), 0..)?;
        order.retain(|&index| self.len_of(index) > 0 && self.is_finite(index));
        order.sort_by_key(|&index| self.len_of(index));
        Ok(order)
    }

    fn is_finite(&self, index: usize) -> bool {
        self.series[index].iter().all(|value| value.is_finite())
    }
}

/// Writes the matrix of distances. A symmetric one has the same set twice.
pub fn distances(
    sets: [&SeriesSet<'_>; 2],
    band: usize,
    is_symmetric: bool,
    out: &mut [f64],
) -> Result<()> {
    let count = sets[1].series.len();
    let [of_xs, of_ys] = sets.map(|set| {
        let special = |index| (set.is_finite(index), set.len_of(index) == 0);
        memory::collected(set.series.len(), (0..).map(special))
    });
    let of_ys = of_ys?;
    for (line, x) in out.chunks_exact_mut(count).zip(of_xs?) {
        for (out, y) in line.iter_mut().zip(&of_ys) {
            *out = if !(x.0 && y.0) {
                f64::NAN
            } else if x.1 == y.1 {
                0.0
            } else {
                FAR
            };
        }
    }

    // The larger set fills the lanes.
    let is_swapped = sets[0].series.len() > count;
    let [xs, ys] = if is_swapped { [sets[1], sets[0]] } else { sets };
    let (level, [of_xs, of_ys]) = (Level::current(), [xs.order()?, ys.order()?]);
    let width = VECTORS * level.lanes::<f64>();
    // The last group is whole, since in a symmetric matrix it meets the most series.
    let groups = Vec::from_iter(of_ys.rchunks(width).scan(of_xs.len(), |end, group| {
        let met = &of_xs[..if is_symmetric { *end - 1 } else { of_xs.len() }];
        *end = end.saturating_sub(group.len());
        Some((group, met))
    }));
    let mut costs = memory::zeroed::<f64>(groups.iter().map(|(_, met)| met.len() * width).sum())?;
    let (mut rest, mut tasks) = (&mut costs[..], Vec::new());
    for &(group, met) in &groups {
        let own = rest.split_off_mut(..met.len() * width).unwrap_or_default();
        tasks.extend(
            met.chunks(TASK_SERIES)
                .zip(own.chunks_mut(TASK_SERIES * width))
                .map(|(met, costs)| (group, met, costs)),
        );
    }
    let steps = |set: &SeriesSet<'_>| set.series.iter().map(|series| series.len()).sum::<usize>();
    let threads = Threads::ALL
        .count(steps(xs).saturating_mul(steps(ys)).saturating_mul(CELL_WORK) / xs.features);
    parallel::for_each(tasks, threads, |(group, met, costs)| {
        let mut group = Group::new(ys, group, width, xs.len_of(met[met.len() - 1]))?;
        met.iter()
            .zip(costs.chunks_exact_mut(width))
            .for_each(|(&x, costs)| group.meet(level, xs.series[x], band, costs));
        Ok(())
    })?;

    let pairs = groups.iter().flat_map(|&(group, met)| met.iter().map(move |&x| (x, group)));
    for ((x, group), costs) in pairs.zip(costs.chunks_exact(width)) {
        for (&y, cost) in group.iter().zip(costs) {
            out[if is_swapped { y * count + x } else { x * count + y }] = cost.sqrt();
            if is_symmetric {
                out[y * count + x] = cost.sqrt();
            }
        }
    }
    Ok(())
}

/// Some series across the lanes, and room for their costs.
struct Group {
    features: usize,
    /// The steps of each lane's series, of which the last is the longest. Spare lanes repeat it.
    lens: Vec<usize>,
    /// `[M, D, lanes]`.
    ys: Scratch<f64>,
    /// The costs of the row above, from the column before the strip on, and those of that column.
    line: Scratch<f64>,
    side: Scratch<f64>,
}

impl Group {
    fn new(set: &SeriesSet<'_>, group: &[usize], width: usize, longest_met: usize) -> Result<Self> {
        let members = Vec::from_iter((0..width).map(|lane| group[lane.min(group.len() - 1)]));
        let mut ys =
            Scratch::filled(set.series[members[width - 1]].len().saturating_mul(width), 0.0)?;
        for (lane, &index) in members.iter().enumerate() {
            ys[lane..]
                .iter_mut()
                .step_by(width)
                .zip(set.series[index])
                .for_each(|(to, &value)| *to = value);
        }
        let (line, side) =
            (Scratch::matrix(STRIP + 1, width)?, Scratch::matrix(longest_met, width)?);
        Ok(Self {
            features: set.features,
            lens: members.iter().map(|&index| set.len_of(index)).collect(),
            ys,
            line,
            side,
        })
    }

    /// Writes each lane's least cost against `x`.
    fn meet(&mut self, level: Level, x: &[f64], band: usize, costs: &mut [f64]) {
        let (width, features, n) = (self.lens.len(), self.features, x.len() / self.features);
        let (m, band) = (self.lens[width - 1], band.min(n + self.lens[width - 1]));
        // How far `j` may lie below `i`, and above it: for all lanes, and for each if they differ.
        let reach = |m: usize| [band + n.saturating_sub(m), band + m.saturating_sub(n)];
        let [below, above] = [reach(self.lens[0])[0], reach(m)[1]];
        let bounds = (self.lens[0] < m && band < n.max(m)).then(|| {
            let mut bounds = [[0.0; VECTORS * MAX_LANES]; 2];
            for (lane, [below, above]) in self.lens.iter().map(|&m| reach(m)).enumerate() {
                (bounds[0][lane], bounds[1][lane]) = (-(below as f64), above as f64);
            }
            bounds
        });
        self.side[..n * width].fill(FAR);
        for strip in parallel::pieces(0..m, STRIP) {
            let rows = strip.start.saturating_sub(above)..n.min(strip.end + below);
            self.line.fill(FAR);
            match rows.start.checked_sub(1) {
                Some(before) => {
                    self.line[..width].copy_from_slice(&self.side[before * width..][..width])
                }
                None if strip.start == 0 => self.line[..width].fill(0.0),
                None => {}
            }
            dispatch!(level, |isa| for i in rows.clone() {
                let columns =
                    strip.start.max(i.saturating_sub(below))..strip.end.min(i + above + 1);
                let x = &x[i * features..][..features];
                match (x, &bounds) {
                    (&[x], None) if simd::SPECIALISES => {
                        self.advance(isa, &[x], i, (&strip, columns), None)
                    }
                    _ => self.advance(isa, x, i, (&strip, columns), bounds.as_ref()),
                }
            });
            for (lane, &len) in
                self.lens.iter().enumerate().filter(|(_, len)| strip.contains(&(*len - 1)))
            {
                costs[lane] = self.line[(len - strip.start) * width + lane];
            }
        }
    }

    /// Replaces some columns of the line with those of row `i`, whose step is `x`.
    #[inline(always)]
    fn advance<S: Isa>(
        &mut self,
        isa: S,
        x: &[f64],
        i: usize,
        (strip, columns): (&Range<usize>, Range<usize>),
        bounds: Option<&[[f64; VECTORS * MAX_LANES]; 2]>,
    ) {
        let (lanes, far) = (isa.lanes::<f64>(), Vector::splat(isa, FAR));
        let width = VECTORS * lanes;
        let side = &mut self.side[i * width..][..width];
        let (before, line) = self.line[(columns.start - strip.start) * width..].split_at_mut(width);
        let [mut left, mut diagonal] = [[far; VECTORS]; 2];
        for at in 0..VECTORS {
            diagonal[at] = Vector::load(isa, &before[at * lanes..]);
            if columns.start == strip.start {
                left[at] = Vector::load(isa, &side[at * lanes..]);
            }
            left[at].store(&mut before[at * lanes..]);
        }
        let ys = self.ys[columns.start * x.len() * width..columns.end * x.len() * width]
            .chunks_exact(x.len() * width);
        for ((costs, y), j) in line.chunks_exact_mut(width).zip(ys).zip(columns.clone()) {
            let mut sums = [Vector::splat(isa, -0.0); VECTORS];
            for (&x, y) in x[1..].iter().zip(y[width..].chunks_exact(width)) {
                for at in 0..VECTORS {
                    let difference = Vector::splat(isa, x) - Vector::load(isa, &y[at * lanes..]);
                    sums[at] = difference.mul_add(difference, sums[at]);
                }
            }
            for at in 0..VECTORS {
                let above = Vector::load(isa, &costs[at * lanes..]);
                let difference = Vector::splat(isa, x[0]) - Vector::load(isa, &y[at * lanes..]);
                left[at] = difference
                    .mul_add(difference, above.min(diagonal[at]).min(left[at]) + sums[at]);
                if let Some([least, most]) = bounds {
                    let offset = Vector::splat(isa, j as f64 - i as f64);
                    let is_inside = offset.ge(Vector::load(isa, &least[at * lanes..]))
                        & offset.le(Vector::load(isa, &most[at * lanes..]));
                    left[at] = is_inside.select(left[at], far);
                }
                left[at].store(&mut costs[at * lanes..]);
                diagonal[at] = above;
            }
        }
        for at in 0..VECTORS {
            (if columns.end == strip.end { left[at] } else { far }).store(&mut side[at * lanes..]);
        }
    }
}
