//! `gpu-bundle`: one folder with all that checks and times the library on a machine with a GPU.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;

/// The last is the Python package's extension.
const PROGRAMS: [&str; 5] = ["devices", "candle", "case-runner", "gpu", "_native"];
const MOST_BYTES: u64 = 40_000_000;

pub fn run(root: &Path, folder: Option<PathBuf>) -> Result<ExitCode> {
    let folder = folder.unwrap_or_else(|| root.join("target/gpu-bundle"));
    let mut build = crate::cargo(root, "build");
    build
        .args(["--release", "--all-features", "--package=dioid-python", "--lib"])
        .args(["--package=device-tests", "--package=case-runner", "--package=benches"])
        .args(["--test=devices", "--bin=case-runner", "--bench=gpu"])
        .env("PYO3_BUILD_EXTENSION_MODULE", "1");
    let mut messages = messages_of(&mut build)?;
    messages.extend(messages_of(
        crate::candle_cuda::cargo_test(root)?.args(["--release", "--no-run"]),
    )?);

    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let mut bytes = 0;
    for name in PROGRAMS {
        let mut own = messages.iter().filter(|message| message["target"]["name"] == name);
        let built = own.find_map(|message| {
            message["executable"].as_str().or(message["filenames"][0].as_str())
        });
        let copy = folder.join(name);
        fs::copy(built.with_context(|| format!("cargo built no {name}"))?, &copy)?;
        let stripped = Command::new("strip").arg(&copy).status().context("cannot start strip")?;
        ensure!(stripped.success(), "cannot strip {name}");
        let mut packed =
            GzEncoder::new(File::create(copy.with_extension("gz"))?, Compression::default());
        io::copy(&mut File::open(&copy)?, &mut packed)?;
        bytes += packed.finish()?.metadata()?.len();
        fs::remove_file(&copy)?;
    }
    for (from, to) in [("xtask/src/gpu_bundle.sh", "run.sh"), ("benches/peers/gpu.py", "gpu.py")] {
        bytes += fs::copy(root.join(from), folder.join(to))?;
    }
    let sources = folder.join("python.tar");
    let mut tar = Command::new("tar");
    tar.args(["--create", "--exclude=__pycache__", "--exclude=*.so", "--file"]).arg(&sources);
    crate::run_to_end(
        tar.arg("--directory").arg(root.join("crates/dioid-python")).args(["python", "tests"]),
    )?;
    bytes += sources.metadata()?.len();
    ensure!(bytes < MOST_BYTES, "the bundle has {bytes} bytes; the limit is {MOST_BYTES}");
    println!(
        "wrote {} ({} MB); copy it over, and start its run.sh",
        folder.display(),
        bytes.div_ceil(1_000_000)
    );
    Ok(ExitCode::SUCCESS)
}

/// Runs a build, and gives what Cargo says of each target.
fn messages_of(build: &mut Command) -> Result<Vec<serde_json::Value>> {
    build.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit());
    let output = build.output().context("cannot start cargo")?;
    ensure!(output.status.success(), "the build failed");
    Ok(serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter()
        .collect::<Result<_, _>>()?)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    /// The summary of `run.sh` and whether it succeeds, with scripts in place of the programs.
    fn summary(sanitizer: &str, steps: &[&str]) -> Result<(Vec<String>, bool)> {
        let folder = tempfile::tempdir()?;
        let here = folder.path();
        for name in PROGRAMS {
            let file = File::create(here.join(name).with_extension("gz"))?;
            let mut packed = GzEncoder::new(file, Compression::fast());
            packed.write_all(b"#!/bin/sh\n[ \"$5\" != nothing ] || echo running 0 tests\n")?;
            packed.finish()?;
        }
        for (name, body) in [("compute-sanitizer", sanitizer), ("python3", "exit 1")] {
            fs::write(here.join(name), format!("#!/bin/sh\n{body}\n"))?;
            fs::set_permissions(here.join(name), fs::Permissions::from_mode(0o755))?;
        }
        fs::write(here.join("run.sh"), include_str!("gpu_bundle.sh"))?;
        let output = Command::new("bash")
            .args(["run.sh", "--out", "logs"])
            .args(steps)
            .current_dir(here)
            .env("PATH", format!("{}:{}", here.display(), std::env::var("PATH")?))
            .env("STEP_SECONDS", if sanitizer.contains("sleep") { "0.1" } else { "60" })
            .output()?;
        let summary = fs::read_to_string(here.join("logs/summary.txt")).unwrap_or_default();
        Ok((summary.lines().map(str::to_owned).collect(), output.status.success()))
    }

    #[test]
    fn steps_are_chosen_ordered_limited_and_skipped() -> Result<()> {
        let refuses =
            "echo '========= Error: Device not supported. Please refer to the notes'; exit 1";
        let (lines, succeeds) = summary(refuses, &[])?;
        assert!(succeeds && lines.len() == 10, "{lines:?}");
        assert_eq!([&lines[0], &lines[2]], ["tests: passed", "bench: passed"]);
        assert!(lines[6..].iter().all(|line| line.ends_with("refuses this device")), "{lines:?}");

        for (sanitizer, step, verdict) in [
            ("echo '========= Invalid __global__ read'; exit 1", "memcheck:conv", "FAILED"),
            ("exec sleep 60", "racecheck", "FAILED: stopped after 0.1 s"),
            ("", "tests:nothing", "FAILED: no test matches"),
        ] {
            assert_eq!(summary(sanitizer, &[step])?, (vec![format!("{step}: {verdict}")], false));
        }
        assert_eq!(summary("", &["bench", "sanitise"])?, (Vec::new(), false));
        Ok(())
    }
}
