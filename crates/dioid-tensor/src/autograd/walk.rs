//! The backward pass over a graph. Its order follows from the graph's structure alone, so sums do
//! not depend on which thread built a node first.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::lineage::Targets;
use super::sum::GradientSum;
use super::tie::Tie;
use super::{Edge, Node};
use crate::op::{BackwardContext, Gradient, KeyContext};
use crate::{Op, Result, Tensor, bail};

/// The nodes that may lie between the roots and the targets, each after its inputs.
struct Order<'a> {
    nodes: Vec<&'a Arc<Node>>,
    index: HashMap<*const Node, usize>,
}

impl<'a> Order<'a> {
    fn new(roots: impl Iterator<Item = &'a Edge>, targets: &[Tensor]) -> Self {
        let targets = targets.iter().flat_map(|target| &target.edge);
        let targets = Targets::new(targets.map(|edge| edge.node.lineage));
        let unexpanded = |edge: &'a Edge| {
            targets.may_lie_behind(edge.node.lineage).then_some((&edge.node, false))
        };
        let mut order = Self { nodes: Vec::new(), index: HashMap::new() };
        let mut stack: Vec<_> = roots.filter_map(unexpanded).collect();
        while let Some((node, expanded)) = stack.pop() {
            if expanded {
                order.index.insert(Arc::as_ptr(node), order.nodes.len());
                order.nodes.push(node);
            } else if !order.index.contains_key(&Arc::as_ptr(node)) {
                stack.push((node, true));
                stack.extend(node.inputs.iter().flat_map(|(edge, _)| edge).filter_map(unexpanded));
            }
        }
        order
    }

    fn of(&self, edge: &Edge) -> Option<usize> {
        self.index.get(&Arc::as_ptr(&edge.node)).copied()
    }
}

/// One backward pass.
pub struct Pass {
    /// Whether the gradients can be differentiated.
    track: bool,
    sums: HashMap<(usize, usize), GradientSum>,
    /// The keys that rules drew from, if they are collected.
    pub keys: Option<Vec<Tensor>>,
    /// Whether some target got a gradient, or has one that is known to be zero.
    pub reached_target: bool,
}

impl Pass {
    pub fn new(track: bool, keys: Option<Vec<Tensor>>) -> Self {
        Self { track, sums: HashMap::new(), keys, reached_target: false }
    }

    /// The gradient of each target, or zeros where none arrives. `roots` are tracked outputs with
    /// their cotangents.
    pub fn run(&mut self, roots: &[(Tensor, Tensor)], targets: &[Tensor]) -> Result<Vec<Tensor>> {
        let order = Order::new(roots.iter().flat_map(|(output, _)| &output.edge), targets);
        let edges = targets.iter().flat_map(|target| &target.edge);
        let mut found: HashMap<_, Option<Tensor>> =
            edges.map(|edge| (edge.identity(), None)).collect();

        // A node passes gradients on only if a target lies behind it.
        let mut passes = Vec::with_capacity(order.nodes.len());
        let leads_to_target = |edge: &Edge, passes: &[bool], found: &HashMap<_, _>| {
            order.of(edge).is_some_and(|at| passes[at] || found.contains_key(&edge.identity()))
        };
        for node in &order.nodes {
            let mut edges = node.inputs.iter().flat_map(|(edge, _)| edge);
            passes.push(edges.any(|edge| leads_to_target(edge, &passes, &found)));
        }

        for (output, cotangent) in roots {
            let edge = output.edge.as_ref().expect("roots are tracked");
            self.add(edge, Gradient::Whole(cotangent.clone()))?;
        }
        for (&node, &passes_on) in order.nodes.iter().zip(&passes).rev() {
            let mut cotangents = SmallVec::<[Option<Tensor>; 1]>::new();
            for (output, slot) in node.outputs.iter().enumerate() {
                let identity = (Arc::as_ptr(node).addr(), output);
                let cotangent =
                    self.sums.remove(&identity).map(|sum| sum.finish(slot)).transpose()?.flatten();
                if let Some(gradient) = found.get_mut(&identity) {
                    self.reached_target |= cotangent.is_some();
                    gradient.clone_from(&cotangent);
                }
                cotangents.push(cotangent);
            }
            if !passes_on || cotangents.iter().all(Option::is_none) {
                continue;
            }
            let mut wanted = SmallVec::<[bool; 8]>::new();
            for (edge, slot) in &node.inputs {
                let leads =
                    edge.as_ref().is_some_and(|edge| leads_to_target(edge, &passes, &found));
                // An empty input has no gradient to get, and a rule's sums along its other axes
                // may be huge.
                let is_empty = slot.shape.contains(&0);
                self.reached_target |= leads && is_empty;
                wanted.push(leads && !is_empty);
            }
            if wanted.contains(&true) {
                self.step(node, &cotangents, &wanted)?;
            }
        }
        let gradient = |target: &Tensor| {
            let found = target.edge.as_ref().and_then(|edge| found[&edge.identity()].clone());
            found.unwrap_or_else(|| target.zeros_like())
        };
        Ok(targets.iter().map(gradient).collect())
    }

