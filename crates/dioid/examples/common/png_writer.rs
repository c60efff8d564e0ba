//! Writing PNG files, from tensors of `[3, height, width]` from 0 to 1.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use dioid::Tensor;
use png::{ColorType, Encoder};

/// Writes a picture that comes in bands, from the top. After a failure no part of it is left.
pub fn write(
    path: &Path,
    [height, width]: [usize; 2],
    bands: impl IntoIterator<Item = Result<Tensor>>,
) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    let encode = || {
        let mut encoder = Encoder::new(&mut file, width.try_into()?, height.try_into()?);
        encoder.set_color(ColorType::Rgb);
        let mut writer = encoder.write_header()?;
        let mut stream = writer.stream_writer()?;
        for band in bands {
            let values = band?.permute([1, 2, 0])?.into_vec::<f32>()?;
            // The cast clamps.
            let bytes: Vec<_> = values.iter().map(|value| (value * 255.0 + 0.5) as u8).collect();
            stream.write_all(&bytes)?;
        }
        stream.finish()?;
        writer.finish()?;
        Ok(file.flush()?)
    };
    encode().inspect_err(|_| {
        if path.symlink_metadata().is_ok_and(|found| found.is_file()) {
            let _ = fs::remove_file(path);
        }
    })
}
