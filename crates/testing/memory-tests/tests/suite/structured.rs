//! What structured models hold while they run.

use dioid_cpu::parallel::confined;
use dioid_struct::DType::{BF16, F32, I64};
use dioid_struct::{
    AffineAlignment, Alignment, Banded, Ctc, Distribution, Dtw, LinearChain, Pcfg, Result,
    Schedule, Tensor, Transducer, vjp,
};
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

#[test]
fn packed_rows_take_memory_for_their_steps_alone() {
    let (tags, lengths) =
        (10, Vec::from_iter((0..500).map(|row| if row == 7 { 4000i64 } else { 4 })));
    let steps = lengths.iter().sum::<i64>() as usize;
    let inputs = [&[steps, tags][..], &[tags, tags]]
        .map(|shape| Rng::new(3).normal(shape, 1.0, F32).tracked());
    let chain = LinearChain::from_packed(
        &inputs[0],
        &inputs[1],
        &Tensor::from_vec(lengths, [500]).unwrap(),
    )
    .unwrap();
    let (_, usage) = CountingAllocator::measure(|| {
        let result = (chain.log_partition().unwrap() + chain.best().unwrap().score).unwrap();
        vjp(&result, &result.detach(), &inputs).unwrap()
    });
    assert!(usage.peak <= 10 * size_of::<f32>() * steps * tags, "{usage:?}");
}

#[test]
fn the_best_of_a_long_lattice_keeps_few_states() {
    let (mut rng, lengths) = (Rng::new(4), |len: i64| Tensor::full([1], len).unwrap());
    let (log_probs, targets) =
        (rng.normal(&[12_000, 1, 8], 1.0, F32), rng.integers(&[1, 5000], 1..8, I64));
    let ctc = Ctc::new(&log_probs, &targets, &lengths(12_000), &lengths(5000)).unwrap();
    let gap = Tensor::scalar(-1f32);
    let alignment =
        Alignment::new(&Tensor::zeros([1, 3000, 3000], F32).unwrap(), &gap, &gap).unwrap();
    // Whole charts would take 560 MB and 72 MB.
    for model in [&ctc as &(dyn Distribution + Sync), &alignment] {
        let (_, usage) = CountingAllocator::measure(|| model.best().unwrap());
        assert!(usage.peak <= 8 << 20, "{usage:?}");
    }
}

#[test]
fn the_gradients_of_lattices_keep_to_a_budget() {
    const BUDGET: usize = 300 << 10;
    let (mut rng, lengths) = (Rng::new(5), |len: i64| Tensor::full([1], len).unwrap());
    let (schedule, gap) = (Schedule::budget(BUDGET).unwrap(), Tensor::scalar(-1f32));
    let scores =
        [&[1500, 1, 8][..], &[1, 600, 600]].map(|shape| rng.normal(shape, 1.0, F32).tracked());
    let ctc =
        Ctc::new(&scores[0], &rng.integers(&[1, 400], 1..8, I64), &lengths(1500), &lengths(400))
            .unwrap();
    let (ctc, alignment) = (
        ctc.schedule(schedule),
        Alignment::new(&scores[1], &gap, &gap).unwrap().schedule(schedule),
    );
    for (model, scores) in [&ctc as &(dyn Distribution + Sync), &alignment].into_iter().zip(&scores)
    {
        let (_, usage) = CountingAllocator::measure(|| {
            let result = model.log_partition().unwrap();
            vjp(&result, &result.detach(), scores).unwrap()
        });
        // Besides the budget there is the gradient.
        assert!(usage.peak <= BUDGET + (64 << 10) + scores.len() * size_of::<f32>(), "{usage:?}");
    }
}

#[test]
fn derived_scores_of_long_sequences_are_never_stored() {
    let (mut rng, gap) = (Rng::new(6), Tensor::scalar(-1f32));
    let series = [(); 2].map(|()| rng.normal(&[1, 20_000, 2], 1.0, F32).tracked());
    let [a, b] = [(); 2].map(|()| rng.integers(&[1, 20_000], 0..4, I64));
    let table = rng.normal(&[4, 4], 1.0, F32).tracked();
    let warping = Dtw::from_series(&series[0], &series[1], 1.0).unwrap().band(50);
    let affine = AffineAlignment::from_sequences(&a, &b, &table, &gap, &gap).unwrap().band(50);
    // The scores would take 1.6 GB.
    for (model, input) in [(&warping as &(dyn Distribution + Sync), &series[0]), (&affine, &table)]
    {
        let (_, usage) = CountingAllocator::measure(|| {
            let result = model.log_partition().unwrap();
            (vjp(&result, &result.detach(), input).unwrap(), model.best().unwrap())
        });
        assert!(usage.peak <= 12 << 20, "{usage:?}");
    }
}

#[test]
fn only_their_gradient_is_as_large_as_a_transducer_s_logits() {
    for dtype in [F32, dioid_struct::DType::BF16] {
        let mut rng = Rng::new(7);
        let logits = rng.normal(&[2, 21, 50, 1000], 1.0, dtype).transpose(1, 2).unwrap().tracked();
        let model =
            Transducer::from_logits(&logits, &rng.integers(&[2, 20], 1..1000, I64)).unwrap();
        let (_, usage) = CountingAllocator::measure(|| {
            let result = model.log_partition().unwrap();
            vjp(&result, &result.detach(), &logits).unwrap()
        });
        assert!(usage.peak <= logits.len() * dtype.size() + (300 << 10), "{usage:?}");
    }
}

#[test]
fn a_grammar_holds_no_pairs_of_symbols_for_each_span_and_no_rules_for_each_row() {
    let mut rng = Rng::new(8);
    // The first would take 23 MB for its pairs, and the second 44 MB for each row's gradient of the rules.
    for ([rows, words, inner], most) in [([1, 150, 16], 8 << 20), ([100, 3, 24], 24 << 20)] {
        let x = [&[rows, words, inner][..], &[inner, 2 * inner, 2 * inner], &[inner]]
            .map(|shape| rng.normal(shape, 1.0, F32).tracked());
        let grammar = Pcfg::new(&x[0], &x[1], &x[2]).unwrap();
        let passes = || {
            let result = grammar.log_partition().unwrap();
            (vjp(&result, &result.detach(), &x).unwrap(), grammar.best().unwrap())
        };
        // The idle scratch that a thread would keep depends on the CPU's caches.
        let (_, usage) = CountingAllocator::measure(|| confined(1, passes));
        assert!(usage.peak <= most, "{usage:?}");
    }
}
