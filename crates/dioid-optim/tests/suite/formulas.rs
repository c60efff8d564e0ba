//! The numbers that a step gives.

use dioid_optim::DType::{self, BF16, F16, F32, F64};
use dioid_optim::{AdamW, Sgd, Tensor};
use testkit::{FLOATS, Rng, assert_close, bits, each_level, tensor, values, views, with_threads};

use crate::{RECIPES, Recipe, tree_bits};

/// Step `t` of one element, as the documentation writes it.
fn naive(recipe: Recipe, t: i32, p: f64, g: f64, [m, v]: &mut [f64; 2]) -> f64 {
    match recipe {
        Recipe::Sgd { rate, momentum, nesterov, decay } => {
            let g = g + decay * p;
            *v = momentum * *v + g;
            p - rate * if nesterov { g + momentum * *v } else { *v }
        }
        Recipe::AdamW { rate, betas: (b1, b2), epsilon, decay } => {
            *m = b1 * *m + (1.0 - b1) * g;
            *v = b2 * *v + (1.0 - b2) * g * g;
            let (m, v) = (*m / (1.0 - b1.powi(t)), *v / (1.0 - b2.powi(t)));
            (1.0 - rate * decay) * p - rate * m / (v.sqrt() + epsilon)
        }
    }
}

/// For f16 and bf16, a unit in the last place: the result is one of the two neighbours.
fn tolerance(dtype: DType) -> f64 {
    match dtype {
        F64 => 1e-14,
        F16 => 2f64.powi(-10) + 1e-6,
        BF16 => 2f64.powi(-7) + 1e-6,
        _ => 1e-6,
    }
}

fn check_against_naive(recipe: Recipe, dtype: DType, len: usize) {
    let mut rng = Rng::new(len as u64);
    let mut p = rng.normal(&[len], 1.0, dtype);
    let (mut optimiser, mut moments) = (recipe.init(&p), vec![[0.0; 2]; len]);
    for t in 1..=4 {
        let g = rng.normal(&[len], 1.0, dtype);
        let elements = values(&p).into_iter().zip(values(&g)).zip(&mut moments);
        let want: Vec<_> =
            elements.map(|((p, g), moments)| naive(recipe, t, p, g, moments)).collect();
        p = optimiser.step(&p, &g).unwrap();
        assert_eq!((p.shape(), p.dtype()), (&[len][..], dtype));
        assert_close(&p, &want, tolerance(dtype));
    }
}

#[test]
fn steps_match_the_naive_formulas() {
    each_level(|| {
        for recipe in RECIPES {
            for dtype in FLOATS {
                for len in [0, 1, 3, 4, 7, 8, 15, 16, 17, 33, 1023, 1024, 1025, 2100] {
                    check_against_naive(recipe, dtype, len);
                }
            }
        }
    });
}

/// The expected values are those of `torch.optim` 2.16 in f64.
#[test]
fn steps_and_defaults_match_pytorch() {
    let start = tensor(&[1.0, -2.0, 0.5], &[3], F64);
    let cases = [
        (Sgd::new().init(&start).unwrap(), [0.9992, -1.9962500001, 0.500125]),
        (RECIPES[0].init(&start), [0.975589125, -0.91510476, 0.4985349375]),
        (RECIPES[1].init(&start), [0.882263898375, -0.63242986425, 0.5038009213125]),
        (
            AdamW::default().init(&start).unwrap(),
            [0.9993417662744701, -1.997836667727362, 0.5006238136609258],
        ),
        (RECIPES[2].init(&start), [0.8805807970779866, -1.6860982258916184, 0.5388918523287295]),
    ];
    for (mut optimiser, want) in cases {
        let mut p = start.clone();
        for g in [[0.3, -4.0, 0.0], [-1.5, 0.25, 0.0], [2.0, 1e-7, -0.125]] {
            p = optimiser.step(&p, &tensor(&g, &[3], F64)).unwrap();
        }
        assert_close(&p, &want, 1e-14);
    }
}

#[test]
fn threads_do_not_change_the_bits() {
    let mut rng = Rng::new(1);
    for dtype in [F32, BF16] {
        let [p, g] = [(); 2].map(|()| rng.normal(&[400_003], 1.0, dtype));
        for recipe in RECIPES {
            let run = || {
                let mut optimiser = recipe.init(&p);
                let once = optimiser.step(&p, &g).unwrap();
                tree_bits(&(optimiser.step(&once, &g).unwrap(), optimiser.state()))
            };
            assert!(with_threads(1, run) == with_threads(3, run), "{recipe:?} in {dtype}");
        }
    }
}

#[test]
fn views_step_like_their_copies() {
    let mut rng = Rng::new(2);
    let [p, g] = [(); 2].map(|()| rng.normal(&[5, 7], 1.0, F32));
    for recipe in RECIPES {
        let step = |p: &Tensor, g: &Tensor| bits(&recipe.init(p).step(p, g).unwrap());
        for (p_view, g_view) in views(&p).iter().zip(views(&g).iter().rev()) {
            assert_eq!(step(p_view, g_view), step(&p, &g));
        }
        assert_eq!(step(&p, &g.zeros_like()), step(&p, &Tensor::zeros([5, 7], F32).unwrap()));
    }
}

#[test]
fn half_precision_keeps_its_moments_in_f32() {
    // The square of this gradient is far below the range of f16.
    let (p, g) = (tensor(&[1.0], &[], F16), tensor(&[2f64.powi(-20)], &[], F16));
    let mut optimiser =
        AdamW::new().learning_rate(0.5).epsilon(1e-12).weight_decay(0.0).init(&p).unwrap();
    assert_close(&optimiser.step(&p, &g).unwrap(), &[0.5], 0.0);
    assert_eq!(optimiser.state()["second_moment"].dtype(), F32);
}

#[test]
fn special_values_stay_in_their_element() {
    let p = tensor(&[f64::NEG_INFINITY, 1.0, 1.0], &[3], F32);
    let g = tensor(&[0.0, f64::NAN, 0.0], &[3], F32);
    let sgd = Sgd::new().momentum(0.9).init(&p);
    let adamw = AdamW::new().weight_decay(0.0).epsilon(1e-300).init(&p);
    for optimiser in [sgd, adamw] {
        let next = optimiser.unwrap().step(&p, &g).unwrap();
        assert_close(&next, &[f64::NEG_INFINITY, f64::NAN, 1.0], 0.0);
    }
}
