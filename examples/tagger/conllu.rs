//! Reading the words and universal tags of a [CoNLL-U](https://universaldependencies.org/format.html)
//! file.

use std::fs;
use std::mem;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use common::excerpt;

use crate::corpus::Sentence;

/// The sentences of a file. An error names the file, and the line if one is at fault.
pub fn read(path: &Path) -> Result<Vec<Sentence>> {
    let sentences = || parse(&common::decode(&fs::read(path)?)?);
    sentences().with_context(|| path.display().to_string())
}

fn parse(text: &str) -> Result<Vec<Sentence>> {
    let (mut sentences, mut sentence) = (Vec::new(), Sentence::default());
    for (index, line) in text.lines().chain([""]).enumerate() {
        // Files that were joined end to end have a byte-order mark at each seam.
        let line = line.trim_start_matches('\u{feff}').trim();
        // A word line starts with its ID, so a word that starts with # is no comment.
        if line.starts_with('#') {
            continue;
        }
        if !line.is_empty() {
            push_word(&mut sentence, line).with_context(|| format!("line {}", index + 1))?;
        } else if !sentence.words.is_empty() {
            sentences.push(mem::take(&mut sentence));
        }
    }
    ensure!(!sentences.is_empty(), "it holds no sentences");
    Ok(sentences)
}

/// Adds the word of a line to `sentence`, unless the line is a range or an empty node.
fn push_word(sentence: &mut Sentence, line: &str) -> Result<()> {
    // Only tabs separate: words may hold spaces, and quotes mean nothing.
    let fields: Vec<_> = line.split('\t').map(str::trim).collect();
    let [id, word, _lemma, tag, _, _, _, _, _, _] = fields[..] else {
        let (count, line) = (fields.len(), excerpt(line));
        bail!("expected 10 fields separated by tabs, but found {count} in {line}");
    };
    let number = |text: &str| {
        text.parse::<usize>().map_err(|_| {
            anyhow!("the ID {} is not a number, a range like 3-4 or a node like 8.1", excerpt(id))
        })
    };
    if let Some((first, second)) = id.split_once(['-', '.']) {
        return number(first).and(number(second)).map(drop);
    }
    let (id, expected) = (number(id)?, sentence.words.len() + 1);
    if id != expected {
        let hint = match (id, expected) {
            (1, _) => "; a blank line must come between sentences",
            (2.., 1) => "; a blank line ends a sentence",
            _ => "",
        };
        bail!("expected word {expected} of the sentence, but the ID is {id}{hint}");
    }
    ensure!(!word.is_empty(), "the word (field 2) is empty");
    ensure!(!matches!(tag, "" | "_"), "the word {} has no UPOS tag (field 4)", excerpt(word));
    sentence.words.push(word.to_owned());
    sentence.tags.push(tag.to_owned());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::corpus;

    fn line(id: &str, word: &str, tag: &str) -> String {
        format!("{id}\t{word}\t_\t{tag}\t_\t_\t_\t_\t_\t_\n")
    }

    fn sample() -> String {
        [
            "# text = I can't\n".to_owned(),
            line("1", "I", "PRON"),
            line("2-3", "can't", "_"),
            line("2", "ca", "AUX"),
            line("3", "n't", "PART"),
            line("3.1", "go", "VERB"),
            "\n".to_owned(),
            line("1", "Stop", "VERB"),
        ]
        .concat()
    }

    #[test]
    fn only_words_are_read_however_the_file_is_laid_out() {
        let layouts = [
            sample(),
            sample().trim_end().to_owned(),
            format!("\n\n{}\n\n# the end\n", sample()),
            sample().replace('\n', " \t\n"),
            sample().replace("\n\n", "\n\n\n\u{feff}# a second file\n"),
        ];
        for text in layouts {
            assert_eq!(parse(&text).unwrap(), corpus::parse("I/PRON ca/AUX n't/PART\nStop/VERB"));
        }
    }

    #[test]
    fn words_may_hold_any_text() {
        let words = ["#rust", "\"", "it's \"so\"", "10 000", "_", "naïve", "a\u{2028}b"];
        let lines = (1..).zip(words).map(|(id, word)| line(&id.to_string(), word, "X"));
        assert_eq!(parse(&lines.collect::<String>()).unwrap()[0].words, words);
    }

    #[cfg(feature = "fuzz")]
    #[test]
    fn no_damage_makes_the_reader_panic() {
        testkit::fuzz(&[sample()], |bytes| {
            common::decode(bytes).and_then(|text| parse(&text)).is_ok()
        });
    }

    #[test]
    fn a_broken_line_is_named() {
        let cases = [
            ("2 cats _ NOUN _ _ _ _ _ _\n".to_owned(), "separated by tabs, but found 1"),
            ("2\tcats\t_\tNOUN\n".to_owned(), "but found 4"),
            (line("2", "cats\tdogs", "NOUN"), "but found 11"),
            (line("two", "cats", "NOUN"), "the ID \"two\""),
            (line("2-", "cats", "NOUN"), "the ID \"2-\""),
            (line("3", "cats", "NOUN"), "expected word 2 of the sentence, but the ID is 3"),
            (line("1", "cats", "NOUN"), "a blank line must come between sentences"),
            (line("2", "", "NOUN"), "is empty"),
            (line("2", "cats", "_"), "\"cats\" has no UPOS tag"),
        ];
        for (broken, cause) in cases {
            let text = format!("# comment\n{}{broken}", line("1", "The", "DET"));
            let message = format!("{:#}", parse(&text).unwrap_err());
            assert!(message.starts_with("line 3: ") && message.contains(cause), "{message}");
        }
    }

    #[test]
    fn errors_name_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("corpus.conllu");
        let message = || format!("{:#}", read(&path).unwrap_err());
        assert!(message().contains("corpus.conllu: "));
        fs::write(&path, "# nothing\n").unwrap();
        assert!(message().ends_with("corpus.conllu: it holds no sentences"));
        fs::write(&path, "\u{feff}# comment\r\n\r\nnonsense").unwrap();
        assert!(message().contains("corpus.conllu: line 3: "));
    }
}
