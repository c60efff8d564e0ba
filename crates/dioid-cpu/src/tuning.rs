//! The tuning numbers of the CPU kernels, each with its reason.
//!
//! The names are those of BLIS. The microkernel holds an `MR × NR` tile of sums in registers. The
//! right operand is packed in blocks of `KC × NC`, which stay in L2, and each such block meets the left
//! operand `MC` rows at a time.
//!
//! Whatever sets the order of a sum is a constant. The sizes of the caches only decide which outputs
//! are computed together, so the driver gives the same bits on any two CPUs of one SIMD level.

use std::sync::LazyLock;

use crate::simd::{Isa, Level};

// Caches.

/// The bytes of a cache line.
pub const LINE_BYTES: usize = 64;

/// The bytes of a core's L2 cache, from 256 KiB to 1 MiB. It is 512 KiB if the system does not tell.
/// A larger cache is usually shared with another thread, and larger blocks would only cost scratch.
#[inline]
fn l2_bytes() -> usize {
    CACHES[1]
}

/// The bytes of a core's L1 data cache, and of its L2. The first is from 32 to 64 KiB, and is 32 KiB if
/// the system does not tell.
static CACHES: LazyLock<[usize; 2]> = LazyLock::new(|| {
    #[cfg(all(target_os = "linux", target_env = "gnu", not(miri)))]
    let reported = [libc::_SC_LEVEL1_DCACHE_SIZE, libc::_SC_LEVEL2_CACHE_SIZE]
        // SAFETY: `sysconf` takes any name, and touches none of our memory.
        .map(|name| usize::try_from(unsafe { libc::sysconf(name) }).unwrap_or(0));
    #[cfg(not(all(target_os = "linux", target_env = "gnu", not(miri))))]
    let reported = [0; 2];
    usable_caches(reported)
});

/// The sizes to plan for, given those that the system reports, with 0 for an unknown one.
pub fn usable_caches([l1, l2]: [usize; 2]) -> [usize; 2] {
    [l1.clamp(32 << 10, 64 << 10), if l2 == 0 { 512 << 10 } else { l2.clamp(256 << 10, 1 << 20) }]
}

// The microkernel.

/// The rows of a full tile. With [`panel_width`], its sums take three quarters of the registers.
pub const MR: usize = 6;

/// `NR`: the columns of a full tile, and of a packed panel. It is 4 vectors with 32 registers, and 2
/// with 16.
#[inline]
pub fn panel_width<T>(level: Level) -> usize {
    level.lanes::<T>() * level.registers() / 8
}

/// [`panel_width`], as a constant.
#[inline(always)]
pub fn panel_width_of<T, S: Isa>(isa: S) -> usize {
    isa.lanes::<T>() * S::REGISTERS / 8
}

/// The terms in one turn of an unrolled microkernel. A term has so few instructions that those of the
/// loop itself would otherwise crowd the core's front end. A debug build has the same loop, with less to compile.
pub const UNROLL: usize = if crate::simd::SPECIALISES { 4 } else { 2 };

/// A tile prefetches its output if it has this many terms, which give the lines time to arrive.
pub const PREFETCH_TERMS: usize = 64;

/// The terms of a run, when witnesses are found by runs. Noting a run costs a tile about as much as
/// searching it costs the epilogue.
pub const RUN_TERMS: usize = 32;

/// The least `[m, k, n]` that repays finding witnesses by runs, which must transpose the right operand.
pub const LEAST_FOR_RUNS: [usize; 3] = [32, 256, 8];

// The blocks of the driver.

/// The rows of a packed block. A tile then runs long enough to hide loading and storing its sums, and
/// no sum has more than this many roundings in a row.
pub const KC: usize = 256;

/// The rows of the left operand that meet each panel while it is in L1. They are whole tiles, and
/// whole vectors when a column-major operand is transposed.
pub const MC: usize = 48;

/// `NC`: the columns of a packed block of elements of so many `bytes`. It then fills half of L2.
#[inline]
pub fn nc(bytes: usize) -> usize {
    l2_bytes() / 2 / KC / bytes
}

/// The rows whose unfinished sums are held in scratch at once. The right operand is packed again for
/// each such band, so it should be many times [`MC`].
pub const HELD_ROWS: usize = 12 * MC;

/// The elements of an operand that stays in L1 as it lies, beside the other operand and the sums.
#[inline]
pub fn l1_elements<T>() -> usize {
    CACHES[0] / 4 * 3 / size_of::<T>()
}

/// Tiles read a column-major left operand of up to this many rows in place, if it meets only one panel.
pub const STRIDED_ROWS: usize = 64;

/// Up to this many rows, packing the right operand costs more than it saves, so it is streamed.
pub const THIN_ROWS: usize = 12;

/// A right operand of up to this many bytes is in L1 on any CPU, and is not worth streaming.
pub const THIN_LEAST_BYTES: usize = 24 << 10;

/// `[KC, NC]` for a streamed right operand. The hardware prefetcher follows about 16 rows at once.
pub const THIN_BLOCK: [usize; 2] = [16, 4096];

/// Up to this many rows or columns, dot products beat tiles that would be mostly padding.
pub const FEW_VECTORS: usize = 4;

/// `[KC, NC]` for dot products. Each ends in a sum across lanes, which so many terms dwarf.
pub const DOT_BLOCK: [usize; 2] = [2048, 32];

/// The dot products that run side by side, to share loads and hide latency.
pub const DOT_GROUP: usize = 4;

