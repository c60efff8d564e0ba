// PTX: crates/dioid-rnn/ptx
// One step of an LSTM or a GRU between cuBLAS's products, for all rows and both directions. A thread takes one
// unit of one row. `dioid-rnn/src/fused/cuda` fills the structs.
#include "tile.cuh"

enum Cell { LSTM, RESET_AFTER, RESET_BEFORE };
enum Activation { TANH, SIGMOID, LINEAR, RELU, SOFTSIGN, HARD_SIGMOID, LEGACY_HARD_SIGMOID };

// Which product a kernel goes with: that of `h`, or that of `r * h`.
enum Stage { DIRECT, CANDIDATE };

template <class T> INLINE T ramp(int activation) { return activation == HARD_SIGMOID ? 6 : 5; }

// Comparisons are such that NaN stays.
template <class T> INLINE T activate(int activation, T v) {
    switch (activation) {
        case TANH: return tanh(v);
        case SIGMOID: return 1 / (1 + exp(-v));
        case LINEAR: return v;
        case RELU: return v < 0 ? 0 : v;
        case SOFTSIGN: return v / (1 + fabs(v));
        default: v = (v + ramp<T>(activation) / 2) / ramp<T>(activation); return v < 0 ? 0 : v > 1 ? 1 : v;
    }
}

// `cotangent` times the activation's slope where its value is `y`.
template <class T> INLINE T pull_back(int activation, T y, T cotangent) {
    switch (activation) {
        case TANH: return cotangent * (1 - y * y);
        case SIGMOID: return cotangent * (y * (1 - y));
        case LINEAR: return cotangent;
        case RELU: return y > 0 ? cotangent : 0;
        case SOFTSIGN: return cotangent * ((1 - fabs(y)) * (1 - fabs(y)));
        default: return y > 0 && y < 1 ? cotangent / ramp<T>(activation) : 0;
    }
}

// A call. A *position* counts the steps in the order of a direction's visit.
template <class T> struct Sweep {
    i64 directions, rows, steps, units, backwards, sequences;
    i64 cell, phi, sigma;
    // Where each gate, in Keras's order, starts in a row of sums.
    i64 starts[4];
    // [time, row], or null if all steps are live.
    const bool* live;
    // [direction, sides, gates · units]: none, `b_x`, or `b_x` and `b_h`.
    const T* bias;
    i64 sides;
    // [direction, position, row, planes, pitch], or null: the gates, an inner value, and the old `h`.
    T* saved;
    i64 pitch;
    // [direction, slot, row, unit]: the outputs, or their cotangent.
    Matrices<T> outputs;
    // [direction, row, unit]: `h`, then `c` or `r * h`, then the output that a step repeats, if any does; or their cotangents.
    T *h, *inner, *echo;

    INLINE int gates() const { return cell == LSTM ? 4 : 3; }
};

// [direction, row, gates · units], with the directions `apart`.
template <class T> struct Sums {
    T* data;
    i64 apart;
};

// A thread's unit.
template <class T> struct Place {
    const Sweep<T>& sweep;
    i64 position, direction, row, unit, time;

    INLINE Place(const Sweep<T>& sweep, i64 position, i64 index) : sweep(sweep), position(position), direction(index) {
        unit = take_digit(direction, sweep.units), row = take_digit(direction, sweep.rows);
        time = sweep.backwards || direction == 1 ? sweep.steps - 1 - position : position;
    }

    INLINE bool is_live() const { return !sweep.live || sweep.live[time * sweep.rows + row]; }

    INLINE T& in(Sums<T> sums, int gate) const {
        return sums.data[direction * sums.apart + row * sweep.gates() * sweep.units + sweep.starts[gate] + unit];
    }

    INLINE T biased(Sums<T> sums, int side, int gate) const {
        i64 at = (direction * sweep.sides + side) * sweep.gates() * sweep.units + sweep.starts[gate] + unit;
        return in(sums, gate) + (side < sweep.sides ? sweep.bias[at] : 0);
    }

    INLINE T& saved(int plane) const {
        return sweep.saved[(((direction * sweep.steps + position) * sweep.rows + row) * (sweep.gates() + 2) + plane) * sweep.pitch + unit];
    }

    INLINE void save(int plane, T value) const {
        if (sweep.saved) saved(plane) = value;
    }

    INLINE bool has_output() const { return sweep.sequences || position == sweep.steps - 1; }
    INLINE T& output() const { return sweep.outputs(direction, !sweep.sequences ? 0 : sweep.directions == 1 ? position : time, row, unit); }
};

