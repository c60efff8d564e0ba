//! Every quantity and gradient of a model, against a reference.

use dioid_struct::{DType, Distribution, Key, Result, Tensor, grad, vjp};
use testkit::{assert_close, bits, each_level, tensor, values};

use super::case::Case;
use super::forest::{Forest, INF, Scores, add, dot, mapped};

/// The error allowed, as a share of `max(1, |value|)`.
pub fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::F64 => 1e-6,
        DType::F32 => 3e-5,
        DType::F16 => 6e-4,
        _ => 4.1e-3,
    }
}

/// Each row's results, and the gradient of their weighted sum.
struct Differentiated {
    values: Vec<f64>,
    cotangent: Vec<f64>,
    gradients: Scores,
}

impl Differentiated {
    fn new(case: &Case, rows: impl Iterator<Item = (f64, Scores)>) -> Self {
        let mut this =
            Self { values: vec![], cotangent: vec![], gradients: mapped(&case.scores, |_| 0.0) };
        for (row, (value, gradients)) in rows.enumerate() {
            // A row that is infinite passes nothing, whatever its cotangent holds.
            let weight = [0.75, -1.25, 1.0, 0.0][row % 4];
            add(&mut this.gradients, weight * f64::from(value.is_finite()), &gradients);
            this.values.push(value);
            this.cotangent.push(if value.is_finite() { weight } else { [f64::NAN, INF][row % 2] });
        }
        this
    }

    fn check(
        &self,
        case: &Case,
        inputs: &[Tensor],
        tolerance: f64,
        of: impl Fn(&dyn Distribution) -> Result<Tensor>,
    ) {
        let dtype = inputs[0].dtype();
        let all: Vec<_> = (0..inputs.len()).collect();
        for chosen in [&all[..0], &all].into_iter().chain(all.chunks(1).skip(1)) {
            let mut inputs = inputs.to_vec();
            chosen.iter().for_each(|&input| inputs[input] = inputs[input].tracked());
            let got = of(&*case.model(&inputs).unwrap()).unwrap();
            assert_eq!((got.dtype(), got.shape()), (dtype, &case.size[..1]));
            assert_close(&got, &self.values, tolerance);
            for &input in chosen {
                let gradient =
                    vjp(&got, &tensor(&self.cotangent, got.shape(), dtype), &inputs[input])
                        .unwrap();
                let input = input + case.first_given();
                assert_close(&gradient, &self.gradients[input], tolerance);
                assert_unused_are_zero(&gradient, &case.scores[input]);
            }
        }
    }
}

fn assert_unused_are_zero(result: &Tensor, scores: &[f64]) {
    assert!(values(result).iter().zip(scores).all(|(&x, score)| score.is_finite() || x == 0.0));
}

/// Asserts that the gradient of some structures' `scores` counts their `uses` exactly.
pub fn assert_uses(case: &Case, scores: &Tensor, inputs: &[Tensor], uses: &Scores) {
    let gradients = grad(&scores.sum_all().unwrap(), &inputs.to_vec()).unwrap();
    for (got, want) in gradients.iter().zip(&uses[case.first_given()..]) {
        assert_close(got, want, 0.0);
    }
}

/// Names the case if a test fails while it lives.
pub struct Naming<'a>(pub &'a Case);

impl Drop for Naming<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let Case { kind, size, lengths, seconds, schedule, .. } = self.0;
            eprintln!(
                "in {kind:?} of {size:?} under {schedule:?}, with {lengths:?} and {seconds:?}"
            );
        }
    }
}

