//! The forward pass of a selective product.

use std::ops::Range;

use dioid_cpu::contract::{
    Across, ByRuns, Contraction, Epilogue, Kernel, MaxMin, MaxPlus, MaxTimes, MinPlus, Plain,
    Rounded, Search, Source, Sums, Transposed, Widened, Witnessed, for_products, gather_rows,
    lane_groups, suits_runs,
};
use dioid_cpu::float::Float;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::parallel::{Cut, Split, Threads};
use dioid_cpu::simd::{Level, Real};
use dioid_cpu::{dispatch, reduce};
#[cfg(feature = "cuda")]
use dioid_tensor::cuda;
use dioid_tensor::internal::{
    BatchContext, Batched, FloatElement, Operands, Planning, ProductPlan, by_item, hooks,
};
use dioid_tensor::op::{BackwardContext, ForwardContext, SaveContext, ShapeContext};
use dioid_tensor::{DType, Op, Result, with_float};

use super::gradient::SelectiveGradient;
use super::{Selective, integer};
use crate::outputs::check_witnesses;

/// Gives the product, and its witnesses if `argmax`. The extra output holds the witnesses too, as
/// i32, with -1 wherever no gradient passes.
pub struct SelectiveProduct {
    pub semiring: Selective,
    pub argmax: bool,
}

impl Op for SelectiveProduct {
    hooks!(Planning, CudaOp);

    fn name(&self) -> &str {
        ["max_plus_matmul", "min_plus_matmul", "max_times_matmul", "max_min_matmul"]
            [self.semiring as usize]
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let [a, b] = cx.inputs()?;
        let shape = ProductPlan::folded_shape(a.shape(), b.shape());
        check_witnesses(a.shape(), &shape, 1)?;
        cx.output(&shape, a.dtype())?;
        if self.argmax {
            cx.output(&shape, DType::I64)?;
        }
        cx.extra(&shape, DType::I32)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let dtype = cx.input(0)?.dtype();
        with_float!(dtype, F => self.floats::<F>(cx), else => match dtype {
            DType::I32 => integer::product::<i32>(self, cx),
            _ => integer::product::<i64>(self, cx),
        })
    }

    fn save(&self, cx: &mut SaveContext<'_>) {
        if self.semiring.gradient_reads_operands() {
            cx.keep_inputs();
        }
    }

    fn backward(&self, cx: &mut BackwardContext<'_>) -> Result<()> {
        SelectiveGradient::backward(self.semiring, cx.extra(0)?, cx)
    }
}

impl Planning for SelectiveProduct {
    fn batch(&self, cx: &BatchContext<'_>) -> Batched {
        crate::batch::product(cx, 0, Self { ..*self })
    }
}

#[cfg(feature = "cuda")]
impl dioid_tensor::cuda::CudaOp for SelectiveProduct {
    fn forward(&self, cx: &mut cuda::Context<'_>) -> Result<()> {
        crate::cuda::selective::product(self.semiring, self.argmax, cx)
    }
}

impl Selective {
    fn kernel<T: Real>(self, witnesses: bool) -> &'static dyn Kernel<T> {
        match (self, witnesses) {
            (Self::MaxPlus, false) => &Plain(MaxPlus),
            (Self::MinPlus, false) => &Plain(MinPlus),
            (Self::MaxTimes, false) => &Plain(MaxTimes),
            (Self::MaxMin, false) => &Plain(MaxMin),
            (Self::MaxPlus, true) => &Witnessed(MaxPlus),
            (Self::MinPlus, true) => &Witnessed(MinPlus),
            (Self::MaxTimes, true) => &Witnessed(MaxTimes),
            (Self::MaxMin, true) => &Witnessed(MaxMin),
        }
    }

    /// One product with long sums, and its witnesses.
    fn by_runs<F: Float>(
        self,
        a: &dyn Source<F::Wide>,
        b: &dyn Source<F::Wide>,
        then: Outputs<'_, F>,
        threads: Threads,
    ) -> memory::Result<()> {
        let (flipped, mut stores) = (Transposed(b), (None, None));
        let rows = gather_rows(a, &mut stores.0, threads)?;
        let columns = gather_rows(&flipped, &mut stores.1, threads)?;
        macro_rules! run {
            ($algebra:ident) => {
                Contraction::new(&ByRuns($algebra), &rows, b)
                    .threads(threads)
                    .run(None, Search { algebra: $algebra, rows, columns, then })
            };
        }
        match self {
            Self::MaxPlus => run!(MaxPlus),
            Self::MinPlus => run!(MinPlus),
            Self::MaxTimes => run!(MaxTimes),
            Self::MaxMin => run!(MaxMin),
        }
    }
}

