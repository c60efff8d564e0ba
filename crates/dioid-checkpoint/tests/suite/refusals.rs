//! Faulty values, under strategies and in loops.

use dioid_checkpoint::DType::{F32, I32};
use dioid_checkpoint::{Scan, Schedule, Semiring, Strategy, chain, checkpoint, matmul};
use testkit::{assert_close, assert_error, tensor};

#[test]
fn a_strategy_names_the_place_in_the_whole_operand() {
    let mut scores = vec![1.0; 2 * 90 * 90];
    scores[80 * 90 + 70] = -1.0;
    let bad = tensor(&scores, &[2, 90, 90], F32);
    for strategy in [Strategy::CHECKPOINT, Strategy::shard(1).unwrap()] {
        for s in [Semiring::MAX_TIMES, Semiring::kmax(2).unwrap()] {
            let result = matmul(&bad.abs().unwrap(), &bad, &strategy.wrap(&s));
            assert_error(result, &["matmul: rhs[0, 80, 70] is -1.0"]);
        }
    }
}

#[test]
fn every_step_of_a_loop_is_checked() {
    let (s, start) = (&Semiring::MAX_TIMES, tensor(&[1.0; 2], &[1, 2], F32));
    let mut scores = vec![1.0; 4 * 300];
    scores[4 * 277 + 2] = -4.0;
    let xs = tensor(&scores, &[300, 2, 2], F32);
    for schedule in [Schedule::DIRECT, Schedule::every(7).unwrap()] {
        assert_error(chain(&xs, None, s, schedule), &["chain: xs[277, 1, 0] is -4.0"]);
        let scan = Scan::new().schedule(schedule);
        let result = scan.run(start.clone(), &xs, |state, x| Ok((matmul(&state, &x, s)?, ())));
        assert_error(result, &["matmul: rhs[1, 0] is -4.0"]);
        let falling = scan.run(start.clone(), &xs.abs().unwrap(), |state, x| {
            Ok(((&state - 0.125)?, checkpoint(&(state, x), |(state, x)| matmul(&state, &x, s))?))
        });
        assert_error(falling, &["matmul: lhs[0, 0] is -0.125"]);
    }
    let result = chain(&xs.abs().unwrap(), Some(&start.neg().unwrap()), s, Schedule::DIRECT);
    assert_error(result, &["chain: init[0, 0] is -1.0"]);
}

#[test]
fn an_integer_chain_that_overflows_is_refused() {
    let xs = tensor(&[1e8], &[], I32).broadcast_to([22, 1, 1]).unwrap();
    let run = |steps| chain(&xs.slice(0, ..steps)?, None, &Semiring::MIN_PLUS, Schedule::DIRECT);
    assert_close(&run(21).unwrap(), &[21e8], 0.0);
    assert_error(run(22), &["chain", "2100000000 + 100000000", "i32"]);
}

#[test]
fn a_piece_may_overflow_if_it_loses() {
    let mut costs = vec![2e9; 100_000];
    costs[77_777] = 3.0;
    let (row, s) = (tensor(&costs, &[1, 100_000], I32), Strategy::shard(1).unwrap());
    let product = matmul(&row, &row.transpose(0, 1).unwrap(), &s.wrap(&Semiring::MIN_PLUS));
    assert_close(&product.unwrap(), &[6.0], 0.0);
}
