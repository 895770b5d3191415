//! The error log: one line for each record, in one write, from any process.

use std::fs::File;
use std::io::{self, Write};
use std::sync::OnceLock;

use log::{Level, LevelFilter, Metadata, Record};
use parking_lot::RwLock;

use super::failure::Failure;
use crate::config::ErrorLogConf;

struct Logger {
    /// The process's role and id.
    who: OnceLock<String>,
    file: RwLock<Option<File>>,
}

static LOGGER: Logger = Logger { who: OnceLock::new(), file: RwLock::new(None) };

/// Starts logging to standard error.
pub(crate) fn install(role: &str) {
    LOGGER.who.get_or_init(|| format!("{role} {}", std::process::id()));
    if log::set_logger(&LOGGER).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}

/// An opened log, which is not yet in use.
pub(super) struct Destination(Option<File>, LevelFilter);

impl Destination {
    pub(super) fn open(conf: &ErrorLogConf) -> Result<Destination, Failure> {
        let open = |path| File::options().append(true).create(true).open(path);
        let file = conf.file.as_ref().map(|path| {
            open(path).map_err(|error| format!("cannot open the log {}: {error}", path.display()))
        });
        Ok(Destination(file.transpose()?, conf.level))
    }

    pub(super) fn adopt(self) {
        *LOGGER.file.write() = self.0;
        log::set_max_level(self.1);
    }
}

/// Opens the log again after it has been rotated. If that fails, the old one stays in use.
pub(super) fn reopen(conf: &ErrorLogConf) {
    Destination::open(conf).map_or_else(|error| log::error!("{error}"), Destination::adopt);
}

/// Tells the person who ran the command why it failed, and the log too if that is elsewhere.
pub(crate) fn fatal(failure: &Failure) {
    if LOGGER.file.read().is_some() {
        log::error!("{failure}");
    }
    let _ = writeln!(io::stderr(), "shmeter: {failure}");
}

impl log::Log for Logger {
    /// Below warnings, Pingora logs whole headers, secrets and all.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= Level::Warn || metadata.target().starts_with("shmeter")
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let (level, who) =
            (record.level().as_str().to_ascii_lowercase(), self.who.get().map_or("", String::as_str));
        let mut line = format!("{:.3} [{level}] {who}: ", jiff::Timestamp::now());
        for c in record.args().to_string().chars() {
            if c.is_control() || matches!(c, '\u{2028}' | '\u{2029}') {
                line.extend(c.escape_default());
            } else {
                line.push(c);
            }
        }
        line.push('\n');
        // There is nowhere to report that the log cannot be written.
        let _ = match self.file.read().as_ref() {
            Some(mut file) => file.write_all(line.as_bytes()),
            None => io::stderr().write_all(line.as_bytes()),
        };
    }

    fn flush(&self) {}
}
