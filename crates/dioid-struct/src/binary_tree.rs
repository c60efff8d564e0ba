//! Tree CRFs over spans, by CKY.
//!
//! For the span that starts at word `i` and has `w` more words, with the values of `i` in the lanes:
//!
//! ```text
//! label[w][i] = Σ_l spans[i, i + w, l]
//! tree[w][i]  = label[w][i] · Σ_k tree[k][i] · tree[w - 1 - k][i + k + 1]
//! ```

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use dioid_cpu::memory;
use dioid_tensor::{Result, Tensor};

use crate::arguments::Named;
use crate::backend::structures::{Decoded, Part};
use crate::backend::{BatchAxis, product};
use crate::distribution::{Distribution, Sealed};
use crate::hypergraph::{
    ByLength, Choices, Hyperedges, Hypergraph, Leaves, PartRun, Recurrence, run,
};
use crate::model::Integers;
use crate::nodes;
use crate::problem::Problem;

/// A batch of [`Distribution`]s over labelled binary trees: a tree CRF, which CKY solves.
///
/// There are `B` rows, padded to `N` words. Each of a tree's `2n - 1` nodes, leaves and root too, has
/// one of `L` labels. The indices are `[B, max(2N - 1, 0), 3]`: the nodes, each as
/// `[first, last, label]` with `last` inclusive, and then padding. Results list a node before its left
/// and then its right subtree; arguments may have any order. A row takes `O(N³ + N²·L)` time.
///
/// ```
/// use dioid_struct::{BinaryTree, Distribution, Tensor};
///
/// // Three words and one label. The node over words 1 and 2 scores 1.
/// let spans = Tensor::from_vec(vec![0.0f32, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0], [1, 3, 3, 1])?;
/// let nodes = BinaryTree::new(&spans)?.best()?.indices.to_vec::<i64>()?;
/// assert_eq!(nodes, [[0, 2, 0], [0, 0, 0], [1, 2, 0], [1, 1, 0], [2, 2, 0]].concat());
/// # Ok::<(), dioid_struct::Error>(())
/// ```
#[doc(alias = "CKY", alias = "TreeCRF")]
#[derive(Clone, Debug)]
pub struct BinaryTree {
    /// A row without padding.
    full: SpanRow,
    spans: Tensor,
    lengths: Option<Tensor>,
}

const OP: &str = "BinaryTree";

impl BinaryTree {
    /// The model in which `spans[b, i, j, l]`, of `[B, N, N, L]`, scores the node over words `i` to `j`
    /// inclusive with label `l`. Entries with `i > j` are padding.
    ///
    /// # Errors
    /// If the shape is wrong, `L` is 0, or the dtype is not a float.
    pub fn new(spans: &Tensor) -> Result<Self> {
        let (argument, layout) = (Named::new(OP, "spans", spans), "[B, N, N, L]");
        let [rows, words, _, labels] = argument.sizes(layout)?;
        argument.check_shape(layout, &[rows, words, words, labels])?;
        argument.check_not_empty("L", labels)?;
        let full = SpanRow { len: words, words, labels };
        Ok(Self { full, spans: spans.clone(), lengths: None })
    }

    /// Sets each row's number of words, as integers `[B]` from 0 to `N`.
    ///
    /// # Errors
    /// If the shape or the dtype is wrong. A length out of range is an error of each quantity.
    pub fn lengths(self, lengths: &Tensor) -> Result<Self> {
        let lengths = Named::new(OP, "lengths", lengths).lengths(self.spans.shape()[0])?;
        Ok(Self { lengths: Some(lengths), ..self })
    }
}

impl Distribution for BinaryTree {}

