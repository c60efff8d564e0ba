//! Adding floats at indices that may repeat any number of times.
//!
//! A running f32 sum drifts by a percent over a million terms, and then stalls. Kahan's compensation
//! cures that, but needs a second array, which would double the cost of a large table's sparse
//! gradient. So a sum takes its first terms plainly, and only one that gets more is given a place for
//! its error. Every SIMD level gives the same bits.

use crate::dispatch;
use crate::memory::{Result, Scratch};
use crate::simd::{Isa, Level, Real, Vector, for_vectors};

/// The terms that a sum takes without compensation. Each costs at most half an ulp.
pub const PLAIN_TERMS: usize = 16;

/// Sums that lie in planes, and take their terms a plane after another and a run of adjacent sums at a time.
pub struct RepeatedSums<'a, T> {
    sums: &'a mut [T],
    /// The sums of a plane, and where the current one ends.
    plane: usize,
    end: usize,
    /// For each run of the plane: the terms that it has taken, up to [`PLAIN_TERMS`], or above that
    /// the number of its place in `errors`, from 1. It is empty if no sum can get more terms.
    states: Scratch<u32>,
    /// What each compensated sum holds in excess, and how many runs have a place there.
    errors: Scratch<T>,
    places: usize,
    level: Level,
}

impl<'a, T: Real> RepeatedSums<'a, T> {
    /// Planes are `rows` by `cols`, and each column gets `terms` in all. A run has `width` sums: a
    /// whole row, or one.
    pub fn new(
        sums: &'a mut [T],
        [rows, cols]: [usize; 2],
        width: usize,
        terms: usize,
    ) -> Result<Self> {
        let most_compensated = (terms / (PLAIN_TERMS + 1)).min(rows);
        let runs = if most_compensated == 0 { 0 } else { rows * cols / width };
        let (states, errors) = (Scratch::new(runs)?, Scratch::matrix(most_compensated, cols)?);
        let level = Level::current();
        Ok(Self { sums, plane: rows * cols, end: 0, states, errors, places: 0, level })
    }

    /// Adds a term to each sum of the run that starts at `at`, which is in no earlier plane than the last.
    #[inline]
    pub fn add(&mut self, at: usize, terms: &[T]) {
        let (width, place) = (terms.len(), self.place(at, terms.len()));
        let sums = &mut self.sums[at..at + width];
        let Some(place) = place else {
            return sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum += term);
        };
        let errors = &mut self.errors[place * width..][..width];
        if let ([sum], [error], [term]) = (&mut *sums, &mut *errors, terms) {
            return add_one(sum, error, *term);
        }
        dispatch!(self.level, |isa| add_run(isa, sums, errors, terms));
    }

    /// Counts a term of a run, and gives the place of the run's errors if it has had too many.
    #[inline]
    fn place(&mut self, at: usize, width: usize) -> Option<usize> {
        if self.states.is_empty() {
            return None;
        }
        if at >= self.end {
            self.states.fill(0);
            (self.end, self.places) = ((at + 1).next_multiple_of(self.plane), 0);
        }
        let within = at + self.plane - self.end;
        let state = &mut self.states[if width == 1 { within } else { within / width }];
        if (*state as usize) < PLAIN_TERMS {
            *state += 1;
            return None;
        }
        if *state as usize == PLAIN_TERMS {
            self.errors[self.places * width..][..width].fill(T::zero());
            self.places += 1;
            // More places than a u32 counts would take half a terabyte of indices.
            *state += self.places as u32;
        }
        Some(*state as usize - PLAIN_TERMS - 1)
    }
}

/// Kahan's step. An infinite sum keeps no error, which would turn it into NaN.
#[inline(always)]
fn add_one<T: Real>(sum: &mut T, error: &mut T, term: T) {
    let term = term - *error;
    let next = *sum + term;
    let excess = (next - *sum) - term;
    (*sum, *error) = (next, if excess.is_finite() { excess } else { T::zero() });
}

/// The same, a vector at a time.
#[inline(always)]
fn add_run<T: Real, S: Isa>(isa: S, sums: &mut [T], errors: &mut [T], terms: &[T]) {
    for_vectors::<T, S>(
        isa,
        terms.len(),
        #[inline(always)]
        |at, n| {
            let (sums, errors) = (&mut sums[at..][..n], &mut errors[at..][..n]);
            let term = Vector::load(isa, &terms[at..][..n]) - Vector::load(isa, errors);
            let sum = Vector::load(isa, sums);
            let next = sum + term;
            let excess = (next - sum) - term;
            next.store(sums);
            excess.is_finite().keep(excess).store(errors);
        },
    );
}
