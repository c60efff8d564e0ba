//! FASTA files.

use anyhow::{Result, bail, ensure};

#[derive(Debug, PartialEq)]
pub struct Record {
    /// The header's first word.
    pub name: String,
    /// In upper case.
    pub letters: Vec<u8>,
}

/// The records of a text. Spaces, position numbers and the gaps of an earlier alignment are dropped.
pub fn parse(text: &str) -> Result<Vec<Record>> {
    let mut records: Vec<Record> = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        // Files that were joined keep their byte-order marks.
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() || line.starts_with([';', '#']) {
            continue;
        }
        if let Some(header) = line.strip_prefix('>') {
            let unnamed = || format!("record{}", records.len() + 1);
            let name = header.split_whitespace().next().map_or_else(unnamed, str::to_owned);
            records.push(Record { name, letters: Vec::new() });
            continue;
        }
        let Some(record) = records.last_mut() else {
            let is_fastq = line.starts_with('@');
            ensure!(!is_fastq, "line {number}: it looks like FASTQ; convert it to FASTA");
            bail!("line {number}: a sequence needs a header before it, such as \">name\"");
        };
        for letter in line.chars() {
            match letter {
                'A'..='Z' | 'a'..='z' | '*' => {
                    record.letters.push(letter.to_ascii_uppercase() as u8)
                }
                '0'..='9' | '-' | '.' => {}
                _ if letter.is_whitespace() => {}
                '>' => bail!("line {number}: a header must start a line"),
                _ => bail!("line {number}: {letter:?} is not a letter of a sequence"),
            }
        }
    }
    ensure!(!records.is_empty(), "it holds no sequence");
    Ok(records)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layout_makes_no_difference() {
        let record =
            |name: &str, letters: &str| Record { name: name.into(), letters: letters.into() };
        let texts = [
            ">a\nACGT*\n>record2\nGG\n",
            "; note\n\n> a first one\nac\n\n\tgT* \n\u{feff}>\nGG",
            ">a\n  1 AC-G\u{a0}T* 5\n>record2\n..G-G\n\n",
        ];
        for text in texts {
            assert_eq!(parse(text).unwrap(), [record("a", "ACGT*"), record("record2", "GG")]);
        }
    }

    #[cfg(feature = "fuzz")]
    #[test]
    fn no_damage_makes_the_reader_panic() {
        testkit::fuzz(&["; note\n>a first\nACGT*\n 1 ac-g\n>b\r\nGG\r\n"], |bytes| {
            common::decode(bytes).and_then(|text| parse(&text)).is_ok()
        });
    }

    #[test]
    fn faults_are_named() {
        let texts = [
            ("\n; only a note\n", "no sequence"),
            ("\nACGT\n", "line 2: a sequence needs a header"),
            ("@read\nACGT\n+\nIIII\n", "FASTQ"),
            (">a\nACGT>b\nAC\n", "line 2: a header must start"),
            (">a\nAC\nAСGT\n", "line 3: 'С'"),
        ];
        for (text, cause) in texts {
            common::assert_fails(parse(text), cause);
        }
    }
}
