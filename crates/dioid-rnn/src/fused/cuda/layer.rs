//! What both passes share on a device: a layer's operands, its chunks, and the kernels' arguments.

use std::ops::Range;

use dioid_cpu::parallel::pieces;
use dioid_tensor::cuda::{
    self, Arguments, Grid, Module, address, address_or_null, arguments, map, module,
};
use dioid_tensor::{DType, Result, Tensor};

use super::factor::Factor;
use crate::fused::plan::{GateStage, Optional, RnnPlan, planes};

const RNN: Module = module!("rnn");

/// What both passes read. The bias is wide, and the other floats have the inputs' dtype.
pub struct DeviceLayer<'a> {
    pub plan: &'a RnnPlan,
    /// `[T, B, I]`.
    pub x: Tensor,
    /// `[D, I, GH]` and `[D, H or P, GH]`.
    pub input_kernel: Tensor,
    pub recurrent_kernel: Tensor,
    /// `[D, GH]` or `[D, 2GH]`.
    bias: Option<Tensor>,
    /// `[D, P, H]`.
    pub projection: Option<Tensor>,
    /// Bools `[T, B]`, unless all steps are live.
    live: Option<Tensor>,
}

/// What the kernels update from step to step, as `[D, B, _]`: the states, or their cotangents.
pub struct DeviceStates {
    pub h: Factor,
    /// An LSTM's `c`, or a GRU's `r * h`.
    pub inner: Factor,
    /// The output that a step which is not live repeats.
    repeated: Option<Tensor>,
}

impl<'a> DeviceLayer<'a> {
    pub fn new(plan: &'a RnnPlan, inputs: &[Tensor]) -> Result<Self> {
        let (wide, width) = (inputs[0].dtype().wide(), plan.cell.gates() * plan.units);
        // One of each direction's tensors, or all its biases, with the directions first.
        let stacked = |tensors: Range<usize>| {
            let all =
                (0..plan.directions).flat_map(|own| &inputs[plan.weights(own)..][tensors.clone()]);
            let mut flat = all.map(|x| x.reshape([x.len()])).collect::<Result<Vec<_>>>()?;
            let joined = if flat.len() == 1 { flat.remove(0) } else { Tensor::concat(&flat, 0)? };
            cuda::dense(&joined)
        };
        let kernel = |index: usize, len: usize| match plan.layout.has_gates_first() {
            true => {
                stacked(index..index + 1)?.reshape([plan.directions, width, len])?.transpose(1, 2)
            }
            false => stacked(index..index + 1)?.reshape([plan.directions, len, width]),
        };
        let biases = plan.biases();
        let projection = plan.projects.then(|| {
            stacked(biases.end..plan.tensors)?.reshape([plan.directions, plan.outputs, plan.units])
        });
        Ok(Self {
            plan,
            x: time_first(plan, &inputs[0])?,
            input_kernel: kernel(0, plan.inputs)?,
            recurrent_kernel: kernel(1, plan.outputs)?,
            bias: (!biases.is_empty()).then(|| stacked(biases)?.to_dtype(wide)).transpose()?,
            projection: projection.transpose()?,
            live: live_steps(plan, inputs)?,
        })
    }

    pub fn unwritten(&self, shape: &[usize]) -> Result<Tensor> {
        cuda::unwritten(self.x.device(), shape, self.x.dtype().wide())
    }

    pub fn zeros(&self, shape: &[usize]) -> Result<Tensor> {
        cuda::zeroed(self.x.device(), shape, self.x.dtype().wide())
    }

    fn is_narrow(&self) -> bool {
        self.x.dtype() != self.x.dtype().wide()
    }

    /// An unwritten `[D, rows, width]`.
    pub fn factor(&self, rows: usize, width: usize) -> Result<Factor> {
        let shape = [self.plan.directions, rows, width];
        let rounded =
            self.is_narrow().then(|| cuda::unwritten_like(&self.x, &shape)).transpose()?;
        Ok(Factor { wide: self.unwritten(&shape)?, rounded })
    }

