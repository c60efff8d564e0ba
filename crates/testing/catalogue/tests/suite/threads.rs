//! Every operator from many threads at once, on shared tensors.

use catalogue::{Operator, Sizes, Usual};
use rayon::prelude::*;
use testkit::{bits, with_threads};

const CALLERS: usize = 4;

/// Sizes at which the larger operators share their own work among threads.
const SIZES: &str = "b=3 m=70 k=66 n=40 t=12 c=9 h=24 s=3";

fn answers(operator: &Operator, arguments: &mut Usual) -> Vec<Vec<u64>> {
    let all = operator
        .passes(arguments, |y| y.zeros_like() + 1)
        .unwrap_or_else(|error| panic!("{}: {error}", operator.name));
    all.iter().map(bits).collect()
}

#[test]
fn callers_on_plain_threads_and_in_a_pool_get_the_bits_of_a_lone_one() {
    let lone = |operator| {
        // The laws are tried on every triple of `m` samples.
        let mut arguments = Usual::new(Sizes::new(if is_cubic(&operator) { "" } else { SIZES }));
        let expected = with_threads(1, || answers(&operator, &mut arguments));
        (operator, arguments, expected)
    };
    let cases: Vec<_> = catalogue::all().into_iter().map(lone).collect();
    let check = |index: usize| {
        let (operator, arguments, expected) = &cases[index / CALLERS];
        assert!(answers(operator, &mut arguments.again()) == *expected, "{}", operator.name);
    };
    std::thread::scope(|scope| {
        for caller in 0..CALLERS {
            let (check, count) = (&check, CALLERS * cases.len());
            scope.spawn(move || (caller..count).step_by(CALLERS).for_each(check));
        }
    });
    // While a call waits for its parts, its thread takes up other calls.
    with_threads(CALLERS, || {
        (0..CALLERS * cases.len()).into_par_iter().with_max_len(1).for_each(check)
    });
}

fn is_cubic(operator: &Operator) -> bool {
    operator.name == "check_laws"
}
