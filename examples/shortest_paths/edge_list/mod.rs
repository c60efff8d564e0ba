//! Reading a weighted edge list. What is ambiguous is an error that names the option to settle it.

mod layout;
mod rows;
#[cfg(test)]
mod tests;
mod weights;

use anyhow::{Context, Result, bail, ensure};
use common::excerpt;
use indexmap::IndexSet;

pub use self::layout::Options;
use self::layout::{Columns, Layout};
pub use self::rows::clean;
use self::rows::{Delimiter, Row, Rows};
use crate::graph::{Edge, Graph, MAX_NODES};

/// The graph in a text, and notes on how it was read. An error names the line at fault.
pub fn parse(text: &str, options: &Options) -> Result<(Graph, Vec<String>)> {
    // Its line of sizes would pass for an edge.
    ensure!(!text.starts_with("%%MatrixMarket"), "it is a Matrix Market file, not an edge list");
    let layout = Layout::detect(text, options)?;
    let (mut list, mut notes) = (EdgeList::default(), Vec::new());
    for row in Rows::new(text, layout.delimiter, !options.no_comments) {
        let row = row?;
        if layout.has_header && row.fields == layout.first.fields {
            continue;
        }
        check_header(&row, &layout, options)?;
        if row.is_comment {
            check_comment(&row, &layout)?;
        } else if row.line < layout.first.line {
            notes.push(format!("Skipped above the header: {}", row.place()));
        } else {
            list.push(&row, &layout).with_context(|| row.place())?;
        }
    }
    ensure!(!list.names.is_empty(), "it holds no edges");
    if !layout.has_header && !options.no_header {
        list.check_first_edge(&layout)?;
    }

    let edges = weights::parse(&list.edges, options.decimal, layout.delimiter)?;
    let graph = Graph::new(Vec::from_iter(list.names), &edges)?;
    if layout.columns.weight.is_none() {
        notes.push("There is no column of weights, so each edge weighs 1.".into());
    }
    notes.extend(graph.rounded_to().map(|step| {
        format!("The weights have too many digits to add exactly, and were rounded to {step}.")
    }));
    Ok((graph, notes))
}

/// Without weights, a header such as `u v` may be an edge, if an edge stands above it or `row` names
/// one of its nodes.
fn check_header(
    row: &Row<'_>,
    Layout { first, has_header, .. }: &Layout<'_>,
    options: &Options,
) -> Result<()> {
    let is_guess =
        *has_header && !first.is_comment && !options.header && options.columns.is_empty();
    let is_pair = !row.is_comment && row.fields.len() == 2 && first.fields.len() == 2;
    let is_akin =
        row.line < first.line || row.fields.iter().any(|name| first.fields.contains(name));
    ensure!(
        !(is_guess && is_pair && is_akin),
        "{}: it could be a header or an edge; pass --header or --no-header",
        first.place()
    );
    Ok(())
}

/// `#rust,#go,1` may be a comment, or an edge between two tags.
fn check_comment(row: &Row<'_>, layout: &Layout<'_>) -> Result<()> {
    let is_set_off = row.text.trim_start_matches(['#', '%', '/']).starts_with(char::is_whitespace);
    let mut as_edge = row.clone();
    // In `#,b,1` the marker would be the whole name.
    if let Some(first) = as_edge.fields.first_mut().filter(|first| first.is_empty()) {
        first.push('#');
    }
    ensure!(
        is_set_off || edge_fields(&as_edge, layout).is_err(),
        "{}: it could be a comment or an edge; put a space after the marker for a comment, or \
         quote the name or pass --no-comments for an edge",
        row.place()
    );
    Ok(())
}

/// The source, target and weight in a row.
fn edge_fields<'r>(row: &'r Row<'_>, layout: &Layout<'_>) -> Result<[&'r str; 3]> {
    let (found, expected) = (row.fields.len(), layout.first.fields.len());
    // Between spaces, nothing shows which field is the missing one.
    if found > expected || (found < expected && layout.delimiter == Delimiter::Whitespace) {
        let advice = match (layout.has_header, expected) {
            (false, 2) if found > 2 => "; is the first a title, or does it lack a weight?",
            _ if found > expected => "; quote a field that holds the delimiter",
            _ => "",
        };
        bail!("line {} has {expected} fields, but this has {found}{advice}", layout.first.line);
    }
    let field = |column: usize, role: &str| {
        let text = row.fields.get(column).filter(|text| !text.is_empty());
        let text = text.with_context(|| format!("the {role} is missing"))?;
        ensure!(!text.contains('\n'), "the {role} spans lines; is a quote left open?");
        Ok(text.as_str())
    };
    let Columns { source, target, weight } = layout.columns;
    let (source, target) = (field(source, "source")?, field(target, "target")?);
    let weight = weight.map_or(Ok("1"), |column| field(column, "weight"))?;
    ensure!(weights::is_weight(weight), "the weight {} is not a number", excerpt(weight));
    Ok([source, target, weight])
}

/// The edges so far. Nodes are numbered as they first appear, and weights are still text.
#[derive(Default)]
struct EdgeList {
    names: IndexSet<String>,
    edges: Vec<Edge<String>>,
}

impl EdgeList {
    fn push(&mut self, row: &Row<'_>, layout: &Layout<'_>) -> Result<()> {
        let [source, target, weight] = edge_fields(row, layout)?;
        let (from, to) = (self.node(source)?, self.node(target)?);
        if !weights::is_infinite(weight) {
            self.edges.push(Edge { from, to, weight: weight.to_owned(), line: row.line });
        }
        Ok(())
    }

    fn node(&mut self, name: &str) -> Result<usize> {
        let (number, _) = self.names.insert_full(name.to_owned());
        ensure!(
            number < MAX_NODES,
            "the graph has more than {MAX_NODES} nodes, which is the limit: memory grows with the \
             square of their number"
        );
        Ok(number)
    }

    /// A header such as `parent,child` or `0,1,2` reads as an edge, but one that meets no other.
    fn check_first_edge(&self, layout: &Layout<'_>) -> Result<()> {
        let Layout { first, columns, .. } = layout;
        let could_be_header = columns.weight.is_none() || first.fields == ["0", "1", "2"];
        if let [edge, others @ ..] = &self.edges[..]
            && could_be_header
            && !others.is_empty()
        {
            // The first edge's nodes have the lowest numbers.
            ensure!(
                others.iter().any(|other| other.from.min(other.to) <= edge.to),
                "{}: it could be a header or an edge; pass --header or --no-header",
                first.place()
            );
        }
        Ok(())
    }
}
