// PTX: crates/dioid-banded/ptx
// Banded products and copies. `dioid-banded/src/view.rs` and `product/cuda.rs` fill the structs.
//
// Entry [r, c] of a band lies at a multiple of `r` plus a multiple of `c`, just as a dense matrix's does. So
// every operand is a strided view that has only some rows, columns and diagonals. A product and both its
// gradients are then one form, `out[r, c] = ⊕ left[r, p] ⊗ right[c, p]` over the `p` that both have.
#include "tile.cuh"

constexpr int BATCH_AXES = 4;

enum Stored { WIDE, HALF, BRAIN };
enum Ring { REAL, LOG, MAX_PLUS, MIN_PLUS };

struct Span {
    i64 start, end;

    INLINE bool has(i64 i) const { return start <= i && i < end; }
    INLINE Span operator&(Span other) const { return {max(start, other.start), min(end, other.end)}; }
};

struct StridedView {
    // The address that entry [0, 0] would have.
    u64 data;
    i64 stored, plane, row, col;
    Span rows, cols, diagonals;
    i64 strides[BATCH_AXES];

    INLINE bool has(i64 r, i64 c) const { return rows.has(r) && cols.has(c) && diagonals.has(r - c); }

    // The columns that any of `count` rows from `r` on have.
    INLINE Span reach(i64 r, i64 count) const { return cols & Span{r - diagonals.end + 1, r + count - diagonals.start}; }
};

// One matrix of a view. 16-bit entries are read and written where they lie.
template <class T> struct View {
    const StridedView& view;
    i64 first;

    INLINE bool has(i64 r, i64 c) const { return view.has(r, c); }
    INLINE bool has_rows() const { return view.col == 1; }

    template <class S> INLINE S& at(i64 plane, i64 r, i64 c) const {
        return reinterpret_cast<S*>(view.data)[first + plane * view.plane + r * view.row + c * view.col];
    }

    INLINE T operator()(i64 plane, i64, i64 r, i64 c) const {
        if (same<T, f64> || view.stored == WIDE) return at<T>(plane, r, c);
        return view.stored == HALF ? f32(at<f16>(plane, r, c)) : f32(at<bf16>(plane, r, c));
    }

    INLINE void set(i64 r, i64 c, T value) const {
        if (same<T, f64> || view.stored == WIDE) at<T>(0, r, c) = value;
        else if (view.stored == HALF) at<f16>(0, r, c) = f16(f32(value));
        else at<bf16>(0, r, c) = bf16(f32(value));
    }
};

// Entries, or the corners of tiles, in the order of memory: a first one, and two counted steps.
struct EntryGrid {
    i64 row, col;
    struct Step {
        i64 count, rows, cols;
    } outer, inner;

    INLINE i64 len() const { return outer.count * inner.count; }

    // Takes the last two digits off an index.
    INLINE longlong2 take(i64& index) const {
        i64 b = take_digit(index, inner.count), a = take_digit(index, outer.count);
        return {row + a * outer.rows + b * inner.rows, col + a * outer.cols + b * inner.cols};
    }
};

struct Job {
    // `given` has the places of `out`: the cotangent of a product's results, or the operand whose gradient it is.
    StridedView out, left, right, given;
    EntryGrid grid;
    // The first axes are those of the matrices of `out`. Each of those sums over the others, its `readers`.
    i64 items, readers, rank, sizes[BATCH_AXES];
    i64 ring, is_backward;
};

template <class T> struct Views {
    View<T> out, left, right, given;

    INLINE Views(const Job& job, i64 index) : out{job.out, 0}, left{job.left, 0}, right{job.right, 0}, given{job.given, 0} {
        NO_UNROLL for (int axis = job.rank - 1; axis >= 0; axis--) {
            i64 digit = take_digit(index, job.sizes[axis]);
            out.first += digit * job.out.strides[axis], left.first += digit * job.left.strides[axis];
            right.first += digit * job.right.strides[axis], given.first += digit * job.given.strides[axis];
        }
    }
};

// A thread with one result, which reads its terms where they lie. It serves narrow bands and few vectors.
struct Untiled {
    static constexpr int EACH = 1;
    const Job& job;
    longlong2 corner;

