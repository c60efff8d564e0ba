// PTX: crates/testing/cuda-sim/tests/ptx
// PTX may use local memory.
// One deliberately faulty kernel for each check of the simulator.

#define KERNEL(name) extern "C" __global__ void name(int* p, int n)
#define T threadIdx.x
#define ALL 0xffffffff

KERNEL(write_at) { p[n + int(T)] = 1; }
KERNEL(read_at) { p[0] = p[n] + 1; }
KERNEL(misaligned_vector) { *reinterpret_cast<int4*>(p + n) = make_int4(n, n, n, n); }
KERNEL(atomic_at) { atomicAdd(p + n, 1); }

KERNEL(shared_overrun) {
    __shared__ int first[32], second[32];
    first[T] = second[T] = p[T];
    __syncthreads();
    p[T] = first[T + n] + second[31 - T];
}

KERNEL(dynamic_shared) {
    extern __shared__ int staged[];
    staged[T] = p[T];
    __syncthreads();
    p[T] = staged[n];
}

KERNEL(large_shared) {
    __shared__ int fixed[8192];
    extern __shared__ int staged[];
    fixed[T] = staged[T] = T;
    p[T] = fixed[n] + staged[n];
}

// Only the first block fills the array.
KERNEL(stale_shared) {
    __shared__ int staged[32];
    if (blockIdx.x == 0) staged[T] = T;
    __syncthreads();
    p[blockIdx.x * 32 + T] = staged[31 - T];
}

KERNEL(local_array) {
    int values[64];
    for (int i = 0; i < p[0]; i++) values[i] = p[i];
    p[0] = values[n];
}

struct Four { int values[4]; };
extern "C" __global__ void parameter_overrun(int* p, int n, const __grid_constant__ Four four) {
    *p = four.values[n];
}

KERNEL(same_element) { p[T / n] = T; }
KERNEL(blocks_collide) { p[T] = blockIdx.x; }
KERNEL(atomic_and_plain) { T == 0 ? void(*p = 0) : void(atomicAdd(p, 1)); }
KERNEL(read_then_overwrite) { p[T] = p[T + 1]; }

// Every block reads p[0], and the last overwrites it: its barrier orders nothing between blocks.
KERNEL(barrier_between_blocks) {
    p[1 + blockIdx.x] = p[0];
    __syncthreads();
    if (blockIdx.x == gridDim.x - 1) p[0] = n;
}

KERNEL(missing_barrier) {
    __shared__ int staged[64];
    staged[T] = T;
    p[T] = staged[T / n];
}

// The writer is the first reader and the last, with another between them.
KERNEL(reader_between) {
    volatile int* shared = p;
    int value = T < 2 ? *shared : 0;
    value += __shfl_sync(ALL, value, 1);
    if (T == 0) *shared = *shared + value;
}

KERNEL(shuffle_is_no_barrier) {
    __shared__ int staged[32];
    staged[T] = T;
    int other = __shfl_xor_sync(ALL, T, n);
    p[T] = staged[other];
}

KERNEL(cached_read_of_own_write) {
    p[0] = 1;
    p[1] = __ldg(p + n);
}

KERNEL(skipped_barrier) {
    if (T < n) __syncthreads();
    p[T] = T;
}

KERNEL(different_barriers) { p[T] = T < n ? __syncthreads_or(T) : __syncthreads_count(T); }
KERNEL(skipped_shuffle) { p[T] = T < n ? __shfl_down_sync(ALL, T, 1) : 0; }
KERNEL(shuffle_outside_mask) { p[T] = __shfl_sync(n, T, 0); }
KERNEL(shuffle_from_absent_lane) { p[T] = __shfl_down_sync(n, T, 1); }
KERNEL(divide) { p[0] = p[1] / n; }
KERNEL(trapping) { if (T == n) __trap(); }
extern "C" __global__ void __launch_bounds__(64) bounded(int* p, int n) { p[T] = n; }
