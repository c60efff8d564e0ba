// PTX: crates/dioid-approx/ptx
// Approximate multipliers. `dioid-approx/src/cpu` explains each one, and `dioid-approx/src/cuda.rs` fills the structs.
// Both operands of a sum are [groups, lines, terms], the activation first.
#include "map.cuh"
#include "tile.cuh"

constexpr int FRACTION = (1 << 23) - 1, ONE = 127 << 23, SIGN = 1 << 31, MOST_TERMS = 24;

INLINE int bits(f32 x) { return __float_as_int(x); }
INLINE f32 of_bits(int x) { return __int_as_float(x); }
INLINE int exponent(f32 x) { return bits(x) >> 23 & 255; }

// The signed power of two in `x`: a zero if `x` is subnormal.
INLINE f32 power(f32 x) { return of_bits(bits(x) & ~FRACTION); }

// Some adjacent bits of a number: it under the mask `upto`, less it under the mask `above`.
struct Term {
    int upto, above;
};

// How one operand becomes codes.
struct Scale {
    f32 scale;
    int zero_point;

    INLINE int code(f32 x, int least) const {
        return __float2int_rn(fminf(fmaxf(x / scale, least - zero_point), least + 255 - zero_point)) + zero_point;
    }
};

enum Design { TRUNCATED, MITCHELL, TABLE, CIRCUIT };

struct Unit {
    i64 design;
    // Truncated: the terms of the activation, and their partners. Mitchell: the first term chops.
    i64 count;
    Term terms[2][MOST_TERMS];
    // A float table has rows of `stride`, and drops `shift` bits of a fraction. A circuit's entries are u16, less `offset`.
    u64 table;
    i64 stride, shift, offset;
    // A circuit's least code, and the scales of both operands.
    i64 least;
    const Scale* scales;

    INLINE f32 entry(f32 x, f32 w) const {
        u32 at = ((bits(x) & FRACTION) >> int(shift)) * u32(stride) + ((bits(w) & FRACTION) >> int(shift));
        return __ldg(reinterpret_cast<const f32*>(table) + at);
    }

    INLINE u32 raised_entry(u8 x, u8 w) const { return __ldg(reinterpret_cast<const u16*>(table) + (x << 8 | w)); }

    INLINE f32 of_significands(f32 x, f32 w) const {
        if (design == TABLE) return entry(x, w);
        int a = bits(x) & FRACTION, b = bits(w) & FRACTION, chop = terms[0][0].upto;
        if (design == MITCHELL) return of_bits(ONE + (a & chop) + (b & chop));
        a |= FRACTION + 1, b |= FRACTION + 1;
        u64 sum = 0;
        NO_UNROLL for (int i = 0; i < count; i++) sum += u64(u32((a & terms[0][i].upto) - (a & terms[0][i].above))) * u32(b & terms[1][i].upto);
        return __ull2float_rn(sum) * of_bits(ONE - (46 << 23));
    }

    // The float that a sum of a circuit's units stands for.
    INLINE f32 of_units(i64 units) const { return f64(units) * (f64(scales[0].scale) * f64(scales[1].scale)); }

    // The definition.
    INLINE f32 product(f32 x, f32 w) const {
        if (design == CIRCUIT) {
            if (!isfinite(x) || !isfinite(w)) return x * w;
            int qx = scales[0].code(x, least), qw = scales[1].code(w, least), zx = scales[0].zero_point, zw = scales[1].zero_point;
            return of_units(int(raised_entry(qx, qw)) - int(offset) - zw * qx - zx * (qw - zw));
        }
        int ex = exponent(x), ew = exponent(w);
        if (ex == 0 || ex == 255 || ew == 0 || ew == 255) return (ex ? x : power(x)) * (ew ? w : power(w));
        f32 inner = of_significands(x, w);
        int biased = ex + ew + exponent(inner) - 2 * 127;
        int size = biased <= 0 ? 0 : biased >= 255 ? 255 << 23 : biased << 23 | (bits(inner) & FRACTION);
        return of_bits(((bits(x) ^ bits(w)) & SIGN) | size);
    }
};

KERNEL multiply(BY_VALUE Walk walk, BY_VALUE Unit unit) {
    for_places<3, 1>(walk, [&](const auto& places) {
        f32 x[1], w[1];
        places.template load<f32>(1, x);
        places.template load<f32>(2, w);
        x[0] = unit.product(x[0], w[0]);
        places.template store<f32>(x);
    });
}

// Writes `given`, or if there is a range the scale that covers it. The range holds 0.
KERNEL resolve(Scale given, const f32* low, const f32* high, int is_signed, Scale* out) {
    if (threadIdx.x > 0) return;
    if (low) {
        f64 least = *low, most = *high;
        given.scale = fmaxf(f32(is_signed ? fmax(most, -least) / 127 : (most - least) / 255), of_bits(1 << 23));
        given.zero_point = is_signed ? 0 : __double2int_rn(-least / f64(given.scale));
    }
    *out = given;
}

// Calls `f(item, line, term)` for each element of [items, m, k], in the order of the memory of `out`.
template <class T, class F> INLINE void for_elements(const Sizes& sizes, Matrices<T> out, F f) {
    FOR_THREADS(thread, sizes.items * sizes.m * sizes.k) {
        i64 item = thread, line, term;
        if (out.has_rows()) term = take_digit(item, sizes.k), line = take_digit(item, sizes.m);
        else line = take_digit(item, sizes.m), term = take_digit(item, sizes.k);
        f(item, line, term);
    }
}

