//! The inside pass, over all the rows of a stack. A span has `w` words after its first, and is split after `k` of them.
//!
//! ```text
//! firsts[i][a, c]   = Σ_b word[i][b] · rule[a, b, c]         one product over all words
//! seconds[j][a, b]  = Σ_c word[j][c] · rule[a, b, c]         another
//! pairs[span][b, c] = Σ_k left_k[b] · right_k[c]             for the splits into two inner children
//! inside[span][a]   = Σ_bc pairs[span][b, c] · rule[a, b, c] one product over all spans of a width
//!                   + Σ_c firsts[i][a, c] · right[c] + Σ_b seconds[j][a, b] · left[b]
//! ```
//!
//! A word so meets the many rules of its symbols once, and not again in each span. Each span's weights have a
//! logarithmic scale of their own, which makes these the log semiring's products without its exponentials.

use std::ops::Range;

use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, collected, with_capacity, zeroed};
use dioid_cpu::parallel::Threads;

use super::floor::Floor;
use super::grammar::{Grammar, ROOTS, RULES, SPANS, TERMINALS};
use super::rules::{FIRST, INNER, Rules, SECOND};
use crate::backend::product;
use crate::solver::Row;
use crate::weight::{Weight, sum, zeros};

#[derive(Clone, Copy)]
pub struct Span {
    pub row: usize,
    pub first: usize,
    /// The words after the first.
    pub width: usize,
}

impl Span {
    /// The two children, of which the left has this `width`.
    pub fn split(self, width: usize) -> [Self; 2] {
        let right = Self { first: self.first + width + 1, width: self.width - width - 1, ..self };
        [Self { width, ..self }, right]
    }
}

/// Where the spans lie: by width, then by row, then by first word. So the words come first.
pub struct Layout {
    grammar: Grammar,
    lengths: Vec<usize>,
    /// The number of the first span of each width and row, and then that of all spans.
    starts: Vec<usize>,
    pub widths: usize,
}

impl Layout {
    fn new(grammar: Grammar, rows: &[Row]) -> Result<Self> {
        let lengths: Vec<_> = rows.iter().map(|row| row.len).collect();
        let widths = lengths.iter().copied().max().unwrap_or(0);
        let counts =
            (0..widths).flat_map(|width| lengths.iter().map(move |len| len.saturating_sub(width)));
        let ends = counts.scan(0usize, |end, count| {
            *end = end.saturating_add(count);
            Some(*end)
        });
        let starts = collected(widths * rows.len() + 1, std::iter::once(0).chain(ends))?;
        Ok(Self { grammar, lengths, starts, widths })
    }

    pub fn number(&self, span: Span) -> usize {
        self.starts[span.width * self.lengths.len() + span.row] + span.first
    }

    /// The numbers of the spans of a width.
    pub fn numbers(&self, width: usize) -> Range<usize> {
        self.starts[width * self.lengths.len()]..self.starts[(width + 1) * self.lengths.len()]
    }

    pub fn spans(&self, width: usize) -> impl Iterator<Item = Span> {
        let rows = self.lengths.iter().enumerate();
        rows.flat_map(move |(row, len)| {
            (0..len.saturating_sub(width)).map(move |first| Span { row, first, width })
        })
    }

    pub fn whole(&self, row: usize) -> Span {
        Span { row, first: 0, width: self.lengths[row] - 1 }
    }

    /// Where the weights of the span with this number start. A word has `P`, and any other span `K`.
    fn start(&self, number: usize) -> usize {
        let words = number.min(self.numbers(0).end);
        product(&[number - words, self.grammar.inner]).saturating_add(words * self.grammar.leaves)
    }

    pub fn cells(&self, span: Span) -> Range<usize> {
        let number = self.number(span);
        self.start(number)..self.start(number + 1)
    }

    pub fn cells_of_width(&self, width: usize) -> Range<usize> {
        let Range { start, end } = self.numbers(width);
        self.start(start)..self.start(end)
    }
}

pub struct Chart<'a, W> {
    pub grammar: Grammar,
    pub rows: &'a [Row],
    pub layout: Layout,
    pub floor: Floor,
    pub threads: Threads,
    pub rules: Rules<W>,
    /// Each row's weights for the root's symbol.
    pub roots: Vec<Vec<W>>,
    /// What scaling the scores has taken from each tree of a row.
    pub shifts: Vec<f64>,
    /// The scaled inside weights.
    pub cells: Vec<W>,
    /// For each span, the logarithm of its scale, and what its sums were divided by.
    scales: Vec<f64>,
    pub divisors: Vec<f64>,
    pub firsts: Vec<W>,
    pub seconds: Vec<W>,
}

