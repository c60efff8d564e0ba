// PTX: crates/dioid-struct/ptx
// Linear chains with dense, stepwise or banded transitions. In a sweep a block takes a row, and a thread some tags.
// Log weights are sums of centred scores in f64, but exponentials are taken in the scores' type.
// `dioid-struct/src/chain/cuda.rs` fills the structs.
#include "structured.cuh"

// A value for each transition into a step after the first. `data` is null for gradients that are not wanted.
template <class T> struct Transitions {
    T* data;
    i64 row, step, from, to;

    INLINE T& operator()(i64 b, i64 t, i64 i, i64 j) const { return data[b * row + (t - 1) * step + i * from + j * to]; }
};

template <class T> struct Chain {
    i64 rows, steps, tags;
    // The transitions that exist have `from - to` from `low` to below `high`.
    i64 low, high, is_banded;
    // Whether each step has transitions of its own.
    i64 is_stepwise;
    const i64* lengths;
    Matrices<T> emissions;
    const T *start, *end;
    Transitions<T> transitions;

    INLINE i64 len(i64 row) const { return lengths ? lengths[row] : steps; }
    INLINE bool has(i64 from, i64 to) const { return low <= from - to && from - to < high; }

    template <class F> INLINE void for_sources(i64 to, F f) const {
        _Pragma("unroll 4") for (i64 from = max(to + low, 0ll), end = min(to + high, tags); from < end; from++) f(from);
    }

    template <class F> INLINE void for_targets(i64 from, F f) const {
        _Pragma("unroll 4") for (i64 to = max(from - high + 1, 0ll), end = min(from - low + 1, tags); to < end; to++) f(to);
    }

    // What is taken out of each of a row's choices.
    INLINE f64 centre_of(const T* boundary) const { return centring(tags, [&](i64 tag) { return boundary[tag]; }); }
    INLINE f64 emissions_centre(i64 row, i64 t) const { return centring(tags, [&](i64 tag) { return emissions(0, row, t, tag); }); }

    // That of the transitions into a step, given that of the step before. It is the start's for step 0.
    INLINE f64 transitions_centre(i64 row, i64 t, f64 before) const {
        if (t == 0) return centre_of(start);
        if (t > 1 && !is_stepwise) return before;
        Centring all;
        NO_UNROLL for (i64 to = 0; to < tags; to++) NO_UNROLL for (i64 from = max(to + low, 0ll); from < min(to + high, tags); from++) {
            if (!all.meet(transitions(row, t, from, to))) return 0;
        }
        return all.shift();
    }
};

// For the last `kept` steps of each row. Sweeps in log space take each step's maximum out, so that they do not drift.
struct Trellis {
    f64* data;
    i64 kept, tags;

    // The log weight of the paths that reach each tag.
    INLINE f64* reached(i64 row, i64 t) const { return data + (row * kept + (kept == 2 ? t & 1 : t)) * (3 * tags + 1); }
    // The shift of each tag's incoming terms, and the sum of their weights. The backward pass turns that into the
    // tag's marginal over that sum.
    INLINE f64* shifts(i64 row, i64 t) const { return reached(row, t) + tags; }
    INLINE f64* sums(i64 row, i64 t) const { return reached(row, t) + 2 * tags; }
    INLINE f64& transitions_centre(i64 row, i64 t) const { return reached(row, t)[3 * tags]; }

    template <class T> INLINE f64 pair_marginal(const Chain<T>& chain, i64 row, i64 t, i64 from, i64 to) const {
        f64 share = sums(row, t)[to], transition = chain.transitions(row, t, from, to) - transitions_centre(row, t);
        return share == 0 ? 0 : share * exp_or_zero(T(reached(row, t - 1)[from] + transition - shifts(row, t)[to]));
    }
};

