//! Plain numbers beside f16 and bf16. The reference computes in f32 and rounds once.

use dioid_tensor::DType::{BF16, F16, F32};
use dioid_tensor::{Result, Tensor, vjp};
use testkit::{Rng, assert_error, bits, each_level, tensor, values, views};

use crate::reference::{INF, NAN};

/// None of these is a value of either dtype, and three are beyond f16's range.
const NUMBERS: [f64; 6] = [0.1, 2049.0, -1.0003, 3e-9, 1e5, -7e8];

const FUNCTIONS: [fn(&Tensor, f64) -> Result<Tensor>; 16] = [
    |x, n| x + n,
    |x, n| x - n,
    |x, n| x * n,
    |x, n| x / n,
    |x, n| n + x,
    |x, n| n - x,
    |x, n| n * x,
    |x, n| x.maximum(n),
    |x, n| x.minimum(n),
    |x, n| x.eq(n),
    |x, n| x.ne(n),
    |x, n| x.lt(n),
    |x, n| x.le(n),
    |x, n| x.gt(n),
    |x, n| x.ge(n),
    // Last, because its gradient rounds more than once.
    |x, n| n / x,
];

fn same(got: &Tensor, want: &Tensor) -> bool {
    let canonical = |x: &Tensor| format!("{} {:?}", x.dtype(), values(x));
    got.shape() == want.shape() && canonical(got) == canonical(want)
}

#[test]
fn results_and_gradients_are_those_of_f32_rounded_once() {
    let check = |x: &Tensor, number: f64, index: usize| -> Result<()> {
        let (function, dtype) = (FUNCTIONS[index], x.dtype());
        let (narrow, wide) = (x.tracked(), x.to_dtype(F32)?.tracked());
        let (got, want) = (function(&narrow, number)?, function(&wide, number)?);
        let rounded = if want.dtype() == F32 { want.to_dtype(dtype)? } else { want.clone() };
        assert!(same(&got, &rounded), "function {index} of {dtype} and {number}");
        if got.is_tracked() && index + 1 < FUNCTIONS.len() {
            let g = Rng::new(2).normal(x.shape(), 300.0, dtype);
            let due = vjp(&want, &g.to_dtype(F32)?, &wide)?.to_dtype(dtype)?;
            assert!(
                same(&vjp(&got, &g, &narrow)?, &due),
                "gradient {index} of {dtype} and {number}"
            );
        }
        Ok(())
    };
    each_level(|| {
        let mut rng = Rng::new(1);
        for (dtype, shape) in [(F16, &[3, 173][..]), (BF16, &[19, 3]), (F16, &[0, 2]), (BF16, &[])]
        {
            // The rounded numbers are among the values, and would tie with them.
            let x = rng.normal(shape, 100.0, dtype);
            let x = rng.sprinkle(&x, &[&NUMBERS[..], &[0.0, INF, -INF, NAN]].concat(), 0.5);
            for (view, number) in views(&x).iter().cycle().zip(NUMBERS) {
                (0..FUNCTIONS.len()).try_for_each(|index| check(view, number, index)).unwrap();
            }
        }
    });
}

#[test]
fn whole_numbers_bounds_and_exponents_keep_their_precision() -> Result<()> {
    let x = tensor(&[256.0, 0.0], &[2], BF16);
    assert_eq!((values(&(&x - 257)?), values(&x.eq(257)?)), (vec![-1.0, -256.0], vec![0.0; 2]));

    // 0 is below the lower bound, though that is 0 as an f16.
    let x = tensor(&[0.0, 1.0], &[2], F16).tracked();
    let ones = Tensor::ones([2], F16)?;
    assert_eq!(values(&vjp(&x.clamp(1e-9, 1e9)?, &ones, &x)?), [0.0, 1.0]);

    // The exponent is beyond f16's range, but the gradient, 0 at 0, is not.
    assert_eq!(values(&vjp(&x.powf(7e4)?, &ones, &x)?)[0], 0.0);
    let x = tensor(&[30_000.0], &[1], F16);
    assert_eq!(bits(&x.powf(1.0004)?), bits(&x.to_dtype(F32)?.powf(1.0004)?.to_dtype(F16)?));
    Ok(())
}

#[test]
fn the_gradient_of_a_quotient_stays_in_range() -> Result<()> {
    let x = testkit::tensor(&[1e-5, 2e-4], &[2], dioid_tensor::DType::F16).tracked();
    let want: Vec<_> = testkit::values(&x).iter().map(|x| -1e-7 / (x * x)).collect();
    testkit::assert_close(&dioid_tensor::grad(&(1e-7 / &x)?.sum_all()?, &x)?, &want, 1e-3);
    Ok(())
}

#[test]
fn a_tensor_of_f32_is_no_number() {
    let (x, scalar) = (tensor(&[1.0], &[1], F16), Tensor::scalar(1f32));
    assert_error(&x * &scalar, &["mul: lhs is f16 but rhs is f32"]);
    assert_error(scalar.lt(&x), &["lt: lhs is f32 but rhs is f16"]);
}
