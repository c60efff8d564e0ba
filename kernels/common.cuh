// What all kernels share. Indices are 64-bit, and every kernel loops over its blocks.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f16 = __half;
using bf16 = __nv_bfloat16;
using f32 = float;
using f64 = double;

#define KERNEL extern "C" __global__ __launch_bounds__(256) void
// For a kernel that would spill if the assembler saved registers for more blocks.
#define ROOMY_KERNEL extern "C" __global__ __launch_bounds__(256, 1) void
// For a kernel that takes as many registers as leave room for so many blocks on a multiprocessor.
#define BLOCKS_KERNEL(blocks) extern "C" __global__ __launch_bounds__(256, blocks) void
#define INLINE __device__ __forceinline__
// A struct argument that is read where it lies, so that indexing it takes no local copy.
#define BY_VALUE const __grid_constant__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

#define FOR_BLOCKS(block, count) NO_UNROLL for (i64 block = blockIdx.x; block < (count); block += gridDim.x)
#define FOR_THREADS(index, count)                                                     \
    NO_UNROLL for (i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x; index < (count); \
                   index += i64(gridDim.x) * blockDim.x)

#define FOR_WIDE_FLOATS(X) X(f32) X(f64)
#define FOR_FLOATS(X) X(f32) X(f64) X(f16) X(bf16)

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;

// The type that a stored one is computed in.
template <class T> struct Widened { using Type = i64; };
template <> struct Widened<f64> { using Type = f64; };
template <> struct Widened<f32> { using Type = f32; };
template <> struct Widened<f16> { using Type = f32; };
template <> struct Widened<bf16> { using Type = f32; };
template <class T> using Wide = typename Widened<T>::Type;

template <class T> INLINE T infinity() { return T(__int_as_float(0x7f800000)); }
template <class T> INLINE T not_a_number() { return T(__int_as_float(0x7fc00000)); }
template <class T> INLINE bool is_nan(T x) { return x != x; }

// A weight: 0 unless the exponent is a number of at most 0.
template <class T> INLINE T exp_or_zero(T x) { return x <= 0 ? exp(x) : T(0); }

// Takes the last digit off an index, in base `size`.
INLINE i64 take_digit(i64& index, i64 size) {
    i64 rest = u64(index) / u64(size), digit = index - rest * size;
    index = rest;
    return digit;
}

INLINE i64 div_ceil(i64 a, i64 b) { return u64(a + b - 1) / u64(b); }

// Rounding to odd first makes a second rounding, to 16 bits, as good as a single one.
INLINE f32 round_to_odd(f64 x) {
    f32 towards_zero = __double2float_rz(x);
    return __int_as_float(__float_as_int(towards_zero) | (towards_zero != x));
}
INLINE f32 round_to_odd(f32 x) { return x; }
INLINE f32 round_to_odd(i64 x) {
    constexpr i64 LOW = (1 << 11) - 1, EXACT = 1ll << 53;
    bool fits = (-EXACT < x && x < EXACT) || (x & LOW) == 0;
    return round_to_odd(f64(fits ? x : (x & ~LOW) | (LOW + 1)));
}

// As Rust's `as`: floats round to nearest, or saturate into integers with NaN as 0, and integers wrap.
template <class To, class From> INLINE To convert(From x) {
    if constexpr (same<To, bool>) {
        return x != 0;
    } else if constexpr (same<To, f16> || same<To, bf16>) {
        return To(round_to_odd(x));
    } else if constexpr (same<Wide<To>, i64> && !same<From, i64>) {
        constexpr bool is_signed = To(-1) < 0;
        constexpr i64 most = ~0ull >> (64 - 8 * sizeof(To) + is_signed), least = is_signed ? -most - 1 : 0;
        return is_nan(x) ? 0 : To(max(least, min(most, __double2ll_rz(x))));
    } else {
        return To(x);
    }
}
