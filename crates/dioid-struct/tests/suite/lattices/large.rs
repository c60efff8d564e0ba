//! Rows of many tiles, against the hypergraph engine, which `topk` and the entropy's sweeps use.

use dioid_struct::DType::{F32, F64, I64};
use dioid_struct::{
    AffineAlignment, Distribution, Dtw, Mode, MonotonicAlignment, Result, Schedule, Tensor,
    Transducer,
};
use testkit::{Rng, assert_close, bits, each_level, values, with_threads};

use super::integers;

/// One model of each kind, whose `rows` have up to `n` and `m` items. Whole scores make many ties.
fn models(
    rows: usize,
    [n, m]: [usize; 2],
    band: usize,
    schedule: Schedule,
) -> Result<Vec<Box<dyn Distribution + Sync>>> {
    let mut rng = Rng::new(1);
    let [a, b] = [n, m].map(|len| {
        integers(&Vec::from_iter((0..rows).map(|row| len - row * rng.below(len / rows))))
    });
    let mut whole = |shape: &[usize]| rng.normal(shape, 1.5, F32).round();
    let (cells, blanks, table) =
        (whole(&[rows, n, m])?, whole(&[rows, n, m + 1])?, (whole(&[4, 4])? - 1)?);
    let (x, y, gaps) =
        (whole(&[rows, n, 2])?, whole(&[rows, m, 2])?, [-2f32, -1.0].map(Tensor::scalar));
    let symbols = [n, m].map(|len| rng.integers(&[rows, len], 0..4, I64));
    let mut all: Vec<Box<dyn Distribution + Sync>> = vec![
        Box::new(
            MonotonicAlignment::new(&cells)?
                .schedule(schedule)
                .token_lengths(&a)?
                .frame_lengths(&b)?,
        ),
        Box::new(
            Transducer::new(&blanks, &cells)?
                .schedule(schedule)
                .input_lengths(&a)?
                .target_lengths(&b)?,
        ),
    ];
    for model in [Dtw::new(&cells)?, Dtw::from_series(&x, &y, 3.0)?] {
        all.push(Box::new(model.band(band).schedule(schedule).lengths_a(&a)?.lengths_b(&b)?));
    }
    let stored = AffineAlignment::new(&(&cells - 2)?, &gaps[0], &gaps[1])?;
    let derived =
        AffineAlignment::from_sequences(&symbols[0], &symbols[1], &table, &gaps[0], &gaps[1])?;
    for (model, mode) in [(&stored, Mode::Local), (&derived, Mode::Local), (&derived, Mode::Global)]
    {
        all.push(Box::new(
            model.clone().mode(mode).band(band).schedule(schedule).lengths_a(&a)?.lengths_b(&b)?,
        ));
    }
    Ok(all)
}

#[test]
fn the_best_structure_is_the_engines_even_in_a_tie() -> Result<()> {
    for (rows, lens, band) in
        [(1, [530, 610], usize::MAX), (9, [70, 131], usize::MAX), (2, [260, 300], 5)]
    {
        let all = [Schedule::DIRECT, Schedule::budget(1)?]
            .map(|schedule| models(rows, lens, band, schedule).unwrap());
        for (direct, scheduled) in all[0].iter().zip(&all[1]) {
            let top = direct.topk(1)?;
            let agrees = |model: &dyn Distribution| {
                let best = model.best().unwrap();
                assert_eq!(values(&best.score), values(&top.score));
                assert!(bits(&best.indices) == bits(&top.indices));
            };
            each_level(|| agrees(&**direct));
            with_threads(3, || [direct, scheduled].map(|model| agrees(&**model)));
        }
    }
    Ok(())
}

#[test]
fn threads_and_schedules_change_no_bit_of_a_gradient() -> Result<()> {
    for (rows, lens, band) in [(1, [300, 330], usize::MAX), (10, [70, 90], 30)] {
        let all = |threads, schedule| {
            let of = |model: Box<dyn Distribution + Sync>| {
                Vec::from_iter(model.counts().unwrap().values().map(bits))
            };
            with_threads(threads, || {
                Vec::from_iter(models(rows, lens, band, schedule).unwrap().into_iter().map(of))
            })
        };
        let want = all(1, Schedule::DIRECT);
        assert!(all(3, Schedule::DIRECT) == want && all(2, Schedule::every(3)?) == want);
    }
    Ok(())
}

#[test]
fn large_tiles_have_the_engines_marginals() -> Result<()> {
    // A position that is masked with -1e30 hands a row over, and changes no probability.
    let mut rng = Rng::new(2);
    let cells = rng.normal(&[9, 70, 131], 2.0, F32);
    let is_first = Tensor::arange(70 * 131)?.reshape([70, 131])?.eq(0)?;
    let masked = is_first.select(-1e30, &cells)?;
    each_level(|| {
        let [got, want] =
            [&cells, &masked].map(|cells| Dtw::new(cells).unwrap().band(40).marginals().unwrap());
        assert_close(&got, &values(&want), 1e-5);
    });
    Ok(())
}

#[test]
fn marginals_do_not_drift_over_twenty_thousand_steps() -> Result<()> {
    let mut rng = Rng::new(3);
    let x = rng.normal(&[1, 20_000, 1], 1.0, F32);
    let y = (&x + rng.normal(x.shape(), 0.1, F32))?;
    for gamma in [0.01, 100.0] {
        let [got, want] = [F32, F64].map(|dtype| {
            Dtw::from_series(&x.to_dtype(dtype)?, &y.to_dtype(dtype)?, gamma)?
                .band(6)
                .diagonal_marginals(-6..=6)
        });
        assert_close(&got?, &values(&want?), 2e-4);
    }
    Ok(())
}
