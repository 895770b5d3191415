//! The master's part in the history that the status page shows: its starts, reloads and replaced workers.

use std::io;

use shmeter::shm;
use shmeter_pingora::admin::api_types::history::EventKind;
use shmeter_pingora::admin::{HistoryError, HistoryFile};

use crate::config::Conf;
use crate::supervisor::pid_file::Change;

/// Adds events to the history file. It holds `None` if the file cannot be opened.
pub(super) struct EventRecorder(Option<HistoryFile>);

#[derive(Debug, thiserror::Error)]
enum OpenError {
    #[error(transparent)]
    File(#[from] HistoryError),
    #[error("cannot give the file to the workers' user: {0}")]
    Owner(#[from] io::Error),
}

impl EventRecorder {
    /// Opens the history file, and creates it for the readers, which may not be allowed to.
    ///
    /// An instance serves without a history rather than not at all, so a failure is only logged.
    pub(super) fn open(conf: &Conf) -> EventRecorder {
        let file = open_for_workers(conf).inspect_err(|error| log::warn!("cannot open the history: {error}"));
        EventRecorder(file.ok())
    }

    pub(super) fn record(&self, kind: EventKind) {
        if let Some(file) = &self.0 {
            file.record_event(kind);
        }
    }

    pub(super) fn record_change(&self, change: Change, is_successful: bool) {
        self.record(match change {
            _ if !is_successful => EventKind::FailedReload,
            Change::Reload => EventKind::Reload,
            Change::Upgrade => EventKind::Upgrade,
        });
    }
}

fn open_for_workers(conf: &Conf) -> Result<HistoryFile, OpenError> {
    let Some(user) = &conf.processes.worker.user else { return Ok(HistoryFile::open(&conf.zone.path)?) };
    shm::trust_zones_of(user.uid.as_raw());
    let file = HistoryFile::open(&conf.zone.path)?;
    std::os::unix::fs::fchown(file.descriptor()?, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
    Ok(file)
}
