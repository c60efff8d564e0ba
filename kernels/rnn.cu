// PTX: crates/dioid-rnn/ptx
// One step of an LSTM or a GRU between cuBLAS's products, for all rows and both directions. A thread takes one
// unit of one row. `dioid-rnn/src/fused/cuda` fills the structs.
//
// States and sums are wide. In a 16-bit layer, whatever a product will read is also written *rounded*, to a second array
// of the same layout.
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

// `cotangent` times the activation's derivative where its value is `y`.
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
    // `width` is that of `h`, which a projection may make less than `units`.
    i64 directions, rows, steps, units, width, backwards, sequences;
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
    T *h, *inner, *repeated;
    // Shaped as `h`, in the backward pass: the product that took the following step's deltas back to its `h`.
    const T* carried;
    // The rounded `h` and `r * h` of the forward pass, or null; and whether rounding is to bf16.
    u16 *rounded_h, *rounded_inner;
    i64 is_bf16;

    INLINE int gates() const { return cell == LSTM ? 4 : 3; }
};

// A product's results or factors, as [direction, row, column], with `direction_stride` from one direction to the next.
template <class T> struct Sums {
    T* data;
    u16* rounded;
    i64 direction_stride;
};

// An element that may have a rounded copy.
template <class T> struct Mirrored {
    T* data;
    u16* rounded;
    i64 at;
    bool is_bf16;

    INLINE operator T() const { return data[at]; }

    INLINE T operator=(T value) const {
        if constexpr (same<T, f32>) {
            if (rounded) rounded[at] = is_bf16 ? __nv_bfloat16_raw(bf16(value)).x : __half_as_ushort(f16(value));
        }
        return data[at] = value;
    }
};

