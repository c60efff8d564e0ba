//! The k best structures of a chain, found lazily (Jiménez and Marzal's recursive enumeration).
//!
//! Only a term's left operand may be a rule's cell. The next best derivation of a cell then needs at
//! most one more derivation of one such operand, so each structure after the first costs one pass
//! down a path. Of equal derivations, that of the earlier term comes first.

use std::collections::HashMap;

use super::chart::Chart;
use super::circuit::{Circuit, Operands, Part};
use super::kernel::MAX;
use super::walk::{exponent_of, first_best};

/// A term of a cell, with the derivation of its left operand that has this rank.
#[derive(Clone, Copy)]
struct Derivation {
    score: f64,
    term: Operands,
    rank: usize,
}

/// The derivations of a cell that are known, best first.
struct Known {
    found: Vec<Derivation>,
    /// For the left operands in `found`, how many of their derivations it has used.
    used: Vec<(usize, usize)>,
    is_complete: bool,
}

pub struct Ranked<'a> {
    chart: &'a Chart<f64, MAX>,
    circuit: &'a Circuit,
    cells: HashMap<usize, Known>,
}

impl<'a> Ranked<'a> {
    pub fn new(chart: &'a Chart<f64, MAX>, circuit: &'a Circuit) -> Self {
        Self { chart, circuit, cells: HashMap::new() }
    }

    /// Adds the parts of the structure of this rank to `parts` and gives its score, if there is one.
    /// Ranks are asked for in order.
    pub fn next(&mut self, rank: usize, parts: &mut Vec<Part>) -> Option<f64> {
        let total = self.circuit.exit.start;
        if rank > 0 {
            self.extend(total);
        }
        let (score, mut here) = (self.derivation(total, rank)?.score, (total, rank));
        while let Some((rule, lane)) = self.circuit.rule_of(here.0) {
            let Derivation { term: (left, right), rank, .. } = self.derivation(here.0, here.1)?;
            let leaves = [rule.factor.map(|factor| factor.at(0, lane)), right];
            parts
                .extend(leaves.into_iter().flatten().filter_map(|leaf| self.circuit.part_of(leaf)));
            here = (left, rank);
        }
        parts.extend(self.circuit.part_of(here.0));
        Some(score)
    }

    /// A derivation that is the best, or has been found.
    fn derivation(&self, cell: usize, rank: usize) -> Option<Derivation> {
        if let Some(known) = self.cells.get(&cell) {
            return known.found.get(rank).copied();
        }
        let (rule, lane) = self.circuit.rule_of(cell).filter(|_| rank == 0)?;
        let term =
            first_best(self.circuit.operands(rule, lane), |term| exponent_of(self.chart, term))?;
        Some(Derivation { score: self.chart.plane(0)[cell], term, rank })
    }

    /// Finds one more derivation of a cell, unless there is none.
    fn extend(&mut self, mut cell: usize) {
        let mut path = Vec::new();
        while let Some(best) = self.derivation(cell, 0) {
            let start =
                || Known { found: vec![best], used: vec![(best.term.0, 1)], is_complete: false };
            let known = self.cells.entry(cell).or_insert_with(start);
            if known.is_complete {
                break;
            }
            path.push(cell);
            let last = known.found[known.found.len() - 1];
            cell = last.term.0;
            if self.derivation(cell, last.rank + 1).is_some() {
                break;
            }
        }
        for cell in path.into_iter().rev() {
            let next = self.best_unused(cell);
            let Some(known) = self.cells.get_mut(&cell) else { continue };
            known.is_complete = next.is_none();
            if let Some(next @ Derivation { term: (left, _), rank, .. }) = next {
                known.found.push(next);
                match known.used.binary_search_by_key(&left, |&(cell, _)| cell) {
                    Ok(at) => known.used[at].1 = rank + 1,
                    Err(at) => known.used.insert(at, (left, rank + 1)),
                }
            }
        }
    }

    fn best_unused(&self, cell: usize) -> Option<Derivation> {
        let (scores, (rule, lane)) = (self.chart.plane(0), self.circuit.rule_of(cell)?);
        let used = &self.cells.get(&cell)?.used;
        let candidates = self.circuit.operands(rule, lane).filter_map(|term @ (left, right)| {
            let (rank, before) = match used.binary_search_by_key(&left, |&(cell, _)| cell) {
                Ok(at) => (used[at].1, self.derivation(left, used[at].1)?.score),
                Err(_) => (0, scores[left]),
            };
            Some(Derivation {
                score: right.map_or(before, |right| before + scores[right]),
                term,
                rank,
            })
        });
        let best = first_best(candidates, |candidate| candidate.score)?;
        let score =
            rule.factor.map_or(best.score, |factor| best.score + scores[factor.at(0, lane)]);
        Some(Derivation { score, ..best })
    }
}
