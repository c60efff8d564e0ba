//! The posterior as a picture.

use anyhow::Result;
use png::{ColorType, Encoder};

/// The most pixels along a side.
const SIDE: usize = 1024;
/// The probability that gets the darkest colour. Colours follow the logarithm from there up to 1.
const FAINTEST: f32 = 1e-4;

/// A PNG file for `n` by `m` probabilities. A pixel that covers several shows the largest.
pub fn png(posterior: &[f32], [n, m]: [usize; 2]) -> Result<Vec<u8>> {
    let (letters, pixels) = (n.max(m).div_ceil(SIDE), (SIDE / n.max(m)).clamp(1, 12));
    let [height, width] = [n, m].map(|len| len.div_ceil(letters) * pixels);
    let under = |pixel: usize, len: usize| {
        pixel / pixels * letters..len.min((pixel / pixels + 1) * letters)
    };
    let colours = (0..height * width).flat_map(|at| {
        let pairs = under(at / width, n).flat_map(|i| &posterior[i * m..][under(at % width, m)]);
        let level = 1.0 - pairs.copied().fold(FAINTEST, f32::max).ln() / FAINTEST.ln();
        colorous::MAGMA.eval_continuous(level.into()).as_array()
    });
    let mut file = Vec::new();
    let mut encoder = Encoder::new(&mut file, width as u32, height as u32);
    encoder.set_color(ColorType::Rgb);
    encoder.write_header()?.write_image_data(&colours.collect::<Vec<_>>())?;
    Ok(file)
}

#[test]
fn a_likely_pair_shows_at_any_size() -> Result<()> {
    for (size @ [n, m], shape, bright) in [([2, 3], [24, 36], 144), ([2500, 7], [834, 3], 1)] {
        let mut posterior = vec![0.0; n * m];
        posterior[n * m - 1] = 1.0;
        let (file, mut rgb) = (png(&posterior, size)?, vec![0; 3 * shape[0] * shape[1]]);
        let frame =
            png::Decoder::new(std::io::Cursor::new(file)).read_info()?.next_frame(&mut rgb)?;
        assert_eq!([frame.height as usize, frame.width as usize], shape);
        assert_eq!(rgb.chunks(3).filter(|pixel| pixel[1] > 127).count(), bright);
        assert!(rgb[1] < 10 && rgb[rgb.len() - 2] > 245);
    }
    Ok(())
}
