//! Banded products on the CPU.
//!
//! Along a diagonal, every operand of a banded product is read at consecutive indices. So a tile of
//! columns is packed with one *line* for each diagonal, and vectors run along the lines. No lane is
//! wasted on a narrow band, no sum crosses lanes, and an entry outside the band never forms a term.
//! A dense operand is packed the same way, with one line for each of its `p` vectors.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`tiling`], [`memory`] | clip the bands to the matrix, and size the tiles for the cache or a budget |
//! | [`driver`] | visits the tiles, on threads |
//! | [`pack`], [`transpose`] | copy a tile between a stored matrix and a [`panel`] |
//! | [`tile`] | says which entries of a tile's panels meet |
//! | [`semirings`], [`log`] | compute both passes of a tile in each semiring |
//! | [`kernel`] | sums terms in registers, for both passes of every product |
//! | [`scalar`] | works term by term, under a budget in which no tile fits |

mod driver;
mod kernel;
mod log;
mod memory;
mod pack;
mod panel;
mod scalar;
mod semirings;
mod tile;
mod tiling;
mod transpose;

use dioid_cpu::memory::Result;
use dioid_cpu::simd::{Level, Real};
use dioid_tensor::internal::{FloatElement, Matrices};

use self::driver::TiledPass;
pub use self::memory::pieces;
use self::memory::run_within;
use self::tiling::BandTiling;
use super::plan::BandedPlan;

/// Writes all of `out`, which is not empty.
pub fn product<F: FloatElement>(
    plan: &BandedPlan,
    operands: &[Matrices<'_, F>; 2],
    out: &mut [F],
) -> Result<()> {
    let (tiling, [rows, cols]) = (BandTiling::new(plan), plan.result_shape());
    // Tiles write only the diagonals that can have a term.
    if tiling.as_ref().map_or(0, |all| all.result.lines()) * plan.n < rows * cols {
        out.fill(F::narrow(F::Wide::of(plan.ring.zero())));
    }
    let Some(tiling) = tiling else { return Ok(()) };
    run_within(plan.room, size_of::<F::Wide>(), tiling, |tiling| match tiling {
        Some(tiling) => TiledPass { plan, operands, tiling, level: Level::current() }.product(out),
        None => scalar::product(plan, operands, out),
    })
}

/// Writes the wanted gradients for the cotangents `g`. Their buffers in `out` start as zeros.
pub fn gradients<F: FloatElement>(
    plan: &BandedPlan,
    operands: &[Matrices<'_, F>; 2],
    g: &Matrices<'_, F>,
    out: [Option<&mut [F]>; 2],
) -> Result<()> {
    let Some(tiling) = BandTiling::new(plan) else { return Ok(()) };
    run_within(plan.room, size_of::<F::Wide>(), tiling, |tiling| {
        let Some(tiling) = tiling else { return scalar::gradients(plan, operands, g, out) };
        let pass = TiledPass { plan, operands, tiling, level: Level::current() };
        if !plan.batch.broadcasts() {
            return pass.gradients(g, out);
        }
        // The two gradients then sum over different items, so no tile can finish both.
        let [other, band] = out;
        pass.gradients(g, [other, None])?;
        pass.gradients(g, [None, band])
    })
}
