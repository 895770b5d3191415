//! The destinations of the access logs, and their life in the master and in each writer.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::http::{Service, ServiceContext, ServiceError};
use crate::logs::{self, Buffering, Destination, Layout, Log, LogKind};

/// The buffering of a log that has no `buffer=`. The wait is too short to notice, and under load it saves a
/// thread switch and a write for nearly every request.
const DEFAULT_BUFFERING: Buffering = Buffering { size: 32 << 10, max_age: Some(Duration::from_millis(2)) };

/// One destination, shared by all of the `access_log`s that name it.
pub(super) struct LogFile {
    pub(super) destination: Destination,
    /// Set if any of those directives has `buffer=`. As in nginx, the buffer belongs to the file.
    pub(super) buffering: OnceLock<Buffering>,
    /// How the lines are stored. It is set if the path has variables, or if a directive has `gzip`.
    pub(super) layout: OnceLock<Layout>,
    /// Set when a writer starts. The master logs no requests.
    log: OnceLock<Log>,
}

impl LogFile {
    /// Creates the log without opening its destination.
    pub(super) fn new(destination: Destination) -> LogFile {
        LogFile { destination, buffering: OnceLock::new(), layout: OnceLock::new(), log: OnceLock::new() }
    }

    /// Returns the running log, or `None` in a process that logs no requests.
    pub(super) fn log(&self) -> Option<&Log> {
        self.log.get()
    }

    /// Returns whether the destination is only the pattern for the paths of many files.
    pub(super) fn has_variables(&self) -> bool {
        matches!(self.layout.get(), Some(Layout::ManyFiles(_)))
    }
}

/// All of a conf's access logs.
pub(super) struct LogFiles(pub(super) Vec<Arc<LogFile>>);

impl Service for LogFiles {
    fn check(&self) -> Result<(), ServiceError> {
        let fixed_files = self.0.iter().filter(|file| !file.has_variables());
        let destinations = fixed_files.map(|file| file.destination.clone()).collect();
        Ok(logs::create_files(LogKind::Access, destinations)?)
    }

    /// Starts the logs in a writer. If one cannot be opened any more, the writer still serves requests, and
    /// counts that log's lines as dropped.
    fn start(&self, _context: &ServiceContext) -> Result<(), ServiceError> {
        for file in &self.0 {
            let buffering = file.buffering.get().copied().unwrap_or(DEFAULT_BUFFERING);
            let layout = file.layout.get().copied().unwrap_or(Layout::Plain);
            let log = Log::start_with_layout(LogKind::Access, file.destination.clone(), buffering, layout)?;
            file.log.get_or_init(|| log);
        }
        Ok(())
    }

    fn reopen_files(&self) {
        for log in self.0.iter().filter_map(|file| file.log.get()) {
            log.reopen();
        }
    }
}
