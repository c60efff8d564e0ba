// PTX: crates/dioid-tensor/ptx
// Reductions along the middle axis of [outer, len, inner]. Results are [outer, parts, inner], in the wide type.
#include "lines.cuh"
#include "map.cuh"

template <class T> INLINE void load(const Share& own, const void* values, int kind, i64 i, Wide<T> padding, Wide<T> (&to)[QUAD]) {
    with_type<T>(kind, [&](auto like) { own.load(static_cast<const decltype(like)*>(values), i, padding, to); });
}

// With `tops`, which has a shift for each line, it sums the shifted exponentials. Integers wrap.
template <class T> INLINE void sum(const Lines& lines, const void* values, int kind, const Wide<T>* tops, f64 divisor, Wide<T>* out) {
    using W = Wide<T>;
    FOR_BLOCKS(block, lines.blocks) {
        Share own(lines, block);
        Wrapping<W> total = 0;
        W top = 0, padding = 0;
        if constexpr (!same<W, i64>) {
            if (tops && own.is_live) top = tops[own.line * lines.inner + own.within], padding = -infinity<W>();
        }
        own.for_quads([&](i64 i, int) {
            W terms[QUAD];
            load<T>(own, values, kind, i, padding, terms);
            if constexpr (!same<W, i64>) {
                if (tops) EACH_OF_QUAD terms[q] = exp_or_zero(terms[q] - top);
            }
            EACH_OF_QUAD total += terms[q];
        });
        total = own.total(total);
        if constexpr (!same<W, i64>) total /= W(divisor);
        if (own.leads()) out[own.result()] = total;
    }
}

// An index of -1 means that there is no value yet.
template <class W> struct Candidate {
    W value;
    i64 index;
};

template <class W> INLINE Candidate<W> exchanged(Candidate<W> own, int gap) { return {exchanged(own.value, gap), exchanged(own.index, gap)}; }

// `indices` has the index that each value stands for, or is null. NaN beats every number, and the first of equals wins.
template <class T>
INLINE void extreme(const Lines& lines, const void* values, int kind, const i64* indices, int largest, Wide<T>* out, i64* winners) {
    using W = Wide<T>;
    auto beats = [&](W other, W value) { return is_nan(other) ? !is_nan(value) : largest ? other > value : other < value; };
    FOR_BLOCKS(block, lines.blocks) {
        Share own(lines, block);
        Candidate<W> best{0, -1};
        own.for_quads([&](i64 i, int) {
            W others[QUAD];
            load<T>(own, values, kind, i, 0, others);
            if (best.index < 0) best = {others[0], i};
            EACH_OF_QUAD if (q < own.end - i && beats(others[q], best.value)) best = {others[q], i + q};
        });
        if (indices && best.index >= 0) best.index = indices[own.start + best.index * lines.inner];
        best = own.merged(best, [&](Candidate<W> a, Candidate<W> b) {
            bool wins = beats(b.value, a.value) || (!beats(a.value, b.value) && b.index < a.index);
            return a.index < 0 || (b.index >= 0 && wins) ? b : a;
        });
        if (own.leads()) out[own.result()] = best.value, winners[own.result()] = best.index;
    }
}

#define KERNELS(T)                                                                                                              \
    KERNEL sum_##T(BY_VALUE Lines lines, const void* values, int kind, const Wide<T>* tops, f64 divisor, Wide<T>* out) {        \
        sum<T>(lines, values, kind, tops, divisor, out);                                                                        \
    }                                                                                                                           \
    BLOCKS_KERNEL(4) extreme_##T(BY_VALUE Lines lines, const void* values, int kind, const i64* indices, int largest, Wide<T>* out, i64* winners) { \
        extreme<T>(lines, values, kind, indices, largest, out, winners);                                                        \
    }
FOR_CLASSES(KERNELS)
