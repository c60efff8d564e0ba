// PTX: crates/testing/cuda-sim/tests/ptx
// PTX may use local memory.
// Arithmetic for the simulator's tests. Thread i reads x[i] and y[i], and writes one row of results.
#include <cuda_fp16.h>

using i64 = long long;
using u64 = unsigned long long;

template <class T> struct Row {
    T* next;
    __device__ void operator()(T value) { *next++ = value; }
};

#define ROW_KERNEL(name, In, Out, body)                                                       \
    extern "C" __global__ void name(const In* x, const In* y, Out* out, int width) {          \
        int i = blockIdx.x * blockDim.x + threadIdx.x;                                        \
        body(x[i], y[i], Row<Out>{out + i * width});                                          \
    }

template <class T> __device__ void functions(T x, T y, Row<T> put) {
    put(exp(x)), put(expm1(x)), put(log(x)), put(log1p(x)), put(tanh(x)), put(sqrt(x));
    put(rsqrt(x)), put(pow(x, y)), put(sin(x)), put(cos(x));
    put(floor(x)), put(ceil(x)), put(rint(x)), put(trunc(x)), put(x / y);
    put(fmin(x, y)), put(fmax(x, y)), put(fabs(x)), put(copysign(x, y)), put(fma(x, y, -x));
    put(isnan(x) + 2 * isinf(x) + 4 * isfinite(x) + 8 * (x < y) + 16 * !(x >= y) + 32 * (x != y));
}
ROW_KERNEL(functions_f32, float, float, functions)
ROW_KERNEL(functions_f64, double, double, functions)

template <class T> __device__ void integers(T x, T y, Row<T> put) {
    using U = u64;
    constexpr int bits = 8 * sizeof(T);
    bool divisible = y != 0 && !(T(-1) < 0 && y == T(-1));
    put(U(x) + U(y)), put(U(x) - U(y)), put(U(x) * U(y));
    put(divisible ? x / y : 0), put(divisible ? x % y : 0), put(x / 7), put(x % 10);
    put(x < y ? x : y), put(x < y ? y : x), put(x >> (y & (bits - 1))), put(U(x) << (y & (bits - 1)));
    put(x & ~y), put(x | y), put(x ^ y), put((x >> 2) & 7);
}
ROW_KERNEL(integers_i8, signed char, signed char, integers)
ROW_KERNEL(integers_u16, unsigned short, unsigned short, integers)
ROW_KERNEL(integers_i32, int, int, integers)
ROW_KERNEL(integers_u32, unsigned, unsigned, integers)
ROW_KERNEL(integers_i64, i64, i64, integers)
ROW_KERNEL(integers_u64, u64, u64, integers)

__device__ void bits(u64 x, u64 y, Row<u64> put) {
    unsigned a = x, b = y, field, inserted;
    int signed_field;
    asm("bfe.u32 %0, %1, 5, 9;" : "=r"(field) : "r"(a));
    asm("bfe.s32 %0, %1, 5, 9;" : "=r"(signed_field) : "r"(a));
    asm("bfi.b32 %0, %1, %2, 4, 8;" : "=r"(inserted) : "r"(a), "r"(b));
    put(__umulhi(a, b)), put(__mulhi(int(a), int(b))), put(__umul64hi(x, y)), put(__mul64hi(i64(x), i64(y)));
    put(__clz(a)), put(__clzll(x)), put(__popc(a)), put(__popcll(x)), put(__ffs(a)), put(__ffsll(x));
    put(__brev(a)), put(__funnelshift_l(a, a, b)), put(__funnelshift_r(a, b, 7)), put(x << 13 | x >> 51);
    put(__byte_perm(a, b, 0x7140)), put(field), put(signed_field), put(inserted);
    put(i64(int(a)) * int(b)), put(u64(a) * b + x), put(llabs(i64(x) >> 1));
}
ROW_KERNEL(bit_tricks, u64, u64, bits)

__device__ void conversions(double x, double, Row<double> put) {
    float f = x;
    i64 whole = __double2ll_rz(x);
    put(f), put(__double2float_rz(x)), put(__double2float_rd(x)), put(__double2float_ru(x));
    put(__float2int_rn(f)), put(__float2int_rz(f)), put(__float2int_rd(f)), put(__float2uint_ru(f));
    put(whole), put(__double2ull_rz(x)), put(float(whole));
    put(__saturatef(f)), put(__half2float(__float2half(f)));
}
ROW_KERNEL(convert, double, double, conversions)

// Each result rounded down, then up.
__device__ void directed(float x, float y, Row<float> put) {
    put(__fadd_rd(x, y)), put(__fadd_ru(x, y)), put(__fmul_rd(x, y)), put(__fmul_ru(x, y));
    put(__fmaf_rd(x, y, y)), put(__fmaf_ru(x, y, y));
}
ROW_KERNEL(directed_rounding, float, float, directed)
