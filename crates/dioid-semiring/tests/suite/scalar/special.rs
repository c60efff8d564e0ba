//! Ties, zeros, infinities and NaN.

use dioid_semiring::DType::{BF16, F16, F32, F64};
use dioid_semiring::{Semiring, Tensor, grad, matmul, matmul_argmax};
use testkit::{FLOATS, Rng, assert_close, tensor, values, views};

use super::check::{check_product, check_sums, operands};
use super::reference::{INF, NAN, ON_FLOATS, Ring, SELECTIVE};

/// `[count, m, k, n]`, one for each route.
const SIZES: [[usize; 4]; 7] = [
    [1, 3, 2, 4],
    [1, 14, 21, 35],
    [1, 7, 270, 17],
    [2, 1, 40, 19],
    [2, 19, 40, 1],
    [1, 2, 8300, 2],
    [35, 3, 4, 3],
];

/// `x` with about `share` of its elements made the zero, or more rarely infinite.
pub fn special(rng: &mut Rng, ring: Ring, x: &Tensor, share: f64) -> Tensor {
    let infinities: &[f64] = if ring == Ring::MaxTimes { &[INF] } else { &[INF, -INF] };
    let x = rng.sprinkle(x, &[ring.zero()], share);
    rng.sprinkle(&x, infinities, share.min(1.5 / x.len().max(1) as f64))
}

/// Checks each semiring and size, on ordinary operands that `change` has altered.
fn check_changed(rings: &[Ring], change: &dyn Fn(&mut Rng, Ring, &Tensor) -> Tensor) {
    let mut rng = Rng::new(1);
    for (turn, [count, m, k, n]) in SIZES.into_iter().enumerate() {
        for (&ring, dtype) in rings.iter().flat_map(|r| [(r, F32), (r, FLOATS[1 + turn % 3])]) {
            let both = operands(&mut rng, ring, [&[count, m, k], &[count, k, n]], dtype);
            let [a, b] = both.map(|x| change(&mut rng, ring, &x));
            check_product(ring, &a, &b);
            if k < 100 {
                check_sums(ring, &a);
            }
        }
    }
}

#[test]
fn the_first_of_tied_terms_wins() {
    check_changed(&SELECTIVE, &|rng, _, x| rng.integers(x.shape(), 0..3, x.dtype()));
    check_changed(&SELECTIVE, &|_, _, x| Tensor::ones(x.shape(), x.dtype()).unwrap());
}

#[test]
fn rare_ties_in_different_blocks_go_to_the_first() {
    check_changed(&SELECTIVE, &|rng, ring, x| {
        let (ones, best) = (Tensor::ones(x.shape(), x.dtype()), f64::from(ring != Ring::MinPlus));
        let depth = x.shape()[1].max(x.shape()[2]) as f64;
        rng.sprinkle(&ones.unwrap(), &[2.0 * best], (3.0 / depth).sqrt())
    });
}

#[test]
fn zeros_of_either_sign_tie() {
    check_changed(&SELECTIVE, &|rng, _, x| rng.sprinkle(x, &[0.0, -0.0], 1.0));
}

#[test]
fn the_zero_annihilates_and_passes_no_gradient() {
    for share in [0.3, 0.9, 1.0] {
        check_changed(&ON_FLOATS, &|rng, ring, x| special(rng, ring, x, share));
    }
}

#[test]
fn nan_spreads_along_its_row_or_column_alone() {
    for share in [0.0, 0.9] {
        check_changed(&ON_FLOATS, &|rng, ring, x| {
            let x = special(rng, ring, x, share);
            rng.sprinkle(&x, &[NAN, -NAN], 1.5 / x.len() as f64)
        });
    }
}

#[test]
fn nan_is_found_at_every_place_of_every_view() {
    let mut rng = Rng::new(2);
    for ring in ON_FLOATS {
        let [a, b] = operands(&mut rng, ring, [&[3, 7], &[7, 3]], F32);
        for at in 0..21 {
            let poison = |x: &Tensor| {
                let mut values = values(x);
                values[at] = NAN;
                views(&tensor(&values, x.shape(), F32)).swap_remove(at % 5)
            };
            check_product(ring, &poison(&a), &b);
            check_product(ring, &a, &poison(&b));
        }
    }
}

#[test]
fn every_pair_of_special_terms() {
    for (ring, dtype) in ON_FLOATS.into_iter().flat_map(|ring| FLOATS.map(|dtype| (ring, dtype))) {
        for last in [3.0, NAN] {
            let low = if ring == Ring::MaxTimes { 0.5 } else { -INF };
            let picks = [low, 0.0, 1.0, INF, last];
            let pairs: Vec<_> = (0..25).flat_map(|i| [picks[i / 5], picks[i % 5]]).collect();
            let a = tensor(&pairs, &[25, 2], dtype);
            check_product(ring, &a, &a.transpose(0, 1).unwrap());
            check_sums(ring, &a);

            // The same 625 sums, each as a product of its own.
            let spread = |shape: [usize; 4], matrix: [usize; 2]| {
                let all = a.reshape(shape).unwrap().broadcast_to([25, 25, matrix[0], matrix[1]]);
                all.unwrap().contiguous().unwrap()
            };
            check_product(ring, &spread([25, 1, 1, 2], [1, 2]), &spread([1, 25, 2, 1], [2, 1]));
        }
    }
}

#[test]
fn terms_that_overflow_or_underflow_pass_no_gradient() {
    check_changed(&ON_FLOATS[1..], &|rng, ring, x| {
        let huge = match x.dtype() {
            F64 => 1.5e308,
            F16 => 6e4,
            _ => 3e38,
        };
        let other = if ring == Ring::MaxTimes { 1.0 / huge } else { -huge };
        let x = rng.sprinkle(x, &[other], 0.8);
        // In max-times a huge factor would overflow the gradient's sums in an unspecified order.
        rng.sprinkle(&x, &[if ring == Ring::MaxTimes { 1.5 * huge.sqrt() } else { huge }], 0.1)
    });
}

#[test]
fn half_precision_terms_are_compared_before_rounding() {
    for dtype in [F16, BF16] {
        let (a, b) = (tensor(&[4096.0; 2], &[1, 2], dtype), tensor(&[0.25, 0.5], &[2, 1], dtype));
        let best = matmul_argmax(&a, &b, &Semiring::MAX_PLUS).unwrap();
        assert_eq!((values(&best.values), values(&best.indices)), (vec![4096.0], vec![1.0]));
    }
}

#[test]
fn a_result_that_only_rounds_to_infinity_passes_its_gradient() {
    for semiring in [Semiring::LOG, Semiring::MAX_PLUS, Semiring::MIN_PLUS] {
        let x = tensor(&[6e4], &[1, 1], F16).tracked();
        let y = matmul(&x, &x.detach(), &semiring).unwrap();
        assert_close(&y, &[INF], 0.0);
        assert_close(&grad(&y, &x).unwrap(), &[1.0], 0.0);
    }
}
