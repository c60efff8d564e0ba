//! cuBLAS's C functions: a plain column-major product, with the kernels' checks.

#![allow(non_snake_case)]

use half::{bf16, f16};

use crate::driver::Out;
use crate::memory::Use;
use crate::state::{
    Failure, INVALID_VALUE, NOT_SUPPORTED, OUT_OF_MEMORY, Result, State, ensure, entry, lock,
};

const F32: u32 = 0;
const F64: u32 = 1;
const F16: u32 = 2;
const BF16: u32 = 14;
const COMPUTE_F32: u32 = 68;
const COMPUTE_F64: u32 = 70;
const FULL_PRECISION_REDUCTION: u32 = 16;

#[derive(Clone, Copy, Default)]
pub struct Handle {
    context: usize,
    stream: usize,
    mode: u32,
    /// Its address, or 0. Every product counts as writing it.
    workspace: u64,
}

/// A status has no text, so the reason for a refusal is printed.
fn call(f: impl FnOnce(&mut State) -> Result<()>) -> u32 {
    let Err(Failure(code, message)) = f(&mut lock()) else { return 0 };
    eprintln!("simulated cuBLAS: {message}");
    match code {
        OUT_OF_MEMORY => 3,
        INVALID_VALUE => 7,
        NOT_SUPPORTED => 15,
        _ => 13,
    }
}

