//! The transducer's logits, against `log_softmax`.

use dioid_struct::DType::{F32, F64, I64};
use dioid_struct::{Distribution, Reduction, Result, Tensor, Transducer, grad};
use testkit::{
    FLOATS, Rng, assert_close, bits, check_gradients, check_second_derivatives, each_level, values,
    views,
};

use super::{assert_alike, integers, padded};

const FRAMES: [usize; 3] = [6, 2, 0];
const SYMBOLS: [usize; 3] = [3, 4, 0];

fn options(model: Transducer) -> Result<Transducer> {
    model.input_lengths(&integers(&FRAMES))?.target_lengths(&integers(&SYMBOLS))
}

/// The blank is the last symbol.
fn plain(logits: &Tensor, targets: &Tensor) -> Result<Transducer> {
    let (all, [rows, frames, points, symbols]) = (logits.log_softmax(3)?, logits.dims()?);
    let picks =
        targets.reshape([rows, 1, points - 1, 1])?.broadcast_to([rows, frames, points - 1, 1])?;
    options(Transducer::new(
        &all.index(3, symbols - 1)?,
        &all.slice(2, ..points - 1)?.gather(3, &picks)?.squeeze(3)?,
    )?)
}

#[test]
fn logits_give_the_model_of_their_log_softmax() {
    each_level(|| {
        let mut rng = Rng::new(1);
        for (symbols, dtype, tolerance) in [(2, F64, 1e-10), (17, F32, 2e-4), (70, F64, 1e-10)] {
            let targets = rng.integers(&[3, 4], 0..symbols as i64 - 1, I64);
            let (given, points) =
                (padded(&targets, &SYMBOLS, -5.0).unwrap(), SYMBOLS.map(|len| len + 1));
            let from_logits = |x: &[Tensor]| {
                let logits = padded(
                    &padded(&x[0], &FRAMES, f64::NAN)?.transpose(1, 2)?,
                    &points,
                    f64::INFINITY,
                )?;
                options(
                    Transducer::from_logits(&logits.transpose(1, 2)?, &given)?
                        .blank(symbols - 1)?,
                )
            };
            let logits = [rng.normal(&[3, 7, 5, symbols], 3.0, dtype)];
            assert_alike(&logits, [&from_logits, &|x| plain(&x[0], &targets)], tolerance).unwrap();

            let from_additive = |x: &[Tensor]| {
                let (encoder, decoder) =
                    (padded(&x[0], &FRAMES, f64::NAN)?, padded(&x[1], &points, f64::NAN)?);
                options(Transducer::from_additive(&encoder, &decoder, &given)?.blank(symbols - 1)?)
            };
            let summed =
                |x: &[Tensor]| plain(&(x[0].unsqueeze(2)? + x[1].unsqueeze(1)?)?, &targets);
            let sides = [7, 5].map(|len| rng.normal(&[3, len, symbols], 3.0, dtype));
            assert_alike(&sides, [&from_additive, &summed], tolerance).unwrap();
        }
    });
}

#[test]
fn every_dtype_and_layout_of_logits_is_read_where_it_lies() -> Result<()> {
    let mut rng = Rng::new(2);
    let targets = rng.integers(&[3, 4], 0..18, I64);
    for dtype in FLOATS {
        let logits = rng.normal(&[3, 7, 5, 19], 1.0, dtype);
        let wide = logits.to_dtype(F64)?.tracked();
        let want = plain(&wide, &targets)?.loss(Reduction::Mean)?;
        for view in views(&logits).iter().map(Tensor::tracked) {
            let loss = options(Transducer::from_logits(&view, &targets)?.blank(18)?)?
                .loss(Reduction::Mean)?;
            let (gradient, tolerance) =
                (grad(&loss, &view)?, if dtype.size() == 2 { 1e-2 } else { 1e-5 });
            assert_eq!([loss.dtype(), gradient.dtype()], [dtype; 2]);
            assert_close(&loss, &values(&want), tolerance);
            assert_close(&gradient, &values(&grad(&want, &wide)?), tolerance);
        }
    }
    Ok(())
}

#[test]
fn an_offset_on_a_line_of_logits_changes_no_bit() -> Result<()> {
    let mut rng = Rng::new(3);
    let (targets, offsets) =
        (rng.integers(&[2, 3], 1..9, I64), (rng.normal(&[2, 5, 1], 1e6, F32).round()?));
    let [encoder, decoder] = [5, 4].map(|len| rng.normal(&[2, len, 9], 3.0, F32).round().unwrap());
    let all = |encoder: &Tensor| {
        let logits = (encoder.unsqueeze(2)? + decoder.unsqueeze(1)?)?;
        let models = [
            Transducer::from_logits(&logits, &targets)?,
            Transducer::from_additive(encoder, &decoder, &targets)?,
        ];
        Result::<_>::Ok(Vec::from_iter(
            models.iter().flat_map(|model| model.counts().unwrap().into_values().map(|x| bits(&x))),
        ))
    };
    assert_eq!(all(&(&encoder + offsets)?)?, all(&encoder)?);
    Ok(())
}

#[test]
fn forbidden_symbols_and_nan_keep_to_their_rows() -> Result<()> {
    let (inf, targets) = (f64::INFINITY, Tensor::ones([4, 1], I64)?);
    // Each row has one frame, and two lines of three logits.
    let rows = [
        [0.0, 0.0, -inf, 0.0, -inf, -inf],
        [0.0, -inf, 0.0, 0.0, 0.0, 0.0],
        [-inf, -inf, -inf, 0.0, 0.0, 0.0],
        [0.0, 0.0, f64::NAN, 0.0, 0.0, 0.0],
    ];
    let logits = testkit::tensor(rows.as_flattened(), &[4, 1, 2, 3], F32).tracked();
    let losses = Transducer::from_logits(&logits, &targets)?.loss(Reduction::None)?;
    assert_close(&losses, &[2f64.ln(), inf, inf, f64::NAN], 1e-6);
    let gradient = grad(&losses.sum_all()?, &logits)?;
    assert_close(&gradient.slice(0, ..3)?, &[&[0.5, -0.5][..], &[0.0; 16]].concat(), 1e-6);
    assert!(values(&gradient.index(0, 3)?).iter().all(|x| x.is_nan()));
    Ok(())
}

#[test]
fn losses_have_second_derivatives_and_counts_a_gradient() {
    let mut rng = Rng::new(4);
    let targets = rng.integers(&[2, 2], 1..3, I64);
    let shortened = |model: Transducer| {
        model.input_lengths(&integers(&[3, 2]))?.target_lengths(&integers(&[1, 2]))
    };
    let logits = [rng.normal(&[2, 3, 3, 3], 1.0, F64)];
    check_second_derivatives(&logits, |x| {
        shortened(Transducer::from_logits(&x[0], &targets)?)?.loss(Reduction::None)?.square()
    });
    let sides = [3, 3].map(|len| rng.normal(&[2, len, 3], 1.0, F64));
    let additive =
        |x: &[Tensor]| shortened(Transducer::from_additive(&x[0], &x[x.len() - 1], &targets)?);
    check_second_derivatives(&sides, |x| additive(x)?.loss(Reduction::Sum));
    // One tensor on both sides still has separate counts.
    check_gradients(&sides[..1], |x| Ok(additive(x)?.counts()?["decoder"].clone()));
    let [shared, apart] = [vec![sides[0].tracked()], vec![sides[0].clone(); 2]]
        .map(|x| bits(&additive(&x).unwrap().counts().unwrap()["encoder"]));
    assert_eq!(shared, apart);
}