// What all rows share is summed in f64, for each row apart.
template <class T> struct Gradients {
    T* emissions;
    Transitions<T> stepwise;
    Transitions<f64> shared;
    f64 *start, *end;

    INLINE void add_tag(const Chain<T>& chain, i64 row, i64 t, i64 tag, f64 weight) const {
        if (emissions) emissions[(row * chain.steps + t) * chain.tags + tag] += T(weight);
        if (start && t == 0) start[row * chain.tags + tag] += weight;
        if (end && t == chain.len(row) - 1) end[row * chain.tags + tag] += weight;
    }
};

// Gives every thread of the block the same combination of all their values.
template <class T, class F> INLINE T across_block(T value, F combine) {
    __shared__ T warps[8];
    UNROLL for (int apart = 16; apart > 0; apart /= 2) value = combine(value, __shfl_xor_sync(~0u, value, apart));
    __syncthreads();
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = warps[0];
    NO_UNROLL for (int warp = 1; warp < blockDim.x / 32; warp++) value = combine(value, warps[warp]);
    return value;
}

template <class T> INLINE T block_shift(T top) { return shift_of(across_block(top, [](T a, T b) { return fmax(a, b); })); }

// The shift and the sum of the weights of the ways to end.
template <class T> struct Ending {
    const T* end;
    const f64* last;
    f64 centre, shift, sum = 0;

    INLINE Ending(const Chain<T>& chain, const f64* last) : end(chain.end), last(last), centre(chain.centre_of(chain.end)) {
        f64 top = -infinity<f64>();
        FOR_OWN(tag, chain.tags) top = fmax(top, term(tag));
        shift = block_shift(top);
        FOR_OWN(tag, chain.tags) sum += weight(tag);
        sum = across_block(sum, [](f64 a, f64 b) { return a + b; });
    }

    INLINE f64 term(i64 tag) const { return times(last[tag], end[tag] - centre); }
    INLINE f64 weight(i64 tag) const { return exp(T(term(tag) - shift)); }
};

// What centring takes out of the score of each row's paths.
template <class T> INLINE void offsets(const Chain<T>& chain, f64* out) {
    FOR_THREADS(row, chain.rows) {
        i64 len = chain.len(row);
        f64 offset = len > 0 ? chain.centre_of(chain.end) : 0, centre = 0;
        NO_UNROLL for (i64 t = 0; t < len; t++) offset += (centre = chain.transitions_centre(row, t, centre)) + chain.emissions_centre(row, t);
        out[row] = offset;
    }
}

template <class T> INLINE void totals(const Chain<T>& chain, Trellis trellis, f64* out) {
    FOR_BLOCKS(row, chain.rows) {
        i64 len = chain.len(row);
        f64 total = 0, centre = 0;
        NO_UNROLL for (i64 t = 0; t < len; t++) {
            f64 *here = trellis.reached(row, t), best = -infinity<f64>(), emitted = chain.emissions_centre(row, t);
            centre = chain.transitions_centre(row, t, centre);
            if (threadIdx.x == 0) trellis.transitions_centre(row, t) = centre;
            FOR_OWN(to, chain.tags) {
                f64 incoming = chain.start[to] - centre;
                if (t > 0) {
                    const f64* before = trellis.reached(row, t - 1);
                    auto term = [&](i64 from) { return times(before[from], chain.transitions(row, t, from, to) - centre); };
                    f64 top = -infinity<f64>(), sum = 0;
                    chain.for_sources(to, [&](i64 from) { top = fmax(top, term(from)); });
                    f64 shift = shift_of(top);
                    chain.for_sources(to, [&](i64 from) { sum += exp(T(term(from) - shift)); });
                    trellis.shifts(row, t)[to] = shift, trellis.sums(row, t)[to] = sum;
                    incoming = shift + log(T(sum));
                }
                best = fmax(best, here[to] = times(incoming, chain.emissions(0, row, t, to) - emitted));
            }
            f64 shift = block_shift(best);
            FOR_OWN(tag, chain.tags) here[tag] -= shift;
            total += shift;
            __syncthreads();
        }
        if (len > 0) {
            Ending<T> ending(chain, trellis.reached(row, len - 1));
            total += ending.shift + log(T(ending.sum));
        }
        if (threadIdx.x == 0) out[row] = total;
    }
}

