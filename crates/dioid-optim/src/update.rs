//! The fused operation that takes one parameter and its moments a step further.

use std::array;
use std::borrow::Cow;
use std::ops::Range;

use dioid_cpu::dispatch;
use dioid_cpu::parallel::{Cut, ELEMENT_WORK, Split, Threads};
use dioid_cpu::simd::{Isa, Level, Real, Vector, for_vectors};
#[cfg(feature = "cuda")]
use dioid_tensor::cuda;
use dioid_tensor::internal::{FloatElement, hooks};
use dioid_tensor::op::{ForwardContext, ShapeContext};
use dioid_tensor::{Op, Result, Tensor, bail, with_float};

use crate::rounding::Dither;

/// The elements widened at a time: few enough that three buffers of them stay in the L1 cache.
const CHUNK: usize = 1024;

/// One step's elementwise formula, for an algorithm that keeps `N` moments of each parameter.
pub trait Rule<const N: usize>: Copy + Send + Sync + 'static {
    /// The operation's name.
    const NAME: &'static str;

    /// The next parameter and moments. Implementations are `#[inline(always)]`.
    fn next<T: Real, S: Isa>(
        self,
        parameter: Vector<T, S>,
        gradient: Vector<T, S>,
        moments: [Vector<T, S>; N],
    ) -> (Vector<T, S>, [Vector<T, S>; N]);

    /// The same by basic operations on wide tensors, for a device: the parameter, then the moments.
    #[cfg(feature = "cuda")]
    fn of_tensors(
        self,
        parameter: Tensor,
        gradient: Tensor,
        moments: &[Tensor],
    ) -> Result<Vec<Tensor>>;
}

/// A float parameter and its moments, which have its shape and its wide dtype.
pub struct Leaf {
    pub parameter: Tensor,
    pub moments: Vec<Tensor>,
}

/// Applies `rule` in one pass over memory. The results are untracked.
pub fn update<const N: usize>(
    rule: impl Rule<N>,
    dither: Dither,
    parameter: &Tensor,
    gradient: &Tensor,
    moments: &[Tensor],
) -> Result<Leaf> {
    let detached = [parameter.detach(), gradient.detach()];
    let inputs: Vec<_> = detached.iter().chain(moments).collect();
    let mut outputs = Tensor::apply_many(Update(rule, dither), &inputs)?;
    Ok(Leaf { parameter: outputs.remove(0), moments: outputs })
}

/// Takes a parameter, its gradient and its moments, and gives the next parameter and moments.
struct Update<R, const N: usize>(R, Dither);

impl<R: Rule<N>, const N: usize> Op for Update<R, N> {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        R::NAME
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        // `Optimiser` has compared the inputs, since it can name their paths.
        let parameter = cx.input(0)?;
        cx.output(parameter.shape(), parameter.dtype())?;
        (0..N).try_for_each(|_| cx.output(parameter.shape(), parameter.dtype().wide()))
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let dtype = cx.input(0)?.dtype();
        with_float!(dtype, F => self.run::<F>(cx), else => {
            bail!(DType, R::NAME, "the parameter is {dtype}, not a float")
        })
    }
}

#[cfg(feature = "cuda")]
impl<R: Rule<N>, const N: usize> cuda::CudaOp for Update<R, N> {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        let [parameter, gradient] = cx.inputs()?.map(|x| x.widened());
        let mut next = self.0.of_tensors(parameter?, gradient?, &cx.all_inputs()[2..])?;
        let dtype = cx.declared()[0].dtype();
        if dtype != dtype.wide() {
            next[0] = self.1.round_tensor(&next[0], dtype)?;
        }
        cx.set_outputs(next)
    }
}

