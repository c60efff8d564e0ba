//! The selection between a step's results and the old values, by whether the step is live.

use dioid_tensor::internal::{Layout, Planning, Record, hooks};
use dioid_tensor::op::{ForwardContext, ShapeContext};
use dioid_tensor::{Op, Result, Tensor};

/// The identity on the bools `[B]` or `[B, W]` that tell where a step is live.
///
/// It marks them in the record, where the loop's own selections must be told from the step's: what the
/// loop does not select is not used at all, while a step's `select` passes it a cotangent of zero.
struct MarkLive;

impl Op for MarkLive {
    hooks!(Planning);

    fn name(&self) -> &str {
        "live"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        cx.output(cx.input(0)?.shape(), cx.input(0)?.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let live = cx.input(0)?;
        cx.all_outputs().try_for_each(|out| live.copy_to(out))
    }
}

impl Planning for MarkLive {
    fn view(&self, live: &Layout, _: &Layout) -> Option<Layout> {
        Some(live.clone())
    }
}

/// `live`, marked as the loop's own.
pub fn mark_live(live: &Tensor) -> Result<Tensor> {
    Tensor::apply(MarkLive, &[live])
}

/// Whether each value of a record is a [marked](mark_live) mask, or a view of one.
pub fn marked_values(record: &Record) -> Vec<bool> {
    let mut marked = vec![false; record.values.len()];
    for step in &record.steps {
        let is_mark = (&*step.op as &dyn std::any::Any).is::<MarkLive>();
        let is_view = matches!(step.inputs[..], [input] if marked[input]);
        marked[step.made()].fill(is_mark || is_view);
    }
    marked
}

/// `tensor` with axes of size 1 after its own.
pub fn with_rank(tensor: &Tensor, rank: usize) -> Result<Tensor> {
    let mut shape = tensor.shape().to_vec();
    shape.resize(rank, 1);
    tensor.reshape(shape)
}

/// Each of `new` where the step is live, and its partner in `old` elsewhere.
pub fn choose(live: Option<&Tensor>, new: Vec<Tensor>, old: &[Tensor]) -> Result<Vec<Tensor>> {
    let Some(live) = live else { return Ok(new) };
    new.iter().zip(old).map(|(new, old)| with_rank(live, new.rank())?.select(new, old)).collect()
}
