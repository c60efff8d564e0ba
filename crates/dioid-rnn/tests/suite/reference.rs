//! A layer written from its formulas: a Rust loop over basic operations, in f64.

use dioid_rnn::{Activation, DType, Layer, Layout, Result, Tensor};

use crate::case::{Case, Kind};

fn activate(activation: Activation, v: Tensor) -> Result<Tensor> {
    let ramp = |half: f64| {
        let (low, high) = (v.le(-half)?, v.ge(half)?);
        low.select(0.0, high.select(1.0, (&v / (2.0 * half))? + 0.5)?)
    };
    match activation {
        Activation::Tanh => v.tanh(),
        Activation::Sigmoid => v.sigmoid(),
        Activation::Relu => v.relu(),
        Activation::Softsign => &v / (v.abs()? + 1.0),
        Activation::HardSigmoid => ramp(3.0),
        Activation::LegacyHardSigmoid => ramp(2.5),
        _ => Ok(v),
    }
}

/// `[kernel, recurrent_kernel, b_x, b_h]` of the gate that a letter names.
fn gate(layer: &Layer, kind: Kind, letter: char) -> Result<[Tensor; 4]> {
    let order = match (kind, layer.layout()) {
        (Kind::Lstm, Layout::Onnx) => "iofg",
        (Kind::Lstm, _) => "ifgo",
        (_, Layout::Torch) => "rzn",
        _ => "zrn",
    };
    let (units, width) = (layer.units(), layer.units() * order.len());
    let weight = |name| layer.weight(name).map(|weight| weight.to_dtype(DType::F64).unwrap());
    let turned = |name| {
        let stored = weight(name).unwrap();
        stored.reshape([width, stored.len() / width])?.transpose(0, 1)
    };
    let (kernels, biases) = match layer.layout() {
        Layout::Keras => {
            (["kernel", "recurrent_kernel"].map(|name| weight(name).unwrap()), vec!["bias"])
        }
        Layout::Torch => ([turned("weight_ih")?, turned("weight_hh")?], vec!["bias_ih", "bias_hh"]),
        _ => ([turned("W")?, turned("R")?], vec!["B"]),
    };
    let mut flat: Vec<_> = biases
        .into_iter()
        .filter_map(weight)
        .map(|bias| bias.reshape([bias.len()]).unwrap())
        .collect();
    flat.push(Tensor::zeros([2 * width], DType::F64)?);
    let (flat, start) = (Tensor::concat(&flat, 0)?, order.find(letter).unwrap() * units);
    let block = |tensor: &Tensor, skip| tensor.slice(-1, skip + start..skip + start + units);
    Ok([block(&kernels[0], 0)?, block(&kernels[1], 0)?, block(&flat, 0)?, block(&flat, width)?])
}

/// `[last_output, outputs, h]`, and `c` for an LSTM.
pub fn run(case: &Case, layer: &Layer, x: &Tensor, states: &[Tensor]) -> Result<Vec<Tensor>> {
    let Case { kind, rows, steps, .. } = *case;
    let zeros = |index: usize| Tensor::zeros([rows, case.widths()[index]], DType::F64);
    let state = |index: usize| states.get(index).map_or(zeros(index), |s| s.to_dtype(DType::F64));
    let (axis, zeros) = (isize::from(!case.time_major), zeros(0)?);
    let (mut h, mut c, mut output, mut outputs) = (state(0)?, state(1)?, zeros.clone(), Vec::new());
    let letters = if kind == Kind::Lstm { "ifgo" } else { "zrn" };
    let gates: Vec<_> =
        letters.chars().map(|letter| gate(layer, kind, letter)).collect::<Result<_>>()?;
    let (sigma, phi) = (|v| activate(case.sigma, v), |v| activate(case.phi, v));
    let (x, mask) = (x.to_dtype(DType::F64)?, case.live());

    for visit in 0..steps {
        let time = if case.backwards { steps - 1 - visit } else { visit };
        let live = mask.index(axis, time)?.unsqueeze(1)?;
        let x = live.select(x.index(axis, time)?, 0.0)?;
        let p = |gate: usize| x.matmul(&gates[gate][0])? + &gates[gate][2];
        let q = |gate: usize, h: &Tensor| h.matmul(&gates[gate][1])? + &gates[gate][3];
        let sum = |gate: usize| p(gate)? + q(gate, &h);
        let next = if kind == Kind::Lstm {
            let cell = ((sigma(sum(1)?)? * &c)? + sigma(sum(0)?)? * phi(sum(2)?))?;
            c = live.select(&cell, &c)?;
            let unprojected = (sigma(sum(3)?)? * phi(cell))?;
            match layer.weight("weight_hr") {
                Some(w) => unprojected.matmul(&w.to_dtype(DType::F64)?.transpose(0, 1)?)?,
                None => unprojected,
            }
        } else {
            let (z, r) = (sigma(sum(0)?)?, sigma(sum(1)?)?);
            let reset = if kind == Kind::Gru { r * q(2, &h) } else { q(2, &(r * &h)?) };
            ((&z * &h)? + (1.0 - &z)? * phi((p(2)? + reset)?))?
        };
        h = live.select(&next, &h)?;
        output = live.select(next, if case.zero_output { &zeros } else { &output })?;
        outputs.push(output.clone());
    }
    let outputs = match (case.sequences, steps) {
        (false, _) => output.unsqueeze(axis)?,
        (true, 0) => output.unsqueeze(axis)?.slice(axis, ..0)?,
        (true, _) => Tensor::stack(&outputs, axis)?,
    };
    Ok([output, outputs, h].into_iter().chain((kind == Kind::Lstm).then_some(c)).collect())
}
