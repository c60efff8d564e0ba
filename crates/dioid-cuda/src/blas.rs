//! The one way to call cuBLAS.

use std::ffi::c_void;

use cudarc::cublas::sys::{self, cublasComputeType_t, cublasOperation_t, cudaDataType};
use cudarc::driver::sys::CUstream;

use crate::api::{Cublas, output};
use crate::card::{Card, lock};
use crate::error::bail;
use crate::{Memory, Result, Stream, library};

/// An element type. The 16-bit ones are summed in f32, and their product may be stored in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    F32,
    F64,
    F16,
    BF16,
}

impl Kind {
    fn size(self) -> usize {
        [4, 8, 2, 2][self as usize]
    }

    fn code(self) -> cudaDataType {
        use cudaDataType::*;
        [CUDA_R_32F, CUDA_R_64F, CUDA_R_16F, CUDA_R_16BF][self as usize]
    }
}

/// A batch of matrices in an allocation.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub memory: &'a Memory,
    pub kind: Kind,
    /// The first element.
    pub offset: usize,
    /// The elements from one item, row and column to the next.
    pub strides: [usize; 3],
}

/// What cuBLAS takes for the transpose of a matrix.
struct Argument {
    address: *mut c_void,
    operation: cublasOperation_t,
    leading: i32,
    stride: i64,
}

impl Matrix<'_> {
    /// Whether cuBLAS can read matrices of this shape with these strides.
    pub fn suits(shape: [usize; 2], strides: [usize; 2]) -> bool {
        storage(shape, strides).is_some()
    }

    /// The transposes.
    #[must_use]
    pub fn t(self) -> Self {
        Self { strides: [self.strides[0], self.strides[2], self.strides[1]], ..self }
    }

    /// The elements from the first to the last, for sizes of which none is 0.
    fn extent(&self, sizes: [usize; 3]) -> usize {
        let steps =
            sizes.iter().zip(self.strides).map(|(len, stride)| (len - 1).saturating_mul(stride));
        steps.fold(1, usize::saturating_add)
    }

    fn argument(&self, sizes @ [_, rows, cols]: [usize; 3]) -> Result<Argument> {
        let ([stride, row_stride, col_stride], size) = (self.strides, self.kind.size());
        let Some((by_rows, leading)) = storage([rows, cols], [row_stride, col_stride]) else {
            bail!("cuBLAS cannot take shape {sizes:?} with strides {:?}", self.strides);
        };
        let [start, bytes] = [self.offset, self.extent(sizes)].map(|len| len.saturating_mul(size));
        let address = self.memory.locate(start, bytes)?;
        let operation =
            if by_rows { cublasOperation_t::CUBLAS_OP_N } else { cublasOperation_t::CUBLAS_OP_T };
        Ok(Argument { address: address as *mut c_void, operation, leading, stride: stride as i64 })
    }
}

/// Whether a matrix is stored row by row, and its leading dimension.
fn storage([rows, cols]: [usize; 2], [row_stride, col_stride]: [usize; 2]) -> Option<(bool, i32)> {
    let lines = |count: usize, pitch: usize, len: usize, step: usize| {
        let leading = if count == 1 { len } else { pitch };
        i32::try_from(leading).ok().filter(|_| leading >= len && (step == 1 || len == 1))
    };
    let by_rows = lines(rows, row_stride, cols, col_stride).map(|leading| (true, leading));
    by_rows.or_else(|| Some((false, lines(cols, col_stride, rows, row_stride)?)))
}

/// `out = lhs · rhs` for each item.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    /// The items, and `m`, `k` and `n`. None is 0.
    pub sizes: [usize; 4],
    /// `m` by `k`.
    pub lhs: Matrix<'a>,
    /// `k` by `n`.
    pub rhs: Matrix<'a>,
    /// `m` by `n`, stored row by row.
    pub out: Matrix<'a>,
    /// Whether the product is added to `out`.
    pub adds: bool,
}

