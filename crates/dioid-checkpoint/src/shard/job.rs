//! Visiting the pieces: taking them from the operands, sharing them among threads, and putting their
//! results in place. Results are taken in order, so threads change no bit.

use std::ops::Range;

use dioid_cpu::parallel::{self, Threads};
use dioid_tensor::internal::{Dims, Layout, Matrices, SliceMut};
use dioid_tensor::op::Input;
use dioid_tensor::{DType, Element, Result, Tensor, with_element, with_float};
use smallvec::SmallVec;

use super::{Cut, Pass, Product};

/// A range on each axis.
pub type Block = SmallVec<[Range<usize>; 6]>;

/// One pass over a product.
pub struct Job<'a> {
    pub product: &'a Product,
    pub cut: Cut,
    /// The operands, and last the cotangent if there is one.
    inputs: &'a [Input<'a>],
    /// Whether pieces are copied, even if their dtype stays.
    copies: bool,
    /// The pieces that may be in progress at once, and the threads within each.
    pub workers: usize,
    within: usize,
}

impl<'a> Job<'a> {
    pub fn new(product: &'a Product, pass: Pass, inputs: &'a [Input<'a>]) -> Result<Self> {
        // This refuses a broadcast view that would take days.
        with_element!(product.dtype, T => inputs[..2].iter().try_for_each(|&operand| Matrices::<T>::new(operand).map(drop)))?;
        let lhs = inputs[0].layout();
        let lacks_rows = lhs.shape().last() != Some(&1) && lhs.strides().last() != Some(&1);
        let copies = lacks_rows || inputs.iter().any(|input| !input.has_owner());
        let cut = Cut::new(product, pass, copies);
        let (threads, room) = (Threads::ALL.count(cut.work as usize), product.room());
        let workers =
            threads.min(room / cut.bytes).min(cut.pieces().try_into().unwrap_or(usize::MAX)).max(1);
        let within = (threads / workers)
            .min(1 + (room / workers).saturating_sub(cut.bytes) / cut.thread_bytes);
        Ok(Self { product, cut, inputs, copies, workers, within })
    }

    /// The block of the result that a tile covers.
    fn tile(&self, mut index: usize) -> Block {
        let axes = self.product.shapes[2].iter().zip(&self.cut.sizes).zip(&self.cut.counts);
        let mut block = Block::new();
        for ((&whole, &size), &count) in axes.rev() {
            block.insert(0, index % count * size..whole.min((index % count + 1) * size));
            index /= count;
        }
        block
    }

    /// The terms of one part of a sum.
    pub fn terms(&self, part: usize) -> Range<usize> {
        let (lhs, size) = (&self.product.shapes[0], self.cut.sizes[self.cut.sizes.len() - 1]);
        part * size..lhs[lhs.len() - 1].min((part + 1) * size)
    }

    /// The block of an operand that one part of a tile reads.
    fn block(&self, operand: usize, tile: &Block, part: usize) -> Block {
        let sizes = self.product.shapes[operand].iter();
        let mut block: Block = tile
            .iter()
            .zip(sizes)
            .map(|(range, &size)| if size == 1 { 0..1 } else { range.clone() })
            .collect();
        block[tile.len() - 1 - operand] = self.terms(part);
        block
    }

    fn piece(&self, input: &Input<'_>, block: &Block) -> Result<Tensor> {
        let layout = input.layout().block(block);
        let piece = input.with_layout(&layout);
        match (self.cut.dtype == input.dtype(), self.copies) {
            (false, _) => piece.cast(self.cut.dtype),
            (true, true) => piece.to_tensor()?.contiguous(),
            (true, false) => piece.to_tensor(),
        }
    }

    pub fn operands(&self, tile: &Block, part: usize) -> Result<Vec<Tensor>> {
        (0..2)
            .map(|operand| self.piece(&self.inputs[operand], &self.block(operand, tile, part)))
            .collect()
    }

    fn cotangent(&self, tile: &Block) -> Result<Tensor> {
        self.piece(&self.inputs[self.inputs.len() - 1], tile)
    }

    /// Computes `count` things, up to `workers` at a time, and takes each in turn.
    pub fn in_order<R: Send>(
        &self,
        count: usize,
        workers: usize,
        compute: impl Fn(usize) -> Result<R> + Sync,
        mut take: impl FnMut(usize, R) -> Result<()>,
    ) -> Result<()> {
        for first in (0..count).step_by(workers) {
            let mut results: Vec<_> =
                (first..count.min(first + workers)).map(|index| (index, None)).collect();
            parallel::for_each(results.iter_mut().collect(), workers, |(index, result)| {
                parallel::confined(self.within, || compute(*index))
                    .map(|found| *result = Some(found))
            })?;
            results
                .into_iter()
                .try_for_each(|(index, result)| take(index, result.expect("none failed")))?;
        }
        Ok(())
    }

    fn run(&self, f: impl FnOnce() -> Result<()> + Send) -> Result<()> {
        parallel::in_pool(self.workers * self.within, || parallel::confined(self.within, f))
    }

    /// Writes the values, and the witnesses if there is a second output.
    pub fn forward(&self, outputs: &mut [SliceMut<'_>]) -> Result<()> {
        let (tiles, parts, shape) = (self.cut.tiles(), self.cut.parts(), &self.product.shapes[2]);
        let (across, below) =
            if tiles >= self.workers { (self.workers, 1) } else { (1, self.workers) };
        let compute = |index| {
            let mut results = self.total(&self.tile(index), 0..parts, below)?;
            results[0] = results[0].to_dtype(self.product.dtype)?;
            Ok(results)
        };
        self.run(|| {
            self.in_order(tiles, across, compute, |index, results| {
                results.iter().zip(&mut *outputs).try_for_each(|(result, out)| {
                    with_element!(result.dtype(), T => place::<T>(result, shape, &self.tile(index), out, <[T]>::copy_from_slice))
                })
            })
        })
    }

    /// Adds the gradients of the `wanted` operands to `sums`.
    pub fn backward(&self, wanted: &[usize], sums: &mut [SliceMut<'_>]) -> Result<()> {
        let mut add = |tile: &Block, part: usize, gradients: Vec<Tensor>| {
            for ((&operand, sum), gradient) in wanted.iter().zip(&mut *sums).zip(gradients) {
                let (shape, block) =
                    (&self.product.shapes[operand], self.block(operand, tile, part));
                let gradient = gradient.to_dtype(self.product.dtype.wide())?;
                with_float!(gradient.dtype(), F => place::<F>(&gradient, shape, &block, sum, add_slice)?, else => ());
            }
            Ok(())
        };
        self.run(|| {
            if self.cut.parts() > 1 {
                let mut tiles = (0..self.cut.tiles()).map(|index| self.tile(index));
                return tiles.try_for_each(|tile| {
                    self.pull(&tile, 0..self.cut.parts(), self.cotangent(&tile)?, wanted, &mut add)
                });
            }
            let compute = |index| {
                self.gradients(&self.tile(index), 0, self.cotangent(&self.tile(index))?, wanted)
            };
            self.in_order(self.cut.tiles(), self.workers, compute, |index, gradients| {
                add(&self.tile(index), 0, gradients)
            })
        })
    }

    /// The gradients of one piece.
    pub fn gradients(
        &self,
        tile: &Block,
        part: usize,
        cotangent: Tensor,
        wanted: &[usize],
    ) -> Result<Vec<Tensor>> {
        let mut inputs = self.operands(tile, part)?;
        inputs.push(cotangent);
        self.product.direct.gradients(&inputs, wanted)
    }

    /// Whether pieces are computed more widely than the direct product is.
    pub fn is_promoted(&self) -> bool {
        self.cut.dtype == DType::F64 && self.product.dtype != DType::F64
    }
}

fn add_slice<T: std::ops::AddAssign + Copy>(sums: &mut [T], terms: &[T]) {
    sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum += term);
}

/// Calls `put` on each row of `piece` and its place in `out`, which is row-major and has `shape`.
fn place<T: Element>(
    piece: &Tensor,
    shape: &[usize],
    block: &Block,
    out: &mut SliceMut<'_>,
    put: impl Fn(&mut [T], &[T]),
) -> Result<()> {
    let (values, out) = (piece.as_input().values::<T>()?, out.reborrow().typed::<T>()?);
    let layout = Layout::contiguous("", shape)?.block(block);
    // Whole inner axes join the row.
    let outer = (1..shape.len()).rfind(|&axis| block[axis].len() < shape[axis]).unwrap_or(0);
    let (mut index, mut at) = (Dims::from_elem(0, outer), layout.offset());
    for row in values.chunks_exact(layout.shape()[outer..].iter().product()) {
        put(&mut out[at..][..row.len()], row);
        for axis in (0..outer).rev() {
            let stride = layout.strides()[axis].unsigned_abs();
            (index[axis], at) = (index[axis] + 1, at + stride);
            if index[axis] < block[axis].len() {
                break;
            }
            (index[axis], at) = (0, at - stride * block[axis].len());
        }
    }
    Ok(())
}
