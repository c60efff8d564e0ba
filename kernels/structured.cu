// PTX: crates/dioid-struct/ptx
// What comes before and after the sweeps of any structured model: the checks of its integers, the closing up of masked
// rows, and the weighting of gradients that were kept.
#include "structured.cuh"

// The integers that describe each row's items along one axis. Any of the arrays may be null.
struct Sequence {
    const i64* lengths;
    // The items of a full row, or of all rows if they are packed.
    i64 padded, is_packed;
    const bool* live;
    const i64* symbols;
    i64 alphabet, blank;

    INLINE i64 first(i64 row, const Extent& extent) const { return is_packed ? extent.first : row * padded; }
    INLINE bool is_live(i64 row, i64 at, i64 len) const { return live ? live[row * padded + at] : at < len; }
};

struct Sequences {
    Sequence along[2];
};

// For each axis, where the marks of three kinds of fault start: of lengths, of entries, and of blanks among those.
struct Marks {
    bool* all;
    i64 starts[2][3];

    INLINE void mark(int axis, int kind, i64 at) const { all[starts[axis][kind] + at] = true; }
};

// One block finds where each packed row starts. If the lengths are faulty, all start at -1.
KERNEL starts(BY_VALUE Sequence packed, i64 rows, Extent* extents, f64* sum, bool* is_wrong) {
    __shared__ f64 sums[256];
    i64 each = div_ceil(rows, blockDim.x), first = threadIdx.x * each, end = min(first + each, rows);
    f64 own = 0, before = 0, all = 0;
    bool is_negative = false;
    NO_UNROLL for (i64 row = first; row < end; row++) own += packed.lengths[row], is_negative |= packed.lengths[row] < 0;
    sums[threadIdx.x] = own;
    is_negative = __syncthreads_or(is_negative);
    NO_UNROLL for (int thread = 0; thread < blockDim.x; thread++) before = thread == threadIdx.x ? all : before, all += sums[thread];
    NO_UNROLL for (i64 row = first; row < end; row++) extents[row].first = is_negative || all != packed.padded ? -1 : before, before += packed.lengths[row];
    if (threadIdx.x == 0) *sum = all, *is_wrong = !is_negative && all != packed.padded;
}

// A block takes a row. One that is faulty is made full, or empty if it is packed.
KERNEL extents(BY_VALUE Sequences sequences, i64 rows, Extent* extents, BY_VALUE Marks marks) {
    FOR_BLOCKS(row, rows) {
        Extent extent{{0, 0}, sequences.along[0].is_packed || sequences.along[1].is_packed ? extents[row].first : 0, 0};
        bool is_faulty = false;
        UNROLL for (int axis = 0; axis < 2; axis++) {
            const Sequence& own = sequences.along[axis];
            i64 len = own.lengths ? own.lengths[row] : own.padded;
            bool is_outside = len < 0 || (!own.is_packed && len > own.padded);
            if (is_outside && threadIdx.x == 0) marks.mark(axis, 0, row);
            if (is_outside || (own.is_packed && extent.first < 0)) len = 0, is_faulty = true;
            if (own.live) {
                f64 count = 0;
                FOR_OWN(at, own.padded) count += own.live[row * own.padded + at];
                len = block_sum(count);
            }
            if (own.symbols) FOR_OWN(item, len) {
                i64 at = own.first(row, extent) + item, symbol = own.symbols[at];
                bool is_unknown = u64(symbol) >= u64(own.alphabet);
                if (is_unknown || symbol == own.blank) marks.mark(axis, is_unknown ? 1 : 2, at), is_faulty = true;
            }
            extent.lens[axis] = len;
        }
        extent.is_faulty = __syncthreads_or(is_faulty), extent.first = max(extent.first, 0ll);
        UNROLL for (int axis = 0; axis < 2; axis++) if (extent.is_faulty && !sequences.along[axis].is_packed) extent.lens[axis] = sequences.along[axis].padded;
        if (threadIdx.x == 0) extents[row] = extent;
    }
}

// A row of `p` is faulty too if that of `q` is, or has other structures.
KERNEL compare(BY_VALUE Sequences p, BY_VALUE Sequences q, i64 rows, Extent* of_p, const Extent* of_q, BY_VALUE Marks marks) {
    FOR_BLOCKS(row, rows) {
        Extent own = of_p[row], other = of_q[row];
        bool differs = false;
        UNROLL for (int axis = 0; axis < 2; axis++) if (!own.is_faulty && !other.is_faulty) {
            const Sequence &a = p.along[axis], &b = q.along[axis];
            i64 len = own.lens[axis], first = a.first(row, own);
            if (len != other.lens[axis]) {
                if (threadIdx.x == 0) marks.mark(axis, 0, row), differs = true;
            } else if (a.symbols) {
                FOR_OWN(at, len) if (a.symbols[first + at] != b.symbols[b.first(row, other) + at]) marks.mark(axis, 1, first + at), differs = true;
            } else if (a.live || b.live) {
                FOR_OWN(at, a.padded) if (a.is_live(row, at, len) != b.is_live(row, at, len)) marks.mark(axis, 1, first + at), differs = true;
            }
        }
        if (__syncthreads_or(differs || other.is_faulty) && threadIdx.x == 0) of_p[row].is_faulty = true;
    }
}

// `x` is [lines, steps, width], and a row of `live`, which has `pitch` steps, serves so many lines. A block takes a line,
// 32 steps at a time. Each step that is left out stands for one of the padding, from the end.
KERNEL move_steps(const u32* x, u32* out, const bool* live, i64 lines, i64 lines_of_row, i64 steps, i64 width, i64 pitch, u32 padding, u32 opens) {
    FOR_BLOCKS(line, lines) {
        const bool* own = live + u64(line) / u64(lines_of_row) * pitch;
        NO_UNROLL for (i64 first = 0, before = 0; first < steps; first += 32) {
            u32 lives = __ballot_sync(~0u, first + threadIdx.x % 32 < steps && own[first + threadIdx.x % 32]);
            FOR_OWN(at, min(steps - first, 32ll) * width) {
                i64 step = at, word = take_digit(step, width), closed = before + __popc(lives & ((1u << step) - 1));
                bool is_live = lives >> step & 1;
                step += first;
                i64 to = opens ? step : is_live ? closed : steps - 1 - (step - closed);
                out[(line * steps + to) * width + word] = is_live ? x[(line * steps + (opens ? closed : step)) * width + word] : padding;
            }
            before += __popc(lives);
        }
    }
}

// As in `dioid-struct/src/inference/weighted.rs`.
INLINE f64 weighted(f64 x, f64 weight) { return x == 0 || (weight == 0 && !is_nan(x)) ? 0 : x * weight; }

// Both arrays are contiguous, and the rows take turns with runs of `len`. Those of a shared input are summed.
KERNEL weight_rows(Numbers of_rows, Numbers out, const f64* weights, i64 rows, i64 len, i64 count) {
    FOR_THREADS(at, count) {
        f64 sum = 0;
        if (out.is_shared) _Pragma("unroll 4") for (i64 row = 0; row < rows; row++) sum += weighted(((const f64*)of_rows.data)[row * len + at], weights[row]);
        else sum = weighted(of_rows.read<f64>(at), weights[u64(at) / u64(len) % u64(rows)]);
        out.write(at, sum);
    }
}
