//! The posterior as a picture.

use dioid::{Result, Tensor};

/// The most pixels along a side.
const SIDE: usize = 1024;
/// The probability that is drawn as the first colour. Colours follow its logarithm up to 1.
const FAINTEST: f32 = 1e-4;
const COLOURS: [[f32; 3]; 5] =
    [[0.03, 0.03, 0.12], [0.3, 0.1, 0.5], [0.8, 0.2, 0.35], [1.0, 0.6, 0.1], [1.0, 1.0, 0.85]];

/// `[3, height, width]` for `n` by `m` probabilities. A pixel that covers several shows the largest.
pub fn draw(posterior: &[f32], [n, m]: [usize; 2]) -> Result<Tensor> {
    let (letters, pixels) = (n.max(m).div_ceil(SIDE), (SIDE / n.max(m)).clamp(1, 12));
    let [height, width] = [n, m].map(|len| len.div_ceil(letters) * pixels);
    let under = |pixel: usize, len: usize| {
        pixel / pixels * letters..len.min((pixel / pixels + 1) * letters)
    };
    let colours = (0..height * width).flat_map(|at| {
        let pairs = under(at / width, n).flat_map(|i| &posterior[i * m..][under(at % width, m)]);
        colour(pairs.copied().fold(0.0, f32::max))
    });
    Tensor::from_vec(colours.collect::<Vec<_>>(), [height, width, 3])?.permute([2, 0, 1])
}

fn colour(probability: f32) -> [f32; 3] {
    let level =
        (1.0 - probability.ln() / FAINTEST.ln()).clamp(0.0, 1.0) * (COLOURS.len() - 1) as f32;
    let below = (level as usize).min(COLOURS.len() - 2);
    let (low, high, share) = (COLOURS[below], COLOURS[below + 1], level - below as f32);
    [0, 1, 2].map(|channel| low[channel] + share * (high[channel] - low[channel]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_likely_pair_shows_at_any_size() -> Result<()> {
        for (size @ [n, m], shape, bright) in [([2, 3], [24, 36], 144), ([2500, 7], [834, 3], 1)] {
            let mut posterior = vec![0.0; n * m];
            posterior[n * m - 1] = 1.0;
            let green = draw(&posterior, size)?.index(0, 1)?;
            assert_eq!(green.shape(), shape);
            let green = green.to_vec::<f32>()?;
            assert_eq!(green.iter().filter(|&&value| value > 0.5).count(), bright);
            assert_eq!([green[0], green[green.len() - 1]], [COLOURS[0][1], 1.0]);
        }
        Ok(())
    }
}
