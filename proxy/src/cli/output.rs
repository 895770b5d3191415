//! Prints a command's result to standard output.

use std::io::{self, Write};

use super::error::CommandError;

/// Prints `text`, ending it with exactly one newline.
///
/// A closed pipe is not an error, so that a pipeline such as `shmeter status | head -1` ends quietly.
pub(super) fn print(text: &str) -> Result<(), CommandError> {
    match writeln!(io::stdout(), "{}", text.trim_end_matches('\n')) {
        Ok(()) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        Err(error) => Err(CommandError::Io(error)),
    }
}
