//! The interpreter, which runs one launch of a kernel on one host thread:
//!
//! ```text
//! for each block
//!     run each thread up to its first barrier, shuffle, vote or exit
//!     while some thread waits
//!         complete each shuffle or vote whose members have all arrived; if there is none, the barrier
//!         run each released thread on to its next stop
//! ```

use crate::memory::{Moment, Region, Use};
use crate::ptx::{Access, Action, Instruction, Program, Shuffle, Space};
use crate::state::State;

type Result<T> = std::result::Result<T, String>;

/// A thread, and what it did wrong.
type Fault = (usize, String);

pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_bytes: usize,
    pub arguments: Vec<Vec<u8>>,
}

struct Thread {
    registers: Vec<u64>,
    locals: Vec<Region>,
    /// The next instruction. A waiting thread has just passed the one that it waits at.
    next: usize,
    waits: bool,
}

struct Machine<'a> {
    state: &'a mut State,
    program: &'a Program,
    launch: &'a Launch,
    shared: Vec<Region>,
    parameters: Vec<Region>,
    /// The block's threads; `None` before they start and after they exit.
    threads: Vec<Option<Thread>>,
    /// Threads that have exited, whose registers serve again.
    spare: Vec<Thread>,
    /// The line of the last fault.
    line: u32,
}

fn coordinates(index: u64, sizes: [u32; 3]) -> [u64; 3] {
    let [x, y, _] = sizes.map(u64::from);
    [index % x, index / x % y, index / x / y]
}

pub fn run(state: &mut State, program: &Program, launch: &Launch) -> Result<()> {
    let sizes = [launch.dynamic_bytes].into_iter().chain(program.shared[1..].iter().copied());
    let mut machine = Machine {
        state,
        program,
        launch,
        shared: sizes.map(Region::unwritten).collect(),
        parameters: launch.arguments.iter().cloned().map(Region::holding).collect(),
        threads: (0..launch.block.iter().product()).map(|_| None).collect(),
        spare: Vec::new(),
        line: 0,
    };
    (0..launch.grid.into_iter().map(u64::from).product()).try_for_each(|block| {
        let block = coordinates(block, launch.grid);
        machine.block(block).map_err(|(thread, message)| {
            let (name, thread) = (&program.name, coordinates(thread as u64, launch.block));
            format!(
                "{name}, PTX line {}, block {block:?}, thread {thread:?}: {message}",
                machine.line
            )
        })
    })
}

