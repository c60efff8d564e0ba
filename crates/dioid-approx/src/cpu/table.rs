//! A float multiplier that is given by its table of significands' products.

use dioid_cpu::contract::read_rows;
use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, Scratch};
use dioid_cpu::simd::{Isa, Level, MAX_LANES, Vector};
use dioid_cpu::transpose::transposed;

use super::float::{FRACTION, assemble, bits, from_bits, scale};
use super::lookup::{self, Lookup};
use super::unit::{SumJob, Unit};

pub struct FloatTable {
    /// The table, and its transpose.
    sides: [FloatEntries; 2],
    #[cfg(feature = "cuda")]
    pub copies: crate::copies::Copies,
}

struct FloatEntries {
    /// Row-major, with rows of at least one vector. They start on cache lines.
    values: Scratch<f32>,
    stride: usize,
    /// The bits of a fraction that are chopped.
    shift: u32,
}

impl FloatTable {
    pub fn new(side: usize, entries: &[f32]) -> Result<Self> {
        let (stride, shift) = (side.max(MAX_LANES), 23 - side.ilog2());
        let pad = |matrix: MatRef<'_, f32>| {
            let mut values = Scratch::filled(side * stride, 0.0)?;
            let to = MatMut::strided(&mut values, side, side, stride);
            read_rows(Level::current(), &matrix, 0, 0, to)?;
            Ok(FloatEntries { values, stride, shift })
        };
        let entries = MatRef::new(entries, side, side);
        Ok(Self {
            sides: [pad(entries)?, pad(entries.t())?],
            #[cfg(feature = "cuda")]
            copies: Default::default(),
        })
    }

    /// The padded rows, with their length and the bits of a fraction that are chopped.
    #[cfg(feature = "cuda")]
    pub fn padded(&self) -> (&[f32], [usize; 2]) {
        let FloatEntries { values, stride, shift } = &self.sides[0];
        (values, [*stride, *shift as usize])
    }
}

impl PartialEq for FloatTable {
    fn eq(&self, other: &Self) -> bool {
        self.sides[0].values[..] == other.sides[0].values[..]
    }
}

impl Unit for FloatTable {
    fn work(&self) -> usize {
        lookup::WORK
    }

    fn products(&self, x: &[f32], w: &[f32], out: &mut [f32]) {
        for ((out, &x), &w) in out.iter_mut().zip(x).zip(w) {
            *out = self.sides[0].entry(x, w);
        }
        dispatch!(Level::current(), |_isa| assemble(x, w, out));
    }

    fn ordinary_sums(&self, job: SumJob<'_, f32>, _: bool, out: MatMut<'_, f32>) -> Result<()> {
        lookup::sums(self.sides.each_ref(), job, out)
    }
}

impl FloatEntries {
    #[inline(always)]
    fn code(&self, x: f32) -> usize {
        ((bits(x) & FRACTION) >> self.shift) as usize
    }

    #[inline(always)]
    fn entry(&self, first: f32, second: f32) -> f32 {
        self.values[self.code(first) * self.stride + self.code(second)]
    }
}

/// A subtable's products lack the power of two in the row's operand, which is applied as they are added.
impl Lookup for FloatEntries {
    type Operand = f32;
    type Sum = f32;
    const PER_LANE: usize = 1;

    #[inline(always)]
    fn codes(&self) -> usize {
        self.stride
    }

    #[inline(always)]
    fn tabulate<S: Isa>(&self, isa: S, columns: &[f32], mut to: MatMut<'_, f32>) {
        let (lanes, values, mut rows) =
            (isa.lanes::<f32>(), &self.values[..], [&[][..]; MAX_LANES]);
        for lane in 0..lanes {
            rows[lane] = &values[self.code(columns[lane]) * self.stride..][..self.stride];
        }
        let scales = Vector::load(isa, columns) & Vector::splat(isa, from_bits(!FRACTION));
        for first in (0..self.stride / lanes).map(|square| square * lanes) {
            let (mut square, mut to) =
                ([scales; MAX_LANES], to.block(first..first + lanes, 0..lanes));
            for lane in 0..lanes {
                square[lane] = Vector::load(isa, &rows[lane][first..][..lanes]);
            }
            let square = transposed(square);
            for code in 0..lanes {
                (square[code] * scales).store(to.row(code));
            }
        }
    }

    #[inline(always)]
    fn add<S: Isa, const V: usize>(
        &self,
        isa: S,
        row: MatRef<'_, f32>,
        subtables: &[f32],
        sums: &mut [f32],
    ) {
        let (lanes, mut partial) = (isa.lanes::<f32>(), [Vector::splat(isa, 0.0); V]);
        for p in 0..row.cols() {
            let x = row.get(0, p);
            let products = &subtables[(p * self.stride + self.code(x)) * V * lanes..][..V * lanes];
            let scale = Vector::splat(isa, x) & Vector::splat(isa, from_bits(!FRACTION));
            for v in 0..V {
                partial[v] = Vector::load(isa, &products[v * lanes..]).mul_add(scale, partial[v]);
            }
        }
        for v in 0..V {
            let sums = &mut sums[v * lanes..][..lanes];
            (Vector::load(isa, sums) + partial[v]).store(sums);
        }
    }

    fn dot(&self, row: MatRef<'_, f32>, column: MatRef<'_, f32>) -> f32 {
        assert_eq!(row.cols(), column.cols());
        let term = |p: usize| {
            let (a, b) = (row.get(0, p), column.get(0, p));
            self.entry(b, a) * (scale(a) * scale(b))
        };
        // Groups of four are summed first, which shortens the chain of dependent additions.
        let (k, whole) = (row.cols(), row.cols() / 4);
        let fours = (0..whole).map(|four| 4 * four);
        let fours = fours.map(|p| (term(p) + term(p + 1)) + (term(p + 2) + term(p + 3)));
        fours.chain((4 * whole..k).map(term)).map(f64::from).sum::<f64>() as f32
    }
}