/// The terms of a block of the left operand in `Packed::multiply`. Each visit to a panel then reads
/// several of its blocks, which lie one behind the other.
pub const REPEATED_KC: usize = 4 * KC;

/// The rows of such a block of `k` terms. It stays in L2 while the panels pass.
#[inline]
pub fn repeated_mc<T>(k: usize) -> usize {
    (l2_bytes() / 32 * 9 / size_of::<T>() / k).max(REPEATED_LEAST_MC)
}

/// With fewer rows, a panel would be fetched for too little work.
pub const REPEATED_LEAST_MC: usize = 6 * MR;

/// The bytes of the columns in which all rows of a block look for their witnesses, while those are in L2.
#[inline]
pub fn search_bytes() -> usize {
    l2_bytes() / 4
}

/// The most elements in the three matrices of a product that gains by running with its batch in lanes.
/// Narrow vectors waste less on short rows, and so gain less.
#[inline]
pub fn most_elements_in_lanes(lanes: usize) -> usize {
    if lanes >= 16 { 1536 } else { 1024 }
}

// Convolution.

/// The terms that a tile of a convolution sums in one go. Its part of the im2col matrix then fills half
/// of the smallest L1.
pub const CONV_KC: usize = 256;

/// The same with a single panel of weights. The input is then read again only by other taps and phases,
/// so all the staged planes of a block should stay in L1.
pub const CONV_THIN_KC: usize = 64;

/// The output channels that meet each part of the im2col matrix while it is in L1.
pub const CONV_MC: usize = 12 * MR;

/// The bytes of a tile's staged planes and sums. They leave room in L2 for the weights that pass through.
#[inline]
pub fn conv_tile_bytes() -> usize {
    l2_bytes() / 16 * 5
}

/// The rows of the im2col matrix that a weight's gradient stages at once. They stay in L2.
pub const CONV_GRADIENT_NC: usize = 256;

/// The same for at most [`MR`] coarse channels. The rows are then hardly read again, and should stay in L1.
pub const CONV_GRADIENT_THIN_NC: usize = 48;

// Operators with drivers of their own.

/// The live steps whose inputs a recurrent layer projects in one product, which then runs at full speed.
pub const RNN_PROJECTED_ROWS: usize = 32 * MR;

/// The bytes of the weights of a block of a recurrent layer's units. They stay in L2 while the rows pass.
#[inline]
pub fn rnn_block_bytes() -> usize {
    l2_bytes() / 2
}

/// The values in the panels of a banded product's tile: in f32, a quarter of L2. A log product shifts its operands
/// tile by tile, so it takes a usual L2 for granted, and its bits do not depend on the real one.
#[inline]
pub fn banded_tile_values(is_log: bool) -> usize {
    if is_log { 32 << 10 } else { l2_bytes() / 16 }
}

/// The values in the subtables of an approximate multiplier, when a vector has so many `lanes`. They fill
/// half of a usual L2, which CPUs with wider vectors have more of. The real size of L2 has no say, because
/// a sum is taken one block of subtables at a time.
#[inline]
pub fn subtable_values(lanes: usize) -> usize {
    lanes << 13
}

/// The bytes of the values of a planned loop's chunk, which should stay in L2. It is a constant because
/// a gradient is summed chunk by chunk.
pub const LOOP_CHUNK_BYTES: usize = 256 << 10;

// Threads.

/// A product with at most this many outputs has too few to share, so a long inner dimension is split.
pub const SPLIT_K_OUTPUTS: usize = 96 * 96;

/// The fewest terms in one part of such a product, which dwarf the cost of adding the parts.
pub const SPLIT_K_TERMS: usize = 4096;

/// The most parts, each of which holds a copy of the result.
pub const SPLIT_K_PARTS: usize = 32;

/// What a task pays for each element of an operand that it packs, in multiply-adds.
pub const PACKING_COST: u128 = 24;

/// The same for an operand that it reads in place.
pub const READING_COST: u128 = 4;

// Packing.

/// The rows of a row-major operand that are packed across all panels before the next ones. Going down a
/// whole panel would defeat the prefetcher.
pub const PACK_ROWS: usize = 16;

/// How far along its row packing prefetches: to the part that a later panel takes.
pub const PACK_AHEAD_BYTES: usize = 256;

/// A source that is not in memory is read in pieces of this length, which stay in L1 until they are
/// transposed or reduced.
pub const SOURCE_PIECE: usize = 256;

// Reductions and elementwise code.

/// The rows that a reduction of columns folds in a register, between a load and a store of its state.
pub const FOLD_ROWS: usize = 16;

/// A contiguous axis is reduced in blocks of this length, which keeps the error of a sum small.
pub const CONTIGUOUS_BLOCK: usize = 4096;

/// The same for a strided axis, whose terms are not spread over lanes.
pub const STRIDED_BLOCK: usize = 128;

/// The elements that go through all elementwise instructions together. The temporaries then stay in L1.
pub const POINTWISE_BLOCK: usize = 512;

// Memory.

/// The scratch that a thread keeps between calls. Fresh memory costs a page fault every 4 KiB, which is
/// a good part of the time of a product with a few hundred rows.
pub const KEPT_BYTES: usize = 8 << 20;

/// The most buffers among it, since every request searches them all.
pub const KEPT_BUFFERS: usize = 16;

/// The sizes of the outputs that are not cleared. Smaller ones cost little to clear, and larger ones
/// come cleared from the operating system.
pub const UNCLEARED_BYTES: std::ops::Range<usize> = 16 << 10..32 << 20;
