//! Running an operation, and entering it in the gradient graph and the open record.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{ForwardContext, Op, ShapeContext};
use crate::autograd::Node;
use crate::dtype::Buffer;
use crate::record::Tag;
use crate::{Device, Result, Tensor, bail};

/// An operation's outputs, followed by its extra outputs.
struct Outputs {
    tensors: SmallVec<[Tensor; 2]>,
    visible: usize,
}

impl Tensor {
    /// Runs an operation that has one output. See [`op`](crate::op) for an example.
    ///
    /// # Errors
    /// The operation's own, and if it has more or fewer outputs.
    #[inline]
    pub fn apply(op: impl Op, inputs: &[&Tensor]) -> Result<Tensor> {
        Ok(apply(op, inputs, true)?.tensors.swap_remove(0))
    }

    /// Runs an operation that has any number of outputs.
    ///
    /// # Errors
    /// The operation's own.
    pub fn apply_many(op: impl Op, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        apply(op, inputs, false).map(Outputs::into_visible)
    }
}

impl Outputs {
    fn into_visible(mut self) -> Vec<Tensor> {
        self.tensors.truncate(self.visible);
        self.tensors.into_vec()
    }
}

#[inline]
fn apply(op: impl Op, inputs: &[&Tensor], single: bool) -> Result<Outputs> {
    // Only an operation that is remembered needs a place on the heap.
    if inputs.iter().any(|input| input.edge.is_some() || input.tag.is_some()) {
        remember(Arc::new(op), inputs, single, false)
    } else {
        run(&op, inputs, single, false).map_err(|error| error.in_op(op.name()))
    }
}

/// Runs an operation that a record holds, and gives its outputs and then its extra outputs. Those
/// may be stand-ins unless `with_extras`.
pub fn apply_shared(op: Arc<dyn Op>, inputs: &[&Tensor], with_extras: bool) -> Result<Vec<Tensor>> {
    Ok(remember(op, inputs, false, with_extras)?.tensors.into_vec())
}

fn remember(
    op: Arc<dyn Op>,
    inputs: &[&Tensor],
    single: bool,
    with_extras: bool,
) -> Result<Outputs> {
    let tag = Tag::innermost(op.name(), inputs)?;
    let tracked = !op.detaches() && inputs.iter().any(|input| input.is_tracked());
    let mut outputs = run(&*op, inputs, single, tracked || with_extras)
        .map_err(|error| error.in_op(op.name()))?;
    if let Some(tag) = tag {
        tag.record(&op, inputs, &mut outputs.tensors, outputs.visible)?;
    }
    if tracked {
        Node::link(op, inputs, &mut outputs.tensors, outputs.visible);
    }
    Ok(outputs)
}

fn run(op: &dyn Op, inputs: &[&Tensor], single: bool, with_extras: bool) -> Result<Outputs> {
    let device = inputs.first().map_or(Device::CPU, |first| first.device.clone());
    if let Some(other) = inputs.iter().find(|input| input.device != device) {
        bail!(Device, "", "the inputs are on {device} and on {}", other.device);
    }
    let mut cx = ShapeContext { inputs, outputs: SmallVec::new(), extras: 0 };
    op.shapes(&mut cx)?;
    let ShapeContext { outputs: mut declared, extras, .. } = cx;
    let visible = declared.len() - extras;
    if single && visible != 1 {
        bail!(Op, "", "has {visible} outputs; run it with `apply_many`");
    }

    let mut buffers = SmallVec::<[Option<Arc<Buffer>>; 2]>::new();
    if inputs.iter().all(|input| input.buffer.is_some()) {
        if let (Some(input), Some((layout, _))) = (inputs.first(), declared.first_mut())
            && let Some(view) = op.view(&input.layout, layout)
        {
            *layout = view;
            buffers.push(input.buffer.clone());
        } else {
            let mut fresh = SmallVec::<[Buffer; 2]>::new();
            for (layout, dtype) in &declared[..if with_extras { declared.len() } else { visible }] {
                fresh.push(Buffer::zeroed(*dtype, layout.len())?);
            }
            let lent = fresh.iter_mut().map(Some).collect();
            op.forward(&mut ForwardContext { inputs, declared: &declared, buffers: lent, extras })?;
            buffers.extend(fresh.into_iter().map(|buffer| Some(Arc::new(buffer))));
        }
    }
    // Whatever was not computed is a stand-in.
    let mut buffers = buffers.into_iter();
    let tensors = declared
        .into_iter()
        .map(|(layout, dtype)| Tensor::new(buffers.next().flatten(), layout, dtype, device.clone()))
        .collect();
    Ok(Outputs { tensors, visible })
}
