// PTX: crates/dioid-struct/ptx
// Linear chains with dense, stepwise or banded transitions. In a sweep a block takes a row, and a thread some tags.
// `dioid-struct/src/chain/cuda.rs` fills the structs.
//
// With `a` the log weights of the step before, less their largest, and `top` the largest transition into a tag:
//
//     sum[to]     = Σ_from exp(a[from]) · exp(transitions[from, to] - top[to])
//     reached[to] = emissions[to] + top[to] + log(sum[to])
//     ratio[to]   = marginal[to] / sum[to]
//     pair[from, to] = exp(a[from]) · exp(transitions[from, to] - top[to]) · ratio[to]
//
// A tag's marginal is the sum of its pairs into the next step, so the backward pass carries only numbers from 0 to 1.
// Dense transitions that the steps share are exponentiated once, and a step then takes one exponential for each tag.
// A sum that is so small that underflow may matter is *redone* term by term, with its largest term in place of `top`.
// So is every sum of the other forms. Such a sum and its ratio are stored with a minus sign.
//
//     for each step              for each step, from the last        for each transition, in a kernel of its own
//         for each own tag           for each own tag                    for each step
//             for each source            for each target
#include "structured.cuh"

enum Input { EMISSIONS, TRANSITIONS, START, END };

struct Chain {
    i64 tags;
    // The transitions that exist have `from - to` from `low` to below `high`.
    i64 low, high;
    i64 is_banded, is_stepwise, is_packed;

    INLINE bool has(i64 from, i64 to) const { return low <= from - to && from - to < high; }

    template <class F> INLINE void for_sources(i64 to, F f) const {
        NO_UNROLL for (i64 from = max(to + low, 0ll), end = min(to + high, tags); from < end; from++) f(from);
    }

    template <class F> INLINE void for_targets(i64 from, F f) const {
        NO_UNROLL for (i64 to = max(from - high + 1, 0ll), end = min(from - low + 1, tags); to < end; to++) f(to);
    }
};

// Every input is read at [row, step, from, to]. The transitions into step `t` are those of step `t - 1`.
template <class W> struct Row {
    const Task& task;
    const Chain& chain;
    i64 index;
    Extent extent;

    INLINE Row(const Task& task, const Chain& chain, i64 index) : task(task), chain(chain), index(index), extent(task.rows.of(index)) {}

    INLINE i64 len() const { return extent.lens[0]; }
    // The number of the steps that are swept.
    INLINE i64 swept() const { return extent.is_faulty ? 0 : len(); }
    // A step's place among those of all rows.
    INLINE i64 line(i64 t) const { return (chain.is_packed ? extent.first : index * task.rows.padded[0]) + t; }

    INLINE Log<W> score(Input input, i64 t, i64 tag, Centre centre) const { return task.part<W>(input, index, extent.first + t, 0, tag, centre); }
    INLINE Log<W> transition(i64 t, i64 from, i64 to, Centre centre) const { return task.part<W>(TRANSITIONS, index, extent.first + t - 1, from, to, centre); }

    INLINE Centre centre(Input input, i64 t) const {
        return task.centre<W>(input, [&](const Numbers& x) { return centring(chain.tags, [&](i64 tag) { return x.read<W>(index, extent.first + t, 0, tag); }); });
    }

    INLINE Centre transitions_centre(i64 t) const {
        return task.centre<W>(TRANSITIONS, [&](const Numbers& x) {
            Centring all;
            NO_UNROLL for (i64 to = 0; to < chain.tags; to++) NO_UNROLL for (i64 from = max(to + chain.low, 0ll); from < min(to + chain.high, chain.tags); from++) {
                if (!all.meet(x.read<W>(index, extent.first + t - 1, from, to))) return 0.0;
            }
            return all.shift();
        });
    }

    // That of the transitions into a step, given that of the step before. It is the start's for step 0.
    INLINE Centre entry_centre(i64 t, Centre before) const { return t == 0 ? centre(START, 0) : t == 1 || chain.is_stepwise ? transitions_centre(t) : before; }
};

