//! What the products share on a CUDA device. 16-bit operands are widened first, and results rounded last.
//!
//! Kernels see `[planes, items, rows, columns]`, where the planes are a semiring's components. The right
//! operand's gradient is the left one's in the transposed product, so one kernel serves both *sides*.

use dioid_tensor::cuda::{self, Context, CudaOp, Grid, Module, arguments, launch, module, view};
use dioid_tensor::{Result, Tensor};

use crate::op::{GradientOp, ProductOp, Wanted};
use crate::rules::Selective;

pub const SELECTIVE: Module = module!("selective");
pub const WINNERS: Module = module!("winners");

/// A tile of `kernels/tile.cuh`: the square of results that one block computes.
#[derive(Clone, Copy)]
pub struct BlockTile {
    threads: u32,
    pub side: usize,
}

pub const LARGE: BlockTile = BlockTile { threads: 256, side: 64 };
pub const MEDIUM: BlockTile = BlockTile { threads: 256, side: 32 };
pub const SMALL: BlockTile = BlockTile { threads: 64, side: 16 };
pub const SINGLE: BlockTile = BlockTile { threads: 256, side: 16 };

/// The number of items, and `m`, `k` and `n`, in the order that the kernels take them.
pub type Extents = [usize; 4];

impl BlockTile {
    pub fn grid(self, [items, m, _, n]: Extents) -> Grid {
        let blocks = items * m.div_ceil(self.side) * n.div_ceil(self.side);
        Grid { blocks, threads: self.threads }
    }
}

/// A tensor with `leading` component axes, widened and of rank 4.
pub fn planes(x: &Tensor, leading: usize) -> Result<Tensor> {
    let (outer, &[rows, cols]) = x.shape().split_last_chunk().expect("it holds matrices");
    let shape = [outer[..leading].iter().product(), outer[leading..].iter().product(), rows, cols];
    cuda::resident(&x.widened()?.reshape(shape)?)
}

/// The first two inputs as planes, and their product's sizes.
pub fn operands(inputs: &[Tensor], leading: usize) -> Result<(Tensor, Tensor, Extents)> {
    let (a, b) = (planes(&inputs[0], leading)?, planes(&inputs[1], leading)?);
    let ([_, items, m, k], [.., n]) = (a.dims()?, b.dims::<4>()?);
    Ok((a, b, [items, m, k, n]))
}

/// The kernels' `Matrices`, transposed for side 1.
pub fn oriented(x: &Tensor, side: usize) -> Result<[i64; 5]> {
    let mut view = view(x)?;
    view.swap(3, 3 + side);
    Ok(view)
}

/// The sizes of the product that gives one side's gradient.
pub fn gradient_sizes([items, m, k, n]: Extents, side: usize) -> Extents {
    if side == 0 { [items, m, n, k] } else { [items, n, m, k] }
}

impl CudaOp for ProductOp {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        self.kernels.forward_on(cx)
    }
}

impl CudaOp for GradientOp {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        if self.wanted.size().contains(&0) {
            return (0..cx.declared().len())
                .try_for_each(|index| cx.zeroed_output(index).map(drop));
        }
        let gradients = self.product.kernels.gradients_on(&self.wanted, cx)?;
        cx.set_outputs(gradients)
    }
}

/// Sends each cotangent to the factors of its winner. The inputs are the cotangent and the winners, and
/// then the operands if the semiring reads them. Lists of the k best have `pairs` of ranks to each term.
pub fn route_to_winners(
    semiring: Selective,
    pairs: Option<usize>,
    wanted: &Wanted,
    cx: &Context<'_>,
) -> Result<Vec<Tensor>> {
    let inputs = cx.all_inputs().iter().map(|x| planes(x, usize::from(pairs.is_some())));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let [_, terms, _] = wanted.size();
    let ([count, items, m, n], g) = (inputs[0].dims()?, &inputs[0]);
    let gradient = |side: usize| {
        let (shape, [lines, others]) =
            if side == 0 { ([m, terms], [m, n]) } else { ([terms, n], [n, m]) };
        let out = cuda::zeroed_like(g, &[count, items, shape[0], shape[1]])?;
        let lanes = others.next_power_of_two().min(32);
        let share = match semiring {
            Selective::MaxTimes => 1,
            Selective::MaxMin => 2 + side,
            _ => 0,
        };
        let options = [lanes, count, pairs.unwrap_or(1), share, side].map(|option| option as i32);
        let input = |index: usize| inputs.get(index).map_or(Ok([0; 5]), |x| oriented(x, side));
        let (sizes, own, other) =
            ([items, lines, terms, others], input(2 + side)?, input(3 - side)?);
        let arguments =
            arguments![sizes, options, input(0)?, input(1)?, own, other, oriented(&out, side)?];
        launch(&WINNERS, "route", g, Grid::over(items * lines * lanes), arguments)?;
        Ok(out)
    };
    wanted.sides().map(gradient).collect()
}
