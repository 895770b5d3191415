//! The master's steps in a shutdown. `lifecycle.rs` decides when each is due.
//!
//! To *retire* a worker is to tell it to exit, in one of two modes: to *drain* is to let open requests
//! finish, and to *stop* is to cut them off. The writers, which proxy requests, are retired before the
//! readers, so that a reader can still flush what the last requests have counted.

use std::time::{Duration, Instant};

use shmeter_pingora::admin::Role;

use super::error::ReloadError;
use super::lifecycle::Master;
use super::phase::Phase;
use super::systemd;
use crate::supervisor::pid_file::{Change, MonotonicTime, Outcome};
use crate::supervisor::pool::{ExitMode, MIN_FLUSH_TIMEOUT, WRITER_STOP_TIMEOUT};

/// How long readers drain at a shutdown. If the writers use up `shutdown_timeout`, the readers still get this
/// and then `MIN_FLUSH_TIMEOUT` (3 seconds). With the default of 25 seconds, that makes 30 in all.
const READER_DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

impl Master<'_> {
    /// Ends any reload or upgrade that is under way, logs `message`, and tells systemd that the instance is
    /// shutting down.
    pub(super) fn announce_shutdown(&mut self, message: &str) {
        match self.phase {
            Phase::Reloading { .. } => self.abandon_reload(ReloadError::ShuttingDown),
            Phase::Trial { began, .. } | Phase::LeavingProgram { began, .. } => {
                self.fail_upgrade(began, ReloadError::ShuttingDown.into());
            }
            // There is no need to return to the old program, as this one can retire the workers of both.
            Phase::TakingOver(ref received) | Phase::RollingBack { ref received, .. } => {
                let result = Err(ReloadError::ShuttingDown.to_string());
                self.end_change(Change::Upgrade, received.handoff.began, result);
            }
            Phase::HandingOver { change, began, .. } => self.end_change(change, began, Ok(())),
            _ => {}
        }
        if !self.is_shutting_down() {
            // A worker that failed when an earlier reload retired it must not fail this shutdown, so that
            // failure is discarded.
            self.pool.take_retirement_failure();
        }
        log::info!("{message}");
        systemd::notify_stopping();
    }

    /// Answers the requests for a reload or an upgrade that have come too late.
    pub(super) fn refuse_requested_changes(&mut self) {
        for (change, is_requested) in [
            (Change::Reload, &mut self.is_reload_requested),
            (Change::Upgrade, &mut self.is_upgrade_requested),
        ] {
            if std::mem::take(is_requested) {
                let result = Err(ReloadError::ShuttingDown.to_string());
                self.resources.pid_file.publish(change, Outcome { began: MonotonicTime::now(), result });
            }
        }
    }

    /// Ends the instance without waiting for open requests. This also hastens a shutdown that is under way.
    pub(super) fn stop(&mut self) {
        if matches!(self.phase, Phase::RetiringReaders) {
            self.retire_role(Role::Reader, ExitMode::Stop, MIN_FLUSH_TIMEOUT);
        } else {
            self.retire_writers(ExitMode::Stop, WRITER_STOP_TIMEOUT);
        }
    }

    pub(super) fn retire_writers(&mut self, mode: ExitMode, timeout: Duration) {
        self.retire_role(Role::Writer, mode, timeout);
        let since = match self.phase {
            Phase::RetiringWriters { since, .. } => since,
            _ => Instant::now(),
        };
        self.phase = Phase::RetiringWriters { since, mode };
    }

    /// Has the readers flush for the last time and exit, now that no writer is left.
    pub(super) fn retire_readers_after_writers(&mut self, writers_retired_at: Instant, mode: ExitMode) {
        // `request_final_flush` starts a reader if none is serving. After a failed start, that reader would
        // probably fail as well.
        if self.startup_failure.is_none() {
            self.pool.request_final_flush(&self.current, Instant::now());
        }

        // The last flush may have to wait for a slow sink, so it gets the part of `shutdown_timeout` that the
        // writers have not used.
        let time_left =
            self.current.conf.processes.shutdown_timeout.saturating_sub(writers_retired_at.elapsed());
        let flush_timeout = time_left.max(MIN_FLUSH_TIMEOUT);
        self.pool.set_flush_timeout(flush_timeout);

        // A reader that overruns its drain is told to stop, and then still has `flush_timeout` to exit.
        let timeout = match mode {
            ExitMode::Drain => READER_DRAIN_TIMEOUT,
            ExitMode::Stop => flush_timeout,
        };
        self.retire_role(Role::Reader, mode, timeout);
        self.phase = Phase::RetiringReaders;
    }

    /// Closes the master's copies of the sockets of `role`, and tells that role's workers to exit within
    /// `timeout`.
    fn retire_role(&mut self, role: Role, mode: ExitMode, timeout: Duration) {
        self.current.sockets.close(&self.current.conf, role);
        self.pool.retire_role(role, mode, Instant::now() + timeout);
    }
}
