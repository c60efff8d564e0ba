//! The checks on a device. A value outside a semiring's domain is refused without a wait, since the kernels
//! stay in bounds on it. The other checks wait: only the host can finish them, or give the error its index.

use dioid_tensor::cuda::checks::distinct;
use dioid_tensor::cuda::{self, Context, CudaOp};
use dioid_tensor::{Device, ErrorKind, Result, Tensor, Tree};

use super::{Check, Guard, RefuseGain};
use crate::rules::Domain;
use crate::selective::cpu::integer::limits;

impl CudaOp for Guard {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let mut is_suspect = false;
        for x in cx.all_inputs() {
            let x = cuda::resident(&distinct(x)?)?;
            // An index into a piece, or among a loop's steps, would mean nothing to the caller.
            let has_index = x.len() <= self.block && self.steps.is_empty();
            self.for_pieces(&x, &mut |piece| match self.check {
                Check::Domain(domain, name) => {
                    self.refuse_outside(cx, domain, name, piece, has_index)
                }
                Check::Overflow { semiring, .. } => {
                    let (zero, greatest) = limits(semiring, x.dtype());
                    let is_large = piece.gt(greatest / 2)?.or(piece.lt(-(greatest / 2)))?;
                    is_suspect = is_suspect || is_large.and(piece.ne(zero))?.max_all()?.item()?;
                    Ok(())
                }
            })?;
        }
        if is_suspect {
            let copies = cx.all_inputs().to_vec().to_device(&Device::CPU)?;
            Tensor::apply(self.clone(), &copies.iter().collect::<Vec<_>>())?;
        }
        cx.zeroed_output(0).map(drop)
    }
}

impl Guard {
    /// Calls `f` with pieces of `x` that fit a block. A list of the k best stays whole.
    fn for_pieces(&self, x: &Tensor, f: &mut dyn FnMut(&Tensor) -> Result<()>) -> Result<()> {
        let has_ranks = matches!(self.check, Check::Domain(Domain::Descending, _));
        let axes = (0..x.rank()).filter(|&axis| !(has_ranks && axis == self.steps.len()));
        match axes.max_by_key(|&axis| x.shape()[axis]) {
            Some(axis) if x.len() > self.block && x.shape()[axis] > 1 => {
                let (half, axis) = (x.shape()[axis] / 2, axis as isize);
                self.for_pieces(&x.slice(axis, ..half)?, f)?;
                self.for_pieces(&x.slice(axis, half..)?, f)
            }
            _ if x.is_empty() => Ok(()),
            _ => f(x),
        }
    }

    fn refuse_outside(
        &self,
        cx: &Context<'_>,
        domain: Domain,
        name: &str,
        x: &Tensor,
        has_index: bool,
    ) -> Result<()> {
        let fault = format!("{name}{} {{value}}", if has_index { "[{at}] is" } else { " holds" });
        if let Domain::NonNegative = domain {
            let message = format!("{fault}, but the values of max_times must be at least 0");
            return cx.refuse_where(&x.lt(0)?, x, ErrorKind::Value, message);
        }
        let (axis, count) = (self.steps.len() as isize, x.shape()[self.steps.len()]);
        if count == 1 {
            return Ok(());
        }
        let (better, rule) =
            (x.slice(axis, ..count - 1)?, "those of kmax must be in descending order");
        let message = format!("{fault} and the next component is greater, but {rule}");
        cx.refuse_where(&better.lt(x.slice(axis, 1..))?, &better, ErrorKind::Value, message)
    }
}

impl CudaOp for RefuseGain {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let [gains] = cx.inputs()?;
        Tensor::apply(Self { ..*self }, &[&gains.to_device(&Device::CPU)?])?;
        cx.set_output(0, gains)
    }
}
