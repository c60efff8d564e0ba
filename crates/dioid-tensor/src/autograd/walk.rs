//! The backward pass over a graph. Its order follows from the graph's structure alone, so sums do
//! not depend on which thread built a node first.

use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::sum::GradientSum;
use super::{Edge, Node};
use crate::op::{BackwardContext, Gradient};
use crate::{Result, Tensor, bail};

/// The nodes that the roots were made from, each after its inputs.
struct Order<'a> {
    nodes: Vec<&'a Arc<Node>>,
    index: HashMap<*const Node, usize>,
}

impl<'a> Order<'a> {
    fn new(roots: impl Iterator<Item = &'a Edge>) -> Self {
        let mut order = Self { nodes: Vec::new(), index: HashMap::new() };
        let mut stack: Vec<_> = roots.map(|edge| (&edge.node, false)).collect();
        while let Some((node, expanded)) = stack.pop() {
            if expanded {
                order.index.insert(Arc::as_ptr(node), order.nodes.len());
                order.nodes.push(node);
            } else if !order.index.contains_key(&Arc::as_ptr(node)) {
                stack.push((node, true));
                stack.extend(
                    node.inputs.iter().flat_map(|(edge, _)| edge).map(|edge| (&edge.node, false)),
                );
            }
        }
        order
    }

    fn of(&self, edge: &Edge) -> usize {
        self.index[&Arc::as_ptr(&edge.node)]
    }
}

/// The gradient of each target, or `None` where none arrives. `roots` are tracked outputs with their
/// cotangents.
pub fn backward(
    roots: &[(Tensor, Tensor)],
    targets: &[Option<&Edge>],
    track: bool,
) -> Result<Vec<Option<Tensor>>> {
    let order = Order::new(roots.iter().flat_map(|(output, _)| &output.edge));
    let mut found: HashMap<_, Option<Tensor>> =
        targets.iter().flatten().map(|edge| (edge.identity(), None)).collect();

    // A node passes gradients on only if a target lies behind it.
    let mut passes = Vec::with_capacity(order.nodes.len());
    for node in &order.nodes {
        let edges = node.inputs.iter().flat_map(|(edge, _)| edge);
        let any = edges
            .into_iter()
            .any(|edge| passes[order.of(edge)] || found.contains_key(&edge.identity()));
        passes.push(any);
    }

    let mut sums = HashMap::<(usize, usize), GradientSum>::new();
    for (output, cotangent) in roots {
        let edge = output.edge.as_ref().expect("roots are tracked");
        let slot = &edge.node.outputs[edge.output];
        sums.entry(edge.identity()).or_default().add(Gradient::Whole(cotangent.clone()), slot)?;
    }
    for (&node, &passes_on) in order.nodes.iter().zip(&passes).rev() {
        let mut cotangents = SmallVec::<[Option<Tensor>; 1]>::new();
        for (output, slot) in node.outputs.iter().enumerate() {
            let identity = (Arc::as_ptr(node).addr(), output);
            let cotangent =
                sums.remove(&identity).map(|sum| sum.finish(slot)).transpose()?.flatten();
            if let Some(gradient) = found.get_mut(&identity) {
                gradient.clone_from(&cotangent);
            }
            cotangents.push(cotangent);
        }
        if !passes_on || cotangents.iter().all(Option::is_none) {
            continue;
        }
        let wants = |edge: &Edge| passes[order.of(edge)] || found.contains_key(&edge.identity());
        // An empty input has no gradient to get, and a rule's sums along its other axes may be huge.
        let inputs = node.inputs.iter();
        let wanted: SmallVec<[bool; 8]> = inputs
            .map(|(edge, slot)| !slot.shape.contains(&0) && edge.as_ref().is_some_and(wants))
            .collect();
        if wanted.contains(&true) {
            step(node, &cotangents, &wanted, track, &mut sums)?;
        }
    }
    Ok(targets.iter().map(|&edge| found[&edge?.identity()].clone()).collect())
}

/// Runs one node's rule, and adds its gradients to those of its inputs.
fn step(
    node: &Arc<Node>,
    cotangents: &[Option<Tensor>],
    wanted: &[bool],
    track: bool,
    sums: &mut HashMap<(usize, usize), GradientSum>,
) -> Result<()> {
    let op = node.op.as_ref().expect("a leaf passes nothing on");
    if !op.differentiates_extras() && cotangents[node.visible..].iter().any(Option::is_some) {
        bail!(Gradient, op.name(), "has no second derivative: its gradient reads an extra output");
    }
    let gradients = wanted.iter().map(|_| None).collect();
    let mut cx = BackwardContext { node, cotangents, wanted, track, gradients };
    op.backward(&mut cx).map_err(|error| error.in_op(op.name()))?;
    for (input, (gradient, (edge, slot))) in cx.gradients.into_iter().zip(&node.inputs).enumerate()
    {
        if let Some(edge) = edge.as_ref().filter(|_| wanted[input]) {
            let Some(gradient) = gradient else {
                bail!(Gradient, op.name(), "its rule set no gradient for input {input}");
            };
            sums.entry(edge.identity()).or_default().add(gradient, slot)?;
        }
    }
    Ok(())
}
