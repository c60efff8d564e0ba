//! Ordinary values, in every shape and layout that may take a route of its own.

use dioid_semiring::DType::{self, BF16, F16, F32, F64};
use dioid_semiring::{Tensor, matmul, matmul_argmax, sum, vjp};
use proptest::collection::vec;
use testkit::{FLOATS, Rng, bits, property, views, with_threads};

use super::check::{all_rings, check_product, check_sum, check_sums, operand, operands, rings};
use super::reference::{ALL, Ring, SELECTIVE};
use super::special::special;

fn check_shapes(dtypes: &[DType], a: &[usize], b: &[usize]) {
    let mut rng = Rng::new(a.iter().chain(b).sum::<usize>() as u64);
    for (ring, dtype) in rings(dtypes) {
        let [a, b] = operands(&mut rng, ring, [a, b], dtype);
        check_product(ring, &a, &b);
    }
}

/// Each `[m, k, n]` in f32, and in the other dtypes by turns.
fn check_sizes(sizes: impl IntoIterator<Item = [usize; 3]>) {
    for (turn, [m, k, n]) in sizes.into_iter().enumerate() {
        check_shapes(&[F32, [F64, F16, F64, BF16][turn % 4]], &[m, k], &[k, n]);
    }
}

#[test]
fn rows_around_tile_edges() {
    check_sizes([1, 2, 3, 4, 5, 6, 7, 11, 12, 13, 47, 48, 49, 97].map(|m| [m, 19, 37]));
}

#[test]
fn columns_around_tile_edges() {
    let cols = [1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 511, 512, 513];
    check_sizes(cols.map(|n| [13, 9, n]));
}

#[test]
fn depths_around_block_edges() {
    check_sizes([1, 2, 3, 15, 16, 17, 63, 64, 65, 255, 256, 257, 513].map(|k| [7, k, 18]));
}

#[test]
fn several_blocks_along_each_axis() {
    check_sizes([[50, 258, 66], [260, 10, 70], [49, 7, 530]]);
}

#[test]
fn winners_of_long_sums_are_found_by_runs() {
    let mut rng = Rng::new(4);
    for (turn, [m, k, n]) in [[32, 256, 8], [37, 289, 19], [33, 543, 9]].into_iter().enumerate() {
        for (index, ring) in SELECTIVE.into_iter().enumerate() {
            let dtype = FLOATS[(turn + index) % 4];
            // Few distinct values, so that runs tie, and a row and a column without a winner.
            let [a, b] = [[m, k], [n, k]].map(|[rows, k]| {
                let zeros = ring.semiring().zero([1, k], dtype).unwrap();
                Tensor::concat(&[rng.integers(&[rows - 1, k], 0..24, dtype), zeros], 0).unwrap()
            });
            check_product(ring, &views(&a)[turn], &views(&b.transpose(0, 1).unwrap())[turn]);
        }
    }
}

#[test]
fn long_sums_with_few_outputs() {
    check_sizes([[1, 8192, 1], [2, 8193, 3], [1, 20_000, 2], [3, 9000, 1], [4, 8300, 5]]);
}

#[test]
fn vectors_on_either_side() {
    let sizes = [[1, 1], [5, 3], [17, 33], [130, 67], [9, 600], [600, 9]];
    check_sizes(sizes.into_iter().flat_map(|[size, k]| [[size, k, 1], [1, k, size]]));
    check_sizes([[1, 77, 1], [70, 1, 70]]);
}

#[test]
fn large_batches_of_tiny_squares() {
    for size in 1..=20 {
        let count = if size <= 8 { [100, 17, 33][size % 3] } else { 17 };
        check_shapes(&[F32, FLOATS[1 + size % 3]], &[count, size, size], &[count, size, size]);
    }
}

