//! Gaussian densities and moments, against their definitions in basic operations.

use dioid_struct::DType::{F32, F64};
use dioid_struct::gaussian::{Covariance, log_density, moments};
use dioid_struct::{Result, Tensor};
use testkit::{
    Rng, assert_close, assert_error, bits, check_gradients, each_level, values, views, with_threads,
};

use crate::assert_all_close;

/// `[N, D, C]`.
const SIZES: [[usize; 3]; 7] =
    [[1, 1, 1], [159, 2, 4], [161, 13, 3], [3000, 3, 17], [0, 2, 3], [5, 0, 2], [4, 2, 0]];

/// Upper triangles with a diagonal away from 0.
fn roots(rng: &mut Rng, features: usize, states: usize) -> Result<Tensor> {
    let place = Tensor::arange(features)?;
    let roots = rng.normal(&[states, features, features], 0.3, F64);
    place
        .unsqueeze(1)?
        .gt(&place)?
        .select(0, place.unsqueeze(1)?.eq(&place)?.select(roots.exp(), &roots))
}

#[test]
fn densities_follow_the_definition() -> Result<()> {
    let mut rng = Rng::new(1);
    for [samples, features, states] in SIZES {
        let [x, means] = [samples, states]
            .map(|rows| rng.normal(&[rows, features], 1.0, F32).to_dtype(F64).unwrap());
        let full = roots(&mut rng, features, states)?;
        let (diagonal, differences) = (full.diagonal(0, 1, 2)?, (&x - means.unsqueeze(1))?);
        let peaks = (diagonal.log()?.sum(1)? - features as f64 * std::f64::consts::TAU.ln() / 2.0)?;
        for (roots, z) in [
            (&full, differences.matmul(&full)?),
            (&diagonal, (&differences * diagonal.unsqueeze(1))?),
        ] {
            let want = values(&(&peaks - z.square()?.sum(2)?.transpose(0, 1)?.mul(0.5))?);
            each_level(|| {
                let narrow = [&x, &means, roots].map(|x| x.to_dtype(F32).unwrap());
                assert_close(
                    &log_density(&narrow[0], &narrow[1], &narrow[2]).unwrap(),
                    &want,
                    1e-5,
                );
                let [far, means] = [&x, &means].map(|x| (x + 1e4).unwrap());
                views(&far).iter().for_each(|x| {
                    assert_close(&log_density(x, &means, roots).unwrap(), &want, 1e-10)
                });
            });
        }
    }
    Ok(())
}

#[test]
fn densities_have_gradients() -> Result<()> {
    let mut rng = Rng::new(2);
    let full = roots(&mut rng, 3, 2)?;
    for roots in [full.diagonal(0, 1, 2)?, full] {
        let inputs = [rng.normal(&[4, 3], 1.0, F64), rng.normal(&[2, 3], 1.0, F64), roots];
        check_gradients(&inputs, |x| log_density(&x[0], &x[1], &x[2]));
    }
    Ok(())
}

#[test]
fn moments_follow_the_definition_however_far_the_data_is_from_0() -> Result<()> {
    let mut rng = Rng::new(3);
    for [samples, features, states] in SIZES {
        let x = rng.integers(&[samples, features], -9..9, F64);
        // The first state has no weight.
        let weights = (rng.normal(&[samples, states], 1.0, F64).exp()?
            * Tensor::arange(states)?.to_dtype(F64))?;
        let total = weights.sum(0)?;
        let mean = (weights.transpose(0, 1)?.matmul(&x)? / total.maximum(1e-300)?.unsqueeze(1))?;
        let differences = (&x - mean.unsqueeze(1))?;
        let full = (&differences * weights.transpose(0, 1)?.unsqueeze(2))?
            .transpose(1, 2)?
            .matmul(&differences)?;
        for (covariance, scatter) in
            [(Covariance::Diagonal, full.diagonal(0, 1, 2)?), (Covariance::Full, full)]
        {
            each_level(|| {
                let got = moments(&x, &weights, covariance).unwrap();
                assert_all_close(
                    &[got.weight, got.mean, got.scatter],
                    &[&total, &mean, &scatter].map(Tensor::clone),
                    1e-10,
                );
                let far = moments(&(&x + 1e12).unwrap(), &weights, covariance).unwrap();
                assert_close(&far.scatter, &values(&scatter), 1e-10);
            });
        }
    }
    Ok(())
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    let (x, weights) =
        (Rng::new(4).normal(&[30_000, 4], 1.0, F32), Tensor::ones([30_000, 5], F32).unwrap());
    let [one, three] = [1, 3].map(|threads| {
        with_threads(threads, || bits(&moments(&x, &weights, Covariance::Full).unwrap().scatter))
    });
    assert_eq!(one, three);
}

#[test]
fn sizes_that_disagree_are_errors() {
    let zeros = |shape: &[usize]| Tensor::zeros(shape, F32).unwrap();
    assert_error(
        log_density(&zeros(&[5, 2]), &zeros(&[3, 4]), &zeros(&[3, 4])),
        &["log_density", "means", "[3, 4]", "[3, 2]"],
    );
    assert_error(
        log_density(&zeros(&[5, 2]), &zeros(&[3, 2]), &zeros(&[3, 2, 1])),
        &["roots", "[3, 2, 2]"],
    );
    assert_error(
        moments(&zeros(&[5, 2]), &zeros(&[4, 3]), Covariance::Full),
        &["moments", "weights", "[4, 3]", "[5, 3]"],
    );
}
