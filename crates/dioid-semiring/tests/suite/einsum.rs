//! `einsum`, against one sum over the product of all operands.

use std::collections::BTreeMap;

use dioid_semiring::DType::{BF16, F32, F64, I32};
use dioid_semiring::internal::Network;
use dioid_semiring::{
    Algebra, Key, Result, Semiring, Tensor, check_laws, einsum, grad, matmul, mul, sum,
};
use proptest::prelude::any;
use testkit::{
    Rng, assert_close, assert_error, bits, check_gradients, check_second_derivatives, each_level,
    property, values, views,
};

use crate::common::{INF, NAN, repeated};

/// Takes each operand's element for every value of the letters, and sums the products along one axis.
fn naive(
    terms: &[Vec<char>],
    result: &[char],
    operands: &[Tensor],
    semiring: &Semiring,
) -> Result<Tensor> {
    let (leading, mut sizes) = (Vec::from_iter(semiring.components()), BTreeMap::new());
    for (term, operand) in terms.iter().zip(operands) {
        for (&letter, &size) in term.iter().zip(&operand.shape()[leading.len()..]) {
            sizes
                .entry(letter)
                .and_modify(|own| *own = if size == 1 { *own } else { size })
                .or_insert(size);
        }
    }
    let letters =
        Vec::from_iter(result.iter().chain(sizes.keys().filter(|letter| !result.contains(letter))));
    let count = |letters: &[&char]| letters.iter().map(|letter| sizes[letter]).product::<usize>();
    let mut product = semiring.one([count(&letters)], operands[0].dtype())?;
    for (term, operand) in terms.iter().zip(operands) {
        let shape = &operand.shape()[leading.len()..];
        let place = |at: usize| {
            let index = |letter| {
                at / count(&letters[letters.iter().position(|&own| own == letter).unwrap() + 1..])
                    % sizes[letter]
            };
            term.iter()
                .zip(shape)
                .fold(0, |place, (letter, size)| place * size + index(letter) % size)
                as i64
        };
        let places =
            Tensor::from_vec(Vec::from_iter((0..count(&letters)).map(place)), [count(&letters)])?;
        let flat = operand.reshape([&leading[..], &[shape.iter().product()]].concat())?;
        product = mul(&product, &flat.take(-1, &places)?, semiring)?;
    }
    let shape = result.iter().map(|letter| sizes[letter]).chain([count(&letters[result.len()..])]);
    sum(&product.reshape(Vec::from_iter(leading.iter().copied().chain(shape)))?, -1, semiring)
}

/// Some terms over a few letters, a result, and the operands' shapes, in which some axes broadcast.
fn random_network(rng: &mut Rng, operands: usize) -> (Vec<Vec<char>>, Vec<char>, Vec<Vec<usize>>) {
    let sizes = ['a', 'B', 'c', 'é', 'e', 'f']
        .map(|letter| (letter, [2, 3, 2, 1, 5, 3, 2, 4, 0][rng.below(8 + operands % 2)]));
    let (mut terms, mut shapes, mut result) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..operands {
        let (axes, narrow) =
            (Vec::from_iter((0..rng.below(5)).map(|_| sizes[rng.below(6)])), sizes[rng.below(6)].0);
        terms.push(Vec::from_iter(axes.iter().map(|axis| axis.0)));
        shapes.push(Vec::from_iter(
            axes.iter().map(|&(letter, size)| if letter == narrow { 1 } else { size }),
        ));
    }
    for (letter, _) in sizes {
        if rng.below(3) == 0 && terms.iter().flatten().any(|&own| own == letter) {
            result.insert(rng.below(result.len() + 1), letter);
        }
    }
    (terms, result, shapes)
}

fn equation(terms: &[Vec<char>], result: &[char]) -> String {
    format!(
        "{}->{}",
        Vec::from_iter(terms.iter().map(String::from_iter)).join(","),
        String::from_iter(result)
    )
}

