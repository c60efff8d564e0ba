//! Borrowing, dtypes and refusals.

use candle_core::{DType, Result, Tensor as Candle, Var};
use dioid::Tensor;
use dioid_candle::call;
use testkit::{CountingAllocator, assert_error};

use crate::{CPU, assert_refused, gradient, values};

#[test]
fn neither_pass_copies_an_input() -> Result<()> {
    let (matrix, vector) =
        (Candle::ones((2048, 512), DType::F32, CPU)?, Var::ones((512, 1), DType::F32, CPU)?);
    let both = || gradient(&call([&matrix, &vector], |[a, x]| a.matmul(&x)).unwrap(), &vector);
    both();
    let (found, usage) = CountingAllocator::measure(both);
    assert_eq!(found, [2048.0; 512]);
    assert!(usage.total < 4 * matrix.elem_count() / 4, "{usage:?}");
    Ok(())
}

#[test]
fn a_variable_can_be_set_while_a_result_lives() -> Result<()> {
    let (x, mut kept) = (Var::new(&[3.0f32], CPU)?, None);
    let y = call([&x], |[x]| Ok(kept.insert(x).clone()))?;
    x.set(&Candle::new(&[4.0f32], CPU)?)?;
    assert_eq!(values(&y), [3.0]);
    assert_error(kept.unwrap().to_vec::<f32>(), &["to_vec"]);
    Ok(())
}

#[test]
fn integers_keep_their_dtype_if_both_have_it() -> Result<()> {
    use DType::*;
    for (given, expected) in [(U8, U8), (I16, I16), (I32, I32), (I64, I64), (U32, I64)] {
        let x = Candle::new(&[[1u8, 2], [3, 4]], CPU)?.to_dtype(given)?.t()?;
        let [y, is_large] = call([&x], |[x]| Ok([x.flip(1)?, x.gt(2)?]))?;
        assert_eq!((y.dtype(), values(&y)), (expected, vec![3.0, 1.0, 4.0, 2.0]));
        assert_eq!(is_large.to_vec2::<u8>()?, [[0, 1], [0, 1]]);
    }
    assert_eq!(values(&call([&Candle::new(u32::MAX, CPU)?], |[x]| Ok(x))?), [f64::from(u32::MAX)]);
    Ok(())
}

#[test]
fn refusals_name_the_cause() -> Result<()> {
    let x = Var::ones((2, 3), DType::F32, CPU)?;
    let tiny = x.to_dtype(DType::F8E4M3)?;
    assert_refused(call([&x, &tiny], |[x, _]| Ok(x)), &["dioid_candle::call", "input 1 is F8E4M3"]);
    let narrow = |[x]: [Tensor; 1]| Ok([x.clone(), x.to_dtype(dioid::DType::I8)?]);
    assert_refused(call([&x], narrow), &["result 1 is i8"]);
    assert_refused(call([&x], |[x]| x.matmul(&x)), &["matmul", "[2, 3]"]);
    Ok(())
}
