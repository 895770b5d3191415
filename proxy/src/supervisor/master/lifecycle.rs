//! The master's state machine: starting, serving, reloading and shutting down.
//!
//! ```text
//!                    SIGHUP                   the new workers are ready
//! Starting --> Serving ----> Reloading ------------------------------------> HandingOver
//!               |  ^             | the reload fails                              |
//!               |  +-------------+-----------------------------------------------+
//!               | SIGTERM, SIGQUIT                      the old workers have stopped accepting
//!               v
//!        DelayingShutdown --> RetiringWriters --> RetiringReaders --> exit
//! ```
//!
//! An upgrade also begins and ends in `Serving`. Its phases are in `upgrading.rs`.
//!
//! A shutdown can begin in any phase. `SIGINT`, or a failure to start, goes straight to `RetiringWriters`.
//! The steps of a shutdown are in `shutdown.rs`.
//!
//! To *retire* a worker is to tell it to exit, in one of two modes: to *drain* is to let open requests
//! finish, and to *stop* is to cut them off. The writers, which proxy requests, are retired before the
//! readers, so that a reader can still flush what the last requests have counted.
//!
//! A *generation* is one loading of the conf, with the workers that run it. This file decides when a
//! generation or a role starts and retires. The [`WorkerPool`] watches each worker, and kills or replaces it.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use shmeter_pingora::admin::Role;
use shmeter_pingora::admin::api_types::history::EventKind;
use shmeter_pingora::builtin;
use tokio::sync::mpsc;
use tokio::time::MissedTickBehavior;

use super::child::ChildProcess;
use super::error::{MasterError, ReloadError};
use super::generation::Generation;
use super::phase::Phase;
use super::reload::{self, PreparedReload};
use super::upgrade::{Invocation, ReceivedHandoff};
use super::upkeep::MetricsUpkeep;
use super::{daemon, sockets, systemd};
use crate::supervisor::control::Command;
use crate::supervisor::logger;
use crate::supervisor::pid_file::{Change, MonotonicTime, Outcome, PidFile};
use crate::supervisor::pool::{ChildEvent, ExitMode, GenerationId, ROLES, TICK, WorkerPool};
use crate::supervisor::signals::{Signal, Signals};

/// How long a reload or an upgrade waits for retired workers to stop accepting, before it goes on anyway.
pub(super) const HANDOVER_TIMEOUT: Duration = Duration::from_secs(2);

/// What the master holds for its whole life, across reloads and upgrades.
pub(super) struct MasterResources {
    pub(super) invocation: Invocation,
    pub(super) pid_file: PidFile,
    /// The open file whose lock keeps a second instance out of the zone.
    pub(super) zone_lock: Option<Arc<OwnedFd>>,
}

/// What the master has when its main loop begins.
pub(super) struct Beginning<'a> {
    pub(super) generation: Generation<'a>,
    /// The workers that the previous program of this process has started, if any.
    pub(super) pool: WorkerPool<ChildProcess>,
    /// What that program has handed over, or `None` at an ordinary start.
    pub(super) upgrade: Option<Box<ReceivedHandoff>>,
}

/// The state of a running instance.
pub(super) struct Master<'a> {
    pub(super) phase: Phase<'a>,
    /// The generation that serves. During a reload, this changes only once the new workers are all ready. The
    /// new program of an upgrade has only its own generation, so there this is the one that is starting.
    pub(super) current: Generation<'a>,
    /// The latest id that has been given to a generation, even if its reload failed. The workers of a failed
    /// reload may still be draining, so no id is used twice.
    latest_id: GenerationId,
    pub(super) pool: WorkerPool<ChildProcess>,
    pub(super) resources: &'a MasterResources,
    /// Whether a reload has been asked for and has not begun. A request waits for a start, an upgrade or
    /// another reload to end.
    pub(super) is_reload_requested: bool,
    /// The same for an upgrade.
    pub(super) is_upgrade_requested: bool,
    /// Whether `claim_zone`, which removes the metrics of other confs from the zone, must run again when the
    /// workers of other generations have exited. Until then, those workers can add series that the current
    /// conf does not want.
    pub(super) needs_zone_cleanup: bool,
    pub(super) startup_failure: Option<MasterError>,
    upkeep: MetricsUpkeep,
}

