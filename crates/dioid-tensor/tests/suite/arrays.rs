//! Conversions to and from ndarray's arrays.

use dioid_tensor::DType::{F32, F64};
use dioid_tensor::Tensor;
use ndarray::{Array, Array2, ArrayD, ArrayView2, ArrayViewD, Axis, s};
use testkit::{Rng, assert_error, values, views};

#[test]
fn arrays_of_any_strides_come_in_where_they_lie() {
    let whole =
        || Array::from_iter((0..60).map(f64::from)).into_shape_with_order((3, 4, 5)).unwrap();
    let arrays = [
        whole().into_dyn(),
        whole().permuted_axes([2, 0, 1]).into_dyn(),
        whole().slice_move(s![1.., ..;-2, 1..2]).into_dyn(),
        whole().slice_move(s![2, 3, 4]).into_dyn(),
        whole().slice_move(s![..;-1, 2..2, ..]).into_dyn(),
    ];
    for array in arrays {
        let (due, first) = (array.clone(), array.as_ptr());
        let (copied, moved) =
            (Tensor::try_from(array.view()).unwrap(), Tensor::try_from(array).unwrap());
        for x in [&copied, &moved] {
            assert_eq!((x.shape(), values(x)), (due.shape(), due.iter().copied().collect()));
        }
        assert!(due.is_empty() || ArrayViewD::<f64>::try_from(&moved).unwrap().as_ptr() == first);
    }
}

#[test]
fn any_view_goes_out_borrowed_or_owned() {
    for shape in [&[3, 1, 4][..], &[], &[2, 0, 3], &[5]] {
        let x = Rng::new(1).normal(shape, 1.0, F64);
        for view in views(&x).into_iter().chain([x.broadcast_to([&[2], shape].concat()).unwrap()]) {
            let due = ArrayD::from_shape_vec(view.shape(), values(&view)).unwrap();
            assert_eq!(ArrayViewD::<f64>::try_from(&view).unwrap(), due);
            assert_eq!(ArrayD::<f64>::try_from(view).unwrap(), due);
        }
    }
}

#[test]
fn an_only_owner_gives_its_memory_back() {
    let mut array =
        Array::from_iter(0..12i32).into_shape_with_order((3, 4)).unwrap().reversed_axes();
    array.invert_axis(Axis(0));
    let (due, first) = (array.clone(), array.as_ptr());
    let x = Tensor::try_from(array).unwrap();
    let [shared, own] = [x.clone(), x].map(|x| Array2::<i32>::try_from(x).unwrap());
    assert!(shared == due && own == due && shared.as_ptr() != first && own.as_ptr() == first);
}

#[test]
fn misfits_are_named() {
    let x = Tensor::zeros([2, 3, 4], F32).unwrap();
    assert_error(ArrayView2::<f32>::try_from(&x), &["[2, 3, 4]", "rank 3", "has 2"]);
    assert_error(Array2::<f32>::try_from(x.clone()), &["rank 3"]);
    assert_error(ArrayViewD::<f64>::try_from(&x), &["f32", "f64"]);
    assert_error(ArrayViewD::<f32>::try_from(&x.to_stand_in()), &["stand-in"]);
    assert_error(
        ArrayD::<f32>::try_from(x.broadcast_to([1 << 50, 2, 3, 4]).unwrap()),
        &["cannot allocate"],
    );
    assert_error(Tensor::try_from(ArrayD::<u8>::zeros(vec![1; 65])), &["rank 65"]);
    assert_error(
        Tensor::try_from(ndarray::aview0(&1u8).broadcast(1 << 60).unwrap()),
        &["cannot allocate"],
    );
}
