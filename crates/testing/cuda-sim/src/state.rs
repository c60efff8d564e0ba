//! The simulated devices.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::CString;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use crate::blas::Handle;
use crate::graphs::Capture;
use crate::host::Pinned;
use crate::memory::{Moment, Region, Use};
use crate::ptx::{self, Program};
use crate::streams::{Clock, History};
use crate::warp::Warp;

/// The most memory of all devices together.
pub const CAPACITY: u64 = 1 << 30;
/// Lower handles are reserved for the default streams: the null one, the legacy one and each thread's.
pub const FIRST_STREAM: usize = 3;

/// An address is its allocation's number, above this many bits of offset.
const OFFSET_BITS: u32 = 32;

/// What has been asked of the simulator since the process began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Counts {
    /// Kernels, products and fills.
    pub launches: u64,
    /// The products among them.
    pub products: u64,
    /// The launches on any stream but the one that was created first.
    pub side_launches: u64,
    /// Copies to a device.
    pub uploads: u64,
    /// Those on any stream but the one that was created first.
    pub side_uploads: u64,
    /// Copies to the host.
    pub downloads: u64,
    /// Their bytes.
    pub downloaded_bytes: u64,
    /// The times that the host has waited for a stream or an event, or has copied from memory that is not pinned.
    pub waits: u64,
    /// Launches of graphs. Their nodes count as launches and allocations once, when they are captured.
    pub graph_launches: u64,
    /// Modules loaded.
    pub modules: u64,
    /// Allocations that succeeded.
    pub allocations: u64,
    /// The bytes that are allocated now.
    pub live_bytes: u64,
    /// The most that were allocated at once, since the counts were last read.
    pub peak_bytes: u64,
    /// The instructions that kernels ran, counted once for the lanes of a warp that run one together. The
    /// few that the interpreter takes in steps, such as conversions, count once for each step.
    pub instructions: u64,
    /// Those of each launch's busiest warp, which no number of multiprocessors would shorten.
    pub serial_instructions: u64,
    /// The loads, stores and atomics of kernels' threads in global memory. A vector counts once.
    pub accesses: u64,
    /// Their bytes, as if there were no cache. Products and fills are not among them.
    pub accessed_bytes: u64,
    /// The text of the modules that were loaded.
    pub ptx_bytes: u64,
    /// The products whose operands have 16 bits.
    pub narrow_products: u64,
}

/// A `CUresult`, and what led to it.
#[derive(Clone)]
pub struct Failure(pub u32, pub String);

pub type Result<T> = std::result::Result<T, Failure>;

pub const INVALID_VALUE: u32 = 1;
pub const OUT_OF_MEMORY: u32 = 2;
pub const NOT_INITIALIZED: u32 = 3;
pub const NO_DEVICE: u32 = 100;
pub const INVALID_DEVICE: u32 = 101;
pub const INVALID_CONTEXT: u32 = 201;
pub const INVALID_PTX: u32 = 218;
pub const INVALID_HANDLE: u32 = 400;
pub const NOT_FOUND: u32 = 500;
pub const ILLEGAL_ADDRESS: u32 = 700;
pub const NOT_SUPPORTED: u32 = 801;
pub const CAPTURE_UNSUPPORTED: u32 = 900;
pub const CAPTURE_INVALIDATED: u32 = 901;

/// What a stream runs. A graph may run it again.
pub type Operation = Arc<dyn Fn(&mut State) -> std::result::Result<(), String> + Send + Sync>;

pub fn ensure(holds: bool, code: u32, message: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Failure(code, message())) }
}

/// Handles are places in a table, counted from 1.
pub fn entry<'a, T>(table: &'a mut [T], handle: usize, what: &str) -> Result<&'a mut T> {
    let entry = table.get_mut(handle.wrapping_sub(1));
    entry.ok_or_else(|| Failure(INVALID_HANDLE, format!("there is no {what} {handle}")))
}

struct Allocation {
    region: Region,
    context: usize,
    history: History,
    /// The bytes that it counts for.
    counted: u64,
    /// The last launches that were noted as reading and as writing it.
    noted: [u64; 2],
}

#[derive(Default)]
pub struct Stream {
    /// It is 0 once the stream is destroyed.
    pub context: usize,
    pub clock: Clock,
    pub capture: Option<Capture>,
}

