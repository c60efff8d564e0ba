//! The squared distances of a vector of tiles, and their gradient.
//!
//! `series` holds the tiles' steps of `x` and then of `y`, each as a vector for each feature. Both kernels take
//! four columns at once, so that each load of `x` serves four independent sums.

use dioid_cpu::dispatch;
use dioid_cpu::simd::{Isa, Level, Real, Vector};

const BLOCK: usize = 4;

/// Writes `scale · ‖x[i] - y[j]‖²` for as many rows as `out` has.
#[inline(never)]
pub fn scores<T: Real>(
    level: Level,
    [rows, cols]: [usize; 2],
    (features, scale): (usize, f64),
    series: &[T],
    out: &mut [T],
) {
    dispatch!(level, |isa| {
        let lanes = isa.lanes::<T>();
        let (pitch, scale) = (features * lanes, Vector::of(isa, scale));
        let (x, y) = series.split_at(rows * pitch);
        for (i, line) in out.chunks_exact_mut(cols * lanes).enumerate() {
            let x = &x[i * pitch..][..pitch];
            for (block, out) in line.chunks_exact_mut(BLOCK * lanes).enumerate() {
                let (mut ys, mut sums) = ([x; BLOCK], [Vector::of(isa, 0.0); BLOCK]);
                for at in 0..BLOCK {
                    ys[at] = &y[(block * BLOCK + at) * pitch..][..pitch];
                }
                for feature in 0..features {
                    let own = feature * lanes..(feature + 1) * lanes;
                    for at in 0..BLOCK {
                        let difference = Vector::load(isa, &x[own.clone()])
                            - Vector::load(isa, &ys[at][own.clone()]);
                        // In f64 the bits are those of `Derived::score`, so that every search decides a tie alike.
                        sums[at] = match size_of::<T>() {
                            8 => sums[at] + difference * difference,
                            _ => difference.mul_add(difference, sums[at]),
                        };
                    }
                }
                for at in 0..BLOCK {
                    (sums[at] * scale).store(&mut out[at * lanes..][..lanes]);
                }
            }
        }
    });
}

/// Writes the gradient of `Σ weights · scores`, in the layout of `series`, for as many rows as `weights` has.
#[inline(never)]
pub fn gradients<T: Real>(
    level: Level,
    [rows, cols]: [usize; 2],
    (features, scale): (usize, f64),
    series: &[T],
    weights: &[T],
    out: &mut [T],
) {
    out.fill(T::zero());
    dispatch!(level, |isa| {
        let lanes = isa.lanes::<T>();
        let (pitch, scale) = (features * lanes, Vector::of(isa, 2.0 * scale));
        let ((x, y), (of_x, of_y)) =
            (series.split_at(rows * pitch), out.split_at_mut(rows * pitch));
        for first in (0..cols).step_by(BLOCK) {
            for feature in (0..pitch).step_by(lanes) {
                let [mut own, mut sums] = [[Vector::of(isa, 0.0); BLOCK]; 2];
                for at in 0..BLOCK {
                    own[at] = Vector::load(isa, &y[(first + at) * pitch + feature..][..lanes]);
                }
                for (i, line) in weights.chunks_exact(cols * lanes).enumerate() {
                    let (here, weights) =
                        (i * pitch + feature, &line[first * lanes..][..BLOCK * lanes]);
                    let (x, mut sum) =
                        (Vector::load(isa, &x[here..][..lanes]), Vector::of(isa, 0.0));
                    for at in 0..BLOCK {
                        let (weight, difference) =
                            (Vector::load(isa, &weights[at * lanes..][..lanes]), x - own[at]);
                        (sums[at], sum) =
                            (weight.mul_add(difference, sums[at]), weight.mul_add(difference, sum));
                    }
                    let of_x = &mut of_x[here..][..lanes];
                    sum.mul_add(scale, Vector::load(isa, of_x)).store(of_x);
                }
                for at in 0..BLOCK {
                    (-sums[at] * scale).store(&mut of_y[(first + at) * pitch + feature..][..lanes]);
                }
            }
        }
    });
}