// One side's terms of a truncated multiplier, a plane each. A subnormal number has none.
KERNEL expand(BY_VALUE Unit unit, int side, BY_VALUE Sizes sizes, Matrices<f32> x, Matrices<f32> out) {
    for_elements(sizes, out, [&](i64 item, i64 line, i64 term) {
        f32 value = x(0, item, line, term);
        int own = exponent(value) ? bits(value) : 0;
        NO_UNROLL for (int i = 0; i < unit.count; i++) {
            out(i, item, line, term) = of_bits(own & unit.terms[side][i].upto) - of_bits(own & unit.terms[side][i].above);
        }
    });
}

KERNEL quantise(BY_VALUE Unit unit, int side, BY_VALUE Sizes sizes, Matrices<f32> x, Matrices<u8> out) {
    Scale scale = unit.scales[side];
    for_elements(sizes, out, [&](i64 item, i64 line, i64 term) { out(0, item, line, term) = scale.code(x(0, item, line, term), unit.least); });
}

// Sums in which `add(sum, x, w)` adds nothing for a zero, and may be wrong for what is huge or not finite.
template <class F> INLINE void float_sums(const Sizes& sizes, Matrices<f32> x, Matrices<f32> w, Matrices<f32> out, F add) {
    Large::for_all(sizes, [&](const Large& tile) {
        f32 sum[4][4] = {};
        tile.sweep_rows<1, 1, 2>(x, w, 0.0f, nullptr, [&](int r, int c, i64, f32* a, f32* b) { sum[r][c] = add(sum[r][c], *a, *b); });
        EACH_RESULT(tile) if (tile.has(r, c)) tile.at(out, r, c) = sum[r][c];
    });
}

// The activation's fraction is added to the weight's bits, and its power of two comes with the multiply-add.
ROOMY_KERNEL mitchell(BY_VALUE Unit unit, BY_VALUE Sizes sizes, Matrices<f32> x, Matrices<f32> w, Matrices<f32> out) {
    int chop = unit.terms[0][0].upto;
    float_sums(sizes, x, w, out, [&](f32 sum, f32 a, f32 b) {
        return exponent(b) ? fmaf(of_bits((bits(b) & chop) + (bits(a) & chop & FRACTION)), power(a), sum) : sum;
    });
}

ROOMY_KERNEL table(BY_VALUE Unit unit, BY_VALUE Sizes sizes, Matrices<f32> x, Matrices<f32> w, Matrices<f32> out) {
    float_sums(sizes, x, w, out, [&](f32 sum, f32 a, f32 b) { return fmaf(unit.entry(a, b) * power(b), power(a), sum); });
}

// Exact sums of a circuit's entries: modulo 2^32, or as floats and with the zero points' terms.
template <class Out> INLINE void circuit_sums(const Unit& unit, const Sizes& sizes, Matrices<u8> x, Matrices<u8> w, Matrices<Out> out) {
    constexpr bool SCALED = same<Out, f32>;
    u8 flip = unit.least;
    Large::for_all(sizes, [&](const Large& tile) {
        // The codes of each row and column are summed too, less the least code.
        u64 sum[4][4] = {}, rows[4] = {}, cols[4] = {};
        tile.sweep_rows<1, 1>(x, w, u8(0), nullptr, [&](int r, int c, i64, u8* a, u8* b) {
            sum[r][c] += unit.raised_entry(*a, *b);
            if (SCALED && c == 0) rows[r] += u8(*a ^ flip);
            if (SCALED && r == 0) cols[c] += u8(*b ^ flip);
        });
        EACH_RESULT(tile) if (tile.has(r, c)) {
            i64 units = sum[r][c] - sizes.k * unit.offset;
            if constexpr (SCALED) {
                i64 zx = unit.scales[0].zero_point, zw = unit.scales[1].zero_point, least = sizes.k * unit.least;
                tile.at(out, r, c) = unit.of_units(units - zw * (i64(rows[r]) + least) - zx * (i64(cols[c]) + least - sizes.k * zw));
            } else {
                tile.at(out, r, c) = units;
            }
        }
    });
}

#define CIRCUIT_SUMS(Out)                                                                                                  \
    ROOMY_KERNEL circuit_##Out(BY_VALUE Unit unit, BY_VALUE Sizes sizes, Matrices<u8> x, Matrices<u8> w, Matrices<Out> out) { \
        circuit_sums(unit, sizes, x, w, out);                                                                              \
    }
CIRCUIT_SUMS(f32) CIRCUIT_SUMS(i32)

// Adds the bias, after computing from the definition each sum whose operands or products may reach 2^125.
// The tops are each line's largest size.
KERNEL mend(BY_VALUE Unit unit, BY_VALUE Sizes sizes, Matrices<f32> x, Matrices<f32> w, const f32* x_tops, const f32* w_tops, const f32* bias, f32* out) {
    FOR_THREADS(index, sizes.items * sizes.m * sizes.n) {
        i64 item = index, col = take_digit(item, sizes.n), row = take_digit(item, sizes.m);
        f32 of_row = x_tops[item * sizes.m + row], of_col = w_tops[item * sizes.n + col], sum = out[index];
        int a = exponent(of_row) - 127, b = exponent(of_col) - 127;
        if (is_nan(of_row) || is_nan(of_col)) {
            sum = not_a_number<f32>();
        } else if (max(max(a, b), a + b) > 124) {
            f64 exact = 0;
            NO_UNROLL for (i64 p = 0; p < sizes.k; p++) exact += unit.product(x(0, item, row, p), w(0, item, col, p));
            sum = exact;
        }
        out[index] = bias ? sum + bias[item * sizes.n + col] : sum;
    }
}
