//! The engine's operations on a CUDA device, for the models that have [`Kernels`].

use dioid_checkpoint::internal::Kind;
use dioid_tensor::cuda::{self, Context};
use dioid_tensor::{DType, Device, Op, Result, Tensor, Tree, bail};

use super::batch::{Setup, product};
use super::inference::{Inference, Mode};
use super::quantity::Quantity;
use super::search::{Goal, Search};

/// The verdicts of `kernels/structured.cuh` on some indices.
const STRUCTURE: i64 = 0;
const IMPOSSIBLE: i64 = 1;
const BLANK: i64 = 2;
const MALFORMED: i64 = 3;

/// For each input of scores, the contiguous slopes that are added to, if they are wanted.
pub type Slopes = [Option<Tensor>];

/// A model with its checked inputs on a device. Totals, scores and weights are f64, with one for each
/// row or structure, and every tensor here is contiguous. A weight of 0 adds nothing.
///
/// Totals and scores are those of the [centred](crate::centring) inputs.
pub trait Kernels {
    /// Writes what centring takes out of the score of each row's structures.
    fn offsets(&self, offsets: &Tensor) -> Result<()>;

    /// Writes each row's `log Z`, and gives the chart. Unless it `keeps` that, memory does not grow with the steps.
    fn sweep(&self, totals: &Tensor, keeps: bool) -> Result<Tensor>;

    /// Adds the weighted marginals of a kept chart, which this uses up.
    fn add_marginals(
        &self,
        chart: &Tensor,
        totals: &Tensor,
        weights: &Tensor,
        slopes: &Slopes,
    ) -> Result<()>;

    /// Writes the best scores, and over -1s the indices of those that are finite.
    fn best(&self, scores: &Tensor, indices: &Tensor) -> Result<()>;

    /// Writes the scores and the u8 verdicts of indices `[B, k, T]`. What is no structure has a score of -inf.
    fn score(&self, indices: &Tensor, scores: &Tensor, verdicts: &Tensor) -> Result<()>;

    /// Adds each structure's weight to the parts that it uses.
    fn add_uses(&self, indices: &Tensor, weights: &Tensor, slopes: &Slopes) -> Result<()>;
}

/// What a model makes of its inputs on a device.
pub enum Opened {
    NoPath,
    /// A length or another integer is out of range.
    Faulty,
    Ready(Box<dyn Kernels>),
}

/// The kernels' `Structures`.
pub fn structures(indices: &Tensor) -> Result<[u64; 3]> {
    let [_, count, steps] = indices.dims()?;
    Ok([cuda::address(indices)?, count as u64, steps as u64])
}

/// Checks the inputs of an operation that will not run, because its outputs are empty.
pub fn check(op: &(impl Op + Clone), setup: &Setup, cx: &Context<'_>) -> Result<()> {
    if cx.declared().iter().all(Tensor::is_empty) { open(op, setup, cx).map(drop) } else { Ok(()) }
}

/// Checks the inputs of `op`.
fn open(op: &(impl Op + Clone), setup: &Setup, cx: &Context<'_>) -> Result<Box<dyn Kernels>> {
    if setup.schedule != Kind::Direct {
        let device = cx.all_inputs()[0].device();
        bail!(
            Unsupported,
            "",
            "has no path on {device} under a schedule; move its inputs to the cpu"
        );
    }
    let (scores, integers) = cx.all_inputs().split_at(setup.batches.len());
    let mut integers = integers.iter();
    let integers = setup.integers.map(|present| if present { integers.next() } else { None });
    match setup.model.on_device(scores, integers)? {
        Opened::NoPath => Err(cx.no_path()),
        Opened::Faulty => refusal(op, cx),
        Opened::Ready(kernels) => Ok(kernels),
    }
}

/// The error that the host finds in inputs that are known to be faulty.
fn refusal<T>(op: &(impl Op + Clone), cx: &Context<'_>) -> Result<T> {
    let inputs = cx.all_inputs().to_vec().to_device(&Device::CPU)?;
    Tensor::apply_many(op.clone(), &inputs.iter().collect::<Vec<_>>())?;
    bail!(Value, "", "a length or an index is out of range")
}

/// Finite `totals`, which are `[B]` or `[B, k]`, with what centring took out of them.
fn restored(kernels: &dyn Kernels, totals: &Tensor) -> Result<Tensor> {
    let shape = [totals.shape()[0], 1];
    let offsets = cuda::unwritten_like(totals, &shape[..totals.rank()])?;
    kernels.offsets(&offsets)?;
    totals.is_finite()?.select(totals + offsets, totals)
}

