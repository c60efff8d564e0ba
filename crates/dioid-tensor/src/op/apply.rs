//! Running an operation, and entering it in the gradient graph and the open record.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{ForwardContext, Input, Op, ShapeContext};
use crate::autograd::Node;
use crate::dtype::Buffer;
use crate::foreign::{Hold, Room};
use crate::record::Tag;
use crate::{Destination, Device, Result, Scope, Tensor, bail};

/// An operation's outputs, followed by its residuals.
struct Outputs {
    tensors: SmallVec<[Tensor; 2]>,
    visible: usize,
}

impl Tensor {
    /// Runs an operation that has one output. See [`op`](crate::op) for how to write one.
    ///
    /// A float output is tracked if an input is. It is a stand-in if an input is.
    ///
    /// # Errors
    /// As [`apply_many`](Self::apply_many), and if the operation has more or fewer outputs.
    #[inline(never)]
    pub fn apply(op: impl Op, inputs: &[&Tensor]) -> Result<Tensor> {
        Outputs::into_only(apply(op, inputs, true))
    }

    /// Runs an operation that has any number of outputs, and gives them in the order declared.
    /// Residuals are left out.
    ///
    /// # Errors
    /// The operation's own; if the inputs are on different devices, or on one where the operation
    /// has no path (your own have only the CPU); or if an output is too large to allocate.
    pub fn apply_many(op: impl Op, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        apply(op, inputs, false).map(Outputs::into_visible)
    }
}

impl Outputs {
    /// Puts values in place of the first stand-ins.
    fn replace(&mut self, values: Vec<Tensor>) {
        for (slot, value) in self.tensors.iter_mut().zip(values) {
            debug_assert!(slot.shape() == value.shape() && slot.dtype == value.dtype);
            *slot = value.bare();
        }
    }

    fn into_only(outputs: Result<Self>) -> Result<Tensor> {
        Ok(outputs?.tensors.swap_remove(0))
    }

    fn into_visible(mut self) -> Vec<Tensor> {
        self.tensors.truncate(self.visible);
        self.tensors.into_vec()
    }
}

/// Everything beneath this is compiled once, for `dyn Op`.
fn apply(op: impl Op, inputs: &[&Tensor], single: bool) -> Result<Outputs> {
    // Only an operation that is remembered needs a place on the heap.
    if is_remembered(inputs) {
        run_remembered(Arc::new(op), inputs, single)
    } else {
        run_once(&op, inputs, single)
    }
}

fn is_remembered(inputs: &[&Tensor]) -> bool {
    inputs.iter().any(|input| input.edge.is_some() || input.tag.is_some())
}

fn run_remembered(op: Arc<dyn Op>, inputs: &[&Tensor], single: bool) -> Result<Outputs> {
    remember(&op, inputs, |tracked| run(&*op, inputs, single, tracked, &mut []))
}

fn run_once(op: &dyn Op, inputs: &[&Tensor], single: bool) -> Result<Outputs> {
    run(op, inputs, single, false, &mut []).map_err(|error| error.in_op(op.name()))
}

/// Runs an operation that a record holds, and gives its outputs and then its residuals. Those
/// may be stand-ins unless `with_residuals`.
pub fn apply_shared(
    op: Arc<dyn Op>,
    inputs: &[&Tensor],
    with_residuals: bool,
) -> Result<Vec<Tensor>> {
    let outputs = remember(&op, inputs, |tracked| {
        run(&*op, inputs, false, tracked || with_residuals, &mut [])
    });
    Ok(outputs?.tensors.into_vec())
}

/// As [`apply_shared`], outside any history and any record, on inputs that have values.
///
/// An output that is computed goes into its destination, if it has one on its device. That is then taken, and
/// on the CPU the output borrows it from `scope`. The destinations have the outputs' dtypes and sizes.
pub fn apply_into<'env>(
    op: &dyn Op,
    inputs: &[&Tensor],
    with_residuals: bool,
    destinations: &mut [Option<Destination<'env>>],
    scope: &Scope<'env>,
) -> Result<Vec<Tensor>> {
    let outputs = run(op, inputs, false, with_residuals, destinations);
    let mut outputs = outputs.map_err(|error| error.in_op(op.name()))?.tensors.into_vec();
    for (output, destination) in outputs.iter_mut().zip(destinations) {
        let is_written = |Destination(room): &mut Destination<'_>| match room {
            Room::Host(_) => output.is_stand_in(),
            #[cfg(feature = "cuda")]
            Room::Device(room) => crate::cuda::fills(output, room),
        };
        if let Some(Destination(Room::Host(written))) = destination.take_if(is_written) {
            *output = scope.lend(written.into_shared()?, output.layout.clone());
        }
    }
    Ok(outputs)
}

