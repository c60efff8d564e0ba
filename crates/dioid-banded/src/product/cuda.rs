//! A product and its gradients on a CUDA device. Operands are read where they lie, in any layout.
//!
//! Every launch computes `out[r, c] = ⊕_p left[r, p] ⊗ right[c, p]` on strided views. For `Y = A × B`
//! with the cotangent `G`:
//!
//! | Result | `left` | `right` |
//! | --- | --- | --- |
//! | `Y` | `A` | `Bᵀ` |
//! | `dA` | `G` | `B` |
//! | `dBᵀ` | `Gᵀ` | `Aᵀ` |
//!
//! Outside the real semiring, a first launch turns `G` into two planes from which each term's weight
//! follows: the result's largest term or its winner, and its scaled cotangent.

use std::ops::Range;

use dioid_tensor::cuda::{self, Arguments, Context, CudaOp, Grid, arguments};
use dioid_tensor::{Result, Tensor};

use super::plan::{BandedPlan, ProductForm};
use super::{BandedGradients, BandedProduct};
use crate::band::Band;
use crate::ring::Ring;
use crate::storage::MatrixStorage;
use crate::view::{BANDED, BATCH_AXES, StridedView};

/// The side of a tile, and its threads.
const SIDE: usize = 32;
const THREADS: u32 = 256;

/// A range on each axis of the result.
type ResultBlock = [Range<usize>];

/// A product's operands, left and right, with the result's rank.
struct LaunchOperands<'a> {
    plan: &'a BandedPlan,
    tensors: [Tensor; 2],
    /// The index of each among the inputs.
    inputs: [usize; 2],
    /// Those of the operands, and the result's.
    storages: [MatrixStorage; 3],
}

impl CudaOp for BandedProduct {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let plan = &self.plan;
        let (operands, out) = (LaunchOperands::new(plan, cx)?, cx.output(0)?);
        if let MatrixStorage::Banded(band) = operands.storages[2] {
            // Only the first and the last columns have slots outside the matrix.
            let [above, below] = band.sides().map(|side| side.clamp(0, plan.n as i128) as usize);
            cuda::fill(&out.slice(-2, ..above)?, plan.ring.zero())?;
            cuda::fill(&out.slice(-2, plan.n - below..)?, plan.ring.zero())?;
        }
        for_blocks(out.shape(), usize::MAX, &mut |block| {
            let (parts, out) = (within(&operands.tensors, block)?, cuda::block(&out, block)?);
            let ([left, right], out) = (operands.views(&parts), operands.result(&out, block));
            let family = if plan.ring == Ring::Real { "real" } else { "scores" };
            operands.launch(family, block, [&out, &left, &right.t(), &out], false)
        })
    }
}

impl CudaOp for BandedGradients {
    /// Under a budget, the two planes are made for one block of the results at a time.
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let Self { plan, wanted } = self;
        let (operands, [_, _, cotangent]) = (LaunchOperands::new(plan, cx)?, cx.inputs()?);
        let (cotangent, wide) = (cuda::resident(cotangent)?, cotangent.dtype().wide());
        let mut sums = [None, None];
        for (x, input) in operands.tensors.iter().zip(operands.inputs) {
            sums[input] =
                wanted[input].then(|| cuda::zeroed(x.device(), x.shape(), wide)).transpose()?;
        }
        let is_real = plan.ring == Ring::Real;
        let most =
            plan.room.filter(|_| !is_real).map_or(usize::MAX, |room| room / (2 * wide.size()));
        for_blocks(cotangent.shape(), most, &mut |block| {
            let (parts, g) = (within(&operands.tensors, block)?, cuda::block(&cotangent, block)?);
            let ([left, right], mut results) = (operands.views(&parts), operands.result(&g, block));
            let summary;
            if !is_real {
                summary =
                    cuda::unwritten(g.device(), &[&[2], g.shape()].concat(), wide)?.index(0, 0)?;
                let mut planes = operands.result(&summary, block);
                planes.plane_stride = summary.len() as isize;
                operands.launch("scores", block, [&planes, &left, &right.t(), &results], true)?;
                results = planes;
            }
            let sides = [
                [left.clone(), results.clone(), right.clone()],
                [right.t(), results.t(), left.t()],
            ];
            for (side, [own, results, other]) in sides.into_iter().enumerate() {
                let Some(sums) = &sums[operands.inputs[side]] else { continue };
                let [sums] = within(std::array::from_ref(sums), block)?;
                let out = StridedView::new(&sums, operands.storages[side], plan.n, [0, 0]);
                let out = if side == 0 { out } else { out.t() }.reached_by(&results, &other);
                let family = if is_real { "real" } else { "scores_backward" };
                operands.launch(family, block, [&out, &results, &other, &own], true)?;
            }
            Ok(())
        })?;
        cx.set_outputs(sums.into_iter().flatten().collect())
    }
}

