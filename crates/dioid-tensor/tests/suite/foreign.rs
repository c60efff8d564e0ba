//! Memory that others own.

use std::sync::{Arc, Barrier};

use dioid_tensor::DType::{Bool, F32, F64, I64};
use dioid_tensor::{Destination, Result, Tensor, borrowing, grad};
use testkit::{Rng, assert_error, property, values};

#[test]
fn any_strides_read_the_elements_that_they_name() {
    property(300, 0..u64::MAX, |seed| {
        let mut rng = Rng::new(seed);
        let shape = [0; 3].map(|_| rng.below(4));
        let strides = [0; 3].map(|_| rng.below(11) as isize - 5);
        let offset = |at: [usize; 3]| (0..3).map(|i| at[i] as isize * strides[i]).sum::<isize>();
        let index = |at: usize| [at / shape[2] / shape[1], at / shape[2] % shape[1], at % shape[2]];
        let offsets: Vec<_> = (0..shape.iter().product()).map(|at| offset(index(at))).collect();
        let lowest = offsets.iter().copied().min().unwrap_or(0);
        let expected: Vec<_> = offsets.iter().map(|at| (at - lowest) as f64).collect();

        let span = offsets.iter().max().map_or(0, |highest| (highest - lowest) as usize + 1);
        let memory: Vec<_> = (0..span).map(|at| at as f64).collect();
        borrowing(|scope| {
            let x = scope.strided(&memory, &shape, &strides).unwrap();
            assert_eq!(values(&(x * 1.0).unwrap()), expected);
            if span > 0 {
                assert_error(scope.strided(&memory[1..], &shape, &strides), &["spans"]);
            }
        });
        let first = memory.as_ptr().wrapping_offset(-lowest).cast();
        // SAFETY: the view spans the vector, which the tensor now owns.
        let x = unsafe { Tensor::from_raw_parts(first, F64, &shape, &strides, memory) }.unwrap();
        assert_eq!(values(&x), expected);
        assert!(span == 0 || x.as_ptr().unwrap() == first);
    });
}

#[test]
fn an_owner_lives_as_long_as_any_view_and_its_memory_is_never_given_away() -> Result<()> {
    let owner = Arc::new([1i64, 2, 3]);
    let first = owner.as_ptr().cast();
    // SAFETY: the view spans the array, which a clone of the `Arc` keeps alive.
    let x = unsafe { Tensor::from_raw_parts(first, I64, &[3], &[1], Arc::clone(&owner))? };
    let tail = x.slice(0, 1..)?;
    let copy = x.into_vec::<i64>()?;
    assert_ne!(copy.as_ptr(), owner.as_ptr());
    assert_eq!(
        (Arc::strong_count(&owner), tail.as_slice::<i64>()?.as_ptr()),
        (2, &raw const owner[1])
    );
    drop(tail);
    assert_eq!(Arc::strong_count(&owner), 1);
    Ok(())
}

#[test]
fn raw_parts_are_checked() {
    static BYTES: [u64; 1] = [u64::from_ne_bytes([0, 1, 2, 255, 0, 0, 0, 0])];
    let first = BYTES.as_ptr().cast::<u8>();
    // SAFETY: each call is refused, or stays inside the static.
    let view = |first, dtype, shape: &[usize], strides: &[isize]| unsafe {
        Tensor::from_raw_parts(first, dtype, shape, strides, ())
    };
    assert_error(view(first.wrapping_add(1), F32, &[1], &[1]), &["aligned", "f32"]);
    assert_error(view(std::ptr::null(), F32, &[], &[]), &["null"]);
    assert_error(view(first, F32, &[2], &[1, 1]), &["[2]", "[1, 1]"]);
    assert_error(view(first, F32, &[3], &[isize::MIN]), &["overflows"]);
    assert_error(view(first, F32, &[2], &[isize::MAX / 2]), &["overflows"]);
    assert!(view(std::ptr::null(), F32, &[0, 5], &[isize::MAX, 7]).unwrap().is_empty());
    assert_eq!(values(&view(first, F32, &[1], &[isize::MIN]).unwrap().flip(0).unwrap()).len(), 1);
    assert_eq!(values(&view(first, Bool, &[4], &[1]).unwrap()), [0.0, 1.0, 1.0, 1.0]);
}

