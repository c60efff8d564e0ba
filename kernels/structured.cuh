// What the structured models share. `dioid-struct/src/backend/cuda.rs` says what each kernel must do.
#pragma once
#include "tile.cuh"

// What some indices are: a structure, well formed but none, all -1, or malformed.
enum Verdict : u8 { STRUCTURE, IMPOSSIBLE, BLANK, MALFORMED };

// Indices [rows, count, steps].
struct Structures {
    const i64* indices;
    i64 count, steps;

    INLINE const i64* of(i64 structure) const { return indices + structure * steps; }

    // The verdict on a structure's first `len` indices, if that is only whether they are below `size`.
    INLINE Verdict judge(i64 structure, i64 len, i64 size) const {
        bool are_inside = true, are_blank = true;
        NO_UNROLL for (i64 t = 0; t < len; t++) are_inside &= u64(of(structure)[t]) < u64(size), are_blank &= of(structure)[t] == -1;
        return are_inside ? STRUCTURE : are_blank ? BLANK : MALFORMED;
    }
};

#define FOR_OWN(index, count) NO_UNROLL for (i64 index = threadIdx.x; index < (count); index += blockDim.x)

// ⊗, in which -inf absorbs whatever follows it.
template <class T> INLINE T times(T reached, T score) { return reached == -infinity<T>() ? reached : reached + score; }

// What is taken out of terms whose largest is `top`, before their exponentials.
template <class T> INLINE T shift_of(T top) { return isfinite(top) ? top : 0; }

// Finds what to take out of the scores of one choice. `dioid-struct/src/centring.rs` has the rule and its reasons.
struct Centring {
    // The least size of each sign, and the largest of all.
    f64 above = infinity<f64>(), below = infinity<f64>(), far = 0;

    // False for an ordinary score, after which no other matters.
    INLINE bool meet(f64 score) {
        if (isfinite(score)) {
            if (score > 0) above = fmin(above, score);
            else below = fmin(below, -score);
            far = fmax(far, fabs(score));
        }
        return !(fabs(score) < 1024);
    }

    INLINE f64 shift() const {
        f64 near = fmin(above, below), opposite = fmax(above, below);
        bool is_huge = near >= 1 << 27;
        bool is_worthwhile = isfinite(opposite) ? is_huge && opposite >= 1ll << 40 && isfinite(far + near)
                                                : isfinite(near) && near >= 1024 && (far - near <= near || is_huge);
        return !is_worthwhile ? 0 : above <= below ? near : -near;
    }
};

// That of `count` scores.
template <class F> INLINE f64 centring(i64 count, F score) {
    Centring all;
    NO_UNROLL for (i64 at = 0; at < count && all.meet(score(at));) at++;
    return all.shift();
}

// A share of a cotangent. What has no share gets 0 whatever the cotangent is.
INLINE f64 weighted(f64 share, f64 weight) { return share == 0 ? 0 : share * weight; }

// The first of the largest terms. NaN beats all.
struct Leader {
    f64 score = -infinity<f64>();
    i64 index = 0;

    INLINE void meet(f64 term, i64 at) {
        if (term > score || is_nan(term)) score = term, index = at;
    }
};