#[test]
fn large_batches_of_tiny_oblongs() {
    let sizes = [[1, 1, 1], [1, 20, 1], [20, 1, 3], [1, 5, 7], [7, 5, 1], [2, 9, 17], [16, 3, 5]];
    for (turn, [m, k, n]) in sizes.into_iter().enumerate() {
        for count in [16, 17, 33, 100] {
            check_shapes(&[FLOATS[(turn + count) % 4]], &[count, m, k], &[count, k, n]);
        }
    }
    check_shapes(&FLOATS, &[3, 11, 4, 2], &[3, 11, 2, 3]);
    check_shapes(&FLOATS, &[33, 2, 4, 2], &[33, 1, 2, 3]);
    check_shapes(&FLOATS, &[33, 3, 3], &[3, 3]);
    check_shapes(&FLOATS, &[3, 3], &[33, 3, 3]);
}

#[test]
fn every_pattern_of_broadcasting() {
    // Each suffix of [2, 3, 4], with each subset of its axes set to 1.
    let batch = |rank: usize, ones: usize| -> Vec<usize> {
        (3 - rank..3).map(|axis| if ones >> (2 - axis) & 1 == 1 { 1 } else { axis + 2 }).collect()
    };
    let batches: Vec<_> = (0..=3).flat_map(|r| (0..1 << r).map(move |o| batch(r, o))).collect();
    for (i, a) in batches.iter().enumerate() {
        for (j, b) in batches.iter().enumerate() {
            let (a, b) = ([&a[..], &[2, 3]].concat(), [&b[..], &[3, 5]].concat());
            check_shapes(&[FLOATS[(i + j) % 4]], &a, &b);
        }
    }
}

#[test]
fn half_precision_gradients_are_rounded_once_over_a_broadcast() {
    check_shapes(&[F16, BF16], &[700, 2, 3], &[3, 2]);
    check_shapes(&[F16, BF16], &[1, 2, 3], &[700, 3, 2]);
}

#[test]
fn operands_that_are_views() {
    let mut rng = Rng::new(1);
    let sizes = [[1, 7, 18, 19], [2, 1, 20, 17], [1, 17, 20, 1], [19, 3, 2, 4]];
    for (turn, [count, m, k, n]) in sizes.into_iter().enumerate() {
        for (ring, dtype) in rings(&[F32, FLOATS[1 + turn % 3]]) {
            let [a, b] = operands(&mut rng, ring, [&[count, m, k], &[count, k, n]], dtype);
            let (left, right) = (views(&a), views(&b));
            for (i, a) in left.iter().enumerate() {
                check_product(ring, a, &right[i]);
                check_product(ring, a, &right[(i + 1) % right.len()]);
            }
        }
    }
}

#[test]
fn operands_that_repeat_along_an_axis() {
    let mut rng = Rng::new(2);
    for (ring, dtype) in rings(&[F32, BF16]) {
        for shape in [[1, 18, 18], [3, 1, 18], [3, 18, 1], [1, 1, 1]] {
            let x = operand(&mut rng, ring, &shape, 2, dtype).broadcast_to([3, 18, 18]).unwrap();
            let dense = operand(&mut rng, ring, &[3, 18, 18], 18, dtype);
            check_product(ring, &x, &dense);
            check_product(ring, &dense, &x);
            check_sums(ring, &x);
        }
    }
}

#[test]
fn cotangents_that_are_views() {
    let mut rng = Rng::new(3);
    for (ring, dtype) in rings(&[F32, F16]).into_iter().filter(|(_, dtype)| dtype.is_float()) {
        for [count, m, k, n] in [[2, 7, 5, 19], [20, 3, 2, 4]] {
            let both = operands(&mut rng, ring, [&[count, m, k], &[count, k, n]], dtype);
            let both = both.map(|x| x.tracked());
            let y = matmul(&both[0], &both[1], &ring.semiring()).unwrap();
            let row = rng.normal(&[n], 1.0, dtype).broadcast_to(y.shape()).unwrap();
            for g in [rng.normal(y.shape(), 1.0, dtype), row] {
                let want = vjp(&y, &g.contiguous().unwrap(), &both).unwrap();
                for g in views(&g).iter().chain([&g]) {
                    for (got, want) in vjp(&y, g, &both).unwrap().iter().zip(&want) {
                        let tolerance = if dtype == F32 { 1e-5 } else { 1e-3 };
                        testkit::assert_close(got, &testkit::values(want), tolerance);
                    }
                }
            }
        }
    }
}

