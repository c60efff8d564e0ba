//! A [small](super::small) log product as the step of a loop.
//!
//! Its layouts are examined once, and so are the exponentials of a right operand that all steps share. The
//! arithmetic is that of the same product outside a loop.

use dioid_cpu::logspace::Scale;
use dioid_cpu::matrix::{MatMut, MatRef};
use dioid_cpu::memory::Scratch;
use dioid_cpu::parallel::Threads;
use dioid_cpu::simd::Level;
use dioid_tensor::Result;
use dioid_tensor::internal::PreparedForward;
use dioid_tensor::op::Input;

use super::forward::Shifted;
use super::small::{SmallProduct, is_small, right_factors};
use crate::op::Wanted;
use crate::wide::Wide;

/// What is the same at every step.
struct Fixed<T> {
    size: [usize; 3],
    level: Level,
    scale: Scale,
    /// The right operand's factors, if all steps share it.
    right: Option<Scratch<T>>,
}

impl<T: Wide> Fixed<T> {
    /// `None` unless the `inputs`, of which the last two are the operands, are contiguous matrices of a small product.
    fn new(inputs: &[Input<'_>], scale: Scale) -> Result<Option<Self>> {
        let [.., a, b] = inputs else { return Ok(None) };
        let (&[.., m, k], &[.., n]) = (a.shape(), b.shape()) else { return Ok(None) };
        let (size, level) = ([m, k, n], Level::current().for_rows_of::<T>(k.max(n)));
        let is_plain = |x: &Input<'_>| x.dtype() == T::DTYPE && x.layout().range().is_some();
        if !is_small::<T>(level, size) || a.layout().len() != m * k || !inputs.iter().all(is_plain)
        {
            return Ok(None);
        }
        let right = match b.memory() {
            Some(_) => Some(right_factors(level, matrix(b, k, n)?, scale)?),
            None => None,
        };
        Ok(Some(Self { size, level, scale, right }))
    }

    /// One step's product. `room` holds the factors of a right operand that is not fixed.
    #[inline(always)]
    fn product<'a>(
        &'a self,
        [a, b]: [&Input<'a>; 2],
        room: &'a mut Option<Scratch<T>>,
    ) -> Result<SmallProduct<'a, T>> {
        let Self { size: [m, k, n], level, scale, .. } = *self;
        let (a, b) = (matrix(a, m, k)?, matrix(b, k, n)?);
        let right = match &self.right {
            Some(right) => right,
            None => room.insert(right_factors(level, b, scale)?),
        };
        Ok(SmallProduct { a, b, right, level })
    }
}

/// A contiguous input.
#[inline(always)]
fn matrix<'a, T: Wide>(x: &Input<'a>, rows: usize, cols: usize) -> Result<MatRef<'a, T>> {
    let (values, offset, _) = x.strided()?;
    Ok(MatRef::new(&values[offset..], rows, cols))
}

pub fn product_step<T: Wide>(inputs: &[Input<'_>]) -> Result<Option<PreparedForward>> {
    let Some(fixed) = Fixed::<T>::new(inputs, Scale::Factors)? else { return Ok(None) };
    Ok(Some(Box::new(move |cx| {
        let (inputs, [m, _, n], room) = (cx.all_inputs(), fixed.size, &mut None);
        let small = fixed.product([&inputs[0], &inputs[1]], room)?;
        let (y, mut sums) = (cx.output(0)?, cx.extra(0)?);
        let shaped = |values| MatMut::new(values, m, n);
        if !small
            .forward(MatMut::new(y, m, n), sums.as_deref_mut().map(|sums| MatMut::new(sums, m, n)))
        {
            Shifted::new(&small.a, &small.b, Threads::ONE)?.forward(shaped(y), sums.map(shaped))?;
        }
        Ok(())
    })))
}

pub fn gradient_step<T: Wide>(
    wanted: &Wanted,
    inputs: &[Input<'_>],
) -> Result<Option<PreparedForward>> {
    let Some(fixed) = Fixed::<T>::new(inputs, Scale::Weights)? else { return Ok(None) };
    let wanted = wanted.clone();
    Ok(Some(Box::new(move |cx| {
        let (inputs, [m, k, n], room) = (cx.all_inputs(), fixed.size, &mut None);
        let (g, sums) = (matrix(&inputs[0], m, n)?, matrix(&inputs[1], m, n)?);
        let small = fixed.product([&inputs[2], &inputs[3]], room)?;
        let [da, db] = wanted.buffers::<T>(cx)?;
        if !small.backward(g, sums, (wanted_matrix(da, m, k), wanted_matrix(db, k, n))) {
            let out = (wanted_matrix(da, m, k), wanted_matrix(db, k, n));
            Shifted::new(&small.a, &small.b, Threads::ONE)?.backward(&g, sums, out)?;
        }
        Ok(())
    })))
}

/// A gradient's buffer, which is empty unless it is wanted.
#[inline(always)]
fn wanted_matrix<T: Copy>(values: &mut [T], rows: usize, cols: usize) -> Option<MatMut<'_, T>> {
    (!values.is_empty()).then(|| MatMut::new(values, rows, cols))
}
