//! Each of the three convolution sums as one batched cuBLAS product, whatever the groups and the batch.
//!
//! For each group, let `C` be the coarse images as a matrix of channels by cells, `F` the im2col matrix
//! of the fine images, and `W` the weight. The columns of `C` and `F` run over the samples too. Then
//!
//! ```text
//! F = Wᵀ × C, which col2im folds into fine images;    C = W × F;    W = C × Fᵀ.
//! ```
//!
//! The kernels of `kernels/conv.cu` make and fold those matrices, for as many samples at a time as the
//! workspace holds. Groups of few coarse channels take direct kernels instead.

use dioid_tensor::cuda::{
    self, Arguments, Grid, Matrix, Memory, Module, Product, address, arguments, module,
};
use dioid_tensor::{DType, Result, Tensor};

use crate::geometry::{Axis, Direction, Geometry, Route};

const CONV: Module = module!("conv");

/// With at most this many coarse channels in a group, the sums are direct: an im2col matrix would move more
/// memory than they read.
const FEW_CHANNELS: usize = 4;

/// In the direct kernels: the samples that a thread takes, and the side of a warp's window of taps.
const SAMPLES: usize = 8;
const WINDOW: usize = 4;

/// The two *sides* of a convolution, as indices into pairs.
const COARSE: usize = 0;
const FINE: usize = 1;
/// The third matrix in the workspace, after those of the sides, takes the product that makes images.
const TARGET: usize = 2;

/// The sum that makes images.
pub struct ImageSum {
    /// The side of the source.
    from: usize,
    source: Tensor,
    weight: Tensor,
    bias: Option<Tensor>,
    out: Tensor,
}

impl ImageSum {
    pub fn new(
        direction: Direction,
        source: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        out: Tensor,
    ) -> Result<Self> {
        let from = if direction == Direction::Enlarge { COARSE } else { FINE };
        let (source, weight) = (cuda::resident(source)?, cuda::dense(weight)?);
        Ok(Self { from, source, weight, bias: bias.map(cuda::dense).transpose()?, out })
    }
}

/// The sum that makes the weight's gradient.
pub struct WeightSum {
    /// The images of each side.
    factors: [Tensor; 2],
    /// It is in the wide type, since several parts of the batch may add to it.
    pub out: Tensor,
}

impl WeightSum {
    pub fn new(geometry: &Geometry, [coarse, fine]: [&Tensor; 2]) -> Result<Self> {
        let out =
            cuda::unwritten(coarse.device(), &geometry.weight_shape(), coarse.dtype().wide())?;
        let out = if geometry.batch == 0 { out.zeros_like() } else { out };
        Ok(Self { factors: [cuda::resident(coarse)?, cuda::resident(fine)?], out })
    }
}

/// The sums that are wanted. If both are, the images' source is one of the weight's factors.
pub struct DeviceSums<'a> {
    pub geometry: Geometry,
    pub images: Option<ImageSum>,
    pub weight: Option<&'a WeightSum>,
}

/// Some samples, and their launches.
#[derive(Clone, Copy)]
struct SampleRange<'a> {
    /// A tensor with the device and the dtype.
    like: &'a Tensor,
    geometry: Geometry,
    first: usize,
}

impl SampleRange<'_> {
    fn launch(&self, family: &str, threads: usize, rest: Arguments) -> Result<()> {
        let Geometry { batch, groups, coarse_channels, fine_channels, axes, .. } = self.geometry;
        let axes = axes.map(|Axis { coarse, fine, kernel, stride, dilation, begin }| {
            [coarse, fine, kernel, stride, dilation, begin]
        });
        let sizes = arguments![[batch, groups, coarse_channels, fine_channels], axes].into_struct();
        cuda::launch(&CONV, family, self.like, Grid::over(threads), sizes.then(rest))
    }

    fn samples(&self, images: &Tensor) -> Result<Tensor> {
        images.slice(0, self.first..self.first + self.geometry.batch)
    }

    /// The kernels' `Images`.
    fn view(&self, images: &Tensor) -> Result<[i64; 5]> {
        cuda::view(&self.samples(images)?)
    }

    /// Writes the target's samples, `each` to a thread, with a kernel whose last arguments are the bias and
    /// the output.
    fn write(&self, family: &str, target: &ImageSum, each: usize, given: Arguments) -> Result<()> {
        let (out, bias) =
            (self.samples(&target.out)?, cuda::address_or_null(target.bias.as_ref())?);
        let threads = out.len() / self.geometry.batch * self.geometry.batch.div_ceil(each);
        self.launch(family, threads, given.with(bias).with(address(&out)?))
    }

    /// Writes the weight's sum directly. Warps sum parts of the columns, and a reduction adds the parts.
    fn correlate(&self, WeightSum { factors: [coarse, fine], out }: &WeightSum) -> Result<()> {
        /// Enough warps to fill a device, and the fewest and the most columns of one.
        const WARPS: usize = 8192;
        const SPAN: [usize; 2] = [256, 32 << 10];
        let Geometry { batch, axes: [y, x], .. } = self.geometry;
        let windows = out.len() / self.geometry.taps()
            * y.kernel.div_ceil(WINDOW)
            * x.kernel.div_ceil(WINDOW);
        let columns = batch * y.coarse * x.coarse;
        if windows == 0 || columns == 0 {
            return cuda::fill(out, 0.0);
        }
        let span = (columns / WARPS.div_ceil(windows)).clamp(SPAN[0], SPAN[1]).next_multiple_of(32);
        let parts = columns.div_ceil(span);
        let sums =
            if parts == 1 { out.clone() } else { cuda::unwritten_like(out, &[parts, out.len()])? };
        let arguments = arguments![self.view(coarse)?, self.view(fine)?, span, address(&sums)?];
        self.launch("correlate", parts * windows * 32, arguments)?;
        if parts == 1 { Ok(()) } else { cuda::map::copy(out, &sums.sum(0)?.reshape(out.shape())?) }
    }
}

