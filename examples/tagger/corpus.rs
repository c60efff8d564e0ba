//! Tagged sentences, and the small corpus that is built in.

/// The universal part-of-speech tags.
pub const UNIVERSAL_TAGS: [&str; 17] = [
    "ADJ", "ADP", "ADV", "AUX", "CCONJ", "DET", "INTJ", "NOUN", "NUM", "PART", "PRON", "PROPN",
    "PUNCT", "SCONJ", "SYM", "VERB", "X",
];

/// Words with one tag each. There is at least one word.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sentence {
    pub words: Vec<String>,
    pub tags: Vec<String>,
}

/// The built-in sentences to train on. A language model wrote and labelled them.
pub fn built_in_training() -> Vec<Sentence> {
    parse(include_str!("corpus/train.txt"))
}

/// The built-in sentences to test on, from the same source.
pub fn built_in_test() -> Vec<Sentence> {
    parse(include_str!("corpus/test.txt"))
}

/// Reads a sentence of `word/TAG` pairs from each line.
pub fn parse(text: &str) -> Vec<Sentence> {
    let sentence = |line: &str| {
        let pairs = line.split(' ').map(|pair| pair.rsplit_once('/').expect("a word/TAG pair"));
        let (words, tags) = pairs.map(|(word, tag)| (word.to_owned(), tag.to_owned())).unzip();
        Sentence { words, tags }
    };
    text.lines().map(sentence).collect()
}

/// The size of a corpus, for people.
pub fn describe(sentences: &[Sentence]) -> String {
    let words: usize = sentences.iter().map(|sentence| sentence.words.len()).sum();
    format!("{} sentences, {words} words", sentences.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_corpus_uses_universal_tags_and_holds_its_test_out() {
        let (training, test) = (built_in_training(), built_in_test());
        for tag in training.iter().chain(&test).flat_map(|sentence| &sentence.tags) {
            assert!(UNIVERSAL_TAGS.contains(&tag.as_str()), "{tag}");
        }
        assert!(test.iter().all(|sentence| !training.contains(sentence)));
    }
}
