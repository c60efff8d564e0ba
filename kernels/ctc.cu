// PTX: crates/dioid-struct/ptx
// CTC. In a sweep a block takes a row, and a thread some *states*: the target's symbols, and blanks around each.
// `dioid-struct/src/ctc/cuda.rs` fills the structs.
//
//     reached[t][s]      = log_probs[t, symbol(s)] ⊗ ⊕ over k of reached[t - 1][s - k]     k is 0, 1, or 2 if it skips a blank
//     marginal[t - 1][s] = Σ over k of marginal[t][s + k] · share[t][k][s + k]
//
// The forward pass keeps each term's share of its sum, so the backward one reads no score and takes no exponential.
// After the last frame comes a step without scores, whose last state has the total.
//
//     for each frame             for each frame, from the last
//         for each own state         for each own state
#include "structured.cuh"

struct Targets {
    const i64* all;
    i64 size, is_flat, symbols, blank;
};

// The scores are read at [row, frame, symbol].
template <class W> struct Row {
    const Task& task;
    const Targets& targets;
    i64 index, frames, states, first;
    bool is_faulty;

    INLINE Row(const Task& task, const Targets& targets, i64 index) : task(task), targets(targets), index(index) {
        Extent extent = task.rows.of(index);
        frames = extent.lens[0], states = 2 * extent.lens[1] + 1, is_faulty = extent.is_faulty;
        first = targets.is_flat ? extent.first : index * task.rows.padded[1];
    }

    // A line of cells has the states of all rows, side by side.
    INLINE i64 cells() const { return 2 * targets.size + task.rows.count; }
    INLINE i64 cell(i64 line, i64 state) const { return line * cells() + 2 * first + index + state; }

    INLINE i64 symbol(i64 state) const { return state & 1 ? targets.all[first + (state >> 1)] : targets.blank; }
    INLINE bool skips_to(i64 state) const { return (state & 1) && state > 1 && symbol(state) != symbol(state - 2); }

    // What is taken out of a frame's scores. Only the blank and the target's symbols count.
    INLINE Centre centre(i64 t) const {
        return task.centre<W>(0, [&](const Numbers& x) { return centring(states / 2 + 1, [&](i64 at) { return x.read<W>(index, t, symbol(at == 0 ? 0 : 2 * at - 1), 0); }); });
    }

    INLINE Log<W> score(i64 t, i64 symbol, Centre centre) const { return task.part<W>(0, index, t, symbol, 0, centre); }
    INLINE Log<W>* two_lines(f64* spare) const { return room<Log<W>>(2 * states, spare, 2 * cell(0, 0)); }

    // Writes and gives the total. `plus` sums a state's terms.
    template <class F> INLINE Log<W> sweep(Log<W>* lines, F plus) const {
        Log<W> total = not_a_number<f64>();
        f64 offset = 0;
        if (!is_faulty) {
            FOR_OWN(state, states) lines[state] = state == 0 ? 0 : never();
            __syncthreads();
            NO_UNROLL for (i64 t = 0; t <= frames; t++) {
                Log<W> *before = lines + (t & 1) * states, *here = lines + (~t & 1) * states, none = never();
                Centre own = t < frames ? centre(t) : Centre();
                FOR_OWN(state, states) {
                    Log<W> sum = plus(t, state, {before[state], state > 0 ? before[state - 1] : none, skips_to(state) ? before[state - 2] : none});
                    here[state] = t < frames ? times(sum, score(t, symbol(state), own)) : sum;
                }
                offset += own.own;
                __syncthreads();
            }
            total = lines[(~frames & 1) * states + states - 1];
        }
        task.finish(index, total, offset);
        return total;
    }
};

// `chart` has three lines of shares for each step, of which the first becomes the marginals. A state's link is twice
// the next state with its symbol, or 0, plus 1 if it is the first with that symbol.
template <class W> INLINE void sums(const Task& task, const Targets& targets, W* chart, i64* links, f64* spare) {
    FOR_BLOCKS(index, task.rows.count) {
        Row<W> row(task, targets, index);
        Log<W>* lines = row.two_lines(spare);
        Log<W> total = row.sweep(lines, [&](i64 t, i64 state, const Log<W>(&terms)[3]) { return add_up(terms, 3, chart ? chart + row.cell(3 * t, state) : nullptr, row.cells()); });
        if (task.weigh(index, total).factor == 0) continue;
        __syncthreads();
        auto marginals = [&](i64 t) { return (W*)lines + (t & 1) * row.states; };
        FOR_OWN(state, row.states) {
            i64 before = state - 2, next = state + 2;
            NO_UNROLL while (before >= 0 && row.symbol(before) != row.symbol(state)) before -= 2;
            NO_UNROLL while (next < row.states && row.symbol(next) != row.symbol(state)) next += 2;
            links[row.cell(0, state)] = (next < row.states ? 2 * next : 0) + (before < 0);
            marginals(row.frames)[state] = state == row.states - 1;
        }
        NO_UNROLL for (i64 t = row.frames; t >= 0; t--) {
            __syncthreads();
            FOR_OWN(state, row.states) {
                W sum = 0;
                UNROLL for (int k = 0; k < 3; k++) if (state + k < row.states) sum += passed(marginals(t)[state + k], chart[row.cell(3 * t + k, state + k)]);
                marginals(t - 1)[state] = sum, chart[row.cell(3 * t, state)] = marginals(t)[state];
            }
        }
    }
}

