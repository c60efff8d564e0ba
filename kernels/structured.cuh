// What the kernels of the structured models share. `dioid-struct/src/backend/cuda` fills the structs, and says what
// each kernel must do.
#pragma once
#include "weights.cuh"

#define FOR_OWN(index, count) NO_UNROLL for (i64 index = threadIdx.x; index < (count); index += blockDim.x)

// Gives every thread of the block the same combination of all their values.
template <class F> INLINE f64 across_block(f64 value, F combine) {
    __shared__ f64 warps[8];
    UNROLL for (int apart = 16; apart > 0; apart /= 2) value = combine(value, __shfl_xor_sync(~0u, value, apart));
    __syncthreads();
    if (blockDim.x == 32) return value;
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = warps[0];
    NO_UNROLL for (int warp = 1; warp < blockDim.x / 32; warp++) value = combine(value, warps[warp]);
    return value;
}

INLINE f64 block_max(f64 x) { return across_block(x, [](f64 a, f64 b) { return fmax(a, b); }); }
INLINE f64 block_sum(f64 x) { return across_block(x, [](f64 a, f64 b) { return a + b; }); }
INLINE Dual block_sum(Dual x) { return {block_sum(x.value), block_sum(x.slope)}; }

// Room for a row's state, once the block has finished with the last row's: shared memory if `count` items fit there,
// and otherwise `spare`, from its item `first` on.
template <class X> INLINE X* room(i64 count, f64* spare, i64 first) {
    constexpr int WORDS = 2048;
    __shared__ f64 words[WORDS];
    __syncthreads();
    return count * (sizeof(X) / 8) <= WORDS ? (X*)words : (X*)spare + first;
}

// Scores or gradients in f32 or f64, with any strides. `data` is null for gradients that are not wanted.
struct Numbers {
    void* data;
    // Whether they are f64, and whether all rows share the scores.
    i64 is_wide, is_shared;
    i64 strides[4];

    INLINE i64 place(i64 row, i64 a, i64 b, i64 c) const { return row * strides[0] + a * strides[1] + b * strides[2] + c * strides[3]; }

    // A sweep in f32 has scores of f32.
    template <class W> INLINE f64 read(i64 at) const { return !same<W, f32> && is_wide ? ((const f64*)data)[at] : ((const f32*)data)[at]; }
    template <class W> INLINE f64 read(i64 row, i64 a, i64 b, i64 c) const { return read<W>(place(row, a, b, c)); }

    INLINE void write(i64 at, f64 x) const {
        if (is_wide) ((f64*)data)[at] = x;
        else ((f32*)data)[at] = x;
    }

    INLINE void add(i64 row, i64 a, i64 b, i64 c, f64 term, f64 most = infinity<f64>()) const {
        if (!data) return;
        i64 at = place(row, a, b, c);
        f64 sum = read<f64>(at) + term;
        write(at, sum > most ? most : sum);
    }

    INLINE bool holds(f64 x) const { return is_wide ? isfinite(x) : isfinite(f32(x)); }
};

// A row's checked integers: its items along two axes, and where it starts among packed rows. A faulty row has lengths
// that are in range, but its symbols must not be read.
struct Extent {
    i64 lens[2], first, is_faulty;
};

struct Rows {
    i64 count, padded[2];
    // Null if all rows are full.
    const Extent* extents;

    INLINE Extent of(i64 row) const { return extents ? extents[row] : Extent{{padded[0], padded[1]}, 0, 0}; }
};

enum Cost : i64 { NO_COST, ENTROPY, GIVEN, CROSS_ENTROPY, KL };

// What is taken out of a choice's scores, and out of `q`'s.
struct Centre {
    f64 own = 0, other = 0;
};

// How a row's marginals enter the gradients. A row of NaN poisons only those of its own scores.
struct Weight {
    f64 factor;
    bool is_poisoned;

    INLINE bool is_idle() const { return factor == 0 && !is_poisoned; }
};

// The first argument of every model's kernels.
struct Task {
    Rows rows;
    Cost cost;
    // No gradient may be above this.
    f64 most;
    // One for each row or structure, or null if no gradient is wanted.
    const f64* weights;
    // One of each for each row.
    f64 *totals, *means, *offsets;
    // The others are `q`'s scores, or given costs.
    Numbers scores[4], others[4], gradients[4], other_gradients[4];

    INLINE bool has_others() const { return cost >= GIVEN; }
    INLINE bool has_q() const { return cost > GIVEN; }

    // `find` gives the centre of one input.
    template <class W, class F> INLINE Centre centre(int input, F find) const {
        Centre centre{find(scores[input])};
        if (same<W, Dual> && has_q()) centre.other = find(others[input]);
        return centre;
    }

