//! Elementwise operations on the CPU. Each kernel sees one contiguous chunk of each input.

use dioid_cpu::float::Float;
use dioid_cpu::parallel::ELEMENT_WORK;
use dioid_cpu::pointwise::Function;
use dioid_cpu::simd::Level;
use num_traits::{PrimInt, WrappingAdd, WrappingMul, WrappingSub};

use super::operand::tensor_dtype;
use crate::cpu::strided::{self, CHUNK, Reader};
use crate::cpu::wide::{map_mixed, map_wide, write_chunk};
use crate::op::{ForwardContext, Input};
use crate::ops::unsuited;
use crate::{DType, Element, Result, bail, try_float, with_element, with_float, with_integer};

pub fn unary(function: Function, cx: &mut ForwardContext<'_>) -> Result<()> {
    let ([x], level) = (cx.inputs()?, Level::current());
    try_float!(x.dtype(), F => {
        let kernel = |x: [&[_]; 1], out: &mut [_]| function.apply(level, &x, out);
        map_wide::<F, 1>([x], x.shape(), cx.output(0)?, 2 * ELEMENT_WORK, &kernel)
    })
}

pub fn arithmetic(function: Function, cx: &mut ForwardContext<'_>) -> Result<()> {
    let (inputs, shape, level) = (cx.inputs()?, cx.output_shape(0)?, Level::current());
    let dtype = tensor_dtype(inputs);
    with_float!(dtype, F => {
        let out = cx.output(0)?;
        let kernel = |operands: [&[_]; 2], out: &mut [_]| function.apply(level, &operands, out);
        // Only a 16-bit type meets another dtype: a number beside it is kept in f32.
        if const { size_of::<F>() >= 4 } || inputs[0].dtype() == inputs[1].dtype() {
            return map_wide::<F, 2>(inputs, shape, out, ELEMENT_WORK, &kernel);
        }
        let rounded = |operands: [&[_]; 2], out: &mut [F]| write_chunk(out, |out| kernel(operands, out));
        map_mixed::<F, F>(inputs, shape, out, &rounded)
    }, else => with_integer!(dtype, T => {
        let kernel = |[a, b]: [&[T]; 2], out: &mut [T]| integers(function, a, b, out);
        strided::map(inputs, shape, cx.output(0)?, ELEMENT_WORK, &kernel)
    }, else => unsuited(dtype, "numbers")))
}

fn integers<T: PrimInt + WrappingAdd + WrappingSub + WrappingMul>(
    function: Function,
    a: &[T],
    b: &[T],
    out: &mut [T],
) -> Result<()> {
    match function {
        Function::Add => zip(a, b, out, |a, b| a.wrapping_add(&b)),
        Function::Sub => zip(a, b, out, |a, b| a.wrapping_sub(&b)),
        Function::Mul => zip(a, b, out, |a, b| a.wrapping_mul(&b)),
        Function::Maximum => zip(a, b, out, T::max),
        Function::Minimum => zip(a, b, out, T::min),
        _ if b.contains(&T::zero()) => return by_zero(),
        // Only the least integer over -1 overflows, and it wraps to itself.
        _ => zip(a, b, out, |a, b| a.checked_div(&b).unwrap_or(a)),
    }
    Ok(())
}

pub fn by_zero<T>() -> Result<T> {
    bail!(Value, "", "{BY_ZERO}")
}

pub const BY_ZERO: &str = "rhs holds an integer 0";

pub fn compare(relation: Function, cx: &mut ForwardContext<'_>) -> Result<()> {
    fn kernel<T: Element>(relation: Function, [a, b]: [&[T]; 2], out: &mut [bool]) {
        let (a, b) = if matches!(relation, Function::Gt | Function::Ge) { (b, a) } else { (a, b) };
        match relation {
            Function::Eq | Function::Ne => zip(a, b, out, |a, b| a == b),
            Function::Lt | Function::Gt => zip(a, b, out, |a, b| a < b),
            _ => zip(a, b, out, |a, b| a <= b),
        }
        if relation == Function::Ne {
            out.iter_mut().for_each(|is_equal| *is_equal = !*is_equal);
        }
    }

    let (inputs, shape, out) = (cx.inputs()?, cx.output_shape(0)?, cx.output(0)?);
    let dtype = tensor_dtype(inputs);
    with_float!(dtype, F => if const { size_of::<F>() < 4 } && inputs[0].dtype() != inputs[1].dtype() {
        return map_mixed::<F, bool>(inputs, shape, out, &|pair, out| kernel(relation, pair, out));
    }, else => ());
    with_element!(dtype, T => strided::map::<T, bool, 2>(inputs, shape, out, ELEMENT_WORK, &|pair, out| {
        kernel(relation, pair, out);
        Ok(())
    }))
}