pub struct State {
    pub devices: usize,
    pub has_pools: bool,
    /// The driver's CUDA version, such as 12040.
    pub version: i32,
    pub initialised: bool,
    pub counts: Counts,
    /// How many more allocations may succeed.
    pub allowance: u64,
    /// How many bytes may be live.
    pub capacity: u64,
    /// What a launch did wrong. Every later call reports it.
    pub fault: Option<String>,
    /// The message of the last call that failed.
    pub message: CString,
    pub now: Moment,
    /// What the host has waited for.
    pub host: Clock,
    pub streams: Vec<Stream>,
    pub events: Vec<Option<Clock>>,
    /// The handles of each module's kernels, and each kernel with its context.
    pub modules: Vec<HashMap<String, usize>>,
    pub kernels: Vec<(usize, Arc<Program>)>,
    pub handles: Vec<Handle>,
    /// The stream that stands for each context's default one.
    default_streams: HashMap<usize, usize>,
    /// Graphs and their executables, which are the same here.
    pub graphs: Vec<Option<Vec<Operation>>>,
    pub pinned: Pinned,
    /// The release threshold of each pool.
    pub pools: Vec<u64>,
    /// The peak before the latest allocation.
    earlier_peak: u64,
    /// Warps of earlier launches, kept so that a launch need not allocate registers.
    pub warps: Vec<Warp>,
    allocations: Vec<Option<Box<Allocation>>>,
    /// The stream of the operation in progress.
    pub running: usize,
}

thread_local! {
    /// The thread's context: its device's ordinal plus 1, or 0.
    pub static CONTEXT: Cell<usize> = const { Cell::new(0) };
}

