//! The weight of a transposed convolution, packed for each route.

use std::any::Any;
use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use dioid_cpu::contract::Packed;
use dioid_cpu::matrix::MatRef;
use dioid_cpu::memory::{self, Scratch};
use dioid_cpu::parallel::{ELEMENT_WORK, Threads};
use dioid_cpu::simd::Real;
use dioid_tensor::Result;

use super::collect;
use super::stage::spread;
use super::tile::{even, pieces};
use super::window::{Classes, phase_start};
use crate::geometry::Geometry;

/// The columns of the weight that one product of the scatter route takes.
const STAMP_COLUMNS: usize = 256;

/// Gives the weight's values in row-major order.
type Values<'a, 'b, T> = &'a dyn Fn() -> Result<Cow<'b, [T]>>;

type Slot = OnceLock<Arc<dyn Any + Send + Sync>>;

/// The packed forms of one weight. Each is made when a call first needs it.
#[derive(Default)]
pub struct Kept {
    by_phase: Slot,
    stamps: Slot,
}

/// What `slot` holds if it `suits`, and otherwise a fresh value, which an empty slot keeps.
fn keep<V: Any + Send + Sync>(
    slot: Option<&Slot>,
    suits: impl Fn(&V) -> bool,
    make: impl FnOnce() -> Result<V>,
) -> Result<Arc<V>> {
    let held = slot.and_then(Slot::get).and_then(|held| held.clone().downcast().ok());
    if let Some(held) = held.filter(|held| suits(held)) {
        return Ok(held);
    }
    // Packing uses the pool, whose other tasks may want this slot: it must not hold a lock.
    let made = Arc::new(make()?);
    if let Some(slot) = slot {
        slot.get_or_init(|| made.clone());
    }
    Ok(made)
}

/// A row for each fine channel, in the order `[phase][coarse channel][tap]`.
pub struct ByPhase<T> {
    values: Scratch<T>,
    shape: [usize; 2],
    /// The strides that the phases are for.
    strides: [usize; 2],
}

impl<T: Real> ByPhase<T> {
    pub fn get(
        geometry: &Geometry,
        weight: Values<'_, '_, T>,
        kept: Option<&Kept>,
    ) -> Result<Arc<Self>> {
        keep(
            kept.map(|kept| &kept.by_phase),
            |held: &Self| held.strides == geometry.axes.map(|axis| axis.stride),
            || Ok(Self::new(geometry, &weight()?)?),
        )
    }

    fn new(geometry: &Geometry, weight: &[T]) -> memory::Result<Self> {
        /// The coarse channels that are read side by side.
        const STREAMS: usize = 16;

        let (inputs, outputs, taps) =
            (geometry.coarse_channels, geometry.fine_channels, geometry.taps());
        let places = places(geometry)?;
        let shape @ [rows, cols] = [geometry.groups * outputs, spread(inputs * taps)];
        let mut values = Scratch::matrix(rows, cols)?;
        let to = values.mat_mut(rows, cols);
        Threads::ALL.rows(rows, cols * ELEMENT_WORK, to, |run, mut to, _| {
            for block in pieces(0..inputs, STREAMS) {
                for (index, channel) in run.clone().enumerate() {
                    let (group, output, to) = (channel / outputs, channel % outputs, to.row(index));
                    for input in block.clone() {
                        let from = &weight[((group * inputs + input) * outputs + output) * taps..];
                        for (&value, [start, step]) in from.iter().zip(&places) {
                            to[start + input * step] = value;
                        }
                    }
                }
            }
            Ok::<(), memory::OutOfMemory>(())
        })?;
        Ok(Self { values, shape, strides: geometry.axes.map(|axis| axis.stride) })
    }

    pub fn rows(&self) -> MatRef<'_, T> {
        self.values.mat(self.shape[0], self.shape[1])
    }
}

/// For each tap, its place in a row for the first coarse channel, and the step to the next one's.
fn places(geometry: &Geometry) -> memory::Result<Vec<[usize; 2]>> {
    let [height, width] = geometry.axes.map(|axis| {
        let classes = Classes::new(&axis)?;
        let place = |tap: usize| {
            let class = classes.landing_on(tap * axis.dilation);
            (classes.order[class.clone()].partition_point(|&other| other < tap), class)
        };
        collect(axis.kernel, (0..axis.kernel).map(place))
    });
    let (height, width) = (height?, width?);
    let places = height.iter().flat_map(|(i, rows)| {
        let width = &width;
        width.iter().map(move |(j, cols)| {
            let start = phase_start(rows, cols, width.len()) * geometry.coarse_channels;
            [start + i * cols.len() + j, rows.len() * cols.len()]
        })
    });
    collect(geometry.taps(), places)
}

/// The weight as the right operands of the scatter route, one for each of its [`Chunks`].
pub struct Stamps<T>(Vec<Packed<T>>);

impl<T: Real> Stamps<T> {
    pub fn get(geometry: &Geometry, weight: Values<'_, '_, T>, kept: &Kept) -> Result<Arc<Self>> {
        let pack = || {
            let (weight, chunks) = (weight()?, Chunks::new(geometry));
            let mut packed = memory::with_capacity(chunks.count())?;
            for index in 0..chunks.count() {
                packed.push(Packed::new(&chunks.matrix(&weight, index))?);
            }
            Ok(Self(packed))
        };
        keep(Some(&kept.stamps), |_| true, pack)
    }

    pub fn chunk(&self, index: usize) -> &Packed<T> {
        &self.0[index]
    }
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
