//! Log-sum-exp and its relatives on the CPU.
//!
//! With `top = max x` and `sum = Σ exp(x - top)` along each line, the three forms are `top + ln sum`,
//! `exp(x - top) / sum` and `x - top - ln sum`.

use dioid_cpu::dispatch;
use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::parallel::{ELEMENT_WORK, Threads};
use dioid_cpu::reduce::{self, MAX, Sum};
use dioid_cpu::simd::{self, Isa, Level, Real, Vector};

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    LogSum,
    Weights,
    LogWeights,
}

pub fn normalise<T: Real>(
    form: Form,
    overflows_to_nan: bool,
    values: &[T],
    [outer, len, inner]: [usize; 3],
    out: &mut [T],
) -> memory::Result<()> {
    /// Elements that go through all the passes together, in cache.
    const BLOCK: usize = 4096;

    if values.is_empty() {
        out.fill(T::neg_infinity());
        return Ok(());
    }
    let (size, width) = (len * inner, out.len() / outer);
    let out = MatMut::new(out, outer, width);
    Threads::ALL.rows(outer, 3 * size * ELEMENT_WORK, out, |run, mut out, threads| {
        let (items, out) = (BLOCK.div_ceil(size), out.as_slice().expect("whole rows"));
        let blocks = values[run.start * size..run.end * size].chunks(items * size);
        blocks.zip(out.chunks_mut(items * width)).try_for_each(|(block, out)| {
            let sizes = [block.len() / size, len, inner];
            normalise_block(form, overflows_to_nan, block, sizes, out, threads)
        })
    })
}

fn normalise_block<T: Real>(
    form: Form,
    overflows_to_nan: bool,
    x: &[T],
    sizes: [usize; 3],
    out: &mut [T],
    threads: Threads,
) -> memory::Result<()> {
    let lines = sizes[0] * sizes[2];
    let mut scratch = Scratch::new(2 * lines + x.len())?;
    let (tops, rest) = scratch.split_at_mut(lines);
    let (sums, exps) = rest.split_at_mut(lines);
    reduce::axis(&MAX, x, sizes, tops, threads)?;
    if overflows_to_nan {
        // The line then counts as one that holds a NaN.
        tops.iter_mut().filter(|top| **top == T::infinity()).for_each(|top| *top = T::nan());
    }
    dispatch!(Level::current(), |isa| by_lines(
        isa,
        x,
        [tops],
        sizes,
        exps,
        #[inline(always)]
        |x, [top]| (x - top).exp_or_zero(),
    ));
    reduce::axis(&Sum, exps, sizes, sums, threads)?;
    // A sum is at least 1 where the maximum is finite, and 0 elsewhere.
    dispatch!(Level::current(), |isa| {
        let (one, lowest) = (Vector::of(isa, 1.0), Vector::splat(isa, T::neg_infinity()));
        simd::update(
            isa,
            [tops],
            sums,
            #[inline(always)]
            |sum, [top]| {
                let sum = if form == Form::Weights {
                    one / one.max(sum)
                } else {
                    one.max(sum).ln_in_range(0)
                };
                top.is_nan().select(top, sum)
            },
        );
        match form {
            Form::LogSum => simd::map(
                isa,
                [tops, sums],
                out,
                #[inline(always)]
                |[top, log]| top + log,
            ),
            Form::Weights => by_lines(
                isa,
                exps,
                [sums],
                sizes,
                out,
                #[inline(always)]
                |exp, [scale]| exp * scale,
            ),
            Form::LogWeights => by_lines(
                isa,
                x,
                [tops, sums],
                sizes,
                out,
                #[inline(always)]
                |x, [top, log]| top.eq(lowest).select(lowest, (x - top) - log),
            ),
        }
    });
    Ok(())
}

/// `out = f(x, margins)`, where each margin has one value for each line along the middle axis.
#[inline(always)]
fn by_lines<T: Real, S: Isa, const N: usize>(
    isa: S,
    x: &[T],
    margins: [&[T]; N],
    [_, len, inner]: [usize; 3],
    out: &mut [T],
    f: impl Fn(Vector<T, S>, [Vector<T, S>; N]) -> Vector<T, S>,
) {
    let run = if inner == 1 { len } else { inner };
    for (index, (x, out)) in x.chunks_exact(run).zip(out.chunks_exact_mut(run)).enumerate() {
        let first = if inner == 1 { index } else { index / len * inner };
        simd::for_vectors::<T, S>(
            isa,
            run,
            #[inline(always)]
            |at, n| {
                let value = Vector::load(isa, &x[at..][..n]);
                let mut own = [value; N];
                for i in 0..N {
                    let margin = &margins[i][first..];
                    own[i] = if inner == 1 {
                        Vector::splat(isa, margin[0])
                    } else {
                        Vector::load(isa, &margin[at..][..n])
                    };
                }
                f(value, own).store(&mut out[at..][..n]);
            },
        );
    }
}
