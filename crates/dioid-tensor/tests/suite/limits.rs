//! Sizes at the edge of what can be counted or allocated.

use dioid_tensor::DType::{self, Bool, F16, F32, I64, U8};
use dioid_tensor::{ErrorKind, Key, Result, Tensor, grad};
use testkit::{assert_error, values};

use crate::reference::zeros;

const HUGE: usize = 1 << 60;

#[track_caller]
fn too_large<T>(result: Result<T>) {
    assert_eq!(assert_error(result, &[": "]).kind(), ErrorKind::OutOfMemory);
}

fn repeated(shape: &[usize], dtype: DType) -> Tensor {
    Tensor::ones([], dtype).unwrap().broadcast_to(shape).unwrap()
}

type Operation = fn(&Tensor) -> Result<Tensor>;

/// Every kind of operation, on a float matrix.
const OPERATIONS: [Operation; 29] = [
    |x| x.exp(),
    |x| x * x,
    |x| x.maximum(1),
    |x| x.gt(0)?.select(x, 0),
    |x| x.to_dtype(DType::F64),
    |x| x.to_dtype(U8)?.sum(0)?.abs(),
    |x| x.to_dtype(Bool)?.max(0),
    |x| x.contiguous(),
    |x| x.transpose(0, 1)?.flip(0)?.flip(1)?.reshape([x.len()])?.contiguous(),
    |x| x.slice_step(0, .., 3)?.slice_step(1, .., 3)?.contiguous(),
    |x| x.sum(0),
    |x| x.sum(1),
    |x| x.mean(1),
    |x| x.sum_all(),
    |x| x.max(0),
    |x| x.argmin(1),
    |x| x.logsumexp(0),
    |x| x.logsumexp(1),
    |x| x.softmax(0),
    |x| x.log_softmax(1),
    |x| Tensor::concat(&[x, x], 0),
    |x| Tensor::concat(&[x, x], 1),
    |x| Tensor::stack(&[x, x], 1),
    |x| x.take(0, &Tensor::zeros([0], I64)?)? + x.sum_all(),
    |x| x.gather(1, &repeated(x.shape(), I64)),
    |x| x.scatter_add(0, &repeated(x.shape(), I64), x),
    |x| x.index_add(1, &Tensor::zeros([0], I64)?, &x.slice(1, ..0)?),
    |x| x.unsqueeze(2)?.matmul(&Tensor::ones([1, 1], x.dtype())?),
    |x| x.unsqueeze(1)?.matmul(&x.unsqueeze(2)?),
];

#[test]
fn tensors_too_large_are_not_made() {
    let shapes: [&[usize]; 6] = [
        &[HUGE],
        &[usize::MAX],
        &[isize::MAX as usize],
        &[1 << 32, 1 << 32],
        &[HUGE, 4],
        &[0, usize::MAX],
    ];
    for shape in shapes {
        too_large(Tensor::zeros(shape, F32));
        too_large(Tensor::ones(shape, U8));
        too_large(Tensor::full(shape, 1f64));
        too_large(Key::new(0).normal(shape, F16));
        assert!(
            Tensor::from_vec(vec![0u8; 0], shape).is_err() && zeros(&[0]).reshape(shape).is_err()
        );
    }
    for len in [HUGE, usize::MAX] {
        too_large(Tensor::arange(len));
        too_large(Key::new(0).split(len));
        too_large(Key::new(0).permutation(len));
    }
    too_large(Tensor::stand_in([HUGE, 8], U8));
    too_large(zeros(&[]).broadcast_to([HUGE, 8]));
    too_large(repeated(&[HUGE, 1], F32) + repeated(&[HUGE], F32));
    too_large(zeros(&[HUGE, 0]).matmul(&zeros(&[0, HUGE])));
    too_large(zeros(&[1 << 29, 0]).matmul(&zeros(&[0, 1 << 29])));
    too_large(Tensor::concat(&vec![zeros(&[HUGE, 0]); 17], 0));
    too_large(zeros(&[HUGE, 0]).unbind(0));
    assert_error(zeros(&[3]).slice(0, 1..=usize::MAX), &["does not lie in axis 0"]);
}

