//! Binding a stage's graph to memory: views are resolved, fixed work is done, and buffers are assigned.

use std::collections::HashMap;
use std::sync::Arc;

use dioid_cpu::parallel::ELEMENT_WORK;
use dioid_tensor::internal::{Buffer, Layout, Record, Step};
use dioid_tensor::op::{ForwardContext, Input, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor};

use super::program::{Base, Frame, Node, Operand, Program, Slot};
use crate::loops::Collect;
use crate::plan::{Plan, Stage};
use crate::records::like;

/// The work of getting an operation started.
const NODE_WORK: usize = 4096;

/// What a loop's stages share.
pub struct Compiler<'a> {
    plan: &'a Plan,
    /// Only the shared ones may have values.
    inputs: Vec<Input<'a>>,
    /// The number of sequences that start where the stacked outputs do.
    local: usize,
    constants: Vec<Tensor>,
    /// The first constant that each hoisted step made.
    hoisted: HashMap<(*const (), bool, Vec<Operand>), usize>,
    buffers: Vec<(DType, usize)>,
}

fn declared(like: &Tensor) -> (Layout, DType) {
    (like.as_input().layout().clone(), like.dtype())
}

fn buffer(index: usize) -> Slot {
    Slot { index, stride: 0 }
}

impl<'a> Compiler<'a> {
    pub fn new(plan: &'a Plan, inputs: &[Input<'a>], local: usize) -> Self {
        let (roles, graph) = (&plan.roles, &plan.stages[0].graph);
        let mut inputs = inputs.to_vec();
        inputs[..roles.varying()]
            .iter_mut()
            .for_each(|input| *input = Input::new(None, input.layout(), input.dtype()));
        let results = like(graph, &graph.results).zip(&roles.results);
        let mut buffers: Vec<_> = results
            .map(|(like, &role)| {
                (like.dtype(), if role == Collect::Stack { 0 } else { like.len() })
            })
            .collect();
        buffers.extend_from_within(..roles.carries);
        Self { plan, inputs, local, constants: Vec::new(), hoisted: HashMap::new(), buffers }
    }

    /// The constants, and the dtype and length of each slot's buffer.
    pub fn finish(self) -> (Vec<Tensor>, Vec<(DType, usize)>) {
        (self.constants, self.buffers)
    }

    /// The slots before the temporaries.
    fn reserved(&self) -> usize {
        self.plan.roles.results.len() + self.plan.roles.carries
    }

    fn argument(&self, index: usize, like: &Tensor, steps: Option<usize>) -> Operand {
        let (roles, given, dtype) = (&self.plan.roles, self.inputs[index].layout(), like.dtype());
        if index < roles.carries {
            return Operand {
                base: Base::Slot(buffer(roles.results.len() + index)),
                layout: declared(like).0,
                dtype,
            };
        }
        let (layout, stride) = if index < roles.varying() {
            (given.leading(steps).rebased(), given.strides()[0])
        } else {
            (given.rebased(), 0)
        };
        // An empty view's offset and strides mean nothing.
        let (lead, stride) =
            if like.is_empty() { (usize::MAX, 0) } else { (layout.offset(), stride) };
        Operand {
            base: Base::Input { index, lead, stride, local: index < roles.carries + self.local },
            layout,
            dtype,
        }
    }

    fn constant(&self, index: usize) -> Operand {
        let (layout, dtype) = declared(&self.constants[index]);
        Operand { base: Base::Constant(index), layout, dtype }
    }

    pub fn program(&mut self, stage: &Stage) -> Result<Program> {
        let (graph, reserved) = (&stage.graph, self.reserved());
        let mut operands = vec![None; graph.values.len()];
        for (index, &value) in graph.arguments.iter().enumerate() {
            operands[value] = Some(self.argument(index, &graph.values[value], stage.steps));
        }
        for (value, capture) in &graph.captures {
            self.constants.push(capture.bare());
            operands[*value] = Some(self.constant(self.constants.len() - 1));
        }
        let get = |operands: &[Option<Operand>], values: &[usize]| -> Vec<Operand> {
            values
                .iter()
                .map(|&value| operands[value].clone().expect("a value is made before it is read"))
                .collect()
        };
        let (mut nodes, read) = (Vec::new(), graph.last_uses());
        for step in &graph.steps {
            let extras = read[step.extras.clone()].iter().any(Option::is_some);
            let outputs =
                self.step(graph, step, get(&operands, &step.inputs), extras, &mut nodes)?;
            step.made().zip(outputs).for_each(|(value, operand)| operands[value] = Some(operand));
        }

        // A result that is all of some node's output is written in place, and any other is copied.
        let mut slots = HashMap::new();
        for (index, operand) in get(&operands, &graph.results).into_iter().enumerate() {
            let stacked = self.plan.roles.results[index] == Collect::Stack;
            let (slot, len) = (
                Slot { index, stride: if stacked { self.plan.sizes[index] } else { 0 } },
                operand.layout.len(),
            );
            match operand.base {
                Base::Slot(Slot { index: made, .. })
                    if made >= reserved
                        && !slots.contains_key(&made)
                        && operand.layout.range()
                            == Some(0..graph.values[made - reserved].len()) =>
                {
                    slots.insert(made, slot);
                }
                _ => {
                    let declared = vec![declared(&graph.values[graph.results[index]])];
                    nodes.push(Node {
                        op: Arc::new(Copy),
                        inputs: vec![operand],
                        declared,
                        extras: 0,
                        outputs: vec![(slot, len)],
                    });
                }
            }
        }
        self.assign(&mut nodes, slots);

        let sizes = nodes.iter().flat_map(|node| {
            node.inputs
                .iter()
                .map(|input| input.layout.len())
                .chain(node.outputs.iter().map(|output| output.1))
        });
        let work = sizes
            .fold(0, usize::saturating_add)
            .saturating_mul(ELEMENT_WORK / 2)
            .saturating_add(nodes.len() * NODE_WORK);
        Ok(Program { steps: stage.steps.unwrap_or(1), work, nodes })
    }

    /// Resolves, hoists or lists one step, and gives its outputs. Until buffers are assigned, a
    /// node's outputs have slots numbered after their values.
    fn step(
        &mut self,
        graph: &Record,
        step: &Step,
        inputs: Vec<Operand>,
        with_extras: bool,
        nodes: &mut Vec<Node>,
    ) -> Result<Vec<Operand>> {
        let declared: Vec<_> = graph.values[step.made()].iter().map(declared).collect();
        if let Some(layout) = step.op.planning().view(&inputs[0].layout, &declared[0].0) {
            return Ok(vec![Operand { layout, ..inputs[0].clone() }]);
        }
        let made = &declared[..if with_extras { declared.len() } else { step.outputs.len() }];
        let frame = Frame {
            inputs: &self.inputs,
            constants: &self.constants,
            slots: &mut [],
            step: 0,
            row: 0,
        };
        let views: Vec<_> = inputs.iter().map(|operand| frame.read(operand)).collect();
        let name = |error: dioid_tensor::Error| error.in_op(step.op.name());

        if views.iter().all(|view| view.memory().is_some()) {
            let key = (Arc::as_ptr(&step.op).cast(), with_extras, inputs.clone());
            let first = self.hoisted.get(&key).copied().unwrap_or(self.constants.len());
            if first == self.constants.len() {
                let mut buffers = made
                    .iter()
                    .map(|(layout, dtype)| Buffer::unspecified(*dtype, layout.len()))
                    .collect::<Result<Vec<_>>>()
                    .map_err(name)?;
                let mut cx = ForwardContext::new(&views, &declared, step.extras.len());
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

        let op = step
            .op
            .planning()
            .prepare(&views, with_extras)
            .map_err(name)?
            .unwrap_or_else(|| Arc::clone(&step.op));
        let slots = made.iter().zip(self.reserved() + step.outputs.start..);
        let outputs =
            slots.clone().map(|((layout, _), index)| (buffer(index), layout.len())).collect();
        let operands = slots
            .map(|((layout, dtype), index)| Operand {
                base: Base::Slot(buffer(index)),
                layout: layout.clone(),
                dtype: *dtype,
            })
            .collect();
        nodes.push(Node { op, inputs, declared, extras: step.extras.len(), outputs });
        Ok(operands)
    }

    /// Gives a temporary to each output that is not in `slots`. One is reused after its last reader.
    fn assign(&mut self, nodes: &mut [Node], mut slots: HashMap<usize, Slot>) {
        let reserved = self.reserved();
        let made = |base: Base| match base {
            Base::Slot(slot) if slot.index >= reserved => Some(slot.index),
            _ => None,
        };
        let mut last = HashMap::new();
        for (at, node) in nodes.iter().enumerate() {
            let touched = node
                .inputs
                .iter()
                .map(|input| input.base)
                .chain(node.outputs.iter().map(|output| Base::Slot(output.0)));
            last.extend(touched.filter_map(made).map(|index| (index, at)));
        }
        let mut free: Vec<_> = (reserved..self.buffers.len()).collect();
        for (at, node) in nodes.iter_mut().enumerate() {
            let mut touched = Vec::new();
            for input in &mut node.inputs {
                if let Some(index) = made(input.base) {
                    touched.push(index);
                    input.base = Base::Slot(slots[&index]);
                }
            }
            for ((slot, len), &(_, dtype)) in node.outputs.iter_mut().zip(&node.declared) {
                if let Some(index) = made(Base::Slot(*slot)) {
                    touched.push(index);
                    *slot = *slots
                        .entry(index)
                        .or_insert_with(|| buffer(self.temporary(&mut free, dtype, *len)));
                }
            }
            let ended = touched
                .into_iter()
                .filter(|index| last[index] == at)
                .filter_map(|index| slots.remove(&index));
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

/// Writes its input out.
struct Copy;

impl Op for Copy {
    fn name(&self) -> &str {
        "copy"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(cx.input(0)?.shape(), cx.input(0)?.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let input = cx.input(0)?;
        cx.all_outputs().try_for_each(|out| input.copy_to(out))
    }
}
