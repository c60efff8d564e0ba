// PTX: crates/dioid-semiring/ptx
// Entropy, cross-entropy and KL, term by term. An operand's planes are x, then u if there is one, then h.
// With x and u less their largest terms, a term's cost is `h + own_weight * x - u`, and H is its mean under p
// plus a constant. Late in a long scan the costs are huge and nearly equal, so a first estimate of the mean serves as
// a baseline: it is subtracted from h before anything else is added, and a second sweep finds the excess over it.
#include "tile.cuh"

// What the gradient needs of each result. The scales are cotangents over sums of weights.
enum Summary { X_TOP, X_SCALE, H_SCALE, BASELINE, U_TOP, U_SCALE };

template <class T, bool HAS_U> struct Term {
    static constexpr int PLANES = HAS_U ? 3 : 2;
    T x, u, h;

    // -inf + inf counts as -inf.
    INLINE Term(const T* a, const T* b)
        : x(fmax(a[0] + b[0], -infinity<T>())), u(HAS_U ? fmax(a[1] + b[1], -infinity<T>()) : 0), h(a[PLANES - 1] + b[PLANES - 1]) {}

    INLINE T cost(T own_weight, T x_top, T u_top, T baseline) const { return (h - baseline) + (own_weight * (x - x_top) - (u - u_top)); }
};

// Writes the product, or if there is a cotangent the results' summaries.
template <bool HAS_U, class T>
INLINE void summarise(const Sizes& sizes, T own_weight, Matrices<T> a, Matrices<T> b, Matrices<T> g, Matrices<T> out) {
    using Term = Term<T, HAS_U>;
    constexpr int PLANES = Term::PLANES;
    __shared__ Medium::Nans nans;
    Medium::for_all(sizes, [&](const Medium& tile) {
        T lowest = -infinity<T>(), x_tops[2][2], u_tops[2][2], x_sums[2][2] = {}, u_sums[2][2] = {}, costs[2][2] = {};
        EACH_RESULT(tile) x_tops[r][c] = lowest, u_tops[r][c] = HAS_U ? lowest : 0;
        nans.clear();
        tile.sweep<PLANES - 1, PLANES - 1>(a, b, lowest, &nans, [&](int r, int c, i64, T* left, T* right) {
            x_tops[r][c] = fmax(x_tops[r][c], left[0] + right[0]);
            if constexpr (HAS_U) u_tops[r][c] = fmax(u_tops[r][c], left[1] + right[1]);
        });
        u32 unbounded = 0;
        tile.sweep<PLANES, PLANES>(a, b, lowest, nullptr, [&](int r, int c, i64, T* left, T* right) {
            Term term(left, right);
            T weight = exp_or_zero(term.x - x_tops[r][c]);
            x_sums[r][c] += weight;
            if (HAS_U) u_sums[r][c] += exp_or_zero(term.u - u_tops[r][c]);
            if (term.x == lowest) return;
            bool infinite = term.h == -lowest || term.u == lowest;
            unbounded |= infinite << (2 * r + c);
            if ((weight > 0 && !infinite) || is_nan(term.h)) costs[r][c] += weight * term.cost(own_weight, x_tops[r][c], u_tops[r][c], 0);
        });
        T excesses[2][2] = {};
        EACH_RESULT(tile) costs[r][c] /= fmax(x_sums[r][c], T(1));
        tile.sweep<PLANES, PLANES>(a, b, lowest, nullptr, [&](int r, int c, i64, T* left, T* right) {
            Term term(left, right);
            T weight = exp_or_zero(term.x - x_tops[r][c]);
            if (weight > 0) excesses[r][c] += weight * term.cost(own_weight, x_tops[r][c], u_tops[r][c], costs[r][c]);
        });
        EACH_RESULT(tile) if (tile.has(r, c)) {
            u32 poison = nans.of(tile, r, c);
            T x_top = poison & 1 ? not_a_number<T>() : x_tops[r][c], u_top = poison & 2 ? not_a_number<T>() : u_tops[r][c];
            T x_sum = fmax(x_sums[r][c], T(1)), u_sum = fmax(u_sums[r][c], T(1)), mean = costs[r][c];
            T excess = isfinite(excesses[r][c]) ? excesses[r][c] / x_sum : 0;
            if (poison || x_top == -lowest) mean = not_a_number<T>();
            if ((unbounded >> (2 * r + c) & 1) && !is_nan(mean)) mean = -lowest;
            if (!g.data) {
                T x_log = log(x_sum), u_log = HAS_U ? log(u_sum) : 0;
                tile.at(out, r, c, 0) = x_top + x_log;
                if (HAS_U) tile.at(out, r, c, 1) = u_top + u_log;
                tile.at(out, r, c, PLANES - 1) = x_top == lowest ? mean : mean + (excess + (u_log - own_weight * x_log));
                continue;
            }
            T of_h = isfinite(x_top) && isfinite(mean) ? tile.at(g, r, c, PLANES - 1) : 0;
            tile.at(out, r, c, X_TOP) = x_top;
            tile.at(out, r, c, X_SCALE) = (tile.at(g, r, c, 0) - of_h * excess) / x_sum;
            tile.at(out, r, c, H_SCALE) = of_h / x_sum;
            tile.at(out, r, c, BASELINE) = mean;
            if (HAS_U) tile.at(out, r, c, U_TOP) = u_top, tile.at(out, r, c, U_SCALE) = (tile.at(g, r, c, 1) + of_h) / u_sum;
        }
    });
}

