//! Selective products on the CPU.

pub mod backward;
pub mod forward;
pub mod integer;
