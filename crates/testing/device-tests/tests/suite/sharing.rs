//! A device that another library uses too. That library is played by plain calls of the driver.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use dioid::DType::{F32, I64};
use dioid::graph::trace;
use dioid::structured::{Ctc, Distribution, LinearChain, Reduction, Transducer};
use dioid::{Destination, Device, Result, Tensor, Tree, grad_detached};
use libloading::Library;
use testkit::{Rng, assert_error, bits};

use crate::each_device;
use crate::resources::{inputs, training_step};

/// Calls a function of the driver whose arguments all fit in a word.
pub fn driver(name: &str, arguments: &[usize]) {
    type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> u32;
    // SAFETY: dioid has loaded it already.
    static DRIVER: LazyLock<Library> =
        LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.unwrap());
    let [a, b, c, d] = std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    // SAFETY: words are passed in registers, of which a function ignores those that it does not take. The tests
    // give valid handles and pointers.
    assert_eq!(unsafe { DRIVER.get::<Function>(name).unwrap()(a, b, c, d) }, 0, "{name}");
}

/// What such a function writes through its first argument.
fn made(name: &str, arguments: &[usize]) -> usize {
    let mut word = 0usize;
    driver(name, &[&[(&raw mut word).expose_provenance()], arguments].concat());
    word
}

/// The other library, on the first GPU.
pub struct Host {
    stream: usize,
    /// dioid's device on its stream.
    pub device: Device,
}

/// Memory that it has allocated.
struct Buffer(usize);

impl Drop for Buffer {
    fn drop(&mut self) {
        driver("cuMemFree_v2", &[self.0]);
    }
}

impl Host {
    pub fn new(own: &Device, has_default_stream: bool) -> Self {
        const NON_BLOCKING: usize = 1;
        driver("cuCtxSetCurrent", &[made("cuDevicePrimaryCtxRetain", &[0])]);
        let stream = if has_default_stream { 0 } else { made("cuStreamCreate", &[NON_BLOCKING]) };
        // SAFETY: the stream is of the primary context, and is never destroyed.
        Self { stream, device: unsafe { own.on_stream(stream as _) }.unwrap() }
    }

    fn buffer(&self, values: &[f32]) -> Buffer {
        let buffer = Buffer(made("cuMemAlloc_v2", &[size_of_val(values)]));
        self.write(&buffer, values);
        buffer
    }

    fn write(&self, buffer: &Buffer, values: &[f32]) {
        let from = values.as_ptr().expose_provenance();
        driver("cuMemcpyHtoDAsync_v2", &[buffer.0, from, size_of_val(values), self.stream]);
    }

    fn read(&self, buffer: &Buffer, len: usize) -> Vec<f32> {
        let mut values = vec![0.0; len];
        let to = values.as_mut_ptr().expose_provenance();
        driver("cuMemcpyDtoHAsync_v2", &[to, buffer.0, 4 * len, self.stream]);
        driver("cuStreamSynchronize", &[self.stream]);
        values
    }

    fn view(&self, buffer: &Buffer, first: usize, shape: &[usize], strides: &[isize]) -> Tensor {
        let first = (buffer.0 + 4 * first) as u64;
        // SAFETY: the tests' views lie in their buffers, which are freed only after a wait.
        unsafe { Tensor::from_device_parts(&self.device, first, F32, shape, strides, ()) }.unwrap()
    }

    fn room(&self, buffer: &Buffer, len: usize) -> Destination<'static> {
        // SAFETY: as above.
        unsafe { Destination::on_device(&self.device, buffer.0 as u64, F32, len) }.unwrap()
    }

    /// Captures `work` in the strictest mode, and gives what launches the graph.
    pub fn capture(&self, work: impl FnOnce()) -> Box<dyn Fn()> {
        let (stream, mut graph) = (self.stream, 0usize);
        driver("cuStreamBeginCapture_v2", &[stream, 0]);
        work();
        driver("cuStreamEndCapture", &[stream, (&raw mut graph).expose_provenance()]);
        let executable = made("cuGraphInstantiateWithFlags", &[graph, 0]);
        Box::new(move || driver("cuGraphLaunch", &[executable, stream]))
    }
}

/// Runs `body` beside another library, on hardware or on the simulator.
pub fn beside_a_host(body: impl Fn(&Host)) {
    match std::env::var("DIOID_TEST_DEVICE").map(|name| name.parse::<Device>().unwrap()) {
        Ok(device) if device.is_cpu() => {}
        Ok(device) => body(&Host::new(&device, false)),
        Err(_) => cuda_sim::Rig::FULL.test(|| body(&Host::new(&Device::cuda(0).unwrap(), false))),
    }
}

