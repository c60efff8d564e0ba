//! Nested and integer leaves, NaN, stand-ins and traces.

use std::collections::BTreeMap;

use dioid_flow::{DType, Recurrent, Result, Tensor, Tree};
use dioid_graph::trace;
use testkit::{assert_close, assert_error, tensor, values};

fn running_sum(x: Tensor, sum: Tensor) -> Result<(Tensor, Tensor)> {
    let sum = (sum + x)?;
    Ok((sum.clone(), sum))
}

#[test]
fn leaves_have_any_structure_rank_and_dtype() {
    let ids = tensor(&[1., 2., 3., 4., 5., 6.], &[2, 3], DType::I64);
    let inputs = (ids.clone(), [Tensor::ones([2, 3, 1, 2], DType::F32).unwrap()]);
    let states = BTreeMap::from([("total".to_owned(), Tensor::zeros([2], DType::I64).unwrap())]);
    for unroll in [false, true] {
        let general =
            Recurrent::new().mask(&ids.ne(2).unwrap().and(ids.ne(4)).unwrap()).unroll(unroll);
        let y = general.run(&inputs, states.clone(), |(ids, [ones]), mut states| {
            let total = (&states["total"] + &ids)?;
            states.insert("total".to_owned(), total);
            Ok(((ids.gt(0)?, (), vec![ones]), states))
        });
        let y = y.unwrap();
        assert_close(&y.states["total"], &[4., 11.], 0.0);
        assert_eq!(y.outputs.0.to_vec::<bool>().unwrap(), [true, true, true, false, true, true]);
        assert_eq!(y.outputs.2[0].shape(), [2, 3, 1, 2]);
        assert_close(&y.outputs.2[0].sum(1).unwrap(), &[3., 3., 2., 2.], 0.0);
    }
}

#[test]
fn states_and_outputs_may_be_empty_trees() {
    let x = tensor(&[1., 2., 3.], &[1, 3], DType::F32);
    let general = Recurrent::new().mask(&x.ne(2).unwrap());
    let y = general.run(&x, (), |x, ()| Ok((x, ()))).unwrap();
    assert_close(&y.outputs, &[1., 1., 3.], 0.0);
    let y = general.run(&x, x.index(1, 0).unwrap(), |x, h| Ok(((), (h + x)?))).unwrap();
    assert_close(&y.states, &[5.], 0.0);
}

#[test]
fn nan_at_a_dead_step_reaches_no_result() {
    let x = tensor(&[f64::NAN, 1., f64::INFINITY, 2.], &[1, 4], DType::F32);
    let general = Recurrent::new().mask(&x.is_finite().unwrap());
    let y = general.run(&x, Tensor::ones([1], DType::F32).unwrap(), running_sum).unwrap();
    assert_close(&y.outputs, &[0., 2., 2., 4.], 0.0);
}

#[test]
fn stand_ins_take_no_time() {
    const HUGE: usize = 1_000_000_000_000;
    let [x, mask] =
        [DType::F32, DType::U8].map(|dtype| Tensor::stand_in([2, HUGE], dtype).unwrap());
    let lengths = Tensor::from_vec(vec![3i64, 0], [2]).unwrap();
    let general = Recurrent::new().mask(&mask).lengths(&lengths).go_backwards(true);
    let y = general.run(&x, Tensor::zeros([2], DType::F32).unwrap(), running_sum).unwrap();
    assert_eq!(y.outputs.shape(), [2, HUGE]);
    assert!([y.outputs, y.last_output, y.states].iter().all(Tensor::is_stand_in));
}

#[test]
fn a_trace_has_one_loop_or_copies_of_the_step_and_checks_lengths_when_it_runs() {
    let lengths = |values: [i64; 2]| Tensor::from_slice(&values, [2]).unwrap();
    let x = tensor(&[1., 2., 3., 4., 5., 6.], &[2, 3], DType::F32);
    let arguments = (x.clone(), Tensor::zeros([2], DType::F32).unwrap(), lengths([2, 3]));
    for (unroll, loops, copies) in [(false, 1, 0), (true, 0, 3)] {
        let like = arguments.map_leaves(|leaf| Ok(leaf.to_stand_in())).unwrap();
        let traced = trace(&like, |(x, h, lengths)| {
            let general = Recurrent::new().lengths(&lengths).unroll(unroll);
            Ok(general.run(&x, h, |x, h| running_sum(x.abs()?, h))?.outputs)
        });
        let traced = traced.unwrap();
        let graph = traced.graph();
        assert_eq!(graph.nodes().iter().filter(|node| node.body().is_some()).count(), loops);
        assert_eq!(graph.nodes().iter().filter(|node| node.name() == "abs").count(), copies);
        assert_eq!(values(&traced.run(&arguments).unwrap()), [1., 3., 3., 4., 9., 15.]);
        let beyond = (x.clone(), arguments.1.clone(), lengths([2, 4]));
        assert_error(traced.run(&beyond), &["lengths[1] is 4", "padded size 3"]);
    }
}
