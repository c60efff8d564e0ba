//! What the file formats share: reading a file whole, and replacing one whole.

#[cfg(feature = "npy")]
mod npy;
#[cfg(feature = "safetensors")]
mod safetensors;

use std::fmt::Display;
use std::path::Path;
use std::{fs, io};

#[cfg(feature = "safetensors")]
pub use self::safetensors::TensorFile;
use crate::{Error, ErrorKind, Result};

/// A file, and the operation that its errors name.
#[derive(Clone, Copy)]
struct FileAccess<'a> {
    op: &'a str,
    path: &'a Path,
}

impl FileAccess<'_> {
    fn error(self, why: impl Display) -> Error {
        Error::new(ErrorKind::File, self.op, format!("{}: {why}", self.path.display()))
    }

    fn io_error(self, error: io::Error) -> Error {
        if error.kind() != io::ErrorKind::NotFound {
            return self.error(error);
        }
        Error::new(ErrorKind::FileNotFound, self.op, format!("{}: {error}", self.path.display()))
    }

    fn read(self) -> Result<Vec<u8>> {
        if !fs::metadata(self.path).map_err(|e| self.io_error(e))?.is_file() {
            return Err(self.error("it is not a regular file"));
        }
        fs::read(self.path).map_err(|e| self.error(e))
    }

    /// Lets `write` fill a draft, which then takes the file's place.
    fn replace<E: Display>(self, write: impl FnOnce(&Path) -> Result<(), E>) -> Result<()> {
        // The new file takes the place of the one that a link points to, and its permissions.
        let target = fs::canonicalize(self.path).unwrap_or_else(|_| self.path.to_owned());
        let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty());
        let old = fs::metadata(&target).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Err(self.error("it is not a regular file"));
        }
        let draft = tempfile::Builder::new()
            .prefix(".dioid")
            .make_in(folder.unwrap_or(Path::new(".")), |path| fs::File::create_new(path))
            .map_err(|e| self.io_error(e))?;
        let like = old.map_or_else(|| draft.as_file().metadata(), Ok).map_err(|e| self.error(e))?;
        let draft = draft.into_temp_path();
        write(&draft).map_err(|e| self.error(e))?;
        let flush =
            fs::OpenOptions::new().write(true).open(&draft).and_then(|file| file.sync_all());
        flush
            .and_then(|()| fs::set_permissions(&draft, like.permissions()))
            .map_err(|e| self.error(e))?;
        draft.persist(&target).map_err(|e| self.error(e))
    }
}