    template <class F> static INLINE void for_all(const Job& job, F f) {
        FOR_THREADS(thread, job.items * job.grid.len()) {
            i64 item = thread;
            Untiled own{job, job.grid.take(item)};
            if (own.has(0, 0)) f(own, item);
        }
    }

    INLINE i64 row(int) const { return corner.x; }
    INLINE i64 col(int) const { return corner.y; }
    INLINE bool has(int, int) const { return job.out.has(corner.x, corner.y); }

    // Calls `f(r, c, term, left planes, right)` for each term of each result, in order.
    template <int PLANES, class T, class F> INLINE void sweep(const Views<T>& views, F f) const {
        Span terms = job.left.reach(corner.x, 1) & job.right.reach(corner.y, 1);
        _Pragma("unroll 2") for (i64 p = terms.start; p < terms.end; p++) {
            T left[PLANES];
            UNROLL for (int plane = 0; plane < PLANES; plane++) left[plane] = views.left(plane, 0, corner.x, p);
            f(0, 0, p, left, views.right(0, 0, corner.y, p));
        }
    }
};

// A block with a tile of results, whose operands pass through shared memory.
struct Tiled {
    static constexpr int EACH = Medium::EACH;
    const Job& job;
    const Medium& tile;

    template <class F> static INLINE void for_all(const Job& job, F f) {
        FOR_BLOCKS(block, job.items * job.grid.len()) {
            i64 item = block;
            longlong2 corner = job.grid.take(item);
            Span terms = job.left.reach(corner.x, Medium::SIDE) & job.right.reach(corner.y, Medium::SIDE);
            Sizes sizes{1, job.out.rows.end, max(terms.start, terms.end), job.out.cols.end};
            f(Tiled{job, Medium(sizes, corner.x, corner.y, terms.start)}, item);
        }
    }

    INLINE i64 row(int r) const { return tile.row(r); }
    INLINE i64 col(int c) const { return tile.col(c); }
    INLINE bool has(int r, int c) const { return job.out.has(row(r), col(c)); }

    // Padding would turn an infinity into NaN, so each result counts its own terms. There are fewer than 2^32.
    template <int PLANES, class T, class F> INLINE void sweep(const Views<T>& views, F f) const {
        u32 first[EACH][EACH], count[EACH][EACH];
        EACH_RESULT(tile) {
            Span terms = job.left.reach(row(r), 1) & job.right.reach(col(c), 1);
            first[r][c] = terms.start, count[r][c] = max(terms.end - terms.start, 0ll);
        }
        tile.sweep_rows<PLANES, 1>(views.left, views.right, T(0), nullptr, [&](int r, int c, i64 p, T* left, T* right) {
            if (u32(p) - first[r][c] < count[r][c]) f(r, c, p, left, *right);
        });
    }
};

// A gradient is wide, and is added to.
template <class Form, class T> INLINE void put(const Job& job, const Form& own, View<T> out, T (&values)[Form::EACH][Form::EACH]) {
    EACH_RESULT(own) if (own.has(r, c)) {
        if (job.is_backward) out.template at<T>(0, own.row(r), own.col(c)) += values[r][c];
        else out.set(own.row(r), own.col(c), values[r][c]);
    }
}

template <class Form, class T> INLINE void real(const Job& job) {
    Form::for_all(job, [&](const Form& own, i64 item) {
        T sum[Form::EACH][Form::EACH] = {};
        NO_UNROLL for (i64 reader = 0; reader < job.readers; reader++) {
            own.template sweep<1>(Views<T>(job, item * job.readers + reader), [&](int r, int c, i64, T* left, T right) { sum[r][c] += *left * right; });
        }
        put(job, own, Views<T>(job, item * job.readers).out, sum);
    });
}

// What tells a term from the others of its result, as a number that f32 holds. No readable band has 2^24 terms to a result.
INLINE int label(i64 term) { return int(term) & 0xFFFFFF; }

