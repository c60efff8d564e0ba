//! The gradient graph.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::lineage::Lineage;
use crate::layout::Dims;
use crate::op::SaveContext;
use crate::{DType, Device, Op, Tensor};

/// One output of a node.
#[derive(Clone)]
pub struct Edge {
    pub node: Arc<Node>,
    pub output: usize,
}

impl Edge {
    /// What tells this edge from all others while it lives.
    pub fn identity(&self) -> (usize, usize) {
        (Arc::as_ptr(&self.node).addr(), self.output)
    }
}

/// What a node knows of one input or output.
pub struct Slot {
    pub shape: Dims,
    pub dtype: DType,
    pub device: Device,
    /// Without its edge, so that [`Node::inputs`] holds the only links between nodes.
    pub kept: Option<Box<Tensor>>,
}

impl Slot {
    fn of(tensor: &Tensor) -> Self {
        let (dtype, device) = (tensor.dtype(), tensor.device().clone());
        Self { shape: Dims::from_slice(tensor.shape()), dtype, device, kept: None }
    }

    pub fn keep(&mut self, tensor: &Tensor) {
        self.kept = Some(Box::new(tensor.without_edge()));
    }
}

/// One application of an operation to tracked inputs, or a leaf.
pub struct Node {
    pub op: Option<Arc<dyn Op>>,
    pub inputs: SmallVec<[(Option<Edge>, Slot); 2]>,
    /// The outputs, then the residuals.
    pub outputs: SmallVec<[Slot; 1]>,
    pub visible: usize,
    pub lineage: Lineage,
}

impl Node {
    pub fn leaf(tensor: &Tensor) -> Self {
        Self {
            op: None,
            inputs: SmallVec::new(),
            outputs: smallvec![Slot::of(tensor)],
            visible: 1,
            lineage: Lineage::after([]),
        }
    }

    /// Makes the float outputs tracked.
    pub fn link(op: Arc<dyn Op>, inputs: &[&Tensor], outputs: &mut [Tensor], visible: usize) {
        if !outputs[..visible].iter().any(|output| output.dtype().is_float()) {
            return;
        }
        let edges = inputs.iter().flat_map(|input| &input.edge);
        let mut node = Self {
            op: None,
            inputs: inputs.iter().map(|input| (input.edge.clone(), Slot::of(input))).collect(),
            outputs: outputs.iter().map(Slot::of).collect(),
            visible,
            lineage: Lineage::after(edges.map(|edge| edge.node.lineage)),
        };
        op.save(&mut SaveContext { inputs, outputs: &outputs[..visible], node: &mut node });
        for (slot, residual) in node.outputs.iter_mut().zip(&*outputs).skip(visible) {
            slot.keep(residual);
        }
        node.op = Some(op);
        let node = Arc::new(node);
        for (output, tensor) in outputs.iter_mut().enumerate() {
            if tensor.dtype().is_float() {
                tensor.edge = Some(Edge { node: Arc::clone(&node), output });
            }
        }
    }

    fn release(&mut self, orphans: &mut Vec<Node>) {
        let edges = self.inputs.iter_mut().filter_map(|(edge, _)| edge.take());
        orphans.extend(edges.filter_map(|edge| Arc::into_inner(edge.node)));
    }
}

impl Drop for Node {
    /// A loop, because a graph can be far deeper than the stack.
    fn drop(&mut self) {
        let mut orphans = Vec::new();
        self.release(&mut orphans);
        while let Some(mut node) = orphans.pop() {
            node.release(&mut orphans);
        }
    }
}
