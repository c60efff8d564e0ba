//! What can go wrong.

pub type Result<T> = std::result::Result<T, Error>;

/// A failure, with its message.
#[derive(Clone, Debug)]
pub enum Error {
    /// The device's memory is full.
    OutOfMemory(String),
    /// Anything else.
    Device(String),
}

impl Error {
    /// The same kind of failure, in other words.
    pub(crate) fn map(self, f: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::OutOfMemory(message) => Self::OutOfMemory(f(message)),
            Self::Device(message) => Self::Device(f(message)),
        }
    }
}

/// Returns an [`Error::Device`] with a formatted message.
macro_rules! bail {
    ($($message:tt)+) => {
        return Err($crate::Error::Device(format!($($message)+)))
    };
}
pub(crate) use bail;
