//! Where a tensor's data lives.

use std::fmt;

use crate::{Result, bail};

/// Where a tensor's data lives. Nothing moves between devices by itself.
#[derive(Clone, PartialEq, Eq, Hash, Default)]
pub struct Device(Kind);

#[derive(Clone, PartialEq, Eq, Hash, Default)]
enum Kind {
    #[default]
    Cpu,
}

impl Device {
    /// Main memory.
    pub const CPU: Self = Self(Kind::Cpu);

    /// The CUDA device with this ordinal.
    ///
    /// # Errors
    /// If the build has no CUDA backend, as is so for every build of this version.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        bail!(
            Device,
            "Device::cuda",
            "cuda:{ordinal} needs the `cuda` feature, which this version of dioid lacks"
        )
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Kind::Cpu => f.write_str("cpu"),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
