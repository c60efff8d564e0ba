// PTX: crates/dioid-tensor/ptx
// PTX may use local memory.
// Functions whose code is too long to unroll. `sin` and `cos` keep an array for huge arguments.
#include "map.cuh"

enum Function { EXPM1, LOG1P, SIN, COS, POWER };

template <class T> INLINE void long_function(const Walk& walk, int function, f64 exponent) {
    for_places<2, 1>(walk, [&](const auto& places) {
        Wide<T> values[1], &x = values[0];
        places.template load<T>(1, values);
        switch (function) {
            case EXPM1: x = expm1(x); break;
            case LOG1P: x = log1p(x); break;
            case SIN: x = sin(x); break;
            case COS: x = cos(x); break;
            case POWER: x = pow(x, Wide<T>(exponent)); break;
        }
        places.template store<T>(values);
    });
}

#define LONG(T) \
    KERNEL long_function_##T(BY_VALUE Walk walk, int function, f64 exponent) { long_function<T>(walk, function, exponent); }
FOR_FLOATS(LONG)