// Adds up each symbol's states, in their order. A block takes a frame of a row.
template <class W> INLINE void symbols(const Task& task, const Targets& targets, const W* chart, const i64* links) {
    FOR_BLOCKS(block, task.rows.padded[0] * task.rows.count) {
        i64 t = block;
        Row<W> row(task, targets, take_digit(t, task.rows.count));
        Weight weight = task.weigh(row.index);
        if (t >= row.frames || weight.is_idle()) continue;
        FOR_OWN(own, weight.is_poisoned ? targets.symbols : row.states) {
            Log<W> sum = 0;
            if (!weight.is_poisoned) {
                if (!(links[row.cell(0, own)] & 1)) continue;
                i64 state = own;
                NO_UNROLL do sum += chart[row.cell(3 * t, state)];
                while ((state = links[row.cell(0, state)] >> 1));
            }
            task.add(0, row.index, t, weight.is_poisoned ? own : row.symbol(own), 0, sum, weight);
        }
    }
}

#define MODEL BY_VALUE Task task, BY_VALUE Targets targets
#define KERNELS(T, W)                                                                                            \
    ROOMY_KERNEL sums_##T(MODEL, W* chart, i64* links, f64* spare) { sums(task, targets, chart, links, spare); } \
    KERNEL symbols_##T(MODEL, const W* chart, const i64* links) { symbols(task, targets, chart, links); }
FOR_WEIGHTS(KERNELS)

// `witnesses` has a line for each step, and `symbols` starts as -1.
ROOMY_KERNEL best(MODEL, f64* spare, u8* witnesses, i64* symbols) {
    FOR_BLOCKS(index, task.rows.count) {
        Row<f64> row(task, targets, index);
        f64 score = row.sweep(row.two_lines(spare), [&](i64 t, i64 state, const f64(&terms)[3]) {
            Leader leader = leader_of(terms, 3);
            witnesses[row.cell(t, state)] = leader.index;
            return leader.score;
        });
        if (threadIdx.x == 0 && task.scores[0].holds(score)) NO_UNROLL for (i64 t = row.frames, state = row.states - 1; t > 0; t--) {
            state -= witnesses[row.cell(t, state)];
            symbols[index * task.rows.padded[0] + t - 1] = row.symbol(state);
        }
    }
}

ROOMY_KERNEL scores(MODEL, BY_VALUE Structures structures, BY_VALUE Judgement judgement) {
    FOR_THREADS(thread, task.rows.count * structures.count) {
        i64 index = thread, k = take_digit(index, structures.count), due = 1;
        Row<f64> row(task, targets, index);
        Fault fault{row.is_faulty ? UNREAD : STRUCTURE};
        f64 score = 0, offset = 0;
        NO_UNROLL for (i64 t = 0, before = targets.blank; t < row.frames && !row.is_faulty; t++) {
            i64 symbol = structures.indices[thread * structures.size + t];
            Centre centre = row.centre(t);
            offset += centre.own;
            if (fault.verdict != MALFORMED && u64(symbol) >= u64(targets.symbols)) fault = {MALFORMED, t};
            if (fault.verdict == MALFORMED) continue;
            score += row.score(t, symbol, centre);
            if (symbol != before && symbol != targets.blank) {
                if (due >= row.states || row.symbol(due) != symbol) fault.exclude(t);
                due += 2;
            }
            before = symbol;
        }
        if (due < row.states) fault.exclude(row.frames - 1);
        judgement.give(task, structures, index, k, row.frames, fault, score);
        if (k == 0) task.offsets[index] = offset;
    }
}

KERNEL uses(MODEL, BY_VALUE Structures structures) {
    FOR_THREADS(thread, task.rows.count * structures.size) {
        i64 row = thread, t = take_digit(row, structures.size);
        if (t < task.rows.of(row).lens[0]) NO_UNROLL for (i64 k = 0; k < structures.count; k++) {
            f64 weight = structures.weight(task, row, k);
            if (weight != 0) task.gradients[0].add(row, t, structures.indices[(row * structures.count + k) * structures.size + t], 0, weight);
        }
    }
}

// The outputs have the shape of the targets, and start as -1, -1 and 0. A thread takes a row.
KERNEL spans(MODEL, BY_VALUE Structures structures, i64* firsts, i64* lasts, Numbers means) {
    FOR_THREADS(index, task.rows.count) {
        Row<f64> row(task, targets, index);
        Verdict verdict = structures.verdicts[index];
        if (verdict != STRUCTURE) {
            if (verdict != BLANK) NO_UNROLL for (i64 slot = 0; slot < row.states / 2; slot++) means.write(row.first + slot, not_a_number<f64>());
            continue;
        }
        const i64* symbols = structures.indices + index * structures.size;
        f64 sum = 0;
        NO_UNROLL for (i64 t = 0, first = 0, slot = row.first; t < row.frames; t++) {
            if (symbols[t] == targets.blank) continue;
            if (t == 0 || symbols[t - 1] != symbols[t]) first = t, sum = 0;
            sum += exp(row.score(t, symbols[t], Centre()));
            if (t + 1 < row.frames && symbols[t + 1] == symbols[t]) continue;
            firsts[slot] = first, lasts[slot] = t;
            means.write(slot++, sum / (t + 1 - first));
        }
    }
}