impl SelectiveProduct {
    fn floats<F: FloatElement>(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let operands = Operands::<F>::new(cx)?;
        let count = operands.count;
        let values = by_item(cx.output::<F>(0)?, count);
        let argmax =
            self.argmax.then(|| cx.output::<i64>(1)).transpose()?.map(|out| by_item(out, count));
        let winners = cx.extra::<i32>(0)?.map(|out| by_item(out, count));
        let out = Outputs { values, argmax, winners };
        Ok(for_products(count, operands.size, out, |items, out, threads| {
            products(self.semiring, &operands, items, out, threads)
        })?)
    }
}

/// Writes the products `items` to the rows of `out`. The kernels drop NaN terms, so the operands are
/// searched for NaN while they are in cache.
fn products<F: FloatElement>(
    semiring: Selective,
    operands: &Operands<'_, F>,
    items: Range<usize>,
    mut out: Outputs<'_, F>,
    threads: Threads,
) -> memory::Result<()> {
    let kernel = semiring.kernel(out.argmax.is_some() || out.winners.is_some());
    let [m, _, n] = operands.size;
    let pair = |item| (Widened(operands.lhs.get(item)), Widened(operands.rhs.get(item)));
    if let Some(level) = operands.across_lanes(1) {
        let mut across = Across::new(level, kernel, operands.size)?;
        for (slots, items) in lane_groups::<F::Wide>(level, items) {
            operands.interleave(items.clone(), &mut across)?;
            let mut rows = out.rows(slots.clone());
            match F::as_wide_mut(rows.values.reborrow()) {
                Ok(sums) if !kernel.has_witnesses() => {
                    across.run(kernel, slots.len(), Some(sums), &mut ())
                }
                _ => across.run(kernel, slots.len(), None, &mut rows),
            }
            if reduce::has_nan(level, across.lhs.values())
                || reduce::has_nan(level, across.rhs.values())
            {
                for (slot, (a, b)) in slots.zip(items.map(pair)) {
                    spread_nan(&a, &b, out.item(slot, m, n))?;
                }
            }
        }
        return Ok(());
    }
    for (slot, (a, b)) in items.map(pair).enumerate() {
        let product = Contraction::new(kernel, &a, &b).threads(threads);
        if kernel.has_witnesses() && suits_runs(operands.size) {
            semiring.by_runs(&a, &b, out.item(slot, m, n), threads)?;
        } else if kernel.has_witnesses() {
            product.run(None, out.item(slot, m, n))?;
        } else {
            product.write_rounded(out.values.item(slot, m, n))?;
        }
        if may_hold_nan(&a) || may_hold_nan(&b) {
            spread_nan(&a, &b, out.item(slot, m, n))?;
        }
    }
    Ok(())
}

struct Outputs<'a, F> {
    values: MatMut<'a, F>,
    argmax: Option<MatMut<'a, i64>>,
    winners: Option<MatMut<'a, i32>>,
}

