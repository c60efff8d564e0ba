// PTX: crates/dioid-struct/ptx
// Every lattice, by rules that are an argument. In a sweep a block takes a row, and a thread some points of each
// antidiagonal.
//
//     state(i, j) = factor(i, j) ⊗ ⊕ over its moves of (source(i - di, j - dj) ⊗ weight(i, j))
//     flow(move)  = share(move) · Σ flow(each move that leaves its state)
//
// The forward pass keeps each move's share of its sum. The backward pass turns those into flows, which are the moves'
// marginals, so it reads no score and takes no exponential. A score's marginal is then the sum of some flows.
//
//     for each antidiagonal          for each antidiagonal, from the last       for each score, in a kernel of its own
//         for each own point             for each own point                         for each point that reads it
//             for each state                 for each state, from the last              for each move
//                 for each move                  for each move
#include "lattice.cuh"

// `chart` has a plane for each move.
template <class W> INLINE void sums(const Task& task, const Lattice& lattice, const Centres& centres, f64* spare, W* chart) {
    FOR_BLOCKS(index, task.rows.count) {
        Row<W> row(task, lattice, index, centres);
        if (!row.is_swept()) {
            task.finish(index, row.plain_total(), 0);
            continue;
        }
        const Log<W>* ends = row.sweep(spare, [&](i64 step, i64 lane, int at, const Log<W>(&terms)[MOST_MOVES]) {
            const State& state = lattice.states[at];
            return add_up(terms, state.count, chart ? chart + row.place(step, lattice.move_count, state.first, lane) : nullptr, lattice.longest);
        });
        // A local lattice also has the empty structure.
        auto ending = [&](i64 end) { return end < row.end_count() ? ends[end] : Log<W>(lattice.is_local ? 0 : never()); };
        f64 top = never();
        FOR_OWN(end, row.end_count() + 1) top = fmax(top, value_of(ending(end)));
        f64 shift = shift_of(block_max(top));
        Log<W> sum = 0;
        FOR_OWN(end, row.end_count() + 1) sum += weight_of(shifted(ending(end), -shift));
        sum = block_sum(sum);
        Log<W> total = shifted(log_of(W(sum)), shift);
        task.finish(index, total, row.offset());
        if (task.weigh(index, total).factor == 0) continue;

        Range of_next{0, 0}, of_later{0, 0};
        NO_UNROLL for (i64 step = row.steps - 1; step >= 0; step--) {
            Range here = row.points(step);
            FOR_OWN(lane, here.end - here.first) NO_UNROLL for (int at = lattice.state_count - 1; at >= 0; at--) {
                const State& state = lattice.states[at];
                i64 i = here.first + lane;
                W flow = at == lattice.end && row.is_end(i, step - i) ? weight_of(shifted(ends[row.end_of(i)], -shift)) / W(sum) : W(0);
                NO_UNROLL for (u32 leaving = state.leaving; leaving; leaving &= leaving - 1) {
                    int own = __popc(~leaving & (leaving - 1));
                    i64 to = i + lattice.moves[own].step[0], ahead = lattice.moves[own].step[0] + lattice.moves[own].step[1];
                    Range targets = one_of(ahead, here, of_next, of_later);
                    if (targets.has(to)) flow += chart[row.place(step + ahead, lattice.move_count, own, to - targets.first)];
                }
                W* share = chart + row.place(step, lattice.move_count, state.first, lane);
                NO_UNROLL for (int k = 0; k < state.count; k++, share += lattice.longest) *share = passed(flow, *share);
            }
            __syncthreads();
            of_later = of_next, of_next = here;
        }
    }
}

