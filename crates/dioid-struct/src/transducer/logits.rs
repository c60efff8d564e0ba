//! Two entries of the log-softmax of each line of logits, without the others.
//!
//! The forward pass keeps each line's largest logit `top` and `log Σ exp(x - top)`, apart, so that a large offset
//! cancels exactly. With `p` the softmax and `g` the picks' cotangents, a line's gradient is `g` at the picks, less
//! `Σ g · p`. Each pass reads the logits once, where they lie and in their own dtype.

use dioid_cpu::dispatch;
use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::parallel::{ELEMENT_WORK, Threads};
use dioid_cpu::reduce::{self, MAX, Sum};
use dioid_cpu::simd::{self, Level, Real, Vector};
use dioid_tensor::internal::{FloatElement, Planning, hooks};
use dioid_tensor::op::{BackwardContext, ForwardContext, Input, SaveContext, ShapeContext};
use dioid_tensor::{Axis, Op, Result, Tensor, try_float};

use super::picks::Picks;
use super::{LENGTHS, OP};
use crate::model::checked_lengths;

/// The log-probabilities of the picks, `[B, T, U + 1, 2]`, in f32 or f64. They are 0 in padding, which is not read.
pub fn picked(logits: &Tensor, picks: &Picks) -> Result<Tensor> {
    Tensor::apply(Picked, &[logits, &picks.symbols, &picks.lengths[0], &picks.lengths[1]])
}

/// From the logits, the picks' symbols and the two lengths. Its residual has each line's two normalisers, of which
/// the first is -inf in padding.
pub struct Picked;

/// From the logits, the symbols, the normalisers and the cotangent.
pub struct Gradient;

impl Op for Picked {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        OP
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let logits = cx.input(0)?;
        let (shape, dtype) = ([&logits.shape()[..3], &[2]].concat(), logits.dtype().wide());
        cx.output(&shape, dtype)?;
        cx.extra(&shape, dtype)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        try_float!(cx.input(0)?.dtype(), F => normalise::<F>(cx))
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let inputs = [&cx.input(0)?, &cx.input(1)?, &cx.extra(0)?, &cx.cotangent(0)?];
        cx.set_gradient(0, Tensor::apply(Gradient, &inputs)?)
    }
}

impl Planning for Gradient {
    fn is_shortcut(&self, input: usize) -> bool {
        input == 2
    }
}

impl Op for Gradient {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        "Transducer_backward"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let logits = cx.input(0)?;
        cx.output(logits.shape(), logits.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        try_float!(cx.input(0)?.dtype(), F => differentiate::<F>(cx))
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    /// This one forms the softmax.
    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        // The normalisers only spare work. The logits get the whole derivative.
        cx.set_no_gradient(2);
        let (logits, weights) = (cx.input(0)?, cx.input(3)?);
        let is_read = cx.input(2)?.slice(3, ..1)?.ne(f64::NEG_INFINITY)?;
        let softmax = is_read.select(logits.widened()?, 0)?.softmax(3)?;
        let costs = is_read.select(cx.cotangent(0)?.widened()?, 0)?;
        let excess = (&costs - (&costs * &softmax)?.sum(Axis::keepdim(3))?)?;
        cx.set_gradient_with(0, |_| {
            ((softmax * &excess)? * weights.sum(Axis::keepdim(3))?.neg()?)?.to_dtype(logits.dtype())
        })?;
        cx.set_gradient_with(3, |cx| {
            excess.gather(3, &cx.input(1)?.unsqueeze(1)?.broadcast_to(weights.shape())?)
        })
    }
}

/// The lines of the logits, with the symbols of their picks.
struct Lines<'a, F> {
    values: &'a [F],
    first: usize,
    shape: &'a [usize],
    strides: &'a [isize],
    symbols: &'a [i64],
}

impl<'a, F: FloatElement> Lines<'a, F> {
    fn new(logits: Input<'a>, symbols: &'a [i64]) -> Result<Self> {
        let (values, first, strides) = logits.strided()?;
        Ok(Self { values, first, shape: logits.shape(), strides, symbols })
    }

    /// A line's row, frame and symbol.
    fn place(&self, line: usize) -> [usize; 3] {
        [
            line / self.shape[2] / self.shape[1],
            line / self.shape[2] % self.shape[1],
            line % self.shape[2],
        ]
    }

    fn picks(&self, [row, _, symbol]: [usize; 3]) -> [usize; 2] {
        [0, 1].map(|pick| self.symbols[2 * (row * self.shape[2] + symbol) + pick] as usize)
    }

    /// A line where it lies, or else copied into `room`.
    fn read<'b>(&'b self, place: [usize; 3], room: &'b mut [F::Wide]) -> &'b [F::Wide] {
        let offset =
            place.iter().zip(self.strides).map(|(&index, stride)| index as isize * stride).sum();
        let first = self.first.wrapping_add_signed(offset);
        if self.strides[3] == 1 {
            let line = &self.values[first..][..room.len()];
            return F::as_wide_slice(line).unwrap_or_else(|| {
                F::widen_slice(line, room);
                room
            });
        }
        for (to, at) in room.iter_mut().zip(0..) {
            *to = self.values[first.wrapping_add_signed(at * self.strides[3])].widen();
        }
        room
    }
}

