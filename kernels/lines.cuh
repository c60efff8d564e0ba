// How threads share the lines along the middle axis of [outer, len, inner]. The sizes alone fix the order of a sum.
// `dioid-tensor/src/cuda/reduce.rs` fills the struct.
//
//     for each block: some lines, or one part of each
//         each thread: takes every `along`-th quad of its line
//         the line's threads merge their results: by shuffles in a warp, and then warp by warp
#pragma once
#include "quads.cuh"

// A block is `across` threads along the inner axis, by `along` along the line, by as many outer indices as fill
// it. All are powers of two, and a block has whole warps. A line is cut into `parts` of `span`, a multiple of 4.
struct Lines {
    i64 outer, len, inner, parts, span, blocks;
    int across, along;
};

template <class V> INLINE V exchanged(V own, int gap) { return __shfl_xor_sync(~0u, own, gap); }

// What a thread takes in one block.
struct Share {
    const Lines& lines;
    int y;
    // The line's outer and inner index, its part, and its first element.
    i64 line, within, part, start;
    // The thread's first index in the line, and the part's end.
    i64 begin, end;
    bool is_live;

    INLINE Share(const Lines& lines, i64 block) : lines(lines), line(block) {
        int t = threadIdx.x, to_y = __popc(lines.across - 1), to_line = __popc(lines.across * lines.along - 1);
        within = (take_digit(line, (lines.inner + lines.across - 1) >> to_y) << to_y) + (t & (lines.across - 1));
        part = take_digit(line, lines.parts);
        line = line * (blockDim.x >> to_line) + (t >> to_line);
        y = t >> to_y & (lines.along - 1), is_live = line < lines.outer && within < lines.inner;
        start = line * lines.len * lines.inner + within;
        begin = part * lines.span + y * QUAD, end = is_live ? min(lines.len, (part + 1) * lines.span) : 0;
    }

    // The place of the part's result in [outer, parts, inner].
    INLINE i64 result() const { return (line * lines.parts + part) * lines.inner + within; }

    // Whether it is the one that writes that result.
    INLINE bool leads() const { return is_live && y == 0; }

    // Calls `f(index in the line, round)` for the first element of each of its quads.
    template <class F> INLINE void for_quads(F f) const {
        int round = 0;
        NO_UNROLL for (i64 i = begin; i < end; i += lines.along * QUAD) f(i, round++);
    }

    template <class S, class W> INLINE void load(const S* all, i64 i, W padding, W (&to)[QUAD]) const {
        load_some(all + start + i * lines.inner, lines.inner, end - i, padding, to);
    }

    template <class S, class W> INLINE void store(S* all, i64 i, const W (&values)[QUAD]) const {
        store_some(all + start + i * lines.inner, lines.inner, end - i, values);
    }

    // Gives each thread of a line the results of all of them, merged by a commutative function. All threads must take part.
    template <class V, class F> INLINE V merged(V own, F merge) const {
        int threads = lines.across * lines.along;
        NO_UNROLL for (int gap = lines.across; gap < min(threads, 32); gap *= 2) own = merge(own, exchanged(own, gap));
        if (threads <= 32) return own;
        V* of_warps = shared<V>();
        __syncthreads();
        of_warps[threadIdx.x] = own;
        __syncthreads();
        of_warps += (threadIdx.x & -threads) + threadIdx.x % 32;
        own = of_warps[0];
        NO_UNROLL for (int warp = 32; warp < threads; warp += 32) own = merge(own, of_warps[warp]);
        return own;
    }

    template <class V> INLINE V total(V own) const {
        return merged(own, [](V a, V b) { return a + b; });
    }

  private:
    template <class V> static INLINE V* shared() {
        __shared__ V values[256];
        return values;
    }
};
