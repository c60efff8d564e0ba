// PTX: crates/dioid-tensor/ptx
// A merge sort in which every word finds its own place: among merged runs, that is the number of words below it.
//
//     for each tile of 1024 words, in shared memory
//         for width = 1, 2, 4 … 512: each word searches the run beside its own
//     for width = 1024, 4096, 16384 …, a launch each
//         each word searches the three other runs of its four
#include "sorted.cuh"

enum { EACH = 4, TILE = 256 * EACH, RUNS = 4 };
#define EACH_WORD UNROLL for (int w = 0; w < EACH; w++)

// `indices` are [lines / inner, count, inner], and those that are not below `len` become `len`. Each line has `pitch`
// slots in the tiles: a power of two, or whole tiles.
KERNEL sort_tiles(BY_VALUE Sorted out, const i64* indices, i64 inner, u64 len, i64 pitch) {
    __shared__ u64 tile[TILE];
    FOR_BLOCKS(block, div_ceil(out.lines * pitch, TILE)) {
        // Of each word: its slot or -1, the slot at which its line ends, and the place in `out` of slot 0.
        u64 words[EACH];
        int slots[EACH], ends[EACH];
        i64 origins[EACH];
        EACH_WORD {
            int slot = w * 256 + threadIdx.x;
            i64 line = block * TILE + slot, position = take_digit(line, pitch), outer = line, within = take_digit(outer, inner);
            bool is_live = line < out.lines && position < out.count;
            words[w] = is_live ? min(u64(indices[(outer * out.count + position) * inner + within]), len) << out.shift | position : 0;
            slots[w] = is_live ? slot : -1, ends[w] = min(slot + out.count - position, i64(TILE));
            origins[w] = line * out.count + position - slot;
        }
        NO_UNROLL for (int width = 1; width < min(out.count, i64(TILE)); width *= 2) {
            __syncthreads();
            EACH_WORD if (slots[w] >= 0) tile[slots[w]] = words[w];
            __syncthreads();
            EACH_WORD if (slots[w] >= 0) {
                int other = (slots[w] ^ width) & -width;
                slots[w] = (slots[w] & ~width) + count_below(tile + other, min(width, ends[w] - other), width, words[w]);
            }
        }
        EACH_WORD if (slots[w] >= 0) out.words[origins[w] + slots[w]] = words[w];
    }
}

KERNEL merge_runs(BY_VALUE Sorted out, const u64* __restrict__ words, i64 width) {
    FOR_THREADS(thread, out.lines * out.count) {
        i64 line = thread, own = take_digit(line, out.count), first = own & -(RUNS * width), place = first + (own & (width - 1));
        u64 word = words[thread];
        NO_UNROLL for (i64 run = first; run < min(first + RUNS * width, out.count); run += width) {
            if (run != (own & -width)) place += count_below(words + line * out.count + run, min(width, out.count - run), width, word);
        }
        out.words[line * out.count + place] = word;
    }
}
