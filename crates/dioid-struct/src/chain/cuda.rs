//! A chain on a CUDA device, by the kernels of `kernels/chain.cu`.

use std::ops::Range;

use dioid_tensor::cuda::{
    self, Arguments, Grid, Module, address, address_or_null, arguments, module,
};
use dioid_tensor::{DType, Result, Tensor};

use super::row::TransitionForm::{Banded, Shared, Stepwise};
use super::row::{ChainRow, EMISSIONS, END, START, TRANSITIONS};
use crate::backend::cuda::{Addition, KernelSet, Opened, structures};

const CHAIN: Module = module!("chain");

struct ChainKernels {
    rows: usize,
    full: ChainRow,
    /// The values of `from - to` that have transitions.
    diagonals: Range<isize>,
    lengths: Option<Tensor>,
    emissions: Tensor,
    /// Dense ones are `[B or 1, T - 1 or 1, from, to]`, and a band has a row for each diagonal.
    transitions: Tensor,
    start: Tensor,
    end: Tensor,
}

pub fn open(full: ChainRow, scores: &[Tensor], lengths: Option<&Tensor>) -> Result<Opened> {
    // The kernels have neither packed rows, nor factored scores of a row's own.
    let of_transitions = if full.form == Stepwise { 4 } else { 2 };
    if !scores.iter().map(Tensor::rank).eq([3, of_transitions, 1, 1]) {
        return Ok(Opened::NoPath);
    }
    let is_faulty = |lengths: &Tensor| lengths.lt(0)?.or(lengths.gt(full.len));
    if lengths.map_or(Ok(false), |lengths| cuda::any(lengths, is_faulty))? {
        return Ok(Opened::Faulty);
    }
    let (emissions, given) = (cuda::resident(&scores[EMISSIONS])?, &scores[TRANSITIONS]);
    // With nothing to score, a shared input may be a huge view.
    let dense = if emissions.is_empty() { cuda::resident } else { cuda::dense };
    let all = full.diagonals(isize::MAX, isize::MAX);
    let (diagonals, transitions) = match full.form {
        Shared => (all, dense(&given.unsqueeze(0)?.unsqueeze(0)?)?),
        Stepwise => (all, cuda::resident(given)?),
        Banded { lu, ld } => {
            let held = Some(full.diagonals(lu, ld)).filter(|held| !held.is_empty());
            let slots = held.as_ref().map_or(0..0, |held| held.start + lu..held.end + lu);
            let lines =
                given.slice(1, slots.start as usize..slots.end as usize)?.transpose(0, 1)?;
            (held.unwrap_or(0..0), dense(&lines)?)
        }
    };
    Ok(Opened::Ready(Box::new(ChainKernels {
        rows: emissions.shape()[0],
        full,
        diagonals,
        lengths: lengths.map(cuda::dense).transpose()?,
        emissions,
        transitions,
        start: dense(&scores[START])?,
        end: dense(&scores[END])?,
    })))
}

/// The kernels' `Transitions` that start some elements into `x`.
fn transitions_in(x: &Tensor, skipped: isize, strides: [isize; 4]) -> Result<[i64; 5]> {
    let first =
        (address(x)? as i64).wrapping_add((skipped as i64).wrapping_mul(x.dtype().size() as i64));
    let [row, step, from, to] = strides.map(|stride| stride as i64);
    Ok([first, row, step, from, to])
}

impl ChainKernels {
    fn is_banded(&self) -> bool {
        matches!(self.full.form, Banded { .. })
    }

    /// The kernels' `Chain` as one argument, with its transitions read from `scores`.
    fn chain(&self, scores: &Tensor) -> Result<Arguments> {
        let Range { start: low, end: high } = self.diagonals;
        let tags = self.full.tags as isize;
        let transitions = match (self.full.form, cuda::strides(scores)) {
            (Banded { .. }, _) => transitions_in(scores, -low * tags, [0, 0, tags, 1 - tags])?,
            (Shared, strides) => transitions_in(scores, 0, [0, 0, strides[2], strides[3]])?,
            (Stepwise, _) => cuda::view(scores)?,
        };
        let fields = arguments![
            [self.rows, self.full.len, self.full.tags],
            [low, high, isize::from(self.is_banded()), isize::from(self.full.form == Stepwise)],
            address_or_null(self.lengths.as_ref())?,
            cuda::view(&self.emissions.unsqueeze(0)?)?,
            address(&self.start)?,
            address(&self.end)?,
            transitions
        ];
        Ok(fields.into_struct())
    }