/// The children of a span's splits, in the form in which they meet the rules.
pub struct Splits<W> {
    /// Each split's share of the span's scale, and the logarithm of that scale.
    pub factors: Vec<W>,
    pub scale: f64,
    /// A line for each split into two inner children. The left ones have their factors.
    pub lefts: Vec<W>,
    pub rights: Vec<W>,
}

/// A split whose one child is a word, which has met the rules already.
pub struct Edge {
    pub split: usize,
    /// The word's line of [`Chart::firsts`], or else of [`Chart::seconds`], and which of its columns count.
    pub is_first: bool,
    pub line: Range<usize>,
    pub columns: Range<usize>,
    pub other: Span,
}

/// Room after a buffer, so that kernels can read whole vectors.
pub const PADDING: usize = 8;

impl<'a, W: Weight> Chart<'a, W> {
    pub fn new(grammar: Grammar, rows: &'a [Row], floor: Floor, threads: Threads) -> Result<Self> {
        let layout = Layout::new(grammar, rows)?;
        let (spans, words) = (layout.numbers(layout.widths - 1).end, layout.numbers(0).len());
        let mut cells = with_capacity(layout.start(spans))?;
        let given = &rows[0].inputs[RULES];
        let (scores, costs) =
            (Rules::new(grammar, &given.values)?, Rules::new(grammar, &given.costs)?);
        let (rules, of_rule) = floor.weights(scores.cells, &costs.cells)?;
        let (mut roots, mut shifts) = (Vec::new(), Vec::new());
        for Row { len, inputs, .. } in rows {
            let (own, of_root) =
                floor.weights(inputs[ROOTS].values.clone(), &inputs[ROOTS].costs)?;
            let mut scores =
                collected(len * grammar.leaves, inputs[TERMINALS].values.iter().copied())?;
            let of_words: f64 =
                scores.chunks_mut(grammar.leaves).map(|word| floor.scale_scores::<W>(word)).sum();
            cells.extend(W::of_scores(scores, &inputs[TERMINALS].costs)?);
            roots.push(own);
            shifts.push(of_root + of_words + (len - 1) as f64 * of_rule);
        }
        cells.resize(layout.start(spans), W::ZERO);

        let rules = Rules { grammar, cells: rules };
        let met = |rules: MatRef<'_, W>| {
            let mut met = zeros(product(&[words, rules.cols()]).saturating_add(PADDING))?;
            let (lhs, sums) = (
                MatRef::new(&cells, words, grammar.leaves),
                MatMut::new(&mut met, words, rules.cols()),
            );
            W::add_product(lhs, rules, sums, threads).map(|()| met)
        };
        let (firsts, seconds) = (met(rules.matrix(FIRST))?, met(rules.matrix(SECOND).t())?);
        let (scales, divisors) = (zeroed(spans)?, zeroed(spans)?);
        let mut chart = Self {
            grammar,
            rows,
            layout,
            floor,
            threads,
            rules,
            roots,
            shifts,
            cells,
            scales,
            divisors,
            firsts,
            seconds,
        };
        // Each width would otherwise transpose these rules as it packs them.
        let (inner, mut by_pair) =
            (chart.rules.matrix(INNER), with_capacity(grammar.inner.pow(3) + PADDING)?);
        for pair in 0..inner.cols() {
            by_pair.extend((0..grammar.inner).map(|parent| inner.get(parent, pair)));
        }
        by_pair.extend([W::ZERO; PADDING]);
        let by_pair = MatRef::new(&by_pair, inner.cols(), grammar.inner);
        (1..chart.layout.widths).try_for_each(|width| chart.fill(width, by_pair))?;
        Ok(chart)
    }

    pub fn of(&self, span: Span) -> &[W] {
        &self.cells[self.layout.cells(span)]
    }

    /// The weight of a row's trees under each root, without the scale of its whole span.
    pub fn rooted(&self, row: usize) -> impl Iterator<Item = W> + Clone {
        let whole = self.layout.whole(row);
        let inside = if whole.width > 0 { self.of(whole) } else { &[] };
        inside.iter().zip(&self.roots[row]).map(|(&inside, &root)| inside * root)
    }

    /// A row's `log Z` without its shift, and its mean cost.
    pub fn scaled_total(&self, row: usize) -> [f64; 2] {
        let [log, mean] = sum(self.rooted(row)).logs();
        [log + self.scales[self.layout.number(self.layout.whole(row))], mean]
    }

    pub fn splits(&self, span: Span) -> Result<Splits<W>> {
        let scale_of = |width| {
            span.split(width).map(|child| self.scales[self.layout.number(child)]).iter().sum()
        };
        let (factors, scale) = self.floor.weights((0..span.width).map(scale_of).collect(), &[])?;
        let len = span.width.saturating_sub(2) * self.grammar.inner + PADDING;
        let (mut lefts, mut rights) = (with_capacity(len)?, with_capacity(len)?);
        for (width, &factor) in factors.iter().enumerate().take(span.width - 1).skip(1) {
            let [left, right] = span.split(width);
            lefts.extend(self.of(left).iter().map(|&weight| weight * factor));
            rights.extend_from_slice(self.of(right));
        }
        lefts.resize(len, W::ZERO);
        rights.resize(len, W::ZERO);
        Ok(Splits { factors, scale, lefts, rights })
    }

    /// The lefts and the rights of a span's inner splits, as matrices.
    pub fn children<'s>(&self, splits: &'s Splits<W>) -> [MatRef<'s, W>; 2] {
        let count = splits.factors.len().saturating_sub(2);
        [&splits.lefts, &splits.rights].map(|all| MatRef::new(all, count, self.grammar.inner))
    }

    pub fn edges(&self, span: Span) -> impl Iterator<Item = Edge> {
        let (k, s, last) = (self.grammar.inner, self.grammar.symbols(), span.width - 1);
        let line =
            |word, len: usize| self.layout.number(word) * len..(self.layout.number(word) + 1) * len;
        let ([word, other], columns) = (span.split(0), if last == 0 { k..s } else { 0..k });
        let first = Edge { split: 0, is_first: true, line: line(word, k * s), columns, other };
        let [other, word] = span.split(last);
        let second =
            Edge { split: last, is_first: false, line: line(word, k * k), columns: 0..k, other };
        [first, second].into_iter().take(span.width)
    }

    /// What a word has made of the rules: a weight for each parent and each symbol of the other child.
    pub fn met(&self, Edge { is_first, line, columns, .. }: &Edge) -> MatRef<'_, W> {
        let (all, k) = (if *is_first { &self.firsts } else { &self.seconds }, self.grammar.inner);
        MatRef::new(&all[line.start..], k, line.len() / k).block(0..k, columns.clone())
    }

    /// The weights of a span's own scores, if there are any.
    pub fn own_weights(&self, Span { row, first, width }: Span) -> Result<Vec<W>> {
        let (Row { len, inputs, .. }, k) = (&self.rows[row], self.grammar.inner);
        let Some(own) = inputs.get(SPANS) else { return Ok(Vec::new()) };
        let cells = (first * len + first + width) * k..(first * len + first + width + 1) * k;
        W::of_scores(own.values[cells.clone()].to_vec(), own.costs.get(cells).unwrap_or(&[]))
    }

    /// Room for the pairs of the spans of a width, which have none if it is too small.
    pub fn pairs(&self, width: usize) -> Result<(Vec<W>, usize)> {
        let len = if width > 2 { self.grammar.inner.pow(2) } else { 0 };
        Ok((zeros(product(&[self.layout.numbers(width).len(), len]).saturating_add(PADDING))?, len))
    }

    fn fill(&mut self, width: usize, inner_rules: MatRef<'_, W>) -> Result<()> {
        let (k, numbers) = (self.grammar.inner, self.layout.numbers(width));
        let ((mut pairs, len), mut sums) = (self.pairs(width)?, zeros::<W>(numbers.len() * k)?);
        let mut scales = Vec::new();
        for (at, span) in self.layout.spans(width).enumerate() {
            let splits = self.splits(span)?;
            for edge in self.edges(span) {
                let other: Vec<_> = self
                    .of(edge.other)
                    .iter()
                    .map(|&weight| weight * splits.factors[edge.split])
                    .collect();
                let sums = MatMut::new(&mut sums[at * k..], 1, k);
                W::add_product(
                    MatRef::new(&other, 1, other.len()),
                    self.met(&edge).t(),
                    sums,
                    Threads::ONE,
                )?;
            }
            if len > 0 {
                let [lefts, rights] = self.children(&splits);
                W::add_product(
                    lefts.t(),
                    rights,
                    MatMut::new(&mut pairs[at * len..], k, k),
                    Threads::ONE,
                )?;
            }
            scales.push(splits.scale);
        }
        if len > 0 {
            let (pairs, sums) =
                (MatRef::new(&pairs, numbers.len(), len), MatMut::new(&mut sums, numbers.len(), k));
            W::add_product(pairs, inner_rules, sums, self.threads)?;
        }
        for ((span, sums), scale) in self.layout.spans(width).zip(sums.chunks_mut(k)).zip(scales) {
            sums.iter_mut().zip(self.own_weights(span)?).for_each(|(sum, own)| *sum = *sum * own);
            let (number, divisor) = (self.layout.number(span), self.floor.scale(sums));
            (self.scales[number], self.divisors[number]) = (scale + divisor.ln(), divisor);
        }
        self.cells[self.layout.cells_of_width(width)].copy_from_slice(&sums);
        Ok(())
    }
}
