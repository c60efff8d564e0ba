//! Random numbers.

use dioid_cuda::{Grid, Module, arguments, module};

use super::{address, class, dense, gpu, map, unwritten};
use crate::layout::Dims;
use crate::{DType, Result, Tensor};

const RANDOM: Module = module!("random");

pub fn draw(out: &Tensor, keys: &Tensor, stream: i32, shuffled: bool) -> Result<()> {
    let (gpu, keys, name) =
        (gpu(out.device())?, dense(keys)?, format!("draw_{}", class(out.dtype)));
    let (count, size, to) = (keys.len(), out.len() / keys.len(), address(out)?);
    gpu.launch(
        &RANDOM,
        &name,
        Grid::over(count * size.div_ceil(2)),
        arguments![address(&keys)?, count, size, stream, to],
    )?;
    if shuffled {
        gpu.launch(&RANDOM, "shuffle", Grid::over(count), arguments![to, count, size])?;
    }
    Ok(())
}

pub fn fold_in(out: &Tensor, [keys, steps]: [&Tensor; 2]) -> Result<()> {
    let keys = keys.reshape([keys.shape(), &Dims::from_elem(1, steps.rank())].concat())?;
    map::launch(&RANDOM, "fold_in", out, &[&keys, steps], &arguments![])
}

/// The elements at the i64 `indices` of what `Key::uniform` gives in f64, for the key whose leaf is `key`.
pub fn uniform_at(key: &Tensor, indices: &Tensor) -> Result<Tensor> {
    let out = unwritten(indices.device(), indices.shape(), DType::F64)?;
    map::launch(&RANDOM, "uniform_at", &out, &[key, indices], &arguments![])?;
    Ok(out)
}
