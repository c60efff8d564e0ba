//! The interpreter, which runs one launch of a kernel on one host thread:
//!
//! ```text
//! for each block
//!     until all its threads have exited
//!         for each warp
//!             until all its lanes have exited or wait at a barrier
//!                 run the lanes that are furthest behind, together
//!                 when none can run, complete each shuffle or vote whose members have all arrived
//!         complete the barrier
//! ```
//!
//! Running the lanes that are furthest behind lets those that a branch has split catch up and merge again.
//! This lockstep is only for speed: a kernel that relies on it is reported as having a race.

use crate::memory::{Moment, Region, Use};
use crate::ptx::{Access, Action, Instruction, Program, Space, ZERO};
use crate::state::State;
use crate::warp::{LANES, Lanes, Warp};

/// What a thread did wrong, and at which instruction.
struct Fault {
    thread: usize,
    instruction: usize,
    message: String,
}

impl Fault {
    #[cold]
    fn at(instruction: usize, thread: usize, message: impl Into<String>) -> Self {
        Self { thread, instruction, message: message.into() }
    }
}

pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_bytes: usize,
    pub arguments: Vec<Vec<u8>>,
}

struct Machine<'a> {
    state: &'a mut State,
    program: &'a Program,
    launch: &'a Launch,
    threads: usize,
    shared: Vec<Region>,
    parameters: Vec<Region>,
    /// Warps that have exited, and still hold this kernel's constants.
    spare: Vec<Warp>,
    /// The most instructions that any of them ran.
    busiest: u64,
}

fn coordinates(index: usize, sizes: [u32; 3]) -> [u64; 3] {
    let [x, y, _] = sizes.map(|size| size as usize);
    [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u64)
}

/// The bytes between two lanes' copies of a local variable, which keep any alignment.
fn lane_stride(bytes: usize) -> usize {
    bytes.next_multiple_of(16)
}

pub fn run(state: &mut State, program: &Program, launch: &Launch) -> Result<(), String> {
    let sizes = [launch.dynamic_bytes].into_iter().chain(program.shared[1..].iter().copied());
    let mut machine = Machine {
        state,
        program,
        launch,
        threads: launch.block.iter().product::<u32>() as usize,
        shared: sizes.map(Region::unwritten).collect(),
        parameters: launch.arguments.iter().cloned().map(Region::holding).collect(),
        spare: Vec::new(),
        busiest: 0,
    };
    for block in 0..launch.grid.iter().map(|&size| size as usize).product() {
        let block = coordinates(block, launch.grid);
        machine.run_block(block).map_err(|Fault { thread, instruction, message }| {
            let (name, line) = (&program.name, program.instructions[instruction].line);
            let thread = coordinates(thread, launch.block);
            format!("{name}, PTX line {line}, block {block:?}, thread {thread:?}: {message}")
        })?;
    }
    machine.state.counts.serial_instructions += machine.busiest;
    machine.state.warps.append(&mut machine.spare);
    Ok(())
}

