//! The inputs that poison a log product of shifted exponentials.

use dioid_semiring::DType::{self, BF16, F32, F64};
use dioid_semiring::Tensor;
use testkit::{Rng, tensor};

use super::check::{check_product, check_product_with, check_sums};
use super::reference::{INF, Ring::Log};

/// `[count, m, k, n]`, one for each route.
const SIZES: [[usize; 4]; 6] =
    [[1, 2, 2, 2], [1, 13, 20, 18], [1, 7, 260, 5], [1, 1, 33, 17], [1, 17, 33, 1], [19, 3, 4, 3]];

/// Where an element lies: in which operand, row of `a` or column of `b`, and term.
#[derive(Clone, Copy)]
struct Place {
    left: bool,
    line: usize,
    term: usize,
    depth: usize,
}

/// Operands whose elements are `offset` plus a number in `[-1, 1)`.
fn build(
    [count, m, k, n]: [usize; 4],
    dtype: DType,
    offset: &dyn Fn(&mut Rng, Place) -> f64,
) -> [Tensor; 2] {
    let mut rng = Rng::new(k as u64);
    [(true, [count, m, k]), (false, [count, k, n])].map(|(left, shape)| {
        let element = |at: usize| {
            let (line, term) = if left { (at / k % m, at % k) } else { (at % n, at / n % k) };
            offset(&mut rng, Place { left, line, term, depth: k }) + (2.0 * rng.fraction() - 1.0)
        };
        tensor(&(0..shape.iter().product()).map(element).collect::<Vec<_>>(), &shape, dtype)
    })
}

fn check(dtypes: &[DType], offset: &dyn Fn(&mut Rng, Place) -> f64) {
    for &dtype in dtypes {
        for size in SIZES {
            let [a, b] = build(size, dtype, offset);
            check_product(Log, &a, &b);
        }
    }
}

/// Rows peak at the first term and columns at the last. The rest lies `gap` lower.
fn crossed(gap: f64) -> impl Fn(&mut Rng, Place) -> f64 {
    move |_, at| if at.term == if at.left { 0 } else { at.depth - 1 } { 0.0 } else { -gap }
}

#[test]
fn crossed_peaks_in_f32() {
    for gap in (40..=110).step_by(2).chain([20, 30, 150, 200, 1000, 10_000]) {
        check(&[F32], &crossed(gap.into()));
    }
    [50.0, 90.0, 100.0, 1e4].into_iter().for_each(|gap| check(&[BF16, DType::F16], &crossed(gap)));
}

#[test]
fn crossed_peaks_in_f64() {
    for gap in (300..650).step_by(25).chain((650..=750).step_by(5)).chain([100, 1500, 10_000]) {
        check(&[F64], &crossed(gap.into()));
    }
}

#[test]
fn peaks_that_cross_in_some_outputs_only() {
    for (dtype, gap) in [(F32, 60.0), (F32, 95.0), (F32, 1e4), (F64, 720.0), (F64, 1e4)] {
        check(&[dtype], &|_, at| if at.term == at.line % 3 % at.depth { 0.0 } else { -gap });
    }
}

#[test]
fn many_terms_just_under_the_largest_product() {
    // The one term that survives shifting is outweighed by the sum of those that underflow.
    for (dtype, gap) in [(F32, 70.0), (F32, 86.0), (F64, 690.0), (F64, 707.0)] {
        let offset = |_: &mut Rng, at: Place| match (at.left, at.term) {
            (true, 0) | (false, 1..) => 0.0,
            (false, 0) => -gap,
            (true, 1..) => -gap - 4.0,
        };
        for size in [[1, 2, 9000, 2], [1, 7, 600, 9]] {
            let [a, b] = build(size, dtype, &offset);
            check_product(Log, &a, &b);
        }
    }
}

