// PTX: crates/dioid-optim/ptx
// The optimisers' steps and clipping, on contiguous leaves. `dioid-optim/src/adamw.rs` and `sgd.rs` have the formulas,
// which are rounded here as they are there. A thread takes a quad at a time.
#include "lines.cuh"

// A product that is not fused into a sum.
INLINE f32 times(f32 a, f32 b) { return __fmul_rn(a, b); }
INLINE f64 times(f64 a, f64 b) { return __dmul_rn(a, b); }

// As `Dither::round` of `dioid-optim/src/update/rounding.rs`: one of the two 16-bit neighbours, which `phase` chooses.
template <class T> INLINE Wide<T> dithered(Wide<T> x, u32 phase) {
    if constexpr (sizeof(T) == 2) {
        constexpr int DROPPED = same<T, f16> ? 13 : 16;
        constexpr f32 LEAST_NORMAL = same<T, f16> ? 0x1p-14f : 0x1p-126f, GREATEST = same<T, f16> ? 65504 : 0x1.fep127f;
        f32 lift = fabs(x) < LEAST_NORMAL ? LEAST_NORMAL : 0;
        u32 bits = __float_as_uint(fabs(x) + lift) + (phase >> (32 - DROPPED));
        if (fabs(x) < GREATEST) x = copysign(__uint_as_float(bits >> DROPPED << DROPPED) - lift, x);
    }
    return x;
}

// A parameter, its gradient and up to two moments, which are otherwise null; and their next values.
template <class T> struct Update {
    i64 len;
    const T *parameter, *gradient;
    const Wide<T>* moments[2];
    T* next;
    Wide<T>* next_moments[2];
    // The first element's phase, and what each further one adds.
    u32 phase, per_index;
};

// `step(p, g, first moment, second moment)` changes all but `g`.
template <int MOMENTS, class T, class F> INLINE void update(const Update<T>& u, F step) {
    using W = Wide<T>;
    FOR_THREADS(quad, div_ceil(u.len, QUAD)) {
        i64 at = quad * QUAD, left = u.len - at;
        W p[QUAD], g[QUAD], moments[2][QUAD] = {};
        load_some(u.parameter + at, 1, left, W(0), p);
        load_some(u.gradient + at, 1, left, W(0), g);
        UNROLL for (int i = 0; i < MOMENTS; i++) if (u.moments[i]) load_some(u.moments[i] + at, 1, left, W(0), moments[i]);
        EACH_OF_QUAD {
            step(p[q], g[q], moments[0][q], moments[1][q]);
            p[q] = dithered<T>(p[q], u.phase + u32(at + q) * u.per_index);
        }
        store_some(u.next + at, 1, left, p);
        UNROLL for (int i = 0; i < MOMENTS; i++) if (u.moments[i]) store_some(u.next_moments[i] + at, 1, left, moments[i]);
    }
}

struct AdamW {
    f64 betas[2], epsilon, shrink, size, root_scale;
};

template <class T> INLINE void adamw(const Update<T>& u, const AdamW& a) {
    using W = Wide<T>;
    W kept[2] = {W(a.betas[0]), W(a.betas[1])}, taken[2] = {W(1 - a.betas[0]), W(1 - a.betas[1])};
    // An epsilon that rounds to 0 would turn a zero gradient into 0 / 0.
    W epsilon = fmax(W(a.epsilon), W(same<W, f32> ? 0x1p-126 : 0x1p-1022));
    update<2>(u, [&](W& p, W g, W& m, W& v) {
        m = fma(m, kept[0], times(g, taken[0]));
        v = fma(v, kept[1], times(times(g, taken[1]), g));
        p = fma(m / fma(sqrt(v), W(a.root_scale), epsilon), W(-a.size), times(p, W(a.shrink)));
    });
}

struct Sgd {
    f64 learning_rate, momentum, nesterov, weight_decay;
};

template <class T> INLINE void sgd(const Update<T>& u, const Sgd& s) {
    using W = Wide<T>;
    update<1>(u, [&](W& p, W g, W& velocity, W&) {
        if (s.weight_decay != 0) g = fma(p, W(s.weight_decay), g);
        if (u.moments[0]) {
            velocity = fma(velocity, W(s.momentum), g);
            g = s.nesterov != 0 ? fma(velocity, W(s.momentum), g) : velocity;
        }
        p = fma(g, W(-s.learning_rate), p);
    });
}

// The Euclidean norm of each part of one line. Squares are summed in f64. Those of f64 are also summed scaled down and
// scaled up, for when the plain sum overflows or underflows.
template <class T> INLINE void norms(const Lines& lines, const T* x, f64* out) {
    constexpr f64 UP = 0x1p600, DOWN = 0x1p-600;
    FOR_BLOCKS(block, lines.blocks) {
        Share own(lines, block);
        f64 plain = 0, down = 0, up = 0;
        own.for_quads([&](i64 i, int) {
            Wide<T> xs[QUAD];
            own.load(x, i, Wide<T>(0), xs);
            EACH_OF_QUAD {
                f64 value = xs[q];
                plain += value * value;
                if (same<T, f64>) down += (value * DOWN) * (value * DOWN), up += (value * UP) * (value * UP);
            }
        });
        plain = own.total(plain);
        f64 scale = 1;
        if (same<T, f64>) {
            down = own.total(down), up = own.total(up);
            if (isinf(plain)) plain = down, scale = UP;
            else if (plain < 0x1p-900) plain = up, scale = DOWN;
        }
        if (own.leads()) out[own.result()] = sqrt(plain) * scale;
    }
}

// x · min(1, max_norm / (norm + epsilon)). The factor is rounded to f32 only if that has the digits for it.
template <class T> INLINE void clip(i64 len, const T* x, const f64* norm, f64 max_norm, f64 epsilon, T* out) {
    using W = Wide<T>;
    f64 factor = *norm + epsilon <= max_norm ? 1 : max_norm / (*norm + epsilon);
    FOR_THREADS(quad, div_ceil(len, QUAD)) {
        i64 at = quad * QUAD;
        W xs[QUAD];
        load_some(x + at, 1, len - at, W(0), xs);
        if (same<T, f64> || factor >= 0x1p-126) EACH_OF_QUAD xs[q] *= W(factor);
        else EACH_OF_QUAD xs[q] = sizeof(T) == 2 ? round_to_odd(xs[q] * factor) : W(xs[q] * factor);
        store_some(out + at, 1, len - at, xs);
    }
}

#define KERNELS(T)                                                                             \
    KERNEL AdamW_##T(BY_VALUE Update<T> u, BY_VALUE AdamW a) { adamw(u, a); }                  \
    KERNEL Sgd_##T(BY_VALUE Update<T> u, BY_VALUE Sgd s) { sgd(u, s); }                        \
    KERNEL norms_##T(BY_VALUE Lines lines, const T* x, f64* out) { norms(lines, x, out); }     \
    KERNEL clip_##T(i64 len, const T* x, const f64* norm, f64 max_norm, f64 epsilon, T* out) { \
        clip(len, x, norm, max_norm, epsilon, out);                                            \
    }
FOR_FLOATS(KERNELS)
