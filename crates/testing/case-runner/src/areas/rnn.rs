//! The recurrent loop, its masks, and LSTM and GRU layers.

use dioid_flow::{DynTree, Recurrent, StepMask, Tree};
use dioid_rnn::{Cell, Layer, LayerOptions, Layout, Stack, StackConfig, StackOptions, Tensor};

use super::flow::{entries, leaves};
use crate::case::{Case, Failure, Outputs, Result};

type Named = Result<Vec<(&'static str, Tensor)>>;

fn cell(case: &Case, name: &str) -> Result<Cell> {
    let cell = match name {
        "lstm" => Cell::LSTM,
        "gru" if case.flag_or_true("reset_after") => Cell::GRU,
        "gru" => Cell::GRU_RESET_BEFORE,
        other => return Err(Failure::Error(format!("there is no cell {other:?}"))),
    };
    let activation = |name, absent| case.text(name).unwrap_or(absent).parse();
    Ok(cell
        .activation(activation("activation", "tanh")?)
        .recurrent_activation(activation("recurrent_activation", "sigmoid")?))
}

fn weights(case: &Case, cell: Cell, layout: &str) -> Result<Layer> {
    let (input, optional) = (|name| case.input(name), |name| case.optional(name));
    Ok(match layout.parse()? {
        Layout::Keras => {
            Layer::keras(cell, input("kernel")?, input("recurrent_kernel")?, optional("bias"))?
        }
        Layout::Torch => {
            let biases = match optional("bias_ih").or(optional("bias_hh")) {
                Some(_) => Some((input("bias_ih")?, input("bias_hh")?)),
                None => None,
            };
            Layer::torch(cell, input("weight_ih")?, input("weight_hh")?, biases)?
        }
        _ => Layer::onnx(cell, input("W")?, input("R")?, optional("B"))?,
    })
}

/// A method of a builder that takes a tensor, and the input that it takes.
type Setter<T> = (&'static str, fn(T, &Tensor) -> T);

/// Calls each setter whose input the case has.
fn with_inputs<T>(case: &Case, options: T, setters: &[Setter<T>]) -> T {
    setters.iter().fold(options, |options, (name, set)| match case.optional(name) {
        Some(tensor) => set(options, tensor),
        None => options,
    })
}

pub fn layer(case: &Case) -> Named {
    let layer = case.setup(|| {
        let layer = weights(case, cell(case, &case.op)?, case.text("layout").unwrap_or("keras"))?;
        Ok(if case.is_forward_only() { layer.prepare()? } else { layer })
    })?;
    let options = LayerOptions::new()
        .time_major(case.flag("time_major"))
        .go_backwards(case.flag("go_backwards"))
        .zero_output_for_mask(case.flag("zero_output_for_mask"))
        .return_sequences(case.flag("return_sequences"))
        .unroll(case.flag("unroll"));
    let setters: [Setter<_>; 3] =
        [("h0", LayerOptions::h0), ("c0", LayerOptions::c0), ("mask", LayerOptions::mask)];
    let y = layer.apply(case.input("x")?, &with_inputs(case, options, &setters))?;
    let outputs = [("last_output", y.last_output), ("outputs", y.outputs), ("h", y.h)];
    Ok(outputs.into_iter().chain(y.c.map(|c| ("c", c))).collect())
}

pub fn convert(case: &Case) -> Named {
    let layer = weights(case, cell(case, case.text("cell")?)?, case.text("from")?)?;
    let layer = layer.to_layout(case.text("to")?.parse()?)?;
    let names = "kernel recurrent_kernel bias weight_ih weight_hh bias_ih bias_hh W R B".split(' ');
    Ok(names.filter_map(|name| Some((name, layer.weight(name)?.clone()))).collect())
}

pub fn stack(case: &Case) -> Named {
    let stack = case.setup(|| {
        let cell = cell(case, case.text("cell")?)?;
        let stack = if case.text("layout").is_ok_and(|layout| layout == "onnx") {
            let (w, r) = (case.input("params.W")?, case.input("params.R")?);
            Stack::onnx(cell, w, r, case.optional("params.B"))?
        } else {
            let config = StackConfig::new(cell)
                .num_layers(case.optional_integer("num_layers")?.unwrap_or(1))
                .bidirectional(case.flag("bidirectional"));
            let prefix = case.text("prefix").unwrap_or_default();
            Stack::from_state_dict(&config, &case.under("params."), prefix)?
        };
        Ok(if case.is_forward_only() { stack.prepare()? } else { stack })
    })?;
    let setters: [Setter<_>; 4] = [
        ("h0", StackOptions::h0),
        ("c0", StackOptions::c0),
        ("mask", StackOptions::mask),
        ("lengths", StackOptions::lengths),
    ];
    let options =
        with_inputs(case, StackOptions::new().time_major(case.flag("time_major")), &setters);
    let y = stack.apply(case.input("x")?, &options)?;
    let outputs = [("output", y.outputs), ("h_n", y.h)];
    Ok(outputs.into_iter().chain(y.c.map(|c| ("c_n", c))).collect())
}

pub fn mask(case: &Case) -> Named {
    let mask = StepMask::new(case.input("mask")?)?.time_major(case.flag("time_major"));
    Ok(match case.op.as_str() {
        "packed_lengths" => vec![("lengths", mask.packed_lengths()?)],
        _ => vec![
            ("right_padded", mask.right_padded()?),
            ("has_fully_masked", mask.has_fully_masked()?),
            ("lengths", mask.lengths()?),
        ],
    })
}

/// The step that a case names, from the input, the states, the constants and what it captured.
fn step(name: &str, trees: [&DynTree; 4]) -> dioid_rnn::Result<(DynTree, DynTree)> {
    let [x, states, constants, captured] = trees;
    let leak = |m: &Tensor, x: &Tensor| (m * x.sigmoid())? + x;
    if name == "nested" {
        let ([a, p, ids], [table]) =
            (leaves(x, ["a", "b.0", "b.1"])?, leaves(captured, ["table"])?);
        let [h, m] = leaves(states, ["0.h", "0.m"])?;
        let (h, m) = ((a + h * table.take(0, &ids))?.tanh()?.to_dyn(), leak(&m, &p)?);
        let output = entries([("y", h.clone()), ("z", ((&m * p)?, ids).to_dyn())]);
        return Ok((output, [entries([("h", h), ("m", m.to_dyn())])].to_dyn()));
    }
    let ([x], [h]) = (leaves(x, [""])?, leaves(states, ["0"])?);
    let sum = || leaves(captured, ["w", "u"]).and_then(|[w, u]| x.matmul(&w)? + h.matmul(&u));
    let (output, states) = match name {
        "elman" => sum()?.tanh().map(|h| (h.clone(), vec![h]))?,
        "readout" => {
            let ([bias, readout], [s]) = (leaves(constants, ["0", "1"])?, leaves(states, ["1"])?);
            let h = (sum()? + bias)?.tanh()?;
            (h.matmul(&readout)?, vec![h.clone(), (s + h.sum(-1))?])
        }
        "leaky" => leak(&h, &x).and_then(|m| Ok(((&m * &x)?, vec![m])))?,
        "grow" => (x.clone(), vec![Tensor::concat(&[h, x], -1)?]),
        other => return super::flow::unknown(other),
    };
    Ok((output.to_dyn(), states.to_dyn()))
}

pub fn general(case: &Case) -> Result<Outputs> {
    let options = Recurrent::new()
        .go_backwards(case.flag("go_backwards"))
        .time_major(case.flag("time_major"))
        .zero_output_for_mask(case.flag("zero_output_for_mask"))
        .return_sequences(case.flag_or_true("return_all_outputs"))
        .unroll(case.flag("unroll"))
        .max_steps(case.optional_integer("input_length")?.unwrap_or(usize::MAX));
    let setters: [Setter<_>; 2] = [("mask", Recurrent::mask), ("input_length", Recurrent::lengths)];
    let (name, captured) = (case.text("step")?, case.tree("captured")?);
    let y = with_inputs(case, options, &setters).run_with(
        &case.tree("inputs")?,
        case.tree("states")?,
        &case.tree("constants")?,
        |x, states, constants| step(name, [&x, &states, &constants, &captured]),
    )?;
    let trees = [("last_output", y.last_output), ("outputs", y.outputs), ("states", y.states)];
    Ok(entries(trees).named_leaves())
}
