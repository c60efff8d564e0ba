//! The rows of the manual's porting tables, against what `golden/make.py` took from each peer.

mod jax;
mod keras;
mod onnx;
mod pytorch;
mod torch_struct;

use std::sync::LazyLock;

use dioid::{Axis, Result, Tensor, TensorFile, Tree, vjp};

use crate::golden::{cosines, differences, stored};

static FILE: LazyLock<TensorFile> = LazyLock::new(|| {
    TensorFile::load(concat!(env!("CARGO_MANIFEST_DIR"), "/golden/porting.safetensors")).unwrap()
});

/// How `row` differs from the peer on its recorded arguments: in the results, and in the gradients if
/// the peer gave any.
fn compare<const N: usize, Y: Tree>(
    name: &str,
    row: impl Fn(&[Tensor; N]) -> Result<Y>,
) -> Vec<String> {
    let [inputs, expected] = stored(&FILE, name);
    let inputs: [Tensor; N] = inputs.try_into().unwrap_or_else(|_| panic!("{name} takes {N}"));
    let mut found = row(&inputs).unwrap_or_else(|error| panic!("{name}: {error}")).leaves();
    if found.len() < expected.len() {
        let [outputs, inputs] = [&found[..], &inputs]
            .map(|all| all.iter().filter(|x| x.is_tracked()).cloned().collect::<Vec<_>>());
        found.extend(vjp(&outputs, &outputs.map_leaves(cosines).unwrap(), &inputs).unwrap());
    }
    differences(name, &found, &expected)
}

#[track_caller]
fn agrees<const N: usize, Y: Tree>(name: &str, row: impl Fn(&[Tensor; N]) -> Result<Y>) {
    let faults = compare(name, row);
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}

/// Asserts that the obvious translation is not the peer's, as the table warns.
#[track_caller]
fn differs<const N: usize, Y: Tree>(name: &str, obvious: impl Fn(&[Tensor; N]) -> Result<Y>) {
    assert!(!compare(name, obvious).is_empty(), "{name} agrees");
}

/// The manual's maximum whose gradient the tied entries share.
fn amax(x: &Tensor, axis: isize) -> Result<Tensor> {
    let ties = x.eq(x.max(Axis::keepdim(axis))?)?;
    ties.select(x, 0)?.sum(axis)? / ties.to_dtype(x.dtype())?.sum(axis)
}

/// The same for two tensors of one shape.
fn shared_maximum(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    amax(&Tensor::stack(&[a, b], 0)?, 0)
}
