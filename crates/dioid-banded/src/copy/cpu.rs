//! Copying entries between bands and dense matrices.

use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::Result;
use dioid_cpu::parallel::{ELEMENT_WORK, Threads};
use dioid_cpu::simd::Real;
use dioid_tensor::internal::{FloatElement, Matrices};

use crate::band::overlap;
use crate::storage::{CopyPlan, EntrySet, MatrixStorage};

/// Writes all of `out`, which is not empty: the copied entries, and `fill` elsewhere.
pub fn copy<F: FloatElement>(
    plan: CopyPlan,
    from: &Matrices<'_, F>,
    fill: f64,
    out: &mut [F],
) -> Result<()> {
    let (n, fill) = (from.shape()[0], F::narrow(F::Wide::of(fill)));
    let Some(entries) = plan.entries(n) else {
        out.fill(fill);
        return Ok(());
    };
    let width = plan.to.width(n);
    let rows = out.len() / width;
    // Finding a row's run costs about as much as copying a few elements.
    let work = (width + 8).saturating_mul(ELEMENT_WORK);
    Threads::ALL.rows(rows, work, MatMut::new(out, rows, width), |run, mut out, _| {
        for item in run.start / n..run.end.div_ceil(n) {
            let rows = overlap(run.clone(), item * n..(item + 1) * n);
            let out = out.row_block(rows.start - run.start..rows.end - run.start);
            copy_rows(&plan, &entries, from.get(item), rows.start - item * n, fill, out);
        }
        Ok(())
    })
}

/// Writes the stored rows of one matrix from `first` on.
fn copy_rows<F: Copy>(
    plan: &CopyPlan,
    entries: &EntrySet,
    from: MatRef<'_, F>,
    first: usize,
    fill: F,
    mut out: MatMut<'_, F>,
) {
    /// Rows are filled and then overwritten, so many at once that they stay in the first-level cache.
    const FILLED_AT_ONCE: usize = 2048;
    /// A shorter run is copied faster by a loop than by a call.
    const LONG_RUN: usize = 8;

    // The step in the source from one slot of a stored row to the next.
    let next = if matches!(plan.to, MatrixStorage::Dense) { [0, 1] } else { [1, 0] };
    let ([x0, y0], [x1, y1]) = (plan.source([0, 0]), plan.source(next));
    let step = [x1 - x0, y1 - y0];
    let (rows, at_once) = (out.rows(), FILLED_AT_ONCE.div_ceil(out.cols()));
    for start in (0..rows).step_by(at_once) {
        let block = start..rows.min(start + at_once);
        out.row_block(block.clone()).fill(fill);
        for row in block {
            let (entry, len) = entries.run(plan.to, (first + row) as isize);
            if len == 0 {
                continue;
            }
            let [x, y] = plan.source(entry);
            let run = &mut out.row(row)[plan.to.place(entry)[1] as usize..][..len];
            if len >= LONG_RUN && step == [0, 1] && from.has_rows() {
                run.copy_from_slice(&from.row(x as usize)[y as usize..][..len]);
            } else {
                for (i, slot) in (0..).zip(run) {
                    *slot = from.get((x + i * step[0]) as usize, (y + i * step[1]) as usize);
                }
            }
        }
    }
}
