//! Projective dependency trees, by Eisner's algorithm.
//!
//! A span starts at node `i` and has `w` more nodes, with the values of `i` in the lanes. `right` and `left`
//! are complete subtrees under a head at one end, and the open ones still lack the dependent's far side.
//!
//! ```text
//! facing[w][i] = Σ_k right[k][i] · left[w - 1 - k][i + k + 1]
//! open_right[w][i] = facing[w][i] · arc(i → i + w)
//! open_left[w][i] = facing[w][i] · arc(i + w → i)
//! right[w][i] = Σ_k open_right[k + 1][i] · right[w - 1 - k][i + k + 1]
//! left[w][i] = Σ_k left[k][i] · open_left[w - k][i + k]
//! ```
//!
//! A root with several dependents is one more node, before the words, that nothing can head.

use std::ops::Range;
use std::sync::Arc;

use dioid_cpu::memory;
use dioid_tensor::{Result, Tensor};

use crate::backend::structures::{Decoded, Fault, Part};
use crate::backend::{BatchAxis, product};
use crate::distribution::{Distribution, Sealed};
use crate::heads::{Arcs, Numbering, Trees};
use crate::hypergraph::{
    ByLength, Choices, Hyperedges, Hypergraph, Leaves, PartRun, Recurrence, run,
};
use crate::model::Integers;
use crate::problem::Problem;

/// A batch of [`Distribution`]s over projective dependency trees.
///
/// There are `B` rows, padded to `N` words. A tree gives each word one head, which is another word or
/// the root. It has no cycle, and no two arcs cross when the root is drawn left of word 0. The indices
/// are the heads, `[B, N]`; a word that depends on the root is its own head. A row takes `O(N³)` time.
///
/// Treebanks number heads in another way, so theirs must be [converted](Self::heads_from_conllu).
/// [`SpanningTree`](crate::SpanningTree) lets arcs cross.
///
/// ```
/// use dioid_struct::{DependencyTree, Distribution, Tensor};
///
/// // The root prefers word 1, which prefers both others.
/// let arcs = Tensor::from_vec(vec![0.0f32, 0.0, 0.0, 1.0, 1.0, 1.0, 0.0, 0.0, 0.0], [1, 3, 3])?;
/// let trees = DependencyTree::new(&arcs)?;
/// let gold = trees.heads_from_conllu(&Tensor::from_vec(vec![2i64, 0, 2], [1, 3])?)?;
/// assert_eq!(gold.to_vec::<i64>()?, [1, 1, 1]);
/// assert!(trees.log_prob(&gold)?.item::<f32>()? > -1.0);
/// assert_eq!(trees.heads_to_conllu(&trees.best()?.indices)?.to_vec::<i64>()?, [2, 0, 2]);
/// # Ok::<(), dioid_struct::Error>(())
/// ```
#[doc(alias = "Eisner", alias = "DependencyCRF")]
#[derive(Clone, Debug)]
pub struct DependencyTree {
    arcs: Arcs,
}

const OP: &str = "DependencyTree";

impl DependencyTree {
    /// The model in which `arcs[b, head, dependent]`, of `[B, N, N]`, scores an arc. The diagonal scores
    /// the arcs from the root, which has exactly one dependent.
    ///
    /// # Errors
    /// If the shape is wrong, or the dtype is not a float.
    pub fn new(arcs: &Tensor) -> Result<Self> {
        Ok(Self { arcs: Arcs::new(OP, arcs)? })
    }

    /// Whether the root may have several dependents.
    #[must_use]
    pub fn multi_root(self, multi_root: bool) -> Self {
        Self { arcs: self.arcs.multi_root(multi_root) }
    }

    /// Sets each row's number of words, as integers `[B]` from 0 to `N`.
    ///
    /// # Errors
    /// If the shape or the dtype is wrong. A length out of range is an error of each quantity.
    pub fn lengths(self, lengths: &Tensor) -> Result<Self> {
        Ok(Self { arcs: self.arcs.lengths(OP, lengths)? })
    }

    /// This model's indices for `heads` in CoNLL-U's numbering, where words count from 1 and the root is 0. They are
    /// `[B, N]` or `[B, k, N]`. Padding becomes -1, and -1 stays.
    ///
    /// # Errors
    /// If the shape or the dtype is wrong, a length or a head is out of range, or a word is its own head.
    pub fn heads_from_conllu(&self, heads: &Tensor) -> Result<Tensor> {
        self.arcs.renumbered(Numbering::Own, heads)
    }

    /// The reverse of [`heads_from_conllu`](Self::heads_from_conllu).
    ///
    /// # Errors
    /// If the shape or the dtype is wrong, or a length or a head is out of range.
    pub fn heads_to_conllu(&self, heads: &Tensor) -> Result<Tensor> {
        self.arcs.renumbered(Numbering::Conllu, heads)
    }
}

impl Distribution for DependencyTree {}

