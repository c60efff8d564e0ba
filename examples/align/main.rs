//! Aligns two sequences, and draws how likely each pair of letters is to face each other.
//!
//! ```sh
//! cargo run --release --example align
//! cargo run --release --example align -- genes.fasta -a first -b third --gap -4 --output genes.png
//! cargo run --release --example align -- proteins.fasta --local --matrix BLOSUM62 --gap-open -11 --gap-extend -1
//! ```
//!
//! Start reading at [`aligned`], which is where dioid is used.

mod aligned;
mod fasta;
mod heat_map;
mod matrix;
mod posterior;
mod report;
mod scoring;

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use common::excerpt;

use crate::aligned::Aligned;
use crate::fasta::Record;
use crate::scoring::Scoring;

const BUILT_IN: &str = include_str!("pair.fasta");

/// Prints the best alignment of two sequences, and draws the posterior as a heat map. With no
/// file it uses a built-in pair.
#[derive(Debug, Parser)]
#[command(name = "align")]
struct Arguments {
    /// FASTA files, whose records are taken in order
    files: Vec<PathBuf>,

    /// The record to use as the first sequence [default: the first that is not chosen]
    #[arg(short, value_name = "NAME")]
    a: Option<String>,

    /// The record to use as the second sequence [default: the next that is not chosen]
    #[arg(short, value_name = "NAME")]
    b: Option<String>,

    /// The PNG file to write
    #[arg(long, value_name = "FILE", default_value = "posterior.png")]
    output: PathBuf,

    #[command(flatten)]
    scoring: Scoring,
}

fn main() -> ExitCode {
    common::main(run)
}

fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let Arguments { files, a, b, output, scoring } = arguments;
    common::check_destination("--output", output, files.iter().chain(&scoring.matrix))?;
    let mut records = if files.is_empty() { fasta::parse(BUILT_IN)? } else { Vec::new() };
    for path in files {
        let read = || fasta::parse(&common::decode(&fs::read(path)?)?);
        records.extend(read().with_context(|| path.display().to_string())?);
    }
    let pair = choose(&records, [("-a", a), ("-b", b)])?;
    let aligned = Aligned::new(pair, scoring)?;

    // Nothing is printed before this, so that a closed pipe cannot cost the picture.
    let picture = heat_map::png(&aligned.posterior)?;
    fs::write(output, picture).with_context(|| format!("cannot write {}", output.display()))?;

    if records.len() > 2 && (a.is_none() || b.is_none()) {
        writeln!(out, "There are {} records; -a and -b choose among them", records.len())?;
    }
    report::write(pair, &aligned, out)?;
    let path = output.display();
    Ok(writeln!(out, "Wrote {path}: a runs down, b runs across, and likely pairs are bright")?)
}

