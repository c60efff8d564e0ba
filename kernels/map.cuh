// Elementwise work on views with any strides. `dioid-tensor/src/cuda/map.rs` fills the structs.
#pragma once
#include "common.cuh"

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

struct Operand {
    // The address of its first element, or the bits of its only one.
    u64 data;
    int kind, is_constant;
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

// A thread's elements, a block apart. All their loads are issued before any is needed.
template <int OPERANDS, int WAYS> struct Places {
    const Walk& walk;
    i64 first, at[OPERANDS][WAYS] = {};

    INLINE bool is_live(int way) const { return first + way * blockDim.x < walk.len; }

    INLINE Places(const Walk& walk, i64 first) : walk(walk), first(first) {
        i64 index[WAYS];
        EACH_WAY index[way] = is_live(way) ? first + way * blockDim.x : first;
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
            if (operand.is_constant) {
                EACH_WAY values[way] = Wide<T>(from_bits<S>(operand.data));
            } else {
                EACH_WAY values[way] = Wide<T>(reinterpret_cast<const S*>(operand.data)[at[index][way]]);
            }
        });
    }

    template <class T, class V> INLINE void store(const V (&values)[WAYS]) const {
        const Operand& operand = walk.operands[0];
        with_type<T>(operand.kind, [&](auto like) {
            using S = decltype(like);
            EACH_WAY if (is_live(way)) reinterpret_cast<S*>(operand.data)[at[0][way]] = convert<S>(values[way]);
        });
    }
};

template <int OPERANDS, int WAYS, class F> INLINE void for_places(const Walk& walk, F f) {
    i64 span = i64(blockDim.x) * WAYS;
    NO_UNROLL for (i64 first = blockIdx.x * span + threadIdx.x; first < walk.len; first += gridDim.x * span) {
        f(Places<OPERANDS, WAYS>(walk, first));
    }
}
