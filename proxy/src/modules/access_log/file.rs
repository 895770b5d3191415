//! The files of the access logs: opening them, writing lines, and opening them again after a rotation.
//!
//! Every writer process opens each file for appending, and writes each line in one system call. So lines from
//! different processes do not mix.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;

use crate::http::{Service, ServiceContext, ServiceError};

/// One file, shared by all of the `access_log`s that name it.
pub(super) struct LogFile {
    pub(super) path: PathBuf,
    /// `None` until the file has been opened. Lines are dropped until then. The lock lets `reopen_files`
    /// replace the file while other threads are logging.
    file: RwLock<Option<File>>,
    /// Whether the last write failed. Of consecutive failures, only the first goes to the error log.
    is_failing: AtomicBool,
}

impl LogFile {
    /// Creates the log without opening the file.
    pub(super) fn new(path: PathBuf) -> LogFile {
        LogFile { path, file: RwLock::default(), is_failing: AtomicBool::new(false) }
    }

    pub(super) fn write_line(&self, line: &[u8]) {
        let written = match self.file.read().as_ref() {
            Some(mut file) => file.write_all(line),
            None => Ok(()),
        };
        let was_failing = self.is_failing.swap(written.is_err(), Relaxed);
        if let Err(error) = written
            && !was_failing
        {
            log::error!("cannot write the access log {}: {error}", self.path.display());
        }
    }

    fn open(&self) -> Result<File, ServiceError> {
        // Under systemd the standard streams are sockets, which cannot be opened by name.
        let opened = match self.path.to_str() {
            Some("/dev/stdout") => io::stdout().as_fd().try_clone_to_owned().map(File::from),
            Some("/dev/stderr") => io::stderr().as_fd().try_clone_to_owned().map(File::from),
            _ => File::options().append(true).create(true).open(&self.path),
        };
        opened.map_err(|source| ServiceError::OpenFile {
            purpose: "access log",
            path: self.path.clone(),
            source,
        })
    }
}

/// All of a conf's access logs.
pub(super) struct LogFiles(pub(super) Vec<Arc<LogFile>>);

impl Service for LogFiles {
    fn check(&self) -> Result<(), ServiceError> {
        for log in &self.0 {
            log.open()?;
        }
        Ok(())
    }

    /// Opens the files in a writer. The master has already opened each one in `check`. If one cannot be
    /// opened any more, the writer serves requests without that log.
    fn start(&self, _context: &ServiceContext) -> Result<(), ServiceError> {
        self.reopen_files();
        Ok(())
    }

    /// If a file cannot be opened again, lines keep going to the file that is already open.
    fn reopen_files(&self) {
        for log in &self.0 {
            match log.open() {
                Ok(file) => *log.file.write() = Some(file),
                Err(error) => log::error!("{error}"),
            }
        }
    }
}
