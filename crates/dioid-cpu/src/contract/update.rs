//! Products that are added to sums that exist, as the steps of an elimination or a chart parser are.

use super::accumulate::Pass;
use super::blocks::{ProductJob, Rhs};
use super::kernel::Kernel;
use super::microkernel::Region;
use super::output::Sums;
use super::pack::Panels;
use crate::matrix::{MatMut, MatRef};
use crate::memory::Result;
use crate::parallel::{Cut, Threads};
use crate::simd::Level;
use crate::tuning::{FEW_VECTORS, KC, MC, MR, l1_elements};

/// `sums ⊕= lhs × rhs`. A small product goes straight to the kernel, if that can read `rhs` as it lies.
///
/// # Panics
/// If the sizes do not fit, or the kernel keeps witnesses.
pub fn add_product(
    kernel: &dyn Kernel<f64>,
    lhs: MatRef<'_, f64>,
    rhs: MatRef<'_, f64>,
    sums: MatMut<'_, f64>,
    threads: Threads,
) -> Result<()> {
    let (level, [m, k, n]) = (Level::current(), [lhs.rows(), lhs.cols(), rhs.cols()]);
    assert!([sums.rows(), rhs.rows(), sums.cols()] == [m, k, n]);
    if m == 0 || k == 0 || n == 0 {
        return Ok(());
    }
    if m <= MC && k <= KC && k.saturating_mul(n) <= l1_elements::<f64>() {
        let pass = Pass { start: 0, first: false };
        if let Some(panels) = Panels::in_place(level, rhs) {
            kernel.tiles(level, lhs, panels, Sums::new(sums), pass);
            return Ok(());
        }
        if m <= FEW_VECTORS && lhs.has_rows() && rhs.t().has_rows() {
            kernel.dots(level, lhs, rhs.t(), Sums::new(sums), pass);
            return Ok(());
        }
    }
    let job = ProductJob::new(level, kernel, &lhs, Rhs::Source(&rhs)).adding();
    let run = |rows, cols, sums: MatMut<'_, f64>| {
        job.run(Region { rows, terms: 0..k, cols }, Some(Sums::new(sums)), &mut |_, _, _| ())
    };
    // A term in f64 costs two in f32.
    let work = |across: usize| across.saturating_mul(2 * k);
    match m >= n {
        true => {
            threads.runs(Cut::Rows, m, MR, work(n), sums, |rows, sums, _| run(rows, 0..n, sums))
        }
        false => threads.runs(Cut::Cols, n, job.panel_width(), work(m), sums, |cols, sums, _| {
            run(0..m, cols, sums)
        }),
    }
}
