//! The ordinary product on the CPU, by the contraction driver.

use dioid_cpu::contract::{Arithmetic, Contraction, Packed, Plain, Widened, for_products};
use dioid_cpu::matrix::MatMut;
use dioid_cpu::simd::MAX_LANES;

use crate::cpu::matrices::Matrices;
use crate::cpu::products::{Operands, by_item};
use crate::op::{ForwardContext, Input, PreparedForward};
use crate::{Result, try_float};

pub fn multiply(cx: &mut ForwardContext<'_>) -> Result<()> {
    try_float!(cx.input(0)?.dtype(), F => {
        let operands = Operands::<F>::new(cx)?;
        let out = by_item(cx.output::<F>(0)?, operands.count);
        Ok(for_products(operands.count, operands.size, out, |items, out, threads| {
            operands.multiply(&Plain(Arithmetic), items, out, threads)
        })?)
    })
}

/// [`multiply`] with `rhs` packed in the driver's panels, if it is one matrix whose values are known.
pub fn pack(rhs: Input<'_>) -> Result<Option<PreparedForward>> {
    let cols = rhs.shape()[rhs.shape().len() - 1];
    // A few columns would leave the panels mostly padding.
    if rhs.memory().is_none() || rhs.layout().len() == 0 || cols < MAX_LANES / 2 {
        return Ok(None);
    }
    try_float!(rhs.dtype(), F => {
        let rhs = Matrices::<F>::new(rhs)?;
        if rhs.count() > 1 {
            return Ok(None);
        }
        let packed = Packed::new(&Widened(rhs.get(0)))?;
        Ok(Some(Box::new(move |cx: &mut ForwardContext<'_>| {
            let lhs = Widened(Matrices::<F>::new(cx.input(0)?)?.get(0));
            let out = MatMut::new(cx.output::<F>(0)?, lhs.0.rows(), cols);
            Ok(Contraction::prepacked(&Plain(Arithmetic), &lhs, &packed).write_rounded(out)?)
        })))
    })
}
