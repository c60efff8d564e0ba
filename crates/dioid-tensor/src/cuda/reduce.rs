//! Reductions along the middle axis of `[outer, len, inner]`. Results are wide, and `[outer, 1, inner]`.

use bytemuck::{Pod, Zeroable};
use dioid_cuda::{Grid, Module, arguments, module};

use super::{address, class, computed, dense, gpu, map, unwritten};
use crate::{DType, Result, Tensor};

pub const REDUCE: Module = module!("reduce");

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Sum,
    SumOfExponentials,
    Max,
    Min,
}

/// As in `kernels/reduce.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Reduction {
    values: u64,
    out: u64,
    tops: u64,
    indices: u64,
    winners: u64,
    sizes: [usize; 3],
    parts: usize,
    blocks: usize,
    divisor: f64,
    kind: i32,
    mode: i32,
    across: i32,
    along: i32,
}

/// `given` is the tops for exponentials, and for extremes the index that each value stands for. Few long
/// lines are cut into parts, which a second launch reduces.
fn reduce(
    mode: Mode,
    x: &Tensor,
    sizes: [usize; 3],
    given: Option<&Tensor>,
    divisor: f64,
) -> Result<(Tensor, Option<Tensor>)> {
    /// Enough blocks to fill a device, and the fewest and the most elements of a thread.
    const BLOCKS: usize = 1024;
    const RUN: [usize; 2] = [32, 4096];
    let ([outer, len, inner], x, device) = (sizes, dense(x)?, x.device());
    let across = inner.next_power_of_two().min(32);
    let along = len.div_ceil(4).next_power_of_two().min(256 / across);
    let lines = outer.next_power_of_two().min(256 / (across * along));
    let whole = outer.div_ceil(lines) * inner.div_ceil(across);
    let parts =
        (BLOCKS / whole).min(len / (along * RUN[0])).max(len.div_ceil(along * RUN[1])).max(1);
    // No part may be empty.
    let parts = len.div_ceil(len.div_ceil(parts).max(1)).max(1);

    let (shape, is_extreme) = ([outer, parts, inner], matches!(mode, Mode::Max | Mode::Min));
    let out = unwritten(device, &shape, computed(x.dtype))?;
    let winners = is_extreme.then(|| unwritten(device, &shape, DType::I64)).transpose()?;
    let (given, blocks) = (super::address_or_null(given)?, whole * parts);
    let reduction = Reduction {
        values: address(&x)?,
        out: address(&out)?,
        tops: given,
        indices: given,
        winners: super::address_or_null(winners.as_ref())?,
        sizes,
        parts,
        blocks,
        divisor: if parts == 1 { divisor } else { 1.0 },
        kind: map::kind(x.dtype),
        mode: mode as i32,
        across: across as i32,
        along: along as i32,
    };
    let grid = Grid { blocks, threads: (across * along * lines) as u32 };
    let name = format!("reduce_{}", class(x.dtype));
    gpu(device)?.launch(&REDUCE, &name, grid, arguments![reduction])?;
    if parts == 1 {
        return Ok((out, winners));
    }
    reduce(if is_extreme { mode } else { Mode::Sum }, &out, shape, winners.as_ref(), divisor)
}

pub fn sum(x: &Tensor, sizes: [usize; 3], divisor: f64) -> Result<Tensor> {
    Ok(reduce(Mode::Sum, x, sizes, None, divisor)?.0)
}

/// The extremes, and their first indices.
pub fn extreme(x: &Tensor, sizes: [usize; 3], largest: bool) -> Result<[Tensor; 2]> {
    let (best, winners) = reduce(if largest { Mode::Max } else { Mode::Min }, x, sizes, None, 1.0)?;
    Ok([best, winners.expect("extremes have winners")])
}

/// `Σ exp(x - tops)`.
pub fn sum_of_exponentials(x: &Tensor, sizes: [usize; 3], tops: &Tensor) -> Result<Tensor> {
    Ok(reduce(Mode::SumOfExponentials, x, sizes, Some(tops), 1.0)?.0)
}
