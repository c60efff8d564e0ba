//! Scores that are made a tile at a time.

use dioid_struct::DType::{F32, F64, I64};
use dioid_struct::{AffineAlignment, Alignment, Distribution, Dtw, Key, Mode, Result, Tensor};
use testkit::{
    Rng, assert_close, bits, check_gradients, check_second_derivatives, each_level, values, views,
};

use super::{assert_alike, integers, padded};

pub fn distances(x: &Tensor, y: &Tensor) -> Result<Tensor> {
    (x.unsqueeze(2)? - y.unsqueeze(1)?)?.square()?.sum(3)
}

fn looked_up(substitution: &Tensor, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let places = ((a * substitution.shape()[0] as i64)?.unsqueeze(2)? + b.unsqueeze(1)?)?;
    substitution.reshape([substitution.len()])?.take(0, &places)
}

/// Sizes around the edges of tiles, with each row's two lengths.
const SIZES: [([usize; 3], [usize; 3]); 4] = [
    ([4, 0, 2], [5, 0, 0]),
    ([17, 16, 1], [16, 15, 9]),
    ([3, 1, 2], [70, 65, 33]),
    ([49, 33, 48], [34, 1, 32]),
];

#[test]
fn series_give_the_model_of_their_distances() {
    each_level(|| {
        let mut rng = Rng::new(1);
        for (index, (a, b)) in SIZES.into_iter().enumerate() {
            let (features, band, dtype) =
                ([1, 3, 9, 2][index], [usize::MAX, 0, 2, 20][index], [F32, F64][index % 2]);
            let inputs = [a[0], b[0]].map(|len| rng.normal(&[3, len, features], 1.0, dtype));
            let options =
                |model: Dtw| model.band(band).lengths_a(&integers(&a))?.lengths_b(&integers(&b));
            let derived = |x: &[Tensor]| {
                options(Dtw::from_series(
                    &padded(&x[0], &a, f64::NAN)?,
                    &padded(&x[1], &b, f64::INFINITY)?,
                    4.0,
                )?)
            };
            let plain = |x: &[Tensor]| options(Dtw::new(&(distances(&x[0], &x[1])? / -4)?)?);
            assert_alike(&inputs, [&derived, &plain], if dtype == F32 { 2e-4 } else { 1e-10 })
                .unwrap();
        }
    });
}

#[test]
fn sequences_give_the_model_of_their_matches() {
    each_level(|| {
        let mut rng = Rng::new(2);
        for (index, (a, b)) in SIZES.into_iter().enumerate() {
            let (alphabet, band, dtype) = (
                [2, 70, 5, 20][index],
                [usize::MAX, 1, usize::MAX, 20][index],
                [F64, F32][index % 2],
            );
            let symbols = [a[0], b[0]].map(|len| rng.integers(&[3, len], 0..alphabet as i64, I64));
            let [of_a, of_b] =
                [(0, a), (1, b)].map(|(side, own)| padded(&symbols[side], &own, -7.0).unwrap());
            let inputs =
                [&[alphabet, alphabet][..], &[], &[1]].map(|shape| rng.normal(shape, 1.0, dtype));
            let (matches, tolerance) = (
                |x: &[Tensor]| looked_up(&x[0], &symbols[0], &symbols[1]),
                if dtype == F32 { 2e-4 } else { 1e-10 },
            );
            for mode in [Mode::Global, Mode::Local] {
                let options = |model: AffineAlignment| {
                    model.mode(mode).band(band).lengths_a(&integers(&a))?.lengths_b(&integers(&b))
                };
                let derived = |x: &[Tensor]| {
                    options(AffineAlignment::from_sequences(&of_a, &of_b, &x[0], &x[1], &x[2])?)
                };
                assert_alike(
                    &inputs,
                    [&derived, &|x| options(AffineAlignment::new(&matches(x)?, &x[1], &x[2])?)],
                    tolerance,
                )
                .unwrap();
            }
            let options = |model: Alignment| {
                model.band(band).lengths_a(&integers(&a))?.lengths_b(&integers(&b))
            };
            let derived = |x: &[Tensor]| {
                options(Alignment::from_sequences(&of_a, &of_b, &x[0], &x[1], &x[2])?)
            };
            assert_alike(
                &inputs,
                [&derived, &|x| options(Alignment::new(&matches(x)?, &x[1], &x[2])?)],
                tolerance,
            )
            .unwrap();
        }
    });
}

