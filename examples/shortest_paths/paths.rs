//! All shortest paths, from one min-plus closure and one min-plus product.
//!
//! The closure of the edges' matrix holds the distances. A route's first step is the `k` that wins
//! in `min_k edge[i, k] + distance[k, j]`, which is a product's argmax.
//!
//! Following such steps could circle for ever on a cycle of weight 0. So an edge of weight `w` costs
//! `w·(n + 1) + 1`: a path's cost is a number in base `n + 1`, whose last digit counts its edges.
//! Of the shortest paths, one with the fewest edges then wins, and each step leaves one edge fewer.

use std::iter;

use anyhow::{Result, anyhow};
use dioid::semiring::{Semiring, closure, matmul_argmax};
use dioid::{Device, Tensor};

use crate::graph::Graph;

/// The zero of min-plus on i64.
const NO_PATH: i64 = i64::MAX;

/// The shortest paths between all pairs of a graph's nodes.
#[derive(Debug)]
pub struct Paths {
    n: usize,
    /// `[from, to]`: the cost of the best path.
    costs: Vec<i64>,
    /// `[from, to]`: the node after `from` on that path.
    next: Vec<i64>,
}

impl Paths {
    /// Fails if the graph has a negative cycle.
    pub fn new(graph: &Graph, device: &Device) -> Result<Self> {
        let n = graph.names.len();
        let mut edges = vec![NO_PATH; n * n];
        for edge in &graph.edges {
            let cheapest = &mut edges[edge.from * n + edge.to];
            *cheapest = (edge.weight * base(n) + 1).min(*cheapest);
        }
        let edges = Tensor::from_vec(edges, [n, n])?.to_device(device)?;

        let costs = closure(&edges, &Semiring::MIN_PLUS).map_err(|error| named(error, graph))?;
        let next = matmul_argmax(&edges, &costs, &Semiring::MIN_PLUS)?.indices;
        Ok(Self { n, costs: costs.into_vec()?, next: next.into_vec()? })
    }

    /// The weight of the shortest path, if there is a path.
    pub fn distance(&self, from: usize, to: usize) -> Option<i64> {
        let cost = self.costs[from * self.n + to];
        (cost != NO_PATH).then(|| cost.div_euclid(base(self.n)))
    }

    /// The nodes of the shortest path, with both ends. There are none if there is no path.
    pub fn route(&self, from: usize, to: usize) -> impl Iterator<Item = usize> {
        iter::successors(self.distance(from, to).map(|_| from), move |&node| {
            (node != to).then(|| self.next[node * self.n + to] as usize)
        })
    }
}

/// One more than the edges of the longest simple cycle, so that a negative cycle costs less than 0.
fn base(n: usize) -> i64 {
    n as i64 + 1
}

/// The closure's error gives a node on a negative cycle by its index. This one gives its name.
fn named(error: dioid::Error, graph: &Graph) -> anyhow::Error {
    let Some(name) = error.index().and_then(|index| graph.names.get(index)) else {
        return error.into();
    };
    let caveat = graph.rounded_to().map(|step| format!(" (with weights rounded to {step})"));
    anyhow!(
        "{name:?} lies on a negative cycle{}, so routes through it get shorter without end",
        caveat.unwrap_or_default()
    )
}

#[cfg(test)]
mod tests {
    use dioid::{DType, Key};

    use super::*;
    use crate::graph::Edge;

    type Matrix = Vec<Vec<Option<i64>>>;

    fn graph(n: usize, edges: impl IntoIterator<Item = (usize, usize, i64)>) -> Graph {
        let edge =
            |(from, to, w)| Edge { from, to, weight: bigdecimal::BigDecimal::from(w), line: 1 };
        let edges: Vec<_> = edges.into_iter().map(edge).collect();
        Graph::new((0..n).map(|node| format!("n{node}")).collect(), &edges).unwrap()
    }