    /// A block for each row.
    fn grid(&self) -> Grid {
        Grid { blocks: self.rows, ..Grid::over(self.full.tags) }
    }

    /// The kernels' `Gradients`, as one argument.
    fn gradients(&self, gradients: &[Option<Tensor>]) -> Result<Arguments> {
        let (tags, none) = (self.full.tags as isize, [0; 5]);
        let [stepwise, shared] = match (&gradients[TRANSITIONS], self.full.form) {
            (None, _) => [none, none],
            (Some(all), Stepwise) => [cuda::view(all)?, none],
            (Some(all), Shared) => [none, transitions_in(all, 0, [tags * tags, 0, tags, 1])?],
            (Some(all), Banded { lu, ld }) => {
                [none, transitions_in(all, lu, [tags * (lu + ld + 1), 0, 1, lu + ld])?]
            }
        };
        let own = |input: usize| address_or_null(gradients[input].as_ref());
        Ok(arguments![own(EMISSIONS)?, stepwise, shared, own(START)?, own(END)?].into_struct())
    }
}

/// The kernels' `Trellis`.
fn trellis(chart: &Tensor) -> Result<[u64; 3]> {
    let [_, kept, line] = chart.dims()?;
    Ok([address(chart)?, kept as u64, line as u64 / 3])
}

impl KernelSet for ChainKernels {
    fn launch(&self, family: &str, grid: Grid, rest: Arguments) -> Result<()> {
        let arguments = self.chain(&self.transitions)?.then(rest);
        cuda::launch(&CHAIN, family, &self.emissions, grid, arguments)
    }

    fn sweep(&self, totals: &Tensor, keeps: bool) -> Result<Tensor> {
        let Self { rows, full: ChainRow { len: steps, tags, .. }, .. } = *self;
        let kept = if keeps { steps } else { steps.min(2) };
        let chart = cuda::unwritten_like(totals, &[rows, kept, 3 * tags + 1])?;
        self.launch("totals", self.grid(), arguments![trellis(&chart)?, address(totals)?])?;
        Ok(chart)
    }

    fn add_marginals(&self, chart: &Tensor, totals: &Tensor, to: Addition<'_>) -> Result<()> {
        let arguments = arguments![trellis(chart)?, address(totals)?, address(to.weights)?];
        let arguments = arguments.then(self.gradients(to.gradients)?);
        // In the backward pass, neighbouring threads have neighbouring sources, so they read the transpose.
        let transposed = match self.is_banded() {
            true => self.transitions.clone(),
            false => cuda::dense(&self.transitions.transpose(2, 3)?)?.transpose(2, 3)?,
        };
        let transposed = self.chain(&transposed)?.then(arguments.clone());
        cuda::launch(&CHAIN, "tag_marginals", &self.emissions, self.grid(), transposed)?;
        let threads = to.gradients[TRANSITIONS].as_ref().map_or(0, Tensor::len);
        self.launch("transition_marginals", Grid::over(threads), arguments)
    }

    fn best(&self, scores: &Tensor, indices: &Tensor) -> Result<()> {
        let Self { rows, full: ChainRow { len: steps, tags, .. }, .. } = *self;
        let reached = cuda::unwritten_like(scores, &[rows, 2 * steps.min(1), tags])?;
        let sources = cuda::unwritten(scores.device(), &[rows, steps, tags], DType::I32)?;
        let arguments =
            arguments![address(&reached)?, address(&sources)?, address(scores)?, address(indices)?];
        self.launch("best", self.grid(), arguments)
    }

    fn add_uses(&self, indices: &Tensor, to: Addition<'_>) -> Result<()> {
        let arguments = arguments![structures(indices)?, address(to.weights)?]
            .then(self.gradients(to.gradients)?);
        self.launch("uses", Grid::over(self.rows), arguments)
    }
}
