//! Replaying a record so that gradients pass through only the elements that its results use.
//!
//! There are three sweeps over the operations:
//!
//! 1. Forward, for the true values.
//! 2. Backward, for each value's *usage*: bools of its rank, which broadcast to it and tell on which of
//!    its elements the results depend.
//! 3. Forward again, with each operation's unused input elements replaced by a selection. That stops
//!    their own gradient, and keeps them out of the other operands' gradients, which sum over the rows.
//!
//! | Operation | Of its inputs, it uses |
//! | --- | --- |
//! | the loop's own selection | what it selects, where its output is used |
//! | elementwise | what lies under the used elements of its output |
//! | linear, as views and sums are | what its gradient reaches from those elements |
//! | any other | the slices that line up with those elements, if a [probe](super::probe) confirms it; else all |
//!
//! Counting too much as used can leave a NaN in the gradient, but cannot make a finite number wrong.

use dioid_graph::internal::{TryVec, Values, is_linear, reapply};
use dioid_tensor::internal::{Record, Step, partial_vjp};
use dioid_tensor::{Axis, Result, Tensor, Tree};

use super::probe::{Filler, count, has_nan, is_unaffected};
use crate::recurrent::live::marked_values;

/// The usage of a value, or `None` if no element of it is used.
type Usage = Option<Tensor>;

/// How an operation is applied in the last sweep.
enum Treatment {
    /// Its true outputs serve, as constants.
    Unused,
    Unchanged,
    /// Its tracked inputs are broadcast to the output, and kept where this holds.
    Elementwise(Tensor),
    /// Each input is kept where its mask holds, or everywhere if it has none.
    Filled(Vec<Option<Tensor>>),
}

/// The results of `record`. Those that are `seeded` are tracked wherever they depend on a tracked argument.
pub fn replay_used(record: &Record, arguments: &[Tensor], seeded: &[usize]) -> Result<Vec<Tensor>> {
    // A value is *fragile* if a cotangent of zero could become NaN on its way to the arguments. The
    // others need no usage, so slicing a sequence at every step does not cost its whole size each time.
    let (mut values, mut fragile) =
        (Values::new(record, arguments), vec![false; record.values.len()]);
    let mut steps = Vec::new();
    for step in &record.steps {
        values.apply(step)?;
        if step.made().any(|value| values[value].is_tracked())
            && (!is_linear(record, step) || step.inputs.iter().any(|&value| fragile[value]))
        {
            step.made().for_each(|value| fragile[value] = values[value].is_tracked());
            steps.push(step);
        }
    }

    let (usage, marked) = (vec![None; fragile.len()], marked_values(record));
    let mut sweep = UsageSweep { record, values: &values, fragile: &fragile, marked, usage };
    for &result in seeded {
        let value = record.results[result];
        sweep.include(value, everywhere(true, &values[value])?)?;
    }
    let treatments: Vec<_> = steps.iter().rev().map(|step| sweep.pass(step)).try_vec()?;

    for (step, treatment) in steps.into_iter().zip(treatments.into_iter().rev()) {
        let outputs = treatment.apply(step, &values)?;
        // Indices and other constants keep their true values, which a filler might change.
        for (value, output) in step.made().zip(outputs).filter(|(value, _)| fragile[*value]) {
            values[value] = output;
        }
    }
    Ok(values.get(&record.results))
}

impl Treatment {
    fn apply(self, step: &Step, values: &Values) -> Result<Vec<Tensor>> {
        let mut inputs = values.get(&step.inputs);
        match self {
            Self::Unused => return Ok(step.made().map(|value| values[value].bare()).collect()),
            Self::Unchanged => {}
            // Broadcasting comes first, so that the selection acts before the gradient's sum.
            Self::Elementwise(keep) => {
                for x in inputs.iter_mut().filter(|x| x.is_tracked()) {
                    *x = keep.select(x.broadcast_to(values[step.outputs.start].shape()), 0.5)?;
                }
            }
            Self::Filled(masks) => {
                for (x, keep) in inputs.iter_mut().zip(masks) {
                    *x = keep.map_or(Ok(x.clone()), |keep| Filler::Fractions.outside(&keep, x))?;
                }
            }
        }
        reapply(&step.op, &inputs)
    }
}

