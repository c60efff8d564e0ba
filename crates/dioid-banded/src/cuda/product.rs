//! A product and its gradients, as launches of `out[r, c] = ⊕ left[r, p] ⊗ right[c, p]`.

use std::ops::Range;

use dioid_tensor::cuda::{self, Arguments, Context, Grid, arguments};
use dioid_tensor::{Result, Tensor};

use super::BANDED;
use super::sheet::{BATCH_AXES, Sheet};
use crate::band::Band;
use crate::cpu::plan::{Form, Plan};
use crate::ring::Ring;
use crate::route::Storage;

/// The side of a tile, and its threads.
const SIDE: usize = 32;
const THREADS: u32 = 256;

/// A range on each axis of the result.
type Block = [Range<usize>];

/// A product's operands, left and right, with the result's rank.
struct Operands<'a> {
    plan: &'a Plan,
    tensors: [Tensor; 2],
    /// The index of each among the inputs.
    inputs: [usize; 2],
    /// Those of the operands, and the result's.
    storages: [Storage; 3],
}

pub fn product(plan: &Plan, cx: &mut Context<'_>) -> Result<()> {
    let (operands, out) = (Operands::new(plan, cx)?, cx.output(0)?);
    if let Storage::Banded(band) = operands.storages[2] {
        // Only the first and the last columns have slots outside the matrix.
        let [above, below] = band.sides().map(|side| side.clamp(0, plan.n as i128) as usize);
        cuda::fill(&out.slice(-2, ..above)?, plan.ring.zero())?;
        cuda::fill(&out.slice(-2, plan.n - below..)?, plan.ring.zero())?;
    }
    for_blocks(out.shape(), usize::MAX, &mut |block| {
        let (parts, out) = (within(&operands.tensors, block)?, cuda::block(&out, block)?);
        let ([left, right], out) = (operands.sheets(&parts), operands.result(&out, block));
        let family = if plan.ring == Ring::Real { "real" } else { "scores" };
        operands.launch(family, block, [&out, &left, &right.t(), &out], false)
    })
}

/// The gradients of the `wanted` inputs. Under a budget the results are summarised a block at a time.
pub fn gradients(plan: &Plan, wanted: [bool; 2], cx: &mut Context<'_>) -> Result<()> {
    let (operands, [_, _, cotangent]) = (Operands::new(plan, cx)?, cx.inputs()?);
    let (cotangent, wide) = (cuda::resident(cotangent)?, cotangent.dtype().wide());
    let mut sums = [None, None];
    for (x, input) in operands.tensors.iter().zip(operands.inputs) {
        sums[input] =
            wanted[input].then(|| cuda::zeroed(x.device(), x.shape(), wide)).transpose()?;
    }
    let is_real = plan.ring == Ring::Real;
    let most = plan.room.filter(|_| !is_real).map_or(usize::MAX, |room| room / (2 * wide.size()));
    for_blocks(cotangent.shape(), most, &mut |block| {
        let (parts, g) = (within(&operands.tensors, block)?, cuda::block(&cotangent, block)?);
        let ([left, right], mut results) = (operands.sheets(&parts), operands.result(&g, block));
        let summary;
        if !is_real {
            summary =
                cuda::unwritten(g.device(), &[&[2], g.shape()].concat(), wide)?.index(0, 0)?;
            let planes = operands.result(&summary, block).with_second_plane();
            operands.launch("scores", block, [&planes, &left, &right.t(), &results], true)?;
            results = planes;
        }
        let sides =
            [[left.clone(), results.clone(), right.clone()], [right.t(), results.t(), left.t()]];
        for (side, [own, results, other]) in sides.into_iter().enumerate() {
            let Some(sums) = &sums[operands.inputs[side]] else { continue };
            let [sums] = within(std::array::from_ref(sums), block)?;
            let out = Sheet::new(&sums, operands.storages[side], plan.n, [0, 0]);
            let out = if side == 0 { out } else { out.t() }.reached_by(&results, &other);
            let family = if is_real { "real" } else { "shares" };
            operands.launch(family, block, [&out, &results, &other, &own], true)?;
        }
        Ok(())
    })?;
    cx.set_outputs(sums.into_iter().flatten().collect())
}

