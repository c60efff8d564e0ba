//! The update on the CPU, in one pass over memory.

use std::array;
use std::borrow::Cow;
use std::ops::Range;

use dioid_cpu::dispatch;
use dioid_cpu::parallel::{Cut, ELEMENT_WORK, Split, Threads};
use dioid_cpu::simd::{Level, Real, Vector, for_vectors};
use dioid_tensor::Result;
use dioid_tensor::internal::FloatElement;
use dioid_tensor::op::ForwardContext;

use super::formula::Formula;
use super::rounding::Dither;

/// The elements widened at a time: few enough that three buffers of them stay in the L1 cache.
const CHUNK: usize = 1024;

pub fn run<F: FloatElement, const N: usize>(
    formula: impl Formula<N>,
    dither: Dither,
    cx: &mut ForwardContext<'_>,
) -> Result<()> {
    let (parameter, gradient) = (cx.input(0)?.values::<F>()?, cx.input(1)?.values::<F>()?);
    let mut moments: [Cow<'_, [F::Wide]>; N] = array::from_fn(|_| Cow::default());
    let mut next = Next { parameter: cx.output::<F>(0)?, moments: array::from_fn(|_| &mut [][..]) };
    for i in 0..N {
        moments[i] = cx.input(2 + i)?.values()?;
        next.moments[i] = cx.output(1 + i)?;
    }
    let current = Current {
        parameter: &parameter,
        gradient: &gradient,
        moments: moments.each_ref().map(|moment| &moment[..]),
    };
    let (level, work) = (Level::current(), (1 + N) * ELEMENT_WORK);
    Threads::ALL.runs(Cut::Cols, parameter.len(), CHUNK, work, next, |run, next, _| {
        in_wide_type(level, formula, dither.skip(run.start), current.part(run), next);
        Ok(())
    })
}

/// What a step reads. The slices are equally long.
#[derive(Clone, Copy)]
struct Current<'a, F, W, const N: usize> {
    parameter: &'a [F],
    gradient: &'a [F],
    moments: [&'a [W]; N],
}

impl<F, W, const N: usize> Current<'_, F, W, N> {
    fn part(self, run: Range<usize>) -> Self {
        Self {
            parameter: &self.parameter[run.clone()],
            gradient: &self.gradient[run.clone()],
            moments: self.moments.map(|moment| &moment[run.clone()]),
        }
    }
}

/// What a step writes. The slices are equally long.
struct Next<'a, F, W, const N: usize> {
    parameter: &'a mut [F],
    moments: [&'a mut [W]; N],
}

impl<F: Send, W: Send, const N: usize> Split for Next<'_, F, W, N> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let (head, tail) = Split::split(self.parameter, cut);
        let (heads, tails) = Split::split(self.moments, cut);
        (Self { parameter: head, moments: heads }, Self { parameter: tail, moments: tails })
    }
}

/// Runs the kernel on f32 and f64 as they are, and on f16 and bf16 a widened chunk at a time.
fn in_wide_type<F: FloatElement, const N: usize>(
    level: Level,
    formula: impl Formula<N>,
    dither: Dither,
    current: Current<'_, F, F::Wide, N>,
    mut next: Next<'_, F, F::Wide, N>,
) {
    if let Some(parameter) = F::as_wide_slice(current.parameter)
        && let Some(gradient) = F::as_wide_slice(current.gradient)
        && let Some(out) = F::as_wide_slice_mut(next.parameter)
    {
        let current = Current { parameter, gradient, moments: current.moments };
        return kernel(level, formula, current, Next { parameter: out, moments: next.moments });
    }
    let mut buffers = [[F::Wide::default(); CHUNK]; 3];
    for (index, rounded) in next.parameter.chunks_mut(CHUNK).enumerate() {
        let run = index * CHUNK..index * CHUNK + rounded.len();
        let [parameter, gradient, out] = buffers.each_mut().map(|buffer| &mut buffer[..run.len()]);
        let current = current.part(run.clone());
        F::widen_slice(current.parameter, parameter);
        F::widen_slice(current.gradient, gradient);
        let current = Current { parameter, gradient, moments: current.moments };
        let moments = next.moments.each_mut().map(|moment| &mut moment[run.clone()]);
        kernel(level, formula, current, Next { parameter: out, moments });
        dither.skip(run.start).round(level, out, F::DTYPE);
        F::narrow_slice(out, rounded);
    }
}

fn kernel<T: Real, const N: usize>(
    level: Level,
    formula: impl Formula<N>,
    current: Current<'_, T, T, N>,
    next: Next<'_, T, T, N>,
) {
    dispatch!(level, |isa| {
        // Local copies cannot alias the outputs, so the coefficients stay in registers.
        let (formula, current, next) = (formula, current, next);
        for_vectors::<T, _>(
            isa,
            next.parameter.len(),
            #[inline(always)]
            |at, n| {
                let parameter = Vector::load(isa, &current.parameter[at..][..n]);
                let gradient = Vector::load(isa, &current.gradient[at..][..n]);
                let mut moments = [gradient; N];
                for i in 0..N {
                    moments[i] = Vector::load(isa, &current.moments[i][at..][..n]);
                }
                let (parameter, moments) = formula.next(parameter, gradient, moments);
                parameter.store(&mut next.parameter[at..][..n]);
                for i in 0..N {
                    moments[i].store(&mut next.moments[i][at..][..n]);
                }
            },
        );
    });
}
