//! Single products, bit for bit, and the metrics over all of them.

use dioid_approx::{DType, Multiplier, Table8, Tensor, linear, multiply};
use proptest::prelude::any;
use testkit::{Rng, each_level, property, tensor, views};

use crate::reference::{MODELS, Model, SPECIALS, floats};

fn column(values: &[f32]) -> Tensor {
    Tensor::from_slice(values, [values.len(), 1]).unwrap()
}

/// The products of all pairs, by the definition. Every NaN has the same bits.
fn outer(model: &Model, x: &[f32], w: &[f32]) -> Vec<u32> {
    x.iter().flat_map(|&x| w.iter().map(move |&w| bits(model.product(x, w)))).collect()
}

fn bits(x: f32) -> u32 {
    if x.is_nan() { u32::MAX } else { x.to_bits() }
}

#[track_caller]
fn assert_bits(got: Tensor, want: &[u32], model: &Model) {
    let got: Vec<_> = floats(&got).into_iter().map(bits).collect();
    let wrong = got.iter().zip(want).position(|(got, want)| got != want);
    assert_eq!(
        (got.len(), wrong.map(|at| (at, got[at], want[at]))),
        (want.len(), None),
        "{model:?}"
    );
}

/// A layer with one channel is the fast form of one product.
#[test]
fn both_forms_match_the_definition_on_all_narrow_significands() {
    for f in 1..=8u32 {
        let h = 1 << (f - 1);
        // Signs and exponents vary too, and so do the bits that are chopped.
        let all = |scale: f32| -> Vec<_> {
            let value = |a: i32| (a as f32 + 0.75) / h as f32 * scale.powi(a % 5 - 2);
            (h..2 * h).map(value).collect()
        };
        let (x, w) = (all(-2.0), all(-8.0));
        let truncations = (0..=2 * f - 2).map(|t| Model::Truncated(f, t));
        for model in truncations.chain([Model::Mitchell(f), Model::Table(f, 7)]) {
            let (want, multiplier) = (outer(&model, &x, &w), model.multiplier());
            let (x, w) = (column(&x), column(&w));
            each_level(|| {
                let row = w.transpose(0, 1).unwrap();
                assert_bits(multiply(&x, &row, &multiplier).unwrap(), &want, &model);
                assert_bits(linear(&x, &w, None, &multiplier).unwrap(), &want, &model);
            });
        }
    }
}

#[test]
fn wide_significands_match_on_random_pairs() {
    property(150, (9..=32u32, any::<u32>(), any::<u64>()), |(f, t, seed)| {
        let mut rng = Rng::new(seed);
        let [x, w] = [23, 37].map(|len| floats(&rng.normal(&[len], 100.0, DType::F32)));
        for model in [Model::Truncated(f, t % (2 * f - 1)), Model::Mitchell(f)] {
            let (want, multiplier) = (outer(&model, &x, &w), model.multiplier());
            let (x, w) = (column(&x), column(&w));
            let row = w.transpose(0, 1).unwrap();
            assert_bits(multiply(&x, &row, &multiplier).unwrap(), &want, &model);
            // The fast form adds its terms in f32, which is exact only while a product fits in one.
            let slack = if f > 12 && matches!(model, Model::Truncated(..)) { f.min(24) } else { 0 };
            let fast = floats(&linear(&x, &w, None, &multiplier).unwrap());
            assert!(
                fast.iter().zip(&want).all(|(got, &want)| got.to_bits().abs_diff(want) <= slack)
            );
        }
    });
}

