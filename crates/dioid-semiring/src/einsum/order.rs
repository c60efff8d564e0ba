//! The order of contractions. The operands are the first *nodes*, and each contraction makes the next from two.
//!
//! A few nodes are ordered exactly, by the best split of each subset of them. More are first contracted greedily,
//! by three measures, of which the one with the cheapest whole wins.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// The most nodes that are ordered exactly.
const FEW: usize = 10;
/// A node's candidates are so many of the latest others for each of its labels.
const PARTNERS: usize = 16;
/// Making an element of a result costs as much as so many terms.
const ELEMENT_COST: f64 = 16.0;

/// The cost of a contraction of so many `terms` into so many `elements`.
pub fn cost(terms: f64, elements: f64) -> f64 {
    terms + ELEMENT_COST * elements
}

/// The pairs of nodes to contract, for operands with these labels. None has a label twice, or one that neither
/// another operand nor the `result` has.
pub fn search(operands: &[Vec<usize>], result: &[usize], sizes: &[usize]) -> Vec<[usize; 2]> {
    let orders =
        MEASURES[..if operands.len() > FEW { MEASURES.len() } else { 1 }].iter().map(|&measure| {
            let mut nodes = Nodes::new(operands, result, sizes);
            nodes.contract_greedily(measure);
            nodes.contract_exactly();
            nodes
        });
    orders.min_by(|a, b| a.cost.total_cmp(&b.cost)).map_or(Vec::new(), |nodes| nodes.pairs)
}

/// The sizes of one contraction.
struct Step {
    terms: f64,
    elements: f64,
    /// The elements of the two nodes.
    freed: f64,
}

/// The least is contracted first.
type Measure = fn(&Step) -> f64;

/// The growth in memory, the cost, and the growth for each term. On a chain of matrices, the last is Chin's rule.
const MEASURES: [Measure; 3] = [
    |step| step.elements - step.freed,
    |step| cost(step.terms, step.elements),
    |step| (step.elements - step.freed) / step.terms,
];

/// A network on its way to one node.
struct Nodes<'a> {
    sizes: &'a [usize],
    /// Each node's labels.
    labels: Vec<Vec<usize>>,
    is_live: Vec<bool>,
    /// For each label, the live nodes that have it, and whether the result does.
    holders: Vec<Vec<usize>>,
    is_kept: Vec<bool>,
    pairs: Vec<[usize; 2]>,
    cost: f64,
}

impl<'a> Nodes<'a> {
    fn new(operands: &[Vec<usize>], result: &[usize], sizes: &'a [usize]) -> Self {
        let (mut holders, mut is_kept) = (vec![Vec::new(); sizes.len()], vec![false; sizes.len()]);
        for (node, labels) in operands.iter().enumerate() {
            labels.iter().for_each(|&label| holders[label].push(node));
        }
        result.iter().for_each(|&label| is_kept[label] = true);
        let (labels, is_live) = (operands.to_vec(), vec![true; operands.len()]);
        Self { sizes, labels, is_live, holders, is_kept, pairs: Vec::new(), cost: 0.0 }
    }

    /// An empty axis counts as 1, so that the others still matter.
    fn size(&self, label: usize) -> f64 {
        self.sizes[label].max(1) as f64
    }

    fn elements(&self, node: usize) -> f64 {
        self.labels[node].iter().map(|&label| self.size(label)).product()
    }

    fn live_count(&self) -> usize {
        self.labels.len() - 2 * self.pairs.len()
    }

    /// Each label of two nodes once, and whether it outlives their contraction.
    fn joined(&self, [a, b]: [usize; 2]) -> impl Iterator<Item = (usize, bool)> {
        let (a, b) = (&self.labels[a], &self.labels[b]);
        let is_needed =
            |label: usize, by: usize| self.is_kept[label] || self.holders[label].len() > by;
        let of_a = a
            .iter()
            .map(move |&label| (label, is_needed(label, 1 + usize::from(b.contains(&label)))));
        of_a.chain(b.iter().filter(|label| !a.contains(label)).map(|&label| (label, true)))
    }

    fn step(&self, pair: [usize; 2]) -> Step {
        let mut step = Step {
            terms: 1.0,
            elements: 1.0,
            freed: self.elements(pair[0]) + self.elements(pair[1]),
        };
        for (label, stays) in self.joined(pair) {
            step.terms *= self.size(label);
            step.elements *= if stays { self.size(label) } else { 1.0 };
        }
        step
    }

