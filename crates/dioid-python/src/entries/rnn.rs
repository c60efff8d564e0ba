//! `dioid.rnn`. The weights of layer `i` are the tensors `i.NAME`.

use dioid::rnn::{Activation, Cell, Layer, LayerOptions, Layout, Stack, StackOptions};
use dioid::{Result, Tensor};

use super::Entry;
use crate::arguments::Arguments;

pub const ENTRIES: &[(&str, Entry)] = &[("Layer", layer), ("Stack", stack)];

/// A builder with the options that layers and stacks both have. They share those methods, but no trait.
macro_rules! configured {
    ($builder:ty, $args:ident) => {
        $args
            .with(
                <$builder>::new(),
                &[
                    ("h0", |options, h0| Ok(options.h0(h0))),
                    ("c0", |options, c0| Ok(options.c0(c0))),
                    ("mask", |options, mask| Ok(options.mask(mask))),
                    ("lengths", |options, lengths| Ok(options.lengths(lengths))),
                ],
            )?
            .time_major($args.option("time_major")?)
            .force_loop($args.option("force_loop")?)
    };
}

fn layer(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    let options = configured!(LayerOptions, args)
        .go_backwards(args.option("go_backwards")?)
        .return_sequences(args.option("return_sequences")?)
        .zero_output_for_mask(args.option("zero_output_for_mask")?);
    let y = weights(args, 0)?.apply(args.tensor("x")?, &options)?;
    Ok([y.last_output, y.outputs, y.h].into_iter().chain(y.c).collect())
}

fn stack(args: &Arguments<'_>) -> Result<Vec<Tensor>> {
    let layers = (0..args.option("layers")?).map(|index| weights(args, index));
    let stack = Stack::new(layers.collect::<Result<_>>()?, args.option("bidirectional")?)?;
    let y = stack.apply(args.tensor("x")?, &configured!(StackOptions, args))?;
    Ok([y.outputs, y.h].into_iter().chain(y.c).collect())
}

fn weights(args: &Arguments<'_>, index: usize) -> Result<Layer> {
    let needed = |name: &str| args.tensor(&format!("{index}.{name}"));
    let optional = |name: &str| args.optional(&format!("{index}.{name}"));
    let layouts = [("keras", Layout::Keras), ("onnx", Layout::Onnx), ("torch", Layout::Torch)];
    let cell = cell(args)?;
    match args.choice("layout", &layouts)? {
        Layout::Keras => {
            Layer::keras(cell, needed("kernel")?, needed("recurrent_kernel")?, optional("bias"))
        }
        Layout::Onnx => Layer::onnx(cell, needed("W")?, needed("R")?, optional("B")),
        _ => {
            let (kernel, recurrent) = (needed("weight_ih")?, needed("weight_hh")?);
            let has_bias = optional("bias_ih").or(optional("bias_hh")).is_some();
            let biases =
                if has_bias { Some((needed("bias_ih")?, needed("bias_hh")?)) } else { None };
            match optional("weight_hr") {
                Some(narrowing) => {
                    Layer::torch_projected(cell, kernel, recurrent, biases, narrowing)
                }
                None => Layer::torch(cell, kernel, recurrent, biases),
            }
        }
    }
}

fn cell(args: &Arguments<'_>) -> Result<Cell> {
    let cells =
        [("lstm", Cell::LSTM), ("gru", Cell::GRU), ("gru_reset_before", Cell::GRU_RESET_BEFORE)];
    let activations = [
        ("tanh", Activation::Tanh),
        ("sigmoid", Activation::Sigmoid),
        ("linear", Activation::Linear),
        ("relu", Activation::Relu),
        ("softsign", Activation::Softsign),
        ("hard_sigmoid", Activation::HardSigmoid),
        ("legacy_hard_sigmoid", Activation::LegacyHardSigmoid),
    ];
    Ok(args
        .choice("cell", &cells)?
        .activation(args.choice("activation", &activations)?)
        .recurrent_activation(args.choice("recurrent_activation", &activations)?))
}
