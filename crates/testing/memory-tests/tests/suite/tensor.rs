//! What operations and gradient graphs allocate and keep.

use dioid_graph::trace;
use dioid_tensor::DType::F32;
use dioid_tensor::{Destination, Result, Tensor, borrowing, grad, grad_detached};
use testkit::{CountingAllocator, values, with_threads};

type Operation = fn(&Tensor) -> Result<Tensor>;

fn allocations(op: Operation) -> usize {
    let x = Tensor::ones([4, 4], F32).unwrap();
    with_threads(1, || {
        // The first call fills the thread's store of scratch memory.
        op(&x).unwrap();
        CountingAllocator::measure(|| op(&x).unwrap()).1.count
    })
}

#[test]
fn a_tiny_untracked_operation_costs_under_four_allocations() {
    let ops: [Operation; 14] = [
        |x| x + x,
        |x| x * 2.0,
        |x| 1.0 - x,
        |x| x.transpose(0, 1)? / x.index(0, 0),
        |x| x.tanh(),
        |x| x.lt(0),
        |x| x.matmul(x),
        |x| x.matmul(&x.transpose(0, 1)?),
        |x| x.sum(0),
        |x| x.sum_all(),
        |x| x.max(1),
        |x| x.softmax(1),
        |x| x.to_dtype(dioid_tensor::DType::F64),
        |x| Tensor::concat(&[x, x], 0),
    ];
    let counts = ops.map(allocations);
    assert!(counts.iter().all(|&count| count < 4), "{counts:?}");
}

#[test]
fn a_view_costs_none() {
    let views: Operation = |x| {
        x.reshape([2, 8])?
            .permute([1, 0])?
            .flip(0)?
            .slice(0, 1..)?
            .index(1, 1)?
            .broadcast_to([3, 7])
    };
    assert_eq!(allocations(views), 0);
}

#[test]
fn a_vector_is_not_copied_on_its_way_in_or_out() {
    let data = vec![1f32; 1 << 16];
    let (data, usage) = CountingAllocator::measure(|| {
        Tensor::from_vec(data, [256, 256]).unwrap().into_vec::<f32>()
    });
    assert!(data.unwrap().len() == 1 << 16 && usage.total < 256, "{usage:?}");
}

#[test]
fn many_slices_cost_the_backward_pass_only_their_own_size() -> Result<()> {
    const SIZE: usize = 512;
    for axis in [0, 1] {
        let x = Tensor::ones([SIZE, SIZE], F32)?.tracked();
        let mut loss = x.sum_all()?;
        for slice in x.unbind(axis)? {
            loss = (loss + slice.square()?.sum(0))?;
        }
        for backward in [grad, grad_detached] {
            let (gradient, usage) = CountingAllocator::measure(|| backward(&loss, &x));
            assert!(values(&gradient?) == [3.0; SIZE * SIZE]);
            // A whole gradient for each slice would be 512 times the tensor.
            assert!(usage.total < 10 * 4 * x.len(), "{usage:?}");
        }
    }
    Ok(())
}

#[test]
fn overlapping_slices_do_not_pile_up() -> Result<()> {
    let x = Tensor::ones([1 << 16], F32)?.tracked();
    let mut loss = x.sum_all()?;
    for start in 0..100 {
        loss = (loss + x.slice(0, start..)?.square()?.sum(0))?;
    }
    let (gradient, usage) = CountingAllocator::measure(|| grad_detached(&loss, &x));
    assert_eq!(values(&gradient?.index(0, 200)?), [201.0]);
    assert!(usage.peak < 8 * 4 * x.len(), "{usage:?}");
    Ok(())
}

#[test]
fn a_graph_keeps_only_what_its_operations_saved() {
    const SHAPE: [usize; 2] = [256, 256];
    // Each with the number of full-size tensors that its gradient needs.
    let ops: [(Operation, isize); 8] = [
        (|x| ((x + x)? - 1)?.neg(), 0),
        (|x| (x * 2)? / 3, 0),
        (|x| x.transpose(0, 1)?.contiguous()?.slice(0, 1..), 0),
        (|x| Tensor::concat(&[x, x], 0)?.max(0), 0),
        (|x| x.take(0, &Tensor::arange(256)?), 0),
        (|x| x.exp(), 1),
        (|x| x.log(), 1),
        (|x| x.softmax(0)? * x, 2),
    ];
    for (index, (op, saved)) in ops.into_iter().enumerate() {
        let graph = || op(&Tensor::ones(SHAPE, F32)?.tracked())?.sum_all();
        with_threads(1, || {
            graph().unwrap();
            let (loss, kept) = CountingAllocator::measure(graph);
            assert_eq!(kept.held / (4 * 256 * 256), saved, "operation {index}: {kept:?}");
            assert_eq!(CountingAllocator::measure(|| drop(loss)).1.held, -kept.held);
        });
    }
}

#[test]
fn borrowed_inputs_and_given_outputs_are_not_copied() {
    const SIDE: usize = 512;
    let (input, mut first, mut second) =
        (vec![1f32; SIDE * SIDE], vec![0f32; SIDE * SIDE], vec![0f32; SIDE * SIDE]);
    let both = |x: Tensor| x.square().and_then(|y| Ok((y.reshape([SIDE * SIDE])?, (y + x)?)));
    let f = trace(&Tensor::stand_in([SIDE, SIDE], F32).unwrap(), both).unwrap();
    let ((), usage) = CountingAllocator::measure(|| {
        let destinations = vec![Destination::new(&mut first), Destination::new(&mut second)];
        borrowing(|scope| f.run_into(&scope.slice(&input, [SIDE, SIDE])?, destinations)).unwrap();
    });
    assert!(usage.total < SIDE * SIDE, "{usage:?}");
    assert!(first.iter().zip(second).all(|(&y, z)| (y, z) == (1.0, 2.0)));
}
