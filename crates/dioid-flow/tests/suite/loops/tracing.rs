//! Loops on stand-ins, and in graphs.

use dioid_flow::DType::{F32, F64};
use dioid_flow::{Map, Scan, Tensor, Tree, associative_scan, grad, map, scan};
use dioid_graph::trace;
use testkit::assert_error;

use super::bodies::cell;
use super::plain::{Inputs, assert_same, looped, normals, plain, with_gradients};

const HUGE: usize = 1_000_000_000_000;

#[test]
fn stand_ins_take_no_time_in_either_pass() {
    let mut inputs = normals(1, [&[&[2, 9]], &[], &[&[3, 9], &[9, 9], &[9]]], F32);
    inputs[1].push(Tensor::stand_in([HUGE, 2, 3], F32).unwrap());
    let inputs = inputs.tracked();
    for stepwise in [false, true] {
        let outputs = looped(&inputs, &Scan::new().stepwise(stepwise), stepwise, &cell).unwrap();
        assert!(outputs.iter().all(Tensor::is_stand_in) && outputs[2].shape() == [HUGE, 2, 9]);
        let gradients = grad(&outputs[1].sum_all().unwrap(), &inputs).unwrap().leaves();
        assert!(
            gradients
                .iter()
                .zip(inputs.leaves())
                .all(|(g, x)| g.is_stand_in() && g.shape() == x.shape())
        );
    }
    assert_eq!(associative_scan(&inputs[1][0], |a, b| a + b).unwrap().shape(), [HUGE, 2, 3]);
    assert_error(
        map(&inputs[1][0], |x| x.sum_all()?.item::<f32>().map(Tensor::scalar)),
        &["item", "stand-in"],
    );
}

#[test]
fn a_captured_stand_in_gives_stand_ins() {
    let (xs, w) = (
        Tensor::scalar(1f32).broadcast_to([HUGE, 2]).unwrap(),
        Tensor::stand_in([2], F32).unwrap(),
    );
    let (ys, same) = Map::new().stepwise(true).run(&xs, |x| Ok(((&x * &w)?, x))).unwrap();
    assert!(ys.is_stand_in() && same.is_stand_in() && ys.shape() == [HUGE, 2]);
}

#[test]
fn a_traced_loop_runs_and_differentiates_as_the_loop_does() {
    let inputs = normals(2, [&[&[2, 9]], &[&[6, 2, 3]], &[&[3, 9], &[9, 9], &[9]]], F64);
    let want = with_gradients(&inputs, |inputs| plain(inputs, true, &cell));
    let stand_ins = inputs.map_leaves(|x| Ok(x.to_stand_in())).unwrap();
    for (example, stepwise) in [(&inputs, false), (&stand_ins, false), (&inputs, true)] {
        let f = trace(example, |inputs: Inputs| {
            looped(&inputs, &Scan::new().reverse(true).stepwise(stepwise), true, &cell)
        })
        .unwrap();
        assert_same(&with_gradients(&inputs, |inputs| f.run(inputs)), &want);
        let mut rng = testkit::Rng::new(9);
        let cotangents = f.outputs().map_leaves(|y| Ok(rng.normal(y.shape(), 1.0, F64))).unwrap();
        assert_same(
            &f.vjp().unwrap().run(&(inputs.clone(), cotangents)).unwrap().leaves(),
            &want[3..],
        );
    }
}

#[test]
fn loops_are_single_nodes_that_own_their_bodies() {
    let inputs =
        (Tensor::stand_in([HUGE, 4, 2], F32).unwrap(), Tensor::stand_in([2], F32).unwrap());
    let f = trace(&inputs, |(xs, w)| {
        let ends = map(&xs, |x| Ok(scan(w.clone(), &x, |h, x| Ok(((h * x)?, ())))?.0))?;
        map(&ends, |end| end.exp())
    });
    let f = f.unwrap();
    let text = "\
main(%0: f32[1000000000000, 4, 2], %1: f32[2]) {
  %2: f32[1000000000000, 2] = map{length 1000000000000}(%0, %1) with map_0(%3: f32[4, 2], %4: f32[2]) {
    %5: f32[2] = scan{length 4}(%4, %3) with scan_0(%6: f32[2], %7: f32[2]) {
      %8: f32[2] = mul(%6, %7)
      return %8
    }
    return %5
  }
  %9: f32[1000000000000, 2] = map{length 1000000000000}(%2) with map_1(%10: f32[2]) {
    %11: f32[2] = exp(%10)
    return %11
  }
  return %9
}";
    assert_eq!(f.graph().to_string(), text);
    assert_eq!(f.graph().to_dot().matches("subgraph").count(), 3);
    let backward = f.vjp().unwrap().graph();
    assert_eq!(backward.nodes().iter().map(|node| node.name()).collect::<Vec<_>>(), ["map"; 3]);
}
