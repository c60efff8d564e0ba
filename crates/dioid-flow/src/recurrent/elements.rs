//! Following single elements through a recorded step, whose first `varying` arguments are its states
//! and its input.
//!
//! Elementwise operations, views, sums and matrix products can be followed. The last three are sums of
//! products without signs, so on ones and zeros they, and their gradients, tell what depends on what.

use dioid_graph::internal::{Values, dependents, gate, pull_back};
use dioid_tensor::internal::{Record, Step, apply_shared};
use dioid_tensor::{DType, Result, Tensor};

use super::step::with_rank;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Elementwise,
    Linear,
    /// Linear in each of two inputs.
    Bilinear,
    Opaque,
}

fn kind(record: &Record, step: &Step) -> Kind {
    let count = step.inputs.len();
    if step.op.pointwise().is_some() || (step.op.detaches() && count == 1) {
        Kind::Elementwise
    } else if step.inputs.iter().any(|&value| !record.values[value].dtype().is_float()) {
        Kind::Opaque
    } else if step.op.is_linear(&vec![true; count]) {
        Kind::Linear
    } else if count == 2 && step.op.is_linear(&[true, false]) && step.op.is_linear(&[false, true]) {
        Kind::Bilinear
    } else {
        Kind::Opaque
    }
}

/// Ones where `mask` holds and zeros elsewhere, in the shape and dtype of `like`.
fn indicator(mask: &Tensor, like: &Tensor) -> Result<Tensor> {
    mask.to_dtype(like.dtype())?.broadcast_to(like.shape())
}

/// `value` everywhere, in the shape, dtype and device of `like`.
fn filled(value: bool, like: &Tensor) -> Result<Tensor> {
    indicator(&Tensor::scalar(value).to_device(like.device())?, like)
}

fn apply(step: &Step, inputs: &[Tensor]) -> Result<Tensor> {
    Ok(apply_shared(step.op.clone(), &inputs.iter().collect::<Vec<_>>(), false)?.swap_remove(0))
}

/// Adds the elements of `more` to those of `mask`, which may have none.
fn include(mask: &mut Option<Tensor>, more: Tensor) -> Result<()> {
    *mask = Some(mask.as_ref().map_or(Ok(more.clone()), |mask| mask.or(&more))?);
    Ok(())
}

/// Whether a result's odd rows depend on an argument's even rows, as under batch normalisation.
pub fn mixes_rows(record: &Record, varying: usize, rows: usize) -> Result<bool> {
    let device = record.values[record.arguments[0]].device();
    let row = Tensor::arange(rows)?;
    let even = row.eq((&row / 2)? * 2)?.to_device(device)?;
    let mut tainted: Vec<Option<Tensor>> = vec![None; record.values.len()];
    for &value in &record.arguments[..varying] {
        tainted[value] = Some(with_rank(&even, record.values[value].rank())?);
    }
    for step in &record.steps {
        let (kind, mut made) = (kind(record, step), None);
        if kind == Kind::Opaque {
            // An operation that refuses made-up inputs tells nothing.
            let masks = reached_by_nan(record, step, &tainted).unwrap_or_default();
            tainted[step.made()].iter_mut().zip(masks).for_each(|(slot, mask)| *slot = mask);
            continue;
        }
        for (at, &source) in step.inputs.iter().enumerate() {
            match (&tainted[source], kind) {
                (None, _) | (_, Kind::Opaque) => {}
                (Some(mask), Kind::Elementwise) => include(&mut made, mask.clone())?,
                (Some(mask), Kind::Linear | Kind::Bilinear) => {
                    let input = |(index, &value): (usize, &usize)| match index == at {
                        true => indicator(mask, &record.values[value]),
                        false => filled(kind == Kind::Bilinear, &record.values[value]),
                    };
                    let inputs = step.inputs.iter().enumerate().map(input);
                    include(&mut made, apply(step, &inputs.collect::<Result<Vec<_>>>()?)?.ne(0)?)?;
                }
            }
        }
        tainted[step.made()].fill(made);
    }
    let mut leaks = None;
    for &value in &record.results {
        if let Some(mask) = tainted[value].as_ref().filter(|_| !record.values[value].is_empty()) {
            let odd = with_rank(&even.not()?, record.values[value].rank())?;
            include(&mut leaks, mask.and(odd)?.max_all()?)?;
        }
    }
    leaks.map_or(Ok(false), |leaks| leaks.item())
}

/// The elements of an opaque step's outputs that become NaN when its `tainted` inputs do.
fn reached_by_nan(
    record: &Record,
    step: &Step,
    tainted: &[Option<Tensor>],
) -> Result<Vec<Option<Tensor>>> {
    let is_float = |value: usize| record.values[value].dtype().is_float();
    let mask = |value: usize| tainted[value].as_ref().filter(|_| is_float(value));
    if step.inputs.iter().all(|&value| mask(value).is_none()) {
        return Ok(Vec::new());
    }
    let run = |poisons: bool| {
        // Ones are in the domain of most functions, and zeros are valid indices.
        let input = |&value: &usize| {
            let plain = filled(is_float(value), &record.values[value])?;
            mask(value)
                .filter(|_| poisons)
                .map_or(Ok(plain.clone()), |mask| mask.select(f64::NAN, plain))
        };
        let inputs = step.inputs.iter().map(input).collect::<Result<Vec<_>>>()?;
        apply_shared(step.op.clone(), &inputs.iter().collect::<Vec<_>>(), false)
    };
    let reached = |(poisoned, plain): (&Tensor, Tensor)| match plain.dtype().is_float() {
        true => poisoned.is_nan()?.and(plain.is_nan()?.not()).map(Some),
        false => Ok(None),
    };
    run(true)?.iter().zip(run(false)?).map(reached).collect()
}

