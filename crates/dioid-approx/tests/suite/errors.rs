//! Bad arguments.

use dioid_approx::DType::{self, F32, F64, I8, U8, U16};
use dioid_approx::{
    Conv2d, ErrorKind, Multiplier, Quantiser, Table8, Tensor, conv2d, linear, matmul8, multiply,
};
use testkit::assert_error;

fn ones(shape: &[usize], dtype: DType) -> Tensor {
    Tensor::ones([], dtype).unwrap().broadcast_to(shape).unwrap()
}

#[test]
fn multipliers_check_their_widths_and_tables() {
    assert_error(Multiplier::truncated(0, 0), &["frac_bits is 0", "1 to 32"]);
    assert_error(Multiplier::truncated(8, 15), &["trunc_bits is 15", "14"]);
    assert_error(Multiplier::chopped(u32::MAX), &["Multiplier::chopped", "frac_bits"]);
    assert_error(Multiplier::mitchell(33), &["frac_bits is 33"]);
    assert_error(Multiplier::from_fn(13, |x, w| x * w), &["frac_bits is 13", "12"]);
    assert_error(Multiplier::from_fn(2, |x, _| x * 6.0), &["table[1, 0] is 9"]);
    assert_error(Multiplier::from_fn(2, |_, _| f32::NAN), &["table[0, 0] is NaN"]);
    assert_error(Multiplier::mitchell(13).unwrap().metrics(), &["frac_bits is 13"]);
    for shape in [&[6, 6][..], &[2, 4], &[0, 0], &[4], &[4096, 4096]] {
        assert_error(Multiplier::table(&ones(shape, F32)), &["table", &format!("{shape:?}")]);
    }
    assert_error(Multiplier::table(&ones(&[2, 2], F64)), &["table is f64"]);
    assert_error(Table8::new(&ones(&[256, 255], U16)), &["[256, 255]"]);
    assert_error(Table8::new(&ones(&[256, 256], U8)), &["table is u8"]);

    assert_error(Quantiser::new(0.0, 0), &["scale is 0"]);
    assert_error(Quantiser::new(f32::NAN, 0), &["scale is NaN"]);
    assert_error(Quantiser::range(2.0, 1.0), &["min is 2", "max is 1"]);
    let (table, high) = (Table8::signed(|_, _| 0), Quantiser::new(1.0, 128).unwrap());
    assert_error(
        Multiplier::quantised(&table, Quantiser::DYNAMIC, high),
        &["weight", "128", "127"],
    );
    let quantised = Multiplier::quantised(&table, Quantiser::DYNAMIC, Quantiser::DYNAMIC).unwrap();
    assert_error(quantised.to_table(), &["quantised"]);
}

#[test]
fn operations_check_their_operands() {
    let (m, f) = (&Multiplier::mitchell(8).unwrap(), |shape: &[usize]| ones(shape, F32));
    assert_error(multiply(&f(&[2, 5]), &f(&[7]), m), &["approx_multiply", "5", "7"]);
    assert_error(multiply(&f(&[2]), &ones(&[2], F64), m), &["weight is f64"]);
    assert_error(linear(&f(&[2, 13]), &f(&[4, 11]), None, m), &["approx_linear", "13", "11"]);
    assert_error(linear(&f(&[2, 3, 4]), &f(&[4, 3]), None, m), &["input", "rank 3"]);
    assert_error(linear(&f(&[2, 3]), &f(&[3]), None, m), &["weight", "rank 1"]);
    assert_error(linear(&f(&[2, 3]), &f(&[4, 3]), Some(&f(&[3])), m), &["bias", "[3]", "[4]"]);
    assert_error(linear(&f(&[2, 3]), &f(&[4, 3]), Some(&ones(&[4], F64)), m), &["bias is f64"]);

    let conv = |x: &[usize], w: &[usize], options: Conv2d| conv2d(&f(x), &f(w), None, &options, m);
    let (x, w, plain) = (&[1, 2, 5, 5], &[3, 2, 3, 3], Conv2d::new());
    assert_error(conv(x, w, plain.stride([0, 1])), &["approx_conv2d", "stride is 0"]);
    assert_error(conv(x, w, plain.dilation([1, 0])), &["dilation is 0"]);
    assert_error(conv(x, w, plain.dilation(3)), &["5", "7"]);
    assert_error(conv(x, &[3, 2, 0, 3], plain), &["weight", "size of 0"]);
    assert_error(conv(x, &[3, 4, 3, 3], plain), &["2 channels", "4"]);
    assert_error(conv(&x[1..], w, plain), &["input", "rank 3"]);

    let table = &Table8::unsigned(|_, _| 0);
    assert_error(matmul8(&ones(&[2, 3], I8), &ones(&[2, 3], U8), table), &["input is i8", "u8"]);
    assert_error(matmul8(&ones(&[2, 3], U8), &ones(&[2, 4], U8), table), &["3 channels", "4"]);
    assert_error(matmul8(&ones(&[3], U8), &ones(&[2, 3], U8), table), &["rank 1"]);
}

#[test]
fn sizes_beyond_any_memory_are_refused_at_once() {
    let table = Table8::unsigned(|_, _| 0);
    let quantised = Multiplier::quantised(&table, Quantiser::DYNAMIC, Quantiser::DYNAMIC).unwrap();
    let (long, tall) = (ones(&[1, 1 << 50], F32), ones(&[1 << 40, 1], F32));
    let (pixel, bytes) = (ones(&[1; 4], F32), ones(&[1, 1 << 50], U8));
    for m in [&Multiplier::truncated(8, 6).unwrap(), &quantised] {
        let results = [
            linear(&long, &long, None, m),
            linear(&tall, &tall, None, m),
            multiply(&long, &long, m),
            conv2d(&pixel, &pixel, None, &Conv2d::new().padding(1 << 25), m),
            conv2d(
                &ones(&[1, 1, 1 << 25, 1 << 25], F32),
                &pixel,
                None,
                &Conv2d::new().stride(1 << 25),
                m,
            ),
            matmul8(&bytes, &bytes, &table),
        ];
        results.into_iter().for_each(|y| assert_eq!(y.unwrap_err().kind(), ErrorKind::OutOfMemory));
        // Nothing is done for an empty result, however long its other axes are.
        assert!(linear(&ones(&[0, 1 << 50], F32), &long, None, m).unwrap().is_empty());
    }
}
