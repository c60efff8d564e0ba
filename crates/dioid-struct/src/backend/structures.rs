//! Structures that the caller gives as indices, and what can be wrong with them.

use std::borrow::Cow;

use dioid_cpu::simd::Real;
use dioid_tensor::op::Input;
use dioid_tensor::{Error, ErrorKind, Result};

use super::{Query, product};
use crate::live;

/// One score of a row. An input has several lines only if the batch is its second axis.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    pub input: usize,
    pub line: usize,
    pub offset: usize,
}

impl Part {
    #[inline]
    pub fn new(input: usize, offset: usize) -> Self {
        Self { input, line: 0, offset }
    }
}

/// The outcome of reading some indices as a structure of a row.
pub type Decoded<T = ()> = std::result::Result<T, Fault>;

/// Why some indices are no structure of a row.
pub struct Fault {
    pub verdict: Verdict,
    /// The entry at fault, along the first axis of a structure.
    pub at: usize,
    /// What follows the entry's name in a message.
    pub text: String,
}

/// The kinds of fault.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    /// The indices are well formed, but the model excludes them, so they have probability 0.
    Impossible,
    /// They are all -1, as the best structure of an infeasible row is.
    Blank,
    Malformed,
}

impl Fault {
    pub fn malformed(at: usize, text: String) -> Self {
        Self { verdict: Verdict::Malformed, at, text }
    }

    pub fn impossible(at: usize, text: String) -> Self {
        Self { verdict: Verdict::Impossible, at, text }
    }

    /// `index`, which is entry `at`, if it is below the size of that `name`.
    #[inline]
    pub fn unless_below(at: usize, index: i64, name: &str, size: usize) -> Decoded<usize> {
        let index_in_range = usize::try_from(index).ok().filter(|&index| index < size);
        index_in_range.ok_or_else(|| Self::out_of_range(at, index, name, size))
    }

    #[cold]
    fn out_of_range(at: usize, index: i64, name: &str, size: usize) -> Self {
        Self::malformed(at, format!("is {index}, but must be at least 0 and below {name} = {size}"))
    }
}

/// The given structures of a batch, on the CPU.
pub struct Structures<'a> {
    query: &'a Query,
    indices: Cow<'a, [i64]>,
    live: Option<Input<'a>>,
    /// Those of packed rows.
    starts: Option<&'a Vec<usize>>,
}

impl<'a> Structures<'a> {
    pub fn read(
        query: &'a Query,
        inputs: &[Input<'a>],
        starts: Option<&'a Vec<usize>>,
    ) -> Result<Self> {
        let live = query.live.map(|live| inputs[live.index(query)]);
        Ok(Self { query, indices: inputs[query.given_input()].values()?, live, starts })
    }

    /// The indices of structure `index` of a row.
    pub fn of(&self, row: usize, index: usize) -> &[i64] {
        let len = product(&self.query.indices.shape);
        match self.starts {
            Some(starts) => &self.indices[index * len..][starts[row]..starts[row + 1]],
            None => &self.indices[(row * self.query.count() + index) * len..][..len],
        }
    }

    /// Writes a row's `scores`, as [`Backend::score`](super::Backend::score) has them for scores of type
    /// `I`. `decode` adds up one structure's.
    pub fn score<I: Real>(
        &self,
        row: usize,
        log_z: f64,
        scores: &mut [f64],
        decode: &dyn Fn(&[i64]) -> Decoded<f64>,
    ) -> Result<()> {
        let is_feasible = I::of(log_z).is_finite();
        for (index, score) in scores.iter_mut().enumerate() {
            *score = decode(self.of(row, index)).or_else(|fault| {
                match self.verdict(row, index, &fault) {
                    Verdict::Impossible => Ok(f64::NEG_INFINITY),
                    Verdict::Blank if !is_feasible => Ok(f64::NEG_INFINITY),
                    _ => Err(self.error(row, index, fault)),
                }
            })?;
        }
        Ok(())
    }

    /// Calls `add` with each of a row's structures that has a weight, and that weight.
    pub fn add_uses(
        &self,
        row: usize,
        weights: &[f64],
        add: &mut dyn FnMut(&[i64], f64) -> Decoded,
    ) -> Result<()> {
        let count = self.query.count();
        let weights = weights[row * count..][..count].iter().enumerate();
        for (index, &weight) in weights.filter(|&(_, &weight)| weight != 0.0) {
            match add(self.of(row, index), weight) {
                Err(fault) if self.verdict(row, index, &fault) != Verdict::Blank => {
                    return Err(self.error(row, index, fault));
                }
                // Blank indices fail at their first entry, before they have added to any part.
                _ => {}
            }
        }
        Ok(())
    }

    fn verdict(&self, row: usize, index: usize, fault: &Fault) -> Verdict {
        let is_blank = self.of(row, index).iter().all(|&index| index == -1);
        if is_blank { Verdict::Blank } else { fault.verdict }
    }

    fn error(&self, row: usize, index: usize, Fault { at, text, .. }: Fault) -> Error {
        let index = self.query.per_row.map_or(String::new(), |_| format!("{index}, "));
        let name = self.query.indices.name;
        let at = self.live.and_then(|live| live::position(live, row, at)).unwrap_or(at);
        let place = match self.starts {
            Some(starts) => format!("{index}{}", starts[row] + at),
            None => format!("{row}, {index}{at}"),
        };
        Error::new(ErrorKind::Value, "", format!("{name}[{place}] {text}"))
    }
}