pub fn search(op: &Search, cx: &mut Context<'_>) -> Result<()> {
    if op.goal != Goal::Best {
        return Err(cx.no_path());
    }
    let (kernels, indices) = (open(op, &op.setup, cx)?, cx.output(0)?);
    let scores = cuda::unwritten(indices.device(), cx.shape(1), DType::F64)?;
    cuda::fill(&indices, -1.0)?;
    kernels.best(&scores, &indices)?;
    cx.set_outputs(vec![indices, restored(&*kernels, &scores)?])
}

pub fn infer(op: &Inference, cx: &mut Context<'_>) -> Result<()> {
    let (Inference { setup, quantity, .. }, inputs) = (op, cx.all_inputs());
    if !matches!(quantity, Quantity::LogPartition | Quantity::LogProb | Quantity::Score) {
        return Err(cx.no_path());
    }
    let (kernels, has_values) = (open(op, setup, cx)?, matches!(op.mode, Mode::Values { .. }));
    let (mut slopes, mut outputs) = (vec![None; setup.batches.len()], Vec::new());
    for (input, like) in op.sloped().into_iter().zip(&cx.declared()[usize::from(has_values)..]) {
        outputs.push(slopes[input].insert(cuda::zeroed_like(like, like.shape())?).clone());
    }
    let (device, dtype, is_sloped) = (inputs[0].device(), inputs[0].dtype(), !outputs.is_empty());
    let is_weighted = matches!(op.mode, Mode::Slopes { weighted: true, .. });
    let cotangent = inputs.last().filter(|_| is_weighted);
    // A result that is not finite in the scores' dtype passes nothing on.
    let weights = |values: &Tensor| {
        let passes = values.to_dtype(dtype)?.is_finite()?;
        cuda::dense(&match cotangent {
            Some(all) => passes.select(all.to_dtype(DType::F64)?.reshape(values.shape())?, 0)?,
            None => passes.to_dtype(DType::F64)?,
        })
    };

    let totals = cuda::zeroed(device, &[setup.rows, 1], DType::F64)?;
    let chart =
        (*quantity != Quantity::Score).then(|| kernels.sweep(&totals, is_sloped)).transpose()?;
    let mut given = None;
    let values = if quantity.takes_indices() {
        let (indices, shape) = (&inputs[setup.input_count()], setup.model.indices().shape);
        let count = product(&indices.shape()[1..indices.rank() - shape.len()]);
        let indices = cuda::dense(&indices.reshape([setup.rows, count, product(&shape)])?)?;
        let scores = cuda::unwritten_like(&totals, &[setup.rows, count])?;
        let verdicts = cuda::unwritten(device, scores.shape(), DType::U8)?;
        kernels.score(&indices, &scores, &verdicts)?;
        let refused = match quantity {
            Quantity::Score => verdicts.eq(IMPOSSIBLE)?,
            _ => verdicts.eq(BLANK)?.and(totals.to_dtype(dtype)?.is_finite())?,
        };
        if cuda::any(&refused.or(verdicts.eq(MALFORMED))?, |flags| Ok(flags.clone()))? {
            return refusal(op, cx);
        }
        given = Some((indices, verdicts));
        match quantity {
            Quantity::Score => restored(&*kernels, &scores)?,
            _ => totals.eq(f64::NEG_INFINITY)?.select(&totals, (&scores - &totals)?.minimum(0))?,
        }
    } else if op.gives_marginals() {
        // They exist even if the offset makes `log Z` overflow.
        totals.clone()
    } else {
        restored(&*kernels, &totals)?
    };

    if is_sloped {
        let mut weights = weights(&values)?;
        if let Some((indices, verdicts)) = given {
            // An indicator marks a structure's parts whatever their scores.
            if chart.is_none() && cotangent.is_none() {
                weights = cuda::dense(&verdicts.eq(STRUCTURE)?.to_dtype(DType::F64)?)?;
            }
            kernels.add_uses(&indices, &weights, &slopes)?;
            weights = cuda::dense(&weights.sum(1)?.neg()?)?;
        }
        chart.map_or(Ok(()), |chart| kernels.add_marginals(&chart, &totals, &weights, &slopes))?;
    }
    if op.gives_marginals() {
        outputs = outputs.map_leaves(|marginals| marginals.minimum(1))?;
    }
    cx.set_outputs(has_values.then_some(values).into_iter().chain(outputs).collect())
}
