//! Working out a file's delimiter, header and columns from its first rows.

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;

use super::rows::{Delimiter, Row, Rows};
use super::weights;
use crate::decimal::{Mark, is_number};

/// Headings of the three columns, in lower case. The first of each outranks the others.
const SOURCE: &[&str] = &["source", "from", "src", "origin", "start", "tail", "u", "node1"];
const TARGET: &[&str] =
    &["target", "to", "dst", "dest", "destination", "end", "head", "v", "node2"];
const WEIGHT: &[&str] = &[
    "weight", "cost", "distance", "dist", "length", "time", "duration", "price", "value", "w",
    "km", "miles", "minutes",
];

/// How many rows, such as titles, may stand above the header.
const MAX_TITLES: usize = 10;

/// How to read a file that is ambiguous.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Reading the file (detected by default)")]
pub struct Options {
    /// The columns to use, by heading or by number from 1; with no weight, each edge weighs 1
    #[arg(long, value_name = "SOURCE,TARGET[,WEIGHT]", value_delimiter = ',')]
    pub columns: Vec<String>,

    /// The first row is a header
    #[arg(long)]
    pub header: bool,

    /// The first row is an edge
    #[arg(long, conflicts_with = "header")]
    pub no_header: bool,

    /// What separates the fields
    #[arg(long)]
    pub delimiter: Option<Delimiter>,

    /// The weights' decimal mark
    #[arg(long, value_name = "MARK")]
    pub decimal: Option<Mark>,

    /// Lines that start with #, % or // are edges too
    #[arg(long)]
    pub no_comments: bool,
}

/// Where a file keeps its edges.
#[derive(Debug)]
pub struct Layout<'a> {
    pub delimiter: Delimiter,
    /// The header or, where there is none, the first edge. No row has more fields.
    pub first: Row<'a>,
    pub has_header: bool,
    pub columns: Columns,
}

/// The indices of the fields that matter.
#[derive(Clone, Copy, Debug)]
pub struct Columns {
    pub source: usize,
    pub target: usize,
    pub weight: Option<usize>,
}

impl<'a> Layout<'a> {
    pub fn detect(text: &'a str, options: &Options) -> Result<Self> {
        let delimiters = match &options.delimiter {
            Some(delimiter) => std::slice::from_ref(delimiter),
            None => Delimiter::value_variants(),
        };
        let rows = |delimiter| Rows::new(text, delimiter, !options.no_comments);
        let header = delimiters.iter().find_map(|&d| Some((d, find_header(rows(d), options)?)));
        if let Some((delimiter, first)) = header.filter(|_| !options.no_header) {
            let columns = Columns::new(&first, options, true).with_context(|| first.place())?;
            return Ok(Self { delimiter, first, has_header: true, columns });
        }

        let first_row = |delimiter| {
            let row = rows(delimiter).find(|row| !row.as_ref().is_ok_and(|row| row.is_comment));
            Ok((delimiter, row.context("it holds no edges")??))
        };
        let (delimiter, first) = choose_delimiter(delimiters.iter().map(|&d| first_row(d)))?;
        let columns = Columns::new(&first, options, false).with_context(|| first.place())?;
        let weight = columns.weight.and_then(|column| first.fields.get(column));
        if let Some(weight) = weight.filter(|_| !options.header && !options.no_header) {
            ensure!(
                weights::is_weight(weight),
                "{}: {weight:?} is no weight, and the line is no known header; if it is a header, \
                 pass --header to use the first three columns, or name them with --columns",
                first.place()
            );
        }
        Ok(Self { delimiter, first, has_header: options.header, columns })
    }
}

/// The row with the expected headings, if no edge comes before it. It may be written as a comment.
fn find_header<'a>(rows: Rows<'a>, options: &Options) -> Option<Row<'a>> {
    let is_header = |row: &Row<'_>| match &options.columns[..] {
        [] => [SOURCE, TARGET].iter().all(|names| !headed(row, names).is_empty()),
        named => named.iter().any(|name| !is_number(name) && find(row, name).is_some()),
    };
    let (mut in_comment, mut titles) = (None, 0);
    for row in rows.map_while(Result::ok) {
        let is_edge = is_edge(&row) && options.columns.is_empty();
        if row.is_comment {
            in_comment = Some(row).filter(is_header).or(in_comment);
        } else if is_header(&row) && !is_edge {
            return Some(row);
        } else if let Some(header) = in_comment.take() {
            // Prose, such as "roads from town to town", seldom has just a word for each column.
            return (header.fields.len() == row.fields.len()).then_some(header);
        } else if is_edge || titles == MAX_TITLES {
            break;
        } else {
            titles += 1;
        }
    }
    None
}

