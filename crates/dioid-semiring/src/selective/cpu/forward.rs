//! The forward pass of a batch of selective products.
//!
//! | Products | Route |
//! | --- | --- |
//! | many tiny ones | one to a SIMD lane |
//! | long sums with witnesses | tiles note the best run of terms, and the epilogue searches it |
//! | any other | the contraction driver, which notes the witnesses term by term if they are wanted |
//!
//! The kernels drop NaN terms, which makes the zero absorb an opposite infinity at no cost. So the
//! operands are searched for true NaN afterwards, while they are still in cache.

use std::ops::Range;

use dioid_cpu::contract::{
    ByRuns, Contraction, Epilogue, Kernel, LaneBatch, MaxMin, MaxPlus, MaxTimes, MinPlus, Plain,
    Search, Source, Sums, Transposed, Witnessed, for_products, gather_rows, lane_groups,
    suits_runs,
};
use dioid_cpu::matrix::MatMut;
use dioid_cpu::memory::Result;
use dioid_cpu::parallel::{Cut, Split, Threads};
use dioid_cpu::simd::{Level, Real};
use dioid_cpu::{dispatch, reduce};
use dioid_tensor::DType;
use dioid_tensor::internal::{FloatElement, Operands, by_item};
use dioid_tensor::op::ForwardContext;

use crate::rules::Selective;
use crate::wide::{Wide, WideOperands, line_maxima};

/// The product of floats.
pub fn product<F: FloatElement<Wide: Wide>>(
    semiring: Selective,
    cx: &mut ForwardContext<'_>,
    argmax: Option<&mut [i64]>,
) -> dioid_tensor::Result<()> {
    let (stored, y, winners) = (Operands::<F>::new(cx)?, cx.output::<F>(0)?, cx.extra(0)?);
    let out = Selected {
        bytes: by_item(bytemuck::cast_slice_mut(y), stored.count),
        dtype: F::DTYPE,
        store: |sums, bytes| F::narrow_slice(sums, bytemuck::cast_slice_mut(bytes)),
        argmax: argmax.map(|all| by_item(all, stored.count)),
        winners: winners.map(|all| by_item(all, stored.count)),
    };
    Ok(products(semiring, WideOperands::new(&stored), out)?)
}

/// Writes each product to a row of `out`.
pub fn products<T: Wide>(
    semiring: Selective,
    operands: WideOperands<'_, T>,
    out: Selected<'_, T>,
) -> Result<()> {
    let WideOperands { lhs, rhs, count, size: size @ [m, _, n] } = operands;
    let (level, is_float) = (Level::current(), out.dtype.is_float());
    let kernel = kernel(semiring, out.has_witnesses());
    for_products(count, size, out, |items, mut out, threads| {
        if operands.suit_lanes(1) {
            let mut lanes = LaneBatch::new(level, kernel, size)?;
            for (slots, items) in lane_groups::<T>(level, items) {
                lhs.interleave(items.clone(), &mut lanes.lhs)?;
                rhs.interleave(items.clone(), &mut lanes.rhs)?;
                let mut group = out.block(slots.clone(), 0..m * n);
                match group.in_place() {
                    Some(sums) => lanes.run(kernel, slots.len(), Some(sums), &mut ()),
                    None => lanes.run(kernel, slots.len(), None, &mut group),
                }
                if reduce::has_nan(level, lanes.lhs.values())
                    || reduce::has_nan(level, lanes.rhs.values())
                {
                    for (slot, item) in slots.zip(items) {
                        let (a, b) = (lhs.item(item), rhs.item(item));
                        spread_nan(&a, &b, out.item(slot, m, n), threads)?;
                    }
                }
            }
            return Ok(());
        }
        for (slot, item) in items.enumerate() {
            let (a, b, mut one) = (lhs.item(item), rhs.item(item), out.item(slot, m, n));
            let product = Contraction::new(kernel, &a, &b).threads(threads);
            if let Some(sums) = one.in_place() {
                product.write(sums)?;
            } else if is_float && one.has_witnesses() && suits_runs(size) {
                by_runs(semiring, &a, &b, one, threads)?;
            } else {
                product.run(None, one)?;
            }
            if is_float && (may_hold_nan(&a) || may_hold_nan(&b)) {
                spread_nan(&a, &b, out.item(slot, m, n), threads)?;
            }
        }
        Ok(())
    })
}

fn kernel<T: Real>(semiring: Selective, witnesses: bool) -> &'static dyn Kernel<T> {
    match (semiring, witnesses) {
        (Selective::MaxPlus, false) => &Plain(MaxPlus),
        (Selective::MinPlus, false) => &Plain(MinPlus),
        (Selective::MaxTimes, false) => &Plain(MaxTimes),
        (Selective::MaxMin, false) => &Plain(MaxMin),
        (Selective::MaxPlus, true) => &Witnessed(MaxPlus),
        (Selective::MinPlus, true) => &Witnessed(MinPlus),
        (Selective::MaxTimes, true) => &Witnessed(MaxTimes),
        (Selective::MaxMin, true) => &Witnessed(MaxMin),
    }
}

/// One product with long sums, and its witnesses. It copies the operands, for which the bound on an
/// integer product's memory has no room.
fn by_runs<T: Wide>(
    semiring: Selective,
    a: &dyn Source<T>,
    b: &dyn Source<T>,
    then: Selected<'_, T>,
    threads: Threads,
) -> Result<()> {
    let (transposed, mut stores) = (Transposed(b), (None, None));
    let rows = gather_rows(a, &mut stores.0, threads)?;
    let columns = gather_rows(&transposed, &mut stores.1, threads)?;
    macro_rules! run {
        ($algebra:ident) => {
            Contraction::new(&ByRuns($algebra), &rows, b)
                .threads(threads)
                .run(None, Search { algebra: $algebra, rows, columns, then })
        };
    }
    match semiring {
        Selective::MaxPlus => run!(MaxPlus),
        Selective::MinPlus => run!(MinPlus),
        Selective::MaxTimes => run!(MaxTimes),
        Selective::MaxMin => run!(MaxMin),
    }
}

