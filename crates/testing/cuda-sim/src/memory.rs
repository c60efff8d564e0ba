//! Shadow memory, which detects races and reads of unwritten bytes.
//!
//! Threads run in a fixed order, so a race would give the same result each time, and must be found by bookkeeping.
//! Each piece of memory records its last write and two reads. An access races with a recorded one if that came
//! from an earlier block of the same launch, or from another thread of this block with no barrier in between.

/// When an access happens. An *epoch* is the stretch of one block between two barriers; epochs are
/// numbered through the life of the process.
#[derive(Clone, Copy)]
pub struct Moment {
    /// The first epoch of the launch, and of the block.
    pub launch: u64,
    pub block: u64,
    pub epoch: u64,
    pub thread: u64,
}

/// An access: its epoch, whether it was atomic, and its thread. 0 stands for none.
type Stamp = u64;
const THREADS: Stamp = (1 << 11) - 1;
const ATOMIC: Stamp = 1 << 11;
const EPOCH_SHIFT: u32 = 12;

impl Moment {
    pub const FIRST: Self = Self { launch: 1, block: 1, epoch: 1, thread: 0 };

    pub fn next_epoch(&mut self) {
        self.epoch += 1;
    }

    pub fn next_block(&mut self) {
        self.next_epoch();
        self.block = self.epoch;
    }

    pub fn next_launch(&mut self) {
        self.next_block();
        (self.launch, self.thread) = (self.epoch, 0);
    }

    /// Whether nothing orders that access before this one.
    #[inline]
    fn races(&self, earlier: Stamp) -> bool {
        let epoch = earlier >> EPOCH_SHIFT;
        (self.launch..self.block).contains(&epoch)
            || (epoch == self.epoch && earlier & THREADS != self.thread)
    }

    #[cold]
    fn race(&self, verb: &str, other: &str, earlier: Stamp) -> String {
        let who = match earlier & THREADS {
            _ if earlier >> EPOCH_SHIFT < self.block => "another block".to_owned(),
            THREADS => "other threads".to_owned(),
            thread => format!("thread {thread}"),
        };
        format!("a race: it {verb} what {who} {other}, with no barrier between")
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Read,
    /// A read through the cache that does not see the launch's own writes.
    CachedRead,
    Write,
    Atomic,
}

/// The last write, and up to two reads that between them race with any write that some read does.
type Cell = [Stamp; 3];

/// An allocation or an array.
pub struct Region {
    bytes: Vec<u8>,
    /// One for every `1 << grain` bytes. The grain shrinks to the smallest access.
    cells: Vec<Cell>,
    grain: u32,
}

impl Region {
    pub fn unwritten(len: usize) -> Self {
        Self { bytes: vec![0; len], cells: vec![[0; 3]; len.div_ceil(8)], grain: 3 }
    }

    pub fn holding(bytes: Vec<u8>) -> Self {
        Self { cells: vec![[1, 0, 0]; bytes.len().div_ceil(8)], bytes, grain: 3 }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Its bytes, for a host that maps them.
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.bytes.as_mut_ptr()
    }

    pub fn forget(&mut self) {
        self.cells.fill([0; 3]);
    }

    #[cold]
    fn refine(&mut self, grain: u32) {
        let copies = 1 << (self.grain - grain);
        self.cells =
            self.cells.iter().flat_map(|&cell| std::iter::repeat_n(cell, copies)).collect();
        self.grain = grain;
    }

    /// Checks and notes an access, and gives its bytes.
    #[inline(always)]
    pub fn access(
        &mut self,
        at: usize,
        len: usize,
        how: Use,
        now: &Moment,
    ) -> Result<&mut [u8], String> {
        if at > self.len() || len > self.len() - at {
            return Err(format!("out of bounds: {len} bytes at offset {at} of {}", self.len()));
        }
        if (at | len).trailing_zeros() < self.grain {
            self.refine((at | len).trailing_zeros());
        }
        let stamp = now.epoch << EPOCH_SHIFT | now.thread;
        for [write, first, second] in &mut self.cells[at >> self.grain..(at + len) >> self.grain] {
            if *write == 0 && how != Use::Write {
                return Err(format!("it reads {len} bytes at offset {at} that were never written"));
            }
            let shared = now.races(*write);
            if shared && !(how == Use::Atomic && *write & ATOMIC != 0) {
                let reads = matches!(how, Use::Read | Use::CachedRead);
                return Err(now.race(if reads { "reads" } else { "writes" }, "wrote", *write));
            }
            match how {
                Use::CachedRead if *write >> EPOCH_SHIFT >= now.launch => {
                    return Err(
                        "it reads this launch's writes through the read-only cache".to_owned()
                    );
                }
                Use::Read | Use::CachedRead if now.races(*first) => *second = stamp,
                Use::Read | Use::CachedRead => *first = stamp,
                _ if now.races(*first) => return Err(now.race("writes", "read", *first)),
                _ if now.races(*second) => return Err(now.race("writes", "read", *second)),
                Use::Write => *write = stamp,
                Use::Atomic if shared => *write |= THREADS,
                Use::Atomic => *write = stamp | ATOMIC,
            }
        }
        Ok(&mut self.bytes[at..at + len])
    }
}
