//! What every model can do.

use std::collections::BTreeMap;

use dioid_tensor::{Key, Result, Tensor, bail};

use crate::backend::{Cost, Quantity};
use crate::problem::{Best, Problem};

/// The part of [`Distribution`] that is outside the compatibility promise.
pub trait Sealed {
    #[doc(hidden)]
    fn problem(&self) -> Result<Problem>;

    /// The same, with main scores that have the shape of the marginals even if they are derived.
    #[doc(hidden)]
    fn problem_with_parts(&self) -> Result<Problem> {
        self.problem()
    }

    /// For each of the problem's scores, the argument that it was made from, if that was given.
    #[doc(hidden)]
    fn arguments(&self) -> Vec<(&'static str, Option<&Tensor>)>;
}

/// A batch of `B` distributions over structures.
///
/// A structure `y` uses some of the scores, its *parts*. Its score `s(y)` is their sum, and its
/// probability is `exp(s(y) - log Z)`. Each model says how a structure is written as *indices*,
/// which go in with any integer dtype and come out as i64.
///
/// - Results hold for scores of any spread, and have the scores' dtype.
/// - Padding may hold anything, and no row affects another. A row of length 0 has one structure, of
///   score 0.
/// - A score of -inf forbids its part. A row with no structure left is *infeasible*, which is no error.
/// - A row whose result is infinite passes no gradient.
///
/// Every method is an error if a length or a target is out of range, or if memory runs out.
///
/// ```
/// use dioid_struct::{DType, DependencyTree, Distribution, Key, Tensor};
///
/// // Three words have 7 trees with one root.
/// let trees = DependencyTree::new(&Tensor::zeros([1, 3, 3], DType::F64)?)?;
/// assert!((trees.log_partition()?.item::<f64>()? - 7f64.ln()).abs() < 1e-12);
/// assert!((trees.entropy()?.item::<f64>()? - 7f64.ln()).abs() < 1e-12);
///
/// let heads = trees.sample(&Key::new(0), 5)?;
/// assert_eq!(heads.shape(), [1, 5, 3]);
/// assert!((trees.log_prob(&heads)?.mean_all()?.item::<f64>()? + 7f64.ln()).abs() < 1e-12);
/// # Ok::<(), dioid_struct::Error>(())
/// ```
pub trait Distribution: Sealed {
    /// `log Z = log Σ exp s(y)`, of shape `[B]`. It is -inf for an infeasible row. Its gradient is
    /// each part's expected number of uses.
    ///
    /// # Errors
    /// If a length or a target is out of range, or memory runs out.
    fn log_partition(&self) -> Result<Tensor> {
        self.problem()?.value("log_partition", Quantity::LogPartition)
    }

    /// `s(y) - log Z`, of shape `[B]` for indices `[B, ..]`, or `[B, k]` for indices `[B, k, ..]`.
    ///
    /// It is -inf if the row is infeasible, or `y` uses a forbidden part or is none of the model's
    /// structures, as a tree with crossing arcs is not.
    ///
    /// # Errors
    /// As [`log_partition`](Self::log_partition), and if the shape or the dtype is wrong, or the
    /// indices are out of range or malformed outside their padding. Those of an infeasible row may
    /// be all -1.
    fn log_prob(&self, indices: &Tensor) -> Result<Tensor> {
        self.problem()?.log_prob(indices)
    }

    /// The probability that a structure uses each of the model's main scores, in their shape. It is 0
    /// in padding and in infeasible rows. Its gradient is each part's covariance with `Σ cotangent · part`.
    ///
    /// ```
    /// # use dioid_struct::{DType, Distribution, LinearChain, Tensor};
    /// let emissions = Tensor::from_vec(vec![1.0f64, 3.0], [1, 1, 2])?.log()?;
    /// let chain = LinearChain::new(&emissions, &Tensor::zeros([2, 2], DType::F64)?)?;
    /// assert!((chain.marginals()?.to_vec::<f64>()?[1] - 0.75).abs() < 1e-12);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`log_partition`](Self::log_partition).
    fn marginals(&self) -> Result<Tensor> {
        self.problem_with_parts()?.marginals("marginals", [0]).map(|[marginals]| marginals)
    }

    /// The expected uses of every score, which is the E-step of EM. They are keyed by the names of the
    /// arguments that were given, and have their shapes, so what rows share has the sum over the rows.
    ///
    /// ```
    /// # use dioid_struct::{DType, Distribution, LinearChain, Tensor};
    /// // Three transitions, each of which is any of the four pairs alike.
    /// let zeros = |shape: &[usize]| Tensor::zeros(shape, DType::F64);
    /// let counts = LinearChain::new(&zeros(&[1, 4, 2])?, &zeros(&[2, 2])?)?.counts()?;
    /// assert!((counts["transitions"].to_vec::<f64>()?[0] - 0.75).abs() < 1e-12);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`log_partition`](Self::log_partition).
    fn counts(&self) -> Result<BTreeMap<String, Tensor>> {
        let arguments = self.arguments().into_iter().enumerate();
        let (inputs, given): (Vec<_>, Vec<_>) =
            arguments.filter_map(|(input, (name, given))| Some((input, (name, given?)))).unzip();
        let named = |((name, given), uses): ((&str, &Tensor), Tensor)| {
            Ok((name.to_owned(), uses.sum_to(given.shape())?.to_dtype(given.dtype())?))
        };
        given.into_iter().zip(self.problem()?.expected_uses(inputs)?).map(named).collect()
    }