#[test]
fn borrowed_memory_is_read_and_written_on_the_callers_stream() {
    each_device(|own| {
        for has_default_stream in [false, true].into_iter().filter(|_| !own.is_cpu()) {
            let host = Host::new(own, has_default_stream);
            let (given, results) =
                (host.buffer(&[9.0, 1.0, 2.0, 3.0, 4.0]), [(); 3].map(|()| host.buffer(&[0.0; 4])));
            let x = host.view(&given, 3, &[2, 2], &[-2, 1]);
            let function = trace(&x, |x| {
                Ok([
                    x.matmul(&x)?,
                    x.transpose(0, 1)?,
                    Tensor::ones([2, 2], F32)?.to_device(x.device())?,
                ])
            })
            .unwrap();
            function
                .run_into(&x, results.iter().map(|buffer| host.room(buffer, 4)).collect())
                .unwrap();
            let expected = [[13.0, 20.0, 5.0, 8.0], [3.0, 1.0, 4.0, 2.0], [1.0; 4]];
            assert_eq!(results.each_ref().map(|buffer| host.read(buffer, 4)), expected);

            Tensor::full([4], 7.0f32).unwrap().write_to(host.room(&results[0], 4)).unwrap();
            assert_eq!(host.read(&results[0], 4), [7.0; 4]);
            assert_error(&x + x.to_device(own), &["add", "cuda:0 (stream 0x", "and on cuda:0;"]);
            host.device.synchronize().unwrap();
        }
    });
}

#[test]
fn an_owner_lives_as_long_as_its_tensors_and_bad_addresses_are_refused() {
    beside_a_host(|host| {
        let buffer = Arc::new(host.buffer(&[1.0, 2.0]));
        let view = |device: &Device, first: u64, len| {
            // SAFETY: the one view that is made lies in the buffer, which it keeps alive.
            unsafe { Tensor::from_device_parts(device, first, F32, &[len], &[1], buffer.clone()) }
        };
        let last = view(&host.device, buffer.0 as u64, 2).unwrap().index(0, 1).unwrap();
        assert_eq!((last.item::<f32>().unwrap(), Arc::strong_count(&buffer)), (2.0, 2));
        assert_eq!(last.device_address().unwrap(), buffer.0 as u64 + 4);
        drop(last);
        assert_eq!(Arc::strong_count(&buffer), 1);

        assert!(view(&host.device, 0, 0).unwrap().is_empty());
        assert_error(view(&host.device, 0, 1), &["from_device_parts", "0x0 is null"]);
        assert_error(view(&host.device, 6, 1), &["from_device_parts", "0x6", "aligned for f32"]);
        assert_error(view(&Device::CPU, 8, 1), &["from_device_parts", "cpu"]);
        assert_error(Tensor::arange(2).unwrap().write_to(host.room(&buffer, 2)), &["i64", "f32"]);
    });
}

#[test]
fn the_callers_context_stays_current() {
    each_device(|device| {
        let step = || {
            let before = made("cuCtxGetCurrent", &[]);
            training_step(&inputs(device, 2))
                .unwrap()
                .iter()
                .for_each(|gradient| _ = bits(gradient));
            assert_eq!(made("cuCtxGetCurrent", &[]), before);
        };
        if !device.is_cpu() {
            step();
        }
        if cuda_sim::is_simulated() {
            driver("cuCtxSetCurrent", &[made("cuDevicePrimaryCtxRetain", &[1])]);
            step();
        }
    });
}

#[test]
fn a_step_is_captured_without_a_warm_up_and_replayed_on_new_values() {
    beside_a_host(|host| {
        let on_cpu = |seed| {
            [[2, 6, 3, 3], [6, 2, 3, 3]].map(|shape| Rng::new(seed).normal(&shape, 1.0, F32))
        };
        let values = |x: &Tensor| x.to_vec::<f32>().unwrap();
        let [given, found] =
            [(); 2].map(|()| on_cpu(0).each_ref().map(|x| host.buffer(&values(x))));
        let step = |inputs: &[Tensor; 2]| -> Result<_> {
            // This is uploaded during the capture.
            let scales = Tensor::from_vec(vec![0.5f32, 1.0, 2.0], [3])?.to_device(&host.device)?;
            training_step(&[(&inputs[0] * scales)?, inputs[1].clone()].tracked())
        };
        let inputs = [0, 1].map(|at| {
            let like = &on_cpu(0)[at];
            host.view(&given[at], 0, like.shape(), like.strides())
        });
        let replay = host.capture(|| {
            assert!(dioid_tensor::cuda::gpu(&host.device).unwrap().is_capturing());
            for (gradient, buffer) in step(&inputs).unwrap().iter().zip(&found) {
                gradient.write_to(host.room(buffer, gradient.len())).unwrap();
            }
            assert_error(inputs[0].to_vec::<f32>(), &["copy to the host", "captured as a graph"]);
            assert_error(host.device.synchronize(), &["synchronize", "captured as a graph"]);
        });
        for seed in [1, 2] {
            given.iter().zip(&on_cpu(seed)).for_each(|(buffer, x)| host.write(buffer, &values(x)));
            replay();
            for (expected, buffer) in step(&inputs).unwrap().iter().zip(&found) {
                assert_eq!(host.read(buffer, expected.len()), values(expected));
            }
        }
    });
}

