//! A function of each slice.

use dioid_tensor::{Result, Tensor, Tree, bail};

use crate::driver::{Driver, LoopLeaves, common_length};

/// Applies `f` to each slice of `xs` along the first axis, and stacks the results.
///
/// It equals this loop, where indexing and stacking act on every leaf:
///
/// ```text
/// ys = stack([f(xs[i]) for i in 0..n])
/// ```
///
/// `f` may capture tensors. It must not rely on the order or the number of its calls. The backward
/// pass recomputes each slice, so nothing that `f` computes is kept. [`Map`] has the options.
///
/// ```
/// use dioid_flow::{Tensor, map};
///
/// let xs = Tensor::from_vec(vec![3.0f32, 4.0, 6.0, 8.0], [2, 2])?;
/// let norms = map(&xs, |x| x.square()?.sum_all()?.sqrt())?;
/// assert_eq!(norms.to_vec::<f32>()?, [5.0, 10.0]);
/// # Ok::<(), dioid_flow::Error>(())
/// ```
///
/// # Errors
/// If `xs` has no leaf, a leaf of rank 0, no slices, or first axes that differ; if two calls differ in
/// structure, shape or dtype; and those of `f`.
pub fn map<X: Tree + Sync, Y: Tree>(xs: &X, f: impl Fn(X) -> Result<Y> + Sync) -> Result<Y> {
    Map::new().run(xs, f)
}

/// A [`map`] with options.
///
/// ```
/// # use dioid_flow::{Map, Tensor};
/// let ys = Map::new().stepwise(true).run(&Tensor::arange(3)?, |x| x * 2)?;
/// assert_eq!(ys.to_vec::<i64>()?, [0, 2, 4]);
/// # Ok::<(), dioid_flow::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Map {
    stepwise: bool,
}

impl Map {
    /// The options of [`map`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to call the body for every slice, even if it reads no values. It is far slower, and
    /// whatever the body computes from captured tensors alone is kept once for each slice.
    pub fn stepwise(self, stepwise: bool) -> Self {
        Self { stepwise }
    }

    /// As [`map`], with these options.
    ///
    /// # Errors
    /// As [`map`].
    pub fn run<X: Tree + Sync, Y: Tree>(
        &self,
        xs: &X,
        f: impl Fn(X) -> Result<Y> + Sync,
    ) -> Result<Y> {
        self.run_trees(xs, &(), &|x, ()| f(x))
    }

    /// As [`map`], with `args` passed whole to every call.
    ///
    /// What the body computes from captured tensors alone is an ordinary result, which the backward
    /// pass may keep. What it computes from `args` is not kept.
    ///
    /// ```
    /// use dioid_flow::{Map, Tensor};
    ///
    /// let (xs, scale) = (Tensor::arange(3)?, Tensor::scalar(10i64));
    /// let ys = Map::new().run_with(&xs, &scale, |x, scale| x * scale)?;
    /// assert_eq!(ys.to_vec::<i64>()?, [0, 10, 20]);
    /// # Ok::<(), dioid_flow::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`map`].
    pub fn run_with<X: Tree + Sync, A: Tree + Sync, Y: Tree>(
        &self,
        xs: &X,
        args: &A,
        f: impl Fn(X, A) -> Result<Y> + Sync,
    ) -> Result<Y> {
        self.run_trees(xs, args, &f)
    }

    /// This is compiled once for each choice of trees, however many bodies there are.
    fn run_trees<X: Tree + Sync, A: Tree + Sync, Y: Tree>(
        &self,
        xs: &X,
        args: &A,
        f: &(dyn Fn(X, A) -> Result<Y> + Sync),
    ) -> Result<Y> {
        let (_, ys) = self.driver(xs.named_leaves(), args.leaves())?.run(&|step| {
            Ok((Vec::new(), f(xs.with_leaves(step.xs)?, args.with_leaves(step.args)?)?))
        })?;
        Ok(ys)
    }

    fn driver(&self, xs: Vec<(String, Tensor)>, args: Vec<Tensor>) -> Result<Driver<'_>> {
        let length = match common_length("map", &xs)? {
            None => bail!(Structure, "map", "xs has no leaf, so the number of slices is unknown"),
            Some(0) => bail!(Shape, "map", "xs has 0 slices; `scan` allows that"),
            Some(length) => length,
        };
        let xs = xs.into_iter().map(|(_, leaf)| leaf).collect();
        let leaves = LoopLeaves { carry: Vec::new(), xs, args };
        Ok(Driver { op: "map", length, stepwise: self.stepwise, leaves, ..Driver::default() })
    }
}
