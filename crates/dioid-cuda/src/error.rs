//! What can go wrong.

/// The result of a call to the backend.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure, with its message.
#[derive(Clone, Debug)]
pub enum Error {
    /// The device's memory is full.
    OutOfMemory(String),
    /// Anything else.
    Device(String),
}
