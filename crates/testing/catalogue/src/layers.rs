//! Convolutions, approximate multipliers and recurrent layers.

use dioid::approx::{self, Conv2dLayer, LinearLayer, Multiplier, Quantiser, Table8};
use dioid::conv::{Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d};
use dioid::rnn::{Cell, Init, Layer, LayerOptions, Layout, Stack, StackConfig, StackOptions};
use dioid::{DType, Key, Result, Tensor, Tree};

use crate::arguments::Arguments;
use crate::arguments::Kind::{Bool, Bytes, Single};
use crate::operator::{Operator, operators};

type Make = fn(&mut dyn Arguments) -> Result<Multiplier>;

pub fn all() -> Vec<Operator> {
    let multipliers: [(_, Make); 4] = [
        ("truncated", |a| Multiplier::truncated(a.count(8) as u32, a.count(6) as u32)),
        ("mitchell", |a| Multiplier::mitchell(a.count(8) as u32)),
        ("table", |a| Multiplier::from_fn(a.count(4) as u32, |x, w| x + 2.0 * w - 2.0)),
        ("quantised", |a| {
            let (input, weight) = (
                Quantiser::new(a.number(0.03125) as f32, a.signed(100) as i32)?,
                Quantiser::DYNAMIC,
            );
            Multiplier::quantised(&circuit(), input, weight)
        }),
    ];
    let approximate = multipliers.into_iter().flat_map(|(name, make)| approximate(name, make));
    convolutions().into_iter().chain(approximate).chain(recurrent()).chain(fresh()).collect()
}

fn convolutions() -> Vec<Operator> {
    operators![a;
        "conv1d" => Conv1d::new().stride(a.count(2)).padding(a.count(1)).apply(&a.real("b c n")?, &a.real("h c w")?)?,
        "conv2d" => {
            let options = Conv2d::new().dilation([a.count(2), 1]).padding([a.count(2), a.count(0)]).groups(a.count(2));
            options.apply_with_bias(&a.real("b 2c m n")?, &a.real("2h c w s")?, &a.real("2h")?)?
        },
        "conv_transpose1d" => ConvTranspose1d::new().stride(a.count(2)).same_upper().apply(&a.real("b c n")?, &a.real("c h 4")?)?,
        "conv_transpose2d" => {
            let options = ConvTranspose2d::new().stride([a.count(2), a.count(2)]).padding(a.count(1)).output_padding(a.count(1));
            options.apply_with_bias(&a.real("b c m n")?, &a.real("c h w w")?, &a.real("h")?)?
        },
        "conv_transpose layer" => {
            let x = a.real("b c m n")?;
            let layer = ConvTranspose2d::new().stride(a.count(2)).layer(a.real("c h 2 2")?, None)?;
            layer.prepare()?.apply_sized(&x, [a.shape("2m")[0].saturating_add(1), a.shape("2n")[0]])?
        },
    ]
}

fn circuit() -> Table8 {
    Table8::unsigned(|x, w| (u16::from(x | 1) * u16::from(w)) & !7)
}

fn approximate(name: &str, make: Make) -> Vec<Operator> {
    operators![a;
        format!("{name} multiply") => approx::multiply(&a.tensor("m n", Single)?, &a.tensor("n", Single)?, &make(a)?)?,
        format!("{name} linear") => {
            let (x, weight, bias) = (a.tensor("m k", Single)?, a.tensor("n k", Single)?, a.tensor("n", Single)?);
            approx::linear(&x, &weight, Some(&bias), &make(a)?)?
        },
        format!("{name} conv2d") => {
            let (x, weight) = (a.tensor("b c m n", Single)?, a.tensor("h c w w", Single)?);
            approx::conv2d(&x, &weight, None, &Conv2d::new().stride(a.count(2)).padding(a.count(1)), &make(a)?)?
        },
    ]
}

/// A layer of Keras's on a masked batch.
fn keras(
    a: &mut dyn Arguments,
    cell: Cell,
    [kernel, recurrent, bias]: [&str; 3],
    options: LayerOptions,
) -> Result<Vec<Tensor>> {
    let (x, mask) = (a.real("b t k")?, a.tensor("b t", Bool)?);
    let layer =
        Layer::keras(cell, &a.real(kernel)?, &(a.real(recurrent)? * 0.25)?, Some(&a.real(bias)?))?;
    let y =
        layer.apply(&x, &options.mask(&mask).return_sequences(true).zero_output_for_mask(true))?;
    Ok([y.outputs, y.h].into_iter().chain(y.c).collect())
}

