//! The layers' parameters.

use dioid_approx::{
    Conv2d, Conv2dLayer, DType::F32, Key, LinearLayer, Multiplier, Tensor, Tree, conv2d, linear,
};
use testkit::{Rng, assert_error, bits, values};

fn mitchell() -> Multiplier {
    Multiplier::mitchell(8).unwrap()
}

#[track_caller]
fn assert_uniform(x: &Tensor, fan_in: f64) {
    let (scaled, len) = (values(&(x * fan_in.sqrt()).unwrap()), x.len() as f64);
    let moment = |power| scaled.iter().map(|x| x.powi(power)).sum::<f64>() / len;
    assert!(scaled.iter().all(|x| x.abs() <= 1.000_001));
    assert!(moment(1).abs() < 2.5 / len.sqrt() && (moment(2) - 1.0 / 3.0).abs() < 1.3 / len.sqrt());
}

#[test]
fn fresh_parameters_are_kaiming_uniform() {
    let dense = LinearLayer::init(&Key::new(1), 50, 400, &mitchell()).unwrap();
    let options = Conv2d::new().groups(2);
    let conv = Conv2dLayer::init(&Key::new(2), 8, 300, [3, 5], &options, &mitchell()).unwrap();
    assert_eq!(
        (dense.weight().shape(), conv.weight().shape()),
        (&[400, 50][..], &[300, 4, 3, 5][..])
    );
    dense.leaves().iter().for_each(|leaf| assert_uniform(leaf, 50.0));
    conv.leaves().iter().for_each(|leaf| assert_uniform(leaf, 60.0));

    let blind = LinearLayer::init(&Key::new(1), 0, 3, &mitchell()).unwrap();
    assert_eq!(values(&blind.apply(&Tensor::zeros([2, 0], F32).unwrap()).unwrap()), [0.0; 6]);
}

#[test]
fn a_layer_is_its_operation_and_a_tree() {
    let (x, rough) =
        (Rng::new(1).normal(&[2, 3, 5, 5], 1.0, F32), Multiplier::truncated(4, 4).unwrap());
    let dense = LinearLayer::init(&Key::new(1), 3, 4, &mitchell()).unwrap().with_multiplier(&rough);
    let want = linear(&x, dense.weight(), dense.bias(), &rough).unwrap();
    assert_eq!(bits(&dense.tracked().apply(&x).unwrap()), bits(&want));
    let paths: Vec<_> = dense.named_leaves().into_iter().map(|(path, _)| path).collect();
    assert_eq!(paths, ["bias", "weight"]);

    let options = Conv2d::new().stride(2);
    let conv = Conv2dLayer::init(&Key::new(1), 3, 4, 2, &options, &rough).unwrap().without_bias();
    let want = conv2d(&x, conv.weight(), None, &options, &rough).unwrap();
    assert_eq!((bits(&conv.apply(&x).unwrap()), conv.leaves().len()), (bits(&want), 1));
    assert!(
        conv.same_settings(&conv.tracked())
            && !conv.same_settings(&conv.with_multiplier(&mitchell()))
    );
}

#[test]
fn bad_parameters_are_refused_when_a_layer_is_made() {
    let (key, m, zeros) =
        (Key::new(0), mitchell(), |shape: &[usize]| Tensor::zeros(shape, F32).unwrap());
    assert_error(LinearLayer::new(zeros(&[4, 3]), Some(zeros(&[3])), &m), &["bias", "[3]", "[4]"]);
    assert_error(LinearLayer::init(&key.split(2).unwrap(), 1, 1, &m), &["key", "[2]"]);
    assert!(LinearLayer::init(&key, usize::MAX, usize::MAX, &m).is_err());
    let init = |channels, features, kernel: usize, options: Conv2d| {
        Conv2dLayer::init(&key, channels, features, kernel, &options, &m)
    };
    assert_error(init(3, 4, 1, Conv2d::new().groups(2)), &["groups = 2", "3 input"]);
    assert_error(init(4, 3, 1, Conv2d::new().groups(2)), &["groups = 2", "3 output"]);
    assert_error(init(4, 4, 1, Conv2d::new().groups(0)), &["groups is 0"]);
    assert_error(init(4, 4, 0, Conv2d::new()), &["weight", "size of 0"]);
}