struct UsageSweep<'a> {
    record: &'a Record,
    /// The true values.
    values: &'a Values,
    fragile: &'a [bool],
    /// The masks of the loop's own selections.
    marked: Vec<bool>,
    usage: Vec<Usage>,
}

impl UsageSweep<'_> {
    /// Adds the elements in `mask` to a value's usage.
    fn include(&mut self, value: usize, mask: Tensor) -> Result<()> {
        if self.fragile[value] && !self.values[value].is_empty() {
            self.usage[value] = Some(union(self.usage[value].take(), mask)?);
        }
        Ok(())
    }

    /// Passes the usage of a step's outputs to its inputs.
    fn pass(&mut self, step: &Step) -> Result<Treatment> {
        let mut used = Vec::new();
        for value in step.made() {
            used.push(self.usage[value].take().map_or(Ok(None), compressed)?);
        }
        let Some(mask) = used.iter().flatten().next() else { return Ok(Treatment::Unused) };
        let inputs: Vec<_> = step.inputs.iter().map(|&value| self.values[value].bare()).collect();

        if step.op.planning().pointwise().is_some() {
            if let [live, new, old] = step.inputs[..]
                && self.marked[live]
            {
                self.include(new, any_to(mask.and(&inputs[0])?, inputs[1].shape())?)?;
                self.include(old, any_to(mask.and(inputs[0].not())?, inputs[2].shape())?)?;
                return Ok(Treatment::Unchanged);
            }
            for (&value, x) in step.inputs.iter().zip(&inputs) {
                self.include(value, any_to(mask.clone(), x.shape())?)?;
            }
            return Ok(match mask.len() {
                1 => Treatment::Unchanged,
                _ => Treatment::Elementwise(mask.clone()),
            });
        }

        if is_linear(self.record, step) {
            // Views, joins and sums have no negative coefficients, so nothing cancels.
            let inputs = inputs.tracked();
            let output = reapply(&step.op, &inputs)?.swap_remove(0);
            let cotangent = mask.to_dtype(output.dtype())?.broadcast_to(output.shape())?;
            let gradients = partial_vjp(vec![(output, cotangent)], &inputs)?;
            for (&value, gradient) in step.inputs.iter().zip(gradients) {
                self.include(value, gradient.bare().ne(0)?)?;
            }
            return Ok(Treatment::Unchanged);
        }

        let mut kept = vec![None; inputs.len()];
        for (output, mask) in used.iter().enumerate() {
            let Some(mask) = mask else { continue };
            let expected = mask.select(self.values[step.outputs.start + output].bare(), 0)?;
            let probe = OutputProbe { step, inputs: inputs.clone(), output, mask, expected };
            let probe = probe.without_nan()?;
            for (input, keep) in kept.iter_mut().enumerate() {
                *keep = Some(union(keep.take(), probe.used_slices(input)?)?);
            }
        }
        let mut masks = Vec::new();
        for (&value, keep) in step.inputs.iter().zip(kept.into_iter().flatten()) {
            masks.push((count(&keep)? < keep.len()).then(|| keep.clone()));
            self.include(value, keep)?;
        }
        Ok(Treatment::Filled(masks))
    }
}

/// One output of an operation about which nothing is known.
struct OutputProbe<'a> {
    step: &'a Step,
    inputs: Vec<Tensor>,
    output: usize,
    /// The output's usage, [compressed].
    mask: &'a Tensor,
    /// The output's values where it is used, and zeros elsewhere.
    expected: Tensor,
}

