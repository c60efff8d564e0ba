//! Recurrences as data.
//!
//! A circuit numbers its *cells*. The first are *leaves*, which hold scores. Each later one is the
//! semiring's zero, or is set by one [`Rule`] from cells before it. A rule sets a run of adjacent
//! cells from other runs, so it is SIMD work whatever the model.

use std::ops::Range;

use dioid_cpu::memory::{OutOfMemory, Result};

/// Where a rule finds one operand of each term.
#[derive(Clone, Copy)]
pub struct Operand {
    /// The cell for the rule's first lane and first term.
    at: usize,
    /// How far on the next term's lies.
    step: isize,
    /// Whether all lanes read one cell.
    pub is_shared: bool,
}

/// The cells from `at` on, one for each lane.
pub fn run(at: usize) -> Operand {
    Operand { at, step: 0, is_shared: false }
}

/// One cell for all lanes.
pub fn cell(at: usize) -> Operand {
    Operand { is_shared: true, ..run(at) }
}

impl Operand {
    /// The same operand, which moves on by `step` cells with each term.
    pub fn by(self, step: isize) -> Self {
        Self { step, ..self }
    }

    /// The cell of a term and a lane.
    #[inline(always)]
    pub fn at(self, term: usize, lane: usize) -> usize {
        let first = self.at.wrapping_add_signed(term as isize * self.step);
        if self.is_shared { first } else { first + lane }
    }
}

/// `count` terms, each `left ⊗ right`.
#[derive(Clone, Copy)]
pub struct Terms {
    pub count: usize,
    pub left: Operand,
    /// It is never shared.
    pub right: Option<Operand>,
}

impl Terms {
    pub fn of(left: Operand) -> Self {
        Self { count: 1, left, right: None }
    }

    pub fn product(left: Operand, right: Operand) -> Self {
        assert!(!right.is_shared);
        Self { count: 1, left, right: Some(right) }
    }

    pub fn times(self, count: usize) -> Self {
        Self { count, ..self }
    }
}

/// `cells[lane] = factor ⊗ ⊕ terms`.
pub struct Rule {
    pub cells: Range<usize>,
    /// Among the circuit's.
    terms: Range<usize>,
    pub factor: Option<Operand>,
}

/// One score of a row. An input has several lines only if the batch is its second axis.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    pub input: usize,
    pub line: usize,
    pub offset: usize,
}

impl Part {
    pub fn new(input: usize, offset: usize) -> Self {
        Self { input, line: 0, offset }
    }
}

/// Scores for a run of leaves.
#[derive(Clone, Copy)]
pub struct Leaves {
    pub first: Part,
    pub len: usize,
    /// The step between their offsets. Without one, the offsets are the circuit's
    /// [`picks`](Circuit::picks), from number `first.offset` on.
    pub stride: Option<isize>,
}

impl Leaves {
    pub fn strided(first: Part, len: usize, stride: isize) -> Self {
        Self { first, len, stride: Some(stride) }
    }

    pub fn adjacent(first: Part, len: usize) -> Self {
        Self::strided(first, len, 1)
    }
}

#[derive(Default)]
pub struct Circuit {
    /// The cells of a vector.
    lanes: usize,
    /// The cells so far, and the leaves among them.
    pub size: usize,
    pub leaf_count: usize,
    /// With their first cells, in order. Other leaves are zero, or among the `ones`.
    pub leaves: Vec<(usize, Leaves)>,
    pub ones: Vec<Range<usize>>,
    pub picks: Vec<usize>,
    /// In the order of their cells.
    pub rules: Vec<Rule>,
    terms: Vec<Terms>,
    /// The most terms of one rule.
    pub most_terms: usize,
    /// The cells that take over from the circuit of the steps before.
    pub entry: Range<usize>,
    /// The cells to hand on, or after the last step the one that holds the total.
    pub exit: Range<usize>,
    /// The sizes that it was built for, if they alone decide it. The next row may have the same.
    pub built_for: Option<[usize; 5]>,
}

/// Adds an item, unless there is no room for it.
pub fn push<T>(list: &mut Vec<T>, item: T) -> Result<()> {
    list.try_reserve(1).map_err(|_| OutOfMemory { bytes: 2 * size_of_val(&list[..]) })?;
    list.push(item);
    Ok(())
}