// A thread's unit, in rows of `len` of them.
template <class T> struct Place {
    const Sweep<T>& sweep;
    i64 position, index, len, direction, row, unit;

    INLINE Place(const Sweep<T>& sweep, i64 position, i64 index, i64 len)
        : sweep(sweep), position(position), index(index), len(len), direction(index) {
        unit = take_digit(direction, len), row = take_digit(direction, sweep.rows);
    }

    INLINE i64 time(i64 at) const { return sweep.backwards || direction == 1 ? sweep.steps - 1 - at : at; }
    INLINE bool is_live(i64 at) const { return !sweep.live || sweep.live[time(at) * sweep.rows + row]; }
    INLINE bool is_live() const { return is_live(position); }

    INLINE Mirrored<T> mirrored(T* data, u16* rounded, i64 at) const { return {data, rounded, at, sweep.is_bf16 != 0}; }

    INLINE Mirrored<T> in(Sums<T> values) const {
        return mirrored(values.data, values.rounded, direction * values.direction_stride + row * len + unit);
    }

    INLINE Mirrored<T> in(Sums<T> sums, int gate) const {
        return mirrored(sums.data, sums.rounded, direction * sums.direction_stride + row * sweep.gates() * sweep.units + sweep.starts[gate] + unit);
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
    INLINE T& output() const { return sweep.outputs(direction, !sweep.sequences ? 0 : sweep.directions == 1 ? position : time(position), row, unit); }

    // Ends a live step with its new `h`.
    INLINE void emit(T next) const {
        save(sweep.gates() + 1, sweep.h[index]);
        mirrored(sweep.h, sweep.rounded_h, index) = next;
        if (sweep.repeated) sweep.repeated[index] = next;
        if (has_output()) output() = next;
    }

    // Ends a step that is not live.
    INLINE void skip() const {
        if (has_output()) output() = sweep.repeated ? sweep.repeated[index] : 0;
    }

    // Either of those in reverse. A live step takes the whole cotangent of its new `h`; any other gets 0 and leaves it.
    INLINE T take_cotangent() const {
        T shown = (has_output() ? output() : 0) + (sweep.repeated ? sweep.repeated[index] : 0), dh = sweep.h[index];
        if (position + 1 < sweep.steps && is_live(position + 1)) dh += sweep.carried[index];
        bool takes = is_live();
        if (sweep.repeated) sweep.repeated[index] = takes ? 0 : shown;
        sweep.h[index] = takes ? 0 : dh;
        return takes ? dh + shown : 0;
    }
};

// From the products `p` of the input and `q` of the state to the new state. Between a GRU's stages, `z` waits in `q`.
// If a projection follows, `m` gets what it multiplies, and `emit_projected` ends the step.
template <class T> INLINE void gates(const Sweep<T>& sweep, i64 position, int stage, Sums<T> p, Sums<T> q, Sums<T> m) {
    FOR_THREADS(index, sweep.directions * sweep.rows * sweep.units) {
        Place<T> own(sweep, position, index, sweep.units);
        bool is_last_stage = sweep.cell != RESET_BEFORE || stage == CANDIDATE;
        if (!own.is_live()) {
            if (!is_last_stage) continue;
            // The kernels' gradients multiply what is saved by deltas of zero.
            NO_UNROLL for (int plane = 0; plane < sweep.gates() + 2; plane++) own.save(plane, 0);
            if (m.data) own.in(m) = 0;
            else own.skip();
            continue;
        }
        auto gate = [&](int activation, int which) {
            T value = activate(activation, own.biased(p, 0, which) + own.biased(q, 1, which));
            own.save(which, value);
            return value;
        };
        T next;
        if (sweep.cell == LSTM) {
            T i = gate(sweep.sigma, 0), f = gate(sweep.sigma, 1), g = gate(sweep.phi, 2), o = gate(sweep.sigma, 3), c = sweep.inner[index];
            own.save(4, c);
            sweep.inner[index] = c = fma(f, c, i * g);
            next = o * activate(sweep.phi, c);
        } else {
            T h = sweep.h[index], z, n;
            if (stage == CANDIDATE) {
                z = own.in(q, 0), n = gate(sweep.phi, 2);
            } else {
                z = gate(sweep.sigma, 0);
                T r = gate(sweep.sigma, 1), inner = is_last_stage ? own.biased(q, 1, 2) : r * h;
                own.save(3, inner);
                if (!is_last_stage) {
                    own.in(q, 0) = z, own.mirrored(sweep.inner, sweep.rounded_inner, index) = inner;
                    continue;
                }
                own.save(2, n = activate(sweep.phi, fma(r, inner, own.biased(p, 0, 2))));
            }
            next = fma(z, h, (1 - z) * n);
        }
        // A projected `h` does not fill its plane, all of which a loop may copy.
        if (m.data) own.in(m) = next, own.save(sweep.gates() + 1, 0);
        else own.emit(next);
    }
}

// Ends a step whose new `h` a projection gave.
template <class T> INLINE void emit_projected(const Sweep<T>& sweep, i64 position, Sums<T> h) {
    FOR_THREADS(index, sweep.directions * sweep.rows * sweep.width) {
        Place<T> own(sweep, position, index, sweep.width);
        if (own.is_live()) own.emit(own.in(h));
        else own.skip();
    }
}

// Begins such a step in reverse: `dh` gets the cotangent that the projection takes back.
template <class T> INLINE void take_projected(const Sweep<T>& sweep, i64 position, Sums<T> dh) {
    FOR_THREADS(index, sweep.directions * sweep.rows * sweep.width) {
        Place<T> own(sweep, position, index, sweep.width);
        own.in(dh) = own.take_cotangent();
    }
}

// A step in reverse: the gate deltas, or gradients of `p` and `q`, which differ only if the reset comes after the
// product. In `h` stays the part of the old state's cotangent that needs no product. With a projection, `m` brings the
// cotangent of what that multiplied, and gets its value.
template <class T> INLINE void deltas(const Sweep<T>& sweep, i64 position, int stage, Sums<T> p, Sums<T> q, Sums<T> m) {
    FOR_THREADS(index, sweep.directions * sweep.rows * sweep.units) {
        Place<T> own(sweep, position, index, sweep.units);
        bool is_live = own.is_live();
        if (sweep.cell == RESET_BEFORE && stage == DIRECT) {
            if (!is_live) continue;
            T r = own.saved(1), product = sweep.inner[index];
            sweep.h[index] += product * r;
            own.in(p, 1) = pull_back(sweep.sigma, r, product * own.saved(4));
            continue;
        }
        T dh = m.data ? T(own.in(m)) : own.take_cotangent();
        if (!is_live) {
            NO_UNROLL for (int gate = 0; gate < sweep.gates(); gate++) own.in(p, gate) = own.in(q, gate) = 0;
            if (m.data) own.in(m) = 0;
            continue;
        }
        if (sweep.cell == LSTM) {
            T i = own.saved(0), f = own.saved(1), g = own.saved(2), o = own.saved(3), c = own.saved(4);
            T activated = activate(sweep.phi, fma(f, c, i * g)), dc = sweep.inner[index] + pull_back(sweep.phi, activated, dh * o);
            sweep.inner[index] = dc * f;
            if (m.data) own.in(m) = o * activated;
            own.in(p, 0) = pull_back(sweep.sigma, i, dc * g), own.in(p, 1) = pull_back(sweep.sigma, f, dc * c);
            own.in(p, 2) = pull_back(sweep.phi, g, dc * i), own.in(p, 3) = pull_back(sweep.sigma, o, dh * activated);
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

#define KERNELS(T)                                                                                                      \
    KERNEL gates_##T(BY_VALUE Sweep<T> sweep, i64 position, int stage, Sums<T> p, Sums<T> q, Sums<T> m) {               \
        gates(sweep, position, stage, p, q, m);                                                                         \
    }                                                                                                                   \
    KERNEL deltas_##T(BY_VALUE Sweep<T> sweep, i64 position, int stage, Sums<T> p, Sums<T> q, Sums<T> m) {              \
        deltas(sweep, position, stage, p, q, m);                                                                        \
    }                                                                                                                   \
    KERNEL emit_projected_##T(BY_VALUE Sweep<T> sweep, i64 position, Sums<T> h) { emit_projected(sweep, position, h); } \
    KERNEL take_projected_##T(BY_VALUE Sweep<T> sweep, i64 position, Sums<T> dh) { take_projected(sweep, position, dh); }
FOR_WIDE_FLOATS(KERNELS)

// Leaves in `live` [time, row] only the steps before each row's length. A row whose length is out of range
// takes all steps, from a state of NaN.
KERNEL cut_to_lengths(i64 steps, i64 rows, const i64* lengths, bool* live) {
    FOR_THREADS(index, steps * rows) {
        i64 time = index, row = take_digit(time, rows);
        bool is_faulty = u64(lengths[row]) > u64(steps);
        if (is_faulty || time >= lengths[row]) live[index] = is_faulty;
    }
}
