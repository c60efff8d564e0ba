//! The gradients that a backward pass sums, sheet by sheet.

use std::ops::Range;

use dioid_cpu::contract::{Accum, Packed};
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::simd::Level;
use dioid_tensor::Result;
use dioid_tensor::internal::FloatElement;
use dioid_tensor::op::ForwardContext;

use super::gates::{hidden_plane, inner_plane};
use super::products::{AWAKE, kernel_gradients, multiply, multiply_transposed};
use super::rows::{Rows, Total, add_rows};
use super::schedule::Place;
use super::sequence::Sequence;
use super::{Form, Optional, padded};
use crate::cell::Kind;

/// The parts of a sheet's line.
pub struct Columns {
    /// The slopes of `p`, and those of `q`, which are the same unless the reset comes after.
    pub p: Range<usize>,
    pub q: Range<usize>,
    /// The parts of `q` that came from `h`, and from `r * h`.
    pub direct: Range<usize>,
    pub candidate: Range<usize>,
    /// The factors of a projection's gradient: the cotangent of `h`, and `m`. Without one they are empty.
    pub dh: Range<usize>,
    pub m: Range<usize>,
}

impl Columns {
    pub fn new(form: &Form) -> Self {
        let Form { cell, units, .. } = *form;
        let p = 0..cell.gates() * units;
        let q = if cell.kind == Kind::ResetAfter { p.end..2 * p.end } else { p.clone() };
        let direct = q.start..q.start + cell.direct_gates() * units;
        let [outputs, units] = if form.projects { form.state_widths() } else { [0; 2] };
        let dh = q.end..q.end + outputs;
        Self { candidate: direct.end..q.end, m: dh.end..dh.end + units, p, q, direct, dh }
    }
}

/// The slopes of a chunk's places, and where to find what the kernels multiplied there.
pub struct Sheet<'a, F: FloatElement> {
    pub places: &'a [Place],
    pub slopes: MatRef<'a, F::Wide>,
    pub x: &'a Sequence<'a, F>,
    pub saved: &'a [F::Wide],
}

impl<F: FloatElement> Sheet<'_, F> {
    fn part(&self, cols: &Range<usize>) -> MatRef<'_, F::Wide> {
        self.slopes.block(0..self.places.len(), cols.clone())
    }

    /// A saved plane of each place, or with `None` its input. They are gathered only now, so that
    /// they are still in L2 when they are packed.
    fn factors(&self, form: &Form, plane: Option<usize>) -> memory::Result<Rows<F::Wide>> {
        let Some(plane) = plane else {
            let mut x = Rows::new(self.places.len(), form.inputs)?;
            self.x.gather(self.places, x.all_mut());
            return Ok(x);
        };
        let (width, start) = (form.saved_width::<F::Wide>(), plane * padded::<F::Wide>(form.units));
        let mut rows = Rows::new(self.places.len(), form.outputs)?;
        for (i, place) in self.places.iter().enumerate() {
            let saved = &self.saved[place.index * width + start..][..form.outputs];
            rows.all_mut().row(i).copy_from_slice(saved);
        }
        Ok(rows)
    }

    fn add_to_kernels(
        &self,
        form: &Form,
        [input, recurrent]: [Option<&mut [F::Wide]>; 2],
        accum: Accum,
    ) -> memory::Result<()> {
        let (columns, gates_first) = (Columns::new(form), form.layout.has_gates_first());
        let matrix = |sums, len| match gates_first {
            true => MatMut::new(sums, columns.p.len(), len),
            false => MatMut::new(sums, len, columns.p.len()),
        };
        let at = columns.direct.len();
        let halves =
            recurrent.map(|sums| matrix(sums, form.outputs)).map(|sums| match gates_first {
                true => sums.split_rows(at),
                false => sums.split_cols(at),
            });
        let (input, (direct, candidate)) =
            (input.map(|sums| matrix(sums, form.inputs)), halves.unzip());
        let [x, h, reset] = [None, Some(hidden_plane(form.cell)), Some(inner_plane(form.cell))]
            .map(|plane| move || self.factors(form, plane));
        let add = |slopes, uses| kernel_gradients(self.part(slopes), uses, gates_first, accum);
        if form.cell.is_lstm() {
            return add(&columns.p, [(&x, input), (&h, direct)]);
        }
        add(&columns.p, [(&x, input), (&x, None)])?;
        add(&columns.direct, [(&h, direct), (&h, None)])?;
        let candidate = candidate.filter(|_| !columns.candidate.is_empty());
        add(&columns.candidate, [(&reset, candidate), (&reset, None)])
    }

    /// The projection's gradient is `dhᵀ × m`.
    fn add_to_projection(
        &self,
        form: &Form,
        sums: &mut [F::Wide],
        accum: Accum,
    ) -> memory::Result<()> {
        let Columns { dh, m, .. } = Columns::new(form);
        let (m, sums) = (Packed::new(&self.part(&m))?, MatMut::new(sums, form.outputs, form.units));
        multiply_transposed(self.part(&dh), [Some(&m), None], [Some(sums), None], accum)
    }
}

