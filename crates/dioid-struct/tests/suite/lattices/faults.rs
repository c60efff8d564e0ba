//! Bad input.

use dioid_struct::DType::{F32, F64, I64};
use dioid_struct::{
    AffineAlignment, Distribution, Dtw, MonotonicAlignment, Reduction, Result, Tensor, Transducer,
};
use testkit::assert_error;

use super::integers;

fn zeros(shape: &[usize]) -> Tensor {
    Tensor::zeros([], F32).unwrap().broadcast_to(shape).unwrap()
}

#[test]
fn options_out_of_range_are_named() -> Result<()> {
    let series = zeros(&[2, 3, 1]);
    for (gamma, text) in [(0.0, "0.0"), (-1.0, "-1.0"), (f64::NAN, "NaN"), (f64::INFINITY, "inf")] {
        assert_error(Dtw::from_series(&series, &series, gamma), &["Dtw", "gamma", text]);
    }
    let long = integers(&[3, 4]);
    assert_error(Dtw::new(&series)?.lengths_a(&long)?.best(), &["lengths_a[1]", "4"]);
    assert_error(
        Dtw::pairwise(&series)?.lengths(&long)?.distances(),
        &["pairwise", "lengths_a[1]", "4"],
    );
    assert_error(
        MonotonicAlignment::new(&series)?.frame_lengths(&long)?.entropy(),
        &["frame_lengths[0]", "3"],
    );
    assert_error(
        Dtw::new(&series)?.diagonal_marginals(std::ops::RangeInclusive::new(1, 0)),
        &["from 1 to 0"],
    );
    let (empty, gap) = (zeros(&[1, 1 << 40, 0]), zeros(&[]));
    assert_error(
        AffineAlignment::new(&empty, &gap, &gap)?.log_partition(),
        &["1099511627776", "at most"],
    );
    Ok(())
}

#[test]
fn symbols_out_of_range_are_named() -> Result<()> {
    let (symbols, gap) = (integers(&[1, 2, 0, 3]).reshape([2, 2])?, zeros(&[]));
    let model = AffineAlignment::from_sequences(
        &symbols.zeros_like(),
        &symbols,
        &zeros(&[3, 3]),
        &gap,
        &gap,
    )?;
    assert_error(model.best(), &["best", "b[1, 1] is 3", "A = 3"]);

    let from_logits = |count| Transducer::from_logits(&zeros(&[2, 4, 3, count]), &symbols);
    assert_error(from_logits(4)?.loss(Reduction::Mean), &["targets[1, 0] is 0", "the blank"]);
    assert_error(from_logits(2)?.best(), &["targets[0, 1] is 2", "V = 2"]);
    assert_error(from_logits(4)?.blank(4), &["blank is 4", "V = 4"]);
    assert_error(
        from_logits(5)?.blank(4)?.input_lengths(&integers(&[5, 0]))?.best(),
        &["input_lengths[0]", "5"],
    );
    assert_error(
        from_logits(5)?.blank(4)?.target_lengths(&integers(&[0, 3]))?.best(),
        &["target_lengths[1]", "3"],
    );
    Ok(())
}

#[test]
fn shapes_and_dtypes_that_disagree_are_named() -> Result<()> {
    let (x, targets, gap) = (zeros(&[2, 3, 4]), Tensor::ones([2, 3], I64)?, zeros(&[]));
    assert_error(Dtw::from_series(&x, &zeros(&[2, 5, 3]), 1.0), &["y", "[2, 5, 3]", "[2, 5, 4]"]);
    assert_error(Dtw::from_series(&x, &x.to_dtype(F64)?, 1.0), &["y", "f64", "f32"]);
    assert_error(Dtw::pairwise(&x)?.against(&zeros(&[1, 5, 3]), None), &["ys", "[1, 5, 3]"]);
    assert_error(Transducer::new(&x, &x), &["blanks", "[2, 3, 4]", "[2, 3, 5]"]);
    assert_error(
        Transducer::from_logits(&zeros(&[2, 5, 3, 4]), &targets),
        &["logits", "[2, 5, 4, 4]"],
    );
    assert_error(Transducer::from_additive(&x, &x, &targets), &["decoder", "[2, 4, 4]"]);
    assert_error(AffineAlignment::new(&x, &zeros(&[3]), &gap), &["gap_open", "[3]", "[2]"]);
    assert_error(
        AffineAlignment::from_sequences(&targets, &targets, &zeros(&[2, 3]), &gap, &gap),
        &["substitution", "[2, 3]"],
    );
    let [p, q] = [1.0, 2.0].map(|gamma| Dtw::from_series(&x, &x, gamma).unwrap());
    assert_error(p.kl(&q), &["gamma of 1", "gamma of 2"]);
    Ok(())
}
