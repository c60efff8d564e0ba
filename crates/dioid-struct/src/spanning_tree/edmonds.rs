//! The best tree, by Chu, Liu and Edmonds' contractions, in the `O(N²)` form for dense graphs that Tarjan gave.
//!
//! A *node* is a word, or a cycle of earlier nodes. It takes its best head from outside itself. If that closes
//! a cycle, the cycle is a new node, whose score for a head is the most that a member gains by taking it.
//!
//! For a single root, a node takes the root only if no word can head it. That is what a huge penalty on the
//! root's arcs would do, and it gives the best of the trees that have the fewest of them.

use std::ops::Range;

use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch, collected, with_capacity};
use dioid_cpu::simd::{self, Isa, Level, Vector};
use dioid_cpu::transpose::transpose;

const FORBIDDEN: f64 = f64::NEG_INFINITY;

/// The heads of the best tree for `arcs [n, n]`, or none if it has no finite score.
pub fn best(arcs: &[f64], n: usize, multi_root: bool) -> Result<Vec<i64>> {
    let level = Level::current();
    let mut scores = Scratch::matrix(2 * n, n + 1)?;
    transpose(level, MatRef::new(arcs, n, n), MatMut::strided(&mut scores, n, n, n + 1));
    for (word, line) in scores.chunks_mut(n + 1).take(n).enumerate() {
        line[n] = std::mem::replace(&mut line[word], FORBIDDEN);
    }
    let node = |_| Node { head: None, members: 0..0, is_member: false };
    let (nodes, tops) = (collected(2 * n, (0..n).map(node))?, collected(n, 0..n)?);
    let mut search = Search { n, multi_root, scores, nodes, members: with_capacity(2 * n)?, tops };
    let is_feasible = dispatch!(level, |isa| search.contract(isa));
    Ok(if is_feasible { search.expand() } else { Vec::new() })
}

struct Node {
    /// The word that it has taken as its head, or `n` for the root.
    head: Option<usize>,
    /// Its own, among all members.
    members: Range<usize>,
    is_member: bool,
}

struct Search {
    n: usize,
    multi_root: bool,
    /// For each node, the score of each word as its head and then that of the root. Once a node is a member of a
    /// cycle, they are less that of the head that it took.
    scores: Scratch<f64>,
    nodes: Vec<Node>,
    /// The members of one cycle after another.
    members: Vec<usize>,
    /// The outermost node of each word.
    tops: Vec<usize>,
}

impl Search {
    /// Gives every node a head, and tells whether all could have one.
    #[inline(always)]
    fn contract<S: Isa>(&mut self, isa: S) -> bool {
        let (n, mut path, mut roots) = (self.n, Vec::new(), 0);
        for word in 0..n {
            // The path follows best heads, until it meets the root, an earlier path or itself.
            path.clear();
            let mut node = self.tops[word];
            while self.nodes[node].head.is_none() {
                path.push(node);
                let Some(head) = self.best_head(isa, node) else { return false };
                self.nodes[node].head = Some(head);
                if head == n {
                    roots += 1;
                    break;
                }
                node = self.tops[head];
                if let Some(start) = path.iter().rposition(|&passed| passed == node) {
                    node = self.merge(isa, &path[start..]);
                    path.truncate(start);
                }
            }
        }
        self.multi_root || roots == 1
    }

    /// The first of a node's best heads, if it has any.
    #[inline(always)]
    fn best_head<S: Isa>(&self, isa: S, node: usize) -> Option<usize> {
        let (n, mut highest) = (self.n, Vector::splat(isa, FORBIDDEN));
        let (words, root) = self.scores[node * (n + 1)..].split_at(n);
        for scores in words.chunks(isa.lanes::<f64>()) {
            highest = highest.max(Vector::load_or(isa, scores, FORBIDDEN));
        }
        let highest = highest.reduce_max();
        if root[0] > highest && (self.multi_root || highest == FORBIDDEN) {
            return Some(n);
        }
        words.iter().position(|&score| score == highest).filter(|_| highest > FORBIDDEN)
    }

    /// Adds the node for a cycle, and gives it.
    #[inline(always)]
    fn merge<S: Isa>(&mut self, isa: S, members: &[usize]) -> usize {
        let (n, cycle) = (self.n, self.nodes.len());
        let (earlier, own) = self.scores.split_at_mut(cycle * (n + 1));
        let own = &mut own[..=n];
        own.fill(FORBIDDEN);
        for &member in members {
            let (scores, node) = (&mut earlier[member * (n + 1)..][..=n], &mut self.nodes[member]);
            let taken = scores[node.head.expect("a member has a head")];
            scores.iter_mut().for_each(|score| *score -= taken);
            simd::update(
                isa,
                [&*scores],
                own,
                #[inline(always)]
                |best: Vector<f64, S>, [gain]| best.max(gain),
            );
            node.is_member = true;
        }
        for (top, score) in self.tops.iter_mut().zip(own) {
            if self.nodes[*top].is_member {
                (*top, *score) = (cycle, FORBIDDEN);
            }
        }
        let first = self.members.len();
        self.members.extend(members);
        self.nodes.push(Node { head: None, members: first..self.members.len(), is_member: false });
        cycle
    }

    /// Hands each cycle's head to the first member that gains most by it, outermost cycles first.
    fn expand(mut self) -> Vec<i64> {
        let n = self.n;
        for cycle in (n..self.nodes.len()).rev() {
            let head = self.nodes[cycle].head.expect("every node has a head");
            let gain = |member: usize| self.scores[member * (n + 1) + head];
            let members = self.members[self.nodes[cycle].members.clone()].iter().copied();
            let entered = members
                .reduce(|best, member| if gain(member) > gain(best) { member } else { best });
            self.nodes[entered.expect("a cycle has members")].head = Some(head);
        }
        let own = |(word, node): (usize, &Node)| {
            node.head.filter(|&head| head < n).unwrap_or(word) as i64
        };
        self.nodes[..n].iter().enumerate().map(own).collect()
    }
}
