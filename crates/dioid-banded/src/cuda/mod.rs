//! Copies and products on a CUDA device. Operands are read where they lie, in any layout.

mod product;
mod sheet;

use dioid_tensor::Result;
use dioid_tensor::cuda::{self, Context, Grid, Module, address, arguments, module};

pub use self::product::{gradients, product};
use self::sheet::{Lattice, Sheet};
use crate::route::{Region, Route};

const BANDED: Module = module!("banded");

/// The entries that a route copies, and `fill` elsewhere.
pub fn copy(route: &Route, fill: f64, cx: &mut Context<'_>) -> Result<()> {
    let ([x], out) = (cx.inputs()?, cx.output(0)?);
    let (batch, &[n, width]) = x.shape().split_last_chunk().expect("it holds matrices");
    let Some(entries) = Region::new(route, n) else {
        return cuda::fill(&out, fill);
    };
    let items: usize = batch.iter().product();
    let x = cuda::resident(&x.reshape([items, n, width])?)?;
    let from = Sheet::arriving(&x, route, entries).arguments(&[0])?.into_struct();
    let slots = Lattice::of_slots(route.to, n).arguments().into_struct();
    let arguments = from.then(slots).then(arguments![items, fill, address(&out)?]);
    cuda::launch(&BANDED, "copy", &out, Grid::over(out.len()), arguments)
}
