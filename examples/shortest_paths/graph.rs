//! A graph with named nodes, whose weights are whole numbers of one decimal unit.

use anyhow::{Result, ensure};
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};

use crate::decimal::show;

/// Memory grows with the square of this, and time with its cube.
pub const MAX_NODES: usize = 4000;

/// A weight is rounded only if it keeps this many significant digits.
const MIN_DIGITS: i64 = 4;

/// An edge between two nodes, and the line of the file that gave it.
#[derive(Clone, Debug)]
pub struct Edge<W> {
    pub from: usize,
    pub to: usize,
    pub weight: W,
    pub line: usize,
}

impl<W> Edge<W> {
    pub fn with_weight<V>(&self, weight: V) -> Edge<V> {
        Edge { from: self.from, to: self.to, weight, line: self.line }
    }
}

/// A directed graph. It may have parallel edges and self-loops.
#[derive(Debug)]
pub struct Graph {
    pub names: Vec<String>,
    /// No weight is larger in size than [`max_weight`].
    pub edges: Vec<Edge<i64>>,
    /// Weights count units of `10^unit`.
    unit: i64,
    /// Whether any weight has digits below the unit.
    rounded: bool,
}

/// The largest weight in a graph of `n` nodes. A path has at most `n` edges, the solver multiplies
/// each by `n + 1`, and dioid's i64 products are fastest below 2⁶⁰.
fn max_weight(n: usize) -> i64 {
    (1 << 60) / (n as i64 + 1).pow(2)
}

impl Graph {
    /// Chooses the largest unit that holds every weight exactly or, where sums of such weights
    /// could overflow, the smallest that is safe.
    pub fn new(names: Vec<String>, edges: &[Edge<BigDecimal>]) -> Result<Self> {
        // A place is the power of ten of a digit.
        let last_place = |edge: &Edge<BigDecimal>| -edge.weight.fractional_digit_count();
        let first_place = |edge: &Edge<BigDecimal>| edge.weight.order_of_magnitude();
        let nonzero = || edges.iter().filter(|edge| !edge.weight.is_zero());
        let exact = nonzero().map(last_place).min().unwrap_or(0);
        let mut unit = exact;
        if let Some(largest) = nonzero().max_by_key(|edge| first_place(edge)) {
            let room = i64::from(max_weight(names.len()).ilog10());
            unit = exact.max(first_place(largest) + 1 - room);
            for edge in nonzero() {
                ensure!(
                    last_place(edge) >= unit || first_place(edge) - unit + 1 >= MIN_DIGITS,
                    "line {}: the weight {} is too small to add to {} on line {}; round the small \
                     weights, or leave out the large ones",
                    edge.line,
                    show(&edge.weight),
                    show(&largest.weight),
                    largest.line
                );
            }
        }
        let counted = |edge: &Edge<BigDecimal>| {
            let rounded = edge.weight.with_scale_round(-unit, RoundingMode::HalfUp);
            let (count, _) = rounded.into_bigint_and_scale();
            edge.with_weight(count.to_i64().expect("the unit suits the largest weight"))
        };
        Ok(Self { names, edges: edges.iter().map(counted).collect(), unit, rounded: unit > exact })
    }

    /// Lets every edge be taken backwards too.
    pub fn add_reverse_edges(&mut self) -> Result<()> {
        for index in 0..self.edges.len() {
            let Edge { from, to, weight, line } = self.edges[index];
            ensure!(
                weight >= 0,
                "line {line}: with --undirected, going back and forth between {:?} and {:?} at {} \
                 is a negative cycle",
                self.names[from],
                self.names[to],
                self.value(weight)
            );
            self.edges.push(Edge { from: to, to: from, weight, line });
        }
        Ok(())
    }

    /// The number that a weight, or a sum of weights, stands for.
    pub fn value(&self, count: i64) -> String {
        show(&BigDecimal::new(count.into(), -self.unit).normalized())
    }

    /// The step to which the weights were rounded, if they were.
    pub fn rounded_to(&self) -> Option<String> {
        self.rounded.then(|| self.value(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decimal::{Mark, parse};

    fn graph(weights: [&str; 2]) -> Result<Graph> {
        let weight = |line: usize| parse(weights[line - 1], Mark::Point).unwrap();
        let edges = [1, 2].map(|line| Edge { from: 0, to: 1, weight: weight(line), line });
        Graph::new(vec!["A".into(), "B".into()], &edges)
    }

    #[test]
    fn weights_are_exact_where_they_fit_and_rounded_openly_where_not() {
        let cases = [
            (["0.1", "-250"], ["0.1", "-250"], None),
            (["1e300", "0"], ["1e300", "0"], None),
            (["0.30000000000000004", "1000"], ["0.3", "1000"], Some("0.0000000000001")),
            (["-7.2525", "1e13"], ["-7.253", "10000000000000"], Some("0.001")),
            (["0", "1e-900"], ["0", "1e-900"], None),
        ];
        for (written, held, step) in cases {
            let graph = graph(written).unwrap();
            assert_eq!([0, 1].map(|i| graph.value(graph.edges[i].weight)), held);
            assert_eq!(graph.rounded_to().as_deref(), step);
        }
    }

    #[test]
    fn a_weight_is_never_rounded_away() {
        let message = graph(["1e30", "2"]).unwrap_err().to_string();
        assert!(message.starts_with("line 2: the weight 2 is too small to add to 1e30 on line 1"));
    }
}
