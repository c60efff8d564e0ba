//! A decoded kernel, in the form that the interpreter runs.

/// An index into a thread's registers. Constants and special values have registers too.
///
/// The bits above a value's width are unspecified: each operation reads only as many as its type has.
pub type Register = u32;

/// A register that stays 0. Before it come `%tid`, `%ntid`, `%ctaid` and `%nctaid`, with three registers each.
pub const ZERO: Register = 12;

/// A function of up to four registers.
pub type Pure = fn(u64, u64, u64, u64) -> u64;

/// A kernel, with its calls inlined.
#[derive(Default)]
pub struct Program {
    pub name: String,
    pub instructions: Vec<Instruction>,
    pub registers: Register,
    pub constants: Vec<(Register, u64)>,
    /// The bytes of each parameter, each local variable and each shared array.
    pub parameters: Vec<usize>,
    pub locals: Vec<usize>,
    /// The first is the dynamic array, whose size a launch gives.
    pub shared: Vec<usize>,
    pub max_threads: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Instruction {
    pub action: Action,
    /// A predicate, and the value for which the instruction runs.
    pub guard: Option<(Register, bool)>,
    pub to: Register,
    pub from: [Register; 4],
    pub line: u32,
}

#[derive(Clone, Copy)]
pub enum Action {
    Pure(Pure),
    /// Faults if the bits of `from[0]` under this mask, a divisor, are 0.
    CheckDivisor(u64),
    /// Loads from the address in `to`, into `from`.
    Load(Access),
    /// Stores `from` at the address in `to`.
    Store(Access),
    /// Replaces the value at `from[0]` by a function of it, `from[1]` and `from[2]`.
    Atomic(Access, Pure),
    Branch(usize),
    /// Gives a function of the number of threads whose `from[0]` holds, and that of all threads.
    Barrier(Pure),
    /// `from` holds the value, the lane, the clamp and the members. Bit 32 of the result is its predicate.
    Shuffle(Shuffle),
    /// Gives a function of the ballot of `from[0]`, and the members in `from[3]`.
    Vote(Pure),
    /// Gives the members, in `from[3]`, whose 64 bits of `from[0]` are the lane's own.
    Match,
    Trap,
    Exit,
}

#[derive(Clone, Copy)]
pub struct Access {
    /// `None` for a generic address.
    pub space: Option<Space>,
    pub offset: i32,
    pub bytes: u8,
    pub count: u8,
    pub signed: bool,
    /// Whether it goes through the read-only cache.
    pub cached: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

/// The top byte of a generic address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Space {
    Global = 0,
    Shared = 1,
    Local = 2,
    Parameter = 3,
}

impl Space {
    /// Variables lie this many bits apart, so that an overrun reaches no other.
    pub const VARIABLE_BITS: u32 = 24;

    pub const fn window(self) -> u64 {
        (self as u64) << 56
    }

    /// The address of a variable. In shared memory it is not generic, since it must fit 32 bits.
    pub fn address(self, variable: usize) -> u64 {
        let window = if self == Self::Shared { 0 } else { self.window() };
        window + ((variable as u64 + 1) << Self::VARIABLE_BITS)
    }
}
