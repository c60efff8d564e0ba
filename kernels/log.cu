// PTX: crates/dioid-semiring/ptx
// The log product around cuBLAS: shifted exponentials before it, and after it the logarithm, with exact
// recomputation of the tiles that underflowed. `dioid-cpu/src/logspace.rs` has the numerical argument.
#include "tile.cuh"

template <class T> struct Range {
    static constexpr int MAX_EXPONENT = same<T, f32> ? 127 : 1023, FRACTION_BITS = same<T, f32> ? 23 : 52;
    // Factors are scaled by 2 to the headroom. Before that, the least is 2 to minus the depth.
    static constexpr int HEADROOM = (MAX_EXPONENT - 29) / 2, DEPTH = HEADROOM + (MAX_EXPONENT - 3) / 2;

    static INLINE T power(int exponent) { return __longlong_as_double(i64(1023 + exponent) << 52); }
};

// The exponentials of [items, m, k], less each row's maximum. `floored` ones are 0 only for -inf.
template <class T> INLINE void exponentials(const Sizes& sizes, Matrices<T> x, const T* tops, int floored, Matrices<T> out) {
    using R = Range<T>;
    FOR_THREADS(thread, sizes.items * sizes.m * sizes.k) {
        i64 item = thread, row, term;
        if (out.col == 1) term = take_digit(item, sizes.k), row = take_digit(item, sizes.m);
        else row = take_digit(item, sizes.m), term = take_digit(item, sizes.k);
        T score = x(0, item, row, term), weight = exp_or_zero(score - tops[item * sizes.m + row]);
        if (floored) weight = score > -infinity<T>() ? fmax(weight, R::power(-R::DEPTH)) * R::power(R::HEADROOM) : 0;
        out(0, item, row, term) = weight;
    }
}

// Each result's largest term, and the sum of its terms' weights.
template <class T> struct Exact {
    T top[2][2], sum[2][2] = {};

    INLINE Exact(const Medium& tile, Matrices<T> a, Matrices<T> b, const bool (&wanted)[2][2]) {
        T lowest = -infinity<T>();
        EACH_RESULT(tile) top[r][c] = lowest;
        tile.sweep<1, 1, 4>(a, b, lowest, nullptr, [&](int r, int c, i64, T* left, T* right) { top[r][c] = fmax(top[r][c], *left + *right); });
        tile.sweep<1, 1>(a, b, lowest, nullptr, [&](int r, int c, i64, T* left, T* right) {
            if (wanted[r][c]) sum[r][c] += exp_or_zero(*left + *right - top[r][c]);
        });
    }
};

// Turns the scaled sums into `y`, and leaves in their place what the gradient needs: the unscaled sum, or 0
// for a result that passes no gradient, or -1 for a finite one that was recomputed.
template <class T>
INLINE void logarithm(const Sizes& sizes, Matrices<T> a, Matrices<T> b, const T* row_tops, const T* col_tops, Matrices<T> sums, Matrices<T> y) {
    using R = Range<T>;
    T threshold = R::power(2 * R::HEADROOM - R::DEPTH + R::FRACTION_BITS + 1) * sizes.k;
    Medium::for_all(sizes, [&](const Medium& tile) {
        bool needs_exact[2][2] = {}, any = false;
        EACH_RESULT(tile) if (tile.has(r, c)) {
            T of_row = row_tops[tile.item * sizes.m + tile.row(r)], of_col = col_tops[tile.item * sizes.n + tile.col(c)];
            // The maxima may cancel, so they meet before the logarithm joins them.
            T top = of_row + of_col, scaled = tile.at(sums, r, c), sum = scaled * R::power(-2 * R::HEADROOM);
            bool trusted = scaled >= threshold && isfinite(scaled) && isfinite(top), poisoned = is_nan(of_row) || is_nan(of_col);
            tile.at(y, r, c) = trusted ? top + log(sum) : poisoned ? top : -infinity<T>();
            tile.at(sums, r, c) = trusted ? sum : 0;
            any |= needs_exact[r][c] = !trusted && !poisoned && scaled != 0;
        }
        if (!__syncthreads_or(any)) return;
        Exact<T> exact(tile, a, b, needs_exact);
        EACH_RESULT(tile) if (needs_exact[r][c]) {
            T top = exact.top[r][c];
            tile.at(y, r, c) = isfinite(top) ? top + log(exact.sum[r][c]) : top;
            tile.at(sums, r, c) = isfinite(top) ? -1 : 0;
        }
    });
}

