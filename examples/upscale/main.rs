//! Learns to enlarge a picture from the picture itself, with transposed convolutions.
//!
//! ```sh
//! cargo run --release --example upscale
//! cargo run --release --example upscale -- photo.png --output large.png --steps 3000
//! ```
//!
//! Start reading at [`network`] and [`training`], which is where dioid is used.

mod drawing;
mod network;
mod picture;
mod training;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use dioid::{Device, Tensor};

use crate::network::{bands, bilinear};
use crate::training::Dataset;

/// Trains a small network to undo the halving of a picture, and then doubles the picture with it. With
/// no file it draws a picture of its own.
#[derive(Debug, Parser)]
#[command(name = "upscale")]
struct Arguments {
    /// A PNG file
    file: Option<PathBuf>,

    /// The PNG file to write: the bilinear enlargement on the left, and the learned one on the right
    #[arg(long, value_name = "FILE", default_value = "upscaled.png")]
    output: PathBuf,

    /// The number of training steps
    #[arg(long, default_value_t = 1000)]
    steps: u32,

    /// Sets the first weights and the order of training
    #[arg(long, default_value_t = 0)]
    seed: u64,

    /// Where to compute: cpu, or with the `cuda` feature cuda or cuda:N
    #[arg(long, default_value = "cpu")]
    device: Device,
}

fn main() -> ExitCode {
    common::main(run)
}

fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let Arguments { file, output, steps, seed, device } = arguments;
    common::check_destination("--output", output, file)?;
    let (name, picture) = match file {
        Some(path) => {
            let name = path.display().to_string();
            (name.clone(), picture::read(path).context(name)?)
        }
        None => ("the built-in picture".to_owned(), drawing::shapes()?),
    };
    let ([_, height, width], picture) = (picture.dims()?, picture.to_device(device)?);

    let dataset = Dataset::new(&picture)?;
    let network = dataset.train(*steps, *seed)?;
    let (plain, learned) = (dataset.psnr(bilinear)?, dataset.psnr(|band| network.enlarge(band))?);

    let bar = common::progress_bar("enlarging", height);
    let surrounded = network::with_margin(&picture)?;
    let pairs = bands(&surrounded).map(|band| {
        let (rows, band) = band?;
        bar.inc(rows.len() as u64);
        Ok(Tensor::concat(&[bilinear(&band)?, network.enlarge(&band)?], -1)?
            .to_device(&Device::CPU)?)
    });
    picture::write(output, [2 * height, 4 * width], pairs)
        .with_context(|| format!("cannot write {}", output.display()))?;
    bar.finish_and_clear();

    writeln!(out, "Trained on {name}, {width} x {height}, for {steps} steps")?;
    writeln!(out, "PSNR on held-out pixels: bilinear {plain:.2} dB, learned {learned:.2} dB")?;
    writeln!(out, "Wrote {}: bilinear on the left, learned on the right", output.display())?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_odd_picture_is_doubled_twice_side_by_side() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let [small, large] = ["small.png", "large.png"].map(|name| folder.path().join(name));
        let picture = drawing::shapes()?.slice(1, 100..117)?.slice(2, 100..123)?;
        picture::write(&small, [17, 23], [Ok(picture)])?;
        let [from, to] = [&small, &large].map(|path| path.to_str().unwrap());

        let report = common::output(run, &[from, "--output", to, "--steps", "3"])?;
        assert!(report.contains("23 x 17") && report.contains("dB"), "{report}");
        let written = picture::read(&large)?;
        assert_eq!(written.shape(), [3, 34, 92]);
        let left = bilinear(&network::with_margin(&picture::read(&small)?)?)?;
        let errors = (written.slice(2, ..46)? - left)?.abs()?.to_vec::<f32>()?;
        assert!(errors.iter().all(|&error| error < 0.51 / 255.0));

        common::assert_fails(common::output(run, &[from, "--output", from]), "overwrite");
        Ok(())
    }

    #[cfg(all(feature = "simulator", target_os = "linux"))]
    #[test]
    fn a_device_gives_the_same_report() {
        cuda_sim::Rig::FULL.test(|| {
            let folder = tempfile::tempdir().unwrap();
            let [small, large] = ["small.png", "large.png"].map(|name| folder.path().join(name));
            let picture =
                drawing::shapes().and_then(|all| all.slice(1, 100..116)?.slice(2, 100..116));
            picture::write(&small, [16, 16], [Ok(picture.unwrap())]).unwrap();
            let [from, to] = [&small, &large].map(|path| path.to_str().unwrap());
            let [host, device] = ["cpu", "cuda"].map(|device| {
                common::output(run, &[from, "--output", to, "--steps", "1", "--device", device])
                    .unwrap()
            });
            assert_eq!(host, device);
        });
    }
}
