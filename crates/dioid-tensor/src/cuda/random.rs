//! Random numbers.

use dioid_cuda::{Grid, Module, arguments, module};

use super::{address, class, dense, gpu, map};
use crate::layout::Dims;
use crate::{Result, Tensor};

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
    let (gpu, keys) = (
        gpu(out.device())?,
        keys.reshape([keys.shape(), &Dims::from_elem(1, steps.rank())].concat())?,
    );
    map::walks(out, &[&keys, steps], map::unchanged, |walk| {
        Ok(gpu.launch(&RANDOM, "fold_in", walk.grid(1), arguments![*walk])?)
    })
}
