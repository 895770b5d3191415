//! Where a log goes, as the first argument of `access_log` or `error_log` gives it.

use std::fmt;
use std::path::{Path, PathBuf};

use shmeter_pingora::syntax::{ConfigSnapshot, Result, Word, values};

use super::syslog::Syslog;

/// Where a log's lines go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Destination {
    /// The standard output that the process has inherited.
    Stdout,
    /// The standard error that the process has inherited.
    Stderr,
    /// A regular file, a named pipe or a device.
    Path(PathBuf),
    Syslog(Syslog),
}

impl Destination {
    /// Reads `syslog:PARAMETERS` or a path.
    pub(crate) fn read(word: &Word, snapshot: &mut ConfigSnapshot) -> Result<Destination> {
        if word.text().starts_with(Syslog::PREFIX) {
            return Syslog::read(word, snapshot).map(Destination::Syslog);
        }
        Ok(Destination::of_path(&values::file_path(word, snapshot)?))
    }

    /// Returns the destination for an absolute path.
    pub(crate) fn of_path(path: &Path) -> Destination {
        // Under systemd the standard streams are sockets, which cannot be opened by name.
        match path.to_str() {
            Some("/dev/stdout" | "/dev/fd/1" | "/proc/self/fd/1") => Destination::Stdout,
            Some("/dev/stderr" | "/dev/fd/2" | "/proc/self/fd/2") => Destination::Stderr,
            _ => Destination::Path(path.to_owned()),
        }
    }

    /// Returns the path of the file that holds the log, and that nothing else may write to. A device such as
    /// `/dev/null` holds nothing, and can be shared.
    ///
    /// Only the path's text is looked at, so that the master and its workers always reach the same answer.
    pub(crate) fn own_file(&self) -> Option<&Path> {
        let Destination::Path(path) = self else { return None };
        // `/dev/shm` is a file system for ordinary files, and is where the zone is by default.
        let is_device = path.starts_with("/dev") && !path.starts_with("/dev/shm");
        if is_device { None } else { Some(path) }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Destination::Stdout => formatter.write_str("/dev/stdout"),
            Destination::Stderr => formatter.write_str("/dev/stderr"),
            Destination::Path(path) => path.display().fmt(formatter),
            Destination::Syslog(syslog) => write!(formatter, "{}server={}", Syslog::PREFIX, syslog.server),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_in_dev_shm_is_not_a_device() {
        let is_own_file = |path: &str| Destination::Path(path.into()).own_file().is_some();
        assert!(is_own_file("/dev/shm/access.log"));
        assert!(is_own_file("/devel/access.log"));
        assert!(!is_own_file("/dev/null"));
    }
}
