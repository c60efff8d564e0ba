//! The CTC loss, and its targets.

use dioid_struct::DType::{F16, F32, F64};
use dioid_struct::{Ctc, Distribution, Reduction, Result, Tensor, grad};
use testkit::{Rng, assert_close, assert_error, bits, check_gradients, values};

use super::case::{Case, Kind, integers};
use super::forest::INF;

/// The last row has too few frames for its repeated symbol, and the one before has no target.
fn case() -> Case {
    let mut rng = Rng::new(1);
    let case = Case::new(&mut rng, Kind::Ctc { blank: 1 }, [4, 6, 3]);
    let seconds = vec![vec![0, 2, 2], vec![2], vec![], vec![0, 0]];
    Case { lengths: vec![6, 3, 4, 2], seconds, ..case }.set(|_| -3.0 * rng.fraction())
}

#[test]
fn each_reduction_and_its_gradient() -> Result<()> {
    let (case, inputs) = (case(), case().tracked(F64));
    let rows: Vec<_> = (0..4).map(|row| case.listing(row).expect(&case.scores)).collect();
    assert_eq!(rows[3].0, -INF);
    for zero_infinity in [false, true] {
        let ctc = case.ctc(&inputs[0])?.zero_infinity(zero_infinity);
        let loss = |row: usize| if zero_infinity && row == 3 { 0.0 } else { -rows[row].0 };
        assert_close(&ctc.loss(Reduction::None)?, &[0, 1, 2, 3].map(loss), 1e-12);
        for (reduction, divisors) in
            [(Reduction::Sum, [1.0; 4]), (Reduction::Mean, [12.0, 4.0, 4.0, 8.0])]
        {
            let got = ctc.loss(reduction)?;
            assert_eq!(got.rank(), 0);
            assert_close(&got, &[(0..4).map(|row| loss(row) / divisors[row]).sum()], 1e-12);
            let derivative =
                |at: usize| (0..4).map(|row| -rows[row].1[0][at] / divisors[row]).sum();
            assert_close(
                &grad(&got, &inputs[0])?,
                &(0..72).map(derivative).collect::<Vec<_>>(),
                1e-12,
            );
        }
    }
    check_gradients(&inputs, |x| case.ctc(&x[0])?.zero_infinity(true).loss(Reduction::default()));
    Ok(())
}

#[test]
fn targets_may_lie_end_to_end() -> Result<()> {
    let (case, x) = (case(), case().tensors(F32));
    let flat = Ctc::new(
        &x[0],
        &integers([0, 2, 2, 2, 0, 0], &[6]),
        &integers([6, 3, 4, 2], &[4]),
        &integers([3, 1, 0, 2], &[4]),
    )?;
    assert_eq!(bits(&flat.blank(1)?.marginals()?), bits(&case.ctc(&x[0])?.marginals()?));
    Ok(())
}

#[test]
fn a_mean_is_rounded_once_and_is_zero_for_no_rows() -> Result<()> {
    let (log_probs, target) =
        (Tensor::zeros([100, 1, 2], F16)?.sub(1000)?, integers([1; 40], &[40]));
    let ctc = Ctc::new(&log_probs, &target, &integers([100], &[1]), &integers([40], &[1]))?;
    assert_eq!(values(&ctc.loss(Reduction::Sum)?), [INF]);
    assert_close(&ctc.loss(Reduction::Mean)?, &[2498.6], 1e-3);

    let none = integers([], &[0]);
    assert_eq!(
        values(
            &Ctc::new(&Tensor::zeros([5, 0, 2], F32)?, &none, &none, &none)?
                .loss(Reduction::Mean)?
        ),
        [0.0]
    );
    Ok(())
}

#[test]
fn wrong_targets_are_named() {
    let x = Tensor::zeros([4, 2, 3], F32).unwrap();
    let loss = |targets: Tensor, frames: [i64; 2], lengths: [i64; 2]| {
        Ctc::new(&x, &targets, &integers(frames, &[2]), &integers(lengths, &[2]))?
            .loss(Reduction::Mean)
    };
    let padded = |targets: [i64; 4]| integers(targets, &[2, 2]);
    assert_error(
        loss(padded([1, 2, 1, 0]), [4, 4], [2, 2]),
        &["ctc_loss", "targets[1, 1]", "blank"],
    );
    assert_error(loss(padded([1, 3, 1, 0]), [4, 4], [2, 1]), &["targets[0, 1] is 3", "C = 3"]);
    assert_error(loss(padded([1; 4]), [4, 5], [2, 2]), &["input_lengths[1] is 5", "4"]);
    assert_error(loss(padded([1; 4]), [4, 4], [3, 1]), &["target_lengths[0] is 3", "2"]);
    assert_error(loss(integers([1; 3], &[3]), [4, 4], [2, 2]), &["3 symbols", "add up to 4"]);
    assert_error(loss(integers([1; 3], &[3]), [4, 4], [i64::MAX; 2]), &["3 symbols"]);
    assert_error(loss(integers([1; 3], &[3]), [4, 4], [4, -1]), &["target_lengths[1] is -1"]);
    assert_error(loss(integers([1; 3], &[3, 1]), [4, 4], [1, 1]), &["targets", "[3, 1]"]);
    assert_error(case().ctc(&case().tensors(F32)[0]).unwrap().blank(3), &["blank is 3", "C = 3"]);
}

#[test]
fn spans_are_the_runs_of_an_alignment() -> Result<()> {
    let probabilities: Vec<_> = (1..=36).map(|at| f64::from(at) / 64.0).collect();
    let log_probs = Tensor::from_vec(probabilities, [3, 4, 3])?.log()?.transpose(0, 1)?;
    let of = |values: &[i64], shape: &[usize]| Tensor::from_slice(values, shape);
    let (frames, lengths) = (of(&[4, 1, 3], &[3])?, of(&[2, 2, 1], &[3])?);
    let symbols = of(&[2, 2, 1, 2, -1, -1, -1, -1, 1, 0, 0, 9], &[3, 4])?;
    for targets in [of(&[2, 2, 0, 2, 0, 7], &[3, 2])?, of(&[2, 2, 0, 2, 0], &[5])?] {
        let ctc = Ctc::new(&log_probs, &targets, &frames, &lengths)?.blank(1)?;
        let (spans, len) = (ctc.spans(&symbols)?, targets.len());
        assert_eq!(spans.first.shape(), targets.shape());
        assert_eq!(values(&spans.first), [0., 3., -1., -1., 1., -1.][..len]);
        assert_eq!(values(&spans.last), [1., 3., -1., -1., 2., -1.][..len]);
        let means = [4.5, 12.0, 0.0, 0.0, 29.5, 0.0].map(|sum| sum / 64.0);
        assert_close(&spans.probability, &means[..len], 1e-12);
        assert_error(ctc.spans(&symbols.zeros_like()), &["spans", "symbols[0, 0] is 0"]);
        assert_error(ctc.spans(&symbols.slice(1, 1..)?), &["[3, 3]", "[3, 4]"]);
    }
    Ok(())
}
