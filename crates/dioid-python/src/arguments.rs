//! What an entry is called with.

use dioid::{DType, Error, ErrorKind, Key, Result, Tensor, Tree};
use serde_json::{Map, Value};

use crate::multipliers::Hardware;

/// Tensors and plain options, by name. Python's `None` is an absent tensor, or a null option.
pub struct Arguments<'a> {
    /// The function, as its user knows it.
    pub op: &'a str,
    pub names: &'a [String],
    pub tensors: &'a [Tensor],
    pub options: &'a Map<String, Value>,
    /// What the option `hardware` is the key of.
    pub hardware: Option<&'a Hardware>,
}

/// A type that an option can have.
pub trait Plain: Sized {
    /// What a value must be, for a message.
    const EXPECTED: &str;

    fn read(value: &Value) -> Option<Self>;
}

impl Plain for usize {
    const EXPECTED: &str = "a whole number from 0 to below 2^64";

    fn read(value: &Value) -> Option<Self> {
        value.as_u64()?.try_into().ok()
    }
}

impl Plain for isize {
    const EXPECTED: &str = "a whole number of 64 bits";

    fn read(value: &Value) -> Option<Self> {
        value.as_i64()?.try_into().ok()
    }
}

impl Plain for f64 {
    const EXPECTED: &str = "a finite number";

    fn read(value: &Value) -> Option<Self> {
        value.as_f64()
    }
}

impl Plain for bool {
    const EXPECTED: &str = "True or False";

    fn read(value: &Value) -> Option<Self> {
        value.as_bool().or(value.as_u64().map(|number| number != 0))
    }
}

impl Plain for String {
    const EXPECTED: &str = "a string";

    fn read(value: &Value) -> Option<Self> {
        value.as_str().map(str::to_owned)
    }
}

impl<const N: usize> Plain for [usize; N] {
    const EXPECTED: &str = "a whole number of at least 0 for each spatial axis";

    fn read(value: &Value) -> Option<Self> {
        value.as_array()?.iter().map(usize::read).collect::<Option<Vec<_>>>()?.try_into().ok()
    }
}

impl<T: Plain> Plain for Option<T> {
    const EXPECTED: &str = T::EXPECTED;

    fn read(value: &Value) -> Option<Self> {
        if value.is_null() { Some(None) } else { T::read(value).map(Some) }
    }
}

impl<'a> Arguments<'a> {
    pub fn optional(&self, name: &str) -> Option<&'a Tensor> {
        self.names
            .iter()
            .zip(self.tensors)
            .find_map(|(own, tensor)| (own == name).then_some(tensor))
    }

    pub fn tensor(&self, name: &str) -> Result<&'a Tensor> {
        let absent = || Error::new(ErrorKind::DType, self.op, format!("{name} must not be None"));
        self.optional(name).ok_or_else(absent)
    }

    /// `value`, after each setter whose tensor is present.
    pub fn with<T>(&self, value: T, setters: &[(&str, Setter<T>)]) -> Result<T> {
        let mut present =
            setters.iter().filter_map(|(name, set)| Some((self.optional(name)?, set)));
        present.try_fold(value, |value, (tensor, set)| set(value, tensor))
    }

    /// The key of the tensor `seed`. It is no option, or each new seed would be planned and compiled anew.
    /// It is an integer, or the high and the low half of one.
    pub fn key(&self) -> Result<Key> {
        let mut seed = self.tensor("seed")?.to_dtype(DType::I64)?;
        if seed.shape() == [2] {
            let (high, low) = ((seed.index(0, 0)? * (1i64 << 32))?, seed.index(0, 1)?);
            seed = (high + low.lt(0)?.select(&low + (1i64 << 32), &low))?;
        }
        Key::new(0).with_leaves(vec![seed])
    }

    pub fn option<T: Plain>(&self, name: &str) -> Result<T> {
        T::read(self.value(name)).ok_or_else(|| self.refusal(name, T::EXPECTED))
    }

    pub fn is_given(&self, name: &str) -> bool {
        !self.value(name).is_null()
    }

    /// What an option that is a word stands for.
    pub fn choice<T: Clone>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let word = self.value(name).as_str();
        let found = choices.iter().find(|(own, _)| Some(*own) == word);
        found.map(|(_, choice)| choice.clone()).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            self.refusal(name, &format!("one of {}", words.join(", ")))
        })
    }

    /// The error for an option that is not what is `expected`.
    pub fn refusal(&self, name: &str, expected: &str) -> Error {
        let value = if self.is_given(name) { self.value(name).to_string() } else { "None".into() };
        Error::new(ErrorKind::Value, self.op, format!("{name} is {value}, but must be {expected}"))
    }

    fn value(&self, name: &str) -> &'a Value {
        self.options.get(name).unwrap_or(&Value::Null)
    }
}

/// A builder's method that takes a tensor.
pub type Setter<T> = fn(T, &Tensor) -> Result<T>;