// The exponentials of one matrix of transitions, or of each row's. `data` is null if there are none.
template <class W> struct Exponentials {
    W* data;
    f64* all_tops;
    i64 matrices, tags;

    INLINE i64 own(i64 row) const { return matrices == 1 ? 0 : row; }
    INLINE f64* tops(i64 row) const { return all_tops + own(row) * tags; }
    // As [from, to], and as [to, from] with 0 for whatever is not finite, since the sums that have those are redone.
    INLINE W* forwards(i64 row) const { return data + own(row) * 2 * tags * tags; }
    INLINE W* backwards(i64 row) const { return forwards(row) + tags * tags; }
};

// Far from 0, f32 holds neither an exponent nor a logarithm well enough. So what it would round away is added apart.
INLINE f32 fine_weight_of(f64 x) {
    f32 weight = weight_of(x);
    return weight == 0 ? 0 : fma(weight, f32(x - f32(x)), weight);
}

INLINE f64 fine_log_of(f32 x) {
    constexpr i32 ROOT_OF_HALF = 0x3f3504f3;
    i32 exponent = (__float_as_int(x) - ROOT_OF_HALF) >> 23;
    return exponent * 0.6931471805599453 + log_of(__int_as_float(__float_as_int(x) - exponent * (1 << 23)));
}

INLINE Dual fine_weight_of(Dual x) { return weight_of(x); }
INLINE Dual fine_log_of(Dual x) { return log_of(x); }

// Whether the terms that underflow are too small to show in a sum, or in any marginal that matters.
template <class W> INLINE bool is_precise(W sum) { return is_finite(sum) && value_of(sum) >= (same<W, f32> ? 1e-12f : 1e-30f); }
template <class W> INLINE W finite_or_zero(W x) { return is_finite(x) ? x : W(0); }

// `Σ line[k] · matrix[k · count]`.
template <class W> INLINE W dot(const W* line, const W* matrix, int count) {
    W sum = 0;
    _Pragma("unroll 8") for (int k = 0; k < count; k++, matrix += count) sum += line[k] * *matrix;
    return sum;
}

// What the backward pass needs of each step. All is null if there is none.
template <class W> struct Trellis {
    Log<W>* reached;
    // Their finite exponentials, and the sums, which the backward pass turns into ratios.
    W *weights, *ratios;
    // What was taken out of a sum that was redone, and out of a step's transitions.
    f64* shifts;
    Centre* centres;

    // The marginal of a pair into step `t`, if its sum was redone.
    INLINE W redone_pair(const Row<W>& row, i64 t, i64 from, i64 to) const {
        i64 tags = row.chain.tags, line = row.line(t);
        W ratio = ratios[line * tags + to];
        if (!(value_of(ratio) < 0)) return 0;
        return -ratio * weight_of(shifted(times(reached[(line - 1) * tags + from], row.transition(t, from, to, centres[line])), -shifts[line * tags + to]));
    }
};

// A thread takes the transitions into one tag.
template <class W> INLINE void exponentiate(const Task& task, const Chain& chain, const Exponentials<W>& table) {
    FOR_THREADS(thread, table.matrices * chain.tags) {
        i64 index = thread, to = take_digit(index, chain.tags);
        Row<W> row(task, chain, index);
        Centre centre = row.transitions_centre(1);
        f64 top = never();
        chain.for_sources(to, [&](i64 from) { top = fmax(top, value_of(row.transition(1, from, to, centre))); });
        table.tops(index)[to] = top = shift_of(top);
        chain.for_sources(to, [&](i64 from) {
            // Each is used at every step, so it is rounded only once.
            Dual exact = weight_of(Dual(shifted(row.transition(1, from, to, centre), -top)));
            W weight;
            if constexpr (same<W, f32>) weight = exact.value;
            else weight = exact;
            table.forwards(index)[from * chain.tags + to] = weight, table.backwards(index)[to * chain.tags + from] = finite_or_zero(weight);
        });
    }
}

