// PTX: crates/dioid-struct/ptx
// CTC. In a sweep a block takes a row, and a thread some *states*: the target's symbols, and blanks around each.
// Log weights are sums of centred scores in f64, so that they do not drift, but exponentials are taken in the scores' type.
// `dioid-struct/src/ctc/cuda.rs` fills the structs.
#include "structured.cuh"

struct Targets {
    i64 rows, frames, symbols, blank;
    // All targets' size, and that of each row's if they are padded, or else -1.
    i64 size, padded;
    const i64 *all, *frame_counts, *lengths;
    // Where each row's target starts.
    i64* firsts;

    // The states of all rows, side by side.
    INLINE i64 cells() const { return 2 * size + rows; }
};

// One block writes the firsts, and whether anything is out of range.
KERNEL locate(BY_VALUE Targets targets, bool* is_faulty) {
    bool faulty = false;
    if (threadIdx.x == 0) {
        i64 first = 0;
        NO_UNROLL for (i64 row = 0; row < targets.rows && !faulty; row++) {
            i64 len = targets.lengths[row], room = targets.padded < 0 ? targets.size - first : targets.padded;
            faulty = u64(len) > u64(room) || u64(targets.frame_counts[row]) > u64(targets.frames);
            targets.firsts[row] = first;
            if (!faulty) first += targets.padded < 0 ? len : room;
        }
        faulty |= first != targets.size;
    }
    if (!__syncthreads_or(faulty)) NO_UNROLL for (i64 row = 0; row < targets.rows; row++) FOR_OWN(at, targets.lengths[row]) {
        i64 symbol = targets.all[targets.firsts[row] + at];
        faulty |= u64(symbol) >= u64(targets.symbols) || symbol == targets.blank;
    }
    faulty = __syncthreads_or(faulty);
    if (threadIdx.x == 0) *is_faulty = faulty;
}

// Lines of cells: one for each number of frames done, or only the last two.
struct Chart {
    f64* data;
    i64 kept;
};

template <class T> struct Row {
    const Targets& targets;
    Matrices<T> scores;
    i64 index, frames, states, first;

    INLINE Row(const Targets& targets, Matrices<T> scores, i64 index)
        : targets(targets), scores(scores), index(index), frames(targets.frame_counts[index]), states(2 * targets.lengths[index] + 1), first(targets.firsts[index]) {}

    INLINE i64 symbol(i64 state) const { return state & 1 ? targets.all[first + (state >> 1)] : targets.blank; }
    // What is taken out of a frame's scores. Only the blank and the target's symbols count.
    INLINE f64 centre(i64 t) const {
        return centring(states / 2 + 1, [&](i64 at) { return scores(0, t, index, symbol(at == 0 ? 0 : 2 * at - 1)); });
    }
    INLINE f64 score(i64 t, i64 state, f64 centre) const { return scores(0, t, index, symbol(state)) - centre; }
    INLINE bool skips_to(i64 state) const { return (state & 1) && state > 1 && state < states && symbol(state) != symbol(state - 2); }

    template <class Cell> INLINE Cell* own(Cell* cells) const { return cells + 2 * first + index; }
    INLINE f64* line(Chart chart, i64 done) const { return own(chart.data + (chart.kept == 2 ? done & 1 : done) * targets.cells()); }

    // The cells of a line that lead to a state: itself, the one before, and the one before that.
    INLINE double3 sources(const f64* line, i64 state, bool skips) const {
        return {line[state], state > 0 ? line[state - 1] : -infinity<f64>(), skips ? line[state - 2] : -infinity<f64>()};
    }

    // Fills the chart with `plus` of each state's sources, and gives that of the two last states.
    template <class F> INLINE f64 sweep(Chart chart, F plus) const {
        FOR_OWN(state, states) line(chart, 0)[state] = state == 0 ? 0 : -infinity<f64>();
        __syncthreads();
        NO_UNROLL for (i64 t = 0; t < frames; t++) {
            f64 own = centre(t);
            FOR_OWN(state, states) line(chart, t + 1)[state] = times(plus(sources(line(chart, t), state, skips_to(state))), score(t, state, own));
            __syncthreads();
        }
        return plus(sources(line(chart, frames), states - 1, false));
    }
};