/// As [`Tensor::apply_many`], where the outputs are known already. `known` is told whether the
/// residuals must follow them, and is not asked if an input is a stand-in.
pub fn adopt(
    op: Arc<dyn Op>,
    inputs: &[&Tensor],
    known: impl FnOnce(bool) -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    let outputs = remember(&op, inputs, |tracked| {
        let shapes: SmallVec<[_; 4]> =
            inputs.iter().map(|input| Input::new(None, &input.layout, input.dtype)).collect();
        let mut outputs = declare(&*op, &shapes, &device(inputs)?)?;
        if !inputs.iter().any(|input| input.is_stand_in()) {
            outputs.replace(known(tracked)?);
        }
        Ok(outputs)
    });
    outputs.map(Outputs::into_visible)
}

/// Enters what `run` gives, when told whether the result is tracked.
fn remember(
    op: &Arc<dyn Op>,
    inputs: &[&Tensor],
    run: impl FnOnce(bool) -> Result<Outputs>,
) -> Result<Outputs> {
    let tag = Tag::innermost(op.name(), inputs)?;
    let tracked = !op.planning().detaches() && inputs.iter().any(|input| input.is_tracked());
    let mut outputs = run(tracked).map_err(|error| error.in_op(op.name()))?;
    if let Some(tag) = tag {
        tag.record(op, inputs, &mut outputs.tensors, outputs.visible)?;
    }
    if tracked {
        Node::link(Arc::clone(op), inputs, &mut outputs.tensors, outputs.visible);
    }
    Ok(outputs)
}

fn device(inputs: &[&Tensor]) -> Result<Device> {
    let device = inputs.first().map_or(Device::CPU, |first| first.device.clone());
    if let Some(other) = inputs.iter().map(|input| &input.device).find(|&other| *other != device) {
        bail!(Device, "", "the inputs are on {device} and on {other}; move one with `to_device`");
    }
    Ok(device)
}

/// The outputs, as stand-ins.
fn declare(op: &dyn Op, inputs: &[Input<'_>], device: &Device) -> Result<Outputs> {
    let mut cx = ShapeContext { inputs, outputs: SmallVec::new(), residuals: 0 };
    op.shapes(&mut cx)?;
    let visible = cx.outputs.len() - cx.residuals;
    let stand_in = |(layout, dtype)| Tensor::new(None, layout, dtype, device.clone());
    Ok(Outputs { tensors: cx.outputs.into_iter().map(stand_in).collect(), visible })
}

/// Whatever is not computed, or is computed in its destination, stays a stand-in.
fn run(
    op: &dyn Op,
    tensors: &[&Tensor],
    single: bool,
    with_residuals: bool,
    destinations: &mut [Option<Destination<'_>>],
) -> Result<Outputs> {
    let holds: SmallVec<[_; 4]> = tensors.iter().map(|tensor| tensor.hold()).collect();
    let inputs: SmallVec<[_; 4]> = holds.iter().map(Hold::input).collect();
    let device = device(tensors)?;
    let mut outputs = declare(op, &inputs, op.planning().destination().unwrap_or(&device))?;
    let (all, visible) = (outputs.tensors.len(), outputs.visible);
    if single && visible != 1 {
        bail!(Op, "", "has {visible} outputs; run it with `apply_many`");
    }
    if tensors.iter().any(|input| input.is_stand_in()) {
        return Ok(outputs);
    }
    if let (Some(input), Some(output)) = (tensors.first(), outputs.tensors.first_mut())
        && let Some(view) = op.planning().view(&input.layout, &output.layout)
    {
        (output.layout, output.buffer) = (view, input.buffer.clone());
    } else if let Some(values) = op.planning().evaluate(tensors, with_residuals)? {
        outputs.replace(values);
    } else if !device.is_cpu() {
        #[cfg(feature = "cuda")]
        {
            let wanted = &outputs.tensors[..if with_residuals { all } else { visible }];
            outputs.replace(crate::cuda::run(op, tensors, wanted, destinations)?);
        }
    } else {
        let declared: SmallVec<[_; 2]> =
            outputs.tensors.iter().map(|output| (output.layout.clone(), output.dtype)).collect();
        let mut fresh = SmallVec::<[Option<Buffer>; 2]>::new();
        for (layout, dtype) in &declared[..if with_residuals { all } else { visible }] {
            let given = destinations.get_mut(fresh.len()).and_then(Option::as_mut);
            let is_given = given.and_then(Destination::on_host).is_some();
            fresh.push((!is_given).then(|| Buffer::unspecified(*dtype, layout.len())).transpose()?);
        }
        let mut cx = ForwardContext::new(&inputs, &declared, all - visible);
        cx.fresh = fresh.iter().all(Option::is_some);
        let mut given =
            destinations.iter_mut().flatten().filter_map(|own| Some(own.on_host()?.reborrow()));
        for buffer in &mut fresh {
            cx.lend(
                buffer.as_mut().map(Buffer::slice_mut).or_else(|| given.next()).unwrap_or_default(),
            );
        }
        op.forward(&mut cx)?;
        drop(cx);
        for (output, buffer) in outputs.tensors.iter_mut().zip(fresh) {
            output.buffer = buffer.and_then(Buffer::shared);
        }
    }
    Ok(outputs)
}