template <class W> struct Sweep {
    const Row<W>& row;
    const Exponentials<W>& table;
    const Trellis<W>& trellis;
    i64 tags;
    // The log weights of the last step and of this one, and the exponentials of the first.
    Log<W> *reached, *next;
    W* weights;
    // The centre of the end, and the shift and the sum of the weights of the ways to end.
    Centre end;
    f64 end_shift = 0, offset = 0;
    Log<W> end_sum = 1;

    INLINE Sweep(const Row<W>& row, const Exponentials<W>& table, const Trellis<W>& trellis, f64* spare)
        : row(row), table(table), trellis(trellis), tags(row.chain.tags), reached(room<Log<W>>(3 * tags, spare, row.index * 3 * tags)), next(reached + tags), weights((W*)(next + tags)) {}

    INLINE Log<W> incoming(i64 t, i64 to, Centre centre) const {
        i64 cell = row.line(t) * tags + to;
        W sum = table.data ? dot(weights, table.forwards(row.index) + to, tags) : W(0);
        if (is_precise(sum)) {
            if (trellis.ratios) trellis.ratios[cell] = sum;
            return shifted(fine_log_of(sum), table.tops(row.index)[to]);
        }
        auto term = [&](i64 from) { return times(reached[from], row.transition(t, from, to, centre)); };
        f64 top = never();
        row.chain.for_sources(to, [&](i64 from) { top = fmax(top, value_of(term(from))); });
        f64 shift = shift_of(top);
        sum = 0;
        row.chain.for_sources(to, [&](i64 from) { sum += weight_of(shifted(term(from), -shift)); });
        if (trellis.ratios) trellis.ratios[cell] = -sum, trellis.shifts[cell] = shift;
        return shifted(log_of(sum), shift);
    }

    INLINE Log<W> ending(i64 tag) const { return shifted(times(reached[tag], row.score(END, 0, tag, end)), -end_shift); }

    INLINE Log<W> forward() {
        if (row.swept() == 0) return row.extent.is_faulty ? not_a_number<f64>() : 0;
        f64 total = 0, top = never();
        Centre centre;
        NO_UNROLL for (i64 t = 0; t < row.len(); t++) {
            Centre emitted = row.centre(EMISSIONS, t);
            centre = row.entry_centre(t, centre), offset += centre.own + emitted.own;
            if (trellis.centres && threadIdx.x == 0) trellis.centres[row.line(t)] = centre;
            f64 best = never();
            FOR_OWN(to, tags) {
                Log<W> own = times(t == 0 ? row.score(START, 0, to, centre) : incoming(t, to, centre), row.score(EMISSIONS, t, to, emitted));
                next[to] = own, best = fmax(best, value_of(own));
            }
            f64 shift = shift_of(block_max(best));
            FOR_OWN(tag, tags) {
                Log<W> own = reached[tag] = shifted(next[tag], -shift);
                if (trellis.reached) trellis.reached[row.line(t) * tags + tag] = own;
                if (!table.data) continue;
                W weight = weights[tag] = fine_weight_of(own);
                if (trellis.weights) trellis.weights[row.line(t) * tags + tag] = finite_or_zero(weight);
            }
            total += shift;
            __syncthreads();
        }
        end = row.centre(END, 0), offset += end.own;
        FOR_OWN(tag, tags) top = fmax(top, value_of(ending(tag)));
        end_shift = shift_of(block_max(top)), end_sum = 0;
        FOR_OWN(tag, tags) end_sum += weight_of(ending(tag));
        end_sum = block_sum(end_sum);
        return shifted(log_of(W(end_sum)), total + end_shift);
    }

    // Adds the marginals of the tags.
    INLINE void backward(Weight weight) const {
        // The ratios of the sums that were not redone, at the later step and at this one.
        W *later = (W*)next, *now = weights;
        bool has_redone = false;
        NO_UNROLL for (i64 t = row.len() - 1; t >= 0; t--) {
            bool is_redone = false, is_last = t == row.len() - 1;
            FOR_OWN(tag, tags) {
                i64 cell = row.line(t) * tags + tag;
                W marginal = 0;
                if (weight.is_poisoned) {
                } else if (is_last) {
                    marginal = weight_of(ending(tag)) / W(end_sum);
                } else {
                    if (table.data) marginal = trellis.weights[cell] * dot(later, table.backwards(row.index) + tag, tags);
                    if (has_redone) row.chain.for_targets(tag, [&](i64 to) { marginal += trellis.redone_pair(row, t + 1, tag, to); });
                }
                if (t > 0 && !weight.is_poisoned) {
                    W ratio = trellis.ratios[cell] = value_of(marginal) == 0 ? W(0) : marginal / trellis.ratios[cell];
                    now[tag] = value_of(ratio) > 0 ? ratio : W(0), is_redone |= value_of(ratio) < 0;
                }
                auto add = [&](Input input) { row.task.add(input, row.index, row.extent.first + t, 0, tag, marginal, weight); };
                add(EMISSIONS);
                if (t == 0) add(START);
                if (is_last) add(END);
            }
            has_redone = __syncthreads_or(is_redone);
            W* spent = later;
            later = now, now = spent;
        }
    }
};