// A log or tropical product. For the backward pass it writes two planes in its place: each result's largest term
// and its cotangent over the sum of the weights, or else its winner's label and its cotangent.
template <class Form, class T> INLINE void scores(const Job& job) {
    constexpr int EACH = Form::EACH;
    T sign = job.ring == MIN_PLUS ? -1 : 1;
    Form::for_all(job, [&](const Form& own, i64 item) {
        Views<T> views(job, item);
        T top[EACH][EACH], sum[EACH][EACH] = {};
        int winner[EACH][EACH] = {};
        EACH_RESULT(own) top[r][c] = -infinity<T>();
        // The NaN of opposite infinities never wins, so the zero absorbs. An operand's own NaN stays.
        own.template sweep<1>(views, [&](int r, int c, i64 p, T* left, T right) {
            T term = sign * (*left + right);
            if (term > top[r][c] || is_nan(*left) || is_nan(right)) top[r][c] = term, winner[r][c] = label(p);
        });
        if (job.ring == LOG) own.template sweep<1>(views, [&](int r, int c, i64, T* left, T right) { sum[r][c] += exp_or_zero(*left + right - top[r][c]); });
        EACH_RESULT(own) if (own.has(r, c)) {
            i64 row = own.row(r), col = own.col(c);
            bool is_finite = isfinite(top[r][c]), is_log = job.ring == LOG;
            if (job.is_backward) {
                T g = views.given(0, 0, row, col);
                views.out.template at<T>(0, row, col) = is_log ? top[r][c] : T(winner[r][c]);
                views.out.template at<T>(1, row, col) = !is_finite ? 0 : is_log ? g / sum[r][c] : g;
            } else {
                views.out.set(row, col, is_log && is_finite ? top[r][c] + log(sum[r][c]) : sign * top[r][c]);
            }
        }
    });
}

// The gradient of such a product. `left` is those planes, and `right` the other operand.
template <class Form, class T> INLINE void scores_backward(const Job& job) {
    Form::for_all(job, [&](const Form& own, i64 item) {
        Views<T> first(job, item * job.readers);
        T mark[Form::EACH][Form::EACH] = {}, sum[Form::EACH][Form::EACH] = {};
        EACH_RESULT(own) if (own.has(r, c)) mark[r][c] = job.ring == LOG ? first.given(0, 0, own.row(r), own.col(c)) : T(label(own.col(c)));
        NO_UNROLL for (i64 reader = 0; reader < job.readers; reader++) {
            own.template sweep<2>(Views<T>(job, item * job.readers + reader), [&](int r, int c, i64, T* result, T factor) {
                T weight = job.ring == LOG ? exp_or_zero(mark[r][c] + factor - result[0]) : T(mark[r][c] == result[0]);
                if (weight > 0) sum[r][c] += weight * result[1];
            });
        }
        put(job, own, first.out, sum);
    });
}

#define FORMS(family, T)                                                   \
    ROOMY_KERNEL family##_untiled_##T(BY_VALUE Job job) { family<Untiled, T>(job); } \
    ROOMY_KERNEL family##_tiled_##T(BY_VALUE Job job) { family<Tiled, T>(job); }
#define PRODUCTS(T) FORMS(real, T) FORMS(scores, T) FORMS(scores_backward, T)
FOR_WIDE_FLOATS(PRODUCTS)

// Writes all slots of `items` contiguous matrices: the bits of the entries that `from` has, and the bits `fill`.
template <class T> INLINE void copy(const StridedView& from, const EntryGrid& slots, i64 items, T fill, T* out) {
    FOR_THREADS(index, items * slots.len()) {
        i64 item = index;
        longlong2 entry = slots.take(item);
        View<T> matrix{from, item * from.strides[0]};
        out[index] = from.has(entry.x, entry.y) ? matrix.template at<T>(0, entry.x, entry.y) : fill;
    }
}

#define COPY(T, Bits)                                                                         \
    KERNEL copy_##T(BY_VALUE StridedView from, BY_VALUE EntryGrid slots, i64 items, f64 fill, Bits* out) { \
        T zero = convert<T>(fill);                                                            \
        copy(from, slots, items, reinterpret_cast<Bits&>(zero), out);                         \
    }
COPY(f32, u32) COPY(f64, u64) COPY(f16, u16) COPY(bf16, u16)
