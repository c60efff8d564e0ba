//! Bad operands and options.

use dioid_conv::{Conv2d, ConvTranspose1d, ConvTranspose2d, DType, Tensor};
use testkit::assert_error;

fn ones(shape: &[usize]) -> Tensor {
    Tensor::ones(shape, DType::F32).unwrap()
}

#[test]
fn shapes_that_do_not_fit() {
    let (up, x, w) = (ConvTranspose2d::new(), ones(&[1, 6, 4, 4]), ones(&[6, 7, 3, 3]));
    assert_error(up.apply(&ones(&[4, 4]), &w), &["conv_transpose2d", "input", "rank 2", "3 or 4"]);
    assert_error(up.apply(&ones(&[]), &w), &["input", "rank 0"]);
    assert_error(up.apply(&x, &ones(&[6, 7, 3])), &["weight", "rank 3", "4"]);
    assert_error(up.apply(&ones(&[1, 6, 0, 4]), &w), &["input", "size of 0"]);
    assert_error(up.apply(&x, &ones(&[6, 0, 3, 3])), &["weight", "size of 0"]);
    assert_error(up.apply(&ones(&[1, 13, 4, 4]), &w), &["input", "13 channels", "weight", "6"]);
    assert_error(up.groups(4).apply(&x, &w), &["groups = 4", "6 input channels"]);
    assert_error(up.groups(2).apply_with_bias(&x, &w, &ones(&[7])), &["bias", "[7]", "[14]"]);
    assert_error(up.apply_with_bias(&x, &w, &ones(&[7, 1])), &["bias", "[7, 1]"]);
    assert_error(
        ConvTranspose1d::new().apply(&x, &ones(&[6, 7, 3])),
        &["conv_transpose1d", "2 or 3"],
    );
}

#[test]
fn dtypes_that_do_not_fit() {
    let (up, x, w) = (ConvTranspose2d::new(), ones(&[1, 4, 4]), ones(&[1, 1, 3, 3]));
    let cast = |x: &Tensor, dtype| x.to_dtype(dtype).unwrap();
    assert_error(up.apply(&cast(&x, DType::F64), &w), &["input is f64", "weight is f32"]);
    assert_error(up.apply_with_bias(&x, &w, &cast(&ones(&[1]), DType::F16)), &["bias is f16"]);
    assert_error(
        up.apply(&cast(&x, DType::I32), &cast(&w, DType::I32)),
        &["weight", "i32", "float"],
    );
}

#[test]
fn options_out_of_range() {
    let apply = |up: ConvTranspose2d| up.apply(&ones(&[1, 2, 2]), &ones(&[1, 1, 3, 3]));
    let up = ConvTranspose2d::new();
    assert_error(apply(up.stride([1, 0])), &["stride is 0", "width"]);
    assert_error(apply(up.dilation([0, 1])), &["dilation is 0", "height"]);
    assert_error(apply(up.groups(0)), &["groups is 0"]);
    assert_error(
        apply(up.stride(2).dilation(3).output_padding([0, 3])),
        &["output_padding is 3", "stride 2"],
    );
    assert_error(apply(up.padding(2)), &["padding", "2 + 2", "height of 4"]);
    assert_error(apply(up.asymmetric_padding(0, [0, 9])), &["padding", "0 + 9", "width of 4"]);
    assert_error(apply(up.stride(2).output_size(4)), &["output_size is 4", "5 to 6"]);
    assert_error(
        apply(up.stride(2).padding([1, 1]).output_size(0)),
        &["output_size is 0", "3 to 4"],
    );
}

#[test]
fn convolutions_that_do_not_fit() {
    let (down, x, w) = (Conv2d::new(), ones(&[1, 6, 4, 4]), ones(&[4, 3, 3, 3]));
    assert_error(down.apply(&x, &w), &["conv2d", "input", "6 channels", "takes 3"]);
    assert_error(down.groups(3).apply(&x, &w), &["groups = 3", "4 output channels"]);
    assert_error(down.groups(2).apply_with_bias(&x, &w, &ones(&[6])), &["bias", "[6]", "[4]"]);
    assert_error(
        down.groups(2).dilation([1, 2]).apply(&x, &w),
        &["width of 4", "padding", "5 cells"],
    );
}
