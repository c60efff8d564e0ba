// PTX: crates/dioid-tensor/ptx
// sums[o, index, i] += values[o, position, i]. Each sum belongs to one thread, so there are no atomics, and an
// index that is out of range is skipped.
//
// Sorting makes a *segment* of the positions that have one index. A *block* of level k is 32^k sorted positions
// from a multiple of that number on. A long segment holds many whole blocks, which other threads sum first:
//
//     for level = 1, 2 …, a launch each
//         each block that lies in one segment: sums its 32 blocks of the level below
//     each segment: adds, in order, the largest blocks that make it up, which are under 64 of each level
#include "quads.cuh"
#include "sorted.cuh"

// With `slices`, one line of `count` indices serves every o and i. Otherwise they have the values' shape.
struct Scatter {
    i64 outer, count, len, inner, slices;
};

// For so few indices that a thread can take a whole line.
template <class T> INLINE void scatter_few(const Scatter& s, const i64* __restrict__ indices, const T* __restrict__ values, T* sums) {
    FOR_THREADS(thread, s.outer * s.inner) {
        i64 line = thread, within = take_digit(line, s.inner);
        NO_UNROLL for (i64 position = 0; position < s.count; position++) {
            i64 from = (line * s.count + position) * s.inner + within, index = indices[s.slices ? position : from];
            if (u64(index) < u64(s.len)) sums[(line * s.len + index) * s.inner + within] += values[from];
        }
    }
}

enum { LEVEL_BITS = 5, MOST_LEVELS = 12 };

// The blocks' sums are [outer, starts[levels], inner], where those of level k begin at `starts[k - 1]`.
struct Blocks {
    i64 levels, starts[MOST_LEVELS + 1];
};

// Kahan's step: what a sum rounds away joins the next term, so many small terms cannot stall it.
template <class T> INLINE void add_compensated(T& sum, T& error, T value) {
    T term = value - error, next = sum + term, excess = (next - sum) - term;
    sum = next, error = fabs(excess) < infinity<T>() ? excess : T(0);
}
INLINE void add_compensated(u64& sum, u64&, u64 value) { sum += value; }

// Sums the blocks of a level, or for level 0 the segments. A thread takes a quad of a slice, or one element.
template <class T>
INLINE void sum_segments(const Scatter& s, const Sorted& sorted, const Blocks& blocks, int level, const T* values, T* partials, T* sums) {
    i64 width = s.slices ? QUAD : 1, groups = div_ceil(s.inner, width), places = s.count >> LEVEL_BITS * level;
    auto size = [](int k) { return 1ll << LEVEL_BITS * k; };
    FOR_THREADS(thread, s.outer * places * groups) {
        i64 line = thread, within = take_digit(line, groups) * width, at = take_digit(line, places) * size(level);
        const u64* words = sorted.words + (s.slices ? 0 : (line * s.inner + within) * s.count);
        i64 index = sorted.index(words[at]), end = level ? at + size(level) : s.count;
        auto belongs = [&](i64 place) { return sorted.index(words[place]) == index; };
        auto block = [&](int k) {
            return partials + (line * blocks.starts[blocks.levels] + blocks.starts[k - 1] + (at >> LEVEL_BITS * k)) * s.inner + within;
        };
        if (index == s.len || (level ? !belongs(end - 1) : at > 0 && belongs(at - 1))) continue;
        T* to = level ? block(level) : sums + (line * s.len + index) * s.inner + within;
        T totals[QUAD], errors[QUAD] = {}, terms[QUAD];
        int live = min(width, s.inner - within), most = level ? level - 1 : blocks.levels;
        load_some(to, 1, level ? 0 : live, T(0), totals);
        NO_UNROLL while (at < end && belongs(at)) {
            int k = 0;
            NO_UNROLL while (k < most && (at & (size(k + 1) - 1)) == 0 && at + size(k + 1) <= end && belongs(at + size(k + 1) - 1)) k++;
            load_some(k ? block(k) : values + (line * s.count + sorted.position(words[at])) * s.inner + within, 1, live, T(0), terms);
            EACH_OF_QUAD add_compensated(totals[q], errors[q], terms[q]);
            at += size(k);
        }
        store_some(to, 1, live, totals);
    }
}

#define KERNELS(name, T)                                                                                                   \
    KERNEL scatter_few_##name(BY_VALUE Scatter s, const i64* indices, const T* values, T* sums) { scatter_few(s, indices, values, sums); } \
    KERNEL sum_segments_##name(BY_VALUE Scatter s, BY_VALUE Sorted sorted, BY_VALUE Blocks blocks, int level, const T* values, T* partials, T* sums) { \
        sum_segments(s, sorted, blocks, level, values, partials, sums);                                                    \
    }
KERNELS(f32, f32)
KERNELS(f64, f64)
KERNELS(integer, u64)
