//! What only the simulator can show: launches, copies, live bytes, and missing parts.

use cuda_sim::{Counts, Rig, counts, fail_allocations_after};
use dioid::DType::F32;
use dioid::checkpoint::Schedule;
use dioid::conv::ConvTranspose2d;
use dioid::flow::{Scan, map, scan};
use dioid::semiring::{Semiring, matmul};
use dioid::{Device, ErrorKind, Key, Result, Tensor, Tree, grad_detached};
use dioid_tensor::cuda::{self, Grid, Module, Product, arguments};
use testkit::{Rng, assert_error, bits};

use crate::set_workspace;

pub fn simulated(body: impl Fn(&Device)) {
    Rig::FULL.test(|| body(&Device::cuda(0).unwrap()));
}

/// The counts of `f` alone, and its peak above what was live before.
pub fn counted<T>(f: impl FnOnce() -> Result<T>) -> Counts {
    let (before, _, after) = (counts(), f().map(drop).unwrap(), counts());
    Counts {
        launches: after.launches - before.launches,
        products: after.products - before.products,
        side_launches: after.side_launches - before.side_launches,
        uploads: after.uploads - before.uploads,
        side_uploads: after.side_uploads - before.side_uploads,
        downloads: after.downloads - before.downloads,
        downloaded_bytes: after.downloaded_bytes - before.downloaded_bytes,
        waits: after.waits - before.waits,
        graph_launches: after.graph_launches - before.graph_launches,
        modules: after.modules - before.modules,
        allocations: after.allocations - before.allocations,
        live_bytes: after.live_bytes - before.live_bytes,
        peak_bytes: after.peak_bytes - before.live_bytes,
        instructions: after.instructions - before.instructions,
        serial_instructions: after.serial_instructions - before.serial_instructions,
        accesses: after.accesses - before.accesses,
        accessed_bytes: after.accessed_bytes - before.accessed_bytes,
        ptx_bytes: after.ptx_bytes - before.ptx_bytes,
        narrow_products: after.narrow_products - before.narrow_products,
    }
}

pub fn inputs(device: &Device, batch: usize) -> [Tensor; 2] {
    [[batch, 6, 3, 3], [6, 2, 3, 3]]
        .map(|shape| Rng::new(1).normal(&shape, 1.0, F32))
        .to_device(device)
        .unwrap()
        .tracked()
}

fn enlarged([x, w]: &[Tensor; 2]) -> Result<Tensor> {
    ConvTranspose2d::new().stride(2).apply(x, w)
}

/// Both passes through an operation of each kind.
pub fn training_step(inputs: &[Tensor; 2]) -> Result<[Tensor; 2]> {
    let (y, w) = (enlarged(inputs)?.sum(1)?.slice(2, ..3)?, inputs[1].index(0, 0)?.index(0, 0)?);
    let mut y = map(&y, |rows| rows.matmul(&w)?.log_softmax(-1))?;
    for semiring in &[Semiring::LOG, Semiring::MAX_PLUS, Semiring::sampled(&Key::new(0))?] {
        y = matmul(&y, &w, semiring)?;
    }
    let steps = y.transpose(0, 1)?;
    let (last, _) =
        scan(steps.index(0, 0)?, &steps, |h, x| Ok(((h.matmul(&w)? + x)?.tanh()?, ())))?;
    grad_detached(&last.max(-1)?.mean_all()?, inputs)
}

#[test]
fn a_step_copies_nothing_leaks_nothing_and_launches_the_same_for_any_batch() {
    simulated(|device| {
        let [small, large] = [4, 16].map(|batch| inputs(device, batch));
        assert!(counted(|| training_step(&large)).modules > 0);
        let [few, many] = [&small, &large].map(|inputs| counted(|| training_step(inputs)));
        for used in [few, many] {
            assert_eq!((used.uploads, used.downloads, used.modules, used.live_bytes), (0, 0, 0, 0));
        }
        assert_eq!(few.launches, many.launches);
    });
}

#[test]
fn checking_indices_does_not_wait() {
    simulated(|device| {
        let (table, indices) =
            (&inputs(device, 9)[0], Tensor::arange(9).unwrap().to_device(device).unwrap());
        let used = counted(|| grad_detached(&table.take(0, &indices)?.sum_all()?, table));
        assert_eq!((used.downloads, used.waits), (0, 0));
    });
}

#[test]
fn convolution_launches_grow_only_once_the_workspace_is_full() {
    simulated(|device| {
        const CAP: u64 = 20_000;
        set_workspace(device, CAP as usize, true);
        let both = |batch| {
            let inputs = inputs(device, batch);
            let step = || grad_detached(&enlarged(&inputs)?.sum_all()?, &inputs);
            step().unwrap();
            counted(step)
        };
        let [one, few, many] = [1, 16, 64].map(both);
        assert_eq!((one.launches, one.products, one.side_launches), (few.launches, 3, 1));
        assert_eq!(many.side_launches, 4);
        // All that is left is the workspace, and a second call found it there.
        assert!((1..=CAP).contains(&counts().live_bytes));
        device.release_memory().unwrap();
        set_workspace(device, CAP as usize, false);
        assert!(both(1).allocations > one.allocations && counts().live_bytes == 0);
    });
}