    fn add(&mut self, edge: &Edge, gradient: Gradient) -> Result<()> {
        self.sums.entry(edge.identity()).or_default().add(gradient, &edge.node.outputs[edge.output])
    }

    /// Runs one node's rule, and adds its gradients to those of its inputs.
    fn step(
        &mut self,
        node: &Arc<Node>,
        cotangents: &[Option<Tensor>],
        wanted: &[bool],
    ) -> Result<()> {
        let op = node.op.as_deref().expect("a leaf passes nothing on");
        if !op.planning().differentiates_residuals()
            && cotangents[node.visible..].iter().any(Option::is_some)
        {
            bail!(Gradient, op.name(), "has no second derivative: its gradient reads a residual");
        }
        let gradients = wanted.iter().map(|_| None).collect();
        let mut cx = BackwardContext { node, cotangents, wanted, track: self.track, gradients };
        if let Some(keys) = self.keys.as_mut().filter(|_| op.planning().draws()) {
            keys.extend(keys_of(op, &cx)?);
        }
        op.backward(&mut cx).map_err(|error| error.in_op(op.name()))?;
        for (input, (gradient, (edge, _))) in cx.gradients.into_iter().zip(&node.inputs).enumerate()
        {
            if let Some(edge) = edge.as_ref().filter(|_| wanted[input]) {
                let Some(gradient) = gradient else {
                    bail!(Gradient, op.name(), "its rule set no gradient for input {input}");
                };
                self.reached_target |= matches!(gradient, Gradient::Nothing) && gives_gradients(op);
                self.add(edge, gradient)?;
            }
        }
        Ok(())
    }
}

/// Whether an operation's results may be gradients, which can be constant through no mistake.
fn gives_gradients(op: &dyn Op) -> bool {
    (op as &dyn Any).is::<Tie>() || op.planning().body().is_some_and(|body| body.took_gradients)
}

/// The keys that an operation's rule is about to draw from. On stand-ins it draws nothing.
fn keys_of(op: &dyn Op, cx: &BackwardContext<'_>) -> Result<Vec<Tensor>> {
    let inputs: Vec<_> = cx.all_inputs()?.iter().map(Tensor::bare).collect();
    if inputs.iter().any(Tensor::is_stand_in) {
        return Ok(Vec::new());
    }
    let seeded: Vec<_> = cx.cotangents.iter().map(Option::is_some).collect();
    op.planning().keys(&KeyContext { inputs: &inputs, wanted: cx.wanted, seeded: &seeded })
}

/// The number of nodes that a backward pass from `loss` to `targets` visits.
pub fn visited_nodes(loss: &Tensor, targets: &[Tensor]) -> usize {
    Order::new(loss.edge.iter(), targets).nodes.len()
}