pub fn logic(f: impl Fn(bool, bool) -> bool + Sync, cx: &mut ForwardContext<'_>) -> Result<()> {
    strided::map(cx.inputs()?, cx.output_shape(0)?, cx.output(0)?, ELEMENT_WORK, &|[a, b], out| {
        zip(a, b, out, &f);
        Ok(())
    })
}

pub fn select(cx: &mut ForwardContext<'_>) -> Result<()> {
    let ([mask, yes, no], shape) = (cx.inputs()?, cx.output_shape(0)?);
    let mask = Reader::<bool>::broadcast(mask, shape)?;
    with_element!(yes.dtype(), T => {
        let (yes, no) = (Reader::<T>::broadcast(yes, shape)?, Reader::<T>::broadcast(no, shape)?);
        let cursors = || (mask.cursor(), yes.cursor(), no.cursor());
        strided::for_chunks(cx.output::<T>(0)?, ELEMENT_WORK, cursors, |(mask, yes, no), start, out| {
            let choices = yes.chunk(start, out.len()).iter().zip(no.chunk(start, out.len()));
            for ((&take, slot), (&yes, &no)) in mask.chunk(start, out.len()).iter().zip(out).zip(choices) {
                *slot = if take { yes } else { no };
            }
            Ok(())
        })
    })
}

pub fn cast(to: DType, cx: &mut ForwardContext<'_>) -> Result<()> {
    let [x] = cx.inputs()?;
    if x.dtype().wide() == to {
        with_float!(x.dtype(), F => return convert(x, cx.output(0)?, &F::widen_slice), else => ());
    } else if to.wide() == x.dtype() {
        with_float!(to, F => return convert(x, cx.output(0)?, &F::narrow_slice), else => ());
    }
    // Through i64 or f64, which hold every value: two conversions a dtype instead of one a pair.
    if x.dtype().is_float() { through::<f64>(x, cx, to) } else { through::<i64>(x, cx, to) }
}

fn convert<A: Element, B: Element>(
    x: Input<'_>,
    out: &mut [B],
    f: &(dyn Fn(&[A], &mut [B]) + Sync),
) -> Result<()> {
    strided::map::<A, B, 1>([x], x.shape(), out, ELEMENT_WORK, &|[x], out| {
        f(x, out);
        Ok(())
    })
}

fn numbers<A: Element, B: Element>(from: &[A], to: &mut [B]) {
    for (slot, value) in to.iter_mut().zip(from) {
        *slot = B::from_number(value.to_number());
    }
}

fn through<M: Element>(x: Input<'_>, cx: &mut ForwardContext<'_>, to: DType) -> Result<()> {
    type Read<'a, M> = dyn Fn(usize, &mut [M]) + Sync + 'a;

    fn write<M: Element, B: Element>(read: &Read<'_, M>, out: &mut [B]) -> Result<()> {
        let room = || [M::default(); CHUNK];
        strided::for_chunks(out, ELEMENT_WORK, room, |middle, start, out| {
            read(start, &mut middle[..out.len()]);
            numbers(middle, out);
            Ok(())
        })
    }

    let mut finish =
        |read: &Read<'_, M>| with_element!(to, B => write::<M, B>(read, cx.output(0)?));
    with_element!(x.dtype(), A => {
        let reader = strided::Reader::<A>::new(x)?;
        finish(&|start, middle| numbers(reader.cursor().chunk(start, middle.len()), middle))
    })
}

/// `out[i] = f(a[i], b[i])`, in a form that the compiler vectorises.
#[inline(always)]
fn zip<T: Copy, O>(a: &[T], b: &[T], out: &mut [O], f: impl Fn(T, T) -> O) {
    for ((slot, &a), &b) in out.iter_mut().zip(a).zip(b) {
        *slot = f(a, b);
    }
}
