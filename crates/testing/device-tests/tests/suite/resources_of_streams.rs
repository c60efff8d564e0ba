//! What only the simulator can show of waits, pools, graphs and start-up.

use cuda_sim::{Rig, counts, pool_thresholds};
use dioid::DType::F32;
use dioid::flow::Scan;
use dioid::graph::trace;
use dioid::{Destination, Device, Result, Tensor, Tree, grad_detached};
use dioid_tensor::cuda::{self, Grid, Module, Product, arguments};
use testkit::{Rng, assert_error, bits, values};

use crate::resources::{counted, inputs, simulated, training_step};
use crate::sharing::Host;

#[test]
fn uploads_wait_only_once_64_mib_are_under_way() {
    simulated(|device| {
        let small = Tensor::arange(1000).unwrap();
        assert_eq!(
            counted(|| (0..100).try_for_each(|_| small.to_device(device).map(drop))).waits,
            0
        );
        let large = Tensor::arange((20 << 20) / 8).unwrap();
        let uploads = [(); 3].map(|()| counted(|| large.to_device(device)));
        assert_eq!(uploads.map(|used| (used.uploads, used.waits)), [(3, 0), (3, 0), (3, 2)]);
        assert!(large.to_device(device).unwrap().to_vec::<i64>() == large.to_vec());
    });
}

#[test]
fn a_guest_keeps_no_memory_and_computes_in_the_hosts() {
    simulated(|own| {
        let guest = Host::new(own, false).device;
        assert_eq!(pool_thresholds(), [u64::MAX, 0]);
        let inputs = inputs(&guest, 2);
        let used = counted(|| training_step(&inputs));
        assert_eq!((used.live_bytes, used.waits), (0, 0));

        let (x, room) = (inputs[0].detach(), inputs[0].neg().unwrap());
        // SAFETY: nothing else uses the memory of `room`.
        let destination =
            unsafe { Destination::on_device(&guest, room.device_address().unwrap(), F32, x.len()) };
        let function = trace(&x, |x| x.exp()).unwrap();
        let used = counted(|| function.run_into(&x, vec![destination?]));
        assert_eq!((used.launches, used.allocations), (1, 0));
    });
}

/// The results and gradients of a loop whose two carries swap, which has a stack and a shared weight.
fn swapping_loop(device: &Device, steps: usize, reverse: bool) -> Result<Vec<Tensor>> {
    let shapes = [&[2, 3][..], &[steps, 2, 3], &[3, 3]];
    let inputs @ [h, xs, w] =
        &shapes.map(|shape| Rng::new(3).normal(shape, 0.5, F32)).to_device(device)?.tracked();
    let step = |(a, b): (Tensor, Tensor), x: Tensor| {
        let next = (b.matmul(w)? + x)?.tanh()?;
        Ok(((next.clone(), a), next))
    };
    let ((a, b), ys) = Scan::new().reverse(reverse).run((h.clone(), h.neg()?), xs, step)?;
    let loss = ((&a * &b)?.sum_all()? + ys.square()?.sum_all()?)?;
    Ok([&grad_detached(&loss, inputs)?[..], &[a, b, ys]].concat())
}

#[test]
fn a_long_loop_runs_as_graphs_with_the_bits_of_single_launches() {
    for pools in [true, false] {
        Rig { pools, ..Rig::FULL }.test(|| {
            let device = &Device::cuda(0).unwrap();
            for (steps, reverse) in [(31, false), (32, true), (33, false), (75, true)] {
                let expected = swapping_loop(&Device::CPU, steps, reverse).unwrap();
                let before = counts();
                let found = swapping_loop(device, steps, reverse).unwrap();
                assert_eq!(counts().graph_launches > before.graph_launches, pools && steps >= 32);
                for (found, expected) in found.iter().zip(&expected) {
                    let pairs = values(found).into_iter().zip(values(expected));
                    pairs.for_each(|(found, expected)| assert!((found - expected).abs() < 1e-3));
                }
                if pools {
                    // Inside a caller's capture, each step is launched.
                    let (host, mut single) = (Host::new(device, false), Vec::new());
                    host.capture(|| single = swapping_loop(&host.device, steps, reverse).unwrap())(
                    );
                    assert!(single.iter().map(bits).eq(found.iter().map(bits)));
                }
            }
        });
    }
}

#[test]
fn a_long_loop_takes_less_than_a_launch_a_step_beyond_its_capture() {
    simulated(|device| {
        let [short, long] = [256, 512].map(|steps| counted(|| swapping_loop(device, steps, false)));
        let calls = |used: cuda_sim::Counts| used.launches + used.graph_launches;
        assert!(calls(long) - calls(short) < 256 / 3, "{short:?} and {long:?}");
        assert_eq!((long.allocations, long.waits, long.live_bytes), (short.allocations, 0, 0));
    });
}

#[test]
fn a_module_that_does_not_compile_is_refused_with_the_compilers_log() {
    simulated(|device| {
        let module =
            Module { name: "odd", ptx: ".version 8.0 .visible .entry odd() { levitate; }" };
        let launched =
            cuda::gpu(device).unwrap().launch(&module, "odd", Grid::over(1), arguments![]);
        assert_error(
            launched.map_err(Into::into),
            &["kernel odd", "compilation failed", "levitate"],
        );
    });
}

#[test]
fn a_product_is_split_until_its_operands_are_short_enough() {
    simulated(|device| {
        let whole = |shape: &[usize]| {
            (Rng::new(4).normal(shape, 3.0, F32).to_dtype(dioid::DType::I32)?).to_dtype(F32)
        };
        let [a, b] = [whole(&[3, 7, 5]).unwrap(), whole(&[3, 6, 7]).unwrap()];
        let [a, b, expected] = [&a, &b, &b.matmul(&a).unwrap()]
            .map(|x| x.to_device(device).unwrap().transpose(1, 2).unwrap());
        let mut calls = Vec::new();
        for limit in [126, 125, 41, 9, 1] {
            let y = cuda::unwritten(device, &[3, 5, 6], F32).unwrap();
            let [lhs, rhs, out] = [&a, &b, &y].map(|x| cuda::matrix(x).unwrap());
            let product = Product { sizes: [3, 5, 7, 6], lhs, rhs, out, adds: false };
            calls.push(
                counted(|| Ok(product.run_in_parts(cuda::gpu(device)?.main(), limit)?)).products,
            );
            assert_eq!(values(&y), values(&expected));
        }
        assert!(
            calls.is_sorted() && calls[..2] == [1, 2] && calls[4] == 3 * 5 * 7 * 6,
            "{calls:?}"
        );
    });
}
