//! Updates far below the last place of f16 and bf16.

use dioid_optim::DType::{BF16, F16, F32};
use dioid_optim::{AdamW, Sgd, Tensor};
use testkit::{Rng, assert_close, bits, each_level, tensor, values};

#[test]
fn small_updates_add_up_in_every_weight() {
    // A weight, its update, and a unit in its last place. The last weight is subnormal.
    let cases = [
        (BF16, 1.75, 2e-4, 2f64.powi(-7)),
        (BF16, -1.0, 2e-4, 2f64.powi(-7)),
        (F16, 1.75, 2e-5, 2f64.powi(-10)),
        (F16, 0.0, 3e-9, 2f64.powi(-24)),
    ];
    for (dtype, start, rate, unit) in cases {
        for shape in [&[][..], &[37]] {
            let full = |value| tensor(&[value], &[], dtype).broadcast_to(shape).unwrap();
            let (start, g) = (full(start), full(1.0));
            let sgd = Sgd::new().learning_rate(rate).init(&start);
            let adamw = AdamW::new().learning_rate(rate).weight_decay(0.0).init(&start);
            for mut optimiser in [sgd, adamw].map(Result::unwrap) {
                let end = (0..3000).fold(start.clone(), |p, _| optimiser.step(&p, &g).unwrap());
                let due: Vec<_> = values(&start).iter().map(|p| p - 3000.0 * rate).collect();
                // That is over 60 units away, and random rounding would miss by 8.
                for (end, due) in values(&end).into_iter().zip(due) {
                    assert!((end - due).abs() < 4.0 * unit, "{dtype}: {end}, not {due}");
                }
            }
        }
    }
}

#[test]
fn noisy_descent_follows_the_course_of_f32() {
    let [narrow, wide] = [BF16, F32].map(|dtype| {
        let (mut p, mut rng) = (Tensor::ones([2000], dtype).unwrap(), Rng::new(1));
        let mut optimiser = Sgd::new().learning_rate(2e-3).init(&p).unwrap();
        for _ in 0..400 {
            let g = (p.to_dtype(F32).unwrap() + rng.normal(&[2000], 1.0, F32)).unwrap();
            p = optimiser.step(&p, &g.to_dtype(dtype).unwrap()).unwrap();
        }
        p.to_dtype(F32).unwrap().mean_all().unwrap()
    });
    assert_close(&narrow, &values(&wide), 2e-3);
}

#[test]
fn no_update_moves_no_bit() {
    let inf = f64::INFINITY;
    for dtype in [F16, BF16] {
        let special = [0.0, 1.0, -2.0, 6e-8, 1e-40, 65504.0, 3.38e38, inf, -inf];
        let start = tensor(&special, &[special.len()], dtype);
        each_level(|| {
            let mut optimiser = Sgd::new().init(&start).unwrap();
            let end =
                (0..200).fold(start.clone(), |p, _| optimiser.step(&p, &p.zeros_like()).unwrap());
            assert_eq!(bits(&end), bits(&start));
        });
    }
}

#[test]
fn a_weight_overflows_as_in_rounding_to_nearest() {
    let (p, g) = (tensor(&[65504.0; 3], &[3], F16), tensor(&[-15.0, -17.0, f64::NAN], &[3], F16));
    let mut optimiser = Sgd::new().learning_rate(1.0).init(&p).unwrap();
    for _ in 0..10 {
        assert_close(&optimiser.step(&p, &g).unwrap(), &[65504.0, f64::INFINITY, f64::NAN], 0.0);
    }
}
