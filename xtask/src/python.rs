//! Python environments, and `test-python`, which installs the package into one and runs its tests.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::run_to_end;

/// The variable that gives the tests the path of the simulated CUDA driver.
const SIMULATOR: &str = "CUDA_SIM_LIBRARY";

/// The Python of the environment in `folder`, which is made if need be, with the `requirements` installed.
pub fn environment(folder: &Path, requirements: &Path) -> Result<PathBuf> {
    let python = folder.join(if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" });
    if !python.exists() {
        let system = if cfg!(windows) { "python" } else { "python3" };
        run_to_end(Command::new(system).args(["-m", "venv"]).arg(folder))?;
    }
    run_to_end(pip_install(&python).arg("--requirement").arg(requirements))?;
    Ok(python)
}

/// Builds the package of the checkout at `root`, and installs it for `python`.
pub fn install_package(python: &Path, root: &Path) -> Result<()> {
    run_to_end(pip_install(python).args(["--force-reinstall", "--no-deps"]).arg(root))
}

fn pip_install(python: &Path) -> Command {
    let mut command = Command::new(python);
    command.args([
        "-m",
        "pip",
        "install",
        "--quiet",
        "--disable-pip-version-check",
        "--no-compile",
    ]);
    command
}

/// The `arguments` go to pytest.
pub fn test(root: &Path, arguments: Vec<OsString>) -> Result<()> {
    let package = root.join("crates/dioid-python");
    let python = environment(&root.join("target/python"), &package.join("requirements.txt"))?;
    install_package(&python, root)?;
    let mut pytest = Command::new(&python);
    if cfg!(target_os = "linux") && std::env::var_os(SIMULATOR).is_none() {
        run_to_end(
            crate::cargo(root, "build").args(["--package=cuda-sim", "--target-dir=target"]),
        )?;
        pytest.env(SIMULATOR, root.join("target/debug/libcuda_sim.so"));
    }
    run_to_end(pytest.args(["-m", "pytest"]).args(arguments).current_dir(root))
}
