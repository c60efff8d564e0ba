//! One cuBLAS product for each sum, on the *sheets* of `kernels/conv.cu`, for as many samples at a time
//! as the workspace holds.

use dioid_tensor::cuda::{
    self, Arguments, Gpu, Grid, Matrix, Memory, Module, Product, address, arguments, module,
};
use dioid_tensor::{DType, Result, Tensor};

use crate::cpu::Route;
use crate::geometry::{Axis, Geometry};
use crate::ops::Direction;

const CONV: Module = module!("conv");

/// With at most this many coarse channels in a group, images are summed directly: a sheet would move
/// more memory than the sums read.
const FEW_CHANNELS: usize = 4;

/// The sum that makes images.
pub struct Images<'a> {
    pub direction: Direction,
    pub source: &'a Tensor,
    pub weight: &'a Tensor,
    pub bias: Option<&'a Tensor>,
}

/// The sums that are wanted. If both are, the images' source is one of the weight's factors.
pub struct Sums<'a> {
    pub geometry: &'a Geometry,
    pub images: Option<Images<'a>>,
    /// The coarse images and the fine ones.
    pub weight_factors: Option<[&'a Tensor; 2]>,
}

/// The images' sum, ready for kernels.
struct Target {
    /// 0 if the source is coarse, and 1 if it is fine.
    from: usize,
    source: Tensor,
    weight: Tensor,
    bias: Option<Tensor>,
    out: Tensor,
}

/// Some samples, and their launches.
struct Part {
    gpu: &'static Gpu,
    geometry: Geometry,
    first: usize,
    dtype: DType,
}

impl Part {
    fn launch(&self, family: &str, threads: usize, rest: Arguments) -> Result<()> {
        let Geometry { batch, groups, coarse_channels, fine_channels, axes, .. } = self.geometry;
        let axes = axes.map(|Axis { coarse, fine, kernel, stride, dilation, begin }| {
            [coarse, fine, kernel, stride, dilation, begin]
        });
        let sizes =
            [&[batch, groups, coarse_channels, fine_channels], axes.as_flattened()].concat();
        let sizes = <[usize; 16]>::try_from(sizes).expect("four, and six for each axis");
        Ok(self.gpu.launch(
            &CONV,
            &format!("{family}_{}", self.dtype),
            Grid::over(threads),
            arguments![sizes].then(rest),
        )?)
    }

    fn samples(&self, images: &Tensor) -> Result<Tensor> {
        images.slice(0, self.first..self.first + self.geometry.batch)
    }

    /// The kernels' `Images`.
    fn view(&self, images: &Tensor) -> Result<[i64; 5]> {
        cuda::view(&self.samples(images)?)
    }

    /// Writes the target's samples with a kernel whose last arguments are the bias and the output.
    fn write(&self, family: &str, target: &Target, given: Arguments) -> Result<()> {
        let (out, bias) =
            (self.samples(&target.out)?, cuda::address_or_null(target.bias.as_ref())?);
        self.launch(family, out.len(), given.with(bias).with(address(&out)?))
    }
}

/// The sheet of the geometry's fine images: `[groups, channels · taps, samples · coarse cells]`.
pub fn patches(geometry: &Geometry, fine: &Tensor) -> Result<Tensor> {
    let ([samples, _, height, width], fine) = (geometry.coarse_shape(), cuda::resident(fine)?);
    let shape =
        [geometry.groups, geometry.fine_channels * geometry.taps(), samples * height * width];
    let (gpu, sheet) = (cuda::gpu(fine.device())?, cuda::unwritten_like(&fine, &shape)?);
    let whole = Part { gpu, geometry: *geometry, first: 0, dtype: fine.dtype() };
    let arguments = arguments![whole.view(&fine)?, address(&sheet)?];
    whole.launch("unfold", sheet.len() / geometry.taps(), arguments)?;
    Ok(sheet)
}

