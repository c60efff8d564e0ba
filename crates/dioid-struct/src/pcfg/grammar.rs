//! A grammar's solver: which scores a row has, and which of them a tree uses.

use dioid_cpu::memory::{Result, with_capacity};
use dioid_cpu::parallel::Threads;

use super::floor::Floor;
use super::inside::Chart;
use crate::backend::structures::{Decoded, Fault, Part};
use crate::solver::{Row, Solver, Sums, Window};
use crate::weight::{Tropical, Weight};
use crate::{centring, nodes};

/// The inputs of scores.
pub const TERMINALS: usize = 0;
pub const RULES: usize = 1;
pub const ROOTS: usize = 2;
/// Zeros for each span and inner symbol, which are there to have marginals.
pub const SPANS: usize = 3;

/// Two values of `log Z` are the same if they differ by less than this share of their size, or of 100.
const ROUNDING: f64 = 1e-14;

#[derive(Clone, Copy, Debug)]
pub struct Grammar {
    /// `N`, `K` and `P`.
    pub words: usize,
    pub inner: usize,
    pub leaves: usize,
    pub has_spans: bool,
}

impl Grammar {
    pub fn symbols(self) -> usize {
        self.inner + self.leaves
    }

    /// The rows' chart, and the sums of those that it can vouch for.
    fn vouched<W: Weight>(
        self,
        rows: &[Row],
        threads: Threads,
    ) -> Result<(Chart<'_, W>, Vec<Option<Sums>>)> {
        let chart = Chart::<W>::new(self, rows, Floor::dropping(), threads)?;
        let raised =
            chart.floor.is_met().then(|| Chart::<f64>::new(self, rows, Floor::raising(), threads));
        let raised = raised.transpose()?;
        let sums = (0..rows.len()).map(|row| {
            let [log_z, mean] = chart.scaled_total(row);
            let above = raised.as_ref().map_or(log_z, |raised| raised.scaled_total(row)[0]);
            if above == f64::NEG_INFINITY {
                return Some(Sums::INFEASIBLE);
            }
            let holds = log_z.is_finite()
                && mean.is_finite()
                && above - log_z <= ROUNDING * log_z.abs().max(100.0);
            (holds || !W::IS_BOUNDED).then(|| Sums {
                log_z: log_z + chart.shifts[row],
                mean,
                uses: Vec::new(),
            })
        });
        let sums = sums.collect();
        Ok((chart, sums))
    }
}

impl Solver for Grammar {
    const STACKED_BY: Option<usize> = Some(RULES);

    fn form(&self) -> String {
        format!("{} inner symbols", self.inner)
    }

    fn window(&self, input: usize, len: usize) -> Window {
        match input {
            TERMINALS => Window::first(len * self.leaves),
            RULES => Window::first(self.inner * self.symbols().pow(2)),
            ROOTS => Window::first(self.inner),
            _ => Window { lines: len, len: len * self.inner, pitch: self.words * self.inner },
        }
    }

    /// A tree has one symbol for each word, one root, and one rule fewer than it has words.
    fn centre(&self, input: usize, _: usize, scores: &mut [f64]) -> f64 {
        match input {
            TERMINALS => scores.chunks_mut(self.leaves).map(|word| centring::centre(word, 1)).sum(),
            RULES | ROOTS => centring::centre(scores, 1),
            _ => 0.0,
        }
    }

    fn uses(&self, input: usize, len: usize) -> usize {
        if input == RULES { len - 1 } else { 1 }
    }

    fn sum<W: Weight>(
        &self,
        rows: &[Row],
        wants_uses: bool,
        threads: Threads,
    ) -> Result<Vec<Option<Sums>>> {
        let (chart, mut sums) = self.vouched::<W>(rows, threads)?;
        let counts = |(row, sums): (&Row, &Option<Sums>)| {
            row.weight != 0.0 && sums.as_ref().is_some_and(|sums| sums.log_z.is_finite())
        };
        let counted: Vec<_> = rows.iter().zip(&sums).map(counts).collect();
        if wants_uses && counted.contains(&true) {
            for (row, uses) in chart.outside(&counted)? {
                sums[row].as_mut().expect("a row that counts has sums").uses = uses;
            }
        }
        Ok(sums)
    }

    fn sample<W: Weight>(&self, rows: &[Row], threads: Threads) -> Result<Vec<Option<Vec<i64>>>> {
        let (chart, sums) = self.vouched::<W>(rows, threads)?;
        let trees = |(row, sums): (usize, Option<Sums>)| {
            sums.map(|_| trees(&chart, row, &rows[row].keys)).transpose()
        };
        sums.into_iter().enumerate().map(trees).collect()
    }

    fn best(&self, rows: &[Row], threads: Threads) -> Result<Vec<Vec<i64>>> {
        let chart = Chart::<Tropical>::new(*self, rows, Floor::dropping(), threads)?;
        (0..rows.len()).map(|row| trees(&chart, row, &[0])).collect()
    }

    fn decode(&self, len: usize, indices: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded {
        let (Self { words, inner, leaves, .. }, symbols) = (*self, self.symbols());
        let nodes = nodes::decode(indices, len, ("K + P", symbols))?;
        for &(at, node @ [first, last, symbol]) in &nodes {
            if len == 1 || (first == last) == (symbol < inner) {
                let text = format!(
                    "is {node:?}, but the root and all nodes over several words, and no others, have symbols below K = {inner}"
                );
                return Err(Fault::impossible(at, text));
            }
        }
        visit(Part::new(ROOTS, nodes[0].1[2]));
        for (place, &(_, [first, last, symbol])) in nodes.iter().enumerate() {
            if first == last {
                visit(Part::new(TERMINALS, first * leaves + symbol - inner));
                continue;
            }
            // The left subtree follows its parent, and has two nodes for each of its words but one.
            let [_, middle, left] = nodes[place + 1].1;
            let [_, _, right] = nodes[place + 2 * (middle - first + 1)].1;
            visit(Part::new(RULES, (symbol * symbols + left) * symbols + right));
            if self.has_spans {
                visit(Part::new(SPANS, (first * words + last) * inner + symbol));
            }
        }
        Ok(())
    }
}

/// The nodes of a tree for each key, or none if the row has no tree.
fn trees<W: Weight>(chart: &Chart<'_, W>, row: usize, keys: &[i64]) -> Result<Vec<i64>> {
    let mut nodes = with_capacity(keys.len().saturating_mul(6 * chart.rows[row].len))?;
    for &key in keys {
        if !chart.trace(row, key, &mut nodes)? {
            return Ok(Vec::new());
        }
    }
    Ok(nodes)
}
