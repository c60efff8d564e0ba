//! From the marginals of a row's tiles to the gradients of its inputs.

use std::ops::Range;

use dioid_cpu::simd::Real;

use super::tiling::Tiling;
use crate::backend::cpu::RowGradient;
use crate::backend::derived::{MAIN, SERIES};
use crate::backend::structures::Part;
use crate::lattice::row::LatticeRow;
use crate::lattice::rules::MOST_TABLES;

pub struct RowGradients<'a, 'g, I> {
    tiling: Tiling,
    row: &'a LatticeRow,
    inputs: &'a mut [RowGradient<'g, I>],
    /// The uses of each constant. They are too many to be added in f32.
    constants: [f64; MOST_TABLES],
}

impl<'a, 'g, I: Real> RowGradients<'a, 'g, I> {
    pub fn new(tiling: Tiling, row: &'a LatticeRow, inputs: &'a mut [RowGradient<'g, I>]) -> Self {
        Self { tiling, row, inputs, constants: [0.0; MOST_TABLES] }
    }

    /// Adds the marginals of the `tables` and the gradients of the `series`, for the tile at a `corner`. Either may
    /// be empty.
    pub fn add<T: Real>(&mut self, corner: [usize; 2], tables: &[T], series: &[T]) {
        let (row, sides) = (self.row, self.tiling.sides);
        for (index, table) in row
            .rules()
            .tables
            .iter()
            .enumerate()
            .filter(|(_, table)| table.input.is_some() && !tables.is_empty())
        {
            let (marginals, shape) =
                (&tables[self.tiling.places[index]..], self.tiling.shape_of(index));
            let [is, js] =
                [0, 1].map(|axis| within(row.span(table, axis), corner[axis], shape[axis]));
            if table.is_constant() {
                self.constants[index] += marginals[0].as_f64();
                continue;
            }
            for i in is.filter(|_| !js.is_empty()) {
                let line =
                    &marginals[(i - corner[0]) * shape[1] + js.start - corner[1]..][..js.len()];
                let Some(first) = row.part(table, [i, js.start]) else { continue };
                let Some(derived) = row.derived.as_ref().filter(|_| first.input == MAIN) else {
                    add(&mut self.inputs[first.input], first.offset, line);
                    continue;
                };
                for (j, marginal) in
                    js.clone().zip(line).filter(|(_, marginal)| **marginal != T::zero())
                {
                    derived.add_linear(
                        [i - table.shift[0], j - table.shift[1]],
                        marginal.as_f64(),
                        self.inputs,
                    );
                }
            }
        }
        let features = row.features();
        for axis in (0..2).filter(|_| !series.is_empty()) {
            let (steps, own) = (
                within(0..row.lens[axis], corner[axis], sides[axis]),
                &series[axis * sides[0] * features..],
            );
            add(
                &mut self.inputs[SERIES[axis]],
                steps.start * features,
                &own[..steps.len() * features],
            );
        }
    }

    pub fn finish(self) {
        for (table, uses) in self.row.rules().tables.iter().zip(self.constants) {
            if let Some(input) = table.input.filter(|_| table.is_constant()) {
                self.inputs[input]
                    .add(Part::new(input, 0), if table.is_doubled { 2.0 * uses } else { uses });
            }
        }
    }
}

/// The part of a `span` that lies in a tile's `side` from `first` on.
fn within(span: Range<usize>, first: usize, side: usize) -> Range<usize> {
    span.start.max(first)..span.end.min(first + side)
}

/// Adds some terms from a place on.
fn add<I: Real, T: Real>(gradient: &mut RowGradient<'_, I>, first: usize, terms: &[T]) {
    if let RowGradient::Own(lines) = gradient {
        let sums = &mut lines.row(0)[first..];
        sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += I::of(term.as_f64()));
    }
}
