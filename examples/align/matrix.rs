//! Substitution matrices, and NCBI's format for them.

use anyhow::{Context, Result, bail, ensure};
use common::excerpt;

use crate::fasta::Record;
use crate::scoring::score;

#[derive(Debug, PartialEq)]
pub struct Matrix {
    /// In upper case.
    pub letters: Vec<u8>,
    /// A row for each letter of `a`, with a score for each letter of `b`.
    pub scores: Vec<f32>,
}

impl Matrix {
    /// The matrix of every letter that a sequence may hold, which only asks whether two are equal.
    pub fn uniform(equal: f32, mismatch: f32) -> Self {
        let letters = Vec::from_iter((b'A'..=b'Z').chain([b'*']));
        let row = |a| letters.iter().map(move |b| if a == b { equal } else { mismatch });
        Self { scores: letters.iter().flat_map(row).collect(), letters }
    }

    /// After any comments, a line has the letters. Each later line has one of them, and then its scores.
    pub fn parse(text: &str) -> Result<Self> {
        let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default()).zip(1..);
        let mut lines = lines.filter(|(line, _)| !line.trim().is_empty());
        let (header, number) = lines.next().context("it holds no matrix")?;
        let letters = header.split_whitespace().map(letter).collect::<Result<Vec<_>>>();
        let letters =
            letters.with_context(|| format!("line {number}, which should name the columns"))?;
        if let Some(at) = (1..letters.len()).find(|&at| letters[..at].contains(&letters[at])) {
            bail!("line {number}: two columns have the letter {}", char::from(letters[at]));
        }
        let mut rows = vec![Vec::new(); letters.len()];
        for (line, number) in lines {
            read_row(line, &letters, &mut rows).with_context(|| format!("line {number}"))?;
        }
        if let Some(at) = rows.iter().position(Vec::is_empty) {
            bail!("the letter {} has a column, but no row", char::from(letters[at]));
        }
        Ok(Self { letters, scores: rows.concat() })
    }

    /// The place of each of a record's letters among the matrix's.
    pub fn symbols(&self, record: &Record) -> Result<Vec<u8>> {
        let symbol = |(&letter, place): (&u8, usize)| match self
            .letters
            .iter()
            .position(|&own| own == letter)
        {
            Some(symbol) => Ok(symbol as u8),
            None => bail!(
                "letter {place} of {} is {}, which the matrix lacks",
                excerpt(&record.name),
                char::from(letter)
            ),
        };
        record.letters.iter().zip(1..).map(symbol).collect()
    }
}

fn letter(word: &str) -> Result<u8> {
    match *word.as_bytes() {
        [letter] if letter.is_ascii_alphabetic() || letter.is_ascii_punctuation() => {
            Ok(letter.to_ascii_uppercase())
        }
        _ => bail!(
            "{} is not one letter; letters and scores are set apart by spaces or tabs",
            excerpt(word)
        ),
    }
}

fn read_row(line: &str, letters: &[u8], rows: &mut [Vec<f32>]) -> Result<()> {
    let mut words = line.split_whitespace();
    let own = letter(words.next().unwrap_or_default())?;
    let (name, place) = (char::from(own), letters.iter().position(|&letter| letter == own));
    let row =
        &mut rows[place.with_context(|| format!("the letter {name} has a row, but no column"))?];
    ensure!(row.is_empty(), "the letter {name} has a second row");
    for word in words {
        row.push(
            score(&word.replace('−', "-"))
                .with_context(|| format!("the score {}", excerpt(word)))?,
        );
    }
    ensure!(
        row.len() == letters.len(),
        "there are {} scores, but {} columns",
        row.len(),
        letters.len()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layout_makes_no_difference() {
        let texts = [
            "#  note\n   A  *\nA  4 -1\n* -2  0.5\n",
            "\r\n\ta\t*\r\n\r\n*\t−2\t+.5 # last\r\na 4.0 -1",
        ];
        for text in texts {
            assert_eq!(
                Matrix::parse(text).unwrap(),
                Matrix { letters: b"A*".into(), scores: vec![4.0, -1.0, -2.0, 0.5] }
            );
        }
    }

    #[cfg(feature = "fuzz")]
    #[test]
    fn no_damage_makes_the_reader_panic() {
        testkit::fuzz(&["# note\n  A  C\nA 4 -1\nC -1 9\n"], |bytes| {
            common::decode(bytes).and_then(|text| Matrix::parse(&text)).is_ok()
        });
    }

    #[test]
    fn faults_are_named() {
        let texts = [
            ("# only a note\n", "no matrix"),
            ("BLOSUM62\nA\nA 1\n", "line 1, which should name the columns"),
            ("A a\nA 1 1\n", "two columns have the letter A"),
            ("A C\nA 1 0\n", "C has a column, but no row"),
            ("A\nA 1\nC 1\n", "line 3: the letter C has a row, but no column"),
            ("A\nA 1\nA 1\n", "second row"),
            ("A C\nA 1\nC 0 1\n", "line 2: there are 1 scores, but 2 columns"),
            ("A\nA 1,5\n", "the score \"1,5\""),
        ];
        for (text, cause) in texts {
            common::assert_fails(Matrix::parse(text), cause);
        }
    }
}
