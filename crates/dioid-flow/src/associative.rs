//! Prefix sums under any associative operation.

use dioid_graph::internal::{TryVec, Unrolled};
use dioid_tensor::internal::{describe, resolve_axis};
use dioid_tensor::{Result, Tensor, Tree, bail};

use crate::driver::check_successor;

const OP: &str = "associative_scan";

/// The running combination of `xs` along the first axis: `ys[0] = xs[0]`, `ys[i] = op(ys[i - 1], xs[i])`.
///
/// `op` must be associative but need not commute, and may capture tensors. It gets two trees whose
/// leaves keep the axis, at some common size, and combines them position by position. It is called
/// about `2 log₂ n` times, on `2n` positions in all. [`AssociativeScan`] has the options.
///
/// ```
/// use dioid_flow::{Tensor, associative_scan};
///
/// let sums = associative_scan(&Tensor::arange(5)?, |left, right| left + right)?;
/// assert_eq!(sums.to_vec::<i64>()?, [0, 1, 3, 6, 10]);
/// # Ok::<(), dioid_flow::Error>(())
/// ```
///
/// # Errors
/// If `xs` has no leaf, a leaf lacks the axis, or their sizes on it differ; if a result is unlike its
/// operands in structure, shape, dtype or [settings](Tree::same_settings); and those of `op`.
pub fn associative_scan<X: Tree>(xs: &X, op: impl Fn(X, X) -> Result<X>) -> Result<X> {
    AssociativeScan::new().run(xs, op)
}

/// An [`associative_scan`] with options.
///
/// ```
/// use dioid_flow::{AssociativeScan, Tensor};
///
/// let xs = Tensor::from_vec(vec![1i64, 2, 10, 20], [2, 2])?;
/// let sums = AssociativeScan::new().axis(-1).reverse(true).run(&xs, |a, b| a + b)?;
/// assert_eq!(sums.to_vec::<i64>()?, [3, 2, 30, 20]);
/// # Ok::<(), dioid_flow::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AssociativeScan {
    axis: isize,
    reverse: bool,
}

impl AssociativeScan {
    /// The options of [`associative_scan`].
    pub fn new() -> Self {
        Self::default()
    }

    /// The axis to run along, which is 0 by default. A negative one counts from the end of the
    /// first leaf.
    pub fn axis(self, axis: isize) -> Self {
        Self { axis, ..self }
    }

    /// Whether to start at the end: `ys[i] = op(ys[i + 1], xs[i])`. The left operand is still the part
    /// that was scanned first.
    pub fn reverse(self, reverse: bool) -> Self {
        Self { reverse, ..self }
    }

    /// As [`associative_scan`], with these options. The result has the shapes and dtypes of `xs`.
    ///
    /// # Errors
    /// As [`associative_scan`].
    pub fn run<X: Tree>(&self, xs: &X, op: impl Fn(X, X) -> Result<X>) -> Result<X> {
        self.run_trees(xs, &op)
    }

    /// This is compiled once for each choice of tree, however many operations there are.
    fn run_trees<X: Tree>(&self, xs: &X, op: &dyn Fn(X, X) -> Result<X>) -> Result<X> {
        let axis = self.checked_axis(&xs.named_leaves())?;
        let mut calls = Unrolled::new(OP);
        let mut combine = |left: Vec<Tensor>, right| {
            calls.step([left, right].concat(), &mut |mut left| {
                let right = xs.with_leaves(left.split_off(left.len() / 2))?;
                let left = xs.with_leaves(left)?;
                let like = left.rebuild(left.to_dyn())?;
                let result = op(left, right)?;
                check_successor(OP, ["an operand", "the result"], &like, &result)?;
                Ok(result.leaves())
            })
        };
        let ys = prefixes(self.in_order(xs.leaves(), axis)?, axis, &mut combine)?;
        xs.with_leaves(self.in_order(ys, axis)?)
    }

    /// The leaves with the end that is scanned first in front, or back again.
    fn in_order(&self, leaves: Vec<Tensor>, axis: isize) -> Result<Vec<Tensor>> {
        if self.reverse { each(&leaves, &|leaf| leaf.flip(axis)) } else { Ok(leaves) }
    }

    fn checked_axis(&self, leaves: &[(String, Tensor)]) -> Result<isize> {
        let Some((first_path, first)) = leaves.first() else {
            bail!(Structure, OP, "xs has no leaf")
        };
        let axis = resolve_axis(OP, self.axis, first.rank()).ok();
        for (path, leaf) in leaves {
            let Some(axis) = axis.filter(|&axis| axis < leaf.rank()) else {
                let (axis, rank) = (axis.map_or(self.axis, |axis| axis as isize), leaf.rank());
                let name = describe("xs", path);
                bail!(Shape, OP, "axis {axis} is out of range for {name}, which has rank {rank}");
            };
            let (size, due) = (leaf.shape()[axis], first.shape()[axis]);
            if size != due {
                let [own, first] = [path, first_path].map(|path| describe("xs", path));
                bail!(Shape, OP, "{own} has size {size} on axis {axis} but {first} has size {due}");
            }
        }
        Ok(axis.unwrap_or_default() as isize)
    }
}

type Combine<'a> = dyn FnMut(Vec<Tensor>, Vec<Tensor>) -> Result<Vec<Tensor>> + 'a;

fn each(leaves: &[Tensor], f: &dyn Fn(&Tensor) -> Result<Tensor>) -> Result<Vec<Tensor>> {
    leaves.iter().map(f).try_vec()
}

/// Ladner and Fischer's scheme: scanning the pairs gives the odd positions, and each even one is
/// one step further.
fn prefixes(xs: Vec<Tensor>, axis: isize, combine: &mut Combine<'_>) -> Result<Vec<Tensor>> {
    let len = xs[0].shape()[axis as usize];
    if len < 2 {
        return Ok(xs);
    }
    let alternate = |start: usize, end: usize| each(&xs, &|x| x.slice_step(axis, start..end, 2));
    let odd = prefixes(combine(alternate(0, len - 1)?, alternate(1, len)?)?, axis, combine)?;
    let pairs = (len - 1) / 2;
    let before = each(&odd, &|odd| odd.slice(axis, ..pairs))?;
    let even =
        if pairs > 0 { combine(before.clone(), alternate(2, len)?)? } else { before.clone() };

    let interleave = |leaf: usize| {
        let mut shape = xs[leaf].shape().to_vec();
        shape[axis as usize] = 2 * pairs;
        let middle = Tensor::stack(&[&before[leaf], &even[leaf]], axis + 1)?.reshape(shape)?;
        Tensor::concat(&[xs[leaf].slice(axis, ..1)?, middle, odd[leaf].slice(axis, pairs..)?], axis)
    };
    (0..xs.len()).map(interleave).try_vec()
}
