//! What the examples share: running as a command, reading text, and checking where output goes.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use unicode_normalization::{UnicodeNormalization, is_nfc};

/// An example, as a function of its arguments and of the place for its report.
pub type Run<A> = fn(&A, &mut dyn Write) -> Result<()>;

/// Set by [`main`], so that tests draw no progress bars.
static IS_COMMAND: AtomicBool = AtomicBool::new(false);

/// Runs an example as a command. A closed pipe, as in `example | head`, is not a failure.
pub fn main<A: Parser>(run: Run<A>) -> ExitCode {
    IS_COMMAND.store(true, Relaxed);
    match run(&A::parse(), &mut io::stdout()) {
        Err(error) if !is_closed_pipe(&error) => {
            // If stderr is closed too, the exit code is all that is left.
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Whether the reader of the output has gone away.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe)
}

/// Runs an example in a test, and returns what it prints.
pub fn output<A: Parser>(run: Run<A>, arguments: &[&str]) -> Result<String> {
    let mut out = Vec::new();
    run(&A::try_parse_from([&["example"], arguments].concat())?, &mut out)?;
    Ok(String::from_utf8(out)?)
}

/// Asserts, in a test, that `result` is an error whose message holds `cause`.
#[track_caller]
pub fn assert_fails<T>(result: Result<T>, cause: &str) {
    let message = result.map_or_else(|error| format!("{error:#}"), |_| "it succeeds".into());
    assert!(message.contains(cause), "{message:?} does not hold {cause:?}");
}

/// A bar for `len` steps of a task. It disappears when it is dropped.
pub fn progress_bar(task: &'static str, len: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {msg}{eta} left");
    let bar = if IS_COMMAND.load(Relaxed) { ProgressBar::new(0) } else { ProgressBar::hidden() };
    let bar = bar.with_style(style.expect("the template is valid")).with_prefix(task);
    bar.set_length(len as u64);
    bar
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark, into [`composed`] text whose lines end in `\n`.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace(if text.contains('\n') { "\r\n" } else { "\r" }, "\n");
    // The decoder puts U+FFFD in place of each byte that it cannot read.
    if let Some(at) = text.find(|c| c == '\0' || (is_malformed && c == '\u{fffd}')) {
        let line = text[..at].split('\n').count();
        bail!("line {line}: a NUL or undecodable byte; save the file as plain, uncompressed UTF-8");
    }
    Ok(composed(&text))
}

/// The text in Unicode's form NFC, so that `é` is one word however it was typed.
pub fn composed(text: &str) -> String {
    if is_nfc(text) { text.to_owned() } else { text.nfc().collect() }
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
