//! Mitchell's multiplier.
//!
//! It adds the operands' fractions, and an integer addition of their bits does that, carry included.
//! With `a = ±2^e · (1 + f)`:
//!
//! ```text
//! a (*) b = ±2^e · float(bits(b) + bits of f)
//! ```
//!
//! The multiply-add that sums a product also supplies its `±2^e`. That makes two instructions a product,
//! and gets a zero in `a` and an underflow right at no cost. A zero in `b` needs a mask.

use dioid_cpu::contract::{
    Algebra, Contraction, InterleavedRef, KC, Kernel, Panels, Pass, Plain, Sums, Transposed,
};
use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::Result;
use dioid_cpu::simd::{Isa, Level, Vector, prefetch};

use super::expanded::{BitField, Expanded};
use super::float::{FRACTION, assemble, bits, from_bits, leading, scale, significand};
use super::unit::{SumJob, Unit};

/// The rows of a full tile. With two instructions a product, these hide every latency.
const ROWS: usize = 4;

#[derive(PartialEq)]
pub struct Mitchell {
    /// The mask that chops an operand.
    pub chop: i32,
}

impl Mitchell {
    pub fn new(frac_bits: u32) -> Self {
        Self { chop: leading(frac_bits) }
    }
}

impl Unit for Mitchell {
    fn work(&self) -> usize {
        2
    }

    fn products(&self, x: &[f32], w: &[f32], out: &mut [f32]) {
        dispatch!(Level::current(), |_isa| {
            for ((out, &x), &w) in out.iter_mut().zip(x).zip(w) {
                let fraction = bits(w) & FRACTION & self.chop;
                *out = from_bits((bits(significand(x)) & self.chop) + fraction);
            }
            assemble(x, w, out);
        });
    }

    fn ordinary_sums(&self, job: SumJob<'_, f32>, zeros: bool, out: MatMut<'_, f32>) -> Result<()> {
        let terms = &[BitField::head(self.chop)];
        let [lhs, rhs] = [job.lhs, job.rhs].map(|matrix| Expanded { matrix, terms });
        Contraction::new(&MitchellKernel { zeros }, &lhs, &Transposed(&rhs))
            .threads(job.threads)
            .write(out)
    }
}

/// `b` with a fraction added to its bits.
#[inline(always)]
fn raised<S: Isa, const ZEROS: bool>(
    b: Vector<f32, S>,
    fraction: Vector<f32, S>,
) -> Vector<f32, S> {
    let sum = Vector::from_bits(b.to_bits() + fraction.to_bits());
    if ZEROS { Vector::splat(b.isa(), 0.0).lt(b.abs()).keep(sum) } else { sum }
}

/// The product on whole vectors, for the driver's routes that use no value twice.
struct MitchellAlgebra;

impl Algebra<f32> for MitchellAlgebra {
    #[inline(always)]
    fn zero(&self) -> f32 {
        0.0
    }

    #[inline(always)]
    fn add<S: Isa>(&self, sum: Vector<f32, S>, term: Vector<f32, S>) -> Vector<f32, S> {
        sum + term
    }

    #[inline(always)]
    fn mul<S: Isa>(&self, a: Vector<f32, S>, b: Vector<f32, S>) -> Vector<f32, S> {
        let fraction = a & Vector::splat(a.isa(), from_bits(FRACTION));
        (a ^ fraction) * raised::<S, true>(b, fraction)
    }

    #[inline(always)]
    fn total<S: Isa>(&self, sum: Vector<f32, S>) -> f32 {
        sum.reduce_sum()
    }
}

/// The kernel that splits each value of the left operand into its power of two and its fraction once,
/// for all panels.
struct MitchellKernel {
    /// Whether the right operand may hold a zero.
    zeros: bool,
}

/// The powers of two in a tile's rows, and their fractions.
type SplitRows = [[[f32; KC]; ROWS]; 2];

impl Kernel<f32> for MitchellKernel {
    fn zero(&self) -> f32 {
        0.0
    }

    fn has_witnesses(&self) -> bool {
        false
    }

    /// The products commute, but a lack of zeros is known only of the right operand.
    fn commutes(&self) -> bool {
        self.zeros
    }