    /// Gives a state that products will read its rounded copy.
    pub fn round(&self, state: &mut Factor) -> Result<()> {
        let copy = || cuda::dense(&state.wide.to_dtype(self.x.dtype())?);
        state.rounded = self.is_narrow().then(copy).transpose()?;
        Ok(())
    }

    /// The wide product of two `[D, _, _]`.
    pub fn product(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let out = self.unwritten(&[self.plan.directions, a.shape()[1], b.shape()[2]])?;
        cuda::product_into(&out, a, b, false).map(|()| out)
    }

    /// `GH`, and the columns that multiply `h` itself.
    pub fn widths(&self) -> [usize; 2] {
        [self.plan.cell.gates(), self.plan.cell.direct_gates()].map(|gates| gates * self.plan.units)
    }

    /// A state that starts with copies of these, or with zeros.
    pub fn state(&self, given: [Option<&Tensor>; 2]) -> Result<DeviceStates> {
        let RnnPlan { directions, rows, units, outputs, repeats, .. } = *self.plan;
        let start = |given: Option<&Tensor>, width| {
            let Some(given) = given else { return self.zeros(&[directions, rows, width]) };
            let copy = self.unwritten(given.shape())?;
            map::copy(&copy, given).map(|()| copy)
        };
        let does_repeat = repeats && directions == 1 && self.live.is_some();
        let repeated = does_repeat.then(|| start(None, outputs)).transpose()?;
        let (h, inner) = (start(given[0], outputs)?.into(), start(given[1], units)?.into());
        Ok(DeviceStates { h, inner, repeated })
    }

    /// The positions of each chunk.
    pub fn chunks(&self) -> Result<impl DoubleEndedIterator<Item = Range<usize>> + use<>> {
        let RnnPlan { directions, rows, steps, inputs, .. } = *self.plan;
        // A chunk holds `x`, `dx`, `δp` and `δq`. An LSTM has no `δq` of its own, which leaves room for
        // the factors of a projection's gradient.
        let each = (directions * rows).saturating_mul(2 * (inputs + self.widths()[0]));
        let size = self.x.dtype().wide().size() + if self.is_narrow() { 2 } else { 0 };
        let bytes = each.saturating_mul(size).max(1);
        let most = (cuda::gpu(self.x.device())?.workspace_cap() / bytes).max(1);
        let steps = if rows == 0 { 0 } else { steps };
        Ok(pieces(0..steps, most))
    }

    /// The steps of a time-first tensor that a direction visits `at` some positions.
    pub fn visited(&self, x: &Tensor, direction: usize, at: &Range<usize>) -> Result<Tensor> {
        let backwards = self.plan.backwards || direction == 1;
        if backwards { x.flip(0)? } else { x.clone() }.slice(0, at.clone())
    }

    /// `values [positions, B, _]`, with zeros at the steps that are not live.
    pub fn masked(&self, values: Tensor, direction: usize, at: &Range<usize>) -> Result<Tensor> {
        let Some(live) = &self.live else { return Ok(values) };
        self.visited(live, direction, at)?.unsqueeze(2)?.select(values, 0)
    }

    /// A chunk's inputs, as `[D, positions · B, I]`.
    pub fn inputs(&self, positions: &Range<usize>) -> Result<Tensor> {
        let RnnPlan { directions, rows, inputs, .. } = *self.plan;
        let all = cuda::unwritten_like(&self.x, &[directions, positions.len(), rows, inputs])?;
        for direction in 0..directions {
            let own = self.visited(&self.x, direction, positions)?;
            map::copy(&all.index(0, direction)?, &self.masked(own, direction, positions)?)?;
        }
        all.reshape([directions, positions.len() * rows, inputs])
    }

    /// The rows of one position among a chunk's `[D, positions · B, _]`.
    pub fn rows_at(&self, chunk: &Factor, index: usize) -> Result<Factor> {
        chunk.view(|all| all.slice(1, index * self.plan.rows..(index + 1) * self.plan.rows))
    }

