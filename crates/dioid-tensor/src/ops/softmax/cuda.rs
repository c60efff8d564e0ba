//! Log-sum-exp and its relatives on a CUDA device. Each pass is one launch, unless the lines are so few and
//! long that blocks must share them.

use super::{Form, Normalise};
use crate::cuda::reduce::{Lines, extreme, sum};
use crate::cuda::{self, Context, CudaOp, Module, address, arguments, dense, fill, map, module};
use crate::layout::around;
use crate::op::BackwardContext;
use crate::{Result, Tensor};

const SOFTMAX: Module = module!("softmax");

impl CudaOp for Normalise {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let ([x], out) = (cx.inputs()?, cx.output(0)?);
        let sizes @ [outer, len, inner] = self.sizes(x)?;
        if len == 0 {
            return fill(&out, f64::NEG_INFINITY);
        }
        let x = dense(x)?.reshape(sizes)?;
        let options = [self.form as i32, self.overflows_to_nan().into()];
        if let Some(lines) = Lines::uncut(sizes) {
            let arguments = arguments![lines, options, address(&x)?, address(&out)?];
            return cuda::launch(&SOFTMAX, "softmax", &x, lines.grid(), arguments);
        }
        let [tops, _] = extreme(&x, sizes, true)?;
        let sums = sum(&x, sizes, Some(&tops), 1.0)?;
        let width = out.len() / (outer * inner);
        let (out, name) = (out.reshape([outer, width, inner])?, format!("normalise_{}", x.dtype));
        map::launch(
            &SOFTMAX,
            &name,
            &out,
            &[&x.slice(1, ..width)?, &tops, &sums],
            &arguments![options],
        )
    }
}

impl Normalise {
    fn sizes(&self, x: &Tensor) -> Result<[usize; 3]> {
        Ok(around(x.shape(), self.axis.resolve("", x.shape())?.0))
    }

    /// The gradient by one launch, if it is on a device and neither a history nor a record needs its steps.
    pub(super) fn fused_gradient(&self, cx: &BackwardContext<'_>) -> Result<Option<Tensor>> {
        let g = cx.cotangent(0)?;
        let is_plain = |x: &Tensor| x.edge.is_none() && x.tag.is_none() && !x.is_stand_in();
        if g.device().is_cpu() || !is_plain(&g) {
            return Ok(None);
        }
        let (family, saved) = match self.form {
            Form::Weights => ("weights_gradient", cx.output(0)?),
            _ => ("logs_gradient", cx.input(0)?),
        };
        if !is_plain(&saved) || saved.is_empty() || saved.dtype != g.dtype {
            return Ok(None);
        }
        let Some(lines) = Lines::uncut(self.sizes(&saved)?) else { return Ok(None) };
        let (saved, g) = (dense(&saved)?, dense(&g)?);
        let out = cuda::unwritten_like(&saved, saved.shape())?;
        let options =
            [self.form as i32, Self { form: Form::Weights, ..*self }.overflows_to_nan().into()];
        let arguments = arguments![lines, options, address(&saved)?, address(&g)?, address(&out)?];
        cuda::launch(&SOFTMAX, family, &out, lines.grid(), arguments)?;
        Ok(Some(out))
    }
}
