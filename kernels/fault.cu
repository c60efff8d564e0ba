// PTX: crates/dioid-tensor/ptx
// Tells the host of the first faulty value of a tensor. dioid-cuda's `fault.rs` has the protocol.
#include "common.cuh"

struct Fault {
    u64 check, place, value;
};

// The first place that a block's threads have found, for its thread 0.
INLINE i64 first_in_block(i64 own) {
    __shared__ i64 firsts[256];
    firsts[threadIdx.x] = own;
    __syncthreads();
    if (threadIdx.x == 0) {
        NO_UNROLL for (u32 thread = 1; thread < blockDim.x; thread++) own = min(own, firsts[thread]);
    }
    return own;
}

// The first of a block's share of the flags that is set, or `count`.
INLINE i64 first_set(const u8* flags, i64 count) {
    i64 own = count;
    FOR_THREADS(place, count) own = flags[place] ? min(own, place) : own;
    return __syncthreads_or(own < count) ? first_in_block(own) : count;
}

KERNEL find_faults(const u8* flags, i64 count, i64* firsts) {
    i64 first = first_set(flags, count);
    if (threadIdx.x == 0) firsts[blockIdx.x] = first;
}

// One block. It reads the flags itself, unless `find_faults` has left it `firsts`, one for each of its threads.
KERNEL note_fault(const u8* flags, i64 count, const i64* firsts, const u8* values, i64 size, u64 check,
                  volatile Fault* fault) {
    i64 first = firsts ? first_in_block(firsts[threadIdx.x]) : first_set(flags, count);
    if (threadIdx.x != 0 || first == count || fault->check != 0) return;
    u64 value = 0;
    NO_UNROLL for (i64 byte = 0; byte < size; byte++) value |= u64(values[first * size + byte]) << 8 * byte;
    fault->place = first;
    fault->value = value;
    __threadfence_system();
    fault->check = check;
}
