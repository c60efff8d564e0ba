//! The checks of the calls themselves: streams, contexts, modules and products.

use cuda_sim::{Rig, counts, fail_allocations_after, take_fault};
use cudarc::cublas::sys::{self, cublasStatus_t::CUBLAS_STATUS_SUCCESS};
use cudarc::driver::sys::CUstream;

use crate::client::{Fixture, call, check, created, load, stream, use_device};
use crate::faults::PTX;

fn wait(waiter: CUstream, other: CUstream) {
    const DISABLE_TIMING: u32 = 2;
    let event = created(|out| call!(driver::cuEventCreate(out, DISABLE_TIMING))).unwrap();
    check(call!(driver::cuEventRecord(event, other))).unwrap();
    check(call!(driver::cuStreamWaitEvent(waiter, event, 0))).unwrap();
}

#[test]
fn streams_must_wait_for_each_other() {
    Rig::FULL.test(|| {
        let main = Fixture::new(PTX);
        let side = Fixture { stream: stream(), ..main };
        let faulted = |expected: &str| {
            assert!(take_fault().is_some_and(|fault| fault.contains(expected)), "{expected}")
        };
        let free = |address| check(call!(driver::cuMemFreeAsync(address, main.stream))).unwrap();

        side.run("write_at", 1, 1, &[main.allocate(4), 0]);
        faulted("stream 4 does not wait for stream 3, which wrote or allocated");

        let buffers = [(); 3].map(|()| main.upload(&[1]));
        wait(side.stream, main.stream);
        buffers.iter().for_each(|&address| assert_eq!(side.download::<i32>(address, 1), [1]));
        assert_eq!(main.download::<i32>(buffers[0], 1), [1]);
        main.run("write_at", 1, 1, &[buffers[0], 0]);
        faulted("stream 3 does not wait for stream 4, which read");
        free(buffers[1]);
        faulted("freeing");

        side.synchronize().unwrap();
        free(buffers[2]);
        main.run("read_at", 1, 1, &[buffers[2], 0]);
        faulted("no live allocation");
    });
}

#[test]
fn contexts_modules_and_memory_are_checked() {
    Rig::FULL.test(|| {
        let fixture = Fixture::new(PTX);
        let unbound = std::thread::spawn(|| load(PTX).map(drop)).join().unwrap();
        assert_eq!(unbound.unwrap_err(), "this thread has no current context");
        for (known, unknown) in
            [("trap;", "wmma.load;"), ("div.s32", "div.odd.s32"), ("st.global", "st.weak.global")]
        {
            let message = load(&PTX.replace(known, unknown)).unwrap_err();
            assert!(message.contains(unknown.trim_end_matches(';')), "{message}");
        }

        let address = fixture.allocate(100);
        fail_allocations_after(1);
        let allocates = |bytes| created(|out| call!(driver::cuMemAlloc_v2(out, bytes))).is_ok();
        assert_eq!([0, 20, 20].map(allocates), [false, true, false]);
        use_device(1);
        assert_eq!((counts().allocations, counts().live_bytes), (2, 120));
        assert!(fixture.synchronize().unwrap_err().contains("not of the current context"));
        Fixture { module: load(PTX).unwrap(), stream: stream() }.run(
            "write_at",
            1,
            1,
            &[address, 0],
        );
        assert!(take_fault().unwrap().contains("on another device"));
    });
}

#[test]
fn products_are_column_major_and_checked() {
    Rig::FULL.test(|| {
        let (fixture, mut handle) = (Fixture::new(PTX), std::ptr::null_mut());
        assert_eq!(call!(cublas::cublasCreate_v2(&mut handle)), CUBLAS_STATUS_SUCCESS);
        let stream = fixture.stream.cast();
        assert_eq!(call!(cublas::cublasSetStream_v2(handle, stream)), CUBLAS_STATUS_SUCCESS);
        let a = fixture.upload(&[1f32, 2.0, 3.0, 4.0, 5.0, 6.0]);
        let (plain, transposed) =
            (sys::cublasOperation_t::CUBLAS_OP_N, sys::cublasOperation_t::CUBLAS_OP_T);
        // A times its transpose, for each item.
        let product = |k, lda, beta: f32, items, stride| {
            let (c, kind) = (fixture.allocate(32), sys::cudaDataType::CUDA_R_32F);
            let (compute, algorithm) = (
                sys::cublasComputeType_t::CUBLAS_COMPUTE_32F,
                sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            );
            let [alpha, beta] = [&1f32, &beta].map(|scalar| std::ptr::from_ref(scalar).cast());
            let status = call! { cublas::cublasGemmStridedBatchedEx(
                handle, plain, transposed, 2, 2, k, alpha, a as _, kind, lda, 0, a as _, kind, 2, 0,
                beta, c as _, kind, 2, stride, items, compute, algorithm
            ) };
            match status {
                CUBLAS_STATUS_SUCCESS => take_fault().map_or(Ok(c), Err),
                failure => Err(format!("{failure:?}")),
            }
        };
        assert_eq!(
            fixture.download::<f32>(product(3, 2, 0.0, 2, 4).unwrap(), 8),
            [35.0, 44.0, 44.0, 56.0].repeat(2)
        );
        for (outcome, expected) in [
            (product(3, 1, 0.0, 1, 4), "INVALID_VALUE"),
            (product(4, 2, 0.0, 1, 4), "out of bounds"),
            (product(3, 2, 1.0, 1, 4), "never written"),
            (product(3, 2, 0.0, 2, 3), "a race"),
        ] {
            assert!(
                outcome.as_ref().is_err_and(|message| message.contains(expected)),
                "{outcome:?}"
            );
        }
    });
}
