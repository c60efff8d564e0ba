//! Binding a chunk's graph to memory: views are resolved, fixed work is done, and buffers are assigned.

use std::collections::HashMap;
use std::sync::Arc;

use dioid_cpu::parallel::ELEMENT_WORK;
use dioid_tensor::internal::{Buffer, Layout, Record, Step};
use dioid_tensor::op::{ForwardContext, Input};
use dioid_tensor::{DType, Result, Tensor};

use super::program::{Base, Instruction, MemoryView, Program, RunMemory, SlotRef};
use crate::identity::Identity;
use crate::operations::{ChunkGraph, Collect, LoopPlan};
use crate::records::{TryVec, like};

/// The work of getting an operation started.
const INSTRUCTION_WORK: usize = 4096;

/// What a loop's chunks share.
pub struct Compiler<'a> {
    plan: &'a LoopPlan,
    /// Only the shared ones may have values.
    inputs: Vec<Input<'a>>,
    /// The number of sequences that start where the stacked outputs do.
    local: usize,
    pub constants: Vec<Tensor>,
    /// The first constant that each hoisted step made.
    hoisted: HashMap<(*const (), bool, Vec<MemoryView>), usize>,
    /// The dtype and length of each slot's buffer.
    pub buffers: Vec<(DType, usize)>,
}

fn declared(like: &Tensor) -> (Layout, DType) {
    (like.as_input().layout().clone(), like.dtype())
}

fn buffer(index: usize) -> SlotRef {
    SlotRef { index, stride: 0 }
}

