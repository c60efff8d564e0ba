//! Keras.

use dioid::conv::{Conv2d, ConvTranspose2d};
use dioid::rnn::{Activation, Cell, Layer, LayerOptions, Stack, StackOptions};
use dioid::{Result, Tensor};

use super::{agrees, differs};

/// `Conv2DTranspose` in the recorded settings, where `same` adds an output padding to `"same"`.
fn conv_transposes(
    [x, kernel]: &[Tensor; 2],
    same: fn(ConvTranspose2d, usize, usize) -> ConvTranspose2d,
) -> Result<Vec<Tensor>> {
    let (x, mut results) = (x.permute([0, 3, 1, 2])?, Vec::new());
    for (is_same, reach) in [false, true].into_iter().flat_map(|a| (1..5).map(move |b| (a, b))) {
        let weight = kernel.slice(0, ..reach)?.slice(1, ..reach)?.permute([3, 2, 0, 1])?;
        for stride in 1..4 {
            for extra in [None].into_iter().chain((0..stride).map(Some)) {
                let options = ConvTranspose2d::new().stride(stride);
                let options = match (is_same, extra) {
                    (false, None) => options.output_padding(stride.saturating_sub(reach)),
                    (false, Some(extra)) => options.output_padding(extra),
                    (true, None) => options.same_upper(),
                    (true, Some(extra)) => same(options, reach, extra),
                };
                results.push(options.apply(&x, &weight)?.permute([0, 2, 3, 1])?);
            }
        }
    }
    Ok(results)
}

#[test]
fn convolutions() {
    differs("keras Conv2DTranspose", |x| {
        conv_transposes(x, |options, _, extra| options.same_upper().output_padding(extra))
    });
    agrees("keras Conv2DTranspose", |x| {
        conv_transposes(x, |options, reach, extra| {
            let even = reach - reach % 2;
            let cut = even.saturating_sub(extra);
            options
                .asymmetric_padding(cut / 2, cut - cut / 2)
                .output_padding(extra.saturating_sub(even))
        })
    });
    agrees("keras Conv2D", |[x, kernel]| {
        let options = Conv2d::new().stride([2, 3]).same_upper();
        let y = options.apply(&x.permute([0, 3, 1, 2])?, &kernel.permute([3, 2, 0, 1])?)?;
        y.permute([0, 2, 3, 1])
    });
}

#[test]
fn bidirectional_gives_the_final_states_by_default() {
    agrees("keras Bidirectional", |[x, mask, weights @ ..]: &[_; 8]| {
        let halves = weights.chunks(3).map(|w| Layer::keras(Cell::GRU, &w[0], &w[1], Some(&w[2])));
        let stack = Stack::new(halves.collect::<Result<_>>()?, true)?;
        let y = stack.apply(x, &StackOptions::new().mask(mask))?;
        Ok([Tensor::concat(&y.h.unbind(0)?, 1)?, y.outputs])
    });
}

#[test]
fn a_stateful_layer_is_a_stream() {
    agrees("keras stateful", |[first, second, kernel, recurrent, bias]| {
        let cell = Cell::LSTM.recurrent_activation(Activation::HardSigmoid);
        let layer = Layer::keras(cell, kernel, recurrent, Some(bias))?;
        let mut stream = layer.stream(&LayerOptions::new())?;
        Ok([stream.feed(first)?, stream.feed(second)?])
    });
}
