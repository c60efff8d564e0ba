//! The backward pass, a chunk at a time from the last. It has the loop nest of the CPU's.
//!
//! cuBLAS multiplies every row, and the zeros of a row that is not live give NaN beside an infinite
//! weight. So no product is added to a state's cotangent in place: the kernels take its live rows.
//!
//! Small deltas would vanish when they are rounded to f16. The pass is linear in the cotangents, so there it
//! runs on cotangents that are scaled up, and the gradients are scaled back.

use std::ops::Range;

use dioid_tensor::cuda::{self, Context, Kind, map, product_into};
use dioid_tensor::{Result, Tensor};

use super::factor::Factor;
use super::layer::{DeviceLayer, launch_projected, time_first};
use crate::cell::CellKind;
use crate::fused::plan::{GateStage, Optional, RnnPlan, hidden_plane, inner_plane, planes};

/// The inputs are the forward pass's, its residual, and the cotangents of its outputs.
pub fn run(plan: &RnnPlan, wanted: &[bool], cx: &mut Context<'_>) -> Result<()> {
    let RnnPlan { cell, directions, rows, steps, .. } = *plan;
    let (inputs, rest) = cx.all_inputs().split_at(plan.input_count());
    let (layer, saved) = (DeviceLayer::new(plan, inputs)?, cuda::dense(&rest[0])?);
    let (cotangents, scale) = scaled(&rest[1..], cuda::kind(layer.x.dtype()))?;
    let state = layer.state([cotangents.get(1), cotangents.get(2)])?;
    let cotangent = cuda::resident(&cotangents[0].to_dtype(saved.dtype())?)?;
    let carried = layer.unwritten(state.h.wide.shape())?;
    let sweep = layer.sweep(&state, &cotangent, Some(&saved), Some(&carried))?;
    let sums = DeviceGradients::new(&layer, wanted)?;

    let [width, direct] = layer.widths();
    let transposed = layer.recurrent_kernel.transpose(1, 2)?;
    let (to_h, to_inner) = (transposed.slice(1, ..direct)?, transposed.slice(1, direct..)?);
    for positions in layer.chunks()?.rev() {
        let chunk = |width| layer.factor(positions.len() * rows, width);
        let delta_p = chunk(width)?;
        let delta_q =
            if cell.kind == CellKind::ResetAfter { chunk(width)? } else { delta_p.clone() };
        // The factors of a projection's gradient: the cotangent of `h`, and `m`.
        let factors =
            if plan.projects { Some([chunk(plan.outputs)?, chunk(plan.units)?]) } else { None };
        for (index, position) in positions.clone().enumerate().rev() {
            let mut m = None;
            if let (Some(weights), Some([dh, all])) = (&layer.projection, &factors) {
                let (dh, dm) = (layer.rows_at(dh, index)?, m.insert(layer.rows_at(all, index)?));
                launch_projected("take_projected", &sweep, position, &dh)?;
                product_into(&dm.wide, dh.operand(), weights, false)?;
            }
            let (p, q) = (layer.rows_at(&delta_p, index)?, layer.rows_at(&delta_q, index)?);
            if cell.kind == CellKind::ResetBefore {
                layer.launch("deltas", &sweep, position, GateStage::Candidate, [&p, &q], None)?;
                product_into(
                    &state.inner.wide,
                    &q.operand().slice(2, direct..)?,
                    &to_inner,
                    false,
                )?;
            }
            layer.launch("deltas", &sweep, position, GateStage::Direct, [&p, &q], m.as_ref())?;
            product_into(&carried, &q.operand().slice(2, ..direct)?, &to_h, false)?;
        }
        let planes = saved.slice(1, positions.start * rows..positions.end * rows)?;
        sums.add(&layer, &positions, [&delta_p, &delta_q], &planes)?;
        if let (Some(sums), Some([dh, m])) = (&sums.projection, &factors) {
            product_into(sums, &dh.operand().transpose(1, 2)?, m.operand(), true)?;
        }
    }
    if plan.input(Optional::Hidden).is_some_and(|input| wanted[input]) && rows * steps > 0 {
        // Each step's kernel adds the product of the step after it, so none adds that of the first.
        for direction in 0..directions {
            let [sum, term] = [&state.h.wide, &carried].map(|x| x.slice(0, direction..=direction));
            map::add(&sum?, &layer.masked(term?, direction, &(0..1))?)?;
        }
    }

    let mut all = sums.of_inputs(plan, inputs)?;
    for (which, gradient) in [(Optional::Hidden, state.h), (Optional::Memory, state.inner)] {
        all.extend(plan.input(which).map(|_| Some(gradient.wide)));
    }
    let all = all.into_iter().zip(wanted).filter_map(|(own, &wanted)| own.filter(|_| wanted));
    let unscaled = |own: Tensor| scale.as_ref().map_or(Ok(own.clone()), |scale| &own * scale);
    cx.set_outputs(all.map(unscaled).collect::<Result<_>>()?)
}

