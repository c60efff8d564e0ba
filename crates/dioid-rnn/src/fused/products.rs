//! The layers' matrix products, shared among threads by their outputs.

use std::convert::Infallible;

use dioid_cpu::contract::{Accum, Packed};
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::Result;
use dioid_cpu::parallel::{Cut, Threads};
use dioid_cpu::simd::{Level, MAX_LANES, Real};
use dioid_cpu::transpose::transpose;

use super::rows::Rows;

/// The threads of the backward pass, whose products follow each other closely.
pub const AWAKE: Threads = Threads::ALL.awake();

/// Threads get multiples of this many rows: whole tiles, and whole vectors of a transpose.
const ROW_STEP: usize = 48;
/// Threads get multiples of this many columns, which are whole panels at every SIMD level.
const COL_STEP: usize = 4 * MAX_LANES;
/// The rows that are transposed at once, into L2.
const STRIP: usize = 2 * ROW_STEP;

/// The work of `rows` rows for each weight. Fewer than 8 wait for the weights all the same.
pub fn row_work(rows: usize) -> usize {
    rows.max(8)
}

/// Multiplies `lhs` by the columns of `rhs` that start at `col`.
pub fn multiply<T: Real>(
    lhs: MatRef<'_, T>,
    (rhs, col): (&Packed<T>, usize),
    sums: MatMut<'_, T>,
    accum: Accum,
    threads: Threads,
) {
    let (m, k, n) = (lhs.rows(), lhs.cols(), sums.cols());
    if threads == Threads::ONE {
        return rhs.multiply(lhs, col, sums, accum);
    }
    let Ok(()) = if m / ROW_STEP > n / COL_STEP {
        threads.runs(Cut::Rows, m, ROW_STEP, k * n, sums, |rows, sums, _| {
            rhs.multiply(lhs.row_block(rows), col, sums, accum);
            Ok::<_, Infallible>(())
        })
    } else {
        threads.runs(Cut::Cols, n, COL_STEP, k * row_work(m), sums, |cols, sums, _| {
            rhs.multiply(lhs, col + cols.start, sums, accum);
            Ok(())
        })
    };
}

/// For each kernel that fed the same gates: what gathers its input, and its gradient if that is wanted.
pub type Uses<'a, G, T> = [(&'a G, Option<MatMut<'a, T>>); 2];

/// Gives each kernel its gradient: `inputᵀ × slopes`, or with `gates_first` the transpose. The slopes
/// are packed or transposed once for both.
pub fn kernel_gradients<T: Real>(
    slopes: MatRef<'_, T>,
    uses: Uses<'_, impl Fn() -> Result<Rows<T>>, T>,
    gates_first: bool,
    accum: Accum,
) -> Result<()> {
    if uses.iter().all(|(_, sums)| sums.is_none()) {
        return Ok(());
    }
    let terms = slopes.rows();
    if gates_first {
        let [first, second] = uses
            .each_ref()
            .map(|(input, sums)| sums.as_ref().map(|_| Packed::new(&input()?.top(terms))));
        let (inputs, sums) =
            ([first.transpose()?, second.transpose()?], uses.map(|(_, sums)| sums));
        return multiply_transposed(slopes, inputs.each_ref().map(Option::as_ref), sums, accum);
    }
    let slopes = Packed::new(&slopes)?;
    uses.into_iter().filter(|(_, sums)| sums.is_some()).try_for_each(|(input, sums)| {
        multiply_transposed(input()?.top(terms), [Some(&slopes), None], [sums, None], accum)
    })
}

/// Multiplies `lhsᵀ` by each of `rhs`.
pub fn multiply_transposed<T: Real>(
    lhs: MatRef<'_, T>,
    rhs: [Option<&Packed<T>>; 2],
    sums: [Option<MatMut<'_, T>>; 2],
    accum: Accum,
) -> Result<()> {
    let (k, m, level) = (lhs.rows(), lhs.cols(), Level::current());
    let work = k * sums.iter().flatten().map(MatMut::cols).sum::<usize>();
    AWAKE.runs(Cut::Rows, m, ROW_STEP, work, sums, |run, mut sums, threads| {
        let mut turned = Rows::new(STRIP.min(run.len()), k)?;
        for start in (0..run.len()).step_by(STRIP) {
            let rows = start..run.len().min(start + STRIP);
            let from = lhs.block(0..k, run.start + rows.start..run.start + rows.end);
            transpose(level, from, turned.top_mut(rows.len()));
            for (rhs, sums) in rhs.iter().flatten().zip(sums.iter_mut().flatten()) {
                let sums = sums.row_block(rows.clone());
                multiply(turned.top(rows.len()), (rhs, 0), sums, accum, threads);
            }
        }
        Ok(())
    })
}