#[test]
fn any_network_is_its_sum_of_products() {
    let semirings = [
        Semiring::REAL,
        Semiring::LOG,
        Semiring::MAX_PLUS,
        Semiring::MIN_PLUS,
        Semiring::MAX_TIMES,
        Semiring::MAX_MIN,
        Semiring::BOOLEAN,
        Semiring::ENTROPY,
        Semiring::KL,
        Semiring::kmax(3).unwrap(),
    ];
    each_level(|| {
        property(150, (any::<u64>(), 0..semirings.len(), 0..6usize), |(seed, index, count)| {
            let (semiring, mut rng) = (&semirings[index], Rng::new(seed));
            let (terms, result, shapes) = random_network(&mut rng, [1, 2, 3, 4, 7, 14][count]);
            let scores = Vec::from_iter(shapes.iter().map(|shape| {
                let all = views(&rng.normal(shape, 1.0, F64));
                all[rng.below(all.len())].tracked()
            }));
            let lifted = |x: &Tensor| match semiring.name() {
                "boolean" => x.gt(-1),
                "max_times" => x.abs(),
                "kl" => semiring.lift_pair(x, &x.tanh()?),
                _ => semiring.lift(x),
            };
            let operands = Vec::from_iter(scores.iter().map(|x| lifted(x).unwrap()));
            let got = einsum(&equation(&terms, &result), &operands, semiring).unwrap();
            let want = naive(&terms, &result, &operands, semiring).unwrap();
            assert_eq!(got.shape(), want.shape());
            assert_close(&got, &values(&want), 1e-9);
            // A view may repeat a score, so winners may tie.
            if matches!(semiring.name(), "real" | "log" | "entropy" | "kl") {
                let [got, want] =
                    [got, want].map(|y| grad(&y.sum_all().unwrap(), &scores).unwrap());
                got.iter()
                    .zip(want)
                    .for_each(|(got, want)| assert_close(got, &values(&want), 1e-9));
            }
        });
    });
}

#[test]
fn ellipses_and_implicit_results_are_numpy_s() -> Result<()> {
    let cases: [(&str, &str, &[&[usize]]); 9] = [
        ("ij,jk", "ij,jk->ik", &[&[2, 3], &[3, 4]]),
        ("ba", "ba->ab", &[&[2, 3]]),
        ("aZ", "aZ->Za", &[&[2, 3]]),
        ("ii", "ii->", &[&[3, 3]]),
        ("", "->", &[&[]]),
        (" i ... j , j... ", "ixyj,jy->xyi", &[&[2, 3, 1, 4], &[4, 5]]),
        ("...i,...i->i...", "yi,xyi->ixy", &[&[2, 3], &[4, 2, 3]]),
        ("i...,i->", "i,i->", &[&[3], &[3]]),
        ("i->...i", "i->i", &[&[3]]),
    ];
    for (short, long, shapes) in cases {
        let operands =
            Vec::from_iter(shapes.iter().map(|shape| Rng::new(1).normal(shape, 1.0, F32)));
        let [got, want] =
            [short, long].map(|equation| einsum(equation, &operands, &Semiring::LOG).unwrap());
        assert_eq!((got.shape(), bits(&got)), (want.shape(), bits(&want)), "{short}");
    }
    Ok(())
}

#[test]
fn gradients_match_differences() {
    let mut rng = Rng::new(2);
    let x = [&[2, 3, 3][..], &[3, 4], &[4, 2], &[4]].map(|shape| rng.normal(shape, 1.0, F64));
    for semiring in [Semiring::LOG, Semiring::MAX_PLUS, Semiring::MAX_MIN] {
        check_gradients(&x, |x| einsum("bii,ij,jc,j->cb", x, &semiring));
    }
    check_second_derivatives(&x, |x| einsum("bik,ij,jb,j->b", x, &Semiring::LOG));
}

#[test]
fn special_values_are_those_of_the_products() {
    let mut rng = Rng::new(3);
    let (terms, result) = (["ij", "jk", "ki", "k"].map(|term| Vec::from_iter(term.chars())), ['i']);
    for specials in [&[-INF][..], &[-INF, -1e4, 1e4], &[-INF, -INF, -INF, NAN]] {
        let x = terms.each_ref().map(|term| {
            let x = rng.normal(&vec![5; term.len()], 1.0, F64);
            rng.sprinkle(&x, specials, 0.3)
        });
        let want = naive(&terms, &result, &x, &Semiring::LOG).unwrap();
        assert_close(&einsum("ij,jk,ki,k->i", &x, &Semiring::LOG).unwrap(), &values(&want), 1e-12);
    }
}