/// One direction's part.
struct Direction<'a, F: FloatElement> {
    kernels: [Option<Total<'a, F>>; 2],
    projection: Option<Total<'a, F>>,
    /// The outputs for the bias tensors, each with the start of its part of `bias`.
    biases: Vec<(usize, &'a mut [F])>,
    /// The gradient of `b_x`, then that of `b_h`.
    bias: Scratch<F::Wide>,
    /// What the next sheet does with the kernels' gradients.
    accum: Accum,
}

pub struct Gradients<'a, F: FloatElement> {
    form: &'a Form,
    x: Option<Total<'a, F>>,
    directions: Vec<Direction<'a, F>>,
    initial: [Option<&'a mut [F::Wide]>; 2],
}

impl<'a, F: FloatElement> Gradients<'a, F> {
    /// Takes the outputs, one for each wanted input in order, of a call with `live` steps in all.
    pub fn new<'b: 'a>(
        form: &'a Form,
        wanted: &[bool],
        live: usize,
        cx: &mut ForwardContext<'b>,
    ) -> Result<Self> {
        let output = |input: usize| {
            wanted[input].then(|| wanted[..input].iter().filter(|&&wanted| wanted).count())
        };
        // The first sheet replaces the kernels' gradients, and each live step its part of the input's.
        let replaced = |input| live > 0 && (input > 0 || live == form.rows * form.steps);
        let mut take =
            |input| {
                output(input)
                    .map(|index| {
                        if replaced(input) {
                            cx.output::<F>(index)
                        } else {
                            cx.zeroed_output(index)
                        }
                    })
                    .transpose()
            };
        let total = |out: Option<&'b mut [F]>| out.map(Total::new).transpose();
        let (x, mut directions) = (total(take(0)?)?, Vec::new());
        for direction in 0..form.directions {
            let first = form.weights(direction);
            let kernels = [total(take(first)?)?, total(take(first + 1)?)?];
            let (width, mut biases) = (form.cell.gates() * form.units, Vec::new());
            for input in form.biases() {
                biases.extend(take(first + input)?.map(|out| ((input - 2) * width, out)));
            }
            let bias = Scratch::filled(2 * width, F::Wide::default())?;
            let projection = total(form.projection(direction).map_or(Ok(None), &mut take)?)?;
            directions.push(Direction { kernels, projection, biases, bias, accum: Accum::Replace });
        }
        let [h, c] = [Optional::Hidden, Optional::Memory]
            .map(|which| form.input(which).and_then(output).map(|index| cx.output(index)));
        Ok(Self { form, x, directions, initial: [h.transpose()?, c.transpose()?] })
    }

    pub fn wants_input(&self) -> bool {
        self.x.is_some()
    }

    pub fn wants_hidden(&self) -> bool {
        self.initial[0].is_some()
    }

    /// Adds a sheet's share. `kernel` is the transposed input kernel, if the input's gradient is wanted.
    pub fn add(
        &mut self,
        direction: usize,
        sheet: &Sheet<'_, F>,
        kernel: Option<&Packed<F::Wide>>,
    ) -> memory::Result<()> {
        let (form, level, columns) = (self.form, Level::current(), Columns::new(self.form));
        let places = sheet.places;
        let Form { rows, steps, inputs, .. } = *form;
        if let (Some(total), Some(kernel)) = (&mut self.x, kernel) {
            let mut dx = Rows::new(places.len(), inputs)?;
            let slopes = sheet.part(&columns.p);
            multiply(slopes, (kernel, 0), dx.all_mut(), Accum::Replace, AWAKE);
            let (sums, dx) = (total.sums(), dx.top(places.len()));
            for (i, &Place { row, time, .. }) in places.iter().enumerate() {
                let at = if form.time_major { time * rows + row } else { row * steps + time };
                let sums = &mut sums[at * inputs..][..inputs];
                match direction {
                    0 => sums.copy_from_slice(dx.row(i)),
                    _ => add_rows(level, dx.row_block(i..i + 1), sums),
                }
            }
        }
        let Direction { kernels, projection, biases, bias, accum } =
            &mut self.directions[direction];
        if !biases.is_empty() {
            // A sheet is summed apart first, so that the error grows with neither count alone.
            let mut sums = Scratch::filled(columns.q.end, F::Wide::default())?;
            add_rows(level, sheet.part(&(0..columns.q.end)), &mut sums);
            for (bias, part) in bias.chunks_mut(columns.p.len()).zip([&columns.p, &columns.q]) {
                add_rows(level, MatRef::new(&sums[part.clone()], 1, part.len()), bias);
            }
        }
        if let Some(total) = projection {
            sheet.add_to_projection(form, total.sums(), *accum)?;
        }
        let kernels = kernels.each_mut().map(|kernel| kernel.as_mut().map(Total::sums));
        sheet.add_to_kernels(form, kernels, std::mem::replace(accum, Accum::Add))
    }

    /// Takes the cotangents that are left after the first step of some rows.
    pub fn set_initial(&mut self, direction: usize, order: &[usize], states: &[Rows<F::Wide>; 2]) {
        let (rows, widths) = (self.form.rows, self.form.state_widths());
        for ((out, state), width) in self.initial.iter_mut().zip(states).zip(widths) {
            let Some(out) = out else { continue };
            for (rank, &row) in order.iter().enumerate() {
                let from = &state.top(order.len()).row(rank)[..width];
                out[(direction * rows + row) * width..][..width].copy_from_slice(from);
            }
        }
    }

    /// Rounds each sum into its output.
    pub fn round(self) {
        self.x.into_iter().for_each(Total::round);
        for Direction { kernels, projection, biases, bias, .. } in self.directions {
            kernels.into_iter().chain([projection]).flatten().for_each(Total::round);
            for (start, out) in biases {
                F::narrow_slice(&bias[start..start + out.len()], out);
            }
        }
    }
}