    // A part's log weight. `other` gives its score in `q`, or its given cost.
    template <class W, class F> INLINE Log<W> costed(f64 score, F other) const {
        if constexpr (same<W, Dual>) {
            if (!has_others()) return {score, cost == ENTROPY ? -score : 0};
            f64 given = other();
            if (!isfinite(given)) return {score, has_q() && given < 0 ? infinity<f64>() : not_a_number<f64>()};
            return {score, cost == GIVEN ? given : cost == KL ? score - given : -given};
        } else {
            return score;
        }
    }

    template <class W> INLINE Log<W> part(int input, i64 row, i64 a, i64 b, i64 c, Centre centre) const {
        return costed<W>(scores[input].read<W>(row, a, b, c) - centre.own, [&] { return others[input].read<W>(row, a, b, c) - centre.other; });
    }

    // Thread 0 writes a row's results.
    template <class X> INLINE void finish(i64 row, X total, f64 offset) const {
        if (threadIdx.x > 0) return;
        totals[row] = value_of(total), offsets[row] = offset;
        means[row] = is_nan(value_of(total)) ? value_of(total) : slope_of(total);
    }

    template <class X> INLINE Weight weigh(i64 row, X total) const {
        if (!weights) return {0, false};
        if (!isfinite(value_of(total))) return {0, is_nan(value_of(total))};
        if (isfinite(slope_of(total))) return {weights[row], false};
        if (cost == GIVEN) return {weights[row] == 0 ? 0 : not_a_number<f64>(), false};
        return {0, is_nan(slope_of(total))};
    }

    // The same, in a kernel that follows the sweep.
    INLINE Weight weigh(i64 row) const { return weigh(row, Dual(totals[row], means[row])); }

    // Adds a part's marginal or its covariance. What has neither gets 0 whatever the weight is.
    template <class X> INLINE void add(int input, i64 row, i64 a, i64 b, i64 c, X marginal, Weight weight) const {
        auto add_to = [&](const Numbers& to, f64 share) {
            if (weight.is_poisoned ? !to.is_shared : share != 0) to.add(row, a, b, c, weight.is_poisoned ? not_a_number<f64>() : share * weight.factor, most);
        };
        add_to(gradients[input], same<X, Dual> && cost != NO_COST ? slope_of(marginal) : value_of(marginal));
        if (same<X, Dual> && has_others()) add_to(other_gradients[input], has_q() ? -value_of(marginal) : value_of(marginal));
    }
};

// What some indices are: a structure, well formed but none, all -1, malformed, or those of a faulty row.
enum Verdict : u8 { STRUCTURE, IMPOSSIBLE, BLANK, MALFORMED, UNREAD };

// The first entry at fault. One that is malformed ends the reading, and outranks the others.
struct Fault {
    Verdict verdict = STRUCTURE;
    i64 at = 0;

    INLINE void exclude(i64 entry) {
        if (verdict == STRUCTURE) verdict = IMPOSSIBLE, at = entry;
    }
};

// Indices [rows, count, size], or [count, size] if the rows are packed.
struct Structures {
    const i64* indices;
    i64 count, size, is_packed;
    // One for each structure. They may be null when uses are added, if only structures have a weight.
    Verdict* verdicts;

    INLINE i64 place(i64 row, i64 k, const Extent& extent) const { return is_packed ? k * size + extent.first : (row * count + k) * size; }
    INLINE f64 weight(const Task& task, i64 row, i64 k) const { return verdicts && verdicts[row * count + k] != STRUCTURE ? 0 : task.weights[row * count + k]; }
};

// Where the scores of structures go, and the marks of their faults, which have the shape of the indices.
struct Judgement {
    // With it, blank indices are a fault in a feasible row. Without it, those that the model excludes are one.
    const f64* log_z;
    // The steps that the indices had before they were closed up, or null.
    const bool* live;
    f64* scores;
    bool *malformed, *impossible;

    // Indices are blank if the first `len` are -1.
    INLINE void give(const Task& task, const Structures& all, i64 row, i64 k, i64 len, Fault fault, f64 score) const {
        i64 place = all.place(row, k, task.rows.of(row)), at = min(fault.at, all.size - 1);
        bool is_blank = fault.verdict == IMPOSSIBLE || fault.verdict == MALFORMED;
        NO_UNROLL for (i64 entry = 0; entry < len && is_blank; entry++) is_blank = all.indices[place + entry] == -1;
        Verdict verdict = is_blank ? BLANK : fault.verdict;
        bool is_missing = is_blank && log_z && task.scores[0].holds(log_z[row]);
        bool* marks = verdict == MALFORMED || is_missing ? malformed : verdict == IMPOSSIBLE && !log_z ? impossible : nullptr;
        if (marks && live) NO_UNROLL for (i64 step = 0; step <= at; step++) at += !live[row * all.size + step];
        if (marks && at >= 0) marks[place + at] = true;
        all.verdicts[row * all.count + k] = verdict;
        scores[row * all.count + k] = marks || verdict == UNREAD ? not_a_number<f64>() : verdict == STRUCTURE ? score : never();
    }
};