impl<'a> Compiler<'a> {
    pub fn new(plan: &'a LoopPlan, inputs: &[Input<'a>], local: usize) -> Self {
        let (roles, graph) = (&plan.roles, &plan.chunks[0].graph);
        let mut inputs = inputs.to_vec();
        for input in &mut inputs[..roles.varying()] {
            *input = Input::new(None, input.layout(), input.dtype());
        }
        let mut buffers = Vec::new();
        for (like, &role) in like(graph, &graph.results).zip(&roles.results) {
            buffers.push((like.dtype(), if role == Collect::Stack { 0 } else { like.len() }));
        }
        buffers.extend_from_within(..roles.carries);
        Self { plan, inputs, local, constants: Vec::new(), hoisted: HashMap::new(), buffers }
    }

    /// The slots before the temporaries.
    fn reserved(&self) -> usize {
        self.plan.roles.results.len() + self.plan.roles.carries
    }

    fn argument(&self, index: usize, like: &Tensor, steps: Option<usize>) -> MemoryView {
        let (roles, given, dtype) = (&self.plan.roles, self.inputs[index].layout(), like.dtype());
        if index < roles.carries {
            let base = Base::Slot(buffer(roles.results.len() + index));
            return MemoryView { base, layout: declared(like).0, dtype };
        }
        let (layout, stride) = if index < roles.varying() {
            (given.leading(steps).rebased(), given.strides()[0])
        } else {
            (given.rebased(), 0)
        };
        // An empty view's offset and strides mean nothing.
        let (lead, stride) =
            if like.is_empty() { (usize::MAX, 0) } else { (layout.offset(), stride) };
        let local = index < roles.carries + self.local;
        MemoryView { base: Base::Input { index, lead, stride, local }, layout, dtype }
    }

    fn constant(&self, index: usize) -> MemoryView {
        let (layout, dtype) = declared(&self.constants[index]);
        MemoryView { base: Base::Constant(index), layout, dtype }
    }

    pub fn program(&mut self, chunk: &ChunkGraph) -> Result<Program> {
        let (graph, reserved) = (&chunk.graph, self.reserved());
        let mut operands = vec![None; graph.values.len()];
        for (index, &value) in graph.arguments.iter().enumerate() {
            operands[value] = Some(self.argument(index, &graph.values[value], chunk.steps));
        }
        for (value, capture) in &graph.captures {
            self.constants.push(capture.bare());
            operands[*value] = Some(self.constant(self.constants.len() - 1));
        }
        let get = |operands: &[Option<MemoryView>], values: &[usize]| -> Vec<MemoryView> {
            let operand = |&at: &usize| operands[at].clone().expect("it is made before it is read");
            values.iter().map(operand).collect()
        };
        let (mut code, read) = (Vec::new(), graph.last_uses());
        for step in &graph.steps {
            let residuals = read[step.residuals.clone()].iter().any(Option::is_some);
            let outputs =
                self.step(graph, step, get(&operands, &step.inputs), residuals, &mut code)?;
            step.made().zip(outputs).for_each(|(value, operand)| operands[value] = Some(operand));
        }

        // A result that is all of some instruction's output is written in place, and any other is copied.
        let mut slots = HashMap::new();
        for (index, operand) in get(&operands, &graph.results).into_iter().enumerate() {
            let stacked = self.plan.roles.results[index] == Collect::Stack;
            let slot = SlotRef { index, stride: if stacked { self.plan.sizes[index] } else { 0 } };
            if let Base::Slot(SlotRef { index: made, .. }) = operand.base
                && made >= reserved
                && !slots.contains_key(&made)
                && operand.layout.range() == Some(0..graph.values[made - reserved].len())
            {
                slots.insert(made, slot);
                continue;
            }
            let declared = vec![declared(&graph.values[graph.results[index]])];
            let (op, outputs) = (Arc::new(Identity::Copy), vec![(slot, operand.layout.len())]);
            let (inputs, prepared) = (vec![operand], None);
            code.push(Instruction { op, prepared, inputs, declared, residuals: 0, outputs });
        }
        self.assign(&mut code, slots);

        let mut elements = 0usize;
        for instruction in &code {
            let read = instruction.inputs.iter().map(|input| input.layout.len());
            let written = instruction.outputs.iter().map(|&(_, len)| len);
            elements = read.chain(written).fold(elements, usize::saturating_add);
        }
        let work =
            elements.saturating_mul(ELEMENT_WORK / 2).saturating_add(code.len() * INSTRUCTION_WORK);
        Ok(Program { steps: chunk.steps.unwrap_or(1), work, code })
    }

    /// Resolves, hoists or lists one step, and gives its outputs. Until buffers are assigned, an
    /// instruction's outputs have slots numbered after their values.
    fn step(
        &mut self,
        graph: &Record,
        step: &Step,
        inputs: Vec<MemoryView>,
        with_residuals: bool,
        code: &mut Vec<Instruction>,
    ) -> Result<Vec<MemoryView>> {
        let declared: Vec<_> = graph.values[step.made()].iter().map(declared).collect();
        if let Some(layout) = step.op.planning().view(&inputs[0].layout, &declared[0].0) {
            return Ok(vec![MemoryView { layout, ..inputs[0].clone() }]);
        }
        let made = &declared[..if with_residuals { declared.len() } else { step.outputs.len() }];
        let constants = &self.constants[..];
        let frame = RunMemory { inputs: &self.inputs, constants, slots: &mut [], step: 0, row: 0 };
        let mut views = Vec::with_capacity(inputs.len());
        inputs.iter().for_each(|operand| frame.read(operand, |view| views.push(view)));
        let name = |error: dioid_tensor::Error| error.in_op(step.op.name());

        // If all inputs are fixed, the step is computed here, once for all chunks and threads.
        if views.iter().all(|view| view.memory().is_some()) {
            let key = (Arc::as_ptr(&step.op).cast(), with_residuals, inputs.clone());
            let first = self.hoisted.get(&key).copied().unwrap_or(self.constants.len());
            if first == self.constants.len() {
                let room =
                    |(layout, dtype): &(Layout, _)| Buffer::unspecified(*dtype, layout.len());
                let mut buffers = made.iter().map(room).try_vec().map_err(name)?;
                let mut cx = ForwardContext::new(&views, &declared, step.residuals.len());
                buffers.iter_mut().for_each(|buffer| cx.lend(buffer.slice_mut()));
                step.op.forward(&mut cx).map_err(name)?;
                drop(cx);
                for (buffer, (layout, _)) in buffers.into_iter().zip(made) {
                    self.constants.push(Tensor::from_buffer(buffer, layout.shape())?);
                }
                self.hoisted.insert(key, first);
            }
            return Ok((first..first + made.len()).map(|index| self.constant(index)).collect());
        }

        let prepared = step.op.planning().prepare(&views, with_residuals).map_err(name)?;
        let (mut outputs, mut operands) = (Vec::new(), Vec::new());
        let first = self.reserved() + step.outputs.start;
        for ((layout, dtype), index) in made.iter().cloned().zip(first..) {
            outputs.push((buffer(index), layout.len()));
            operands.push(MemoryView { base: Base::Slot(buffer(index)), layout, dtype });
        }
        let (op, residuals) = (Arc::clone(&step.op), step.residuals.len());
        code.push(Instruction { op, prepared, inputs, declared, residuals, outputs });
        Ok(operands)
    }

    /// Gives a temporary to each output that is not in `slots`. One is reused after its last reader.
    fn assign(&mut self, code: &mut [Instruction], mut slots: HashMap<usize, SlotRef>) {
        let reserved = self.reserved();
        let made = |base: Base| match base {
            Base::Slot(slot) if slot.index >= reserved => Some(slot.index),
            _ => None,
        };
        let mut last = HashMap::new();
        for (at, instruction) in code.iter().enumerate() {
            let written = instruction.outputs.iter().map(|&(slot, _)| Base::Slot(slot));
            let touched = instruction.inputs.iter().map(|input| input.base).chain(written);
            last.extend(touched.filter_map(made).map(|index| (index, at)));
        }
        let mut free: Vec<_> = (reserved..self.buffers.len()).collect();
        for (at, instruction) in code.iter_mut().enumerate() {
            let mut touched = Vec::new();
            for input in &mut instruction.inputs {
                if let Some(index) = made(input.base) {
                    touched.push(index);
                    input.base = Base::Slot(slots[&index]);
                }
            }
            let outputs = instruction.outputs.iter_mut().zip(&instruction.declared);
            for ((slot, len), &(_, dtype)) in outputs {
                if let Some(index) = made(Base::Slot(*slot)) {
                    touched.push(index);
                    let temporary = || buffer(self.temporary(&mut free, dtype, *len));
                    *slot = *slots.entry(index).or_insert_with(temporary);
                }
            }
            touched.retain(|index| last[index] == at);
            let ended = touched.iter().filter_map(|index| slots.remove(index));
            free.extend(ended.map(|slot| slot.index).filter(|&index| index >= reserved));
        }
    }

    /// The smallest free buffer that is large enough, or else the largest, grown, or else a new one.
    fn temporary(&mut self, free: &mut Vec<usize>, dtype: DType, len: usize) -> usize {
        let suited = free.iter().enumerate().filter(|(_, index)| self.buffers[**index].0 == dtype);
        let best = suited.min_by_key(|(_, index)| {
            (self.buffers[**index].1 < len, self.buffers[**index].1.abs_diff(len))
        });
        let index = best.map(|(at, _)| at).map(|at| free.swap_remove(at)).unwrap_or_else(|| {
            self.buffers.push((dtype, 0));
            self.buffers.len() - 1
        });
        self.buffers[index].1 = len.max(self.buffers[index].1);
        index
    }
}
