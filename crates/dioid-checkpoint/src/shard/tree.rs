//! Sums that are too long for one piece.
//!
//! Their parts are added up in a tree, by the semiring's own sum. That keeps the order of ties, and
//! its gradient hands each part its share of the cotangent, whatever the semiring.

use std::ops::Range;

use dioid_cpu::parallel::pieces;
use dioid_graph::internal::pull_back;
use dioid_semiring::internal::unguarded::{sum, sum_argmax};
use dioid_semiring::{Argmax, Semiring};
use dioid_tensor::{Axis, DType, Result, Tensor};

use super::job::{Block, Job};

/// The branches of each node.
pub const FAN: usize = 4;

/// Takes the gradients of one part of a tile.
type Add<'a> = dyn FnMut(&Block, usize, Vec<Tensor>) -> Result<()> + 'a;

fn branches(parts: &Range<usize>) -> Vec<Range<usize>> {
    pieces(parts.clone(), parts.len().div_ceil(FAN)).collect()
}

/// The parts that [`Job::pull`] takes the operands of, in their order, unless the sum is linear.
#[cfg(feature = "cuda")]
pub fn order_of_pull(parts: Range<usize>) -> Vec<usize> {
    let totals = parts.clone().filter(|_| parts.len() > 1);
    if parts.len() <= FAN {
        return totals.chain(parts.clone()).collect();
    }
    totals.chain(branches(&parts).into_iter().flat_map(order_of_pull)).collect()
}

impl Job<'_> {
    /// The semiring of the sums, and the axis along which they are stacked.
    fn adder(&self) -> (&Semiring, isize) {
        let semiring = &self.product.direct.semiring;
        (
            if semiring.key().is_some() { &Semiring::LOG } else { semiring },
            semiring.leading() as isize,
        )
    }

    /// The sum of some parts of a tile, and its witnesses if they were asked for.
    pub fn total(&self, tile: &Block, parts: Range<usize>, workers: usize) -> Result<Vec<Tensor>> {
        if parts.len() == 1 {
            let mut results =
                self.with_operands(tile, parts.start, |both| self.product.direct.product(&both))?;
            if let Some(argmax) = results.get_mut(1).filter(|_| parts.start > 0) {
                *argmax = (&*argmax + self.terms(parts.start).start)?;
            }
            return Ok(results);
        }
        let (stacks, (semiring, axis)) = (self.stacks(tile, &parts, workers)?, self.adder());
        let Some(witnesses) = stacks.get(1) else {
            return Ok(vec![sum(&stacks[0], axis.into(), semiring)?]);
        };
        let Argmax { values, indices: branch, .. } =
            sum_argmax(&stacks[0], Axis::keepdim(0), semiring)?;
        let argmax = branch.lt(0)?.select(-1, witnesses.gather(0, &branch.maximum(0)?))?;
        Ok(vec![values.squeeze(0)?, argmax.squeeze(0)?])
    }

    /// The [totals](Self::total) of the branches, stacked.
    fn stacks(&self, tile: &Block, parts: &Range<usize>, workers: usize) -> Result<Vec<Tensor>> {
        let (branches, mut totals) = (branches(parts), Vec::new());
        let compute = |branch: usize| self.total(tile, branches[branch].clone(), 1);
        self.in_order(branches.len(), workers, compute, |_, total| {
            totals.push(total);
            Ok(())
        })?;
        let stack = |output: usize| {
            Tensor::stack(
                &totals.iter().map(|total| &total[output]).collect::<Vec<_>>(),
                self.adder().1,
            )
        };
        (0..totals[0].len()).map(stack).collect()
    }

    /// Passes the cotangent of the sum of some parts on to their operands.
    pub fn pull(
        &self,
        tile: &Block,
        parts: Range<usize>,
        cotangent: Tensor,
        wanted: &[usize],
        add: &mut Add<'_>,
    ) -> Result<()> {
        let (branches, shares) = if self.product.is_linear() {
            (Vec::new(), None)
        } else {
            (branches(&parts), Some(self.shares(tile, &parts, &cotangent)?))
        };
        let share = |branch: usize| {
            shares
                .as_ref()
                .map_or(Ok(cotangent.clone()), |shares| shares.index(self.adder().1, branch))
        };
        if shares.is_some() && parts.len() > FAN {
            return branches.into_iter().enumerate().try_for_each(|(branch, parts)| {
                self.pull(tile, parts, share(branch)?, wanted, add)
            });
        }
        let compute = |branch| self.gradients(tile, parts.start + branch, share(branch)?, wanted);
        self.in_order(parts.len(), self.workers, compute, |branch, gradients| {
            add(tile, parts.start + branch, gradients)
        })
    }

    /// The cotangents of the branches, stacked.
    fn shares(&self, tile: &Block, parts: &Range<usize>, cotangent: &Tensor) -> Result<Tensor> {
        let (semiring, axis) = self.adder();
        if parts.len() == 1 {
            return cotangent.unsqueeze(axis);
        }
        let (stack, mut cotangent) =
            (self.stacks(tile, parts, self.workers)?.swap_remove(0), cotangent.clone());
        if self.is_promoted() && parts.len() == self.cut.parts() {
            // A result that overflows f32 passes no gradient.
            cotangent = sum(&stack, axis.into(), semiring)?
                .to_dtype(DType::F32)?
                .is_finite()?
                .select(cotangent, 0)?;
        }
        Ok(pull_back(&[stack], &[0], &cotangent, |stack| sum(&stack[0], axis.into(), semiring))?
            .swap_remove(0))
    }
}