#[test]
fn sixteen_bits_are_rounded_once() -> Result<()> {
    let x = [1, 2, 3].map(|seed| Rng::new(seed).normal(&[9, 9], 3.0, BF16));
    let wide =
        einsum("ij,jk,kl->il", &x.each_ref().map(|x| x.to_dtype(F32).unwrap()), &Semiring::LOG)?;
    assert_eq!(bits(&einsum("ij,jk,kl->il", &x, &Semiring::LOG)?), bits(&wide.to_dtype(BF16)?));
    Ok(())
}

#[test]
fn a_sampled_gradient_is_one_assignment_as_often_as_it_is_likely() -> Result<()> {
    const DRAWS: usize = 4000;
    let x = [1, 2, 3].map(|seed| {
        Rng::new(seed).normal(&[3, 2], 1.0, F64).broadcast_to([DRAWS, 3, 2]).unwrap().tracked()
    });
    let [drawn, marginals] = [Semiring::sampled(&Key::new(0))?, Semiring::LOG].map(|semiring| {
        grad(&einsum("bij,bkj,bkl->b", &x, &semiring).unwrap().sum_all().unwrap(), &x).unwrap()
    });
    assert_eq!(bits(&drawn[0].sum(1)?), bits(&drawn[1].sum(1)?));
    for (drawn, marginals) in drawn.iter().zip(marginals) {
        assert_close(&drawn.mean(0)?, &values(&marginals.mean(0)?), 0.03);
    }
    Ok(())
}

/// A chain of matrices with these sides.
fn chain(sizes: &[usize]) -> Network {
    let operands = Vec::from_iter((1..sizes.len()).map(|at| vec![at - 1, at]));
    Network { operands, result: vec![0, sizes.len() - 1], sizes: sizes.to_vec() }
}

/// The least cost of a chain, by the textbook's recursion over its runs.
fn least_cost(sizes: &[usize]) -> f64 {
    let mut least = vec![vec![0.0; sizes.len()]; sizes.len()];
    for (i, k) in (2..sizes.len()).flat_map(|len| (len..sizes.len()).map(move |k| (k - len, k))) {
        let cost =
            |j: usize| least[i][j] + least[j][k] + (sizes[i] * (sizes[j] + 16) * sizes[k]) as f64;
        least[i][k] = (i + 1..k).map(cost).fold(INF, f64::min);
    }
    least[0][sizes.len() - 1] + sizes.windows(2).map(|pair| (pair[0] * pair[1]) as f64).sum::<f64>()
}

#[test]
fn few_operands_take_the_cheapest_order_and_many_a_cheap_one() {
    let mut rng = Rng::new(4);
    for (count, slack) in [(3, 1.0), (6, 1.0), (10, 1.0), (11, 2.0), (30, 2.0), (100, 2.0)] {
        for _ in 0..10 {
            let sizes = Vec::from_iter((0..=count).map(|_| 2 + rng.below(300)));
            let cost = chain(&sizes).plan().demand(&sizes).cost;
            assert!(
                cost <= slack * least_cost(&sizes),
                "{cost} for {}, with {sizes:?}",
                least_cost(&sizes)
            );
        }
    }
}

#[test]
fn a_long_chain_with_a_batch_is_its_products() -> Result<()> {
    let letter = |at: u32| char::from_u32(0x4e00 + at).unwrap();
    let terms = Vec::from_iter((0..300).map(|at| vec!['b', letter(at), letter(at + 1)]));
    let x = Vec::from_iter((0..300).map(|seed| Rng::new(seed).normal(&[2, 3, 3], 1.0, F64)));
    let want = x[1..].iter().try_fold(x[0].clone(), |y, x| matmul(&y, x, &Semiring::LOG))?;
    assert_close(
        &einsum(&equation(&terms, &['b', letter(0), letter(300)]), &x, &Semiring::LOG)?,
        &values(&want),
        1e-12,
    );
    Ok(())
}