impl<F: Float> Outputs<'_, F> {
    fn rows(&mut self, rows: Range<usize>) -> Outputs<'_, F> {
        Outputs {
            values: self.values.row_block(rows.clone()),
            argmax: self.argmax.as_mut().map(|all| all.row_block(rows.clone())),
            winners: self.winners.as_mut().map(|all| all.row_block(rows)),
        }
    }

    fn item(&mut self, slot: usize, m: usize, n: usize) -> Outputs<'_, F> {
        Outputs {
            values: self.values.item(slot, m, n),
            argmax: self.argmax.as_mut().map(|all| all.item(slot, m, n)),
            winners: self.winners.as_mut().map(|all| all.item(slot, m, n)),
        }
    }
}

impl<F: Float> Split for Outputs<'_, F> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let (first, rest) = (self.values, self.argmax, self.winners).split(cut);
        let [first, rest] =
            [first, rest].map(|(values, argmax, winners)| Self { values, argmax, winners });
        (first, rest)
    }
}

impl<F: Float> Epilogue<F::Wide> for Outputs<'_, F> {
    fn finish(&mut self, row: usize, col: usize, block: Sums<'_, F::Wide>) {
        if let Some(witnesses) = block.witnesses.as_ref().map(MatMut::as_ref) {
            let (rows, cols) = (row..row + witnesses.rows(), col..col + witnesses.cols());
            let argmax = self.argmax.as_mut().map(|all| all.block(rows.clone(), cols.clone()));
            let winners = self.winners.as_mut().map(|all| all.block(rows, cols));
            write_indices(block.values.as_ref(), witnesses, argmax, winners);
        }
        Rounded(self.values.reborrow()).finish(row, col, block);
    }
}

fn write_indices<T: Real>(
    values: MatRef<'_, T>,
    witnesses: MatRef<'_, T>,
    mut argmax: Option<MatMut<'_, i64>>,
    mut winners: Option<MatMut<'_, i32>>,
) {
    dispatch!(Level::current(), |_isa| {
        for i in 0..values.rows() {
            if let Some(argmax) = &mut argmax {
                for (slot, witness) in argmax.row(i).iter_mut().zip(witnesses.row(i)) {
                    *slot = witness.to_index();
                }
            }
            if let Some(winners) = &mut winners {
                for ((slot, witness), value) in
                    winners.row(i).iter_mut().zip(witnesses.row(i)).zip(values.row(i))
                {
                    *slot = if value.is_finite() { witness.to_index() as i32 } else { -1 };
                }
            }
        }
    });
}

/// False if a quick look at a dense operand finds no NaN.
fn may_hold_nan<T: Real>(operand: &dyn Source<T>) -> bool {
    let dense =
        operand.in_place().and_then(|matrix| matrix.as_slice().or_else(|| matrix.t().as_slice()));
    dense.is_none_or(|values| reduce::has_nan(Level::current(), values))
}

/// Makes NaN each row of the result whose row of `a` has one, and likewise each column for `b`.
fn spread_nan<F: Float>(
    a: &dyn Source<F::Wide>,
    b: &dyn Source<F::Wide>,
    mut out: Outputs<'_, F>,
) -> memory::Result<()> {
    let (level, m, n) = (Level::current(), out.values.rows(), out.values.cols());
    let mut maxima = Scratch::new(m + n)?;
    reduce::rows_of(level, &reduce::MAX, a, 0, &mut maxima[..m])?;
    reduce::rows_of(level, &reduce::MAX, &Transposed(b), 0, &mut maxima[m..])?;
    for (line, &nan) in maxima.iter().enumerate().filter(|(_, top)| top.partial_cmp(top).is_none())
    {
        let (rows, cols) =
            if line < m { (line..line + 1, 0..n) } else { (0..m, line - m..line - m + 1) };
        out.values.block(rows.clone(), cols.clone()).fill(F::narrow(nan));
        out.argmax.iter_mut().for_each(|all| all.block(rows.clone(), cols.clone()).fill(-1));
        out.winners.iter_mut().for_each(|all| all.block(rows.clone(), cols.clone()).fill(-1));
    }
    Ok(())
}
