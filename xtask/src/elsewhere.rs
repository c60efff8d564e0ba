//! `test-aarch64` and `test-valgrind`: the tests, under a program that interprets them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::{cargo, run_to_end};

const TARGET: &str = "aarch64-unknown-linux-gnu";

/// All that the published crates do on a CPU, and the examples' tests of damaged files.
const FEATURES: &str = "--features=dioid/f16,dioid/npy,dioid/ndarray-0_17,\
    align/fuzz,approx_sweep/fuzz,shortest_paths/fuzz,tagger/fuzz";

/// The packages that need the host's own tools or libraries.
const HOST_ONLY: [&str; 5] = ["benches", "case-runner", "cuda-sim", "device-tests", "xtask"];

/// Runs the CPU tests with NEON. `arguments` go to `cargo test`.
pub fn aarch64(root: &Path, arguments: Vec<OsString>) -> Result<()> {
    let (linker, emulator) = ("aarch64-linux-gnu-gcc", "qemu-aarch64");
    require(&[linker, emulator], "gcc-aarch64-linux-gnu and qemu-user")?;
    let mut command = match toolchain(root)? {
        None => cargo(root, "test"),
        Some(programs) => {
            let mut command = Command::new(programs.join("cargo"));
            command
                .arg("test")
                .current_dir(root)
                .env("RUSTC", programs.join("rustc"))
                .env_remove("RUSTUP_TOOLCHAIN");
            command
        }
    };
    command
        .args(["--target", TARGET, "--no-fail-fast", "--tests", FEATURES, "--target-dir"])
        .arg(root.join("target/aarch64"));
    command.arg("--workspace").args(HOST_ONLY.map(|name| format!("--exclude={name}")));
    command.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", linker);
    command.env(
        "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER",
        format!("{emulator} -cpu cortex-a72 -L /usr/aarch64-linux-gnu"),
    );
    run_to_end(command.args(arguments))
}

/// `None` if the usual toolchain has the target. Otherwise the programs of conda-forge's oldest one that
/// the project supports.
fn toolchain(root: &Path) -> Result<Option<PathBuf>> {
    let usual =
        Command::new("rustc").args(["--print=target-libdir", "--target", TARGET]).output()?;
    if Path::new(String::from_utf8_lossy(&usual.stdout).trim()).is_dir() {
        return Ok(None);
    }
    let prefix = root.join("target/aarch64-rust");
    if !prefix.join("lib/rustlib").join(TARGET).is_dir() {
        require(&["micromamba"], &format!("it, or run `rustup target add {TARGET}`"))?;
        let packages = ["rust", &format!("rust-std-{TARGET}")]
            .map(|name| format!("{name}={}", env!("CARGO_PKG_RUST_VERSION")));
        run_to_end(
            Command::new("micromamba")
                .args(["create", "--yes", "--quiet", "-c", "conda-forge", "-p"])
                .arg(&prefix)
                .args(packages),
        )?;
    }
    Ok(Some(prefix.join("bin")))
}

/// Runs the tests that reach the CPU backend's `unsafe` code, or with `arguments` the tests that they choose.
pub fn valgrind(root: &Path, arguments: Vec<OsString>) -> Result<()> {
    const CHOSEN: [&str; 6] = [
        "--package=dioid-cpu",
        "--package=catalogue",
        "--test=suite",
        "--",
        "--skip=threads::",
        "--skip=on_mixed_devices",
    ];
    require(&["valgrind"], "it")?;
    let runner = r#"target.'cfg(all())'.runner = ["valgrind", "--quiet", "--error-exitcode=1", "--fair-sched=yes"]"#;
    let mut command = cargo(root, "test");
    command.args(["--all-features", "--config", runner]);
    run_to_end(if arguments.is_empty() {
        command.args(CHOSEN)
    } else {
        command.arg("--workspace").args(arguments)
    })
}

fn require(programs: &[&str], what: &str) -> Result<()> {
    for program in programs {
        ensure!(
            Command::new(program).arg("--version").output().is_ok(),
            "{program} is missing: install {what}"
        );
    }
    Ok(())
}
