//! Making tensors, reading them, and their views.

use dioid_tensor::DType::{Bool, F32, F64, I64};
use dioid_tensor::{Device, Result, Tensor, vjp};
use proptest::collection::vec;
use testkit::{DTYPES, Rng, each_level, property, values};

use crate::reference::{assert_is, indices, position, with};

#[test]
fn constructors_give_what_they_say() -> Result<()> {
    for dtype in DTYPES {
        for (shape, len) in [(&[][..], 1), (&[2, 0], 0), (&[2, 3], 6)] {
            let ones = Tensor::ones(shape, dtype)?;
            assert_is(&ones, (shape, dtype), &vec![1.0; len], 0.0);
            assert_is(&ones.zeros_like(), (shape, dtype), &vec![0.0; len], 0.0);
            assert_is(&Tensor::zeros(shape, dtype)?, (shape, dtype), &vec![0.0; len], 0.0);
            assert_eq!((ones.rank(), ones.len(), ones.is_empty()), (shape.len(), len, len == 0));
        }
    }
    assert_is(&Tensor::full([2], true)?, (&[2], Bool), &[1.0; 2], 0.0);
    assert_is(&Tensor::arange(3)?, (&[3], I64), &[0.0, 1.0, 2.0], 0.0);
    assert_is(&Tensor::scalar(2f32).to_device(&Device::CPU)?, (&[], F32), &[2.0], 0.0);
    Ok(())
}

#[test]
fn vectors_move_in_and_out_without_a_copy() -> Result<()> {
    let data = vec![1f32, 2.0, 3.0, 4.0, 5.0, 6.0];
    let address = data.as_ptr();
    let x = Tensor::from_vec(data, [2, 3])?.reshape([3, 2])?;
    assert_eq!(x.contiguous()?.as_slice::<f32>()?.as_ptr(), address);
    assert_eq!(x.index(0, 1)?.as_slice::<f32>()?.as_ptr(), address.wrapping_add(2));
    assert_eq!(x.index(0, 2)?.index(0, 1)?.item::<f32>()?, 6.0);
    let copy = x.clone().into_vec::<f32>()?;
    assert_ne!(copy.as_ptr(), address, "a shared buffer is taken");
    let data = x.into_vec::<f32>()?;
    assert_eq!(data.as_ptr(), address);

    // The only owner of a buffer that it does not cover in order.
    let flipped = Tensor::from_vec(data, [6])?.flip(0)?;
    assert_eq!(flipped.into_vec::<f32>()?, [6.0, 5.0, 4.0, 3.0, 2.0, 1.0]);
    let part = Tensor::arange(4)?.slice(0, ..2)?;
    assert_eq!(part.into_vec::<i64>()?, [0, 1]);
    Ok(())
}

/// A random view of `x`, its shape, and for each element its row-major position in `x`.
fn random_view(x: &Tensor, rng: &mut Rng) -> Result<(Tensor, Vec<usize>, Vec<usize>)> {
    let (old, rank) = (x.shape(), x.rank());
    let case = |view, shape: Vec<usize>, source: &dyn Fn(Vec<usize>) -> Vec<usize>| {
        let positions = indices(&shape).map(|index| position(old, &source(index))).collect();
        Ok((view, shape, positions))
    };
    let in_order = |view, shape| Ok((view, shape, (0..x.len()).collect()));
    if rank == 0 {
        return in_order(x.unsqueeze(-1)?, vec![1]);
    }
    let (axis, other) = (rng.below(rank), rng.below(rank));
    let (size, signed) = (old[axis], axis as isize - (rng.below(2) * rank) as isize);
    match rng.below(8) {
        0 => case(x.flip(signed)?, old.to_vec(), &|i| with(&i, axis, size - 1 - i[axis])),
        1 => {
            let swap = |i: Vec<usize>| with(&with(&i, axis, i[other]), other, i[axis]);
            case(x.transpose(signed, other as isize)?, swap(old.to_vec()), &swap)
        }
        2 => {
            let axes: Vec<_> = (0..rank).map(|i| (i + axis) % rank).collect();
            let shape = axes.iter().map(|&i| old[i]).collect();
            case(x.permute(axes)?, shape, &|i| [&i[rank - axis..], &i[..rank - axis]].concat())
        }
        3 => {
            let (start, step) = (rng.below(size / 2 + 1), 1 + rng.below(3));
            let end = size - rng.below((size - start) / 3 + 1);
            let shape = with(old, axis, (start..end).step_by(step).len());
            case(x.slice_step(signed, start..end, step)?, shape, &|i| {
                with(&i, axis, start + i[axis] * step)
            })
        }
        4 if size > 0 => {
            let (at, shape) = (rng.below(size), [&old[..axis], &old[axis + 1..]].concat());
            case(x.index(signed, at)?, shape, &|i| [&i[..axis], &[at], &i[axis..]].concat())
        }
        5 if x.len() < 500 => {
            let shape = [&old[..axis], &[3], &old[axis..]].concat();
            let view = x.unsqueeze(axis as isize)?.broadcast_to(&shape)?;
            case(view, shape, &|i| [&i[..axis], &i[axis + 1..]].concat())
        }
        _ => {
            // One factor moves from one axis to another, or to a new one.
            let factor = [2, 3, size.max(1)].into_iter().find(|f| size % f == 0).unwrap();
            let mut shape = with(old, axis, size / factor);
            if rng.below(2) == 0 {
                shape[other] *= factor
            } else {
                shape.insert(other, factor)
            }
            in_order(x.reshape(&shape)?, shape)
        }
    }
}