impl<'a> LaunchOperands<'a> {
    fn new(plan: &'a BandedPlan, cx: &Context<'_>) -> Result<Self> {
        let (band, dense) = (MatrixStorage::Banded(plan.band), MatrixStorage::Dense);
        let (inputs, storages) = match plan.form {
            ProductForm::Banded(other) => {
                let result = Band::of_product("", other, plan.band)?;
                ([0, 1], [MatrixStorage::Banded(other), band, MatrixStorage::Banded(result)])
            }
            ProductForm::DenseRows(_) => ([0, 1], [dense, band, dense]),
            ProductForm::DenseColumns(_) => ([1, 0], [band, dense, dense]),
        };
        let rank = plan.batch.shape_with([0, 0]).len();
        let [left, right] = inputs.map(|input| {
            let x = &cx.all_inputs()[input];
            cuda::resident(&x.reshape([&vec![1; rank - x.rank()], x.shape()].concat())?)
        });
        Ok(Self { plan, tensors: [left?, right?], inputs, storages })
    }

    fn views<'t>(&self, parts: &'t [Tensor; 2]) -> [StridedView<'t>; 2] {
        [0, 1].map(|side| StridedView::new(&parts[side], self.storages[side], self.plan.n, [0, 0]))
    }

    /// The view of a tensor that holds a block of the result.
    fn result<'t>(&self, part: &'t Tensor, block: &ResultBlock) -> StridedView<'t> {
        let corner = [2, 1].map(|from_end| block[block.len() - from_end].start);
        StridedView::new(part, self.storages[2], self.plan.n, corner)
    }

    /// The views are `out`, `left`, `right` and `given` of the kernels' `Job`.
    fn launch(
        &self,
        family: &str,
        block: &ResultBlock,
        views @ [out, left, right, _]: [&StridedView<'_>; 4],
        is_backward: bool,
    ) -> Result<()> {
        // A gradient sums over the batch axes along which its operand is broadcast.
        let (kept, summed): (Vec<_>, Vec<_>) = (0..block.len() - 2)
            .filter(|&axis| block[axis].len() > 1)
            .partition(|&axis| out.tensor.shape()[axis] > 1);
        let [items, readers]: [usize; 2] =
            [&kept, &summed].map(|axes| axes.iter().map(|&axis| block[axis].len()).product());
        let axes = [kept, summed].concat();
        let sizes: [usize; BATCH_AXES] =
            std::array::from_fn(|at| axes.get(at).map_or(1, |&axis| block[axis].len()));

        // A tile pays if at least half of each side is used, and its operands are used often.
        let entries = out.grid(1);
        let is_tiled = entries.outer.count.min(entries.inner.count) >= SIDE / 2
            && left.width().min(right.width()) >= SIDE / 4;
        let grid = out.grid(if is_tiled { SIDE } else { 1 });
        let count = items * grid.outer.count * grid.inner.count;
        let (kernel, blocks) = match is_tiled {
            true => ("tiled", Grid { blocks: count, threads: THREADS }),
            false => ("untiled", Grid::over(count)),
        };

        let mut job = Arguments::default();
        for view in views {
            job = job.then(view.arguments(&axes)?);
        }
        let options = [self.plan.ring as usize, usize::from(is_backward)];
        let job = job.then(grid.arguments());
        let job = job.then(arguments![items, readers, axes.len(), sizes, options]).into_struct();
        let (device, wide) = (out.tensor.device(), out.tensor.dtype().wide());
        cuda::launch_named(&BANDED, &format!("{family}_{kernel}_{wide}"), device, blocks, job)
    }
}

/// Halves a result's shape until each block suits a launch and has at most `most` elements.
fn for_blocks(
    shape: &[usize],
    most: usize,
    f: &mut dyn FnMut(&ResultBlock) -> Result<()>,
) -> Result<()> {
    let mut pending = vec![shape.iter().map(|&size| 0..size).collect::<Vec<_>>()];
    while let Some(mut block) = pending.pop().filter(|_| !shape.contains(&0)) {
        let (rank, len) = (block.len(), block.iter().map(Range::len).product::<usize>());
        let batch: Vec<_> = (0..rank - 2).filter(|&axis| block[axis].len() > 1).collect();
        if batch.len() <= BATCH_AXES && len <= most.max(1) {
            f(&block)?;
            continue;
        }
        let longer = rank - 2 + usize::from(block[rank - 1].len() > block[rank - 2].len());
        let (axis, mut second) = (batch.first().copied().unwrap_or(longer), block.clone());
        second[axis].start += block[axis].len() / 2;
        block[axis].end = second[axis].start;
        pending.extend([second, block]);
    }
    Ok(())
}

/// The matrices of each tensor that a block of the result reads.
fn within<const N: usize>(tensors: &[Tensor; N], block: &ResultBlock) -> Result<[Tensor; N]> {
    let mut parts = tensors.clone();
    for part in &mut parts {
        let ranges = block[..block.len() - 2].iter().zip(part.shape());
        let own = ranges.map(|(range, &size)| if size == 1 { 0..1 } else { range.clone() });
        *part = cuda::block(part, &own.collect::<Vec<_>>())?;
    }
    Ok(parts)
}
