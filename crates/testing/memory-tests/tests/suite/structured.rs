//! What a factored chain holds while it runs.

use dioid_struct::DType::{BF16, F32, I64};
use dioid_struct::{Banded, Distribution, LinearChain, Result, Schedule, Tensor, vjp};
use testkit::{CountingAllocator, Rng};

#[test]
fn no_pass_holds_the_transitions_of_every_step() {
    let ([rows, steps, tags], mut rng) = ([3, 300, 100], Rng::new(1));
    let limit = 8 * size_of::<f32>() * rows * (steps * tags + tags * tags);
    let gold = rng.integers(&[rows, steps], 0..tags as i64, I64);
    let quantities: [fn(&LinearChain, &Tensor) -> Result<Tensor>; 4] = [
        |chain, _| chain.log_partition(),
        |chain, gold| chain.log_prob(gold),
        |chain, _| Ok(chain.best()?.score),
        |chain, _| chain.marginals(),
    ];
    for (scale, dtype) in [(1.0, F32), (1.0, BF16), (300.0, F32)] {
        let shapes = [&[rows, steps, tags][..], &[tags, tags]];
        let inputs = shapes.map(|shape| rng.normal(shape, scale, dtype).tracked());
        let chain = LinearChain::new(&inputs[0], &inputs[1]).unwrap();
        for (index, quantity) in quantities.into_iter().enumerate() {
            let (_, usage) = CountingAllocator::measure(|| {
                let result = quantity(&chain, &gold).unwrap();
                (result.rank() == 1).then(|| vjp(&result, &result.detach(), &inputs).unwrap())
            });
            assert!(usage.peak <= limit, "quantity {index} in {dtype}: {usage:?} is over {limit}");
        }
    }
}

#[test]
fn under_a_budget_memory_does_not_grow_with_the_steps() {
    const BUDGET: usize = 100 << 10;
    let ([rows, tags], mut rng) = ([2, 24], Rng::new(2));
    let (dense, band) =
        (rng.normal(&[tags, tags], 1.0, F32).tracked(), rng.normal(&[tags, 3], 1.0, F32).tracked());
    for steps in [2000, 8000] {
        let emissions = rng.normal(&[rows, steps, tags], 1.0, F32);
        let banded =
            LinearChain::from_banded(&emissions, &Banded::new(band.clone(), 1, 1).unwrap());
        for (chain, transitions) in
            [(LinearChain::new(&emissions, &dense), &dense), (banded, &band)]
        {
            let chain = chain.unwrap().schedule(Schedule::budget(BUDGET).unwrap());
            let quantities: [fn(&LinearChain) -> Result<Tensor>; 3] = [
                |chain| chain.log_partition(),
                |chain| chain.entropy(),
                |chain| Ok(chain.best()?.score),
            ];
            for (index, quantity) in quantities.into_iter().enumerate() {
                let (_, usage) = CountingAllocator::measure(|| {
                    let result = quantity(&chain).unwrap();
                    vjp(&result, &result.detach(), transitions).unwrap()
                });
                // Besides the budget there are the transitions' copies, and the best path.
                let limit = BUDGET + (48 << 10) + if index == 2 { rows * steps * 8 } else { 0 };
                assert!(
                    usage.peak <= limit,
                    "quantity {index} of {steps} steps: {usage:?} is over {limit}"
                );
            }
        }
    }
}
