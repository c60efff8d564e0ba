//! Log-sum-exp, softmax and log-softmax.

use dioid_cpu::dispatch;
use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::parallel::{ELEMENT_WORK, Threads};
use dioid_cpu::reduce::{self, MAX, Sum};
use dioid_cpu::simd::{self, Isa, Level, Real, Vector};

use super::{Axis, unsuited};
use crate::cpu::wide::{wide_values, write_wide};
#[cfg(feature = "cuda")]
use crate::cuda;
use crate::layout::around;
use crate::op::batch::{BatchContext, Batched};
use crate::op::{BackwardContext, ForwardContext, Planning, SaveContext, ShapeContext, hooks};
use crate::{Op, Result, Tensor, with_float};

/// # Softmax
///
/// They take floats, and subtract the maximum first, so they are exact to rounding at any scale.
/// A line with a NaN gives NaN. So does a line with +inf, in its gradients too, except that its
/// log-sum-exp is +inf. A line that is all -inf has no weights: its softmax is 0, its log-softmax is
/// -inf, and it passes no gradient. An axis out of range is an error.
impl Tensor {
    /// `log Σ e^x` along an [axis](Axis); -inf if that is empty.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![1000.0f64, 1000.0], [2])?;
    /// assert_eq!(x.logsumexp(0)?.item::<f64>()?, 1000.0 + 2f64.ln());
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the dtype is not a float, or the axis is out of range.
    pub fn logsumexp(&self, axis: impl Into<Axis>) -> Result<Self> {
        self.normalise(axis.into(), Form::LogSum, Overflow::Nan)
    }

    /// The log semiring's sum: [`logsumexp`](Self::logsumexp), but a line with +inf passes no gradient.
    #[doc(hidden)]
    pub fn log_semiring_sum(&self, axis: Axis) -> Result<Self> {
        self.normalise(axis, Form::LogSum, Overflow::Weightless)
    }

    /// `e^x / Σ e^x` along an axis, in this tensor's shape.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![3.0, 3.0, f32::NEG_INFINITY], [3])?;
    /// assert_eq!(x.softmax(0)?.to_vec::<f32>()?, [0.5, 0.5, 0.0]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`logsumexp`](Self::logsumexp).
    pub fn softmax(&self, axis: isize) -> Result<Self> {
        self.normalise(Axis::keepdim(axis), Form::Weights, Overflow::Nan)
    }

    /// `x - log Σ e^x` along an axis, in this tensor's shape.
    ///
    /// ```
    /// # use dioid_tensor::Tensor;
    /// let x = Tensor::from_vec(vec![1000.0f32, 0.0], [2])?;
    /// assert_eq!(x.log_softmax(0)?.to_vec::<f32>()?, [0.0, -1000.0]);
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`logsumexp`](Self::logsumexp).
    pub fn log_softmax(&self, axis: isize) -> Result<Self> {
        self.normalise(Axis::keepdim(axis), Form::LogWeights, Overflow::Nan)
    }

    fn normalise(&self, axis: Axis, form: Form, overflow: Overflow) -> Result<Self> {
        Self::apply(Normalise { axis, form, overflow }, &[self])
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    LogSum,
    Weights,
    LogWeights,
}

/// The weights of a line with +inf.
#[derive(Clone, Copy, PartialEq)]
enum Overflow {
    Nan,
    /// All 0.
    Weightless,
}

struct Normalise {
    axis: Axis,
    form: Form,
    overflow: Overflow,
}

impl Op for Normalise {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        ["logsumexp", "softmax", "log_softmax"][self.form as usize]
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [x] = cx.inputs()?;
        let (_, reduced) = self.axis.resolve("", x.shape())?;
        if !x.dtype().is_float() {
            return unsuited(x.dtype(), "floats");
        }
        cx.output(if self.form == Form::LogSum { &reduced } else { x.shape() }, x.dtype())
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let [x] = cx.inputs()?;
        let sizes = around(x.shape(), self.axis.resolve("", x.shape())?.0);
        with_float!(x.dtype(), F => {
            write_wide(cx.output::<F>(0)?, |out| Ok(self.run(&wide_values::<F>(x)?, sizes, out)?))
        }, else => unsuited(x.dtype(), "floats"))
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        if self.form == Form::Weights { cx.keep_outputs() } else { cx.keep_inputs() }
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        let (shape, dtype) = (cx.input_shape(0)?, cx.input_dtype(0)?);
        let axis = self.axis.resolve("", shape)?.0 as isize;
        let (g, along) = (cx.cotangent(0)?.to_dtype(dtype.wide())?, Axis::keepdim(axis));
        let gradient = if self.form == Form::Weights {
            let y = cx.output(0)?.to_dtype(dtype.wide())?;
            let g = y.detach().sum(along)?.ne(0)?.select(g, 0)?;
            (&y * (&g - (&g * &y)?.sum(along)))?
        } else {
            // Weights come from the input: those from the rounded output would be far less accurate.
            let weights = cx.input(0)?.widened()?.normalise(along, Form::Weights, self.overflow)?;
            let live = weights.detach().sum(along)?.ne(0)?;
            if self.form == Form::LogSum {
                (weights * live.select(self.axis.restore(g)?, 0))?
            } else {
                let g = live.select(g, 0)?;
                (&g - (weights * g.sum(along)))?
            }
        };
        cx.set_gradient(0, gradient.to_dtype(dtype)?)
    }
}

impl Planning for Normalise {
    fn options(&self) -> String {
        format!("axis {}", self.axis.index())
    }

    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        cx.apply_stacked(Self { axis: self.axis.after_steps(cx.shape(0))?, ..*self })
    }
}

#[cfg(feature = "cuda")]
impl cuda::CudaOp for Normalise {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        let ([x], out) = (cx.inputs()?, cx.output(0)?);
        let sizes = around(x.shape(), self.axis.resolve("", x.shape())?.0);
        cuda::reduce::normalise(self.form as i32, self.overflows_to_nan(), &out, x, sizes)
    }
}

impl Normalise {
    /// Whether the result for a line with +inf is NaN.
    fn overflows_to_nan(&self) -> bool {
        self.overflow == Overflow::Nan && self.form != Form::LogSum
    }

    fn run<T: Real>(
        &self,
        values: &[T],
        [outer, len, inner]: [usize; 3],
        out: &mut [T],
    ) -> memory::Result<()> {
        /// Elements that go through all the passes together, in cache.
        const SLAB: usize = 4096;

        if values.is_empty() {
            out.fill(T::neg_infinity());
            return Ok(());
        }
        let (size, width) = (len * inner, out.len() / outer);
        let out = MatMut::new(out, outer, width);
        Threads::ALL.rows(outer, 3 * size * ELEMENT_WORK, out, |run, mut out, threads| {
            let (items, out) = (SLAB.div_ceil(size), out.as_slice().expect("whole rows"));
            let slabs = values[run.start * size..run.end * size].chunks(items * size);
            slabs.zip(out.chunks_mut(items * width)).try_for_each(|(slab, out)| {
                self.slab(slab, [slab.len() / size, len, inner], out, threads)
            })
        })
    }

    fn slab<T: Real>(
        &self,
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
        if self.overflows_to_nan() {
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
                    let sum = if self.form == Form::Weights {
                        one / one.max(sum)
                    } else {
                        one.max(sum).ln_in_range(0)
                    };
                    top.is_nan().select(top, sum)
                },
            );
            match self.form {
                Form::LogSum => super::arithmetic::zip(tops, sums, out, |top, log| top + log),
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