/// What is left of an instance once its last worker has exited.
pub(super) struct Ending<'a> {
    pub(super) last_generation: Generation<'a>,
    /// Why the instance failed to start, or else what went wrong with a worker during the shutdown.
    pub(super) failure: Option<MasterError>,
}

/// The main loop.
impl<'a> Master<'a> {
    /// Starts the workers, or else carries on the upgrade that has started this program.
    pub(super) fn begin(beginning: Beginning<'a>, resources: &'a MasterResources) -> Master<'a> {
        let Beginning { generation, pool, upgrade } = beginning;
        let mut master = Master {
            phase: Phase::Starting,
            latest_id: generation.id,
            current: generation,
            pool,
            resources,
            is_reload_requested: false,
            is_upgrade_requested: false,
            needs_zone_cleanup: false,
            startup_failure: None,
            upkeep: MetricsUpkeep::new(upgrade.is_some()),
        };
        if let Err(error) = resources.pid_file.answer_commands() {
            log::error!("cannot answer `shmeter -s`: {error}");
        }
        match upgrade {
            Some(received) => master.continue_upgrade(received),
            None => master.start_first_workers(),
        }
        master
    }

    /// Supervises the workers until the instance has shut down.
    pub(super) async fn supervise(
        mut self,
        mut signals: Signals,
        mut events: mpsc::UnboundedReceiver<ChildEvent>,
    ) -> Ending<'a> {
        let mut ticks = tokio::time::interval(TICK);
        // The pool measures a worker's silence in ticks. If missed ticks were made up for after a pause of
        // the master, healthy workers would look hung.
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.take_due_steps();
            if self.is_retiring_workers() && self.pool.is_empty() {
                break;
            }
            if self.is_due_to_change_program() {
                self.change_program(&mut signals, &mut events).await;
                continue;
            }
            // Signals come first. If a signal went to every process, the master must handle that signal
            // before the workers report it, or the master would replace the signalled workers.
            tokio::select! {
                biased;
                signal = signals.next() => self.handle_signal(signal),
                Some(event) = events.recv() => self.handle_event(event),
                _ = ticks.tick() => self.pool.tick(Instant::now()),
            }
        }

        let shutdown_failure = self.pool.take_retirement_failure().map(MasterError::Shutdown);
        Ending { last_generation: self.current, failure: self.startup_failure.or(shutdown_failure) }
    }

    pub(super) fn is_shutting_down(&self) -> bool {
        matches!(self.phase, Phase::DelayingShutdown { .. }) || self.is_retiring_workers()
    }

    fn is_retiring_workers(&self) -> bool {
        matches!(self.phase, Phase::RetiringWriters { .. } | Phase::RetiringReaders)
    }

    pub(super) fn handle_signal(&mut self, signal: Signal) {
        match signal {
            Signal::Reload => self.is_reload_requested = true,
            Signal::Upgrade => self.is_upgrade_requested = true,
            Signal::ReopenLogs => {
                self.current.give_logs_to_workers();
                logger::reopen(&self.current.conf.processes.error_log);
                self.pool.broadcast(&Command::ReopenLogs);
            }
            Signal::Quit if self.is_shutting_down() => {}
            Signal::Quit => {
                self.announce_shutdown("shutting down once the open requests are done");
                let until = Instant::now() + self.current.conf.processes.shutdown_delay;
                self.phase = Phase::DelayingShutdown { until };
            }
            Signal::Stop => {
                self.announce_shutdown("stopping");
                self.stop();
            }
        }
    }

    pub(super) fn handle_event(&mut self, event: ChildEvent) {
        // If someone signals a single worker to end, as with `kill PID`, that worker tells the master.
        // The pool then gives it this long to drain, and replaces it. With `None`, the pool ignores the
        // report, because a shutdown retires the workers in its own order.
        let drain_timeout =
            if self.is_shutting_down() { None } else { Some(self.current.conf.processes.shutdown_timeout) };
        // The pool returns an exit only if it was unexpected.
        let Some(exit) = self.pool.handle_event(event, drain_timeout, Instant::now()) else {
            return;
        };
        match &self.phase {
            Phase::Starting => self.fail_to_start(exit.into()),
            Phase::Reloading { next, .. } if next.generation.id == exit.generation => {
                self.abandon_reload(exit.into());
            }
            Phase::TakingOver(_) if self.current.id == exit.generation => self.begin_rollback(exit.into()),
            // The pool has scheduled a replacement.
            _ => log::error!("{exit}"),
        }
    }

    /// Does whatever the latest signal, event or tick has made due.
    fn take_due_steps(&mut self) {
        self.current.log_losses.report();
        for (role, fault, count) in self.pool.take_faults() {
            self.current.count_faults(role, fault, count);
        }
        self.pool.replace_faulty_workers(self.current.conf.processes.shutdown_timeout, Instant::now());
        while self.try_next_phase() {}

        match self.phase {
            Phase::Starting | Phase::Serving | Phase::HandingOver { .. } | Phase::DelayingShutdown { .. } => {
                self.pool.restart_due_workers(&self.current, &ROLES, Instant::now());
                if self.needs_zone_cleanup && !self.pool.has_other_generations(self.current.id) {
                    self.needs_zone_cleanup = false;
                    self.current.claim_zone();
                }
            }
            // No worker is restarted during a reload or an upgrade. The latest declaration of a metric wins,
            // so a worker that started now with the old conf would replace the next conf's declarations.
            Phase::Reloading { .. }
            | Phase::LeavingProgram { .. }
            | Phase::TakingOver(_)
            | Phase::RollingBack { .. } => {}
            // The declarations of a trial are not kept, and a trial that hangs must not hold up a restart.
            Phase::Trial { .. } => self.pool.restart_due_workers(&self.current, &ROLES, Instant::now()),
            // A reader is still needed, to flush what the writers count.
            Phase::RetiringWriters { .. } => {
                self.pool.restart_due_workers(&self.current, &[Role::Reader], Instant::now());
            }
            Phase::RetiringReaders => {}
        }

        if self.is_shutting_down() {
            self.refuse_requested_changes();
        }

        let wants_traffic = !matches!(self.phase, Phase::Starting) && !self.is_shutting_down();
        let mut worker_list = self.pool.worker_list(wants_traffic);
        if self.current.conf.zone.has_outside_writers {
            // The instance has no writers to wait for.
            worker_list.ready = wants_traffic;
            worker_list.lacks_writers = false;
        }
        self.pool.publish_worker_list(&worker_list);
        self.upkeep.run(&self.current, &worker_list);
    }

    /// Takes the step that ends the current phase, if that step is due. Returns whether a step was taken.
    fn try_next_phase(&mut self) -> bool {
        let now = Instant::now();
        match &self.phase {
            Phase::Starting if self.pool.is_ready(&self.current) => self.begin_serving(),
            Phase::Serving if self.is_reload_requested => self.begin_reload(),
            Phase::Serving if self.is_upgrade_requested => self.begin_upgrade(),
            Phase::Trial { .. } => return self.try_end_trial(),
            Phase::TakingOver(received) if self.pool.is_ready(&self.current) => {
                self.complete_takeover(received.handoff.began);
            }
            Phase::TakingOver(_) if self.pool.has_retiring_worker(self.current.id) => {
                self.begin_rollback(ReloadError::WorkerRetired);
            }
            Phase::Reloading { next, .. } if self.pool.is_ready(&next.generation) => self.hand_over(),
            // A worker of the next generation is retiring only if it has been signalled to end, or has a fault.
            Phase::Reloading { next, .. } if self.pool.has_retiring_worker(next.generation.id) => {
                self.abandon_reload(ReloadError::WorkerRetired);
            }
            &Phase::HandingOver { change, began, deadline }
                if deadline <= now || self.pool.have_retired_workers_stopped_accepting() =>
            {
                self.end_change(change, began, Ok(()));
            }
            &Phase::DelayingShutdown { until } if until <= now => {
                self.retire_writers(ExitMode::Drain, self.current.conf.processes.shutdown_timeout);
            }
            &Phase::RetiringWriters { since, mode } if !self.pool.has_writers() => {
                self.retire_readers_after_writers(since, mode);
            }
            _ => return false,
        }
        true
    }
}

