//! The layers on a CUDA device.
//!
//! | Multiplier | Its sums are |
//! | --- | --- |
//! | truncated | one cuBLAS product of expanded operands |
//! | Mitchell, and float tables | tiles of floats |
//! | circuits | tiles of codes |
//!
//! A last kernel adds the bias, and recomputes the sums that met something huge or not finite.

use dioid_conv::internal::{Geometry, patches};
use dioid_tensor::cuda::{self, Context, CudaOp, Grid, address, address_or_null, arguments, map};
use dioid_tensor::{DType, Result, Tensor};

use super::LayerOp;
use crate::cuda::{Design, DeviceUnit, matrices};

impl CudaOp for LayerOp {
    /// It takes as many samples at a time as the workspace's cap allows.
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let ([x, w], out) = (cx.inputs()?, cx.output(0)?);
        let bias = cx.all_inputs().get(2).map(cuda::dense).transpose()?;
        if w.is_empty() {
            return map::copy(&out, bias.as_ref().unwrap_or(&out.zeros_like()));
        }
        let unit = DeviceUnit::new(&self.multiplier, [x, w])?;
        let groups = self.geometry.map_or(1, |geometry| geometry.groups);
        let (samples, features) = (out.shape()[0], out.shape()[1]);
        let (pixels, depth) = (out.len() / (samples * features), w.len() / features);
        let w = PreparedOperand::new(&unit, 1, &w.reshape([groups, features / groups, depth])?)?;

        let each = (groups * depth).saturating_mul(unit.term_count() + 2).saturating_add(features);
        let cap = cuda::gpu(x.device())?.workspace_cap() / size_of::<f32>();
        let most = (cap / each.saturating_mul(pixels)).max(1);
        for first in (0..samples).step_by(most) {
            let batch = most.min(samples - first);
            let (x, out) = (x.slice(0, first..first + batch)?, out.slice(0, first..first + batch)?);
            let Some(geometry) = self.geometry else {
                let x = PreparedOperand::new(&unit, 0, &x.unsqueeze(0)?)?;
                sums(&unit, [&x, &w], bias.as_ref(), &out.unsqueeze(0)?)?;
                continue;
            };
            let im2col = patches(&Geometry { batch, ..geometry }, &x)?.transpose(1, 2)?;
            let by_pixel =
                cuda::unwritten_like(&out, &[groups, batch * pixels, features / groups])?;
            sums(&unit, [&PreparedOperand::new(&unit, 0, &im2col)?, &w], bias.as_ref(), &by_pixel)?;
            let by_pixel = by_pixel.reshape([groups, batch, pixels, features / groups])?;
            let by_channel = by_pixel.permute([1, 0, 3, 2])?;
            map::copy(&out.reshape(by_channel.shape())?, &by_channel)?;
        }
        Ok(())
    }
}

/// One operand of some sums. It is `[groups, lines, terms]`, and not empty.
struct PreparedOperand {
    values: Tensor,
    /// Each line's largest magnitude.
    tops: Tensor,
    /// What the fast kernel reads: the values, their expansion or their codes.
    factors: Tensor,
}

impl PreparedOperand {
    /// `side` is 0 for the activation, and 1 for the weight.
    fn new(unit: &DeviceUnit, side: i32, values: &Tensor) -> Result<Self> {
        let (values, [groups, lines, depth]) = (cuda::resident(values)?, values.dims()?);
        let tops = cuda::dense(&values.abs()?.max(2)?)?;
        let (name, dtype) = match unit.design {
            Design::Truncated => ("expand", DType::F32),
            Design::Circuit => ("quantise", DType::U8),
            Design::Mitchell | Design::Table => {
                return Ok(Self { factors: values.clone(), values, tops });
            }
        };
        // The factors have the values' layout, so that the kernel meets both in the order of memory.
        let (count, device) = (unit.term_count(), values.device());
        let factors = match cuda::strides(&values)[2] {
            1 => cuda::unwritten(device, &[groups, lines, count * depth], dtype)?,
            _ => {
                cuda::unwritten(device, &[groups, count * depth, lines], dtype)?.transpose(1, 2)?
            }
        };
        let mut planes = matrices(&factors)?;
        planes[1] = planes[4] * depth as i64;
        let arguments = arguments![side, [groups, lines, depth, 0], matrices(&values)?, planes];
        unit.launch(name, &values, Grid::over(values.len()), arguments)?;
        Ok(Self { values, tops, factors })
    }
}

/// Writes the contiguous `out [groups, m, n]`.
fn sums(
    unit: &DeviceUnit,
    [x, w]: [&PreparedOperand; 2],
    bias: Option<&Tensor>,
    out: &Tensor,
) -> Result<()> {
    let factors = [&x.factors, &w.factors];
    match unit.design {
        Design::Truncated => {
            cuda::product_into(out, &x.factors, &w.factors.transpose(1, 2)?, false)
        }
        Design::Mitchell => unit.tiles("mitchell", factors, out),
        Design::Table => unit.tiles("table", factors, out),
        Design::Circuit => unit.tiles("circuit_f32", factors, out),
    }?;
    let ([groups, m, n], depth) = (out.dims()?, x.values.shape()[2]);
    let values = arguments![[groups, m, depth, n], matrices(&x.values)?, matrices(&w.values)?];
    let (x_tops, w_tops) = (address(&x.tops)?, address(&w.tops)?);
    let arguments = values.then(arguments![x_tops, w_tops, address_or_null(bias)?, address(out)?]);
    unit.launch("mend", out, Grid::over(out.len()), arguments)
}