#[test]
fn a_budget_bounds_a_scans_memory() {
    simulated(|device| {
        const CARRY: usize = 4 << 14;
        let h = Rng::new(2).normal(&[CARRY / 4], 1.0, F32).to_device(device).unwrap().tracked();
        let carries = |schedule: Schedule, steps| {
            let scan = Scan::new().length(steps).schedule(schedule);
            let last = || Result::Ok(scan.run(h.clone(), &(), |h, ()| Ok(((h * 0.9)?, ())))?.0);
            counted(|| grad_detached(&last().and_then(|last| last.sum_all())?, &h)).peak_bytes
                as usize
                / CARRY
        };
        let budget = Schedule::budget(5 * CARRY).unwrap();
        // Beside the budget are a chunk of 4 carries, and 6 working ones.
        let [direct, short, long] =
            [carries(Schedule::DIRECT, 40), carries(budget, 40), carries(budget, 70)];
        assert!(
            direct >= 40 && short.max(long) <= 5 + 4 + 6,
            "{direct}, {short} and {long} carries"
        );
    });
}

#[test]
fn any_failed_allocation_is_a_clean_error() {
    simulated(|device| {
        set_workspace(device, 1 << 20, false);
        let (inputs, live) = (inputs(device, 2), counts().live_bytes);
        let expected = training_step(&inputs).unwrap().map(|gradient| bits(&gradient));
        for successes in 0..counted(|| training_step(&inputs)).allocations {
            fail_allocations_after(successes);
            let error =
                assert_error(training_step(&inputs), &["cannot allocate", "bytes on cuda:0"]);
            assert_eq!((error.kind(), counts().live_bytes), (ErrorKind::OutOfMemory, live));
        }
        fail_allocations_after(u64::MAX);
        assert_eq!(training_step(&inputs).unwrap().map(|gradient| bits(&gradient)), expected);
        let huge = inputs[0].zeros_like().sum_all().unwrap().broadcast_to([1 << 62]).unwrap();
        assert_error(huge.exp(), &["exp", "cannot allocate"]);
    });
}

#[test]
fn threads_share_a_device() {
    simulated(|device| {
        let inputs = inputs(device, 2);
        let step = || training_step(&inputs).unwrap().map(|gradient| bits(&gradient));
        let [first, second] = std::thread::scope(|scope| {
            [scope.spawn(step), scope.spawn(step)].map(|thread| thread.join().unwrap())
        });
        assert_eq!(first, second);
    });
}

#[test]
fn missing_parts_are_errors_and_the_cpu_still_works() {
    let on_the_cpu = || assert!(training_step(&inputs(&Device::CPU, 2)).is_ok());
    Rig { driver: false, ..Rig::FULL }.test(|| {
        assert_error(Device::cuda(0), &["Device::cuda", "libcuda.so", "driver"]);
        on_the_cpu();
    });
    Rig { devices: 0, ..Rig::FULL }.test(|| {
        assert_error(Device::cuda(0), &["Device::cuda", "NO_DEVICE"]);
        on_the_cpu();
    });
    Rig { cublas: false, ..Rig::FULL }.test(|| {
        assert_error(Device::cuda(2), &["no device 2 among the driver's 2"]);
        let [x, _] = inputs(&"cuda".parse().unwrap(), 2);
        assert_eq!(
            assert_error(x.matmul(&x), &["matmul", "libcublas.so"]).kind(),
            ErrorKind::Device
        );
        assert!(matmul(&x, &x, &Semiring::MAX_PLUS).is_ok());
    });
}

#[test]
fn nothing_changes_device_by_itself() {
    simulated(|device| {
        let ([x, _], [host, _], other) =
            (inputs(device, 2), inputs(&Device::CPU, 2), "cuda:1".parse().unwrap());
        assert!(cuda::gpu(device).unwrap().name().contains("Simulated"));
        assert!(format!("{x:?}").contains("device=cuda:0"));
        assert_error(&x + &host, &["add", "cuda:0 and on cpu"]);
        assert_error(x.as_slice::<f32>(), &["as_slice", "cuda:0"]);
        assert_error(
            map(&host, |x| x.to_device(device)?.to_device(&Device::CPU)),
            &["map", "one device"],
        );
        let moved = x.to_device(&other).unwrap();
        assert_error(&x * &moved, &["cuda:0 and on cuda:1"]);
        assert_eq!(bits(&moved.neg().unwrap()), bits(&host.neg().unwrap()));
    });
}

#[test]
fn launches_and_products_are_checked_before_the_driver_sees_them() {
    simulated(|device| {
        let module = Module {
            name: "test",
            ptx: ".version 8.0 .visible .entry nothing(.param .u64 a, .param .u32 b) { ret; }",
        };
        let launch = |arguments| {
            cuda::gpu(device)?
                .launch(&module, "nothing", Grid::over(1), arguments)
                .map_err(Into::into)
        };
        assert_error(launch(arguments![0u64, 0u64]), &["nothing takes", "[8, 4]", "not [8, 8]"]);
        assert_error(launch(arguments![0u64]), &["not [8]"]);
        launch(arguments![0u64, 0u32]).unwrap();

        let x = cuda::unwritten(device, &[1, 3, 3], F32).unwrap();
        let (matrix, main) = (cuda::matrix(&x).unwrap(), cuda::gpu(device).unwrap().main());
        let product = |sizes| {
            Product { sizes, lhs: matrix, rhs: matrix, out: matrix, adds: false }
                .run(main)
                .map_err(Into::into)
        };
        assert_error(product([1, 4, 3, 3]), &["48 bytes at 0", "buffer of 36"]);
        assert_error(product([1, 3, 0, 3]), &["[1, 3, 0, 3]", "none may be 0"]);
        assert_eq!(counts().products, 0);
    });
}
