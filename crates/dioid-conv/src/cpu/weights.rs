//! Weights, packed for each route, and the cache in which a prepared layer keeps them.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use dioid_cpu::contract::Packed;
use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::{self, Scratch, collected};
use dioid_cpu::parallel::{ELEMENT_WORK, Threads, pieces};
use dioid_cpu::simd::{Real, prefetch_far};
use dioid_cpu::tuning::{CONV_KC, CONV_THIN_KC, MR};
use dioid_tensor::Result;

use super::tile::even;
use super::window::Windows;
use crate::geometry::{Direction, Geometry};

/// The columns of the weight that one product of the scatter route takes: one packed block of the driver.
const SCATTER_COLUMNS: usize = 256;

/// One packed form of a weight, made when a call first needs it.
#[derive(Default)]
pub struct CacheSlot(OnceLock<([usize; 2], Arc<dyn Any + Send + Sync>)>);

/// The packed forms of one weight.
#[derive(Default)]
pub struct WeightCache {
    pub direct: CacheSlot,
    pub scatter: CacheSlot,
}

impl CacheSlot {
    /// What the slot holds, if it was made for these strides. Otherwise a fresh value, which an empty
    /// slot keeps.
    pub fn get<V: Any + Send + Sync>(
        &self,
        strides: [usize; 2],
        make: impl FnOnce() -> Result<V>,
    ) -> Result<Arc<V>> {
        let held = self.0.get().filter(|held| held.0 == strides);
        if let Some(held) = held.and_then(|held| held.1.clone().downcast().ok()) {
            return Ok(held);
        }
        // Packing uses the pool, whose other tasks may want this slot: it must not hold a lock.
        let made = Arc::new(make()?);
        self.0.get_or_init(|| (strides, made.clone()));
        Ok(made)
    }
}

/// The channels of a group, and their steps in the row-major weight.
#[derive(Clone, Copy)]
pub struct WeightLayout {
    inputs: usize,
    outputs: usize,
    input_stride: usize,
    output_stride: usize,
}

impl WeightLayout {
    pub fn new(geometry: &Geometry, direction: Direction) -> Self {
        let (fine, taps) = (geometry.fine_channels, geometry.taps());
        let [inputs, outputs] = direction.by_size(geometry.coarse_channels, fine);
        let [input_stride, output_stride] = direction.by_size(fine * taps, taps);
        Self { inputs, outputs, input_stride, output_stride }
    }
}

/// The weight as the microkernel reads it, in blocks of input channels.
///
/// A block is in the order `[phase][panel][kernel row][input][kernel column][output in the panel]`. The
/// rows of a kernel that fall on padding are then a range of terms at either end, and can be left out.
pub struct PackedWeight<T> {
    values: Scratch<T>,
    /// The input channels of a full block, the blocks of a group, and the values of a block.
    pub depth: usize,
    blocks: usize,
    len: usize,
}

impl<T: Real> PackedWeight<T> {
    pub fn new(windows: &Windows, weight: &[T], layout: WeightLayout) -> memory::Result<Self> {
        let WeightLayout { inputs, outputs, input_stride, .. } = layout;
        let (taps, places) = (windows.taps(), places(windows)?);
        let widest = places.iter().map(|place| place.phase.len()).fold(1, usize::max);
        let terms = if outputs <= MR { CONV_THIN_KC } else { CONV_KC };
        let depth = even(inputs, (terms / widest).max(1));
        let (blocks, len) = (inputs.div_ceil(depth), depth * taps * outputs);
        let count = weight.len() / (inputs * outputs * taps) * blocks;
        let mut values = Scratch::matrix(count, len)?;
        let blocks_out = values.mat_mut(count, len);
        Threads::ALL.rows(count, len * ELEMENT_WORK, blocks_out, |run, mut to, _| {
            for (row, index) in run.enumerate() {
                let (group, first) = (index / blocks, index % blocks * depth);
                let from = &weight[group * inputs * outputs * taps + first * input_stride..];
                let block = WeightLayout { inputs: depth.min(inputs - first), ..layout };
                pack(from, block, &places, to.row(row))?;
            }
            memory::Result::Ok(())
        })?;
        Ok(Self { values, depth, blocks, len })
    }

    pub fn block(&self, group: usize, index: usize) -> &[T] {
        &self.values[(group * self.blocks + index) * self.len..][..self.len]
    }
}

/// Where a tap lies among the terms, for a block of one input channel.
struct TermPlace {
    /// The terms of its phase, and the first of its row among those.
    phase: Range<usize>,
    row: usize,
    /// The taps of that row, and its own place in it.
    width: usize,
    col: usize,
}

