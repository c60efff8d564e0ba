// One row of a lattice: its points, the scores that they read, and its wavefront.
// `dioid-struct/src/lattice/rules.rs` explains the rules, and `cuda.rs` beside it fills the structs.
#pragma once
#include "structured.cuh"

constexpr int MAIN = 0, SUBSTITUTION = 3, TABLES = 3, MOST_STATES = 7, MOST_MOVES = 4;

enum Family : i64 { WARPING, MONOTONIC, TRANSDUCER, LINEAR_GAPS, AFFINE_GAPS };
enum Formula : i64 { STORED, DISTANCES, SUBSTITUTED };

// How the points read one of the first inputs, at [row, i, j]. It has strides of 0 where it does not vary.
struct Table {
    i64 is_read, varies[2], shift[2], extra;
    // Whether it has a choice for each `i`, and for each `j`.
    i64 is_chosen[2];

    INLINE bool is_matrix() const { return varies[0] && varies[1]; }
    INLINE bool is_constant() const { return !varies[0] && !varies[1]; }
};

// Its moves are `count` from the `first` on. `leaving` has a bit for each move that it is the source of.
struct State {
    i64 first, count, factor, leaving;
};

// A source or a table of -1 is none.
struct Move {
    i64 source, step[2], weight, is_doubled, is_start;
    // How often it uses each table, with its state's factor.
    i64 uses[TABLES];
};

struct Lattice {
    Family family;
    i64 is_between, is_straight, band, is_local;
    // The state that structures end in.
    i64 end, state_count, move_count;
    // The most antidiagonals of any row, the most points of one, and the most points that structures end at.
    i64 steps, longest, ends;
    Formula formula;
    i64 features;
    f64 scale;
    const i64* symbols[2];
    // The main input has `shown` columns. If `is_diagonal`, they are `j - i` from `first_diagonal` on.
    i64 shown, is_diagonal, first_diagonal;
    Table tables[TABLES];
    State states[MOST_STATES];
    Move moves[16];
};

// What centring makes of a row's scores. A shift for each `i` and one for each `j` follow it. A warping path has only
// those of its first and its last cell, which stand first in each.
struct Centred {
    // What every structure has lost, and whether there are any shifts.
    f64 offset, is_shifted;
    // If masks are shrunk, their factor and the best score. See `dioid-struct/src/hypergraph/centred.rs`.
    f64 scale, best;

    INLINE f64* shifts(const Rows& rows, int axis) { return (f64*)(this + 1) + axis * rows.padded[0]; }
};

constexpr f64 LEAST_SHRUNK = 1 << 16;

// Those of all rows of `p` and of `q`. They are null if nothing is centred.
struct Centres {
    f64* of[2];

    INLINE Centred* row(const Rows& rows, int member, i64 row) const { return of[member] ? (Centred*)(of[member] + row * (4 + rows.padded[0] + rows.padded[1])) : nullptr; }

    // The same, unless it leaves the scores as they are.
    INLINE Centred* needed(const Rows& rows, int member, i64 index) const {
        Centred* own = row(rows, member, index);
        return own && own->is_shifted != 0 ? own : nullptr;
    }
};

struct Range {
    i64 first, end;

    INLINE bool has(i64 at) const { return first <= at && at < end; }
    INLINE Range within(i64 least, i64 beyond) const { return {max(first, least), min(end, beyond)}; }
};

template <class X> INLINE X one_of(i64 which, X first, X second, X third) { return which == 0 ? first : which == 1 ? second : third; }

