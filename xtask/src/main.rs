//! The project's automation. It depends on no dioid crate, so it starts quickly.

mod api;
mod build_kernels;
mod candle_cuda;
mod check_packages;
mod compare;
mod elsewhere;
mod gpu_bundle;
mod published;
mod python;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

const USAGE: &str = "\
Usage: cargo xtask <COMMAND>

Commands:
  run-cases IN_DIR OUT_DIR [--device DEVICE] [--time]
      Answer each case file in IN_DIR, with an optimised build
  compare [WORD...]
      Time dioid beside its peers and write docs/performance.md, or print the jobs that hold a word
  build-kernels [--check] [NAME...]
      Compile kernels/*.cu to PTX, or with --check fail if the PTX is stale
  gpu-bundle [FOLDER]
      Build the device tests, the case runner and the benchmark for a machine without Rust
  public-api [--check]
      List the public API in api/, or with --check fail if it differs or a function has no example
  check-packages
      Lint each crate alone with each feature, package all, and run an outside project
  test-python [ARGUMENT...]
      Install the Python package into target/python and run its tests; arguments go to pytest
  test-candle-cuda
      Run dioid-candle on candle's CUDA backend, on the simulator
  test-aarch64 [ARGUMENT...]
      Run the tests for aarch64 under qemu-user; arguments go to cargo test
  test-valgrind [ARGUMENT...]
      Run the tests that reach unsafe code under valgrind, or those that the arguments choose";

fn main() -> Result<ExitCode> {
    // Cargo sets this when it runs us, which stays right if the checkout has moved since the build.
    let here = std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    let root = Path::new(&here).parent().context("xtask is not in a workspace")?;
    let mut arguments = std::env::args_os().skip(1);
    match arguments.next().as_deref().and_then(|command| command.to_str()) {
        Some("run-cases") => run_cases(root, arguments.collect()),
        Some("compare") => compare::run(root, arguments.collect()).map(|()| ExitCode::SUCCESS),
        Some("build-kernels") => build_kernels::run(root, arguments),
        Some("gpu-bundle") => gpu_bundle::run(root, arguments.next().map(PathBuf::from)),
        Some("public-api") => api::run(root, arguments.any(|word| word == "--check")),
        Some("check-packages") => check_packages::run(root).map(|()| ExitCode::SUCCESS),
        Some("test-python") => python::test(root, arguments.collect()).map(|()| ExitCode::SUCCESS),
        Some("test-candle-cuda") => candle_cuda::test(root).map(|()| ExitCode::SUCCESS),
        Some("test-aarch64") => {
            elsewhere::aarch64(root, arguments.collect()).map(|()| ExitCode::SUCCESS)
        }
        Some("test-valgrind") => {
            elsewhere::valgrind(root, arguments.collect()).map(|()| ExitCode::SUCCESS)
        }
        Some("help" | "--help" | "-h") => {
            println!("{USAGE}");
            Ok(ExitCode::SUCCESS)
        }
        _ => {
            eprintln!("{USAGE}");
            Ok(ExitCode::from(2))
        }
    }
}

fn cargo(root: &Path, verb: &str) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    command.args([verb, "--manifest-path"]).arg(root.join("Cargo.toml"));
    command
}

fn run_to_end(command: &mut Command) -> Result<()> {
    let status =
        command.status().with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}

fn run_cases(root: &Path, arguments: Vec<OsString>) -> Result<ExitCode> {
    let names_cuda =
        |word: &str| ["cuda", "cuda-sim"].contains(&word.trim_start_matches("--device="));
    let needs_cuda = arguments.iter().filter_map(|word| word.to_str()).any(names_cuda);
    let status = cargo(root, "run")
        .args(["--quiet", "--release", "--package", "case-runner"])
        .args(needs_cuda.then_some("--features=cuda"))
        .arg("--")
        .args(arguments)
        .status()
        .context("cannot start cargo")?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