template <class W> INLINE void sums(const Task& task, const Chain& chain, const Exponentials<W>& table, const Trellis<W>& trellis, f64* spare) {
    FOR_BLOCKS(index, task.rows.count) {
        Row<W> row(task, chain, index);
        Sweep<W> sweep(row, table, trellis, spare);
        Log<W> total = sweep.forward();
        task.finish(index, total, sweep.offset);
        Weight weight = task.weigh(index, total);
        if (!weight.is_idle()) sweep.backward(weight);
    }
}

// After the backward pass, no transition waits for another. A thread takes one pair of tags, at all steps.
template <class W> INLINE void pairs(const Task& task, const Chain& chain, const Exponentials<W>& table, const Trellis<W>& trellis) {
    // So many terms are added in `W`, before their sum joins that in f64.
    constexpr int RUN = 32;
    i64 tags = chain.tags, lines = chain.is_banded ? chain.high - chain.low : tags;
    FOR_THREADS(thread, task.rows.count * lines * tags) {
        i64 index = thread, to = take_digit(index, tags), line = take_digit(index, lines), from = chain.is_banded ? to + chain.low + line : line;
        Row<W> row(task, chain, index);
        Weight weight = task.weigh(index);
        if (u64(from) >= u64(tags) || row.len() < 2 || weight.is_idle()) continue;
        Log<W> uses = 0;
        bool has_redone = !table.data;
        if (table.data && !weight.is_poisoned) {
            const W *source = trellis.weights + row.line(0) * tags + from, *target = trellis.ratios + row.line(1) * tags + to;
            NO_UNROLL for (i64 left = row.len() - 1; left > 0; left -= RUN) {
                W sum = 0;
                _Pragma("unroll 4") for (int k = min(left, i64(RUN)); k > 0; k--, source += tags, target += tags) {
                    W ratio = *target;
                    has_redone |= value_of(ratio) < 0, sum += *source * (value_of(ratio) > 0 ? ratio : W(0));
                }
                uses += sum;
            }
            uses = uses * table.backwards(index)[to * tags + from];
        }
        NO_UNROLL for (i64 t = has_redone ? 1 : row.len() - 1; t < row.len(); t++) {
            if (has_redone && !weight.is_poisoned) uses += trellis.redone_pair(row, t, from, to);
            if (chain.is_stepwise || t == row.len() - 1) task.add(TRANSITIONS, index, row.extent.first + t - 1, from, to, uses, weight), uses = 0;
        }
    }
}

#define MODEL BY_VALUE Task task, BY_VALUE Chain chain
#define KERNELS(T, W)                                                                                                                      \
    KERNEL exponentiate_##T(MODEL, Exponentials<W> table) { exponentiate(task, chain, table); }                                            \
    ROOMY_KERNEL sums_##T(MODEL, Exponentials<W> table, Trellis<W> trellis, f64* spare) { sums(task, chain, table, trellis, spare); }      \
    ROOMY_KERNEL pairs_##T(MODEL, Exponentials<W> table, Trellis<W> trellis) { pairs(task, chain, table, trellis); }
FOR_WEIGHTS(KERNELS)

