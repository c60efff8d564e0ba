//! The driver's C functions, and the simulator's own. Those of graphs and pinned memory have files to themselves.
//!
//! Handles are integers and results are references, which have the ABI of the real ones' pointers.

#![allow(non_snake_case)]

use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::sync::Arc;

use crate::machine::{self, Launch};
use crate::memory::Use;
use crate::state::*;

pub type Out<'a, T> = &'a mut MaybeUninit<T>;

pub fn call(f: impl FnOnce(&mut State) -> Result<()>) -> u32 {
    let state = &mut *lock();
    let ready = ensure(state.initialised, NOT_INITIALIZED, || "cuInit was not called".into());
    let Err(Failure(code, message)) = ready.and_then(|()| f(state)) else { return 0 };
    state.message = CString::new(message).unwrap_or_default();
    code
}

pub fn give<T>(out: Out<'_, T>, f: impl FnOnce(&mut State) -> Result<T>) -> u32 {
    call(|state| f(state).map(|value| _ = out.write(value)))
}

impl State {
    fn device(&self, ordinal: i32) -> Result<usize> {
        let exists = (ordinal as usize) < self.devices;
        ensure(exists, INVALID_DEVICE, || format!("there is no device {ordinal}"))
            .map(|()| ordinal as usize)
    }