impl<R: Rule<N>, const N: usize> Update<R, N> {
    fn run<F: FloatElement>(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let (parameter, gradient) = (cx.input(0)?.values::<F>()?, cx.input(1)?.values::<F>()?);
        let mut moments: [Cow<'_, [F::Wide]>; N] = array::from_fn(|_| Cow::default());
        let mut next =
            Next { parameter: cx.output::<F>(0)?, moments: array::from_fn(|_| &mut [][..]) };
        for i in 0..N {
            moments[i] = cx.input(2 + i)?.values()?;
            next.moments[i] = cx.output(1 + i)?;
        }
        let now = Now {
            parameter: &parameter,
            gradient: &gradient,
            moments: moments.each_ref().map(|moment| &moment[..]),
        };
        let (level, work) = (Level::current(), (1 + N) * ELEMENT_WORK);
        Threads::ALL.runs(Cut::Cols, parameter.len(), CHUNK, work, next, |run, next, _| {
            in_wide_type(level, self.0, self.1.skip(run.start), now.part(run), next);
            Ok(())
        })
    }
}

/// What a step reads. The slices are equally long.
#[derive(Clone, Copy)]
struct Now<'a, F, W, const N: usize> {
    parameter: &'a [F],
    gradient: &'a [F],
    moments: [&'a [W]; N],
}

impl<F, W, const N: usize> Now<'_, F, W, N> {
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
        let mut halves = self.moments.map(|moment| Split::split(moment, cut));
        let heads = halves.each_mut().map(|(head, _)| std::mem::take(head));
        let tails = halves.map(|(_, tail)| tail);
        (Self { parameter: head, moments: heads }, Self { parameter: tail, moments: tails })
    }
}

/// Runs the kernel on f32 and f64 as they are, and on f16 and bf16 a widened chunk at a time.
fn in_wide_type<F: FloatElement, const N: usize>(
    level: Level,
    rule: impl Rule<N>,
    dither: Dither,
    now: Now<'_, F, F::Wide, N>,
    mut next: Next<'_, F, F::Wide, N>,
) {
    if let Some(parameter) = F::as_wide_slice(now.parameter)
        && let Some(gradient) = F::as_wide_slice(now.gradient)
        && let Some(out) = F::as_wide_slice_mut(next.parameter)
    {
        let now = Now { parameter, gradient, moments: now.moments };
        return kernel(level, rule, now, Next { parameter: out, moments: next.moments });
    }
    let mut buffers = [[F::Wide::default(); CHUNK]; 3];
    for (index, rounded) in next.parameter.chunks_mut(CHUNK).enumerate() {
        let run = index * CHUNK..index * CHUNK + rounded.len();
        let [parameter, gradient, out] = buffers.each_mut().map(|buffer| &mut buffer[..run.len()]);
        let now = now.part(run.clone());
        F::widen_slice(now.parameter, parameter);
        F::widen_slice(now.gradient, gradient);
        let now = Now { parameter, gradient, moments: now.moments };
        let moments = next.moments.each_mut().map(|moment| &mut moment[run.clone()]);
        kernel(level, rule, now, Next { parameter: out, moments });
        dither.skip(run.start).round(level, out, F::DTYPE);
        F::narrow_slice(out, rounded);
    }
}

fn kernel<T: Real, const N: usize>(
    level: Level,
    rule: impl Rule<N>,
    now: Now<'_, T, T, N>,
    next: Next<'_, T, T, N>,
) {
    dispatch!(level, |isa| {
        // Local copies cannot alias the outputs, so the coefficients stay in registers.
        let (rule, now, next) = (rule, now, next);
        for_vectors::<T, _>(
            isa,
            next.parameter.len(),
            #[inline(always)]
            |at, n| {
                let parameter = Vector::load(isa, &now.parameter[at..][..n]);
                let gradient = Vector::load(isa, &now.gradient[at..][..n]);
                let mut moments = [gradient; N];
                for i in 0..N {
                    moments[i] = Vector::load(isa, &now.moments[i][at..][..n]);
                }
                let (parameter, moments) = rule.next(parameter, gradient, moments);
                parameter.store(&mut next.parameter[at..][..n]);
                for i in 0..N {
                    moments[i].store(&mut next.moments[i][at..][..n]);
                }
            },
        );
    });
}
