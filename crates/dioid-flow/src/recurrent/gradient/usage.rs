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
//! | any other | all but what [experiments](super::opaque) show to be unused |
//!
//! Counting too much as used can leave a NaN in the gradient, but cannot make a finite number wrong.

use dioid_graph::internal::{TryVec, Values, is_linear, reapply};
use dioid_tensor::internal::{Record, Step, partial_vjp};
use dioid_tensor::{Result, Tensor, Tree};

use super::masks::{any_to, compressed, count, everywhere};
use super::opaque::UsedOutput;
use super::probe::Filler;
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
            let value = self.values[step.outputs.start + output].bare();
            let usages =
                UsedOutput::new(step, inputs.clone(), (output, value), mask)?.of_inputs()?;
            for (keep, usage) in kept.iter_mut().zip(usages) {
                *keep = Some(union(keep.take(), usage)?);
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

fn union(usage: Usage, more: Tensor) -> Result<Tensor> {
    usage.map_or(Ok(more.clone()), |mask| mask.or(more))
}
