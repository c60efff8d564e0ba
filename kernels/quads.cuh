// Four neighbouring elements, which one instruction moves if their address allows it; two, if they have 8 bytes each.
#pragma once
#include "common.cuh"

enum { QUAD = 4 };
#define EACH_OF_QUAD UNROLL for (int q = 0; q < QUAD; q++)

template <class S> struct alignas(sizeof(S) < 4 ? QUAD * sizeof(S) : 16) Quad {
    S values[QUAD];
};

template <class S> INLINE bool is_quad(const S* first, i64 stride, i64 count) {
    return count >= QUAD && stride == 1 && u64(first) % alignof(Quad<S>) == 0;
}

template <class S, class W> INLINE void load_quad(const S* from, W (&to)[QUAD]) {
    Quad<S> quad = *reinterpret_cast<const Quad<S>*>(from);
    EACH_OF_QUAD to[q] = W(quad.values[q]);
}

template <class S> INLINE void store_quad(S* to, const Quad<S>& quad) { *reinterpret_cast<Quad<S>*>(to) = quad; }

// The first four of `count` elements that are `stride` apart, at any address. Those that are missing are `padding`.
template <class S, class W> INLINE void load_some(const S* from, i64 stride, i64 count, W padding, W (&to)[QUAD]) {
    if (is_quad(from, stride, count)) return load_quad(from, to);
    EACH_OF_QUAD to[q] = q < count ? W(from[q * stride]) : padding;
}

template <class S, class W> INLINE void store_some(S* to, i64 stride, i64 count, const W (&values)[QUAD]) {
    Quad<S> quad;
    EACH_OF_QUAD quad.values[q] = S(values[q]);
    if (is_quad(to, stride, count)) return store_quad(to, quad);
    EACH_OF_QUAD if (q < count) to[q * stride] = quad.values[q];
}
