//! The `.reload` file beside the pid file, in which the master records how its latest reload went.
//!
//! The first release has no outcome socket (`socket.rs`), and knows only this file. So the master writes the
//! file for that release's `shmeter -s reload`, and the command reads it for that release's master:
//!
//! ```json
//! {"began":[5123,250000000],"result":{"Err":"changing the pid file takes a restart"}}
//! ```

use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use tempfile::NamedTempFile;

use super::file;
use super::outcome::Outcome;

/// Returns the path of the reload file that goes with `pid_file`.
pub(super) fn path(pid_file: &Path) -> PathBuf {
    file::with_suffix(pid_file, ".reload")
}

/// Replaces the reload file in one step, so that a command never reads half of an outcome.
pub(super) fn write(pid_file: &Path, outcome: &Outcome) -> io::Result<()> {
    let folder = pid_file.parent().unwrap_or(pid_file);
    let mut temporary = NamedTempFile::new_in(folder)?;
    temporary.write_all(&serde_json::to_vec(outcome)?)?;
    temporary.persist(path(pid_file))?;
    Ok(())
}

/// Reads the reload file. The file does not exist until the master's first reload has ended.
pub(super) fn read(pid_file: &Path) -> io::Result<Outcome> {
    let file = file::open(&path(pid_file), OFlags::RDONLY)?;
    Ok(serde_json::from_reader(BufReader::new(file))?)
}
