//! From PTX text to programs for the [machine](crate::machine).

mod convert;
mod decode;
mod float;
mod integer;
mod opcode;
mod parse;
mod program;
mod scope;

pub use self::decode::decode;
pub use self::parse::parse;
pub use self::program::{
    Access, Action, Instruction, Program, Pure, Register, Shuffle, Space, ZERO,
};
