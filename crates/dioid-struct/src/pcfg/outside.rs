//! The outside pass: each product of the [inside](super::inside) pass in reverse, from the widest spans down.
//!
//! An outside weight is the derivative of a row's weighted `log Z` by the scaled inside weight. Their product is the
//! weighted marginal.

use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, collected};
use dioid_cpu::parallel::Threads;

use super::grammar::{ROOTS, RULES, TERMINALS};
use super::inside::{Chart, PADDING, Span, Splits};
use super::rules::{FIRST, INNER, Rules, SECOND};
use crate::solver::Uses;
use crate::weight::{Weight, sum, zeros};

/// An outside weight for each of a chart's weights.
struct Outside<'c, 'a, W> {
    chart: &'c Chart<'a, W>,
    cells: Vec<W>,
    firsts: Vec<W>,
    seconds: Vec<W>,
    rules: Rules<W>,
}

impl<W: Weight> Chart<'_, W> {
    /// The number and the uses of each row that is `counted`. The first has those of the rules for all.
    pub fn outside(&self, counted: &[bool]) -> Result<Vec<(usize, Vec<Uses>)>> {
        let mut outside = Outside {
            chart: self,
            cells: zeros(self.cells.len())?,
            firsts: zeros(self.firsts.len())?,
            seconds: zeros(self.seconds.len())?,
            rules: Rules { grammar: self.grammar, cells: zeros(self.rules.cells.len())? },
        };
        let seed =
            |row: usize| (row, W::real(self.rows[row].weight) * sum(self.rooted(row)).recip());
        let seeds: Vec<_> = (0..self.rows.len()).filter(|&row| counted[row]).map(seed).collect();
        for &(row, seed) in &seeds {
            let whole = outside.cells[self.layout.cells(self.layout.whole(row))].iter_mut();
            whole.zip(&self.roots[row]).for_each(|(outside, &root)| *outside = seed * root);
        }
        (1..self.layout.widths).rev().try_for_each(|width| outside.pass_down(width))?;
        outside.pass_to_words()?;

        let Outside { cells, rules, .. } = outside;
        let marginals = |span| products(&cells[self.layout.cells(span)], self.of(span));
        let uses = |&(row, seed): &(usize, W)| {
            let (inputs, len) = (&self.rows[row].inputs, self.rows[row].len);
            let span = move |first, last: usize| Span { row, first, width: last - first };
            let mut uses = Vec::from_iter(inputs.iter().map(|_| Uses::default()));
            for input in (0..inputs.len()).filter(|&input| input != RULES || row == seeds[0].0) {
                uses[input] = Uses::new(&inputs[input])?;
                let uses = &mut uses[input];
                match input {
                    TERMINALS => (0..len).for_each(|word| uses.extend(marginals(span(word, word)))),
                    RULES => rules
                        .runs()
                        .zip(self.rules.runs())
                        .for_each(|(outside, inside)| uses.extend(products(outside, inside))),
                    ROOTS => {
                        uses.extend(self.rooted(row).map(|rooted| times(seed, rooted).reals()))
                    }
                    _ => (0..len).for_each(|first| {
                        uses.extend(std::iter::repeat_n(
                            [0.0; 2],
                            (first + 1) * self.grammar.inner,
                        ));
                        (first + 1..len).for_each(|last| uses.extend(marginals(span(first, last))));
                    }),
                }
            }
            Ok((row, uses))
        };
        seeds.iter().map(uses).collect()
    }
}

fn products<W: Weight>(outside: &[W], inside: &[W]) -> impl Iterator<Item = [f64; 2]> + Clone {
    outside.iter().zip(inside).map(|(&outside, &inside)| times(outside, inside).reals())
}

/// A part without weight has no marginal, whatever its outside weight is.
#[inline(always)]
fn times<W: Weight>(outside: W, inside: W) -> W {
    if inside.is_zero() { W::ZERO } else { outside * inside }
}