    /// The structure of the highest score. A tie gives one whole structure, the same on every run.
    /// The score's gradient counts each part's uses.
    ///
    /// # Errors
    /// As [`log_partition`](Self::log_partition).
    #[doc(alias = "viterbi", alias = "argmax", alias = "forced_align")]
    fn best(&self) -> Result<Best> {
        self.problem()?.best(None)
    }

    /// The `k` best structures of finite score, best first: scores `[B, k]`, with gradients, and indices
    /// `[B, k, ..]`. Spare slots have a score of -inf and indices of -1. It keeps the whole chart of a row,
    /// whatever the schedule.
    ///
    /// ```
    /// # use dioid_struct::{Distribution, LinearChain, Tensor};
    /// let edges = Tensor::from_vec(vec![1.0f32, 4.0, 3.0, 2.0], [1, 1, 2, 2])?;
    /// let top = LinearChain::from_edges(&edges)?.topk(2)?;
    /// assert_eq!(top.score.to_vec::<f32>()?, [4.0, 3.0]);
    /// assert_eq!(top.indices.to_vec::<i64>()?, [[0, 1], [1, 0]].concat());
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`log_partition`](Self::log_partition), and if `k` is 0. Spanning trees and grammars have none.
    fn topk(&self, k: usize) -> Result<Best> {
        if k == 0 {
            bail!(Value, "topk", "k is 0, but must be at least 1");
        }
        self.problem()?.best(Some(k))
    }

    /// 1 on the parts of the structures with these indices `[B, ..]` and 0 elsewhere, in the shape of
    /// the [`marginals`](Self::marginals). Indices that are all -1 have no parts. It has no gradient.
    ///
    /// ```
    /// # use dioid_struct::{DType, Distribution, LinearChain, Tensor};
    /// # let chain = LinearChain::from_edges(&Tensor::zeros([1, 2, 2, 2], DType::F64)?)?;
    /// // `chain` has three steps and two tags, and every path scores 0.
    /// let parts = chain.indicator(&Tensor::from_vec(vec![0i64, 1, 1], [1, 3])?)?;
    /// assert_eq!(parts.to_vec::<f64>()?, [[1.0, 0.0], [0.0, 1.0], [0.0, 1.0]].concat());
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`log_partition`](Self::log_partition), and if the shape or the dtype is wrong, or the
    /// indices are none of the model's structures.
    fn indicator(&self, indices: &Tensor) -> Result<Tensor> {
        self.problem_with_parts()?
            .indicators("indicator", indices, [0])
            .map(|[indicator]| indicator)
    }

    /// `-Σ p(y) log p(y)` in nats, of shape `[B]`, with gradients. It is 0 for an infeasible row.
    ///
    /// # Errors
    /// As [`log_partition`](Self::log_partition).
    fn entropy(&self) -> Result<Tensor> {
        self.problem()?.value("entropy", Quantity::Expected(Cost::Entropy))
    }

    /// `-Σ p(y) log q(y)`, of shape `[B]`, where `p` is this model. It has gradients for both.
    ///
    /// It is 0 where `p` is infeasible, and +inf where `q` forbids a structure that `p` allows.
    ///
    /// ```
    /// # use dioid_struct::{DType, Distribution, Key, LinearChain};
    /// // `q` gives each of the 4 paths the same probability.
    /// let edges = Key::new(0).normal([1, 1, 2, 2], DType::F64)?;
    /// let p = LinearChain::from_edges(&edges)?;
    /// let q = LinearChain::from_edges(&edges.zeros_like())?;
    /// assert!((p.cross_entropy(&q)?.item::<f64>()? - 4f64.ln()).abs() < 1e-12);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`log_partition`](Self::log_partition), and if the two differ in their form, options, sizes, dtype,
    /// lengths, live steps or targets.
    fn cross_entropy(&self, q: &Self) -> Result<Tensor>
    where
        Self: Sized,
    {
        self.problem()?.against(q.problem()?, "cross_entropy", Cost::CrossEntropy)
    }

    /// `Σ p(y) (log p(y) - log q(y))`. Otherwise it is as [`cross_entropy`](Self::cross_entropy).
    ///
    /// ```
    /// # use dioid_struct::{DType, Distribution, LinearChain, Tensor};
    /// // `p` allows half of the paths that `q` does.
    /// let q = LinearChain::from_edges(&Tensor::zeros([1, 2, 2, 2], DType::F64)?)?;
    /// let p = q.clone().start(&Tensor::from_vec(vec![0.0, f64::NEG_INFINITY], [2])?)?;
    /// assert!((p.kl(&q)?.item::<f64>()? - 2f64.ln()).abs() < 1e-12);
    /// # Ok::<(), dioid_struct::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`cross_entropy`](Self::cross_entropy).
    fn kl(&self, q: &Self) -> Result<Tensor>
    where
        Self: Sized,
    {
        self.problem()?.against(q.problem()?, "kl", Cost::Kl)
    }

    /// The indices of `count` independent, exact draws for each row, as `[B, count, ..]`. Those of an
    /// infeasible row are all -1.
    ///
    /// A draw depends on the key, its row's scores and its place in the result alone.
    ///
    /// # Errors
    /// As [`log_partition`](Self::log_partition), and if `key` is a batch of keys.
    fn sample(&self, key: &Key, count: usize) -> Result<Tensor> {
        self.problem()?.sample(key, count)
    }
}
