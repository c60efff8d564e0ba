//! Keys and their draws.

use std::collections::{HashMap, HashSet};

use dioid_tensor::DType::{F32, F64};
use dioid_tensor::{Key, Result, Tensor, Tree};
use testkit::{FLOATS, assert_close, bits, values, with_threads};

fn words(key: &Key) -> Vec<u64> {
    bits(&key.leaves()[0])
}

/// Saved seeds must go on giving these.
#[test]
fn draws_are_pinned() -> Result<()> {
    let key = Key::new(42);
    assert_eq!(
        values(&key.uniform([3], F64)?),
        [0.4685865183391049, 0.34086154938517876, 0.32706338120338474]
    );
    assert_close(&key.normal([2], F64)?, &[-0.12409858730465695, -0.5045009195379748], 1e-15);
    assert_eq!(key.permutation(6)?.to_vec::<i64>()?, [4, 0, 3, 1, 5, 2]);
    assert_eq!(words(&key.split(2)?), [0x852e586665fe70a6, 0xb11de8b56bef1d5a]);
    assert_eq!(words(&key.fold_in(5)?), [0x2fa9cf5e39b5e818]);
    Ok(())
}

#[test]
fn a_draw_depends_on_the_key_and_the_index_alone() -> Result<()> {
    let key = Key::new(u64::MAX);
    let [one, three] =
        [1, 3].map(|n| with_threads(n, || bits(&key.normal([50_001], F32).unwrap())));
    assert!(one == three);
    assert_eq!(bits(&key.normal([3, 7], F32)?), one[..21]);
    assert_eq!(bits(&key.normal([], F32)?), one[..1]);
    Ok(())
}

#[test]
fn a_batch_of_keys_draws_as_each_does_alone() -> Result<()> {
    let keys = Key::new(1).split(3)?;
    let draws: [fn(&Key) -> Result<Tensor>; 4] = [
        |key| key.uniform([5], F32),
        |key| key.permutation(7),
        |key| Ok(key.split(3)?.leaves().remove(0)),
        |key| Ok(key.fold_in(Tensor::arange(2))?.leaves().remove(0)),
    ];
    for draw in draws {
        for (index, row) in draw(&keys)?.unbind(0)?.iter().enumerate() {
            assert_eq!(bits(row), bits(&draw(&keys.index(index)?)?));
        }
    }
    assert_eq!(keys.split(2)?.shape(), [3, 2]);
    assert!(keys.map_leaves(|leaf| Ok(leaf.to_stand_in()))?.normal([2], F32)?.is_stand_in());
    Ok(())
}

#[test]
fn derived_keys_differ() -> Result<()> {
    let key = Key::new(0);
    let derived =
        [key.split(100)?, key.split(10)?.split(10)?, key.fold_in(Tensor::arange(100))?, key];
    assert_eq!(derived.iter().flat_map(words).collect::<HashSet<_>>().len(), 301);
    Ok(())
}

/// Each bound is five standard errors.
#[test]
fn moments_are_right() -> Result<()> {
    const COUNT: usize = 100_000;
    let near = |draws: &[f64], power: i32, mean: f64, variance: f64| {
        let got = draws.iter().map(|x| x.powi(power)).sum::<f64>() / COUNT as f64;
        assert!(
            (got - mean).abs() < 5.0 * (variance / COUNT as f64).sqrt(),
            "moment {power} is {got}"
        );
    };
    for dtype in FLOATS {
        let uniform = values(&Key::new(2).uniform([COUNT], dtype)?);
        assert!(uniform.iter().all(|x| (0.0..1.0).contains(x)));
        if dtype.size() > 2 {
            near(&uniform, 1, 0.5, 1.0 / 12.0);
            near(&uniform, 2, 1.0 / 3.0, 4.0 / 45.0);
        }
        let normal = values(&Key::new(3).normal([COUNT], dtype)?);
        for (power, mean, variance) in
            [(1, 0.0, 1.0), (2, 1.0, 2.0), (3, 0.0, 15.0), (4, 3.0, 96.0)]
        {
            near(&normal, power, mean, variance);
        }
        near(&normal.windows(2).map(|pair| pair[0] * pair[1]).collect::<Vec<_>>(), 1, 0.0, 1.0);
    }
    Ok(())
}

#[test]
fn every_permutation_is_as_likely() -> Result<()> {
    let mut counts = HashMap::new();
    for order in Key::new(4).split(24_000)?.permutation(4)?.to_vec::<i64>()?.chunks(4) {
        assert!((0..4).all(|i| order.contains(&i)));
        *counts.entry(order.to_vec()).or_insert(0) += 1;
    }
    assert!(counts.len() == 24 && counts.values().all(|count| (845..1155).contains(count)));
    assert!(Key::new(4).permutation(0)?.is_empty());
    Ok(())
}

#[test]
fn integers_fill_their_range_evenly() {
    let key = Key::new(3);
    for start in [-2, i64::MIN, i64::MAX - 5] {
        let mut counts = [0; 5];
        for draw in key.integers([10_000], start..start + 5).unwrap().to_vec::<i64>().unwrap() {
            counts[(draw - start) as usize] += 1;
        }
        assert!(counts.iter().all(|count| (1800..2200).contains(count)), "{counts:?}");
    }
    assert_eq!(key.split(2).unwrap().integers([3, 0], 0..1 << 32).unwrap().shape(), [2, 3, 0]);
    for (start, end) in [(3, 3), (5, 2), (0, (1 << 32) + 1), (i64::MIN, i64::MAX)] {
        testkit::assert_error(
            key.integers([1], start..end),
            &["integers", &format!("{start}..{end}")],
        );
    }
}

/// The known answers that Random123 publishes.
#[test]
fn philox_matches_its_authors() {
    assert_eq!(
        dioid_tensor::internal::philox(0, [0, 0]),
        [0xe169c58d_6627e8d5, 0x9b00dbd8_bc57ac4c]
    );
    assert_eq!(
        dioid_tensor::internal::philox(u64::MAX, [u64::MAX; 2]),
        [0x41c83b0e_408f276d, 0x6d5451fd_a20bc7c6]
    );
}
