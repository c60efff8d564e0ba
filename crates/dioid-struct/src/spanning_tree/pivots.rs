//! The [elimination](super::elimination) of one word at a time, for a few words.

use std::ops::Range;

use dioid_cpu::matrix::MatMut;

use crate::weight::Weight;

/// In a bounded weight, a smaller sum is taken for 0, as its reciprocal could overflow.
const LEAST_PIVOT: f64 = 1e-290;
/// Lines and products run on to a multiple of so many columns.
pub const GROUP: usize = 4;
/// So many words are eliminated one at a time, and more by products.
pub const FEW: usize = 6;

/// Takes a pivot, and whether it came from the rare column.
pub type Pivots<'a, W> = dyn FnMut(W, bool) + 'a;

/// Takes the `pivot` of a line, which lacks its rare column, and gives the factor that makes the line the chances of
/// the next step. The root's two columns start at `root`.
#[inline(always)]
fn normaliser<W: Weight>(line: &mut [W], pivot: W, root: usize, pivots: &mut Pivots<'_, W>) -> W {
    if is_negligible(pivot) {
        pivots(line[root + 1], true);
        line.fill(W::ZERO);
        line[root] = W::real(1.0);
        return line[root];
    }
    pivots(pivot, false);
    pivot.recip()
}

/// The sum of some weights, in two chains.
#[inline(always)]
fn total<W: Weight>(weights: &[W], first: W) -> W {
    let (pairs, rest) = weights.as_chunks::<2>();
    let sums =
        pairs.iter().fold([first, rest.first().copied().unwrap_or(W::ZERO)], |sums, pair| {
            [sums[0] + pair[0], sums[1] + pair[1]]
        });
    sums[0] + sums[1]
}

/// Eliminates some `words` from all `lines`, after the earlier ones but for a `spared` one. The lines' own columns come
/// first, and the root's start at `root`. Those of the words that are gone are left holding anything.
#[inline(always)]
pub fn gauss_jordan<W: Weight>(
    mut lines: MatMut<'_, W>,
    words: Range<usize>,
    spared: Option<usize>,
    root: usize,
    pivots: &mut Pivots<'_, W>,
) {
    for word in words {
        let mut shares = [W::ZERO; FEW];
        for (line, share) in shares.iter_mut().enumerate().take(lines.rows()) {
            *share = lines.row(line)[word];
        }
        let own = lines.row(word);
        let behind = spared.map_or(W::ZERO, |spared| own[spared]);
        let scale = normaliser(own, total(&own[word + 1..=root], behind), root, pivots);
        // With the lines in the inner loop, the compiler adds no tests of whether they overlap.
        for group in 0..lines.cols() / GROUP {
            let onward = lines.row(word).as_chunks::<GROUP>().0[group].map(|weight| weight * scale);
            for (line, &share) in shares.iter().enumerate().take(lines.rows()) {
                let sums = &mut lines.row(line).as_chunks_mut::<GROUP>().0[group];
                *sums = std::array::from_fn(|at| sums[at] + share * onward[at]);
            }
            lines.row(word).as_chunks_mut().0[group] = onward;
        }
    }
}

/// A graph of a few words, of which the first have been eliminated.
#[derive(Clone, Copy)]
pub struct SmallGraph<W> {
    lines: [[W; FEW + 2]; FEW],
    words: usize,
    gone: usize,
}

impl<W: Weight> SmallGraph<W> {
    /// From the start of each line.
    #[inline(always)]
    pub fn new<'a>(given: impl ExactSizeIterator<Item = &'a [W]>) -> Self
    where
        W: 'a,
    {
        let (words, mut lines) = (given.len(), [[W::ZERO; FEW + 2]; FEW]);
        for (line, given) in lines.iter_mut().zip(given) {
            line.copy_from_slice(&given[..FEW + 2]);
        }
        Self { lines, words, gone: 0 }
    }

    #[inline(always)]
    fn eliminate(
        &mut self,
        words: Range<usize>,
        spared: Option<usize>,
        pivots: &mut Pivots<'_, W>,
    ) {
        gauss_jordan(
            MatMut::new(self.lines.as_flattened_mut(), self.words, FEW + 2),
            words,
            spared,
            self.words,
            pivots,
        );
    }

    /// Eliminates the words before `end`.
    #[inline(always)]
    pub fn advance(&mut self, end: usize, pivots: &mut Pivots<'_, W>) {
        self.eliminate(self.gone..end, None, pivots);
        self.gone = end;
    }

    /// The escapes for the next word. A walk has escaped if it is at the root that counts for that word.
    #[inline(always)]
    pub fn escapes(mut self) -> [W; FEW + 2] {
        let (Self { words, gone: word, .. }, mut escapes) = (self, [W::ZERO; FEW + 2]);
        self.eliminate(word + 1..words, Some(word), &mut |_, _| ());
        let root = words + usize::from(is_negligible(self.lines[word][words]));
        escapes
            .iter_mut()
            .zip(&self.lines[..words])
            .for_each(|(escape, line)| *escape = line[root]);
        (escapes[word], escapes[root]) = (W::ZERO, W::real(1.0));
        escapes
    }
}

fn is_negligible<W: Weight>(weight: W) -> bool {
    if W::IS_BOUNDED { weight.reals()[0] < LEAST_PIVOT } else { weight.is_zero() }
}
