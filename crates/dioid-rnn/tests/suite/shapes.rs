//! Results and gradients over options, sizes, dtypes, views and threads.

use dioid_rnn::{DType, Layout, Tensor, Tree, vjp};
use testkit::{FLOATS, bits, check_gradients, each_level, property, views, with_threads};

use crate::case::{ACTIVATIONS, Case, KINDS, Kind, LAYOUTS, results};

#[test]
fn any_options_agree_with_the_reference() {
    each_level(|| property(200, Case::any(), |case| case.check()));
}

#[test]
fn sizes_around_the_tiles() {
    let sizes = [
        [1, 5, 1, 1],
        [1, 3, 7, 16],
        [2, 3, 17, 33],
        [3, 2, 5, 47],
        [7, 2, 64, 64],
        [13, 2, 3, 65],
        [1, 3, 260, 130],
    ];
    for (index, size) in sizes.into_iter().enumerate() {
        for (kind, dtype) in
            KINDS.into_iter().flat_map(|kind| [(kind, DType::F32), (kind, DType::F64)])
        {
            let layout = LAYOUTS[(index + kind as usize) % 3];
            Case { dtype, layout, lengths: size[0] > 3, ..Case::new(kind, size) }
                .check_each_level();
        }
    }
}

#[test]
fn wide_layers_take_several_blocks_of_units() {
    for kind in KINDS {
        Case { dtype: DType::F32, layout: Layout::Onnx, ..Case::new(kind, [2, 3, 4, 270]) }
            .check_each_level();
    }
}

#[test]
fn long_sequences_and_large_batches_take_several_chunks() {
    for kind in KINDS {
        for (size, time_major) in
            [([1, 300, 2, 3], false), ([9, 70, 3, 5], true), ([530, 3, 2, 4], false)]
        {
            for (mask, layout) in [(None, Layout::Keras), (Some(0.9), Layout::Torch)] {
                Case { mask, layout, time_major, backwards: time_major, ..Case::new(kind, size) }
                    .check();
            }
        }
    }
}

#[test]
fn a_lone_row_projects_its_next_chunk_as_it_steps() {
    for kind in KINDS {
        for (size, mask) in [([1, 39, 70, 48], None), ([1, 55, 5, 70], Some(0.9))] {
            Case { mask, ..Case::new(kind, size) }.check_each_level();
        }
    }
}

#[test]
fn every_activation_in_every_dtype() {
    for (index, activation) in ACTIVATIONS.into_iter().enumerate() {
        for (kind, dtype) in KINDS.into_iter().flat_map(|kind| FLOATS.map(|dtype| (kind, dtype))) {
            let base = Case::new(kind, [3, 3, 4, 18]);
            let base = Case { dtype, mask: Some(0.8), layout: LAYOUTS[index % 3], ..base };
            Case { phi: activation, ..base }.check();
            Case { sigma: activation, ..base }.check();
        }
    }
}

#[test]
fn gradients_agree_with_differences() {
    for (kind, layout) in KINDS.into_iter().zip([Layout::Onnx, Layout::Torch, Layout::Keras]) {
        let case =
            Case { layout, mask: Some(0.7), backwards: true, ..Case::new(kind, [3, 4, 2, 3]) };
        let arguments = case.arguments();
        check_gradients(&arguments.leaves(), |leaves| {
            let results = case.run(&arguments.with_leaves(leaves.to_vec())?)?;
            Tensor::concat(&results.map_leaves(|y| y.reshape([y.len()]))?, 0)
        });
    }
}

#[test]
fn views_give_the_bits_of_their_copies() {
    for (kind, dtype) in KINDS.into_iter().zip([DType::F32, DType::F16, DType::F64]) {
        for layout in LAYOUTS {
            let case = Case { dtype, layout, mask: Some(0.7), ..Case::new(kind, [3, 4, 5, 19]) };
            let (arguments, mask) = (case.arguments(), case.live());
            let all = |index: usize| {
                let view = |x: &Tensor| Ok(views(x).into_iter().cycle().nth(index).unwrap());
                let tracked = arguments.map_leaves(view).unwrap().tracked();
                let options = case.unmasked_options(&tracked.2).mask(&view(&mask).unwrap());
                let y = results(&tracked.1, &tracked.0, &options).unwrap();
                let prepared =
                    results(&tracked.1.prepare().unwrap(), &tracked.0, &options).unwrap();
                let gradients = vjp(&y, &y.map_leaves(view).unwrap(), &tracked).unwrap();
                (y, prepared, gradients).leaves().iter().map(bits).collect::<Vec<_>>()
            };
            let want = all(0);
            (1..5).for_each(|index| assert!(all(index) == want, "view {index} of {case:?}"));
        }
    }
}

#[test]
fn a_broadcast_cotangent_is_read_as_its_copy() {
    let case = Case::new(Kind::Lstm, [2, 3, 2, 5]);
    let tracked = case.arguments().tracked();
    let outputs = case.run(&tracked).unwrap().swap_remove(1);
    let broadcast = Tensor::scalar(0.5).broadcast_to(outputs.shape()).unwrap();
    let [got, want] = [broadcast.clone(), broadcast.contiguous().unwrap()]
        .map(|cotangent| vjp(&outputs, &cotangent, &tracked).unwrap().leaves());
    assert!(got.iter().map(bits).eq(want.iter().map(bits)));
}

#[test]
fn bits_do_not_depend_on_the_threads() {
    // Threads share the rows of the first two and each step's units in the third. In the last, one projects
    // the inputs ahead of the other.
    let sizes = [[21, 30, 40, 72], [300, 4, 30, 50], [2, 2, 8, 650], [1, 800, 200, 50]];
    for (kind, size) in KINDS.into_iter().cycle().zip(sizes) {
        let layout = LAYOUTS[kind as usize];
        let case = Case { dtype: DType::F32, layout, mask: Some(0.8), ..Case::new(kind, size) };
        let arguments = case.arguments();
        let run = |threads| {
            with_threads(threads, || case.with_gradients(&arguments, |all| case.run(all)))
        };
        let want = run(1);
        for threads in [2, 3, 7] {
            assert!(
                run(threads).iter().map(bits).eq(want.iter().map(bits)),
                "{threads} on {case:?}"
            );
        }
    }
}
