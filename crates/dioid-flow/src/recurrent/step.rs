//! The masked step, and the scan or the unrolled loop that repeats it.

use dioid_cpu::memory;
use dioid_graph::internal::Unrolled;
use dioid_tensor::{DType, DynTree, Error, Result, Tensor, Tree};

use super::padding::Padding;
use super::sequences::Sequences;
use super::{OP, Recurrent};
use crate::Scan;
use crate::steps::Call;

/// The states; the last output, if a later step or the result needs it; and the input time, if there
/// are lengths. Counting the time keeps them from becoming a mask of every step.
type Carry = (Vec<Tensor>, Vec<Tensor>, Option<Tensor>);

/// The inputs and the mask, whole or at one step.
type Inputs = (Vec<Tensor>, Option<Tensor>);

type Step<'a> = dyn Fn(Carry, Inputs) -> Result<(Carry, Vec<Tensor>)> + 'a;

/// Gives the leaves of the last output, of all outputs and of the final states. `output` has the
/// shapes of one step's.
pub fn run(
    options: &Recurrent,
    sequences: &Sequences,
    padding: Option<Padding>,
    states: Vec<Tensor>,
    mut constants: Vec<Tensor>,
    output: &DynTree,
    step: &Call<'_, DynTree>,
) -> Result<[Vec<Tensor>; 3]> {
    let Sequences { steps, visits, inputs, mask, lengths, .. } = sequences;
    let repeats = (mask.is_some() || lengths.is_some()) && !options.zero_output_for_mask;
    let zero_outputs = output.leaves().map_leaves(zeros)?;
    if let Some(padding) = &padding {
        constants = padding.gated(&constants)?;
    }

    let masked_step = |(old, previous, time): Carry, (mut x, mask): Inputs, constants| {
        let live = live(mask, time.as_ref().zip(lengths.as_ref()))?;
        let live = live.as_ref();
        if options.zero_input_for_mask {
            x = choose(live, x.clone(), &x.map_leaves(zeros)?)?;
        }
        let leaves = [old.clone(), x, constants];
        let (new, own) = match padding.as_ref().zip(live) {
            Some((padding, live)) => padding.call(step, leaves, live)?,
            None => step(leaves)?,
        };
        output.check_like(OP, "the first step's output", &own, "a later step's")?;
        let y = choose(live, own.leaves(), if repeats { &previous } else { &zero_outputs })?;
        let time = time.map(|time| time + if options.go_backwards { -1 } else { 1 }).transpose()?;
        let stacked = if options.last_only { Vec::new() } else { y.clone() };
        // The last output is carried. Indexing the stack would give the earlier ones cotangents of zeros.
        Ok(((choose(live, new, &old)?, y, time), stacked))
    };

    let first_time = if options.go_backwards { *steps as i64 - 1 } else { 0 };
    let time = lengths.as_ref().map(|own| Tensor::scalar(first_time).to_device(own.device()));
    let init = (states, zero_outputs.clone(), time.transpose()?);
    let xs = (inputs.clone(), mask.clone());
    let ((states, last, _), outputs) = if options.unroll && *visits > 0 {
        unrolled(*visits, init, &xs, &|carry, x| masked_step(carry, x, constants.clone()))?
    } else {
        Scan::new().run_with(init, &xs, &constants, masked_step)?
    };

    let axis = isize::from(!options.time_major);
    let outputs = match options.last_only {
        true => last.map_leaves(|last| last.unsqueeze(axis))?,
        false => outputs.map_leaves(|all| all.transpose(0, axis))?,
    };
    Ok([last, outputs, states])
}

/// Zeros that have values, even for a stand-in, as a view of one element.
fn zeros(like: &Tensor) -> Result<Tensor> {
    Tensor::zeros([], like.dtype())?.to_device(like.device())?.broadcast_to(like.shape())
}

/// Where a step is live, as bools `[B]` or `[B, W]`, unless it is everywhere.
fn live(mask: Option<Tensor>, clock: Option<(&Tensor, &Tensor)>) -> Result<Option<Tensor>> {
    let mask = mask.map(|mask| mask.to_dtype(DType::Bool)).transpose()?;
    let within = clock.map(|(time, lengths)| time.lt(lengths)).transpose()?;
    match (mask, within) {
        (Some(mask), Some(within)) => mask.and(with_rank(&within, mask.rank())?).map(Some),
        (mask, within) => Ok(mask.or(within)),
    }
}

/// `tensor` with axes of size 1 after its own.
pub fn with_rank(tensor: &Tensor, rank: usize) -> Result<Tensor> {
    let mut shape = tensor.shape().to_vec();
    shape.resize(rank, 1);
    tensor.reshape(shape)
}

/// Each of `new` where the step is live, and its partner in `old` elsewhere.
pub fn choose(live: Option<&Tensor>, new: Vec<Tensor>, old: &[Tensor]) -> Result<Vec<Tensor>> {
    let Some(live) = live else { return Ok(new) };
    new.iter().zip(old).map(|(new, old)| with_rank(live, new.rank())?.select(new, old)).collect()
}

/// A scan as a plain loop.
fn unrolled(
    visits: usize,
    mut carry: Carry,
    xs: &Inputs,
    step: &Step<'_>,
) -> Result<(Carry, Vec<Tensor>)> {
    let mut columns: Vec<Vec<Tensor>> = Vec::new();
    let mut steps = Unrolled::new(OP);
    for visit in 0..visits {
        let given = (carry, xs.map_leaves(|sequence| sequence.index(0, visit))?);
        let mut leaves = steps.step(given.leaves(), |leaves| {
            let (carry, x) = given.with_leaves(leaves)?;
            Ok(step(carry, x)?.leaves())
        })?;
        let y = leaves.split_off(given.0.leaves().len());
        carry = given.0.with_leaves(leaves)?;
        while columns.len() < y.len() {
            columns.push(memory::with_capacity(visits).map_err(|e| Error::from(e).in_op(OP))?);
        }
        columns.iter_mut().zip(y).for_each(|(column, leaf)| column.push(leaf));
    }
    Ok((carry, columns.iter().map(|column| Tensor::stack(column, 0)).collect::<Result<_>>()?))
}
