//! A chain on a CUDA device, by the kernels of `kernels/chain.cu`.

use std::ops::Range;

use dioid_tensor::cuda::{
    self, Arguments, Grid, Module, address, address_or_null, arguments, module,
};
use dioid_tensor::{DType, Result, Tensor};

use super::recurrence::{EMISSIONS, END, MOVES, Moves, Recurrence, START};
use crate::engine::cuda::{Kernels, Opened, Slopes, structures};

const CHAIN: Module = module!("chain");

struct Chain {
    /// `[B, T, C]`.
    size: [usize; 3],
    form: Moves,
    /// The values of `from - to` that have moves.
    diagonals: Range<isize>,
    lengths: Option<Tensor>,
    emissions: Tensor,
    /// Dense ones are `[B or 1, T - 1 or 1, from, to]`, and a band has a row for each diagonal.
    moves: Tensor,
    boundaries: [Tensor; 2],
}

pub fn open(model: &Recurrence, scores: &[Tensor], lengths: Option<&Tensor>) -> Result<Opened> {
    let is_faulty = |lengths: &Tensor| lengths.lt(0)?.or(lengths.gt(model.steps));
    if lengths.map_or(Ok(false), |lengths| cuda::any(lengths, is_faulty))? {
        return Ok(Opened::Faulty);
    }
    let (emissions, given) = (cuda::resident(&scores[EMISSIONS])?, &scores[MOVES]);
    // With nothing to score, a shared input may be a huge view.
    let dense = if emissions.is_empty() { cuda::resident } else { cuda::dense };
    let all = model.diagonals(isize::MAX, isize::MAX);
    let (diagonals, moves) = match model.moves {
        Moves::Shared => (all, dense(&given.unsqueeze(0)?.unsqueeze(0)?)?),
        Moves::Stepwise => (all, cuda::resident(given)?),
        Moves::Banded { lu, ld } => {
            let held = Some(model.diagonals(lu, ld)).filter(|held| !held.is_empty());
            let slots = held.as_ref().map_or(0..0, |held| held.start + lu..held.end + lu);
            let lines =
                given.slice(1, slots.start as usize..slots.end as usize)?.transpose(0, 1)?;
            (held.unwrap_or(0..0), dense(&lines)?)
        }
    };
    Ok(Opened::Ready(Box::new(Chain {
        size: emissions.dims()?,
        form: model.moves,
        diagonals,
        lengths: lengths.map(cuda::dense).transpose()?,
        emissions,
        moves,
        boundaries: [dense(&scores[START])?, dense(&scores[END])?],
    })))
}

/// The kernels' `Moves` that start some elements into `x`.
fn moves_in(x: &Tensor, skipped: isize, strides: [isize; 4]) -> Result<[i64; 5]> {
    let first =
        (address(x)? as i64).wrapping_add((skipped as i64).wrapping_mul(x.dtype().size() as i64));
    let [row, step, from, to] = strides.map(|stride| stride as i64);
    Ok([first, row, step, from, to])
}

impl Chain {
    fn is_banded(&self) -> bool {
        matches!(self.form, Moves::Banded { .. })
    }

    /// Launches a kernel whose first argument is the chain, with its moves read from `moves`.
    fn launch(&self, family: &str, moves: &Tensor, grid: Grid, rest: Arguments) -> Result<()> {
        let (Range { start: low, end: high }, tags) =
            (self.diagonals.clone(), self.size[2] as isize);
        let moves = match (self.form, cuda::strides(moves)) {
            (Moves::Banded { .. }, _) => moves_in(moves, -low * tags, [0, 0, tags, 1 - tags])?,
            (Moves::Shared, strides) => moves_in(moves, 0, [0, 0, strides[2], strides[3]])?,
            (Moves::Stepwise, _) => cuda::view(moves)?,
        };
        let chain = arguments![
            self.size,
            [low, high, isize::from(self.is_banded()), isize::from(self.form == Moves::Stepwise)],
            address_or_null(self.lengths.as_ref())?,
            cuda::view(&self.emissions.unsqueeze(0)?)?,
            address(&self.boundaries[0])?,
            address(&self.boundaries[1])?,
            moves
        ];
        cuda::launch(&CHAIN, family, &self.emissions, grid, chain.into_struct().then(rest))
    }

