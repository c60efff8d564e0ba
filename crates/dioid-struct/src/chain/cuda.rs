//! A chain on a CUDA device, by the kernels of `kernels/chain.cu`.

use std::ops::Range;

use dioid_tensor::cuda::{Arguments, Grid, Module, address, address_or_null, arguments, module};
use dioid_tensor::{DType, Result, Tensor};

use super::row::TransitionForm::{Banded, Shared, Stepwise};
use super::row::{ChainRow, EMISSIONS, TRANSITIONS};
use crate::backend::cuda::{KernelSet, Sequence, Task, row_blocks};
use crate::backend::product;

const CHAIN: Module = module!("chain");

pub struct ChainKernels {
    pub full: ChainRow,
    /// The steps, and nothing.
    pub sequences: [Sequence; 2],
}

impl ChainKernels {
    fn is_packed(&self) -> bool {
        self.sequences[0].packed.is_some()
    }

    /// The values of `from - to` that have transitions.
    fn diagonals(&self) -> Range<isize> {
        let held = self.full.band().unwrap_or(self.full.diagonals(isize::MAX, isize::MAX));
        if held.is_empty() { 0..0 } else { held }
    }

    /// Launches a kernel whose second argument is a `Chain`.
    fn launch(&self, task: &Task<'_>, name: &str, grid: Grid, rest: Arguments) -> Result<()> {
        let Range { start: low, end: high } = self.diagonals();
        let flags = [self.full.band().is_some(), self.full.form == Stepwise, self.is_packed()];
        let chain = arguments![self.full.tags, low, high, flags.map(u64::from)];
        task.launch(&CHAIN, name, grid, chain.into_struct().then(rest))
    }

    /// The steps of all rows.
    fn lines(&self, task: &Task<'_>) -> usize {
        product(&[if self.is_packed() { 1 } else { task.rows.count }, self.full.len])
    }

    /// Memory for so many words for each tag of each row, if they need it.
    fn spare(&self, task: &Task<'_>, words: usize) -> Result<Option<Tensor>> {
        let tags = if self.full.len == 0 { 0 } else { self.full.tags };
        task.spare(&[tags, words], &[task.rows.count, tags, words])
    }
}

impl KernelSet for ChainKernels {
    fn sequences(&self) -> &[Sequence; 2] {
        &self.sequences
    }

    fn layout(&self, input: usize, strides: &[isize]) -> (isize, [isize; 3]) {
        match (input, self.full.form) {
            (EMISSIONS, _) => (0, [strides[0], 0, strides[1]]),
            (TRANSITIONS, Shared) => (0, [0, strides[0], strides[1]]),
            (TRANSITIONS, Stepwise) => (0, [strides[0], strides[1], strides[2]]),
            (TRANSITIONS, Banded { lu, .. }) => {
                (lu.wrapping_mul(strides[1]), [0, strides[1], strides[0].wrapping_sub(strides[1])])
            }
            _ => (0, [0, 0, strides[0]]),
        }
    }

    fn complaints(&self) -> [String; 2] {
        [
            format!("but must be at least 0 and below C = {}", self.full.tags),
            "but the transition into it lies outside the band".to_owned(),
        ]
    }

    fn sweep(&self, task: &Task<'_>) -> Result<()> {
        let (rows, tags, lines) = (task.rows.count, self.full.tags, self.lines(task));
        let matrices = if task.shares(TRANSITIONS) { rows.min(1) } else { rows };
        let table = match self.full.form == Shared && self.full.len > 1 {
            true => vec![
                task.scratch_of_weights(&[matrices, 2, tags, tags])?,
                task.scratch(&[matrices, tags], DType::F64)?,
            ],
            false => Vec::new(),
        };
        let trellis = match task.weights {
            Some(_) => vec![
                task.scratch(&[lines, tags, task.log_words()], DType::F64)?,
                task.scratch_of_weights(&[if table.is_empty() { 0 } else { lines }, tags])?,
                task.scratch_of_weights(&[lines, tags])?,
                task.scratch(&[lines, tags], DType::F64)?,
                task.scratch(&[lines, 2], DType::F64)?,
            ],
            None => Vec::new(),
        };
        let addresses = |all: &[Tensor], count: usize| -> Result<Arguments> {
            (0..count).try_fold(arguments![], |own, at| Ok(own.with(address_or_null(all.get(at))?)))
        };
        let exponentials = addresses(&table, 2)?.with([matrices, tags]).into_struct();
        if !table.is_empty() {
            let grid = Grid::over(matrices * tags);
            self.launch(task, &task.form_of("exponentiate"), grid, exponentials.clone())?;
        }
        let both = exponentials.then(addresses(&trellis, 5)?.into_struct());
        let spare = self.spare(task, 3 * task.log_words())?;
        let arguments = both.clone().with(address_or_null(spare.as_ref())?);
        self.launch(task, &task.form_of("sums"), row_blocks(rows, tags), arguments)?;
        if !task.wants(TRANSITIONS) || self.full.len < 2 {
            return Ok(());
        }
        let sources = if self.full.band().is_some() { self.diagonals().len() } else { tags };
        self.launch(task, &task.form_of("pairs"), Grid::over(product(&[rows, sources, tags])), both)
    }

    fn best(&self, task: &Task<'_>, indices: &Tensor) -> Result<()> {
        let (spare, tags) = (self.spare(task, 2)?, self.full.tags);
        let sources = task.scratch(&[self.lines(task), tags], DType::I32)?;
        let arguments =
            arguments![address_or_null(spare.as_ref())?, address(&sources)?, address(indices)?];
        self.launch(task, "best", row_blocks(task.rows.count, tags), arguments)
    }

    fn scores(&self, task: &Task<'_>, count: usize, rest: Arguments) -> Result<()> {
        self.launch(
            task,
            "scores",
            row_blocks(count, self.lines(task) / task.rows.count.max(1)),
            rest,
        )
    }

    fn add_uses(&self, task: &Task<'_>, structures: Arguments) -> Result<()> {
        self.launch(task, "uses", row_blocks(task.rows.count, self.full.tags), structures)
    }
}
