//! Every built-in semiring.

use dioid::DType::{self, BF16, Bool, F16, F32, F64, I32, I64};
use dioid::checkpoint::{Schedule, Strategy, chain};
use dioid::flow::map;
use dioid::semiring::{Semiring, add, closure, matmul, matmul_argmax, mul, power, sum, sum_argmax};
use dioid::{Key, Tensor};
use testkit::{FLOATS, Rng, tensor};

use crate::{SPECIALS, agree, each_device, refuse, refuse_saying};

/// Batch, `m`, `k` and `n`: empty, and on both sides of each tile's edges.
const SIZES: [[usize; 4]; 7] = [
    [1, 1, 1, 1],
    [2, 3, 0, 2],
    [1, 0, 2, 3],
    [3, 5, 17, 2],
    [1, 17, 8, 33],
    [1, 65, 5, 63],
    [1, 2, 70, 16],
];

fn operand(
    rng: &mut Rng,
    semiring: &Semiring,
    shape: &[usize],
    specials: &[f64],
    dtype: DType,
) -> Tensor {
    // Halves give ties, and sums that are exact in every dtype.
    let mut scores = || {
        let x = (rng.integers(shape, -6..7, F64) * 0.5).unwrap();
        let x = if specials.is_empty() {
            x
        } else {
            rng.sprinkle(&x, specials, 0.4 / specials.len().pow(2) as f64)
        };
        if *semiring == Semiring::MAX_TIMES { x.abs().unwrap() } else { x }
    };
    let mut parts: Vec<_> = (0..semiring.components().unwrap_or(1)).map(|_| scores()).collect();
    if semiring.name() == "kmax" {
        // Each rank is at most the one before.
        (1..parts.len())
            .for_each(|rank| parts[rank] = parts[rank].minimum(&parts[rank - 1]).unwrap());
    } else if let [_, .., h] = &mut parts[..] {
        *h = h.maximum(-3).unwrap();
    }
    let all = if semiring.components().is_some() {
        Tensor::stack(&parts, 0).unwrap()
    } else {
        parts.remove(0)
    };
    all.to_dtype(dtype).unwrap()
}

fn products_agree(semirings: &[Semiring], dtypes: &[DType], specials: &[&[f64]]) {
    each_device(|device| {
        let (mut rng, mut case) = (Rng::new(1), 0);
        for (semiring, [batch, m, k, n]) in
            semirings.iter().flat_map(|own| SIZES.map(|size| (own, size)))
        {
            for specials in specials {
                case += 1;
                let dtype = dtypes[case % dtypes.len()];
                let pair = [&[batch, m, k][..], &[batch, k, n][case % 2..]]
                    .map(|shape| operand(&mut rng, semiring, shape, specials, dtype));
                agree(device, semiring.name(), &pair, |x| {
                    let mut results = vec![
                        matmul(&x[0], &x[1], semiring)?,
                        matmul(&x[0].detach(), &x[1].detach(), semiring)?,
                    ];
                    let own = |index: i64| semiring.for_step(&Tensor::scalar(index));
                    results.extend([sum(&x[0], -1, &own(0)?)?, sum(&x[1], -2, &own(1)?)?]);
                    if semiring.name().starts_with('m') {
                        let (product, total) = (
                            matmul_argmax(&x[0], &x[1], semiring)?,
                            sum_argmax(&x[0], -1, semiring)?,
                        );
                        results.extend([product.values, product.indices, total.indices]);
                    }
                    Ok(results)
                });
            }
        }
    });
}

const ALL_SPECIALS: [&[f64]; 3] = [&[], SPECIALS.split_at(3).0, &SPECIALS];

#[test]
fn selective_products() {
    products_agree(
        &[Semiring::MAX_PLUS, Semiring::MIN_PLUS, Semiring::MAX_TIMES, Semiring::MAX_MIN],
        &FLOATS,
        &ALL_SPECIALS,
    );
}

