//! Running sums on a CUDA device. A long line is cut into runs, whose totals have running sums of their own.

use dioid_cuda::{Grid, Module, arguments, module};

use super::Cumsum;
use crate::cuda::{self, Context, CudaOp, address, address_or_null, dense, unwritten_like};
use crate::layout::around;
use crate::ops::integer_sums;
use crate::{DType, Result, Tensor};

const CUMSUM: Module = module!("cumsum");

/// The elements of a line that one thread adds up.
const RUN: usize = 64;

impl CudaOp for Cumsum {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let [x] = cx.inputs()?;
        let sums = |dtype| running(&dense(&x.to_dtype(dtype)?)?, around(x.shape(), self.0));
        if x.dtype().is_float() {
            return cx.set_output(0, &sums(DType::F64)?);
        }
        let wide = sums(DType::I64)?;
        integer_sums::refuse_on_device(cx, &wide, || sums(DType::F64))?;
        cx.set_output(0, &wide)
    }
}

fn running(x: &Tensor, [outer, len, inner]: [usize; 3]) -> Result<Tensor> {
    let runs = [outer, len.div_ceil(RUN), inner];
    let launch = |totals: Option<&Tensor>, out: Option<&Tensor>| {
        let arrays = arguments![address(x)?, address_or_null(totals)?, address_or_null(out)?];
        let arguments = arguments![outer, len, inner, RUN].then(arrays);
        cuda::launch(&CUMSUM, "cumsum", x, Grid::over(runs.iter().product()), arguments)
    };
    let mut before = None;
    if len > RUN {
        let totals = unwritten_like(x, &runs)?;
        launch(Some(&totals), None)?;
        before = Some(running(&totals, runs)?);
    }
    let out = unwritten_like(x, x.shape())?;
    launch(before.as_ref(), Some(&out)).map(|()| out)
}