// Adds to the gradients of one input, which has [rows, lines, columns] scores. A thread takes one of those, or a block
// does if `is_joint`.
template <class W> INLINE void gather(const Task& task, const Lattice& lattice, const W* chart, int input, i64 lines, i64 columns, bool is_joint) {
    bool is_series = input != MAIN && lattice.formula == DISTANCES, is_substitution = input == SUBSTITUTION;
    int read = is_series || is_substitution ? MAIN : input, lane = is_joint ? threadIdx.x : 0, lanes = is_joint ? blockDim.x : 1;
    const Table& table = lattice.tables[read];
    NO_UNROLL for (i64 at = is_joint ? blockIdx.x : i64(blockIdx.x) * blockDim.x + threadIdx.x; at < task.rows.count * lines * columns; at += i64(gridDim.x) * (blockDim.x / lanes)) {
        i64 index = at, b = take_digit(index, columns), a = take_digit(index, lines);
        Row<W> row(task, lattice, index);
        Weight weight = task.weigh(index);
        // The points that read the score.
        Range is = row.span(table, 0), js = row.span(table, 1);
        i64 own_i = a + table.shift[0], own_j = (is_series ? a : input == MAIN && lattice.is_diagonal ? a + lattice.first_diagonal + b : b) + table.shift[1];
        if (is_series ? input == 1 : table.varies[0] && !is_substitution) is = is.within(own_i, own_i + 1);
        if (is_series ? input == 2 : table.varies[1] && !is_substitution) js = js.within(own_j, own_j + 1);
        is = is.within(js.first - row.most, js.end - row.least);
        if (row.steps == 0 || is.first >= is.end || js.first >= js.end || weight.is_idle()) continue;

        Log<W> sum = 0;
        NO_UNROLL for (i64 i = is.first; i < is.end && !weight.is_poisoned; i++) {
            if (is_substitution && row.symbol(0, i - table.shift[0]) != a) continue;
            Range along = js.within(i + row.least, i + row.most + 1);
            NO_UNROLL for (i64 j = along.first + lane; j < along.end; j += lanes) {
                if (is_substitution && row.symbol(1, j - table.shift[1]) != b) continue;
                const W* flow = chart + row.place(i + j, lattice.move_count, 0, i - row.points(i + j).first);
                W uses = 0;
                NO_UNROLL for (int move = 0; move < lattice.move_count; move++, flow += lattice.longest) {
                    if (int count = lattice.moves[move].uses[read]) uses += count == 1 ? *flow : *flow + *flow;
                }
                if (!is_series) {
                    sum += uses;
                } else if (value_of(uses) != 0) {
                    auto slope = [&](const Numbers* inputs) { return (input == 1 ? 2 : -2) * lattice.scale * row.difference(inputs, i, j, b); };
                    if constexpr (same<W, Dual>) {
                        // `q` has distances of its own, and a given cost of a distance depends on `p`'s series too.
                        f64 own = slope(task.scores), other = task.has_others() ? slope(task.others) : 0;
                        sum += task.has_q() ? Dual(uses.value * other, uses.slope * own) : uses * Dual(own, other);
                    } else {
                        sum += uses * slope(task.scores);
                    }
                }
            }
        }
        if (is_joint) sum = block_sum(sum);
        if (lane == 0) task.add(input, index, a, b, 0, sum, weight);
    }
}

#define MODEL BY_VALUE Task task, BY_VALUE Lattice lattice
#define KERNELS(T, W)                                                                                                          \
    ROOMY_KERNEL sums_##T(MODEL, Centres centres, f64* spare, W* chart) { sums(task, lattice, centres, spare, chart); }        \
    ROOMY_KERNEL gather_##T(MODEL, const W* chart, i64 input, i64 lines, i64 columns, i64 is_joint) { gather(task, lattice, chart, input, lines, columns, is_joint); }
FOR_WEIGHTS(KERNELS)

// The best end. The empty structure of a local lattice wins a tie, and has the index -1. `witnesses` may be null, or
// has a plane for each state.
INLINE Leader search(const Row<f64>& row, f64* spare, u8* witnesses) {
    const f64* ends = row.sweep(spare, [&](i64 step, i64 lane, int state, const f64(&terms)[MOST_MOVES]) {
        Leader leader = leader_of(terms, row.lattice.states[state].count);
        if (witnesses) witnesses[row.place(step, row.lattice.state_count, state, lane)] = leader.index;
        return leader.score;
    });
    Leader leader{row.lattice.is_local ? 0 : never(), -1};
    NO_UNROLL for (i64 end = 0; end < row.end_count(); end++) leader.meet(ends[end], end);
    return leader;
}

