//! The master's phases during an upgrade, in the old program and in the new. `upgrade/mod.rs` describes the
//! upgrade as a whole.
//!
//! ```text
//! old program:  Serving --> Trial --> LeavingProgram            Serving
//!                             |             | execve              ^
//!                             | fails       v                     | execve
//! new program:                v         TakingOver --> RollingBack
//!                          Serving          |
//!                                           v
//!                                      HandingOver --> Serving
//! ```
//!
//! A *generation* is one loading of the conf, with the workers that run it.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::mpsc;

use super::child::ChildProcess;
use super::error::{ReloadError, UpgradeError};
use super::lifecycle::{HANDOVER_TIMEOUT, Master};
use super::phase::Phase;
use super::upgrade::{
    self, Files, Handoff, PROTOCOL, ProgramStamp, ReceivedHandoff, Resources, Trial, WorkerExit, WorkerRecord,
};
use super::{reload, systemd};
use crate::supervisor::pid_file::{Change, MonotonicTime};
use crate::supervisor::pool::{ChildEvent, WorkerPool, WorkerProcess};
use crate::supervisor::signals::{BlockedSignals, Signals};

/// Any wait lets the runtime pass on the signals that have been caught, and send the queued commands.
const SETTLING_TIME: Duration = Duration::from_millis(1);

/// The old program's part.
impl Master<'_> {
    /// Starts the trial of the installed program.
    pub(super) fn begin_upgrade(&mut self) {
        self.is_upgrade_requested = false;
        let began = MonotonicTime::now();
        systemd::notify_reloading();
        log::info!("upgrading to the program at {}", self.resources.invocation.program.display());
        match self.start_trial() {
            Ok((trial, stamp)) => self.phase = Phase::Trial { began, trial, stamp },
            Err(error) => self.fail_upgrade(began, error),
        }
    }

    fn start_trial(&self) -> Result<(Trial, ProgramStamp), UpgradeError> {
        let stamp = self.stamp_of_installed_program()?;
        let mut files = Files::default();
        let resources = self.share_resources(&mut files);
        Ok((Trial::start(&self.resources.invocation, resources, files)?, stamp))
    }

    fn stamp_of_installed_program(&self) -> Result<ProgramStamp, UpgradeError> {
        let program = &self.resources.invocation.program;
        ProgramStamp::of(program).map_err(|source| UpgradeError::Execute { program: program.clone(), source })
    }

    /// Moves on from a trial that has ended. Returns whether there was such a trial.
    pub(super) fn try_end_trial(&mut self) -> bool {
        let Phase::Trial { began, ref mut trial, stamp } = self.phase else {
            return false;
        };
        match trial.take_result() {
            None => return false,
            Some(Ok(())) => self.phase = Phase::LeavingProgram { began, stamp },
            Some(Err(error)) => self.fail_upgrade(began, error),
        }
        true
    }

    /// Returns to serving the old conf after a failed upgrade.
    pub(super) fn fail_upgrade(&mut self, began: MonotonicTime, error: UpgradeError) {
        // The new program may have declared the new conf's metrics, so this removes them.
        self.current.claim_zone();
        self.end_change(Change::Upgrade, began, Err(error.to_string()));
    }

    /// Executes the program that has passed its trial. Returns only after a failure.
    fn execute_new_program(
        &self,
        began: MonotonicTime,
        tried: ProgramStamp,
    ) -> Result<Infallible, UpgradeError> {
        let mut files = Files::default();
        let invocation = &self.resources.invocation;
        let pid_file = self.resources.pid_file.share()?;
        let handoff = Handoff {
            resources: self.share_resources(&mut files),
            began,
            program: invocation.program.clone(),
            arguments: invocation.arguments.iter().map(|argument| argument.as_bytes().to_vec()).collect(),
            environment: upgrade::environment_for_handoff(),
            zone_lock: self.resources.zone_lock.clone().map(|lock| files.add(lock)),
            pid_file: files.add(pid_file.locked_file),
            outcome_socket: pid_file.outcome_socket.map(|socket| files.add(socket)),
            outcomes: pid_file.outcomes,
            workers: share_workers(&self.pool, &mut files),
            is_reload_requested: self.is_reload_requested,
            is_upgrade_requested: self.is_upgrade_requested,
            old_program: files.add(upgrade::open_running_program()?),
            old_conf: files.add(upgrade::write_json_file(&*self.current.conf.snapshot)?),
            failure: None,
        };
        if self.stamp_of_installed_program()? != tried {
            return Err(UpgradeError::ProgramChanged);
        }
        let Err(source) = handoff.execute(&invocation.program, &files);
        Err(UpgradeError::Execute { program: invocation.program.clone(), source })
    }

    fn share_resources(&self, files: &mut Files) -> Resources {
        let current = &self.current;
        let mut sockets = BTreeMap::new();
        for (&address, socket) in current.sockets.iter() {
            sockets.insert(address, files.add(socket.clone()));
        }
        Resources {
            protocol: PROTOCOL,
            conf_path: current.conf.snapshot.path().to_owned(),
            fixed: reload::fixed_settings(&current.conf),
            zone: files.add(current.zone_descriptor.clone()),
            handover_file: files.add(current.instance.handover_file.clone()),
            sockets,
        }
    }

    /// Goes on with the old workers, after the new program has given up and executed this program again.
    fn resume_after_rollback(&mut self, began: MonotonicTime, failure: String) {
        self.pool.replace_missing_workers(&self.current, Instant::now());
        // The new program's workers may still be draining.
        self.needs_zone_cleanup = true;
        self.fail_upgrade(began, UpgradeError::Refused(failure));
    }
}