#[test]
fn a_warp_adds_the_shares_of_one_winner() {
    each_device(|device| {
        let mut rng = Rng::new(8);
        // With one term, all the results of a row have one winner.
        for [m, k, n] in [[3, 1, 70], [33, 2, 32], [5, 3, 9], [40, 3, 1]] {
            let pair = [[m, k], [k, n]].map(|shape| rng.normal(&shape, 1.0, F64));
            agree(device, "shared winners", &pair, |x| {
                Ok(vec![matmul(&x[0], &x[1], &Semiring::MAX_PLUS)?])
            });
        }
    });
}

#[test]
fn integer_and_boolean_products() {
    products_agree(&[Semiring::MAX_PLUS, Semiring::MIN_PLUS], &[I32, I64], &[&[], &[1e9, -1e9]]);
    products_agree(&[Semiring::MAX_PLUS], &[I32, I64], &[&[f64::NEG_INFINITY]]);
    products_agree(&[Semiring::MIN_PLUS], &[I32, I64], &[&[f64::INFINITY]]);
    each_device(|device| {
        let mut rng = Rng::new(2);
        for [batch, m, k, n] in SIZES {
            let pair = [[batch, m, k], [batch, k, n]]
                .map(|shape| rng.integers(&shape, 0..5, I64).eq(0).unwrap());
            assert_eq!(pair[0].dtype(), Bool);
            agree(device, "boolean", &pair, |x| {
                Ok(vec![
                    matmul(&x[0], &x[1], &Semiring::BOOLEAN)?,
                    sum(&x[0], -1, &Semiring::BOOLEAN)?,
                ])
            });
        }
    });
}

#[test]
fn real_log_and_sampled_products() {
    products_agree(&[Semiring::REAL], &FLOATS, &[&[]]);
    products_agree(
        &[Semiring::LOG, Semiring::sampled(&Key::new(3)).unwrap()],
        &FLOATS,
        &ALL_SPECIALS,
    );
}

#[test]
fn expectation_products() {
    products_agree(
        &[Semiring::ENTROPY, Semiring::CROSS_ENTROPY, Semiring::KL],
        &FLOATS,
        &[&[], &SPECIALS[..1], &[f64::NEG_INFINITY, 0.0, f64::NAN]],
    );
}

#[test]
fn k_best_products() {
    products_agree(&[1, 2, 5].map(|k| Semiring::kmax(k).unwrap()), &FLOATS, &ALL_SPECIALS);
}

#[test]
fn log_products_recompute_what_underflows_after_the_shift() {
    each_device(|device| {
        let mut rng = Rng::new(4);
        for (dtype, scale) in [(F32, 30), (F32, 3000), (F64, 300)] {
            let pair = [[2, 35, 11], [2, 11, 34]].map(|shape| {
                let x = (rng.integers(&shape, -9..10, dtype) * scale).unwrap();
                rng.sprinkle(&x, &[-1e5, f64::NEG_INFINITY], 0.3)
            });
            agree(device, "wide ranges", &pair, |x| {
                Ok(vec![matmul(&x[0], &x[1], &Semiring::LOG)?])
            });
        }
        // The shifted sum is normal, and the cotangent over it is not.
        let pair = [tensor(&[0.0, -55.0], &[1, 2], F32), tensor(&[-55.0, 0.0], &[2, 1], F32)];
        agree(device, "a huge cotangent", &pair, |x| {
            Ok(vec![(matmul(&x[0], &x[1], &Semiring::LOG)? * 1e20)?])
        });
    });
}

#[test]
fn what_is_built_from_products() {
    each_device(|device| {
        let mut rng = Rng::new(5);
        for semiring in &[
            Semiring::LOG,
            Semiring::MAX_TIMES,
            Semiring::MIN_PLUS,
            Semiring::ENTROPY,
            Semiring::kmax(2).unwrap(),
        ] {
            agree(device, semiring.name(), &[rng.normal(&[5, 5], 1.0, F64).abs().unwrap()], |x| {
                let x = &semiring.lift(&x[0])?;
                let y = add(
                    &power(x, 0, semiring)?,
                    &mul(x, &power(x, 3, semiring)?, semiring)?,
                    semiring,
                )?;
                Ok(vec![semiring.read(&y)?])
            });
        }
        let costs = [rng.normal(&[5, 5], 1.0, F32).abs().unwrap()];
        agree(device, "closure", &costs, |x| Ok(vec![closure(&x[0], &Semiring::MIN_PLUS)?]));
        refuse(device, &costs, |x| closure(&x[0], &Semiring::MAX_PLUS));
    });
}

