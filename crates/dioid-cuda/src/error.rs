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

/// Returns an [`Error::Device`] with a formatted message.
macro_rules! bail {
    ($($message:tt)+) => {
        return Err($crate::Error::Device(format!($($message)+)))
    };
}
pub(crate) use bail;