impl OutputProbe<'_> {
    /// If the output is NaN anywhere that it is used, this replaces the NaN in the inputs by numbers.
    fn without_nan(self) -> Result<Self> {
        if !has_nan(&self.expected)? {
            return Ok(self);
        }
        let inputs = self.inputs.map_leaves(|x| match has_nan(x)? {
            true => Filler::Fractions.outside(&x.eq(x)?, x),
            false => Ok(x.clone()),
        })?;
        let Ok(expected) = self.run(&inputs) else { return Ok(self) };
        Ok(Self { inputs, expected, ..self })
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Tensor> {
        self.mask.select(&reapply(&self.step.op, inputs)?[self.output], 0)
    }

    /// An input's usage. Each run of the output's axes is tried on each run of the input's axes with
    /// the same sizes, so the rows are found wherever the operation has them.
    fn used_slices(&self, input: usize) -> Result<Tensor> {
        let (x, sizes) = (&self.inputs[input], self.mask.shape());
        let (mut keep, mut is_narrowed) = (everywhere(true, x)?, false);
        let varying = || (0..sizes.len()).filter(|&axis| x.dtype().is_float() && sizes[axis] > 1);
        for (first, last) in varying().flat_map(|first| varying().map(move |last| (first, last))) {
            let Some(run) = sizes.get(first..=last).filter(|run| !run.is_empty()) else { continue };
            let slices = any_to(self.mask.clone(), &padded(run, first, sizes.len()))?;
            if count(&slices)? == slices.len() {
                continue;
            }
            for (offset, own) in x.shape().windows(run.len()).enumerate() {
                if run.iter().zip(own).all(|(&size, &own)| size == 1 || size == own) {
                    let candidate = slices.reshape(padded(run, offset, x.rank()))?;
                    if self.depends_only_on(input, &candidate)? {
                        (keep, is_narrowed) = (keep.and(candidate)?, true);
                    }
                }
            }
        }
        // If the output ignores the whole input, every candidate passes. But the gradient may still
        // read that input, as a straight-through estimator's does.
        if is_narrowed && self.depends_only_on(input, &everywhere(false, x)?)? {
            return everywhere(true, x);
        }
        Ok(keep)
    }

    fn depends_only_on(&self, input: usize, keep: &Tensor) -> Result<bool> {
        is_unaffected(std::slice::from_ref(&self.expected), &|filler| {
            let mut inputs = self.inputs.clone();
            inputs[input] = filler.outside(keep, &inputs[input])?;
            Ok(vec![self.run(&inputs)?])
        })
    }
}

/// One bool, with the rank and the device of `like`.
fn everywhere(value: bool, like: &Tensor) -> Result<Tensor> {
    Tensor::scalar(value).to_device(like.device())?.reshape(vec![1; like.rank()])
}

fn union(usage: Usage, more: Tensor) -> Result<Tensor> {
    usage.map_or(Ok(more.clone()), |mask| mask.or(more))
}

/// A shape of `rank` axes that has `sizes` from axis `offset` on, and ones around them.
fn padded(sizes: &[usize], offset: usize, rank: usize) -> Vec<usize> {
    let mut shape = vec![1; rank];
    shape[offset..][..sizes.len()].copy_from_slice(sizes);
    shape
}

/// For each element of a tensor of `shape`, whether `mask` holds anywhere that it is broadcast to.
fn any_to(mut mask: Tensor, shape: &[usize]) -> Result<Tensor> {
    let extra = mask.rank() - shape.len();
    for (axis, size) in padded(shape, extra, mask.rank()).into_iter().enumerate() {
        if size < mask.shape()[axis] {
            mask = mask.max(Axis::keepdim(axis as isize))?;
        }
    }
    mask.reshape(&mask.shape()[extra..])
}

/// The same usage, with size 1 on each axis along which it is constant.
fn compressed(mut mask: Tensor) -> Result<Usage> {
    let mut set = count(&mask)?;
    if set == 0 {
        return Ok(None);
    }
    for axis in 0..mask.rank() {
        let size = mask.shape()[axis];
        if size > 1 && set.is_multiple_of(size) {
            let any = mask.max(Axis::keepdim(axis as isize))?;
            if count(&any)? == set / size {
                (mask, set) = (any, set / size);
            }
        }
    }
    Ok(Some(mask))
}
