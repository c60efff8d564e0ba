//! Random numbers on a CUDA device, with the same bits as on the CPU.

use dioid_cuda::{Grid, Module, arguments, module};

use super::{Draw, FoldIn, Stream};
use crate::cuda::sort::Sorted;
use crate::cuda::{Context, CudaOp, address, class, dense, launch_named, map, unwritten};
use crate::layout::Dims;
use crate::{DType, Result, Tensor};

const RANDOM: Module = module!("random");

impl CudaOp for Draw {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let (keys, out) = (dense(&cx.all_inputs()[0])?, cx.output(0)?);
        let (count, size, to) = (keys.len(), out.len() / keys.len(), address(&out)?);
        let run = |name: &str, threads, rest| {
            let arguments = arguments![address(&keys)?].then(rest).with(to);
            launch_named(&RANDOM, name, out.device(), Grid::over(threads), arguments)
        };
        if self.stream != Stream::Permutation {
            let name = format!("draw_{}", class(out.dtype));
            return run(
                &name,
                count * size.div_ceil(2),
                arguments![count, size, self.stream as i32],
            );
        }
        run("draw_places", out.len(), arguments![count, size])?;
        let steps = Sorted::new(&out, [count, size, 1], size)?;
        run("shuffled", out.len(), arguments![steps.argument()?])
    }
}

impl CudaOp for FoldIn {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let [keys, steps] = cx.inputs()?;
        let keys = keys.reshape([keys.shape(), &Dims::from_elem(1, steps.rank())].concat())?;
        map::launch(&RANDOM, "fold_in", &cx.output(0)?, &[&keys, steps], &arguments![])
    }
}

/// The elements at the i64 `indices` of what `Key::uniform` gives in f64, for the key whose leaf is `key`.
pub fn uniform_at(key: &Tensor, indices: &Tensor) -> Result<Tensor> {
    let out = unwritten(indices.device(), indices.shape(), DType::F64)?;
    map::launch(&RANDOM, "uniform_at", &out, &[key, indices], &arguments![])?;
    Ok(out)
}