/// Starting.
impl Master<'_> {
    fn start_first_workers(&mut self) {
        self.current.set_reload_successful(true);
        self.current.history.record(EventKind::Start);
        self.current.claim_zone();
        if let Err(error) = self.pool.spawn_generation(&self.current, Instant::now()) {
            self.fail_to_start(error.into());
        }
    }

    fn begin_serving(&mut self) {
        let proxy_urls = sockets::urls(&self.current.conf, Role::Writer);
        let metrics_urls = sockets::urls(&self.current.conf, Role::Reader);
        if self.current.conf.zone.has_outside_writers {
            log::info!("ready: running readers only, with metrics at {metrics_urls}");
        } else {
            log::info!("ready: proxying on {proxy_urls} with metrics at {metrics_urls}");
        }
        systemd::notify_ready();
        daemon::report_start(Ok(()));
        self.phase = Phase::Serving;
    }

    fn fail_to_start(&mut self, failure: MasterError) {
        self.startup_failure = Some(failure);
        self.stop();
    }
}

/// Reloading.
impl Master<'_> {
    /// Loads the conf again, and starts its workers beside the current workers.
    fn begin_reload(&mut self) {
        self.is_reload_requested = false;
        let began = MonotonicTime::now();
        systemd::notify_reloading();

        self.latest_id = self.latest_id.next();
        match reload::prepare(&self.current, self.latest_id) {
            Ok(next) => {
                let spawned = self.pool.spawn_generation(&next.generation, Instant::now());
                self.phase = Phase::Reloading { began, next: Box::new(next) };
                if let Err(error) = spawned {
                    self.abandon_reload(error.into());
                }
            }
            Err(error) => {
                // The new conf may have declared some of its metrics before it failed, so this removes them.
                self.current.claim_zone();
                self.end_change(Change::Reload, began, Err(error.to_string()));
            }
        }
    }

    /// Makes the next generation the current one, now that its workers are ready, and retires the old
    /// workers.
    fn hand_over(&mut self) {
        let Phase::Reloading { began, next } = std::mem::replace(&mut self.phase, Phase::Serving) else {
            return;
        };
        let PreparedReload { generation, log } = *next;
        log.activate();
        self.current = generation;
        self.retire_other_generations();
        let deadline = Instant::now() + HANDOVER_TIMEOUT;
        self.phase = Phase::HandingOver { change: Change::Reload, began, deadline };
    }

    /// Gives up the reload whose workers are starting, if there is such a reload, and retires those workers.
    pub(super) fn abandon_reload(&mut self, error: ReloadError) {
        let Phase::Reloading { began, .. } = self.phase else {
            return;
        };
        self.retire_other_generations();
        self.end_change(Change::Reload, began, Err(error.to_string()));
    }

    /// Removes the metrics of every generation but the current one, and tells those generations' workers to
    /// drain.
    pub(super) fn retire_other_generations(&mut self) {
        self.current.claim_zone();
        let deadline = Instant::now() + self.current.conf.processes.shutdown_timeout;
        self.pool.drain_other_generations(self.current.id, deadline);
        self.needs_zone_cleanup = true;
    }

    /// Returns to serving, and reports the result of a reload or an upgrade to the log, to the metrics, to
    /// `shmeter -s` and to systemd.
    pub(super) fn end_change(&mut self, change: Change, began: MonotonicTime, result: Result<(), String>) {
        match (&result, change) {
            (Ok(()), Change::Reload) => log::info!("reloaded"),
            (Ok(()), Change::Upgrade) => log::info!("upgraded to version {}", builtin::VERSION),
            (Err(message), _) => {
                // An error in a conf goes on to quote the source, which does not fit in one line of the log.
                let first_line = message.lines().next().unwrap_or_default();
                log::error!("{}: {first_line}", change.failure_notice());
            }
        }
        self.phase = Phase::Serving;
        self.current.set_reload_successful(result.is_ok());
        self.current.history.record_change(change, result.is_ok());
        self.resources.pid_file.publish(change, Outcome { began, result });
        systemd::notify_ready();
    }
}
