//! The fused layers on the CPU.
//!
//! Rows are independent, so each row's live steps are closed up and the rows are sorted by their
//! number. *Round* `j` then takes the `j`-th live step of a prefix of the rows, and any mask costs
//! only its live steps. Rounds come in *chunks*: the products that do not wait for the state are
//! done once a chunk, which keeps them large and keeps memory from growing with the steps.
//!
//! An LSTM's projection is one more product a round: `h = weight_hr · m`, where `m = o * φ(c)`. It is
//! never wider than `H`, so `h` lies at the start of the rows and planes that would otherwise hold `m`.
//!
//! The functions here wrap whatever depends on the stored type in closures. The passes see only the
//! wide type, so f16 and bf16 share the code of f32.

mod activation;
mod backward;
mod deltas;
mod forward;
mod gates;
mod gradients;
mod products;
mod schedule;
mod step;
mod stored;
mod weights;

use std::any::Any;
use std::sync::Arc;

use dioid_cpu::contract::{Packed, Widened};
use dioid_tensor::internal::FloatElement;
use dioid_tensor::op::ForwardContext;
use dioid_tensor::{Result, Tensor, try_float};

use self::schedule::LiveMask;
use self::stored::{Sequence, writers};
use self::weights::{PackedWeights, kernel};
use super::plan::RnnPlan;
use crate::layout::LayerForm;

/// [`PackedWeights`] of either wide type.
pub type Prepared = Arc<dyn Any + Send + Sync>;

/// Packs the checked tensors of a layer, which have values.
pub fn prepare(form: LayerForm, tensors: &[Tensor]) -> Result<Prepared> {
    let tensors: Vec<_> = tensors.iter().map(|t| t.detach().contiguous()).collect::<Result<_>>()?;
    let inputs: Vec<_> = tensors.iter().map(Tensor::as_input).collect();
    try_float!(tensors[0].dtype(), F => {
        // Borrowing the values tells a loop's record that its body has read them.
        tensors.iter().try_for_each(|tensor| tensor.as_slice::<F>().map(drop))?;
        Ok(Arc::new(PackedWeights::new::<F>(form, &inputs)?) as Prepared)
    })
}

pub fn forward<F: FloatElement>(
    plan: &RnnPlan,
    prepared: &[Option<Prepared>],
    cx: &mut ForwardContext<'_>,
) -> Result<()> {
    let RnnPlan { cell, layout, projects, rows, steps, .. } = *plan;
    if rows == 0 {
        return Ok(());
    }
    let (live, x) = (LiveMask::read(plan, cx)?, Sequence::new::<F>(cx.input(0)?, plan.time_major)?);
    let form = LayerForm { cell, layout, projects };
    let mut weights = Vec::with_capacity(plan.directions);
    for (direction, prepared) in prepared.iter().enumerate() {
        let tensors = &cx.all_inputs()[plan.weights(direction)..][..plan.tensors];
        weights.push(match prepared.clone().and_then(|prepared| prepared.downcast().ok()) {
            Some(prepared) => prepared,
            None => Arc::new(PackedWeights::new::<F>(form, tensors)?),
        });
    }
    let writes_all = live.count(0..rows) == rows * steps && steps > 0;
    let outputs = if writes_all { cx.output::<F>(0)? } else { cx.zeroed_output(0)? };
    let groups = forward::row_groups(plan, &live);
    forward::run(plan, &live, &x, &weights, &groups, writers(plan, &groups, outputs)?, cx)
}

pub fn backward<F: FloatElement>(
    plan: &RnnPlan,
    wanted: &[bool],
    cx: &mut ForwardContext<'_>,
) -> Result<()> {
    let (live, inputs) = (LiveMask::read(plan, cx)?, cx.all_inputs());
    let x = Sequence::new::<F>(inputs[0], plan.time_major)?;
    let cotangent = Sequence::new::<F>(inputs[plan.input_count() + 1], plan.time_major)?;
    let pack = |input: usize, rows| {
        let transposed = kernel::<F>(plan.layout, inputs[input])?.t();
        Ok(Packed::new(&Widened(transposed.row_block(rows)))?)
    };
    backward::run(plan, wanted, &live, &x, &cotangent, &pack, cx)
}
