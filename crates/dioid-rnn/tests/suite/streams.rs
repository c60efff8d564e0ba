//! Chunks against one call.

use dioid_flow::Map;
use dioid_rnn::{
    Cell, DType, Init, Key, Layer, LayerOptions, Result, StackConfig, StackOptions, Tensor, Tree,
    grad,
};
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
            assert_eq!(got.shape(), want.shape());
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

/// An untracked layer, a chunk for it, and a tracked head.
fn model() -> (Layer, Tensor, Tensor) {
    let (layer, mut rng) = (Init::torch().layer(&Key::new(4), Cell::LSTM, 3, 3), Rng::new(4));
    let [x, head] = [&[2, 5, 3][..], &[3, 3]].map(|shape| rng.normal(shape, 1.0, DType::F32));
    (layer.unwrap(), x, head.tracked())
}

/// Asserts that a loss on `y` has no gradient for `source`, though it reaches a head as well.
#[track_caller]
fn assert_refused(y: &Tensor, source: &impl Tree) {
    let head = Tensor::scalar(2f32).tracked();
    let loss = (y * &head).unwrap().sum_all().unwrap();
    assert_error(grad(&loss, &(head.clone(), source.leaves())), &["rnn_stream", "no history"]);
    assert_close(&grad(&loss, &head).unwrap(), &values(&y.sum_all().unwrap()), 1e-6);
}

#[test]
fn a_gradient_for_the_weights_or_the_initial_states_is_an_error() -> Result<()> {
    let ((layer, x, _), state) = (model(), Tensor::ones([2, 3], DType::F32)?.tracked());
    assert!(!layer.stream(&LayerOptions::new())?.feed(&x)?.is_tracked());
    for options in [LayerOptions::new().h0(&state), LayerOptions::new().c0(&state)] {
        assert_refused(&layer.stream(&options)?.feed(&x)?, &state);
    }

    let config = StackConfig::new(Cell::GRU).num_layers(2);
    let stack = Init::keras().stack(&Key::new(0), &config, 3, 2)?.tracked();
    let mut stream = stack.to_layout(dioid_rnn::Layout::Onnx)?.stream(&StackOptions::new())?;
    for _ in 0..2 {
        assert_refused(&stream.feed(&x)?, &stack);
        assert_refused(&stream.step(&x.index(1, 0)?)?, &stack.layers()[1]);
        assert_refused(&stream.states()?.h, &stack);
        stream.reset();
    }
    // A stream that lives on takes nothing from a loss that does not pass through it.
    let y = stream.feed(&x)?;
    let own = grad(&stack.apply(&x, &StackOptions::new())?.h.sum_all()?, &stack)?;
    assert!(y.is_tracked() && values(&own.leaves()[0]).iter().any(|&value| value != 0.0));
    Ok(())
}

#[test]
fn a_gradient_for_what_any_chunk_came_from_is_an_error() -> Result<()> {
    let (layer, x, embedding) = model();
    let (mut stream, embedded) = (layer.stream(&LayerOptions::new())?, x.matmul(&embedding)?);
    stream.feed(&embedded.tanh()?)?;
    let later = stream.feed(&x)?;
    assert_refused(&later, &embedded);
    assert_refused(&later, &embedding);

    // The first stream's results go through a second, and then both are dropped.
    let twice = layer.stream(&LayerOptions::new())?.feed(&later)?;
    stream.reset();
    assert!(!stream.feed(&x)?.is_tracked());
    drop((stream, later));
    assert_refused(&twice, &embedding);
    Ok(())
}

#[test]
fn a_stream_in_a_loops_body_refuses_too() -> Result<()> {
    let (layer, x, _) = model();
    let (layer, chunks) = (layer.tracked(), Tensor::stack(&[&x, &x.neg()?], 0)?.tracked());
    for stepwise in [false, true] {
        let y = Map::new().stepwise(stepwise).run(&chunks, |chunk: Tensor| {
            let mut stream = layer.stream(&LayerOptions::new())?;
            stream.feed(&chunk)?;
            stream.feed(&x)
        })?;
        let whole = Tensor::concat(&[&x.neg()?, &x], 1)?;
        let want = layer.apply(&whole, &LayerOptions::new().return_sequences(true))?.outputs;
        assert_close(&y.index(0, 1)?, &values(&want.slice(1, 5..)?), 1e-6);
        assert_refused(&y, &layer);
        assert_refused(&y, &chunks);
    }
    Ok(())
}
