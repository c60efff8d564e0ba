//! Huge options and views: an answer or an error, and soon.

use dioid_conv::{
    Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d, DType, ErrorKind, Tensor, Tree, vjp,
};
use testkit::{assert_close, assert_error, values};

use crate::reference::{Case, ConvInputs, Line};

fn ones(shape: &[usize], dtype: DType) -> Tensor {
    Tensor::ones([], dtype).unwrap().broadcast_to(shape).unwrap()
}

#[test]
fn huge_steps_that_the_padding_cuts_down() {
    for huge in [1 << 20, 1 << 40, (1 << 61) - 1] {
        let lines = [
            Line { padding: [huge, huge], ..Line::new(3, 2, huge, 0) },
            Line { padding: [huge - 2, 0], ..Line::new(2, 2, huge, 0) },
            Line { dilation: huge, padding: [huge - 1, huge], ..Line::new(3, 3, 2, 0) },
            Line { dilation: huge, padding: [huge, huge - 1], ..Line::new(2, 2, huge, 0) },
            Line { padding: [7, huge - 9], ..Line::new(2, 2, huge, 0) },
            Line { padding: [huge + 5, 0], extra: 9, ..Line::new(2, 2, huge, 0) },
        ];
        for (a, b) in lines.iter().flat_map(|&a| lines.map(|b| (a, b))) {
            let case = Case { batch: 2, groups: 1, channels: [2, 3], lines: [a, b] };
            for dtype in [DType::F32, DType::F16] {
                let operands @ ConvInputs { g, .. } = &case.integers(dtype);
                let targets @ [x, w] = &[operands.x.clone(), operands.w.clone()].tracked();
                let y = case.options().apply_with_bias(x, w, &operands.bias).unwrap();
                let ([dx, dw], expected) = (vjp(&y, g, targets).unwrap(), case.expected(operands));
                assert_eq!(
                    [y, dx, dw].each_ref().map(values),
                    [expected.y, expected.dx, expected.dw],
                    "{case:?}"
                );
            }
        }
    }
}

#[test]
fn steps_that_are_never_taken_may_be_of_any_size() {
    let (one, three) = (ones(&[1, 1, 1], DType::F32), ones(&[1, 1, 3], DType::F32));
    let up = ConvTranspose1d::new();
    assert_close(&up.stride(usize::MAX).apply(&one, &three).unwrap(), &[1.0; 3], 0.0);
    assert_close(&up.dilation(usize::MAX).apply(&three, &one).unwrap(), &[1.0; 3], 0.0);
    assert_close(
        &Conv1d::new().stride(usize::MAX).dilation(usize::MAX).apply(&three, &one).unwrap(),
        &[1.0],
        0.0,
    );
}

#[test]
fn any_mix_of_extreme_options_is_an_answer_or_an_error() {
    const SIZES: [usize; 6] = [1, 2, 1 << 46, 1 << 62, isize::MAX as usize, usize::MAX];
    let mut answers = 0;
    for index in 0..SIZES.len().pow(4) {
        let [stride, dilation, begin, end] =
            [0, 1, 2, 3].map(|digit| SIZES[index / SIZES.len().pow(digit) % SIZES.len()]);
        let up = ConvTranspose1d::new()
            .stride(stride)
            .dilation(dilation)
            .asymmetric_padding(begin, end - 1);
        let down =
            Conv1d::new().stride(stride).dilation(dilation).asymmetric_padding(begin, end - 1);
        for (size, kernel) in [(1, 2), (2, 1), (2, 2), (3, 3)] {
            let targets @ [x, w] =
                &[ones(&[2, size], DType::F32), ones(&[2, 2, kernel], DType::F32)].tracked();
            let ups = [up, up.same_lower(), up.output_padding(end), up.output_size(end)]
                .map(|up| up.apply(x, w));
            for y in
                ups.into_iter().chain([down.apply(x, w), down.same_upper().apply(x, w)]).flatten()
            {
                // With operands of ones, the output and each gradient count the same terms.
                let [dx, dw] = vjp(&y, &ones(y.shape(), DType::F32), targets).unwrap();
                let [y, dx, dw] = [y, dx, dw].map(|x| values(&x).iter().sum::<f64>());
                assert!(y == dx && y == dw, "{up:?} on {size} cells with {kernel} taps");
                answers += 1;
            }
        }
    }
    assert!(answers > 1000);
}

#[test]
fn outputs_that_are_too_large() {
    let (x, w) = (ones(&[1, 3, 3], DType::F32), ones(&[1, 1, 2, 2], DType::F32));
    let up = ConvTranspose2d::new();
    assert_error(
        up.stride(usize::MAX).apply(&x, &w),
        &["height overflows", "stride 18446744073709551615"],
    );
    assert_error(up.dilation([1, usize::MAX]).apply(&x, &w), &["width overflows", "dilation"]);
    assert_error(up.stride(1 << 40).apply(&x, &w), &["conv_transpose2d", "overflows", "stride"]);
    assert_eq!(
        assert_error(up.stride(1 << 24).apply(&x, &w), &["allocate"]).kind(),
        ErrorKind::OutOfMemory
    );
    assert_error(
        Conv2d::new().padding(usize::MAX).apply(&x, &w),
        &["conv2d", "overflows", "padding"],
    );
}

#[test]
fn huge_broadcast_views() {
    for dtype in [DType::F32, DType::BF16] {
        let (side, w) = (1 << 21, ones(&[1, 1, 2, 2], dtype));
        let x = ones(&[1, side, side], dtype);
        let cut = ConvTranspose2d::new().padding(side / 2 - 1);
        assert_close(&cut.apply(&x, &w).unwrap(), &[4.0; 9], 0.0);
        let ends = ConvTranspose2d::new().dilation(side - 1).padding(side - 1);
        assert_close(&ends.apply(&x, &w).unwrap(), &[4.0], 0.0);
        let sparse =
            ConvTranspose2d::new().stride(17).dilation(17 * (side - 1)).padding(17 * (side - 2));
        assert_eq!(values(&sparse.apply(&x, &w).unwrap()).iter().sum::<f64>(), 16.0);
        assert_close(&Conv2d::new().stride(side / 2).apply(&x, &w).unwrap(), &[4.0; 4], 0.0);

        let x = ones(&[1, 1 << 30, 1 << 30], dtype);
        assert_error(cut.padding(1 << 29).apply(&x, &w), &["conv_transpose2d", "operand", "2^44"]);
        let (x, w) = (ones(&[1 << 42, 1, 1], dtype), ones(&[1 << 42, 1, 2, 2], dtype));
        assert_error(ConvTranspose2d::new().apply(&x, &w), &["allocate"]);
        let (x, w) = (ones(&[1, 1, 1], dtype), ones(&[1, 1, 1 << 45, 1], dtype));
        assert_error(
            ConvTranspose2d::new().asymmetric_padding([(1 << 45) - 1, 0], 0).apply(&x, &w),
            &["allocate"],
        );
    }
}