impl<W: Weight> Outside<'_, '_, W> {
    /// Passes the outside weights of the spans of a width on to their children and to the rules.
    fn pass_down(&mut self, width: usize) -> Result<()> {
        let (chart @ Chart { layout, .. }, k) = (self.chart, self.chart.grammar.inner);
        let (count, own) = (layout.numbers(width).len(), &self.cells[layout.cells_of_width(width)]);
        // These are for the spans' sums, before their own scores and their scaling.
        let mut parents = collected(own.len(), own.iter().copied())?;
        for (span, parents) in layout.spans(width).zip(parents.chunks_mut(k)) {
            let factor = W::real(1.0 / chart.divisors[layout.number(span)]);
            parents
                .iter_mut()
                .zip(chart.own_weights(span)?)
                .for_each(|(parent, own)| *parent = *parent * own);
            for (parent, inside) in parents.iter_mut().zip(chart.of(span)) {
                *parent = if inside.is_zero() { W::ZERO } else { *parent * factor };
            }
        }
        let ((mut pairs, len), all) = (chart.pairs(width)?, MatRef::new(&parents, count, k));
        if len > 0 {
            W::add_product(
                all,
                chart.rules.matrix(INNER),
                MatMut::new(&mut pairs, count, len),
                chart.threads,
            )?;
        }
        for (at, span) in layout.spans(width).enumerate() {
            let splits = chart.splits(span)?;
            self.pass_to_edges(span, &splits, all.row(at))?;
            if len > 0 {
                self.pass_to_children(span, &splits, MatRef::new(&pairs[at * len..], k, k))?;
                // The pairs' inside weights, which were not kept, take the place of their outside ones.
                let ([lefts, rights], mut own) =
                    (chart.children(&splits), MatMut::new(&mut pairs[at * len..], k, k));
                own.fill(W::ZERO);
                W::add_product(lefts.t(), rights, own, Threads::ONE)?;
            }
        }
        if len > 0 {
            W::add_product(
                all.t(),
                MatRef::new(&pairs, count, len),
                self.rules.matrix_mut(INNER),
                chart.threads,
            )?;
        }
        Ok(())
    }

    fn pass_to_edges(&mut self, span: Span, splits: &Splits<W>, parents: &[W]) -> Result<()> {
        let (chart, k) = (self.chart, parents.len());
        for edge in chart.edges(span) {
            let parents: Vec<_> =
                parents.iter().map(|&parent| parent * splits.factors[edge.split]).collect();
            let (parents, cells) = (MatRef::new(&parents, 1, k), chart.layout.cells(edge.other));
            let other = MatRef::new(&chart.cells[cells.start..], 1, cells.len());
            W::add_product(
                parents,
                chart.met(&edge),
                MatMut::new(&mut self.cells[cells], 1, other.cols()),
                Threads::ONE,
            )?;
            let all = if edge.is_first { &mut self.firsts } else { &mut self.seconds };
            let met = MatMut::new(&mut all[edge.line.start..], k, edge.line.len() / k);
            W::add_product(parents.t(), other, met.into_block(0..k, edge.columns), Threads::ONE)?;
        }
        Ok(())
    }

    fn pass_to_children(
        &mut self,
        span: Span,
        splits: &Splits<W>,
        pairs: MatRef<'_, W>,
    ) -> Result<()> {
        let (chart, [lefts, rights]) = (self.chart, self.chart.children(splits));
        let (count, k) = (lefts.rows(), lefts.cols());
        let mut both = zeros::<W>(2 * count * k + PADDING)?;
        let (mut of_lefts, mut of_rights) = MatMut::new(&mut both, 2 * count, k).split_rows(count);
        W::add_product(rights, pairs.t(), of_lefts.reborrow(), Threads::ONE)?;
        W::add_product(lefts, pairs, of_rights.reborrow(), Threads::ONE)?;
        for line in 0..count {
            let ([left, right], factor) = (span.split(line + 1), splits.factors[line + 1]);
            let to_left = self.cells[chart.layout.cells(left)].iter_mut().zip(of_lefts.row(line));
            to_left.for_each(|(sum, more)| *sum = *sum + *more * factor);
            let to_right =
                self.cells[chart.layout.cells(right)].iter_mut().zip(of_rights.row(line));
            to_right.for_each(|(sum, more)| *sum = *sum + *more);
        }
        Ok(())
    }

    /// Passes the outside weights of what the words made of the rules on to both.
    fn pass_to_words(&mut self) -> Result<()> {
        let Chart { grammar, layout, rules, threads, .. } = self.chart;
        let (count, k) = (layout.numbers(0).len(), grammar.inner);
        let words = MatRef::new(&self.chart.cells, count, grammar.leaves);
        let mut own = MatMut::new(&mut self.cells, count, grammar.leaves);
        let firsts = MatRef::new(&self.firsts, count, k * grammar.symbols());
        let seconds = MatRef::new(&self.seconds, count, k * k);
        W::add_product(firsts, rules.matrix(FIRST).t(), own.reborrow(), *threads)?;
        W::add_product(seconds, rules.matrix(SECOND), own, *threads)?;
        W::add_product(words.t(), firsts, self.rules.matrix_mut(FIRST), *threads)?;
        W::add_product(seconds.t(), words, self.rules.matrix_mut(SECOND), *threads)
    }
}
