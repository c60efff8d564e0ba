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
/// It prints as, and parses from, `cpu` or `cuda:N`; `cuda` alone is `cuda:0`. One on another library's stream
/// also prints that stream.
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
    pub(crate) _private: (),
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
        self.identity().is_none()
    }

    /// The ordinal of a CUDA device.
    ///
    /// ```
    /// assert_eq!(dioid_tensor::Device::CPU.ordinal(), None);
    /// ```
    #[inline]
    pub fn ordinal(&self) -> Option<usize> {
        self.identity().map(|(ordinal, _)| ordinal)
    }

    /// A GPU's ordinal, and its stream if that is another library's.
    #[inline]
    fn identity(&self) -> Option<(usize, Option<usize>)> {
        #[cfg(feature = "cuda")]
        return self.gpu.map(|gpu| (gpu.ordinal(), gpu.callers_stream()));
        #[cfg(not(feature = "cuda"))]
        None
    }

    /// Waits until all queued work has ended. Reading a tensor's values waits too.
    ///
    /// On the CPU nothing is queued, so it returns at once.
    ///
    /// # Errors
    /// If that work failed, or [found a faulty value](Self::poll).
    pub fn synchronize(&self) -> Result<()> {
        #[cfg(feature = "cuda")]
        if let Some(gpu) = self.gpu {
            gpu.main().synchronize().map_err(|error| Error::from(error).in_op("synchronize"))?;
        }
        self.poll()
    }

    /// Reports a faulty value that queued work has found by now, without waiting.
    ///
    /// A GPU checks indices and lengths as it runs, and gives NaN for what they spoil. The first such error is
    /// kept, and is returned once: by this, or by the next call that waits.
    ///
    /// ```
    /// assert!(dioid_tensor::Device::CPU.poll().is_ok());
    /// ```
    ///
    /// # Errors
    /// That of the operation which found the value.
    pub fn poll(&self) -> Result<()> {
        #[cfg(feature = "cuda")]
        crate::cuda::fault::report(self)?;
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
        self.poll()
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Device {}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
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
        match self.identity() {
            None => f.pad("cpu"),
            Some((ordinal, None)) => f.pad(&format!("cuda:{ordinal}")),
            Some((ordinal, Some(stream))) => f.pad(&format!("cuda:{ordinal} (stream {stream:#x})")),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
