//! The project's automation. It depends on no dioid crate, so it starts quickly.

mod build_kernels;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

const USAGE: &str = "\
Usage: cargo xtask <COMMAND>

Commands:
  build-kernels [--check] [NAME...]
      Compile kernels/*.cu, or just kernels/NAME.cu, to the committed PTX.
      With --check, write nothing and fail on stale, missing or orphaned PTX
  run-cases IN_DIR OUT_DIR [--device DEVICE] [--time]
      Answer each case file in IN_DIR, with an optimised build";

fn main() -> Result<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    match arguments.next().as_deref().and_then(|command| command.to_str()) {
        Some("build-kernels") => build_kernels::run(&repository(), arguments),
        Some("run-cases") => run_cases(arguments),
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

fn repository() -> PathBuf {
    // Cargo sets this when it runs us, which stays right if the checkout has moved since the build.
    let here = std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    let mut root = PathBuf::from(here);
    root.pop();
    root
}

fn run_cases(arguments: impl Iterator<Item = OsString>) -> Result<ExitCode> {
    let status = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()))
        .args(["run", "--quiet", "--release", "--package", "case-runner", "--manifest-path"])
        .arg(repository().join("Cargo.toml"))
        .arg("--")
        .args(arguments)
        .status()
        .context("cannot start cargo")?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
