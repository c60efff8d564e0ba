//! Masks, against each row alone with only its live steps.

use dioid_struct::DType::{F32, F64, I64, U8};
use dioid_struct::{Banded, Distribution, Key, LinearChain, Result, Schedule, Tensor, Tree, grad};
use testkit::{Rng, assert_close, assert_error, check_gradients, property, tensor, values};

/// Of `[emissions, transitions, start, end]`, where transitions of 2 columns are a band.
fn chain(scores: &[Tensor]) -> Result<LinearChain> {
    let chain = match scores[1].shape() {
        [_, 2] => LinearChain::from_banded(&scores[0], &Banded::new(scores[1].clone(), 1, 0)?)?,
        _ => LinearChain::new(&scores[0], &scores[1])?,
    };
    chain.start(&scores[2])?.end(&scores[3])
}

/// The quantities with one number for each row, and then those with steps along axis 1.
fn quantities(p: &LinearChain, q: &LinearChain) -> Result<[Vec<Tensor>; 2]> {
    let (best, top) = (p.best()?, p.topk(2)?);
    let likelihood = p.log_prob(&top.indices)?.index(1, 0)?;
    let of_rows = vec![p.log_partition()?, likelihood, p.entropy()?, p.kl(q)?, best.score];
    let indices =
        [best.indices.clone(), top.indices.transpose(1, 2)?].map_leaves(|tags| tags + 1)?;
    let marks = [p.marginals()?.detach(), p.indicator(&best.indices)?];
    Ok([of_rows, [indices, marks].concat()])
}

fn check_row_by_row(rng: &mut Rng, [rows, steps]: [usize; 2]) -> Result<()> {
    let (mask, lengths) =
        (rng.integers(&[rows, steps], 0..3, U8), rng.integers(&[rows], 0..=8, I64));
    let lengths = if rng.below(2) == 0 { Some(lengths.minimum(steps)?) } else { None };
    let within = Tensor::arange(steps)?
        .lt(lengths.clone().map_or(Tensor::full([rows], 99i64), Ok)?.unsqueeze(1))?;
    let (live, width) = (mask.ne(0)?.and(within)?, 2 + rng.below(2));
    let schedule = [Schedule::DIRECT, Schedule::every(2)?][rng.below(2)];
    let mut draw = || -> Result<Vec<Tensor>> {
        let mut scores = [&[rows, steps, 3][..], &[3, width], &[3], &[3]]
            .map(|shape| rng.normal(shape, 1.0, F64));
        scores[0] = live.unsqueeze(2)?.select(&scores[0], f64::NAN)?;
        Ok(scores.to_vec().tracked())
    };
    let (p, q) = (draw()?, draw()?);
    let masked = |scores: &[Tensor]| {
        let chain = chain(scores)?.schedule(schedule).mask(&mask)?;
        lengths.as_ref().map_or(Ok(chain.clone()), |lengths| chain.lengths(lengths))
    };
    let [of_rows, of_steps] = quantities(&masked(&p)?, &masked(&q)?)?;
    let pairs = masked(&p)?.edge_marginals()?;
    let draws = masked(&p)?.sample(&Key::new(0), 2)?;
    assert_eq!(values(&draws.ge(0)?), values(&live.unsqueeze(1)?.broadcast_to(draws.shape())?));

    for row in 0..rows {
        let flags = values(&live.index(0, row)?);
        let kept: Vec<_> = (0..steps as i64).filter(|&step| flags[step as usize] != 0.0).collect();
        let kept = Tensor::from_slice(&kept, [kept.len()])?;
        let alone = |scores: &[Tensor]| {
            chain(&[&[scores[0].slice(0, row..=row)?.take(1, &kept)?], &scores[1..]].concat())
        };
        let [of_row, closed] = quantities(&alone(&p)?, &alone(&q)?)?;
        for (found, expected) in of_rows.iter().zip(&of_row) {
            let (found, targets) = (found.slice(0, row..=row)?, [&p[..], &q].concat());
            assert_close(&found, &values(expected), 1e-12);
            for (found, expected) in grad(&found, &targets)?.iter().zip(grad(expected, &targets)?) {
                assert_close(found, &values(&expected), 1e-12);
            }
        }
        let earlier = kept.slice(0, ..kept.len().saturating_sub(1))?;
        let all = of_steps.iter().zip(closed).map(|(found, closed)| (found, closed, &kept));
        for (found, closed, places) in all.chain([(&pairs, alone(&p)?.edge_marginals()?, &earlier)])
        {
            let found = found.slice(0, row..=row)?;
            let opened = found.zeros_like().index_add(1, places, &closed.detach())?;
            assert_close(&found, &values(&opened), 1e-12);
        }
    }
    Ok(())
}

