//! The flags `-p`, `-g` and `-e`, which change how this process reads a conf.
//!
//! The flags hold for the life of the process, so a reload reads the conf as the start did. An upgrade runs the
//! new program with the same command line, and workers get the flags in the `ConfigSnapshot`, which is the
//! record of all that the conf was built from.

use std::path::Path;
use std::sync::OnceLock;

use shmeter_pingora::syntax::{ConfError, ConfFlags, ConfigSnapshot};

static FLAGS: OnceLock<ConfFlags> = OnceLock::new();

/// Makes `flags` apply to every conf that a command or the master loads from now on.
pub(crate) fn set_flags(flags: ConfFlags) {
    FLAGS.get_or_init(|| flags);
}

/// Creates the snapshot through which the conf at `path` is read, with this process's flags.
pub(super) fn live_snapshot(path: &Path) -> Result<ConfigSnapshot, ConfError> {
    let flags = FLAGS.get().cloned().unwrap_or_default();
    Ok(ConfigSnapshot::live(path)?.with_flags(flags))
}

/// Returns the value of `-e`.
pub(super) fn error_log_flag() -> Option<&'static Path> {
    FLAGS.get()?.error_log.as_deref()
}