pub fn lock() -> MutexGuard<'static, State> {
    static STATE: LazyLock<Mutex<State>> = LazyLock::new(|| {
        let setting = |name| std::env::var(name).ok().and_then(|text| text.parse().ok());
        Mutex::new(State {
            devices: setting("CUDA_SIM_DEVICES").unwrap_or(2),
            has_pools: setting("CUDA_SIM_POOLS") != Some(0),
            version: setting("CUDA_SIM_VERSION").map_or(12_000, |version| version as i32),
            initialised: false,
            counts: Counts::default(),
            allowance: u64::MAX,
            capacity: CAPACITY,
            fault: None,
            message: CString::default(),
            now: Moment::FIRST,
            host: Clock::default(),
            streams: (1..FIRST_STREAM).map(|_| Stream::default()).collect(),
            events: Vec::new(),
            modules: Vec::new(),
            kernels: Vec::new(),
            handles: Vec::new(),
            default_streams: HashMap::new(),
            graphs: Vec::new(),
            pinned: Pinned::default(),
            pools: Vec::new(),
            earlier_peak: 0,
            warps: Vec::new(),
            allocations: vec![None],
            running: 0,
        })
    });
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl State {
    /// The current context, if it is usable.
    pub fn context(&self) -> Result<usize> {
        if let Some(fault) = &self.fault {
            return Err(Failure(ILLEGAL_ADDRESS, fault.clone()));
        }
        ensure(CONTEXT.get() != 0, INVALID_CONTEXT, || {
            "this thread has no current context".into()
        })?;
        Ok(CONTEXT.get())
    }

    pub fn new_stream(&mut self) -> Result<usize> {
        self.streams.push(Stream {
            context: self.context()?,
            clock: self.host.clone(),
            capture: None,
        });
        Ok(self.streams.len())
    }

    /// The handle, or for a reserved one that of the context's default stream. No other stream waits for that one.
    pub fn resolved(&mut self, handle: usize) -> Result<usize> {
        let context = self.context()?;
        if handle >= FIRST_STREAM {
            return Ok(handle);
        }
        if !self.default_streams.contains_key(&context) {
            let stream = self.new_stream()?;
            self.default_streams.insert(context, stream);
        }
        Ok(self.default_streams[&context])
    }

    /// A stream of the current context.
    pub fn stream(&mut self, handle: usize) -> Result<&mut Stream> {
        let (context, handle) = (self.context()?, self.resolved(handle)?);
        let stream = entry(&mut self.streams, handle, "stream")?;
        ensure(stream.context == context, INVALID_CONTEXT, || {
            format!("stream {handle} is not of the current context")
        })?;
        Ok(stream)
    }

    /// Runs one operation on a stream, unless that is being captured. As on a real device, its fault is
    /// reported by later calls.
    pub fn enqueue(
        &mut self,
        stream: usize,
        operation: impl Fn(&mut Self) -> std::result::Result<(), String> + Send + Sync + 'static,
    ) -> Result<()> {
        let (host, handle) = (self.host.clone(), self.resolved(stream)?);
        let Stream { clock, capture, .. } = self.stream(handle)?;
        if let Some(capture) = capture {
            return capture.add(Arc::new(operation));
        }
        clock.join(&host);
        clock.tick(handle);
        self.running = handle;
        self.now.next_launch();
        self.fault = operation(self).err();
        Ok(())
    }

    /// Counts a launch, and runs it.
    pub fn launch(
        &mut self,
        stream: usize,
        operation: impl Fn(&mut Self) -> std::result::Result<(), String> + Send + Sync + 'static,
    ) -> Result<()> {
        self.counts.launches += 1;
        self.counts.side_launches += u64::from(stream != FIRST_STREAM);
        self.enqueue(stream, operation)
    }

    /// Checks an access by the operation in progress, and gives its bytes.
    #[inline]
    pub fn access(
        &mut self,
        address: u64,
        len: usize,
        how: Use,
    ) -> std::result::Result<&mut [u8], String> {
        let Some(Some(allocation)) = self.allocations.get_mut((address >> OFFSET_BITS) as usize)
        else {
            return Err(format!("out of bounds: address {address:#x} is in no live allocation"));
        };
        let writes = matches!(how, Use::Write | Use::Atomic);
        if std::mem::replace(&mut allocation.noted[usize::from(writes)], self.now.launch)
            != self.now.launch
        {
            let stream = &self.streams[self.running - 1];
            if allocation.context != stream.context {
                return Err(format!("address {address:#x} is on another device"));
            }
            allocation.history.note(self.running, &stream.clock, writes)?;
        }
        allocation.region.access(address as u32 as usize, len, how, &self.now)
    }

    /// Memory that is not counted.
    pub fn insert(&mut self, region: Region) -> Result<u64> {
        let (context, address) = (self.context()?, self.reserve());
        self.place(address, region, context, 0);
        Ok(address)
    }

    fn reserve(&mut self) -> u64 {
        self.allocations.push(None);
        (self.allocations.len() as u64 - 1) << OFFSET_BITS
    }

    fn place(&mut self, address: u64, region: Region, context: usize, counted: u64) {
        let history = History::default();
        let allocation = Allocation { region, context, history, counted, noted: [0; 2] };
        let earlier =
            self.allocations[(address >> OFFSET_BITS) as usize].replace(Box::new(allocation));
        self.counts.live_bytes += counted;
        self.counts.live_bytes -= earlier.map_or(0, |earlier| earlier.counted);
        self.earlier_peak = self.counts.peak_bytes;
        self.counts.peak_bytes = self.counts.peak_bytes.max(self.counts.live_bytes);
    }

    /// Allocates in the order of a stream, or for `None` at once.
    pub fn allocate(&mut self, bytes: usize, stream: Option<usize>) -> Result<u64> {
        let fits = bytes as u64 <= self.capacity.saturating_sub(self.counts.live_bytes)
            && self.allowance > 0;
        let context = self.context()?;
        ensure(fits, OUT_OF_MEMORY, || "out of memory".into())?;
        let address = self.reserve();
        self.allowance -= 1;
        self.counts.allocations += 1;
        let place = move |state: &mut Self| {
            state.place(address, Region::unwritten(bytes), context, bytes as u64)
        };
        let Some(stream) = stream else {
            place(self);
            return Ok(address);
        };
        self.stream(stream)?
            .capture
            .iter_mut()
            .for_each(|capture| capture.allocations.push(address));
        self.enqueue(stream, move |state| {
            place(state);
            state.access(address, 0, Use::Write).map(drop)
        })?;
        Ok(address)
    }

    /// Takes an allocation out of the counts, as a library's own memory is. Only the latest can be in them.
    pub fn uncount(&mut self, address: u64) {
        let allocation = self.allocations.get_mut((address >> OFFSET_BITS) as usize);
        if let Some(Some(allocation)) =
            allocation.filter(|own| own.as_ref().is_some_and(|own| own.counted > 0))
        {
            self.counts.live_bytes -= std::mem::take(&mut allocation.counted);
            self.counts.peak_bytes = self.earlier_peak;
            self.counts.allocations -= 1;
        }
    }

    /// Frees on a stream, or for `None` as the host.
    pub fn free(&mut self, address: u64, stream: Option<usize>) -> std::result::Result<(), String> {
        let slot = self.allocations.get_mut((address >> OFFSET_BITS) as usize);
        let Some(mut allocation) = slot.filter(|_| address as u32 == 0).and_then(Option::take)
        else {
            return Err(format!("freeing {address:#x}, which starts no live allocation"));
        };
        self.counts.live_bytes -= allocation.counted;
        let clock = stream.map_or(&self.host, |stream| &self.streams[stream - 1].clock);
        let noted = allocation.history.note(stream.unwrap_or(0), clock, true);
        noted.map_err(|message| format!("freeing {address:#x}: {message}"))
    }

    pub fn load_module(&mut self, text: &str) -> Result<usize> {
        let invalid = |message| Failure(INVALID_PTX, message);
        let (context, module) = (self.context()?, ptx::parse(text).map_err(invalid)?);
        let mut globals = Vec::new();
        for variable in &module.variables {
            let mut bytes = variable.initial.clone();
            bytes.resize(variable.bytes.unwrap_or(0), 0);
            globals.push(self.insert(Region::holding(bytes))?);
        }
        let mut kernels = HashMap::new();
        for kernel in module.functions.iter().filter(|function| function.is_kernel) {
            let program = ptx::decode(&module, kernel, &globals).map_err(invalid)?;
            self.kernels.push((context, Arc::new(program)));
            kernels.insert(kernel.name.to_owned(), self.kernels.len());
        }
        self.modules.push(kernels);
        self.counts.modules += 1;
        self.counts.ptx_bytes += text.len() as u64;
        Ok(self.modules.len())
    }
}
