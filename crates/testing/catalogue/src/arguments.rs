//! Where a call's arguments come from.

use std::collections::BTreeMap;

use dioid::{DType, Key, Result, Tensor};

/// What a tensor holds.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// Any floats.
    Real,
    /// Floats above 0.
    Positive,
    /// Any f32 numbers.
    Single,
    /// Bools.
    Bool,
    /// Any bytes, as u8.
    Bytes,
    /// The i64 from the first number to the second.
    Between(i64, i64),
}

/// The size that each letter of a shape stands for.
#[derive(Clone, Debug)]
pub struct Sizes(pub BTreeMap<char, usize>);

impl Sizes {
    /// Small sizes, but for those given as in `"m=70 k=9"`.
    pub fn new(given: &str) -> Self {
        let words =
            "b=2 m=3 k=4 n=5 t=4 c=3 h=2 s=2 w=3".split(' ').chain(given.split_whitespace());
        Self(
            words
                .map(|word| (word.as_bytes()[0].into(), word[2..].parse().expect("a size")))
                .collect(),
        )
    }

    /// The sizes of words such as `m`, `3` and `4h`.
    pub fn shape(&self, words: &str) -> Vec<usize> {
        let size = |word: &str| {
            let digits = word.trim_end_matches(char::is_alphabetic);
            let letters = word[digits.len()..].chars().map(|letter| self.0[&letter]);
            letters.fold(digits.parse().unwrap_or(1), usize::saturating_mul)
        };
        words.split_whitespace().map(size).collect()
    }
}

/// A source of arguments. Each method is told what a valid one would be.
pub trait Arguments {
    /// The letters' sizes.
    fn sizes(&self) -> &Sizes;

    /// The next tensor, tracked if it can be.
    fn draw(&mut self, shape: &[usize], kind: Kind) -> Result<Tensor>;

    /// The tensors so far.
    fn drawn(&self) -> &[Tensor];

    /// An option that counts something.
    fn count(&mut self, valid: usize) -> usize {
        valid
    }

    /// An axis, or another option with a sign.
    fn signed(&mut self, valid: isize) -> isize {
        valid
    }

    /// An option that is a float.
    fn number(&mut self, valid: f64) -> f64 {
        valid
    }

    /// A switch, which is valid either way.
    fn flag(&mut self) -> bool {
        false
    }

    /// Indices that an earlier call gave.
    fn indices(&mut self, valid: Tensor) -> Result<Tensor> {
        Ok(valid)
    }
}

impl dyn Arguments + '_ {
    pub(crate) fn tensor(&mut self, shape: &str, kind: Kind) -> Result<Tensor> {
        self.draw(&self.sizes().shape(shape), kind)
    }

    pub(crate) fn real(&mut self, shape: &str) -> Result<Tensor> {
        self.tensor(shape, Kind::Real)
    }

    pub(crate) fn size(&self, word: &str) -> usize {
        self.sizes().shape(word)[0]
    }

    pub(crate) fn shape(&mut self, words: &str) -> Vec<usize> {
        self.sizes().shape(words).into_iter().map(|size| self.count(size)).collect()
    }

    /// The i64 from `least` to the size `end`, plus `offset`.
    pub(crate) fn integers(
        &mut self,
        shape: &str,
        least: i64,
        end: &str,
        offset: i64,
    ) -> Result<Tensor> {
        let end = i64::try_from(self.size(end)).unwrap_or(i64::MAX);
        self.tensor(shape, Kind::Between(least, (end + offset).max(least)))
    }

    /// Indices along an axis of the size `end`.
    pub(crate) fn below(&mut self, shape: &str, end: &str) -> Result<Tensor> {
        self.integers(shape, 0, end, -1)
    }

    /// A length for each of `b` rows, from half of `t` to all of it.
    pub(crate) fn lengths(&mut self) -> Result<Tensor> {
        self.integers("b", (self.size("t") / 2) as i64, "t", 0)
    }
}

impl Kind {
    /// Valid values. `dtype` is that of floats in general.
    pub fn draw(self, seed: u64, shape: &[usize], dtype: DType) -> Result<Tensor> {
        let normal = || Key::new(seed).normal(shape, DType::F64);
        let below = |end: i64| Key::new(seed).uniform(shape, DType::F64)?.mul(end as f64)?.floor();
        match self {
            Self::Real => normal()?.to_dtype(dtype),
            Self::Positive => normal()?.abs()?.add(0.1)?.to_dtype(dtype),
            Self::Single => normal()?.to_dtype(DType::F32),
            Self::Bool => below(2)?.to_dtype(DType::Bool),
            Self::Bytes => below(256)?.to_dtype(DType::U8),
            Self::Between(least, most) => {
                below((most - least).min(1 << 30) + 1)?.to_dtype(DType::I64)?.add(least)
            }
        }
    }
}

/// Valid arguments in f32, which are the same each time.
pub struct Usual {
    sizes: Sizes,
    drawn: Vec<Tensor>,
    next: usize,
}

impl Usual {
    /// Arguments of these sizes.
    pub fn new(sizes: Sizes) -> Self {
        Self { sizes, drawn: Vec::new(), next: 0 }
    }

    /// A source that gives the very tensors that this one has given.
    pub fn again(&self) -> Self {
        Self { drawn: self.drawn.clone(), ..Self::new(self.sizes.clone()) }
    }
}

impl Arguments for Usual {
    fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    fn draw(&mut self, shape: &[usize], kind: Kind) -> Result<Tensor> {
        if self.next == self.drawn.len() {
            self.drawn.push(kind.draw(self.next as u64, shape, DType::F32)?.tracked());
        }
        self.next += 1;
        Ok(self.drawn[self.next - 1].clone())
    }

    fn drawn(&self) -> &[Tensor] {
        &self.drawn
    }
}