#[test]
fn what_outlives_its_scope_has_a_copy() -> Result<()> {
    let mut memory = [1.0f64, 2.0];
    let w = Tensor::scalar(1.0f64).tracked();
    let (view, lent, loss) = borrowing(|scope| -> Result<_> {
        let x = scope.slice(&memory, [2])?;
        let leaked: &'static Tensor = Box::leak(Box::new(scope.slice(&memory, [2])?));
        Ok((x.flip(0)?, leaked.as_slice::<f64>()?, (x * &w)?.sum_all()?))
    })?;
    memory.fill(f64::NAN);
    assert_eq!((values(&view), lent), (vec![2.0, 1.0], &[1.0, 2.0][..]));
    assert_eq!(values(&grad(&loss, &w)?), [3.0]);
    Ok(())
}

#[test]
fn a_suspended_tensor_has_values_only_while_it_is_resumed() -> Result<()> {
    let (first, moved) = ([1.0f64, 2.0, 3.0], [1.0f64, 2.0, 3.0, 9.0]);
    let x = borrowing(|scope| scope.strided(&first, &[2], &[-2]).inspect(|_| scope.suspend()))?;
    for _ in 0..2 {
        assert!(x.sum_all().is_err());
        borrowing(|scope| {
            assert_error(scope.resume(&x, &[1.0f32; 3]), &["Scope::resume", "f64", "f32"]);
            assert_error(scope.resume(&x, &moved[..2]), &["made of 3 values", "there are 2"]);
            assert_error(
                scope.resume(&Tensor::zeros([3], F64)?, &moved),
                &["not one that a scope"],
            );
            scope.resume(&x, &moved)?;
            assert_error(scope.resume(&x, &moved), &["still lending"]);
            x.to_vec::<f64>().map(|found| assert_eq!(found, [3.0, 1.0]))
        })?;
    }
    Ok(())
}

#[test]
fn a_thread_may_compute_across_the_end_of_the_scope() {
    let (mut memory, started) = (vec![1i64; 1 << 16], Barrier::new(2));
    std::thread::scope(|threads| {
        borrowing(|scope| {
            let (x, started) = (scope.slice(&memory, [1 << 16]).unwrap(), &started);
            threads.spawn(move || {
                started.wait();
                (0..50).for_each(|_| assert_eq!(values(&x.sum_all().unwrap()), [65536.0]));
            });
            started.wait();
        });
        memory.fill(0);
    });
}

#[test]
fn destinations_are_checked() -> Result<()> {
    let (x, mut words) = (Tensor::arange(2)?, [u64::MAX; 3]);
    assert_error(x.write_to(Destination::new(&mut [0i64; 3])), &["write_to", "2", "3"]);
    assert_error(x.write_to(Destination::new(&mut [0f32; 2])), &["i64", "f32"]);
    assert_error(x.to_stand_in().write_to(Destination::new(&mut [0i64; 2])), &["stand-in"]);
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
    assert_error(Destination::from_bytes(&mut bytes[1..17], I64), &["16 bytes", "i64"]);
    assert_error(Destination::from_bytes(&mut bytes[..15], I64), &["15 bytes"]);
    x.gt(0)?.write_to(Destination::from_bytes(&mut bytes[16..18], Bool)?)?;
    x.write_to(Destination::from_bytes(&mut bytes[..16], I64)?)?;
    assert_eq!(bytes[16..19], [0, 1, 255]);
    assert_eq!(words[..2], [0, 1]);
    Ok(())
}

#[cfg(feature = "ndarray-0_17")]
#[test]
fn views_of_ndarray_are_borrowed_or_copied_whole() {
    use ndarray::{Array, s};

    let array = Array::range(0.0f64, 12.0, 1.0).into_shape_with_order((3, 4)).unwrap();
    let row = array.slice(s![1..2, ..]);
    let strided =
        [s![..;-1, ..], s![.., 1..;2], s![..0, ..], s![1.., ..;-1]].map(|at| array.slice(at));
    for view in strided.into_iter().chain([array.t(), row.broadcast((5, 4)).unwrap()]) {
        let found = borrowing(|scope| values(&scope.array(view).unwrap()));
        assert_eq!(found, Vec::from_iter(view.iter().copied()));
    }
}
