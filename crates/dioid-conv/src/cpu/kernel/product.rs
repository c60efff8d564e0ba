//! Packed weights times the im2col matrix, on the shared microkernel.
//!
//! The rows of a tile are output channels, and its vectors run along the positions. The driver would
//! first copy the im2col matrix into panels, once for each tap. Here the microkernel reads its rows where
//! they lie, through the table of offsets.

use std::ops::Range;

use dioid_cpu::contract::{
    Arithmetic, Indexed, IndexedRows, Microkernel, Pass, Plain, Region, Sums,
};
use dioid_cpu::dispatch;
use dioid_cpu::matrix::MatMut;
use dioid_cpu::simd::{Isa, Level, Real};
use dioid_cpu::tuning::{CONV_MC, MR};

/// Adjacent positions of one phase that need the same terms.
#[derive(Clone)]
pub struct PhaseStretch {
    /// The phase's terms, among those of all phases.
    pub terms: Range<usize>,
    /// Those of the phase's own terms that are not padding at all of these positions.
    pub needed: Range<usize>,
    /// The positions, in whole vectors.
    pub cols: Range<usize>,
    /// The column of the sums that belongs to the phase's position 0.
    pub first_sum: usize,
}

/// One block of input channels, for some of a group's output channels.
pub struct DirectProduct<'a, T> {
    /// For all `outputs` channels, in the order `[phase][panel][term][row of the panel]`.
    pub weights: &'a [T],
    pub outputs: usize,
    /// The channel of the first row of `sums`. The rows are whole panels.
    pub first_output: usize,
    pub im2col: IndexedRows<'a, T>,
    /// What the sums start from, one value a row. Without it, they are added to.
    pub bias: Option<&'a [T]>,
    pub sums: MatMut<'a, T>,
}

type PhaseProduct<'a, T> = Microkernel<'a, T, Plain<Arithmetic>, Indexed<'a, T>>;

impl<T: Real> DirectProduct<'_, T> {
    /// Computes each stretch. Together they must cover the sums.
    pub fn run(mut self, level: Level, stretches: &[PhaseStretch]) {
        let (rows, cols, bias) = (self.sums.rows(), self.sums.cols(), self.bias);
        for phase in stretches.chunk_by(|a, b| a.first_sum == b.first_sum) {
            let PhaseStretch { terms, first_sum, .. } = phase[0].clone();
            let lhs = &self.weights[terms.start * self.outputs + self.first_output * terms.len()..];
            let product = &mut Microkernel {
                kernel: &Plain(Arithmetic),
                operands: Indexed { lhs, rhs: self.im2col.row_block(terms), bias },
                sums: Sums::new(self.sums.block(0..rows, first_sum..cols)),
                pass: Pass { start: 0, first: bias.is_some() },
            };
            dispatch!(level, |isa| row_loop(isa, product, phase));
        }
    }
}

/// Covers the rows of a phase. The fewer rows a panel has, the wider its tiles, so that there are always
/// enough sums to hide the latency of one.
#[inline(always)]
fn row_loop<T: Real, S: Isa>(isa: S, product: &mut PhaseProduct<'_, T>, phase: &[PhaseStretch]) {
    let (count, mut row) = (product.sums.values.rows(), 0);
    while row < count {
        let height = (count - row).min(MR);
        let rows = row..if height < MR { count } else { (count - count % MR).min(row + CONV_MC) };
        row = rows.end;
        for PhaseStretch { needed, cols, .. } in phase {
            let region = Region { rows: rows.clone(), terms: needed.clone(), cols: cols.clone() };
            macro_rules! tiles {
                ($rows:tt x $with_16_registers:literal or $with_32:literal) => {
                    if const { S::REGISTERS >= 32 } {
                        column_loop::<T, S, $rows, $with_32>(isa, product, region)
                    } else {
                        column_loop::<T, S, $rows, $with_16_registers>(isa, product, region)
                    }
                };
            }
            match height {
                1 => tiles!(1 x 8 or 8),
                2 => tiles!(2 x 6 or 8),
                3 => tiles!(3 x 4 or 8),
                // Three vectors would need all 16 registers, and the compiler then spills a sum.
                4 => tiles!(4 x 2 or 6),
                5 => tiles!(5 x 2 or 4),
                _ => tiles!(MR x 2 or 4),
            }
        }
    }
}

/// Covers a region with tiles of `R` rows by `V` vectors, and its last columns with narrower ones.
#[inline(always)]
fn column_loop<T: Real, S: Isa, const R: usize, const V: usize>(
    isa: S,
    product: &mut PhaseProduct<'_, T>,
    mut region: Region,
) {
    let end = region.cols.end;
    macro_rules! tiles {
        ($vectors:tt) => {
            region.cols.end -= region.cols.len() % ($vectors * isa.lanes::<T>());
            if !region.cols.is_empty() {
                product.run::<S, R, $vectors>(isa, &region);
            }
            region.cols = region.cols.end..end;
        };
    }
    tiles!(V);
    if const { V > 4 && R <= 2 } {
        tiles!(4);
    }
    if const { V > 2 } {
        tiles!(2);
    }
    if !region.cols.is_empty() {
        product.run::<S, R, 1>(isa, &region);
    }
}
