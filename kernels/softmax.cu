// PTX: crates/dioid-tensor/ptx
// Log-sum-exp, softmax and log-softmax along the middle axis of [outer, len, inner], and their gradients. With
// `top` a line's maximum, `sum = Σ exp(x - top)` and `w = exp(x - top) / sum`:
//
//     LOG_SUM       top + ln sum            dx = w g
//     WEIGHTS       w                       dx = w (g - Σ g w)
//     LOG_WEIGHTS   x - top - ln sum        dx = g - w Σ g
//
// A line whose maximum is infinite has no weights, and passes no gradient. One launch makes all the passes over
// a line, unless it is cut into parts: then `reduce.cu` finds `top` and `sum`, and `normalise` does the rest.
#include "lines.cuh"
#include "map.cuh"

enum Form { LOG_SUM, WEIGHTS, LOG_WEIGHTS };

// With `overflows_to_nan`, a line with +inf counts as one with NaN.
struct Options {
    int form, overflows_to_nan;
};

template <class W> struct Summary {
    W top, scale, log_sum;

    // A sum is at least 1 where the maximum is finite, and 0 elsewhere.
    INLINE Summary(Options options, W largest, W sum) : top(largest), scale(1 / fmax(sum, W(1))), log_sum(log(fmax(sum, W(1)))) {
        if (options.overflows_to_nan && top == infinity<W>()) top = not_a_number<W>();
    }

    INLINE W weight(W x) const { return is_nan(top) ? top : exp_or_zero(x - top) * scale; }
    INLINE W log_weight(W x) const { return isinf(top) ? -infinity<W>() : (x - top) - log_sum; }
};

// A thread's quads of a line. The first 64 bytes stay in shared memory, so a line of 4096 f32 is read once.
template <class T> struct Kept {
    using W = Wide<T>;
    enum { ROUNDS = 64 / sizeof(Quad<W>) };
    using Room = Quad<W>[ROUNDS][256];

    const Share& own;
    const T* all;
    W padding;
    Room& room;

    INLINE void fetch(i64 i, int round, W (&to)[QUAD]) const {
        own.load(all, i, padding, to);
        if (round < ROUNDS) room[round][threadIdx.x] = {to[0], to[1], to[2], to[3]};
    }

    INLINE void recall(i64 i, int round, W (&to)[QUAD]) const {
        if (round < ROUNDS) load_quad(room[round][threadIdx.x].values, to);
        else own.load(all, i, padding, to);
    }
};

// The first two passes over a line that is padded with -inf.
template <class T> INLINE Summary<Wide<T>> summarise(Options options, const Kept<T>& line) {
    using W = Wide<T>;
    auto larger = [](W a, W b) { return b > a || is_nan(b) ? b : a; };
    W top = -infinity<W>(), sum = 0, xs[QUAD];
    line.own.for_quads([&](i64 i, int round) {
        line.fetch(i, round, xs);
        EACH_OF_QUAD top = larger(top, xs[q]);
    });
    top = line.own.merged(top, larger);
    line.own.for_quads([&](i64 i, int round) {
        line.recall(i, round, xs);
        EACH_OF_QUAD sum += exp_or_zero(xs[q] - top);
    });
    return {options, top, line.own.total(sum)};
}

template <class T> INLINE void softmax(const Lines& lines, Options options, const T* x, T* out) {
    using W = Wide<T>;
    __shared__ typename Kept<T>::Room room;
    FOR_BLOCKS(block, lines.blocks) {
        Share own(lines, block);
        Kept<T> line{own, x, -infinity<W>(), room};
        Summary<W> summary = summarise(options, line);
        if (options.form == LOG_SUM) {
            if (own.leads()) out[own.result()] = T(summary.top + summary.log_sum);
            continue;
        }
        own.for_quads([&](i64 i, int round) {
            W xs[QUAD];
            line.recall(i, round, xs);
            if (options.form == WEIGHTS) EACH_OF_QUAD xs[q] = summary.weight(xs[q]);
            else EACH_OF_QUAD xs[q] = summary.log_weight(xs[q]);
            own.store(out, i, xs);
        });
    }
}

