//! Visiting the tiles of a batch of products.
//!
//! Every element of a result or a gradient belongs to one tile, which finishes its sum and rounds it
//! once. Tiles follow from shapes alone, so threads change no bit.

use std::ops::Range;

use dioid_cpu::float::Float;
use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::Result;
use dioid_cpu::parallel::{self, Cut, Threads, pieces};
use dioid_cpu::simd::{Level, Real};

use super::Items;
use super::pack::{Sink, Strip};
use super::panel::{ALIGN, Panel};
use super::plan::{BAND, Geometry, OTHER, Plan};
use super::tile::{Pair, Sums, Tile};

/// A batch of products whose result has elements.
pub struct Operands<'a, F> {
    pub plan: &'a Plan,
    /// In the order of [`OTHER`] and [`BAND`].
    pub matrices: [Items<'a, F>; 2],
}

impl<F: Float> Operands<'_, F> {
    /// Writes all of the results.
    pub fn product(&self, out: &mut [F]) -> Result<()> {
        let Plan { n, ring, .. } = *self.plan;
        let (geometry, [rows, cols]) = (Geometry::new(self.plan), self.plan.result_shape());
        let written = geometry.as_ref().map_or(0, |all| all.strips(0..all.vectors())[1].lines());
        if written * n < rows * cols {
            out.fill(F::narrow(F::Wide::of(ring.zero())));
        }
        let Some(mut geometry) = geometry else { return Ok(()) };
        match self.plan.room.map(|room| geometry.fit(room, size_of::<F::Wide>())) {
            None => self.tiled_product(&geometry, out),
            Some(Some(threads)) => {
                parallel::confined(threads, || self.tiled_product(&geometry, out))
            }
            Some(None) => self.lean_product(out),
        }
    }

    fn tiled_product(&self, geometry: &Geometry, out: &mut [F]) -> Result<()> {
        let (n, [rows, cols]) = (self.plan.n, self.plan.result_shape());
        let (items, work) = (self.plan.batch.items(), geometry.work());
        let width = geometry.tile_width(items, 2 * geometry.halo());
        let pass = Pass { operands: self, geometry, level: Level::current() };
        let [_, strip] = geometry.strips(0..0);
        let out = MatMut::new(out, items, rows * cols);
        Threads::ALL.rows(items, work.saturating_mul(n), out, |items, mut out, threads| {
            items.enumerate().try_for_each(|(slot, item)| {
                let sink = Sink::new(out.item(slot, rows, cols), &strip, 0);
                threads.runs(Cut::Cols, n, width, work, sink, |columns, sink, threads| {
                    pass.product(item, columns, width, sink, threads)
                })
            })
        })
    }

    /// Writes the gradients that have a buffer, which holds zeros.
    pub fn gradients(&self, cotangents: Items<'_, F>, out: [Option<&mut [F]>; 2]) -> Result<()> {
        let Some(mut geometry) = Geometry::new(self.plan) else { return Ok(()) };
        match self.plan.room.map(|room| geometry.fit(room, size_of::<F::Wide>())) {
            None => self.tiled_gradients(&geometry, cotangents, out),
            Some(Some(threads)) => {
                parallel::confined(threads, || self.tiled_gradients(&geometry, cotangents, out))
            }
            Some(None) => self.lean_gradients(cotangents, out),
        }
    }

    fn tiled_gradients(
        &self,
        geometry: &Geometry,
        cotangents: Items<'_, F>,
        out: [Option<&mut [F]>; 2],
    ) -> Result<()> {
        let pass = Pass { operands: self, geometry, level: Level::current() };
        if !self.plan.batch.broadcasts() {
            return pass.gradients(cotangents, out);
        }
        // The two gradients then sum over different items, so no tile can finish both.
        let [other, band] = out;
        pass.gradients(cotangents, [other, None])?;
        pass.gradients(cotangents, [None, band])
    }
}

/// What the tiles of one call share.
struct Pass<'p, 'a, F> {
    operands: &'p Operands<'a, F>,
    geometry: &'p Geometry,
    level: Level,
}

/// The gradients of one matrix of each operand, or a part of them.
type Sinks<'a, F> = (Option<Sink<'a, F>>, Option<Sink<'a, F>>);

impl<F: Float> Pass<'_, '_, F> {
    /// Packs what one item's results read, in `width` columns from `start`.
    fn pack(
        &self,
        item: usize,
        other: &Strip,
        start: isize,
        width: usize,
    ) -> Result<Pair<F::Wide>> {
        let Operands { plan, matrices } = self.operands;
        let pack = |operand: usize, strip: &Strip| {
            let matrix = matrices[operand](plan.batch.matrix_of(operand, item));
            let window = self.geometry.window(operand, start, width);
            strip.pack(self.level, matrix, window, F::Wide::of(plan.ring.zero()))
        };
        Ok([pack(OTHER, other)?, pack(BAND, &self.geometry.band)?])
    }

    fn tile(&self, threads: Threads, lines: usize, owned_from: usize, owned: usize) -> Tile {
        let width = owned_from + owned.next_multiple_of(ALIGN);
        Tile { level: self.level, threads, form: self.geometry.form, lines, width, owned_from }
    }