template <class T> INLINE f64 log_sum(double3 terms) {
    f64 shift = shift_of(fmax(terms.x, fmax(terms.y, terms.z)));
    return shift + log(exp(T(terms.x - shift)) + exp(T(terms.y - shift)) + exp(T(terms.z - shift)));
}

INLINE Leader leader_of(double3 terms) {
    Leader leader;
    leader.meet(terms.x, 0), leader.meet(terms.y, 1), leader.meet(terms.z, 2);
    return leader;
}

// What centring takes out of the score of each row's structures.
template <class T> INLINE void offsets(const Targets& targets, Matrices<T> scores, f64* out) {
    FOR_THREADS(index, targets.rows) {
        Row<T> row(targets, scores, index);
        // With the sum in a register, the compiler orders this kernel's constants differently from run to run.
        out[index] = 0;
        NO_UNROLL for (i64 t = 0; t < row.frames; t++) out[index] += row.centre(t);
    }
}

template <class T> INLINE void totals(const Targets& targets, Matrices<T> scores, Chart chart, f64* out) {
    FOR_BLOCKS(index, targets.rows) {
        f64 total = Row<T>(targets, scores, index).sweep(chart, [](double3 terms) { return log_sum<T>(terms); });
        if (threadIdx.x == 0) out[index] = total;
    }
}

// Turns the chart into the states' marginals. `ahead` has two lines, for the weights of the ways to finish. A state's
// link is twice the next state with its symbol, or 0, plus 1 if it is the first with that symbol.
template <class T>
INLINE void state_marginals(const Targets& targets, Matrices<T> scores, Chart chart, const f64* totals, const f64* weights, Chart ahead, i64* links) {
    FOR_BLOCKS(index, targets.rows) {
        if (weights[index] == 0) continue;
        Row<T> row(targets, scores, index);
        FOR_OWN(state, row.states) {
            i64 before = state - 2, next = state + 2;
            NO_UNROLL while (before >= 0 && row.symbol(before) != row.symbol(state)) before -= 2;
            NO_UNROLL while (next < row.states && row.symbol(next) != row.symbol(state)) next += 2;
            row.own(links)[state] = (next < row.states ? 2 * next : 0) + (before < 0);
        }
        NO_UNROLL for (i64 t = row.frames - 1; t >= 0; t--) {
            const f64 *later = row.line(ahead, t + 1), centre = row.centre(t);
            FOR_OWN(state, row.states) {
                f64 none = -infinity<f64>(), rest = state + 2 >= row.states ? 0 : none, &cell = row.line(chart, t + 1)[state];
                if (t < row.frames - 1) {
                    rest = log_sum<T>({later[state], state + 1 < row.states ? later[state + 1] : none, row.skips_to(state + 2) ? later[state + 2] : none});
                }
                // A state that is not reached may have any score.
                row.line(ahead, t)[state] = cell == none ? none : times(rest, row.score(t, state, centre));
                cell = cell == none || rest == none ? 0 : exp(fmin(T(cell + rest - totals[index]), T(0)));
            }
            __syncthreads();
        }
    }
}

// Adds up each symbol's states, in their order. A block takes a frame of a row.
template <class T>
INLINE void symbol_marginals(const Targets& targets, Matrices<T> scores, Chart chart, const f64* totals, const f64* weights, const i64* links, Matrices<T> gradients) {
    FOR_BLOCKS(block, targets.frames * targets.rows) {
        i64 t = block;
        Row<T> row(targets, scores, take_digit(t, targets.rows));
        if (t >= row.frames) continue;
        if (is_nan(totals[row.index])) FOR_OWN(symbol, targets.symbols) gradients(0, t, row.index, symbol) = not_a_number<T>();
        if (weights[row.index] != 0) FOR_OWN(state, row.states) if (row.own(links)[state] & 1) {
            f64 sum = 0;
            i64 at = state;
            NO_UNROLL do sum += row.line(chart, t + 1)[at];
            while ((at = row.own(links)[at] >> 1));
            gradients(0, t, row.index, row.symbol(state)) += T(weighted(sum, weights[row.index]));
        }
    }
}

