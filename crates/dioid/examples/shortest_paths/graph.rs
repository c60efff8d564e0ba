//! A graph with named nodes, whose weights are whole numbers of one decimal unit.

use anyhow::{Result, ensure};

use crate::decimal::Decimal;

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
    pub fn new(names: Vec<String>, edges: &[Edge<Decimal>]) -> Result<Self> {
        let places = || edges.iter().filter_map(|edge| Some((edge, edge.weight.places()?)));
        let exact = places().map(|(_, (last, _))| last).min().unwrap_or(0);
        let mut unit = exact;
        if let Some((largest, (_, top))) = places().max_by_key(|(_, (_, first))| *first) {
            unit = exact.max(top + 1 - i64::from(max_weight(names.len()).ilog10()));
            for (edge, (last, first)) in places() {
                ensure!(
                    last >= unit || first - unit + 1 >= MIN_DIGITS,
                    "line {}: the weight {} is too small to add to {} on line {}; round the small \
                     weights, or leave out the large ones",
                    edge.line,
                    edge.weight,
                    largest.weight,
                    largest.line
                );
            }
        }
        let counted = |edge: &Edge<Decimal>| {
            edge.with_weight(edge.weight.to_units(unit).expect("the unit suits the largest weight"))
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
    pub fn value(&self, count: i64) -> Decimal {
        Decimal::from_units(count, self.unit)
    }

    /// The step to which the weights were rounded, if they were.
    pub fn rounded_to(&self) -> Option<Decimal> {
        self.rounded.then(|| self.value(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decimal::Mark;

    fn graph(weights: [&str; 2]) -> Result<Graph> {
        let edge = |(weight, line)| Edge {
            from: 0,
            to: 1,
            weight: Decimal::parse(weight, Mark::Point).unwrap(),
            line,
        };
        let edges: Vec<_> = weights.into_iter().zip(1..).map(edge).collect();
        Graph::new(vec!["A".into(), "B".into()], &edges)
    }

    #[test]
    fn weights_are_exact_where_they_fit_and_rounded_openly_where_not() {
        let cases = [
            (["0.1", "-250"], ["0.1", "-250"], None),
            (["1e300", "0"], ["1e300", "0"], None),
            (["0.30000000000000004", "1000"], ["0.3", "1000"], Some("0.0000000000001")),
        ];
        for (written, held, step) in cases {
            let graph = graph(written).unwrap();
            assert_eq!([0, 1].map(|i| graph.value(graph.edges[i].weight).to_string()), held);
            assert_eq!(graph.rounded_to().map(|step| step.to_string()).as_deref(), step);
        }
    }

    #[test]
    fn a_weight_is_never_rounded_away() {
        let message = graph(["1e30", "2"]).unwrap_err().to_string();
        assert!(message.starts_with("line 2: the weight 2 is too small to add to 1e30 on line 1"));
    }
}