fn normalise<F: FloatElement>(cx: &mut ForwardContext<'_>) -> Result<()> {
    let [logits, symbols, frames, lengths] = cx.inputs()?;
    let (out, kept) = (cx.output::<F::Wide>(0)?, cx.extra::<F::Wide>(0)?);
    let (shape, count, symbols) = (logits.shape(), out.len() / 2, symbols.values()?);
    let (frames, lengths) =
        (checked_lengths(frames, LENGTHS[0], shape[1])?, lengths.values::<i64>()?);
    let lines = Lines::<F>::new(logits, &symbols)?;
    let outputs = (MatMut::new(out, count, 2), kept.map(|kept| MatMut::new(kept, count, 2)));
    Ok(Threads::ALL.rows(
        count,
        shape[3].saturating_mul(2 * ELEMENT_WORK),
        outputs,
        |run, (mut out, mut kept), _| {
            let mut room = Scratch::new(shape[3])?;
            for (at, line) in run.enumerate() {
                let place @ [row, frame, symbol] = lines.place(line);
                let (mut picked, mut normalisers) =
                    ([0.0; 2].map(Real::of), [f64::NEG_INFINITY, 0.0].map(Real::of));
                if frame < frames[row] && symbol as i64 <= lengths[row] {
                    let logits = lines.read(place, &mut room);
                    (normalisers, picked) = log_softmax(logits, lines.picks(place));
                }
                out.row(at).copy_from_slice(&picked);
                kept.iter_mut().for_each(|kept| kept.row(at).copy_from_slice(&normalisers));
            }
            memory::Result::Ok(())
        },
    )?)
}

/// A line's normalisers, and its picks. They are NaN if it holds NaN or +inf, and -inf if it is all -inf.
#[inline(never)]
fn log_softmax<T: Real>(logits: &[T], picks: [usize; 2]) -> ([T; 2], [T; 2]) {
    let (top, sum) = dispatch!(Level::current(), |isa| {
        let top = reduce::fold(isa, &MAX, logits);
        let sum = reduce::fold_with(
            isa,
            &Sum,
            logits,
            #[inline(always)]
            |x| (x - Vector::splat(isa, top)).exp_or_zero(),
        );
        (top, sum)
    });
    match top {
        _ if top.is_finite() => {
            ([top, sum.ln()], picks.map(|pick| (logits[pick] - top) - sum.ln()))
        }
        _ if top == T::neg_infinity() => ([top, T::zero()], [top; 2]),
        _ => ([T::nan(); 2], [T::nan(); 2]),
    }
}

fn differentiate<F: FloatElement>(cx: &mut ForwardContext<'_>) -> Result<()> {
    let ([logits, symbols, normalisers, weights], out) = (cx.inputs()?, cx.output::<F>(0)?);
    let (symbols, normalisers, weights) =
        (symbols.values()?, normalisers.values::<F::Wide>()?, weights.values::<F::Wide>()?);
    let (lines, len, count) =
        (Lines::<F>::new(logits, &symbols)?, logits.shape()[3], weights.len() / 2);
    let (normalisers, weights) = (normalisers.as_chunks::<2>().0, weights.as_chunks::<2>().0);
    Ok(Threads::ALL.rows(
        count,
        len.saturating_mul(2 * ELEMENT_WORK),
        MatMut::new(out, count, len),
        |run, mut out, _| {
            let (mut room, mut wide) = (Scratch::new(len)?, Scratch::new(len)?);
            for (at, line) in run.enumerate() {
                if weights[line] == [0.0; 2].map(Real::of)
                    || normalisers[line][0].as_f64() == f64::NEG_INFINITY
                {
                    out.row(at).fill(F::default());
                    continue;
                }
                let place = lines.place(line);
                let mut write = |to: &mut [F::Wide]| {
                    gradient(
                        lines.read(place, &mut room),
                        normalisers[line],
                        lines.picks(place),
                        weights[line],
                        to,
                    )
                };
                match F::as_wide_mut(out.row_block(at..at + 1)) {
                    Ok(mut own) => write(own.row(0)),
                    Err(mut own) => {
                        write(&mut wide);
                        F::narrow_slice(&wide, own.row(0));
                    }
                }
            }
            memory::Result::Ok(())
        },
    )?)
}

#[inline(never)]
fn gradient<T: Real>(
    logits: &[T],
    [top, log_sum]: [T; 2],
    picks: [usize; 2],
    weights: [T; 2],
    out: &mut [T],
) {
    let weight = -(weights[0] + weights[1]);
    // Below this, a product would be subnormal.
    let floor =
        (T::min_positive_value() * T::of(8.0) / weight.abs().min(T::one())).ln().min(T::zero());
    dispatch!(Level::current(), |isa| {
        let [top, log_sum, floor, weight] =
            [top, log_sum, floor, weight].map(|x| Vector::splat(isa, x));
        simd::map(
            isa,
            [logits],
            out,
            #[inline(always)]
            |[x]| {
                let log_p = (x - top) - log_sum;
                log_p.gt(floor).keep(floor.max(log_p).exp_in_range(0)) * weight
            },
        );
    });
    picks.into_iter().zip(weights).for_each(|(pick, weight)| out[pick] += weight);
}
