//! Each mistake's kind, and a message that names the operation, the argument and the numbers.

use dioid_tensor::DType::{Bool, F32, F64, I64, U8};
use dioid_tensor::ErrorKind::{self, DType, Gradient, NoData, Shape, Structure, Value};
use dioid_tensor::{Device, Key, Result, Tensor, grad, vjp};
use testkit::{assert_error, tensor};

use crate::reference::zeros;

#[track_caller]
fn fails<T>(result: Result<T>, kind: ErrorKind, op: &str, words: &str) {
    let error = assert_error(result, &[words]);
    assert!(error.to_string().starts_with(&format!("{op}: ")), "{error} does not name {op}");
    assert_eq!(error.kind(), kind, "{error}");
}

#[test]
fn of_making_and_reading() -> Result<()> {
    let x = zeros(&[2, 3]);
    fails(
        Tensor::from_vec(vec![0u8; 5], [2, 3]),
        Shape,
        "from_vec",
        "[2, 3] has 6 elements but there are 5",
    );
    fails(Tensor::from_slice(&[0u8; 0], []), Shape, "from_slice", "there are 0 values");
    fails(x.dims::<3>(), Shape, "dims", "[2, 3] has rank 2, not 3");
    fails(x.item::<f32>(), Shape, "item", "[2, 3] has 6 elements");
    fails(x.to_vec::<f64>(), DType, "to_vec", "f32, not f64");
    fails(x.clone().into_vec::<i64>(), DType, "into_vec", "f32, not i64");
    fails(x.flip(0)?.as_slice::<f32>(), Shape, "as_slice", "[2, 3] is not contiguous");
    fails(x.to_stand_in().to_vec::<f32>(), NoData, "to_vec", "stand-in of shape [2, 3]");
    fails(x.to_stand_in().as_slice::<f32>(), NoData, "as_slice", "stand-in");
    fails(x.to_stand_in().into_vec::<f32>(), NoData, "into_vec", "stand-in");
    fails(x.to_stand_in().sum_all()?.item::<f32>(), NoData, "item", "stand-in");
    #[cfg(not(feature = "cuda"))]
    fails(
        Device::cuda(1),
        ErrorKind::Device,
        "Device::cuda",
        "cuda:1 needs dioid's `cuda` feature",
    );
    fails(
        "gpu".parse::<Device>(),
        ErrorKind::Value,
        "Device",
        "\"gpu\" is not cpu, cuda or cuda:N",
    );
    Ok(())
}

#[test]
fn of_views() {
    let x = zeros(&[2, 3]);
    fails(x.reshape([4]), Shape, "reshape", "[2, 3] has 6 elements but [4] has 4");
    fails(x.squeeze(-1), Shape, "squeeze", "axis -1 of shape [2, 3] has size 3");
    fails(x.unsqueeze(3), Shape, "unsqueeze", "axis 3 is out of range");
    fails(x.permute([0, 0]), Shape, "permute", "axes [0, 0]");
    fails(x.permute([0]), Shape, "permute", "rank 2");
    fails(x.broadcast_to([3]), Shape, "broadcast_to", "[2, 3] does not broadcast to [3]");
    fails(x.broadcast_to([2, 1]), Shape, "broadcast_to", "to [2, 1]");
    fails(x.slice(1, 1..4), Value, "slice", "range 1..4 does not lie in axis 1 of size 3");
    fails(x.slice(1, 4..), Value, "slice", "range 4..3");
    fails(x.slice_step(0, .., 0), Value, "slice", "step is 0");
    fails(x.index(0, 2), Value, "index", "index 2 is out of range for axis 0 of size 2");
}

