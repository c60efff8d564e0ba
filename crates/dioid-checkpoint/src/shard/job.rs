//! Visiting the pieces: taking them from the operands, sharing them among threads, and putting their
//! results in place. Results are taken in order, so threads change no bit.

use std::ops::Range;

use dioid_cpu::parallel::{self, Threads};
#[cfg(feature = "cuda")]
use dioid_tensor::cuda;
use dioid_tensor::internal::{Dims, Layout, SliceMut};
use dioid_tensor::op::Input;
use dioid_tensor::{DType, Device, Element, Result, Tensor};
use smallvec::SmallVec;

use super::{Cut, Pass, Product, Site};
#[cfg(feature = "cuda")]
use super::{device::drawn_gradients, feed::Feed, tree::order_of_pull};

/// A range on each axis.
pub type Block = SmallVec<[Range<usize>; 6]>;

/// Takes the number of an output, a block of it, and the piece for that block.
type Put<'a> = dyn FnMut(usize, &Block, &Tensor) -> Result<()> + Send + 'a;

/// The operands, then any key, and last the cotangent if there is one.
#[derive(Clone, Copy)]
pub enum Operands<'a> {
    Host(&'a [Input<'a>]),
    #[cfg(feature = "cuda")]
    Device(&'a [Tensor]),
}

/// One pass over a product.
pub struct Job<'a> {
    pub product: &'a Product,
    pub cut: Cut,
    inputs: Operands<'a>,
    site: Site,
    #[cfg(feature = "cuda")]
    feed: Option<Feed>,
    /// The pieces that may be in progress at once, and the threads within each.
    pub workers: usize,
    within: usize,
}

impl<'a> Job<'a> {
    pub fn new(product: &'a Product, pass: Pass, inputs: Operands<'a>) -> Result<Self> {
        let (site, [lhs, rhs]) = match inputs {
            Operands::Host(all) if !product.devices[1].is_cpu() => {
                (Site::Device { is_fed: true }, [all[0], all[1]])
            }
            Operands::Host(all) => {
                let lhs = all[0].layout();
                let lacks_rows = lhs.shape().last() != Some(&1) && lhs.strides().last() != Some(&1);
                let copies = lacks_rows || all.iter().any(|input| !input.has_owner());
                (Site::Host { copies }, [all[0], all[1]])
            }
            #[cfg(feature = "cuda")]
            Operands::Device(all) => {
                (Site::Device { is_fed: false }, [all[0].as_input(), all[1].as_input()])
            }
        };
        // This refuses a broadcast view that would take days.
        lhs.check_readable().and(rhs.check_readable())?;
        let (cut, room) = (Cut::new(product, pass, site), product.room());
        let (mut workers, mut within) = (1, 1);
        if let Site::Host { .. } = site {
            let threads = Threads::ALL.count(cut.work as usize);
            workers = threads
                .min(room / cut.bytes)
                .min(cut.pieces().try_into().unwrap_or(usize::MAX))
                .max(1);
            within = (threads / workers)
                .min(1 + (room / workers).saturating_sub(cut.bytes) / cut.thread_bytes);
        }
        Ok(Self {
            #[cfg(feature = "cuda")]
            feed: (site == Site::Device { is_fed: true }).then(|| {
                let (parts, pulls) =
                    (0..cut.parts(), pass == Pass::Backward && !product.is_linear());
                Feed::new(
                    &product.devices[1],
                    if pulls { order_of_pull(parts) } else { parts.collect() },
                )
            }),
            product,
            cut,
            inputs,
            site,
            workers,
            within,
        })
    }

