//! What loops allocate.

use dioid_flow::DType::{F32, I64};
use dioid_flow::{Map, Result, Scan, Tensor, Tree, grad_detached, map, scan};
use testkit::{CountingAllocator, Rng, Usage, with_threads};

fn normal(shape: &[usize]) -> Tensor {
    Rng::new(1).normal(shape, 0.1, F32)
}

/// The second run's usage: the first fills the thread's scratch.
fn usage<R: Send>(f: impl Fn() -> Result<R> + Sync) -> Usage {
    with_threads(1, || {
        f().unwrap();
        CountingAllocator::measure(|| f().unwrap()).1
    })
}

#[test]
fn a_planned_step_allocates_nothing() {
    let (h, u, w) = (normal(&[2, 16]), normal(&[16, 16]), normal(&[16, 16])).tracked();
    let count = |steps: usize| {
        let xs = normal(&[steps, 2, 16]);
        let cell = |h: Tensor, x: Tensor| {
            let gate = (x.matmul(&w)? + h.matmul(&u))?;
            let rows = map(&gate, |row| row.softmax(0)? * x.index(0, 0))?;
            let h = gate.gt(0)?.select(
                rows,
                Tensor::concat(&[h.slice(1, 1..)?, h.sum(1)?.unsqueeze(1)?], 1)?.tanh(),
            )?;
            Ok((h.clone(), h))
        };
        usage(|| {
            grad_detached(
                &scan(h.clone(), &xs, cell)?.1.sum_all()?,
                &(h.clone(), u.clone(), w.clone()),
            )
        })
        .count
    };
    // Both lengths are cut into equal chunks.
    assert_eq!(count(2048), count(8192));
}

#[test]
fn backward_memory_of_map_does_not_grow_with_the_slices() {
    let (w, table) = (normal(&[256, 256]), normal(&[1024, 256])).tracked();
    let weights = 4 * (w.len() + table.len());
    for (slices, stepwise) in [(4096, false), (100, true)] {
        let ids = Rng::new(2).integers(&[slices, 1], 0..1024, I64);
        let body = |id: Tensor, (w, table): (Tensor, Tensor)| {
            table.take(0, &id)?.matmul(&w.tanh()?)?.tanh()?.sum_all()
        };
        let args = (w.clone(), table.clone());
        let forward = || Map::new().stepwise(stepwise).run_with(&ids, &args, body)?.sum_all();
        let kept = usage(forward).held as usize;
        assert!(kept < if stepwise { 8192 * slices } else { 16 << 10 }, "{kept} bytes are kept");
        let peak = usage(|| grad_detached(&forward()?, &args)).peak;
        assert!(peak < 8 * weights, "the peak is {peak} bytes");
    }
}

#[test]
fn a_million_steps_take_memory_linear_in_the_carries() {
    const STEPS: usize = 1_000_000;
    let (h, w) = (normal(&[1, 2]), normal(&[2, 2])).tracked();
    let (gradient, usage) = CountingAllocator::measure(|| {
        let (last, ()) = Scan::new()
            .length(STEPS)
            .run(h.clone(), &(), |h, ()| Ok(((h.matmul(&w)? + 0.5)?.tanh()?, ())))?;
        grad_detached(&last.sum_all()?, &w)?.to_vec::<f32>()
    });
    assert!(gradient.unwrap().iter().all(|derivative| (0.1..1.0).contains(derivative)));
    assert!(usage.peak < 8 * STEPS + (1 << 20), "the peak is {} bytes", usage.peak);
}

#[test]
fn outputs_that_nothing_reads_still_bound_a_chunk() {
    let (starts, steps) = (normal(&[64, 64]), 4000);
    let last = |h| Ok(Scan::new().length(steps).run(h, &(), |h: Tensor, ()| Ok((h.tanh()?, h)))?.0);
    let one_loops_outputs = steps * 64 * 4;
    assert!(usage(|| map(&starts, last)).peak < 3 * one_loops_outputs);
}
