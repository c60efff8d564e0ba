//! Non-projective dependency trees. `sentence` sums over them by an `elimination`, and `edmonds` finds the best.

mod edmonds;
mod elimination;
mod pivots;
mod sentence;

use std::sync::Arc;

use dioid_cpu::memory;
use dioid_cpu::parallel::Threads;
use dioid_tensor::{Result, Tensor, bail};

use self::sentence::Sentence;
use crate::backend::structures::{Decoded, Part};
use crate::backend::{BatchAxis, product};
use crate::centring;
use crate::distribution::{Distribution, Sealed};
use crate::heads::{Arcs, Numbering, Trees};
use crate::model::Integers;
use crate::problem::{Best, Problem};
use crate::solver::{Row, Solved, Solver, Sums, Window};
use crate::weight::Weight;

/// A batch of [`Distribution`]s over dependency trees whose arcs may cross.
///
/// Scores, options and indices are those of [`DependencyTree`](crate::DependencyTree). A row takes `O(N³)` time,
/// for each sample too, and `O(N²)` for [`best`](Distribution::best). There is no [`topk`](Distribution::topk).
///
/// The sums come from an elimination that never subtracts. So they are exact where a determinant would cancel,
/// and small marginals keep their digits.
///
/// ```
/// use dioid_struct::{DType, Distribution, SpanningTree, Tensor};
///
/// // "A hearing is scheduled on it", with heads as a CoNLL-U file has them. Two of its arcs cross.
/// let trees = SpanningTree::new(&Tensor::zeros([1, 6, 6], DType::F64)?)?;
/// let gold = trees.heads_from_conllu(&Tensor::from_vec(vec![2i64, 4, 4, 0, 6, 2], [1, 6])?)?;
/// // Six words have 6⁵ trees.
/// assert!((trees.log_prob(&gold)?.item::<f64>()? + 5.0 * 6f64.ln()).abs() < 1e-12);
/// # Ok::<(), dioid_struct::Error>(())
/// ```
#[doc(alias = "NonProjectiveDependencyCRF", alias = "matrix_tree", alias = "chu_liu_edmonds")]
#[derive(Clone, Debug)]
pub struct SpanningTree {
    arcs: Arcs,
}

const OP: &str = "SpanningTree";

impl SpanningTree {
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

    /// As [`DependencyTree::heads_from_conllu`](crate::DependencyTree::heads_from_conllu).
    ///
    /// # Errors
    /// The same.
    pub fn heads_from_conllu(&self, heads: &Tensor) -> Result<Tensor> {
        self.arcs.renumbered(Numbering::Own, heads)
    }

    /// As [`DependencyTree::heads_to_conllu`](crate::DependencyTree::heads_to_conllu).
    ///
    /// ```
    /// # use dioid_struct::{Distribution, SpanningTree, Tensor};
    /// let trees = SpanningTree::new(&Tensor::from_vec(vec![0.0f32, 0.0, 1.0, 1.0], [1, 2, 2])?)?;
    /// assert_eq!(trees.heads_to_conllu(&trees.best()?.indices)?.to_vec::<i64>()?, [2, 0]);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// The same.
    pub fn heads_to_conllu(&self, heads: &Tensor) -> Result<Tensor> {
        self.arcs.renumbered(Numbering::Conllu, heads)
    }
}

impl Distribution for SpanningTree {
    fn topk(&self, k: usize) -> Result<Best> {
        bail!(Unsupported, "topk", "k is {k}, but a SpanningTree has only `best` and `sample`")
    }
}

impl Sealed for SpanningTree {
    fn problem(&self) -> Result<Problem> {
        let (Arcs { scores, lengths, trees }, mut integers) = (&self.arcs, Integers::default());
        let lengths = integers.lengths("lengths", lengths, trees.words);
        let model = Arc::new(Solved { solver: *trees, lengths });
        let terms = product(&[trees.words, trees.words, trees.words / 2 + 16]);
        Problem::new(model, trees.indices(), terms, &[(scores.clone(), BatchAxis::First)], integers)
    }

    fn arguments(&self) -> Vec<(&'static str, Option<&Tensor>)> {
        vec![("arcs", Some(&self.arcs.scores))]
    }
}

impl Solver for Trees {
    fn form(&self) -> String {
        Self::form(*self).to_owned()
    }

    fn window(&self, _: usize, len: usize) -> Window {
        Window { lines: len, len, pitch: self.words }
    }

    /// Each word has one head, and a single root has one dependent.
    fn centre(&self, _: usize, len: usize, arcs: &mut [f64]) -> f64 {
        let into_words: f64 = (0..len).map(|word| centring::centre(&mut arcs[word..], len)).sum();
        if self.multi_root { into_words } else { into_words + centring::centre(arcs, len + 1) }
    }

    fn sum<W: Weight>(
        &self,
        rows: &[Row],
        wants_uses: bool,
        threads: Threads,
    ) -> memory::Result<Vec<Option<Sums>>> {
        let sums = |row| Sentence::<W>::new(row, self.multi_root, threads)?.sums(wants_uses);
        rows.iter().map(sums).collect()
    }

    fn sample<W: Weight>(
        &self,
        rows: &[Row],
        threads: Threads,
    ) -> memory::Result<Vec<Option<Vec<i64>>>> {
        rows.iter()
            .map(|row| Sentence::<W>::new(row, self.multi_root, threads)?.samples())
            .collect()
    }

    fn best(&self, rows: &[Row], _: Threads) -> memory::Result<Vec<Vec<i64>>> {
        rows.iter()
            .map(|row| edmonds::best(&row.inputs[0].values, row.len, self.multi_root))
            .collect()
    }

    fn decode(&self, len: usize, heads: &[i64], visit: &mut dyn FnMut(Part)) -> Decoded {
        Self::decode(*self, &heads[..len], visit)
    }
}
