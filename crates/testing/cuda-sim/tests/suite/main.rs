//! The simulator, through NVIDIA's C interface, on kernels that NVRTC compiled.
#![cfg(target_os = "linux")]

mod api;
mod arithmetic;
mod client;
mod faults;
mod threads;
