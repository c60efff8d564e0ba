//! The forward pass.

use dioid_tensor::Result;
use dioid_tensor::cuda::{self, Context, product_into};

use super::{Call, launch_projected};
use crate::fused::gates::{Stage, planes};
use crate::fused::{Form, Optional};

/// The outputs, the final states and, if they are wanted, the saved planes.
pub fn forward(form: &Form, cx: &mut Context<'_>) -> Result<()> {
    let Form { cell, directions, rows, steps, units, .. } = *form;
    let (call, states) = (Call::new(form, cx.all_inputs())?, 1 + usize::from(cell.is_lstm()));
    let initial = [Optional::Hidden, Optional::Memory];
    let state =
        call.state(initial.map(|which| form.input(which).map(|at| &cx.all_inputs()[at])))?;
    let outputs = if steps == 0 { call.zeros(cx.shape(0))? } else { call.unwritten(cx.shape(0))? };
    let saved = cx.declared().get(1 + states).map(|like| {
        // A loop may copy the planes, with their padding.
        let is_padded = like.shape()[2] > planes(cell) * units;
        if is_padded { cuda::zeroed_like(like, like.shape()) } else { cx.output(1 + states) }
    });
    let saved = saved.transpose()?;

    let ([width, direct], sweep) =
        (call.widths(), call.sweep(&state, &outputs, saved.as_ref(), None)?);
    let q = call.unwritten(&[directions, rows, width])?;
    let mut stages = Vec::new();
    for (stage, factor, columns) in
        [(Stage::Direct, &state.h, 0..direct), (Stage::Candidate, &state.inner, direct..width)]
    {
        if !columns.is_empty() {
            let kernel = call.recurrent_kernel.slice(2, columns.clone())?;
            stages.push((stage, q.slice(2, columns)?, factor, kernel));
        }
    }
    let projection = call.projection.as_ref().map(|weights| -> Result<_> {
        let [m, h] = [units, form.outputs].map(|width| call.unwritten(&[directions, rows, width]));
        Ok((m?, weights.transpose(1, 2)?, h?))
    });
    let projection = projection.transpose()?;
    let m = projection.as_ref().map(|(m, ..)| m);
    for positions in call.chunks()? {
        let p = cuda::product(&call.inputs(&positions)?, &call.input_kernel)?;
        for (index, position) in positions.enumerate() {
            let p = call.rows_at(&p, index)?;
            for (stage, sums, factor, kernel) in &stages {
                product_into(sums, factor, kernel, false)?;
                call.launch("gates", &sweep, (position, *stage), [&p, &q], m)?;
            }
            if let Some((m, weights, h)) = &projection {
                product_into(h, m, weights, false)?;
                launch_projected("emit_projected", &sweep, position, h)?;
            }
        }
    }
    let finals = [state.h.clone(), state.inner.clone()].into_iter().take(states);
    cx.set_outputs([outputs].into_iter().chain(finals).chain(saved).collect())
}