// Finds what to take out of the choices along one axis and then the other, and whether to shrink the masks that are left.
ROOMY_KERNEL centre(MODEL, Centres centres, f64* spare) {
    constexpr f64 SHRUNK_BEST = 1ll << 32;
    FOR_BLOCKS(index, task.rows.count) {
        Row<f64> row(task, lattice, index);
        Centred* own = centres.row(task.rows, 0, index);
        f64 offset = 0;
        bool is_shifted = false, is_warping = lattice.family == WARPING;
        NO_UNROLL for (int axis = 0; axis < 2 && row.is_swept(); axis++) {
            FOR_OWN(item, is_warping ? 1 : axis == 0 ? row.n : row.m) {
                Centring all;
                bool is_large = true;
                NO_UNROLL for (int input = 0; input < TABLES; input++) {
                    const Table& table = lattice.tables[input];
                    if (is_warping ? input != MAIN : !table.is_chosen[axis]) continue;
                    Range faced{0, !table.is_matrix() || is_warping ? 1 : axis == 0 ? row.m + table.extra : row.n};
                    if (table.is_matrix() && lattice.is_straight) faced = faced.within(item - lattice.band, item + lattice.band + 1);
                    NO_UNROLL for (i64 at = faced.first; at < faced.end && is_large; at++) {
                        i64 i = axis == 0 ? item : is_warping ? row.n - 1 : at, j = axis == 0 ? at : is_warping ? row.m - 1 : item;
                        bool has_lost = axis == 1 && (is_warping ? i + j == 0 : table.is_chosen[0]);
                        is_large = all.meet(task.scores[input].read<f64>(index, i, j, 0) - (has_lost ? own->shifts(task.rows, 0)[i] : 0));
                    }
                }
                f64 shift = own->shifts(task.rows, axis)[item] = all.shift();
                offset += shift, is_shifted |= shift != 0;
            }
            is_shifted = __syncthreads_or(is_shifted);
        }
        if (is_shifted) offset = block_sum(offset);
        if (threadIdx.x == 0) *own = {offset, f64(is_shifted), 0, 0};
        row.own = own;
        f64 before = 0;
        NO_UNROLL for (int pass = 0; pass < 2 && fabs(offset) >= SHRUNK_BEST; pass++) {
            f64 best = search(row, spare, nullptr).score;
            if (pass == 1) {
                if (threadIdx.x == 0) own->offset = offset + (before - best), own->best = best;
            } else if (isfinite(best) && fabs(best) >= 1ll << (task.scores[0].is_wide ? 50 : 38)) {
                // A power of two keeps equal sums of masks equal.
                constexpr i64 EXPONENT = 0x7ffll << 52;
                if (threadIdx.x == 0) own->scale = __longlong_as_double(__double_as_longlong(SHRUNK_BEST / fabs(best)) & EXPONENT);
                before = best;
            } else {
                break;
            }
        }
    }
}

// `indices` has so many entries for each row, and starts as -1.
ROOMY_KERNEL best(MODEL, Centres centres, f64* spare, u8* witnesses, i64* indices, i64 size) {
    FOR_BLOCKS(index, task.rows.count) {
        Row<f64> row(task, lattice, index, centres);
        Leader leader = row.is_swept() ? search(row, spare, witnesses) : Leader{row.plain_total(), -1};
        task.finish(index, leader.score, row.offset());
        if (threadIdx.x > 0 || leader.index < 0 || !task.scores[0].holds(leader.score)) continue;
        i64 *out = indices + index * size, taken = 0, i = lattice.is_local ? leader.index : row.height - 1, j = min(row.width - 1, i + row.most);
        bool has_pairs = lattice.family != MONOTONIC && lattice.family != TRANSDUCER;
        NO_UNROLL for (i64 at = lattice.end; at >= 0 && i >= 0 && j >= 0;) {
            const State& state = lattice.states[at];
            const Move& move = lattice.moves[state.first + witnesses[row.place(i + j, lattice.state_count, at, i - row.points(i + j).first)]];
            NO_UNROLL for (int input = 0; input < TABLES; input++) {
                const Table& table = lattice.tables[input];
                if (!move.uses[input] || table.is_constant() || !row.span(table, 0).has(i) || !row.span(table, 1).has(j)) continue;
                i64 a = table.varies[0] ? i - table.shift[0] : -1, b = table.varies[1] ? j - table.shift[1] : -1;
                if (has_pairs) out[taken] = b, out[taken + 1] = a, taken += 2;
                else if (input == MAIN) out[b] = a;
            }
            i -= move.step[0], j -= move.step[1], at = move.source;
        }
        NO_UNROLL for (i64 low = 0, high = taken - 1; low < high; low++, high--) {
            i64 entry = out[low];
            out[low] = out[high], out[high] = entry;
        }
    }
}

