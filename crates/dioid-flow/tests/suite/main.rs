//! The tests of `dioid-flow`, and of what loops do to graphs.

mod loops;
mod recurrent;
