//! Log-sum-exp and `+`: a real product of shifted exponentials, with what that spoils recomputed.
//! [`dioid_cpu::logspace`] has the numerical argument.

mod across;
mod backward;
mod forward;

use std::ops::Range;

use dioid_cpu::contract::{Order, Source, Transposed, Widened, for_products, lane_groups};
use dioid_cpu::logspace::{Exponentials, Scale};
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::parallel::{Cut, ELEMENT_WORK, Threads};
use dioid_cpu::reduce;
use dioid_cpu::simd::{Level, Real};
#[cfg(feature = "cuda")]
use dioid_tensor::cuda;
use dioid_tensor::internal::{
    BatchContext, Batched, FloatElement, Matrices, Operands, Planning, ProductPlan, by_item, hooks,
    write_wide,
};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{Axis, DType, Op, Result, Tensor, try_float};

use self::across::LogAcross;
pub use self::forward::EXACT_WORK;
use crate::gradients::{self, Backward, Wanted, gradients_of};
use crate::memory::Sizes;
use crate::rules::{Constant, Rules, absorbing_sum};

pub struct Log;

impl Rules for Log {
    fn name(&self) -> &str {
        "log"
    }

    fn constant(&self, which: Constant, dtype: DType) -> Result<Tensor> {
        which.of(f64::NEG_INFINITY, 0.0, dtype)
    }

    fn matmul(&self, plan: &ProductPlan) -> Result<Tensor> {
        Tensor::apply(LogProduct, &[&plan.lhs, &plan.rhs])
    }

    fn mul(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        absorbing_sum(a, b, f64::NEG_INFINITY)
    }

    fn sum(&self, x: &Tensor, axis: Axis) -> Result<Tensor> {
        x.log_semiring_sum(axis)
    }

    fn is_logarithmic(&self) -> bool {
        true
    }

    fn scratch(&self, sizes: &Sizes) -> (f64, f64) {
        let [a, b, y] = sizes.elements();
        (
            if sizes.backward { a + a.max(b) + 2.0 * b + 4.0 * y } else { a + b + y }
                + (a + b) / 16.0,
            0.0,
        )
    }
}

/// The extra output holds each result's shifted sum: 0 where no gradient passes, and negative where
/// the result had to be recomputed.
struct LogProduct;

impl Op for LogProduct {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        "log_matmul"
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        declare(cx)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let dtype = cx.input(0)?.dtype();
        try_float!(dtype, F => cx.extra(0).and_then(|sums| product::<F>(cx, sums)))
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        cx.keep_inputs();
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        gradients::backward(
            cx,
            &[cx.input(0)?, cx.input(1)?, cx.cotangent(0)?, cx.extra(0)?],
            LogGradient,
        )
    }
}

impl Planning for LogProduct {
    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        crate::batch::product(cx, 0, Self)
    }
}

#[cfg(feature = "cuda")]
impl cuda::CudaOp for LogProduct {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        crate::cuda::log::product(cx)
    }
}

/// Declares a product, and an extra output of its shape in the wide type.
pub fn declare(cx: &mut ShapeContext<'_>) -> Result<()> {
    let [a, b] = cx.inputs()?;
    let shape = ProductPlan::folded_shape(a.shape(), b.shape());
    cx.output(&shape, a.dtype())?;
    cx.extra(&shape, a.dtype().wide())
}

/// Writes the log product of the first two inputs, and its shifted sums.
pub fn product<F: FloatElement>(
    cx: &mut ForwardContext<'_>,
    sums: Option<&mut [F::Wide]>,
) -> Result<()> {
    let operands = Operands::<F>::new(cx)?;
    let Operands { ref lhs, ref rhs, count, size: size @ [m, _, n] } = operands;
    let sums = sums.map(|sums| by_item(sums, count));
    write_wide(cx.output::<F>(0)?, |y| {
        Ok(for_products(
            count,
            size,
            (by_item(y, count), sums),
            |items, (mut y, mut sums), threads| {
                let mut across = operands
                    .across_lanes(2)
                    .map(|level| LogAcross::new(level, size))
                    .transpose()?;
                for (slots, items) in lane_groups::<F::Wide>(Level::current(), items) {
                    let kept = sums.as_mut().map(|sums| sums.row_block(slots.clone()));
                    let left = match &mut across {
                        Some(across) => across.forward(
                            &operands,
                            items.clone(),
                            y.row_block(slots.clone()),
                            kept,
                        )?,
                        None => u64::MAX,
                    };
                    for (slot, item) in left_over(left, slots, items) {
                        let (a, b) = (Widened(lhs.get(item)), Widened(rhs.get(item)));
                        let sums = sums.as_mut().map(|sums| sums.item(slot, m, n));
                        Shifted::new(&a, &b, threads)?.forward(y.item(slot, m, n), sums)?;
                    }
                }
                Ok(())
            },
        )?)
    })
}