#[test]
fn of_an_axis_out_of_range() {
    let (x, picks) = (zeros(&[2, 3]), tensor(&[0.0], &[1, 1], I64));
    for axis in [2, -3, isize::MAX, isize::MIN] {
        for (op, result) in [
            ("squeeze", x.squeeze(axis)),
            ("transpose", x.transpose(0, axis)),
            ("slice", x.slice(axis, ..)),
            ("index", x.index(axis, 0)),
            ("unbind", x.unbind(axis).map(|_| x.clone())),
            ("flip", x.flip(axis)),
            ("sum", x.sum(axis)),
            ("mean", x.mean(axis)),
            ("max", x.max(axis)),
            ("argmin", x.argmin(axis)),
            ("logsumexp", x.logsumexp(axis)),
            ("softmax", x.softmax(axis)),
            ("log_softmax", x.log_softmax(axis)),
            ("concat", Tensor::concat(&[&x], axis)),
            ("take", x.take(axis, &picks)),
            ("gather", x.gather(axis, &picks)),
            ("index_add", x.index_add(axis, &picks, &x)),
            ("scatter_add", x.scatter_add(axis, &picks, &x)),
        ] {
            fails(result, Shape, op, &format!("axis {axis} is out of range for rank 2"));
        }
    }
    fails(zeros(&[]).sum(0), Shape, "sum", "rank 0");
    fails(x.sum(usize::MAX), Shape, "sum", "out of range");
}

#[test]
fn of_elementwise_operations() -> Result<()> {
    let (x, bytes, mask) = (zeros(&[2, 3]), Tensor::ones([2], U8)?, Tensor::ones([3], Bool)?);
    fails(&x + zeros(&[2]), Shape, "add", "lhs [2, 3] and rhs [2] do not broadcast: sizes 3 and 2");
    fails(&x * x.to_dtype(F64), DType, "mul", "lhs is f32 but rhs is f64");
    fails(x.lt(&bytes), DType, "lt", "lhs is f32 but rhs is u8");
    fails(&mask - &mask, DType, "sub", "takes numbers, not bool");
    fails(&bytes + 256, Value, "add", "256 does not fit u8");
    fails(&bytes + -1, Value, "add", "-1 does not fit u8");
    fails(0.5 * &bytes, Value, "mul", "0.5 does not fit u8");
    fails(bytes.eq(f64::NAN), Value, "eq", "NaN does not fit u8");
    fails(Tensor::arange(1)? + 2f64.powi(63), Value, "add", "does not fit i64");
    fails(Tensor::arange(1)? + usize::MAX, Value, "add", "does not fit i64");
    fails(&bytes / 0, Value, "div", "rhs holds an integer 0");
    fails(bytes.exp(), DType, "exp", "takes floats, not u8");
    fails(mask.neg(), DType, "neg", "not bool");
    fails(x.and(&x), DType, "and", "takes bool, not f32");
    fails(x.not(), DType, "not", "takes bool, not f32");
    fails(x.select(&x, 0), DType, "select", "a bool mask, not f32");
    fails(mask.select(1, 0), DType, "select", "both numbers");
    fails(mask.select(&x, &bytes), DType, "select", "yes is f32 but no is u8");
    fails(mask.select(&bytes, 0), Shape, "select", "the mask [3] and the choices [2]");
    Ok(())
}

#[test]
fn of_reductions_and_products() -> Result<()> {
    let (x, integers) = (zeros(&[4, 3]), Tensor::ones([2, 2], I64)?);
    fails(x.gt(0)?.sum(0), DType, "sum", "not bool");
    fails(Tensor::scalar(true).sum_all(), DType, "sum", "not bool");
    fails(integers.mean(0), DType, "mean", "takes floats, not i64");
    fails(integers.softmax(0), DType, "softmax", "takes floats, not i64");
    fails(x.sum_to([4]), Shape, "sum_to", "[4] does not broadcast to [4, 3]");
    fails(zeros(&[2, 0]).min(1), Shape, "min", "axis 1 of shape [2, 0] has size 0");
    fails(
        x.matmul(&zeros(&[5, 2])),
        Shape,
        "matmul",
        "lhs [4, 3] has 3 columns but rhs [5, 2] has 5 rows",
    );
    fails(x.matmul(&zeros(&[3])), Shape, "matmul", "rhs [3] has rank 1");
    fails(zeros(&[2, 1, 1]).matmul(&zeros(&[3, 1, 1])), Shape, "matmul", "sizes 2 and 3");
    fails(x.matmul(&integers), DType, "matmul", "lhs is f32 but rhs is i64");
    fails(integers.matmul(&integers), DType, "matmul", "takes floats, not i64");
    Ok(())
}