    /// Each weight is a slack of `least` or more, plus the rise between its nodes' heights. Rises
    /// cancel around a cycle, so with `least = 0` many edges are negative but no cycle is.
    fn random_graph(seed: u64, n: usize, least: i64) -> Graph {
        let draws = Key::new(seed).uniform([10 * n], DType::F64).unwrap();
        let mut draws = draws.into_vec::<f64>().unwrap().into_iter();
        let mut below = |limit: usize| (draws.next().unwrap() * limit as f64) as usize;
        let heights: Vec<_> = (0..n).map(|_| below(4) as i64).collect();
        let edge = |_| {
            let (from, to) = (below(n), below(n));
            (from, to, least + below(3) as i64 + heights[to] - heights[from])
        };
        graph(n, (0..n * (1 + seed as usize % 3)).map(edge))
    }

    fn lower(slot: &mut Option<i64>, value: i64) {
        *slot = Some(slot.map_or(value, |old| old.min(value)));
    }

    fn cheapest_edges(graph: &Graph) -> Matrix {
        let mut matrix = vec![vec![None; graph.names.len()]; graph.names.len()];
        graph.edges.iter().for_each(|edge| lower(&mut matrix[edge.from][edge.to], edge.weight));
        matrix
    }

    fn floyd_warshall(mut best: Matrix) -> Matrix {
        let n = best.len();
        (0..n).for_each(|i| lower(&mut best[i][i], 0));
        for k in 0..n {
            for (i, j) in (0..n * n).map(|pair| (pair / n, pair % n)) {
                if let (Some(first), Some(second)) = (best[i][k], best[k][j]) {
                    lower(&mut best[i][j], first + second);
                }
            }
        }
        best
    }

    #[test]
    fn distances_match_floyd_warshall_and_routes_are_simple_paths_of_that_length() {
        for (seed, n) in (0..120).zip([1, 2, 3, 5, 8, 17, 33, 70].into_iter().cycle()) {
            let graph = random_graph(seed, n, 0);
            let (paths, edges) =
                (Paths::new(&graph, &Device::CPU).unwrap(), cheapest_edges(&graph));
            let expected = floyd_warshall(edges.clone());
            for (from, to) in (0..n * n).map(|pair| (pair / n, pair % n)) {
                assert_eq!(paths.distance(from, to), expected[from][to], "seed {seed}");
                let route: Vec<_> = paths.route(from, to).take(n + 1).collect();
                if expected[from][to].is_none() {
                    assert!(route.is_empty(), "seed {seed}");
                    continue;
                }
                let length: Option<i64> = route.windows(2).map(|hop| edges[hop[0]][hop[1]]).sum();
                assert_eq!(length, expected[from][to], "seed {seed}");
                assert_eq!((route.first(), route.last()), (Some(&from), Some(&to)), "seed {seed}");
                assert!((1..route.len()).all(|i| !route[..i].contains(&route[i])), "seed {seed}");
            }
        }
    }

    #[test]
    fn negative_cycles_are_found_exactly_when_floyd_warshall_finds_them() {
        let mut refused = 0;
        for seed in 0..120 {
            let graph = random_graph(seed, 6, -1);
            let best = floyd_warshall(cheapest_edges(&graph));
            let has_cycle = (0..6).any(|node| best[node][node] < Some(0));
            assert_eq!(Paths::new(&graph, &Device::CPU).is_err(), has_cycle, "seed {seed}");
            refused += usize::from(has_cycle);
        }
        assert!((10..110).contains(&refused), "{refused}");
    }

    #[test]
    fn the_named_node_is_on_the_cycle() {
        let message = |graph| Paths::new(&graph, &Device::CPU).unwrap_err().to_string();
        let beside_others = graph(3, [(0, 1, 5), (1, 1, -1), (1, 2, 5), (2, 1, 5)]);
        assert!(message(beside_others).starts_with("\"n1\" lies on a negative cycle"));
        let barely_negative = graph(3, [(0, 1, 0), (1, 2, 0), (2, 0, -1)]);
        assert!(message(barely_negative).contains("negative cycle"));
    }

    #[test]
    fn the_largest_weights_do_not_overflow() {
        for weight in [i64::MAX, -i64::MAX] {
            let graph = graph(32, (0..31).map(|node| (node, node + 1, weight)));
            let distance = Paths::new(&graph, &Device::CPU).unwrap().distance(0, 31);
            assert_eq!(distance, Some(31 * graph.edges[0].weight));
        }
    }
}
