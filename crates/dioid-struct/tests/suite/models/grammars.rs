//! Grammars of more symbols, their spans, and rules that are too unlikely for f64.

use dioid_struct::DType::{F32, F64};
use dioid_struct::{Distribution, Pcfg, Result, Tensor, grad};
use testkit::{Rng, assert_close, assert_error, values};

use super::case::{Case, Kind, integers};
use super::check::{check, check_inputs};
use super::enumerated::small;
use super::forest::INF;
use crate::{assert_all_close, blank};

const SHARED: Kind = Kind::Grammar { inner: 2, is_shared: true };

#[test]
fn inner_symbols_around_vector_edges() {
    let mut rng = Rng::new(1);
    for (inner, size) in [
        (1, [2, 9, 1]),
        (3, [3, 12, 2]),
        (4, [2, 9, 7]),
        (7, [3, 8, 3]),
        (9, [2, 7, 9]),
        (17, [1, 5, 2]),
    ] {
        let kind = Kind::Grammar { inner, is_shared: inner % 2 == 1 };
        check(&Case::new(&mut rng, kind, size), &[F64]);
    }
}

#[test]
fn span_marginals_are_their_sums_over_the_trees() -> Result<()> {
    let mut rng = Rng::new(2);
    for forbidden in [0.0, 0.0, 0.2, 0.2, 0.5] {
        let case = small(&mut rng, SHARED, forbidden);
        let [rows, n, _] = case.size;
        let mut want = vec![0.0; rows * n * n * 2];
        for row in 0..rows {
            let log_z = case.listing(row).expect(&case.scores).0;
            for tree in case.structures(row).iter().filter(|_| log_z > -INF) {
                for &[first, last, symbol] in
                    tree.indices.as_chunks().0.iter().filter(|node| node[0] < node[1])
                {
                    let at = ((row * n + first as usize) * n + last as usize) * 2 + symbol as usize;
                    want[at] += (tree.score(&case.scores) - log_z).exp();
                }
            }
        }
        assert_close(&case.grammar(&case.tensors(F64))?.span_marginals()?, &want, 1e-12);
    }
    Ok(())
}

#[test]
fn a_symbol_that_trails_in_a_short_span_may_carry_the_whole_row() {
    for lag in [100.0, 139.0, 150.0, 1000.0] {
        // Symbol 1 costs much over two words, but only it can be the child of another.
        let mut case = Case::new(&mut Rng::new(3), SHARED, [3, 4, 2]);
        case.lengths = vec![4, 2, 3];
        let mut case = case.set(|score| if score.is_finite() { score } else { 0.5 });
        for (at, score) in case.scores[1].iter_mut().enumerate() {
            let [a, b, c] = [at / 16, at / 4 % 4, at % 4];
            *score -= if b == 0 || c == 0 {
                INF
            } else if a == 1 && b > 1 && c > 1 {
                lag
            } else {
                0.0
            };
        }
        check_inputs(&case, &case.tensors(F64), Case::listing, 1e-5);
    }
}

#[test]
fn rows_that_share_products_have_the_results_of_their_own() -> Result<()> {
    let mut rng = Rng::new(4);
    let shared = Case::new(&mut rng, Kind::Grammar { inner: 7, is_shared: true }, [21, 30, 6]);
    let (x, weights) = (shared.tracked(F64), rng.normal(&[21], 1.0, F64));
    let q = Vec::from_iter(x.iter().map(|x| (x.detach() * 0.5).unwrap().tracked()));
    let spread = |x: &[Tensor]| -> Result<_> {
        Ok([x[0].clone(), x[1].broadcast_to([21, 7, 13, 13])?, x[2].broadcast_to([21, 7])?]
            .to_vec())
    };
    let results = |p: Vec<Tensor>, of_q: Vec<Tensor>| -> Result<_> {
        let (p, of_q) = (shared.grammar(&p)?, shared.grammar(&of_q)?);
        let totals = Tensor::stack(&[p.log_partition()?, p.entropy()?, p.kl(&of_q)?], 0)?;
        let loss = (totals.is_finite()?.select(&totals, 0)? * &weights)?.sum_all()?;
        Ok([grad(&loss, &[&x[..], &q].concat())?, vec![totals, p.best()?.score]].concat())
    };
    let want = results(spread(&x)?, spread(&q)?)?;
    assert_all_close(&results(x.clone(), q.clone())?, &want, 1e-10);
    assert_all_close(&results(x.clone(), spread(&q)?)?, &want, 1e-10);
    Ok(())
}

#[test]
fn a_long_row_stays_in_range() -> Result<()> {
    // Each of the Catalan number of trees has 199 rules of 2 symbols, and 200 words.
    let (n, score) = (200, -30.0);
    let full = |shape: &[usize]| Tensor::zeros(shape, F32)? + score;
    let grammar = Pcfg::new(&full(&[1, n, 1])?, &full(&[2, 3, 3])?, &full(&[2])?)?;
    let catalan: f64 = (2..n).map(|k| ((n - 1 + k) as f64 / k as f64).ln()).sum();
    let entropy = catalan + (n - 1) as f64 * 2f64.ln();
    assert_close(&grammar.log_partition()?, &[entropy + 2.0 * n as f64 * score], 1e-7);
    assert_close(&grammar.entropy()?, &[entropy], 1e-7);
    Ok(())
}

#[test]
fn wrong_arguments_are_named() -> Result<()> {
    let new = |shapes: [&[usize]; 3]| {
        Pcfg::new(&blank(shapes[0], F32), &blank(shapes[1], F32), &blank(shapes[2], F32))
    };
    assert_error(new([&[2, 4, 3], &[2, 5, 4], &[2]]), &["Pcfg", "rules", "[2, 5, 4]", "[2, 5, 5]"]);
    assert_error(
        new([&[2, 4, 3], &[3, 2, 5, 5], &[2]]),
        &["rules", "[3, 2, 5, 5]", "[2, 2, 5, 5]"],
    );
    assert_error(new([&[2, 4, 3], &[5, 5], &[2]]), &["rules", "rank 2"]);
    assert_error(new([&[2, 4, 3], &[2, 5, 5], &[5]]), &["roots", "[5]", "[2]"]);
    assert_error(new([&[2, 4, 3], &[0, 3, 3], &[0]]), &["rules", "K is 0"]);
    assert_error(new([&[2, 4, 0], &[2, 2, 2], &[2]]), &["terminals", "P is 0"]);

    let grammar = new([&[1, 2, 3], &[2, 5, 5], &[2]])?;
    assert_error(
        grammar.kl(&new([&[1, 2, 3], &[1, 4, 4], &[1]])?),
        &["2 inner symbols", "1 inner symbols"],
    );
    let tree = |leaf| integers([0, 0, leaf, 1, 1, 4, 0, 1, 1], &[1, 3, 3]);
    assert_close(&grammar.log_prob(&tree(2))?, &[-18f64.ln()], 1e-6);
    assert_eq!(values(&grammar.log_prob(&tree(1))?), [-INF]);
    assert_error(grammar.indicator(&tree(1)), &["nodes[0, 0]", "K = 2"]);
    assert_error(grammar.log_prob(&tree(5)), &["nodes[0, 0]", "K + P = 5"]);
    Ok(())
}
