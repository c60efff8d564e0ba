//! CTC on a CUDA device, by the kernels of `kernels/ctc.cu`.

use dioid_tensor::cuda::{
    self, Arguments, Context, CudaOp, Grid, Module, address, address_or_null, arguments, module,
};
use dioid_tensor::{DType, Result, Tensor};

use super::row::CtcSize;
use super::spans::FindSpans;
use crate::backend::cuda::{Given, KernelSet, Rows, Sequence, Symbols, Task, numbers, row_blocks};
use crate::backend::{BatchAxis, product};

const CTC: Module = module!("ctc");

pub struct CtcKernels {
    size: CtcSize,
    targets: Tensor,
    /// The frames, and the targets.
    sequences: [Sequence; 2],
}

impl CtcKernels {
    pub fn new(size: CtcSize, [targets, frames, lengths]: [&Tensor; 3]) -> Result<Self> {
        let (targets, [frames, lengths]) =
            (cuda::dense(targets)?, [frames, lengths].map(cuda::dense));
        let (alphabet, blank) = (("C", size.symbols), Some(size.blank));
        let sequences = [
            Sequence {
                name: "input_lengths",
                lengths: Some(frames?),
                padded: size.frames,
                ..Sequence::default()
            },
            Sequence {
                name: "target_lengths",
                lengths: Some(lengths?),
                padded: targets.shape()[targets.rank() - 1],
                packed: (targets.rank() == 1).then_some(["targets", "symbols"]),
                live: None,
                symbols: Some(Symbols {
                    name: "targets",
                    values: targets.clone(),
                    alphabet,
                    blank,
                }),
            },
        ];
        Ok(Self { size, targets, sequences })
    }

    /// Launches a kernel whose second argument is a `Targets`.
    fn launch(&self, task: &Task<'_>, name: &str, grid: Grid, rest: Arguments) -> Result<()> {
        let (all, CtcSize { symbols, blank, .. }) = (&self.targets, self.size);
        let targets =
            arguments![address(all)?, [all.len(), usize::from(all.rank() == 1), symbols, blank]];
        task.launch(&CTC, name, grid, targets.into_struct().then(rest))
    }

    /// So many blocks, with a thread for each state.
    fn grid(&self, blocks: usize) -> Grid {
        row_blocks(blocks, 2 * self.size.usual_target + 1)
    }

    /// The states of all rows.
    fn cells(&self, task: &Task<'_>) -> usize {
        2 * self.targets.len() + task.rows.count
    }

    /// Memory for two lines of so many words for each state, if a row may need it.
    fn spare(&self, task: &Task<'_>, words: usize) -> Result<Option<Tensor>> {
        let states = product(&[2, self.sequences[1].padded]).saturating_add(1);
        task.spare(&[2, states, words], &[2, self.cells(task), words])
    }
}

impl KernelSet for CtcKernels {
    fn sequences(&self) -> &[Sequence; 2] {
        &self.sequences
    }

    fn layout(&self, _: usize, strides: &[isize]) -> (isize, [isize; 3]) {
        (0, [strides[0], strides[1], 0])
    }

    fn complaints(&self) -> [String; 2] {
        [
            format!("but must be at least 0 and below C = {}", self.size.symbols),
            "at which the frames fail to spell the target".to_owned(),
        ]
    }

    fn sweep(&self, task: &Task<'_>) -> Result<()> {
        let (rows, frames, cells) = (task.rows.count, self.size.frames, self.cells(task));
        let kept = match task.weights {
            Some(_) => vec![
                task.scratch_of_weights(&[frames + 1, 3, cells])?,
                task.scratch(&[cells], DType::I64)?,
            ],
            None => Vec::new(),
        };
        let chart = arguments![address_or_null(kept.first())?, address_or_null(kept.last())?];
        let spare = self.spare(task, task.log_words())?;
        let arguments = chart.clone().with(address_or_null(spare.as_ref())?);
        self.launch(task, &task.form_of("sums"), self.grid(rows), arguments)?;
        let blocks = if kept.is_empty() { 0 } else { frames * rows };
        self.launch(task, &task.form_of("symbols"), self.grid(blocks), chart)
    }

    fn best(&self, task: &Task<'_>, indices: &Tensor) -> Result<()> {
        let spare = self.spare(task, 1)?;
        let witnesses = task.scratch(&[self.size.frames + 1, self.cells(task)], DType::U8)?;
        let arguments =
            arguments![address_or_null(spare.as_ref())?, address(&witnesses)?, address(indices)?];
        self.launch(task, "best", self.grid(task.rows.count), arguments)
    }

    fn scores(&self, task: &Task<'_>, count: usize, rest: Arguments) -> Result<()> {
        self.launch(task, "scores", Grid::over(count), rest)
    }

    fn add_uses(&self, task: &Task<'_>, structures: Arguments) -> Result<()> {
        self.launch(task, "uses", Grid::over(task.rows.count * self.size.frames), structures)
    }
}

impl CudaOp for FindSpans {
    fn check(&self, cx: &Context<'_>) -> Result<()> {
        // Without targets nothing is written, but the symbols are still read.
        if cx.declared()[0].is_empty() { self.run_on_device(cx, None) } else { Ok(()) }
    }

    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let outputs = [cx.output(0)?, cx.output(1)?, cx.zeroed_output(2)?];
        outputs[..2].iter().try_for_each(|frames| cuda::fill(frames, -1.0))?;
        self.run_on_device(cx, Some(&outputs))
    }
}

impl FindSpans {
    /// Checks the integers, and writes any `outputs`.
    fn run_on_device(&self, cx: &Context<'_>, outputs: Option<&[Tensor; 3]>) -> Result<()> {
        let [log_probs, targets, frames, lengths, symbols] = cx.inputs()?;
        let kernels = CtcKernels::new(self.0, [targets, frames, lengths])?;
        let rows = Rows::check(cx, lengths.len(), &kernels.sequences, None)?;
        let scores = [cuda::resident(log_probs)?];
        let task = Task::new(&kernels, &rows, &scores, &[BatchAxis::Second])?;
        let (indices, size) = (cuda::dense(symbols)?, self.0.frames);
        let given =
            Given { name: "symbols", indices, count: 1, size, is_packed: false, masked: None };
        let [_, verdicts] = given.judge(cx, &task, None)?;
        let Some([first, last, means]) = outputs else { return Ok(()) };
        let arguments =
            given.structures(Some(&verdicts))?.then(arguments![address(first)?, address(last)?]);
        let means = numbers(means, false, 0, [0; 4])?.into_struct();
        kernels.launch(&task, "spans", Grid::over(rows.count), arguments.then(means))
    }
}
