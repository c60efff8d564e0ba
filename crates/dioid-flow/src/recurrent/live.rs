//! The selection between a step's results and the old values, by whether the step is live.
//!
//! Its mask is marked in the record, where the loop's own selections must be told from the step's. What
//! the loop does not select is not used at all, while a step's `select` passes it a cotangent of zero.

use dioid_graph::internal::{Identity, TryVec, downcast};
use dioid_tensor::internal::Record;
use dioid_tensor::{Result, Tensor};

/// Whether each value of a record is a marked mask, or a view of one.
pub fn marked_values(record: &Record) -> Vec<bool> {
    let mut marked = vec![false; record.values.len()];
    for step in &record.steps {
        let is_view = matches!(step.inputs[..], [input] if marked[input]);
        marked[step.made()].fill(downcast(&*step.op) == Some(&Identity::Live) || is_view);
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
    new.iter().zip(old).map(|(new, old)| with_rank(live, new.rank())?.select(new, old)).try_vec()
}
