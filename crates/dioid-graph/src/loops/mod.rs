//! The one loop operation. `map`, `scan` and their gradients of every order are cases of it.
//!
//! ```text
//! for i in 0..length:                                    or from the last step down
//!     (carries, stacked[i], terms) = body(carries, sequences[i], shared)
//!     sums += terms
//! ```
//!
//! On the CPU it is [planned](crate::plan) from shapes, and the plan is [run](crate::run) on memory.

mod backward;
#[cfg(feature = "cuda")]
mod cuda;
mod history;
mod start;

use dioid_tensor::internal::{
    BatchContext, Batched, KeyContext, Planning, PreparedForward, Record, SliceMut, hooks,
    move_axis,
};
use dioid_tensor::op::{BackwardContext, ForwardContext, Input, SaveContext, ShapeContext};
use dioid_tensor::{Op, Result, Tensor};
use smallvec::SmallVec;

pub use self::backward::Reversal;
#[cfg(feature = "cuda")]
pub use self::cuda::Replay;
use crate::operations::{Collect, Loop};
use crate::records::{TryVec, borrowed, like};
use crate::run::Runner;
use crate::{keys, plan};

impl Loop {
    fn run(&self, inputs: &[Input<'_>], mut outputs: Vec<SliceMut<'_>>) -> Result<()> {
        if self.length == 0 {
            outputs.iter_mut().for_each(SliceMut::clear);
            let mut carries = inputs[..self.roles.carries].iter().zip(outputs);
            return carries.try_for_each(|(init, out)| init.copy_to(out));
        }
        let runner = self.runner(inputs, outputs.len() > self.roles.results.len())?;
        runner.run(inputs, &mut outputs, self.length)
    }

    /// Runs the loop.
    pub fn apply(self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Tensor::apply_many(self, &borrowed(inputs))
    }

    /// Declares the outputs, and the history if it is given a number of rows.
    pub fn declare(&self, cx: &mut ShapeContext<'_>, history: Option<usize>) -> Result<()> {
        for (result, role) in like(&self.body, &self.body.results).zip(&self.roles.results) {
            let steps = &[self.length][..usize::from(*role == Collect::Stack)];
            cx.output(&[steps, result.shape()].concat(), result.dtype())?;
        }
        let Some(rows) = history else { return Ok(()) };
        self.carries().try_for_each(|one| cx.extra(&[&[rows], one.shape()].concat(), one.dtype()))
    }

    /// A runner for any range of steps, which holds little. The first `local` sequences start at the
    /// range's first step, as the stacked outputs do.
    pub fn stepper(&self, inputs: &[Input<'_>], local: usize) -> Result<Runner> {
        Runner::new(&*self.plans.segments.get(&|| plan::for_segments(self, false))?, inputs, local)
    }

    /// As [`stepper`](Self::stepper), giving only the last carries and perhaps the history.
    pub fn advancer(&self, inputs: &[Input<'_>], history: bool) -> Result<Runner> {
        let plan = || plan::for_segments(&self.carries_only(), history);
        Runner::new(&*self.plans.segments_of_carries[usize::from(history)].get(&plan)?, inputs, 0)
    }

    fn runner(&self, inputs: &[Input<'_>], history: bool) -> Result<Runner> {
        let plan = || plan::for_whole(self, history);
        Runner::new(&*self.plans.whole[usize::from(history)].get(&plan)?, inputs, 0)
    }
}

impl Op for Loop {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        self.name
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        self.declare(cx, Some(self.length))
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        self.run(cx.all_inputs(), cx.all_outputs().collect())
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        backward::backward(self, cx)
    }
}

impl Planning for Loop {
    fn differentiates_residuals(&self) -> bool {
        true
    }

    fn keys(&self, cx: &KeyContext<'_>) -> Result<Vec<Tensor>> {
        if self.recomputes { Ok(Vec::new()) } else { keys::of_loop(self, cx) }
    }

    fn options(&self) -> String {
        format!("length {}{}", self.length, if self.reverse { ", reverse" } else { "" })
    }

    fn body(&self) -> Option<&Record> {
        Some(&self.body)
    }

    /// One loop whose every step serves the whole batch.
    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        let (carries, varying) = (self.roles.carries, self.roles.varying());
        let mut varies = cx.varies.to_vec();
        varies[..carries].fill(true);
        let Some(body) = plan::batch_all(&self.body, &varies, cx.steps)? else { return Ok(None) };
        let inputs = (0..varies.len()).map(|input| match input {
            _ if input < carries => cx.stacked(input),
            _ if input < varying && varies[input] => move_axis(&cx.inputs[input], 0, 1),
            _ => Ok(cx.inputs[input].clone()),
        });
        let outputs = cx.apply(self.with_body(body), &inputs.try_vec()?)?.into_iter().flatten();
        let restore = |(index, output)| match self.roles.results.get(index) {
            Some(Collect::Carry | Collect::Sum) => Ok(output),
            _ => move_axis(&output, 1, 0),
        };
        outputs.enumerate().map(restore).try_vec().map(Some)
    }

    fn prepare(&self, inputs: &[Input<'_>], history: bool) -> Result<Option<PreparedForward>> {
        if self.length == 0 {
            return Ok(None);
        }
        // A loop inside another keeps its buffers and its hoisted work from call to call.
        let (runner, length) = (self.runner(inputs, history)?, self.length);
        Ok(Some(Box::new(move |cx| {
            let mut outputs: SmallVec<[_; 16]> = cx.all_outputs().collect();
            runner.run(cx.all_inputs(), &mut outputs, length)
        })))
    }
}
