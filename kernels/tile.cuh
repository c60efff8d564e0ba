// The tiled product under every semiring kernel: operands pass through shared memory, and each thread
// keeps a square of results in registers. `dioid-semiring/src/cuda.rs` fills the structs.
#pragma once
#include "quads.cuh"

// [planes, items, rows, columns], with any strides. `data` is null for an output that is not wanted.
template <class T> struct Matrices {
    T* data;
    i64 plane, item, row, col;

    INLINE T& operator()(i64 p, i64 i, i64 r, i64 c) const { return data[p * plane + i * item + r * row + c * col]; }
    INLINE Matrices transposed() const { return {data, plane, item, col, row}; }
    INLINE bool has(i64, i64) const { return true; }
    INLINE bool has_rows() const { return col == 1; }
};

// Whether a tile's operand lies in memory with strides.
template <class Lines> struct Strided { enum { HOLDS = false }; };
template <class T> struct Strided<Matrices<T>> { enum { HOLDS = true }; };

struct Sizes {
    i64 items, m, k, n;
};

#define EACH_RESULT(tile) UNROLL for (int r = 0; r < tile.EACH; r++) UNROLL for (int c = 0; c < tile.EACH; c++)

// One block's share of a product: THREADS by THREADS threads, each with EACH by EACH results.
template <int THREADS, int EACH_, int DEPTH> struct Tile {
    static constexpr int EACH = EACH_, SIDE = THREADS * EACH, LOADS = SIDE * DEPTH / (THREADS * THREADS);

    const Sizes& sizes;
    i64 item, first_row, first_col, first_term = 0;
    int y = threadIdx.x / THREADS * EACH, x = threadIdx.x % THREADS * EACH;

    INLINE Tile(const Sizes& sizes, i64 block) : sizes(sizes), item(block) {
        first_col = take_digit(item, div_ceil(sizes.n, SIDE)) * SIDE;
        first_row = take_digit(item, div_ceil(sizes.m, SIDE)) * SIDE;
    }

    INLINE Tile(const Sizes& sizes, i64 row, i64 col, i64 term) : sizes(sizes), item(0), first_row(row), first_col(col), first_term(term) {}

    template <class F> static INLINE void for_all(const Sizes& sizes, F f) {
        FOR_BLOCKS(block, sizes.items * div_ceil(sizes.m, SIDE) * div_ceil(sizes.n, SIDE)) f(Tile(sizes, block));
    }

    INLINE i64 row(int r) const { return first_row + y + r; }
    INLINE i64 col(int c) const { return first_col + x + c; }
    INLINE bool has(int r, int c) const { return row(r) < sizes.m && col(c) < sizes.n; }

    template <class T> INLINE T& at(const Matrices<T>& matrices, int r, int c, i64 plane = 0) const {
        return matrices(plane, item, row(r), col(c));
    }

    // The padding keeps threads that walk along the terms off each other's banks.
    template <class T, int PLANES> using Staged = T[PLANES][DEPTH][SIDE + 16 / sizeof(T)];

    // One operand's lines, on their way from global memory through registers to shared memory.
    template <class T, int PLANES, class Lines> struct Panel {
        Lines lines;
        i64 item, first, count;
        T held[LOADS][PLANES];

        enum { IN_QUADS = LOADS == QUAD && Strided<Lines>::HOLDS };

        // Neighbouring threads take whichever elements, or quads, are neighbours in memory.
        INLINE int2 place(int load) const {
            int index = IN_QUADS ? threadIdx.x * QUAD + load : load * THREADS * THREADS + threadIdx.x;
            return lines.has_rows() ? int2{index / DEPTH, index % DEPTH} : int2{index % SIDE, index / SIDE};
        }

        INLINE void fetch(i64 start, i64 terms, T padding) {
            if constexpr (IN_QUADS) {
                i64 line = first + place(0).x, term = start + place(0).y;
                i64 left = line >= count || term >= terms ? 0 : lines.has_rows() ? terms - term : count - line;
                UNROLL for (int p = 0; p < PLANES; p++) {
                    T quad[QUAD];
                    load_some(&lines(p, item, line, term), lines.has_rows() ? 1 : lines.row, left, padding, quad);
                    EACH_OF_QUAD held[q][p] = quad[q];
                }
            } else {
                UNROLL for (int load = 0; load < LOADS; load++) {
                    int2 own = place(load);
                    bool inside = first + own.x < count && start + own.y < terms && lines.has(first + own.x, start + own.y);
                    UNROLL for (int p = 0; p < PLANES; p++) {
                        held[load][p] = inside ? lines(p, item, first + own.x, start + own.y) : padding;
                    }
                }
            }
        }

        INLINE void stage(Staged<T, PLANES>& staged, u32* nans) const {
            // A quad of lines is stored at once, since its elements alone would fall into a quarter of the banks.
            bool at_once = IN_QUADS && !lines.has_rows();
            if constexpr (IN_QUADS) UNROLL for (int p = 0; p < PLANES; p++) {
                if (at_once) store_quad(&staged[p][place(0).y][place(0).x], {held[0][p], held[1][p], held[2][p], held[3][p]});
            }
            UNROLL for (int load = 0; load < LOADS; load++) {
                int2 own = place(load);
                UNROLL for (int p = 0; p < PLANES; p++) {
                    if (!at_once) staged[p][own.y][own.x] = held[load][p];
                    if (nans && is_nan(held[load][p])) atomicOr(nans + own.x, 1 << p);
                }
            }
        }
    };

    // For each of the tile's rows and columns, the planes in which sweeps have met a NaN.
    struct Nans {
        u32 lines[2][SIDE];

        INLINE void clear() {
            __syncthreads();
            for (int i = threadIdx.x; i < 2 * SIDE; i += THREADS * THREADS) lines[i / SIDE][i % SIDE] = 0;
            __syncthreads();
        }

        INLINE u32 of(const Tile& tile, int r, int c) const { return lines[0][tile.y + r] | lines[1][tile.x + c]; }
    };

    template <class T, int LEFT, int RIGHT> struct __align__(16) Stage {
        Staged<T, LEFT> left;
        Staged<T, RIGHT> right;
    };

    // Calls `f(r, c, term, left planes, right planes)` for each of the thread's results, in the order of the
    // terms. Some terms past the last, and lines past the edge, are `padding`. All threads must take part.
    template <int LEFT, int RIGHT, int UNROLLED = 1, class T, class F>
    INLINE void sweep(Matrices<T> lhs, Matrices<T> rhs, T padding, Nans* nans, F f) const {
        sweep_rows<LEFT, RIGHT, UNROLLED>(lhs, rhs.transposed(), padding, nans, f);
    }

    // The same, where both operands have their terms along their rows. What they do not have is `padding` too.
    template <int LEFT, int RIGHT, int UNROLLED = 1, class Lines, class T, class F>
    INLINE void sweep_rows(Lines lhs, Lines rhs, T padding, Nans* nans, F f) const {
        Stage<T, LEFT, RIGHT>& stage = shared<Stage<T, LEFT, RIGHT>>();
        Panel<T, LEFT, Lines> left{lhs, item, first_row, sizes.m};
        Panel<T, RIGHT, Lines> right{rhs, item, first_col, sizes.n};
        // Each round fetches the next terms before it works on those that the round before fetched.
        NO_UNROLL for (i64 start = first_term - DEPTH; start < sizes.k; start += DEPTH) {
            if (start >= first_term) {
                __syncthreads();
                left.stage(stage.left, nans ? nans->lines[0] : nullptr);
                right.stage(stage.right, nans ? nans->lines[1] : nullptr);
                __syncthreads();
            }
            if (start + DEPTH < sizes.k) {
                left.fetch(start + DEPTH, sizes.k, padding);
                right.fetch(start + DEPTH, sizes.k, padding);
            }
            int depth = start >= first_term && has(0, 0) ? min(sizes.k - start, i64(DEPTH)) : 0;
            NO_UNROLL for (int group = 0; group < depth; group += UNROLLED) {
                UNROLL for (int term = group; term < group + UNROLLED; term++) {
                    T a[EACH][LEFT], b[EACH][RIGHT];
                    UNROLL for (int p = 0; p < LEFT; p++) read(stage.left[p][term] + y, a, p);
                    UNROLL for (int p = 0; p < RIGHT; p++) read(stage.right[p][term] + x, b, p);
                    EACH_RESULT((*this)) f(r, c, start + term, a[r], b[c]);
                }
            }
        }
    }

  private:
    // One copy for all sweeps of a kernel that stage the same planes.
    template <class S> static INLINE S& shared() {
        __shared__ S stage;
        return stage;
    }

    // Reads a thread's neighbouring values with vector loads.
    template <class T, int PLANES> static INLINE void read(const T* from, T (&to)[EACH][PLANES], int plane) {
        struct alignas(EACH * sizeof(T) < 16 ? EACH * sizeof(T) : 16) Run { T values[EACH]; };
        Run run = *reinterpret_cast<const Run*>(from);
        UNROLL for (int i = 0; i < EACH; i++) to[i][plane] = run.values[i];
    }
};

// 64, 32 and 16 results a side. The host knows each kernel's.
using Large = Tile<16, 4, 16>;
using Medium = Tile<16, 2, 8>;
using Small = Tile<8, 2, 16>;
using Single = Tile<16, 1, 16>;
