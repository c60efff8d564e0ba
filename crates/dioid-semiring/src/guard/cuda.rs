//! The checks on a device. The device only looks for suspect values. If it finds one, the host runs the
//! exact check and writes the message.

use dioid_tensor::cuda::{self, Context, CudaOp};
use dioid_tensor::{Device, Result, Tensor, Tree};

use super::{Check, Guard, RefuseGain};
use crate::rules::Domain;
use crate::selective::cpu::integer::limits;

impl CudaOp for Guard {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        for x in cx.all_inputs() {
            if cuda::any(x, |x| self.suspects(x))? {
                let copies = cx.all_inputs().to_vec().to_device(&Device::CPU)?;
                Tensor::apply(self.clone(), &copies.iter().collect::<Vec<_>>())?;
                break;
            }
        }
        cx.zeroed_output(0).map(drop)
    }
}

impl Guard {
    /// Bools, of which one is true if `x` may fail the check.
    fn suspects(&self, x: &Tensor) -> Result<Tensor> {
        let (steps, ranks) =
            (self.steps.len(), matches!(self.check, Check::Domain(Domain::Descending, _)));
        let axes = (0..x.rank()).filter(|&axis| !(ranks && axis == steps));
        match (axes.max_by_key(|&axis| x.shape()[axis]), self.check) {
            (Some(axis), _) if x.len() > self.block && x.shape()[axis] > 1 => {
                let (half, axis) = (x.shape()[axis] / 2, axis as isize);
                let any = |part: Tensor| self.suspects(&part)?.max_all();
                any(x.slice(axis, ..half)?)?.or(any(x.slice(axis, half..)?))
            }
            (_, Check::Domain(Domain::NonNegative, _)) => x.lt(0),
            (_, Check::Domain(Domain::Descending, _)) => {
                // A lone component is compared with itself.
                let (count, axis) = (x.shape()[steps], steps as isize);
                let pairs = (count - 1).max(1);
                x.slice(axis, ..pairs)?.lt(x.slice(axis, count - pairs..))
            }
            (_, Check::Overflow { semiring, .. }) => {
                let (zero, greatest) = limits(semiring, x.dtype());
                x.gt(greatest / 2)?.or(x.lt(-(greatest / 2)))?.and(x.ne(zero))
            }
        }
    }
}

impl CudaOp for RefuseGain {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let [gains] = cx.inputs()?;
        if cuda::any(gains, |gains| Ok(gains.clone()))? {
            return cx.set_output(0, &cuda::refusal(Self { ..*self }, gains)?);
        }
        cx.set_output(0, gains)
    }
}