// The backward pass carries marginals, which cannot overflow. A row of NaN poisons only its own gradients.
template <class T> INLINE void tag_marginals(const Chain<T>& chain, Trellis trellis, const f64* totals, const f64* weights, const Gradients<T>& gradients) {
    FOR_BLOCKS(row, chain.rows) {
        i64 len = chain.len(row);
        if (is_nan(totals[row]) && gradients.emissions) FOR_OWN(at, len * chain.tags) gradients.emissions[row * chain.steps * chain.tags + at] = not_a_number<T>();
        if (len == 0 || weights[row] == 0) continue;
        Ending<T> ending(chain, trellis.reached(row, len - 1));
        NO_UNROLL for (i64 t = len - 1; t >= 0; t--) {
            FOR_OWN(tag, chain.tags) {
                f64 marginal = 0;
                if (t == len - 1) marginal = ending.weight(tag) / ending.sum;
                else chain.for_targets(tag, [&](i64 to) { marginal += trellis.pair_marginal(chain, row, t + 1, tag, to); });
                if (t > 0) trellis.sums(row, t)[tag] = marginal == 0 ? 0 : marginal / trellis.sums(row, t)[tag];
                gradients.add_tag(chain, row, t, tag, weighted(marginal, weights[row]));
            }
            __syncthreads();
        }
    }
}

// After the backward pass, no transition waits for another. A thread takes one score, and all steps that use it.
template <class T> INLINE void transition_marginals(const Chain<T>& chain, Trellis trellis, const f64* totals, const f64* weights, const Gradients<T>& gradients) {
    i64 lines = chain.is_banded ? chain.high - chain.low : chain.tags, matrices = gradients.stepwise.data ? chain.steps - 1 : 1;
    FOR_THREADS(thread, chain.rows * matrices * lines * chain.tags) {
        i64 row = thread, to = take_digit(row, chain.tags), line = take_digit(row, lines), t = 1 + take_digit(row, matrices);
        i64 from = chain.is_banded ? to + chain.low + line : line, len = chain.len(row);
        if (u64(from) >= u64(chain.tags) || t >= len) continue;
        if (gradients.stepwise.data) {
            if (is_nan(totals[row])) gradients.stepwise(row, t, from, to) = not_a_number<T>();
            else if (weights[row] != 0) gradients.stepwise(row, t, from, to) += T(weighted(trellis.pair_marginal(chain, row, t, from, to), weights[row]));
        } else if (weights[row] != 0) {
            f64 uses = 0;
            _Pragma("unroll 2") for (; t < len; t++) uses += trellis.pair_marginal(chain, row, t, from, to);
            gradients.shared(row, 1, from, to) += weighted(uses, weights[row]);
        }
    }
}

// Best scores are added in f64. `reached` is [rows, 2, tags], `sources` [rows, steps, tags], and `paths` starts as -1.
template <class T> INLINE void best(const Chain<T>& chain, f64* reached, i32* sources, f64* out, i64* paths) {
    FOR_BLOCKS(row, chain.rows) {
        i64 len = chain.len(row);
        auto at = [&](i64 t) { return reached + (2 * row + (t & 1)) * chain.tags; };
        f64 centre = 0;
        NO_UNROLL for (i64 t = 0; t < len; t++) {
            f64 emitted = chain.emissions_centre(row, t);
            centre = chain.transitions_centre(row, t, centre);
            FOR_OWN(to, chain.tags) {
                Leader leader;
                if (t == 0) leader.score = chain.start[to] - centre;
                else chain.for_sources(to, [&](i64 from) { leader.meet(times(at(t - 1)[from], chain.transitions(row, t, from, to) - centre), from); });
                at(t)[to] = times(leader.score, chain.emissions(0, row, t, to) - emitted);
                sources[(row * chain.steps + t) * chain.tags + to] = leader.index;
            }
            __syncthreads();
        }
        if (threadIdx.x > 0) continue;
        Leader leader;
        if (len > 0) centre = chain.centre_of(chain.end);
        if (len > 0) NO_UNROLL for (i64 tag = 0; tag < chain.tags; tag++) leader.meet(times(at(len - 1)[tag], chain.end[tag] - centre), tag);
        out[row] = len > 0 ? leader.score : 0;
        if (isfinite(T(leader.score))) NO_UNROLL for (i64 t = len - 1, tag = leader.index; t >= 0; t--) {
            paths[row * chain.steps + t] = tag;
            tag = sources[(row * chain.steps + t) * chain.tags + tag];
        }
    }
}