// The left operand's gradient, or the right one's with everything transposed. Here the terms are the results'
// columns. A result whose largest term is infinite has no weight above 0, and so passes nothing.
template <bool HAS_U, class T>
INLINE void gradient(const Sizes& sizes, T own_weight, Matrices<T> summaries, Matrices<T> other, Matrices<T> own, Matrices<T> out) {
    using Term = Term<T, HAS_U>;
    constexpr int PLANES = Term::PLANES;
    Medium::for_all(sizes, [&](const Medium& tile) {
        T factor[2][2][PLANES] = {}, sums[2][2][PLANES] = {};
        EACH_RESULT(tile) if (tile.has(r, c)) UNROLL for (int p = 0; p < PLANES; p++) factor[r][c][p] = tile.at(own, r, c, p);
        tile.sweep<2 * PLANES, PLANES>(summaries, other, T(0), nullptr, [&](int r, int c, i64, T* result, T* theirs) {
            Term term(factor[r][c], theirs);
            T p = exp_or_zero(term.x - result[X_TOP]), u_top = 0, to_h = p > 0 ? p * result[H_SCALE] : 0;
            if constexpr (HAS_U) {
                T q = exp_or_zero(term.u - (u_top = result[U_TOP]));
                sums[r][c][1] += (q > 0 ? q * result[U_SCALE] : 0) - to_h;
            }
            if (p > 0) sums[r][c][0] += p * result[X_SCALE];
            if (to_h != 0) sums[r][c][0] += to_h * term.cost(own_weight, result[X_TOP], u_top, result[BASELINE]);
            sums[r][c][PLANES - 1] += to_h;
        });
        EACH_RESULT(tile) if (tile.has(r, c)) UNROLL for (int p = 0; p < PLANES; p++) tile.at(out, r, c, p) = sums[r][c][p];
    });
}

#define OF_KIND(kind, has_u, T)                                                                                      \
    ROOMY_KERNEL summarise_##kind##_##T(BY_VALUE Sizes sizes, f64 own_weight, Matrices<T> a, Matrices<T> b,          \
                                        Matrices<T> g, Matrices<T> out) {                                            \
        summarise<has_u>(sizes, T(own_weight), a, b, g, out);                                                        \
    }                                                                                                                \
    KERNEL gradient_##kind##_##T(BY_VALUE Sizes sizes, f64 own_weight, Matrices<T> summaries, Matrices<T> other,     \
                                 Matrices<T> own, Matrices<T> out) {                                                 \
        gradient<has_u>(sizes, T(own_weight), summaries, other, own, out);                                           \
    }
#define KERNELS(T) OF_KIND(2, false, T) OF_KIND(3, true, T)
FOR_WIDE_FLOATS(KERNELS)