fn places(windows: &Windows) -> memory::Result<Vec<TermPlace>> {
    let (rows, cols) = (&windows.rows.classes, &windows.cols.classes);
    let width = cols.order.len();
    let place = |tap: usize| {
        let ((tap_rows, row), (tap_cols, col)) = (rows.find(tap / width), cols.find(tap % width));
        TermPlace {
            phase: windows.taps_of([&tap_rows, &tap_cols]),
            row: row * tap_cols.len(),
            width: tap_cols.len(),
            col,
        }
    };
    collected(windows.taps(), (0..windows.taps()).map(place))
}

/// Packs one block, reading each kernel from end to end.
fn pack<T: Real>(
    from: &[T],
    layout: WeightLayout,
    places: &[TermPlace],
    to: &mut [T],
) -> memory::Result<()> {
    let WeightLayout { inputs, outputs, input_stride, output_stride } = layout;
    // For each tap, where a panel's values of the first input go, and the step to those of the next.
    let mut room = Scratch::matrix(places.len(), 2)?;
    let targets: &mut [[usize; 2]] = room.as_chunks_mut().0;
    for panel in pieces(0..outputs, MR) {
        for (target, TermPlace { phase, row, width, col }) in targets.iter_mut().zip(places) {
            let first = (phase.start * outputs + panel.start * phase.len()) * inputs;
            *target = [first + (row * inputs + col) * panel.len(), width * panel.len()];
        }
        for input in 0..inputs {
            let from = &from[input * input_stride + panel.start * output_stride..];
            if panel.len() == MR {
                let kernels: [_; MR] =
                    std::array::from_fn(|i| &from[i * output_stride..][..targets.len()]);
                // The next panel's kernels lie too far away for the hardware's prefetcher.
                for kernel in kernels {
                    prefetch_far(kernel.as_ptr().wrapping_add(MR * output_stride));
                }
                for (tap, [first, step]) in targets.iter().enumerate() {
                    to[first + input * step..][..MR]
                        .copy_from_slice(&kernels.map(|kernel| kernel[tap]));
                }
            } else {
                for (tap, [first, step]) in targets.iter().enumerate() {
                    for (i, slot) in
                        to[first + input * step..][..panel.len()].iter_mut().enumerate()
                    {
                        *slot = from[i * output_stride + tap];
                    }
                }
            }
        }
    }
    Ok(())
}

/// The weight as the right operands of the scatter route, one for each of its [`ChannelChunks`].
pub fn pack_for_scatter<T: Real>(
    geometry: &Geometry,
    weight: &[T],
) -> memory::Result<Vec<Packed<T>>> {
    let chunks = ChannelChunks::new(geometry);
    let mut packed = memory::with_capacity(chunks.count())?;
    for index in 0..chunks.count() {
        packed.push(Packed::new(&chunks.matrix(weight, index))?);
    }
    Ok(packed)
}

/// The fine channels of each group, a few at a time.
#[derive(Clone, Copy)]
pub struct ChannelChunks<'a> {
    geometry: &'a Geometry,
    /// The channels of a full chunk, and the chunks of a group.
    pub size: usize,
    pub per_group: usize,
}

impl<'a> ChannelChunks<'a> {
    pub fn new(geometry: &'a Geometry) -> Self {
        let (channels, taps) = (geometry.fine_channels, geometry.taps());
        // 16 channels fill whole vectors, whatever the kernel.
        let size = match SCATTER_COLUMNS / taps {
            8.. => even(channels, SCATTER_COLUMNS / taps).next_multiple_of(16).min(channels),
            most => even(channels, most.max(1)),
        };
        Self { geometry, size, per_group: channels.div_ceil(size) }
    }

    pub fn count(&self) -> usize {
        self.geometry.groups * self.per_group
    }

    /// The first fine channel of a chunk, counted over all groups.
    pub fn start(&self, index: usize) -> usize {
        index / self.per_group * self.geometry.fine_channels + index % self.per_group * self.size
    }

    pub fn channels(&self, index: usize) -> Range<usize> {
        self.start(index)..self.start(index + 1)
    }

    /// A chunk's part of the weight: coarse channels by fine channels and taps.
    pub fn matrix<'w, T: Copy>(&self, weight: &'w [T], index: usize) -> MatRef<'w, T> {
        let (Geometry { groups, coarse_channels: rows, fine_channels, .. }, taps) =
            (*self.geometry, self.geometry.taps());
        let (group, first) = (index / self.per_group, index % self.per_group * self.size);
        let cols = first * taps..(first + self.channels(index).len()) * taps;
        MatRef::new(weight, groups * rows, fine_channels * taps)
            .block(group * rows..(group + 1) * rows, cols)
    }
}
