//! Tracing a function, and running what was traced.

use std::fmt;

use dioid_tensor::internal::{KeyContext, Record, Recorder, check_distinct_keys};
use dioid_tensor::{Result, Tensor, Tree, bail};

use crate::pullback::pull;
use crate::records::{mark, record};
use crate::{Graph, keys};

/// Calls `f` on `inputs`, and keeps the operations that it applies to them.
///
/// The inputs may be real or [stand-ins](Tensor::stand_in), on which nothing is computed. Any other
/// tensor that `f` uses becomes a constant, and still gets its gradient if it is tracked.
///
/// ```
/// # use dioid_graph::{DType, Tensor, trace};
/// let f = trace(&Tensor::stand_in([], DType::F32)?, |x| x.square()? + 1.0)?;
/// assert_eq!(f.run(&Tensor::scalar(3.0f32))?.item::<f32>()?, 10.0);
/// # Ok::<(), dioid_graph::Error>(())
/// ```
///
/// # Errors
/// Those of `f`; and if it reads a value that depends on the inputs, since the graph would then hold
/// for those inputs alone.
pub fn trace<X: Tree, Y: Tree>(
    inputs: &X,
    f: impl FnOnce(X) -> Result<Y>,
) -> Result<Function<X, Y>> {
    let recorder = Recorder::default();
    let outputs = f(inputs.map_leaves(|leaf| recorder.stand_for("trace", leaf, leaf))?)?;
    let (record, _) = recorder.finish("trace", &outputs.leaves())?;
    if record.read_values {
        bail!(
            NoData,
            "trace",
            "the function read a value that depends on its inputs, so no one graph stands for it"
        );
    }
    Ok(Function { record, inputs: stand_ins(inputs)?, outputs: stand_ins(&outputs)? })
}

/// The gradients of all of `forward`'s arguments, from those and a cotangent for each result.
fn vjp_record(forward: &Record, inputs: &[Tensor]) -> Result<Record> {
    let count = forward.arguments.len();
    check_keys("vjp", forward, &inputs[..count], &Vec::from_iter(0..count))?;
    record(inputs, |inputs| {
        let (arguments, cotangents) = inputs.split_at(count);
        let seeded = Vec::from_iter(0..cotangents.len());
        pull(forward, arguments, &Vec::from_iter(0..count), &seeded, cotangents, &|_| None)
    })
}

/// Refuses two draws with one key, in the backward pass from all results to the `wanted` arguments.
pub fn check_keys(op: &str, forward: &Record, inputs: &[Tensor], wanted: &[usize]) -> Result<()> {
    let (mut is_wanted, seeded) = (vec![false; inputs.len()], vec![true; forward.results.len()]);
    mark(&mut is_wanted, wanted);
    let cx = KeyContext { inputs, wanted: &is_wanted, seeded: &seeded };
    check_distinct_keys(op, &keys::of_record(forward, &cx)?)
}

pub fn stand_ins<T: Tree>(tree: &T) -> Result<T> {
    tree.map_leaves(|leaf| Ok(leaf.to_stand_in()))
}

/// A function from the tree `X` to the tree `Y`, at fixed shapes and dtypes. [`trace`] makes one.
///
/// ```
/// # use dioid_graph::{DType, Tensor, trace};
/// let f = trace(&Tensor::stand_in([3], DType::I64)?, |x| x * 2)?;
/// assert_eq!(f.run(&Tensor::arange(3)?)?.to_vec::<i64>()?, [0, 2, 4]);
/// # Ok::<(), dioid_graph::Error>(())
/// ```
#[derive(Clone)]
pub struct Function<X, Y> {
    pub(crate) record: Record,
    pub(crate) inputs: X,
    pub(crate) outputs: Y,
}

impl<X: Tree, Y: Tree> Function<X, Y> {
    /// Stand-ins for the inputs, with the traced shapes and dtypes.
    pub fn inputs(&self) -> &X {
        &self.inputs
    }

    /// Stand-ins for the outputs, with the shapes and dtypes that [`run`](Self::run) gives.
    pub fn outputs(&self) -> &Y {
        &self.outputs
    }

    /// The tensors other than its inputs that it reads, and so keeps alive.
    ///
    /// ```
    /// # use dioid_graph::{Tensor, trace};
    /// let steps = Tensor::arange(3)?;
    /// let shifted = trace(&Tensor::scalar(1i64), |x| x + &steps)?;
    /// assert_eq!(shifted.constants().map(Tensor::len).sum::<usize>(), 3);
    /// # Ok::<(), dioid_graph::Error>(())
    /// ```
    pub fn constants(&self) -> impl Iterator<Item = &Tensor> {
        self.record.captures.iter().map(|(_, constant)| constant)
    }

    /// The operations, to list or to print.
    pub fn graph(&self) -> Graph {
        Graph::new(&self.record)
    }

    /// The function's value at `inputs`. Gradients pass through it as through the function itself.
    ///
    /// # Errors
    /// If `inputs` differ from the traced ones in structure, shape, dtype or settings, such as a
    /// layer's activation, or an operation fails.
    pub fn run(&self, inputs: &X) -> Result<Y> {
        self.check_inputs("run", inputs)?;
        self.outputs.with_leaves(self.record.replay("run", &inputs.leaves())?)
    }

    pub(crate) fn check_inputs(&self, op: &str, inputs: &X) -> Result<()> {
        self.inputs.to_dyn().check_like(op, "the traced input", &inputs.to_dyn(), "the input")?;
        if !self.inputs.same_settings(inputs) {
            bail!(
                Structure,
                op,
                "the input differs from the traced one in something that is not a tensor"
            );
        }
        Ok(())
    }

    /// The function from the inputs and the outputs' cotangents to the inputs' gradients.
    ///
    /// Integer and bool leaves have none: their cotangents are ignored, and their gradients are zeros.
    ///
    /// ```
    /// use dioid_graph::{Tensor, trace};
    ///
    /// let (x, one) = (Tensor::scalar(3.0f32), Tensor::scalar(1.0f32));
    /// let derivative = trace(&x, |x| x.square())?.vjp()?;
    /// assert_eq!(derivative.run(&(x, one))?.item::<f32>()?, 6.0);
    /// # Ok::<(), dioid_graph::Error>(())
    /// ```
    ///
    /// # Errors
    /// If an operation on the way has no gradient rule, or two sampled products have the same
    /// constant key.
    pub fn vjp(&self) -> Result<Function<(X, Y), X>> {
        let inputs = (stand_ins(&self.inputs)?, stand_ins(&self.outputs)?);
        let record = vjp_record(&self.record, &inputs.leaves())?;
        Ok(Function { record, inputs, outputs: stand_ins(&self.inputs)? })
    }
}

impl<X: Tree, Y: Tree> fmt::Debug for Function<X, Y> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.graph(), f)
    }
}
