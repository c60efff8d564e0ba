//! Visiting the pieces of one pass.
//!
//! ```text
//! forward                              backward
//! for each tile                        for each tile
//!     for each part                        pass its cotangent down the tree, recomputing the sums
//!         multiply the operands' blocks    for each part
//!     add the parts in a tree                  take the gradients of its product
//!     store the tile                           add them to the operands' blocks
//! ```
//!
//! Threads compute several pieces at once, but their results are taken in order, so they change no bit.

use std::ops::Range;

use dioid_cpu::parallel::{self, Threads};
use dioid_graph::internal::pull_back;
use dioid_semiring::internal::unguarded::{sum, sum_argmax};
use dioid_semiring::{Argmax, Semiring};
use dioid_tensor::op::Input;
use dioid_tensor::{Axis, DType, Result, Tensor};

use super::cut::{Ranges, ShardCut};
#[cfg(feature = "cuda")]
use super::feed::Feed;
use super::plan::{ShardPlan, Site};
use super::tree::{FAN, branches};

/// Takes the number of an output, a block of it, and the piece for that block.
type Put<'a> = dyn FnMut(usize, &Ranges, &Tensor) -> Result<()> + Send + 'a;

/// The operands, then any key, and last the cotangent if there is one.
#[derive(Clone, Copy)]
pub enum ShardInputs<'a> {
    Host(&'a [Input<'a>]),
    #[cfg(feature = "cuda")]
    Device(&'a [Tensor]),
}

/// One pass over a product.
pub struct ShardJob<'a> {
    plan: &'a ShardPlan,
    /// The operands whose gradients the pass takes. The forward pass has none.
    wanted: &'a [usize],
    cut: ShardCut<'a>,
    inputs: ShardInputs<'a>,
    site: Site,
    #[cfg(feature = "cuda")]
    feed: Option<Feed>,
    /// The pieces that may be in progress at once, and the threads within each.
    workers: usize,
    within: usize,
}

impl<'a> ShardJob<'a> {
    pub fn new(plan: &'a ShardPlan, wanted: &'a [usize], inputs: ShardInputs<'a>) -> Result<Self> {
        let (site, [lhs, rhs]) = match inputs {
            ShardInputs::Host(all) if !plan.offload.is_cpu() => {
                (Site::Device { is_offloaded: true }, [all[0], all[1]])
            }
            ShardInputs::Host(all) => {
                // A footprint assumes that the left operand has rows, and a loop's memory cannot be
                // lent to a tensor.
                let lhs = all[0].layout();
                let lacks_rows = lhs.shape().last() != Some(&1) && lhs.strides().last() != Some(&1);
                let copies = lacks_rows || all.iter().any(|input| !input.has_owner());
                (Site::Host { copies }, [all[0], all[1]])
            }
            #[cfg(feature = "cuda")]
            ShardInputs::Device(all) => {
                (Site::Device { is_offloaded: false }, [all[0].as_input(), all[1].as_input()])
            }
        };
        // This refuses a broadcast view that would take days.
        lhs.check_readable().and(rhs.check_readable())?;
        let backward = !wanted.is_empty();
        let (cut, room) = (ShardCut::new(plan, backward, site), plan.room());
        let (mut workers, mut within) = (1, 1);
        if let Site::Host { .. } = site {
            let threads = Threads::ALL.count(cut.work as usize);
            let pieces = cut.pieces().try_into().unwrap_or(usize::MAX);
            workers = threads.min(room / cut.bytes).min(pieces).max(1);
            let further = (room / workers).saturating_sub(cut.bytes) / cut.thread_bytes;
            within = (threads / workers).min(1 + further);
        }
        Ok(Self {
            #[cfg(feature = "cuda")]
            feed: (site == Site::Device { is_offloaded: true })
                .then(|| Feed::new(&plan.offload, cut.parts(), backward && !plan.is_linear())),
            plan,
            wanted,
            cut,
            inputs,
            site,
            workers,
            within,
        })
    }

    /// Puts the values, and the witnesses if they were asked for.
    pub fn forward(&self, put: &mut Put<'_>) -> Result<()> {
        let (cut, workers) = (&self.cut, self.workers);
        let (on_tiles, on_parts) = if cut.tiles() >= workers { (workers, 1) } else { (1, workers) };
        let compute = |index| {
            let mut results = self.sum(&cut.tile(index), 0..cut.parts(), on_parts)?;
            results[0] = results[0].to_dtype(self.plan.dtype)?;
            Ok(results)
        };
        self.confine(|| {
            self.in_order(cut.tiles(), on_tiles, &compute, &mut |index, results| {
                let mut results = results.iter().enumerate();
                results.try_for_each(|(output, result)| put(output, &cut.tile(index), result))
            })
        })
    }

