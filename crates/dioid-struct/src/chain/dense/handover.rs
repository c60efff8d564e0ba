//! Rows that the dense sweeps leave to the engine.
//!
//! The dense sweeps hold log-space states in the scores' own precision. Where that may not be enough,
//! they give a row a total of NaN. The engine keeps exponents apart and turns to f64 by itself, so it
//! then takes that row. If it finds NaN too, the row really has one, and stays as the sweeps left it.

use dioid_checkpoint::internal::Kind;
use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::{self, collected};
use dioid_cpu::simd::Real;
use dioid_tensor::Result;

use super::scores::{Form, Part, Scores};
use crate::chain::recurrence::{Moves, Recurrence};
use crate::engine::{self, Circuit, Row, Slopes, Subject, parts, share_rows};

/// The engine's chart takes several times the dense sweeps' memory a step, so it gets short pieces.
const PIECE_STEPS: usize = 64;

/// One row in the engine's terms. The inputs are its emissions, its moves, `start` and `end`.
struct Handed<'a, T> {
    row: usize,
    subject: Subject<'a>,
    inputs: [MatRef<'a, T>; 4],
    circuit: &'a mut Circuit,
}

impl<T: Real> Handed<'_, T> {
    fn log_partition(&mut self, weight: T, slopes: &mut [Slopes<'_, T>; 4]) -> Result<f64> {
        engine::log_partition(self.subject, &self.inputs, weight, self.circuit, slopes)
    }
}

fn no_slopes<'a, T>() -> [Slopes<'a, T>; 4] {
    [const { Slopes::Unwanted }; 4]
}

