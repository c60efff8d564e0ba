//! Reading and adding at indices on a CUDA device.

use dioid_cpu::scatter::PLAIN_TERMS;
use dioid_cuda::{Grid, Module, arguments, module};

use super::{Gather, Place, Scatter};
use crate::cuda::checks::{distinct, outside};
use crate::cuda::map::{self, MOVES, WAYS};
use crate::cuda::sort::Sorted;
use crate::cuda::{
    self, Context, CudaOp, address, class, computed, dense, launch_named, strides, unwritten,
    unwritten_like, zeroed,
};
use crate::layout::{Dims, around};
use crate::ops::integer_sums;
use crate::{DType, ErrorKind, Result, Tensor};

const SCATTER: Module = module!("scatter");

impl Place {
    /// Refuses an index of input 1 that is out of range. Meanwhile the kernels give NaN or 0 for it, or skip it.
    fn refuse_on_device(&self, cx: &Context<'_>) -> Result<()> {
        let indices = &cx.all_inputs()[1];
        if self.in_range || indices.is_empty() {
            return Ok(());
        }
        let indices = distinct(indices)?;
        // A number is still on the host.
        if cuda::memory(&indices).is_err() {
            return self.check(&indices.to_vec()?);
        }
        let is_faulty = outside(&indices, self.source[self.axis])?;
        cx.refuse_where(&is_faulty, &indices, ErrorKind::Value, self.out_of_range("{value}"))
    }
}

impl CudaOp for Gather {
    fn check(&self, cx: &Context<'_>) -> Result<()> {
        self.0.refuse_on_device(cx)
    }

    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let ([x, indices], out) = (cx.inputs()?, cx.output(0)?);
        gather(&out, x, self.0.axis, indices, self.0.slices)
    }
}

impl CudaOp for Scatter {
    fn check(&self, cx: &Context<'_>) -> Result<()> {
        self.0.refuse_on_device(cx)
    }

    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let (Place { source, axis, slices, .. }, inputs) = (&self.0, cx.all_inputs());
        let (sizes, [values, indices], base) = (around(source, *axis), cx.inputs()?, inputs.get(2));
        let sums = |dtype| scatter(base, sizes, indices, &values.to_dtype(dtype)?, *slices);
        let wide = sums(computed(values.dtype))?;
        if values.dtype.is_integer() {
            integer_sums::refuse_on_device(cx, &wide, || sums(DType::F64))?;
        }
        cx.set_output(0, &wide)
    }
}

/// With `slices`, the axes of `indices` take the place of `axis`. Otherwise they have the output's shape.
fn gather(out: &Tensor, x: &Tensor, axis: usize, indices: &Tensor, slices: bool) -> Result<()> {
    let (len, stride) = (x.shape()[axis], strides(x)[axis]);
    if len == 0 {
        return cuda::fill(out, f64::NAN);
    }
    let (mut first, mut indices) = (x.slice(axis as isize, ..1)?, indices.clone());
    if slices {
        let (before, after) = (&x.shape()[..axis], &x.shape()[axis + 1..]);
        let ones = |count| Dims::from_elem(1, count);
        first = first.reshape([before, &ones(indices.rank()), after].concat())?;
        indices = indices.reshape([indices.shape(), &ones(after.len())].concat())?;
    }
    // The bits of a NaN in every float dtype.
    let missing = if x.dtype.is_float() { -1i64 } else { 0 };
    map::walks(out, &[&first, &indices], map::raw, |walk| {
        let further = arguments![stride, len, missing];
        walk.gathering(stride).launch(&MOVES, "gather", out.device(), WAYS, further)
    })
}

/// The sums of `base`, or of zeros, and the values, whose dtype is one that kernels compute in.
fn scatter(
    base: Option<&Tensor>,
    sizes @ [outer, len, inner]: [usize; 3],
    indices: &Tensor,
    values: &Tensor,
    slices: bool,
) -> Result<Tensor> {
    /// As in `kernels/scatter.cu`.
    const LEVEL_BITS: usize = 5;
    const MOST_LEVELS: usize = 12;
    let (device, dtype) = (values.device(), values.dtype);
    let sums = match base {
        Some(base) => unwritten(device, base.shape(), dtype)?,
        None => zeroed(device, &sizes, dtype)?,
    };
    base.map_or(Ok(()), |base| map::copy(&sums, base))?;
    if values.is_empty() {
        return Ok(sums);
    }
    let (values, indices, count) =
        (dense(values)?, dense(indices)?, values.len() / (outer * inner));
    let run = |family: &str, threads, rest| {
        let arguments = arguments![[outer, count, len, inner, slices.into()]].then(rest);
        let name = format!("{family}_{}", class(dtype));
        launch_named(&SCATTER, &name, device, Grid::over(threads), arguments.with(address(&sums)?))
    };
    if count <= PLAIN_TERMS {
        run("scatter_few", outer * inner, arguments![address(&indices)?, address(&values)?])?;
        return Ok(sums);
    }

    let sorted =
        Sorted::new(&indices, if slices { [1, count, 1] } else { [outer, count, inner] }, len)?;
    // A level of a single block would save less than its launch costs.
    let (places, levels) =
        (|level| count >> (LEVEL_BITS * level), (count / 2).ilog2() as usize / LEVEL_BITS);
    let starts: [usize; MOST_LEVELS + 1] =
        std::array::from_fn(|level| (1..=level).map(places).sum());
    let partials = unwritten_like(&values, &[outer, starts[levels], inner])?;
    let groups = if slices { inner.div_ceil(WAYS) } else { inner };
    for level in (1..=levels).chain([0]) {
        let rest = arguments![sorted.argument()?].then(arguments![levels, starts].into_struct());
        let rest = rest.then(arguments![level as i32, address(&values)?, address(&partials)?]);
        run("sum_segments", outer * places(level) * groups, rest)?;
    }
    Ok(sums)
}
