//! Bad arguments and bad bodies.

use std::collections::BTreeMap;
use std::sync::Mutex;

use dioid_flow::DType::{F32, F64};
use dioid_flow::{Map, Scan, Tensor, Tree, map, scan};
use testkit::{assert_error, tensor};

fn zeros(shape: &[usize]) -> Tensor {
    Tensor::zeros(shape, F32).unwrap()
}

#[test]
fn sequences_that_cannot_be_looped_over() {
    assert_error(map(&(), Ok), &["map", "xs", "no leaf"]);
    assert_error(map(&zeros(&[0, 2]), Ok), &["map", "xs", "0"]);
    let ragged = BTreeMap::from([
        ("u".to_owned(), vec![zeros(&[3])]),
        ("v".to_owned(), vec![zeros(&[3]), zeros(&[4])]),
    ]);
    assert_error(map(&ragged, Ok), &["map", "\"v.1\" has 4", "\"u.0\" has 3"]);
    assert_error(
        scan((), &(zeros(&[3]), zeros(&[])), |(), _| Ok(((), ()))),
        &["scan", "\"1\"", "rank 0"],
    );
    assert_error(scan((), &(), |(), ()| Ok(((), ()))), &["scan", "length"]);
    assert_error(
        Scan::new().length(5).run((), &zeros(&[3]), |(), x| Ok(((), x))),
        &["length is 5", "3"],
    );
}

#[test]
fn carries_unlike_init() {
    let (init, xs) = (vec![zeros(&[2]), zeros(&[1])], zeros(&[1, 3]));
    let run = |carry: Vec<Tensor>| scan(init.clone(), &xs, |_, _| Ok((carry.clone(), ())));
    assert_error(run(vec![zeros(&[2]), zeros(&[3])]), &["scan", "carry at \"1\"", "[3]", "[1]"]);
    assert_error(
        run(vec![zeros(&[2]).to_dtype(F64).unwrap(), zeros(&[1])]),
        &["carry at \"0\"", "dtype", "f64"],
    );
    assert_error(run(vec![]), &["carry", "structure"]);
    let grows_last =
        |h: Tensor, x: Tensor| Ok((if x.item::<i64>()? == 2 { zeros(&[5]) } else { h }, ()));
    assert_error(
        scan(zeros(&[2]), &Tensor::arange(3).unwrap(), grows_last),
        &["carry", "[5]", "[2]"],
    );
}

#[test]
fn calls_that_differ_name_the_first_slice_at_fault() {
    let run = |odd: Vec<Tensor>| {
        map(&Tensor::arange(400).unwrap(), |x| {
            Ok(if x.item::<i64>()? < 7 { vec![zeros(&[2])] } else { odd.clone() })
        })
    };
    assert_error(run(vec![zeros(&[3])]), &["map", "slice 7 at \"0\"", "[3]", "[2]"]);
    assert_error(run(vec![Tensor::arange(2).unwrap()]), &["slice 7", "dtype"]);
    assert_error(run(vec![]), &["slice 7", "structure"]);
}

#[test]
fn errors_of_later_steps_are_passed_on() {
    let mut ids = vec![0.0; 5000];
    ids[4321] = 9.0;
    let (ids, table) = (tensor(&ids, &[5000], dioid_flow::DType::I64), zeros(&[3, 50]));
    for stepwise in [false, true] {
        assert_error(
            Map::new().stepwise(stepwise).run(&ids, |id| table.take(0, &id)),
            &["take", "index 9", "size 3"],
        );
    }
    assert_error(map(&ids, |id| id.matmul(&table)), &["matmul", "rank"]);
}

#[test]
fn a_tensor_that_escapes_its_body_is_refused() {
    let leaked = Mutex::new(None);
    map(&zeros(&[2]), |x| Ok(leaked.lock().unwrap().insert(x).clone())).unwrap();
    let leaked = leaked.into_inner().unwrap().unwrap();
    assert_error(leaked.exp(), &["exp", "after the body returned"]);
    assert_error(map(&zeros(&[2]), |_| Ok(leaked.clone())), &["map", "after the body returned"]);
    assert_error(
        scan(leaked.clone(), &zeros(&[2]), |h, _| Ok((h, ()))),
        &["scan", "after the body returned"],
    );
}

#[test]
fn results_too_large_are_refused_at_once() {
    let huge = zeros(&[1, 8]).broadcast_to([1 << 50, 8]).unwrap();
    assert_error(map(&huge, |x| x.exp()), &["map", "allocate"]);
    assert_error(Map::new().stepwise(true).run(&huge, |x| x.exp()), &["map", "allocate"]);
    assert_error(
        Scan::new().length(usize::MAX).run((), &(), |(), ()| Ok(((), zeros(&[2])))),
        &["scan", "overflows"],
    );
    assert_error(
        scan(zeros(&[8]).tracked(), &huge.to_dyn(), |h, _| Ok((h, ()))),
        &["scan", "allocate"],
    );
}

#[test]
fn slices_of_the_highest_rank_run_unbatched() {
    let ys =
        map(&Tensor::ones([3], F32).unwrap(), |x| x.reshape([1; 64])?.exp()?.log()?.reshape([]))
            .unwrap();
    testkit::assert_close(&ys, &[1.0; 3], 1e-6);
}

#[test]
fn a_result_may_not_change_what_is_not_a_tensor() {
    struct Opaque;
    impl Clone for Opaque {
        fn clone(&self) -> Self {
            Self
        }
    }
    struct State {
        h: Tensor,
        step: f32,
        tag: Opaque,
    }
    dioid_tensor::impl_tree!(State { h; step, tag });

    let state = |step| (vec![Some(State { h: zeros(&[2]), step, tag: Opaque })],);
    let run =
        |first, next| Scan::new().length(2).run(state(first), &(), |_, ()| Ok((state(next), ())));
    assert_error(run(0.0, 1.0), &["scan", "the new carry", "not a tensor"]);
    assert!(run(1.0, 1.0).is_ok() && run(f32::NAN, f32::NAN).is_ok());
    let halves = |left: (Vec<Option<State>>,), _| state(1.0).with_leaves(left.leaves());
    assert_error(dioid_flow::associative_scan(&state(0.0), halves), &["not a tensor"]);
}

#[test]
fn a_failed_read_at_zero_steps_runs_no_step() {
    let peek = |h: Tensor, ()| Ok((h.clone(), h.item::<f32>().map_or(h, Tensor::scalar)));
    let (last, ys) = Scan::new().length(0).run(Tensor::scalar(3f32), &(), peek).unwrap();
    assert_eq!((last.item::<f32>().unwrap(), ys.shape()), (3.0, &[0][..]));
}
