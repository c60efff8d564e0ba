//! Where a tensor's data lives.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

#[cfg(feature = "cuda")]
use dioid_cuda::Gpu;

use crate::{Error, Result, bail};

/// Where a tensor's data lives. Nothing moves between devices by itself: see
/// [`to_device`](crate::Tensor::to_device).
///
/// It prints as, and parses from, `cpu` or `cuda:N`; `cuda` alone is `cuda:0`.
///
/// ```
/// # use dioid_tensor::Device;
/// assert_eq!("cpu".parse::<Device>()?, Device::CPU);
/// assert_eq!(Device::CPU.to_string(), "cpu");
/// # Ok::<(), dioid_tensor::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Device {
    #[cfg(feature = "cuda")]
    pub(crate) gpu: Option<&'static Gpu>,
    _private: (),
}

impl Device {
    /// Main memory.
    pub const CPU: Self = Self {
        #[cfg(feature = "cuda")]
        gpu: None,
        _private: (),
    };

    /// The CUDA device with this ordinal.
    ///
    /// ```no_run
    /// # use dioid_tensor::{Device, Tensor};
    /// let x = Tensor::arange(3)?.to_device(&Device::cuda(0)?)?;
    /// assert_eq!(x.device().to_string(), "cuda:0");
    /// # Ok::<(), dioid_tensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// Without the `cuda` feature, NVIDIA's driver, or such a device of compute capability 7.5 or more.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        #[cfg(feature = "cuda")]
        return match Gpu::open(ordinal) {
            Ok(gpu) => Ok(Self { gpu: Some(gpu), ..Self::CPU }),
            Err(error) => Err(Error::from(error).in_op("Device::cuda")),
        };
        #[cfg(not(feature = "cuda"))]
        bail!(Device, "Device::cuda", "cuda:{ordinal} needs dioid's `cuda` feature")
    }

    /// Whether this is main memory.
    #[inline]
    pub fn is_cpu(&self) -> bool {
        self.ordinal().is_none()
    }

    #[inline]
    fn ordinal(&self) -> Option<usize> {
        #[cfg(feature = "cuda")]
        return self.gpu.map(Gpu::ordinal);
        #[cfg(not(feature = "cuda"))]
        None
    }

    /// Waits until all queued work has ended. Reading a tensor's values waits too.
    ///
    /// On the CPU nothing is queued, so it returns at once.
    ///
    /// # Errors
    /// If that work failed.
    pub fn synchronize(&self) -> Result<()> {
        #[cfg(feature = "cuda")]
        if let Some(gpu) = self.gpu {
            gpu.main().synchronize().map_err(|error| Error::from(error).in_op("synchronize"))?;
        }
        Ok(())
    }

    /// Waits, and gives the memory that is kept for reuse back to the driver, for other programs.
    ///
    /// Live tensors keep theirs. On the CPU it does nothing.
    ///
    /// # Errors
    /// As [`synchronize`](Self::synchronize).
    pub fn release_memory(&self) -> Result<()> {
        #[cfg(feature = "cuda")]
        if let Some(gpu) = self.gpu {
            gpu.release().map_err(|error| Error::from(error).in_op("release_memory"))?;
        }
        Ok(())
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.ordinal() == other.ordinal()
    }
}

impl Eq for Device {}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.ordinal().hash(state);
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match (text, text.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse().ok())) {
            ("cpu", _) => Ok(Self::CPU),
            ("cuda", _) => Self::cuda(0),
            (_, Some(ordinal)) => Self::cuda(ordinal),
            _ => bail!(Value, "Device", "{text:?} is not cpu, cuda or cuda:N"),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ordinal() {
            None => f.pad("cpu"),
            Some(ordinal) => f.pad(&format!("cuda:{ordinal}")),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
