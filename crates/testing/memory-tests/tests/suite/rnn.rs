//! What a call holds.

use dioid_rnn::{Cell, DType, Init, Key, LayerOptions, Tensor, Tree};
use testkit::{CountingAllocator, with_threads};

#[test]
fn without_gradients_or_sequences_memory_does_not_grow_with_the_steps() {
    for (cell, force) in [(Cell::LSTM, false), (Cell::GRU_RESET_BEFORE, false), (Cell::GRU, true)] {
        let layer = Init::keras().layer(&Key::new(0), cell, 8, 16).unwrap();
        let peak = |steps: usize| {
            let x = Key::new(1).normal([4, steps, 8], DType::F32).unwrap();
            let lengths = Tensor::full([4], steps as i64 - 1).unwrap();
            let mask = x.index(2, 0).unwrap().relu().unwrap();
            let options = LayerOptions::new().mask(&mask).lengths(&lengths).force_loop(force);
            CountingAllocator::measure(|| layer.apply(&x, &options).unwrap()).1.peak
        };
        let (short, long) = (peak(1000), peak(20_000));
        assert!(long <= short + 1024, "{short} bytes grew to {long}");
    }
}

#[test]
fn a_stream_packs_nothing_and_keeps_nothing_at_a_step() {
    let layer = Init::torch().layer(&Key::new(0), Cell::LSTM, 128, 128).unwrap();
    let (mut stream, x) =
        (layer.stream(&LayerOptions::new()).unwrap(), Tensor::ones([1, 128], DType::F32).unwrap());
    let (_, first) = CountingAllocator::measure(|| stream.step(&x).unwrap());
    assert!(first.peak < 32 << 10, "{first:?}");
    with_threads(1, || {
        let mut steps = || (0..50).for_each(|_| drop(stream.step(&x).unwrap()));
        steps();
        assert_eq!(CountingAllocator::measure(steps).1.held, 0);
    });
}

#[test]
fn tracked_streams_that_feed_each_other_keep_no_history() {
    let layer = Init::torch().layer(&Key::new(0), Cell::GRU, 4, 4).unwrap().tracked();
    let head = Key::new(1).normal([4, 4], DType::F32).unwrap().tracked();
    let peak = |steps: usize| {
        let mut streams = [(); 2].map(|()| layer.stream(&LayerOptions::new()).unwrap());
        let mut x = Tensor::ones([1, 4], DType::F32).unwrap();
        let generate = || {
            for step in 0..steps {
                let noise = Tensor::ones([1, 4], DType::F32).unwrap().tracked();
                let y = streams[step % 2].step(&x).unwrap();
                x = (y.matmul(&head).unwrap() + noise).unwrap();
            }
        };
        CountingAllocator::measure(generate).1.peak
    };
    let (short, long) = with_threads(1, || (peak(200), peak(4000)));
    assert!(long <= 2 * short, "{short} bytes grew to {long}");
}
