// PTX: crates/dioid-conv/ptx
// Convolution around cuBLAS. `dioid-conv/src/geometry.rs` explains coarse and fine images.
//
// Coarse images become a matrix with a row for each channel, and fine images an im2col matrix with a row for each
// channel and tap. Both have a column for each coarse cell of each sample, so one product a group serves all
// samples. Every kernel gathers, and so needs no atomics.
#include "common.cuh"

struct Axis {
    i64 coarse, fine, kernel, stride, dilation, begin;

    INLINE i64 meeting(i64 cell, i64 tap) const { return cell * stride + tap * dilation - begin; }
    INLINE bool is_inside(i64 cell) const { return u64(cell) < u64(fine); }

    // Calls `f(coarse cell, tap)` for each pair that meets a fine cell.
    template <class F> INLINE void sources(i64 cell, F f) const {
        // The place in the uncut image may exceed i64, but then nothing meets it.
        u64 place = u64(cell) + u64(begin);
        if (place > (coarse - 1) * stride + (kernel - 1) * dilation) return;
        // Without dilation, the taps that meet it are a stride apart. Otherwise each is tried.
        bool is_dense = dilation == 1;
        i64 from = is_dense ? min(place / stride, u64(coarse - 1)) : 0;
        u64 step = is_dense ? stride : 1;
        NO_UNROLL for (u64 tap = is_dense ? place - from * stride : 0; tap < kernel && tap * dilation <= place; tap += step, from--) {
            if (!is_dense) {
                from = place - tap * dilation;
                if (take_digit(from, stride) != 0 || from >= coarse) continue;
            }
            f(from, tap);
        }
    }
};

// The channels are those of one group.
struct Geometry {
    i64 batch, groups, coarse_channels, fine_channels;
    Axis y, x;

    INLINE i64 taps() const { return y.kernel * x.kernel; }
    INLINE i64 columns() const { return batch * y.coarse * x.coarse; }
    INLINE i64 column(i64 sample, i64 row, i64 col) const { return (sample * y.coarse + row) * x.coarse + col; }

    // Calls `f(tap, coarse row, coarse column)` for each pair that meets a fine cell.
    template <class F> INLINE void sources(i64 row, i64 col, F f) const {
        y.sources(row, [&](i64 i, i64 p) { x.sources(col, [&](i64 j, i64 q) { f(p * x.kernel + q, i, j); }); });
    }
};

template <class T> struct Images {
    const T* data;
    i64 strides[4];

    INLINE const T& operator()(i64 sample, i64 channel, i64 row, i64 col) const {
        return data[sample * strides[0] + channel * strides[1] + row * strides[2] + col * strides[3]];
    }
};

// Fills contiguous images with the bias plus `sum(sample, channel, row, column)`, rounded once.
template <class T, class F> INLINE void fill(i64 batch, i64 channels, i64 height, i64 width, const T* bias, T* out, F sum) {
    FOR_THREADS(index, batch * channels * height * width) {
        i64 sample = index, col = take_digit(sample, width), row = take_digit(sample, height), channel = take_digit(sample, channels);
        out[index] = convert<T>(sum(sample, channel, row, col) + (bias ? Wide<T>(bias[channel]) : 0));
    }
}

// From coarse images to their matrix, and back.
template <class T> INLINE void flatten(const Geometry& g, Images<T> coarse, T* matrix) {
    FOR_THREADS(index, g.groups * g.coarse_channels * g.columns()) {
        i64 channel = index, col = take_digit(channel, g.x.coarse), row = take_digit(channel, g.y.coarse);
        i64 sample = take_digit(channel, g.batch);
        matrix[index] = coarse(sample, channel, row, col);
    }
}

template <class T> INLINE void unflatten(const Geometry& g, const Wide<T>* __restrict__ matrix, const T* bias, T* out) {
    fill(g.batch, g.groups * g.coarse_channels, g.y.coarse, g.x.coarse, bias, out, [&](i64 sample, i64 channel, i64 row, i64 col) {
        return matrix[channel * g.columns() + g.column(sample, row, col)];
    });
}