// The gradient of WEIGHTS, from the weights.
template <class T> INLINE void weights_gradient(const Lines& lines, const T* w, const T* g, T* out) {
    using W = Wide<T>;
    __shared__ typename Kept<T>::Room rooms[2];
    FOR_BLOCKS(block, lines.blocks) {
        Share own(lines, block);
        Kept<T> weights{own, w, 0, rooms[0]}, cotangents{own, g, 0, rooms[1]};
        W mass = 0, mean = 0, ws[QUAD], gs[QUAD];
        own.for_quads([&](i64 i, int round) {
            weights.fetch(i, round, ws), cotangents.fetch(i, round, gs);
            EACH_OF_QUAD mass += ws[q], mean += gs[q] * ws[q];
        });
        mass = own.total(mass), mean = own.total(mean);
        own.for_quads([&](i64 i, int round) {
            weights.recall(i, round, ws), cotangents.recall(i, round, gs);
            EACH_OF_QUAD gs[q] = mass != 0 ? ws[q] * (gs[q] - mean) : 0;
            own.store(out, i, gs);
        });
    }
}

// The gradients of the other forms, from their input.
template <class T> INLINE void logs_gradient(const Lines& lines, Options options, const T* x, const T* g, T* out) {
    using W = Wide<T>;
    __shared__ typename Kept<T>::Room rooms[2];
    FOR_BLOCKS(block, lines.blocks) {
        Share own(lines, block);
        Kept<T> line{own, x, -infinity<W>(), rooms[0]}, cotangents{own, g, 0, rooms[1]};
        Summary<W> summary = summarise(options, line);
        W factor = 0, xs[QUAD], gs[QUAD] = {};
        if (options.form == LOG_WEIGHTS) {
            own.for_quads([&](i64 i, int round) {
                cotangents.fetch(i, round, gs);
                EACH_OF_QUAD factor -= gs[q];
            });
            factor = own.total(factor);
        } else if (own.is_live) {
            factor = g[own.result()];
        }
        own.for_quads([&](i64 i, int round) {
            line.recall(i, round, xs);
            if (options.form == LOG_WEIGHTS) cotangents.recall(i, round, gs);
            EACH_OF_QUAD xs[q] = isinf(summary.top) ? 0 : gs[q] + summary.weight(xs[q]) * factor;
            own.store(out, i, xs);
        });
    }
}

// The last pass alone, from the values and their lines' maxima and sums.
template <class T> INLINE void normalise(const Walk& walk, Options options) {
    using W = Wide<T>;
    for_places<4, 1>(walk, [&](const auto& places) {
        W x[1], top[1], sum[1];
        places.template load<T>(1, x);
        places.template load<W>(2, top);
        places.template load<W>(3, sum);
        Summary<W> summary(options, *top, *sum);
        *x = options.form == LOG_SUM ? summary.top + summary.log_sum : options.form == WEIGHTS ? summary.weight(*x) : summary.log_weight(*x);
        places.template store<T>(x);
    });
}

#define KERNELS(T)                                                                                                            \
    KERNEL softmax_##T(BY_VALUE Lines lines, Options options, const T* x, T* out) { softmax(lines, options, x, out); }        \
    KERNEL weights_gradient_##T(BY_VALUE Lines lines, Options, const T* w, const T* g, T* out) { weights_gradient(lines, w, g, out); } \
    KERNEL logs_gradient_##T(BY_VALUE Lines lines, Options options, const T* x, const T* g, T* out) {                         \
        logs_gradient(lines, options, x, g, out);                                                                             \
    }                                                                                                                         \
    KERNEL normalise_##T(BY_VALUE Walk walk, Options options) { normalise<T>(walk, options); }
FOR_FLOATS(KERNELS)
