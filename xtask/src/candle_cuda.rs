//! `test-candle-cuda`: the tests of `crates/testing/candle-cuda`, which is a workspace of its own.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

/// Runs them on the simulator.
pub fn test(root: &Path) -> Result<()> {
    let target = root.join("target");
    crate::run_to_end(
        crate::cargo(root, "build").args(["--package=cuda-sim", "--target-dir"]).arg(&target),
    )?;
    let libraries = tempfile::tempdir_in(&target)?;
    for name in ["libcuda.so.1", "libcuda.so", "libcublas.so.12"] {
        // The loader gives all the names of one file one state.
        fs::hard_link(target.join("debug/libcuda_sim.so"), libraries.path().join(name))?;
    }
    crate::run_to_end(cargo_test(root)?.env("LD_LIBRARY_PATH", libraries.path()))
}

/// `cargo test` there, with the versions that the main workspace has locked.
pub fn cargo_test(root: &Path) -> Result<Command> {
    let folder = root.join("crates/testing/candle-cuda");
    fs::copy(root.join("Cargo.lock"), folder.join("Cargo.lock"))
        .context("cannot copy Cargo.lock")?;
    let mut command = crate::cargo(&folder, "test");
    // Cargo reads the folder's flags only from inside it, and only if the environment has none.
    command.current_dir(folder).env_remove("RUSTFLAGS");
    Ok(command)
}
