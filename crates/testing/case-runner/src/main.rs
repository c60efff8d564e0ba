//! Answers conformance cases. `docs/testing.md` describes the files.

mod areas;
mod case;
mod measure;

use std::fs;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use dioid_tensor::TensorFile;

use crate::case::{Case, Failure};

/// Answers each case file in IN_DIR with a file of the same name in OUT_DIR.
#[derive(Parser)]
#[command(name = "run-cases", bin_name = "cargo xtask run-cases")]
struct Options {
    in_dir: PathBuf,
    out_dir: PathBuf,
    /// Where the cases run
    #[arg(long, value_enum, default_value_t = Device::Cpu)]
    device: Device,
    /// Also report each case's `seconds` and `peak_bytes`
    #[arg(long)]
    time: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Device {
    Cpu,
    Cuda,
    CudaSim,
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    #[cfg(all(feature = "cuda", unix))]
    if options.device == Device::CudaSim && !cuda_sim::is_simulated() {
        let mut again = std::process::Command::new(std::env::current_exe()?);
        again.args(std::env::args_os().skip(1)).stderr(std::process::Stdio::inherit());
        let status =
            cuda_sim::Rig::FULL.output(&mut again).context("cannot start the simulator")?.status;
        return Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    }
    let entries = fs::read_dir(&options.in_dir)
        .with_context(|| format!("cannot list {}", options.in_dir.display()))?;
    let mut names = entries.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    names.retain(|name| {
        Path::new(name).extension().is_some_and(|extension| extension == "safetensors")
    });
    names.sort();
    fs::create_dir_all(&options.out_dir)
        .with_context(|| format!("cannot create {}", options.out_dir.display()))?;

    let mut status = ExitCode::SUCCESS;
    for name in names {
        let answer =
            panic::catch_unwind(AssertUnwindSafe(|| answer(&options.in_dir.join(&name), &options)));
        // A fault is the library's, whatever it answered, and must not stop the other cases.
        #[cfg(all(feature = "cuda", unix))]
        let answer = match cuda_sim::is_simulated().then(cuda_sim::take_fault).flatten() {
            Some(fault) => Err(Box::new(fault) as _),
            None => answer,
        };
        let note = |key, message| TensorFile::new(&()).map(|file| file.with_metadata(key, message));
        let file = match answer {
            Ok(Ok(file)) => Ok(file),
            Ok(Err(Failure::Error(message))) => note("error", message),
            Ok(Err(Failure::Unsupported(message))) => note("unsupported", message),
            Err(payload) => note("panic", panic_message(&*payload)),
        };
        if let Err(error) = file.and_then(|file| file.save(options.out_dir.join(&name))) {
            eprintln!("{error}");
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}

fn answer(path: &Path, options: &Options) -> Result<TensorFile, Failure> {
    let device = match options.device {
        Device::Cpu => dioid_tensor::Device::CPU,
        _ => dioid_tensor::Device::cuda(0)
            .map_err(|error| Failure::Unsupported(error.to_string()))?,
    };
    let case = Case::read(path, &device)?;
    let run = || {
        let answer = case.answer(areas::forward(&case)?)?;
        device.synchronize()?;
        Ok::<_, Failure>(answer)
    };
    let mut file = TensorFile::new(&run()?)?;
    if options.time {
        file = file.with_metadata("seconds", measure::seconds(run)?.to_string());
        file = file.with_metadata("peak_bytes", measure::peak_bytes(run)?.to_string());
    }
    Ok(file)
}

fn panic_message(payload: &(dyn std::any::Any + Send)) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or(payload.downcast_ref::<&str>().copied())
        .unwrap_or("a panic without a message")
        .to_owned()
}
