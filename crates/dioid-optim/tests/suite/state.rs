//! Trees of parameters, saved state, and what is refused.

use std::collections::BTreeMap;

use dioid_optim::DType::{BF16, F32, F64};
use dioid_optim::{AdamW, ErrorKind, Optimiser, Sgd, Tensor, Tree, grad_detached, impl_tree};
use dioid_tensor::{TensorFile, grad};
use testkit::{Rng, assert_close, assert_error, bits, tensor};

use crate::{RECIPES, tree_bits};

#[derive(Clone)]
struct Model {
    layers: Vec<Tensor>,
    bias: Option<Tensor>,
    counts: Tensor,
    name: &'static str,
}
impl_tree!(Model { layers, bias, counts; name });

fn model(seed: u64) -> Model {
    let mut rng = Rng::new(seed);
    let layers = [F32, F64, BF16].map(|dtype| rng.normal(&[2, 3], 1.0, dtype)).to_vec();
    Model { layers, bias: None, counts: Tensor::full([2], seed as i64).unwrap(), name: "model" }
}

/// Takes the steps `range` of a run whose rate shrinks as it goes.
fn train(optimiser: &mut Optimiser, start: Model, range: std::ops::Range<u64>) -> Model {
    range.fold(start, |parameters, step| {
        optimiser.set_learning_rate(optimiser.learning_rate() * 0.9).unwrap();
        optimiser.step(&parameters, &model(step)).unwrap()
    })
}

#[test]
fn what_is_not_a_float_passes_through() {
    for recipe in RECIPES {
        let start = model(7);
        let mut optimiser = recipe.init(&start);
        let end = train(&mut optimiser, start.clone(), 0..2);
        assert_eq!((bits(&end.counts), end.name, optimiser.steps()), (vec![7, 7], "model", 2));
        assert!(end.bias.is_none() && end.layers.iter().all(Tensor::is_tracked));
        assert_ne!(tree_bits(&end.layers), tree_bits(&start.layers));
    }
}

#[test]
fn a_step_leaves_no_history() {
    let x = Tensor::scalar(3.0f64).tracked();
    let mut optimiser = RECIPES[0].init(&x);
    let tracked_gradient = grad(&x.square().unwrap(), &x).unwrap();
    let next = optimiser.step(&x, &tracked_gradient).unwrap();
    let (old, new) = grad_detached(&next.mul(2).unwrap(), &(x, next)).unwrap();
    assert_close(&Tensor::stack(&[old, new], 0).unwrap(), &[0.0, 2.0], 0.0);
    assert!(!optimiser.state().values().any(Tensor::is_tracked));
}

#[test]
fn the_state_is_named_by_path() {
    let names = |optimiser: Optimiser| optimiser.state().into_keys().collect::<Vec<_>>().join(" ");
    assert_eq!(names(Sgd::new().init(&model(0)).unwrap()), "learning_rate steps");
    assert_eq!(
        names(RECIPES[0].init(&model(0))),
        "learning_rate steps velocity.layers.0 velocity.layers.1 velocity.layers.2"
    );
    assert_eq!(
        names(AdamW::new().init(&Tensor::scalar(0f32)).unwrap()),
        "first_moment learning_rate second_moment steps"
    );
}

#[test]
fn training_resumes_from_a_file_bit_for_bit() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("checkpoint.safetensors");
    for recipe in RECIPES {
        let mut optimiser = recipe.init(&model(9));
        let halfway = train(&mut optimiser, model(9), 0..3);
        TensorFile::new(&(halfway.clone(), optimiser.state())).unwrap().save(&path).unwrap();
        let end = train(&mut optimiser, halfway, 3..6);

        let template = model(9).map_leaves(|leaf| Ok(leaf.to_stand_in())).unwrap();
        let mut resumed = recipe.init(&template);
        let file = TensorFile::load(&path).unwrap();
        let (halfway, state) = file.restore(&(template, resumed.state())).unwrap();
        resumed.load_state(&state).unwrap();
        assert_eq!(tree_bits(&train(&mut resumed, halfway, 3..6)), tree_bits(&end));
        assert_eq!(tree_bits(&resumed.state()), tree_bits(&optimiser.state()));
    }
}

/// dioid 0.1.0 wrote the file, after three steps of `train` from `model(9)` by `RECIPES[2]`.
#[test]
fn training_resumes_from_a_file_of_the_first_release() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/adamw-0.1.0.safetensors");
    let template = model(9).map_leaves(|leaf| Ok(leaf.to_stand_in())).unwrap();
    let mut resumed = RECIPES[2].init(&template);
    let file = TensorFile::load(path).unwrap();
    let (halfway, state) = file.restore(&(template, resumed.state())).unwrap();
    resumed.load_state(&state).unwrap();
    assert_eq!(resumed.steps(), 3);

    let end = train(&mut resumed, halfway, 3..6);
    let unbroken = train(&mut RECIPES[2].init(&model(9)), model(9), 0..6);
    // The file's bf16 weights were rounded to nearest.
    for (layer, tolerance) in [1e-6, 1e-14, 2e-2].into_iter().enumerate() {
        assert_close(&end.layers[layer], &testkit::values(&unbroken.layers[layer]), tolerance);
    }
}