#[test]
fn huge_and_tiny_cotangents() {
    let single = (F32, [1e-36, 1e-20, 1e10, 1e20, 1e35], [0.0, 20.0, 45.0, 55.0, 80.0, 100.0]);
    let double =
        (F64, [1e-305, 1e-150, 1e30, 1e150, 1e305], [0.0, 99.0, 350.0, 600.0, 700.0, 740.0]);
    for (dtype, scales, gaps) in [single, double] {
        for (gap, size) in gaps.into_iter().flat_map(|gap| SIZES.map(|size| (gap, size))) {
            let [a, b] = build(size, dtype, &crossed(gap));
            scales.into_iter().for_each(|scale| check_product_with(Log, &a, &b, scale));
        }
    }
}

#[test]
fn finite_masks_mixed_with_infinite_ones() {
    let mixes: [&[f64]; 4] =
        [&[0.0, -1e5, -INF], &[-1e5, -INF], &[-1e5], &[0.0, -1e5, -1e5, -INF, -INF, -INF, -INF]];
    for masks in mixes {
        check(&[F32, F64, BF16], &|rng, _| masks[rng.below(masks.len())]);
    }
}

#[test]
fn one_operand_near_the_identity() {
    for (left, mask) in [(true, -INF), (false, -INF), (true, -1e5), (false, -1e5)] {
        for range in [100.0, 2000.0, 3e5] {
            check(&[F32, F64], &|rng, at| match at.left == left {
                true if at.line == at.term => 0.0,
                true => mask,
                false => range * (rng.fraction() - 0.5),
            });
        }
    }
}

#[test]
fn offsets_that_cancel() {
    for offset in [3e4, -3e4, 1e6] {
        let signed = |at: Place| if at.left { offset } else { -offset };
        check(&[F32, F64], &|_, at| signed(at));
        check(&[F32, F64], &|_, at| if at.term % 2 == 0 { signed(at) } else { -signed(at) });
        check(&[F32, F64], &|rng, at| signed(at) + crossed(60.0)(rng, at));
    }
}

#[test]
fn wide_ranges() {
    for range in [30.0, 100.0, 300.0, 3000.0, 1e7] {
        check(&[F32, F64, BF16], &|rng, _| range * (rng.fraction() - 0.5));
    }
}

#[test]
fn masks_of_minus_1e30_are_ordinary_numbers() {
    for masks in [[0.0, -1e30, -1e30], [-1e30, -1e30, -INF], [0.0, -1e30, 1e30]] {
        check(&[F32, F64, BF16], &|rng, _| masks[rng.below(3)]);
    }
}

#[test]
fn maxima_whose_sum_overflows_though_no_term_does() {
    for (dtype, huge) in [(F32, 3e38), (F64, 1.7e308)] {
        check(&[dtype], &|rng, at| huge + crossed(huge)(rng, at));
        check(&[dtype], &|rng, at| huge + 2.0 * crossed(huge * 0.45)(rng, at));
        check(&[dtype], &|_, at| if at.left == (at.term % 2 == 0) { huge } else { -huge });
    }
}

#[test]
fn weights_of_equal_terms_sum_to_one_at_any_size() {
    for (dtype, size) in [(F32, 1e5), (F32, -1e30), (F64, 1e18), (BF16, -1e5)] {
        for [count, m, k, n] in SIZES {
            let full = |shape: &[usize]| tensor(&[size], &[], dtype).broadcast_to(shape).unwrap();
            let a = full(&[count, m, k]).contiguous().unwrap().tracked();
            let y = dioid_semiring::matmul(&a, &full(&[count, k, n]), &Log.semiring()).unwrap();
            let sums = dioid_semiring::sum(&a, -1, &Log.semiring()).unwrap();
            for (y, outputs) in [(y, n), (sums, 1)] {
                let got = dioid_semiring::grad(&y.sum_all().unwrap(), &a).unwrap();
                let want = tensor(&vec![outputs as f64 / k as f64; a.len()], a.shape(), dtype);
                testkit::assert_close(&got, &testkit::values(&want), 2e-5);
            }
        }
    }
}

#[test]
fn sums_of_large_and_masked_scores() {
    for dtype in [F32, F64, BF16] {
        for masks in [[3e4; 3], [-1e5, -1e5, -INF], [0.0, -95.0, -720.0], [-1e30, -INF, -INF]] {
            let [a, _] = build([2, 5, 37, 1], dtype, &|rng, _| masks[rng.below(3)]);
            check_sums(Log, &a);
        }
    }
}
