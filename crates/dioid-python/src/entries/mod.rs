//! Every function of the package, by its name in Python.
//!
//! An entry only calls dioid. It must not read a tensor's values, because it is traced on stand-ins.

mod approx;
mod banded;
mod conv;
mod crf;
mod hmm;
mod lattices;
mod rnn;
mod semiring;
mod structured;
mod trees;

use dioid::{Result, Tensor};

use crate::arguments::Arguments;

pub type Entry = fn(&Arguments<'_>) -> Result<Vec<Tensor>>;

const FAMILIES: [(&str, &[(&str, Entry)]); 11] = [
    ("approx", approx::ENTRIES),
    ("banded", banded::ENTRIES),
    ("conv", conv::ENTRIES),
    ("dtw", lattices::DTW),
    ("hmm", hmm::ENTRIES),
    ("rnn", rnn::ENTRIES),
    ("semiring", semiring::ENTRIES),
    ("structured", structured::ENTRIES),
    ("structured", lattices::MODELS),
    ("structured", trees::MODELS),
    ("torch", crf::ENTRIES),
];

/// The entry for a name such as `semiring.matmul`.
pub fn find(name: &str) -> Option<Entry> {
    let (family, function) = name.split_once('.')?;
    let mut entries =
        FAMILIES.iter().filter(|(own, _)| *own == family).flat_map(|(_, entries)| *entries);
    entries.find(|(own, _)| *own == function).map(|(_, entry)| *entry)
}