#[test]
fn chains_of_views_read_and_pull_back_the_right_elements() {
    property(1500, (vec(0..7usize, 0..5), 0..u64::MAX), |(shape, seed)| {
        let (mut rng, len) = (Rng::new(seed), shape.iter().product());
        let root = Tensor::arange(len).unwrap().to_dtype(F64).unwrap().tracked();
        let (mut x, mut sources) = (root.reshape(shape).unwrap(), Vec::from_iter(0..len));
        for _ in 0..6 {
            let (view, shape, positions) = random_view(&x, &mut rng).unwrap();
            (x, sources) = (view, positions.into_iter().map(|at| sources[at]).collect());
            let want: Vec<_> = sources.iter().map(|&at| at as f64).collect();
            assert_is(&x, (&shape, F64), &want, 0.0);
            assert_eq!(x.contiguous().unwrap().as_slice::<f64>().unwrap(), want);
        }
        let (cotangent, mut want) = (rng.integers(x.shape(), -9..9, F64), vec![0.0; len]);
        sources.iter().zip(values(&cotangent)).for_each(|(&at, weight)| want[at] += weight);
        assert_eq!(values(&vjp(&x, &cotangent, &root).unwrap()), want);
    });
}

#[test]
fn transposed_copies_around_vector_edges() {
    each_level(|| {
        for dtype in [F32, F64, I64] {
            for shape in [[1, 7, 9], [2, 8, 8], [3, 17, 33], [1, 16, 15], [1, 700, 601]] {
                let [batch, rows, cols] = shape;
                let x = Tensor::arange(batch * rows * cols).unwrap().to_dtype(dtype).unwrap();
                let view = x.reshape(shape).unwrap().flip(1).unwrap().transpose(1, 2).unwrap();
                let source = |at| {
                    at / (rows * cols) * rows * cols
                        + (rows - 1 - at % rows) * cols
                        + at / rows % cols
                };
                let want = (0..x.len()).map(|at| source(at) as f64);
                assert!(values(&view.contiguous().unwrap()).into_iter().eq(want), "{shape:?}");
            }
        }
    });
}

#[test]
fn ranges_of_every_kind_slice() -> Result<()> {
    let x = Tensor::arange(5)?;
    for (slice, want) in [
        (x.slice(0, ..), &[0, 1, 2, 3, 4][..]),
        (x.slice(0, 3..), &[3, 4]),
        (x.slice(0, ..=1), &[0, 1]),
        (x.slice(0, 5..), &[]),
        (x.slice_step(0, 1.., usize::MAX), &[1]),
    ] {
        assert_eq!(slice?.to_vec::<i64>()?, want);
    }
    let columns = Tensor::arange(4)?.reshape([2, 1, 2])?.squeeze(1)?.unbind(-1)?;
    assert_eq!(columns.iter().map(values).collect::<Vec<_>>(), [[0.0, 2.0], [1.0, 3.0]]);
    assert!(!columns[0].is_contiguous() && x.is_contiguous());
    Ok(())
}
