//! Weights, packed for each route, and kept by a prepared layer.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use dioid_cpu::contract::Packed;
use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::{self, Scratch, collected};
use dioid_cpu::parallel::{ELEMENT_WORK, Threads, pieces};
use dioid_cpu::simd::Real;
use dioid_tensor::Result;

use super::kernel::TILE_ROWS;
use super::tile::even;
use super::window::Windows;
use crate::geometry::Geometry;

/// The terms that a register tile sums in one go. Its panel of patches then fills half of L1.
const DEPTH: usize = 256;
/// With one panel of weights, patches are read again only by other taps and phases, so all the planes
/// of a block should stay in L1.
const THIN_DEPTH: usize = 64;
/// The columns of the weight that one product of the scatter route takes.
const STAMP_COLUMNS: usize = 256;

/// One packed form of a weight, made when a call first needs it.
#[derive(Default)]
pub struct Slot(OnceLock<([usize; 2], Arc<dyn Any + Send + Sync>)>);

/// The packed forms of one weight.
#[derive(Default)]
pub struct Kept {
    pub panels: Slot,
    pub stamps: Slot,
}

impl Slot {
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

/// The weight as register tiles read it, in blocks of input channels.
///
/// A block is in the order `[phase][panel][tap down][input][tap across][output in the panel]`. The
/// rows of a kernel that fall on padding are then a range of terms at either end, and can be left out.
pub struct Panels<T> {
    values: Scratch<T>,
    /// The input channels of a full block, the blocks of a group, and the values of a block.
    pub depth: usize,
    blocks: usize,
    len: usize,
}

impl<T: Real> Panels<T> {
    /// `channels` are the inputs and the outputs of a group, and `steps` their steps in `weight`.
    pub fn new(
        windows: &Windows,
        weight: &[T],
        [inputs, outputs]: [usize; 2],
        steps: [usize; 2],
    ) -> memory::Result<Self> {
        let (taps, places) = (windows.taps(), places(windows)?);
        let widest = places.iter().map(|place| place.phase.len()).fold(1, usize::max);
        let terms = if outputs <= TILE_ROWS { THIN_DEPTH } else { DEPTH };
        let depth = even(inputs, (terms / widest).max(1));
        let (blocks, len) = (inputs.div_ceil(depth), depth * taps * outputs);
        let count = weight.len() / (inputs * outputs * taps) * blocks;
        let mut values = Scratch::matrix(count, len)?;
        Threads::ALL.rows(
            count,
            len * ELEMENT_WORK,
            values.mat_mut(count, len),
            |run, mut to, _| {
                for (row, index) in run.enumerate() {
                    let (group, first) = (index / blocks, index % blocks * depth);
                    let from = &weight[group * inputs * outputs * taps + first * steps[0]..];
                    pack(from, [depth.min(inputs - first), outputs], steps, &places, to.row(row));
                }
                memory::Result::Ok(())
            },
        )?;
        Ok(Self { values, depth, blocks, len })
    }

    pub fn block(&self, group: usize, index: usize) -> &[T] {
        &self.values[(group * self.blocks + index) * self.len..][..self.len]
    }
}

/// Where a tap lies among the terms, for a block of one input channel.
struct Place {
    /// The terms of its phase, and the first of its row among those.
    phase: Range<usize>,
    row: usize,
    /// The taps of that row, and its own place in it.
    width: usize,
    col: usize,
}

fn places(windows: &Windows) -> memory::Result<Vec<Place>> {
    let (rows, cols) = (&windows.rows.classes, &windows.cols.classes);
    let width = cols.order.len();
    let place = |tap: usize| {
        let ((down, row), (across, col)) = (rows.find(tap / width), cols.find(tap % width));
        Place {
            phase: windows.taps_of([&down, &across]),
            row: row * across.len(),
            width: across.len(),
            col,
        }
    };
    collected(windows.taps(), (0..windows.taps()).map(place))
}

/// Packs one block, reading each kernel from end to end.
fn pack<T: Copy>(
    from: &[T],
    [inputs, outputs]: [usize; 2],
    steps: [usize; 2],
    places: &[Place],
    to: &mut [T],
) {
    for panel in pieces(0..outputs, TILE_ROWS) {
        for input in 0..inputs {
            let from = &from[input * steps[0] + panel.start * steps[1]..];
            let start = |Place { phase, row, width, col }: &Place| {
                let first = (phase.start * outputs + panel.start * phase.len()) * inputs;
                first + (row * inputs + input * width + col) * panel.len()
            };
            if panel.len() == TILE_ROWS {
                let kernels: [_; TILE_ROWS] =
                    std::array::from_fn(|i| &from[i * steps[1]..][..places.len()]);
                for (tap, place) in places.iter().enumerate() {
                    to[start(place)..][..TILE_ROWS]
                        .copy_from_slice(&kernels.map(|kernel| kernel[tap]));
                }
            } else {
                for (tap, place) in places.iter().enumerate() {
                    for (i, slot) in to[start(place)..][..panel.len()].iter_mut().enumerate() {
                        *slot = from[i * steps[1] + tap];
                    }
                }
            }
        }
    }
}

/// The weight as the right operands of the scatter route, one for each of its [`Chunks`].
pub fn stamps<T: Real>(geometry: &Geometry, weight: &[T]) -> memory::Result<Vec<Packed<T>>> {
    let chunks = Chunks::new(geometry);
    let mut packed = memory::with_capacity(chunks.count())?;
    for index in 0..chunks.count() {
        packed.push(Packed::new(&chunks.matrix(weight, index))?);
    }
    Ok(packed)
}

/// The fine channels of each group, a few at a time.
#[derive(Clone, Copy)]
pub struct Chunks<'a> {
    geometry: &'a Geometry,
    /// The channels of a full chunk, and the chunks of a group.
    pub size: usize,
    pub per_group: usize,
}

impl<'a> Chunks<'a> {
    pub fn new(geometry: &'a Geometry) -> Self {
        let (channels, taps) = (geometry.fine_channels, geometry.taps());
        // 16 channels fill whole vectors, whatever the kernel.
        let size = match STAMP_COLUMNS / taps {
            8.. => even(channels, STAMP_COLUMNS / taps).next_multiple_of(16).min(channels),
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