/// The im2col matrix of the geometry's fine images: `[groups, channels · taps, samples · coarse cells]`.
pub fn patches(geometry: &Geometry, fine: &Tensor) -> Result<Tensor> {
    let ([samples, _, height, width], fine) = (geometry.coarse_shape(), cuda::resident(fine)?);
    let shape =
        [geometry.groups, geometry.fine_channels * geometry.taps(), samples * height * width];
    let matrix = cuda::unwritten_like(&fine, &shape)?;
    let whole = SampleRange { like: &fine, geometry: *geometry, first: 0 };
    let arguments = arguments![whole.view(&fine)?, address(&matrix)?];
    whole.launch("unfold", matrix.len() / geometry.taps(), arguments)?;
    Ok(matrix)
}

impl DeviceSums<'_> {
    pub fn run(&self) -> Result<()> {
        let (geometry, target) = (self.geometry, self.images.as_ref());
        let like = target.map(|target| &target.source).or(self.weight.map(|sum| &sum.factors[0]));
        let like = like.expect("some sum is wanted");
        if geometry.batch == 0 {
            return Ok(());
        }
        let whole = SampleRange { like, geometry, first: 0 };
        let is_few = geometry.coarse_channels <= FEW_CHANNELS;
        if !geometry.route.map_or(is_few, |route| route == Route::Direct) {
            return self.by_products(whole);
        }
        if let Some(target) = target {
            let arguments = arguments![whole.view(&target.source)?, address(&target.weight)?];
            whole.write(["enlarge", "reduce"][target.from], target, SAMPLES, arguments)?;
        }
        self.weight.map_or(Ok(()), |weight| whole.correlate(weight))
    }

    fn by_products(&self, whole: SampleRange<'_>) -> Result<()> {
        let (geometry, target) = (self.geometry, self.images.as_ref());
        let (gpu, dtype) = (cuda::gpu(whole.like.device())?, whole.like.dtype());
        let mut sources = self.weight.map_or([None; 2], |sum| sum.factors.each_ref().map(Some));
        if let Some(target) = target {
            sources[target.from] = Some(&target.source);
        }

        // The bytes that one sample takes in the matrix of each side, and in the target's.
        let (groups, cells) = (geometry.groups, geometry.axes[0].coarse * geometry.axes[1].coarse);
        let rows = [geometry.coarse_channels, geometry.fine_channels * geometry.taps()];
        let bytes = |side: usize, dtype: DType| {
            (groups * rows[side]).saturating_mul(cells).saturating_mul(dtype.size())
        };
        let [coarse, fine] =
            [COARSE, FINE].map(|side| sources[side].map_or(0, |_| bytes(side, dtype)));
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
            let part = SampleRange {
                geometry: Geometry { batch: samples.min(geometry.batch - first), ..geometry },
                first,
                ..whole
            };
            let columns = part.geometry.batch * cells;
            let matrix = |index: usize, side: usize, dtype: DType| Matrix {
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
                let Some(target @ &ImageSum { from, .. }) = target else { return Ok(()) };
                let weight = target.weight.reshape([groups, rows[COARSE], rows[FINE]])?;
                let lhs = cuda::matrix(&weight)?;
                let lhs = if from == COARSE { lhs.t() } else { lhs };
                let sizes = [groups, rows[1 - from], rows[from], columns];
                let out = matrix(TARGET, 1 - from, dtype.wide());
                Product { sizes, lhs, rhs: matrix(from, from, dtype), out, adds: false }
                    .run(gpu.main())?;
                part.write(["fold", "unflatten"][from], target, 1, arguments![start(TARGET)])
            };
            let weight = |stream| {
                let Some(WeightSum { out: sums, .. }) = self.weight else { return Ok(()) };
                let sizes = [groups, rows[COARSE], columns, rows[FINE]];
                let sums = sums.reshape([groups, rows[COARSE], rows[FINE]])?;
                let (lhs, rhs) = (matrix(COARSE, COARSE, dtype), matrix(FINE, FINE, dtype).t());
                let out = cuda::matrix(&sums)?;
                Result::Ok(Product { sizes, lhs, rhs, out, adds: first > 0 }.run(stream)?)
            };
            match (target, self.weight) {
                (Some(_), Some(_)) => gpu.side_by_side(images, weight)?,
                _ => images().and_then(|()| weight(gpu.main()))?,
            }
        }
        Ok(())
    }
}
