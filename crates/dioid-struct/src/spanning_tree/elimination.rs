//! Sums over spanning trees, by an elimination that never subtracts, as Grassmann, Taksar and Heyman's does not.
//!
//! Think of a walk that goes from each word to a head, drawn by the arcs' weights. Eliminating word `k` divides
//! its line by its sum, the *pivot*, and sends every walk that reaches `k` onward along that line. The Laplacian's
//! diagonal, in which a determinant cancels, is never formed: it is the sum of the rest.
//!
//! ```text
//! Z = the product of the pivots
//! P(h heads d) ∝ weight(h → d) · escape(h, d)
//! ```
//!
//! `escape(h, d)` is the chance that a walk from `h` meets the root before `d`. Eliminating half of the words leaves a
//! smaller graph with the same escapes for the other half, so all of them take `O(N³)` time, in matrix products.
//!
//! A single root is the limit in which the root's arcs are *rare*: they count only for a word that has no other way
//! out, which then stands for the root. So a line has two columns for the root, a common one and a rare one.

use std::ops::Range;

use dioid_cpu::dispatch;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, with_capacity};
use dioid_cpu::parallel::Threads;
use dioid_cpu::simd::Level;

use super::pivots::{FEW, GROUP, Pivots, SmallGraph, gauss_jordan};
use crate::weight::{Weight, zeros};

/// The zeros after a line, which leave room for a whole [`GROUP`] and for a kernel to read whole vectors.
pub const PADDING: usize = 7;

/// Takes a word and the escapes for it, and gives the line that has only the head that was drawn, if one could be.
type Settle<'a, W> = dyn FnMut(usize, &[W]) -> Result<Option<Vec<W>>> + 'a;

/// For each of `words`, a line with the weight of each word as its head and then the root's two. A word's weight
/// as its own head is ignored.
pub struct Graph<W> {
    words: usize,
    cells: Vec<W>,
    threads: Threads,
}

impl<W: Weight> Graph<W> {
    /// The graph of `arcs [head, dependent]`, whose diagonal goes to the root's common column or else to its rare one.
    pub fn new(arcs: &[W], words: usize, is_root_rare: bool, threads: Threads) -> Result<Self> {
        let mut graph = Self { words, cells: Vec::new(), threads };
        graph.cells = with_capacity(words * graph.pitch())?;
        for word in 0..words {
            graph.cells.extend(arcs.chunks_exact(words).map(|line| line[word]));
            graph.cells.extend([W::ZERO; 2 + PADDING]);
            graph.line_mut(word).swap(word, words + usize::from(is_root_rare));
        }
        Ok(graph)
    }

    fn pitch(&self) -> usize {
        self.words + 2 + PADDING
    }

    pub fn line(&self, word: usize) -> &[W] {
        &self.cells[word * self.pitch()..][..self.words + 2]
    }

    fn line_mut(&mut self, word: usize) -> &mut [W] {
        let (start, len) = (word * self.pitch(), self.words + 2);
        &mut self.cells[start..][..len]
    }

    /// The same graph, with its words numbered from `first` on and round again.
    fn rotated(&self, first: usize) -> Result<Self> {
        let mut cells = with_capacity(self.cells.len())?;
        for line in
            (first..self.words).chain(0..first).map(|word| &self.cells[word * self.pitch()..])
        {
            for run in [first..self.words, 0..first, self.words..self.pitch()] {
                cells.extend_from_slice(&line[run]);
            }
        }
        Ok(Self { cells, ..*self })
    }

    /// Sends the walks of the words in `from` onward from the words in `through`, whose lines count from
    /// `through.end` on.
    fn send_on(&mut self, from: Range<usize>, through: Range<usize>) -> Result<()> {
        let pitch = self.pitch();
        let width = through.end + (self.words + 2 - through.end).next_multiple_of(GROUP);
        let (low, high) = self.cells.split_at_mut(from.start.max(through.start) * pitch);
        let (own, onward) = match from.start < through.start {
            true => (&mut low[from.start * pitch..], &*high),
            false => (high, &low[through.start * pitch..]),
        };
        let onward = block(onward, pitch, through.len(), through.end..width);
        let (shares, sums) = MatMut::strided(own, from.len(), width, pitch).split_cols(through.end);
        W::add_product(shares.as_ref().block(0..from.len(), through), onward, sums, self.threads)
    }

    /// Makes the lines of some `words` the chances of where their walks leave them, among the later columns. Earlier
    /// words are gone from those lines.
    fn absorb(&mut self, words: Range<usize>, pivots: &mut Pivots<'_, W>) -> Result<()> {
        let Range { start, end } = words;
        if end - start <= FEW {
            let (pitch, root) = (self.pitch(), self.words - start);
            let cells = &mut self.cells[start * pitch + start..];
            let mut lines =
                MatMut::strided(cells, end - start, (root + 2).next_multiple_of(GROUP), pitch);
            dispatch!(Level::current(), |_isa| gauss_jordan(
                lines.reborrow(),
                0..end - start,
                None,
                root,
                pivots
            ));
            return Ok(());
        }
        let middle = start.midpoint(end);
        self.absorb(start..middle, pivots)?;
        self.send_on(middle..end, start..middle)?;
        self.absorb(middle..end, pivots)?;
        self.send_on(start..middle, middle..end)
    }

