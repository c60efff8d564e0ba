//! Showing distances and routes, to people and to spreadsheets.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use crate::graph::Graph;
use crate::paths::Paths;

/// A graph with more nodes gets a summary instead of a table.
const MAX_TABLE_NODES: usize = 12;

const UNREACHABLE: &str = "unreachable";

/// A graph and its shortest paths.
pub struct Report<'a> {
    pub graph: &'a Graph,
    pub paths: &'a Paths,
}

impl Report<'_> {
    /// Every distance and route of a small graph, or a summary of a large one.
    pub fn overview(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.graph.names.len() > MAX_TABLE_NODES {
            return self.summary(out);
        }
        self.table(out)?;
        let routes = self.pairs(None, None).filter(|&(a, b)| self.paths.distance(a, b).is_some());
        self.list(routes, out)
    }

    /// The routes that start at `from` and end at `to`. Either may be left open.
    pub fn routes(
        &self,
        from: Option<usize>,
        to: Option<usize>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        match from.zip(to) {
            Some(pair) => self.list([pair].into_iter(), out),
            None => self.list(self.pairs(from, to), out),
        }
    }

    /// The table of distances, with a row for each source and a column for each target.
    pub fn csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let names: Vec<_> = self.graph.names.iter().map(|name| spreadsheet_text(name)).collect();
        writeln!(out, "from,{}", names.join(","))?;
        for (from, name) in names.iter().enumerate() {
            write!(out, "{name}")?;
            for to in 0..names.len() {
                write!(out, ",{}", self.distance(from, to).as_deref().unwrap_or(UNREACHABLE))?;
            }
            writeln!(out)?;
        }
        out.flush()
    }

    fn table(&self, out: &mut dyn Write) -> io::Result<()> {
        let nodes = 0..self.graph.names.len();
        let cell = |from, to| self.distance(from, to).unwrap_or_else(|| "-".into());
        let mut rows = vec![(String::new(), nodes.clone().map(|to| self.name(to)).collect())];
        for from in nodes.clone() {
            let cells: Vec<_> = nodes.clone().map(|to| cell(from, to)).collect();
            rows.push((self.name(from), cells));
        }
        let label_width = widest(rows.iter().map(|(label, _)| label));
        let widths: Vec<_> = nodes.map(|to| widest(rows.iter().map(|row| &row.1[to]))).collect();

        writeln!(out, "\nDistances from each row to each column; - is {UNREACHABLE}\n")?;
        for (label, cells) in &rows {
            write!(out, "{label}{}", padding(label, label_width))?;
            for (cell, &width) in cells.iter().zip(&widths) {
                write!(out, "  {}{cell}", padding(cell, width))?;
            }
            writeln!(out)?;
        }
        Ok(())
    }

    fn summary(&self, out: &mut dyn Write) -> io::Result<()> {
        let n = self.graph.names.len();
        let reachable = || {
            self.pairs(None, None).filter_map(|(a, b)| Some((self.paths.distance(a, b)?, (a, b))))
        };
        let (pairs, routes) = (n * (n - 1), reachable().count());
        writeln!(out, "\nOrdered pairs: {routes} with a route, {} {UNREACHABLE}", pairs - routes)?;
        if let Some((distance, (from, to))) = reachable().max() {
            let (distance, from, to) = (self.graph.value(distance), self.name(from), self.name(to));
            writeln!(out, "Greatest distance: {distance}, from {from} to {to}")?;
        }
        writeln!(
            out,
            "Use --from NAME and --to NAME for routes, or --output FILE.csv for the table."
        )
    }

    fn list(
        &self,
        pairs: impl Iterator<Item = (usize, usize)>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let rows: Vec<_> = pairs.map(|(from, to)| (self.distance(from, to), from, to)).collect();
        let width = widest(rows.iter().filter_map(|(distance, ..)| distance.as_ref()));
        writeln!(out)?;
        for (distance, from, to) in rows {
            if let Some(distance) = distance {
                let stops: Vec<_> = self.paths.route(from, to).map(|n| self.name(n)).collect();
                writeln!(out, "{}{distance}  {}", padding(&distance, width), stops.join(" -> "))?;
            } else {
                writeln!(out, "{} is {UNREACHABLE} from {}", self.name(to), self.name(from))?;
            }
        }
        Ok(())
    }

    /// The ordered pairs of different nodes, with whichever ends are given.
    fn pairs(
        &self,
        from: Option<usize>,
        to: Option<usize>,
    ) -> impl Iterator<Item = (usize, usize)> {
        let nodes = |end: Option<usize>| end.map_or(0..self.graph.names.len(), |at| at..at + 1);
        nodes(from).flat_map(move |a| nodes(to).map(move |b| (a, b))).filter(|(a, b)| a != b)
    }

    fn distance(&self, from: usize, to: usize) -> Option<String> {
        self.paths.distance(from, to).map(|distance| self.graph.value(distance))
    }

    /// A node's name, quoted if it would upset a terminal or read as two stops.
    fn name(&self, node: usize) -> String {
        let name = &self.graph.names[node];
        if name.contains(char::is_control) || name.contains("->") {
            format!("{name:?}")
        } else {
            name.clone()
        }
    }
}

fn widest<'a>(texts: impl Iterator<Item = &'a String>) -> usize {
    texts.map(|text| text.width()).max().unwrap_or(0)
}

/// The spaces that fill out `text`. Unlike `{:width$}`, it counts a terminal's columns.
fn padding(text: &str, width: usize) -> String {
    " ".repeat(width - text.width())
}

/// A quoted CSV field. Quotes alone do not keep a spreadsheet from running a formula, so a name
/// that starts like one gets an apostrophe. So does one that starts with an apostrophe, which keeps
/// names distinct.
fn spreadsheet_text(name: &str) -> String {
    let guard = if name.starts_with(['=', '+', '-', '@', '\'']) { "'" } else { "" };
    format!("\"{guard}{}\"", name.replace('"', "\"\""))
}
