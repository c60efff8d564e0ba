// PTX: crates/dioid-tensor/ptx
// Arithmetic, comparisons and the quick functions.
#include "map.cuh"

constexpr int WAYS = 4;
#define CASE(name, value) case name: EACH_WAY { [[maybe_unused]] auto x = xs[way], y = ys[way]; out[way] = value; } break

template <class T> INLINE T sigmoid(T x) {
    T e = exp(-fabs(x));
    return (x < 0 ? e : T(1)) / (1 + e);
}

enum Function { NEG, ABS, EXP, LOG, SQRT, SQUARE, RECIP, TANH, SIGMOID, RELU, SIGN, FLOOR, CEIL, ROUND };

template <class T> INLINE void unary(const Walk& walk, int function) {
    using W = Wide<T>;
    for_places<2, WAYS>(walk, [&](const auto& places) {
        W xs[WAYS], (&ys)[WAYS] = xs, (&out)[WAYS] = xs;
        places.template load<T>(1, xs);
        switch (function) {
            CASE(NEG, -x);
            CASE(ABS, fabs(x));
            CASE(EXP, exp(x));
            CASE(LOG, log(x));
            CASE(SQRT, sqrt(x));
            CASE(SQUARE, x * x);
            CASE(RECIP, 1 / x);
            CASE(TANH, tanh(x));
            CASE(SIGMOID, sigmoid(x));
            CASE(RELU, x <= 0 ? W(0) : x);
            CASE(SIGN, fabs(x) > 0 ? copysign(W(1), x) : x);
            CASE(FLOOR, floor(x));
            CASE(CEIL, ceil(x));
            CASE(ROUND, rint(x));
        }
        places.template store<T>(out);
    });
}

// A number beside a 16-bit float comes as f32.
template <class T> INLINE void load_operand(const Places<3, WAYS>& places, int index, Wide<T> (&values)[WAYS]) {
    if constexpr (same<T, f16> || same<T, bf16>) {
        if (places.walk.operands[index].kind == F32) return places.template load<f32>(index, values);
    }
    places.template load<T>(index, values);
}

// Integers wrap. An integer divisor of 0, which the host refuses, gives 0.
template <class W> INLINE W quotient(W x, W y) { return x / y; }
template <> INLINE i64 quotient(i64 x, i64 y) { return y == 0 ? 0 : y == -1 ? -u64(x) : x / y; }

enum Arithmetic { ADD, SUB, MUL, DIV, MAXIMUM, MINIMUM };

template <class T> INLINE void binary(const Walk& walk, int function) {
    using W = Wide<T>;
    using U = Wrapping<W>;
    for_places<3, WAYS>(walk, [&](const auto& places) {
        W xs[WAYS], ys[WAYS], (&out)[WAYS] = xs;
        load_operand<T>(places, 1, xs);
        load_operand<T>(places, 2, ys);
        switch (function) {
            CASE(ADD, U(x) + U(y));
            CASE(SUB, U(x) - U(y));
            CASE(MUL, U(x) * U(y));
            CASE(DIV, quotient(x, y));
            CASE(MAXIMUM, y > x || is_nan(y) ? y : x);
            CASE(MINIMUM, y < x || is_nan(y) ? y : x);
        }
        places.template store<T>(out);
    });
}

enum Comparison { EQ, NE, LT, LE, GT, GE, AND, OR, NOT, OUTSIDE };

template <class T> INLINE void compare(const Walk& walk, int function) {
    for_places<3, WAYS>(walk, [&](const auto& places) {
        Wide<T> xs[WAYS], ys[WAYS];
        i64 out[WAYS] = {};
        load_operand<T>(places, 1, xs);
        load_operand<T>(places, 2, ys);
        switch (function) {
            CASE(EQ, x == y);
            CASE(NE, x != y);
            CASE(LT, x < y);
            CASE(LE, x <= y);
            CASE(GT, x > y);
            CASE(GE, x >= y);
            CASE(AND, x != 0 && y != 0);
            CASE(OR, x != 0 || y != 0);
            CASE(NOT, x == 0);
            CASE(OUTSIDE, x < 0 || x >= y);
        }
        places.template store<u8>(out);
    });
}

#define UNARY(T) KERNEL unary_##T(BY_VALUE Walk walk, int function) { unary<T>(walk, function); }
#define BINARY(T) KERNEL binary_##T(BY_VALUE Walk walk, int function) { binary<T>(walk, function); }
#define COMPARE(T) KERNEL compare_##T(BY_VALUE Walk walk, int function) { compare<T>(walk, function); }
FOR_FLOATS(UNARY)
FOR_CLASSES(BINARY)
FOR_CLASSES(COMPARE)