// Best scores are added in f64. `sources` has a tag for each tag of each step, and `paths` starts as -1.
ROOMY_KERNEL best(MODEL, f64* spare, i32* sources, i64* paths) {
    FOR_BLOCKS(index, task.rows.count) {
        Row<f64> row(task, chain, index);
        f64 *reached = room<f64>(2 * chain.tags, spare, index * 2 * chain.tags), offset = 0;
        auto at = [&](i64 t) { return reached + (t & 1) * chain.tags; };
        Centre centre;
        NO_UNROLL for (i64 t = 0; t < row.swept(); t++) {
            Centre emitted = row.centre(EMISSIONS, t);
            centre = row.entry_centre(t, centre), offset += centre.own + emitted.own;
            FOR_OWN(to, chain.tags) {
                Leader leader;
                if (t == 0) leader.score = row.score(START, 0, to, centre);
                else chain.for_sources(to, [&](i64 from) { leader.meet(times(at(t - 1)[from], row.transition(t, from, to, centre)), from); });
                at(t)[to] = times(leader.score, row.score(EMISSIONS, t, to, emitted));
                sources[row.line(t) * chain.tags + to] = leader.index;
            }
            __syncthreads();
        }
        if (threadIdx.x > 0) continue;
        Leader leader;
        if (row.swept() == 0) {
            leader.score = row.extent.is_faulty ? not_a_number<f64>() : 0;
        } else {
            centre = row.centre(END, 0), offset += centre.own;
            NO_UNROLL for (i64 tag = 0; tag < chain.tags; tag++) leader.meet(times(at(row.len() - 1)[tag], row.score(END, 0, tag, centre)), tag);
        }
        task.finish(index, leader.score, offset);
        if (task.scores[0].holds(leader.score)) NO_UNROLL for (i64 t = row.len() - 1, tag = leader.index; t >= 0; t--) {
            paths[row.line(t)] = tag;
            tag = sources[row.line(t) * chain.tags + tag];
        }
    }
}

// A block takes a path, and a thread some of its steps.
ROOMY_KERNEL scores(MODEL, BY_VALUE Structures paths, BY_VALUE Judgement judgement) {
    FOR_BLOCKS(block, task.rows.count * paths.count) {
        i64 index = block, k = take_digit(index, paths.count);
        Row<f64> row(task, chain, index);
        const i64* tags = paths.indices + paths.place(index, k, row.extent);
        // Less the first step whose tag is out of range, and the last that leaves the band.
        f64 score = 0, offset = 0, malformed = never(), outside = never();
        FOR_OWN(t, row.swept()) {
            bool is_last = t == row.len() - 1;
            Centre emitted = row.centre(EMISSIONS, t), entered = t == 0 ? row.centre(START, 0) : row.transitions_centre(t), ended = is_last ? row.centre(END, 0) : Centre();
            offset += entered.own + emitted.own + ended.own;
            i64 to = tags[t], from = t > 0 ? tags[t - 1] : 0;
            if (u64(to) >= u64(chain.tags)) malformed = fmax(malformed, f64(-t));
            else if (u64(from) >= u64(chain.tags)) continue;
            else if (t > 0 && !chain.has(from, to)) outside = t;
            else score += (t > 0 ? row.transition(t, from, to, entered) : row.score(START, 0, to, entered)) + row.score(EMISSIONS, t, to, emitted) + (is_last ? row.score(END, 0, to, ended) : 0);
        }
        score = block_sum(score), offset = block_sum(offset), malformed = block_max(malformed), outside = block_max(outside);
        if (threadIdx.x > 0) continue;
        Fault fault = row.extent.is_faulty ? Fault{UNREAD} : malformed > never() ? Fault{MALFORMED, i64(-malformed)} : outside > never() ? Fault{IMPOSSIBLE, i64(outside)} : Fault();
        judgement.give(task, paths, index, k, row.len(), fault, score);
        if (k == 0) task.offsets[index] = offset;
    }
}

// A block takes a row. Its paths may use a transition many times, so a thread takes those into some tags, at all steps.
KERNEL uses(MODEL, BY_VALUE Structures paths) {
    FOR_BLOCKS(index, task.rows.count) NO_UNROLL for (i64 k = 0; k < paths.count; k++) {
        Extent extent = task.rows.of(index);
        const i64 *tags = paths.indices + paths.place(index, k, extent), len = extent.lens[0];
        f64 weight = paths.weight(task, index, k);
        if (weight == 0) continue;
        auto add = [&](Input input, i64 t, i64 from, i64 to) { task.gradients[input].add(index, extent.first + t, from, to, weight); };
        FOR_OWN(t, len) {
            add(EMISSIONS, t, 0, tags[t]);
            if (t == 0) add(START, 0, 0, tags[t]);
            if (t == len - 1) add(END, 0, 0, tags[t]);
        }
        if (task.gradients[TRANSITIONS].data) NO_UNROLL for (i64 t = 1; t < len; t++) {
            if (u32(chain.is_stepwise ? t : tags[t]) % blockDim.x == threadIdx.x) add(TRANSITIONS, t - 1, tags[t - 1], tags[t]);
        }
    }
}
