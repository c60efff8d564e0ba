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
        if (dilation == 1) {
            i64 from = min(place / stride, u64(coarse - 1));
            NO_UNROLL for (u64 tap = place - from * stride; tap < kernel && from >= 0; tap += stride, from--) f(from, tap);
            return;
        }
        NO_UNROLL for (i64 tap = 0; tap < kernel && tap * dilation <= place; tap++) {
            i64 from = place - tap * dilation;
            if (take_digit(from, stride) == 0 && from < coarse) f(from, tap);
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
};

template <class T> struct Images {
    const T* data;
    i64 strides[4];

    INLINE T operator()(i64 sample, i64 channel, i64 row, i64 col) const {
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

template <class T, class F> INLINE void fill_fine(const Geometry& g, const T* bias, T* out, F term) {
    fill(g.batch, g.groups * g.fine_channels, g.y.fine, g.x.fine, bias, out, [&](i64 sample, i64 channel, i64 row, i64 col) {
        Wide<T> sum = 0;
        g.y.sources(row, [&](i64 i, i64 p) {
            g.x.sources(col, [&](i64 j, i64 q) { sum += term(sample, channel, p * g.x.kernel + q, i, j); });
        });
        return sum;
    });
}

template <class T, class F> INLINE void fill_coarse(const Geometry& g, const T* bias, T* out, F sum) {
    fill(g.batch, g.groups * g.coarse_channels, g.y.coarse, g.x.coarse, bias, out, sum);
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
    fill_coarse(g, bias, out, [&](i64 sample, i64 channel, i64 row, i64 col) { return matrix[channel * g.columns() + g.column(sample, row, col)]; });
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
    fill_fine(g, bias, out, [&](i64 sample, i64 channel, i64 tap, i64 i, i64 j) {
        return matrix[(channel * g.taps() + tap) * g.columns() + g.column(sample, i, j)];
    });
}

// The two sums from their definitions, for groups of so few channels that a product would be all overhead.
template <class T> INLINE void enlarge(const Geometry& g, Images<T> coarse, const T* __restrict__ weight, const T* bias, T* out) {
    fill_fine(g, bias, out, [&](i64 sample, i64 channel, i64 tap, i64 i, i64 j) {
        i64 group = channel, own = take_digit(group, g.fine_channels);
        Wide<T> sum = 0;
        NO_UNROLL for (i64 c = group * g.coarse_channels; c < (group + 1) * g.coarse_channels; c++) {
            sum += Wide<T>(coarse(sample, c, i, j)) * Wide<T>(weight[(c * g.fine_channels + own) * g.taps() + tap]);
        }
        return sum;
    });
}

template <class T> INLINE void reduce(const Geometry& g, Images<T> fine, const T* __restrict__ weight, const T* bias, T* out) {
    fill_coarse(g, bias, out, [&](i64 sample, i64 channel, i64 i, i64 j) {
        const T* tap = weight + channel * g.fine_channels * g.taps();
        i64 first = u64(channel) / u64(g.coarse_channels) * g.fine_channels;
        Wide<T> sum = 0;
        NO_UNROLL for (i64 f = first; f < first + g.fine_channels; f++) {
            NO_UNROLL for (i64 p = 0; p < g.y.kernel; p++) {
                NO_UNROLL for (i64 q = 0; q < g.x.kernel; q++, tap++) {
                    i64 row = g.y.meeting(i, p), col = g.x.meeting(j, q);
                    if (g.y.is_inside(row) && g.x.is_inside(col)) sum += Wide<T>(fine(sample, f, row, col)) * Wide<T>(*tap);
                }
            }
        }
        return sum;
    });
}

#define KERNELS(T)                                                                                                      \
    KERNEL flatten_##T(BY_VALUE Geometry g, Images<T> coarse, T* matrix) { flatten(g, coarse, matrix); }                  \
    KERNEL unfold_##T(BY_VALUE Geometry g, Images<T> fine, T* matrix) { unfold(g, fine, matrix); }                        \
    KERNEL unflatten_##T(BY_VALUE Geometry g, const Wide<T>* matrix, const T* bias, T* out) { unflatten(g, matrix, bias, out); } \
    KERNEL fold_##T(BY_VALUE Geometry g, const Wide<T>* matrix, const T* bias, T* out) { fold(g, matrix, bias, out); }    \
    KERNEL enlarge_##T(BY_VALUE Geometry g, Images<T> coarse, const T* weight, const T* bias, T* out) {                 \
        enlarge(g, coarse, weight, bias, out);                                                                          \
    }                                                                                                                   \
    KERNEL reduce_##T(BY_VALUE Geometry g, Images<T> fine, const T* weight, const T* bias, T* out) {                    \
        reduce(g, fine, weight, bias, out);                                                                             \
    }
FOR_FLOATS(KERNELS)