// Reads a structure, as each model's `decode` does, and calls `visit` with the input and the items of each of its parts.
template <class F> INLINE Fault decode(const Row<f64>& row, const i64* given, F visit) {
    const i64 n = row.n, m = row.m;
    Family family = row.lattice.family;
    if (row.is_faulty) return {UNREAD};
    if (n + m == 0) return {};
    if ((family == WARPING && min(n, m) == 0) || (family == MONOTONIC && m == 0)) return {IMPOSSIBLE};
    Fault fault;
    // The point that the entries so far have got to.
    i64 i = family == WARPING ? -1 : 0, j = i;
    bool is_last = false;
    NO_UNROLL for (i64 at = 0; !is_last; at++) {
        // An entry uses input 1 at so many items from `first` on, input 2 so many times, and perhaps the main score [a, b].
        i64 first = i, ones = 0, twos = 0, a, b;
        bool has_main = true;
        if (family == WARPING) {
            a = given[2 * at], b = given[2 * at + 1];
            bool fits = Range{i, i + 2}.within(0, n).has(a);
            if (!fits || !Range{a == i ? j + 1 : j, j + 2}.within(0, m).has(b)) return {MALFORMED, 2 * at + fits};
            if (!row.is_in_band(a, b)) fault.exclude(2 * at);
            i = a, j = b, is_last = i == n - 1 && j == m - 1;
        } else if (family == LINEAR_GAPS) {
            bool takes_a = i < n && given[2 * at] == i, takes_b = j < m && given[2 * at + 1] == j;
            bool fits = takes_a || (j < m && given[2 * at] == -1);
            if (!fits || !(takes_b || (takes_a && given[2 * at + 1] == -1))) return {MALFORMED, 2 * at + fits};
            a = i, b = j, ones = !takes_b, twos = !takes_a, has_main = takes_a && takes_b;
            i += takes_a, j += takes_b, is_last = i == n && j == m;
            if (!row.is_in_band(i, j)) fault.exclude(2 * at);
        } else if (family == AFFINE_GAPS) {
            has_main = at < min(n, m) && (given[2 * at] >= 0 || given[2 * at + 1] >= 0);
            a = has_main ? given[2 * at] : n, b = has_main ? given[2 * at + 1] : m;
            bool fits = Range{i, n}.has(a);
            if (has_main && !(fits && Range{j, m}.has(b))) return {MALFORMED, 2 * at + fits};
            if (has_main && !row.is_in_band(a, b)) fault.exclude(2 * at);
            if (!row.lattice.is_local || (has_main && at > 0)) ones = (a > i) + (b > j), twos = a - i + b - j - ones;
            i = a + 1, j = b + 1, is_last = !has_main;
        } else {
            has_main = at < m, a = has_main ? given[at] : n, b = at;
            if (has_main && u64(a) >= u64(n)) return {MALFORMED, at};
            is_last = family == MONOTONIC ? at == m - 1 : !has_main;
            if (a < i || (family == MONOTONIC && (a > i + (at > 0) || (is_last && a != n - 1)))) fault.exclude(at);
            ones = family == TRANSDUCER ? max(a - i, 0ll) : 0, i = a;
        }
        NO_UNROLL for (i64 part = 0; part < ones + twos + has_main && row.steps > 0; part++) visit(part < ones ? 1 : part < ones + twos ? 2 : MAIN, part < ones ? first + part : a, b);
    }
    return fault;
}

ROOMY_KERNEL scores(MODEL, Centres centres, BY_VALUE Structures structures, BY_VALUE Judgement judgement) {
    FOR_THREADS(thread, task.rows.count * structures.count) {
        i64 index = thread, k = take_digit(index, structures.count);
        Row<f64> row(task, lattice, index, centres);
        f64 score = 0, whole = 0;
        Fault fault = decode(row, structures.indices + thread * structures.size, [&](int input, i64 i, i64 j) {
            f64 given = row.given(task.scores, false, input, i, j);
            whole += given, score += row.centred(given, row.own, input, i, j);
        });
        // A structure that uses more masks than the best one does pays for those in full.
        if (row.own && row.own->scale != 0 && score < row.own->best - LEAST_SHRUNK / 2) score = fmin(score, whole - row.offset());
        judgement.give(task, structures, index, k, structures.size, fault, score);
        if (k == 0) task.offsets[index] = row.offset();
    }
}

// A block takes a row. Its threads share the features of series, and the first adds all else.
ROOMY_KERNEL uses(MODEL, BY_VALUE Structures structures) {
    FOR_BLOCKS(index, task.rows.count) NO_UNROLL for (i64 k = 0; k < structures.count; k++) {
        Row<f64> row(task, lattice, index);
        f64 weight = structures.weight(task, index, k);
        if (weight == 0 || (threadIdx.x > 0 && threadIdx.x >= lattice.features)) continue;
        // A constant may be used too often for a sum in f32.
        i64 opened = 0, extended = 0;
        decode(row, structures.indices + (index * structures.count + k) * structures.size, [&](int input, i64 i, i64 j) {
            if (lattice.tables[input].is_constant()) return void((opened += input == 1, extended += input == 2));
            FOR_OWN(feature, lattice.features) {
                f64 slope = 2 * lattice.scale * weight * row.difference(task.scores, i, j, feature);
                task.gradients[1].add(index, i, feature, 0, slope), task.gradients[2].add(index, j, feature, 0, -slope);
            }
            if (threadIdx.x > 0) return;
            if (input == MAIN && lattice.formula == SUBSTITUTED) task.gradients[SUBSTITUTION].add(index, row.symbol(0, i), row.symbol(1, j), 0, weight);
            if (input != MAIN || u64(j = row.column(i, j)) < u64(lattice.shown)) task.gradients[input].add(index, i, j, 0, weight);
        });
        if (opened > 0) task.gradients[1].add(index, 0, 0, 0, opened * weight);
        if (extended > 0) task.gradients[2].add(index, 0, 0, 0, extended * weight);
    }
}
