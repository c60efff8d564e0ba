//! An inner loop that is all elementwise.

use std::collections::HashMap;

use dioid_cpu::pointwise::{Code, Function, Place, Rows};
use dioid_cpu::simd::{Level, Real};
use dioid_tensor::internal::{BatchContext, Dims, Record};
use dioid_tensor::op::{ForwardContext, ShapeContext};
use dioid_tensor::{DType, Element, Op, Result, Tensor};

use super::assembly::{Assembly, List, SMALL, fits, function_of};
use crate::operations::{Collect, Roles};
use crate::records::{TryVec, borrowed, like, output};

/// A whole inner loop that is elementwise, run by one kernel.
///
/// Its inputs are the carries and the code's inputs, all contiguous and widened. Its first outputs are the
/// carries' trajectories, `steps + 1` rows each. A step reads one row and writes the next, so the last
/// carry, the history and a stacked carry are all views of them.
pub struct Recurrence {
    code: Code,
    rows: Rows,
    shape: Dims,
    carries: usize,
    outputs: usize,
}

impl Recurrence {
    /// The outputs of the loop over `body`, if that is small and elementwise.
    pub fn apply(
        body: &Record,
        roles: &Roles,
        steps: usize,
        reverse: bool,
        inputs: &[Tensor],
    ) -> Result<Option<Vec<Tensor>>> {
        let (carries, all) = (roles.carries, body.steps.iter().collect::<Vec<_>>());
        let (before, after) = (&body.arguments[..carries], &body.results[..carries]);
        let Some(form) = like(body, before).next() else { return Ok(None) };
        let is_alike = |value: &Tensor| {
            value.shape() == form.shape() && value.dtype().wide() == form.dtype().wide()
        };
        if form.len() > SMALL
            || !form.dtype().is_float()
            || !form.device().is_cpu()
            || roles.results.contains(&Collect::Sum)
            || !like(body, before).all(is_alike)
            || !all
                .iter()
                .all(|step| is_alike(output(body, step)) && function_of(body, step).is_some())
            || !fits(&all, 3 * carries)
        {
            return Ok(None);
        }

        let mut places: HashMap<_, _> =
            before.iter().copied().zip((0..).map(Place::Before)).collect();
        let mut outputs = carries;
        for (index, &value) in body.results.iter().enumerate() {
            if !body.arguments.contains(&value) {
                places.entry(value).or_insert_with(|| {
                    outputs += usize::from(index >= carries);
                    Place::Output(if index < carries { index } else { outputs - 1 })
                });
            }
        }
        let mut assembly = Assembly::new(body, &all, places);
        for (carry, &value) in after.iter().enumerate() {
            let from = assembly.place(value);
            if from != Place::Output(carry) {
                assembly.code.push(Function::Copy, &[from], Place::Output(carry));
            }
        }

        let mut operands = inputs[..carries].iter().map(|x| x.widened()?.contiguous()).try_vec()?;
        for value in &assembly.inputs {
            let index =
                body.arguments.iter().position(|argument| argument == value).expect("an argument");
            let varies = &[index < roles.varying()];
            let cx = BatchContext { inputs: &inputs[index..=index], varies, steps };
            let shape =
                if cx.varies[0] { cx.with_steps(form.shape()) } else { form.shape().into() };
            operands
                .push(cx.aligned(0, form.rank())?.widened()?.broadcast_to(shape)?.contiguous()?);
        }
        let rows = Rows { steps, width: form.len(), reverse };
        let op = Self { code: assembly.code, rows, shape: form.shape().into(), carries, outputs };
        let made = Tensor::apply_many(op, &borrowed(&operands))?;

        let [given, taken] = if reverse { [1, 0] } else { [0, 1] };
        let result = |(index, &value): (usize, &usize)| {
            let wide = match assembly.places[&value] {
                _ if index < carries => made[index].index(0, taken * steps),
                Place::Before(carry) => made[carry].slice(0, given..given + steps),
                Place::Output(at) if at < carries => made[at].slice(0, taken..taken + steps),
                Place::Output(at) => Ok(made[at].clone()),
                _ => unreachable!("the inner loop stacks only its own values"),
            };
            wide?.to_dtype(body.values[value].dtype())
        };
        body.results.iter().enumerate().map(result).try_vec().map(Some)
    }

    fn run<T: Real + Element>(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (Rows { steps, width, reverse }, mut inputs, mut outputs) =
            (self.rows, List::new(), List::new());
        for input in cx.all_inputs() {
            inputs.push(input.values::<T>()?);
        }
        for index in 0..self.outputs {
            outputs.push(cx.output::<T>(index)?);
        }
        for (trajectory, init) in outputs.iter_mut().zip(&inputs[..self.carries]) {
            trajectory[usize::from(reverse) * steps * width..][..width].copy_from_slice(init);
        }
        let inputs: List<&[T]> = inputs[self.carries..].iter().map(|values| &**values).collect();
        Ok(self.code.run(Level::current(), self.rows, &inputs, &mut outputs)?)
    }
}

impl Op for Recurrence {
    fn name(&self) -> &str {
        "recurrence"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        (0..self.outputs).try_for_each(|index| {
            let rows = self.rows.steps + usize::from(index < self.carries);
            cx.output(&[&[rows], &self.shape[..]].concat(), cx.input(0)?.dtype())
        })
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        if cx.input(0)?.dtype() == DType::F32 { self.run::<f32>(cx) } else { self.run::<f64>(cx) }
    }
}
