//! Projective dependency trees, by Eisner's algorithm.

use std::ops::Range;

use dioid_cpu::memory;
use dioid_tensor::op::Input;
use dioid_tensor::{Result, Tensor};

use crate::arguments::{check_argument, check_scores, checked_lengths, read_rows};
use crate::distribution::{Distribution, Sealed};
use crate::engine::{
    Batch, Choices, Circuit, Decoded, Fault, Indices, Leaves, Model, Part, Parts, Problem, Row,
    Terms, product, run,
};

/// A batch of [`Distribution`]s over projective dependency trees.
///
/// There are `B` rows, padded to `N` words. A tree gives each word one head, which is another word or
/// the root. It has no cycle, and no two arcs cross when the root is drawn left of word 0. The indices
/// are the heads, `[B, N]`; a word that depends on the root is its own head. A row takes `O(N³)` time.
///
/// ```
/// use dioid_struct::{DependencyTree, Distribution, Tensor};
///
/// // The root prefers word 1, which prefers both others.
/// let arcs = Tensor::from_vec(vec![0.0f32, 0.0, 0.0, 1.0, 1.0, 1.0, 0.0, 0.0, 0.0], [1, 3, 3])?;
/// assert_eq!(DependencyTree::new(&arcs)?.best()?.indices.to_vec::<i64>()?, [1, 1, 1]);
/// # Ok::<(), dioid_struct::Error>(())
/// ```
#[doc(alias = "Eisner", alias = "DependencyCRF")]
#[derive(Clone, Debug)]
pub struct DependencyTree {
    size: Size,
    arcs: Tensor,
    lengths: Option<Tensor>,
}

const OP: &str = "DependencyTree";

impl DependencyTree {
    /// The model in which `arcs[b, head, dependent]`, of `[B, N, N]`, scores an arc. The diagonal scores
    /// the arcs from the root, which has exactly one dependent.
    ///
    /// ```
    /// # use dioid_struct::{DependencyTree, Distribution, Tensor};
    /// // The arc from word 1 to word 0 scores 2.
    /// let arcs = Tensor::from_vec(vec![0.0f32, 0.0, 2.0, 0.0], [1, 2, 2])?;
    /// assert_eq!(DependencyTree::new(&arcs)?.best()?.indices.to_vec::<i64>()?, [1, 1]);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape is wrong, or the dtype is not a float.
    pub fn new(arcs: &Tensor) -> Result<Self> {
        let [rows, words, _] = check_scores(OP, "arcs", arcs, "[B, N, N]")?;
        check_argument(OP, "arcs", arcs, "[B, N, N]", &[rows, words, words], arcs.dtype())?;
        Ok(Self { size: Size { words, multi_root: false }, arcs: arcs.clone(), lengths: None })
    }

    /// Whether the root may have several dependents.
    ///
    /// ```
    /// # use dioid_struct::{DependencyTree, Distribution, Tensor};
    /// // Both words prefer the root.
    /// let arcs = Tensor::from_vec(vec![1.0f32, 0.0, 0.0, 1.0], [1, 2, 2])?;
    /// let trees = DependencyTree::new(&arcs)?.multi_root(true);
    /// assert_eq!(trees.best()?.indices.to_vec::<i64>()?, [0, 1]);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    #[must_use]
    pub fn multi_root(self, multi_root: bool) -> Self {
        Self { size: Size { multi_root, ..self.size }, ..self }
    }

    /// Sets each row's number of words, as integers `[B]` from 0 to `N`.
    ///
    /// ```
    /// # use dioid_struct::{DType, DependencyTree, Distribution, Tensor};
    /// let trees = DependencyTree::new(&Tensor::zeros([1, 3, 3], DType::F32)?)?;
    /// let trees = trees.lengths(&Tensor::full([1], 1i64)?)?;
    /// assert_eq!(trees.best()?.indices.to_vec::<i64>()?, [0, -1, -1]);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shape or the dtype is wrong. A length out of range is an error of each quantity.
    pub fn lengths(self, lengths: &Tensor) -> Result<Self> {
        Ok(Self { lengths: checked_lengths(OP, "lengths", lengths, self.arcs.shape()[0])?, ..self })
    }
}

impl Distribution for DependencyTree {}

impl Sealed for DependencyTree {
    fn problem(&self) -> Result<Problem> {
        Problem::new(self.size, &[(&self.arcs, Batch::First)], [self.lengths.as_ref(), None, None])
    }
}

#[derive(Clone, Copy, Debug)]
struct Size {
    words: usize,
    multi_root: bool,
}

impl Size {
    fn arc(&self, head: usize, dependent: usize) -> Part {
        Part::new(0, head * self.words + dependent)
    }
}

