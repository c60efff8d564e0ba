//! What the kernels of `kernels/optim.cu` share.

use dioid_tensor::cuda::{Grid, Module, module};

pub const OPTIM: Module = module!("optim");

/// A thread for each four elements.
pub fn over_quads(len: usize) -> Grid {
    Grid::over(len.div_ceil(4))
}
