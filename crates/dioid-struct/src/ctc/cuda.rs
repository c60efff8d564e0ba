//! CTC on a CUDA device, by the kernels of `kernels/ctc.cu`.

use dioid_tensor::cuda::{self, Arguments, Grid, Module, address, arguments, module};
use dioid_tensor::{DType, Result, Tensor};

use super::row::CtcSize;
use crate::backend::cuda::{Addition, KernelSet, Opened, structures};

const CTC: Module = module!("ctc");

struct CtcKernels {
    size: CtcSize,
    count: usize,
    log_probs: Tensor,
    /// The targets, both lengths, and where each row's target starts.
    integers: [Tensor; 4],
}

pub fn open(
    size: CtcSize,
    log_probs: &Tensor,
    [targets, frames, lengths]: [&Tensor; 3],
) -> Result<Opened> {
    let (device, count) = (log_probs.device(), lengths.len());
    let firsts = cuda::unwritten_like(lengths, &[count])?;
    let integers = [cuda::dense(targets)?, cuda::dense(frames)?, cuda::dense(lengths)?, firsts];
    let rows = CtcKernels { size, count, log_probs: cuda::resident(log_probs)?, integers };
    let is_faulty = cuda::unwritten(device, &[], DType::Bool)?;
    let arguments = rows.targets()?.with(address(&is_faulty)?);
    cuda::gpu(device)?.launch(&CTC, "locate", Grid { blocks: 1, ..rows.grid() }, arguments)?;
    Ok(if is_faulty.item()? { Opened::Faulty } else { Opened::Ready(Box::new(rows)) })
}

/// The kernels' `Chart`.
fn lines(chart: &Tensor) -> Result<[u64; 2]> {
    Ok([address(chart)?, chart.shape()[0] as u64])
}

/// The kernels' `Matrices` of scores or gradients.
fn frames(x: &Tensor) -> Result<[i64; 5]> {
    cuda::view(&x.unsqueeze(0)?)
}

impl CtcKernels {
    /// The kernels' `Targets`, as one argument.
    fn targets(&self) -> Result<Arguments> {
        let (CtcSize { frames, symbols, blank, .. }, all) = (self.size, &self.integers[0]);
        let padded = all.shape().get(1).map_or(-1, |&padded| padded as i64);
        let mut fields = arguments![[self.count, frames, symbols, blank, all.len()], padded];
        for integers in &self.integers {
            fields = fields.with(address(integers)?);
        }
        Ok(fields.into_struct())
    }

    /// A block for each row.
    fn grid(&self) -> Grid {
        Grid { blocks: self.count, ..Grid::over(2 * self.size.usual_target + 1) }
    }

    /// So many lines of a cell for each state of each row.
    fn cells(&self, lines: usize, dtype: DType) -> Result<Tensor> {
        let cells = 2 * self.integers[0].len() + self.count;
        cuda::unwritten(self.log_probs.device(), &[lines, cells], dtype)
    }
}

impl KernelSet for CtcKernels {
    fn launch(&self, family: &str, grid: Grid, rest: Arguments) -> Result<()> {
        let arguments = self.targets()?.with(frames(&self.log_probs)?).then(rest);
        cuda::launch(&CTC, family, &self.log_probs, grid, arguments)
    }

    fn sweep(&self, totals: &Tensor, keeps: bool) -> Result<Tensor> {
        let chart = self.cells(if keeps { self.size.frames + 1 } else { 2 }, DType::F64)?;
        self.launch("totals", self.grid(), arguments![lines(&chart)?, address(totals)?])?;
        Ok(chart)
    }

    fn add_marginals(&self, chart: &Tensor, totals: &Tensor, to: Addition<'_>) -> Result<()> {
        let Some(gradients) = &to.gradients[0] else { return Ok(()) };
        let (ahead, links) = (self.cells(2, DType::F64)?, self.cells(1, DType::I64)?);
        let shared = arguments![lines(chart)?, address(totals)?, address(to.weights)?];
        let arguments = shared.clone().then(arguments![lines(&ahead)?, address(&links)?]);
        self.launch("state_marginals", self.grid(), arguments)?;
        let grid = Grid { blocks: self.size.frames * self.count, ..self.grid() };
        let arguments = shared.then(arguments![address(&links)?, frames(gradients)?]);
        self.launch("symbol_marginals", grid, arguments)
    }

    fn best(&self, scores: &Tensor, indices: &Tensor) -> Result<()> {
        let chart = self.cells(self.size.frames + 1, DType::F64)?;
        let arguments = arguments![lines(&chart)?, address(scores)?, address(indices)?];
        self.launch("best", self.grid(), arguments)
    }

    fn add_uses(&self, indices: &Tensor, to: Addition<'_>) -> Result<()> {
        let Some(gradients) = &to.gradients[0] else { return Ok(()) };
        let arguments = arguments![structures(indices)?, address(to.weights)?, frames(gradients)?];
        self.launch("uses", Grid::over(self.count * self.size.frames), arguments)
    }
}
