//! The backward pass for residuals that hold each row's gradient: it only has to weight them.
//!
//! A gradient of 0 stays 0 whatever its weight, and a weight of 0 takes even an infinite gradient to 0. NaN stays.

use dioid_cpu::dispatch;
use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory;
use dioid_cpu::parallel::{ELEMENT_WORK, Threads};
use dioid_cpu::simd::{self, Level, Vector};
use dioid_tensor::op::ForwardContext;
use dioid_tensor::{DType, Result};

use crate::backend::cpu::{RowShape, WideFloat};
use crate::backend::{Answer, BatchAxis, Query, Residuals};

/// The inputs whose gradients a query asks for, if it is such a pass. Their residuals follow the weights.
pub fn wanted(query: &Query) -> Option<&[usize]> {
    match (&query.answer, &query.residuals) {
        (Answer::Gradients(wanted), Residuals::RowGradients) => Some(wanted),
        _ => None,
    }
}

pub fn on_cpu(query: &Query, wanted: &[usize], cx: &mut ForwardContext<'_>) -> Result<()> {
    match cx.input(0)?.dtype() {
        DType::F32 => run::<f32>(query, wanted, cx),
        _ => run::<f64>(query, wanted, cx),
    }
}

fn run<T: WideFloat>(query: &Query, wanted: &[usize], cx: &mut ForwardContext<'_>) -> Result<()> {
    let weights = cx.input(query.weights_input())?.values::<f64>()?;
    for (output, &input) in wanted.iter().enumerate() {
        let (of_rows, out) =
            (cx.input(query.weights_input() + 1 + output)?, cx.output::<T>(output)?);
        if query.axes[input] == BatchAxis::Absent {
            let mut sums = memory::zeroed::<f64>(out.len())?;
            for (own, &weight) in of_rows.values::<f64>()?.chunks(out.len()).zip(&*weights) {
                sums.iter_mut().zip(own).for_each(|(sum, &x)| *sum += weighted(x, weight));
            }
            out.iter_mut().zip(sums).for_each(|(out, sum)| *out = T::of(sum));
            continue;
        }
        let len = RowShape::new(query.axes[input], of_rows.shape(), &None).columns(0).len();
        let (gradients, count) = (of_rows.values::<T>()?, out.len() / len);
        let out = MatMut::new(out, count, len);
        Threads::ALL.rows(count, len * ELEMENT_WORK, out, |runs, mut out, _| {
            dispatch!(Level::current(), |isa| for (at, run) in runs.enumerate() {
                let weight = Vector::splat(isa, T::of(weights[run % weights.len()]));
                let zero = Vector::of(isa, 0.0);
                simd::map(
                    isa,
                    [&gradients[run * len..][..len]],
                    out.row(at),
                    #[inline(always)]
                    |[x]| (!(x.eq(zero) | (weight.eq(zero) & !x.is_nan()))).keep(x * weight),
                );
            });
            memory::Result::Ok(())
        })?;
    }
    Ok(())
}

fn weighted(x: f64, weight: f64) -> f64 {
    let vanishes = (x == 0.0) | ((weight == 0.0) & !x.is_nan());
    if vanishes { 0.0 } else { x * weight }
}
