//! Tied weights, as `safetensors.torch.save_model` stores them.
//!
//! It writes one tensor of each group that shares memory, and for each of the others a text entry from
//! its name to the stored one. Nothing marks these entries, so only their wording tells them from a
//! user's notes.

use std::collections::BTreeMap;

/// The stored name for each name that may be tied to it.
pub fn find(
    metadata: &BTreeMap<String, String>,
    is_stored: impl Fn(&str) -> bool,
) -> BTreeMap<String, String> {
    // "epoch": "1" is no tie, though a tuple's second leaf has that path.
    let has_word = |text: &str| text.contains(char::is_alphabetic);
    let is_tie = |name: &str, stored: &str| {
        let are_alike = has_word(stored) || !has_word(name);
        are_alike && is_stored(stored) && !is_stored(name) && name != "__metadata__"
    };
    let ties = metadata.iter().filter(|(name, stored)| is_tie(name, stored));
    ties.map(|(name, stored)| (name.clone(), stored.clone())).collect()
}

/// Whether a tie is sure enough to be listed among the tensors, where a note such as "monitor": "w"
/// would change the structure of the file's tree. The others are found only by name.
pub fn is_listed(name: &str) -> bool {
    [".", "weight", "bias"].iter().any(|mark| name.contains(mark))
}