/// The records that the options name, and for those that name none the first others.
fn choose<'a>(
    records: &'a [Record],
    options: [(&str, &Option<String>); 2],
) -> Result<[&'a Record; 2]> {
    let first = excerpt(&records[0].name);
    let [a, b] = options.map(|(option, name)| {
        let Some(name) = name.as_deref().map(common::composed) else { return Ok(None) };
        match (0..records.len()).filter(|&at| records[at].name == name).collect::<Vec<_>>()[..] {
            [at] => Ok(Some(at)),
            [] => bail!("{option} {name:?}: no record has that name; the first is {first}"),
            ref all => bail!("{option} {name:?}: {} records have that name", all.len()),
        }
    });
    let named = [a?, b?];
    let mut others = (0..records.len()).filter(|&at| !named.contains(&Some(at)));
    let [Some(a), Some(b)] = named.map(|at| at.or_else(|| others.next())) else {
        bail!("there is only one record, {first}, but an alignment needs two");
    };
    for Record { name, letters } in [&records[a], &records[b]] {
        ensure!(!letters.is_empty(), "the record {} has no letters", excerpt(name));
    }
    Ok([&records[a], &records[b]])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The report for a file of this text, or for the built-in pair. It checks that a picture is written.
    fn run_on(text: Option<&str>, options: &[&str]) -> Result<String> {
        let folder = tempfile::tempdir()?;
        let [input, output] = ["in.fasta", "out.png"].map(|name| folder.path().join(name));
        fs::write(&input, text.unwrap_or_default())?;
        let mut arguments = [&["--output", output.to_str().unwrap()], options].concat();
        arguments.extend(text.and(input.to_str()));
        let report = common::output(run, &arguments)?;
        assert!(fs::read(output)?.starts_with(b"\x89PNG"));
        Ok(report)
    }

    #[test]
    fn the_built_in_pair_prints_what_the_manual_shows() -> Result<()> {
        let (report, manual) = (run_on(None, &[])?, include_str!("../../docs/align.md"));
        assert!(manual.contains(report.split("Wrote").next().unwrap()), "{report}");
        Ok(())
    }

    #[test]
    fn a_gap_in_a_repeat_is_uncertain() -> Result<()> {
        let options = ["-b", "z", "--mismatch", "-20", "--gap", "-9"];
        let report = run_on(Some(">x\nCAAG\n>y\nT\n>z\nCAG\n"), &options)?;
        assert!(report.contains("3 records"), "{report}");
        assert!(report.contains("Best score -3: 3 equal, 0 different, 1 facing"), "{report}");
        assert!(report.contains("a CAAG 4\n  | ||\nb C-AG 3\np *55*\n"), "{report}");
        Ok(())
    }

    #[test]
    fn an_affine_gap_stays_in_one_piece() -> Result<()> {
        let text = Some(">x\nGATTCCAG\n>y\nGACAG\n");
        let report = run_on(text, &["--gap-open", "-6", "--gap-extend", "-0.5"])?;
        assert!(report.contains("Best score 3: 5 equal, 0 different, 3 facing"), "{report}");
        assert!(report.contains("a GATTCCAG 8\n  ||   |||\nb GA---CAG 5\n"), "{report}");
        Ok(())
    }

    #[test]
    fn a_local_alignment_has_a_matrix_s_scores_and_its_own_places() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let matrix = folder.path().join("matrix");
        fs::write(&matrix, "# made up\n  A  C  W\nA  4  1 -9\nC -2  9 -9\nW -9 -9 -1\n")?;
        let options = ["--local", "--matrix", matrix.to_str().unwrap()];
        let report = run_on(Some(">x\nWWWCACW\n>y\nWCCCWW\n"), &options)?;
        assert!(report.contains("Best score 19: 2 equal, 1 different"), "{report}");
        assert!(report.contains("a CAC 6\n  | |\nb CCC 4\n"), "{report}");
        assert!(run_on(Some(">x\nW\n>y\nW\n"), &options)?.contains("Best score 0: 0 equal"));
        common::assert_fails(run_on(Some(">x\nAC\n>y\nAG\n"), &options), "letter 2 of \"y\" is G");
        Ok(())
    }

    #[test]
    fn a_band_lifts_the_limit_and_changes_nothing_that_is_likely() -> Result<()> {
        let long = format!(">x\n{0}T\n>y\n{0}\n", "ACGTTGCAGATC".repeat(500));
        for options in [&[][..], &["--gap-open", "-5"], &["--local"]] {
            let report = run_on(Some(&long), &[options, &["--band", "3"]].concat())?;
            assert!(report.contains("6000 equal, 0 different"), "{report}");
            let [whole, banded] =
                [&[][..], &["--band", "20"]].map(|band| run_on(None, &[options, band].concat()));
            assert_eq!(whole?.split("Wrote").next(), banded?.split("Wrote").next());
        }
        Ok(())
    }

    #[test]
    fn faults_are_named() {
        let long = format!(">x\n{0}\n>y\n{0}\n", "A".repeat(5000));
        let cases: [(&str, &[&str], _); 7] = [
            (">x\nA\n", &[], "only one record"),
            (">x\nA\n>y\n", &[], "\"y\" has no letters"),
            (">x\nA\n>y\nA\n", &["-a", "z"], "-a \"z\": no record"),
            (">x\nA\n>x\nA\n", &["-b", "x"], "2 records have"),
            (">x\nAAAA\n>y\nA\n", &["--band", "2"], "need at least 3"),
            (">x\nA\n>y\nA\n", &["--gap", "nan"], "from -10000 to 10000"),
            (&long, &[], "limit"),
        ];
        for (text, options, cause) in cases {
            common::assert_fails(run_on(Some(text), options), cause);
        }
    }
}
