//! What the backends on the CPU share: the operation's context, and the buffers of its gradients.

use std::ops::Range;
use std::sync::Arc;

use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory;
use dioid_cpu::simd::Real;
use dioid_tensor::internal::FloatElement;
use dioid_tensor::op::{ForwardContext, Input};
use dioid_tensor::{DType, Result, Tensor, bail};

use super::structures::Part;
use super::{Answer, BatchAxis, IntegerInput, Query, Residuals, product};

/// f32 or f64, as the element of a tensor and as a SIMD number.
pub trait WideFloat: Real + FloatElement<Wide = Self> {}

impl WideFloat for f32 {}
impl WideFloat for f64 {}

/// Each packed row's first step, and then the number of all steps. Rows that are padded have none.
pub type Starts = Option<Arc<Vec<usize>>>;

/// What a backend on the CPU is opened with.
pub struct CpuCall<'a, 'cx> {
    pub query: &'a Query,
    pub cx: &'a mut ForwardContext<'cx>,
    /// The inputs from the model's first integers on.
    pub integers: &'cx [Input<'cx>],
    pub starts: Starts,
}

impl<'a, 'cx> CpuCall<'a, 'cx> {
    /// Checks the lengths of packed rows.
    pub fn new(query: &'a Query, cx: &'a mut ForwardContext<'cx>) -> Result<Self> {
        let integers = &cx.all_inputs()[query.axes.len()..];
        let starts =
            query.packed.map(|lengths| starts(integers[lengths.0], query.indices.shape[0]));
        Ok(Self { query, cx, integers, starts: starts.transpose()?.map(Arc::new) })
    }

    pub fn is_f32(&self) -> bool {
        self.cx.all_inputs()[0].dtype() == DType::F32
    }

    pub fn integers(&self, input: IntegerInput) -> Input<'cx> {
        self.integers[input.0]
    }

    /// Where the rows lie in an input of scores.
    pub fn row_shape(&self, input: usize) -> RowShape {
        RowShape::new(self.query.axes[input], self.cx.all_inputs()[input].shape(), &self.starts)
    }
}

/// The starts of packed rows of these `lengths`, if they add up to `steps`.
fn starts(lengths: Input<'_>, steps: usize) -> Result<Vec<usize>> {
    let lengths = lengths.values::<i64>()?;
    if let Some(row) = lengths.iter().position(|&length| length < 0) {
        bail!(Value, "", "lengths[{row}] is {}, but must be at least 0", lengths[row]);
    }
    let sum: u128 = lengths.iter().map(|&length| length as u128).sum();
    if sum != steps as u128 {
        bail!(Value, "", "emissions has {steps} steps end to end, but lengths add up to {sum}");
    }
    let ends = lengths.iter().scan(0, |end, &length| {
        *end += length as usize;
        Some(*end)
    });
    Ok(memory::collected(lengths.len() + 1, std::iter::once(0).chain(ends))?)
}

/// Where the rows lie in an input: it is a matrix of lines, in which each row has a run of columns.
#[derive(Clone)]
pub struct RowShape {
    pub lines: usize,
    /// The columns of a row or, if rows are packed, of a step.
    len: usize,
    starts: Starts,
}

impl RowShape {
    pub fn new(axis: BatchAxis, shape: &[usize], starts: &Starts) -> Self {
        let (lines, len) = match axis {
            BatchAxis::First | BatchAxis::Packed => (1, product(&shape[1..])),
            BatchAxis::Second if shape[0] == 0 => (0, 0),
            BatchAxis::Second => (shape[0], product(&shape[2..])),
            BatchAxis::Absent => (1, product(shape)),
        };
        Self { lines, len, starts: starts.clone().filter(|_| axis == BatchAxis::Packed) }
    }

    pub fn columns(&self, row: usize) -> Range<usize> {
        let first = |row: usize| self.starts.as_ref().map_or(row, |starts| starts[row]) * self.len;
        first(row)..first(row + 1)
    }
}