/// Calls `f` with each of some rows and its task. With `by_step`, shared transitions are repeated for
/// each step, so that each step's have slopes of their own.
fn hand_over<T: Real, Task: Send>(
    scores: &Scores<'_, T>,
    by_step: bool,
    tasks: &mut [(usize, Task)],
    f: impl Fn(Handed<'_, T>, &mut Task) -> Result<()> + Sync,
) -> Result<()> {
    if tasks.is_empty() {
        return Ok(());
    }
    let (Form { steps, tags, schedule, .. }, is_factored) =
        (scores.form, scores.form.is_factored());
    let moves = if is_factored && !by_step { Moves::Shared } else { Moves::Stepwise };
    let model = Recurrence { steps, tags, moves, is_paired: false };
    let sizes = tasks.iter().map(|(row, _)| Row { len: scores.lengths[*row], ..Row::default() });
    let rows = collected(tasks.len(), sizes)?;
    let longest = rows.iter().map(|row| row.len).max().unwrap_or(0);
    let no_emissions = memory::zeroed(if is_factored { 0 } else { longest * tags })?;
    let repeats = if is_factored && by_step { longest - 1 } else { 0 };
    let repeated = scores.of_row(Part::Moves, 0).iter().copied().cycle();
    let repeated = collected(repeats * tags * tags, repeated)?;

    let schedule = if schedule == Kind::Direct { Kind::Every(PIECE_STEPS) } else { schedule };
    share_rows::<T, _>(&model, &rows, schedule, 3, tasks, |_, subject, (row, task), circuit| {
        let inputs = [
            if is_factored { scores.of_row(Part::Emissions, *row) } else { &no_emissions },
            if repeats > 0 { &repeated } else { scores.of_row(Part::Moves, *row) },
            scores.boundary(Part::Start),
            scores.boundary(Part::End),
        ];
        let inputs = inputs.map(|line| MatRef::new(line, 1, line.len()));
        f(Handed { row: *row, subject, inputs, circuit }, task)
    })
}

/// Replaces each `log Z` that is NaN. Tells for each row whether the engine found a number.
pub fn log_partitions<T: Real>(scores: &Scores<'_, T>, totals: &mut [f64]) -> Result<Vec<bool>> {
    let mut is_handed = collected(totals.len(), totals.iter().map(|total| total.is_nan()))?;
    let all = totals.iter_mut().zip(&mut is_handed).enumerate();
    let mut tasks: Vec<_> = all.filter(|(_, (_, is_handed))| **is_handed).collect();
    hand_over(scores, false, &mut tasks, |mut handed, (total, is_handed)| {
        **total = handed.log_partition(T::one(), &mut no_slopes())?;
        **is_handed = !total.is_nan();
        Ok(())
    })?;
    Ok(is_handed)
}

/// Replaces the marginals of the rows that have NaN for them. They are those of `part`: the emissions,
/// or each step's moves.
pub fn marginals<T: Real>(scores: &Scores<'_, T>, part: Part, marginals: &mut [T]) -> Result<()> {
    let (Form { rows, tags, .. }, of_moves) = (scores.form, part == Part::Moves);
    let mut tasks: Vec<_> =
        parts(marginals, rows).enumerate().filter(|(_, own)| own[0].is_nan()).collect();
    hand_over(scores, of_moves, &mut tasks, |mut handed, own| {
        let len = scores.lengths[handed.row];
        let own = &mut own[..if of_moves { (len - 1) * tags * tags } else { len * tags }];
        let mut slopes = no_slopes();
        slopes[usize::from(of_moves)] = Slopes::own(own, 1);
        slopes.iter_mut().for_each(Slopes::clear);
        let is_spoiled = handed.log_partition(T::one(), &mut slopes)?.is_nan();
        slopes.iter_mut().for_each(Slopes::cap);
        if is_spoiled {
            own.fill(T::nan());
        }
        Ok(())
    })
}

/// Adds the expected uses of the rows that were handed over, with their `weights`. Those of what all
/// rows share go to `tallies`. Both arrays are in the order of [`Part`], and empty where not wanted.
pub fn add_expected<T: Real>(
    scores: &Scores<'_, T>,
    is_handed: &[bool],
    weights: &[T],
    [moves, emissions, ..]: &mut [&mut [T]; 4],
    tallies: &mut [Vec<f64>; 4],
) -> Result<()> {
    let (rows, is_factored) = (scores.form.rows, scores.form.is_factored());
    if is_factored && is_handed.contains(&true) {
        tallies[Part::Moves as usize] = memory::zeroed(moves.len())?;
    }
    let mut tasks = Vec::new();
    let own = parts(if is_factored { emissions } else { moves }, rows);
    for (row, own) in own.enumerate().filter(|&(row, _)| is_handed[row]) {
        let [moves, _, start, end] = tallies.each_ref().map(|tally| memory::zeroed(tally.len()));
        tasks.push((row, (own, [moves?, start?, end?])));
    }
    hand_over(scores, false, &mut tasks, |mut handed, (own, shared)| {
        let own = if own.is_empty() { Slopes::Unwanted } else { Slopes::own(own, 1) };
        let [moves, start, end] = shared
            .each_mut()
            .map(|line| if line.is_empty() { Slopes::Unwanted } else { Slopes::Shared(line) });
        let mut slopes = if is_factored {
            [own, moves, start, end]
        } else {
            [Slopes::Unwanted, own, start, end]
        };
        handed.log_partition(weights[handed.row], &mut slopes).map(drop)
    })?;
    for (_, (_, shared)) in tasks {
        for (part, counts) in [Part::Moves, Part::Start, Part::End].into_iter().zip(shared) {
            tallies[part as usize]
                .iter_mut()
                .zip(counts)
                .for_each(|(tally, count)| *tally += count);
        }
    }
    Ok(())
}

/// Replaces each best score that is NaN, and writes that row's path over -1s.
pub fn best<T: Real>(scores: &Scores<'_, T>, best: &mut [f64], paths: &mut [i64]) -> Result<()> {
    let all = best.iter_mut().zip(parts(paths, scores.form.rows)).enumerate();
    let mut tasks: Vec<_> = all.filter(|(_, (best, _))| best.is_nan()).collect();
    hand_over(scores, false, &mut tasks, |Handed { subject, inputs, circuit, .. }, (best, path)| {
        **best = engine::best(subject, &inputs, circuit, path)?;
        Ok(())
    })
}