    /// Contracts two nodes, and gives the new one.
    fn contract(&mut self, pair: [usize; 2]) -> usize {
        let (node, step) = (self.labels.len(), self.step(pair));
        let joined: Vec<_> = self.joined(pair).collect();
        for &(label, stays) in &joined {
            self.holders[label].retain(|holder| !pair.contains(holder));
            self.holders[label].extend(stays.then_some(node));
        }
        self.labels
            .push(joined.into_iter().filter_map(|(label, stays)| stays.then_some(label)).collect());
        pair.into_iter().for_each(|gone| self.is_live[gone] = false);
        self.is_live.push(true);
        self.pairs.push(pair);
        self.cost += cost(step.terms, step.elements);
        node
    }

    /// Contracts until few nodes are left: first those that share a label which is summed, and then the smallest.
    fn contract_greedily(&mut self, measure: Measure) {
        let (mut candidates, mut offered) = (BinaryHeap::new(), 0);
        while self.live_count() > FEW {
            for node in offered..self.labels.len() {
                for &label in self.labels[node].iter().filter(|&&label| !self.is_kept[label]) {
                    let earlier = &self.holders[label]
                        [..self.holders[label].partition_point(|&other| other < node)];
                    let pairs = earlier.iter().rev().take(PARTNERS).map(|&other| [other, node]);
                    candidates
                        .extend(pairs.map(|pair| Reverse((key(measure(&self.step(pair))), pair))));
                }
            }
            offered = self.labels.len();
            let Some(Reverse((_, pair))) = candidates.pop() else { break };
            if pair.iter().all(|&node| self.is_live[node]) {
                self.contract(pair);
            }
        }
        let mut smallest: BinaryHeap<_> =
            self.live().map(|node| Reverse((key(self.elements(node)), node))).collect();
        while smallest.len() > FEW {
            let node = self
                .contract([(); 2].map(|()| smallest.pop().map_or(0, |Reverse((_, node))| node)));
            smallest.push(Reverse((key(self.elements(node)), node)));
        }
    }

    fn live(&self) -> impl Iterator<Item = usize> {
        (0..self.labels.len()).filter(|&node| self.is_live[node])
    }

    fn contract_exactly(&mut self) {
        let live: Vec<_> = self.live().collect();
        // For each label, its size, the set of the nodes that have it, and that set with a further bit if the result does.
        let of_label = |label: usize| {
            let holders = self.holders[label]
                .iter()
                .map(|node| 1 << live.partition_point(|other| other < node));
            let holders = holders.fold(0, |all: usize, one: usize| all | one);
            (holders > 0).then(|| {
                (self.size(label), holders, holders | usize::from(self.is_kept[label]) << FEW)
            })
        };
        let labels: Vec<_> = (0..self.sizes.len()).filter_map(of_label).collect();
        let has =
            |set: usize, holders: usize, needs: usize| holders & set != 0 && needs & !set != 0;
        let size = |sets: [usize; 2]| -> f64 {
            let own = labels
                .iter()
                .filter(|&&(_, holders, needs)| sets.iter().any(|&set| has(set, holders, needs)));
            own.map(|label| label.0).product()
        };
        // For each set, the least cost and the part of it that has its first node.
        let mut best = vec![(0.0, 0); 1 << live.len()];
        for set in (1..best.len()).filter(|set| !set.is_power_of_two()) {
            let (first, elements) = (1 << set.trailing_zeros(), size([set; 2]));
            let others = set ^ first;
            best[set] = (f64::INFINITY, first);
            for rest in std::iter::successors(Some(others), |rest| {
                Some((rest - 1) & others).filter(|&rest| rest > 0)
            }) {
                let below = best[set ^ rest].0 + best[rest].0;
                if below + cost(elements, elements) < best[set].0 {
                    let total = below + cost(size([set ^ rest, rest]), elements);
                    best[set] = if total < best[set].0 { (total, set ^ rest) } else { best[set] };
                }
            }
        }
        self.contract_set(best.len() - 1, &best, &live);
    }

    fn contract_set(&mut self, set: usize, best: &[(f64, usize)], live: &[usize]) -> usize {
        if set.is_power_of_two() {
            return live[set.trailing_zeros() as usize];
        }
        let pair = [best[set].1, set ^ best[set].1].map(|part| self.contract_set(part, best, live));
        self.contract(pair)
    }
}

/// An integer that is ordered as `x` is.
fn key(x: f64) -> i64 {
    let size = x.abs().to_bits() as i64;
    if x < 0.0 { -size } else { size }
}