/// The gradient of one input, for the whole batch.
///
/// A shared score may be used so often that adding its uses in f32 would drift, so they are added in f64.
pub enum InputGradient<'a, I> {
    Unwanted,
    /// That of an input with a batch axis, in the input's layout.
    Own(&'a mut [I], RowShape),
    /// That of a shared input as a residual, which has a separate gradient for each row.
    ByRow(&'a mut [f64], RowShape),
    /// That of a shared input as an output, and what will be added to it at the end.
    Shared(&'a mut [I], Tallies),
}

#[derive(Default)]
pub struct Tallies {
    /// What one thread adds for any row.
    serial: Vec<f64>,
    /// What each row that is swept adds, on any thread.
    by_row: Vec<f64>,
}

/// A tally of `len` numbers, which is allocated when it is first used.
fn allocated(tally: &mut Vec<f64>, len: usize) -> memory::Result<&mut [f64]> {
    if tally.is_empty() {
        *tally = memory::zeroed(len)?;
    }
    Ok(tally)
}

impl<I: Real> InputGradient<'_, I> {
    pub fn is_wanted(&self) -> bool {
        !matches!(self, Self::Unwanted)
    }

    /// The output, which is empty if it is not wanted.
    pub fn values(&mut self) -> &mut [I] {
        match self {
            Self::Own(values, _) | Self::Shared(values, _) => values,
            Self::Unwanted | Self::ByRow(..) => &mut [],
        }
    }

    /// Where one row adds, while no other thread does.
    pub fn of_row(&mut self, row: usize) -> memory::Result<RowGradient<'_, I>> {
        Ok(match self {
            Self::Unwanted => RowGradient::Unwanted,
            Self::Own(values, shape) => {
                let all = side_by_side(values, shape.lines);
                RowGradient::Own(all.into_block(0..shape.lines, shape.columns(row)))
            }
            Self::ByRow(values, shape) => RowGradient::Shared(&mut values[shape.columns(row)]),
            Self::Shared(values, tallies) => {
                RowGradient::Shared(allocated(&mut tallies.serial, values.len())?)
            }
        })
    }

    /// Where each row adds, on any thread, if it is among those that are `swept`.
    fn split(&mut self, swept: &[bool]) -> memory::Result<Vec<RowGradient<'_, I>>> {
        let mut split = memory::with_capacity(swept.len())?;
        match self {
            Self::Unwanted => split.resize_with(swept.len(), || RowGradient::Unwanted),
            Self::Own(values, shape) => {
                let mut rest = side_by_side(values, shape.lines);
                for row in 0..swept.len() {
                    let (own, later) = rest.split_cols(shape.columns(row).len());
                    split.push(RowGradient::Own(own));
                    rest = later;
                }
            }
            Self::ByRow(values, RowShape { len, .. }) => {
                split.extend(chunks(values, *len).take(swept.len()).map(RowGradient::Shared));
            }
            Self::Shared(values, Tallies { by_row, .. }) => {
                let (len, count) = (values.len(), swept.iter().filter(|&&is| is).count());
                let mut tallies = chunks(allocated(by_row, count.saturating_mul(len))?, len);
                let own = swept.iter().map(|&is_swept| is_swept.then(|| tallies.next()).flatten());
                split.extend(own.map(|own| own.map_or(RowGradient::Unwanted, RowGradient::Shared)));
            }
        }
        Ok(split)
    }
}

/// All rows of an input that has so many `lines`, as one matrix in which each row has a run of columns.
fn side_by_side<I: Copy>(values: &mut [I], lines: usize) -> MatMut<'_, I> {
    let width = values.len() / lines.max(1);
    MatMut::new(values, lines, width)
}

/// The gradients that an operation wants from a backend.
pub struct ScoreGradients<'a, I> {
    /// One for each input of scores.
    pub inputs: Vec<InputGradient<'a, I>>,
    /// Residuals start with unspecified contents. The first sweep clears each row just before it adds to
    /// it, which saves a pass over memory.
    pub needs_clearing: bool,
}

impl<'a, I: WideFloat> ScoreGradients<'a, I> {
    pub fn take(call: &mut CpuCall<'a, '_>) -> Result<Self> {
        let query = call.query;
        let mut inputs: Vec<_> = query.axes.iter().map(|_| InputGradient::Unwanted).collect();
        if let Answer::Counts(wanted) | Answer::Gradients(wanted) = &query.answer {
            for (output, &input) in wanted.iter().enumerate() {
                let values = call.cx.zeroed_output(output)?;
                inputs[input] = match query.axes[input] {
                    BatchAxis::Absent => InputGradient::Shared(values, Tallies::default()),
                    _ => InputGradient::Own(values, call.row_shape(input)),
                };
            }
        } else if query.residuals == Residuals::RowGradients {
            for (input, gradient) in inputs.iter_mut().enumerate() {
                let shape = call.row_shape(input);
                let kept = match query.axes[input] {
                    BatchAxis::Absent => {
                        call.cx.extra(input)?.map(|all| InputGradient::ByRow(all, shape))
                    }
                    _ => call.cx.extra(input)?.map(|all| InputGradient::Own(all, shape)),
                };
                *gradient = kept.unwrap_or(InputGradient::Unwanted);
            }
        }
        Ok(Self { inputs, needs_clearing: query.answer == Answer::Results })
    }

