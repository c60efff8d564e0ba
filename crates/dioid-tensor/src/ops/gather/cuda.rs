//! Reading and adding at indices on a CUDA device.

use dioid_cpu::scatter::PLAIN_TERMS;
use dioid_cuda::{Grid, arguments};

use super::{Gather, Place, Scatter};
use crate::cuda::map::{self, MOVES, WAYS};
use crate::cuda::{
    self, Context, CudaOp, address, address_or_null, class, computed, dense, gpu, strides,
    unwritten, zeroed_like,
};
use crate::layout::{Dims, around};
use crate::ops::integer_sums;
use crate::{Result, Tensor};

impl Place {
    /// The indices come to the host only if one is out of range.
    fn check_on_device(&self, indices: &Tensor) -> Result<()> {
        let outside = |indices: &Tensor| indices.lt(0)?.or(indices.ge(self.source[self.axis]));
        if !self.in_range && cuda::any(indices, outside)? {
            self.check(&indices.to_vec()?)?;
        }
        Ok(())
    }
}

impl CudaOp for Gather {
    fn check(&self, cx: &Context<'_>) -> Result<()> {
        self.0.check_on_device(&cx.all_inputs()[1])
    }

    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let ([x, indices], out) = (cx.inputs()?, cx.output(0)?);
        gather(&out, x, self.0.axis, indices, self.0.slices)
    }
}

impl CudaOp for Scatter {
    fn check(&self, cx: &Context<'_>) -> Result<()> {
        self.0.check_on_device(&cx.all_inputs()[1])
    }

    fn forward(&self, cx: &mut Context<'_>) -> Result<()> {
        let (Place { source, axis, slices, .. }, inputs) = (&self.0, cx.all_inputs());
        let (sizes, base) = (around(source, *axis), inputs.get(2));
        let sums = scatter(base, sizes, &inputs[1], &inputs[0], *slices)?;
        let sums = sums.to_dtype(cx.declared()[0].dtype())?.reshape(cx.shape(0))?;
        if sums.dtype().is_integer() {
            let (checked, inputs) = (Self(self.0.after(&inputs[1])), Vec::from_iter(inputs));
            integer_sums::check_on_device(&checked, &inputs, &sums, &[0, 2])?;
        }
        cx.set_output(0, &sums)
    }
}

/// With `slices`, the axes of `indices` take the place of `axis`. Otherwise they have the output's shape.
fn gather(out: &Tensor, x: &Tensor, axis: usize, indices: &Tensor, slices: bool) -> Result<()> {
    let (mut first, mut indices) = (x.slice(axis as isize, ..1)?, indices.clone());
    if slices {
        let (before, after) = (&x.shape()[..axis], &x.shape()[axis + 1..]);
        let ones = |count| Dims::from_elem(1, count);
        first = first.reshape([before, &ones(indices.rank()), after].concat())?;
        indices = indices.reshape([indices.shape(), &ones(after.len())].concat())?;
    }
    let (gpu, stride) = (gpu(out.device())?, strides(x)[axis]);
    map::walks(out, &[&first, &indices], map::raw, |walk| {
        Ok(gpu.launch(&MOVES, "gather", walk.grid(WAYS), arguments![*walk, stride])?)
    })
}

/// The wide sums of `base`, or of zeros, and the values.
fn scatter(
    base: Option<&Tensor>,
    sizes @ [outer, len, inner]: [usize; 3],
    indices: &Tensor,
    values: &Tensor,
    slices: bool,
) -> Result<Tensor> {
    /// About as many threads as a device runs at once.
    const THREADS: usize = 1 << 17;
    let wide = computed(values.dtype);
    let (values, indices) = (dense(&values.to_dtype(wide)?)?, dense(indices)?);
    let sums = match base {
        Some(base) => unwritten(base.device(), base.shape(), wide)?,
        None => zeroed_like(&values, &sizes)?,
    };
    base.map_or(Ok(()), |base| map::copy(&sums, base))?;
    let count = values.len() / (outer * inner);
    // Every part reads all of its line's indices.
    let parts = 1usize << (THREADS / (outer * inner)).min(len).min(count / 4).max(1).ilog2();
    let [by_outer, by_count, by_inner] = if slices { [0, 1, 0] } else { [count * inner, inner, 1] };
    let scatter = [outer, count, len, inner, parts, by_outer, by_count, by_inner];
    let (name, grid) = (format!("scatter_{}", class(wide)), Grid::over(outer * parts * inner));
    let is_compensated = wide.is_float() && count > PLAIN_TERMS;
    let errors = is_compensated.then(|| zeroed_like(&values, &sizes)).transpose()?;
    let arguments = arguments![
        scatter,
        address(&values)?,
        address(&indices)?,
        address(&sums)?,
        address_or_null(errors.as_ref())?
    ];
    gpu(sums.device())?.launch(&MOVES, &name, grid, arguments)?;
    Ok(sums)
}