// The chart keeps every line, and `symbols` starts as -1.
template <class T> INLINE void best(const Targets& targets, Matrices<T> scores, Chart chart, f64* out, i64* symbols) {
    FOR_BLOCKS(index, targets.rows) {
        Row<T> row(targets, scores, index);
        f64 score = row.sweep(chart, [](double3 terms) { return leader_of(terms).score; });
        if (threadIdx.x > 0) continue;
        out[index] = score;
        if (isfinite(T(score))) NO_UNROLL for (i64 done = row.frames, state = row.states - 1; done > 0; done--) {
            state -= leader_of(row.sources(row.line(chart, done), state, done < row.frames && row.skips_to(state))).index;
            symbols[index * targets.frames + done - 1] = row.symbol(state);
        }
    }
}

template <class T> INLINE void structure_scores(const Targets& targets, Matrices<T> scores, Structures structures, f64* out, Verdict* verdicts) {
    FOR_THREADS(index, targets.rows * structures.count) {
        Row<T> row(targets, scores, u64(index) / u64(structures.count));
        Verdict verdict = structures.judge(index, row.frames, targets.symbols);
        f64 score = 0;
        i64 due = 1;
        NO_UNROLL for (i64 t = 0, before = targets.blank; t < row.frames && verdict == STRUCTURE; t++) {
            i64 symbol = structures.of(index)[t];
            score += scores(0, t, row.index, symbol) - row.centre(t);
            if (symbol != before && symbol != targets.blank) {
                if (due == row.states || row.symbol(due) != symbol) verdict = IMPOSSIBLE;
                due += 2;
            }
            before = symbol;
        }
        if (verdict == STRUCTURE && due < row.states) verdict = row.frames == 0 ? BLANK : IMPOSSIBLE;
        out[index] = verdict == STRUCTURE ? score : -infinity<f64>(), verdicts[index] = verdict;
    }
}

template <class T> INLINE void uses(const Targets& targets, Structures structures, const f64* weights, Matrices<T> gradients) {
    FOR_THREADS(thread, targets.rows * targets.frames) {
        i64 row = thread, t = take_digit(row, targets.frames);
        if (t < targets.frame_counts[row]) NO_UNROLL for (i64 index = row * structures.count; index < (row + 1) * structures.count; index++) {
            if (weights[index] != 0) gradients(0, t, row, structures.of(index)[t]) += T(weights[index]);
        }
    }
}

#define MODEL(T) BY_VALUE Targets targets, Matrices<T> scores
#define KERNELS(T)                                                                                                                        \
    KERNEL offsets_##T(MODEL(T), f64* out) { offsets(targets, scores, out); }                                                             \
    ROOMY_KERNEL totals_##T(MODEL(T), Chart chart, f64* out) { totals(targets, scores, chart, out); }                                     \
    KERNEL state_marginals_##T(MODEL(T), Chart chart, const f64* totals, const f64* weights, Chart ahead, i64* links) {                   \
        state_marginals(targets, scores, chart, totals, weights, ahead, links);                                                           \
    }                                                                                                                                     \
    KERNEL symbol_marginals_##T(MODEL(T), Chart chart, const f64* totals, const f64* weights, const i64* links, Matrices<T> gradients) {     \
        symbol_marginals(targets, scores, chart, totals, weights, links, gradients);                                                         \
    }                                                                                                                                     \
    KERNEL best_##T(MODEL(T), Chart chart, f64* out, i64* symbols) { best(targets, scores, chart, out, symbols); }                        \
    KERNEL scores_##T(MODEL(T), Structures structures, f64* out, Verdict* verdicts) { structure_scores(targets, scores, structures, out, verdicts); } \
    KERNEL uses_##T(MODEL(T), Structures structures, const f64* weights, Matrices<T> gradients) { uses(targets, structures, weights, gradients); }
FOR_WIDE_FLOATS(KERNELS)
