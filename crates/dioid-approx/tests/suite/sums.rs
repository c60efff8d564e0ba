//! Linear layers and convolutions, on every route.

use dioid_approx::{Conv2d, DType::F32, Multiplier, Tensor, conv2d, linear};
use proptest::prelude::any;
use proptest::sample::select;
use testkit::{Rng, bits, each_level, property, views, with_threads};

use crate::reference::{self, MODELS, Model, Options, SPECIALS, assert_sums, floats};

fn check_linear(model: &Model, x: &Tensor, w: &Tensor) {
    let (want, multiplier) =
        (reference::linear(x, w, |x, w| model.product(x, w)), model.multiplier());
    let context = (model, x.shape(), w.shape());
    each_level(|| assert_sums(&linear(x, w, None, &multiplier).unwrap(), &want, &context));
}

#[test]
fn sums_match_around_the_edges_of_tiles_and_blocks() {
    let shapes = [
        [1, 1, 1],
        [1, 70, 130],
        [130, 70, 1],
        [3, 300, 65],
        [65, 37, 3],
        [5, 65, 17],
        [49, 9, 63],
        [50, 257, 33],
        [70, 33, 130],
        [7, 3, 530],
        [1100, 5, 18],
        [2, 9000, 6],
    ];
    let mut rng = Rng::new(1);
    for (index, [m, k, n]) in shapes.into_iter().enumerate() {
        let (x, w) = (rng.normal(&[m, k], 1.0, F32), rng.normal(&[n, k], 1.0, F32));
        let sparse = [&x, &w].map(|operand| rng.sprinkle(operand, &SPECIALS[..4], 0.3));
        for (turn, model) in MODELS.iter().enumerate() {
            match (index + turn) % 3 {
                0 => check_linear(model, &x, &w),
                1 => check_linear(model, &sparse[0], &w),
                _ => check_linear(model, &sparse[0], &sparse[1]),
            }
        }
    }
}

#[test]
fn a_large_table_is_laid_out_for_many_rows() {
    let mut rng = Rng::new(2);
    for [m, n] in [[2100, 40], [20, 30]] {
        check_linear(
            &Model::Table(11, 1),
            &rng.normal(&[m, 3], 1.0, F32),
            &rng.normal(&[n, 3], 1.0, F32),
        );
    }
}

#[test]
fn a_large_truncated_layer_has_the_same_sums_through_its_table() {
    let mut rng = Rng::new(6);
    for (model, [m, n]) in [(Model::Truncated(8, 6), [450, 70]), (Model::Truncated(4, 3), [9, 130])]
    {
        let [x, w] = [m, n].map(|rows| rng.normal(&[rows, 19], 1.0, F32));
        check_linear(&model, &x, &w);
        check_linear(
            &model,
            &rng.sprinkle(&x, &SPECIALS, 0.02),
            &rng.sprinkle(&w, &SPECIALS, 0.02),
        );
    }
}

#[test]
fn infinities_nan_and_overflow_spread_as_defined() {
    let size = || select(vec![1, 3, 20, 67]);
    property(
        60,
        (select(&MODELS[..]), [size(), size(), size()], any::<u64>()),
        |(model, [m, k, n], seed)| {
            let mut rng = Rng::new(seed);
            let (x, w) = (rng.normal(&[m, k], 1.0, F32), rng.normal(&[n, k], 1.0, F32));
            let share = 0.7 / k as f64;
            check_linear(
                &model,
                &rng.sprinkle(&x, &SPECIALS, share),
                &rng.sprinkle(&w, &SPECIALS, share),
            );
        },
    );
    // A fused multiply-add would hide the second product's overflow behind the first.
    let [x, w] =
        [[-1.5e19f32, 2.1e19], [2e19; 2]].map(|row| Tensor::from_slice(&row, [1, 2]).unwrap());
    let [x, w] = [x, w].map(|row| row.broadcast_to([20, 2]).unwrap());
    let y = linear(&x, &w, None, &Multiplier::chopped(24).unwrap()).unwrap();
    assert_eq!(floats(&y), [f32::INFINITY; 400]);
}

#[test]
fn zeros_and_subnormals_give_exactly_zero_against_giants() {
    let mut rng = Rng::new(3);
    let nothing = rng.sprinkle(&Tensor::zeros([70, 19], F32).unwrap(), &SPECIALS[..4], 0.8);
    let giants = rng.normal(&[37, 19], 1e36, F32);
    for multiplier in MODELS.map(|model| model.multiplier()) {
        each_level(|| {
            for [x, w] in [[&nothing, &giants], [&giants, &nothing]] {
                assert!(
                    floats(&linear(x, w, None, &multiplier).unwrap()).iter().all(|&y| y == 0.0)
                );
            }
        });
    }
}

#[test]
fn operands_may_be_any_view() {
    let mut rng = Rng::new(4);
    for [m, k, n] in [[40, 21, 35], [2, 40, 9], [9, 1, 70]] {
        let (x, w) = (rng.normal(&[m, k], 1.0, F32), rng.normal(&[n, k], 1.0, F32));
        for model in [&MODELS[0], &MODELS[4], &MODELS[7]] {
            let want = reference::linear(&x, &w, |x, w| model.product(x, w));
            for (x, w) in views(&x).iter().zip(views(&w).iter().cycle().skip(1)) {
                assert_sums(&linear(x, w, None, &model.multiplier()).unwrap(), &want, model);
            }
            let repeated = x.slice(0, ..1).unwrap().broadcast_to([m, k]).unwrap();
            check_linear(model, &repeated, &w);
        }
    }
}

