//! Copying entries on a CUDA device. The source is read where it lies, in any layout.

use dioid_tensor::Result;
use dioid_tensor::cuda::{self, Context, CudaOp, Grid, address, arguments};

use super::CopyEntries;
use crate::view::{BANDED, EntryGrid, StridedView};

impl CudaOp for CopyEntries {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let ([x], out, plan) = (cx.inputs()?, cx.output(0)?, &self.plan);
        let (batch, &[n, width]) = x.shape().split_last_chunk().expect("it holds matrices");
        let Some(entries) = plan.entries(n) else { return cuda::fill(&out, self.fill) };
        let items: usize = batch.iter().product();
        let x = cuda::resident(&x.reshape([items, n, width])?)?;
        let from = StridedView::of_source(&x, plan, entries).arguments(&[0])?.into_struct();
        let slots = EntryGrid::of_slots(plan.to, n).arguments().into_struct();
        let arguments = from.then(slots).then(arguments![items, self.fill, address(&out)?]);
        cuda::launch(&BANDED, "copy", &out, Grid::over(out.len()), arguments)
    }
}