impl Machine<'_> {
    fn run_block(&mut self, block: [u64; 3]) -> Result<(), Fault> {
        self.state.now.next_block();
        self.shared.iter_mut().for_each(Region::forget);
        let mut waiting = Vec::new();
        for first_thread in (0..self.threads).step_by(LANES) {
            let warp = self.start(block, first_thread);
            waiting.extend(self.run_warp(warp)?);
        }
        while !waiting.is_empty() {
            self.complete_barrier(&mut waiting)?;
            for warp in std::mem::take(&mut waiting) {
                waiting.extend(self.run_warp(warp)?);
            }
        }
        Ok(())
    }

    fn start(&mut self, block: [u64; 3], first_thread: usize) -> Warp {
        let mut warp = self.spare.pop().unwrap_or_else(|| {
            let mut warp = self.state.warps.pop().unwrap_or_default();
            warp.reserve(self.program.registers as usize);
            for &(register, value) in self.program.constants.iter().chain(&[(ZERO, 0)]) {
                warp.set(register, warp.live, value);
            }
            let sizes = self.program.locals.iter().map(|&bytes| LANES * lane_stride(bytes));
            warp.locals = sizes.map(Region::unwritten).collect();
            warp
        });
        let live = Lanes(u32::MAX >> LANES.saturating_sub(self.threads - first_thread));
        (warp.first_thread, warp.live, warp.instructions) = (first_thread, live, 0);
        warp.ready.add(0, live);
        warp.locals.iter_mut().for_each(Region::forget);

        let Launch { grid, block: sizes, .. } = *self.launch;
        let uniform = [[0; 3], sizes.map(u64::from), block, grid.map(u64::from)];
        for (register, &value) in (0..).zip(uniform.as_flattened()) {
            warp.set(register, live, value);
        }
        for axis in (0..3).filter(|&axis| sizes[axis] > 1) {
            let values = warp.per_lane(axis as u32);
            live.for_each(|lane| values[lane] = coordinates(first_thread + lane, sizes)[axis]);
        }
        warp
    }

    /// Runs a warp as far as it can go alone, and returns it unless all its lanes have exited.
    fn run_warp(&mut self, mut warp: Warp) -> Result<Option<Warp>, Fault> {
        while let Some((next, lanes)) = warp.ready.0.pop() {
            self.run_lanes(&mut warp, next, lanes)?;
            if warp.ready.0.is_empty() {
                self.complete_shuffles_and_votes(&mut warp)?;
            }
        }
        if warp.live.is_empty() {
            self.state.counts.instructions += warp.instructions;
            self.busiest = self.busiest.max(warp.instructions);
            self.spare.push(warp);
            return Ok(None);
        }
        Ok(Some(warp))
    }

    /// Runs `lanes` from the instruction `next`, until they wait, exit or reach other lanes of the warp.
    fn run_lanes(
        &mut self,
        warp: &mut Warp,
        mut next: usize,
        mut lanes: Lanes,
    ) -> Result<(), Fault> {
        let mut others_at = warp.ready.0.last().map_or(usize::MAX, |group| group.0);
        while next < others_at {
            let (at, &Instruction { action, guard, to, from, .. }) =
                (next, &self.program.instructions[next]);
            next += 1;
            warp.instructions += 1;
            let active = match guard {
                None => lanes,
                Some((predicate, true)) => warp.ballot(predicate, lanes),
                Some((predicate, false)) => lanes.without(warp.ballot(predicate, lanes)),
            };
            match action {
                _ if active.is_empty() => {}
                Action::Pure(function) => warp.apply(function, to, from, active),
                Action::Branch(target) if active == lanes => next = target,
                Action::Branch(target) => {
                    warp.ready.add(target, active);
                    (lanes, others_at) = (lanes.without(active), others_at.min(target));
                }
                Action::Load(_) | Action::Store(_) | Action::Atomic(..) => {
                    self.access_memory(warp, at, active).map_err(|message| {
                        Fault::at(at, self.state.now.thread as usize, message)
                    })?;
                }
                Action::CheckDivisor(mask) => {
                    if let Some(lane) =
                        active.such_that(|lane| warp.get(from[0], lane) & mask == 0).next()
                    {
                        return Err(Fault::at(at, warp.first_thread + lane, "it divides by 0"));
                    }
                }
                Action::Trap => {
                    return Err(Fault::at(at, warp.first_thread + active.first(), "it traps"));
                }
                Action::Barrier(_)
                | Action::Shuffle(_)
                | Action::Vote(_)
                | Action::Match
                | Action::Exit => {
                    match action {
                        Action::Exit => warp.live = warp.live.without(active),
                        _ => warp.waiting.add(at, active),
                    }
                    lanes = lanes.without(active);
                    if lanes.is_empty() {
                        return Ok(());
                    }
                }
            }
        }
        warp.ready.add(next, lanes);
        Ok(())
    }

    /// Runs a load, a store or an atomic. After a fault, the state names the thread.
    fn access_memory(&mut self, warp: &mut Warp, at: usize, active: Lanes) -> Result<(), String> {
        let Instruction { action, to, from, .. } = self.program.instructions[at];
        let (access, address) = match action {
            Action::Load(access) | Action::Store(access) => (access, to),
            Action::Atomic(access, _) => (access, from[0]),
            _ => unreachable!("no other action has an address"),
        };
        let is_global = || warp.get(address, active.first()) >> 56 == Space::Global as u64;
        if access.space.map_or_else(is_global, |space| space == Space::Global) {
            let lanes = u64::from(active.0.count_ones());
            self.state.counts.accesses += lanes;
            self.state.counts.accessed_bytes += lanes * u64::from(access.bytes * access.count);
        }
        match action {
            Action::Load(access) => {
                let (how, size) =
                    (if access.cached { Use::CachedRead } else { Use::Read }, access.bytes.into());
                // Where all lanes read one place, two of them race with whatever any of them does.
                let is_uniform =
                    warp.is_uniform(to) && warp.get(to, 0) >> 56 != Space::Local as u64;
                let readers = if is_uniform { active.ends() } else { active };
                let mut loaded = [0; 4];
                for lane in readers {
                    let bytes = self.locate(warp, lane, warp.get(to, lane), access, how)?;
                    for index in 0..usize::from(access.count) {
                        loaded[index] = word(&bytes[index * size..][..size], access.signed);
                    }
                    for index in (0..usize::from(access.count)).filter(|_| !is_uniform) {
                        warp.per_lane(from[index])[lane] = loaded[index];
                    }
                }
                for index in (0..usize::from(access.count)).filter(|_| is_uniform) {
                    warp.set(from[index], active, loaded[index]);
                }
            }
            Action::Store(access) => {
                let size = usize::from(access.bytes);
                for lane in active {
                    let values = from.map(|register| warp.get(register, lane));
                    let bytes = self.locate(warp, lane, warp.get(to, lane), access, Use::Write)?;
                    for index in 0..usize::from(access.count) {
                        store(&mut bytes[index * size..][..size], values[index]);
                    }
                }
            }
            Action::Atomic(access, function) => {
                for lane in active {
                    let [address, b, c, _] = from.map(|register| warp.get(register, lane));
                    let bytes = self.locate(warp, lane, address, access, Use::Atomic)?;
                    let old = word(bytes, access.signed);
                    store(bytes, function(old, b, c, 0));
                    warp.per_lane(to)[lane] = old;
                }
            }
            _ => unreachable!("no other action has an address"),
        }
        Ok(())
    }

    /// Checks one lane's access, and returns its bytes.
    #[inline(always)]
    fn locate<'a>(
        &'a mut self,
        warp: &'a mut Warp,
        lane: usize,
        base: u64,
        access: Access,
        how: Use,
    ) -> Result<&'a mut [u8], String> {
        self.state.now.thread = (warp.first_thread + lane) as u64;
        let mut address = base.wrapping_add_signed(access.offset.into());
        let len = usize::from(access.bytes * access.count);
        if access.space == Some(Space::Shared) {
            address = Space::Shared.window() + u64::from(address as u32);
        }
        if address & (len as u64 - 1) != 0 {
            return Err(format!("misaligned: {len} bytes at address {address:#x}"));
        }
        let spaces = [Space::Global, Space::Shared, Space::Local, Space::Parameter];
        let space = spaces.get((address >> 56) as usize).copied();
        let variable = ((address << 8 >> (8 + Space::VARIABLE_BITS)) as usize).wrapping_sub(1);
        let mut at = (address % (1 << Space::VARIABLE_BITS)) as usize;
        let (region, now) = match space.filter(|&own| access.space.is_none_or(|named| named == own))
        {
            Some(Space::Global) => return self.state.access(address, len, how),
            Some(Space::Shared) => (self.shared.get_mut(variable), &self.state.now),
            Some(Space::Local) if variable < warp.locals.len() => {
                let size = self.program.locals[variable];
                if at + len > size {
                    return Err(format!("out of bounds: {len} bytes at offset {at} of {size}"));
                }
                at += lane * lane_stride(size);
                (warp.locals.get_mut(variable), &Moment::FIRST)
            }
            Some(Space::Parameter) if how == Use::Read => {
                (self.parameters.get_mut(variable), &Moment::FIRST)
            }
            _ => (None, &Moment::FIRST),
        };
        match region {
            Some(region) => region.access(at, len, how, now),
            None => {
                Err(format!("out of bounds: address {address:#x} is in no variable of its space"))
            }
        }
    }

    /// Releases the lanes of each shuffle or vote whose members all wait at it.
    fn complete_shuffles_and_votes(&self, warp: &mut Warp) -> Result<(), Fault> {
        for group in 0..warp.waiting.0.len() {
            let ((at, mut unchecked), first) = (warp.waiting.0[group], warp.first_thread);
            let Instruction { action, to, from, .. } = self.program.instructions[at];
            while !unchecked.is_empty() && !matches!(action, Action::Barrier(_)) {
                let members = Lanes(warp.get(from[3], unchecked.first()) as u32);
                let arrived =
                    unchecked.such_that(|lane| warp.get(from[3], lane) as u32 == members.0);
                if let Some(lane) = arrived.without(members).next() {
                    let message = "it is not among the members of its own shuffle or vote";
                    return Err(Fault::at(at, first + lane, message));
                }
                unchecked = unchecked.without(arrived);
                match action {
                    _ if arrived != members => continue,
                    Action::Vote(function) => {
                        let ballot = warp.ballot(from[0], members).0.into();
                        warp.set(to, members, function(ballot, members.0.into(), 0, 0));
                    }
                    Action::Match => {
                        let values: [_; LANES] =
                            std::array::from_fn(|lane| warp.get(from[0], lane));
                        for own in members {
                            let peers = members.such_that(|lane| values[lane] == values[own]);
                            warp.per_lane(to)[own] = peers.0.into();
                        }
                    }
                    Action::Shuffle(mode) => {
                        let results =
                            warp.shuffle(mode, from, members).map_err(|[lane, source]| {
                                let message = format!(
                                    "it reads lane {source}, which is not a member of the shuffle"
                                );
                                Fault::at(at, first + lane, message)
                            })?;
                        let values = warp.per_lane(to);
                        members.for_each(|lane| values[lane] = results[lane]);
                    }
                    _ => unreachable!("lanes wait nowhere else"),
                }
                warp.waiting.0[group].1 = warp.waiting.0[group].1.without(members);
                warp.ready.add(at + 1, members);
            }
        }
        warp.waiting.0.retain(|group| !group.1.is_empty());
        Ok(())
    }

    /// Releases all threads of the block, which must wait at one barrier. `warps` are those that are live.
    fn complete_barrier(&mut self, warps: &mut [Warp]) -> Result<(), Fault> {
        let earliest = warps[0].waiting.0.iter().min_by_key(|group| group.1.first());
        let (at, lanes) = *earliest.expect("a live warp that cannot run waits");
        let Instruction { action, to, from, .. } = self.program.instructions[at];
        let Action::Barrier(function) = action else {
            let thread = warps[0].first_thread + lanes.first();
            return Err(Fault::at(at, thread, "a member of its shuffle or vote misses it"));
        };
        // The threads before `arrived` are all at the barrier.
        let (mut arrived, mut count) = (0, 0);
        for warp in &*warps {
            let group = warp.waiting.0.iter().find(|group| group.0 == at);
            if let Some(&(_, lanes)) = group.filter(|_| warp.first_thread == arrived) {
                arrived += lanes.0.trailing_ones() as usize;
                count += warp.ballot(from[0], lanes).0.count_ones();
            }
        }
        if arrived < self.threads {
            return Err(Fault::at(at, arrived, "it misses this barrier"));
        }
        for warp in warps {
            warp.set(to, warp.live, function(count.into(), self.threads as u64, 0, 0));
            warp.waiting.0.clear();
            warp.ready.add(at + 1, warp.live);
        }
        self.state.now.next_epoch();
        Ok(())
    }
}

#[inline]
fn word(bytes: &[u8], signed: bool) -> u64 {
    let value = match *bytes {
        [a] => u64::from(a),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        _ => u64::from_le_bytes(bytes.try_into().expect("a type has at most 8 bytes")),
    };
    let spare = 64 - 8 * bytes.len();
    if signed { ((value << spare) as i64 >> spare) as u64 } else { value }
}

#[inline]
fn store(bytes: &mut [u8], value: u64) {
    // The usual sizes get copies of a known length, which need no call.
    match bytes.len() {
        4 => bytes.copy_from_slice(&(value as u32).to_le_bytes()),
        8 => bytes.copy_from_slice(&value.to_le_bytes()),
        len => bytes.copy_from_slice(&value.to_le_bytes()[..len]),
    }
}
