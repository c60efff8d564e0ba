//! The checks of the calls themselves: streams, contexts, modules and products.

use cuda_sim::{Rig, counts, fail_allocations_after, take_fault};
use cudarc::cublas::{result as blas, sys};
use cudarc::driver::result::{self, event};
use cudarc::driver::sys::{CUevent_flags, CUevent_wait_flags, CUstream};

use crate::faults::PTX;
use crate::{Fixture, load, message, stream};

fn wait(waiter: CUstream, other: CUstream) {
    let event = event::create(CUevent_flags::CU_EVENT_DISABLE_TIMING).unwrap();
    // SAFETY: the simulator checks the handles.
    unsafe {
        event::record(event, other).unwrap();
        result::stream::wait_event(waiter, event, CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT)
            .unwrap();
    }
}

#[test]
fn streams_must_wait_for_each_other() {
    Rig::FULL.test(|| {
        let main = Fixture::new(PTX);
        let side = Fixture { stream: stream(), ..main };
        let faulted = |expected: &str| {
            assert!(take_fault().is_some_and(|fault| fault.contains(expected)), "{expected}")
        };
        // SAFETY: the simulator checks the address.
        let free = |address| unsafe { result::free_async(address, main.stream) }.unwrap();

        side.run("write_at", 1, 1, &[main.allocate(4), 0]);
        faulted("stream 2 does not wait for stream 1, which wrote or allocated");

        let buffers = [(); 3].map(|()| main.upload(&[1]));
        wait(side.stream, main.stream);
        buffers.iter().for_each(|&address| assert_eq!(side.download::<i32>(address, 1), [1]));
        assert_eq!(main.download::<i32>(buffers[0], 1), [1]);
        main.run("write_at", 1, 1, &[buffers[0], 0]);
        faulted("stream 1 does not wait for stream 2, which read");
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
        let unbound = std::thread::spawn(|| load(PTX).map(drop).map_err(message)).join().unwrap();
        assert_eq!(unbound.unwrap_err(), "this thread has no current context");
        for (known, unknown) in
            [("trap;", "wmma.load;"), ("div.s32", "div.odd.s32"), ("st.global", "st.weak.global")]
        {
            let message = load(&PTX.replace(known, unknown)).map_err(message).unwrap_err();
            assert!(message.contains(unknown.trim_end_matches(';')), "{message}");
        }

        let address = fixture.allocate(100);
        fail_allocations_after(1);
        // SAFETY: the simulator checks the handles.
        unsafe {
            assert!(result::malloc_sync(0).is_err());
            assert!(result::malloc_sync(20).is_ok() && result::malloc_sync(20).is_err());
            result::ctx::set_current(result::primary_ctx::retain(1).unwrap()).unwrap();
        }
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
        let (fixture, handle) = (Fixture::new(PTX), blas::create_handle().unwrap());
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
            // SAFETY: the scalars are f32, and the simulator checks the rest.
            #[rustfmt::skip]
            let status = unsafe {
                blas::set_stream(handle, fixture.stream.cast()).unwrap();
                blas::gemm_strided_batched_ex(
                    handle, plain, transposed, 2, 2, k, alpha, a as _, kind, lda, 0, a as _, kind, 2, 0,
                    beta, c as _, kind, 2, stride, items, compute, algorithm,
                )
            };
            status
                .map_err(|error| format!("{error:?}"))
                .and_then(|()| take_fault().map_or(Ok(c), Err))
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
            assert!(outcome.as_ref().is_err_and(|message| message.contains(expected)), "{outcome:?}");
        }
    });
}
