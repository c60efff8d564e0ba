//! A chunk's operations, bound to their memory. Running them checks no shape and allocates nothing.

use std::sync::Arc;

use dioid_tensor::internal::{Layout, PreparedForward, SliceMut};
use dioid_tensor::op::{ForwardContext, Input};
use dioid_tensor::{DType, Op, Result, Tensor};
use smallvec::SmallVec;

/// The memory that a value is a view of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    /// One of the loop's inputs, from `lead` elements before the first that this step reads. It
    /// moves by `stride` a step. A `local` one starts where the stacked outputs do.
    Input { index: usize, lead: usize, stride: isize, local: bool },
    /// A hoisted value or a constant.
    Constant(usize),
    /// Writable memory.
    Slot(SlotRef),
}

/// Writable memory. A stacked output moves by `stride` a step, and a buffer stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SlotRef {
    pub index: usize,
    pub stride: usize,
}

/// A view of some memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MemoryView {
    pub base: Base,
    pub layout: Layout,
    pub dtype: DType,
}

pub struct Instruction {
    pub op: Arc<dyn Op>,
    /// It runs in place of the operation's `forward`.
    pub prepared: Option<PreparedForward>,
    pub inputs: Vec<MemoryView>,
    /// The outputs, then the residuals.
    pub declared: Vec<(Layout, DType)>,
    pub residuals: usize,
    /// Where each output goes, and its length. Residuals that nothing reads are not here.
    pub outputs: Vec<(SlotRef, usize)>,
}

pub struct Program {
    /// The steps of the loop that one run does.
    pub steps: usize,
    /// About how much work that is.
    pub work: usize,
    pub code: Vec<Instruction>,
}

/// The memory of one run.
pub struct RunMemory<'a, 'b> {
    pub inputs: &'a [Input<'a>],
    pub constants: &'a [Tensor],
    pub slots: &'a mut [SliceMut<'b>],
    /// The first step, in the sequences and in the stacked outputs.
    pub step: usize,
    pub row: usize,
}

impl RunMemory<'_, '_> {
    /// Gives `take` an operand, with its values unless its memory is absent, as it is while a program is compiled.
    ///
    /// A returned operand would pass through the stack, and stall the loads that follow.
    #[inline(always)]
    pub fn read<'a>(&'a self, operand: &'a MemoryView, mut take: impl FnMut(Input<'a>)) {
        let MemoryView { layout, dtype, .. } = operand;
        let (memory, start) = match operand.base {
            Base::Input { index, lead, stride, local } => {
                let (input, step) = (&self.inputs[index], if local { self.row } else { self.step });
                let first = input.layout().offset().wrapping_add_signed(step as isize * stride);
                (input.memory(), first.saturating_sub(lead))
            }
            Base::Constant(index) => (self.constants[index].as_input().memory(), 0),
            Base::Slot(SlotRef { index, stride }) => {
                (self.slots.get(index).map(SliceMut::shared), self.row * stride)
            }
        };
        match memory {
            Some(memory) => take(Input::new(Some(memory.skip(start)), layout, *dtype)),
            None => take(Input::new(None, layout, *dtype)),
        }
    }
}

impl Program {
    /// The most outputs of one instruction.
    pub fn most_outputs(&self) -> usize {
        self.code.iter().map(|instruction| instruction.outputs.len()).max().unwrap_or(0)
    }

    /// An instruction's outputs leave the slots for `taken` while it reads the others. That holds
    /// [`Self::most_outputs`] empty slices.
    #[inline]
    pub fn run<'b>(&self, frame: &mut RunMemory<'_, 'b>, taken: &mut [SliceMut<'b>]) -> Result<()> {
        for instruction in &self.code {
            instruction.swap_outputs(frame.slots, taken);
            instruction.run(frame, taken)?;
            instruction.swap_outputs(frame.slots, taken);
        }
        Ok(())
    }
}

impl Instruction {
    #[inline(always)]
    fn swap_outputs<'a>(&self, slots: &mut [SliceMut<'a>], taken: &mut [SliceMut<'a>]) {
        for (memory, (slot, _)) in taken.iter_mut().zip(&self.outputs) {
            std::mem::swap(memory, &mut slots[slot.index]);
        }
    }

    #[inline(always)]
    fn run(&self, frame: &RunMemory<'_, '_>, outputs: &mut [SliceMut<'_>]) -> Result<()> {
        let mut inputs = SmallVec::<[_; 16]>::new();
        for operand in &self.inputs {
            frame.read(
                operand,
                #[inline(always)]
                |input| inputs.push(input),
            );
        }
        let mut cx = ForwardContext::new(&inputs, &self.declared, self.residuals);
        for (memory, &(SlotRef { stride, .. }, len)) in outputs.iter_mut().zip(&self.outputs) {
            cx.lend(memory.borrow(frame.row * stride..frame.row * stride + len));
        }
        let outcome = match &self.prepared {
            Some(forward) => forward(&mut cx),
            None => self.op.forward(&mut cx),
        };
        outcome.map_err(|error| error.in_op(self.op.name()))
    }
}