#[test]
fn a_nested_state_loads_like_a_flat_one() {
    let (mut optimiser, mut other) = (RECIPES[2].init(&model(0)), RECIPES[2].init(&model(0)));
    train(&mut optimiser, model(0), 1..3);
    other.load_state(&TensorFile::new(&optimiser.state()).unwrap().to_tree().unwrap()).unwrap();
    assert_eq!(tree_bits(&other.state()), tree_bits(&optimiser.state()));
}

#[test]
fn a_failed_step_names_the_leaf_and_changes_nothing() {
    let mut optimiser = RECIPES[2].init(&model(0));
    let good = train(&mut optimiser, model(0), 1..2);
    let before = tree_bits(&optimiser.state());
    let with_last =
        |leaf: Tensor| Model { layers: [&good.layers[..2], &[leaf]].concat(), ..good.clone() };
    let cases = [
        (with_last(tensor(&[0.0], &[1], BF16)), ErrorKind::Shape, ["layers.2", "[1]", "[2, 3]"]),
        (with_last(good.layers[1].clone()), ErrorKind::DType, ["layers.2", "f64", "bf16"]),
        (
            with_last(good.layers[2].to_stand_in()),
            ErrorKind::NoData,
            ["layers.2", "stand-in", "step"],
        ),
        (
            Model { layers: Vec::new(), ..good.clone() },
            ErrorKind::Structure,
            ["layers", "of 0", "of 3"],
        ),
    ];
    for (bad, kind, words) in cases {
        let results = [
            ("parameters", optimiser.step(&bad, &good)),
            ("gradients", optimiser.step(&good, &bad)),
        ];
        for (argument, result) in results {
            assert_eq!(assert_error(result, &[&words[..], &[argument]].concat()).kind(), kind);
        }
        assert_eq!(tree_bits(&optimiser.state()), before);
    }
}

#[test]
fn a_wrong_state_is_refused_whole() {
    let (mut optimiser, mut donor) = (RECIPES[0].init(&model(0)), RECIPES[0].init(&model(0)));
    train(&mut donor, model(0), 1..3);
    let before = tree_bits(&optimiser.state());
    let cases = [
        ("velocity.layers.1", None, "lacks"),
        ("first_moment.layers.0", Some(Tensor::scalar(0f32)), "Sgd has no place"),
        ("velocity.layers.1", Some(Tensor::scalar(0f64)), "shape []"),
        ("velocity.layers.2", Some(Tensor::zeros([2, 3], BF16).unwrap()), "bf16"),
        ("velocity.layers.0", Some(Tensor::stand_in([2, 3], F32).unwrap()), "stand-in"),
        ("steps", Some(Tensor::scalar(-4i64)), "-4"),
        ("learning_rate", Some(Tensor::scalar(f64::NAN)), "NaN"),
    ];
    for (name, tensor, word) in cases {
        let mut state = donor.state();
        state.remove(name);
        state.extend(tensor.map(|tensor| (name.to_owned(), tensor)));
        assert_error(optimiser.load_state(&state), &["load_state", name, word]);
        assert_eq!(tree_bits(&optimiser.state()), before);
    }
}

#[test]
fn bad_options_are_named_with_their_values() {
    let p = Tensor::scalar(0f32);
    let cases = [
        (Sgd::new().learning_rate(-0.1).init(&p), "Sgd: learning_rate is -0.1"),
        (Sgd::new().momentum(f64::NAN).init(&p), "Sgd: momentum is NaN"),
        (Sgd::new().weight_decay(f64::INFINITY).init(&p), "Sgd: weight_decay is inf"),
        (Sgd::new().nesterov(true).init(&p), "above 0 when nesterov is set"),
        (AdamW::new().learning_rate(f64::INFINITY).init(&p), "AdamW: learning_rate is inf"),
        (AdamW::new().betas(1.0, 0.9).init(&p), "AdamW: beta1 is 1.0"),
        (AdamW::new().betas(0.9, -0.5).init(&p), "AdamW: beta2 is -0.5"),
        (AdamW::new().epsilon(0.0).init(&p), "AdamW: epsilon is 0.0"),
        (AdamW::new().weight_decay(-1.0).init(&p), "AdamW: weight_decay is -1.0"),
    ];
    for (result, message) in cases {
        assert_eq!(assert_error(result, &[message]).kind(), ErrorKind::Value);
    }
    let mut optimiser = Sgd::new().init(&p).unwrap();
    assert_error(optimiser.set_learning_rate(-2.0), &["learning_rate is -2.0"]);
    assert_eq!(optimiser.learning_rate(), 1e-3);
}

#[test]
fn trees_that_can_have_no_state_are_refused() {
    let entry = |outer: &str, inner: &str| {
        (outer.to_owned(), BTreeMap::from([(inner.to_owned(), Tensor::scalar(0f32))]))
    };
    let ambiguous = BTreeMap::from([entry("a", "b.c"), entry("a.b", "c")]);
    assert_error(AdamW::new().init(&ambiguous), &["two parameters", "a.b.c"]);

    let huge = Tensor::stand_in([1 << 60], F32).unwrap();
    assert_eq!(
        assert_error(AdamW::new().init(&huge), &["allocate"]).kind(),
        ErrorKind::OutOfMemory
    );
}