    /// The block of the result that a tile covers.
    pub fn tile(&self, mut index: usize) -> Block {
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
    pub fn block(&self, operand: usize, tile: &Block, part: usize) -> Block {
        let sizes = self.product.shapes[operand].iter();
        let mut block: Block = tile
            .iter()
            .zip(sizes)
            .map(|(range, &size)| if size == 1 { 0..1 } else { range.clone() })
            .collect();
        block[tile.len() - 1 - operand] = self.terms(part);
        block
    }

    /// A block of an input, in the cut's dtype and where it is computed.
    fn piece(&self, input: usize, block: &Block) -> Result<Tensor> {
        let input = match self.inputs {
            Operands::Host(all) => all[input],
            #[cfg(feature = "cuda")]
            Operands::Device(all) => {
                return cuda::block(&all[input], block)?.to_dtype(self.cut.dtype);
            }
        };
        let layout = input.layout().block(block);
        let piece = input.with_layout(&layout);
        match (self.cut.dtype == input.dtype(), self.site) {
            (_, Site::Device { .. }) => {
                piece.to_tensor()?.to_device(&self.product.devices[1])?.to_dtype(self.cut.dtype)
            }
            (false, _) => piece.cast(self.cut.dtype),
            (true, Site::Host { copies: true }) => piece.to_tensor()?.contiguous(),
            (true, _) => piece.to_tensor(),
        }
    }

    /// Calls `f` with the operands of one part of a tile.
    pub fn with_operands<R>(
        &self,
        tile: &Block,
        part: usize,
        f: impl FnOnce(Vec<Tensor>) -> Result<R>,
    ) -> Result<R> {
        let blocks = [0, 1].map(|operand| self.block(operand, tile, part));
        #[cfg(feature = "cuda")]
        if let (Some(feed), Operands::Host(inputs)) = (&self.feed, self.inputs) {
            let widened = |both: Vec<Tensor>| {
                both.into_iter().map(|x| x.to_dtype(self.cut.dtype)).collect::<Result<_>>()
            };
            return feed.with_next(self, inputs, blocks, |both| f(widened(both)?));
        }
        f(vec![self.piece(0, &blocks[0])?, self.piece(1, &blocks[1])?])
    }

    fn cotangent(&self, tile: &Block) -> Result<Tensor> {
        self.piece(2 + usize::from(self.product.is_sampled()), tile)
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

    /// Puts the values, and the witnesses if they were asked for.
    pub fn forward(&self, put: &mut Put<'_>) -> Result<()> {
        let (tiles, parts) = (self.cut.tiles(), self.cut.parts());
        let (across, below) =
            if tiles >= self.workers { (self.workers, 1) } else { (1, self.workers) };
        let compute = |index| {
            let mut results = self.total(&self.tile(index), 0..parts, below)?;
            results[0] = results[0].to_dtype(self.product.dtype)?;
            Ok(results)
        };
        self.run(|| {
            self.in_order(tiles, across, compute, |index, results| {
                let mut results = results.iter().enumerate();
                results.try_for_each(|(output, result)| put(output, &self.tile(index), result))
            })
        })
    }

    /// Puts the wide terms of the `wanted` operands' gradients.
    pub fn backward(&self, wanted: &[usize], put: &mut Put<'_>) -> Result<()> {
        let mut add = |tile: &Block, part: usize, gradients: Vec<Tensor>| {
            for (output, gradient) in gradients.into_iter().enumerate() {
                let gradient = gradient.to_dtype(self.product.dtype.wide())?;
                put(output, &self.block(wanted[output], tile, part), &gradient)?;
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
        self.with_operands(tile, part, |mut inputs| {
            #[cfg(feature = "cuda")]
            if self.product.is_sampled() {
                let key = match self.inputs {
                    Operands::Host(all) => all[2].to_tensor()?.to_device(cotangent.device())?,
                    Operands::Device(all) => all[2].clone(),
                };
                let shape = &self.product.shapes[2];
                return drawn_gradients(shape, tile, &inputs, [&key, &cotangent], wanted);
            }
            inputs.push(cotangent);
            self.product.direct.gradients(&inputs, wanted)
        })
    }

    /// Whether pieces are computed more widely than the direct product is.
    pub fn is_promoted(&self) -> bool {
        self.cut.dtype == DType::F64 && self.product.dtype != DType::F64
    }
}

pub fn add_slice<T: std::ops::AddAssign + Copy>(sums: &mut [T], terms: &[T]) {
    sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum += term);
}

/// Calls `put` on each row of `piece` and its place in `out`, which is row-major and has `shape`.
pub fn place<T: Element>(
    piece: &Tensor,
    shape: &[usize],
    block: &Block,
    out: &mut SliceMut<'_>,
    put: impl Fn(&mut [T], &[T]),
) -> Result<()> {
    let piece = piece.to_device(&Device::CPU)?;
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
