//! Every function of the package, by its name in Python.
//!
//! An entry only calls dioid. It must not read a tensor's values, because it is traced on stand-ins.

mod approx;
mod banded;
mod conv;
mod crf;
mod hmm;
mod rnn;
mod semiring;
mod structured;

use dioid::{Result, Tensor};

use crate::arguments::Arguments;

pub type Entry = fn(&Arguments<'_>) -> Result<Vec<Tensor>>;

const FAMILIES: [(&str, &[(&str, Entry)]); 8] = [
    ("approx", approx::ENTRIES),
    ("banded", banded::ENTRIES),
    ("conv", conv::ENTRIES),
    ("hmm", hmm::ENTRIES),
    ("rnn", rnn::ENTRIES),
    ("semiring", semiring::ENTRIES),
    ("structured", structured::ENTRIES),
    ("torch", crf::ENTRIES),
];

/// The entry for a name such as `semiring.matmul`.
pub fn find(name: &str) -> Option<Entry> {
    let (family, function) = name.split_once('.')?;
    let (_, entries) = FAMILIES.iter().find(|(own, _)| *own == family)?;
    entries.iter().find(|(own, _)| *own == function).map(|(_, entry)| *entry)
}
