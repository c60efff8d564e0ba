//! Pairwise DTW, against the model of each pair.

use dioid_struct::DType::{F32, F64};
use dioid_struct::{Distribution, Dtw, Result, Tensor, grad};
use testkit::{
    Rng, assert_close, bits, check_gradients, check_second_derivatives, each_level, tensor, values,
    with_threads,
};

use super::{integers, padded};

fn set(
    rng: &mut Rng,
    [count, longest, features]: [usize; 3],
    is_ragged: bool,
) -> (Tensor, Vec<usize>) {
    let lengths = Vec::from_iter(
        (0..count).map(|_| if is_ragged { rng.below(longest + 1) } else { longest }),
    );
    (
        padded(&rng.normal(&[count, longest, features], 1.0, F64), &lengths, f64::NAN).unwrap(),
        lengths,
    )
}

fn one_by_one([(xs, a), (ys, b)]: [&(Tensor, Vec<usize>); 2], band: usize) -> Result<Vec<f64>> {
    let mut all = Vec::new();
    for (at, &len) in a.iter().enumerate() {
        let x = xs.index(0, at)?.slice(0, ..len)?.broadcast_to([b.len(), len, xs.shape()[2]])?;
        all.extend(values(
            &Dtw::from_series(&x, ys, 1.0)?
                .lengths_b(&integers(b))?
                .band(band)
                .best()?
                .score
                .neg()?
                .sqrt()?,
        ));
    }
    Ok(all)
}

#[test]
fn each_pair_has_the_distance_of_its_best_path() -> Result<()> {
    let mut rng = Rng::new(1);
    let cases = [
        ([37, 9, 1], [3, 12], usize::MAX),
        ([5, 200, 1], [18, 97], 3),
        ([2, 96, 3], [4, 193], 0),
        ([0, 3, 1], [2, 0], 1),
    ];
    for (first @ [_, _, features], [count, longest], band) in cases {
        for is_ragged in [false, true] {
            let (xs, ys) = (
                set(&mut rng, first, is_ragged),
                set(&mut rng, [count, longest, features], is_ragged),
            );
            let among = Dtw::pairwise(&xs.0)?.lengths(&integers(&xs.1))?.band(band);
            let against = among.clone().against(&ys.0, Some(&integers(&ys.1)))?;
            for (pairs, want) in
                [(among, one_by_one([&xs, &xs], band)?), (against, one_by_one([&xs, &ys], band)?)]
            {
                each_level(|| assert_close(&pairs.distances().unwrap(), &want, 1e-12));
            }
        }
    }
    Ok(())
}

#[test]
fn threads_change_no_bit() {
    let xs = Rng::new(2).normal(&[70, 40, 2], 1.0, F32);
    let [one, three] = [1, 3].map(|threads| {
        with_threads(threads, || bits(&Dtw::pairwise(&xs).unwrap().distances().unwrap()))
    });
    assert_eq!(one, three);
}

#[test]
fn a_series_that_is_not_finite_has_distances_of_nan() -> Result<()> {
    let xs = tensor(&[0.0, 0.0, f64::INFINITY, 1.0, 3.0, 4.0], &[3, 2, 1], F32).tracked();
    let (distances, nan) = (Dtw::pairwise(&xs)?.distances()?, f64::NAN);
    assert_close(&distances, &[0.0, nan, 5.0, nan, nan, nan, 5.0, nan, 0.0], 0.0);
    let gradient = grad(&distances.index(0, 0)?.index(0, 2)?, &xs)?;
    assert_close(&gradient, &[-0.6, -0.8, 0.0, 0.0, 0.6, 0.8], 1e-6);
    Ok(())
}

#[test]
fn distances_have_derivatives() {
    let mut rng = Rng::new(3);
    let sets = [[3, 4, 2], [2, 5, 2]].map(|shape| rng.normal(&shape, 1.0, F64));
    check_gradients(&sets[..1], |x| {
        Dtw::pairwise(&x[0])?.lengths(&integers(&[4, 1, 3]))?.distances()
    });
    check_second_derivatives(&sets, |x| {
        Dtw::pairwise(&x[0])?.against(&x[1], None)?.band(1).distances()
    });
}