impl Circuit {
    /// Empties the circuit, for vectors of `lanes`.
    pub fn reset(&mut self, lanes: usize) {
        // A term that is zero anyway may read the cell before the first leaf.
        (self.lanes, self.size, self.leaf_count, self.most_terms) = (lanes, 1, 1, 0);
        (self.entry, self.exit) = (0..0, 0..0);
        self.leaves.clear();
        self.ones.clear();
        self.picks.clear();
        self.rules.clear();
        self.terms.clear();
    }

    /// `len`, rounded up to whole vectors.
    pub fn padded(&self, len: usize) -> usize {
        (len + self.lanes - 1) & !(self.lanes - 1)
    }

    /// For `count` tables with rows of `len` that lie side by side: the cells of one row, and the step
    /// to a table's next row. That is an odd number of vectors, so that rows fall in all cache sets.
    pub fn table(&self, count: usize, len: usize) -> (usize, usize) {
        (self.padded(len), (count * self.padded(len)) | self.lanes)
    }

    /// Adds `len` leaves that are zero, and gives the first. All leaves come before any other cell.
    pub fn zeros(&mut self, len: usize) -> usize {
        assert_eq!(self.size, self.leaf_count);
        self.leaf_count += len;
        std::mem::replace(&mut self.size, self.leaf_count)
    }

    /// Sets some leaves to one.
    pub fn set_ones(&mut self, cells: Range<usize>) -> Result<()> {
        push(&mut self.ones, cells)
    }

    /// Adds leaves that hold scores, and gives the first.
    pub fn load(&mut self, leaves: Leaves) -> Result<usize> {
        let at = self.zeros(leaves.len);
        if leaves.len > 0 {
            push(&mut self.leaves, (at, leaves))?;
        }
        Ok(at)
    }

    /// Adds `len` cells for rules, and gives the first, which starts a vector.
    pub fn nodes(&mut self, len: usize) -> usize {
        let at = self.padded(self.size);
        self.size = at + self.padded(len);
        at
    }

    /// Adds a rule, whose cells start a vector after those of the last. It zeroes the rest of its last vector.
    pub fn sum(
        &mut self,
        at: usize,
        len: usize,
        terms: &[Terms],
        factor: Option<Operand>,
    ) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        debug_assert!(
            self.rules
                .last()
                .is_none_or(|last| last.cells.start + self.padded(last.cells.len()) <= at)
        );
        debug_assert_eq!(at % self.lanes, 0);
        let first = self.terms.len();
        terms.iter().try_for_each(|&terms| push(&mut self.terms, terms))?;
        self.most_terms = self.most_terms.max(terms.iter().map(|terms| terms.count).sum());
        push(&mut self.rules, Rule { cells: at..at + len, terms: first..self.terms.len(), factor })
    }

    /// Ends the circuit with the sum of `terms` as its total.
    pub fn total(&mut self, terms: &[Terms]) -> Result<()> {
        let at = self.nodes(1);
        self.exit = at..at + 1;
        self.sum(at, 1, terms, None)
    }

    /// The whole circuit of a row whose one structure has no parts.
    pub fn trivial(&mut self) -> Result<()> {
        let one = self.zeros(1);
        self.set_ones(one..one + 1)?;
        self.total(&[Terms::of(run(one))])
    }

    #[inline(always)]
    pub fn terms(&self, rule: &Rule) -> &[Terms] {
        &self.terms[rule.terms.clone()]
    }

    /// Calls `f` with the cells of each term of a rule's lane.
    #[inline(always)]
    pub fn for_terms(&self, rule: &Rule, lane: usize, mut f: impl FnMut(Operands)) {
        for &Terms { count, left, right } in self.terms(rule) {
            match right {
                Some(right) => {
                    (0..count).for_each(|n| f((left.at(n, lane), Some(right.at(n, lane)))))
                }
                None => (0..count).for_each(|n| f((left.at(n, lane), None))),
            }
        }
    }

    /// The cells of one term of a rule's lane, if it has so many.
    #[inline(always)]
    pub fn term(&self, rule: &Rule, lane: usize, mut index: usize) -> Option<Operands> {
        for &Terms { count, left, right } in self.terms(rule) {
            if index < count {
                return Some((left.at(index, lane), right.map(|right| right.at(index, lane))));
            }
            index -= count;
        }
        None
    }
}

/// The left and the right cell of a term.
pub type Operands = (usize, Option<usize>);