// im2col, with zeros for the padding, and col2im.
template <class T> INLINE void unfold(const Geometry& g, Images<T> fine, T* matrix) {
    FOR_THREADS(channel, g.groups * g.fine_channels * g.columns()) {
        i64 own = channel, column = take_digit(own, g.columns()), sample = column;
        i64 j = take_digit(sample, g.x.coarse), i = take_digit(sample, g.y.coarse);
        T* to = matrix + own * g.taps() * g.columns() + column;
        NO_UNROLL for (i64 p = 0; p < g.y.kernel; p++) {
            NO_UNROLL for (i64 q = 0; q < g.x.kernel; q++, to += g.columns()) {
                i64 row = g.y.meeting(i, p), col = g.x.meeting(j, q);
                *to = g.y.is_inside(row) && g.x.is_inside(col) ? fine(sample, own, row, col) : T(0.0f);
            }
        }
    }
}

template <class T> INLINE void fold(const Geometry& g, const Wide<T>* __restrict__ matrix, const T* bias, T* out) {
    fill(g.batch, g.groups * g.fine_channels, g.y.fine, g.x.fine, bias, out, [&](i64 sample, i64 channel, i64 row, i64 col) {
        Wide<T> sum = 0;
        g.sources(row, col, [&](i64 tap, i64 i, i64 j) { sum += matrix[(channel * g.taps() + tap) * g.columns() + g.column(sample, i, j)]; });
        return sum;
    });
}

// The three sums from their definitions, for groups of so few channels that a product would be all overhead.

enum { SAMPLES = 8, WINDOW = 4 };
#define EACH_SAMPLE UNROLL for (int s = 0; s < SAMPLES; s++)
#define EACH_TAP UNROLL for (int p = 0; p < WINDOW; p++) UNROLL for (int q = 0; q < WINDOW; q++)

// As `fill`, where a thread takes one cell of several samples, and so finds its taps and reads their weights once.
// `terms(channel, row, column, add)` calls `add(source's channel, row, column, weight)` for each term.
template <class T, class F>
INLINE void fill_samples(i64 batch, i64 channels, i64 height, i64 width, const Images<T>& source, const T* bias, T* out, F terms) {
    FOR_THREADS(index, div_ceil(batch, SAMPLES) * channels * height * width) {
        i64 first = index, col = take_digit(first, width), row = take_digit(first, height), channel = take_digit(first, channels);
        first *= SAMPLES;
        int live = min(batch - first, i64(SAMPLES));
        Wide<T> sums[SAMPLES] = {};
        terms(channel, row, col, [&](i64 from, i64 i, i64 j, Wide<T> weight) {
            const T* values = &source(first, from, i, j);
            EACH_SAMPLE sums[s] += (s < live ? Wide<T>(values[s * source.strides[0]]) : 0) * weight;
        });
        Wide<T> offset = bias ? Wide<T>(bias[channel]) : 0;
        T* to = out + ((first * channels + channel) * height + row) * width + col;
        EACH_SAMPLE if (s < live) to[s * channels * height * width] = convert<T>(sums[s] + offset);
    }
}

template <class T> INLINE void enlarge(const Geometry& g, const Images<T>& coarse, const T* __restrict__ weight, const T* bias, T* out) {
    fill_samples(g.batch, g.groups * g.fine_channels, g.y.fine, g.x.fine, coarse, bias, out, [&](i64 channel, i64 row, i64 col, auto add) {
        i64 group = channel, own = take_digit(group, g.fine_channels);
        g.sources(row, col, [&](i64 tap, i64 i, i64 j) {
            NO_UNROLL for (i64 c = group * g.coarse_channels; c < (group + 1) * g.coarse_channels; c++) {
                add(c, i, j, weight[(c * g.fine_channels + own) * g.taps() + tap]);
            }
        });
    });
}

template <class T> INLINE void reduce(const Geometry& g, const Images<T>& fine, const T* __restrict__ weight, const T* bias, T* out) {
    fill_samples(g.batch, g.groups * g.coarse_channels, g.y.coarse, g.x.coarse, fine, bias, out, [&](i64 channel, i64 i, i64 j, auto add) {
        const T* tap = weight + channel * g.fine_channels * g.taps();
        i64 first = u64(channel) / u64(g.coarse_channels) * g.fine_channels;
        NO_UNROLL for (i64 f = first; f < first + g.fine_channels; f++) {
            NO_UNROLL for (i64 p = 0; p < g.y.kernel; p++) {
                NO_UNROLL for (i64 q = 0; q < g.x.kernel; q++, tap++) {
                    i64 row = g.y.meeting(i, p), col = g.x.meeting(j, q);
                    if (g.y.is_inside(row) && g.x.is_inside(col)) add(f, row, col, *tap);
                }
            }
        }
    });
}

