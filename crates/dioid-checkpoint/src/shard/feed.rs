//! Double buffering for operands that stay on the host: each piece is copied to the device while the one
//! before it is computed.

use std::sync::{Mutex, PoisonError};

use dioid_tensor::op::Input;
use dioid_tensor::{Device, Result, Tensor, cuda};

use super::cut::{Ranges, ShardCut};
use super::tree::backward_order;

pub struct Feed {
    device: Device,
    /// The parts that each tile takes, in their order.
    order: Vec<usize>,
    ahead: Mutex<Prefetched>,
}

#[derive(Default)]
struct Prefetched {
    /// How many pieces were taken.
    taken: usize,
    /// The next one's block of each operand, and its copy.
    copies: Vec<(Ranges, Tensor)>,
}

impl Feed {
    /// With `descends`, the pass takes cotangents down the tree of the `parts`.
    pub fn new(device: &Device, parts: usize, descends: bool) -> Self {
        let order = if descends { backward_order(0..parts) } else { (0..parts).collect() };
        Self { device: device.clone(), order, ahead: Mutex::default() }
    }

    /// Calls `f` with the next piece's operands, which are those of `blocks`.
    pub fn with_next<R>(
        &self,
        cut: &ShardCut<'_>,
        inputs: &[Input<'_>],
        blocks: [Ranges; 2],
        f: impl FnOnce(Vec<Tensor>) -> Result<R>,
    ) -> Result<R> {
        let lock = || self.ahead.lock().unwrap_or_else(PoisonError::into_inner);
        let Prefetched { taken, mut copies } = std::mem::take(&mut *lock());
        let gpu = cuda::gpu(&self.device)?;
        let room = |operand: usize, block: &Ranges| {
            let shape: Vec<_> = block.iter().map(|range| range.len()).collect();
            cuda::unwritten(&self.device, &shape, inputs[operand].dtype())
        };
        let send = |operand: usize, (block, copy): &(Ranges, Tensor), stream| {
            let layout = inputs[operand].layout().block(block);
            cuda::upload(&inputs[operand].with_layout(&layout).to_tensor()?, copy, stream)
        };
        if !copies.iter().map(|(block, _)| block).eq(&blocks) {
            debug_assert_eq!(taken, 0, "pieces are taken in the feed's order");
            copies.clear();
            for (operand, block) in blocks.into_iter().enumerate() {
                copies.push((block.clone(), room(operand, &block)?));
                send(operand, &copies[operand], gpu.main())?;
            }
        }

        // A block that the next piece shares with this one stays.
        let (taken, mut next, mut fresh) = (taken + 1, Vec::new(), Vec::new());
        let (tile, part) = (taken / self.order.len(), self.order[taken % self.order.len()]);
        for (operand, held) in copies.iter().enumerate().filter(|_| tile < cut.tiles()) {
            let block = cut.block(operand, &cut.tile(tile), part);
            fresh.extend((block != held.0).then_some(operand));
            let copy = if block == held.0 { held.1.clone() } else { room(operand, &block)? };
            next.push((block, copy));
        }
        let converted = copies.into_iter().map(|(_, copy)| copy.to_dtype(cut.dtype));
        let result = gpu.side_by_side(
            || f(converted.collect::<Result<_>>()?),
            |stream| fresh.iter().try_for_each(|&operand| send(operand, &next[operand], stream)),
        )?;
        *lock() = Prefetched { taken, copies: next };
        Ok(result)
    }
}
