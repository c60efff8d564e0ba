//! Sums over an 8-bit table.
//!
//! A lane of a subtable holds two columns' products, one in each half. Adding the whole lanes, and
//! separately their upper halves, gives both sums modulo 2³² in three instructions.

use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::Result;
use dioid_cpu::simd::{Isa, MAX_LANES, Vector};
use dioid_cpu::transpose::transposed;

use super::lookup::{self, Lookup};
use super::unit::SumJob;

#[derive(PartialEq, Eq)]
pub struct ByteTable {
    pub signed: bool,
    /// The table, and its transpose.
    sides: [ByteEntries; 2],
    #[cfg(feature = "cuda")]
    pub copies: crate::copies::Copies,
}

#[derive(PartialEq, Eq)]
struct ByteEntries {
    rows: Box<[PackedRow]>,
    /// What was added to each entry, so that none is negative.
    offset: i32,
}

/// Word `c` holds the entries `c` and `c + 128`, the first in its lower half.
#[derive(PartialEq, Eq)]
#[repr(align(64))]
struct PackedRow([i32; 128]);

impl ByteTable {
    /// The table whose entry at each row-major position has these bits.
    pub fn new(signed: bool, bits: &mut dyn FnMut(usize) -> u16) -> Self {
        let offset = if signed { 1 << 15 } else { 0 };
        let all: Vec<_> = (0..1 << 16).map(bits).map(|bits| i32::from(bits) ^ offset).collect();
        let sides = [[256, 1], [1, 256]].map(|[row_step, col_step]| {
            let word = |row: usize, c: usize| {
                all[row * row_step + c * col_step]
                    | all[row * row_step + (c + 128) * col_step] << 16
            };
            let rows =
                (0..256).map(|row| PackedRow(std::array::from_fn(|c| word(row, c)))).collect();
            ByteEntries { rows, offset }
        });
        Self {
            signed,
            sides,
            #[cfg(feature = "cuda")]
            copies: Default::default(),
        }
    }

    #[inline(always)]
    pub fn product(&self, x: u8, w: u8) -> i32 {
        self.sides[0].entry(x, w)
    }

    /// The sums, modulo 2³².
    pub fn sums(&self, job: SumJob<'_, u8>, out: MatMut<'_, i32>) -> Result<()> {
        lookup::sums(self.sides.each_ref(), job, out)
    }
}

impl ByteEntries {
    #[inline(always)]
    fn entry(&self, first: u8, second: u8) -> i32 {
        let word = self.rows[usize::from(first)].0[usize::from(second & 127)];
        (word >> (second >> 7 << 4) & 0xFFFF) - self.offset
    }
}

impl Lookup for ByteEntries {
    type Operand = u8;
    type Sum = i32;
    const PER_LANE: usize = 2;

    #[inline(always)]
    fn codes(&self) -> usize {
        256
    }

    #[inline(always)]
    fn tabulate<S: Isa>(&self, isa: S, columns: &[u8], mut to: MatMut<'_, i32>) {
        let (lanes, lower) = (isa.lanes::<i32>(), Vector::splat(isa, 0xFFFF));
        let (upper, mut rows) = (lower << 16, [&self.rows[0].0; 2 * MAX_LANES]);
        for column in 0..2 * lanes {
            rows[column] = &self.rows[usize::from(columns[column])].0;
        }
        for first in (0..128 / lanes).map(|square| square * lanes) {
            for half in [0, 128] {
                let mut square = [lower; MAX_LANES];
                for lane in 0..lanes {
                    let a = Vector::load(isa, &rows[lane][first..][..lanes]);
                    let b = Vector::load(isa, &rows[lanes + lane][first..][..lanes]);
                    square[lane] =
                        if half == 0 { a & lower | b << 16 } else { a >> 16 | b & upper };
                }
                let (square, mut to) =
                    (transposed(square), to.block(half + first..half + first + lanes, 0..lanes));
                for code in 0..lanes {
                    square[code].store(to.row(code));
                }
            }
        }
    }

    #[inline(always)]
    fn add<S: Isa, const V: usize>(
        &self,
        isa: S,
        row: MatRef<'_, u8>,
        subtables: &[i32],
        sums: &mut [i32],
    ) {
        let lanes = isa.lanes::<i32>();
        let [mut whole, mut upper] = [[Vector::splat(isa, 0); V]; 2];
        for (p, subtable) in (0..row.cols()).zip(subtables.chunks_exact(256 * V * lanes)) {
            let products = &subtable[usize::from(row.get(0, p)) * V * lanes..][..V * lanes];
            for v in 0..V {
                let pairs = Vector::load(isa, &products[v * lanes..]);
                (whole[v], upper[v]) = (whole[v] + pairs, upper[v] + (pairs >> 16));
            }
        }
        let offsets = Vector::splat(isa, self.offset * row.cols() as i32);
        for v in 0..V {
            let halves = [whole[v] - (upper[v] << 16), upper[v]];
            for half in 0..2 {
                let sums = &mut sums[(2 * v + half) * lanes..][..lanes];
                (Vector::load(isa, sums) + halves[half] - offsets).store(sums);
            }
        }
    }

    fn dot(&self, row: MatRef<'_, u8>, column: MatRef<'_, u8>) -> i32 {
        assert_eq!(row.cols(), column.cols());
        let terms = (0..row.cols()).map(|p| self.entry(column.get(0, p), row.get(0, p)));
        terms.fold(0, i32::wrapping_add)
    }
}