#[test]
fn images_go_through_a_linear_layer_pixel_by_pixel_and_any_size_may_be_zero() {
    let (model, mut rng) = (Model::Table(5, 1), Rng::new(5));
    let shapes =
        [[2, 7, 5, 3, 4], [0, 2, 2, 2, 2], [2, 0, 1, 3, 2], [2, 2, 0, 2, 2], [1, 2, 2, 2, 0]];
    for [batch, channels, height, width, features] in shapes {
        let x = rng.normal(&[batch, channels, height, width], 1.0, F32);
        let (w, bias) =
            (rng.normal(&[features, channels], 1.0, F32), rng.normal(&[features], 1.0, F32));
        let rows =
            x.permute([0, 2, 3, 1]).unwrap().reshape([batch * height * width, channels]).unwrap();
        let mut want = reference::linear(&rows, &w, |x, w| model.product(x, w));
        for ((sum, size), &bias) in want.iter_mut().zip(floats(&bias).iter().cycle()) {
            (*sum, *size) = (*sum + f64::from(bias), *size + f64::from(bias.abs()));
        }
        let apply = |x: &Tensor| linear(x, &w, Some(&bias), &model.multiplier()).unwrap();
        assert_sums(&apply(&rows), &want, &rows.shape());
        for x in views(&x) {
            assert_eq!(apply(&x).shape(), [batch, features, height, width]);
            assert_sums(&apply(&x).permute([0, 2, 3, 1]).unwrap(), &want, &x.shape());
        }
    }
}

pub fn builder(([stride, padding, dilation], groups): Options) -> Conv2d {
    Conv2d::new().stride(stride).padding(padding).dilation(dilation).groups(groups)
}

fn check_conv(model: &Model, x: &Tensor, w: &Tensor, options: Options) {
    let (shape, want) = reference::conv2d(x, w, options, |x, w| model.product(x, w));
    let multiplier = model.multiplier();
    each_level(|| {
        let y = conv2d(x, w, None, &builder(options), &multiplier).unwrap();
        assert_eq!(y.shape(), shape);
        assert_sums(&y, &want, &(model, options));
    });
}

#[test]
fn convolutions_match_with_any_options() {
    let options = ([[1..4usize, 1..4], [0..5, 0..3], [1..3, 1..4]], 1..4usize);
    let sizes = (0..3usize, [1..4usize, 1..20], [1..4usize, 1..4], [0..9usize, 0..20]);
    property(
        80,
        (select(&MODELS[..]), options, sizes, any::<u64>()),
        |(model, options, sizes, seed)| {
            let ((batch, [channels, features], kernel, extra), ([_, padding, dilation], groups)) =
                (sizes, options);
            let [height, width] = [0, 1].map(|axis| {
                (dilation[axis] * (kernel[axis] - 1) + 1 + extra[axis])
                    .saturating_sub(2 * padding[axis])
                    .max(1)
            });
            let mut rng = Rng::new(seed);
            let x = rng.normal(&[batch, groups * channels, height, width], 1.0, F32);
            let x = rng.sprinkle(&x, &SPECIALS, if seed % 4 == 0 { 0.02 } else { 0.0 });
            let w = rng.normal(&[groups * features, channels, kernel[0], kernel[1]], 1.0, F32);
            check_conv(&model, &views(&x)[rng.below(5)], &views(&w)[rng.below(5)], options);
        },
    );
}

#[test]
fn chunks_cut_through_rows_and_join_samples() {
    let mut rng = Rng::new(6);
    for shape in [[2, 1, 71, 67], [150, 2, 6, 5]] {
        let (x, w) = (rng.normal(&shape, 1.0, F32), rng.normal(&[5, shape[1], 3, 2], 1.0, F32));
        for model in [&MODELS[2], &MODELS[5], &MODELS[6]] {
            check_conv(model, &x, &w, ([[1, 1], [1, 1], [1, 1]], 1));
        }
    }
}

#[test]
fn the_bits_do_not_depend_on_the_threads() {
    let mut rng = Rng::new(7);
    let (x, w) = (rng.normal(&[300, 130], 1.0, F32), rng.normal(&[150, 130], 1.0, F32));
    let (images, kernels) =
        (rng.normal(&[3, 16, 30, 30], 1.0, F32), rng.normal(&[20, 16, 3, 3], 1.0, F32));
    for multiplier in [0, 4, 6].map(|index| MODELS[index].multiplier()) {
        let [one, three] = [1, 3].map(|threads| {
            with_threads(threads, || {
                let narrow = linear(&x, &w.slice(0, ..50).unwrap(), None, &multiplier);
                let convolved = conv2d(&images, &kernels, None, &Conv2d::new(), &multiplier);
                [linear(&x, &w, None, &multiplier), narrow, convolved].map(|y| bits(&y.unwrap()))
            })
        });
        assert!(one == three, "{multiplier}");
    }
}