/// The products of one vector's worth whose bit in `lanes` is set. They run one by one.
fn left_over(
    lanes: u64,
    slots: Range<usize>,
    items: Range<usize>,
) -> impl Iterator<Item = (usize, usize)> {
    let first = slots.start;
    slots.zip(items).filter(move |(slot, _)| (lanes >> (slot - first)) & 1 == 1)
}

/// Takes the operands, the cotangent and the shifted sums.
#[derive(Clone, Copy)]
struct LogGradient;

impl Backward for LogGradient {
    const NAME: &str = "log_matmul_backward";

    fn run<F: FloatElement>(&self, wanted: &Wanted, cx: &mut ForwardContext<'_>) -> Result<()> {
        let operands = Operands::<F>::new(cx)?;
        let Operands { ref lhs, ref rhs, count, size } = operands;
        let (g, sums) =
            (Matrices::<F>::new(cx.input(2)?)?, Matrices::<F::Wide>::new(cx.input(3)?)?);
        wanted.write::<F>(cx, count, |out| {
            Ok(for_products(count, size, out, |items, mut out, threads| {
                let mut across = operands
                    .across_lanes(2)
                    .map(|level| LogAcross::new(level, size))
                    .transpose()?;
                for (slots, items) in lane_groups::<F::Wide>(Level::current(), items) {
                    let da = out.0.as_mut().map(|all| all.row_block(slots.clone()));
                    let db = out.1.as_mut().map(|all| all.row_block(slots.clone()));
                    let left = match &mut across {
                        Some(across) => {
                            across.backward(&operands, (&g, &sums), items.clone(), (da, db))?
                        }
                        None => u64::MAX,
                    };
                    for (slot, item) in left_over(left, slots, items) {
                        let (a, b, g) =
                            (Widened(lhs.get(item)), Widened(rhs.get(item)), Widened(g.get(item)));
                        Shifted::new(&a, &b, threads)?.backward(
                            &g,
                            sums.get(item),
                            gradients_of(&mut out, slot, size),
                        )?;
                    }
                }
                Ok(())
            })?)
        })
    }

    #[cfg(feature = "cuda")]
    fn cuda(&self, inputs: &[Tensor], _: usize, sides: &[usize]) -> Result<Vec<Tensor>> {
        crate::cuda::log::gradients(inputs, sides)
    }
}

/// The operands of one product, with the maximum of each row of `a` and each column of `b`.
pub struct Shifted<'a, T> {
    a: &'a dyn Source<T>,
    b: &'a dyn Source<T>,
    /// `[m, k, n]`.
    size: [usize; 3],
    /// The rows' maxima, then the columns'. A line with a NaN has NaN.
    maxima: Scratch<T>,
    level: Level,
    threads: Threads,
}

impl<'a, T: Real> Shifted<'a, T> {
    pub fn new(
        a: &'a dyn Source<T>,
        b: &'a dyn Source<T>,
        threads: Threads,
    ) -> memory::Result<Self> {
        let ([m, k], [_, n], level) = (a.shape(), b.shape(), Level::current());
        let mut maxima = Scratch::new(m + n)?;
        let (rows, cols) = maxima.split_at_mut(m);
        for (lines, out) in [(a, rows), (&Transposed(b), cols)] {
            threads.runs(Cut::Rows, out.len(), 64, k * ELEMENT_WORK / 2, out, |run, out, _| {
                reduce::rows_of(level, &reduce::MAX, lines, run.start, out)
            })?;
        }
        Ok(Self { a, b, size: [m, k, n], maxima, level, threads })
    }

    pub fn maxima(&self) -> (&[T], &[T]) {
        self.maxima.split_at(self.size[0])
    }

    fn exponentials(&self, scale: Scale) -> [Exponentials<'_, T>; 2] {
        let (rows, cols) = self.maxima();
        [
            Exponentials { scores: self.a, shifts: rows, shifts_of: Order::Rows, scale },
            Exponentials { scores: self.b, shifts: cols, shifts_of: Order::Cols, scale },
        ]
    }
}
