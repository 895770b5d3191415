//! The error log, which is the destination of the `log` macros in the master and in every worker.
//!
//! Each record is one line, and is appended in one write, so that the lines of different processes do not
//! mix:
//!
//! ```text
//! 2026-01-31T12:00:00.000Z [info] master 4321: reloaded
//! ```

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use jiff::Timestamp;
use log::{Level, LevelFilter, Metadata, Record};
use parking_lot::RwLock;

use crate::config::ErrorLogConf;

/// The file that `error_log` names cannot be opened.
#[derive(Debug, thiserror::Error)]
#[error("cannot open the log {}: {source}", path.display())]
pub(crate) struct OpenLogError {
    path: PathBuf,
    source: io::Error,
}

struct Logger {
    /// The role and the id of this process, such as `writer 4322`.
    process_name: OnceLock<String>,
    /// `None` means standard error.
    file: RwLock<Option<File>>,
}

static LOGGER: Logger = Logger { process_name: OnceLock::new(), file: RwLock::new(None) };

/// Starts logging to standard error. Each line names this process by `role` and by its id.
pub(super) fn install(role: &str) {
    LOGGER.process_name.get_or_init(|| format!("{role} {}", std::process::id()));
    // A user's own program may have installed a logger already. That logger then stays.
    if log::set_logger(&LOGGER).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}

/// A log that has been opened, and is not yet in use.
///
/// A reload opens the new conf's log first, so that a log that cannot be opened fails the reload before any
/// worker starts. The master switches to the new log only if the reload succeeds.
pub(super) struct LogDestination {
    /// `None` means standard error.
    file: Option<File>,
    level: LevelFilter,
}

impl LogDestination {
    pub(super) fn open(conf: &ErrorLogConf) -> Result<LogDestination, OpenLogError> {
        let file = conf.file.as_deref().map(open_for_append).transpose()?;
        Ok(LogDestination { file, level: conf.level })
    }

    /// Sends this process's records to this destination from now on.
    pub(super) fn activate(self) {
        *LOGGER.file.write() = self.file;
        log::set_max_level(self.level);
    }
}

fn open_for_append(path: &Path) -> Result<File, OpenLogError> {
    let opened = File::options().append(true).create(true).open(path);
    opened.map_err(|source| OpenLogError { path: path.to_owned(), source })
}

/// Opens the conf's log and switches to it, as after a rotation. If that fails, the current log stays in use.
pub(super) fn reopen(conf: &ErrorLogConf) {
    match LogDestination::open(conf) {
        Ok(destination) => destination.activate(),
        Err(error) => log::error!("{error}"),
    }
}

/// Writes `error`, which is ending this process, to standard error, and also to the log if the log is a file.
pub(crate) fn fatal(error: &impl Display) {
    let logs_to_file = LOGGER.file.read().is_some();
    if logs_to_file {
        log::error!("{error}");
    }
    let _ = writeln!(io::stderr(), "shmeter: {error}");
}

impl log::Log for Logger {
    /// Drops the `info`, `debug` and `trace` records of crates other than shmeter's. At those levels Pingora
    /// logs whole headers, including secrets.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= Level::Warn || metadata.target().starts_with("shmeter")
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let process_name = self.process_name.get().map_or("", String::as_str);
        let line = format_line(Timestamp::now(), record.level(), process_name, &record.args().to_string());
        // If the log cannot be written, there is nowhere to report that.
        let _ = match self.file.read().as_ref() {
            Some(mut file) => file.write_all(line.as_bytes()),
            None => io::stderr().write_all(line.as_bytes()),
        };
    }

    /// Does nothing, because no line is ever buffered.
    fn flush(&self) {}
}

/// Formats one line of the log. A message may quote a client, so whatever could forge a second line is
/// escaped.
fn format_line(time: Timestamp, level: Level, process_name: &str, message: &str) -> String {
    const LINE_SEPARATOR: char = '\u{2028}';
    const PARAGRAPH_SEPARATOR: char = '\u{2029}';

    let level = level.as_str().to_ascii_lowercase();
    let mut line = format!("{time:.3} [{level}] {process_name}: ");
    for character in message.chars() {
        if character.is_control() || matches!(character, LINE_SEPARATOR | PARAGRAPH_SEPARATOR) {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line.push('\n');
    line
}

#[cfg(test)]
mod tests {
    use log::Log;

    use super::*;

    #[test]
    fn a_message_with_line_breaks_stays_on_one_line() {
        let line = format_line(Timestamp::UNIX_EPOCH, Level::Warn, "writer 7", "é\nb\u{2028}c");
        assert_eq!(line, "1970-01-01T00:00:00.000Z [warn] writer 7: é\\nb\\u{2028}c\n");
    }

    #[test]
    fn other_crates_are_logged_only_from_warnings_up() {
        let is_enabled =
            |level, target| LOGGER.enabled(&Metadata::builder().level(level).target(target).build());
        assert!(is_enabled(Level::Debug, "shmeter_proxy::supervisor"));
        assert!(is_enabled(Level::Warn, "pingora_core"));
        assert!(!is_enabled(Level::Info, "pingora_core"));
    }
}
