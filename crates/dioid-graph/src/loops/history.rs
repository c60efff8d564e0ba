//! A loop's history, as the backward loop of a gated loop reads it.
//!
//! A second derivative gives the whole history a cotangent, with zeros where the first one read no
//! carry. Those would make every carry [live](crate::activity) at every step. So [`History`]
//! remembers which carries were, and passes the history's cotangent back through those alone.

use dioid_tensor::internal::{Planning, Record, hooks};
use dioid_tensor::op::{BackwardContext, ForwardContext, ShapeContext};
use dioid_tensor::{Op, Result, Tensor};

use super::backward::Reversal;
use crate::activity::Liveness;
use crate::operations::History;
use crate::pullback::wanted_inputs;
use crate::records::TryVec;

impl Op for History {
    hooks!(Planning);

    fn name(&self) -> &str {
        "history"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        (self.steps.body.arguments.len()..cx.input_count())
            .try_for_each(|input| cx.output(cx.input(input)?.shape(), cx.input(input)?.dtype()))
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let history = self.among(cx.all_inputs());
        history.iter().zip(cx.all_outputs()).try_for_each(|(carries, out)| carries.copy_to(out))
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let Self { steps, seeded } = self;
        let (carries, mut inputs) = (steps.roles.carries, cx.all_inputs()?);
        inputs.truncate(steps.body.arguments.len());
        let zeros = |output: usize| {
            (output < carries && seeded[output]).then(|| inputs[output].zeros_like())
        };
        let outputs = (0..steps.roles.results.len()).map(zeros);
        let cotangents: Vec<_> = outputs.chain(cx.cotangents().iter().cloned()).collect();

        let mut liveness = Liveness::new(steps, &wanted_inputs(cx)[..inputs.len()], seeded);
        for (seeded, cotangent) in liveness.seeded.iter_mut().zip(&cotangents).skip(carries) {
            *seeded = cotangent.is_some();
        }
        let reversal = Reversal::new(steps, &liveness)?;
        let history = (0..carries).map(|carry| cx.output(carry)).try_vec()?;
        let inputs = reversal.inputs(steps, &inputs, &history, &cotangents)?;
        Reversal::finish(&reversal.targets, reversal.reverse.apply(&inputs)?, cx)
    }
}

impl Planning for History {
    fn evaluate(&self, inputs: &[&Tensor], _: bool) -> Result<Option<Vec<Tensor>>> {
        Ok(Some(self.among(inputs).iter().map(|carries| carries.bare()).collect()))
    }

    fn body(&self) -> Option<&Record> {
        self.steps.body()
    }
}
