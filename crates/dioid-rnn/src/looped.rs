//! The layers as steps of the general recurrent loop.

use dioid_flow::Recurrent;
use dioid_tensor::{Result, Tensor, Tree};

use crate::call::{RnnCall, States, join};
use crate::cell::{Activation, Cell, CellKind};
use crate::layer::Layer;
use crate::layout::Layout;

/// As [`RnnCall::run`].
pub fn run(
    call: &RnnCall<'_>,
    layers: &[Layer],
    x: &Tensor,
    initial: &States,
) -> Result<(Tensor, States)> {
    let options = call.options;
    let mut general = Recurrent::new()
        .time_major(options.time_major)
        .zero_output_for_mask(options.zero_output_for_mask)
        .for_layer(call.op)
        .return_sequences(options.return_sequences)
        .unroll(options.unroll);
    if let Some(mask) = &call.mask {
        general = general.mask(mask);
    }
    if let Some(lengths) = &call.lengths {
        general = general.lengths(lengths);
    }

    let (mut outputs, mut finals) = (Vec::new(), Vec::new());
    for (direction, layer) in layers.iter().enumerate() {
        let (step, wide) = (LoopStep::new(layer)?, x.dtype().wide());
        let state = |given: &Option<Tensor>, width| match given {
            Some(all) => all.index(0, direction),
            None => {
                Tensor::zeros([], wide)?.to_device(x.device())?.broadcast_to([call.rows, width])
            }
        };
        let c = layer.cell().is_lstm().then(|| state(&initial[1], layer.units())).transpose()?;
        let general = general.clone().go_backwards(options.go_backwards || direction == 1);
        let y = general.run(x, (state(&initial[0], layer.output_size())?, c), |x, (h, c)| {
            let (h, c) = step.apply(&x.to_dtype(wide)?, &h, c)?;
            Ok((h.to_dtype(x.dtype())?, (h, c)))
        })?;
        outputs.push(if direction == 1 { y.outputs.flip(call.time_axis())? } else { y.outputs });
        let (h, c) = y.states.map_leaves(|state| state.unsqueeze(0))?;
        finals.push([Some(h), c]);
    }
    Ok((Tensor::concat(&outputs, 2)?, join(&finals)?))
}

/// A layer's weights in Keras's order and in the wide type.
struct LoopStep {
    cell: Cell,
    units: usize,
    kernel: Tensor,
    /// The columns of the recurrent kernel that multiply `h`, and those that multiply `r * h`.
    direct: Tensor,
    candidate: Tensor,
    /// What is added to `p`, and what must be added to `q` itself.
    biases: [Option<Tensor>; 2],
    /// `[H, P]`.
    projection: Option<Tensor>,
}

impl LoopStep {
    fn new(layer: &Layer) -> Result<Self> {
        let (cell, units) = (layer.cell(), layer.units());
        let mut tensors = layer.tensors.map_leaves(|leaf| leaf.widened())?;
        let projection =
            tensors.pop_if(|_| layer.form.projects).map(|w| w.transpose(0, 1)).transpose()?;
        if layer.layout() != Layout::Keras {
            tensors = layer.form.convert(Layout::Keras, units, &tensors)?;
        }
        let biases = match tensors.get(2) {
            Some(both) if both.rank() == 2 => [Some(both.index(0, 0)?), Some(both.index(0, 1)?)],
            sum => [sum.cloned(), None],
        };
        let at = cell.direct_gates() * units;
        let (direct, candidate) = (tensors[1].slice(1, ..at)?, tensors[1].slice(1, at..)?);
        Ok(Self { cell, units, kernel: tensors[0].clone(), direct, candidate, biases, projection })
    }

    /// The new `h`, and the new `c` if there is one.
    fn apply(&self, x: &Tensor, h: &Tensor, c: Option<Tensor>) -> Result<(Tensor, Option<Tensor>)> {
        let affine = |input: &Tensor, kernel, bias: &Option<Tensor>| match bias {
            Some(bias) => input.matmul(kernel)? + bias,
            None => input.matmul(kernel),
        };
        let p = affine(x, &self.kernel, &self.biases[0])?;
        let q = affine(h, &self.direct, &self.biases[1])?;
        let block = |all: &Tensor, gate| all.slice(1, gate * self.units..(gate + 1) * self.units);
        let sum = |gate| block(&p, gate)? + block(&q, gate);
        let sigma = |gate| activate(self.cell.recurrent_activation, sum(gate)?);
        let phi = |v: Result<Tensor>| activate(self.cell.activation, v?);

        if let Some(c) = c {
            let c = ((sigma(1)? * c)? + sigma(0)? * phi(sum(2)))?;
            let mut h = (sigma(3)? * phi(Ok(c.clone())))?;
            if let Some(projection) = &self.projection {
                h = h.matmul(projection)?;
            }
            return Ok((h, Some(c)));
        }
        let (z, r) = (sigma(0)?, sigma(1)?);
        let reset = match self.cell.kind {
            CellKind::ResetBefore => (r * h)?.matmul(&self.candidate),
            _ => r * block(&q, 2),
        };
        Ok((((&z * h)? + (1.0 - &z)? * phi(block(&p, 2)? + reset))?, None))
    }
}

fn activate(activation: Activation, v: Tensor) -> Result<Tensor> {
    match activation {
        Activation::Tanh => v.tanh(),
        Activation::Sigmoid => v.sigmoid(),
        Activation::Linear => Ok(v),
        Activation::Relu => v.relu(),
        Activation::Softsign => &v / (v.abs()? + 1.0),
        Activation::HardSigmoid | Activation::LegacyHardSigmoid => {
            // `clamp` would pass a gradient at the kinks.
            let width = activation.ramp();
            let ramp = ((v + width / 2.0)? / width)?.relu()?;
            ramp.ge(1.0)?.select(1.0, ramp)
        }
    }
}