    /// A block for each row.
    fn rows(&self) -> Grid {
        Grid { blocks: self.size[0], ..Grid::over(self.size[2]) }
    }

    /// The kernels' `Slopes`, as one argument.
    fn slopes(&self, slopes: &Slopes) -> Result<Arguments> {
        let (tags, none) = (self.size[2] as isize, [0; 5]);
        let [stepwise, shared] = match (&slopes[MOVES], self.form) {
            (None, _) => [none, none],
            (Some(all), Moves::Stepwise) => [cuda::view(all)?, none],
            (Some(all), Moves::Shared) => [none, moves_in(all, 0, [tags * tags, 0, tags, 1])?],
            (Some(all), Moves::Banded { lu, ld }) => {
                [none, moves_in(all, lu, [tags * (lu + ld + 1), 0, 1, lu + ld])?]
            }
        };
        let own = |input: usize| address_or_null(slopes[input].as_ref());
        Ok(arguments![own(EMISSIONS)?, stepwise, shared, own(START)?, own(END)?].into_struct())
    }
}

/// The kernels' `Trellis`.
fn trellis(chart: &Tensor) -> Result<[u64; 3]> {
    let [_, kept, line] = chart.dims()?;
    Ok([address(chart)?, kept as u64, line as u64 / 3])
}

impl Kernels for Chain {
    fn offsets(&self, offsets: &Tensor) -> Result<()> {
        self.launch(
            "offsets",
            &self.moves,
            Grid::over(offsets.len()),
            arguments![address(offsets)?],
        )
    }

    fn sweep(&self, totals: &Tensor, keeps: bool) -> Result<Tensor> {
        let [rows, steps, tags] = self.size;
        let kept = if keeps { steps } else { steps.min(2) };
        let chart = cuda::unwritten_like(totals, &[rows, kept, 3 * tags + 1])?;
        self.launch(
            "totals",
            &self.moves,
            self.rows(),
            arguments![trellis(&chart)?, address(totals)?],
        )?;
        Ok(chart)
    }

    fn add_marginals(
        &self,
        chart: &Tensor,
        totals: &Tensor,
        weights: &Tensor,
        slopes: &Slopes,
    ) -> Result<()> {
        let arguments = arguments![trellis(chart)?, address(totals)?, address(weights)?];
        let arguments = arguments.then(self.slopes(slopes)?);
        // On the way back, neighbouring threads have neighbouring sources.
        let turned = match self.is_banded() {
            true => self.moves.clone(),
            false => cuda::dense(&self.moves.transpose(2, 3)?)?.transpose(2, 3)?,
        };
        self.launch("tag_marginals", &turned, self.rows(), arguments.clone())?;
        let threads = slopes[MOVES].as_ref().map_or(0, Tensor::len);
        self.launch("move_marginals", &self.moves, Grid::over(threads), arguments)
    }

    fn best(&self, scores: &Tensor, indices: &Tensor) -> Result<()> {
        let [rows, steps, tags] = self.size;
        let reached = cuda::unwritten_like(scores, &[rows, 2 * steps.min(1), tags])?;
        let sources = cuda::unwritten(scores.device(), &self.size, DType::I32)?;
        let arguments =
            arguments![address(&reached)?, address(&sources)?, address(scores)?, address(indices)?];
        self.launch("best", &self.moves, self.rows(), arguments)
    }

    fn score(&self, indices: &Tensor, scores: &Tensor, verdicts: &Tensor) -> Result<()> {
        let arguments = arguments![structures(indices)?, address(scores)?, address(verdicts)?];
        self.launch("scores", &self.moves, Grid::over(scores.len()), arguments)
    }

    fn add_uses(&self, indices: &Tensor, weights: &Tensor, slopes: &Slopes) -> Result<()> {
        let arguments =
            arguments![structures(indices)?, address(weights)?].then(self.slopes(slopes)?);
        self.launch("uses", &self.moves, Grid::over(self.size[0]), arguments)
    }
}
