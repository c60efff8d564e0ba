//! The operations on a CUDA device.
//!
//! | Multiplier | Its sums are |
//! | --- | --- |
//! | truncated | one cuBLAS product of expanded operands |
//! | Mitchell, and float tables | tiles of floats |
//! | circuits | tiles of codes |
//!
//! A last kernel adds the bias, and mends the sums that met something huge or not finite.

mod unit;

use dioid_conv::internal::{Geometry, patches};
use dioid_tensor::cuda::{
    self, Arguments, Context, Grid, Module, address, address_or_null, arguments, map, module,
};
use dioid_tensor::{DType, Result, Tensor};

use self::unit::Design;
pub use self::unit::{Copies, Unit};
use crate::Multiplier;
use crate::cpu::ByteTable;

const APPROX: Module = module!("approx");

pub fn multiply(multiplier: &Multiplier, cx: &mut Context<'_>) -> Result<()> {
    let (operands, out) = (cx.inputs()?, cx.output(0)?);
    let unit = multiplier.on_device(operands)?;
    map::launch(&APPROX, "multiply", &out, &operands, &unit.argument()?)
}

pub fn matmul8(table: &ByteTable, cx: &mut Context<'_>) -> Result<()> {
    let ([x, w], out) = (cx.inputs()?, cx.output(0)?);
    let (x, w) = (cuda::resident(&x.unsqueeze(0)?)?, cuda::resident(&w.unsqueeze(0)?)?);
    tiles(&Unit::circuit(table, x.device())?, "circuit_i32", [&x, &w], &out.unsqueeze(0)?)
}

/// A linear layer, or with a geometry a convolution, for as many samples at a time as the workspace's cap allows.
pub fn layer(
    multiplier: &Multiplier,
    geometry: Option<&Geometry>,
    cx: &mut Context<'_>,
) -> Result<()> {
    let ([x, w], out) = (cx.inputs()?, cx.output(0)?);
    let bias = cx.all_inputs().get(2).map(cuda::dense).transpose()?;
    if w.is_empty() {
        return map::copy(&out, bias.as_ref().unwrap_or(&out.zeros_like()));
    }
    let (unit, groups) = (multiplier.on_device([x, w])?, geometry.map_or(1, |own| own.groups));
    let (samples, features) = (out.shape()[0], out.shape()[1]);
    let (pixels, depth) = (out.len() / (samples * features), w.len() / features);
    let w = Operand::new(&unit, 1, &w.reshape([groups, features / groups, depth])?)?;

    let each = (groups * depth).saturating_mul(unit.term_count() + 2).saturating_add(features);
    let cap = cuda::gpu(x.device())?.workspace_cap() / size_of::<f32>();
    let most = (cap / each.saturating_mul(pixels)).max(1);
    for first in (0..samples).step_by(most) {
        let batch = most.min(samples - first);
        let (x, out) = (x.slice(0, first..first + batch)?, out.slice(0, first..first + batch)?);
        let Some(&geometry) = geometry else {
            let x = Operand::new(&unit, 0, &x.unsqueeze(0)?)?;
            sums(&unit, [&x, &w], bias.as_ref(), &out.unsqueeze(0)?)?;
            continue;
        };
        let sheet = patches(&Geometry { batch, ..geometry }, &x)?.transpose(1, 2)?;
        let by_pixel = cuda::unwritten_like(&out, &[groups, batch * pixels, features / groups])?;
        sums(&unit, [&Operand::new(&unit, 0, &sheet)?, &w], bias.as_ref(), &by_pixel)?;
        let by_pixel = by_pixel.reshape([groups, batch, pixels, features / groups])?;
        let by_channel = by_pixel.permute([1, 0, 3, 2])?;
        map::copy(&out.reshape(by_channel.shape())?, &by_channel)?;
    }
    Ok(())
}

/// One operand of some sums: `[groups, lines, terms]`, and not empty.
struct Operand {
    values: Tensor,
    /// Each line's largest size.
    tops: Tensor,
    /// What the fast kernel reads: the values, their expansion or their codes.
    factors: Tensor,
}

impl Operand {
    /// `side` is 0 for the activation, and 1 for the weight.
    fn new(unit: &Unit, side: i32, values: &Tensor) -> Result<Self> {
        let (values, [groups, lines, depth]) = (cuda::resident(values)?, values.dims()?);
        let tops = cuda::dense(&values.abs()?.max(2)?)?;
        let (name, dtype) = match unit.design {
            Design::Truncated => ("expand", DType::F32),
            Design::Circuit => ("quantise", DType::U8),
            Design::Mitchell | Design::Table => {
                return Ok(Self { factors: values.clone(), values, tops });
            }
        };
        // The factors lie as the values do, so that both are met in the order of memory.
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
        launch(unit, name, &values, Grid::over(values.len()), arguments)?;
        Ok(Self { values, tops, factors })
    }
}

/// Writes the contiguous `out [groups, m, n]`.
fn sums(unit: &Unit, [x, w]: [&Operand; 2], bias: Option<&Tensor>, out: &Tensor) -> Result<()> {
    let factors = [&x.factors, &w.factors];
    match unit.design {
        Design::Truncated => {
            cuda::product_into(out, &x.factors, &w.factors.transpose(1, 2)?, false)
        }
        Design::Mitchell => tiles(unit, "mitchell", factors, out),
        Design::Table => tiles(unit, "table", factors, out),
        Design::Circuit => tiles(unit, "circuit_f32", factors, out),
    }?;
    let ([groups, m, n], depth) = (out.dims()?, x.values.shape()[2]);
    let arguments = arguments![
        [groups, m, depth, n],
        matrices(&x.values)?,
        matrices(&w.values)?,
        address(&x.tops)?,
        address(&w.tops)?,
        address_or_null(bias)?,
        address(out)?
    ];
    launch(unit, "mend", out, Grid::over(out.len()), arguments)
}

fn tiles(unit: &Unit, name: &str, [x, w]: [&Tensor; 2], out: &Tensor) -> Result<()> {
    const SIDE: usize = 64;
    let [groups, m, n] = out.dims()?;
    let grid = Grid { blocks: groups * m.div_ceil(SIDE) * n.div_ceil(SIDE), threads: 256 };
    let sizes = [groups, m, x.shape()[2], n];
    launch(unit, name, out, grid, arguments![sizes, matrices(x)?, matrices(w)?, matrices(out)?])
}

/// The kernels' `Matrices` of a tensor of rank 3.
fn matrices(x: &Tensor) -> Result<[i64; 5]> {
    cuda::view(&x.unsqueeze(0)?)
}

fn launch(unit: &Unit, name: &str, like: &Tensor, grid: Grid, rest: Arguments) -> Result<()> {
    Ok(cuda::gpu(like.device())?.launch(&APPROX, name, grid, unit.argument()?.then(rest))?)
}
