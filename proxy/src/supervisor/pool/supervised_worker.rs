//! The master's view of one worker: its state, its deadlines, and what to do when it misses one.
//!
//! ```text
//!            reports Ready           is retired                 deadline                 deadline
//! Starting ----------------> Ready -------------> Retiring(Drain) ------> Retiring(Stop) ------> killed
//! ```
//!
//! To *retire* a worker is to tell it to exit. `Drain` lets the worker's open requests finish, and `Stop`
//! cuts them off. A worker can be retired in any state, and can be told to stop without draining first. The
//! master also kills a worker that takes too long to start, and one that stops sending heartbeats. A silent
//! writer is first retired and replaced, so that it loses no request if it turns out only to have been slow.
//!
//! A worker is *silent* while it sends the master no message. Silence is measured in *ticks* of the master's
//! timer, and not by the clock. No ticks are counted while the master is paused, so a pause of the whole
//! instance, such as a suspended machine, does not make the workers look hung.

use std::io;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use log::Level;
use serde::{Deserialize, Serialize};
use shmeter_pingora::admin::{Fault, Role, WorkerInfo, WorkerList};

use super::failure::{KillReason, UnexpectedExit, WorkerFailure};
use super::process::{GenerationId, WorkerProcess};
use crate::supervisor::control::{Command, Status};

/// How often the master checks its workers.
pub(crate) const TICK: Duration = Duration::from_millis(100);
/// How long a writer has to exit once it has been told to stop.
pub(crate) const WRITER_STOP_TIMEOUT: Duration = Duration::from_secs(1);
/// The least time that a reader has for its last flush once it has been told to stop.
pub(crate) const MIN_FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// A worker that is silent for more ticks than this (5 seconds) is hung.
pub(super) const MAX_SILENT_TICKS: u32 = 50;
/// A writer that is silent for more ticks than this (15 seconds) is killed.
pub(super) const MAX_WRITER_SILENT_TICKS: u32 = 150;
/// A starting worker that is silent for more ticks than this (30 seconds) has failed to start.
pub(super) const MAX_STARTING_TICKS: u32 = 300;
/// A worker has *failed early* if it ends sooner than this after its start, or before it is ready. Early
/// failures in a row delay the next replacement.
pub(super) const MIN_HEALTHY_UPTIME: Duration = Duration::from_secs(1);

/// How a worker is told to exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ExitMode {
    /// The worker accepts no more connections, and lets its open requests finish.
    Drain,
    /// The worker cuts its open requests off.
    Stop,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The process has been started, and has not yet reported that it is ready.
    Starting,
    /// The worker is serving.
    Ready,
    /// The worker has been told to exit.
    Retiring(Retirement),
}

/// The progress of a worker that has been told to exit.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Retirement {
    mode: ExitMode,
    /// When a drain turns into a stop, or a stop into a kill.
    deadline: Instant,
    /// True until the worker reports that it accepts no more connections.
    is_accepting: bool,
}

/// What the master does about a worker that has missed a deadline.
enum Escalation {
    Stop,
    Kill(KillReason),
}

/// What the master's next program must know about a worker in an upgrade.
pub(crate) struct WorkerSummary<P> {
    pub(crate) process: P,
    pub(crate) role: Role,
    /// How and by when the worker has been told to exit, or `None` if it is serving.
    pub(crate) exit: Option<(ExitMode, Instant)>,
}

/// One worker, from the start of its process until the master hears of its exit.
pub(super) struct SupervisedWorker<P> {
    pub(super) process: P,
    pub(super) role: Role,
    /// Which loading of the conf the worker runs with. Each reload starts a new generation.
    pub(super) generation: GenerationId,
    state: State,
    started_at: Instant,
    /// The ticks since the worker last sent a message, or since it was killed.
    silent_ticks: u32,
    /// How many of this worker's predecessors failed early in a row, counting back from the worker that it
    /// replaces. This is 0 if it replaces none.
    earlier_failures: u32,
    /// Why the worker is about to exit, if it has reported an error or has been killed.
    failure: Option<WorkerFailure>,
    /// The latest list of the instance's workers that this worker was sent. Only readers are sent the list,
    /// which they report in the HTTP API.
    sent_list: Option<WorkerList>,
    has_panicked: bool,
    has_hung: bool,
    /// The fault for which a reader has asked to be replaced.
    reclaim_fault: Option<Fault>,
    /// The faults that are yet to be added to the metrics, each with its count.
    pub(super) uncounted_faults: Vec<(Fault, u64)>,
}

impl<P: WorkerProcess> SupervisedWorker<P> {
    /// Begins to supervise `process`, which has just been started.
    pub(super) fn new(
        process: P,
        role: Role,
        generation: GenerationId,
        earlier_failures: u32,
        now: Instant,
    ) -> SupervisedWorker<P> {
        SupervisedWorker {
            process,
            role,
            generation,
            state: State::Starting,
            started_at: now,
            silent_ticks: 0,
            earlier_failures,
            failure: None,
            sent_list: None,
            has_panicked: false,
            has_hung: false,
            reclaim_fault: None,
            uncounted_faults: Vec::new(),
        }
    }

