//! The keys of backward passes that draw random numbers, as a sampled semiring's does.

use std::collections::HashSet;

use dioid_cpu::memory;

use super::lineage::Lineage;
use crate::layout::Layout;
use crate::op::{ForwardContext, Planning, ShapeContext, hooks};
use crate::{Error, Key, Op, Result, Tensor, Tree, bail};

/// `key`, on the device of `operands`, for a product whose backward pass draws from it.
///
/// A key that a loop's body captures is outside the record. The result is inside if an operand is,
/// so the loop can find it and fold the step in.
pub fn draw_key(key: &Key, operands: [&Tensor; 2]) -> Result<Key> {
    let [lhs, rhs] = operands;
    key.map_leaves(|key| Tensor::apply(DrawKey, &[&key.to_device(lhs.device())?, lhs, rhs]))
}

/// The operation of [`draw_key`]: the identity on its first input.
#[doc(hidden)]
pub struct DrawKey;

impl Op for DrawKey {
    hooks!(Planning);

    fn name(&self) -> &str {
        "draw_key"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(cx.input(0)?.shape(), cx.input(0)?.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let key = cx.input(0)?;
        cx.all_outputs().try_for_each(|out| key.copy_to(out))
    }
}

impl Planning for DrawKey {
    fn view(&self, key: &Layout, _: &Layout) -> Option<Layout> {
        Some(key.clone())
    }

    fn detaches(&self) -> bool {
        true
    }
}

/// A point in the order in which tracked results are made.
#[derive(Clone, Copy)]
pub struct Moment(Lineage);

impl Moment {
    #[allow(missing_docs)]
    pub fn now() -> Self {
        Self(Lineage::after([]))
    }

    /// Whether the gradient of one of `results` would draw random numbers in an operation since then.
    pub fn has_draws_since(self, results: &[Tensor]) -> bool {
        let (mut edges, mut seen) =
            (Vec::from_iter(results.iter().flat_map(|x| &x.edge)), HashSet::new());
        while let Some(edge) = edges.pop() {
            if edge.node.lineage.is_after(self.0) && seen.insert(edge.identity().0) {
                if edge.node.op.as_ref().is_some_and(|op| op.planning().draws()) {
                    return true;
                }
                edges.extend(edge.node.inputs.iter().flat_map(|(edge, _)| edge));
            }
        }
        false
    }
}

/// Refuses a backward pass with two equal elements among its `keys`. Stand-ins are left out.
pub fn check_distinct_keys(op: &str, keys: &[Tensor]) -> Result<()> {
    let known = || keys.iter().filter(|keys| !keys.is_stand_in());
    let count = known().map(Tensor::len).fold(0, usize::saturating_add);
    if count < 2 {
        return Ok(());
    }
    let mut all = memory::with_capacity(count).map_err(|error| Error::from(error).in_op(op))?;
    for keys in known() {
        // This does not count as a read by a loop's body, because no result depends on it.
        all.extend(keys.bare().into_vec::<i64>()?);
    }
    all.sort_unstable();
    if let Some(equal) = all.chunk_by(i64::eq).find(|equal| equal.len() > 1) {
        bail!(
            Value,
            op,
            "{} sampled products or sums have the key {}, and would draw the same numbers; give \
             each its own `Semiring::sampled`, with keys from `Key::split`",
            equal.len(),
            equal[0] as u64
        );
    }
    Ok(())
}
