//! Structures that the caller gives as indices, on a device.

use dioid_tensor::cuda::{self, Arguments, Context, address, address_or_null, arguments};
use dioid_tensor::{DType, Result, Tensor};

use super::{Marks, Task};

/// The given structures of a batch. Its tensors are resident and contiguous.
pub struct Given {
    /// That of the indices in messages.
    pub name: &'static str,
    pub indices: Tensor,
    /// The structures of a row, and the entries of one.
    pub count: usize,
    pub size: usize,
    pub is_packed: bool,
    /// If the rows are closed up, their live steps, and the indices back in their places.
    pub masked: Option<(Tensor, Tensor)>,
}

impl Given {
    /// The kernels' `Structures`, as one argument.
    pub fn structures(&self, verdicts: Option<&Tensor>) -> Result<Arguments> {
        let sizes = [self.count, self.size, usize::from(self.is_packed)];
        Ok(arguments![address(&self.indices)?, sizes, address_or_null(verdicts)?].into_struct())
    }

    /// Their scores, and the kernels' verdicts on them. Malformed indices are an error. With `log_z`, so are blank ones in
    /// a feasible row, and without it those that the model excludes.
    pub fn judge(
        &self,
        cx: &Context<'_>,
        task: &Task<'_>,
        log_z: Option<&Tensor>,
    ) -> Result<[Tensor; 2]> {
        let shape = [task.rows.count, self.count];
        let (scores, verdicts) =
            (task.scratch(&shape, DType::F64)?, task.scratch(&shape, DType::U8)?);
        let (live, shown) = match &self.masked {
            Some((live, opened)) => (address(live)?, opened),
            None => (0, &self.indices),
        };
        let mut marks = Marks::default();
        let [malformed, impossible] = task
            .kernels
            .complaints()
            .map(|text| format!("{}[{{at}}] is {{value}}, {text}", self.name));
        let malformed = marks.add(shown, malformed);
        let impossible = if log_z.is_none() { marks.add(shown, impossible) } else { 0 };
        let log_z = log_z.map(cuda::dense).transpose()?;
        marks.check(cx, scores.device(), |marks| {
            let marks = [malformed, impossible].map(|first| marks + first as u64);
            let judgement =
                arguments![address_or_null(log_z.as_ref())?, live, address(&scores)?, marks];
            let rest = self.structures(Some(&verdicts))?.then(judgement.into_struct());
            task.kernels.scores(task, scores.len(), rest)
        })?;
        Ok([scores, verdicts])
    }
}
