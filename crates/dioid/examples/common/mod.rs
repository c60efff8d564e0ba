//! What the examples share: reading text files, checking where output goes, and exiting.

pub mod encoding;

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

/// Reports the error, if there is one. A closed pipe is no failure.
pub fn exit_code(outcome: Result<()>) -> ExitCode {
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            // If stderr is closed too, the exit code is all that is left.
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Whether the reader of the output, such as `head`, has seen all that it wants.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
}

/// Checks, before any long work, that `option` names a place for a file, and none of the `inputs`.
pub fn check_destination(
    option: &str,
    path: &Path,
    inputs: impl IntoIterator<Item = impl AsRef<Path>>,
) -> Result<()> {
    let shown = path.display();
    let names_a_folder = path.to_string_lossy().ends_with(std::path::is_separator);
    ensure!(!path.is_dir() && !names_a_folder, "{option} {shown}: it is a folder");
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    ensure!(folder.is_none_or(Path::is_dir), "{option} {shown}: its folder does not exist");
    if !path.exists() {
        tempfile::tempfile_in(folder.unwrap_or(Path::new(".")))
            .with_context(|| format!("{option} {shown}: cannot write in its folder"))?;
    }
    if let Ok(existing) = fs::canonicalize(path) {
        let is_input =
            inputs.into_iter().any(|input| fs::canonicalize(input).is_ok_and(|i| i == existing));
        ensure!(!is_input, "{option} {shown}: that would overwrite an input");
    }
    Ok(())
}

/// The start of `text`, quoted.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