/// Checks the model of `inputs`, which hold the case's scores, at every SIMD level.
pub fn check_inputs(
    case: &Case,
    inputs: &[Tensor],
    reference: fn(&Case, usize) -> Forest,
    tolerance: f64,
) {
    let (_naming, scores) = (Naming(case), &case.scores);
    let forests: Vec<_> = (0..case.size[0]).map(|row| reference(case, row)).collect();
    let expected: Vec<_> = forests.iter().map(|forest| forest.expect(scores)).collect();
    let log_z = Differentiated::new(case, expected.iter().cloned());
    let entropy = Differentiated::new(case, forests.iter().map(|forest| forest.entropy(scores)));
    let mut marginals = mapped(scores, |_| 0.0);
    expected.iter().for_each(|(_, uses)| add(&mut marginals, 1.0, uses));

    let indices = case.model(inputs).unwrap().best().unwrap().indices;
    let uses = best_uses(case, &indices);
    let best = Differentiated::new(
        case,
        forests.iter().map(|forest| forest.best(scores)).zip(uses.clone()),
    );
    let mut indicator = mapped(scores, |_| 0.0);
    let log_prob = uses.into_iter().zip(&best.values).zip(&expected).map(
        |((mut uses, &score), (log_z, expected))| {
            assert!(
                score == -INF || (dot(&uses, scores) - score).abs() <= 1e-9 * score.abs().max(1.0)
            );
            add(&mut indicator, 1.0, &uses);
            add(&mut uses, -1.0, expected);
            (if score == -INF { score } else { score - log_z }, uses)
        },
    );
    let log_prob = Differentiated::new(case, log_prob);

    each_level(|| {
        let model = case.model(inputs).unwrap();
        let got = model.marginals().unwrap();
        assert_eq!((got.dtype(), got.shape()), (inputs[0].dtype(), &case.shapes()[0][..]));
        assert_close(&got, &marginals[0], tolerance);
        assert_unused_are_zero(&got, &scores[0]);
        assert_eq!(bits(&model.best().unwrap().indices), bits(&indices));
        assert_close(&model.indicator(&indices).unwrap(), &indicator[0], 0.0);
        log_z.check(case, inputs, tolerance, |model| model.log_partition());
        entropy.check(case, inputs, tolerance, |model| model.entropy());
        best.check(case, inputs, tolerance, |model| Ok(model.best()?.score));
        log_prob.check(case, inputs, tolerance, |model| model.log_prob(&indices));

        let samples = model.sample(&Key::new(1), 2).unwrap();
        for (at, log_prob) in values(&model.log_prob(&samples).unwrap()).into_iter().enumerate() {
            assert_eq!(log_prob.is_finite(), log_z.values[at / 2].is_finite(), "sample {at}");
        }
    });
}

/// Each row's uses of the scores by its structure. The tests that list structures vouch for this route.
fn best_uses(case: &Case, indices: &Tensor) -> Vec<Scores> {
    let inputs = case.tracked(DType::F64);
    let model = case.model(&inputs).unwrap();
    let scores = (model.log_prob(indices).unwrap() + model.log_partition().unwrap()).unwrap();
    let (indicator, rows) = (values(&model.indicator(indices).unwrap()), case.size[0]);
    let of_row = |row: usize| {
        let only: Vec<_> = (0..rows).map(|other| f64::from(other == row)).collect();
        let gradients = vjp(&scores, &tensor(&only, &[rows], DType::F64), &inputs).unwrap();
        let own = indicator.iter().enumerate().map(|(at, x)| x * only[at * rows / indicator.len()]);
        let absent = (case.first_given() > 0).then(|| own.collect());
        mapped(&absent.into_iter().chain(gradients.iter().map(values)).collect(), f64::round)
    };
    (0..rows).map(of_row).collect()
}

pub fn check(case: &Case, dtypes: &[DType]) {
    for &dtype in dtypes {
        check_inputs(
            &case.rounded(dtype),
            &case.tensors(dtype),
            Case::recurrence,
            tolerance(dtype),
        );
    }
}

/// Each result, followed by its gradients if it has some.
pub fn everything(case: &Case, dtype: DType) -> Vec<Tensor> {
    let inputs = case.tracked(dtype);
    let model = case.model(&inputs).unwrap();
    let (best, mut all) = (model.best().unwrap(), vec![]);
    for result in
        [model.log_partition(), model.entropy(), model.log_prob(&best.indices), Ok(best.score)]
    {
        let result = result.unwrap();
        let gradients =
            vjp(&result, &tensor(&vec![1.0; result.len()], result.shape(), dtype), &inputs);
        all.extend([result].into_iter().chain(gradients.unwrap()));
    }
    all.extend([model.marginals().unwrap(), best.indices, model.sample(&Key::new(3), 2).unwrap()]);
    all
}