template <class T> INLINE void scores(const Chain<T>& chain, Structures paths, f64* out, Verdict* verdicts) {
    FOR_THREADS(index, chain.rows * paths.count) {
        i64 row = u64(index) / u64(paths.count), len = chain.len(row);
        const i64* tags = paths.of(index);
        Verdict verdict = paths.judge(index, len, chain.tags);
        f64 score = verdict == STRUCTURE && len > 0 ? chain.end[tags[len - 1]] - chain.centre_of(chain.end) : 0, centre = 0;
        NO_UNROLL for (i64 t = 0; t < len && verdict == STRUCTURE; t++) {
            centre = chain.transitions_centre(row, t, centre);
            score += chain.emissions(0, row, t, tags[t]) - chain.emissions_centre(row, t);
            if (t > 0 && !chain.has(tags[t - 1], tags[t])) verdict = IMPOSSIBLE;
            else score += (t > 0 ? chain.transitions(row, t, tags[t - 1], tags[t]) : chain.start[tags[0]]) - centre;
        }
        out[index] = verdict == STRUCTURE ? score : -infinity<f64>(), verdicts[index] = verdict;
    }
}

// A row's paths may use one score many times, so one thread adds them all.
template <class T> INLINE void uses(const Chain<T>& chain, Structures paths, const f64* weights, const Gradients<T>& gradients) {
    FOR_THREADS(row, chain.rows) NO_UNROLL for (i64 index = row * paths.count; index < (row + 1) * paths.count; index++) {
        const i64* tags = paths.of(index);
        f64 weight = weights[index];
        if (weight != 0) NO_UNROLL for (i64 t = 0; t < chain.len(row); t++) {
            gradients.add_tag(chain, row, t, tags[t], weight);
            if (t > 0 && gradients.stepwise.data) gradients.stepwise(row, t, tags[t - 1], tags[t]) += T(weight);
            if (t > 0 && gradients.shared.data) gradients.shared(row, t, tags[t - 1], tags[t]) += weight;
        }
    }
}

#define MARGINALS(family, T)                                                                                                         \
    ROOMY_KERNEL family##_##T(BY_VALUE Chain<T> chain, Trellis trellis, const f64* totals, const f64* weights, BY_VALUE Gradients<T> gradients) { \
        family(chain, trellis, totals, weights, gradients);                                                                             \
    }
#define KERNELS(T)                                                                                                                   \
    MARGINALS(tag_marginals, T) MARGINALS(transition_marginals, T)                                                                         \
    KERNEL offsets_##T(BY_VALUE Chain<T> chain, f64* out) { offsets(chain, out); }                                                   \
    ROOMY_KERNEL totals_##T(BY_VALUE Chain<T> chain, Trellis trellis, f64* out) { totals(chain, trellis, out); }                     \
    KERNEL best_##T(BY_VALUE Chain<T> chain, f64* reached, i32* sources, f64* out, i64* paths) { best(chain, reached, sources, out, paths); } \
    KERNEL scores_##T(BY_VALUE Chain<T> chain, Structures paths, f64* out, Verdict* verdicts) { scores(chain, paths, out, verdicts); } \
    KERNEL uses_##T(BY_VALUE Chain<T> chain, Structures paths, const f64* weights, BY_VALUE Gradients<T> gradients) { uses(chain, paths, weights, gradients); }
FOR_WIDE_FLOATS(KERNELS)
