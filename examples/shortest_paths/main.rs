//! Distances and routes between all pairs of a graph's nodes, by min-plus products.
//!
//! ```sh
//! cargo run --release --example shortest_paths
//! cargo run --release --example shortest_paths -- roads.csv --undirected --from Brine --to Dunlin
//! cargo run --release --example shortest_paths -- roads.csv --output distances.csv
//! ```
//!
//! Start reading at [`paths`], which is where dioid is used.

mod decimal;
mod edge_list;
mod graph;
mod paths;
mod report;

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Parser;
use common::excerpt;
use dioid::Device;

use crate::graph::Graph;
use crate::paths::Paths;
use crate::report::Report;

const BUILT_IN: &[u8] = include_bytes!("ferries.csv");

/// Finds the shortest paths between all pairs of nodes. With no file it uses a small built-in graph.
#[derive(Debug, Parser)]
#[command(name = "shortest_paths")]
struct Arguments {
    /// An edge list with a source, a target and a weight on each line, as CSV or between spaces
    file: Option<PathBuf>,

    /// Let every edge be taken in both directions
    #[arg(long)]
    undirected: bool,

    /// Show the routes that start at this node
    #[arg(long, value_name = "NAME", allow_negative_numbers = true)]
    from: Option<String>,

    /// Show the routes that end at this node
    #[arg(long, value_name = "NAME", allow_negative_numbers = true)]
    to: Option<String>,

    /// Write the whole table of distances to this CSV file
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Where to compute: cpu, or with the `cuda` feature cuda or cuda:N
    #[arg(long, default_value = "cpu")]
    device: Device,

    #[command(flatten)]
    options: edge_list::Options,
}

fn main() -> ExitCode {
    common::main(run)
}

fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    // All input is checked before solving, which may be long.
    if let Some(path) = &arguments.output {
        common::check_destination("--output", path, &arguments.file)?;
    }
    let source = match &arguments.file {
        Some(path) => path.display().to_string(),
        None => "the built-in graph".into(),
    };
    let (mut graph, notes) = read(arguments).with_context(|| source.clone())?;
    let edges = graph.edges.len();
    if arguments.undirected {
        graph.add_reverse_edges().with_context(|| source.clone())?;
    }
    let from = arguments.from.as_deref().map(|name| find(&graph, "--from", name)).transpose()?;
    let to = arguments.to.as_deref().map(|name| find(&graph, "--to", name)).transpose()?;

    let paths = Paths::new(&graph, &arguments.device).with_context(|| source.clone())?;
    let report = Report { graph: &graph, paths: &paths };
    // Nothing is printed before this, so that a closed pipe cannot cost the table.
    if let Some(path) = &arguments.output {
        let written = File::create(path).and_then(|file| report.csv(&mut BufWriter::new(file)));
        written.with_context(|| format!("--output {}", path.display()))?;
    }

    let kind = if arguments.undirected { "two-way edge" } else { "one-way edge" };
    writeln!(out, "Read {source}: {}, {}", count(graph.names.len(), "node"), count(edges, kind))?;
    notes.iter().try_for_each(|note| writeln!(out, "{note}"))?;
    if let Some(path) = &arguments.output {
        writeln!(out, "Wrote the table of distances to {}", path.display())?;
    }
    if from.or(to).is_some() {
        report.routes(from, to, out)?;
    } else if arguments.output.is_none() {
        report.overview(out)?;
    }
    Ok(())
}

fn read(arguments: &Arguments) -> Result<(Graph, Vec<String>)> {
    let bytes = arguments.file.as_ref().map(fs::read).transpose()?;
    edge_list::parse(&common::decode(bytes.as_deref().unwrap_or(BUILT_IN))?, &arguments.options)
}

