// Lines of indices, sorted with their positions. `dioid-tensor/src/cuda/sort.rs` fills the struct.
#pragma once
#include "common.cuh"

// [lines, count] words, each an index above `shift` bits of position. So no two of a line are equal, and equal
// indices keep their order.
struct Sorted {
    u64* words;
    i64 lines, count, shift;

    INLINE i64 index(u64 word) const { return word >> shift; }
    INLINE i64 position(u64 word) const { return word & ((1ull << shift) - 1); }
};

// How many of `len` ascending words are below `word`. `most` is a power of two, and at least `len`.
template <class I> INLINE I count_below(const u64* words, I len, I most, u64 word) {
    I count = 0;
    NO_UNROLL for (I step = most; step > 0; step >>= 1) {
        if (count + step <= len && words[count + step - 1] < word) count += step;
    }
    return count;
}