fn is_edge(row: &Row<'_>) -> bool {
    row.fields.get(2).is_some_and(|field| weights::is_weight(field))
}

/// Picks among the readings of the first row, which come in the order of [`Delimiter`].
fn choose_delimiter<'a>(
    readings: impl Iterator<Item = Result<(Delimiter, Row<'a>)>>,
) -> Result<(Delimiter, Row<'a>)> {
    let (mut split, mut failure) = (Vec::new(), None);
    for reading in readings {
        match reading {
            Ok(reading) if reading.1.fields.len() >= 2 => split.push(reading),
            Ok((_, row)) => {
                let advice = "expected two names and a weight, with commas, semicolons, tabs or \
                              spaces between them";
                failure = Some(anyhow!("{}: {advice}", row.place()));
            }
            Err(error) => failure = Some(error),
        }
    }
    if let (Some(error), []) = (failure, &split[..]) {
        return Err(error);
    }
    let best = split.iter().position(|(_, row)| is_edge(row)).unwrap_or(0);
    let ((rival, _), (delimiter, row)) = (&split[0], &split[best]);
    // In `Gate 1,Gate 2` the comma may separate. In `A B 1,5` it belongs to the weight.
    let is_in_a_name = row.fields[..2].iter().any(|name| name.contains(char::from(*rival as u8)));
    ensure!(
        best == 0 || *delimiter != Delimiter::Whitespace || !is_in_a_name,
        "{}: it can be split in two ways; choose one with --delimiter",
        row.place()
    );
    Ok(split.swap_remove(best))
}

impl Columns {
    fn new(first: &Row<'_>, options: &Options, has_headings: bool) -> Result<Self> {
        let width = first.fields.len();
        if !options.columns.is_empty() {
            return Self::chosen(first, &options.columns);
        }
        if !has_headings {
            ensure!(
                options.header || !first.fields.iter().skip(3).any(|text| is_number(text)),
                "more than one field could be the weight; choose with --columns, such as 1,2,3"
            );
            return Ok(Self { source: 0, target: 1, weight: (width > 2).then_some(2) });
        }
        let only = |names: &[&str]| match headed(first, names)[..] {
            [column] => Ok(column),
            _ => bail!(
                "it is unclear which column is the {}; name them with --columns \
                 SOURCE,TARGET,WEIGHT, or give the first two for weights of 1",
                names[0]
            ),
        };
        let weight = (width > 2).then(|| only(WEIGHT)).transpose()?;
        Ok(Self { source: only(SOURCE)?, target: only(TARGET)?, weight })
    }

    fn chosen(first: &Row<'_>, names: &[String]) -> Result<Self> {
        let column = |name: &String| {
            let numbered = name.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
            let column = numbered.filter(|&at| at < first.fields.len());
            column.or_else(|| find(first, name)).with_context(|| format!("no column {name:?}"))
        };
        let (source, target, weight) = match names.iter().map(column).collect::<Result<Vec<_>>>()?[..]
        {
            [source, target] => (source, target, None),
            [source, target, weight] => (source, target, Some(weight)),
            _ => bail!("--columns takes two or three columns, not {}", names.len()),
        };
        ensure!(
            source != target && weight != Some(source) && weight != Some(target),
            "--columns names a column twice"
        );
        Ok(Self { source, target, weight })
    }
}

fn find(row: &Row<'_>, heading: &str) -> Option<usize> {
    let heading = heading.trim().to_lowercase();
    row.fields.iter().position(|field| field.to_lowercase() == heading)
}

/// The columns that bear the first of the names or, if none does, any of them.
fn headed(row: &Row<'_>, names: &[&str]) -> Vec<usize> {
    let matching = |names: &[&str]| -> Vec<usize> {
        let bears_one = |&at: &usize| names.contains(&stem(&row.fields[at]).as_str());
        (0..row.fields.len()).filter(bears_one).collect()
    };
    Some(matching(&names[..1])).filter(|best| !best.is_empty()).unwrap_or_else(|| matching(names))
}

/// A heading without its case, unit and filler: `FromNodeId` is `from`, and `Cost (€)` is `cost`.
fn stem(heading: &str) -> String {
    let before_unit = heading.split(['(', '[']).next().unwrap_or_default();
    let letters = before_unit.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let mut stem = letters.strip_prefix("edge").unwrap_or(&letters);
    for filler in ["id", "name", "node", "vertex", "city", "km", "miles", "minutes"] {
        stem = stem.strip_suffix(filler).filter(|rest| !rest.is_empty()).unwrap_or(stem);
    }
    stem.to_owned()
}
