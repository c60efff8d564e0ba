//! Reading and writing PNG files, as tensors of `[3, height, width]` from 0 to 1.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use dioid::Tensor;
use png::{ColorType, Decoder, Encoder, Transformations};

/// The least picture has pixels both to learn from and to hold out.
const SIDES: std::ops::RangeInclusive<usize> = 16..=16384;
const MOST_PIXELS: usize = 4096 * 4096;

pub fn read(path: &Path) -> Result<Tensor> {
    ensure!(!path.is_dir(), "it is a folder");
    decode(BufReader::new(File::open(path)?))
}

/// Any kind of PNG, at 8 bits. What is transparent is laid over white.
fn decode(mut file: impl BufRead + Seek) -> Result<Tensor> {
    let start = file.fill_buf()?;
    ensure!(!start.is_empty(), "the file is empty");
    ensure!(!start.starts_with(b"\xff\xd8\xff"), "it is a JPEG file; convert it to PNG");
    ensure!(start.starts_with(b"\x89PNG"), "it is not a PNG file");

    let mut decoder = Decoder::new(file);
    decoder.set_transformations(Transformations::normalize_to_color8());
    let header = decoder.read_header_info().context("the PNG file is damaged")?;
    let (width, height) = (header.width as usize, header.height as usize);
    ensure!(
        SIDES.contains(&width) && SIDES.contains(&height) && width * height <= MOST_PIXELS,
        "it is {width} x {height}, but each side must be from {} to {}, with at most {MOST_PIXELS} pixels in all",
        SIDES.start(),
        SIDES.end()
    );
    let mut reader = decoder.read_info().context("the PNG file is damaged")?;
    let mut bytes = vec![0; reader.output_buffer_size().context("the picture is too large")?];
    let frame = reader.next_frame(&mut bytes).context("the PNG file is damaged")?;

    let pixels = bytes[..frame.buffer_size()].chunks_exact(frame.color_type.samples());
    let over_white = |pixel: &[u8]| {
        let (colour, alpha) = match *pixel {
            [grey] => ([grey; 3], 255),
            [grey, alpha] => ([grey; 3], alpha),
            _ => ([pixel[0], pixel[1], pixel[2]], pixel.get(3).copied().unwrap_or(255)),
        };
        colour.map(|part| 1.0 - f32::from(255 - part) * f32::from(alpha) / (255.0 * 255.0))
    };
    // The view keeps the file's order, with channels last: a convolution reads it as it lies.
    let values = pixels.map(over_white).collect::<Vec<_>>().into_flattened();
    Ok(Tensor::from_vec(values, [height, width, 3])?.permute([2, 0, 1])?)
}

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

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use png::BitDepth;

    use super::*;

    /// A picture of `side` by 16 pixels whose bytes repeat `pattern`.
    fn file(side: u32, colour: ColorType, depth: BitDepth, pattern: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut encoder = Encoder::new(&mut bytes, side, 16);
        encoder.set_color(colour);
        encoder.set_depth(depth);
        if colour == ColorType::Indexed {
            encoder.set_palette(&[0, 0, 0, 255, 51, 0][..]);
        }
        let len = 2 * side as usize * colour.samples() * depth as usize;
        let mut writer = encoder.write_header().unwrap();
        writer.write_image_data(&pattern.repeat(len / pattern.len())).unwrap();
        writer.finish().unwrap();
        bytes
    }

    #[test]
    fn every_kind_of_png_gives_its_colour() {
        let kinds = [
            (ColorType::Rgb, BitDepth::Eight, &[255, 51, 0][..], [1.0, 0.2, 0.0]),
            (ColorType::Rgb, BitDepth::Sixteen, &[255, 255, 51, 51, 0, 0], [1.0, 0.2, 0.0]),
            (ColorType::Rgba, BitDepth::Eight, &[255, 0, 0, 51], [1.0, 0.8, 0.8]),
            (ColorType::Grayscale, BitDepth::Two, &[0b0101_0101], [1.0 / 3.0; 3]),
            (ColorType::GrayscaleAlpha, BitDepth::Eight, &[0, 0], [1.0; 3]),
            (ColorType::Indexed, BitDepth::One, &[255], [1.0, 0.2, 0.0]),
        ];
        for (colour, depth, pattern, want) in kinds {
            let picture = decode(Cursor::new(file(24, colour, depth, pattern))).unwrap();
            assert_eq!(picture.shape(), [3, 16, 24]);
            for (plane, want) in picture.to_vec::<f32>().unwrap().chunks(16 * 24).zip(want) {
                assert!(plane.iter().all(|got| (got - want).abs() < 1e-6), "{colour:?}, {depth:?}");
            }
        }
    }

    #[test]
    fn other_files_are_refused_with_the_reason() {
        let grey = |side| file(side, ColorType::Grayscale, BitDepth::Eight, &[7]);
        let files = [
            (vec![], "empty"),
            (b"\xff\xd8\xff\xe0".to_vec(), "JPEG"),
            (b"GIF89a".to_vec(), "not a PNG"),
            (grey(16)[..50].to_vec(), "damaged"),
            (grey(15), "15 x 16"),
            (grey(16385), "16385 x 16"),
        ];
        for (bytes, word) in files {
            common::assert_fails(decode(Cursor::new(bytes)), word);
        }
    }
}