    /// Goes on supervising a worker that the master's previous program started.
    pub(super) fn adopt(
        summary: WorkerSummary<P>,
        generation: GenerationId,
        now: Instant,
    ) -> SupervisedWorker<P> {
        let mut worker = SupervisedWorker::new(summary.process, summary.role, generation, 0, now);
        worker.state = State::Ready;
        if let Some((mode, deadline)) = summary.exit {
            // The command is sent again, in case the previous program had only queued it.
            worker.retire(mode, deadline);
            // The worker reports this only once, and has probably done so already.
            worker.record_status(Status::StoppedAccepting);
        }
        worker
    }

    pub(super) fn summary(&self) -> WorkerSummary<&P> {
        let exit = match self.state {
            State::Retiring(retirement) => Some((retirement.mode, retirement.deadline)),
            State::Starting | State::Ready => None,
        };
        WorkerSummary { process: &self.process, role: self.role, exit }
    }

    pub(super) fn info(&self) -> WorkerInfo {
        WorkerInfo { pid: self.process.pid(), role: self.role }
    }

    pub(super) fn is_starting(&self) -> bool {
        self.state == State::Starting
    }

    pub(super) fn is_ready(&self) -> bool {
        self.state == State::Ready
    }

    pub(super) fn is_retiring(&self) -> bool {
        matches!(self.state, State::Retiring(_))
    }

    /// Returns whether the worker has been told to exit, and may still be accepting connections.
    pub(super) fn is_retiring_but_accepting(&self) -> bool {
        matches!(self.state, State::Retiring(Retirement { is_accepting: true, .. }))
    }

    /// Tells the worker to exit by `deadline`. Doing so again can only hasten the exit: the earlier deadline
    /// holds, and a stop never turns back into a drain.
    pub(super) fn retire(&mut self, mode: ExitMode, deadline: Instant) {
        if let State::Retiring(retirement) = &mut self.state {
            retirement.deadline = retirement.deadline.min(deadline);
            if mode == ExitMode::Stop {
                retirement.mode = ExitMode::Stop;
            }
        } else {
            self.state = State::Retiring(Retirement { mode, deadline, is_accepting: true });
        }
        self.process.send(match mode {
            ExitMode::Drain => Command::Drain,
            ExitMode::Stop => Command::Stop,
        });
    }

    /// Sends `list` to the worker, unless that is the list that the worker already has.
    pub(super) fn update_worker_list(&mut self, list: &WorkerList) {
        if self.sent_list.as_ref() != Some(list) {
            self.sent_list = Some(list.clone());
            self.process.send(Command::SetWorkerList(list.clone()));
        }
    }

    /// Updates the worker's state for a message from it. Any message shows that the worker is not hung.
    pub(super) fn record_status(&mut self, status: Status) {
        self.silent_ticks = 0;
        match status {
            Status::Ready => {
                // A worker may be retired before its `Ready` arrives, and then stays retired.
                if self.state == State::Starting {
                    self.state = State::Ready;
                }
            }
            Status::StoppedAccepting => {
                if let State::Retiring(retirement) = &mut self.state {
                    retirement.is_accepting = false;
                }
            }
            Status::Failed(message) => self.failure = Some(WorkerFailure::Reported(message)),
            Status::Panicked(count) => {
                self.has_panicked = true;
                self.uncounted_faults.push((Fault::Panic, count));
            }
            Status::ReclaimFailed { has_hung: true } => {
                self.record_hang();
                self.reclaim_fault = Some(Fault::Hang);
            }
            Status::ReclaimFailed { has_hung: false } => self.reclaim_fault = Some(Fault::Panic),
            // A heartbeat only ends the silence. `Signalled` means that the worker has received a signal to
            // exit, such as `SIGTERM`. `WorkerPool` handles that, because whether to replace the worker
            // depends on whether the instance is shutting down.
            Status::Heartbeat | Status::Signalled => {}
        }
    }

    /// Notes that the worker hangs. A worker's hang is counted only once.
    fn record_hang(&mut self) {
        if !std::mem::replace(&mut self.has_hung, true) {
            self.uncounted_faults.push((Fault::Hang, 1));
        }
    }

    /// Returns the fault for which this worker should be retired and replaced, if any.
    pub(super) fn fault_to_replace_for(&self, now: Instant) -> Option<Fault> {
        if !self.is_ready() {
            return None;
        }
        match self.role {
            // A reader survives any other panic, such as that of a scrape.
            Role::Reader => self.reclaim_fault,
            Role::Writer if self.has_hung => Some(Fault::Hang),
            // A client may be able to cause a panic at will, so a writer gets to serve for a while first.
            Role::Writer if self.has_panicked && !self.is_young(now) => Some(Fault::Panic),
            Role::Writer => None,
        }
    }

    /// Returns whether this is a writer that has panicked and is finishing its open requests.
    pub(super) fn is_retiring_after_panic(&self) -> bool {
        self.role == Role::Writer && self.has_panicked && self.is_retiring()
    }

