//! `gpu-bundle`: one folder with all that checks and times the library on a machine with a GPU.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;

const PROGRAMS: [&str; 3] = ["devices", "case-runner", "gpu"];
const MOST_BYTES: u64 = 50_000_000;

pub fn run(root: &Path, folder: Option<PathBuf>) -> Result<ExitCode> {
    let folder = folder.unwrap_or_else(|| root.join("target/gpu-bundle"));
    let output = crate::cargo(root, "build")
        .args(["--release", "--message-format=json-render-diagnostics", "--all-features"])
        .args(["--package=device-tests", "--package=case-runner", "--package=benches"])
        .args(["--test=devices", "--bin=case-runner", "--bench=gpu"])
        .stderr(Stdio::inherit())
        .output()
        .context("cannot start cargo")?;
    ensure!(output.status.success(), "the build failed");

    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    let messages = messages.collect::<Result<Vec<serde_json::Value>, _>>()?;
    let mut bytes = 0;
    for name in PROGRAMS {
        let mut own = messages.iter().filter(|message| message["target"]["name"] == name);
        let built = own.find_map(|message| message["executable"].as_str());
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
    ensure!(bytes < MOST_BYTES, "the bundle has {bytes} bytes; the limit is {MOST_BYTES}");
    println!(
        "wrote {} ({} MB); copy it over, and start its run.sh",
        folder.display(),
        bytes.div_ceil(1_000_000)
    );
    Ok(ExitCode::SUCCESS)
}
