//! Calls on candle's GPU tensors, against the same calls on its CPU tensors. The driver is whichever one the loader
//! finds. The simulator is not linked in, because candle would then call that copy.

use std::sync::{LazyLock, Mutex, PoisonError};

use candle_core::{DType, Device, Result, Tensor as Candle, Var};
use dioid_candle::{call, call_list};
use dioid_semiring::{Semiring, matmul};
use dioid_struct::{Distribution, LinearChain};
use dioid_tensor::Tensor;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};

const CPU: &Device = &Device::Cpu;

/// candle sets up cuBLAS and cuRAND for each device. Nothing here uses them through candle.
macro_rules! succeed {
    ($($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> u32 {
            0
        }
    )+};
}
succeed!(cublasCreate_v2 cublasSetStream_v2 cublasDestroy_v2);
succeed!(curandCreateGenerator curandSetStream curandSetPseudoRandomGeneratorSeed curandDestroyGenerator);

static DRIVER: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: the driver asks nothing of the process that loads it.
    unsafe { Library::open(Some("libcuda.so.1"), RTLD_LAZY | RTLD_GLOBAL) }.unwrap()
});

/// Runs `body` on the thread's default stream, and on a stream of candle's own.
fn on_each_stream(body: impl Fn(&Device) -> Result<()>) {
    // The default stream has one flag for faults, so tests take turns.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    LazyLock::force(&DRIVER);
    for device in [Device::new_cuda(0), Device::new_cuda_with_stream(0)] {
        let device = device.unwrap();
        body(&device).and_then(|()| device.synchronize()).unwrap();
    }
}

/// How often the host has waited. Only the simulator counts that.
fn waits() -> Option<u64> {
    // SAFETY: that is its type.
    unsafe { DRIVER.get::<extern "C" fn() -> u64>("cudaSimWaits") }.ok().map(|count| count())
}

fn scores(shape: &[usize]) -> Result<Candle> {
    let len = shape.iter().product::<usize>() as u32;
    (Candle::arange(0, len, CPU)?.to_dtype(DType::F32)? * 1.7)?.sin()?.reshape(shape)
}

fn values(x: &Candle) -> Result<Vec<f64>> {
    x.to_device(CPU)?.to_dtype(DType::F64)?.flatten_all()?.to_vec1()
}

/// Asserts that `f` has the CPU's results on `gpu`, and the CPU's gradients of a weighted sum of those in f32.
fn agree(
    gpu: &Device,
    inputs: &[Candle],
    f: impl Fn(&[Candle]) -> Result<Vec<Candle>>,
) -> Result<()> {
    let passes = |device: &Device| {
        let place = |x: &Candle| match x.dtype() {
            DType::F32 => Var::from_tensor(x)?.to_device(device),
            _ => x.to_device(device),
        };
        let inputs = inputs.iter().map(place).collect::<Result<Vec<_>>>()?;
        let mut results = f(&inputs)?;
        let mut loss = Candle::new(0f32, CPU)?;
        for y in results.iter().filter(|y| y.track_op()) {
            loss = (loss + (y.to_device(CPU)? * scores(y.dims())?)?.sum_all()?)?;
        }
        let store = loss.backward()?;
        results.extend(
            loss.sorted_nodes()
                .into_iter()
                .filter(|x| x.is_variable())
                .map(|x| store.get(x).unwrap().clone()),
        );
        Ok::<_, candle_core::Error>(results)
    };
    let (found, expected) = (passes(gpu)?, passes(CPU)?);
    assert_eq!(found.len(), expected.len());
    assert!(found[0].device().same_device(gpu));
    for (found, expected) in found.iter().zip(&expected) {
        assert_eq!((found.dims(), found.dtype()), (expected.dims(), expected.dtype()));
        for (found, expected) in values(found)?.into_iter().zip(values(expected)?) {
            assert!((found - expected).abs() < 1e-4, "{found}, not {expected}");
        }
    }
    Ok(())
}