// From the products `p` of the input and `q` of the state to the new state. Between a GRU's stages, `z` waits in `q`.
template <class T> INLINE void gates(const Sweep<T>& sweep, i64 position, int stage, Sums<T> p, Sums<T> q) {
    FOR_THREADS(index, sweep.directions * sweep.rows * sweep.units) {
        Place<T> own(sweep, position, index);
        bool is_last_stage = sweep.cell != RESET_BEFORE || stage == CANDIDATE;
        if (!own.is_live()) {
            if (!is_last_stage) continue;
            // The kernels' gradients multiply what is saved by slopes of zero.
            NO_UNROLL for (int plane = 0; plane < sweep.gates() + 2; plane++) own.save(plane, 0);
            if (own.has_output()) own.output() = sweep.echo ? sweep.echo[index] : 0;
            continue;
        }
        auto gate = [&](int activation, int which) {
            T value = activate(activation, own.biased(p, 0, which) + own.biased(q, 1, which));
            own.save(which, value);
            return value;
        };
        T h = sweep.h[index], next;
        if (sweep.cell == LSTM) {
            T i = gate(sweep.sigma, 0), f = gate(sweep.sigma, 1), g = gate(sweep.phi, 2), o = gate(sweep.sigma, 3), c = sweep.inner[index];
            own.save(4, c);
            sweep.inner[index] = c = fma(f, c, i * g);
            next = o * activate(sweep.phi, c);
        } else {
            T z, n;
            if (stage == CANDIDATE) {
                z = own.in(q, 0), n = gate(sweep.phi, 2);
            } else {
                z = gate(sweep.sigma, 0);
                T r = gate(sweep.sigma, 1), inner = is_last_stage ? own.biased(q, 1, 2) : r * h;
                own.save(3, inner);
                if (!is_last_stage) {
                    own.in(q, 0) = z, sweep.inner[index] = inner;
                    continue;
                }
                own.save(2, n = activate(sweep.phi, fma(r, inner, own.biased(p, 0, 2))));
            }
            next = fma(z, h, (1 - z) * n);
        }
        own.save(sweep.gates() + 1, h);
        sweep.h[index] = next;
        if (sweep.echo) sweep.echo[index] = next;
        if (own.has_output()) own.output() = next;
    }
}

// A step in reverse: the slopes of `p` and `q`, which differ only if the reset comes after the product. In `h`
// stays the part of the old state's cotangent that needs no product.
template <class T> INLINE void slopes(const Sweep<T>& sweep, i64 position, int stage, Sums<T> p, Sums<T> q) {
    FOR_THREADS(index, sweep.directions * sweep.rows * sweep.units) {
        Place<T> own(sweep, position, index);
        bool is_live = own.is_live();
        if (sweep.cell == RESET_BEFORE && stage == DIRECT) {
            if (!is_live) continue;
            T r = own.saved(1), product = sweep.inner[index];
            sweep.h[index] += product * r;
            own.in(p, 1) = pull_back(sweep.sigma, r, product * own.saved(4));
            continue;
        }
        T shown = (own.has_output() ? own.output() : 0) + (sweep.echo ? sweep.echo[index] : 0);
        if (sweep.echo) sweep.echo[index] = is_live ? 0 : shown;
        if (!is_live) {
            NO_UNROLL for (int gate = 0; gate < sweep.gates(); gate++) own.in(p, gate) = own.in(q, gate) = 0;
            continue;
        }
        T dh = sweep.h[index] + shown;
        if (sweep.cell == LSTM) {
            T i = own.saved(0), f = own.saved(1), g = own.saved(2), o = own.saved(3), c = own.saved(4);
            T squashed = activate(sweep.phi, fma(f, c, i * g)), dc = sweep.inner[index] + pull_back(sweep.phi, squashed, dh * o);
            sweep.h[index] = 0, sweep.inner[index] = dc * f;
            own.in(p, 0) = pull_back(sweep.sigma, i, dc * g), own.in(p, 1) = pull_back(sweep.sigma, f, dc * c);
            own.in(p, 2) = pull_back(sweep.phi, g, dc * i), own.in(p, 3) = pull_back(sweep.sigma, o, dh * squashed);
            continue;
        }
        T z = own.saved(0), n = own.saved(2);
        T dz = pull_back(sweep.sigma, z, dh * (own.saved(4) - n)), dn = pull_back(sweep.phi, n, dh * (1 - z));
        sweep.h[index] = dh * z;
        own.in(p, 0) = dz, own.in(p, 2) = dn;
        if (sweep.cell == RESET_AFTER) {
            T r = own.saved(1);
            own.in(p, 1) = own.in(q, 1) = pull_back(sweep.sigma, r, dn * own.saved(3));
            own.in(q, 0) = dz, own.in(q, 2) = dn * r;
        }
    }
}

#define KERNELS(T)                                                                                                                   \
    KERNEL gates_##T(BY_VALUE Sweep<T> sweep, i64 position, int stage, Sums<T> p, Sums<T> q) { gates(sweep, position, stage, p, q); } \
    KERNEL slopes_##T(BY_VALUE Sweep<T> sweep, i64 position, int stage, Sums<T> p, Sums<T> q) { slopes(sweep, position, stage, p, q); }
FOR_WIDE_FLOATS(KERNELS)

// Leaves in `live` [time, row] only the steps before each row's length.
KERNEL cut_to_lengths(i64 steps, i64 rows, const i64* lengths, bool* live) {
    FOR_THREADS(index, steps * rows) {
        i64 time = index, row = take_digit(time, rows);
        if (time >= lengths[row]) live[index] = false;
    }
}
