// PTX: crates/dioid-struct/ptx
// The two entries of the log-softmax of each line of logits that a transducer uses, and their gradient. A warp takes a
// line, and reads it once in each pass. `dioid-struct/src/transducer/logits.rs` has the equations.
#include "common.cuh"

// [B, T, U + 1, V], with any strides.
template <class T> struct Logits {
    const T* data;
    i64 strides[4], sizes[4];
    // [B, U + 1, 2].
    const i64* symbols;

    INLINE i64 lines() const { return sizes[0] * sizes[1] * sizes[2]; }
};

template <class T> struct Line {
    i64 row, frame, symbol, stride, picks[2];
    const T* data;

    INLINE Line(const Logits<T>& logits, i64 line) : row(line), stride(logits.strides[3]) {
        symbol = take_digit(row, logits.sizes[2]), frame = take_digit(row, logits.sizes[1]);
        data = logits.data + row * logits.strides[0] + frame * logits.strides[1] + symbol * logits.strides[2];
        UNROLL for (int pick = 0; pick < 2; pick++) picks[pick] = logits.symbols[2 * (row * logits.sizes[2] + symbol) + pick];
    }

    INLINE Wide<T> operator[](i64 at) const { return Wide<T>(data[at * stride]); }
};

// The logits that a lane has in flight.
constexpr int WAYS = 4;

#define FOR_WARPS(index, count) \
    NO_UNROLL for (i64 index = (i64(blockIdx.x) * blockDim.x + threadIdx.x) / 32; index < (count); index += i64(gridDim.x) * blockDim.x / 32)
#define FOR_LANE(first, count) NO_UNROLL for (i64 first = threadIdx.x % 32; first < (count); first += 32 * WAYS)

// A symbol that is at fault becomes the blank. `marks` is [2, B, U]: for those out of range, and for blanks.
KERNEL picks(const i64* targets, const i64* lengths, i64 rows, i64 longest, i64 alphabet, i64 blank, i64* out, bool* marks) {
    FOR_THREADS(index, rows * (longest + 1)) {
        i64 row = index, at = take_digit(row, longest + 1), symbol = blank;
        if (at < lengths[row] && lengths[row] <= longest) {
            symbol = targets[row * longest + at];
            bool is_unknown = u64(symbol) >= u64(alphabet);
            if (is_unknown || symbol == blank) marks[((is_unknown ? 0 : rows) + row) * longest + at] = true, symbol = blank;
        }
        out[2 * index] = blank, out[2 * index + 1] = symbol;
    }
}

template <class T> INLINE void normalise(const Logits<T>& logits, const i64* frames, const i64* lengths, Wide<T>* out, Wide<T>* kept) {
    using F = Wide<T>;
    const F none = -infinity<F>();
    // A sum of weights under another largest logit. NaN and +inf make it NaN.
    auto scale = [&](F from, F to) { return from == none ? 0 : exp(from - to); };
    FOR_WARPS(index, logits.lines()) {
        Line<T> line(logits, index);
        bool is_read = line.frame < frames[line.row] && line.symbol <= lengths[line.row];
        F top = none, sum = 0;
        if (is_read) {
            FOR_LANE(first, logits.sizes[3]) {
                F x[WAYS], before = top;
                UNROLL for (int way = 0; way < WAYS; way++) top = fmax(top, x[way] = first + 32 * way < logits.sizes[3] ? line[first + 32 * way] : none);
                sum *= scale(before, top);
                UNROLL for (int way = 0; way < WAYS; way++) sum += scale(x[way], top);
            }
            F own = top;
            UNROLL for (int apart = 16; apart > 0; apart /= 2) top = fmax(top, __shfl_xor_sync(~0u, top, apart));
            sum *= scale(own, top);
            UNROLL for (int apart = 16; apart > 0; apart /= 2) sum += __shfl_xor_sync(~0u, sum, apart);
        }
        int pick = threadIdx.x % 32;
        if (pick > 1) continue;
        if (is_nan(sum) || (is_read && line.symbol < lengths[line.row] && line.picks[0] == line.picks[1])) top = sum = not_a_number<F>();
        F log_sum = top == none ? 0 : log(sum);
        out[2 * index + pick] = !is_read ? 0 : top == none ? none : (line[pick == 0 ? line.picks[0] : line.picks[1]] - top) - log_sum;
        if (kept) kept[2 * index + pick] = pick == 0 ? top : log_sum;
    }
}

template <class T> INLINE void differentiate(const Logits<T>& logits, const Wide<T>* normalisers, const Wide<T>* weights, T* out) {
    using F = Wide<T>;
    FOR_WARPS(index, logits.lines()) {
        Line<T> line(logits, index);
        F top = normalisers[2 * index], log_sum = normalisers[2 * index + 1], of_blank = weights[2 * index], of_symbol = weights[2 * index + 1];
        bool is_read = (of_blank != 0 || of_symbol != 0) && top != -infinity<F>();
        FOR_LANE(first, logits.sizes[3]) {
            F x[WAYS];
            UNROLL for (int way = 0; way < WAYS; way++) x[way] = is_read && first + 32 * way < logits.sizes[3] ? line[first + 32 * way] : 0;
            UNROLL for (int way = 0; way < WAYS; way++) {
                i64 at = first + 32 * way;
                F gradient = exp((x[way] - top) - log_sum) * -(of_blank + of_symbol) + (at == line.picks[0] ? of_blank : 0) + (at == line.picks[1] ? of_symbol : 0);
                if (at < logits.sizes[3]) out[index * logits.sizes[3] + at] = T(is_read ? gradient : 0);
            }
        }
    }
}

#define KERNELS(T)                                                                                                                                                       \
    KERNEL normalise_##T(BY_VALUE Logits<T> logits, const i64* frames, const i64* lengths, Wide<T>* out, Wide<T>* kept) { normalise(logits, frames, lengths, out, kept); } \
    ROOMY_KERNEL differentiate_##T(BY_VALUE Logits<T> logits, const Wide<T>* normalisers, const Wide<T>* weights, T* out) { differentiate(logits, normalisers, weights, out); }
FOR_FLOATS(KERNELS)
