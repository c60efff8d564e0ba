//! Where pip puts NVIDIA's libraries, which is on no loader's path.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

/// The folders that may hold Python's packages: those of the active environment, and then those of the
/// interpreters on the `PATH`, each of which starts only if the search gets that far.
pub fn package_folders() -> impl Iterator<Item = PathBuf> {
    let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os);
    let folders = active.flat_map(|prefix| site_packages(prefix.as_ref()));
    // A relative entry would load whatever lies in the working directory.
    folders
        .chain(["python3", "python"].into_iter().flat_map(sys_path))
        .filter(|path| path.is_absolute())
}

fn site_packages(prefix: &Path) -> Vec<PathBuf> {
    if cfg!(windows) {
        return vec![prefix.join("Lib").join("site-packages")];
    }
    let versions = fs::read_dir(prefix.join("lib")).into_iter().flatten().flatten();
    let versions =
        versions.filter(|entry| entry.file_name().to_string_lossy().starts_with("python"));
    versions.map(|entry| entry.path().join("site-packages")).collect()
}

fn sys_path(interpreter: &str) -> Vec<PathBuf> {
    let output = Command::new(interpreter)
        .args(["-c", "import sys; print(*sys.path, sep=chr(10))"])
        .env("PYTHONIOENCODING", "utf-8")
        .stdin(Stdio::null())
        .output();
    let lines = output.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&lines).lines().map(PathBuf::from).collect()
}

/// The places of cuBLAS in a folder of packages. From CUDA 13 on, NVIDIA's wheels share one folder,
/// and on Windows PyTorch brings a copy of its own.
pub fn cublas_folders(major: i32) -> Vec<String> {
    if cfg!(windows) {
        vec![
            format!(r"nvidia\cu{major}\bin\x86_64"),
            r"nvidia\cublas\bin".into(),
            r"torch\lib".into(),
        ]
    } else {
        vec![format!("nvidia/cu{major}/lib"), "nvidia/cublas/lib".into()]
    }
}