impl<'a> Operands<'a> {
    fn new(plan: &'a Plan, cx: &Context<'_>) -> Result<Self> {
        let (band, dense) = (Storage::Banded(plan.band), Storage::Dense);
        let (inputs, storages) = match plan.form {
            Form::Banded(other) => {
                let result = Band::of_product("", other, plan.band)?;
                ([0, 1], [Storage::Banded(other), band, Storage::Banded(result)])
            }
            Form::DenseRows(_) => ([0, 1], [dense, band, dense]),
            Form::DenseColumns(_) => ([1, 0], [band, dense, dense]),
        };
        let rank = plan.batch.shape_with([0, 0]).len();
        let [left, right] = inputs.map(|input| {
            let x = &cx.all_inputs()[input];
            cuda::resident(&x.reshape([&vec![1; rank - x.rank()], x.shape()].concat())?)
        });
        Ok(Self { plan, tensors: [left?, right?], inputs, storages })
    }

    fn sheets<'t>(&self, parts: &'t [Tensor; 2]) -> [Sheet<'t>; 2] {
        [0, 1].map(|side| Sheet::new(&parts[side], self.storages[side], self.plan.n, [0, 0]))
    }

    /// The sheet of a tensor that holds a block of the result.
    fn result<'t>(&self, part: &'t Tensor, block: &Block) -> Sheet<'t> {
        let corner = [2, 1].map(|from_end| block[block.len() - from_end].start);
        Sheet::new(part, self.storages[2], self.plan.n, corner)
    }

    /// The sheets are those of the kernels' `Job`.
    fn launch(
        &self,
        family: &str,
        block: &Block,
        sheets @ [out, left, right, _]: [&Sheet<'_>; 4],
        is_backward: bool,
    ) -> Result<()> {
        let (kept, summed): (Vec<_>, Vec<_>) = (0..block.len() - 2)
            .filter(|&axis| block[axis].len() > 1)
            .partition(|&axis| out.tensor.shape()[axis] > 1);
        let [items, readers]: [usize; 2] =
            [&kept, &summed].map(|axes| axes.iter().map(|&axis| block[axis].len()).product());
        let axes = [kept, summed].concat();
        let sizes: [usize; BATCH_AXES] =
            std::array::from_fn(|at| axes.get(at).map_or(1, |&axis| block[axis].len()));

        // A tile pays if at least half of each side is used, and its operands are used often.
        let is_tiled = out.lattice(1).counts.iter().all(|&count| count >= SIDE / 2)
            && left.width().min(right.width()) >= SIDE / 4;
        let lattice = out.lattice(if is_tiled { SIDE } else { 1 });
        let count = items * lattice.counts[0] * lattice.counts[1];
        let (form, grid) = match is_tiled {
            true => ("tiled", Grid { blocks: count, threads: THREADS }),
            false => ("lone", Grid::over(count)),
        };

        let mut job = Arguments::default();
        for sheet in sheets {
            job = job.then(sheet.arguments(&axes)?);
        }
        let options = [self.plan.ring as usize, usize::from(is_backward)];
        let job = job.then(lattice.arguments());
        let job = job.then(arguments![items, readers, axes.len(), sizes, options]).into_struct();
        let (device, wide) = (out.tensor.device(), out.tensor.dtype().wide());
        Ok(cuda::gpu(device)?.launch(&BANDED, &format!("{family}_{form}_{wide}"), grid, job)?)
    }
}

/// Halves a result's shape until each block suits a launch and has at most `most` elements.
fn for_blocks(shape: &[usize], most: usize, f: &mut dyn FnMut(&Block) -> Result<()>) -> Result<()> {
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
fn within<const N: usize>(tensors: &[Tensor; N], block: &Block) -> Result<[Tensor; N]> {
    let mut parts = tensors.clone();
    for part in &mut parts {
        let ranges = block[..block.len() - 2].iter().zip(part.shape());
        let own = ranges.map(|(range, &size)| if size == 1 { 0..1 } else { range.clone() });
        *part = cuda::block(part, &own.collect::<Vec<_>>())?;
    }
    Ok(parts)
}
