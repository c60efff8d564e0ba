//! Chunks against one call.

use dioid_rnn::{Cell, DType, Init, Key, LayerOptions, StackConfig, StackOptions, Tensor, Tree};
use testkit::{Rng, assert_close, assert_error, bits, property, values};

use crate::case::Case;

#[test]
fn any_chunks_give_the_results_of_one_call() {
    property(200, Case::any(), |case| {
        let (case, mut rng) = (Case { sequences: true, ..case }, Rng::new(case.seed));
        let ((x, layer, states), axis) =
            (case.arguments().tracked(), isize::from(!case.time_major));
        let mut stream = layer.stream(&case.unmasked_options(&states)).unwrap();
        let (mut outputs, mut done) = (Vec::new(), 0);
        while done < case.steps || outputs.is_empty() {
            let len = rng.below(4).min(case.steps - done);
            let start = if case.backwards { case.steps - done - len } else { done };
            let [x, mask] =
                [&x, &case.live()].map(|all| all.slice(axis, start..start + len).unwrap());
            let masked = case.mask.is_some() || case.lengths;
            outputs.push(
                if masked { stream.feed_masked(&x, &mask) } else { stream.feed(&x) }.unwrap(),
            );
            done += len;
        }
        let last = stream.states().unwrap();
        let got = (Tensor::concat(&outputs, axis).unwrap(), last.h, last.c).leaves();
        let want = &case.run(&(x, layer, states)).unwrap()[1..];
        assert_eq!(got.len(), want.len());
        for (got, want) in got.iter().zip(want) {
            assert!(got.shape() == want.shape() && !got.is_tracked());
            assert_close(got, &values(want), 1e-13);
        }
    });
}

#[test]
fn a_stack_streams_step_by_step_and_starts_over() {
    let config = StackConfig::new(Cell::LSTM).num_layers(3);
    let stack = Init::torch().stack(&Key::new(0), &config, 4, 9).unwrap();
    let mut rng = Rng::new(0);
    let [x, h0] = [[6, 2, 4], [3, 2, 9]].map(|shape| rng.normal(&shape, 1.0, DType::F32));
    let options = StackOptions::new().time_major(true).h0(&h0);
    let (want, mut stream) = (stack.apply(&x, &options).unwrap(), stack.stream(&options).unwrap());
    for _ in 0..2 {
        let steps = x.unbind(0).unwrap().map_leaves(|x| stream.step(x)).unwrap();
        assert_close(&Tensor::stack(&steps, 0).unwrap(), &values(&want.outputs), 1e-6);
        assert_close(&stream.states().unwrap().c.unwrap(), &values(want.c.as_ref().unwrap()), 1e-6);
        stream.reset();
    }
}

#[test]
fn a_refused_chunk_leaves_the_states() {
    let layer = Init::keras().layer(&Key::new(0), Cell::GRU, 3, 2).unwrap();
    let ones = |shape: &[usize]| Tensor::ones(shape, DType::F32).unwrap();
    let mut stream = layer.stream(&LayerOptions::new()).unwrap();
    assert_error(stream.states(), &["first chunk"]);
    let h = stream.step(&ones(&[2, 3])).unwrap();
    assert_error(stream.step(&ones(&[5, 3])), &["5 rows", "had 2"]);
    assert_error(stream.step(&ones(&[2, 1, 3])), &["[B, I]"]);
    assert_error(stream.feed(&ones(&[2, 1, 4])), &["4 features", "3"]);
    assert_eq!(bits(&stream.states().unwrap().h), bits(&h));

    assert_error(layer.stream(&LayerOptions::new().mask(&ones(&[2, 1]))), &["mask", "feed_masked"]);
    let both =
        Init::keras().stack(&Key::new(0), &StackConfig::new(Cell::GRU).bidirectional(true), 3, 2);
    assert_error(both.unwrap().stream(&StackOptions::new()), &["bidirectional"]);
}
