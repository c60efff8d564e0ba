//! What a factored chain holds while it runs.

use dioid_struct::DType::{BF16, F32, I64};
use dioid_struct::{Distribution, LinearChain, Result, Tensor, vjp};
use testkit::{CountingAllocator, Rng};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

#[test]
fn no_pass_holds_the_moves_of_every_step() {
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
