// PTX: crates/dioid-tensor/ptx
// Running sums along the middle axis of [outer, len, inner]. A thread takes a run of one line. Integers wrap.
#include "common.cuh"

// `runs` is [outer, count, inner]. Without `out`, each run's total goes there. With it, `runs` has the running sums of
// those totals, or is null if a line is one run.
template <class T> INLINE void cumsum(i64 outer, i64 len, i64 inner, i64 run, const T* values, T* runs, T* out) {
    i64 count = div_ceil(len, run);
    FOR_THREADS(thread, outer * count * inner) {
        i64 line = thread, within = take_digit(line, inner), part = take_digit(line, count);
        T sum = out && part > 0 ? runs[thread - inner] : 0;
        NO_UNROLL for (i64 i = part * run; i < min(len, (part + 1) * run); i++) {
            i64 at = (line * len + i) * inner + within;
            sum += values[at];
            if (out) out[at] = sum;
        }
        if (!out) runs[thread] = sum;
    }
}

#define KERNELS(name, T) \
    KERNEL cumsum_##name(i64 outer, i64 len, i64 inner, i64 run, const T* values, T* runs, T* out) { cumsum(outer, len, inner, run, values, runs, out); }
KERNELS(f64, f64)
KERNELS(i64, u64)