#[test]
fn derived_scores_have_second_derivatives() -> Result<()> {
    let mut rng = Rng::new(3);
    let series = [3, 4].map(|len| rng.normal(&[2, len, 2], 1.0, F64));
    let warping = |x: &[Tensor]| Dtw::from_series(&x[0], &x[1], 1.5)?.lengths_b(&integers(&[4, 2]));
    let samples = warping(&series)?.sample(&Key::new(0), 2)?;
    check_second_derivatives(&series, |x| warping(x)?.log_partition()?.square());
    check_second_derivatives(&series, |x| warping(x)?.best()?.score.square());
    check_second_derivatives(&series, |x| warping(x)?.log_prob(&samples)?.square());
    check_gradients(&series, |x| Ok(warping(x)?.counts()?["y"].clone()));

    let [a, b] = [3, 4].map(|len| rng.integers(&[2, len], 0..2, I64));
    let scores = [&[2, 2][..], &[], &[2]].map(|shape| rng.normal(shape, 1.0, F64));
    let local = |x: &[Tensor]| {
        Result::<_>::Ok(
            AffineAlignment::from_sequences(&a, &b, &x[0], &x[1], &x[2])?.mode(Mode::Local),
        )
    };
    check_second_derivatives(&scores, |x| local(x)?.log_partition()?.square());
    check_gradients(&scores, |x| local(x)?.diagonal_marginals(-1..=1));
    Ok(())
}

#[test]
fn diagonal_marginals_are_those_of_the_cells_on_the_diagonals() -> Result<()> {
    let mut rng = Rng::new(4);
    let [x, y] = [40, 37].map(|len| rng.normal(&[2, len, 2], 1.0, F64));
    let models = [Dtw::from_series(&x, &y, 9.0)?, Dtw::new(&(distances(&x, &y)? / -9)?)?];
    let all = values(&models[1].marginals()?);
    for offsets in [-5..=2, 0..=0, 30..=45, -50..=50] {
        let cells = (0..2 * 40)
            .flat_map(|line| offsets.clone().map(move |offset| (line, line % 40 + offset)));
        let want: Vec<_> = cells
            .map(|(line, j)| if (0..37).contains(&j) { all[(line * 37 + j) as usize] } else { 0.0 })
            .collect();
        for model in &models {
            assert_close(&model.diagonal_marginals(offsets.clone())?, &want, 1e-12);
        }
    }
    Ok(())
}

#[test]
fn series_far_from_zero_or_far_apart_lose_nothing() -> Result<()> {
    let mut rng = Rng::new(5);
    let near =
        [30, 41].map(|len| (rng.normal(&[2, len, 2], 2.0, F32) * 8).unwrap().round().unwrap());
    for (offset, gamma) in [(1e6, 64.0), (0.0, 1e-3), (0.0, 1e-42), (1e6, 1e60)] {
        let moved = [(&near[0] + offset)?, (&near[1] + offset)?];
        let got = Dtw::from_series(&moved[0], &moved[1], gamma)?;
        let want = Dtw::from_series(&near[0].to_dtype(F64)?, &near[1].to_dtype(F64)?, gamma)?;
        assert_close(&got.marginals()?, &values(&want.marginals()?), 2e-4);
        assert_close(&got.log_partition()?, &values(&want.log_partition()?.to_dtype(F32)?), 1e-6);
    }
    Ok(())
}

#[test]
fn a_series_that_is_not_finite_spoils_its_own_row_alone() -> Result<()> {
    let mut rng = Rng::new(6);
    let (clean, y) = (rng.normal(&[3, 20, 2], 1.0, F32), rng.normal(&[3, 25, 2], 1.0, F32));
    let mut spoilt = values(&clean);
    (spoilt[45], spoilt[91]) = (f64::NAN, f64::INFINITY);
    let [got, want] = [testkit::tensor(&spoilt, clean.shape(), F32), clean]
        .map(|x| Dtw::from_series(&x, &y, 1.0).unwrap());
    let (log_z, counts) = (values(&got.log_partition()?), got.counts()?.remove("y").unwrap());
    assert!(log_z[1].is_nan() && log_z[2] == f64::NEG_INFINITY, "{log_z:?}");
    assert_eq!(bits(&counts.index(0, 0)?), bits(&want.counts()?["y"].index(0, 0)?));
    assert!(values(&counts.index(0, 1)?).iter().all(|count| count.is_nan()));
    assert_close(&counts.index(0, 2)?, &[0.0; 50], 0.0);
    assert!(values(&got.best()?.indices.slice(0, 1..)?).iter().all(|&index| index == -1.0));
    Ok(())
}

#[test]
fn the_layout_of_a_series_changes_no_bit() -> Result<()> {
    let mut rng = Rng::new(7);
    let [x, y] = [9, 20].map(|len| rng.normal(&[2, len, 3], 1.0, F32));
    let want = bits(&Dtw::from_series(&x, &y, 1.0)?.counts()?["x"]);
    for (x, y) in views(&x).iter().zip(views(&y)) {
        assert_eq!(bits(&Dtw::from_series(x, &y, 1.0)?.counts()?["x"]), want);
    }
    Ok(())
}
