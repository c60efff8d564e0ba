//! The one way to call cuBLAS.

use std::ffi::c_void;

use cudarc::cublas::sys::{self, cublasComputeType_t, cublasOperation_t, cudaDataType};

use crate::api::{Cublas, output};
use crate::error::bail;
use crate::gpu::lock;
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

    /// No size is 0.
    fn argument(&self, sizes @ [_, rows, cols]: [usize; 3]) -> Result<Argument> {
        let ([stride, row_stride, col_stride], size) = (self.strides, self.kind.size());
        let Some((by_rows, leading)) = storage([rows, cols], [row_stride, col_stride]) else {
            bail!("cuBLAS cannot take shape {sizes:?} with strides {:?}", self.strides);
        };
        let steps =
            sizes.iter().zip(self.strides).map(|(len, stride)| (len - 1).saturating_mul(stride));
        let extent = steps.fold(1, usize::saturating_add);
        let address =
            self.memory.locate(self.offset.saturating_mul(size), extent.saturating_mul(size))?;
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
        let Self { sizes: sizes @ [items, m, k, n], lhs, rhs, out, adds } = *self;
        let narrow = sizes.map(|size| i32::try_from(size).ok().filter(|&size| size > 0));
        let [Some(count), Some(rows), Some(depth), Some(cols)] = narrow else {
            bail!("cuBLAS takes sizes from 1 to 2^31 - 1, not {sizes:?}");
        };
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
        stream.gpu.bind()?;
        let handle = match *slot {
            Some(handle) => handle,
            None => *slot.insert(new_handle(cublas, stream)?),
        };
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
fn new_handle(cublas: &Cublas, stream: Stream) -> Result<sys::cublasHandle_t> {
    let raw = stream.bound()?;
    let mode = sys::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    // SAFETY: the first call writes the handle, and the stream is live.
    unsafe {
        let handle = output(|handle| cublas.cublasCreate_v2(handle))?;
        cublas.cublasSetStream_v2(handle, raw)?;
        cublas.cublasSetMathMode(handle, mode)?;
        Ok(handle)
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
