//! A warp: the registers of 32 threads, and where each of them stands in the program.
//!
//! The interpreter decodes an instruction once for all the lanes that have reached it. Many values, such as
//! parameters and loop counters, are *uniform*: every lane holds the same. They are stored and computed once.

use std::cell::Cell;

use crate::memory::Region;
use crate::ptx::{Pure, Register, Shuffle};

pub const LANES: usize = 32;

/// A set of a warp's lanes, as a bit mask. Iterating gives their indices in order.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Lanes(pub u32);

impl Iterator for Lanes {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let lane = (self.0 != 0).then(|| self.0.trailing_zeros() as usize % LANES);
        self.0 &= self.0.wrapping_sub(1);
        lane
    }
}

impl Lanes {
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn first(self) -> usize {
        self.0.trailing_zeros() as usize
    }

    pub fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    #[inline]
    pub fn such_that(self, holds: impl Fn(usize) -> bool) -> Self {
        Self(self.fold(0, |mask, lane| mask | u32::from(holds(lane)) << lane))
    }

    /// The first lane and the last.
    pub fn ends(self) -> Self {
        Self(1 << self.0.trailing_zeros() | 1 << self.0.ilog2())
    }
}

/// Lanes, grouped by the index of an instruction. The lowest index comes last.
#[derive(Default)]
pub struct Groups(pub Vec<(usize, Lanes)>);

impl Groups {
    pub fn add(&mut self, instruction: usize, lanes: Lanes) {
        match self.0.binary_search_by(|group| instruction.cmp(&group.0)) {
            Ok(at) => self.0[at].1.0 |= lanes.0,
            Err(at) => self.0.insert(at, (instruction, lanes)),
        }
    }
}

#[derive(Default)]
pub struct Warp {
    /// The index in its block of the thread in lane 0.
    pub first_thread: usize,
    /// The lanes that have not exited.
    pub live: Lanes,
    /// The lanes that can run, by their next instruction.
    pub ready: Groups,
    /// The others, by the barrier, shuffle or vote that they wait at.
    pub waiting: Groups,
    /// Each local variable, with the lanes' copies end to end.
    pub locals: Vec<Region>,
    /// The instructions that it has run in this block.
    pub instructions: u64,
    registers: Vec<[u64; LANES]>,
    /// For each register, what a lane's index is masked with: 0 if it is uniform, and held in lane 0 alone.
    index_masks: Vec<u8>,
}

impl Warp {
    /// Makes room for `count` registers. Their values are unspecified, as on a device.
    pub fn reserve(&mut self, count: usize) {
        self.registers.resize(count.max(self.registers.len()), [0; LANES]);
        self.index_masks.resize(self.registers.len(), 0);
    }

    #[inline]
    pub fn is_uniform(&self, register: Register) -> bool {
        self.index_masks[register as usize] == 0
    }

    #[inline]
    pub fn get(&self, register: Register, lane: usize) -> u64 {
        let index = lane & usize::from(self.index_masks[register as usize]);
        self.registers[register as usize][index % LANES]
    }

    /// A register with a value for each lane.
    #[inline]
    pub fn per_lane(&mut self, register: Register) -> &mut [u64; LANES] {
        let values = &mut self.registers[register as usize];
        if std::mem::replace(&mut self.index_masks[register as usize], LANES as u8 - 1) == 0 {
            *values = [values[0]; LANES];
        }
        values
    }

    /// Gives the `active` lanes one value.
    #[inline]
    pub fn set(&mut self, register: Register, active: Lanes, value: u64) {
        if active == self.live {
            self.registers[register as usize][0] = value;
            self.index_masks[register as usize] = 0;
        } else {
            let values = self.per_lane(register);
            active.for_each(|lane| values[lane] = value);
        }
    }

    /// The lanes among `active` in which a predicate holds.
    #[inline]
    pub fn ballot(&self, predicate: Register, active: Lanes) -> Lanes {
        let values = &self.registers[predicate as usize];
        match self.is_uniform(predicate) {
            true => Lanes(active.0 * (values[0] & 1) as u32),
            false => active.such_that(|lane| values[lane] & 1 == 1),
        }
    }

    /// Computes `to = function(from)` in the `active` lanes.
    #[inline]
    pub fn apply(&mut self, function: Pure, to: Register, from: [Register; 4], active: Lanes) {
        let masks = from.map(|register| usize::from(self.index_masks[register as usize]));
        if masks == [0; 4] {
            let [a, b, c, d] = from.map(|register| self.registers[register as usize][0]);
            return self.set(to, active, function(a, b, c, d));
        }
        // A uniform operand may be `to` itself, whose lane 0 is about to change.
        let masks = [0, 1, 2, 3].map(|i| if from[i] == to { LANES - 1 } else { masks[i] % LANES });
        self.per_lane(to);
        let cells = Cell::from_mut(self.registers.as_flattened_mut()).as_slice_of_cells();
        let rows = cells.as_chunks::<LANES>().0;
        let (to, [a, b, c, d]) =
            (&rows[to as usize], from.map(|register| &rows[register as usize]));
        for lane in active {
            let operand = |row: &[Cell<u64>; LANES], index: usize| row[lane & masks[index]].get();
            to[lane].set(function(operand(a, 0), operand(b, 1), operand(c, 2), operand(d, 3)));
        }
    }

    /// The value that each of `members` gets from a shuffle, and in bit 32 whether its source was in range.
    /// It fails with a lane and the source that is not a member.
    pub fn shuffle(
        &self,
        mode: Shuffle,
        [value, pick, clamp, _]: [Register; 4],
        members: Lanes,
    ) -> Result<[u64; LANES], [usize; 2]> {
        let mut results = [0; LANES];
        for own in members {
            let [pick, clamp] = [pick, clamp].map(|register| self.get(register, own) as i32);
            let (lane, pick, segment) = (own as i32, pick & 31, clamp >> 8 & 31);
            let bound = lane & segment | clamp & 31 & !segment;
            let source = match mode {
                Shuffle::Up => lane - pick,
                Shuffle::Down => lane + pick,
                Shuffle::Butterfly => lane ^ pick,
                Shuffle::Index => lane & segment | pick & !segment,
            };
            let valid = if mode == Shuffle::Up { source >= bound } else { source <= bound };
            let source = if valid { source as usize } else { own };
            if members.0 >> source & 1 == 0 {
                return Err([own, source]);
            }
            results[own] = u64::from(valid) << 32 | self.get(value, source) & 0xffff_ffff;
        }
        Ok(results)
    }
}