#[test]
fn empty_axes() {
    for empty in 1..16 {
        let [count, m, k, n] = [0, 1, 2, 3].map(|i| if empty >> i & 1 == 1 { 0 } else { i + 2 });
        check_shapes(&FLOATS, &[count, m, k], &[count, k, n]);
        check_shapes(&[F32, F16], &[count, m, k], &[k, n]);
        check_shapes(&[F32, F16], &[3, 1, m, k], &[count, k, n]);
        check_shapes(&[F32], &[count * 20, m, k], &[count * 20, k, n]);
        for (ring, dtype) in all_rings() {
            check_sums(ring, &operand(&mut Rng::new(4), ring, &[m, k, n], 3, dtype));
        }
    }
}

#[test]
fn sums_along_every_axis() {
    let mut rng = Rng::new(5);
    let shapes: [&[usize]; 8] =
        [&[1], &[17], &[9000], &[1, 1], &[33, 65], &[300, 3], &[2, 1, 5], &[3, 4, 16, 2]];
    for (ring, dtype) in all_rings() {
        for shape in shapes {
            check_sums(ring, &operand(&mut rng, ring, shape, shape[0].pow(2), dtype));
        }
        views(&operand(&mut rng, ring, &[2, 5, 18], 25, dtype))
            .iter()
            .for_each(|x| check_sums(ring, x));
    }
}

#[test]
fn random_products() {
    let sizes = (vec((1..4usize, 0..3usize), 0..3), 0..15usize, 0..40usize, 0..36usize);
    property(300, (sizes, 0..7usize, 0..4usize, 0..1000u64), |((batch, m, k, n), r, d, seed)| {
        let (ring, mut rng) = (ALL[r], Rng::new(seed));
        let shape = |side: usize, matrix: [usize; 2]| -> Vec<usize> {
            let sizes = batch.iter().map(|&(size, lacks)| if lacks == side { 1 } else { size });
            sizes.chain(matrix).collect()
        };
        let both =
            operands(&mut rng, ring, [&shape(0, [m, k]), &shape(1, [k, n])], ring.dtype(FLOATS[d]));
        let [a, b] = both.map(|x| {
            let share = [0.0, 0.02, 0.6][rng.below(3)];
            views(&special(&mut rng, ring, &x, share)).swap_remove(rng.below(5))
        });
        check_product(ring, &a, &b);
        check_sum(ring, &a, rng.below(a.rank()) as isize, seed % 2 == 0);
    });
}

/// The bits of the product, the witnesses, two sums and the gradients.
fn all_bits(ring: Ring, both: &[Tensor; 2]) -> Vec<Vec<u64>> {
    let semiring = &ring.semiring();
    let mut results = vec![matmul(&both[0], &both[1], semiring).unwrap()];
    if SELECTIVE.contains(&ring) {
        results.push(matmul_argmax(&both[0], &both[1], semiring).unwrap().indices);
    }
    results.extend([-1, -2].map(|axis| sum(&both[0], axis, semiring).unwrap()));
    if ring != Ring::Boolean {
        let both = both.each_ref().map(Tensor::tracked);
        let y = matmul(&both[0], &both[1], semiring).unwrap();
        let g = Rng::new(6).normal(y.shape(), 1.0, y.dtype());
        results.extend(vjp(&y, &g, &both).unwrap());
    }
    results.iter().map(bits).collect()
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    let mut rng = Rng::new(7);
    let sizes = [
        [1, 200, 300, 210],
        [5, 70, 90, 80],
        [1, 2, 150_000, 2],
        [1, 900, 700, 1],
        [1, 9, 300, 403],
        [9001, 4, 5, 3],
    ];
    for [count, m, k, n] in sizes {
        for (ring, dtype) in rings(&[F32]) {
            let both = operands(&mut rng, ring, [&[count, m, k], &[count, k, n]], dtype);
            // A wide range sends part of a log product down its exact route.
            let wide = (ring == Ring::Log).then(|| both.each_ref().map(|x| (x * 15).unwrap()));
            for both in wide.iter().chain([&both]) {
                let [one, two, three] = [1, 2, 3].map(|t| with_threads(t, || all_bits(ring, both)));
                assert!(one == two && one == three, "{ring:?} at {count} of {:?}", [m, k, n]);
            }
        }
    }
}