    fn pools(&self) -> Result<()> {
        ensure(self.has_pools, NOT_SUPPORTED, || "the device has no memory pools".into())
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: u32) -> u32 {
    lock().initialised = true;
    call(|state| {
        ensure(state.devices > 0, NO_DEVICE, || "no CUDA-capable device is detected".into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<'_, i32>) -> u32 {
    version.write(lock().version);
    0
}

/// Names only the codes that a user can meet.
#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(code: u32, text: Out<'_, *const c_char>) -> u32 {
    let name = match code {
        OUT_OF_MEMORY => c"CUDA_ERROR_OUT_OF_MEMORY",
        NO_DEVICE => c"CUDA_ERROR_NO_DEVICE",
        ILLEGAL_ADDRESS => c"CUDA_ERROR_ILLEGAL_ADDRESS",
        _ => {
            text.write(std::ptr::null());
            return INVALID_VALUE;
        }
    };
    text.write(name.as_ptr());
    0
}

/// Gives the message of the last failure, whatever the code.
#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(_code: u32, text: Out<'_, *const c_char>) -> u32 {
    // Callers may keep the text for good.
    text.write(lock().message.clone().into_raw());
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out<'_, i32>) -> u32 {
    give(count, |state| Ok(state.devices as i32))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<'_, i32>, ordinal: i32) -> u32 {
    give(device, |state| state.device(ordinal).map(|_| ordinal))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut c_char, room: i32, device: i32) -> u32 {
    const NAME: &CStr = c"Simulated device";
    call(|state| {
        state.device(device)?;
        ensure(room as usize > NAME.count_bytes(), INVALID_VALUE, || {
            "the name does not fit".into()
        })?;
        // SAFETY: the caller has `room` bytes there.
        unsafe { name.copy_from(NAME.as_ptr(), NAME.count_bytes() + 1) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<'_, i32>, attribute: u32, device: i32) -> u32 {
    give(value, |state| match (state.device(device)?, attribute) {
        // The compute capability, and memory pools.
        (_, 75) => Ok(8),
        (_, 76) => Ok(0),
        (_, 115) => Ok(state.has_pools.into()),
        _ => Err(Failure(INVALID_VALUE, format!("attribute {attribute} is not simulated"))),
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<'_, usize>, device: i32) -> u32 {
    give(context, |state| Ok(state.device(device)? + 1))
}

/// A context is never destroyed.
#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: i32) -> u32 {
    call(|state| state.device(device).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> u32 {
    call(|state| {
        let context = state.context()?;
        state.counts.waits += 1;
        let own = state.streams.iter().filter(|stream| stream.context == context);
        own.for_each(|stream| state.host.join(&stream.clock));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<'_, usize>) -> u32 {
    give(context, |_| Ok(CONTEXT.get()))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: usize) -> u32 {
    call(|state| {
        ensure(context <= state.devices, INVALID_CONTEXT, || {
            format!("there is no context {context}")
        })?;
        CONTEXT.set(context);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: Out<'_, usize>, _flags: u32) -> u32 {
    give(stream, State::new_stream)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: usize) -> u32 {
    call(|state| state.uncaptured(stream, "destroying it").map(|stream| stream.context = 0))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: usize) -> u32 {
    call(|state| {
        let clock = state.uncaptured(stream, "a wait")?.clock.clone();
        state.counts.waits += 1;
        state.host.join(&clock);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: Out<'_, usize>, _flags: u32) -> u32 {
    give(event, |state| {
        state.context()?;
        state.events.push(Some(Default::default()));
        Ok(state.events.len())
    })
}

fn event(state: &mut State, handle: usize) -> Result<&mut crate::streams::Clock> {
    let event = entry(&mut state.events, handle, "event")?.as_mut();
    event.ok_or_else(|| Failure(INVALID_HANDLE, format!("event {handle} was destroyed")))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(handle: usize, stream: usize) -> u32 {
    call(|state| {
        *event(state, handle)? = state.uncaptured(stream, "an event")?.clock.clone();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: usize, handle: usize, _flags: u32) -> u32 {
    call(|state| {
        let clock = event(state, handle)?.clone();
        state.uncaptured(stream, "an event").map(|stream| stream.clock.join(&clock))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(handle: usize) -> u32 {
    call(|state| {
        let clock = event(state, handle)?.clone();
        state.counts.waits += 1;
        state.host.join(&clock);
        Ok(())
    })
}

/// No time passes on the simulator.
#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(milliseconds: Out<'_, f32>, start: usize, end: usize) -> u32 {
    give(milliseconds, |state| event(state, start).map(drop).and(event(state, end)).map(|_| 0.0))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(handle: usize) -> u32 {
    call(|state| event(state, handle).map(drop).map(|()| state.events[handle - 1] = None))
}

/// The default pool is not simulated, since it is not ours to change.
#[unsafe(no_mangle)]
extern "C" fn cuMemPoolCreate(pool: Out<'_, usize>, properties: &[i32; 4]) -> u32 {
    give(pool, |state| {
        let is_on_a_device = properties[..3] == [1, 0, 1];
        state.pools().and(state.device(properties[3]))?;
        ensure(is_on_a_device, INVALID_VALUE, || {
            format!("the pool {properties:?} is not simulated")
        })?;
        state.pools.push(0);
        Ok(state.pools.len())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolSetAttribute(pool: usize, attribute: u32, value: &u64) -> u32 {
    const RELEASE_THRESHOLD: u32 = 4;
    call(|state| {
        ensure(attribute == RELEASE_THRESHOLD, INVALID_VALUE, || {
            format!("attribute {attribute} is not simulated")
        })?;
        entry(&mut state.pools, pool, "pool").map(|threshold| *threshold = *value)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cudaSimPoolThreshold(pool: usize, bytes: Out<'_, u64>) -> u32 {
    give(bytes, |state| entry(&mut state.pools, pool, "pool").copied())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolTrimTo(_pool: usize, _bytes: usize) -> u32 {
    call(|state| state.pools())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<'_, u64>, bytes: usize) -> u32 {
    give(address, |state| {
        ensure(bytes > 0, INVALID_VALUE, || "an allocation of 0 bytes".into())?;
        state.unsafe_in_captures("an allocation")?;
        state.allocate(bytes, None)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync(address: Out<'_, u64>, bytes: usize, stream: usize) -> u32 {
    give(address, |state| state.pools().and_then(|()| state.allocate(bytes, Some(stream))))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocFromPoolAsync(
    address: Out<'_, u64>,
    bytes: usize,
    pool: usize,
    stream: usize,
) -> u32 {
    give(address, |state| {
        entry(&mut state.pools, pool, "pool").map(drop).and(state.stream(stream))?;
        state.allocate(bytes, Some(stream))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> u32 {
    call(|state| state.context().map(|_| state.fault = state.free(address, None).err()))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(address: u64, stream: usize) -> u32 {
    call(|state| {
        state.pools()?;
        if let Some(capture) = &mut state.stream(stream)?.capture {
            capture.check_free(address)?;
        }
        state.enqueue(stream, move |state| state.free(address, Some(state.running)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(address: u64, value: u8, bytes: usize, stream: usize) -> u32 {
    call(|state| {
        state.launch(stream, move |state| {
            let to = state.access(address, bytes, Use::Write);
            to.map(|to| to.fill(value)).map_err(|message| format!("a fill: {message}"))
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: usize) -> u32 {
    call(|state| {
        state.launch(stream, move |state| {
            let copy = |state: &mut State| {
                let values = state.access(from, bytes, Use::Read)?.to_vec();
                state.access(to, bytes, Use::Write).map(|to| to.copy_from_slice(&values))
            };
            copy(state).map_err(|message| format!("a copy: {message}"))
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoDAsync_v2(
    address: u64,
    from: *const u8,
    bytes: usize,
    stream: usize,
) -> u32 {
    call(|state| {
        state.counts.uploads += 1;
        state.counts.side_uploads += u64::from(stream != FIRST_STREAM);
        state.uncaptured(stream, "an upload")?;
        let from = from.expose_provenance();
        state.enqueue(stream, move |state| {
            state.read_from_host(from..from + bytes)?;
            let to = state
                .access(address, bytes, Use::Write)
                .map_err(|fault| format!("an upload: {fault}"))?;
            // SAFETY: the caller has that many bytes there, and so has `to`.
            unsafe { to.as_mut_ptr().copy_from(from as *const u8, bytes) };
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoHAsync_v2(
    to: *mut u8,
    address: u64,
    bytes: usize,
    stream: usize,
) -> u32 {
    call(|state| {
        state.counts.downloads += 1;
        state.counts.downloaded_bytes += bytes as u64;
        state.uncaptured(stream, "a download")?;
        let to = to.expose_provenance();
        state.enqueue(stream, move |state| {
            let from = state
                .access(address, bytes, Use::Read)
                .map_err(|fault| format!("a download: {fault}"))?;
            // SAFETY: the caller has that many bytes there, and so has `from`.
            unsafe { (to as *mut u8).copy_from(from.as_ptr(), bytes) };
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(module: Out<'_, usize>, text: *const c_char) -> u32 {
    // SAFETY: PTX is passed as a C string.
    let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
    give(module, |state| {
        state.unsafe_in_captures("loading a module").and_then(|()| state.load_module(&text))
    })
}

/// Of the options, it knows the buffer for errors and then its size.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadDataEx(
    module: Out<'_, usize>,
    text: *const c_char,
    count: u32,
    options: &[u32; 2],
    &[log, room]: &[usize; 2],
) -> u32 {
    if (count, options) != (2, &[5, 6]) {
        return INVALID_VALUE;
    }
    // SAFETY: the text is as that function takes it.
    let status = unsafe { cuModuleLoadData(module, text) };
    if status == INVALID_PTX {
        let message =
            std::mem::replace(&mut lock().message, c"a PTX JIT compilation failed".into());
        let bytes = message.as_bytes_with_nul();
        // SAFETY: the log has that room.
        unsafe { (log as *mut u8).copy_from(bytes.as_ptr(), bytes.len().min(room)) };
    }
    status
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: usize) -> u32 {
    call(|state| entry(&mut state.modules, module, "module").map(|kernels| kernels.clear()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(
    kernel: Out<'_, usize>,
    module: usize,
    name: *const c_char,
) -> u32 {
    // SAFETY: the name is a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    give(kernel, |state| {
        state.context()?;
        let found = entry(&mut state.modules, module, "module")?.get(&*name).copied();
        found.ok_or_else(|| Failure(NOT_FOUND, format!("there is no kernel {name}")))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    kernel: usize,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    dynamic_bytes: u32,
    stream: usize,
    arguments: *const *const u8,
    _extra: usize,
) -> u32 {
    let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
    call(|state| {
        let (context, (own, program)) =
            (state.context()?, entry(&mut state.kernels, kernel, "kernel")?);
        let (program, dynamic_bytes) = (Arc::clone(program), dynamic_bytes as usize);
        let name = &program.name;
        ensure(*own == context, INVALID_CONTEXT, || {
            format!("{name} is not of the current context")
        })?;
        let within =
            |sizes: [u32; 3], limits: [u32; 3]| (0..3).all(|i| (1..=limits[i]).contains(&sizes[i]));
        ensure(within(grid, [i32::MAX as u32, 65_535, 65_535]), INVALID_VALUE, || {
            format!("{name}: the grid {grid:?} is outside the limits")
        })?;
        let fits = within(block, [1024, 1024, 64])
            && u64::from(block.iter().product::<u32>()) <= program.max_threads.unwrap_or(1024);
        ensure(fits, INVALID_VALUE, || {
            format!("{name}: the block {block:?} is outside the limits")
        })?;
        let shared = dynamic_bytes + program.shared.iter().sum::<usize>();
        ensure(shared <= 48 << 10, INVALID_VALUE, || {
            format!("{name}: {shared} bytes of shared memory are outside the limits")
        })?;
        let arguments = program.parameters.iter().enumerate().map(|(index, &bytes)| {
            // SAFETY: the caller gives a pointer to a value of each parameter's size.
            unsafe { std::slice::from_raw_parts(*arguments.add(index), bytes) }.to_vec()
        });
        let launch = Launch { grid, block, dynamic_bytes, arguments: arguments.collect() };
        state.launch(stream, move |state| machine::run(state, &program, &launch))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cudaSimCounts() -> Counts {
    let counts = &mut lock().counts;
    std::mem::replace(counts, Counts { peak_bytes: counts.live_bytes, ..*counts })
}

/// For a caller that lacks the type [`Counts`]. A download counts too, since one to pageable memory waits.
#[unsafe(no_mangle)]
extern "C" fn cudaSimWaits() -> u64 {
    let counts = lock().counts;
    counts.waits + counts.downloads
}

#[unsafe(no_mangle)]
extern "C" fn cudaSimAllow(allocations: u64) {
    lock().allowance = allocations;
}

#[unsafe(no_mangle)]
extern "C" fn cudaSimCap(bytes: u64) {
    lock().capacity = bytes.min(crate::state::CAPACITY);
}

/// Clears the fault, and gives its text or null. The text is never freed.
#[unsafe(no_mangle)]
extern "C" fn cudaSimTakeFault() -> *const c_char {
    let text = lock().fault.take().map(|text| CString::new(text).unwrap_or_default());
    text.map_or(std::ptr::null(), |text| text.into_raw())
}
