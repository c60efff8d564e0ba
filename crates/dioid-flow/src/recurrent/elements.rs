//! Following single elements through a recorded step, whose first `varying` arguments are its states
//! and its input.
//!
//! Elementwise operations, views, sums and matrix products can be followed. The last three are sums of
//! products without signs, so on ones and zeros they, and their gradients, tell what depends on what.

use dioid_cpu::memory::collected;
use dioid_graph::internal::{Values, dependents, gate, pull_back};
use dioid_tensor::internal::{Record, Step, apply_shared};
use dioid_tensor::{DType, Key, Result, Tensor, Tree};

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
    if step.op.planning().pointwise().is_some() || (step.op.planning().detaches() && count == 1) {
        Kind::Elementwise
    } else if step.inputs.iter().any(|&value| !record.values[value].dtype().is_float()) {
        Kind::Opaque
    } else if step.op.planning().is_linear(&vec![true; count]) {
        Kind::Linear
    } else if count == 2
        && step.op.planning().is_linear(&[true, false])
        && step.op.planning().is_linear(&[false, true])
    {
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

/// Whether one row of a result depends on another row of an argument, as under batch normalisation.
///
/// The rows are split in two, and each half is followed into the other. One split parts neighbours, and
/// the other parts rows at larger distances, such as the halves of the batch.
pub fn mixes_rows(record: &Record, varying: usize, rows: usize) -> Result<bool> {
    let device = record.values[record.arguments[0]].device();
    let splits: [fn(usize) -> bool; 2] =
        [|row| row % 2 == 0, |row| (row / 2).count_ones() % 2 == 0];
    let mut leaks = None;
    for split in &splits[..if rows > 2 { 2 } else { 1 }] {
        let half =
            Tensor::from_vec(collected(rows, (0..rows).map(split))?, [rows])?.to_device(device)?;
        for sources in [half.not()?, half] {
            find_leaks(record, varying, &sources, &mut leaks)?;
        }
    }
    leaks.map_or(Ok(false), |leaks| leaks.item())
}

/// Adds to `leaks` whether the arguments' rows in `sources` reach another row of a result.
fn find_leaks(
    record: &Record,
    varying: usize,
    sources: &Tensor,
    leaks: &mut Option<Tensor>,
) -> Result<()> {
    let mut tainted: Vec<Option<Tensor>> = vec![None; record.values.len()];
    for &value in &record.arguments[..varying] {
        tainted[value] = Some(with_rank(sources, record.values[value].rank())?);
    }
    for step in &record.steps {
        let (kind, mut made) = (kind(record, step), None);
        if kind == Kind::Opaque {
            // An operation that refuses made-up inputs tells nothing.
            let masks = changed_outputs(record, step, &tainted).unwrap_or_default();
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
    for &value in &record.results {
        if let Some(mask) = tainted[value].as_ref().filter(|_| !record.values[value].is_empty()) {
            let others = with_rank(&sources.not()?, record.values[value].rank())?;
            include(leaks, mask.and(others)?.max_all()?)?;
        }
    }
    Ok(())
}

/// The elements of an opaque step's outputs that change with its `tainted` inputs.
fn changed_outputs(
    record: &Record,
    step: &Step,
    tainted: &[Option<Tensor>],
) -> Result<Vec<Option<Tensor>>> {
    if step.inputs.iter().all(|&value| tainted[value].is_none()) {
        return Ok(Vec::new());
    }
    // Fractions are in the domain of most functions, and 0 and 1 are indices of most axes. NaN shows in
    // a maximum too.
    let (mut plain, mut changed) = (Vec::new(), Vec::new());
    for &value in &step.inputs {
        let like = &record.values[value];
        let (own, other) = match like.dtype().is_float() {
            true => (
                Key::new(0).to_device(like.device())?.uniform(like.shape(), like.dtype())?,
                f64::NAN,
            ),
            false => (filled(false, like)?, 1.0),
        };
        changed.push(
            tainted[value].as_ref().map_or(Ok(own.clone()), |mask| mask.select(other, &own))?,
        );
        plain.push(own);
    }
    let run = |inputs: Vec<Tensor>| {
        apply_shared(step.op.clone(), &inputs.iter().collect::<Vec<_>>(), false)
    };
    let differs =
        |(plain, changed): (&Tensor, Tensor)| plain.ne(changed)?.and(plain.eq(plain)).map(Some);
    run(plain)?.iter().zip(run(changed)?).map(differs).collect()
}

/// Whether the step combines the rows with those of a shared tensor. Such a tensor may be padded too,
/// and has no donors.
pub fn reads_shared_rows(record: &Record, varying: usize, rows: usize) -> bool {
    let varies = dependents(record, |argument| argument < varying);
    record.steps.iter().filter(|step| varies[step.outputs.start]).any(|step| {
        step.inputs.iter().any(|&value| !varies[value] && has_rows(record, step, value, rows))
    })
}

/// Whether an input of a step that can be followed has the same `rows` as its output.
fn has_rows(record: &Record, step: &Step, input: usize, rows: usize) -> bool {
    let (input, rank) = (&record.values[input], record.values[step.outputs.start].rank());
    let is_aligned = input.rank() == rank && input.shape().first() == Some(&rows);
    match kind(record, step) {
        Kind::Elementwise | Kind::Linear => is_aligned,
        // A matrix is a weight, whatever its size.
        Kind::Bilinear => is_aligned && rank > 2,
        Kind::Opaque => false,
    }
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
        let is_followed = |input: usize| {
            varies[input]
                || (kind(record, step) == Kind::Bilinear
                    && has_rows(record, step, input, live.shape()[0]))
        };
        let positions: Vec<_> =
            (0..step.inputs.len()).filter(|&at| is_followed(step.inputs[at])).collect();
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
