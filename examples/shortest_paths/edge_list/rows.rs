//! Splitting text into rows of fields.

use std::io::{Cursor, SeekFrom};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use common::excerpt;
use csv::{Position, Reader, ReaderBuilder, StringRecord, Terminator};

/// What separates fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[repr(u8)]
pub enum Delimiter {
    // In the order of detection: the later ones are the likelier to be part of a field.
    Tab = b'\t',
    Semicolon = b';',
    Comma = b',',
    Whitespace = b' ',
}

/// A line that is not blank, or several if a quoted field spans them.
#[derive(Clone, Debug)]
pub struct Row<'a> {
    pub line: usize,
    pub text: &'a str,
    /// Each is [`clean`], and the empty ones at the end are dropped.
    pub fields: Vec<String>,
    /// Whether the line starts with `#`, `%` or `//`. The fields are then those of the remainder.
    pub is_comment: bool,
}

impl Row<'_> {
    /// Where the row is, for a message.
    pub fn place(&self) -> String {
        format!("line {}: {}", self.line, excerpt(self.text))
    }
}

/// The text trimmed, and with plain spaces for no-break ones, which look the same.
pub fn clean(text: &str) -> String {
    text.trim().replace(['\u{a0}', '\u{202f}'], " ")
}

/// The rows of a text. Lines are counted here, and the `csv` crate splits each row.
pub struct Rows<'a> {
    rest: &'a str,
    line: usize,
    delimiter: Delimiter,
    comments: bool,
    /// Rewound for each row, since a reader is costly to build.
    splitter: Reader<Cursor<String>>,
}

impl<'a> Rows<'a> {
    pub fn new(text: &'a str, delimiter: Delimiter, comments: bool) -> Self {
        let splitter = ReaderBuilder::new()
            .delimiter(delimiter as u8)
            .terminator(Terminator::Any(b'\n'))
            .has_headers(false)
            .flexible(true)
            .from_reader(Cursor::default());
        // Excel's hint, such as `sep=;`, is no row. Its line end stays, to be counted.
        let after_hint = text.strip_prefix("sep=").and_then(|rest| rest.get(1..));
        let rest = after_hint.filter(|rest| rest.starts_with('\n')).unwrap_or(text);
        Self { rest, line: 1, delimiter, comments, splitter }
    }

    fn read_row(&mut self) -> Result<Row<'a>> {
        // Files that were joined end to end have a byte-order mark at each seam.
        let rest = self.rest.trim_start_matches('\u{feff}');
        let mut lines = rest.split_inclusive('\n');
        let mut text = lines.next().unwrap_or_default();
        let comment =
            ["#", "%", "//"].iter().find_map(|marker| text.trim_start().strip_prefix(marker));
        let comment = comment.filter(|_| self.comments);

        let mut fields = self.split(comment.unwrap_or(text))?;
        if fields.is_none() && comment.is_none() {
            // Quotes within a quoted field are doubled, so a line with an odd number closes it.
            for line in lines {
                text = &rest[..text.len() + line.len()];
                if line.matches('"').count() % 2 == 1 {
                    break;
                }
            }
            fields = self.split(text)?;
        }
        let line = self.line;
        self.line += text.matches('\n').count();
        self.rest = &rest[text.len()..];

        let (text, is_comment) = (text.trim(), comment.is_some());
        ensure!(
            fields.is_some() || is_comment,
            "line {line}: {}: a quote is never closed",
            excerpt(text.lines().next().unwrap_or_default())
        );
        Ok(Row { line, text, fields: fields.unwrap_or_default(), is_comment })
    }

    /// The fields of a row, or `None` if it ends inside quotes.
    fn split(&mut self, text: &str) -> Result<Option<Vec<String>>> {
        let Some(tidy) = self.tidied(text) else { return Ok(None) };
        *self.splitter.get_mut() = Cursor::new(tidy);
        self.splitter.seek_raw(SeekFrom::Start(0), Position::new())?;
        let mut record = StringRecord::new();
        self.splitter.read_record(&mut record).with_context(|| format!("line {}", self.line))?;
        let mut fields: Vec<_> = record.iter().map(clean).collect();
        fields.truncate(fields.iter().rposition(|field| !field.is_empty()).map_or(0, |i| i + 1));
        Ok(Some(fields))
    }

    /// The row as strict CSV: no blanks before a field, where they would hide its opening quote,
    /// and no comment at its end. It is `None` if a quote is left open, which `csv` would allow.
    fn tidied(&self, text: &str) -> Option<String> {
        let delimiter = char::from(self.delimiter as u8);
        let mut tidy = String::with_capacity(text.len());
        let (mut field_start, mut in_quotes) = (0, false);
        for (at, character) in text.trim_end().char_indices() {
            let is_blank = character.is_whitespace();
            let separates = match self.delimiter {
                Delimiter::Whitespace => character.is_ascii_whitespace(),
                _ => character == delimiter,
            };
            let field = &tidy[field_start..];
            match character {
                '"' if field.is_empty() || field.starts_with('"') => in_quotes = !in_quotes,
                _ if in_quotes => {}
                '#' if self.comments && self.starts_comment(text, at) => break,
                _ if is_blank && field.is_empty() && (delimiter == ' ' || !separates) => continue,
                _ if separates => {
                    tidy.push(delimiter);
                    field_start = tidy.len();
                    continue;
                }
                _ => {}
            }
            tidy.push(character);
        }
        (!in_quotes).then_some(tidy)
    }

    /// Whether the `#` at `at` is a word of its own. In CSV it may well be part of a name.
    fn starts_comment(&self, text: &str, at: usize) -> bool {
        self.delimiter == Delimiter::Whitespace
            && text[..at].ends_with(char::is_whitespace)
            && text[at + 1..].chars().next().is_none_or(char::is_whitespace)
    }
}

impl<'a> Iterator for Rows<'a> {
    type Item = Result<Row<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.rest.is_empty() {
            match self.read_row() {
                Ok(row) if row.fields.is_empty() => {}
                outcome => return Some(outcome),
            }
        }
        None
    }
}
