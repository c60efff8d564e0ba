//! A loop that carries a state.

use std::sync::Arc;

use dioid_graph::internal::Scheduler;
use dioid_tensor::{Result, Tensor, Tree, bail};

use crate::driver::{Driver, LoopLeaves, check_successor, common_length};

/// Runs `f` along the first axis of `xs`, carrying a state, and gives the last carry and the stacked
/// outputs.
///
/// It equals this loop, where indexing and stacking act on every leaf:
///
/// ```text
/// carry = init
/// for i in 0..n { (carry, ys[i]) = f(carry, xs[i]) }
/// ```
///
/// `f` may capture tensors, and must be pure. The carry and `y` may be empty trees, such as `()`.
/// With no steps the carry is `init`, and `y` has the shapes that `f` gives on stand-ins. The
/// backward pass keeps the carries and recomputes each step; a carry that nothing uses passes no
/// gradient. A sampled semiring that `f` captures gets `i` folded into its key. [`Scan`] has the options.
///
/// ```
/// use dioid_flow::{Tensor, scan};
///
/// let (total, before) = scan(Tensor::scalar(0i64), &Tensor::arange(4)?, |sum, x| Ok(((&sum + x)?, sum)))?;
/// assert_eq!((total.item::<i64>()?, before.to_vec::<i64>()?), (6, vec![0, 0, 1, 3]));
/// # Ok::<(), dioid_flow::Error>(())
/// ```
///
/// # Errors
/// If `xs` has no leaf, a leaf of rank 0, or first axes that differ; if a carry differs from `init`, or
/// two outputs from each other, in structure, shape or dtype; if a carry's
/// [settings](Tree::same_settings) change; and those of `f`.
pub fn scan<C: Tree + Sync, X: Tree + Sync, Y: Tree>(
    init: C,
    xs: &X,
    f: impl Fn(C, X) -> Result<(C, Y)> + Sync,
) -> Result<(C, Y)> {
    Scan::new().run(init, xs, f)
}

/// A [`scan`] with options.
///
/// ```
/// use dioid_flow::{Scan, Tensor};
///
/// let (last, ()) = Scan::new().length(10).run(Tensor::scalar(1i64), &(), |x, ()| Ok(((x * 2)?, ())))?;
/// assert_eq!(last.item::<i64>()?, 1024);
/// # Ok::<(), dioid_flow::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Scan {
    length: Option<usize>,
    reverse: bool,
    stepwise: bool,
    on_stand_ins: bool,
    scheduler: Option<Arc<dyn Scheduler>>,
}

impl Scan {
    /// The options of [`scan`].
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of steps. It is needed if `xs` has no leaf, and must otherwise agree with `xs`.
    pub fn length(self, length: usize) -> Self {
        Self { length: Some(length), ..self }
    }

    /// Whether to go from the last slice to the first. Each output still has its slice's index.
    pub fn reverse(self, reverse: bool) -> Self {
        Self { reverse, ..self }
    }

    /// Whether to call the body for every step, even if it reads no values. It is far slower.
    pub fn stepwise(self, stepwise: bool) -> Self {
        Self { stepwise, ..self }
    }

    /// Records the body on stand-ins, which saves a step's work if it is known to read no values.
    #[doc(hidden)]
    pub fn on_stand_ins(self) -> Self {
        Self { on_stand_ins: true, ..self }
    }

    /// Keeps only some carries for the backward pass, by a `Schedule` of `dioid-checkpoint`. Unless
    /// that is `DIRECT`, a body that reads values or is stepwise is then an error.
    pub fn schedule(self, schedule: impl Scheduler + 'static) -> Self {
        Self { scheduler: (!schedule.is_direct()).then(|| Arc::new(schedule) as _), ..self }
    }

    /// As [`scan`], with these options.
    ///
    /// # Errors
    /// As [`scan`], and if [`length`](Self::length) is missing or wrong.
    pub fn run<C: Tree + Sync, X: Tree + Sync, Y: Tree>(
        &self,
        init: C,
        xs: &X,
        f: impl Fn(C, X) -> Result<(C, Y)> + Sync,
    ) -> Result<(C, Y)> {
        self.run_trees(init, xs, &(), &|carry, x, ()| f(carry, x))
    }

    /// As [`run`](Self::run), with `args` passed whole to every call. See
    /// [`Map::run_with`](crate::Map::run_with) for how they differ from captured tensors.
    ///
    /// # Errors
    /// As [`run`](Self::run).
    pub fn run_with<C: Tree + Sync, X: Tree + Sync, A: Tree + Sync, Y: Tree>(
        &self,
        init: C,
        xs: &X,
        args: &A,
        f: impl Fn(C, X, A) -> Result<(C, Y)> + Sync,
    ) -> Result<(C, Y)> {
        self.run_trees(init, xs, args, &f)
    }

    /// This is compiled once for each choice of trees, however many bodies there are.
    fn run_trees<C: Tree + Sync, X: Tree + Sync, A: Tree + Sync, Y: Tree>(
        &self,
        init: C,
        xs: &X,
        args: &A,
        f: &(dyn Fn(C, X, A) -> Result<(C, Y)> + Sync),
    ) -> Result<(C, Y)> {
        let driver = self.driver(init.leaves(), xs.named_leaves(), args.leaves())?;
        let (carry, ys) = driver.run(&|step| {
            let (carry, x) = (init.with_leaves(step.carry)?, xs.with_leaves(step.xs)?);
            let (carry, y) = f(carry, x, args.with_leaves(step.args)?)?;
            check_successor("scan", ["init", "the new carry"], &init, &carry)?;
            Ok((carry.leaves(), y))
        })?;
        Ok((init.with_leaves(carry)?, ys))
    }

    fn driver(
        &self,
        carry: Vec<Tensor>,
        xs: Vec<(String, Tensor)>,
        args: Vec<Tensor>,
    ) -> Result<Driver<'_>> {
        let length = match (common_length("scan", &xs)?, self.length) {
            (Some(slices), Some(length)) if slices != length => {
                bail!(Shape, "scan", "length is {length} but xs has {slices} slices")
            }
            (Some(length), _) | (_, Some(length)) => length,
            (None, None) => bail!(Value, "scan", "xs has no leaf, so `length` must be given"),
        };
        Ok(Driver {
            op: "scan",
            length,
            reverse: self.reverse,
            stepwise: self.stepwise,
            on_stand_ins: self.on_stand_ins,
            scheduler: self.scheduler.as_deref(),
            repair: None,
            leaves: LoopLeaves { carry, xs: xs.into_iter().map(|(_, leaf)| leaf).collect(), args },
        })
    }
}