// Three planes: `g / sums` where that is safe, and for the other results their largest term and `g` over
// their exact sum. `marks`, which start at 0, note the rows and then the columns that hold such a result.
template <class T>
INLINE void weights(const Sizes& sizes, Matrices<T> a, Matrices<T> b, Matrices<T> g, Matrices<T> sums, Matrices<T> out, u32* marks) {
    using R = Range<T>;
    Medium::for_all(sizes, [&](const Medium& tile) {
        bool needs_exact[2][2] = {}, any = false;
        EACH_RESULT(tile) if (tile.has(r, c)) {
            T own = tile.at(g, r, c), sum = tile.at(sums, r, c), quotient = own / sum;
            // Below this, 2^32 of them still sum to a finite number.
            bool safe = sum > 0 && fabs(quotient) < R::power(R::MAX_EXPONENT - 32);
            tile.at(out, r, c, 0) = safe ? quotient : 0;
            tile.at(out, r, c, 1) = tile.at(out, r, c, 2) = 0;
            any |= needs_exact[r][c] = !safe && sum != 0 && own != 0;
        }
        if (!__syncthreads_or(any)) return;
        Exact<T> exact(tile, a, b, needs_exact);
        EACH_RESULT(tile) if (needs_exact[r][c]) {
            tile.at(out, r, c, 1) = exact.top[r][c];
            tile.at(out, r, c, 2) = tile.at(g, r, c) / exact.sum[r][c];
            atomicOr(marks + tile.item * sizes.m + tile.row(r), 1);
            atomicOr(marks + sizes.items * sizes.m + tile.item * sizes.n + tile.col(c), 1);
        }
    });
}

// Finishes the left operand's gradient, or the right one's with everything transposed: `out` holds the
// product of the safe weights and the other operand's exponentials. Here the terms are the results' columns.
template <class T>
INLINE void gradient(const Sizes& sizes, Matrices<T> exact, Matrices<T> other, Matrices<T> own, const T* tops, const u32* marks, Matrices<T> out) {
    Medium::for_all(sizes, [&](const Medium& tile) {
        T score[2][2] = {}, sum[2][2] = {};
        bool any = false;
        EACH_RESULT(tile) if (tile.has(r, c)) {
            i64 line = tile.item * sizes.m + tile.row(r);
            score[r][c] = tile.at(own, r, c);
            sum[r][c] = tile.at(out, r, c) * exp_or_zero(score[r][c] - tops[line]);
            any |= marks[line];
        }
        if (__syncthreads_or(any)) tile.sweep<2, 1>(exact, other, T(0), nullptr, [&](int r, int c, i64, T* result, T* factor) {
            if (result[1] == 0) return;
            T weight = exp_or_zero(score[r][c] + *factor - result[0]);
            if (weight > 0) sum[r][c] += weight * result[1];
        });
        EACH_RESULT(tile) if (tile.has(r, c)) tile.at(out, r, c) = sum[r][c];
    });
}

#define KERNELS(T)                                                                                                  \
    KERNEL exponentials_##T(BY_VALUE Sizes sizes, Matrices<T> x, const T* tops, int floored, Matrices<T> out) {     \
        exponentials(sizes, x, tops, floored, out);                                                                 \
    }                                                                                                               \
    KERNEL logarithm_##T(BY_VALUE Sizes sizes, Matrices<T> a, Matrices<T> b, const T* rows, const T* cols,          \
                         Matrices<T> sums, Matrices<T> y) {                                                         \
        logarithm(sizes, a, b, rows, cols, sums, y);                                                                \
    }                                                                                                               \
    KERNEL weights_##T(BY_VALUE Sizes sizes, Matrices<T> a, Matrices<T> b, Matrices<T> g, Matrices<T> sums,         \
                       Matrices<T> out, u32* marks) {                                                               \
        weights(sizes, a, b, g, sums, out, marks);                                                                  \
    }                                                                                                               \
    KERNEL gradient_##T(BY_VALUE Sizes sizes, Matrices<T> exact, Matrices<T> other, Matrices<T> own, const T* tops, \
                        const u32* marks, Matrices<T> out) {                                                        \
        gradient(sizes, exact, other, own, tops, marks, out);                                                       \
    }
FOR_WIDE_FLOATS(KERNELS)
