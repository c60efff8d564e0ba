//! The one error type.

use std::fmt;

use dioid_cpu::memory::OutOfMemory;

/// The result of anything in dioid that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in a message that names the operation, the argument and the numbers.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    op: String,
    message: String,
    index: Option<usize>,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A rank, size or axis does not fit.
    Shape,
    /// Dtypes differ, or one does not suit the operation.
    DType,
    /// Devices differ, or one is missing or has failed.
    Device,
    /// An option, index or length is out of range.
    Value,
    /// Two trees differ in structure.
    Structure,
    /// A gradient was asked for that cannot be given.
    Gradient,
    /// A value was read from a tensor that has none to give.
    NoData,
    /// An allocation failed, or its size overflows.
    OutOfMemory,
    /// A file could not be read or written, or is damaged.
    File,
    /// A file, or its folder, does not exist.
    FileNotFound,
    /// An [`Op`](crate::Op) broke the trait's rules.
    Op,
    /// The arguments are valid, but the operation has no path for them on their device.
    Unsupported,
}

impl Error {
    /// An error that prints as `op: message`.
    ///
    /// Inside an [`Op`](crate::Op), an empty `op` is filled in with the operation's name.
    ///
    /// ```
    /// # use dioid_tensor::{Error, ErrorKind};
    /// let error = Error::new(ErrorKind::Value, "pool", "the window is 0");
    /// assert_eq!(error.to_string(), "pool: the window is 0");
    /// ```
    #[cold]
    pub fn new(kind: ErrorKind, op: &str, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, op: op.to_owned(), message: message.into(), index: None }))
    }

    /// The error's class.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The index at fault, for the errors whose documentation promises one.
    pub fn index(&self) -> Option<usize> {
        self.0.index
    }

    /// Sets [`index`](Self::index). The message stays as it is.
    #[must_use]
    pub fn with_index(mut self, index: usize) -> Self {
        self.0.index = Some(index);
        self
    }

    /// Names the operation, if the error arose in code that did not know it.
    #[doc(hidden)]
    #[cold]
    pub fn in_op(mut self, op: &str) -> Self {
        if self.0.op.is_empty() {
            op.clone_into(&mut self.0.op);
        }
        self
    }

    /// Names the operation that the user called, in place of one that it is made of.
    #[cold]
    pub(crate) fn renamed(mut self, op: &str) -> Self {
        op.clone_into(&mut self.0.op);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.0.op.is_empty() {
            write!(f, "{}: ", self.0.op)?;
        }
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} ({:?})", self.kind())
    }
}

impl std::error::Error for Error {}

/// So that `?` works on files in a function that returns dioid's [`Result`].
impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        let is_missing = error.kind() == std::io::ErrorKind::NotFound;
        let kind = if is_missing { ErrorKind::FileNotFound } else { ErrorKind::File };
        Self::new(kind, "", error.to_string())
    }
}

#[doc(hidden)]
impl From<OutOfMemory> for Error {
    #[cold]
    fn from(error: OutOfMemory) -> Self {
        let message = match error.bytes {
            usize::MAX => "cannot allocate: the size in bytes overflows".to_owned(),
            bytes => format!("cannot allocate {bytes} bytes"),
        };
        Self::new(ErrorKind::OutOfMemory, "", message)
    }
}

/// Returns an error of a kind, for an op, with a formatted message.
#[doc(hidden)]
#[macro_export]
macro_rules! bail {
    ($kind:ident, $op:expr, $($message:tt)+) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, $op, format!($($message)+)))
    };
}
