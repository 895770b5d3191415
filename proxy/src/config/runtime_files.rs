//! The files by which a running instance is found: its pid file and its zone. A reload cannot change either.

use std::path::{Path, PathBuf};

use shmeter_pingora::config::{ZoneConf, default_runtime_path};
use shmeter_pingora::syntax::{Block, ConfigSnapshot, Context, DirectiveSpec, Result, Span, Word, values};

pub(super) const DIRECTIVES: &[DirectiveSpec] = &[DirectiveSpec::new("pid", &[Context::Top])];

/// The `pid` and `shm_zone` directives.
pub(crate) struct RuntimeFiles {
    pub(crate) pid: PathBuf,
    /// Where the conf gives the pid file's path, or the start of the conf if the path is the default.
    pub(super) pid_span: Span,
    pub(crate) zone: ZoneConf,
}

impl RuntimeFiles {
    pub(super) fn read(top: Block<'_>, snapshot: &ConfigSnapshot) -> Result<RuntimeFiles> {
        let pid = top.value("pid", |word| values::file_path(word, snapshot))?;
        // The default is a file in `/dev/shm` that is named after the conf's path, with the extension `pid`.
        let pid = pid.unwrap_or_else(|| default_runtime_path(snapshot, "pid"));
        let pid_span = top.argument("pid")?.map(Word::span).unwrap_or_default();
        let zone = ZoneConf::read(top, snapshot)?;
        // `path_span` is where the conf gives the zone's path, and is `None` if the path is the default.
        if let Some(span) = zone.path_span
            && zone.path == pid
        {
            return Err(span.error("the zone and the pid file must be different files"));
        }
        Ok(RuntimeFiles { pid, pid_span, zone })
    }

    /// Fails if writing to the log at `log` would damage one of these files or the conf. The error points at
    /// `span`, which is where the conf names the log.
    pub(super) fn check_log(&self, log: &Path, span: Span, snapshot: &ConfigSnapshot) -> Result<()> {
        if log == self.pid || log == self.zone.path || log == snapshot.path() {
            return Err(span.error("the log must be another file than the conf, the zone and the pid file"));
        }
        Ok(())
    }
}