#[test]
fn faulty_values_are_refused() {
    each_device(|device| {
        let mut scores = vec![1.0; 2 * 70 * 70];
        scores[69 * 70 + 3] = -1.0;
        for (s, dtype, rule) in [
            (Semiring::MAX_TIMES, BF16, "the values of max_times must be at least 0"),
            (Semiring::kmax(2).unwrap(), F32, "those of kmax must be in descending order"),
        ] {
            let (x, s) = (&[tensor(&scores, &[2, 70, 70], dtype)], &s);
            let exact = &["[0, 69, 3] is -1", rule];
            refuse_saying(device, &["rhs[0, 69, 3] is -1", rule], x, |x| {
                matmul(&x[0].abs()?, &x[0], s)
            });
            refuse_saying(device, exact, x, |x| sum(&x[0], 1, s));
            refuse_saying(device, exact, x, |x| mul(&x[0], &x[0], s));
            // A device tells no index into a piece, or into a loop's step.
            let sharded = Strategy::shard(1).unwrap().wrap(s);
            refuse_saying(device, &["lhs", " -1", rule], x, |x| matmul(&x[0], &x[0], &sharded));
            refuse_saying(device, &[" -1", rule], x, |x| {
                map(&x[0].transpose(0, 1)?, |row| sum(&row, 1, s))
            });
        }
        for (dtype, long) in [(I32, 2e9), (I64, 9e18)] {
            let (s, x) = (&Semiring::MIN_PLUS, &[tensor(&[long, 1.0, 1.0, long], &[2, 2], dtype)]);
            agree(device, "a losing term overflows", x, |x| Ok(vec![matmul(&x[0], &x[0], s)?]));
            refuse(device, x, |x| matmul(&x[0], &x[0], &Semiring::MAX_PLUS));
            refuse(device, x, |x| mul(&x[0], &x[0], s));
        }
    });
}

#[test]
fn expectation_gradients_survive_a_large_shared_cost() {
    each_device(|device| {
        let mut rng = Rng::new(6);
        for s in &[Semiring::ENTROPY, Semiring::CROSS_ENTROPY, Semiring::KL] {
            let pair = [[3, 19], [19, 4]].map(|shape| {
                let x = operand(&mut rng, s, &shape, &[], F32);
                let is_h = Tensor::arange(x.shape()[0]).unwrap().eq(x.shape()[0] - 1).unwrap();
                is_h.reshape([x.shape()[0], 1, 1]).unwrap().select(&x + 3e5, &x).unwrap()
            });
            agree(device, s.name(), &pair, |x| Ok(vec![matmul(&x[0], &x[1], s)?]));
            let infinite = [(&pair[0] + f64::INFINITY).unwrap().slice(1, ..1).unwrap()];
            agree(device, "an infinite score", &infinite, |x| {
                let scores = x[0].index(0, 0)?;
                let lifted =
                    s.lift(&scores).or_else(|_| s.lift_pair(&scores, &scores.zeros_like()));
                Ok(vec![sum(&lifted?, -1, s)?])
            });
        }
    });
}

#[test]
fn long_chains_are_rebased() {
    each_device(|device| {
        let mut rng = Rng::new(7);
        let semirings =
            [Semiring::LOG, Semiring::MIN_PLUS, Semiring::kmax(2).unwrap(), Semiring::KL];
        for (s, dtype) in semirings.iter().zip([F32, F16, F32, F32]) {
            let xs = (operand(&mut rng, s, &[130, 2, 2], &[], dtype) - 200).unwrap();
            let schedule =
                if dtype == F32 { Schedule::every(40).unwrap() } else { Schedule::DIRECT };
            agree(device, s.name(), &[xs], |x| Ok(vec![chain(&x[0], None, s, schedule)?]));
        }
    });
}
