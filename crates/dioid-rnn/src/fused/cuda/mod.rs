//! The fused layers on a CUDA device.
//!
//! All rows and both directions step together: cuBLAS multiplies the states, and one kernel does the
//! rest. A *position* counts steps in the order of a direction's visit. The products that do not wait
//! for the state are done once a *chunk*, which is as many positions as the workspace's cap allows.

mod backward;
mod forward;

use std::ops::Range;

use dioid_cpu::parallel::pieces;
use dioid_tensor::cuda::{
    self, Arguments, Context, Grid, Module, address, address_or_null, arguments, map, module,
};
use dioid_tensor::{DType, Result, Tensor};

pub use self::backward::backward;
pub use self::forward::forward;
use super::gates::{Stage, planes};
use super::schedule::{check_size, checked_length};
use super::{Form, Optional};

const RNN: Module = module!("rnn");

/// Refuses faulty lengths. They come to the host only to name the row.
pub fn check(form: &Form, cx: &Context<'_>) -> Result<()> {
    check_size(form)?;
    let Some(lengths) = form.input(Optional::Lengths).map(|at| &cx.all_inputs()[at]) else {
        return Ok(());
    };
    if cuda::any(lengths, |lengths| lengths.lt(0)?.or(lengths.gt(form.steps)))? {
        for (row, length) in lengths.to_vec::<i64>()?.into_iter().enumerate() {
            checked_length(form, row, length)?;
        }
    }
    Ok(())
}

/// What both passes read. All floats but `x` are wide.
struct Call<'a> {
    form: &'a Form,
    /// `[T, B, I]`.
    x: Tensor,
    /// `[D, I, GH]` and `[D, H or P, GH]`.
    input_kernel: Tensor,
    recurrent_kernel: Tensor,
    /// `[D, GH]` or `[D, 2GH]`.
    bias: Option<Tensor>,
    /// `[D, P, H]`.
    projection: Option<Tensor>,
    /// Bools `[T, B]`, unless all steps are live.
    live: Option<Tensor>,
}

/// What the kernels update from step to step, as `[D, B, _]`: the states, or their cotangents.
struct State {
    h: Tensor,
    /// An LSTM's `c`, or a GRU's `r * h`.
    inner: Tensor,
    /// The output that a step which is not live repeats.
    echo: Option<Tensor>,
}

impl<'a> Call<'a> {
    fn new(form: &'a Form, inputs: &[Tensor]) -> Result<Self> {
        let (wide, width) = (inputs[0].dtype().wide(), form.cell.gates() * form.units);
        // One of each direction's tensors, or all its biases, with the directions first.
        let stacked = |tensors: Range<usize>| {
            let all =
                (0..form.directions).flat_map(|own| &inputs[form.weights(own)..][tensors.clone()]);
            let mut flat = all.map(|x| x.reshape([x.len()])).collect::<Result<Vec<_>>>()?;
            let joined = if flat.len() == 1 { flat.remove(0) } else { Tensor::concat(&flat, 0)? };
            cuda::dense(&joined.to_dtype(wide)?)
        };
        let kernel = |index: usize, len: usize| match form.layout.has_gates_first() {
            true => {
                stacked(index..index + 1)?.reshape([form.directions, width, len])?.transpose(1, 2)
            }
            false => stacked(index..index + 1)?.reshape([form.directions, len, width]),
        };
        let biases = form.biases();
        let projection = form.projects.then(|| {
            stacked(biases.end..form.tensors)?.reshape([form.directions, form.outputs, form.units])
        });
        Ok(Self {
            form,
            x: time_first(form, &inputs[0])?,
            input_kernel: kernel(0, form.inputs)?,
            recurrent_kernel: kernel(1, form.outputs)?,
            bias: (!biases.is_empty()).then(|| stacked(biases)).transpose()?,
            projection: projection.transpose()?,
            live: live_steps(form, inputs)?,
        })
    }

    fn unwritten(&self, shape: &[usize]) -> Result<Tensor> {
        cuda::unwritten_like(&self.recurrent_kernel, shape)
    }

    fn zeros(&self, shape: &[usize]) -> Result<Tensor> {
        cuda::zeroed_like(&self.recurrent_kernel, shape)
    }

    /// `GH`, and the columns that multiply `h` itself.
    fn widths(&self) -> [usize; 2] {
        [self.form.cell.gates(), self.form.cell.direct_gates()].map(|gates| gates * self.form.units)
    }

    /// A state that starts with copies of these, or with zeros.
    fn state(&self, given: [Option<&Tensor>; 2]) -> Result<State> {
        let Form { directions, rows, units, outputs, repeats, .. } = *self.form;
        let start = |given: Option<&Tensor>, width| {
            let Some(given) = given else { return self.zeros(&[directions, rows, width]) };
            let copy = self.unwritten(given.shape())?;
            map::copy(&copy, given).map(|()| copy)
        };
        let echoes = repeats && directions == 1 && self.live.is_some();
        let echo = echoes.then(|| start(None, outputs)).transpose()?;
        Ok(State { h: start(given[0], outputs)?, inner: start(given[1], units)?, echo })
    }

    fn chunks(&self) -> Result<impl DoubleEndedIterator<Item = Range<usize>> + use<>> {
        let Form { directions, rows, steps, inputs, .. } = *self.form;
        // A projection's factors take the room of the second slopes, which an LSTM lacks.
        let each = (directions * rows).saturating_mul(2 * (inputs + self.widths()[0]));
        let bytes = each.saturating_mul(self.recurrent_kernel.dtype().size()).max(1);
        let most = (cuda::gpu(self.x.device())?.workspace_cap() / bytes).max(1);
        let steps = if rows == 0 { 0 } else { steps };
        Ok(pieces(0..steps, most))
    }