/// The cotangents, and what the gradients must be multiplied by, if anything. In f16, the largest is raised to 1.
fn scaled(cotangents: &[Tensor], kind: Kind) -> Result<(Vec<Tensor>, Option<Tensor>)> {
    let tops = cotangents.iter().filter(|own| kind == Kind::F16 && !own.is_empty());
    let tops = tops.map(|own| own.abs()?.max_all()?.widened());
    let Some(top) = tops.reduce(|a, b| a?.maximum(b)).transpose()? else {
        return Ok((cotangents.to_vec(), None));
    };
    // NaN and 0 must not reach the other rows.
    let scale = top.lt(1)?.select(top.maximum(2f64.powi(-24)), 1)?;
    let raised = cotangents.iter().map(|own| own.widened()? / &scale).collect::<Result<_>>()?;
    Ok((raised, Some(scale)))
}

/// The wanted gradients that add up over chunks, shaped as a [`DeviceLayer`] holds their inputs.
struct DeviceGradients {
    /// It lies as the input does.
    x: Option<Tensor>,
    input_kernel: Option<Tensor>,
    recurrent_kernel: Option<Tensor>,
    /// `[D, 2GH]`.
    bias: Option<Tensor>,
    projection: Option<Tensor>,
}

impl DeviceGradients {
    fn new(layer: &DeviceLayer<'_>, wanted: &[bool]) -> Result<Self> {
        let plan = layer.plan;
        let wants = |tensors: Range<usize>| {
            (0..plan.directions)
                .any(|own| wanted[plan.weights(own)..][tensors.clone()].contains(&true))
        };
        let zeros = |wanted: bool, shape: &[usize]| wanted.then(|| layer.zeros(shape)).transpose();
        Ok(Self {
            x: zeros(wanted[0], time_first(plan, &layer.x)?.shape())?,
            input_kernel: zeros(wants(0..1), layer.input_kernel.shape())?,
            recurrent_kernel: zeros(wants(1..2), layer.recurrent_kernel.shape())?,
            bias: zeros(wants(plan.biases()), &[plan.directions, 2 * layer.widths()[0]])?,
            projection: zeros(
                wants(plan.biases().end..plan.tensors),
                &[plan.directions, plan.outputs, plan.units],
            )?,
        })
    }

    /// Adds a chunk's share, from the deltas of `p` and of `q` and the saved planes.
    fn add(
        &self,
        layer: &DeviceLayer<'_>,
        positions: &Range<usize>,
        deltas @ [delta_p, delta_q]: [&Factor; 2],
        saved: &Tensor,
    ) -> Result<()> {
        let RnnPlan { cell, directions, rows, inputs, outputs, .. } = *layer.plan;
        let [width, direct] = layer.widths();
        if let Some(sums) = &self.x {
            let sums = time_first(layer.plan, sums)?;
            let all = layer.product(delta_p.operand(), &layer.input_kernel.transpose(1, 2)?)?;
            let all = all.reshape([directions, positions.len(), rows, inputs])?;
            for direction in 0..directions {
                let own = layer.masked(all.index(0, direction)?, direction, positions)?;
                map::add(&layer.visited(&sums, direction, positions)?, &own)?;
            }
        }
        if let Some(sums) = &self.input_kernel {
            product_into(
                sums,
                &layer.inputs(positions)?.transpose(1, 2)?,
                delta_p.operand(),
                true,
            )?;
        }
        if let Some(sums) = &self.recurrent_kernel {
            let both = [(hidden_plane(cell), 0..direct), (inner_plane(cell), direct..width)];
            for (plane, gates) in both.into_iter().filter(|(_, gates)| !gates.is_empty()) {
                let start = plane * (saved.shape()[2] / planes(cell));
                let factors = saved.slice(2, start..start + outputs)?.to_dtype(layer.x.dtype())?;
                let deltas = delta_q.operand().slice(2, gates.clone())?;
                product_into(&sums.slice(2, gates)?, &factors.transpose(1, 2)?, &deltas, true)?;
            }
        }
        if let Some(sums) = &self.bias {
            for (side, deltas) in deltas.into_iter().enumerate() {
                map::add(&sums.slice(1, side * width..(side + 1) * width)?, &deltas.wide.sum(1)?)?;
            }
        }
        Ok(())
    }

    /// The gradients of `x` and of each direction's tensors, in their order and their layout.
    fn of_inputs(self, plan: &RnnPlan, inputs: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let mut all = vec![self.x];
        for direction in 0..plan.directions {
            let kernel = |sums: &Tensor| {
                let own = sums.index(0, direction)?;
                if plan.layout.has_gates_first() { own.transpose(0, 1) } else { Ok(own) }
            };
            for sums in [&self.input_kernel, &self.recurrent_kernel] {
                all.push(sums.as_ref().map(kernel).transpose()?);
            }
            let mut end = 0;
            for bias in &inputs[plan.weights(direction)..][plan.biases()] {
                end += bias.len();
                let own = |sums: &Tensor| sums.index(0, direction)?.slice(0, end - bias.len()..end);
                all.push(self.bias.as_ref().map(own).transpose()?);
            }
            if plan.projects {
                let own = self.projection.as_ref().map(|sums| sums.index(0, direction));
                all.push(own.transpose()?);
            }
        }
        Ok(all)
    }
}
