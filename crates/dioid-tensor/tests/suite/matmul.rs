//! The matrix product, with its batches and broadcasting.

use dioid_tensor::DType::F32;
use dioid_tensor::Tensor;
use testkit::{FLOATS, Rng, bits, each_level, views, with_threads};

use crate::reference::{INF, NAN, assert_is, spread};

/// The batch axes of each operand, and of the result.
pub const BATCHES: [[&[usize]; 3]; 9] = [
    [&[], &[], &[]],
    [&[3], &[3], &[3]],
    [&[2], &[], &[2]],
    [&[], &[2, 1], &[2, 1]],
    [&[2, 1], &[3], &[2, 3]],
    [&[1, 2, 3], &[2, 2, 1], &[2, 2, 3]],
    [&[0], &[0], &[0]],
    [&[0], &[1], &[0]],
    [&[2, 1], &[0], &[2, 0]],
];

fn check(a: &Tensor, b: &Tensor, batch: &[usize], [m, k, n]: [usize; 3]) {
    let shape = |rows, cols| [batch, &[rows, cols]].concat();
    let (left, right) = (spread(a, &shape(m, k)), spread(b, &shape(k, n)));
    let cell = |at: usize| {
        (0..k).map(|p| left[at / n * k + p] * right[(at / (m * n) * k + p) * n + at % n]).sum()
    };
    let want: Vec<f64> = (0..shape(m, n).iter().product()).map(cell).collect();
    let (lefts, rights) = (views(a), views(b));
    each_level(|| {
        for (i, j) in (0..5).flat_map(|i| [(i, i), (i, (i + 1) % 5)]) {
            assert_is(&lefts[i].matmul(&rights[j]).unwrap(), (&shape(m, n), a.dtype()), &want, 0.0);
        }
    });
}

#[test]
fn batches_broadcast() {
    let mut rng = Rng::new(1);
    for (turn, [left, right, batch]) in BATCHES.into_iter().enumerate() {
        for [m, k, n] in
            [[1, 1, 1], [2, 0, 3], [0, 2, 3], [3, 2, 0], [7, 5, 17], [1, 40, 3], [33, 9, 1]]
        {
            let mut draw = |batch: &[usize], last: [usize; 2]| {
                rng.integers(&[batch, &last].concat(), -4..5, FLOATS[(turn + m) % 4])
            };
            check(&draw(left, [m, k]), &draw(right, [k, n]), batch, [m, k, n]);
        }
    }
}

#[test]
fn large_products_with_infinities_and_nan() {
    let mut rng = Rng::new(2);
    for dtype in FLOATS {
        for [m, k, n] in [[49, 257, 65], [2, 300, 130], [130, 300, 2], [3, 8200, 2]] {
            let [a, b] = [[m, k], [k, n]].map(|shape| {
                let x = rng.integers(&shape, -4..5, dtype);
                rng.sprinkle(&x, &[INF, -INF, NAN], 0.2 / k as f64)
            });
            check(&a, &b, &[], [m, k, n]);
        }
    }
}

#[test]
fn broadcast_views_multiply() {
    let mut rng = Rng::new(3);
    let [a, b] = [[1, 20, 1], [1, 1, 20]].map(|shape| rng.integers(&shape, -4..5, F32));
    let [a, b] = [a, b].map(|x| x.broadcast_to([2, 20, 20]).unwrap());
    for (a, b) in [(&a, &b), (&b, &a)] {
        let want = a.contiguous().unwrap().matmul(&b.contiguous().unwrap()).unwrap();
        assert_eq!(bits(&a.matmul(b).unwrap()), bits(&want));
    }
}

#[test]
fn threads_do_not_change_the_bits() {
    let mut rng = Rng::new(4);
    for [batch, size] in [[1, 250], [3, 160], [500, 30]] {
        let [a, b] = [(); 2].map(|()| rng.normal(&[batch, size, size], 1.0, F32));
        let [one, two, three] = [1, 2, 3].map(|n| with_threads(n, || bits(&a.matmul(&b).unwrap())));
        assert!(one == two && one == three, "{batch} of size {size}");
    }
}
