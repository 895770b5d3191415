//! The `.reload` file beside the pid file, in which the master records how its latest reload went.
//!
//! A signal has no reply, so `shmeter -s reload` polls this file after it has sent `SIGHUP`. The command may
//! be of another version than the master, so the file's JSON must not change:
//!
//! ```json
//! {"began":[5123,250000000],"result":{"Err":"changing the pid file takes a restart"}}
//! ```

use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::time::ClockId;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::file;

/// A reading of the system's monotonic clock, as seconds and nanoseconds.
///
/// Unlike an `Instant`, this can be passed to another process and compared there.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(crate) struct MonotonicTime(pub(super) i64, pub(super) i64);

impl MonotonicTime {
    pub(crate) fn now() -> MonotonicTime {
        let now = rustix::time::clock_gettime(ClockId::Monotonic);
        MonotonicTime(now.tv_sec, now.tv_nsec)
    }
}

/// How one reload went.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ReloadOutcome {
    /// When the master began the reload, which is before it read the conf. `shmeter -s reload` accepts the
    /// outcome only if it asked at or before this time, because a reload that began earlier may have missed
    /// the user's edit.
    pub(crate) began: MonotonicTime,
    /// The error is the message for the person who asked for the reload.
    pub(crate) result: Result<(), String>,
}

impl ReloadOutcome {
    /// Returns the path of the reload file that goes with `pid_file`.
    pub(super) fn path(pid_file: &Path) -> PathBuf {
        let mut path = pid_file.as_os_str().to_owned();
        path.push(".reload");
        PathBuf::from(path)
    }

    /// Replaces the reload file in one step, so that a command never reads half of an outcome.
    pub(super) fn write(&self, pid_file: &Path) -> io::Result<()> {
        let folder = pid_file.parent().unwrap_or(pid_file);
        let mut temporary = NamedTempFile::new_in(folder)?;
        temporary.write_all(&serde_json::to_vec(self)?)?;
        temporary.persist(ReloadOutcome::path(pid_file))?;
        Ok(())
    }

    /// Reads the reload file. The file does not exist until the master's first reload has ended.
    pub(super) fn read(pid_file: &Path) -> io::Result<ReloadOutcome> {
        let file = file::open(&ReloadOutcome::path(pid_file), OFlags::RDONLY)?;
        Ok(serde_json::from_reader(BufReader::new(file))?)
    }
}
