//! Banded products.

use dioid_banded::{Banded, dense_matmul, matmul, matmul_dense};
use dioid_checkpoint::{Result, Semiring, Strategy, Tensor, plan};
use proptest::sample::select;
use testkit::{FLOATS, Rng, bits, each_level, property, with_threads};

use crate::common::{BANDED, operand};
use crate::{assert_same, with_gradients};

/// One of the three products, of two operands `[.., n, width]`.
pub fn product(
    form: usize,
    x: &[Tensor],
    lu: [isize; 2],
    semiring: &Semiring,
) -> Result<Vec<Tensor>> {
    let band = |i: usize| {
        Banded::new(x[i].clone(), lu[i], x[i].shape()[x[i].rank() - 1] as isize - 1 - lu[i])
    };
    Ok(vec![match form {
        0 => matmul(&band(0)?, &band(1)?, semiring)?.data().clone(),
        1 => matmul_dense(&band(0)?, &x[1], semiring)?,
        _ => dense_matmul(&x[0].transpose(-1, -2)?, &band(1)?, semiring)?,
    }])
}

#[test]
fn tiles_of_any_size_and_single_terms_give_the_direct_answer() {
    let width = || select(vec![1, 3, 9, 40]);
    let shapes =
        (select(vec![1, 7, 50, 300]), [width(), width()], [-3..30isize, -3..12], [1..3usize, 1..3]);
    each_level(|| {
        property(
            60,
            (0..4usize, 0..4usize, 0..3usize, shapes.clone(), select(vec![1, 60_000, 500_000])),
            |(ring, dtype, form, (n, widths, lu, batch), budget)| {
                let (semiring, mut rng) = (&BANDED[ring], Rng::new(n as u64));
                let specials = [
                    &[][..],
                    &[f64::NEG_INFINITY],
                    &[f64::NEG_INFINITY, f64::INFINITY],
                    &[f64::INFINITY],
                ][ring];
                let operands = [0, 1].map(|i| {
                    let x =
                        operand(&mut rng, semiring, &[batch[i], n, widths[i]], 0.5, FLOATS[dtype]);
                    rng.sprinkle(&x, specials, if ring == 0 { 0.0 } else { 0.02 })
                });
                let sharded = Strategy::shard(budget).unwrap().wrap(semiring);
                assert_same(
                    &with_gradients(&operands, |x| product(form, x, lu, &sharded)),
                    &with_gradients(&operands, |x| product(form, x, lu, semiring)),
                );
                let poisoned = operands.map(|x| rng.sprinkle(&x, &[f64::NAN, f64::INFINITY], 0.01));
                assert_same(
                    &product(form, &poisoned, lu, &sharded).unwrap(),
                    &product(form, &poisoned, lu, semiring).unwrap(),
                );
            },
        );
    });
}

#[test]
fn a_smaller_budget_gives_more_pieces_and_threads_change_no_bit() {
    let operands = [1, 2].map(|seed| Rng::new(seed).normal(&[2, 1500, 21], 1.0, FLOATS[0]));
    let counts = [1, 200_000, 1 << 24].map(|budget| {
        let log = Strategy::shard(budget).unwrap().wrap(&Semiring::LOG);
        let run = |threads| {
            with_threads(threads, || with_gradients(&operands, |x| product(0, x, [3, 9], &log)))
        };
        assert!(run(1).iter().zip(run(3)).all(|(a, b)| bits(a) == bits(&b)));
        plan(&operands, |x| product(0, &x, [3, 9], &log)).unwrap()[0].pieces
    });
    assert!(
        counts[0] == 2 * 1500 * 41 && counts[0] > counts[1] && counts[1] > counts[2],
        "{counts:?}"
    );
    let small = Strategy::shard(1).unwrap().min_size(2 * 1500 * 21 * 21).wrap(&Semiring::LOG);
    assert!(plan(&operands, |x| product(0, &x, [3, 9], &small)).unwrap().is_empty());
}
