//! The three products on ordinary inputs.

use dioid_banded::{DType, Semiring, Tensor};
use proptest::prelude::*;
use testkit::{FLOATS, Rng, bits, each_level, property, views, with_threads};

use crate::reference::{Product, SEMIRINGS};

/// Small whole numbers: sums are exact, and ties are everywhere.
fn whole(product: Product, batches: [&[usize]; 2], dtype: DType) -> [Tensor; 2] {
    let mut rng = Rng::new(1);
    product.operands(batches, |shape| rng.integers(shape, -3..=3, dtype))
}

fn check_all(products: [Product; 3], batches: [&[usize]; 2], dtype: DType) {
    for product in products {
        let operands = whole(product, batches, dtype);
        SEMIRINGS.iter().for_each(|semiring| product.check(&operands, semiring));
    }
}

#[test]
fn sizes_around_vectors_blocks_and_tiles() {
    each_level(|| {
        for n in [1, 2, 15, 16, 17, 31, 33, 48, 63, 64, 65, 129, 255, 2049] {
            for dtype in [DType::F32, DType::F64] {
                check_all(Product::all(n, (2, 1), (1, 2), 5), [&[], &[]], dtype);
            }
        }
    });
}

#[test]
fn widths_around_vectors_and_blocks() {
    each_level(|| {
        for (w, other) in
            [(1, 1), (1, 6), (2, 1), (2, 2), (3, 18), (8, 4), (16, 3), (17, 17), (34, 7)]
        {
            let products = Product::all(70, (w / 3, w - 1 - w / 3), (other - 1, 0), other as usize);
            check_all(products, [&[], &[]], DType::F32);
        }
    });
}

#[test]
fn every_width_below_a_vector() {
    each_level(|| {
        for w in 2..=16 {
            for dtype in [DType::F32, DType::F64] {
                let [product, ..] = Product::all(50, (1, w - 2), (0, 0), 0);
                product.check(&whole(product, [&[], &[]], dtype), &Semiring::REAL);
            }
        }
    });
}

#[test]
fn long_sums() {
    each_level(|| {
        check_all(Product::all(75, (50, 52), (30, 69), 67), [&[], &[]], DType::F32);
        check_all(Product::all(40, (20, 12), (9, 22), 33), [&[], &[]], DType::F64);
        check_all(Product::all(70, (66, 64), (3, 5), 9), [&[], &[]], DType::F32);
        check_all(Product::all(40, (36, 30), (3, 5), 9), [&[], &[]], DType::F64);
    });
}

#[test]
fn wide_bands_over_several_tiles() {
    check_all(Product::all(700, (40, 29), (3, 5), 3), [&[], &[]], DType::F32);
}

#[test]
fn more_vectors_than_a_tile_holds() {
    for p in [127, 128, 129, 260] {
        check_all(Product::all(20, (1, 2), (0, 0), p), [&[], &[]], DType::F64);
    }
}

#[test]
fn bands_beside_and_past_the_matrix() {
    let bands = [(3, -1), (-2, 5), (12, 14), (9, -7), (-8, 30), (20, -15), (-9, 9)];
    for own in bands {
        for other in bands {
            check_all(Product::all(9, own, other, 2), [&[], &[]], DType::F64);
        }
    }
    for (own, other) in [((600, -597), (-550, 552)), ((-600, 603), (700, -699))] {
        check_all(Product::all(1200, own, other, 2), [&[], &[]], DType::F32);
    }
}

#[test]
fn batches_broadcast_and_are_rounded_once() {
    let pairs: [[&[usize]; 2]; 5] =
        [[&[3], &[3]], [&[40], &[]], [&[1], &[40]], [&[2, 1, 3], &[4, 1]], [&[1, 1], &[1]]];
    for batches in pairs {
        for dtype in FLOATS {
            check_all(Product::all(19, (1, 2), (2, 0), 3), batches, dtype);
        }
    }
}

#[test]
fn empty_axes() {
    let pairs: [[&[usize]; 2]; 3] = [[&[0], &[1]], [&[], &[2, 0]], [&[0], &[0]]];
    pairs
        .into_iter()
        .for_each(|batches| check_all(Product::all(5, (1, 1), (0, 1), 2), batches, DType::F32));
    check_all(Product::all(0, (1, 1), (0, 1), 2), [&[2], &[]], DType::F32);
    check_all(Product::all(5, (1, 1), (0, 1), 0), [&[2], &[]], DType::F32);
}

#[test]
fn views_give_the_same_bits() {
    for (dtype, semiring) in FLOATS.into_iter().zip(&SEMIRINGS) {
        for product in
            [Product::all(37, (2, 3), (4, 0), 6), Product::all(37, (0, 0), (1, 0), 1)].concat()
        {
            let operands = whole(product, [&[2], &[2]], dtype);
            let want = product.both_passes(&operands, semiring).each_ref().map(bits);
            let g =
                product.cotangent(&product.apply(&operands[0], &operands[1], semiring).unwrap());
            for ((a, b), g) in
                views(&operands[0]).into_iter().zip(views(&operands[1])).zip(views(&g))
            {
                let operands = [a, b];
                assert_eq!(product.both_passes(&operands, semiring).each_ref().map(bits), want);
                product.check_with(&operands, &g, semiring);
            }
        }
    }
}

#[test]
fn a_broadcast_view_is_an_operand() {
    for product in Product::all(40, (2, 1), (1, 1), 3) {
        let operands = whole(product, [&[], &[]], DType::F32).map(|x| {
            x.slice(0, 2..3).unwrap().slice(1, 2..3).unwrap().broadcast_to(x.shape()).unwrap()
        });
        product.check(&operands, &Semiring::LOG);
    }
}

#[test]
fn threads_change_no_bit() {
    let cases: [(_, [&[usize]; 2]); 5] = [
        (Product::all(9000, (9, 7), (4, 4), 7), [&[], &[]]),
        (Product::all(150, (-3, 9), (4, 4), 7), [&[30], &[30]]),
        (Product::all(1000, (3, 3), (4, 4), 7), [&[3, 1], &[4]]),
        (Product::all(60, (2, 2), (1, 1), 3000), [&[], &[]]),
        (Product::all(200, (100, 100), (90, 90), 100), [&[], &[]]),
    ];
    for (products, batches) in cases {
        for product in products {
            let mut rng = Rng::new(2);
            let operands = product.operands(batches, |shape| rng.normal(shape, 15.0, DType::F32));
            for semiring in &SEMIRINGS[..3] {
                let run = |threads| {
                    with_threads(threads, || {
                        product.both_passes(&operands, semiring).each_ref().map(bits)
                    })
                };
                let alone = run(1);
                assert!(run(2) == alone && run(5) == alone, "{product:?} in {semiring}");
            }
        }
    }
}

#[test]
fn random_products_match_the_reference() {
    let band = || (-6isize..12, 0isize..12).prop_map(|(lu, more)| (lu, more - lu));
    let cases = (0usize..90, band(), band(), 0usize..7, 0usize..4, any::<u64>());
    property(96, cases, |(n, own, other, p, semiring, seed)| {
        let mut rng = Rng::new(seed);
        for product in Product::all(n, own, other, p) {
            let batches: [&[usize]; 2] = [&[1 + rng.below(2), 1], &[1 + rng.below(2)]];
            let operands = product.operands(batches, |shape| rng.normal(shape, 2.0, DType::F64));
            product.check(&operands, &SEMIRINGS[semiring]);
        }
    });
}
