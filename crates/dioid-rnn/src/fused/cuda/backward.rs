//! The backward pass, a chunk at a time from the last.
//!
//! cuBLAS multiplies every row, and the zeros of a row that is not live give NaN beside an infinite
//! weight. So no product is added to a state's cotangent in place: the kernels take its live rows.

use std::ops::Range;

use dioid_tensor::cuda::{self, Context, map, product_into};
use dioid_tensor::{Result, Tensor};

use super::{Call, launch_projected, time_first};
use crate::cell::Kind;
use crate::fused::gates::{Stage, hidden_plane, inner_plane, planes};
use crate::fused::{Form, Optional};

/// The inputs are the forward pass's, its saved planes, and the cotangents of its outputs.
pub fn backward(form: &Form, wanted: &[bool], cx: &mut Context<'_>) -> Result<()> {
    let Form { cell, directions, rows, steps, .. } = *form;
    let (inputs, rest) = cx.all_inputs().split_at(form.input_count());
    let (call, saved) = (Call::new(form, inputs)?, cuda::dense(&rest[0])?);
    let state = call.state([rest.get(2), rest.get(3)])?;
    let cotangent = cuda::resident(&rest[1].to_dtype(saved.dtype())?)?;
    let carried = call.unwritten(state.h.shape())?;
    let sweep = call.sweep(&state, &cotangent, Some(&saved), Some(&carried))?;
    let sums = Sums::new(&call, wanted)?;

    let [width, direct] = call.widths();
    let back = call.recurrent_kernel.transpose(1, 2)?;
    let (to_h, to_inner) = (back.slice(1, ..direct)?, back.slice(1, direct..)?);
    for positions in call.chunks()?.rev() {
        let chunk = |width| call.unwritten(&[directions, positions.len() * rows, width]);
        let of_p = chunk(width)?;
        let of_q = if cell.kind == Kind::ResetAfter {
            call.unwritten(of_p.shape())?
        } else {
            of_p.clone()
        };
        // The factors of a projection's gradient: the cotangent of `h`, and `m`.
        let factors =
            if form.projects { Some([chunk(form.outputs)?, chunk(form.units)?]) } else { None };
        for (index, position) in positions.clone().enumerate().rev() {
            let mut m = None;
            if let (Some(weights), Some([dh, all])) = (&call.projection, &factors) {
                let (dh, dm) = (call.rows_at(dh, index)?, m.insert(call.rows_at(all, index)?));
                launch_projected("take_projected", &sweep, position, &dh)?;
                product_into(dm, &dh, weights, false)?;
            }
            let (p, q) = (call.rows_at(&of_p, index)?, call.rows_at(&of_q, index)?);
            if cell.kind == Kind::ResetBefore {
                call.launch("slopes", &sweep, (position, Stage::Candidate), [&p, &q], None)?;
                product_into(&state.inner, &q.slice(2, direct..)?, &to_inner, false)?;
            }
            call.launch("slopes", &sweep, (position, Stage::Direct), [&p, &q], m.as_ref())?;
            product_into(&carried, &q.slice(2, ..direct)?, &to_h, false)?;
        }
        let planes = saved.slice(1, positions.start * rows..positions.end * rows)?;
        sums.add(&call, &positions, [&of_p, &of_q], &planes)?;
        if let (Some(sums), Some([dh, m])) = (&sums.projection, &factors) {
            product_into(sums, &dh.transpose(1, 2)?, m, true)?;
        }
    }
    if form.input(Optional::Hidden).is_some_and(|input| wanted[input]) && rows * steps > 0 {
        // No kernel follows the first step, to take what it carried back.
        for direction in 0..directions {
            let [sum, term] = [&state.h, &carried].map(|x| x.slice(0, direction..=direction));
            map::add(&sum?, &call.masked(term?, direction, &(0..1))?)?;
        }
    }

    let mut all = sums.of_inputs(form, inputs)?;
    for (which, gradient) in [(Optional::Hidden, state.h), (Optional::Memory, state.inner)] {
        all.extend(form.input(which).map(|_| Some(gradient)));
    }
    cx.set_outputs(
        all.into_iter().zip(wanted).filter_map(|(own, &wanted)| own.filter(|_| wanted)).collect(),
    )
}

