//! An operand whose every value becomes a few terms as it is packed.

use std::ops::Range;

use dioid_cpu::contract::{Order, Source};
use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::simd::{self, Isa, Level, Vector};

use super::float::from_bits;
use super::unit::contiguous_order;

/// Some adjacent bits of a float, with its sign and scale: the float under the mask `upto`, less the
/// float under the mask `above`.
#[derive(Clone, Copy, PartialEq)]
pub struct BitField {
    pub upto: i32,
    pub above: i32,
}

impl BitField {
    /// The float under one mask.
    pub fn head(upto: i32) -> Self {
        Self { upto, above: 0 }
    }

    /// This term of each lane. A subnormal number has none.
    #[inline(always)]
    fn of<S: Isa>(self, x: Vector<f32, S>) -> Vector<f32, S> {
        let isa = x.isa();
        let x = Vector::splat(isa, f32::MIN_POSITIVE).le(x.abs()).keep(x);
        (x & Vector::splat(isa, from_bits(self.upto)))
            - (x & Vector::splat(isa, from_bits(self.above)))
    }
}

/// A matrix `[rows, k]` that has rows or columns, as one of `[rows, terms · k]`.
///
/// The columns go in groups. All of a group's terms follow each other, so that its values are read from
/// memory once.
pub struct Expanded<'a> {
    pub matrix: MatRef<'a, f32>,
    pub terms: &'a [BitField],
}

impl Expanded<'_> {
    /// Calls `f` for each stretch of `wanted` that is one term of adjacent columns: with the term, those
    /// columns, and the stretch's place in `wanted`.
    #[inline(always)]
    fn stretches(
        &self,
        wanted: Range<usize>,
        mut f: impl FnMut(BitField, Range<usize>, Range<usize>),
    ) {
        let (k, terms) = (self.matrix.cols(), self.terms.len());
        let group = if terms == 1 { k } else { 32 };
        let mut at = wanted.start;
        while at < wanted.end {
            let first = at / (group * terms) * group;
            let (width, within) = (group.min(k - first), at - first * terms);
            let (column, place) = (first + within % width, at - wanted.start);
            let len = (first + width - column).min(wanted.end - at);
            f(self.terms[within / width], column..column + len, place..place + len);
            at += len;
        }
    }
}

impl Source<f32> for Expanded<'_> {
    fn shape(&self) -> [usize; 2] {
        [self.matrix.rows(), self.matrix.cols() * self.terms.len()]
    }

    fn order(&self) -> Order {
        contiguous_order(self.matrix)
    }

    fn read(&self, level: Level, line: usize, start: usize, mut to: MatMut<'_, f32>) {
        let (lines, along) = (line..line + to.rows(), start..start + to.cols());
        let by_rows = self.order() == Order::Rows;
        dispatch!(level, |isa| self.stretches(
            if by_rows { along.clone() } else { lines.clone() },
            #[inline(always)]
            |term, columns, place| {
                let (from, mut to) = if by_rows {
                    (self.matrix.block(lines.clone(), columns), to.block(0..lines.len(), place))
                } else {
                    (self.matrix.t().block(columns, along.clone()), to.row_block(place))
                };
                for i in 0..from.rows() {
                    simd::map(
                        isa,
                        [from.row(i)],
                        to.row(i),
                        #[inline(always)]
                        |[x]| term.of(x),
                    );
                }
            },
        ));
    }
}
