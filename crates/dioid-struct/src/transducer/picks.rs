//! Which two of its logits each point of a transducer uses.

use dioid_tensor::internal::hooks;
use dioid_tensor::op::{ForwardContext, ShapeContext};
use dioid_tensor::{DType, Op, Result, Tensor, bail};

use super::{LENGTHS, OP};
use crate::backend::structures::Fault;
use crate::lattice::Batch;
use crate::model::checked_lengths;

pub struct Picks {
    /// `[B, U + 1, 2]`: the blank, and the next symbol of the target. After its last, that is the blank too. So is
    /// a faulty symbol on a device, whose error comes later.
    pub symbols: Tensor,
    /// The frames and the symbols of each row.
    pub lengths: [Tensor; 2],
    /// Whether either was given.
    pub is_padded: [bool; 2],
}

impl Picks {
    pub fn new(batch: &Batch, targets: &Tensor, blank: usize, symbols: usize) -> Result<Self> {
        let lengths = |axis: usize| {
            let full = || {
                Tensor::scalar(batch.lens[axis] as i64)
                    .to_device(targets.device())?
                    .broadcast_to([batch.rows])
            };
            batch.lengths[axis].clone().map_or_else(full, Ok)
        };
        let (lengths, is_padded) =
            ([lengths(0)?, lengths(1)?], batch.lengths.each_ref().map(Option::is_some));
        Ok(Self {
            symbols: Tensor::apply(Pick { blank, symbols }, &[targets, &lengths[1]])?,
            lengths,
            is_padded,
        })
    }
}

/// From the targets and their lengths, which it checks, to the symbols.
pub struct Pick {
    pub blank: usize,
    pub symbols: usize,
}

impl Op for Pick {
    hooks!(CudaOp);

    fn name(&self) -> &str {
        OP
    }

    fn shapes(&self, cx: &mut ShapeContext<'_>) -> Result<()> {
        let shape = cx.input(0)?.shape();
        cx.output(&[shape[0], shape[1] + 1, 2], DType::I64)
    }

    fn forward(&self, cx: &mut ForwardContext<'_>) -> Result<()> {
        let ([targets, lengths], out) = (cx.inputs()?, cx.output::<i64>(0)?);
        let (longest, targets) = (targets.shape()[1], targets.values::<i64>()?);
        out.fill(self.blank as i64);
        for (row, len) in checked_lengths(lengths, LENGTHS[1], longest)?.into_iter().enumerate() {
            for (at, &symbol) in targets[row * longest..][..len].iter().enumerate() {
                match Fault::unless_below(at, symbol, "V", self.symbols) {
                    Err(fault) => bail!(Value, "", "targets[{row}, {at}] {}", fault.text),
                    Ok(symbol) if symbol == self.blank => {
                        bail!(Value, "", "targets[{row}, {at}] is {symbol}, which is the blank")
                    }
                    Ok(_) => out[2 * (row * (longest + 1) + at) + 1] = symbol,
                }
            }
        }
        Ok(())
    }
}
