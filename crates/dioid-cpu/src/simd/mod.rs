//! Portable SIMD with run-time dispatch.
//!
//! A kernel is written once over [`Vector`], and [`dispatch!`](crate::dispatch) compiles it for each
//! instruction set. Every function and closure that a kernel calls must be `#[inline(always)]`:
//! otherwise it is compiled without the target features and each intrinsic becomes a call.

#[cfg(target_arch = "x86_64")]
mod avx512;
mod isa;
mod lane;
mod level;
mod math;
mod portable;
mod vector;

pub use isa::{Isa, opaque, prefetch, prefetch_far};
pub use lane::{Lane, Real};
pub use level::Level;
pub use vector::{MAX_LANES, Mask, Vector};

use crate::matrix::{MatMut, MatRef};

/// Runs `|isa| body` with the instructions of a [`Level`].
#[macro_export]
macro_rules! dispatch {
    ($level:expr, |$isa:ident| $body:expr) => {
        match $level {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx512($isa) => $crate::dispatch!(@enter $isa, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx2($isa) => $crate::dispatch!(@enter $isa, $body),
            $crate::simd::Level::Baseline($isa) => $crate::simd::out_of_line(
                #[inline(always)]
                || $body,
            ),
        }
    };
    (@enter $isa:ident, $body:expr) => {
        $crate::simd::Isa::enter(
            $isa,
            #[inline(always)]
            || $body,
        )
    };
}

/// Calls `kernel` from a function of its own. The baseline has no target features to keep it out of its
/// callers, each of which would optimise it again.
#[doc(hidden)]
#[inline(never)]
pub fn out_of_line<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

/// Whether loop bodies are compiled again for the cases that matter to speed. Every copy gets the
/// arguments that a single one would, so a debug build saves the time that they take to compile.
pub const SPECIALISES: bool = !cfg!(debug_assertions);

/// Runs `body` for each vector's worth of `0..len`, with its start and its number of lanes.
///
/// Whole vectors get their own copy of the body, in which partial loads and stores fold to plain ones.
#[inline(always)]
pub fn for_vectors<T: Lane, S: Isa>(_: S, len: usize, mut body: impl FnMut(usize, usize)) {
    let lanes = Vector::<T, S>::LANES;
    if !SPECIALISES {
        for vector in 0..len.div_ceil(lanes) {
            body(vector * lanes, lanes.min(len - vector * lanes));
        }
        return;
    }
    let at = len - len % lanes;
    for vector in 0..len / lanes {
        body(vector * lanes, lanes);
    }
    if at < len {
        body(at, len - at);
    }
}

/// As [`for_vectors`], for a `body` that may see a lane twice. The last vector overlaps the one before
/// it, so only a `len` below one vector needs a partial one.
#[inline(always)]
pub fn cover_vectors<T: Lane, S: Isa>(_: S, len: usize, mut body: impl FnMut(usize, usize)) {
    let lanes = Vector::<T, S>::LANES;
    if !SPECIALISES {
        for vector in 0..len.div_ceil(lanes).max(1) {
            body((vector * lanes).min(len.saturating_sub(lanes)), lanes.min(len));
        }
        return;
    }
    if len < lanes {
        return body(0, len);
    }
    for vector in 0..len / lanes {
        body(vector * lanes, lanes);
    }
    if !len.is_multiple_of(lanes) {
        body(len - lanes, lanes);
    }
}

/// Calls `body(len)`, compiled apart for each of the smallest numbers of whole vectors in `len`.
///
/// Loops over short rows then unroll, and keep their values in registers from one pass to the next.
#[inline(always)]
pub fn specialised<T: Lane, S: Isa, R>(isa: S, len: usize, mut body: impl FnMut(usize) -> R) -> R {
    if !SPECIALISES {
        return body(len);
    }
    let lanes = isa.lanes::<T>();
    match len / lanes {
        0 => body(len % lanes),
        1 => body(lanes + len % lanes),
        2 => body(2 * lanes + len % lanes),
        _ => body(len),
    }
}

/// `out[i] = f([inputs[0][i], ...])`, a vector at a time. Lanes past the end see zeros.
#[inline(always)]
pub fn map<T: Lane, S: Isa, const N: usize>(
    isa: S,
    inputs: [&[T]; N],
    out: &mut [T],
    mut f: impl FnMut([Vector<T, S>; N]) -> Vector<T, S>,
) {
    update(
        isa,
        inputs,
        out,
        #[inline(always)]
        |_, values| f(values),
    );
}

/// `out[i] = f(out[i], [inputs[0][i], ...])`, a vector at a time. Lanes past the end see zeros.
#[inline(always)]
pub fn update<T: Lane, S: Isa, const N: usize>(
    isa: S,
    mut inputs: [&[T]; N],
    out: &mut [T],
    mut f: impl FnMut(Vector<T, S>, [Vector<T, S>; N]) -> Vector<T, S>,
) {
    for input in &mut inputs {
        *input = &input[..out.len()];
    }
    for_vectors::<T, S>(
        isa,
        out.len(),
        #[inline(always)]
        |at, n| {
            let mut values = [Vector::splat(isa, T::default()); N];
            for i in 0..N {
                // SAFETY: `for_vectors` stays inside `out`, whose length each input was cut to.
                values[i] = Vector::load(isa, unsafe { inputs[i].get_unchecked(at..at + n) });
            }
            // SAFETY: likewise.
            let out = unsafe { out.get_unchecked_mut(at..at + n) };
            f(Vector::load(isa, out), values).store(out);
        },
    );
}

/// As [`update`], on matrices that have rows. Dense ones go as one slice, so that short rows waste
/// no lanes.
#[inline(always)]
pub fn update_rows<T: Lane, S: Isa, const N: usize>(
    isa: S,
    inputs: [MatRef<'_, T>; N],
    out: &mut MatMut<'_, T>,
    mut f: impl FnMut(Vector<T, S>, [Vector<T, S>; N]) -> Vector<T, S>,
) {
    let dense = out.as_slice().is_some() && inputs.iter().all(|input| input.as_slice().is_some());
    for i in 0..if dense { 1 } else { out.rows() } {
        let rows = inputs
            .map(|input| if dense { input.as_slice().unwrap_or_default() } else { input.row(i) });
        let out = if dense { out.as_slice().unwrap_or_default() } else { out.row(i) };
        #[allow(clippy::redundant_closure, reason = "`&mut f` would not be inlined")]
        update(
            isa,
            rows,
            out,
            #[inline(always)]
            |old, values| f(old, values),
        );
    }
}