/// The node that `option` names. If there is none, the error offers the likeliest few.
fn find(graph: &Graph, option: &str, name: &str) -> Result<usize> {
    let name = common::composed(&edge_list::clean(name));
    if let Some(node) = graph.names.iter().position(|known| *known == name) {
        return Ok(node);
    }
    let (mut known, part) = (graph.names.iter().collect::<Vec<_>>(), name.to_lowercase());
    known.sort_by_cached_key(|known| !known.to_lowercase().contains(&part));
    let offered: Vec<_> = known.iter().take(5).map(|known| excerpt(known)).collect();
    bail!("{option}: no node is named {name:?}; the names include {}", offered.join(", "))
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn output_for(edges: impl AsRef<[u8]>, arguments: &[&str]) -> Result<String> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("edges.csv");
        fs::write(&path, edges)?;
        common::output(run, &[&[path.to_str().unwrap()], arguments].concat())
    }

    #[test]
    fn it_runs_with_no_arguments() {
        let text = common::output(run, &[]).unwrap();
        assert!(
            text.contains("\nEel Rock           -      -          -       -         0\n"),
            "{text}"
        );
        assert!(text.contains("\n3.3  Alder Bay -> Brine -> Cape Wren\n"), "{text}");
    }

    #[test]
    fn routes_are_chosen_by_their_ends() {
        let cases: [(&[&str], _); 5] = [
            (&["--from", "A"], "0.1  A -> B\n0.3  A -> B -> C\n"),
            (&["--to", "B"], "0.1  A -> B\nB is unreachable from C\n"),
            (&["--from", "C", "--to", "A"], "A is unreachable from C\n"),
            (&["--from", "C", "--to", "A", "--undirected"], "0.3  C -> B -> A\n"),
            (&["--from", "B", "--to", "B"], "0  B\n"),
        ];
        for (arguments, routes) in cases {
            let text = output_for("A B 5\nA B 0.1\nA B 7\nB B 1\nB C 0.2", arguments).unwrap();
            assert_eq!(text.split_once("\n\n").unwrap().1, routes);
        }
    }

    #[test]
    fn a_cycle_that_is_negative_only_in_floats_is_accepted() {
        let edges = "\u{feff}A,B,0.3\r\nB,C,-0.1\r\nC,A,-0.2\r\n";
        let utf16: Vec<_> = edges.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert!(output_for(utf16, &[]).unwrap().contains("\n-0.3  B -> C -> A\n"));
    }

    #[test]
    fn a_large_graph_is_summarised() {
        let chain: String = (0..19).map(|node| format!("{node} {} 3\n", node + 1)).collect();
        let text = output_for(chain, &[]).unwrap();
        for part in ["190 with a route, 190 unreachable", "57, from 0 to 19", "--output"] {
            assert!(text.contains(part), "{text}");
        }
    }

    #[test]
    fn names_stay_text_in_the_table() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("table.csv");
        output_for(r#"=1+1,"a, ""b""",-2.5"#, &["--output", path.to_str().unwrap()]).unwrap();
        let expected =
            [r#"from,"'=1+1","a, ""b""""#, r#""'=1+1",0,-2.5"#, r#""a, ""b""",unreachable,0"#];
        assert_eq!(fs::read_to_string(path).unwrap().lines().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn failures_name_their_cause() {
        let cases: [(_, &[&str], _); 5] = [
            ("A,B,1\nB,C,x", &[], "edges.csv: line 2: \"B,C,x\""),
            ("A,B,1\nB,B,-1", &[], "edges.csv: \"B\" lies on a negative cycle"),
            ("A,B,-1", &["--undirected"], "line 1: with --undirected"),
            (
                "A,Bay,1",
                &["--to", "bay"],
                "--to: no node is named \"bay\"; the names include \"Bay\"",
            ),
            ("A,B,1", &["--output", "."], "it is a folder"),
        ];
        for (edges, arguments, cause) in cases {
            common::assert_fails(output_for(edges, arguments), cause);
        }
    }

    #[cfg(all(feature = "simulator", target_os = "linux"))]
    #[test]
    fn a_device_gives_the_same_routes_and_names_a_cycle() {
        cuda_sim::Rig::FULL.test(|| {
            let report = |device| common::output(run, &["--device", device]).unwrap();
            assert_eq!(report("cuda"), report("cpu"));
            let outcome = output_for("A,B,1\nB,B,-1", &["--device", "cuda"]);
            common::assert_fails(outcome, "\"B\" lies on a negative cycle");
        });
    }
}