/// The outputs of selective products, and the epilogue that writes them.
///
/// The results are held as bytes, so that one type serves every dtype that is computed in `T`.
pub struct Selected<'a, T> {
    pub bytes: MatMut<'a, u8>,
    pub dtype: DType,
    /// Converts sums to `dtype`.
    pub store: fn(&[T], &mut [u8]),
    pub argmax: Option<MatMut<'a, i64>>,
    /// The witnesses for the backward pass.
    pub winners: Option<MatMut<'a, i32>>,
}

impl<T: Wide> Selected<'_, T> {
    fn has_witnesses(&self) -> bool {
        self.argmax.is_some() || self.winners.is_some()
    }

    /// The results, if a kernel can write its sums straight to them.
    fn in_place(&mut self) -> Option<MatMut<'_, T>> {
        let (rows, is_plain) = (self.bytes.rows(), self.dtype == T::DTYPE && !self.has_witnesses());
        let bytes = self.bytes.as_slice().filter(|_| is_plain)?;
        Some(by_item(bytemuck::cast_slice_mut(bytes), rows))
    }

    fn block(&mut self, rows: Range<usize>, cols: Range<usize>) -> Selected<'_, T> {
        let size = self.dtype.size();
        Selected {
            bytes: self.bytes.block(rows.clone(), cols.start * size..cols.end * size),
            argmax: self.argmax.as_mut().map(|all| all.block(rows.clone(), cols.clone())),
            winners: self.winners.as_mut().map(|all| all.block(rows, cols)),
            dtype: self.dtype,
            store: self.store,
        }
    }

    /// One row, as the `m` by `n` result of one product.
    fn item(&mut self, slot: usize, m: usize, n: usize) -> Selected<'_, T> {
        Selected {
            bytes: self.bytes.item(slot, m, n * self.dtype.size()),
            argmax: self.argmax.as_mut().map(|all| all.item(slot, m, n)),
            winners: self.winners.as_mut().map(|all| all.item(slot, m, n)),
            dtype: self.dtype,
            store: self.store,
        }
    }
}

impl<T> Split for Selected<'_, T> {
    fn split(self, cut: Cut) -> (Self, Self) {
        let Self { bytes, dtype, store, argmax, winners } = self;
        let bytes = match cut {
            Cut::Rows(at) => bytes.split_rows(at),
            Cut::Cols(at) => bytes.split_cols(at * dtype.size()),
        };
        let (first, rest) = (argmax, winners).split(cut);
        let part = |bytes, (argmax, winners)| Self { bytes, dtype, store, argmax, winners };
        (part(bytes.0, first), part(bytes.1, rest))
    }
}

impl<T: Wide> Epilogue<T> for Selected<'_, T> {
    fn finish(&mut self, row: usize, col: usize, block: Sums<'_, T>) {
        let sums = block.values.as_ref();
        let mut out = self.block(row..row + sums.rows(), col..col + sums.cols());
        match (sums.as_slice(), out.bytes.as_slice()) {
            (Some(sums), Some(bytes)) => (out.store)(sums, bytes),
            _ => (0..sums.rows()).for_each(|i| (out.store)(sums.row(i), out.bytes.row(i))),
        }
        let Some(witnesses) = block.witnesses.as_ref().map(MatMut::as_ref) else { return };
        dispatch!(Level::current(), |_isa| {
            for i in 0..sums.rows() {
                if let Some(argmax) = &mut out.argmax {
                    for (slot, witness) in argmax.row(i).iter_mut().zip(witnesses.row(i)) {
                        *slot = witness.to_index();
                    }
                }
                if let Some(winners) = &mut out.winners {
                    let slots = winners.row(i).iter_mut();
                    for ((slot, witness), sum) in slots.zip(witnesses.row(i)).zip(sums.row(i)) {
                        *slot = if sum.is_finite() { witness.to_index() as i32 } else { -1 };
                    }
                }
            }
        });
    }
}

/// False if a quick look at a dense operand finds no NaN.
fn may_hold_nan<T: Real>(operand: &dyn Source<T>) -> bool {
    let dense = operand.in_place().and_then(|all| all.as_slice().or_else(|| all.t().as_slice()));
    dense.is_none_or(|values| reduce::has_nan(Level::current(), values))
}

/// Makes NaN each row of the result whose row of `a` has one, and likewise each column for `b`.
fn spread_nan<T: Wide>(
    a: &dyn Source<T>,
    b: &dyn Source<T>,
    mut out: Selected<'_, T>,
    threads: Threads,
) -> Result<()> {
    let ([m, _], [_, n], maxima) = (a.shape(), b.shape(), line_maxima(a, b, threads)?);
    for (line, &nan) in maxima.iter().enumerate().filter(|(_, top)| top.is_nan()) {
        let (rows, cols) =
            if line < m { (line..line + 1, 0..n) } else { (0..m, line - m..line - m + 1) };
        let Selected { mut bytes, dtype, store, argmax, winners } = out.block(rows, cols);
        for i in 0..bytes.rows() {
            bytes.row(i).chunks_exact_mut(dtype.size()).for_each(|slot| store(&[nan], slot));
        }
        argmax.into_iter().for_each(|mut argmax| argmax.fill(-1));
        winners.into_iter().for_each(|mut winners| winners.fill(-1));
    }
    Ok(())
}
