//! The posterior as a picture.

use anyhow::Result;
use png::{ColorType, Encoder};

use crate::posterior::Posterior;

/// The most pixels along a side.
const SIDE: usize = 1024;
/// The probability that gets the darkest colour. Colours follow the logarithm from there up to 1.
const FAINTEST: f32 = 1e-4;

/// A PNG file. A pixel that covers several pairs shows the likeliest.
pub fn png(posterior: &Posterior) -> Result<Vec<u8>> {
    let [n, m] = posterior.lens;
    let (letters, pixels) = (n.max(m).div_ceil(SIDE), (SIDE / n.max(m)).clamp(1, 12));
    let [rows, cols] = [n, m].map(|len| len.div_ceil(letters));
    let mut likeliest = vec![FAINTEST; rows * cols];
    for ([i, j], value) in posterior.pairs() {
        let top = &mut likeliest[i / letters * cols + j / letters];
        *top = top.max(value);
    }
    let [height, width] = [rows * pixels, cols * pixels];
    let colours = (0..height * width).flat_map(|at| {
        let level =
            1.0 - likeliest[at / width / pixels * cols + at % width / pixels].ln() / FAINTEST.ln();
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
        let mut posterior = Posterior { lens: size, values: vec![0.0; n * m], first: None };
        posterior.values[n * m - 1] = 1.0;
        let (file, mut rgb) = (png(&posterior)?, vec![0; 3 * shape[0] * shape[1]]);
        let frame =
            png::Decoder::new(std::io::Cursor::new(file)).read_info()?.next_frame(&mut rgb)?;
        assert_eq!([frame.height as usize, frame.width as usize], shape);
        assert_eq!(rgb.chunks(3).filter(|pixel| pixel[1] > 127).count(), bright);
        assert!(rgb[1] < 10 && rgb[rgb.len() - 2] > 245);
    }
    Ok(())
}