/// Both passes through a model's loss, for two rows.
pub struct Step {
    scores: Vec<Vec<usize>>,
    integers: Vec<(Vec<usize>, Range<i64>)>,
    /// It takes the scores, and then the integers.
    loss: fn(&[Tensor]) -> Result<Tensor>,
}

impl Step {
    pub fn crf(tags: usize) -> Self {
        Self {
            scores: vec![vec![2, 32, tags], vec![tags, tags], vec![tags], vec![tags]],
            integers: vec![(vec![2], 32..33), (vec![2, 32], 0..tags as i64)],
            loss: |x| {
                LinearChain::new(&x[0], &x[1])?
                    .start(&x[2])?
                    .end(&x[3])?
                    .lengths(&x[4])?
                    .log_prob(&x[5])
            },
        }
    }

    pub fn ctc() -> Self {
        Self {
            scores: vec![vec![40, 2, 20]],
            integers: vec![(vec![2, 12], 1..20), (vec![2], 40..41), (vec![2], 12..13)],
            loss: |x| Ctc::new(&x[0], &x[1], &x[2], &x[3])?.loss(Reduction::Mean),
        }
    }

    pub fn transducer() -> Self {
        let loss = |x: &[Tensor]| {
            Transducer::from_logits(&x[0], &x[1])?
                .input_lengths(&x[2])?
                .target_lengths(&x[3])?
                .loss(Reduction::Mean)
        };
        Self { scores: vec![vec![2, 40, 13, 20]], loss, ..Self::ctc() }
    }

    pub fn inputs(&self, seed: u64, device: &Device) -> Vec<Tensor> {
        let mut rng = Rng::new(seed);
        let mut all = Vec::from_iter(self.scores.iter().map(|shape| rng.normal(shape, 1.0, F32)));
        all.extend(
            self.integers.iter().map(|(shape, range)| rng.integers(shape, range.clone(), I64)),
        );
        all.to_device(device).unwrap()
    }

    pub fn gradients(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let inputs = inputs.to_vec().tracked();
        grad_detached(&(self.loss)(&inputs)?.sum_all()?, &inputs[..self.scores.len()].to_vec())
    }
}

#[test]
fn the_step_of_a_crf_of_ctc_and_of_a_transducer_is_captured() {
    beside_a_host(|host| {
        for step in [Step::crf(5), Step::ctc(), Step::transducer()] {
            let (inputs, mut found) = (step.inputs(1, &host.device), Vec::new());
            let replay = host.capture(|| found = step.gradients(&inputs).unwrap());
            let others = step.inputs(2, &host.device);
            for (x, other) in inputs.iter().zip(&others) {
                // SAFETY: the memory is all of `x`, which only the later replay reads.
                let room = unsafe {
                    Destination::on_device(
                        &host.device,
                        x.device_address().unwrap(),
                        x.dtype(),
                        x.len(),
                    )
                };
                other.write_to(room.unwrap()).unwrap();
            }
            replay();
            assert!(found.iter().map(bits).eq(step.gradients(&others).unwrap().iter().map(bits)));
        }
    });
}

#[test]
fn the_first_fault_is_reported_once_by_the_next_wait_or_poll() {
    beside_a_host(|host| {
        let device = &host.device;
        let table = Tensor::ones([3], F32).unwrap().to_device(device).unwrap();
        let indices = |len: usize, faults: &[(usize, i64)]| {
            let mut all = vec![1i64; 2 * len];
            faults.iter().for_each(|&(at, index)| all[at] = index);
            Tensor::from_vec(all, [2, len]).unwrap()
        };
        // The longer ones take two launches, and the longest has several flags for a thread.
        for len in [2, 300, 2049, 40_000] {
            let faulty = indices(len, &[(2 * len - 2, -7), (2 * len - 1, 3)]);
            let expected = Tensor::ones([3], F32).unwrap().take(0, &faulty).unwrap_err();
            let taken = table.take(0, &faulty.to_device(device).unwrap()).unwrap();
            table.take(0, &indices(2, &[(0, 9)]).to_device(device).unwrap()).unwrap();
            assert_eq!(taken.to_vec::<f32>().unwrap_err().to_string(), expected.to_string());
            device.synchronize().unwrap();
            let spoilt = taken.to_vec::<f32>().unwrap().into_iter().filter(|x| x.is_nan());
            assert_eq!(spoilt.count(), 2);
        }

        let faulty =
            Tensor::full([2], 5i64).unwrap().contiguous().unwrap().to_device(device).unwrap();
        let replay = host.capture(|| _ = table.take(0, &faulty).unwrap());
        device.synchronize().unwrap();
        for _ in 0..2 {
            replay();
            driver("cuStreamSynchronize", &[host.stream]);
            assert_error(device.poll(), &["take", "5"]);
            device.poll().unwrap();
        }
    });
}
