//! Reading and judging results.

use dioid_tensor::{DType, Element, Error, Result, Tensor, bf16, f16};

/// The elements as f64, in row-major order.
#[track_caller]
pub fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.to_dtype(DType::F64).unwrap().to_vec().unwrap()
}

/// The bit pattern of each element, in row-major order. Integers are sign-extended.
#[track_caller]
pub fn bits(tensor: &Tensor) -> Vec<u64> {
    #[track_caller]
    fn each<T: Element>(tensor: &Tensor, f: impl Fn(T) -> u64) -> Vec<u64> {
        tensor.to_vec().unwrap().into_iter().map(f).collect()
    }
    match tensor.dtype() {
        DType::F64 => each(tensor, f64::to_bits),
        DType::F32 => each(tensor, |x: f32| x.to_bits().into()),
        DType::F16 => each(tensor, |x: f16| x.to_bits().into()),
        DType::BF16 => each(tensor, |x: bf16| x.to_bits().into()),
        _ => each(&tensor.to_dtype(DType::I64).unwrap(), |x: i64| x as u64),
    }
}

/// Asserts that `|got - want| <= tol * max(1, |want|)`, and that infinities and NaN match.
#[track_caller]
pub fn assert_close(got: &Tensor, want: &[f64], tol: f64) {
    let (dtype, shape) = (got.dtype(), got.shape());
    assert_eq!(got.len(), want.len(), "{dtype}{shape:?} has the wrong number of elements");
    for (index, (got, &want)) in values(got).into_iter().zip(want).enumerate() {
        let close = if want.is_finite() {
            (got - want).abs() <= tol * want.abs().max(1.0)
        } else {
            got == want || (got.is_nan() && want.is_nan())
        };
        assert!(close, "element {index} of {dtype}{shape:?} is {got:?}, not {want:?} ± {tol:e}");
    }
}

/// Asserts that `result` is an error whose message holds each of `words`, and returns it.
#[track_caller]
pub fn assert_error<T>(result: Result<T>, words: &[&str]) -> Error {
    check_message(result.err(), words)
}

#[track_caller]
fn check_message(error: Option<Error>, words: &[&str]) -> Error {
    let Some(error) = error else { panic!("expected an error with {words:?}, but got a value") };
    let message = error.to_string();
    for word in words {
        assert!(message.contains(word), "{word:?} is not in the message {message:?}");
    }
    error
}
