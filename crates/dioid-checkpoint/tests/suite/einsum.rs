//! Contractions in slices.

use dioid_checkpoint::DType::F64;
use dioid_checkpoint::{Semiring, Strategy, Tensor};
use dioid_semiring::einsum;
use proptest::sample::select;
use testkit::{FLOATS, Rng, check_second_derivatives, property};

use crate::common::{SEMIRINGS, operand, semiring};
use crate::{assert_same, with_gradients};

const EQUATIONS: [&str; 6] =
    ["ij,jk,ki->", "ij,ik,il,jkl->i", "ij,jk,kl->li", "bij,bij,bjk->bk", "iij,jk->k", "ij,kl->lj"];

/// A shape for each term, in which letters differ in size.
fn shapes(equation: &str, least: usize) -> Vec<Vec<usize>> {
    let terms = equation.split("->").next().unwrap().split(',');
    terms.map(|term| term.bytes().map(|letter| least + usize::from(letter) % 5).collect()).collect()
}

#[test]
fn a_strategy_changes_no_answer() {
    let strategies =
        vec![Strategy::CHECKPOINT, Strategy::shard(1).unwrap(), Strategy::shard(30_000).unwrap()];
    property(
        60,
        (0..SEMIRINGS, 0..4usize, select(&EQUATIONS[..]), select(strategies)),
        |(index, dtype, equation, strategy)| {
            let ((semiring, dtype), mut rng) = (semiring(index, FLOATS[dtype]), Rng::new(1));
            let least = if semiring.components().is_some() { 6 } else { 11 };
            let inputs = Vec::from_iter(
                shapes(equation, least)
                    .iter()
                    .map(|shape| operand(&mut rng, &semiring, shape, 0.25, dtype)),
            );
            let [got, want] = [strategy.wrap(&semiring), semiring.clone()]
                .map(|own| with_gradients(&inputs, |x| Ok(vec![einsum(equation, x, &own)?])));
            // These operands tie, and slices may have another winner.
            let is_smooth =
                matches!(semiring.name(), "real" | "log" | "entropy" | "cross_entropy" | "kl");
            let count = if is_smooth { want.len() } else { 1 };
            assert_same(&got[..count], &want[..count]);
        },
    );
}

#[test]
fn slices_find_the_one_winner() {
    let mut rng = Rng::new(2);
    for equation in EQUATIONS {
        let inputs =
            Vec::from_iter(shapes(equation, 14).iter().map(|shape| rng.normal(shape, 1.0, F64)));
        let [got, want] = [Strategy::shard(1).unwrap(), Strategy::DIRECT].map(|strategy| {
            with_gradients(&inputs, |x| {
                Ok(vec![einsum(equation, x, &strategy.wrap(&Semiring::MAX_PLUS))?])
            })
        });
        assert_same(&got, &want);
    }
}

#[test]
fn slices_have_second_derivatives() {
    let (mut rng, sharded) = (Rng::new(3), Strategy::shard(1).unwrap().wrap(&Semiring::LOG));
    let (x, fixed) = (rng.normal(&[3], 1.0, F64), rng.normal(&[3, 12, 12], 1.0, F64));
    check_second_derivatives(&[x], |x| einsum("i,ijk,ikl->j", &[&x[0], &fixed, &fixed], &sharded));
}

#[test]
fn a_long_chain_is_not_cut_into_countless_slices() {
    let letter = |at: u32| char::from_u32(0x4e00 + at).unwrap();
    let equation =
        Vec::from_iter((0..40).map(|at| String::from_iter([letter(at), letter(at + 1)]))).join(",");
    let x: Vec<Tensor> = (0..40).map(|seed| Rng::new(seed).normal(&[30, 30], 1.0, F64)).collect();
    let [got, want] = [Strategy::shard(1).unwrap(), Strategy::DIRECT]
        .map(|strategy| einsum(&equation, &x, &strategy.wrap(&Semiring::LOG)).unwrap());
    assert_same(&[got], &[want]);
}