fn log_product(a: &Candle, b: &Candle) -> Result<Vec<Candle>> {
    call([a, b], |[a, b]| Ok(vec![matmul(&a, &b, &Semiring::LOG)?]))
}

fn crf(x: &[Tensor]) -> dioid_tensor::Result<LinearChain> {
    LinearChain::new(&x[0], &x[1])
}

fn crf_inputs(last_tag: u32) -> Result<[Candle; 3]> {
    let tags = Candle::new(&[[0, 3, 1], [2, 2, last_tag]], CPU)?;
    Ok([scores(&[2, 3, 4])?, scores(&[4, 4])?, tags])
}

#[test]
fn products_of_views_and_of_empty_axes() {
    on_each_stream(|gpu| {
        let inputs = [scores(&[5, 7])?, scores(&[6, 7])?];
        agree(gpu, &inputs, |x| log_product(&x[0], &x[1].t()?))?;
        agree(gpu, &inputs, |x| log_product(&x[0].narrow(1, 1, 6)?, &x[1]))?;
        agree(gpu, &inputs, |x| log_product(&x[0], &x[0].t()?))?;
        agree(gpu, &[scores(&[0, 3])?, scores(&[3, 2])?], |x| log_product(&x[0], &x[1]))
    });
}

#[test]
fn a_crf_with_several_results() {
    on_each_stream(|gpu| {
        agree(gpu, &crf_inputs(0)?, |x| {
            call_list(x, |x| {
                let crf = crf(&x)?;
                Ok(vec![crf.log_prob(&x[2])?, crf.best()?.indices, crf.marginals()?, x[0].gt(0.0)?])
            })
        })
    });
}

#[test]
fn every_dtype_passes_both_ways() {
    use DType::*;
    on_each_stream(|gpu| {
        for dtype in [U8, I16, I32, I64, F16, BF16, F64] {
            let x = Candle::arange(0u8, 6, CPU)?.reshape((2, 3))?.to_dtype(dtype)?;
            agree(gpu, &[x], |x| call([&x[0].narrow(0, 1, 1)?], |[x]| Ok(vec![x.flip(1)?])))?;
        }
        Ok(())
    });
}

#[test]
fn a_closure_may_work_on_the_cpu() {
    on_each_stream(|gpu| {
        agree(gpu, &[scores(&[4])?], |x| {
            call([&x[0]], |[x]| Ok(vec![x.to_device(&dioid_tensor::Device::CPU)?.exp()?]))
        })
    });
}

#[test]
fn a_training_step_never_waits() {
    on_each_stream(|gpu| {
        let [emissions, transitions, tags] = crf_inputs(0)?.map(|x| x.to_device(gpu).unwrap());
        let scores = [emissions, transitions].map(|x| Var::from_tensor(&x).unwrap());
        let inputs = [&*scores[0], &*scores[1], &tags];
        let step = || call_list(inputs, |x| crf(&x)?.log_prob(&x[2])?.sum_all())?.backward();
        step()?;
        let before = waits();
        let store = step()?;
        assert_eq!(waits(), before);
        // The gold and the expected counts of each row's transitions are equal in total.
        assert!(values(store.get(&scores[1]).unwrap())?.iter().sum::<f64>().abs() < 1e-5);
        Ok(())
    });
}

#[test]
fn faults_and_mixed_devices_are_errors() {
    on_each_stream(|gpu| {
        let inputs = crf_inputs(9)?.map(|x| x.to_device(gpu).unwrap());
        let log_prob = values(&call_list(&inputs, |x| crf(&x)?.log_prob(&x[2]))?)?;
        assert!(log_prob[0].is_finite() && log_prob[1].is_nan(), "{log_prob:?}");
        let message = log_product(&inputs[1], &inputs[1]).unwrap_err().to_string();
        assert!(message.contains("log_prob") && message.contains('9'), "{message}");

        let message = log_product(&inputs[1], &scores(&[4, 4])?).unwrap_err().to_string();
        assert!(message.contains("input 1 is on Cpu"), "{message}");
        Ok(())
    });
}
