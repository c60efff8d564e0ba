//! Packed rows, and rows that have their own transitions, start or end.

use dioid_struct::DType::{F32, F64};
use dioid_struct::{DType, Distribution, Key, LinearChain, Result, Schedule, Tensor, grad};
use testkit::{Rng, assert_close, assert_error, bits, each_level, values};

use super::model::{INF, integers};
use crate::assert_all_close;

/// The emissions end to end, the transitions, the start and the end. Bit `i` of `own` gives each row its own of
/// the last three.
fn scores(rng: &mut Rng, lengths: &[usize], tags: usize, own: usize, dtype: DType) -> Vec<Tensor> {
    let shapes = [vec![tags, tags], vec![tags], vec![tags]].into_iter().enumerate();
    let shapes = shapes.map(|(at, shape)| [&[lengths.len()][..own >> at & 1], &shape].concat());
    let mut all: Vec<_> = [vec![lengths.iter().sum(), tags]]
        .into_iter()
        .chain(shapes)
        .map(|shape| rng.normal(&shape, 2.0, dtype))
        .collect();
    if tags > 40 {
        let place = Tensor::arange(tags).unwrap();
        let is_far = (place.unsqueeze(1).unwrap() - &place).unwrap().abs().unwrap().gt(3).unwrap();
        all[1] = is_far.select(-INF, &all[1]).unwrap();
    }
    all.iter().map(Tensor::tracked).collect()
}

fn lengths_of(lengths: &[usize]) -> Tensor {
    integers(&Vec::from_iter(lengths.iter().map(|&length| length as i64)), &[lengths.len()])
}

/// Each row's part of `x`, whose first axis has the steps end to end.
fn cut(x: &Tensor, lengths: &[usize]) -> Vec<Tensor> {
    let ends =
        lengths.iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length)..*end));
    ends.map(|steps| x.slice(0, steps).unwrap()).collect()
}

fn packed(x: &[Tensor], lengths: &[usize]) -> Result<LinearChain> {
    LinearChain::from_packed(&x[0], &x[1], &lengths_of(lengths))?.start(&x[2])?.end(&x[3])
}

fn padded(x: &[Tensor], lengths: &[usize]) -> Result<LinearChain> {
    let longest = lengths.iter().max().unwrap() + 1;
    let rows = cut(&x[0], lengths)
        .into_iter()
        .map(|row| row.pad(0, 0, longest - row.shape()[0], f64::NAN));
    let emissions = Tensor::stack(&rows.collect::<Result<Vec<_>>>()?, 0)?;
    LinearChain::new(&emissions, &x[1])?.start(&x[2])?.end(&x[3])?.lengths(&lengths_of(lengths))
}

/// Each row alone, with shared scores of the ordinary shapes.
fn singles(x: &[Tensor], lengths: &[usize]) -> Vec<LinearChain> {
    let single = |(row, emissions): (usize, Tensor)| {
        let of =
            |x: &Tensor, rank: usize| if x.rank() > rank { x.index(0, row) } else { Ok(x.clone()) };
        LinearChain::new(&emissions.unsqueeze(0)?, &of(&x[1], 2)?)?
            .start(&of(&x[2], 1)?)?
            .end(&of(&x[3], 1)?)
    };
    cut(&x[0], lengths).into_iter().enumerate().map(single).map(Result::unwrap).collect()
}

/// The totals `[B, ..]` of `p`, and then its results that have an axis of steps, which comes first if `p` is packed
/// and otherwise after the batch.
fn quantities(p: &LinearChain, q: &LinearChain) -> Result<[Vec<Tensor>; 2]> {
    let (best, top) = (p.best()?, p.topk(2)?);
    let totals = vec![
        p.log_partition()?,
        p.entropy()?,
        p.kl(q)?,
        p.log_prob(&best.indices)?,
        best.score,
        top.score,
    ];
    Ok([totals, vec![p.marginals()?, p.indicator(&top.indices.index(-2, 1)?)?, best.indices]])
}