    /// Writes some columns of one result, in tiles of `width`.
    fn product(
        &self,
        item: usize,
        columns: Range<usize>,
        width: usize,
        sink: Sink<'_, F>,
        threads: Threads,
    ) -> Result<()> {
        let (ring, count) = (self.operands.plan.ring, self.geometry.vectors());
        let work = (self.geometry.work() / count).saturating_mul(columns.len());
        threads.runs(
            Cut::Rows,
            count,
            self.geometry.chunk,
            work,
            sink,
            |vectors, mut sink, threads| {
                for columns in pieces(columns.clone(), width) {
                    for vectors in pieces(vectors.clone(), self.geometry.chunk) {
                        let [other, result] = self.geometry.strips(vectors);
                        let tile = self.tile(threads, result.lines(), 0, columns.len());
                        let (start, end) = (columns.start as isize, columns.end as isize);
                        let out =
                            tile.product(ring, self.pack(item, &other, start, tile.width)?)?;
                        sink.write(self.level, &result, (out, start), start..end, ring.zero())?;
                    }
                }
                Ok(())
            },
        )
    }

    /// Writes the gradients in `out`, whose operands have equal batch axes.
    ///
    /// The tile of results `j0..j1` owns the same columns of an operand that does not slide, and
    /// columns `j0 + reach..j1 + reach` of one that does. Those also get gradient from the results
    /// just before `j0`, so the tile begins a halo earlier.
    fn gradients(&self, cotangents: Items<'_, F>, out: [Option<&mut [F]>; 2]) -> Result<()> {
        let (plan, geometry) = (self.operands.plan, self.geometry);
        let Some(owner) = out.iter().position(Option::is_some) else { return Ok(()) };
        let slides = (0..2).any(|operand| out[operand].is_some() && geometry.slides(operand));
        let halo = if slides { geometry.halo() } else { 0 };
        let span = geometry.n + (-geometry.reach).clamp(0, halo as isize) as usize;

        let count = plan.batch.matrices(owner);
        let work = geometry.work().saturating_mul(2 * (plan.batch.items() / count));
        let width = geometry.tile_width(count, (2 * geometry.halo()).max(4 * halo));
        let strips = [geometry.strips(0..0)[0].clone(), geometry.band.clone()];
        let out = out.map(|out| out.map(|out| MatMut::new(out, count, out.len() / count)));
        let out: (_, _) = out.into();
        Threads::ALL.rows(count, work.saturating_mul(span), out, |matrices, mut out, threads| {
            matrices.enumerate().try_for_each(|(slot, matrix)| {
                let outs = [(OTHER, &mut out.0), (BAND, &mut out.1)];
                let sinks = outs.map(|(operand, out)| {
                    let ([rows, cols], (lag, _)) =
                        (plan.operand_shape(operand), geometry.window(operand, 0, 0));
                    Some(Sink::new(out.as_mut()?.item(slot, rows, cols), &strips[operand], lag))
                });
                let sinks: Sinks<'_, F> = sinks.into();
                threads.runs(Cut::Cols, span, width, work, sinks, |columns, mut sinks, threads| {
                    pieces(columns, width).try_for_each(|columns| {
                        let place = Place { owner, matrix, halo, columns, threads };
                        self.tile_gradients(cotangents, &place, &mut sinks)
                    })
                })
            })
        })
    }

    /// Sums one tile of the gradients over all that read it, and writes it.
    fn tile_gradients(
        &self,
        cotangents: Items<'_, F>,
        place: &Place,
        sinks: &mut Sinks<'_, F>,
    ) -> Result<()> {
        let (plan, geometry) = (self.operands.plan, self.geometry);
        let Place { owner, matrix, halo, ref columns, threads } = *place;
        let mut tile = self.tile(threads, 0, halo, columns.len());
        let (start, width) = (columns.start as isize - halo as isize, tile.width);
        let begin = |sink: &Option<Sink<'_, F>>, operand, strip: &Strip| {
            let (_, width) = geometry.window(operand, start, width);
            sink.as_ref().map(|_| Panel::zeros(strip.lines(), width)).transpose()
        };
        let finish = |sink: &mut Option<Sink<'_, F>>, operand, strip, sum| {
            let (Some(sink), Some(sum)) = (sink, sum) else { return Ok(()) };
            let (first, _) = geometry.window(operand, start, width);
            let owned = first + halo as isize..first + (halo + columns.len()) as isize;
            sink.write(self.level, &strip, (sum, first), owned, 0.0)
        };

        let mut sums: Sums<F::Wide> = [None, begin(&sinks.1, BAND, &geometry.band)?];
        for vectors in pieces(0..geometry.vectors(), geometry.chunk) {
            let [other, result] = geometry.strips(vectors);
            (tile.lines, sums[OTHER]) = (result.lines(), begin(&sinks.0, OTHER, &other)?);
            for item in plan.batch.readers(owner, matrix) {
                let g =
                    result.pack(self.level, cotangents(item), (start, width), F::Wide::of(0.0))?;
                tile.add_gradients(
                    plan.ring,
                    &self.pack(item, &other, start, width)?,
                    &g,
                    &mut sums,
                )?;
            }
            finish(&mut sinks.0, OTHER, other, sums[OTHER].take())?;
        }
        finish(&mut sinks.1, BAND, geometry.band.clone(), sums[BAND].take())
    }
}

/// One tile of the backward pass.
struct Place {
    /// An operand whose gradient is wanted, and the index of one of its matrices.
    owner: usize,
    matrix: usize,
    /// The results before `columns` that are needed too.
    halo: usize,
    columns: Range<usize>,
    threads: Threads,
}