#[test]
fn a_masked_row_is_the_row_closed_up() {
    property(60, (0..4usize, 0..7usize, 0..u64::MAX), |(rows, steps, seed)| {
        check_row_by_row(&mut Rng::new(seed), [rows, steps]).unwrap();
    });
}

#[test]
fn gradients_are_finite_differences() {
    let (mut rng, mask) = (Rng::new(1), tensor(&[0., 1., 0., 1., 1., 1., 0., 0.], &[2, 4], U8));
    let scores = [&[2, 4, 3][..], &[3, 3], &[3], &[3]].map(|shape| rng.normal(shape, 1.0, F64));
    let tags = tensor(&[-100., 2., 77., 0., 1., 1., -1., -1.], &[2, 4], I64);
    check_gradients(&scores, |scores| chain(scores)?.mask(&mask)?.log_prob(&tags));
}

#[test]
fn counts_and_the_gradients_of_marginals_keep_their_steps() -> Result<()> {
    let x = [&[2, 4, 3][..], &[2, 3, 3]].map(|shape| Rng::new(9).normal(shape, 1.0, F64));
    let mask = tensor(&[0., 1., 0., 1., 1., 0., 1., 1.], &[2, 4], U8);
    let chain = |x: &[Tensor]| LinearChain::new(&x[0], &x[1])?.mask(&mask);
    check_gradients(&x, |x| chain(x)?.marginals());
    check_gradients(&x, |x| chain(x)?.edge_marginals());
    let counts = chain(&x)?.counts()?;
    assert_close(&counts["emissions"], &values(&chain(&x)?.marginals()?), 1e-12);
    assert_close(&counts["transitions"], &values(&chain(&x)?.edge_marginals()?.sum(1)?), 1e-12);
    Ok(())
}

#[test]
fn faults_are_named_at_their_own_steps() -> Result<()> {
    let plain = LinearChain::new(&Tensor::zeros([1, 4, 2], F32)?, &Tensor::zeros([2, 2], F32)?)?;
    let mask = tensor(&[0., 1., 0., 1.], &[1, 4], U8);
    let masked = plain.clone().mask(&mask)?;
    assert_error(masked.log_prob(&tensor(&[9., 0., 9., 5.], &[1, 4], I64)), &["tags[0, 3] is 5"]);
    assert_error(masked.kl(&plain), &["kl", "lengths[0] is 2", "q's is 4"]);
    let shorter = plain.clone().lengths(&tensor(&[2.], &[1], I64))?;
    assert_error(masked.kl(&shorter), &["live step 0 of row 0 is 1", "q's is 0"]);
    let too_long = masked.lengths(&tensor(&[5.], &[1], I64))?;
    assert_error(too_long.log_partition(), &["lengths[0] is 5"]);
    assert_error(plain.clone().mask(&mask.slice(1, 1..)?), &["mask", "[1, 3]", "[1, 4]"]);
    assert_error(plain.mask(&mask.to_dtype(F32)?), &["mask", "f32"]);
    assert_error(
        LinearChain::from_edges(&Tensor::zeros([1, 3, 2, 2], F32)?)?.mask(&mask),
        &["edges"],
    );
    Ok(())
}
