//! The error log, which is the destination of the `log` macros in the master and in every worker.
//!
//! Each record is one line, which is queued for a background thread to write. See [`crate::logs`].
//!
//! ```text
//! 2026-01-31T12:00:00.000Z [info] master 4321: reloaded
//! ```

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::Display;
use std::io::{self, Write};
use std::panic::PanicHookInfo;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use log::{Level, LevelFilter, Metadata, Record};
use parking_lot::RwLock;

use super::proxy_definition::ProxyDefinition;
use crate::config::ErrorLogConf;
use crate::logs::{self, Buffering, Destination, Log, LogKind, OpenLogError};

/// The longest that the master, or a worker that has failed, waits for its last lines to be written.
const EXIT_FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// The longest that a panicking thread waits for its message to be written, in case the process aborts next.
const PANIC_FLUSH_TIMEOUT: Duration = Duration::from_millis(50);

struct Logger {
    /// The role and the id of this process, such as `writer 4322`.
    process_name: OnceLock<String>,
    /// Standard error, which gets panics and fatal errors wherever the conf sends the log.
    stderr: OnceLock<Arc<Log>>,
    active: RwLock<Vec<LeveledLog>>,
}

/// One `error_log` that has been started.
struct LeveledLog {
    log: Arc<Log>,
    level: LevelFilter,
}

static LOGGER: Logger =
    Logger { process_name: OnceLock::new(), stderr: OnceLock::new(), active: RwLock::new(Vec::new()) };

/// Starts logging to standard error. Each line names this process by `role` and by its id.
pub(super) fn install(role: &str, proxy: &ProxyDefinition) -> io::Result<()> {
    LOGGER.process_name.get_or_init(|| format!("{role} {}", std::process::id()));
    let stderr =
        Log::start(LogKind::Error, Destination::Stderr, Buffering::NONE).map_err(io::Error::other)?;
    let stderr = LOGGER.stderr.get_or_init(|| Arc::new(stderr)).clone();
    *LOGGER.active.write() = vec![LeveledLog { log: stderr, level: LevelFilter::Info }];

    // A user's own program may have installed a logger or a panic hook already. Those then stay.
    if log::set_logger(&LOGGER).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
    if proxy.custom.is_none() {
        std::panic::set_hook(Box::new(log_panic));
    }
    Ok(())
}

/// A conf's error logs, which have been started and are not yet in use.
///
/// A reload opens the new conf's logs first, so that a log that cannot be opened fails the reload before any
/// worker starts. The master switches to the new logs only if the reload succeeds.
pub(super) struct LogDestination(Vec<LeveledLog>);

impl LogDestination {
    pub(super) fn open(conf: &ErrorLogConf) -> Result<LogDestination, OpenLogError> {
        logs::create_files(LogKind::Error, conf.logs.iter().map(|log| log.destination.clone()).collect())?;
        let mut opened = Vec::new();
        for wanted in &conf.logs {
            // A log that is already running is kept, so that its lines stay in order.
            let log = match LOGGER.find(&wanted.destination) {
                Some(log) => log,
                None => Arc::new(Log::start(LogKind::Error, wanted.destination.clone(), Buffering::NONE)?),
            };
            opened.push(LeveledLog { log, level: wanted.level });
        }
        Ok(LogDestination(opened))
    }

    /// Sends this process's records to these logs from now on. A log that was already running opens its file
    /// again.
    pub(super) fn activate(self) {
        let max_level = self.0.iter().map(|active| active.level).max();
        *LOGGER.active.write() = self.0;
        log::set_max_level(max_level.unwrap_or(LevelFilter::Off));
        LOGGER.reopen_active();
    }
}

/// Opens the conf's logs and switches to them, as after a rotation. If that fails, the current logs stay in
/// use.
pub(super) fn reopen(conf: &ErrorLogConf) {
    // Opening the files is left to each log's own thread if possible, because a disk may be slow.
    if LOGGER.is_using(conf) {
        LOGGER.reopen_active();
        return;
    }
    match LogDestination::open(conf) {
        Ok(destination) => destination.activate(),
        Err(error) => log::error!("{error}"),
    }
}

/// Writes `error`, which is ending this process, to standard error, and also to the log if that is elsewhere.
pub(crate) fn fatal(error: &impl Display) {
    let text = format!("shmeter: {error}\n");
    let Some(stderr) = LOGGER.stderr.get() else {
        // This is a command such as `shmeter -t`, whose output may wait for its reader.
        let _ = io::stderr().write_all(text.as_bytes());
        return;
    };
    if LOGGER.logs_elsewhere_than_stderr() {
        log::error!("{error}");
    }
    stderr.write(text.as_bytes(), None);
    log::Log::flush(&LOGGER);
}

/// Waits a short while for the queued lines when it is dropped, even by a panic.
pub(super) struct FlushOnExit;

impl Drop for FlushOnExit {
    fn drop(&mut self) {
        log::Log::flush(&LOGGER);
    }
}

/// Takes the place of Rust's own panic hook, which would wait for as long as standard error is blocked.
fn log_panic(panic: &PanicHookInfo<'_>) {
    let thread = std::thread::current();
    let message = format!("thread '{}' {panic}", thread.name().unwrap_or("<unnamed>"));
    if LOGGER.logs_elsewhere_than_stderr() {
        log::error!("{message}");
    }
    let backtrace = Backtrace::capture();
    let text = match backtrace.status() {
        BacktraceStatus::Captured => format!("{message}\n{backtrace}\n"),
        _ => format!("{message}\n"),
    };
    if let Some(stderr) = LOGGER.stderr.get() {
        stderr.write(text.as_bytes(), None);
    }
    logs::flush(PANIC_FLUSH_TIMEOUT);
}

impl Logger {
    /// Returns the running log that writes to `destination`.
    fn find(&self, destination: &Destination) -> Option<Arc<Log>> {
        let active = self.active.read();
        let mut running = active.iter().map(|active| &active.log).chain(self.stderr.get());
        running.find(|log| log.destination() == destination).cloned()
    }

    /// Returns whether the active logs are exactly those of `conf`.
    fn is_using(&self, conf: &ErrorLogConf) -> bool {
        let wanted = conf.logs.iter().map(|wanted| (&wanted.destination, wanted.level));
        self.active.read().iter().map(|active| (active.log.destination(), active.level)).eq(wanted)
    }

    fn logs_elsewhere_than_stderr(&self) -> bool {
        self.active.read().iter().any(|active| *active.log.destination() != Destination::Stderr)
    }

    fn reopen_active(&self) {
        for active in self.active.read().iter() {
            active.log.reopen();
        }
    }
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
        if logs::write_to_request_logs(line.as_bytes(), record.level()) {
            return;
        }
        for active in self.active.read().iter() {
            if record.level() <= active.level {
                active.log.write(line.as_bytes(), Some(record.level()));
            }
        }
    }

    /// Waits a short while for the queued lines to be written.
    fn flush(&self) {
        logs::flush(EXIT_FLUSH_TIMEOUT);
    }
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
    use log::Log as _;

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
