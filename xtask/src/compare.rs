//! `compare`: times dioid beside its peers, and writes the tables and the chart of `docs/performance.md`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::python::{environment, install_package};
use crate::{cargo, run_to_end};

/// With `words`, it prints the jobs that they choose, and leaves the page as it is.
pub fn run(root: &Path, words: Vec<OsString>) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "the comparison pins threads to cores, which needs Linux");
    let (scripts, target) = (root.join("benches/compare"), root.join("target"));
    let results = target.join("compare");
    fs::create_dir_all(&results)?;
    let python = environment(&target.join("peers"), &scripts.join("requirements.txt"))?;
    install_package(&python, root)?;
    let script = |name: &str| {
        let mut command = Command::new(&python);
        command.arg("-B").arg(scripts.join(name));
        command
    };

    let mut build = cargo(root, "build");
    run_to_end(build.args(["--release", "--package=case-runner", "--target-dir"]).arg(&target))?;
    for threads in ["1", "2"] {
        println!("== on {threads} thread(s)");
        let mut race = script("race.py");
        race.arg(target.join("release/case-runner")).arg(threads);
        run_to_end(race.arg(results.join(threads).with_extension("json")).args(&words))?;
    }
    if !words.is_empty() {
        return Ok(());
    }
    let mut peak = cargo(root, "bench");
    peak.args(["--quiet", "--package=benches", "--bench=peak"]);
    run_to_end(peak.stdout(File::create(results.join("peak.json"))?))?;
    run_to_end(script("report.py").arg(results).arg(root.join("docs/performance.md")))
}
