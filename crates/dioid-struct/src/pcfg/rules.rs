//! A number for each rule `a → b c`, in three matrices that depend on which children are single words.
//!
//! | Matrix | Rules | Rows | Columns |
//! | --- | --- | --- | --- |
//! | [`INNER`] | `b` and `c` are inner | `a` | `b`, `c` |
//! | [`FIRST`] | `b` covers a word | `b` | `a`, `c` |
//! | [`SECOND`] | `b` is inner, and `c` covers a word | `a`, `b` | `c` |

use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{Result, with_capacity};

use super::grammar::Grammar;

pub const INNER: usize = 0;
pub const FIRST: usize = 1;
pub const SECOND: usize = 2;

pub struct Rules<T> {
    pub grammar: Grammar,
    pub cells: Vec<T>,
}

impl<T: Copy> Rules<T> {
    /// From `[K, K + P, K + P]`, or from nothing.
    pub fn new(grammar: Grammar, given: &[T]) -> Result<Self> {
        let (k, s, mut cells) = (grammar.inner, grammar.symbols(), with_capacity(given.len())?);
        if !given.is_empty() {
            let line = |a: usize, b: usize| &given[(a * s + b) * s..][..s];
            let inner = || (0..k).flat_map(|a| (0..k).map(move |b| line(a, b)));
            inner().for_each(|line| cells.extend_from_slice(&line[..k]));
            (k..s).for_each(|b| (0..k).for_each(|a| cells.extend_from_slice(line(a, b))));
            inner().for_each(|line| cells.extend_from_slice(&line[k..]));
        }
        Ok(Self { grammar, cells })
    }

    /// The runs that make up `[K, K + P, K + P]`, in its order.
    pub fn runs(&self) -> impl Iterator<Item = &[T]> {
        let (k, s) = (self.grammar.inner, self.grammar.symbols());
        let [inner, first, second] = [INNER, FIRST, SECOND].map(|matrix| self.matrix(matrix));
        (0..k).flat_map(move |a| {
            let of_inner =
                (0..k).flat_map(move |b| [&inner.row(a)[b * k..][..k], second.row(a * k + b)]);
            of_inner.chain((0..s - k).map(move |b| &first.row(b)[a * s..][..s]))
        })
    }

    /// Where a matrix starts, and its shape.
    fn place(&self, matrix: usize) -> (usize, [usize; 2]) {
        let (Grammar { inner: k, leaves: p, .. }, s) = (self.grammar, self.grammar.symbols());
        [(0, [k, k * k]), (k * k * k, [p, k * s]), (k * (k * k + p * s), [k * k, p])][matrix]
    }

    pub fn matrix(&self, matrix: usize) -> MatRef<'_, T> {
        let (start, [rows, cols]) = self.place(matrix);
        MatRef::new(&self.cells[start..], rows, cols)
    }

    pub fn matrix_mut(&mut self, matrix: usize) -> MatMut<'_, T> {
        let (start, [rows, cols]) = self.place(matrix);
        MatMut::new(&mut self.cells[start..], rows, cols)
    }

    /// The rules of `a` for children of these kinds, by the left child and the right one.
    pub fn of(&self, a: usize, [is_left_word, is_right_word]: [bool; 2]) -> MatRef<'_, T> {
        let (Grammar { inner: k, leaves: p, .. }, s) = (self.grammar, self.grammar.symbols());
        match (is_left_word, is_right_word) {
            (false, false) => MatRef::new(&self.cells[a * k * k..], k, k),
            (false, true) => self.matrix(SECOND).row_block(a * k..(a + 1) * k),
            (true, false) => self.matrix(FIRST).block(0..p, a * s..a * s + k),
            (true, true) => self.matrix(FIRST).block(0..p, a * s + k..(a + 1) * s),
        }
    }
}