template <class W> struct Row {
    const Task& task;
    const Lattice& lattice;
    // Its items, its points along each axis, the least and the most `j - i`, and its antidiagonals.
    i64 index, n, m, height, width, least, most, steps;
    bool is_faulty;
    Centred *own = nullptr, *other = nullptr;

    INLINE Row(const Task& task, const Lattice& lattice, i64 index) : task(task), lattice(lattice), index(index) {
        Extent extent = task.rows.of(index);
        n = extent.lens[0], m = extent.lens[1], is_faulty = extent.is_faulty;
        height = n + lattice.is_between, width = m + lattice.is_between;
        i64 slant = lattice.is_straight ? 0 : m - n;
        least = max(min(slant, 0ll) - lattice.band, -n), most = min(max(slant, 0ll) + lattice.band, m);
        steps = n + m > 0 && min(height, width) > 0 && is_in_band(n, m) ? height + width - 1 : 0;
    }

    INLINE Row(const Task& task, const Lattice& lattice, i64 index, const Centres& centres) : Row(task, lattice, index) {
        own = centres.needed(task.rows, 0, index);
        if (same<W, Dual>) other = centres.needed(task.rows, 1, index);
    }

    INLINE f64 offset() const { return own ? own->offset : 0; }
    INLINE bool is_swept() const { return steps > 0 && !is_faulty; }
    // The total of a row that is not.
    INLINE f64 plain_total() const { return is_faulty ? not_a_number<f64>() : n + m == 0 ? 0 : never(); }
    INLINE bool is_in_band(i64 i, i64 j) const { return least <= j - i && j - i <= most; }

    // The `i` of the points with `i + j = step`.
    INLINE Range points(i64 step) const { return Range{(step - most + 1) >> 1, ((step - least) >> 1) + 1}.within(step + 1 - width, step + 1).within(0, height); }

    // Where a point's number lies in a chart of all rows that has so many `planes`.
    INLINE i64 place(i64 step, i64 planes, i64 plane, i64 lane) const { return ((index * lattice.steps + step) * planes + plane) * lattice.longest + lane; }

    // The points along an axis at which a table has a score.
    INLINE Range span(const Table& table, int axis) const {
        return table.varies[axis] ? Range{table.shift[axis], table.shift[axis] + (axis == 0 ? n : m + table.extra)} : Range{0, axis == 0 ? height : width};
    }

    INLINE i64 symbol(int axis, i64 item) const { return lattice.symbols[axis][index * task.rows.padded[axis] + item]; }
    INLINE i64 column(i64 i, i64 j) const { return lattice.is_diagonal ? j - i - lattice.first_diagonal : j; }
    INLINE f64 difference(const Numbers* inputs, i64 i, i64 j, i64 feature) const { return inputs[1].read<W>(index, i, feature, 0) - inputs[2].read<W>(index, j, feature, 0); }

    // A score of these inputs as it was given or, if they are `tangents`, its derivative along those.
    INLINE f64 given(const Numbers* inputs, bool are_tangents, int input, i64 i, i64 j) const {
        f64 score = 0;
        if (input == MAIN && lattice.formula != STORED) {
            if (lattice.formula == SUBSTITUTED) {
                score = inputs[SUBSTITUTION].read<W>(index, symbol(0, i), symbol(1, j), 0);
            } else {
                NO_UNROLL for (i64 feature = 0; feature < lattice.features; feature++) {
                    f64 apart = difference(inputs, i, j, feature);
                    score += apart * (are_tangents ? 2 * difference(task.scores, i, j, feature) : apart);
                }
                score *= lattice.scale;
            }
            j = column(i, j);
            if (u64(j) >= u64(lattice.shown)) return score;
        }
        return score + inputs[input].read<W>(index, i, j, 0);
    }

    INLINE f64 centred(f64 score, Centred* by, int input, i64 i, i64 j) const {
        if (!by) return score;
        bool is_warping = lattice.family == WARPING;
        const Table& table = lattice.tables[input];
        if (is_warping ? i + j == 0 : table.is_chosen[0]) score -= by->shifts(task.rows, 0)[i];
        if (is_warping ? i + j == steps - 1 : table.is_chosen[1]) score -= by->shifts(task.rows, 1)[is_warping ? 0 : j];
        return by->scale != 0 && fabs(score) > LEAST_SHRUNK ? copysign(fmax(fabs(score) * by->scale, LEAST_SHRUNK), score) : score;
    }

    // What a point reads of a table.
    INLINE Log<W> score(int input, i64 i, i64 j) const {
        const Table& table = lattice.tables[input];
        if (!table.is_read || !span(table, 0).has(i) || !span(table, 1).has(j)) return never();
        i -= table.shift[0], j -= table.shift[1];
        f64 score = centred(given(task.scores, false, input, i, j), own, input, i, j);
        return task.costed<W>(score, [&] { return centred(given(task.others, task.cost == GIVEN, input, i, j), other, input, i, j); });
    }

    // The points that structures end at: the last one, or in a local lattice the last of each line.
    INLINE i64 end_count() const { return lattice.is_local ? height : 1; }
    INLINE bool is_end(i64 i, i64 j) const { return lattice.is_local ? j == min(width - 1, i + most) : i + j == steps - 1; }
    INLINE i64 end_of(i64 i) const { return lattice.is_local ? i : 0; }

    // Gives the log weights of those. `plus` sums the terms of a state's moves. Only three antidiagonals are held.
    template <class F> INLINE const Log<W>* sweep(f64* spare, F plus) const {
        i64 line = lattice.state_count * lattice.longest, size = 3 * line + lattice.ends;
        Log<W>*now = room<Log<W>>(size, spare, index * size), *last = now + line, *earlier = last + line, *ends = earlier + line;
        Range of_last{0, 0}, of_earlier{0, 0};
        NO_UNROLL for (i64 step = 0; step < steps; step++) {
            Range here = points(step);
            FOR_OWN(lane, here.end - here.first) {
                i64 i = here.first + lane, j = step - i;
                Log<W> main = score(0, i, j), first = score(1, i, j), second = score(2, i, j);
                NO_UNROLL for (int at = 0; at < lattice.state_count; at++) {
                    const State& state = lattice.states[at];
                    Log<W> terms[MOST_MOVES];
                    UNROLL for (int k = 0; k < MOST_MOVES; k++) if (k < state.count) {
                        const Move& move = lattice.moves[state.first + k];
                        i64 back = move.step[0] + move.step[1], from = i - move.step[0];
                        Range sources = one_of(back, here, of_last, of_earlier);
                        bool starts = step == 0 && move.is_start;
                        if (starts || move.source < 0) terms[k] = 0;
                        else terms[k] = sources.has(from) ? one_of(back, now, last, earlier)[move.source * lattice.longest + from - sources.first] : Log<W>(never());
                        // A matrix has no score for the move from the start.
                        if (move.weight < 0 || (starts && lattice.tables[move.weight].is_matrix())) continue;
                        Log<W> weight = one_of(move.weight, main, first, second);
                        terms[k] = times(terms[k], move.is_doubled ? weight + weight : weight);
                    }
                    Log<W> sum = plus(step, lane, at, terms);
                    now[at * lattice.longest + lane] = state.factor < 0 ? sum : times(sum, one_of(state.factor, main, first, second));
                }
                if (is_end(i, j)) ends[end_of(i)] = now[lattice.end * lattice.longest + lane];
            }
            __syncthreads();
            Log<W>* spent = earlier;
            earlier = last, last = now, now = spent, of_earlier = of_last, of_last = here;
        }
        return ends;
    }
};
