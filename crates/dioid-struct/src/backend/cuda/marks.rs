//! The marks that a kernel sets on faulty integers, and the errors that they become.

use dioid_tensor::cuda::{self, Context};
use dioid_tensor::{DType, Device, ErrorKind, Result, Tensor};

/// Kinds of fault, whose marks lie end to end in one array of bools.
#[derive(Default)]
pub struct Marks {
    /// Where each kind's marks start, the values that they stand for, and its message.
    kinds: Vec<(usize, Tensor, String)>,
    len: usize,
}

impl Marks {
    /// Adds a mark for each of the `values`, and gives the place of the first. The message is that of
    /// [`Context::refuse_where`].
    pub fn add(&mut self, values: &Tensor, message: String) -> usize {
        let first = self.len;
        self.kinds.push((first, values.clone(), message));
        self.len = first.saturating_add(values.len());
        first
    }

    /// Calls `launch` with the address of the cleared marks, and refuses those that it sets, kind by kind.
    pub fn check(
        self,
        cx: &Context<'_>,
        device: &Device,
        launch: impl FnOnce(u64) -> Result<()>,
    ) -> Result<()> {
        let all = cuda::zeroed(device, &[self.len], DType::Bool)?;
        launch(cuda::address(&all)?)?;
        for (first, values, message) in self.kinds.into_iter().filter(|kind| !kind.1.is_empty()) {
            let marks = all.slice(0, first..first + values.len())?.reshape(values.shape())?;
            cx.refuse_where(&marks, &values, ErrorKind::Value, message)?;
        }
        Ok(())
    }
}