    fn tiles(
        &self,
        level: Level,
        lhs: MatRef<'_, f32>,
        rhs: Panels<'_, f32>,
        mut sums: Sums<'_, f32>,
        pass: Pass,
    ) {
        let mut parts: SplitRows = [[[0.0; KC]; ROWS]; 2];
        dispatch!(level, |isa| {
            let (lanes, [_, n]) = (isa.lanes::<f32>(), rhs.shape());
            for first in (0..lhs.rows()).step_by(ROWS) {
                let (rows, [scales, fractions]) = (first..lhs.rows().min(first + ROWS), &mut parts);
                for ((i, scales), fractions) in rows.clone().zip(scales).zip(fractions) {
                    for ((&a, power), fraction) in lhs.row(i).iter().zip(scales).zip(fractions) {
                        (*power, *fraction) = (scale(a), from_bits(bits(a) & FRACTION));
                    }
                }
                for (index, j) in (0..n).step_by(rhs.width()).enumerate() {
                    let out = sums.values.block(rows.clone(), j..n.min(j + rhs.width()));
                    // The lanes past the last column are zeros too.
                    let zeros = self.zeros || !out.cols().is_multiple_of(lanes);
                    let tile =
                        MitchellTile { parts: &parts, panel: rhs.padded(isa, index), out, pass };
                    if zeros { tile.run::<_, true>(isa) } else { tile.run::<_, false>(isa) }
                }
            }
        });
    }

    fn dots(
        &self,
        level: Level,
        lhs: MatRef<'_, f32>,
        columns: MatRef<'_, f32>,
        sums: Sums<'_, f32>,
        pass: Pass,
    ) {
        Plain(MitchellAlgebra).dots(level, lhs, columns, sums, pass);
    }

    fn batch_in_lanes(
        &self,
        level: Level,
        lhs: InterleavedRef<'_, f32>,
        rhs: InterleavedRef<'_, f32>,
        sums: Sums<'_, f32>,
    ) {
        Plain(MitchellAlgebra).batch_in_lanes(level, lhs, rhs, sums);
    }

    fn merge(&self, level: Level, sums: Sums<'_, f32>, later: Sums<'_, f32>) {
        Plain(MitchellAlgebra).merge(level, sums, later);
    }
}

struct MitchellTile<'a> {
    parts: &'a SplitRows,
    /// Its rows are whole vectors.
    panel: MatRef<'a, f32>,
    out: MatMut<'a, f32>,
    pass: Pass,
}

impl MitchellTile<'_> {
    #[inline(always)]
    fn run<S: Isa, const ZEROS: bool>(self, isa: S) {
        match self.panel.cols() / isa.lanes::<f32>() {
            4 if const { S::REGISTERS >= 32 } => self.sum::<S, 4, ZEROS>(isa),
            3 if const { S::REGISTERS >= 32 } => self.sum::<S, 3, ZEROS>(isa),
            2 => self.sum::<S, 2, ZEROS>(isa),
            _ => self.sum::<S, 1, ZEROS>(isa),
        }
    }

    /// The microkernel. It is a function of its own, so that it has all the registers to itself. A tile
    /// with fewer rows sums the missing ones too, and does not store them.
    #[inline(never)]
    fn sum<S: Isa, const V: usize, const ZEROS: bool>(self, isa: S) {
        let Self { parts: [scales, fractions], panel, mut out, pass } = self;
        isa.enter(
            #[inline(always)]
            || {
                let (lanes, zero) = (isa.lanes::<f32>(), Vector::splat(isa, 0.0));
                assert!(panel.rows() <= KC && panel.cols() == V * lanes && panel.has_rows());
                let mut sums = [[zero; V]; ROWS];
                for p in 0..panel.rows() {
                    // Panels stream from L2, each for one tile.
                    prefetch(panel.row(p).as_ptr().wrapping_add(8 * V * lanes));
                    let mut right = [zero; V];
                    for v in 0..V {
                        right[v] = Vector::load(isa, &panel.row(p)[v * lanes..]);
                    }
                    for i in 0..ROWS {
                        let scale = Vector::splat(isa, scales[i][p]);
                        let fraction = Vector::splat(isa, fractions[i][p]);
                        for v in 0..V {
                            sums[i][v] =
                                raised::<S, ZEROS>(right[v], fraction).mul_add(scale, sums[i][v]);
                        }
                    }
                }
                // Indexing `sums` by a row that is known only at run time would keep them in memory throughout.
                let finished = std::hint::black_box(sums);
                for (i, sums) in finished.iter().enumerate().take(out.rows()) {
                    for (&sum, out) in sums.iter().zip(out.row(i).chunks_mut(lanes)) {
                        (if pass.first { sum } else { sum + Vector::load(isa, out) }).store(out);
                    }
                }
            },
        );
    }
}