#[test]
fn huge_views_cannot_be_computed_on() -> Result<()> {
    for (shape, dtype) in [([1 << 29, 1 << 29], F32), ([HUGE, 2], F16), ([2, HUGE], F32)] {
        let x = repeated(&shape, dtype);
        OPERATIONS.iter().for_each(|op| too_large(op(&x)));
        assert_eq!(values(&x.flip(0)?.index(0, 1)?.slice(0, ..2)?.neg()?), [-1.0; 2]);
        assert!(x.to_string().contains("..."));
    }
    too_large(repeated(&[HUGE], F32).to_vec::<f32>());
    too_large(repeated(&[HUGE], F32).into_vec::<f32>());
    let x = repeated(&[HUGE], F32).tracked();
    too_large(grad(&x.index(0, 5)?, &x));
    assert_eq!(repeated(&[2; 60], U8).to_string(), "[...]");
    Ok(())
}

/// The same operation on a stand-in gives the shape, or the error, that is due.
#[test]
fn empty_tensors_with_huge_axes_cost_nothing() {
    for (shape, dtype) in [([HUGE, 0], F32), ([0, HUGE], F32), ([HUGE, 0], F16), ([0, HUGE], F16)] {
        let x = Tensor::zeros(shape, dtype).unwrap().tracked();
        for (index, op) in OPERATIONS.iter().enumerate() {
            match (op(&x), op(&x.to_stand_in())) {
                (Ok(y), Ok(outline)) => {
                    assert_eq!(y.shape(), outline.shape());
                    if y.is_tracked() {
                        assert_eq!(grad(&y.sum_all().unwrap(), &x).unwrap().shape(), shape);
                    }
                }
                (Err(error), Err(due)) => assert_eq!(error, due),
                (y, outline) => {
                    assert!(!outline.unwrap().is_empty(), "operation {index} on {shape:?}: {y:?}");
                    too_large(y);
                }
            }
        }
        assert_eq!(x.to_string(), "[]");
    }
    let keys = Key::new(0).fold_in(Tensor::zeros([0, 1 << 30], I64)).unwrap();
    assert_eq!(keys.permutation(1 << 30).unwrap().shape(), [0, 1 << 30, 1 << 30]);
    assert!(Key::new(0).uniform([HUGE, 0], F32).unwrap().is_empty());
}

#[test]
fn huge_stand_ins_cost_nothing_either_way() -> Result<()> {
    let x = Tensor::stand_in([1 << 29, 1 << 29], F32)?.tracked();
    for op in OPERATIONS {
        let y = op(&x)?;
        assert!(y.is_stand_in());
        if y.is_tracked() {
            let gradient = grad(&y.sum_all()?, &x)?;
            assert!(gradient.is_stand_in() && gradient.shape() == x.shape());
        }
    }
    Ok(())
}

#[test]
fn the_rank_is_at_most_64() -> Result<()> {
    let x = Tensor::ones([1; 64], F32)?.tracked();
    let loss = (x.matmul(&x)? + x.softmax(63))?.sum_all()?;
    assert_eq!(values(&grad(&loss, &x)?), [2.0]);
    for (op, result) in [
        ("zeros", Tensor::zeros([1; 65], F32)),
        ("stand_in", Tensor::stand_in(vec![1; 1 << 20], F32)),
        ("reshape", x.reshape([1; 65])),
        ("unsqueeze", x.unsqueeze(0)),
        ("broadcast_to", x.broadcast_to([1; 65])),
        ("stack", Tensor::stack(&[&x], 0)),
        ("take", x.take(0, &Tensor::zeros([1, 1], I64)?)),
        ("uniform", Key::new(0).split(1)?.uniform([1; 64], F32)),
    ] {
        assert_error(result, &[op, "above the limit of 64"]);
    }
    Ok(())
}