    /// The kernels' `Sweep`. `outputs` is wide and resident, and only the backward pass has `carried`.
    pub fn sweep(
        &self,
        state: &DeviceStates,
        outputs: &Tensor,
        saved: Option<&Tensor>,
        carried: Option<&Tensor>,
    ) -> Result<Arguments> {
        let RnnPlan { cell, layout, directions, rows, steps, units, .. } = *self.plan;
        let blocks = layout.blocks(cell);
        let starts: [usize; 4] = std::array::from_fn(|gate| blocks.get(gate).unwrap_or(&0) * units);
        let sides = self.bias.as_ref().map_or(0, Tensor::len) / (directions * self.widths()[0]);
        let [first, _, slot, row, unit] =
            cuda::view(&time_first(self.plan, outputs)?.unsqueeze(0)?)?;
        let fields = arguments![
            [directions, rows, steps, units, self.plan.outputs],
            [self.plan.backwards, self.plan.sequences].map(usize::from),
            [cell.kind as usize, cell.activation as usize, cell.recurrent_activation as usize],
            starts,
            address_or_null(self.live.as_ref())?,
            address_or_null(self.bias.as_ref())?,
            sides,
            address_or_null(saved)?,
            saved.map_or(0, |saved| saved.shape()[2] / planes(cell)),
            [first, unit * self.plan.outputs as i64, slot, row, unit],
            address(&state.h.wide)?,
            address(&state.inner.wide)?,
            address_or_null(state.repeated.as_ref())?,
            address_or_null(carried)?,
            address_or_null(state.h.rounded.as_ref())?,
            address_or_null(state.inner.rounded.as_ref())?,
            usize::from(cuda::kind(self.x.dtype()) == cuda::Kind::BF16)
        ];
        Ok(fields.into_struct())
    }

    /// Launches a step's kernel on the sums of `p` and `q`, or their deltas, as `[D, B, GH]`. If a
    /// projection follows, `m [D, B, H]` gets what it multiplies.
    pub fn launch(
        &self,
        family: &str,
        sweep: &Arguments,
        position: usize,
        stage: GateStage,
        [p, q]: [&Factor; 2],
        m: Option<&Factor>,
    ) -> Result<()> {
        let RnnPlan { directions, rows, units, .. } = *self.plan;
        let m = m.map_or(Ok([0; 3]), Factor::argument)?;
        let arguments =
            sweep.clone().then(arguments![position, stage as i32, p.argument()?, q.argument()?, m]);
        cuda::launch(&RNN, family, &p.wide, Grid::over(directions * rows * units), arguments)
    }
}

/// Launches a kernel on a step's projected `h`, or its cotangent, as `[D, B, P]`.
pub fn launch_projected(
    family: &str,
    sweep: &Arguments,
    position: usize,
    h: &Factor,
) -> Result<()> {
    let arguments = sweep.clone().then(arguments![position, h.argument()?]);
    cuda::launch(&RNN, family, &h.wide, Grid::over(h.wide.len()), arguments)
}

pub fn time_first(plan: &RnnPlan, x: &Tensor) -> Result<Tensor> {
    if plan.time_major { Ok(x.clone()) } else { x.transpose(0, 1) }
}

fn live_steps(plan: &RnnPlan, inputs: &[Tensor]) -> Result<Option<Tensor>> {
    let [mask, lengths] =
        [Optional::Mask, Optional::Lengths].map(|which| plan.input(which).map(|at| &inputs[at]));
    if mask.is_none() && lengths.is_none() {
        return Ok(None);
    }
    let device = inputs[0].device();
    let live = cuda::unwritten(device, &[plan.steps, plan.rows], DType::Bool)?;
    match mask {
        Some(mask) => map::copy(&live, &time_first(plan, mask)?)?,
        None => cuda::fill(&live, 1.0)?,
    }
    if let Some(lengths) = lengths.map(cuda::dense).transpose()? {
        let arguments = arguments![plan.steps, plan.rows, address(&lengths)?, address(&live)?];
        cuda::launch_named(&RNN, "cut_to_lengths", device, Grid::over(live.len()), arguments)?;
    }
    Ok(Some(live))
}
