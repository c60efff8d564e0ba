// PTX: crates/dioid-tensor/ptx
// Reductions along the middle axis of [outer, len, inner]. The sizes alone fix the order of a sum.
#include "map.cuh"

enum Mode { SUM, SUM_OF_EXPONENTIALS, MAX, MIN };

// A block is `across` threads along the inner axis, by `along` along the reduced one, by as many lines
// as fill it; all are powers of two. Results are [outer, parts, inner], in the wide type.
struct Reduction {
    u64 values, out;
    // For exponentials, the shift of each result.
    u64 tops;
    // For extremes: the index that each value stands for, or null; and where the winners go.
    const i64* indices;
    i64* winners;
    i64 outer, len, inner, parts, blocks;
    f64 divisor;
    int kind, mode, across, along;
};

// A partial result. For extremes, an index of -1 means that there is none yet.
template <class W> struct Partial {
    W value;
    i64 index;

    INLINE void merge(int mode, W other, i64 at) {
        if (mode < MAX) {
            if constexpr (same<W, i64>) value = u64(value) + u64(other);
            else value += other;
            return;
        }
        // NaN beats every number, and the first of equals wins.
        bool beats = is_nan(other) ? !is_nan(value) : mode == MAX ? other > value : other < value;
        bool ties = other == value || (is_nan(other) && is_nan(value));
        if (index < 0 || (at >= 0 && (beats || (ties && at < index)))) value = other, index = at;
    }
};

template <class T> INLINE void reduce(const Reduction& r) {
    using W = Wide<T>;
    __shared__ W values[256];
    __shared__ i64 indices[256];
    int t = threadIdx.x, x = t % r.across, y = t / r.across % r.along, lines = blockDim.x / (r.across * r.along);
    FOR_BLOCKS(block, r.blocks) {
        i64 line = block, within = take_digit(line, div_ceil(r.inner, r.across)) * r.across + x;
        i64 part = take_digit(line, r.parts), span = div_ceil(r.len, r.parts);
        line = line * lines + t / (r.across * r.along);
        bool is_live = line < r.outer && within < r.inner;
        Partial<W> own{0, -1};
        if (is_live) with_type<T>(r.kind, [&](auto like) {
            i64 start = line * r.len * r.inner + within, end = min(r.len, (part + 1) * span);
            auto data = reinterpret_cast<const decltype(like)*>(r.values) + start;
            auto each = [&](auto f) {
                _Pragma("unroll 4") for (i64 i = part * span + y; i < end; i += r.along) f(W(data[i * r.inner]), i);
            };
            if (r.mode == SUM) {
                each([&](W value, i64) { own.merge(SUM, value, 0); });
            } else if (r.mode != SUM_OF_EXPONENTIALS) {
                each([&](W value, i64 i) { own.merge(r.mode == MAX ? MAX : MIN, value, i); });
                if (r.indices && own.index >= 0) own.index = r.indices[start + own.index * r.inner];
            } else if constexpr (!same<W, i64>) {
                W top = reinterpret_cast<const W*>(r.tops)[line * r.inner + within];
                each([&](W value, i64) { own.value += exp_or_zero(value - top); });
            }
        });
        NO_UNROLL for (int half = r.along / 2; half > 0; half /= 2) {
            if (half <= y && y < 2 * half) values[t] = own.value, indices[t] = own.index;
            __syncthreads();
            if (y < half) own.merge(r.mode, values[t + half * r.across], indices[t + half * r.across]);
        }
        if (is_live && y == 0) {
            i64 at = (line * r.parts + part) * r.inner + within;
            if constexpr (!same<W, i64>) own.value /= W(r.divisor);
            reinterpret_cast<W*>(r.out)[at] = own.value;
            if (r.winners) r.winners[at] = own.index;
        }
        __syncthreads();
    }
}

enum Form { LOG_SUM, WEIGHTS, LOG_WEIGHTS };
// Added to a form if a line with +inf counts as one with NaN.
constexpr int OVERFLOWS_TO_NAN = 4;

// The last step of a softmax, from the values and their lines' maxima and sums. A sum is at least 1
// where the maximum is finite, and 0 elsewhere.
template <class T> INLINE void normalise(const Walk& walk, int form) {
    using W = Wide<T>;
    constexpr int WAYS = 4;
    bool overflows_to_nan = form & OVERFLOWS_TO_NAN;
    form &= ~OVERFLOWS_TO_NAN;
    for_places<4, WAYS>(walk, [&](const auto& places) {
        W xs[WAYS], tops[WAYS], sums[WAYS];
        places.template load<T>(1, xs);
        places.template load<W>(2, tops);
        places.template load<W>(3, sums);
        EACH_WAY {
            W &x = xs[way], top = tops[way], sum = fmax(sums[way], W(1));
            if (overflows_to_nan && top == infinity<W>()) top = not_a_number<W>();
            if (form == WEIGHTS) {
                x = is_nan(top) ? top : exp_or_zero(x - top) / sum;
            } else {
                W log_sum = log(sum);
                x = form == LOG_SUM ? top + log_sum : isinf(top) ? -infinity<W>() : (x - top) - log_sum;
            }
        }
        places.template store<T>(xs);
    });
}

#define REDUCE(T) KERNEL reduce_##T(BY_VALUE Reduction r) { reduce<T>(r); }
#define NORMALISE(T) KERNEL normalise_##T(BY_VALUE Walk walk, int form) { normalise<T>(walk, form); }
FOR_CLASSES(REDUCE)
FOR_FLOATS(NORMALISE)