// The weight's gradient, as [parts, weights]: each part sums over `span` columns. A warp takes a part of a window of 4
// by 4 taps of one pair of channels.
template <class T> INLINE void correlate(const Geometry& g, const Images<T>& coarse, const Images<T>& fine, i64 span, Wide<T>* out) {
    i64 pairs = g.groups * g.coarse_channels * g.fine_channels, down = div_ceil(g.y.kernel, WINDOW), across = div_ceil(g.x.kernel, WINDOW);
    FOR_THREADS(thread, div_ceil(g.columns(), span) * pairs * down * across * 32) {
        i64 part = thread / 32, left = take_digit(part, across) * WINDOW, top = take_digit(part, down) * WINDOW, pair = take_digit(part, pairs);
        i64 c = pair, f = take_digit(c, g.fine_channels);
        f += u64(c) / u64(g.coarse_channels) * g.fine_channels;
        Wide<T> sums[WINDOW][WINDOW] = {};
        NO_UNROLL for (i64 column = part * span + threadIdx.x % 32; column < min((part + 1) * span, g.columns()); column += 32) {
            i64 sample = column, j = take_digit(sample, g.x.coarse), i = take_digit(sample, g.y.coarse), offsets[WINDOW];
            Wide<T> factor = coarse(sample, c, i, j);
            bool is_inside[WINDOW];
            UNROLL for (int q = 0; q < WINDOW; q++) {
                i64 col = g.x.meeting(j, min(left + q, g.x.kernel - 1));
                is_inside[q] = left + q < g.x.kernel && g.x.is_inside(col), offsets[q] = u64(col) * fine.strides[3];
            }
            UNROLL for (int p = 0; p < WINDOW; p++) {
                if (top + p >= g.y.kernel || !g.y.is_inside(g.y.meeting(i, top + p))) continue;
                const T* row = &fine(sample, f, g.y.meeting(i, top + p), 0);
                UNROLL for (int q = 0; q < WINDOW; q++) if (is_inside[q]) sums[p][q] += factor * Wide<T>(row[offsets[q]]);
            }
        }
        NO_UNROLL for (int gap = 16; gap > 0; gap /= 2) EACH_TAP sums[p][q] += __shfl_xor_sync(~0u, sums[p][q], gap);
        // Each of the first lanes writes one tap.
        int lane = threadIdx.x % 32;
        Wide<T> own = 0;
        EACH_TAP if (lane == p * WINDOW + q) own = sums[p][q];
        i64 p = top + lane / WINDOW, q = left + lane % WINDOW;
        if (lane < WINDOW * WINDOW && p < g.y.kernel && q < g.x.kernel) out[(part * pairs + pair) * g.taps() + p * g.x.kernel + q] = own;
    }
}

#define KERNELS(T)                                                                                                      \
    KERNEL flatten_##T(BY_VALUE Geometry g, Images<T> coarse, T* matrix) { flatten(g, coarse, matrix); }                  \
    KERNEL unfold_##T(BY_VALUE Geometry g, Images<T> fine, T* matrix) { unfold(g, fine, matrix); }                        \
    KERNEL unflatten_##T(BY_VALUE Geometry g, const Wide<T>* matrix, const T* bias, T* out) { unflatten(g, matrix, bias, out); } \
    KERNEL fold_##T(BY_VALUE Geometry g, const Wide<T>* matrix, const T* bias, T* out) { fold(g, matrix, bias, out); }    \
    BLOCKS_KERNEL(2) enlarge_##T(BY_VALUE Geometry g, Images<T> coarse, const T* weight, const T* bias, T* out) {          \
        enlarge(g, coarse, weight, bias, out);                                                                          \
    }                                                                                                                   \
    BLOCKS_KERNEL(2) reduce_##T(BY_VALUE Geometry g, Images<T> fine, const T* weight, const T* bias, T* out) {             \
        reduce(g, fine, weight, bias, out);                                                                             \
    }                                                                                                                   \
    KERNEL correlate_##T(BY_VALUE Geometry g, Images<T> coarse, Images<T> fine, i64 span, Wide<T>* out) {               \
        correlate(g, coarse, fine, span, out);                                                                          \
    }
FOR_FLOATS(KERNELS)