/// The gradients that are wanted and that add up over chunks, shaped as a [`Call`] holds their inputs.
struct Sums {
    /// It lies as the input does.
    x: Option<Tensor>,
    input_kernel: Option<Tensor>,
    recurrent_kernel: Option<Tensor>,
    /// `[D, 2GH]`.
    bias: Option<Tensor>,
    projection: Option<Tensor>,
}

impl Sums {
    fn new(call: &Call<'_>, wanted: &[bool]) -> Result<Self> {
        let form = call.form;
        let wants = |tensors: Range<usize>| {
            (0..form.directions)
                .any(|own| wanted[form.weights(own)..][tensors.clone()].contains(&true))
        };
        let zeros = |wanted: bool, shape: &[usize]| wanted.then(|| call.zeros(shape)).transpose();
        Ok(Self {
            x: zeros(wanted[0], time_first(form, &call.x)?.shape())?,
            input_kernel: zeros(wants(0..1), call.input_kernel.shape())?,
            recurrent_kernel: zeros(wants(1..2), call.recurrent_kernel.shape())?,
            bias: zeros(wants(form.biases()), &[form.directions, 2 * call.widths()[0]])?,
            projection: zeros(
                wants(form.biases().end..form.tensors),
                &[form.directions, form.outputs, form.units],
            )?,
        })
    }

    /// Adds a chunk's share, from the slopes of `p` and of `q` and the saved planes.
    fn add(
        &self,
        call: &Call<'_>,
        positions: &Range<usize>,
        slopes @ [of_p, of_q]: [&Tensor; 2],
        saved: &Tensor,
    ) -> Result<()> {
        let Form { cell, directions, rows, inputs, outputs, .. } = *call.form;
        let [width, direct] = call.widths();
        if let Some(sums) = &self.x {
            let all = cuda::product(of_p, &call.input_kernel.transpose(1, 2)?)?;
            let all = all.reshape([directions, positions.len(), rows, inputs])?;
            for direction in 0..directions {
                let own = call.masked(all.index(0, direction)?, direction, positions)?;
                map::add(
                    &call.visited(&time_first(call.form, sums)?, direction, positions)?,
                    &own,
                )?;
            }
        }
        if let Some(sums) = &self.input_kernel {
            product_into(sums, &call.inputs(positions)?.transpose(1, 2)?, of_p, true)?;
        }
        if let Some(sums) = &self.recurrent_kernel {
            for (plane, gates) in
                [(hidden_plane(cell), 0..direct), (inner_plane(cell), direct..width)]
            {
                let start = plane * (saved.shape()[2] / planes(cell));
                let factors = saved.slice(2, start..start + outputs)?.transpose(1, 2)?;
                product_into(
                    &sums.slice(2, gates.clone())?,
                    &factors,
                    &of_q.slice(2, gates)?,
                    true,
                )?;
            }
        }
        if let Some(sums) = &self.bias {
            for (side, slopes) in slopes.into_iter().enumerate() {
                map::add(&sums.slice(1, side * width..(side + 1) * width)?, &slopes.sum(1)?)?;
            }
        }
        Ok(())
    }

    /// The gradients of `x` and of each direction's tensors, in their order and their layout.
    fn of_inputs(self, form: &Form, inputs: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let mut all = vec![self.x];
        for direction in 0..form.directions {
            let kernel = |sums: &Tensor| {
                let own = sums.index(0, direction)?;
                if form.layout.has_gates_first() { own.transpose(0, 1) } else { Ok(own) }
            };
            for sums in [&self.input_kernel, &self.recurrent_kernel] {
                all.push(sums.as_ref().map(kernel).transpose()?);
            }
            let mut end = 0;
            for bias in &inputs[form.weights(direction)..][form.biases()] {
                end += bias.len();
                let own = |sums: &Tensor| sums.index(0, direction)?.slice(0, end - bias.len()..end);
                all.push(self.bias.as_ref().map(own).transpose()?);
            }
            if form.projects {
                all.push(
                    self.projection.as_ref().map(|sums| sums.index(0, direction)).transpose()?,
                );
            }
        }
        Ok(all)
    }
}
