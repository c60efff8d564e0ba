//! The products on a CUDA device. 16-bit operands are widened first, and results rounded last.
//!
//! Kernels see `[planes, items, rows, columns]`, where the planes are a semiring's components.

pub mod expectation;
pub mod log;
pub mod selective;
pub mod winners;

use dioid_tensor::cuda::{self, Grid, launch, view};
use dioid_tensor::{Result, Tensor};

/// The tiles of `kernels/tile.cuh`: their threads, and their results a side.
#[derive(Clone, Copy)]
struct Tile(u32, usize);

const LARGE: Tile = Tile(256, 64);
const MEDIUM: Tile = Tile(256, 32);
const SMALL: Tile = Tile(64, 16);
const SINGLE: Tile = Tile(256, 16);

/// The items, `m`, `k` and `n`.
type Sizes = [usize; 4];

impl Tile {
    fn grid(self, [items, m, _, n]: Sizes) -> Grid {
        Grid { blocks: items * m.div_ceil(self.1) * n.div_ceil(self.1), threads: self.0 }
    }
}

/// A tensor with `leading` component axes, wide and of rank 4.
fn planes(x: &Tensor, leading: usize) -> Result<Tensor> {
    let (outer, &[rows, cols]) = x.shape().split_last_chunk().expect("it holds matrices");
    let shape = [outer[..leading].iter().product(), outer[leading..].iter().product(), rows, cols];
    cuda::resident(&x.widened()?.reshape(shape)?)
}

/// The first two inputs as planes, and their product's sizes.
fn operands(inputs: &[Tensor], leading: usize) -> Result<(Tensor, Tensor, Sizes)> {
    let (a, b) = (planes(&inputs[0], leading)?, planes(&inputs[1], leading)?);
    let ([_, items, m, k], [.., n]) = (a.dims()?, b.dims::<4>()?);
    Ok((a, b, [items, m, k, n]))
}

/// The kernels' `Matrices`, transposed for side 1. The right operand's gradient is the left one's of the transposed product.
fn turned(x: &Tensor, side: usize) -> Result<[i64; 5]> {
    let mut view = view(x)?;
    view.swap(3, 3 + side);
    Ok(view)
}

/// The sizes of the product that gives an operand's gradient, turned like it.
fn gradient_sizes([items, m, k, n]: Sizes, side: usize) -> Sizes {
    if side == 0 { [items, m, n, k] } else { [items, n, m, k] }
}
