//! Reading the column of weights. One decimal mark holds for the whole file.

use anyhow::{Result, bail};
use bigdecimal::BigDecimal;
use common::excerpt;

use super::rows::Delimiter;
use crate::decimal::{self, Mark};
use crate::graph::Edge;

/// Whether the text is a number, or stands for a missing edge.
pub fn is_weight(text: &str) -> bool {
    decimal::is_number(text) || is_infinite(text)
}

pub fn is_infinite(text: &str) -> bool {
    let text = text.strip_prefix('+').unwrap_or(text);
    ["inf", "infinity", "∞"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Reads each weight with the given mark, or else with the one that the weights show.
pub fn parse(
    edges: &[Edge<String>],
    mark: Option<Mark>,
    delimiter: Delimiter,
) -> Result<Vec<Edge<BigDecimal>>> {
    let (mark, reason) = match mark {
        Some(mark) => (mark, "--decimal".to_owned()),
        None => detect_mark(edges, delimiter)?,
    };
    let parsed = |edge: &Edge<String>| match decimal::parse(&edge.weight, mark) {
        Some(weight) => Ok(edge.with_weight(weight)),
        None => bail!(
            "line {}: {} has another decimal mark than {reason}; use one throughout",
            edge.line,
            excerpt(&edge.weight)
        ),
    };
    edges.iter().map(parsed).collect()
}

/// The file's mark, and what shows it.
fn detect_mark(edges: &[Edge<String>], delimiter: Delimiter) -> Result<(Mark, String)> {
    let mut doubt = None;
    for Edge { weight, line, .. } in edges {
        let witness = || format!("{} on line {line}", excerpt(weight));
        match [Mark::Point, Mark::Comma].map(|mark| decimal::parse(weight, mark)) {
            [Some(_), None] => return Ok((Mark::Point, witness())),
            [None, Some(_)] => return Ok((Mark::Comma, witness())),
            // Semicolons come from places where a point groups thousands. Elsewhere it is decimal.
            [Some(point), Some(comma)]
                if point != comma
                    && (weight.contains(',') || delimiter == Delimiter::Semicolon) =>
            {
                doubt.get_or_insert((weight, line, decimal::show(&point), decimal::show(&comma)));
            }
            _ => {}
        }
    }
    if let Some((weight, line, point, comma)) = doubt {
        bail!(
            "line {line}: {} is ambiguous; pass --decimal point for {point}, or --decimal comma \
             for {comma}",
            excerpt(weight)
        );
    }
    Ok((Mark::Point, "the other weights".to_owned()))
}