    /// The steps of a time-first tensor at some of a direction's positions.
    fn visited(&self, x: &Tensor, direction: usize, positions: &Range<usize>) -> Result<Tensor> {
        let backwards = self.form.backwards || direction == 1;
        if backwards { x.flip(0)? } else { x.clone() }.slice(0, positions.clone())
    }

    /// `values [positions, B, _]`, with zeros at the steps that are not live.
    fn masked(&self, values: Tensor, direction: usize, positions: &Range<usize>) -> Result<Tensor> {
        let Some(live) = &self.live else { return Ok(values) };
        self.visited(live, direction, positions)?.unsqueeze(2)?.select(values, 0)
    }

    /// A chunk's inputs, as `[D, positions · B, I]`.
    fn inputs(&self, positions: &Range<usize>) -> Result<Tensor> {
        let Form { directions, rows, inputs, .. } = *self.form;
        let all = self.unwritten(&[directions, positions.len(), rows, inputs])?;
        for direction in 0..directions {
            let own = self.visited(&self.x, direction, positions)?;
            map::copy(&all.index(0, direction)?, &self.masked(own, direction, positions)?)?;
        }
        all.reshape([directions, positions.len() * rows, inputs])
    }

    /// The rows of one position among a chunk's `[D, positions · B, _]`.
    fn rows_at(&self, chunk: &Tensor, index: usize) -> Result<Tensor> {
        chunk.slice(1, index * self.form.rows..(index + 1) * self.form.rows)
    }

    /// The kernels' `Sweep`. `outputs` is wide and resident, and only the backward pass has `carried`.
    fn sweep(
        &self,
        state: &State,
        outputs: &Tensor,
        saved: Option<&Tensor>,
        carried: Option<&Tensor>,
    ) -> Result<Arguments> {
        let Form { cell, layout, directions, rows, steps, units, .. } = *self.form;
        let blocks = layout.blocks(cell);
        let starts: [usize; 4] = std::array::from_fn(|gate| blocks.get(gate).unwrap_or(&0) * units);
        let sides = self.bias.as_ref().map_or(0, Tensor::len) / (directions * self.widths()[0]);
        let [first, _, slot, row, unit] =
            cuda::view(&time_first(self.form, outputs)?.unsqueeze(0)?)?;
        let fields = arguments![
            [directions, rows, steps, units, self.form.outputs],
            [self.form.backwards, self.form.sequences].map(usize::from),
            [cell.kind as usize, cell.activation as usize, cell.recurrent_activation as usize],
            starts,
            address_or_null(self.live.as_ref())?,
            address_or_null(self.bias.as_ref())?,
            sides,
            address_or_null(saved)?,
            saved.map_or(0, |saved| saved.shape()[2] / planes(cell)),
            [first, unit * self.form.outputs as i64, slot, row, unit],
            address(&state.h)?,
            address(&state.inner)?,
            address_or_null(state.echo.as_ref())?,
            address_or_null(carried)?
        ];
        Ok(fields.into_struct())
    }

    /// Launches a step's kernel on the sums of `p` and `q`, or their slopes, as `[D, B, GH]`. If a
    /// projection follows, `m [D, B, H]` gets what it multiplies.
    fn launch(
        &self,
        family: &str,
        sweep: &Arguments,
        (position, stage): (usize, Stage),
        [p, q]: [&Tensor; 2],
        m: Option<&Tensor>,
    ) -> Result<()> {
        let Form { directions, rows, units, .. } = *self.form;
        let m = m.map_or(Ok([0; 2]), sums)?;
        let arguments =
            sweep.clone().then(arguments![position, stage as i32, sums(p)?, sums(q)?, m]);
        cuda::launch(&RNN, family, p, Grid::over(directions * rows * units), arguments)
    }
}

/// Launches a kernel on a step's projected `h`, or its cotangent, as `[D, B, P]`.
fn launch_projected(family: &str, sweep: &Arguments, position: usize, h: &Tensor) -> Result<()> {
    let arguments = sweep.clone().then(arguments![position, sums(h)?]);
    cuda::launch(&RNN, family, h, Grid::over(h.len()), arguments)
}

/// The kernels' `Sums`.
fn sums(x: &Tensor) -> Result<[u64; 2]> {
    Ok([address(x)?, cuda::strides(x)[0] as u64])
}

fn time_first(form: &Form, x: &Tensor) -> Result<Tensor> {
    if form.time_major { Ok(x.clone()) } else { x.transpose(0, 1) }
}

fn live_steps(form: &Form, inputs: &[Tensor]) -> Result<Option<Tensor>> {
    let [mask, lengths] =
        [Optional::Mask, Optional::Lengths].map(|which| form.input(which).map(|at| &inputs[at]));
    if mask.is_none() && lengths.is_none() {
        return Ok(None);
    }
    let device = inputs[0].device();
    let live = cuda::unwritten(device, &[form.steps, form.rows], DType::Bool)?;
    match mask {
        Some(mask) => map::copy(&live, &time_first(form, mask)?)?,
        None => cuda::fill(&live, 1.0)?,
    }
    if let Some(lengths) = lengths.map(cuda::dense).transpose()? {
        let arguments = arguments![form.steps, form.rows, address(&lengths)?, address(&live)?];
        cuda::gpu(device)?.launch(&RNN, "cut_to_lengths", Grid::over(live.len()), arguments)?;
    }
    Ok(Some(live))
}