#[test]
fn of_joining_and_indexing() {
    let (x, picks) = (zeros(&[2, 3]), |pick| tensor(&[0.0, pick], &[2, 1], I64));
    fails(Tensor::concat(&[] as &[Tensor], 0), Value, "concat", "at least 1");
    fails(
        Tensor::concat(&[&x, &x, &zeros(&[2, 4])], 0),
        Shape,
        "concat",
        "[2, 3] but tensor 2 has shape [2, 4]",
    );
    fails(Tensor::stack(&[&x, &zeros(&[2])], 0), Shape, "stack", "tensor 1 has shape [2]");
    fails(
        Tensor::stack(&[&x, &picks(0.0)], 0),
        DType,
        "stack",
        "tensor 0 is f32 but tensor 1 is i64",
    );
    fails(x.take(0, &x), DType, "take", "indices are f32");
    fails(x.take(1, &picks(3.0)), Value, "take", "index 3 is out of range for axis 1 of size 3");
    fails(zeros(&[0, 3]).take(1, &picks(3.0)), Value, "take", "index 3");
    fails(x.gather(1, &picks(-1.0)), Value, "gather", "index -1 is out of range");
    fails(
        zeros(&[3, 3]).gather(1, &picks(0.0)),
        Shape,
        "gather",
        "indices [2, 1] do not fit shape [3, 3]",
    );
    fails(
        x.scatter_add(1, &picks(-1e19), &zeros(&[2, 1])),
        Value,
        "scatter_add",
        "index -9223372036854775808",
    );
    fails(
        x.scatter_add(1, &picks(0.0), &x),
        Shape,
        "scatter_add",
        "[2, 3] but the indices pick [2, 1]",
    );
    fails(x.index_add(1, &picks(0.0), &picks(0.0)), DType, "index_add", "f32 but values is i64");
}

#[test]
fn of_gradients() -> Result<()> {
    let (x, plain) = (zeros(&[2]).tracked(), zeros(&[2]));
    let loss = (&x * &plain)?.sum(0)?;
    fails(grad(&x, &x), Shape, "grad", "the loss has shape [2]");
    fails(
        grad(&loss, &(x.clone(), plain.clone())),
        Gradient,
        "grad",
        "the target at \"1\" is not tracked",
    );
    fails(grad(&loss.detach(), &x), Gradient, "grad", "is not tracked");
    fails(
        vjp(&x, &zeros(&[3]), &x),
        Shape,
        "vjp",
        "cotangents has shape [3] but outputs has shape [2]",
    );
    fails(
        vjp(&(x.clone(),), &(plain.to_dtype(F64)?,), &x),
        DType,
        "vjp",
        "cotangents at \"0\" has dtype f64",
    );
    fails(vjp(&vec![x.clone()], &vec![], &x), Structure, "vjp", "a sequence of 0");
    Ok(())
}

#[test]
fn of_keys() {
    let key = Key::new(0);
    fails(key.uniform([2], I64), DType, "uniform", "floats, not i64");
    fails(key.normal([2], Bool), DType, "normal", "floats, not bool");
    fails(key.fold_in(0.5), Value, "fold_in", "0.5 does not fit i64");
    fails(key.fold_in(Tensor::zeros([], F32)), DType, "fold_in", "step is f32");
    fails(key.split(2).and_then(|keys| keys.index(2)), Value, "Key::index", "index 2");
}

#[test]
fn composed_operations_are_named_as_they_were_called() {
    let (empty, whole) = (Tensor::zeros([2, 0], F32).unwrap(), Tensor::arange(3).unwrap());
    assert_error(empty.max_all(), &["max_all", "[2, 0]"]);
    assert_error(empty.min_all(), &["min_all", "[2, 0]"]);
    assert_error(whole.mean_all(), &["mean_all", "i64"]);
    assert_error(whole.clamp(0.5, 2), &["clamp", "0.5", "i64"]);
    assert_error(whole.clamp(0, whole.exp()), &["exp", "i64"]);
    assert_error(Tensor::scalar(true).abs(), &["abs", "numbers", "bool"]);
    let key = Key::new(0);
    assert_error(key.index(0), &["Key::index", "single key"]);
    assert_error(key.split(2).unwrap().index(2), &["Key::index", "2"]);
}

#[test]
fn errors_of_files_convert() {
    use std::io::{Error as Io, ErrorKind::NotFound};

    let [missing, other] = [Io::from(NotFound), Io::other("full")].map(dioid_tensor::Error::from);
    assert_eq!((missing.kind(), other.kind()), (ErrorKind::FileNotFound, ErrorKind::File));
    assert_eq!(other.to_string(), "full");
}
