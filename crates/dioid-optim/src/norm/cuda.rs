//! The norm on a device: a launch for each leaf gives the norms of its parts, and one more the norm of those.

use dioid_tensor::cuda::reduce::Lines;
use dioid_tensor::cuda::{self, Context, CudaOp, address, arguments};
use dioid_tensor::{DType, Result, Tensor};

use super::Norm;
use crate::cuda::OPTIM;

impl CudaOp for Norm {
    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let leaves: Vec<_> = cx.all_inputs().iter().filter(|leaf| !leaf.is_empty()).collect();
        if leaves.is_empty() {
            return cx.zeroed_output(0).map(drop);
        }
        let mut norms = of_parts(&leaves)?;
        while norms.len() > 1 {
            norms = of_parts(&[&norms])?;
        }
        cx.set_output(0, &norms)
    }
}

/// The norms of all the leaves' parts, in a row.
fn of_parts(leaves: &[&Tensor]) -> Result<Tensor> {
    let plan = |leaf: &Tensor| Lines::new([1, leaf.len(), 1]);
    let count = leaves.iter().map(|leaf| plan(leaf).parts).sum();
    let (norms, mut first) = (cuda::unwritten(leaves[0].device(), &[count], DType::F64)?, 0);
    for leaf in leaves {
        let (lines, leaf) = (plan(leaf), cuda::dense(leaf)?);
        let arguments = arguments![lines, address(&leaf)?, address(&norms.slice(0, first..)?)?];
        cuda::launch(&OPTIM, "norms", &leaf, lines.grid(), arguments)?;
        first += lines.parts;
    }
    Ok(norms)
}
