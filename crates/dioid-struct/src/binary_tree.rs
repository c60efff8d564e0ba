//! Tree CRFs over spans, by CKY.

use std::cmp::Reverse;
use std::ops::Range;

use dioid_cpu::memory;
use dioid_tensor::op::Input;
use dioid_tensor::{Result, Tensor};

use crate::arguments::{check_argument, check_not_empty, check_scores, checked_lengths, read_rows};
use crate::distribution::{Distribution, Sealed};
use crate::engine::{
    Batch, Choices, Circuit, Decoded, Fault, Indices, Leaves, Model, Part, Parts, Problem, Row,
    Terms, product, run,
};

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
    size: Size,
    spans: Tensor,
    lengths: Option<Tensor>,
}

const OP: &str = "BinaryTree";

impl BinaryTree {
    /// The model in which `spans[b, i, j, l]`, of `[B, N, N, L]`, scores the node over words `i` to `j`
    /// inclusive with label `l`. Entries with `i > j` are padding.
    ///
    /// ```
    /// # use dioid_struct::{BinaryTree, DType, Distribution, Tensor};
    /// // Four words have 5 binary trees.
    /// let trees = BinaryTree::new(&Tensor::zeros([1, 4, 4, 1], DType::F64)?)?;
    /// assert!((trees.log_partition()?.item::<f64>()? - 5f64.ln()).abs() < 1e-12);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape is wrong, `L` is 0, or the dtype is not a float.
    pub fn new(spans: &Tensor) -> Result<Self> {
        let [rows, words, _, labels] = check_scores(OP, "spans", spans, "[B, N, N, L]")?;
        check_argument(
            OP,
            "spans",
            spans,
            "[B, N, N, L]",
            &[rows, words, words, labels],
            spans.dtype(),
        )?;
        check_not_empty(OP, "spans", spans, "L", labels)?;
        Ok(Self { size: Size { words, labels }, spans: spans.clone(), lengths: None })
    }

    /// Sets each row's number of words, as integers `[B]` from 0 to `N`.
    ///
    /// ```
    /// # use dioid_struct::{BinaryTree, DType, Distribution, Tensor};
    /// // Each of the `2n - 1` nodes scores 1.
    /// let trees = BinaryTree::new(&Tensor::ones([2, 4, 4, 1], DType::F32)?)?;
    /// let trees = trees.lengths(&Tensor::from_vec(vec![4i64, 2], [2])?)?;
    /// assert_eq!(trees.best()?.score.to_vec::<f32>()?, [7.0, 3.0]);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape or the dtype is wrong. A length out of range is an error of each quantity.
    pub fn lengths(self, lengths: &Tensor) -> Result<Self> {
        Ok(Self {
            lengths: checked_lengths(OP, "lengths", lengths, self.spans.shape()[0])?,
            ..self
        })
    }
}

impl Distribution for BinaryTree {}

impl Sealed for BinaryTree {
    fn problem(&self) -> Result<Problem> {
        Problem::new(self.size, &[(&self.spans, Batch::First)], [self.lengths.as_ref(), None, None])
    }
}

#[derive(Clone, Copy, Debug)]
struct Size {
    words: usize,
    labels: usize,
}

impl Size {
    fn node(&self, first: usize, last: usize, label: usize) -> Part {
        Part::new(0, (first * self.words + last) * self.labels + label)
    }
}

impl Model for Size {
    fn rows(&self, count: usize, [lengths, ..]: [Option<Input<'_>>; 3]) -> Result<Vec<Row>> {
        read_rows(lengths, count, self.words)
    }

    fn indices(&self) -> Indices {
        Indices {
            name: "nodes",
            layout: "2N - 1, 3",
            shape: vec![self.words.saturating_mul(2).saturating_sub(1), 3],
        }
    }

    fn terms(&self) -> usize {
        product(&[self.words, self.words, (self.words / 3).saturating_add(self.labels)]) / 2
    }

    /// A tree has each leaf, the root, and two inner nodes fewer than it has words.
    fn choices(&self, row: &Row, visit: &mut Choices<'_>) -> memory::Result<()> {
        let words = row.len;
        let spans = |first, lasts: Range<usize>| {
            Parts::adjacent(self.node(first, lasts.start, 0), lasts.len() * self.labels)
        };
        (0..words).try_for_each(|word| visit(1, &[spans(word, word..word + 1)]))?;
        if words < 2 {
            return Ok(());
        }
        visit(1, &[spans(0, words - 1..words)])?;
        let inner = |first| spans(first, first + 1..words - usize::from(first == 0));
        visit(words - 2, &(0..words - 1).map(inner).collect::<Vec<_>>())
    }

    /// With lanes for the first word `i`, and `w` more words after it:
    ///
    /// ```text
    /// label[w][i] = Σ_l spans[i, i + w, l]
    /// tree[w][i] = label[w][i] · Σ_k tree[k][i] · tree[w - 1 - k][i + k + 1]
    /// ```
    fn circuit(&self, row: &Row, _: Range<usize>, circuit: &mut Circuit) -> memory::Result<()> {
        let (words, labels) = (row.len, self.labels);
        if words == 0 {
            return circuit.trivial();
        }
        let (mut spans, diagonal) = (circuit.zeros(0), ((self.words + 1) * labels) as isize);
        for w in 0..words {
            for label in 0..labels {
                circuit.load(Leaves::strided(self.node(0, w, label), words - w, diagonal))?;
            }
        }
        let (width, pitch) = circuit.table(2, words);
        let first = circuit.nodes(words * pitch);
        let (label, tree) = (|w: usize| first + w * pitch, |w: usize| first + w * pitch + width);
        for w in 0..words {
            let any_label = Terms::of(run(spans).by((words - w) as isize)).times(labels);
            spans += labels * (words - w);
            if w == 0 {
                circuit.sum(tree(0), words, &[any_label], None)?;
                continue;
            }
            circuit.sum(label(w), words - w, &[any_label], None)?;
            let children = Terms::product(
                run(tree(0)).by(pitch as isize),
                run(tree(w - 1) + 1).by(1 - pitch as isize),
            );
            circuit.sum(tree(w), words - w, &[children.times(w)], Some(run(label(w))))?;
        }
        circuit.exit = tree(words - 1)..tree(words - 1) + 1;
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

    fn decode(&self, row: &Row, indices: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded {
        let (words, nodes) =
            (row.len as i64, &indices.as_chunks().0[..(2 * row.len).saturating_sub(1)]);
        for (at, node @ &[first, last, label]) in nodes.iter().enumerate() {
            if first < 0
                || !(first..words).contains(&last)
                || !(0..self.labels as i64).contains(&label)
            {
                let text = format!(
                    "is {node:?}, but must be a span of the {words} words with a label below L = {}",
                    self.labels
                );
                return Err(Fault::malformed(at, text));
            }
            visit(self.node(first as usize, last as usize, label as usize));
        }
        // No two spans are equal or cross. So many of those are a binary tree.
        let mut order: Vec<_> = (0..nodes.len()).collect();
        order.sort_by_key(|&at| (nodes[at][0], Reverse(nodes[at][1])));
        let mut open: Vec<[i64; 3]> = Vec::new();
        for at in order {
            let node @ [first, last, _] = nodes[at];
            open.truncate(open.partition_point(|outer| outer[1] >= first));
            if let Some(outer) =
                open.last().filter(|outer| outer[1] < last || outer[..2] == node[..2])
            {
                return Err(Fault::malformed(
                    at,
                    format!("is {node:?}, which cannot be in one tree with {outer:?}"),
                ));
            }
            open.push(node);
        }
        Ok(())
    }
}
