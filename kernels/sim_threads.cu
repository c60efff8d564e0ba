// PTX: crates/testing/cuda-sim/tests/ptx
// Correct kernels for the simulator's tests: memory spaces, barriers, warps, atomics and calls.

using i64 = long long;
using u64 = unsigned long long;
#define ALL 0xffffffff

extern "C" __global__ void fill(float* out, int n, float value) {
    for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        out[i] = value;
}

// Square matrices whose side is a multiple of 16, in blocks of 16 x 16 threads.
extern "C" __global__ void matmul(const float* a, const float* b, float* c, int n) {
    __shared__ float left[16][16], right[16][16];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
    float sum = 0;
    for (int k = 0; k < n; k += 16) {
        left[y][x] = a[row * n + k + x];
        right[y][x] = b[(k + y) * n + column];
        __syncthreads();
        for (int p = 0; p < 16; p++) sum += left[y][p] * right[p][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}

// Halves the block with barriers, and the last warp with shuffles. Finished threads leave early.
extern "C" __global__ void block_sum(const int* x, int* out) {
    extern __shared__ int partial[];
    int t = threadIdx.x;
    partial[t] = x[blockIdx.x * blockDim.x + t];
    for (int half = blockDim.x / 2; half >= 32; half /= 2) {
        __syncthreads();
        if (t < half) partial[t] += partial[t + half];
    }
    if (t >= 32) return;
    int sum = partial[t];
    for (int half = 16; half > 0; half /= 2) sum += __shfl_down_sync(ALL, sum, half);
    if (t == 0) out[blockIdx.x] = sum;
}

extern "C" __global__ void collectives(unsigned* out) {
    unsigned t = threadIdx.x, v = 10 * t;
    out += 13 * t;
    out[0] = __shfl_down_sync(ALL, v, 3), out[1] = __shfl_up_sync(ALL, v, 3);
    out[2] = __shfl_xor_sync(ALL, v, 5), out[3] = __shfl_sync(ALL, v, 2, 8);
    out[4] = __shfl_xor_sync(ALL, double(v), 1), out[5] = __ballot_sync(ALL, t % 3 == 0);
    out[6] = __any_sync(ALL, t == 40), out[7] = __all_sync(ALL, t != 40);
    out[8] = __syncthreads_count(t % 3 == 0), out[9] = __syncthreads_or(t == 40);
    out[10] = __syncthreads_and(t != 40);
    out[11] = t % 32 < 16 ? __shfl_sync(0xffff, v, 1) : __shfl_sync(0xffff0000, v + 1, 17);
    out[12] = __match_any_sync(ALL, u64(t % 3) << 40);
}

extern "C" __global__ void atomics(float* f, double* d, int* i, u64* u) {
    __shared__ unsigned arrived;
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    if (threadIdx.x == 0) arrived = 0;
    __syncthreads();
    atomicAdd(&arrived, 1), atomicAdd(f, 0.5f), atomicAdd(d, 0.25), atomicAdd(u, u64(t) << 32);
    atomicMin(i, 5 - t), atomicMax(i + 1, t), atomicOr(i + 2, 1 << t % 8), atomicExch(i + 3, 9);
    if (atomicCAS(i + 4, 0, 1) == 0) atomicAdd(i + 5, 1);
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd(i + 6, arrived);
}

struct Table { i64 values[6]; short shift; bool negate; };
__constant__ int PRIMES[6] = {2, 3, 5, 7, 11, 13};
__device__ const double WEIGHTS[6] = {1, 2, 4, 8, 16, 32};
struct Pair { i64 sum, product; };

// Through a generic pointer, into whichever space the caller chose.
__device__ __noinline__ Pair combine(const i64* a, i64 b) { return {*a + b, *a * b}; }

extern "C" __global__ void lookup(const __grid_constant__ Table table, i64* out) {
    __shared__ i64 staged[6];
    int t = threadIdx.x;
    staged[t] = table.values[t] + table.shift;
    out[t] = WEIGHTS[t];
    Pair first = combine(staged + t, PRIMES[t]), second = combine(out + t, first.sum);
    out[t] = (table.negate ? -1 : 1) * (first.product + second.product);
}
