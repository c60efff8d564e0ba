// What the structured models share. `dioid-struct/src/engine/cuda.rs` says what each kernel must do.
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
