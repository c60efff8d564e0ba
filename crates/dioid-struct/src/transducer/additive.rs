//! The scores of a transducer whose logits are `encoder[t] + decoder[u]`. Their normaliser is one log product.

use dioid_semiring::{Semiring, matmul};
use dioid_tensor::{Axis, Result, Tensor};

use super::picks::Picks;
use crate::arguments::counting;

/// The log-probabilities of the emissions `[B, T, U]` and of the blanks `[B, T, U + 1]`, in f32 or f64.
pub fn picked(encoder: &Tensor, decoder: &Tensor, picks: &Picks) -> Result<(Tensor, Tensor)> {
    let [encoder, decoder] = [prepared(encoder, picks, 0)?, prepared(decoder, picks, 1)?];
    let ([rows, frames, _], points) = (encoder.dims()?, decoder.shape()[1]);
    let (blanks, targets) = (picks.symbols.index(2, 0)?, picks.symbols.index(2, 1)?);
    // A frame gives every point the same blank, so that is gathered once, before the targets.
    let symbols = Tensor::concat(&[blanks.slice(1, ..1)?, targets.slice(1, ..points - 1)?], 1)?;
    let of_frames =
        encoder.gather(2, &symbols.unsqueeze(1)?.broadcast_to([rows, frames, points])?)?;
    let mut of_points = decoder.gather(2, &picks.symbols)?;
    if !decoder.device().is_cpu() {
        // A faulty symbol makes its row NaN.
        let is_faulty = blanks
            .eq(&targets)?
            .and(counting(points, decoder.device())?.lt(picks.lengths[1].unsqueeze(1)?)?)?;
        of_points = is_faulty.unsqueeze(2)?.select(f64::NAN, &of_points)?;
    }
    let normalisers = or_zero(&matmul(&encoder, &decoder.transpose(1, 2)?, &Semiring::LOG)?)?;
    let scores = |of_frames: Tensor, pick: usize, points: usize| {
        let of_points = of_points.index(2, pick)?.slice(1, ..points)?.unsqueeze(1)?;
        (of_frames + of_points)? - normalisers.slice(2, ..points)?
    };
    Ok((
        scores(of_frames.slice(2, 1..)?, 1, points - 1)?,
        scores(of_frames.slice(2, ..1)?, 0, points)?,
    ))
}

/// One side's logits, with zeros in its padding, and less each line's largest. That changes no probability, but
/// keeps a large offset out of the sums.
fn prepared(logits: &Tensor, picks: &Picks, axis: usize) -> Result<Tensor> {
    let mut logits = logits.widened()?;
    if picks.is_padded[axis] {
        // The decoder has one line more than its target has symbols.
        let lines = (counting(logits.shape()[1], logits.device())? - axis as i64)?;
        logits = lines.lt(picks.lengths[axis].unsqueeze(1)?)?.unsqueeze(2)?.select(&logits, 0)?;
    }
    &logits - or_zero(&logits.detach().max(Axis::keepdim(2))?)?
}

/// With 0 in place of -inf, so that a line that is all -inf stays so.
fn or_zero(normalisers: &Tensor) -> Result<Tensor> {
    normalisers.eq(f64::NEG_INFINITY)?.select(0, normalisers)
}