    fn is_young(&self, now: Instant) -> bool {
        now.duration_since(self.started_at) < MIN_HEALTHY_UPTIME
    }

    /// Counts one tick, and stops or kills the worker if it is overdue.
    ///
    /// `flush_timeout` is how long a reader has to exit if this call tells it to stop.
    pub(super) fn tick(&mut self, flush_timeout: Duration, now: Instant) {
        self.silent_ticks = self.silent_ticks.saturating_add(1);
        let is_running = !self.is_starting() && self.failure.is_none();
        if is_running && self.silent_ticks > MAX_SILENT_TICKS {
            self.record_hang();
        }
        match self.escalation_due(now) {
            Some(Escalation::Stop) => self.stop_after_slow_drain(flush_timeout, now),
            Some(Escalation::Kill(reason)) => self.kill(reason),
            None => {}
        }
    }

    fn escalation_due(&self, now: Instant) -> Option<Escalation> {
        // A worker that has reported an error or has been killed is exiting already, and gets
        // `MAX_SILENT_TICKS` to do so before its deadlines apply again.
        let is_exiting = self.failure.is_some() && self.silent_ticks < MAX_SILENT_TICKS;
        if is_exiting {
            return None;
        }
        match self.state {
            State::Starting => {
                let is_overdue = self.silent_ticks > MAX_STARTING_TICKS;
                is_overdue.then_some(Escalation::Kill(KillReason::StartTimedOut))
            }
            State::Retiring(retirement) if retirement.deadline <= now => match retirement.mode {
                ExitMode::Drain => Some(Escalation::Stop),
                ExitMode::Stop => Some(Escalation::Kill(KillReason::StopTimedOut)),
            },
            State::Ready | State::Retiring(_) => {
                let max_silent_ticks = match self.role {
                    Role::Reader => MAX_SILENT_TICKS,
                    Role::Writer => MAX_WRITER_SILENT_TICKS,
                };
                (self.silent_ticks > max_silent_ticks).then_some(Escalation::Kill(KillReason::Hung))
            }
        }
    }

    /// Turns a drain that has run out of time into a stop, with a new deadline.
    fn stop_after_slow_drain(&mut self, flush_timeout: Duration, now: Instant) {
        // Stopping a writer cuts clients' requests off, which deserves a warning. A reader loses only open
        // scrapes.
        let (level, timeout) = match self.role {
            Role::Writer => (Level::Warn, WRITER_STOP_TIMEOUT),
            Role::Reader => (Level::Info, flush_timeout),
        };
        log::log!(level, "the {} {} has not drained in time, and is stopped", self.role, self.process.pid());
        if let State::Retiring(retirement) = &mut self.state {
            retirement.mode = ExitMode::Stop;
            retirement.deadline = now + timeout;
        }
        self.process.send(Command::Stop);
    }

    fn kill(&mut self, reason: KillReason) {
        log::warn!("the {} {} {reason}, and is killed", self.role, self.process.pid());
        let failure = if self.role == Role::Reader && self.is_retiring() {
            WorkerFailure::KilledWhileFlushing(reason)
        } else {
            WorkerFailure::Killed(reason)
        };
        self.failure = Some(failure);
        self.silent_ticks = 0;
        self.process.kill();
    }

    /// Returns the number of early failures in a row, by this worker and its predecessors, if this worker
    /// ends at `now`. A worker that does not fail early resets the number to 0.
    pub(super) fn early_failures_if_ended(&self, now: Instant) -> u32 {
        let has_failed_early = self.is_young(now) || self.state == State::Starting;
        if has_failed_early { self.earlier_failures + 1 } else { 0 }
    }

    /// Describes the exit of a worker that had not been told to exit.
    pub(super) fn into_unexpected_exit(self, exit: io::Result<ExitStatus>) -> UnexpectedExit {
        let cause = match (self.failure, exit) {
            (Some(failure), _) => failure,
            (None, Ok(exit_status)) => WorkerFailure::Exited(exit_status),
            (None, Err(error)) => WorkerFailure::Wait(error),
        };
        UnexpectedExit { generation: self.generation, role: self.role, pid: self.process.pid(), cause }
    }

    /// Logs what went wrong with a worker that had been told to exit, and returns it if that should fail a
    /// shutdown.
    pub(super) fn into_retirement_failure(self, exit: io::Result<ExitStatus>) -> Option<WorkerFailure> {
        let crash = exit.ok().filter(|status| !status.success());
        let pid = self.process.pid();
        match (self.failure, crash) {
            // A writer that had to be killed is no failure, because what it has counted is in the zone
            // already. Kills have been logged.
            (Some(WorkerFailure::Killed(_)), _) | (None, None) => None,
            (Some(failure @ WorkerFailure::KilledWhileFlushing(_)), _) => Some(failure),
            (Some(failure), _) => {
                log::error!("the {} {pid} ended: {failure}", self.role);
                Some(failure)
            }
            (None, Some(status)) => {
                log::error!("the {} {pid} ended: {status}", self.role);
                (self.role == Role::Reader).then_some(WorkerFailure::CrashedWhileFlushing(status))
            }
        }
    }
}
