//! What is asked of a group of rows, with the rules for special values. A solver sees only the rows that need it.

use dioid_cpu::memory::Result;
use dioid_cpu::parallel::Threads;

use super::{Row, Solver, Sums};
use crate::backend::Cost;
use crate::weight::{Dual, Weight, Wide};

/// Solves the rows that it is given, or some of them.
type Attempt<'a, T> = &'a dyn Fn(&[Row]) -> Result<Vec<Option<T>>>;

/// Fills in the answers that are missing, by one attempt after another. The last leaves none.
fn completed<T>(
    rows: &[Row],
    mut answers: Vec<Option<T>>,
    attempts: &[Attempt<'_, T>],
) -> Result<Vec<T>> {
    for attempt in attempts {
        let missing = rows.iter().zip(&mut answers).filter(|(_, answer)| answer.is_none());
        let (rows, missing): (Vec<_>, Vec<_>) = missing.map(|(row, to)| (row.clone(), to)).unzip();
        if !rows.is_empty() {
            missing.into_iter().zip(attempt(&rows)?).for_each(|(to, answer)| *to = answer);
        }
    }
    Ok(answers.into_iter().map(|answer| answer.expect("the last attempt is exact")).collect())
}

/// The sums in `W` or, where that is too narrow, in [`Wide`]. A poisoned row has NaN, and no uses.
pub fn sums<W: Weight>(
    solver: &impl Solver,
    rows: &[Row],
    wants_uses: bool,
    threads: Threads,
) -> Result<Vec<Sums>> {
    let nan = || Sums { log_z: f64::NAN, mean: f64::NAN, uses: Vec::new() };
    let known = rows.iter().map(|row| row.is_poisoned().then(nan)).collect();
    let quickly = |rows: &[Row]| solver.sum::<W>(rows, wants_uses, threads);
    completed(rows, known, &[&quickly, &|rows| solver.sum::<Wide>(rows, wants_uses, threads)])
}

/// The sums of rows that have costs, with the mean as [`Moments`](crate::backend::Moments) has it.
pub fn moments(
    solver: &impl Solver,
    rows: &mut [Row],
    cost: Cost,
    wants_uses: bool,
    threads: Threads,
) -> Result<Vec<Sums>> {
    let mut means = Vec::new();
    for row in &mut *rows {
        // A structure without a finite cost may be too unlikely to have any weight, so a search must find it.
        let is_unbounded = match row.unbounded()? {
            Some(marked) => best(solver, &[marked], threads)?[0].0 > 0.0,
            None => false,
        };
        let mean = match row.inputs.iter().any(|scores| scores.has_poisoned_cost) {
            true => Some(f64::NAN),
            false if cost == Cost::Given => is_unbounded.then_some(f64::NAN),
            false => is_unbounded.then_some(f64::INFINITY),
        };
        row.weight = if mean.is_some() { 0.0 } else { row.weight };
        means.push(mean);
    }
    let mut all = sums::<Dual>(solver, rows, wants_uses, threads)?;
    for (sums, mean) in all.iter_mut().zip(means).filter(|(sums, _)| sums.log_z.is_finite()) {
        sums.mean = mean.unwrap_or(sums.mean);
    }
    Ok(all)
}

/// Each row's best score, with its indices.
pub fn best(solver: &impl Solver, rows: &[Row], threads: Threads) -> Result<Vec<(f64, Vec<i64>)>> {
    let known = rows.iter().map(|row| row.is_poisoned().then(|| (f64::NAN, Vec::new()))).collect();
    let scored = |(row, indices): (&Row, Vec<i64>)| {
        let score = (!indices.is_empty()).then(|| row.score(solver, &indices).ok());
        Some((score.flatten().unwrap_or(f64::NEG_INFINITY), indices))
    };
    completed(
        rows,
        known,
        &[&|rows| Ok(rows.iter().zip(solver.best(rows, threads)?).map(scored).collect())],
    )
}

/// The indices of each row's draws.
pub fn samples(solver: &impl Solver, rows: &[Row], threads: Threads) -> Result<Vec<Vec<i64>>> {
    let known = rows.iter().map(|row| row.is_poisoned().then(Vec::new)).collect();
    let quickly = |rows: &[Row]| solver.sample::<f64>(rows, threads);
    completed(rows, known, &[&quickly, &|rows| solver.sample::<Wide>(rows, threads)])
}
