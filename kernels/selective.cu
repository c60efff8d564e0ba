// PTX: crates/dioid-semiring/ptx
// Products whose sum picks a term, and the boolean one.
#include "tile.cuh"

// A NaN term never wins, so the zero absorbs an opposite infinity. Operands' own NaN are noted apart.
template <class T, bool LARGEST> struct Order {
    static INLINE bool beats(T term, T best) { return LARGEST ? term > best : term < best; }
    static INLINE T plus(T term, T best) { return LARGEST ? max(term, best) : min(term, best); }
};

template <class T, bool LARGEST> struct Tropical : Order<T, LARGEST> {
    static constexpr bool INTEGER = same<Wide<T>, i64>;

    static INLINE T limit(bool greatest) {
        if constexpr (INTEGER) return T(~0ull >> (65 - 8 * sizeof(T))) ^ (greatest ? 0 : -1);
        else return greatest ? infinity<T>() : -infinity<T>();
    }

    static INLINE T zero() { return limit(!LARGEST); }

    static INLINE T times(T a, T b) {
        if constexpr (INTEGER) {
            T sum = u64(a) + u64(b);
            return a == zero() || b == zero() ? zero() : ((a ^ sum) & (b ^ sum)) < 0 ? limit(a >= 0) : sum;
        } else {
            return a + b;
        }
    }
};

template <class T> using max_plus = Tropical<T, true>;
template <class T> using min_plus = Tropical<T, false>;

template <class T> struct max_times : Order<T, true> {
    static INLINE T zero() { return 0; }
    static INLINE T times(T a, T b) { return a * b; }
};

template <class T> struct max_min : Order<T, true> {
    static INLINE T zero() { return -infinity<T>(); }
    static INLINE T times(T a, T b) { return min(a, b); }
};

// `winners` are the witnesses of the results that pass a gradient.
template <class Tiles, bool WITNESSED, class Algebra, class T>
INLINE void product(const Sizes& sizes, Matrices<T> a, Matrices<T> b, T* y, i64* argmax, i32* winners) {
    __shared__ typename Tiles::Nans nans;
    Tiles::for_all(sizes, [&](const Tiles& tile) {
        T best[Tiles::EACH][Tiles::EACH];
        i32 witness[Tiles::EACH][Tiles::EACH];
        EACH_RESULT(tile) best[r][c] = Algebra::zero(), witness[r][c] = -1;
        nans.clear();
        constexpr int UNROLLED = same<T, f32> ? 4 : 1;
        tile.template sweep<1, 1, UNROLLED>(a, b, Algebra::zero(), &nans, [&](int r, int c, i64 p, T* left, T* right) {
            T term = Algebra::times(*left, *right);
            if (WITNESSED && Algebra::beats(term, best[r][c])) witness[r][c] = p;
            best[r][c] = Algebra::plus(term, best[r][c]);
        });
        EACH_RESULT(tile) if (tile.has(r, c)) {
            i64 at = (tile.item * sizes.m + tile.row(r)) * sizes.n + tile.col(c);
            if constexpr (!same<Wide<T>, i64>) {
                if (nans.of(tile, r, c)) best[r][c] = not_a_number<T>(), witness[r][c] = -1;
                if (WITNESSED && winners) winners[at] = isfinite(best[r][c]) ? witness[r][c] : -1;
            }
            y[at] = best[r][c];
            if (WITNESSED && argmax) argmax[at] = witness[r][c];
        }
    });
}

#define PRODUCT(algebra, T, form, Tiles, witnessed)                                                            \
    BLOCKS_KERNEL(witnessed && sizeof(T) == 8 ? 1 : 2)                                                         \
    algebra##_##form##_##T(BY_VALUE Sizes sizes, Matrices<T> a, Matrices<T> b, T* y, i64* argmax, i32* winners) { \
        product<Tiles, witnessed, algebra<T>>(sizes, a, b, y, argmax, winners);                                \
    }
#define WITNESSED(algebra, T) PRODUCT(algebra, T, small, Small, true) PRODUCT(algebra, T, witnessed, Large, true)
#define ALL_FORMS(algebra, T) WITNESSED(algebra, T) PRODUCT(algebra, T, plain, Large, false)
#define FLOATS(T) ALL_FORMS(max_plus, T) ALL_FORMS(min_plus, T) ALL_FORMS(max_times, T) ALL_FORMS(max_min, T)
#define INTEGERS(T) WITNESSED(max_plus, T) WITNESSED(min_plus, T)
FOR_WIDE_FLOATS(FLOATS)
INTEGERS(i32)
INTEGERS(i64)

// Packs each row of [items, m, k] into words of 32 terms.
KERNEL pack_bits(BY_VALUE Sizes sizes, Matrices<u8> bits, Matrices<u32> words) {
    i64 count = div_ceil(sizes.k, 32);
    FOR_THREADS(thread, sizes.items * count * sizes.m) {
        i64 item = thread, row = take_digit(item, sizes.m), word = take_digit(item, count);
        u32 packed = 0;
        for (int bit = 0; bit < min(sizes.k - 32 * word, 32ll); bit++) packed |= u32(bits(0, item, row, 32 * word + bit)) << bit;
        words(0, item, row, word) = packed;
    }
}

KERNEL boolean(BY_VALUE Sizes sizes, Matrices<u32> a, Matrices<u32> b, Matrices<u8> y) {
    Large::for_all(sizes, [&](const Large& tile) {
        u32 any[4][4] = {};
        tile.sweep<1, 1, 4>(a, b, 0u, nullptr, [&](int r, int c, i64, u32* left, u32* right) { any[r][c] |= *left & *right; });
        EACH_RESULT(tile) if (tile.has(r, c)) tile.at(y, r, c) = any[r][c] != 0;
    });
}