fn torch(a: &mut dyn Arguments, cell: Cell, gates: usize) -> Result<Layer> {
    let [kernel, recurrent, first, second] =
        [" k", " h", "", ""].map(|rest| a.real(&format!("{gates}h{rest}")));
    Layer::torch(cell, &kernel?, &recurrent?, Some((&first?, &second?)))
}

/// An LSTM of `2h` units that projects to `h` values.
fn projected(a: &mut dyn Arguments) -> Result<Layer> {
    let [kernel, recurrent, first, second, projection] =
        ["8h k", "8h h", "8h", "8h", "h 2h"].map(|shape| a.real(shape));
    Layer::torch_projected(
        Cell::LSTM,
        &kernel?,
        &recurrent?,
        Some((&first?, &second?)),
        &projection?,
    )
}

fn recurrent() -> Vec<Operator> {
    const LSTM: [&str; 3] = ["k 4h", "h 4h", "4h"];
    operators![a;
        "matmul8" => approx::matmul8(&a.tensor("m k", Bytes)?, &a.tensor("n k", Bytes)?, &circuit())?,
        "lstm" => keras(a, Cell::LSTM, LSTM, LayerOptions::new())?,
        "looped lstm" => keras(a, Cell::LSTM, LSTM, LayerOptions::new().force_loop(true))?,
        "gru" => keras(a, Cell::GRU, ["k 3h", "h 3h", "2 3h"], LayerOptions::new())?,
        "gru that resets before" => keras(a, Cell::GRU_RESET_BEFORE, ["k 3h", "h 3h", "3h"], LayerOptions::new())?,
        "bidirectional lstm" => {
            let (x, options) = (a.real("b t k")?, StackOptions::new().lengths(&a.lengths()?));
            let options = options.h0(&a.real("2 b h")?).c0(&a.real("2 b h")?);
            let stack = Stack::new(vec![torch(a, Cell::LSTM, 4)?, torch(a, Cell::LSTM, 4)?], true)?;
            let y = stack.to_layout(Layout::Onnx)?.apply(&x, &options)?;
            (y.outputs, y.h, y.c)
        },
        "projected lstm" => {
            let (x, options) = (a.real("b t k")?, StackOptions::new().lengths(&a.lengths()?));
            let options = options.h0(&a.real("2 b h")?).c0(&a.real("2 b 2h")?);
            let y = Stack::new(vec![projected(a)?, projected(a)?], true)?.apply(&x, &options)?;
            (y.outputs, y.h, y.c)
        },
        "streamed gru" => {
            let (chunk, step) = (a.real("b t k")?, a.real("b k")?);
            let mut stream = torch(a, Cell::GRU, 3)?.stream(&LayerOptions::new())?;
            [stream.feed(&chunk)?, stream.step(&step)?, stream.states()?.h].detach()
        },
    ]
}

fn fresh() -> Vec<Operator> {
    let exact = || Multiplier::chopped(24);
    operators![a;
        "random conv_transpose" => ConvTranspose2d::new().groups(a.count(2)).init(&Key::new(0), a.count(4), a.count(2), a.count(3), DType::F32)?,
        "random linear" => LinearLayer::init(&Key::new(0), a.count(4), a.count(2), &exact()?)?,
        "random conv2d" => Conv2dLayer::init(&Key::new(0), a.count(4), a.count(2), a.count(3), &Conv2d::new(), &exact()?)?,
        "random lstm" => Init::keras().layer(&Key::new(0), Cell::LSTM, a.count(3), a.count(2))?,
        "random projection" => Init::torch().proj_size(a.count(2)).layer(&Key::new(0), Cell::LSTM, a.count(3), a.count(4))?,
        "random stack" => {
            let config = StackConfig::new(Cell::GRU).num_layers(a.count(2)).bidirectional(true);
            Init::torch().stack(&Key::new(0), &config, a.count(3), a.count(2))?
        },
    ]
}