impl Sums<'_> {
    /// The images, then the weight, of those that are wanted.
    pub fn run(&self) -> Result<Vec<Tensor>> {
        let geometry = *self.geometry;
        let like = self
            .images
            .as_ref()
            .map(|images| images.source)
            .or(self.weight_factors.map(|both| both[0]));
        let like = like.expect("some sum is wanted");
        let (gpu, dtype) = (cuda::gpu(like.device())?, like.dtype());
        let target = self.images.as_ref().map(|images| self.target(images)).transpose()?;
        let mut outputs: Vec<_> = target.iter().map(|target| target.out.clone()).collect();

        let whole = Part { gpu, geometry, first: 0, dtype };
        let direct = geometry
            .route
            .map_or(geometry.coarse_channels <= FEW_CHANNELS, |route| route == Route::Direct);
        if let Some(target) = target.as_ref().filter(|_| direct) {
            whole.write(
                ["enlarge", "reduce"][target.from],
                target,
                arguments![whole.view(&target.source)?, address(&target.weight)?],
            )?;
        }
        let weight = self.by_products(&whole, target.as_ref().filter(|_| !direct))?;
        outputs.extend(weight.map(|sums| sums.to_dtype(dtype)).transpose()?);
        Ok(outputs)
    }

    fn target(&self, Images { direction, source, weight, bias }: &Images<'_>) -> Result<Target> {
        let from = usize::from(*direction == Direction::Reduce);
        let out = cuda::unwritten_like(
            source,
            &[self.geometry.fine_shape(), self.geometry.coarse_shape()][from],
        )?;
        Ok(Target {
            from,
            source: cuda::resident(source)?,
            weight: cuda::dense(weight)?,
            bias: bias.map(cuda::dense).transpose()?,
            out,
        })
    }

    /// Writes the target, and gives the weight's wide sums.
    fn by_products(&self, whole: &Part, target: Option<&Target>) -> Result<Option<Tensor>> {
        let Part { gpu, geometry, dtype, .. } = *whole;
        let (mut sources, mut sums) = ([None, None], None);
        if let Some(factors @ [coarse, _]) = self.weight_factors {
            sources = [Some(cuda::resident(factors[0])?), Some(cuda::resident(factors[1])?)];
            let wide = cuda::unwritten(coarse.device(), &geometry.weight_shape(), dtype.wide())?;
            sums = Some(if geometry.batch == 0 { wide.zeros_like() } else { wide });
        }
        if let Some(target) = target {
            sources[target.from] = Some(target.source.clone());
        }
        if geometry.batch == 0 || sources.iter().all(Option::is_none) {
            return Ok(sums);
        }

        // One sample's bytes of the coarse sheet, the fine one and the target's.
        let (groups, cells) = (geometry.groups, geometry.axes[0].coarse * geometry.axes[1].coarse);
        let rows = [geometry.coarse_channels, geometry.fine_channels * geometry.taps()];
        let bytes = |side: usize, dtype: DType| {
            (groups * rows[side]).saturating_mul(cells).saturating_mul(dtype.size())
        };
        let [coarse, fine] =
            [0, 1].map(|side| sources[side].as_ref().map_or(0, |_| bytes(side, dtype)));
        let each = [coarse, fine, target.map_or(0, |target| bytes(1 - target.from, dtype.wide()))];
        const ALIGNMENT: usize = 256;
        let room = gpu.workspace_cap().saturating_sub(3 * ALIGNMENT);
        let samples =
            (room / each.into_iter().fold(0, usize::saturating_add)).clamp(1, geometry.batch);
        let [coarse, fine, own] = each.map(|bytes| {
            (bytes * samples).checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX)
        });
        // Both streams read the first buffer while one of them writes the second.
        let (read, written) = (gpu.workspace(coarse.saturating_add(fine))?, gpu.workspace(own)?);
        let places: [(&Memory, usize); 3] = [(&read, 0), (&read, coarse), (&written, 0)];
        let start = |index: usize| places[index].0.address() + places[index].1 as u64;

        for first in (0..geometry.batch).step_by(samples) {
            let part = Part {
                geometry: Geometry { batch: samples.min(geometry.batch - first), ..geometry },
                first,
                ..*whole
            };
            let columns = part.geometry.batch * cells;
            let sheet = |index: usize, side: usize, dtype: DType| Matrix {
                memory: places[index].0,
                kind: cuda::kind(dtype),
                offset: places[index].1 / dtype.size(),
                strides: [rows[side] * columns, columns, 1],
            };
            for (side, source) in sources.iter().enumerate() {
                let Some(source) = source else { continue };
                let arguments = arguments![part.view(source)?, start(side)];
                part.launch(["flatten", "unfold"][side], source.shape()[1] * columns, arguments)?;
            }
            let images = || {
                let Some(target @ &Target { from, .. }) = target else { return Ok(()) };
                let weight = target.weight.reshape([groups, rows[0], rows[1]])?;
                let lhs =
                    if from == 0 { cuda::matrix(&weight)?.t() } else { cuda::matrix(&weight)? };
                let (sizes, out) = (
                    [groups, rows[1 - from], rows[from], columns],
                    sheet(2, 1 - from, dtype.wide()),
                );
                Product { sizes, lhs, rhs: sheet(from, from, dtype), out, adds: false }
                    .run(gpu.main())?;
                part.write(["fold", "unflatten"][from], target, arguments![start(2)])
            };
            let weight = |stream| {
                let Some(sums) = &sums else { return Ok(()) };
                let (sizes, sums) = (
                    [groups, rows[0], columns, rows[1]],
                    sums.reshape([groups, rows[0], rows[1]])?,
                );
                let (lhs, rhs) = (sheet(0, 0, dtype), sheet(1, 1, dtype).t());
                Result::Ok(
                    Product { sizes, lhs, rhs, out: cuda::matrix(&sums)?, adds: first > 0 }
                        .run(stream)?,
                )
            };
            match (target, &sums) {
                (Some(_), Some(_)) => gpu.side_by_side(images, weight)?,
                _ => images().and_then(|()| weight(gpu.main()))?,
            }
        }
        Ok(sums)
    }
}