    /// Absorbs the first `count` words, and gives the graph of the others.
    fn eliminate(&mut self, count: usize, pivots: &mut Pivots<'_, W>) -> Result<Self> {
        self.absorb(0..count, pivots)?;
        self.send_on(count..self.words, 0..count)?;
        let mut rest = Self { words: self.words - count, cells: Vec::new(), ..*self };
        rest.cells = with_capacity(rest.words * rest.pitch())?;
        for line in self.cells.chunks(self.pitch()).skip(count) {
            rest.cells.extend_from_slice(&line[count..]);
        }
        Ok(rest)
    }

    /// Where the walks from the first `count` words leave them, once those are absorbed.
    fn exits(&self, count: usize) -> MatRef<'_, W> {
        block(&self.cells, self.pitch(), count, count..self.words + 2)
    }

    /// The two ways to eliminate half of the words: the word to number from, and how many go.
    fn halves(&self) -> [(usize, usize); 2] {
        let half = self.words / 2;
        [(0, half), (half, self.words - half)]
    }

    /// Calls `pivots` with those of a whole elimination.
    pub fn for_pivots(self, pivots: &mut Pivots<'_, W>) -> Result<()> {
        let mut graph = self;
        while graph.words > FEW {
            graph = graph.eliminate(graph.words / 2, pivots)?;
        }
        graph.absorb(0..graph.words, pivots)
    }

    #[inline(always)]
    fn small(&self) -> SmallGraph<W> {
        SmallGraph::new(self.cells.chunks(self.pitch()))
    }

    /// `escape(h, d)`, with a line for each word `h` and for the root's two columns, and [`PADDING`] after each. `pivots`
    /// gets those of a whole elimination.
    pub fn into_escapes(self, pivots: &mut Pivots<'_, W>) -> Result<Vec<W>> {
        let (words, pitch) = (self.words, self.words + PADDING);
        let mut all = zeros((words + 2) * pitch)?;
        if words <= FEW {
            let mut graph = self.small();
            dispatch!(Level::current(), |_isa| for word in 0..words {
                for (line, escape) in graph.escapes().into_iter().enumerate().take(words + 2) {
                    all[line * pitch + word] = escape;
                }
                graph.advance(word + 1, pivots);
            });
            return Ok(all);
        }
        let (halves, other) = (self.halves(), self.rotated(self.halves()[1].0)?);
        for ((first, gone), mut graph) in halves.into_iter().zip([self, other]) {
            let pivots = if first == 0 { &mut *pivots } else { &mut |_, _| () };
            let (inner, kept) =
                (graph.eliminate(gone, pivots)?.into_escapes(pivots)?, words - gone);
            let (start, width) = ((first + gone) % words, kept.next_multiple_of(GROUP));
            let inner = block(&inner, kept + PADDING, kept + 2, 0..width);
            let mut own = MatMut::new(&mut all, words + 2, pitch)
                .into_block(0..words + 2, start..start + width);
            for (line, head) in (start..start + kept).chain(words..words + 2).enumerate() {
                own.row(head)[..kept].copy_from_slice(&inner.row(line)[..kept]);
            }
            W::add_product(
                graph.exits(gone),
                inner,
                own.row_block(first..first + gone),
                graph.threads,
            )?;
        }
        Ok(all)
    }

    /// Has `settle` draw each word's head, given those that were drawn before, and tells whether it could.
    pub fn draw(&self, settle: &mut Settle<'_, W>) -> Result<bool> {
        let (words, mut settled) = (self.words, self.rotated(0)?);
        if words <= FEW {
            for word in 0..words {
                let mut graph = settled.small();
                graph.advance(word, &mut |_, _| ());
                let escapes = graph.escapes();
                let Some(line) = settle(word, &escapes[..words + 2])? else { return Ok(false) };
                settled.line_mut(word).copy_from_slice(&line);
            }
            return Ok(true);
        }
        for (first, gone) in self.halves() {
            let mut graph = settled.rotated(first)?;
            let rest = graph.eliminate(gone, &mut |_, _| ())?;
            let exits = graph.exits(gone);
            let is_whole = rest.draw(&mut |word, inner| {
                let mut escapes = [&zeros(gone)?, inner].concat();
                W::add_product(
                    MatRef::new(inner, 1, inner.len()),
                    exits.t(),
                    MatMut::new(&mut escapes, 1, gone),
                    Threads::ONE,
                )?;
                escapes[..words].rotate_right(first);
                let word = (word + gone + first) % words;
                let Some(mut line) = settle(word, &escapes)? else { return Ok(None) };
                settled.line_mut(word).copy_from_slice(&line);
                // In the smaller graph, a head that is gone stands for its exits.
                line[..words].rotate_left(first);
                let mut onward = line.split_off(gone);
                W::add_product(
                    MatRef::new(&line, 1, gone),
                    exits,
                    MatMut::new(&mut onward, 1, inner.len()),
                    Threads::ONE,
                )?;
                Ok(Some(onward))
            })?;
            if !is_whole {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Some columns of the first `lines` of `cells`.
fn block<W: Copy>(cells: &[W], pitch: usize, lines: usize, columns: Range<usize>) -> MatRef<'_, W> {
    MatRef::strided(cells, columns.start, [lines, columns.len()], [pitch as isize, 1])
}
