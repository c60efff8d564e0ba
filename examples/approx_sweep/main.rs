//! What a truncated multiplier does to a digit classifier, width by width.
//!
//! ```sh
//! cargo run --release --example approx_sweep
//! cargo run --release --example approx_sweep -- --mnist FOLDER --frac-bits 2,4,8
//! ```
//!
//! Start reading at [`network`], which is where dioid is used.

mod digits;
mod idx;
mod network;
mod report;

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};
use dioid::approx::Multiplier;
use dioid::{Device, Key, Tree};

use crate::network::Network;
use crate::report::Cell;

/// Trains a small classifier with exact products, tests it with each truncated multiplier of a grid, and
/// fine-tunes it for the one that does worst.
#[derive(Debug, Parser)]
#[command(name = "approx_sweep")]
struct Arguments {
    /// A folder with MNIST's four IDX files, which may be gzipped. Without it, digits are generated
    #[arg(long, value_name = "FOLDER")]
    mnist: Option<PathBuf>,

    /// The significands' widths, with the leading one. Each is tried with every truncation
    #[arg(long, value_delimiter = ',', default_value = "1,2,3,4,6,8", value_parser = value_parser!(u32).range(1..=24))]
    frac_bits: Vec<u32>,

    /// Training steps with exact products
    #[arg(long, default_value_t = 1500)]
    steps: u32,

    /// Further steps with the worst multiplier
    #[arg(long, default_value_t = 500)]
    tuning_steps: u32,

    /// Sets the first weights and the order of training
    #[arg(long, default_value_t = 0)]
    seed: u64,

    /// The CSV file to write
    #[arg(long, value_name = "FILE", default_value = "approx_sweep.csv")]
    table: PathBuf,

    /// The SVG file to write
    #[arg(long, value_name = "FILE", default_value = "approx_sweep.svg")]
    heat_map: PathBuf,

    /// Where to compute: cpu, or with the `cuda` feature cuda or cuda:N
    #[arg(long, default_value = "cpu")]
    device: Device,
}

fn main() -> ExitCode {
    common::main(run)
}

fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let Arguments { mnist, frac_bits, steps, tuning_steps, seed, table, heat_map, device } =
        arguments;
    let files = mnist.as_deref().map(idx::find).transpose()?;
    common::check_destination("--table", table, files.iter().flatten())?;
    common::check_destination("--heat-map", heat_map, files.iter().flatten())?;
    ensure!(table != heat_map, "--table and --heat-map name the same file");
    let [train, test] = match &files {
        Some(files) => idx::read_sets(files)?,
        None => [digits::generate(&Key::new(1), 6000)?, digits::generate(&Key::new(2), 2000)?],
    };
    let (train, test) = (train.to_device(device)?, test.to_device(device)?);

    let keys = Key::new(*seed).to_device(device)?.split(3)?;
    let network = Network::new(&keys.index(0)?, &train)?;
    let network = network.train(&train, *steps, &keys.index(1)?)?;
    let exact = network.accuracy(&test)?;

    let settings: BTreeSet<_> =
        frac_bits.iter().flat_map(|&f| (0..=2 * f - 2).map(move |t| (f, t))).collect();
    let bar = common::progress_bar("sweeping", settings.len());
    let cells = bar.wrap_iter(settings.into_iter()).map(|(frac_bits, trunc_bits)| {
        let multiplier = Multiplier::truncated(frac_bits, trunc_bits)?;
        let accuracy = network.with_multiplier(&multiplier).accuracy(&test)?;
        Ok(Cell { frac_bits, trunc_bits, accuracy, tuned: None })
    });
    let mut cells = cells.collect::<Result<Vec<_>>>()?;
    bar.finish_and_clear();

    let worst = cells.iter_mut().min_by(|a, b| a.accuracy.total_cmp(&b.accuracy));
    let worst = worst.context("--frac-bits names no width")?;
    let multiplier = Multiplier::truncated(worst.frac_bits, worst.trunc_bits)?;
    let tuned =
        network.with_multiplier(&multiplier).train(&train, *tuning_steps, &keys.index(2)?)?;
    let (before, after) = (worst.accuracy, tuned.accuracy(&test)?);
    worst.tuned = Some(after);

    for (path, text) in [(table, report::csv(&cells)), (heat_map, report::heat_map(&cells, exact))]
    {
        fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    writeln!(out, "Exact products: {exact:.1}% of {} test digits right\n", test.labels.len())?;
    writeln!(out, "{}", report::grid(&cells))?;
    writeln!(out, "Fine-tuning with {multiplier}: {before:.1}% -> {after:.1}%")?;
    writeln!(out, "Wrote {} and {}", table.display(), heat_map.display())?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a sweep of so many digits prints, its table and its heat map.
    fn sweep(count: usize, options: &str) -> Result<[String; 3]> {
        let folder = tempfile::tempdir()?;
        idx::tests::write_sets(folder.path(), &digits::generate(&Key::new(0), count)?)?;
        let [table, picture] = ["t.csv", "h.svg"].map(|name| folder.path().join(name));
        let paths = [("--mnist", folder.path()), ("--table", &table), ("--heat-map", &picture)];
        let paths = paths.iter().flat_map(|(option, path)| [*option, path.to_str().unwrap()]);
        let report = common::output(run, &Vec::from_iter(options.split(' ').chain(paths)))?;
        Ok([report, fs::read_to_string(table)?, fs::read_to_string(picture)?])
    }

    #[test]
    fn a_sweep_of_idx_files_writes_every_setting() -> Result<()> {
        let [report, table, picture] = sweep(40, "--frac-bits 3,1,3 --steps 2 --tuning-steps 1")?;
        assert!(report.contains("of 40 test digits"));
        let settings: Vec<_> = table.lines().skip(1).map(|line| &line[..3]).collect();
        assert_eq!(settings, ["1,0", "3,0", "3,1", "3,2", "3,3", "3,4"]);
        assert_eq!(table.lines().skip(1).filter(|line| !line.ends_with(',')).count(), 1);
        assert_eq!(picture.matches("<rect class").count(), 6);
        Ok(())
    }

    #[cfg(all(feature = "simulator", target_os = "linux"))]
    #[test]
    fn a_device_gives_the_same_table() {
        cuda_sim::Rig::FULL.test(|| {
            let options =
                |device| format!("--frac-bits 1 --steps 0 --tuning-steps 1 --device {device}");
            let [host, device] = ["cpu", "cuda"].map(|device| sweep(3, &options(device)).unwrap());
            assert_eq!(host[1], device[1]);
        });
    }
}