    /// Puts the wide terms of the wanted operands' gradients.
    pub fn backward(&self, put: &mut Put<'_>) -> Result<()> {
        let cut = &self.cut;
        let cotangent = |tile: &Ranges| self.piece(2 + usize::from(self.plan.is_sampled()), tile);
        self.confine(|| {
            if cut.parts() > 1 {
                return (0..cut.tiles()).map(|index| cut.tile(index)).try_for_each(|tile| {
                    self.sum_backward(&tile, 0..cut.parts(), cotangent(&tile)?, put)
                });
            }
            let compute = |index| self.gradients(&cut.tile(index), 0, cotangent(&cut.tile(index))?);
            self.in_order(cut.tiles(), self.workers, &compute, &mut |index, gradients| {
                self.put_gradients(&cut.tile(index), 0, gradients, put)
            })
        })
    }

    fn confine(&self, f: impl FnOnce() -> Result<()> + Send) -> Result<()> {
        parallel::in_pool(self.workers * self.within, || parallel::confined(self.within, f))
    }

    /// Computes the results of `count` indices, up to `workers` at a time, and takes them in order.
    fn in_order(
        &self,
        count: usize,
        workers: usize,
        compute: &(dyn Fn(usize) -> Result<Vec<Tensor>> + Sync),
        take: &mut dyn FnMut(usize, Vec<Tensor>) -> Result<()>,
    ) -> Result<()> {
        for indices in parallel::pieces(0..count, workers) {
            let mut results: Vec<_> = indices.map(|index| (index, Vec::new())).collect();
            parallel::for_each(results.iter_mut().collect(), workers, |(index, result)| {
                parallel::confined(self.within, || compute(*index)).map(|found| *result = found)
            })?;
            results.into_iter().try_for_each(|(index, result)| take(index, result))?;
        }
        Ok(())
    }

    /// A block of an input, in the cut's dtype and where it is computed.
    fn piece(&self, input: usize, block: &Ranges) -> Result<Tensor> {
        let (input, dtype) = match self.inputs {
            ShardInputs::Host(all) => (all[input], self.cut.dtype),
            #[cfg(feature = "cuda")]
            ShardInputs::Device(all) => {
                return dioid_tensor::cuda::block(&all[input], block)?.to_dtype(self.cut.dtype);
            }
        };
        let layout = input.layout().block(block);
        let piece = input.with_layout(&layout);
        match self.site {
            Site::Device { .. } => {
                piece.to_tensor()?.to_device(&self.plan.offload)?.to_dtype(dtype)
            }
            _ if dtype != input.dtype() => piece.cast(dtype),
            Site::Host { copies: true } => piece.to_tensor()?.contiguous(),
            Site::Host { copies: false } => piece.to_tensor(),
        }
    }

    /// Calls `f` with the operands of one piece.
    fn with_operands(
        &self,
        tile: &Ranges,
        part: usize,
        f: impl FnOnce(Vec<Tensor>) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let blocks = [0, 1].map(|operand| self.cut.block(operand, tile, part));
        #[cfg(feature = "cuda")]
        if let (Some(feed), ShardInputs::Host(inputs)) = (&self.feed, self.inputs) {
            return feed.with_next(&self.cut, inputs, blocks, f);
        }
        f(vec![self.piece(0, &blocks[0])?, self.piece(1, &blocks[1])?])
    }

    /// The gradients of one piece.
    fn gradients(&self, tile: &Ranges, part: usize, cotangent: Tensor) -> Result<Vec<Tensor>> {
        self.with_operands(tile, part, |mut inputs| {
            #[cfg(feature = "cuda")]
            if self.plan.is_sampled() {
                let key = match self.inputs {
                    ShardInputs::Host(all) => all[2].to_tensor()?.to_device(cotangent.device())?,
                    ShardInputs::Device(all) => all[2].clone(),
                };
                let (shape, wanted) = (&self.plan.result, self.wanted);
                return super::sampled::on_device(shape, tile, &inputs, [&key, &cotangent], wanted);
            }
            inputs.push(cotangent);
            self.plan.direct.gradients(&inputs, self.wanted)
        })
    }

