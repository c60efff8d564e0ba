//! The CPU backend, at every SIMD level.

mod contract;
mod math;
// Under an emulator, a test cannot start itself again.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod pool;
mod support;
mod tuning;
