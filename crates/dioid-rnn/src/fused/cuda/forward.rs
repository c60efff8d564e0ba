//! The forward pass. Each chunk takes one product for `p`. Each of its positions then takes a product
//! for `q` and a launch of the gates' kernel, or two of each in a GRU that resets before the product.

use dioid_tensor::Result;
use dioid_tensor::cuda::{self, Context, product_into};

use super::factor::Factor;
use super::layer::{DeviceLayer, launch_projected};
use crate::cell::CellKind;
use crate::fused::plan::{GateStage, Optional, RnnPlan, planes};

/// Writes the outputs, the final states and, if it is wanted, the residual.
pub fn run(plan: &RnnPlan, cx: &mut Context<'_>) -> Result<()> {
    let RnnPlan { cell, directions, rows, steps, units, .. } = *plan;
    let (layer, states) = (DeviceLayer::new(plan, cx.all_inputs())?, plan.state_count());
    let initial = [Optional::Hidden, Optional::Memory];
    let given = |which| plan.input(which).map(|at| &cx.all_inputs()[at]);
    let mut state = layer.state(initial.map(given))?;
    if let Some(lengths) = given(Optional::Lengths) {
        // A row whose length is refused starts from NaN.
        let is_faulty = cuda::checks::outside(lengths, steps.saturating_add(1))?.unsqueeze(1)?;
        state.h.wide = cuda::dense(&is_faulty.select(f64::NAN, &state.h.wide)?)?;
    }
    layer.round(&mut state.h)?;
    if cell.kind == CellKind::ResetBefore {
        layer.round(&mut state.inner)?;
    }
    // The kernels write the wide type, which `set_outputs` rounds.
    let outputs =
        if steps == 0 { layer.zeros(cx.shape(0))? } else { layer.unwritten(cx.shape(0))? };
    let saved = cx.declared().get(1 + states).map(|like| {
        // A loop may copy the planes, with their padding.
        let is_padded = like.shape()[2] > planes(cell) * units;
        if is_padded { cx.zeroed_output(1 + states) } else { cx.output(1 + states) }
    });
    let saved = saved.transpose()?;

    let ([width, direct], sweep) =
        (layer.widths(), layer.sweep(&state, &outputs, saved.as_ref(), None)?);
    let q = Factor::from(layer.unwritten(&[directions, rows, width])?);
    let mut stages = Vec::new();
    for (stage, factor, columns) in [
        (GateStage::Direct, &state.h, 0..direct),
        (GateStage::Candidate, &state.inner, direct..width),
    ] {
        if !columns.is_empty() {
            let kernel = layer.recurrent_kernel.slice(2, columns.clone())?;
            stages.push((stage, q.wide.slice(2, columns)?, factor.operand(), kernel));
        }
    }
    let projection = layer.projection.as_ref().map(|weights| -> Result<_> {
        let h = Factor::from(layer.unwritten(&[directions, rows, plan.outputs])?);
        Ok((layer.factor(rows, units)?, weights.transpose(1, 2)?, h))
    });
    let projection = projection.transpose()?;
    let m = projection.as_ref().map(|(m, ..)| m);
    for positions in layer.chunks()? {
        let p = layer.product(&layer.inputs(&positions)?, &layer.input_kernel)?.into();
        for (index, position) in positions.enumerate() {
            let p = layer.rows_at(&p, index)?;
            for (stage, sums, factor, kernel) in &stages {
                product_into(sums, factor, kernel, false)?;
                layer.launch("gates", &sweep, position, *stage, [&p, &q], m)?;
            }
            if let Some((m, weights, h)) = &projection {
                product_into(&h.wide, m.operand(), weights, false)?;
                launch_projected("emit_projected", &sweep, position, h)?;
            }
        }
    }
    let finals = [state.h.wide.clone(), state.inner.wide.clone()].into_iter().take(states);
    cx.set_outputs([outputs].into_iter().chain(finals).collect())
}