impl Model for Size {
    fn rows(&self, count: usize, [lengths, ..]: [Option<Input<'_>>; 3]) -> Result<Vec<Row>> {
        read_rows(lengths, count, self.words)
    }

    fn indices(&self) -> Indices {
        Indices { name: "heads", layout: "N", shape: vec![self.words] }
    }

    fn terms(&self) -> usize {
        product(&[self.words, self.words, self.words / 2 + 2])
    }

    fn choices(&self, row: &Row, visit: &mut Choices<'_>) -> memory::Result<()> {
        let parts = |first, stride| [Parts { first, len: row.len, stride }];
        (0..row.len).try_for_each(|word| visit(1, &parts(self.arc(0, word), self.words)))?;
        if self.multi_root { Ok(()) } else { visit(1, &parts(self.arc(0, 0), self.words + 1)) }
    }

    /// With lanes for a span's first node `i`, and `w` more nodes after it. `right` and `left` are
    /// whole subtrees under a head at one end; the open ones still lack the dependent's far side.
    ///
    /// ```text
    /// facing[w][i] = Σ_k right[k][i] · left[w - 1 - k][i + k + 1]
    /// open_right[w][i] = facing[w][i] · arc(i → i + w)
    /// open_left[w][i] = facing[w][i] · arc(i + w → i)
    /// right[w][i] = Σ_k open_right[k + 1][i] · right[w - 1 - k][i + k + 1]
    /// left[w][i] = Σ_k left[k][i] · open_left[w - k][i + k]
    /// ```
    ///
    /// A root with several dependents is one more node, before the words, that nothing can head.
    fn circuit(&self, row: &Row, _: Range<usize>, circuit: &mut Circuit) -> memory::Result<()> {
        let (words, root) = (row.len, usize::from(self.multi_root));
        if words == 0 {
            return circuit.trivial();
        }
        let (nodes, diagonal) = (words + root, self.words as isize + 1);
        let from_root =
            circuit.load(Leaves::strided(self.arc(0, 0), words * (1 - root), diagonal))?;
        let ones = circuit.zeros(nodes);
        circuit.set_ones(ones..ones + nodes)?;
        let mut arcs = circuit.zeros(0);
        for w in 1..nodes {
            circuit.load(Leaves::adjacent(self.arc(w - 1, w - 1), root))?;
            circuit.load(Leaves::strided(self.arc(0, w), words - w, diagonal))?;
            circuit.zeros(root);
            circuit.load(Leaves::strided(self.arc(w, 0), words - w, diagonal))?;
        }

        let (width, pitch) = circuit.table(5, nodes);
        let (first, down) = (circuit.nodes(nodes * pitch), pitch as isize);
        let [facing, open_right, open_left, right, left] =
            [0, 1, 2, 3, 4].map(|table| move |w: usize| first + w * pitch + table * width);
        // Term `k` joins row `k` after `near` to row `k` before `far`, `k` lanes further on.
        let joined = |near: usize, far: usize, w: usize| {
            [Terms::product(run(near).by(down), run(far).by(1 - down)).times(w)]
        };
        circuit.sum(right(0), nodes, &[Terms::of(run(ones))], None)?;
        circuit.sum(left(0), nodes, &[Terms::of(run(ones))], None)?;
        for w in 1..nodes {
            let len = nodes - w;
            circuit.sum(facing(w), len, &joined(right(0), left(w - 1) + 1, w), None)?;
            for open in [open_right(w), open_left(w)] {
                circuit.sum(open, len, &[Terms::product(run(facing(w)), run(arcs))], None)?;
                arcs += len;
            }
            circuit.sum(right(w), len, &joined(open_right(1), right(w - 1) + 1, w), None)?;
            circuit.sum(left(w), len, &joined(left(0), open_left(w), w), None)?;
        }
        if self.multi_root {
            circuit.exit = right(words)..right(words) + 1;
            return Ok(());
        }
        let step = circuit.padded(1);
        let rooted = circuit.nodes(words * step);
        for word in 0..words {
            circuit.sum(
                rooted + word * step,
                1,
                &[Terms::product(run(left(word)), run(from_root + word))],
                None,
            )?;
        }
        circuit.total(&[Terms::product(
            run(rooted).by(step as isize),
            run(right(words - 1)).by(1 - down),
        )
        .times(words)])
    }

    fn encode(&self, parts: &[Part], heads: &mut [i64]) {
        parts
            .iter()
            .for_each(|arc| heads[arc.offset % self.words] = (arc.offset / self.words) as i64);
    }

    fn decode(&self, row: &Row, heads: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded {
        let heads = &heads[..row.len];
        for (word, &head) in heads.iter().enumerate() {
            visit(self.arc(Fault::unless_below(word, head, "the length", row.len)?, word));
        }
        let up = |word: usize| heads[word] as usize;
        if let Some(word) = (0..row.len).find(|&word| {
            let top = (0..row.len).fold(word, |word, _| up(word));
            up(top) != top
        }) {
            return Err(Fault::malformed(
                word,
                format!("is {}, which leads to a cycle and not to the root", heads[word]),
            ));
        }
        if let Some(word) = (0..row.len).filter(|&word| !self.multi_root && up(word) == word).nth(1)
        {
            return Err(Fault::impossible(
                word,
                format!("is {word}, but the root has another dependent"),
            ));
        }
        // The root is at place 0, and each word at the place after its index.
        let ends = |word: usize| {
            if up(word) == word {
                (0, word + 1)
            } else {
                (word.min(up(word)) + 1, word.max(up(word)) + 1)
            }
        };
        for word in 0..row.len {
            let (start, end) = ends(word);
            let crosses = |(inside, outside)| start < inside && inside < end && end < outside;
            if let Some(other) = (0..row.len).find(|&other| crosses(ends(other))) {
                return Err(Fault::impossible(
                    word,
                    format!("is {}, an arc that crosses the one to word {other}", heads[word]),
                ));
            }
        }
        Ok(())
    }
}