#[test]
fn special_values_and_the_ends_of_the_range_follow_the_rules() {
    let mut rng = Rng::new(3);
    let mut all = floats(&tensor(&SPECIALS, &[SPECIALS.len()], DType::F32));
    all.extend([f32::from_bits(0x7F80_0001), 1.0, -1.999_999_9, 2f32.powi(-63), 2f32.powi(64)]);
    all.extend([-63, -64, 63].map(|exponent| 1.999_999_9 * 2f32.powi(exponent)));
    all.extend((0..200).map(|_| f32::from_bits(rng.word() as u32)));
    for model in MODELS.iter().chain(&[Model::Table(12, 4), Model::Truncated(32, 62)]) {
        let (want, multiplier, x) = (outer(model, &all, &all), model.multiplier(), column(&all));
        let row = x.transpose(0, 1).unwrap();
        each_level(|| assert_bits(multiply(&x, &row, &multiplier).unwrap(), &want, model));
    }
}

#[test]
fn the_documented_identities_hold() {
    let mut rng = Rng::new(4);
    let [x, w] = [0, 1].map(|_| rng.normal(&[3000], 1e3, DType::F32));
    let product = |multiplier: dioid_approx::Result<Multiplier>| {
        floats(&multiply(&x, &w, &multiplier.unwrap()).unwrap())
    };
    let ieee = floats(&(&x * &w).unwrap());
    assert_eq!(product(Multiplier::chopped(24)), ieee);
    assert_eq!(product(Multiplier::truncated(30, 12)), ieee);
    assert_eq!(product(Multiplier::truncated(30, 40)), product(Multiplier::truncated(24, 28)));
    let tabled = Multiplier::table(&Multiplier::truncated(9, 11).unwrap().to_table().unwrap());
    assert_eq!(product(tabled), product(Multiplier::truncated(9, 11)));
    assert_eq!(Model::Truncated(4, 3).product(1.875, 1.875), 3.25);
}

#[test]
fn operands_may_be_views_scalars_or_empty() {
    let (model, mut rng) = (Model::Table(6, 5), Rng::new(5));
    let (x, w) = (rng.normal(&[40, 1], 1.0, DType::F32), rng.normal(&[1, 33], 1.0, DType::F32));
    let (want, multiplier) = (outer(&model, &floats(&x), &floats(&w)), model.multiplier());
    let [x, w] = [x, w].map(|operand| views(&operand.broadcast_to([40, 33]).unwrap()));
    for (x, w) in x.iter().zip(w.iter().rev()) {
        assert_bits(multiply(x, w, &multiplier).unwrap(), &want, &model);
    }
    let (three, none) = (Tensor::scalar(3f32), Tensor::zeros([2, 0], DType::F32).unwrap());
    assert_bits(
        multiply(&three, &three, &multiplier).unwrap(),
        &outer(&model, &[3.0], &[3.0]),
        &model,
    );
    assert_eq!(multiply(&none, &three, &multiplier).unwrap().shape(), [2, 0]);
}

#[test]
fn metrics_are_those_worked_out_by_hand() {
    // Of 1 and 1.5, only 1.5 × 1.5 is wrong: 2 for 2.25.
    let m = Multiplier::mitchell(2).unwrap().metrics().unwrap();
    assert_eq!(
        [m.error_rate, m.med, m.wce, m.bias, m.mse],
        [0.25, 0.0625, 0.25, -0.0625, 1.0 / 64.0]
    );
    assert_eq!([m.mred, m.wcre], [1.0 / 36.0, 1.0 / 9.0]);
    assert_eq!(Multiplier::chopped(12).unwrap().metrics().unwrap().error_rate, 0.0);

    // Pairs whose exact product is 0 count in all but the relative errors.
    let high =
        Table8::signed(|x, w| i16::from(x) * i16::from(w) + 2 * i16::from(x == 0 || x == -1));
    let m = high.metrics();
    assert_eq!(
        [m.error_rate, m.bias, m.mse, m.wce, m.wcre],
        [1.0 / 128.0, 1.0 / 64.0, 1.0 / 32.0, 2.0, 2.0]
    );
    let harmonic: f64 =
        (-128..128).filter(|&w| w != 0).map(|w: i32| 2.0 / f64::from(w.abs())).sum();
    assert!((m.mred - harmonic / (255.0 * 255.0)).abs() < 1e-15);
}
