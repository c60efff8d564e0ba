//! What the operations share about their operands: the checks, and the rule for a loop's steps.

use dioid_tensor::internal::{BatchContext, Batched};
use dioid_tensor::{DType, Op, Result, Tensor, bail};

pub fn check_float(op: &str, name: &str, operand: &Tensor) -> Result<()> {
    if operand.dtype() != DType::F32 {
        bail!(DType, op, "{name} is {}, but must be f32", operand.dtype());
    }
    Ok(())
}

pub fn check_rank(op: &str, name: &str, operand: &Tensor, ranks: &[usize]) -> Result<()> {
    let (shape, rank) = (operand.shape(), operand.rank());
    if !ranks.contains(&rank) {
        let ranks: Vec<_> = ranks.iter().map(usize::to_string).collect();
        bail!(Shape, op, "{name} {shape:?} has rank {rank}, not {}", ranks.join(" or "));
    }
    Ok(())
}

/// Checks a weight of this `rank` and its bias.
pub fn check_parameters(
    op: &str,
    weight: &Tensor,
    bias: Option<&Tensor>,
    rank: usize,
) -> Result<()> {
    check_float(op, "weight", weight)?;
    bias.map_or(Ok(()), |bias| check_float(op, "bias", bias))?;
    check_rank(op, "weight", weight, &[rank])?;
    let features = weight.shape()[0];
    match bias.map(Tensor::shape) {
        Some(shape) if shape != [features] => {
            bail!(Shape, op, "bias is {shape:?}, not [{features}]: one for each output channel")
        }
        _ => Ok(()),
    }
}

/// Checks that `input` has one of the `ranks`, and as many channels as the matrix `weight` takes.
pub fn check_channels(op: &str, input: &Tensor, weight: &Tensor, ranks: &[usize]) -> Result<()> {
    check_rank(op, "input", input, ranks)?;
    check_rank(op, "weight", weight, &[2])?;
    let (input, weight) = (input.shape(), weight.shape());
    if input[1] != weight[1] {
        let (has, takes) = (input[1], weight[1]);
        bail!(Shape, op, "input {input:?} has {has} channels but weight {weight:?} takes {takes}");
    }
    Ok(())
}

/// Runs a loop's steps as one batch, if only the first input varies. `op` gets the batch's size.
pub fn batch_rows<O: Op>(cx: &BatchContext<'_>, op: impl FnOnce(usize) -> O) -> Batched {
    if cx.varies[1..].contains(&true) {
        return Ok(None);
    }
    let (rows, rest) = (cx.shape(0)[0], &cx.shape(0)[1..]);
    let joined = cx.inputs[0].reshape([&[cx.steps * rows], rest].concat())?;
    let inputs: Vec<_> = [&joined].into_iter().chain(&cx.inputs[1..]).collect();
    let output = Tensor::apply(op(cx.steps * rows), &inputs)?;
    Ok(Some(vec![output.reshape([&[cx.steps, rows], &output.shape()[1..]].concat())?]))
}