impl Product<'_> {
    /// Queues it, once its sizes and extents are checked.
    pub fn run(&self, stream: Stream) -> Result<()> {
        // Not all of cuBLAS's kernels count elements in 64 bits.
        self.run_in_parts(stream, i32::MAX as usize)
    }

    /// The same, in calls whose operands each span at most `limit` elements.
    pub fn run_in_parts(&self, stream: Stream, limit: usize) -> Result<()> {
        /// The places in `sizes` of the axes of `lhs`, `rhs` and `out`.
        const AXES: [[usize; 3]; 3] = [[0, 1, 2], [0, 2, 3], [0, 1, 3]];
        const TERMS: usize = 2;

        let (sizes, matrices) = (self.sizes, [self.lhs, self.rhs, self.out]);
        if sizes.contains(&0) {
            bail!("a product has the sizes {sizes:?}, but none may be 0");
        }
        let mut halved = (0..4).find(|&axis| sizes[axis] > limit);
        for (matrix, axes) in matrices.iter().zip(AXES) {
            let own = axes.map(|axis| sizes[axis]);
            matrix.argument(own)?;
            if matrix.extent(own) > limit {
                let longest = (0..3).max_by_key(|&at| (own[at] - 1) * matrix.strides[at]);
                halved = halved.or(longest.map(|at| axes[at]));
            }
        }
        let Some(axis) = halved else { return self.call(stream) };
        let (mut first, mut rest, half) = (*self, *self, sizes[axis] / 2);
        (first.sizes[axis], rest.sizes[axis]) = (half, sizes[axis] - half);
        for (matrix, axes) in [&mut rest.lhs, &mut rest.rhs, &mut rest.out].into_iter().zip(AXES) {
            let stride =
                axes.iter().position(|&own| own == axis).map_or(0, |at| matrix.strides[at]);
            matrix.offset += half * stride;
        }
        rest.adds |= axis == TERMS;
        first.run_in_parts(stream, limit).and_then(|()| rest.run_in_parts(stream, limit))
    }

    /// Its sizes fit in 32 bits.
    fn call(&self, stream: Stream) -> Result<()> {
        let Self { sizes: sizes @ [items, m, k, n], lhs, rhs, out, adds } = *self;
        let [count, rows, depth, cols] = sizes.map(|size| size as i32);
        let (a, b) = (lhs.argument([items, m, k])?, rhs.argument([items, k, n])?);
        let c = out.argument([items, m, n])?;
        if c.operation != cublasOperation_t::CUBLAS_OP_N {
            bail!("a product with strides {:?} is not stored by rows", out.strides);
        }
        let (doubles, singles) =
            ([1.0, f64::from(u8::from(adds))], [1.0, f32::from(u8::from(adds))]);
        let ([alpha, beta], compute) = match out.kind {
            Kind::F64 => (addresses(&doubles), cublasComputeType_t::CUBLAS_COMPUTE_64F),
            _ => (addresses(&singles), cublasComputeType_t::CUBLAS_COMPUTE_32F),
        };
        let cublas = library::cublas()?;
        let mut slot = lock(&stream.gpu.handles[stream.index]);
        let (_bound, raw) = stream.bound()?;
        let handle = match &mut *slot {
            Some(handle) => handle,
            None => slot.insert(Handle::new(cublas, stream.gpu.card)?),
        };
        let handle = handle.on(cublas, raw)?;
        // cuBLAS is column-major, so it gets the transposed product.
        // SAFETY: the handle is live and locked, the extents lie in their allocations, and the scalars
        // have the type that is computed in.
        #[rustfmt::skip]
        let status = unsafe {
            cublas.cublasGemmStridedBatchedEx(
                handle, b.operation, a.operation, cols, rows, depth, alpha,
                b.address, rhs.kind.code(), b.leading, b.stride,
                a.address, lhs.kind.code(), a.leading, a.stride, beta,
                c.address, out.kind.code(), c.leading, c.stride,
                count, compute, sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        };
        status
    }
}

fn addresses<T>(scalars: &[T; 2]) -> [*const c_void; 2] {
    scalars.each_ref().map(|scalar| std::ptr::from_ref(scalar).cast())
}

/// A handle without TF32, which keeps partial sums in f32. It is never destroyed.
pub(crate) struct Handle {
    raw: sys::cublasHandle_t,
    stream: Option<CUstream>,
    /// Its address and its bytes. Without one, cuBLAS allocates inside a captured graph, for each product.
    workspace: Option<(u64, usize)>,
}

impl Handle {
    /// The caller has bound the context.
    fn new(cublas: &Cublas, card: &Card) -> Result<Self> {
        let mode = sys::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        // NVIDIA recommends these sizes.
        let bytes = if card.capability[0] >= 9 { 32 << 20 } else { 4 << 20 };
        // SAFETY: the calls write the handle and the address.
        unsafe {
            let raw = output(|handle| cublas.cublasCreate_v2(handle))?;
            cublas.cublasSetMathMode(raw, mode)?;
            let address = output(|address| card.driver.cuMemAlloc_v2(address, bytes)).ok();
            Ok(Self { raw, stream: None, workspace: address.map(|address| (address, bytes)) })
        }
    }

    /// It serves one stream, and the captures of graphs that will run there. So its workspace is used in order.
    fn on(&mut self, cublas: &Cublas, stream: CUstream) -> Result<sys::cublasHandle_t> {
        if self.stream.take() != Some(stream) {
            // SAFETY: all three are live. Setting the stream resets the workspace, so that comes second.
            unsafe {
                cublas.cublasSetStream_v2(self.raw, stream)?;
                if let Some((address, bytes)) = self.workspace {
                    cublas.cublasSetWorkspace_v2(self.raw, address as *mut c_void, bytes)?;
                }
            }
        }
        self.stream = Some(stream);
        Ok(self.raw)
    }
}

#[cfg(test)]
mod tests {
    use super::storage;

    #[test]
    fn leading_dimensions_cover_a_stored_line() {
        assert_eq!(storage([3, 4], [9, 1]), Some((true, 9)));
        assert_eq!(storage([3, 4], [1, 3]), Some((false, 3)));
        assert_eq!(storage([1, 4], [0, 1]), Some((true, 4)));
        assert_eq!(storage([1, 4], [0, 5]), Some((false, 5)));
        for strides in [[0, 1], [3, 1], [8, 2], [1 << 31, 1]] {
            assert_eq!(storage([3, 4], strides), None);
        }
    }
}