/// Only the major version is simulated.
#[unsafe(no_mangle)]
extern "C" fn cublasGetProperty(property: u32, value: Out<'_, i32>) -> u32 {
    call(|_| {
        ensure(property == 0, INVALID_VALUE, || format!("property {property} is not simulated"))?;
        let major = std::env::var("CUDA_SIM_CUBLAS").ok().and_then(|text| text.parse().ok());
        value.write(major.unwrap_or(12));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cublasCreate_v2(handle: Out<'_, usize>) -> u32 {
    call(|state| {
        ensure(state.allowance > 0, OUT_OF_MEMORY, || "out of memory".into())?;
        state.unsafe_in_captures("making a handle")?;
        state.handles.push(Handle { context: state.context()?, ..Handle::default() });
        handle.write(state.handles.len());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cublasSetStream_v2(handle: usize, stream: usize) -> u32 {
    call(|state| {
        entry(&mut state.handles, handle, "handle")
            .map(|handle| (handle.stream, handle.workspace) = (stream, 0))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cublasSetWorkspace_v2(handle: usize, address: u64, _bytes: usize) -> u32 {
    call(|state| {
        entry(&mut state.handles, handle, "handle")?.workspace = address;
        state.uncount(address);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cublasSetMathMode(handle: usize, mode: u32) -> u32 {
    call(|state| entry(&mut state.handles, handle, "handle").map(|handle| handle.mode = mode))
}

#[derive(Clone, Copy)]
struct Matrix {
    address: u64,
    kind: u32,
    transposed: bool,
    /// After any transposition.
    shape: [i32; 2],
    leading: i32,
    stride: i64,
}

impl Matrix {
    /// Visits an item's elements, each with its index in column-major order.
    fn each(
        &self,
        state: &mut State,
        item: i32,
        how: Use,
        mut f: impl FnMut(usize, &mut [u8]),
    ) -> std::result::Result<(), String> {
        let size = [4, 8, 2][self.kind.min(2) as usize];
        if !self.address.is_multiple_of(size as u64) {
            return Err(format!("misaligned: address {:#x}", self.address));
        }
        let [rows, cols] = self.shape.map(i64::from);
        for (col, row) in (0..cols).flat_map(|col| (0..rows).map(move |row| (col, row))) {
            let (minor, major) = if self.transposed { (col, row) } else { (row, col) };
            let at = i64::from(item) * self.stride + major * i64::from(self.leading) + minor;
            let bytes =
                state.access(self.address.wrapping_add_signed(at * size as i64), size, how)?;
            f((col * rows + row) as usize, bytes);
        }
        Ok(())
    }

    fn read(&self, state: &mut State, item: i32) -> std::result::Result<Vec<f64>, String> {
        let mut values = Vec::new();
        self.each(state, item, Use::Read, |_, bytes| {
            values.push(match (self.kind, &*bytes) {
                (F16, &[a, b]) => f16::from_le_bytes([a, b]).into(),
                (BF16, &[a, b]) => bf16::from_le_bytes([a, b]).into(),
                (_, &[a, b, c, d]) => f32::from_le_bytes([a, b, c, d]).into(),
                (_, bytes) => f64::from_le_bytes(bytes.try_into().expect("an f64")),
            });
        })?;
        Ok(values)
    }

    fn write(
        &self,
        state: &mut State,
        item: i32,
        values: &[f64],
    ) -> std::result::Result<(), String> {
        self.each(state, item, Use::Write, |index, bytes| match (self.kind, values[index]) {
            (F16, value) => bytes.copy_from_slice(&f16::from_f32(value as f32).to_le_bytes()),
            (BF16, value) => bytes.copy_from_slice(&bf16::from_f32(value as f32).to_le_bytes()),
            (F32, value) => bytes.copy_from_slice(&(value as f32).to_le_bytes()),
            (_, value) => bytes.copy_from_slice(&value.to_le_bytes()),
        })
    }
}

/// Each item counts as a block, so results that overlap are a race.
fn multiply(
    state: &mut State,
    [a, b, c]: [Matrix; 3],
    [alpha, beta]: [f64; 2],
    items: i32,
) -> std::result::Result<(), String> {
    let ([m, k], n) = (a.shape.map(|size| size as usize), b.shape[1] as usize);
    let round = |value: f64| if c.kind == F64 { value } else { f64::from(value as f32) };
    for item in 0..items {
        state.now.next_block();
        let (left, right, mut sums) =
            (a.read(state, item)?, b.read(state, item)?, vec![0.0; m * n]);
        for (j, p) in (0..n).flat_map(|j| (0..k).map(move |p| (j, p))) {
            for (sum, factor) in sums[j * m..][..m].iter_mut().zip(&left[p * m..]) {
                *sum = round(*sum + factor * right[j * k + p]);
            }
        }
        let old = if beta == 0.0 { vec![0.0; m * n] } else { c.read(state, item)? };
        sums.iter_mut().zip(old).for_each(|(sum, old)| *sum = alpha * *sum + beta * old);
        c.write(state, item, &sums)?;
    }
    Ok(())
}

#[unsafe(no_mangle)]
#[rustfmt::skip]
unsafe extern "C" fn cublasGemmStridedBatchedEx(
    handle: usize, transpose_a: u32, transpose_b: u32, m: i32, n: i32, k: i32,
    alpha: *const u8,
    a: u64, a_kind: u32, lda: i32, a_stride: i64,
    b: u64, b_kind: u32, ldb: i32, b_stride: i64,
    beta: *const u8,
    c: u64, c_kind: u32, ldc: i32, c_stride: i64,
    items: i32, compute: u32, _algorithm: i32,
) -> u32 {
    let matrices = [
        Matrix { address: a, kind: a_kind, transposed: transpose_a != 0, shape: [m, k], leading: lda, stride: a_stride },
        Matrix { address: b, kind: b_kind, transposed: transpose_b != 0, shape: [k, n], leading: ldb, stride: b_stride },
        Matrix { address: c, kind: c_kind, transposed: false, shape: [m, n], leading: ldc, stride: c_stride },
    ];
    call(|state| {
        let Handle { context, stream, mode, workspace } = *entry(&mut state.handles, handle, "handle")?;
        ensure(context == state.context()?, INVALID_VALUE, || "the handle is of another context".into())?;
        let suited = a_kind == b_kind && matches!(
            (a_kind, c_kind, compute),
            (F64, F64, COMPUTE_F64) | (F32 | F16 | BF16, F32, COMPUTE_F32) | (F16, F16, COMPUTE_F32) | (BF16, BF16, COMPUTE_F32)
        );
        ensure(suited, NOT_SUPPORTED, || format!("types {a_kind}, {b_kind} and {c_kind}, computed in {compute}"))?;
        ensure(c_kind < F16 || mode & FULL_PRECISION_REDUCTION != 0, NOT_SUPPORTED, || {
            "partial sums may be rounded to 16 bits in this math mode".into()
        })?;
        ensure(m.min(n).min(k).min(items) >= 0, INVALID_VALUE, || "a size is negative".into())?;
        for Matrix { transposed, shape, leading, .. } in matrices {
            let rows = shape[usize::from(transposed)];
            ensure(leading >= rows.max(1), INVALID_VALUE, || format!("leading dimension {leading}, for {rows} rows"))?;
        }
        // SAFETY: the two scalars have the type that is computed in.
        let scalars = [alpha, beta].map(|scalar| unsafe {
            if compute == COMPUTE_F64 { *scalar.cast::<f64>() } else { f64::from(*scalar.cast::<f32>()) }
        });
        state.counts.products += 1;
        state.counts.narrow_products += u64::from(a_kind >= F16);
        let is_captured = state.stream(stream)?.capture.is_some();
        ensure(workspace != 0 || !is_captured, NOT_SUPPORTED, || "a captured product has no workspace".into())?;
        state.launch(stream, move |state| {
            let scratch = if workspace == 0 { Ok(()) } else { state.access(workspace, 0, Use::Write).map(drop) };
            scratch.and_then(|()| multiply(state, matrices, scalars, items)).map_err(|fault| format!("a product: {fault}"))
        })
    })
}