impl Sealed for BinaryTree {
    fn problem(&self) -> Result<Problem> {
        let (full, mut integers) = (self.full, Integers::default());
        let lengths = integers.lengths("lengths", &self.lengths, full.len);
        let model =
            Arc::new(ByLength { lengths, form: "spans", row: move |len| SpanRow { len, ..full } });
        let SpanRow { words, labels, .. } = full;
        let indices = nodes::indices(words);
        let terms = product(&[words, words, (words / 3).saturating_add(labels)]) / 2;
        Problem::new(model, indices, terms, &[(self.spans.clone(), BatchAxis::First)], integers)
    }

    fn arguments(&self) -> Vec<(&'static str, Option<&Tensor>)> {
        vec![("spans", Some(&self.spans))]
    }
}

#[derive(Clone, Copy, Debug)]
struct SpanRow {
    /// The row's words, and the `N` that they are padded to.
    len: usize,
    words: usize,
    labels: usize,
}

impl SpanRow {
    fn node(&self, first: usize, last: usize, label: usize) -> Part {
        Part::new(0, (first * self.words + last) * self.labels + label)
    }
}

impl Recurrence for SpanRow {
    fn items(&self) -> usize {
        self.len
    }

    fn key(&self) -> Option<Vec<usize>> {
        Some(vec![self.len])
    }

    /// A tree has each leaf, the root, and two inner nodes fewer than it has words.
    fn choices(&self, choices: &mut dyn Choices) -> memory::Result<()> {
        let words = self.len;
        let spans = |first, lasts: Range<usize>| {
            PartRun::adjacent(self.node(first, lasts.start, 0), lasts.len() * self.labels)
        };
        (0..words).try_for_each(|word| choices.add_run(1, spans(word, word..word + 1)))?;
        if words < 2 {
            return Ok(());
        }
        choices.add_run(1, spans(0, words - 1..words))?;
        let inner = |first| spans(first, first + 1..words - usize::from(first == 0));
        choices.add(words - 2, &mut (0..words - 1).map(inner))
    }

    fn build(&self, _: Range<usize>, graph: &mut Hypergraph) -> memory::Result<()> {
        let (words, labels) = (self.len, self.labels);
        if words == 0 {
            return graph.trivial();
        }
        let (mut spans, diagonal) = (graph.zeros(0), ((self.words + 1) * labels) as isize);
        for w in 0..words {
            for label in 0..labels {
                graph.load(Leaves::strided(self.node(0, w, label), words - w, diagonal))?;
            }
        }
        let (width, pitch) = graph.table(2, words);
        let first = graph.cells(words * pitch);
        let (label, tree) = (|w: usize| first + w * pitch, |w: usize| first + w * pitch + width);
        for w in 0..words {
            let any_label = Hyperedges::of(run(spans).by((words - w) as isize)).times(labels);
            spans += labels * (words - w);
            if w == 0 {
                graph.sum(tree(0), words, &[any_label], None)?;
                continue;
            }
            graph.sum(label(w), words - w, &[any_label], None)?;
            let left = run(tree(0)).by(pitch as isize);
            let right = run(tree(w - 1) + 1).by(1 - pitch as isize);
            let splits = Hyperedges::product(left, right).times(w);
            graph.sum(tree(w), words - w, &[splits], Some(run(label(w))))?;
        }
        graph.exit = tree(words - 1)..tree(words - 1) + 1;
        Ok(())
    }

    fn encode(&self, parts: &[Part], indices: &mut [i64]) {
        let nodes = &mut indices.as_chunks_mut().0[..parts.len()];
        for (node, part) in nodes.iter_mut().zip(parts) {
            let (span, label) = (part.offset / self.labels, part.offset % self.labels);
            *node = [span / self.words, span % self.words, label].map(|index| index as i64);
        }
        nodes.sort_unstable_by_key(|&[first, last, _]| (first, Reverse(last)));
    }

    fn decode(&self, indices: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded {
        for (_, [first, last, label]) in nodes::decode(indices, self.len, ("L", self.labels))? {
            visit(self.node(first, last, label));
        }
        Ok(())
    }
}