#[test]
fn a_fault_in_the_equation_is_pointed_at() {
    let cases: [(&str, &[&[usize]], usize, &str); 13] = [
        ("ij,j2", &[&[2, 3], &[3, 4]], 4, "'2' is no letter"),
        ("i..j", &[&[2, 3]], 1, "'.' is no letter"),
        ("ij-k", &[&[2, 3]], 2, "'-' is no letter"),
        ("...i...", &[&[2, 3]], 4, "`...` twice"),
        ("ij->ii", &[&[2, 3]], 5, "the result has 'i' twice"),
        ("ij->i,j", &[&[2, 3]], 5, "only one result"),
        ("éj->jk", &[&[2, 3]], 5, "the result has 'k', but no operand"),
        ("...j->j", &[&[2, 3]], 6, "stands for 1 axes"),
        ("ij,jk", &[&[2, 3]], 3, "2 operands, but 1 were given"),
        ("ij,jkl", &[&[2, 3], &[3, 4]], 5, "operand 1 has 3 letters, but 2 axes"),
        (
            "ij,jk",
            &[&[2, 3], &[5, 4]],
            3,
            "'j' has size 3 in operand 0 [2, 3], but 5 in operand 1 [5, 4]",
        ),
        ("i,ii", &[&[3], &[1, 3]], 3, "'i' has size 1 in operand 1 [1, 3], but 3"),
        ("...,...", &[&[2, 3], &[2]], 4, "`...` has size 3"),
    ];
    for (equation, shapes, at, words) in cases {
        let operands = Vec::from_iter(shapes.iter().map(|shape| repeated(shape, F32)));
        let mark = format!("\n  {equation}\n  {}^", " ".repeat(at));
        let error =
            assert_error(einsum(equation, &operands, &Semiring::LOG), &["einsum", words, &mark]);
        assert_eq!(error.index(), Some(at));
    }
    assert_error(einsum("", &[] as &[Tensor], &Semiring::LOG), &["1 operands, but 0"]);
}

#[test]
fn wrong_operands_are_named() -> Result<()> {
    let (x, big) = (repeated(&[3], F32), Tensor::from_vec(vec![i32::MAX - 1], [1])?);
    assert_error(
        einsum("i,i", &[&x, &repeated(&[3], F64)], &Semiring::LOG),
        &["einsum", "operand 1", "f64", "f32"],
    );
    assert_error(einsum("i", &[repeated(&[3], I32)], &Semiring::LOG), &["einsum", "i32"]);
    assert_error(einsum("", &[&x], &Semiring::ENTROPY), &["einsum", "operand 0", "3 components"]);
    assert_error(
        einsum("i,i", &[&x, &(x.zeros_like() - 1)?], &Semiring::MAX_TIMES),
        &["einsum", "-1"],
    );
    assert_error(einsum("i,i", &[&big, &big], &Semiring::MAX_PLUS), &["einsum", "i32"]);
    let long = repeated(&[1 << 30], F32);
    assert!(einsum("i,j,k", &[&long, &long, &long], &Semiring::LOG).is_err());
    Ok(())
}

/// Boolean matrices of side 2, as four bits, and whether they claim to commute.
struct Relations(bool);

impl Algebra for Relations {
    type Value = i32;

    fn zero(&self) -> i32 {
        0
    }
    fn one(&self) -> i32 {
        0b1001
    }
    fn add(&self, a: i32, b: i32) -> i32 {
        a | b
    }
    fn mul(&self, a: i32, b: i32) -> i32 {
        ((a & 0b0101) * (b & 0b11)) | ((a >> 1 & 0b0101) * (b >> 2))
    }
    fn is_commutative(&self) -> bool {
        self.0
    }
}

#[test]
fn a_semiring_of_your_own_must_say_that_it_commutes() -> Result<()> {
    let x = Tensor::from_vec(vec![0b0001, 0b0010], [2])?;
    let [modest, boastful] = [false, true].map(|claims| Semiring::custom(Relations(claims)));
    assert_error(einsum("i,i", &[&x, &x], &modest), &["einsum", "custom", "is_commutative"]);
    assert_eq!(einsum("i,i", &[&x, &x], &boastful)?.item::<i32>()?, 0b0001);
    check_laws(&x, 0.0, &modest)?;
    assert_error(check_laws(&x, 0.0, &boastful), &["a ⊗ b = b ⊗ a"]);
    Ok(())
}