impl Sealed for DependencyTree {
    fn problem(&self) -> Result<Problem> {
        let (Arcs { scores, lengths, trees }, mut integers) =
            (self.arcs.clone(), Integers::default());
        let lengths = integers.lengths("lengths", &lengths, trees.words);
        let row = move |len| ArcRow { len, trees };
        let model = Arc::new(ByLength { lengths, form: trees.form(), row });
        let terms = product(&[trees.words, trees.words, trees.words / 2 + 2]);
        Problem::new(model, trees.indices(), terms, &[(scores, BatchAxis::First)], integers)
    }

    fn arguments(&self) -> Vec<(&'static str, Option<&Tensor>)> {
        vec![("arcs", Some(&self.arcs.scores))]
    }
}

struct ArcRow {
    len: usize,
    trees: Trees,
}

impl Recurrence for ArcRow {
    fn items(&self) -> usize {
        self.len
    }

    fn key(&self) -> Option<Vec<usize>> {
        Some(vec![self.len])
    }

    /// Each word has one head, and a single root has one dependent.
    fn choices(&self, choices: &mut dyn Choices) -> memory::Result<()> {
        let parts = |first, stride| PartRun { first, len: self.len, stride };
        (0..self.len).try_for_each(|word| {
            choices.add_run(1, parts(self.trees.arc(0, word), self.trees.words))
        })?;
        let from_root = parts(self.trees.arc(0, 0), self.trees.words + 1);
        if self.trees.multi_root { Ok(()) } else { choices.add_run(1, from_root) }
    }

    fn build(&self, _: Range<usize>, graph: &mut Hypergraph) -> memory::Result<()> {
        let (words, root) = (self.len, usize::from(self.trees.multi_root));
        if words == 0 {
            return graph.trivial();
        }
        let (nodes, diagonal) = (words + root, self.trees.words as isize + 1);
        let from_root =
            graph.load(Leaves::strided(self.trees.arc(0, 0), words * (1 - root), diagonal))?;
        let ones = graph.add_ones(nodes)?;
        let mut arcs = graph.zeros(0);
        for w in 1..nodes {
            graph.load(Leaves::adjacent(self.trees.arc(w - 1, w - 1), root))?;
            graph.load(Leaves::strided(self.trees.arc(0, w), words - w, diagonal))?;
            graph.zeros(root);
            graph.load(Leaves::strided(self.trees.arc(w, 0), words - w, diagonal))?;
        }

        let (width, pitch) = graph.table(5, nodes);
        let (first, down) = (graph.cells(nodes * pitch), pitch as isize);
        let [facing, open_right, open_left, right, left] =
            [0, 1, 2, 3, 4].map(|table| move |w: usize| first + w * pitch + table * width);
        // Hyperedge `k` joins row `k` after `near` to row `k` before `far`, `k` lanes further on.
        let joined = |near: usize, far: usize, w: usize| {
            [Hyperedges::product(run(near).by(down), run(far).by(1 - down)).times(w)]
        };
        graph.sum(right(0), nodes, &[Hyperedges::of(run(ones))], None)?;
        graph.sum(left(0), nodes, &[Hyperedges::of(run(ones))], None)?;
        for w in 1..nodes {
            let len = nodes - w;
            graph.sum(facing(w), len, &joined(right(0), left(w - 1) + 1, w), None)?;
            for open in [open_right(w), open_left(w)] {
                graph.sum(open, len, &[Hyperedges::product(run(facing(w)), run(arcs))], None)?;
                arcs += len;
            }
            graph.sum(right(w), len, &joined(open_right(1), right(w - 1) + 1, w), None)?;
            graph.sum(left(w), len, &joined(left(0), open_left(w), w), None)?;
        }
        if self.trees.multi_root {
            graph.exit = right(words)..right(words) + 1;
            return Ok(());
        }
        // The root's one dependent heads the complete subtrees to both its sides. Each has a vector of its own,
        // as its left subtree lies in a row of its own.
        let step = graph.padded(1);
        let rooted = graph.cells(words * step);
        for word in 0..words {
            let with_left = Hyperedges::product(run(left(word)), run(from_root + word));
            graph.sum(rooted + word * step, 1, &[with_left], None)?;
        }
        let with_right = run(right(words - 1)).by(1 - down);
        graph.total(&[Hyperedges::product(run(rooted).by(step as isize), with_right).times(words)])
    }

    fn encode(&self, parts: &[Part], heads: &mut [i64]) {
        for arc in parts {
            heads[arc.offset % self.trees.words] = (arc.offset / self.trees.words) as i64;
        }
    }

    fn decode(&self, heads: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded {
        let heads = &heads[..self.len];
        self.trees.decode(heads, visit)?;
        let up = |word: usize| heads[word] as usize;
        let is_root = |word: usize| up(word) == word;
        // The root is at place 0, and each word at the place after its index.
        let ends = |word: usize| {
            let head = if is_root(word) { 0 } else { up(word) + 1 };
            (head.min(word + 1), head.max(word + 1))
        };
        for word in 0..self.len {
            let (start, end) = ends(word);
            let crosses = |(inside, outside)| start < inside && inside < end && end < outside;
            if let Some(other) = (0..self.len).find(|&other| crosses(ends(other))) {
                let text =
                    format!("is {}, an arc that crosses the one to word {other}", heads[word]);
                return Err(Fault::impossible(word, text));
            }
        }
        Ok(())
    }
}
