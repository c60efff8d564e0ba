// The arithmetic of the structured models' sweeps.
//
// A sweep is written once for a weight `W`, which is f32 or `Dual`. Log weights are sums of centred scores in f64, so
// that they do not drift, and only exponentials and probabilities are `W`s. A dual number also has the derivative along
// a cost that is added to the scores. So the slope of a log weight is the mean cost of its paths, and the slope of a
// marginal is its part's covariance with the cost. Sums of f64 scores are dual too, without a cost.
#pragma once
#include "common.cuh"

#define FOR_WEIGHTS(X) X(f32, f32) X(f64, Dual)

struct Dual {
    f64 value, slope;

    INLINE Dual(f64 value = 0, f64 slope = 0) : value(value), slope(slope) {}
    INLINE Dual operator-() const { return {-value, -slope}; }
    INLINE Dual operator+(Dual x) const { return {value + x.value, slope + x.slope}; }
    INLINE Dual operator*(Dual x) const { return {value * x.value, slope * x.value + value * x.slope}; }
    INLINE void operator+=(Dual x) { *this = *this + x; }

    INLINE Dual operator/(Dual x) const {
        f64 inverse = 1 / x.value;
        return {value * inverse, (slope - value * inverse * x.slope) * inverse};
    }
};

// The type of a weight's logarithm, and of a long sum of weights.
template <class W> struct Logarithm { using Type = f64; };
template <> struct Logarithm<Dual> { using Type = Dual; };
template <class W> using Log = typename Logarithm<W>::Type;

template <class X> INLINE X value_of(X x) { return x; }
INLINE f64 value_of(Dual x) { return x.value; }
template <class X> INLINE f64 slope_of(X) { return 0; }
INLINE f64 slope_of(Dual x) { return x.slope; }
template <class X> INLINE bool is_finite(X x) { return isfinite(value_of(x)) && isfinite(slope_of(x)); }

INLINE f64 never() { return -infinity<f64>(); }

// ⊗, in which -inf absorbs whatever follows it.
INLINE f64 times(f64 reached, f64 score) { return reached == never() ? reached : reached + score; }
INLINE Dual times(Dual reached, Dual score) { return {times(reached.value, score.value), reached.slope + score.slope}; }

INLINE f64 shifted(f64 x, f64 by) { return x + by; }
INLINE Dual shifted(Dual x, f64 by) { return {x.value + by, x.slope}; }

// What is taken out of terms whose largest is `top`, before their exponentials.
INLINE f64 shift_of(f64 top) { return isfinite(top) ? top : 0; }

INLINE f32 weight_of(f64 x) { return exp(f32(x)); }

// A cost that is not finite counts on every path that is allowed, however unlikely.
INLINE Dual weight_of(Dual x) {
    f64 weight = exp(x.value);
    return {weight, x.value == never() ? 0 : isfinite(x.slope) ? weight * x.slope : x.slope};
}

INLINE f64 log_of(f32 x) { return log(x); }
INLINE Dual log_of(Dual x) { return {log(x.value), x.slope / x.value}; }

// A share of a marginal. Where that is 0, the share may be anything.
template <class W> INLINE W passed(W marginal, const W& share) { return value_of(marginal) == 0 ? W(0) : marginal * share; }

// ⊕ of the first `count` terms. With `shares`, it stores each one's part of the sum, so far apart.
template <class W, int N> INLINE Log<W> add_up(const Log<W> (&terms)[N], int count, W* shares, i64 apart) {
    f64 top = never();
    UNROLL for (int k = 0; k < N; k++) if (k < count) top = fmax(top, value_of(terms[k]));
    f64 shift = shift_of(top);
    W weights[N], sum = 0;
    UNROLL for (int k = 0; k < N; k++) if (k < count) sum += weights[k] = weight_of(shifted(terms[k], -shift));
    if (shares) {
        W inverse = W(1) / sum;
        UNROLL for (int k = 0; k < N; k++) if (k < count) shares[k * apart] = weights[k] * inverse;
    }
    return shifted(log_of(sum), shift);
}

// The first of the largest terms. NaN beats all.
struct Leader {
    f64 score = never();
    i64 index = 0;

    INLINE void meet(f64 term, i64 at) {
        if (term > score || is_nan(term)) score = term, index = at;
    }
};

template <int N> INLINE Leader leader_of(const f64 (&terms)[N], int count) {
    Leader leader;
    UNROLL for (int k = 0; k < N; k++) if (k < count) leader.meet(terms[k], k);
    return leader;
}

// Finds what to take out of the scores of one choice. `dioid-struct/src/centring.rs` has the rule and its reasons.
struct Centring {
    // The least size of each sign, and the largest of all.
    f64 above = infinity<f64>(), below = infinity<f64>(), far = 0;

    // False for an ordinary score, after which no other matters.
    INLINE bool meet(f64 score) {
        if (isfinite(score)) {
            if (score > 0) above = fmin(above, score);
            else below = fmin(below, -score);
            far = fmax(far, fabs(score));
        }
        return !(fabs(score) < 1024);
    }

    INLINE f64 shift() const {
        f64 near = fmin(above, below), opposite = fmax(above, below);
        bool is_huge = near >= 1 << 27;
        bool is_worthwhile = isfinite(opposite) ? is_huge && opposite >= 1ll << 40 && isfinite(far + near)
                                                : isfinite(near) && near >= 1024 && (far - near <= near || is_huge);
        return !is_worthwhile ? 0 : above <= below ? near : -near;
    }
};

// That of `count` scores.
template <class F> INLINE f64 centring(i64 count, F score) {
    Centring all;
    NO_UNROLL for (i64 at = 0; at < count && all.meet(score(at));) at++;
    return all.shift();
}
