//! Results that keep no history, and refuse a gradient that would need it.
//!
//! An edge to a source would hold all that the source was computed from, and a result that is fed back
//! would then hold every step before it. So sources and their ancestors are known by weak references
//! only. That is enough: whoever asks for a gradient holds its target.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::{Edge, Node};
use crate::dtype::Number;
use crate::layout::Layout;
use crate::op::{
    BackwardContext, ForwardContext, Planning, SaveContext, ShapeContext, apply_shared, hooks,
};
use crate::tree::describe;
use crate::{DType, Op, Result, Tensor, bail};

/// Stands for the history of results that were computed from detached sources. Its memory does not
/// grow with the number of sources, but only with those that are still alive. Clones share them.
#[derive(Clone)]
pub struct Truncation {
    op: Arc<Truncated>,
    /// What results depend on in place of their sources, once one of those could have a gradient.
    token: Option<Tensor>,
}

impl Truncation {
    /// Its errors show `name`, and end with `advice`.
    pub fn new(name: &'static str, advice: &'static str) -> Self {
        Self { op: Arc::new(Truncated { name, advice, ancestors: Mutex::default() }), token: None }
    }

    /// Notes that the results depend on `source`.
    pub fn add_source(&mut self, source: &Tensor) -> Result<()> {
        let zero = || Tensor::constant(&[], DType::F32, source.device(), Number::Int(0));
        if source.tag.is_some() {
            // A record is replayed on other tensors, so it must hold the dependence itself.
            self.token = Some(self.link(&[&self.token.clone().unwrap_or_else(zero), source])?);
        } else if let Some(edge) = &source.edge {
            self.op.add_ancestors(edge);
            if !self.token.as_ref().is_some_and(Tensor::is_tracked) {
                let leaf = zero().tracked();
                let inputs: Vec<_> = [&leaf].into_iter().chain(&self.token).collect();
                self.token = Some(self.link(&inputs)?);
            }
        }
        Ok(())
    }

    /// `result`, through which a gradient to any source so far, or to what lies behind one, is an error.
    pub fn mark(&self, result: Tensor) -> Result<Tensor> {
        match &self.token {
            Some(token) => self.link(&[&result, token]),
            None => Ok(result),
        }
    }

    fn link(&self, inputs: &[&Tensor]) -> Result<Tensor> {
        Ok(apply_shared(self.op.clone(), inputs, false)?.swap_remove(0))
    }
}

impl std::fmt::Debug for Truncation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Truncation").finish_non_exhaustive()
    }
}

/// Fails if an output depends on a target through a [`Truncation`].
pub fn refuse_truncated(roots: &[(Tensor, Tensor)], targets: &[(String, Tensor)]) -> Result<()> {
    // Only truncations hold weak references, so most calls need no search.
    let edges = targets.iter().filter_map(|(path, target)| Some((path, target.edge.as_ref()?)));
    let suspects: Vec<_> = edges.filter(|(_, edge)| Arc::weak_count(&edge.node) > 0).collect();
    if suspects.is_empty() {
        return Ok(());
    }
    let mut seen = HashSet::new();
    let roots = roots.iter().flat_map(|(output, _)| &output.edge);
    for op in truncations_behind(roots, |edge| seen.insert(edge.identity())) {
        let ancestors = op.ancestors();
        if let Some((path, _)) = suspects.iter().find(|(_, edge)| ancestors.contains(edge)) {
            return op.refuse(&describe("the target", path));
        }
    }
    Ok(())
}

/// Walks back from `roots` through the edges that it `enters`, and gives each truncation met once.
fn truncations_behind<'a>(
    roots: impl IntoIterator<Item = &'a Edge>,
    mut enters: impl FnMut(&Edge) -> bool,
) -> Vec<&'a Truncated> {
    let (mut stack, mut found, mut known) = (Vec::from_iter(roots), Vec::new(), HashSet::new());
    while let Some(edge) = stack.pop() {
        if enters(edge) {
            let op = edge.node.op.as_deref().and_then(|op| (op as &dyn Any).downcast_ref());
            found.extend(op.filter(|&op| known.insert(std::ptr::from_ref::<Truncated>(op))));
            stack.extend(edge.node.inputs.iter().flat_map(|(edge, _)| edge));
        }
    }
    found
}

/// Edges by their identities. A weak reference keeps its node's address from being used again.
#[derive(Default)]
struct Ancestors {
    edges: HashMap<(usize, usize), Weak<Node>>,
    /// How many were alive when the others were last dropped.
    survivors: usize,
}

impl Ancestors {
    fn contains(&self, edge: &Edge) -> bool {
        self.edges.contains_key(&edge.identity())
    }

    /// Drops the dead once the set has doubled, which costs each entry constant time.
    fn prune(&mut self) {
        if self.edges.len() > 2 * self.survivors {
            self.edges.retain(|_, node| node.strong_count() > 0);
            self.survivors = self.edges.len();
        }
    }
}

/// Gives its first input, which depends on the others and on `ancestors` in a way that is not kept.
struct Truncated {
    name: &'static str,
    advice: &'static str,
    ancestors: Mutex<Ancestors>,
}

impl Truncated {
    fn ancestors(&self) -> MutexGuard<'_, Ancestors> {
        self.ancestors.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add_ancestors(&self, source: &Edge) {
        let mut own = self.ancestors();
        own.prune();
        let behind = truncations_behind([source], |edge| {
            own.edges.insert(edge.identity(), Arc::downgrade(&edge.node)).is_none()
        });
        // Two truncations may feed each other, so only one is locked at a time.
        drop(own);
        for other in behind.into_iter().filter(|&other| !std::ptr::eq(other, self)) {
            let mut theirs = other.ancestors().edges.clone();
            theirs.retain(|_, node| node.strong_count() > 0);
            self.ancestors().edges.extend(theirs);
        }
    }

    fn refuse(&self, target: &str) -> Result<()> {
        let Self { name, advice, .. } = self;
        bail!(Gradient, name, "keeps no history, so it has no gradient for {target}; {advice}")
    }
}

impl Op for Truncated {
    hooks!(Planning);

    fn name(&self) -> &str {
        self.name
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let result = cx.input(0)?;
        cx.output(result.shape(), result.dtype())
    }

    fn forward(&self, _: &mut ForwardContext<'_>) -> Result<()> {
        bail!(Op, "", "is a view, and computes nothing")
    }

    fn save(&self, _: &mut SaveContext<'_>) {}

    fn backward(&self, _: &mut BackwardContext<'_>) -> Result<()> {
        self.refuse("its inputs")
    }
}

impl Planning for Truncated {
    fn view(&self, input: &Layout, _: &Layout) -> Option<Layout> {
        Some(input.clone())
    }
}