    fn put_gradients(
        &self,
        tile: &Ranges,
        part: usize,
        gradients: Vec<Tensor>,
        put: &mut Put<'_>,
    ) -> Result<()> {
        gradients.into_iter().enumerate().try_for_each(|(output, gradient)| {
            let gradient = gradient.to_dtype(self.plan.dtype.wide())?;
            put(output, &self.cut.block(self.wanted[output], tile, part), &gradient)
        })
    }

    /// The semiring that adds up parts, and the axis along which they are stacked.
    fn adder(&self) -> (&Semiring, isize) {
        let semiring = &self.plan.direct.semiring;
        let axis = semiring.leading() as isize;
        (if self.plan.is_sampled() { &Semiring::LOG } else { semiring }, axis)
    }

    /// The sum of some parts of a tile, and its witnesses if they were asked for.
    fn sum(&self, tile: &Ranges, parts: Range<usize>, workers: usize) -> Result<Vec<Tensor>> {
        if parts.len() == 1 {
            let mut results =
                self.with_operands(tile, parts.start, |both| self.plan.direct.product(&both))?;
            if let Some(argmax) = results.get_mut(1).filter(|_| parts.start > 0) {
                *argmax = (&*argmax + self.cut.terms(parts.start).start)?;
            }
            return Ok(results);
        }
        let (stacks, (semiring, axis)) = (self.stacked_sums(tile, &parts, workers)?, self.adder());
        let Some(witnesses) = stacks.get(1) else {
            return Ok(vec![sum(&stacks[0], axis.into(), semiring)?]);
        };
        let Argmax { values, indices: branch, .. } =
            sum_argmax(&stacks[0], Axis::keepdim(0), semiring)?;
        let argmax = branch.lt(0)?.select(-1, witnesses.gather(0, &branch.maximum(0)?))?;
        Ok(vec![values.squeeze(0)?, argmax.squeeze(0)?])
    }

    /// The [sums](Self::sum) of a node's branches, stacked.
    fn stacked_sums(
        &self,
        tile: &Ranges,
        parts: &Range<usize>,
        workers: usize,
    ) -> Result<Vec<Tensor>> {
        let (branches, mut sums) = (branches(parts), [Vec::new(), Vec::new()]);
        let compute = |branch: usize| self.sum(tile, branches[branch].clone(), 1);
        self.in_order(branches.len(), workers, &compute, &mut |_, results| {
            sums.iter_mut().zip(results).for_each(|(all, result)| all.push(result));
            Ok(())
        })?;
        let outputs = sums.iter().filter(|all| !all.is_empty());
        outputs.map(|all| Tensor::stack(all, self.adder().1)).collect()
    }

    /// Passes the cotangent of the sum of some parts on to their operands.
    fn sum_backward(
        &self,
        tile: &Ranges,
        parts: Range<usize>,
        cotangent: Tensor,
        put: &mut Put<'_>,
    ) -> Result<()> {
        let shares = (!self.plan.is_linear()).then(|| self.shares(tile, &parts, &cotangent));
        let shares = shares.transpose()?;
        let share = |branch: usize| match &shares {
            Some(shares) => shares.index(self.adder().1, branch),
            None => Ok(cotangent.clone()),
        };
        if shares.is_some() && parts.len() > FAN {
            return branches(&parts).into_iter().enumerate().try_for_each(|(branch, parts)| {
                self.sum_backward(tile, parts, share(branch)?, put)
            });
        }
        let compute = |branch| self.gradients(tile, parts.start + branch, share(branch)?);
        self.in_order(parts.len(), self.workers, &compute, &mut |branch, gradients| {
            self.put_gradients(tile, parts.start + branch, gradients, put)
        })
    }

    /// The cotangents of a node's branches, stacked.
    fn shares(&self, tile: &Ranges, parts: &Range<usize>, cotangent: &Tensor) -> Result<Tensor> {
        let ((semiring, axis), mut cotangent) = (self.adder(), cotangent.clone());
        if parts.len() == 1 {
            return cotangent.unsqueeze(axis);
        }
        let stack = [self.stacked_sums(tile, parts, self.workers)?.swap_remove(0)];
        let total = |stack: &[Tensor]| sum(&stack[0], axis.into(), semiring);
        if self.cut.dtype != self.plan.dtype.wide() && parts.len() == self.cut.parts() {
            // The direct product works in f32, where a result that overflows passes no gradient.
            cotangent = total(&stack)?.to_dtype(DType::F32)?.is_finite()?.select(cotangent, 0)?;
        }
        Ok(pull_back(&stack, &[0], &cotangent, total)?.swap_remove(0))
    }
}