/// Whether an elementwise operation combines the rows with those of a shared tensor. Such a tensor
/// may be padded too, and has no donors.
pub fn reads_shared_rows(record: &Record, varying: usize, rows: usize) -> bool {
    let varies = dependents(record, |argument| argument < varying);
    record.steps.iter().filter(|step| kind(record, step) == Kind::Elementwise).any(|step| {
        let (made, rank) = (step.outputs.start, record.values[step.outputs.start].rank());
        let has_rows = |like: &Tensor| like.rank() == rank && like.shape().first() == Some(&rows);
        let is_shared = |value: usize| !varies[value] && has_rows(&record.values[value]);
        varies[made] && step.inputs.iter().any(|&value| is_shared(value))
    })
}

/// The elements of a value that some live result depends on.
#[derive(Clone, Default)]
struct Need {
    is_whole: bool,
    /// Unless it is whole: bools that broadcast to the value, if it is needed at all.
    mask: Option<Tensor>,
}

impl Need {
    fn part(&self) -> Option<&Tensor> {
        self.mask.as_ref().filter(|_| !self.is_whole)
    }
}

/// Replays `record` with the same results where `live`, but so that no gradient comes from an element
/// that those do not depend on. An opaque operation counts as needing all of its inputs.
pub fn replay_gated(
    record: &Record,
    arguments: &[Tensor],
    varying: usize,
    live: &Tensor,
) -> Result<Vec<Tensor>> {
    let varies = dependents(record, |argument| argument < varying);
    let mut needs = vec![Need::default(); record.values.len()];
    for &value in &record.results {
        // A result of another shape than the mask's is refused later.
        let like = &record.values[value];
        needs[value].is_whole = !like.shape().starts_with(live.shape());
        needs[value].mask = Some(with_rank(live, like.rank().max(live.rank()))?);
    }
    // For each step, what it needs of those of its inputs that vary, by their positions.
    let mut reads = vec![Vec::new(); record.steps.len()];
    for (step, reads) in record.steps.iter().zip(&mut reads).rev() {
        let made = &needs[step.made()];
        if made.iter().all(|need| !need.is_whole && need.mask.is_none()) {
            continue;
        }
        let positions: Vec<_> =
            (0..step.inputs.len()).filter(|&at| varies[step.inputs[at]]).collect();
        match made[0].part().filter(|_| kind(record, step) != Kind::Opaque) {
            Some(mask) => *reads = needed_inputs(record, step, &positions, mask)?,
            None => step.inputs.iter().for_each(|&value| needs[value].is_whole = true),
        }
        for (at, mask) in reads.iter() {
            include(&mut needs[step.inputs[*at]].mask, mask.clone())?;
        }
    }

    let mut values = Values::new(record, arguments);
    for (step, reads) in record.steps.iter().zip(reads) {
        let (mut inputs, made) = (values.get(&step.inputs), step.outputs.start);
        match (kind(record, step), needs.get(made).and_then(Need::part)) {
            (Kind::Elementwise, Some(mask)) => {
                // Broadcasting comes first, so that the gate acts before the gradient's sum.
                for input in inputs.iter_mut().filter(|x| x.is_tracked() || x.is_recorded()) {
                    *input = gate(&input.broadcast_to(record.values[made].shape())?, mask)?;
                }
            }
            // Each factor is in the other's gradient, so what is not needed must be finite.
            (Kind::Bilinear, Some(_)) => {
                for (at, mask) in reads {
                    inputs[at] = mask.select(&inputs[at], 0)?;
                }
            }
            _ => {}
        }
        values.apply_to(step, &inputs)?;
    }
    Ok(values.get(&record.results))
}

/// The elements of the inputs at `positions` on which the output's elements in `mask` depend.
fn needed_inputs(
    record: &Record,
    step: &Step,
    positions: &[usize],
    mask: &Tensor,
) -> Result<Vec<(usize, Tensor)>> {
    let (output, input) =
        (&record.values[step.outputs.start], |at: usize| &record.values[step.inputs[at]]);
    let masks = if kind(record, step) == Kind::Elementwise {
        let reduced = |&at: &usize| match input(at).shape() {
            shape if shape == output.shape() => Ok(mask.clone()),
            shape => mask.to_dtype(DType::F32)?.broadcast_to(output.shape())?.sum_to(shape)?.ne(0),
        };
        positions.iter().map(reduced).collect::<Result<Vec<_>>>()?
    } else {
        let ones = (0..step.inputs.len()).map(|at| filled(true, input(at)));
        let ones = ones.collect::<Result<Vec<_>>>()?;
        let uses = pull_back(&ones, positions, &indicator(mask, output)?, |x| apply(step, x))?;
        uses.iter().map(|uses| uses.ne(0)).collect::<Result<_>>()?
    };
    Ok(positions.iter().copied().zip(masks).collect())
}
