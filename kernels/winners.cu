// PTX: crates/dioid-semiring/ptx
// The k best terms and drawn ones, and the gradient of every product that keeps winners.
#include "tile.cuh"

// A result's list lies in the output, best first. A source is `term * pairs + pair`, where the pairs are
// the ranks (p, q) with (p + 1)(q + 1) <= count: no other can have a place.
template <class T>
INLINE void kmax(const Sizes& sizes, int count, int pairs, Matrices<T> a, Matrices<T> b, Matrices<T> y, Matrices<i32> sources) {
    __shared__ Single::Nans nans;
    Single::for_all(sizes, [&](const Single& tile) {
        T worst = -infinity<T>();
        auto score = [&](int rank) -> T& { return tile.at(y, 0, 0, rank); };
        auto source = [&](int rank) -> i32& { return tile.at(sources, 0, 0, rank); };
        NO_UNROLL for (int rank = 0; rank < count && tile.has(0, 0); rank++) score(rank) = worst, source(rank) = -1;
        auto insert = [&](T candidate, i32 from) {
            int rank = count - 1;
            NO_UNROLL for (; rank > 0 && candidate > score(rank - 1); rank--) score(rank) = score(rank - 1), source(rank) = source(rank - 1);
            score(rank) = candidate, source(rank) = from, worst = score(count - 1);
        };
        nans.clear();
        // The first sweep finds the lists. Those over the other ranks only look for NaN.
        NO_UNROLL for (int rank = 0; rank < count; rank++) {
            Matrices<T> left = a, right = b;
            left.data += rank * a.plane, right.data += rank * b.plane;
            tile.sweep<1, 1>(left, right, T(0), &nans, [&](int, int, i64 term, T* first, T* second) {
                if (rank > 0 || !(*first + *second > worst)) return;
                NO_UNROLL for (int p = 0, pair = term * pairs; p < count; pair += count / ++p) {
                    T own = a(p, tile.item, tile.row(0), term);
                    int q = 0;
                    NO_UNROLL for (; q < count / (p + 1); q++) {
                        T candidate = own + b(q, tile.item, term, tile.col(0));
                        if (!(candidate > worst)) break;
                        insert(candidate, pair + q);
                    }
                    if (q == 0) break;
                }
            });
        }
        NO_UNROLL for (int rank = 0; rank < count && tile.has(0, 0); rank++) {
            if (nans.of(tile, 0, 0)) score(rank) = not_a_number<T>();
            if (!isfinite(score(rank))) source(rank) = -1;
        }
    });
}

// Draws the term at which the running sum of weights passes `uniform` times their total.
template <class T>
INLINE void draw(const Sizes& sizes, Matrices<T> a, Matrices<T> b, Matrices<f64> uniform, Matrices<T> g, Matrices<i32> drawn) {
    Single::for_all(sizes, [&](const Single& tile) {
        T top = -infinity<T>();
        tile.sweep<1, 1>(a, b, top, nullptr, [&](int, int, i64, T* left, T* right) { top = fmax(top, *left + *right); });
        bool passes = tile.has(0, 0) && tile.at(g, 0, 0) != 0 && isfinite(top);
        f64 goal = infinity<f64>();
        i32 winner = -1;
        NO_UNROLL for (int round = 0; round < 2; round++) {
            f64 sum = 0;
            tile.sweep<1, 1>(a, b, top, nullptr, [&](int, int, i64 term, T* left, T* right) {
                T weight = passes ? exp_or_zero(*left + *right - top) : 0;
                if (sum <= goal && weight > 0) winner = term;
                sum += weight;
            });
            if (passes) goal = tile.at(uniform, 0, 0) * sum;
        }
        if (tile.has(0, 0)) tile.at(drawn, 0, 0) = winner;
    });
}

// What a winner's factor gets of the cotangent.
enum Share { WHOLE, TIMES_OTHER, IF_NOT_GREATER, IF_LESS };

// The gradient of the left operand, or of the right one with everything transposed. `lanes` neighbours in a warp, a power
// of two, take a row, so there are no atomics:
//
//     for each rank, and each `lanes` of the row's results
//         each lane finds its result's winner and share
//         the lanes that have one winner add their shares in a tree, and the first of them adds that to the gradient
struct Route {
    int lanes, count, pairs, share, side;
};

// Gives the first of a warp's `peers` the sum of their values.
template <class T> INLINE T sum_of_peers(T value, u32 peers) {
    int lane = threadIdx.x % 32;
    u32 later = peers >> lane >> 1;
    // Each lane holds the sum of the peers from itself up to `next`, which jumps twice as far in each round.
    NO_UNROLL for (int next = later ? lane + __ffs(later) : -1; __any_sync(~0u, next >= 0);) {
        T theirs = __shfl_sync(~0u, value, next);
        int after = __shfl_sync(~0u, next, next);
        if (next >= 0) value += theirs, next = after;
    }
    return value;
}

template <class T>
INLINE void route(const Sizes& sizes, const Route& route, Matrices<T> g, Matrices<i32> winners, Matrices<T> own, Matrices<T> other, Matrices<T> out) {
    FOR_BLOCKS(block, div_ceil(sizes.items * sizes.m * route.lanes, blockDim.x)) {
        i64 item = block * blockDim.x + threadIdx.x, lane = take_digit(item, route.lanes), row = take_digit(item, sizes.m);
        NO_UNROLL for (int rank = 0; rank < route.count; rank++) {
            NO_UNROLL for (i64 col = lane; col - lane < sizes.n; col += route.lanes) {
                i32 source = item < sizes.items && col < sizes.n ? winners(rank, item, row, col) : -1;
                T share = 0, *to = nullptr;
                if (source >= 0) {
                    int term = route.pairs == 1 ? source : source / route.pairs, p = 0, q = source - term * route.pairs;
                    if (q > 0) NO_UNROLL while (q >= route.count / (p + 1)) q -= route.count / ++p;
                    share = g(rank, item, row, col), to = &out(route.side ? q : p, item, row, term);
                    if (route.share != WHOLE) {
                        T mine = own(0, item, row, term), theirs = other(0, item, term, col);
                        bool is_least = route.share == IF_LESS ? mine < theirs : mine <= theirs;
                        share = route.share == TIMES_OTHER ? share * theirs : is_least ? share : 0;
                    }
                }
                u32 peers = __match_any_sync(~0u, u64(to));
                share = sum_of_peers(share, to ? peers : 0);
                if (to && __ffs(peers) == threadIdx.x % 32 + 1) *to += share;
                // The next round may give this sum to another lane.
                __syncthreads();
            }
        }
    }
}

#define KERNELS(T)                                                                                                  \
    ROOMY_KERNEL kmax_##T(BY_VALUE Sizes sizes, int count, int pairs, Matrices<T> a, Matrices<T> b, Matrices<T> y, Matrices<i32> sources) { \
        kmax(sizes, count, pairs, a, b, y, sources);                                                                \
    }                                                                                                               \
    KERNEL draw_##T(BY_VALUE Sizes sizes, Matrices<T> a, Matrices<T> b, Matrices<f64> uniform, Matrices<T> g, Matrices<i32> drawn) { \
        draw(sizes, a, b, uniform, g, drawn);                                                                       \
    }                                                                                                               \
    KERNEL route_##T(BY_VALUE Sizes sizes, Route r, Matrices<T> g, Matrices<i32> winners, Matrices<T> own, Matrices<T> other, Matrices<T> out) { \
        route(sizes, r, g, winners, own, other, out);                                                                      \
    }
FOR_WIDE_FLOATS(KERNELS)