    pub fn is_wanted(&self) -> bool {
        self.inputs.iter().any(InputGradient::is_wanted)
    }

    /// Clears all rows at once, if they need it.
    pub fn clear(&mut self) {
        for input in self.inputs.iter_mut().filter(|_| self.needs_clearing) {
            match input {
                InputGradient::ByRow(values, _) => values.fill(0.0),
                _ => input.values().fill(I::zero()),
            }
        }
        self.needs_clearing = false;
    }

    /// One row's gradient for each input, while no other thread adds.
    pub fn of_row(&mut self, row: usize) -> memory::Result<Vec<RowGradient<'_, I>>> {
        self.inputs.iter_mut().map(|input| input.of_row(row)).collect()
    }

    /// Every row's gradients, row after row, for threads to add to. Each call must have the same rows `swept`.
    pub fn split(&mut self, swept: &[bool]) -> memory::Result<Vec<RowGradient<'_, I>>> {
        let mut by_row = memory::with_capacity(swept.len().saturating_mul(self.inputs.len()))?;
        let by_input = self.inputs.iter_mut().map(|input| Ok(input.split(swept)?.into_iter()));
        let mut by_input = by_input.collect::<memory::Result<Vec<_>>>()?;
        swept.iter().for_each(|_| by_row.extend(by_input.iter_mut().filter_map(Iterator::next)));
        Ok(by_row)
    }

    /// Adds the tallies to the outputs, in the rows' order.
    pub fn finish(&mut self) -> memory::Result<()> {
        for input in &mut self.inputs {
            let InputGradient::Shared(values, tallies) = input else { continue };
            for own in tallies.by_row.chunks(values.len().max(1)) {
                let sums = allocated(&mut tallies.serial, own.len())?;
                sums.iter_mut().zip(own).for_each(|(sum, own)| *sum += own);
            }
            for (value, sum) in values.iter_mut().zip(&tallies.serial) {
                *value = I::of(value.as_f64() + sum);
            }
        }
        Ok(())
    }
}

/// One row's gradient for one input.
pub enum RowGradient<'a, I> {
    Unwanted,
    Own(MatMut<'a, I>),
    Shared(&'a mut [f64]),
}

impl<I: Real> RowGradient<'_, I> {
    pub fn is_wanted(&self) -> bool {
        !matches!(self, Self::Unwanted)
    }

    pub fn clear(&mut self) {
        match self {
            Self::Unwanted => {}
            Self::Own(lines) => lines.fill(I::zero()),
            Self::Shared(line) => line.fill(0.0),
        }
    }

    /// Lowers to 1 the marginals of a row's own scores that rounding has taken above it.
    pub fn cap(&mut self) {
        let Self::Own(lines) = self else { return };
        for line in 0..lines.rows() {
            lines.row(line).iter_mut().for_each(|p| *p = if *p > I::one() { I::one() } else { *p });
        }
    }

    #[inline(always)]
    pub fn add(&mut self, part: Part, weight: f64) {
        match self {
            Self::Unwanted => {}
            Self::Own(lines) => lines.row(part.line)[part.offset] += I::of(weight),
            Self::Shared(line) => line[part.offset] += weight,
        }
    }
}

/// `values` in chunks of `len`, and then empty chunks for ever.
pub fn chunks<T>(values: &mut [T], len: usize) -> impl Iterator<Item = &mut [T]> {
    values.chunks_mut(len.max(1)).chain(std::iter::repeat_with(Default::default))
}

/// The rows' offsets, unless all are 0, as they are if no position is masked.
pub fn unless_zero(offsets: &[f64]) -> Result<Option<Tensor>> {
    let is_zero = offsets.iter().all(|&offset| offset == 0.0);
    (!is_zero).then(|| Tensor::from_slice(offsets, [offsets.len(), 1])).transpose()
}