impl Machine<'_> {
    fn block(&mut self, block: [u64; 3]) -> std::result::Result<(), Fault> {
        self.state.now.next_block();
        self.shared.iter_mut().for_each(Region::forget);
        for index in 0..self.threads.len() {
            let thread = self.start(block, index);
            self.resume(index, thread)?;
        }
        while self.threads.iter().any(Option::is_some) {
            let mut released = false;
            for index in 0..self.threads.len() {
                released |= self.release_warp(index)?;
            }
            if !released {
                self.release_block()?;
            }
            for index in 0..self.threads.len() {
                if let Some(thread) = self.threads[index].take_if(|thread| !thread.waits) {
                    self.resume(index, thread)?;
                }
            }
        }
        Ok(())
    }

    fn start(&mut self, block: [u64; 3], index: usize) -> Thread {
        let mut thread = self.spare.pop().unwrap_or_else(|| {
            let mut registers = vec![0; self.program.registers as usize];
            self.program.constants.iter().for_each(|&(at, value)| registers[at as usize] = value);
            let locals = self.program.locals.iter().copied().map(Region::unwritten).collect();
            Thread { registers, locals, next: 0, waits: false }
        });
        let Launch { grid, block: sizes, .. } = *self.launch;
        let special =
            [coordinates(index as u64, sizes), sizes.map(u64::from), block, grid.map(u64::from)];
        thread.registers[..12].copy_from_slice(special.as_flattened());
        thread.locals.iter_mut().for_each(Region::forget);
        thread.next = 0;
        thread
    }

    fn resume(&mut self, index: usize, mut thread: Thread) -> std::result::Result<(), Fault> {
        self.state.now.thread = index as u64;
        thread.waits = self.execute(&mut thread).map_err(|message| {
            self.line = self.program.instructions[thread.next - 1].line;
            (index, message)
        })?;
        if thread.waits {
            self.threads[index] = Some(thread);
        } else {
            self.spare.push(thread);
        }
        Ok(())
    }

    /// Runs until the thread waits (`true`) or exits.
    fn execute(&mut self, Thread { registers, locals, next, .. }: &mut Thread) -> Result<bool> {
        let (registers, instructions) = (&mut registers[..], &self.program.instructions[..]);
        loop {
            let Instruction { action, guard, to, from, .. } = &instructions[*next];
            *next += 1;
            if guard.is_some_and(|(at, holds)| (registers[at as usize] & 1 == 1) != holds) {
                continue;
            }
            let (to, [a, b, c, d]) = (*to as usize, from.map(|at| registers[at as usize]));
            match *action {
                Action::Pure(function) => registers[to] = function(a, b, c, d),
                Action::Branch(target) => *next = target,
                Action::Load(access) => {
                    let how = if access.cached { Use::CachedRead } else { Use::Read };
                    let bytes = self.locate(locals, registers[to], access, how)?;
                    for (bytes, &at) in bytes.chunks_exact(access.bytes.into()).zip(from) {
                        registers[at as usize] = word(bytes, access.signed);
                    }
                }
                Action::Store(access) => {
                    let bytes = self.locate(locals, registers[to], access, Use::Write)?;
                    for (bytes, value) in
                        bytes.chunks_exact_mut(access.bytes.into()).zip([a, b, c, d])
                    {
                        bytes.copy_from_slice(&value.to_le_bytes()[..bytes.len()]);
                    }
                }
                Action::Atomic(access, function) => {
                    let bytes = self.locate(locals, a, access, Use::Atomic)?;
                    registers[to] = word(bytes, access.signed);
                    bytes.copy_from_slice(
                        &function(registers[to], b, c, 0).to_le_bytes()[..bytes.len()],
                    );
                }
                Action::CheckDivisor(mask) if a & mask == 0 => return Err("it divides by 0".into()),
                Action::CheckDivisor(_) => {}
                Action::Barrier(_) | Action::Shuffle(_) | Action::Vote(_) => return Ok(true),
                Action::Trap => return Err("it traps".into()),
                Action::Exit => return Ok(false),
            }
        }
    }

    #[inline]
    fn locate<'a>(
        &'a mut self,
        locals: &'a mut [Region],
        base: u64,
        access: Access,
        how: Use,
    ) -> Result<&'a mut [u8]> {
        let (mut address, len) = (
            base.wrapping_add_signed(access.offset.into()),
            usize::from(access.bytes * access.count),
        );
        if access.space == Some(Space::Shared) {
            address = Space::Shared.window() + u64::from(address as u32);
        }
        if address & (len as u64 - 1) != 0 {
            return Err(format!("misaligned: {len} bytes at address {address:#x}"));
        }
        let spaces = [Space::Global, Space::Shared, Space::Local, Space::Parameter];
        let space = spaces.get((address >> 56) as usize).copied();
        let (regions, now) =
            match space.filter(|&own| access.space.is_none_or(|expected| expected == own)) {
                Some(Space::Global) => return self.state.access(address, len, how),
                Some(Space::Shared) => (&mut self.shared[..], &self.state.now),
                Some(Space::Local) => (locals, &Moment::FIRST),
                Some(Space::Parameter) if how == Use::Read => {
                    (&mut self.parameters[..], &Moment::FIRST)
                }
                _ => (&mut [][..], &Moment::FIRST),
            };
        let variable = (address << 8 >> (8 + Space::VARIABLE_BITS)) as usize;
        match regions.get_mut(variable.wrapping_sub(1)) {
            Some(region) => {
                region.access((address % (1 << Space::VARIABLE_BITS)) as usize, len, how, now)
            }
            None => {
                Err(format!("out of bounds: address {address:#x} is in no variable of its space"))
            }
        }
    }

    /// Where a thread waits, and its operands there.
    fn waiting(&self, index: usize) -> Option<(usize, [u64; 4])> {
        let thread = self.threads.get(index)?.as_ref().filter(|thread| thread.waits)?;
        let from = self.program.instructions[thread.next - 1].from;
        Some((thread.next - 1, from.map(|at| thread.registers[at as usize])))
    }

    fn release(&mut self, index: usize, result: u64) {
        let thread = self.threads[index].as_mut().expect("it waits");
        thread.registers[self.program.instructions[thread.next - 1].to as usize] = result;
        thread.waits = false;
    }

    /// Ends the shuffle or vote that this thread waits at, if all its members have come.
    fn release_warp(&mut self, index: usize) -> std::result::Result<bool, Fault> {
        let Some((at, [.., members])) = self.waiting(index) else { return Ok(false) };
        let (Instruction { action, line, .. }, first) =
            (self.program.instructions[at], index / 32 * 32);
        if matches!(action, Action::Barrier(_)) {
            return Ok(false);
        }
        self.line = line;
        let lanes: Vec<_> = (0..32).filter(|lane| members >> lane & 1 == 1).collect();
        if !lanes.contains(&(index - first)) {
            return Err((index, "it is not among the members of its own shuffle or vote".into()));
        }
        let mut operands = [None; 32];
        for &lane in &lanes {
            match self.waiting(first + lane) {
                Some((own, values)) if own == at && values[3] as u32 == members as u32 => {
                    operands[lane] = Some(values)
                }
                _ => return Ok(false),
            }
        }
        let ballot = operands
            .iter()
            .rev()
            .fold(0, |ballot, own| ballot << 1 | own.map_or(0, |own| own[0] & 1));
        for &lane in &lanes {
            let result = match action {
                Action::Shuffle(mode) => {
                    shuffle(mode, lane, &operands).map_err(|message| (first + lane, message))?
                }
                Action::Vote(function) => function(ballot, members & 0xffff_ffff, 0, 0),
                _ => unreachable!("threads wait nowhere else"),
            };
            self.release(first + lane, result);
        }
        Ok(true)
    }

    /// Ends the barrier that all threads must now wait at.
    fn release_block(&mut self) -> std::result::Result<(), Fault> {
        let all = 0..self.threads.len();
        let found = all.clone().find_map(|index| Some((index, self.waiting(index)?.0)));
        let (first, at) = found.expect("some thread waits");
        let Instruction { action, line, .. } = self.program.instructions[at];
        self.line = line;
        let Action::Barrier(function) = action else {
            return Err((first, "a member of its shuffle or vote misses it".into()));
        };
        let mut count = 0;
        for index in all.clone() {
            match self.waiting(index) {
                Some((own, [holds, ..])) if own == at => count += holds & 1,
                _ => return Err((index, "it misses this barrier".into())),
            }
        }
        all.clone().for_each(|index| self.release(index, function(count, all.end as u64, 0, 0)));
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

/// The value that a lane gets, and in bit 32 whether its source was in range.
fn shuffle(mode: Shuffle, own: usize, operands: &[Option<[u64; 4]>; 32]) -> Result<u64> {
    let [_, pick, clamp, _] = operands[own].expect("it is a member").map(|value| value as i32);
    let (lane, pick, segment) = (own as i32, pick & 31, clamp >> 8 & 31);
    let bound = lane & segment | clamp & 31 & !segment;
    let source = match mode {
        Shuffle::Up => lane - pick,
        Shuffle::Down => lane + pick,
        Shuffle::Butterfly => lane ^ pick,
        Shuffle::Index => lane & segment | pick & !segment,
    };
    let valid = if mode == Shuffle::Up { source >= bound } else { source <= bound };
    match operands[if valid { source as usize } else { own }] {
        Some([value, ..]) => Ok(u64::from(valid) << 32 | value & 0xffff_ffff),
        None => Err(format!("it reads lane {source}, which is not a member of the shuffle")),
    }
}
