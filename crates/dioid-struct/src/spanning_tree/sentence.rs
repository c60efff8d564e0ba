//! One row's arcs as weights, and its quantities from their [elimination](super::elimination).
//!
//! In a bounded weight, each word's best arc is scaled to 1, and whatever underflows is lost. Such a loss is below
//! `exp(-660)`, and changes `Z` by at most that times the product of the lines' sums. So the results hold if `Z` is
//! not much smaller than that product, which means that heads drawn independently may well be a tree.

use dioid_cpu::memory::{Result, collected, with_capacity};
use dioid_cpu::parallel::Threads;
use dioid_tensor::internal::uniform_at;

use super::edmonds;
use super::elimination::{Graph, PADDING};
use crate::solver::{Row, Sums, Uses};
use crate::weight::{Weight, sum, zeros};

/// The nats by which `Z` may fall short of that product.
const REACH: f64 = 550.0;
/// An arc that puts a tree so many nats below the best one, besides the logarithm of their number, has a
/// marginal that rounds to 0.
const HOPELESS: f64 = 800.0;

pub struct Sentence<'a, W> {
    row: &'a Row,
    multi_root: bool,
    threads: Threads,
    weights: Vec<W>,
    /// What scaling took from each tree's score.
    shift: f64,
}

/// What the pivots of an elimination come to.
#[derive(Default)]
struct Total {
    logs: [f64; 2],
    /// The arcs from a single root that each tree needs.
    rare: usize,
}

impl Total {
    fn add<W: Weight>(&mut self, pivot: W, is_rare: bool) {
        self.logs.iter_mut().zip(pivot.logs()).for_each(|(sum, log)| *sum += log);
        self.rare += usize::from(is_rare);
    }
}

impl<'a, W: Weight> Sentence<'a, W> {
    pub fn new(row: &'a Row, multi_root: bool, threads: Threads) -> Result<Self> {
        let (n, given) = (row.len, &row.inputs[0]);
        let mut arcs = collected(n * n, given.values.iter().copied())?;
        let shift = match W::IS_BOUNDED {
            true => scale(&mut arcs, n, multi_root)?,
            false => prune(&mut arcs, n, multi_root).map(|()| 0.0)?,
        };
        Ok(Self { row, multi_root, threads, weights: W::of_scores(arcs, &given.costs)?, shift })
    }

    fn graph(&self) -> Result<Graph<W>> {
        Graph::new(&self.weights, self.row.len, !self.multi_root, self.threads)
    }

    /// `log Z` and the mean cost, unless `W` cannot vouch for them.
    fn vouched(&self, Total { logs: [log_z, mean], rare }: Total) -> Option<Sums> {
        let sums = Sums { log_z: log_z + self.shift, mean, uses: Vec::new() };
        let is_feasible = rare <= 1 && log_z > f64::NEG_INFINITY;
        if !W::IS_BOUNDED {
            return Some(if is_feasible { sums } else { Sums::INFEASIBLE });
        }
        let (n, of_line) = (self.row.len, |word| {
            sum(self.weights.iter().copied().skip(word).step_by(self.row.len)).logs()[0]
        });
        // No line sums to more than `n`, which settles most rows.
        let is_near = log_z > n as f64 * (n as f64).ln() - REACH
            || log_z > (0..n).map(of_line).sum::<f64>() - REACH;
        (is_feasible && is_near && (log_z + mean).is_finite()).then_some(sums)
    }

    fn total(&self) -> Result<Option<Sums>> {
        let mut total = Total::default();
        self.graph()?.for_pivots(&mut |pivot, is_rare| total.add(pivot, is_rare))?;
        Ok(self.vouched(total))
    }

    pub fn sums(&self, wants_uses: bool) -> Result<Option<Sums>> {
        if !wants_uses || self.row.weight == 0.0 {
            return self.total();
        }
        let (n, mut total) = (self.row.len, Total::default());
        let mut escapes =
            self.graph()?.into_escapes(&mut |pivot, is_rare| total.add(pivot, is_rare))?;
        let sums = match self.vouched(total) {
            Some(sums) if sums.log_z.is_finite() => sums,
            other => return Ok(other),
        };
        // Each arc's weight times its escape, and the reciprocal of their sum for each word.
        let (pitch, mut scales) = (n + PADDING, zeros::<W>(n)?);
        let (arcs, of_root) = escapes.split_at_mut(n * pitch);
        for (head, (line, weights)) in
            arcs.chunks_mut(pitch).zip(self.weights.chunks(n)).enumerate()
        {
            line[head] = of_root[usize::from(!self.multi_root) * pitch + head];
            for ((arc, &weight), sum) in line.iter_mut().zip(weights).zip(&mut scales) {
                *arc = *arc * weight;
                *sum = *sum + *arc;
            }
        }
        let is_finite = |x: W| x.reals().iter().all(|part| part.is_finite());
        if W::IS_BOUNDED && !scales.iter().all(|&sum| is_finite(sum) && is_finite(sum.recip())) {
            return Ok(None);
        }
        scales.iter_mut().for_each(|sum| *sum = sum.recip());
        let (mut uses, weight) = (Uses::new(&self.row.inputs[0])?, self.row.weight);
        let weighted = move |x: f64| if x == 0.0 { x } else { x * weight };
        for line in arcs.chunks(pitch) {
            uses.extend(
                line.iter()
                    .zip(&scales)
                    .map(move |(&arc, &scale)| (arc * scale).reals().map(weighted)),
            );
        }
        Ok(Some(Sums { uses: vec![uses], ..sums }))
    }

