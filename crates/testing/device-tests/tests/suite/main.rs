//! One test body for all devices. Each runs on the CPU and twice on the simulator, or, with
//! `DIOID_TEST_DEVICE=cuda:0`, twice on that hardware. The reference is the CPU path on contiguous inputs,
//! which each crate's own tests compare with naive code.
#![cfg(target_os = "linux")]

mod approx;
mod banded;
mod basic;
mod conv;
mod indices;
mod large;
mod lattices;
mod libraries;
mod loops;
mod optimisers;
mod resources;
mod resources_of_kernels;
mod resources_of_models;
mod resources_of_streams;
mod rnn;
mod semiring;
mod sharding;
mod sharing;
mod structured;
mod structured_faults;
mod table;

use std::sync::{Mutex, PoisonError};

use cuda_sim::Rig;
use dioid::{DType, Device, Result, Tensor, Tree, vjp};
use testkit::{Rng, values};

/// A cap in bytes, and whether the workspace is kept. A fresh one shows reads of what was never written,
/// and a small one is cut into parts.
const WORKSPACES: [(usize, bool); 2] = [(256 << 20, true), (40_000, false)];

fn each_device(body: impl Fn(&Device)) {
    run_on_each(&body);
}

fn run_on_each(body: &dyn Fn(&Device)) {
    if let Ok(name) = std::env::var("DIOID_TEST_DEVICE") {
        // The workspace is the whole device's, so tests take turns.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let device: Device = name.parse().unwrap();
        if device == Device::CPU {
            return body(&device);
        }
        for (cap, reused) in WORKSPACES {
            set_workspace(&device, cap, reused);
            body(&device);
        }
        return;
    }
    if !cuda_sim::is_simulated() {
        body(&Device::CPU);
    }
    for (pools, (cap, reused)) in [true, false].into_iter().zip(WORKSPACES) {
        Rig { pools, ..Rig::FULL }.test(|| {
            let device = Device::cuda(0).unwrap();
            set_workspace(&device, cap, reused);
            body(&device);
            device.release_memory().unwrap();
            assert_eq!(cuda_sim::counts().live_bytes, 0, "a leak");
        });
    }
}

fn set_workspace(device: &Device, cap: usize, reused: bool) {
    dioid_tensor::cuda::gpu(device).unwrap().set_workspace(cap, reused);
}

/// `x` on a device: contiguous, with its last two axes exchanged in memory, or flipped and with gaps.
fn laid_out(x: &Tensor, device: &Device, layout: usize) -> Result<Tensor> {
    match layout % 3 {
        1 if x.rank() > 1 => {
            x.transpose(-1, -2)?.contiguous()?.to_device(device)?.transpose(-1, -2)
        }
        2 if x.rank() > 0 => {
            let gaps = Tensor::scalar(f64::NAN).to_dtype(x.dtype())?.broadcast_to(x.shape())?;
            Tensor::stack(&[gaps, x.flip(0)?], -1)?.to_device(device)?.index(-1, 1)?.flip(0)
        }
        _ => x.to_device(device),
    }
}

/// The function under test. The helpers take it as `dyn`, so that they are compiled once.
type Function<'a> = &'a dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>;

/// The outputs of `f`, then the gradients of its float inputs for fixed cotangents.
fn passes(inputs: Vec<Tensor>, with_gradients: bool, f: Function<'_>) -> Result<Vec<Tensor>> {
    let inputs = if with_gradients { inputs.tracked() } else { inputs };
    let outputs = f(&inputs)?;
    if !outputs.iter().any(Tensor::is_tracked) {
        return Ok(outputs);
    }
    let cotangents = outputs
        .map_leaves(|y| Rng::new(9).normal(y.shape(), 1.0, y.dtype()).to_device(y.device()))?;
    Ok([vjp(&outputs, &cotangents, &inputs)?, outputs].concat())
}

/// Asserts that `f` gives on `device`, in any layout, what it gives on the CPU. Gradients are compared
/// unless an input holds NaN.
#[track_caller]
fn agree(
    device: &Device,
    what: &str,
    inputs: &[Tensor],
    f: impl Fn(&[Tensor]) -> Result<Vec<Tensor>>,
) {
    compare(device, what, inputs, &f);
}

#[track_caller]
fn compare(device: &Device, what: &str, inputs: &[Tensor], f: Function<'_>) {
    let clean = !inputs.iter().flat_map(values).any(f64::is_nan);
    let expected = passes(inputs.to_vec(), clean, f).unwrap();
    let seed = what.bytes().map(usize::from).sum::<usize>()
        + inputs.iter().map(Tensor::len).sum::<usize>();
    let moved =
        inputs.iter().enumerate().map(|(index, x)| laid_out(x, device, seed + index).unwrap());
    let found = passes(moved.collect(), clean, f).unwrap_or_else(|error| panic!("{what}: {error}"));
    assert_eq!(found.len(), expected.len(), "{what}");
    for (index, (found, expected)) in found.iter().zip(&expected).enumerate() {
        assert_eq!(
            (found.shape(), found.dtype(), found.device()),
            (expected.shape(), expected.dtype(), device),
            "{what}"
        );
        let tolerance = match expected.dtype() {
            DType::F64 => 1e-11,
            DType::F32 => 1e-4,
            DType::F16 => 4e-3,
            DType::BF16 => 3e-2,
            _ => {
                assert_eq!(testkit::bits(found), testkit::bits(expected), "{what}, result {index}");
                continue;
            }
        };
        for (at, (found, expected)) in values(found).into_iter().zip(values(expected)).enumerate() {
            let close = expected.is_finite()
                && (found - expected).abs() <= tolerance * expected.abs().max(1.0);
            let same = found == expected || (found.is_nan() && expected.is_nan());
            assert!(
                close || same,
                "{what} of {inputs:?}\nresult {index}, element {at}: {found}, not {expected}"
            );
        }
    }
}

/// The error of `f` on `device`, which comes from the call or from the next wait.
fn refusal<T>(
    device: &Device,
    inputs: &[Tensor],
    f: impl Fn(&[Tensor]) -> Result<T>,
) -> Result<()> {
    let outcome = f(&inputs.to_vec().to_device(device).unwrap()).map(drop);
    device.synchronize().and(outcome)
}

/// Asserts that `f` fails on `device` just as it does on the CPU.
#[track_caller]
fn refuse<T>(device: &Device, inputs: &[Tensor], f: impl Fn(&[Tensor]) -> Result<T>) {
    let expected = f(inputs).err().expect("it fails on the cpu");
    assert_eq!(refusal(device, inputs, f).err(), Some(expected));
}

/// The same where a device knows less of the fault: both errors have one kind and operation, and these words.
#[track_caller]
fn refuse_saying<T>(
    device: &Device,
    words: &[&str],
    inputs: &[Tensor],
    f: impl Fn(&[Tensor]) -> Result<T>,
) {
    let [found, expected] = [device, &Device::CPU].map(|device| {
        let error = testkit::assert_error(refusal(device, inputs, &f), words);
        (error.kind(), error.to_string().split(':').next().map(str::to_owned))
    });
    assert_eq!(found, expected);
}

const SPECIALS: [f64; 4] = [f64::NEG_INFINITY, f64::INFINITY, 0.0, f64::NAN];