/// The new program's part.
impl Master<'_> {
    /// Carries on the upgrade that the previous program of this process has handed over.
    pub(super) fn continue_upgrade(&mut self, mut received: Box<ReceivedHandoff>) {
        self.is_reload_requested = received.handoff.is_reload_requested;
        self.is_upgrade_requested = received.handoff.is_upgrade_requested;
        if let Some(failure) = received.handoff.failure.take() {
            self.resume_after_rollback(received.handoff.began, failure);
            return;
        }
        self.phase = Phase::TakingOver(received);
        if let Err(error) = self.pool.spawn_generation(&self.current, Instant::now()) {
            self.begin_rollback(error.into());
        }
    }

    /// Retires the old workers, now that the new workers are ready.
    pub(super) fn complete_takeover(&mut self, began: MonotonicTime) {
        self.retire_other_generations();
        let deadline = Instant::now() + HANDOVER_TIMEOUT;
        self.phase = Phase::HandingOver { change: Change::Upgrade, began, deadline };
    }

    /// Gives up the takeover that is under way, and retires the new workers.
    pub(super) fn begin_rollback(&mut self, error: ReloadError) {
        let Phase::TakingOver(received) = std::mem::replace(&mut self.phase, Phase::Serving) else {
            return;
        };
        let now = Instant::now();
        self.pool.drain_generation(self.current.id, now + self.current.conf.processes.shutdown_timeout);
        self.phase =
            Phase::RollingBack { received, failure: error.to_string(), deadline: now + HANDOVER_TIMEOUT };
    }

    /// Executes the old program again. If even that fails, this program goes on with the old workers.
    fn execute_old_program(&mut self, mut received: Box<ReceivedHandoff>, failure: String) {
        received.handoff.workers = share_workers(&self.pool, &mut received.files);
        received.handoff.is_reload_requested = self.is_reload_requested;
        received.handoff.is_upgrade_requested = self.is_upgrade_requested;
        let Err(error) = received.roll_back(failure.clone());
        log::error!("cannot return to the old program, so the new one supervises the old workers: {error}");
        self.end_change(Change::Upgrade, received.handoff.began, Err(failure));
    }
}

/// Changing programs, in either direction.
impl Master<'_> {
    /// Returns whether the next step is to execute another program.
    pub(super) fn is_due_to_change_program(&self) -> bool {
        match self.phase {
            // A worker that is starting may not have been sent its conf yet, and no other program can send it.
            Phase::LeavingProgram { .. } => !self.pool.has_starting_workers(),
            Phase::RollingBack { deadline, .. } => {
                deadline <= Instant::now() || self.pool.have_retired_workers_stopped_accepting()
            }
            _ => false,
        }
    }

    /// Executes the other program. Returns after a failure, or if a last signal has begun a shutdown.
    pub(super) async fn change_program(
        &mut self,
        signals: &mut Signals,
        events: &mut mpsc::UnboundedReceiver<ChildEvent>,
    ) {
        // A signal that this program has caught would be lost with the program, so those are handled first.
        // A blocked signal stays pending for the next program.
        let _blocked = BlockedSignals::new();
        tokio::time::sleep(SETTLING_TIME).await;
        while let Some(signal) = signals.next().now_or_never() {
            self.handle_signal(signal);
        }
        while let Ok(event) = events.try_recv() {
            self.handle_event(event);
        }

        match std::mem::replace(&mut self.phase, Phase::Serving) {
            Phase::LeavingProgram { began, stamp } => {
                let Err(error) = self.execute_new_program(began, stamp);
                self.fail_upgrade(began, error);
            }
            Phase::RollingBack { received, failure, .. } => self.execute_old_program(received, failure),
            shutting_down => self.phase = shutting_down,
        }
    }
}

fn share_workers(pool: &WorkerPool<ChildProcess>, files: &mut Files) -> Vec<WorkerRecord> {
    let mut records = Vec::new();
    for worker in pool.summaries() {
        let exit = worker.exit.map(|(mode, deadline)| {
            let time_left = deadline.saturating_duration_since(Instant::now());
            WorkerExit { mode, millis_left: time_left.as_millis() as u64 }
        });
        let control_socket = files.add(worker.process.control_socket());
        records.push(WorkerRecord { pid: worker.process.pid(), role: worker.role, control_socket, exit });
    }
    records
}