    /// Each draw takes one word's head after another, from its marginals given the earlier ones.
    pub fn samples(&self) -> Result<Option<Vec<i64>>> {
        let (n, is_feasible) = (self.row.len, self.total()?.map(|sums| sums.log_z.is_finite()));
        if is_feasible != Some(true) {
            return Ok(is_feasible.map(|_| Vec::new()));
        }
        let mut all = with_capacity(self.row.keys.len().saturating_mul(n))?;
        let graph = self.graph()?;
        for &key in &self.row.keys {
            let mut heads = vec![0; n];
            let is_whole = graph.draw(&mut |word, escapes| {
                let arcs = graph.line(word).iter().zip(escapes);
                let mut line: Vec<_> = arcs.map(|(&weight, &escape)| weight * escape).collect();
                Ok(W::pick(&line, uniform_at(key, word)).map(|head| {
                    heads[word] = if head < n { head } else { word } as i64;
                    line.fill(W::ZERO);
                    line[head] = W::real(1.0);
                    line
                }))
            })?;
            if !is_whole {
                return Ok((!W::IS_BOUNDED).then(Vec::new));
            }
            all.extend(heads);
        }
        Ok(Some(all))
    }
}

/// Each word's highest score for an arc from another word.
fn highest_of_words(arcs: &[f64], n: usize) -> Result<Vec<f64>> {
    let mut highest = collected(n, std::iter::repeat(f64::NEG_INFINITY))?;
    for (head, line) in arcs.chunks(n).enumerate() {
        let own = highest[head];
        highest
            .iter_mut()
            .zip(line)
            .for_each(|(top, &arc)| *top = if arc > *top { arc } else { *top });
        highest[head] = own;
    }
    Ok(highest)
}

/// Brings each word's best arc to 0, and gives what that takes from every tree. The arcs from a single root are
/// first moved as little as makes them the best of just one word.
fn scale(arcs: &mut [f64], n: usize, multi_root: bool) -> Result<f64> {
    let mut highest = highest_of_words(arcs, n)?;
    let (mut first, mut second) = (f64::NEG_INFINITY, f64::NEG_INFINITY);
    for lead in arcs
        .iter()
        .step_by(n + 1)
        .zip(&highest)
        .map(|(root, top)| root - top)
        .filter(|lead| !lead.is_nan())
    {
        (first, second) = (first.max(lead), second.max(first.min(lead)));
    }
    let moved =
        Some(second.max(0.0).min(first)).filter(|by| !multi_root && by.is_finite()).unwrap_or(0.0);
    for (root, top) in arcs.iter_mut().step_by(n + 1).zip(&mut highest) {
        *root -= moved;
        *top = top.max(*root).max(f64::MIN);
    }
    for line in arcs.chunks_mut(n) {
        line.iter_mut().zip(&highest).for_each(|(arc, top)| *arc -= top);
    }
    Ok(moved + highest.iter().sum::<f64>())
}

/// Forbids the arcs that no likely tree has. A huge mask among them could become a pivot, and swallow the others.
fn prune(arcs: &mut [f64], n: usize, multi_root: bool) -> Result<()> {
    let (heads, mut highest) = (edmonds::best(arcs, n, multi_root)?, highest_of_words(arcs, n)?);
    highest
        .iter_mut()
        .zip(arcs.iter().step_by(n + 1))
        .for_each(|(top, &root)| *top = top.max(root));
    let shortfall = |(word, &head): (usize, &i64)| highest[word] - arcs[head as usize * n + word];
    let reach = heads.iter().enumerate().map(shortfall).sum::<f64>() * 1.001
        + HOPELESS
        + n as f64 * (n as f64).ln();
    for (arc, top) in arcs.iter_mut().zip(highest.iter().cycle()) {
        if heads.is_empty() || top - *arc > reach {
            *arc = f64::NEG_INFINITY;
        }
    }
    Ok(())
}
