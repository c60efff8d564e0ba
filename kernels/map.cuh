// Elementwise work on views with any strides. `dioid-tensor/src/cuda/map.rs` fills the structs.
#pragma once
#include "quads.cuh"

constexpr int MOST_AXES = 8;

enum Kind { F32, F64, F16, BF16, BOOL, I64, I32, I16, U16, I8, U8 };

// Stands for any integer type or bool, chosen at run time: that saves seven copies of each kernel.
struct integer;
#define FOR_CLASSES(X) FOR_FLOATS(X) X(integer)

// Calls `f` with a value of the stored type.
template <class T, class F> INLINE void with_type(int kind, F f) {
    if constexpr (same<T, integer>) {
        switch (kind) {
            case I64: return f(i64());
            case I32: return f(i32());
            case I16: return f(i16());
            case U16: return f(u16());
            case I8: return f(i8());
            default: return f(u8());
        }
    } else {
        f(T());
    }
}

// The type in which sums of integers wrap.
template <class W> struct Wrapped { using Type = W; };
template <> struct Wrapped<i64> { using Type = u64; };
template <class W> using Wrapping = typename Wrapped<W>::Type;

struct Operand {
    // The address of its first element, or the bits of its only one.
    u64 data;
    int kind;
    // An operand is *packed* if each four steps along axis 0 are an aligned quad. Only a packed output has packed inputs.
    short is_constant, is_packed;
    i64 strides[MOST_AXES];
};

// Axes go from the innermost outwards. Operand 0 is the output.
struct Walk {
    i64 len, rank, sizes[MOST_AXES];
    Operand operands[4];
};

template <class S> INLINE S from_bits(u64 bits) {
    if constexpr (same<S, f64>) return __longlong_as_double(bits);
    else if constexpr (same<S, f32>) return __uint_as_float(bits);
    else if constexpr (same<S, f16>) return __ushort_as_half(bits);
    else if constexpr (same<S, bf16>) return bf16(__nv_bfloat16_raw{u16(bits)});
    else return S(bits);
}

#define EACH_WAY UNROLL for (int way = 0; way < WAYS; way++)

// A thread's elements: a quad if the output is packed, and otherwise a block apart. All their loads are issued before
// any is needed.
template <int OPERANDS, int WAYS> struct Places {
    const Walk& walk;
    i64 first, at[OPERANDS][WAYS] = {};
    int gap;
    bool is_quad;

    INLINE bool is_live(int way) const { return first + way * gap < walk.len; }

    // The block's elements begin at `start`.
    INLINE Places(const Walk& walk, i64 start) : walk(walk) {
        bool is_packed = WAYS == QUAD && walk.operands[0].is_packed;
        first = start + threadIdx.x * (is_packed ? QUAD : 1), gap = is_packed ? 1 : blockDim.x;
        is_quad = is_packed && is_live(WAYS - 1);
        i64 index[WAYS];
        EACH_WAY index[way] = is_live(way) ? first + way * gap : first;
        if (is_quad) {
            NO_UNROLL for (int axis = 0; axis < walk.rank - 1; axis++) advance(0, axis, take_digit(index[0], walk.sizes[axis]));
            advance(0, walk.rank - 1, index[0]);
            UNROLL for (int i = 0; i < OPERANDS; i++) EACH_WAY at[i][way] = at[i][0] + way * walk.operands[i].strides[0];
            return;
        }
        NO_UNROLL for (int axis = 0; axis < walk.rank - 1; axis++) {
            EACH_WAY advance(way, axis, take_digit(index[way], walk.sizes[axis]));
        }
        EACH_WAY advance(way, walk.rank - 1, index[way]);
    }

    INLINE void advance(int way, int axis, i64 steps) {
        UNROLL for (int i = 0; i < OPERANDS; i++) at[i][way] += steps * walk.operands[i].strides[axis];
    }

    template <class T> INLINE void load(int index, Wide<T> (&values)[WAYS]) const {
        const Operand& operand = walk.operands[index];
        with_type<T>(operand.kind, [&](auto like) {
            using S = decltype(like);
            auto data = reinterpret_cast<const S*>(operand.data);
            if constexpr (WAYS == QUAD) {
                if (is_quad && operand.is_packed) return load_quad(data + at[index][0], values);
            }
            if (operand.is_constant) {
                EACH_WAY values[way] = Wide<T>(from_bits<S>(operand.data));
            } else {
                EACH_WAY values[way] = Wide<T>(data[at[index][way]]);
            }
        });
    }

    template <class T, class V> INLINE void store(const V (&values)[WAYS]) const {
        const Operand& operand = walk.operands[0];
        with_type<T>(operand.kind, [&](auto like) {
            using S = decltype(like);
            auto data = reinterpret_cast<S*>(operand.data);
            Quad<S> quad;
            EACH_WAY quad.values[way] = convert<S>(values[way]);
            if (is_quad) return store_quad(data + at[0][0], quad);
            EACH_WAY if (is_live(way)) data[at[0][way]] = quad.values[way];
        });
    }
};

template <int OPERANDS, int WAYS, class F> INLINE void for_places(const Walk& walk, F f) {
    i64 span = i64(blockDim.x) * WAYS;
    NO_UNROLL for (i64 start = blockIdx.x * span; start < walk.len; start += gridDim.x * span) {
        Places<OPERANDS, WAYS> places(walk, start);
        if (places.is_live(0)) f(places);
    }
}