#[test]
fn packed_rows_and_own_scores_give_what_each_row_gives_alone() {
    let ragged: Vec<_> = (0..37).map(|row| row * 5 % 7).collect();
    let batches =
        [(&[3, 0, 1, 9, 2][..], 5), (&ragged, 3), (&[4, 300, 2], 4), (&[6, 3], 50), (&[0], 2)];
    for (own, (lengths, tags)) in
        [0, 1, 6, 7].into_iter().flat_map(|own| batches.map(|batch| (own, batch)))
    {
        let (mut rng, dtype) = (Rng::new(own as u64), [F32, F64][(own + tags) % 2]);
        let [x, y] = [own, own / 2].map(|own| scores(&mut rng, lengths, tags, own, dtype));
        let with_gradients = |results: Vec<Tensor>| {
            let loss = |y: &Tensor| {
                y.is_finite()?
                    .select(y, 0)?
                    .mul(Rng::new(1).normal(y.shape(), 0.3, dtype))?
                    .sum_all()
            };
            let losses = results.iter().filter(|y| y.is_tracked()).map(|y| loss(y).unwrap());
            let loss = Tensor::stack(&Vec::from_iter(losses), 0).unwrap().sum_all().unwrap();
            [grad(&loss, &[&x[..], &y].concat()).unwrap(), results].concat()
        };
        let rows = singles(&x, lengths).into_iter().zip(singles(&y, lengths));
        let rows: Vec<_> = rows.map(|(p, q)| quantities(&p, &q).unwrap()).collect();
        let joined = |kind: usize, at: usize| {
            Tensor::concat(&Vec::from_iter(rows.iter().map(|row| &row[kind][at])), kind as isize)
                .unwrap()
        };
        let by_step = (0..3).map(|at| joined(1, at).squeeze(0).unwrap());
        let want = with_gradients((0..6).map(|at| joined(0, at)).chain(by_step).collect());

        let tolerance = if dtype == F32 { 1e-4 } else { 1e-10 };
        each_level(|| {
            let [p, q] = [&x, &y].map(|x| packed(x, lengths).unwrap());
            assert_all_close(
                &with_gradients(quantities(&p, &q).unwrap().concat()),
                &want,
                tolerance,
            );
        });
        let scheduled = packed(&x, lengths).unwrap().schedule(Schedule::every(2).unwrap());
        let got = quantities(&scheduled, &packed(&y, lengths).unwrap()).unwrap();
        assert_all_close(&with_gradients(got.concat()), &want, tolerance);

        let [p, q] = [&x, &y].map(|x| padded(x, lengths).unwrap());
        let [totals, by_step] = quantities(&p, &q).unwrap();
        let unpadded = |y: &Tensor| {
            let rows = lengths
                .iter()
                .enumerate()
                .map(|(row, &len)| y.index(0, row).unwrap().slice(0, ..len).unwrap());
            Tensor::concat(&Vec::from_iter(rows), 0).unwrap()
        };
        assert_all_close(
            &with_gradients(totals.into_iter().chain(by_step.iter().map(unpadded)).collect()),
            &want,
            tolerance,
        );
    }
}

#[test]
fn packed_rows_have_samples_pairs_and_counts() -> Result<()> {
    let lengths = [3, 0, 1, 4];
    for own in [0, 7] {
        let x = scores(&mut Rng::new(2), &lengths, 3, own, F64);
        let (chain, other) = (packed(&x, &lengths)?, padded(&x, &lengths)?);
        let [samples, of_other] =
            [&chain, &other].map(|chain| chain.sample(&Key::new(0), 5).unwrap());
        assert_eq!(samples.shape(), [5, 8]);
        assert_eq!(bits(&samples.slice(1, 4..)?), bits(&of_other.index(0, 3)?.slice(1, ..4)?));
        assert_close(&chain.log_prob(&samples)?, &values(&other.log_prob(&of_other)?), 1e-12);

        let (pairs, of_other) = (chain.edge_marginals()?, other.edge_marginals()?);
        for (row, pairs) in cut(&pairs, &lengths).iter().enumerate() {
            assert_close(pairs, &values(&of_other.index(0, row)?.slice(0, ..lengths[row])?), 1e-12);
        }
        let counts = chain.counts()?;
        let counts = ["emissions", "transitions", "start", "end"].map(|name| counts[name].clone());
        assert_all_close(&counts, &grad(&chain.log_partition()?.sum_all()?, &x)?, 1e-12);
    }
    Ok(())
}

#[test]
fn sizes_that_disagree_are_errors() -> Result<()> {
    let zeros = |shape: &[usize]| Tensor::zeros(shape, F32).unwrap();
    let of = |lengths: &[i64]| {
        LinearChain::from_packed(
            &zeros(&[5, 3]),
            &zeros(&[3, 3]),
            &integers(lengths, &[lengths.len()]),
        )
    };
    assert_error(of(&[2, 2])?.log_partition(), &["log_partition", "5 steps", "add up to 4"]);
    assert_error(of(&[])?.best(), &["5 steps", "add up to 0"]);
    assert_error(of(&[i64::MAX, i64::MAX, 7])?.marginals(), &["5 steps", "18446744073709551621"]);
    assert_error(of(&[6, -1])?.entropy(), &["lengths[1] is -1"]);
    let chain = of(&[2, 3])?;
    assert_error(chain.log_prob(&integers(&[0, 0, 0, 3, 0], &[5])), &["tags[3] is 3", "C = 3"]);
    assert_error(chain.log_prob(&integers(&[0; 4], &[4])), &["[4]", "[ΣT] = [5]"]);
    assert_error(chain.clone().start(&zeros(&[3, 3])), &["start", "[3, 3]", "[B, C] = [2, 3]"]);
    assert_error(chain.clone().mask(&Tensor::ones([2, 5], DType::Bool)?), &["packed", "mask"]);
    assert_error(chain.kl(&of(&[3, 2])?), &["lengths[0] is 2", "q's is 3"]);
    assert_error(
        LinearChain::new(&zeros(&[2, 4, 3]), &zeros(&[4, 3, 3])),
        &["transitions", "[4, 3, 3]", "[2, 3, 3]"],
    );
    assert_error(
        LinearChain::from_packed(&zeros(&[1, 5, 3]), &zeros(&[3, 3]), &integers(&[5], &[1])),
        &["[ΣT, C]"],
    );
    let own =
        LinearChain::from_packed(&zeros(&[5, 3]), &zeros(&[2, 3, 3]), &integers(&[9, 1], &[2]))?;
    assert_error(own.edge_marginals(), &["edge_marginals", "5 steps", "add up to 10"]);
    Ok(())
}
