//! All of the master's workers: starting them, retiring them, and replacing those that end unexpectedly.
//!
//! To *retire* a worker is to tell it to exit, either by a *drain*, which lets its open requests finish, or
//! by a *stop*, which cuts them off. A *generation* is one loading of the conf, and the workers that run with
//! that conf. The master decides when a generation starts and ends, and the pool keeps track of the
//! individual workers.

use std::io;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use shmeter_pingora::admin::{Fault, Role, WorkerList};

use super::failure::{SpawnError, UnexpectedExit, WorkerFailure};
use super::process::{ChildEvent, GenerationId, ROLES, Spawner, WorkerProcess};
use super::restart::{PendingRestart, back_off};
use super::supervised_worker::{ExitMode, MIN_FLUSH_TIMEOUT, SupervisedWorker, TICK, WorkerSummary};
use crate::supervisor::control::{Command, Status};

/// How long a reader with a failed thread has to drain. Its replacement cannot flush until it has gone.
const FAULTY_READER_DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// The workers of every generation. `P` is the handle to a worker's process.
pub(crate) struct WorkerPool<P> {
    /// Every worker for which no `ChildEvent::Exited` has arrived yet, the oldest first.
    workers: Vec<SupervisedWorker<P>>,
    /// The replacement workers that are yet to be started.
    pending_restarts: Vec<PendingRestart>,
    /// How long a reader has to exit when its drain turns into a stop.
    flush_timeout: Duration,
    /// The latest failure of a worker that had been retired.
    retirement_failure: Option<WorkerFailure>,
}

/// Starting workers.
impl<P: WorkerProcess> WorkerPool<P> {
    pub(crate) fn new() -> WorkerPool<P> {
        WorkerPool {
            workers: Vec::new(),
            pending_restarts: Vec::new(),
            flush_timeout: MIN_FLUSH_TIMEOUT,
            retirement_failure: None,
        }
    }

    /// Starts all the workers of a generation. After an error, the workers that did start stay in the pool.
    pub(crate) fn spawn_generation(
        &mut self,
        spawner: &impl Spawner<Process = P>,
        now: Instant,
    ) -> Result<(), SpawnError> {
        for role in ROLES {
            for _ in 0..spawner.worker_count(role) {
                self.spawn(spawner, role, 0, now)?;
            }
        }
        Ok(())
    }

    /// Starts the replacement workers that are due. A replacement is delayed if its predecessors keep failing
    /// as soon as they start.
    ///
    /// A replacement is given up if it is for another generation than `current`, or if its role is not in
    /// `roles`. The master leaves writers out of `roles` while it retires them at a shutdown.
    pub(crate) fn restart_due_workers(
        &mut self,
        current: &impl Spawner<Process = P>,
        roles: &[Role],
        now: Instant,
    ) {
        self.pending_restarts
            .retain(|restart| restart.generation == current.generation() && roles.contains(&restart.role));
        let due: Vec<PendingRestart> =
            self.pending_restarts.extract_if(.., |restart| restart.due <= now).collect();

        for mut restart in due {
            match self.spawn(current, restart.role, restart.early_failures, now) {
                Ok(()) => current.count_restart(restart.role),
                Err(error) => {
                    log::error!("{error}");
                    restart.early_failures += 1;
                    restart.due = now + back_off(restart.early_failures);
                    self.pending_restarts.push(restart);
                }
            }
        }
    }

    /// Has the readers flush for the last time when they exit, because the instance is shutting down.
    ///
    /// A reader that was retired earlier, as by a reload, cannot do that flush, because it is already
    /// stopping and leaving its work to the next reader. So if no other reader is running, this starts one.
    pub(crate) fn request_final_flush(&mut self, current: &impl Spawner<Process = P>, now: Instant) {
        let has_active_reader =
            self.workers.iter().any(|worker| worker.role == Role::Reader && !worker.is_retiring());
        if !has_active_reader && let Err(error) = self.spawn(current, Role::Reader, 0, now) {
            log::error!("{error}");
        }
        self.broadcast(&Command::FinalFlushOnExit);
    }

    /// Starts one worker. `earlier_failures` is how many of its predecessors in a row ended before they were
    /// ready or soon after their start. It is 0 for a worker that replaces none.
    fn spawn(
        &mut self,
        spawner: &impl Spawner<Process = P>,
        role: Role,
        earlier_failures: u32,
        now: Instant,
    ) -> Result<(), SpawnError> {
        let process = spawner.spawn(role).map_err(|source| SpawnError { role, source })?;
        self.workers.push(SupervisedWorker::new(process, role, spawner.generation(), earlier_failures, now));
        Ok(())
    }
}

/// Passing the workers from one program to the next in an upgrade.
impl<P: WorkerProcess> WorkerPool<P> {
    pub(crate) fn summaries(&self) -> impl Iterator<Item = WorkerSummary<&P>> {
        self.workers.iter().map(SupervisedWorker::summary)
    }

    /// Adds a worker that the master's previous program started.
    pub(crate) fn adopt(&mut self, summary: WorkerSummary<P>, generation: GenerationId, now: Instant) {
        self.workers.push(SupervisedWorker::adopt(summary, generation, now));
    }

    /// Schedules a replacement for each worker that the `current` generation lacks. After a failed upgrade,
    /// those are the workers that ended while the other program had the pool.
    pub(crate) fn replace_missing_workers(&mut self, current: &impl Spawner<Process = P>, now: Instant) {
        let generation = current.generation();
        for role in ROLES {
            let present =
                self.workers.iter().filter(|worker| worker.generation == generation && worker.role == role);
            for _ in present.count()..current.worker_count(role) as usize {
                self.pending_restarts.push(PendingRestart { role, generation, early_failures: 0, due: now });
            }
        }
    }
}

/// Commanding workers.
impl<P: WorkerProcess> WorkerPool<P> {
    /// Sends `command` to every worker.
    pub(crate) fn broadcast(&self, command: &Command) {
        for worker in &self.workers {
            worker.process.send(command.clone());
        }
    }

    /// Tells every worker of `role` to exit by `deadline`.
    pub(crate) fn retire_role(&mut self, role: Role, mode: ExitMode, deadline: Instant) {
        for worker in &mut self.workers {
            if worker.role == role {
                worker.retire(mode, deadline);
            }
        }
    }

    /// Tells the workers of every generation but `current` to drain by `deadline`.
    pub(crate) fn drain_other_generations(&mut self, current: GenerationId, deadline: Instant) {
        for worker in &mut self.workers {
            if worker.generation != current {
                worker.retire(ExitMode::Drain, deadline);
            }
        }
    }

    /// Tells the workers of `generation` to drain by `deadline`.
    pub(crate) fn drain_generation(&mut self, generation: GenerationId, deadline: Instant) {
        for worker in &mut self.workers {
            if worker.generation == generation {
                worker.retire(ExitMode::Drain, deadline);
            }
        }
    }

    /// Sets how long a reader has to exit when its drain runs out of time and it is told to stop.
    pub(crate) fn set_flush_timeout(&mut self, timeout: Duration) {
        self.flush_timeout = timeout;
    }

    /// Returns the list of workers that the readers report in the HTTP API. The list's `ready` flag is their
    /// answer to `/-/ready`.
    ///
    /// `wants_traffic` is false while the instance is starting or shutting down.
    pub(crate) fn worker_list(&self, wants_traffic: bool) -> WorkerList {
        let has_ready_writer =
            self.workers.iter().any(|worker| worker.role == Role::Writer && worker.is_ready());
        let mut list = WorkerList { ready: wants_traffic && has_ready_writer, ..WorkerList::default() };
        list.lacks_writers = wants_traffic && !list.ready;
        for worker in &self.workers {
            if worker.is_retiring() {
                list.draining.push(worker.info());
            } else {
                list.workers.push(worker.info());
            }
        }
        list
    }

    /// Sends `list` to each reader that does not have it yet.
    pub(crate) fn publish_worker_list(&mut self, list: &WorkerList) {
        for worker in &mut self.workers {
            if worker.role == Role::Reader {
                worker.update_worker_list(list);
            }
        }
    }
}

/// Reacting to events and to the passing of time.
impl<P: WorkerProcess> WorkerPool<P> {
    /// Stops or kills the workers that are overdue or hung. The master calls this once every [`TICK`].
    pub(crate) fn tick(&mut self, now: Instant) {
        for worker in &mut self.workers {
            worker.tick(self.flush_timeout, now);
        }
    }

    /// Retires the workers that have hung or panicked, and schedules their replacements. A writer gets
    /// `drain_timeout` to finish its open requests.
    pub(crate) fn replace_faulty_workers(&mut self, drain_timeout: Duration, now: Instant) {
        // Writers that have panicked drain one at a time. Otherwise a client that can cause a panic could
        // fill the host with draining writers.
        let mut is_one_draining = self.workers.iter().any(SupervisedWorker::is_retiring_after_panic);
        for worker in &mut self.workers {
            let Some(fault) = worker.fault_to_replace_for(now) else {
                continue;
            };
            if worker.role == Role::Writer && fault == Fault::Panic {
                if is_one_draining {
                    continue;
                }
                is_one_draining = true;
            }

            let symptom = match fault {
                Fault::Panic => "has panicked",
                Fault::Hang => "hangs",
            };
            log::error!("the {} {} {symptom}, and is replaced", worker.role, worker.process.pid());
            let timeout = match worker.role {
                Role::Writer => drain_timeout,
                Role::Reader => FAULTY_READER_DRAIN_TIMEOUT,
            };
            let early_failures = worker.early_failures_if_ended(now);
            worker.retire(ExitMode::Drain, now + timeout);
            self.pending_restarts.push(PendingRestart {
                role: worker.role,
                generation: worker.generation,
                early_failures,
                due: now + back_off(early_failures),
            });
        }
    }

    /// Returns the workers' faults since the last call, each with its count.
    pub(crate) fn take_faults(&mut self) -> Vec<(Role, Fault, u64)> {
        let mut faults = Vec::new();
        for worker in &mut self.workers {
            for (fault, count) in worker.uncounted_faults.drain(..) {
                faults.push((worker.role, fault, count));
            }
        }
        faults
    }

    /// Updates the pool for `event`, and returns the exit if a worker has ended without being told to.
    ///
    /// A worker that reports having received `SIGTERM`, `SIGQUIT` or `SIGINT` is replaced, and gets
    /// `drain_timeout` to drain. During a shutdown, pass `None` to ignore such reports, because the master
    /// then retires the workers itself, the writers before the readers.
    pub(crate) fn handle_event(
        &mut self,
        event: ChildEvent,
        drain_timeout: Option<Duration>,
        now: Instant,
    ) -> Option<UnexpectedExit> {
        match event {
            ChildEvent::Status { pid, status } => {
                self.handle_status(pid, status, drain_timeout, now);
                None
            }
            ChildEvent::Exited { pid, exit } => self.handle_exit(pid, exit, now),
        }
    }

    fn handle_status(&mut self, pid: u32, status: Status, drain_timeout: Option<Duration>, now: Instant) {
        let Some(worker) = self.workers.iter_mut().find(|worker| worker.process.pid() == pid) else {
            return;
        };
        let asks_to_exit = status == Status::Signalled && !worker.is_retiring();
        worker.record_status(status);

        if asks_to_exit && let Some(drain_timeout) = drain_timeout {
            worker.retire(ExitMode::Drain, now + drain_timeout);
            self.pending_restarts.push(PendingRestart {
                role: worker.role,
                generation: worker.generation,
                early_failures: worker.early_failures_if_ended(now),
                // The signal may have been sent to every process. Waiting one tick gives the master time to
                // receive it too, and to begin a shutdown instead of starting a replacement.
                due: now + TICK,
            });
        }
    }

    fn handle_exit(
        &mut self,
        pid: u32,
        exit: io::Result<ExitStatus>,
        now: Instant,
    ) -> Option<UnexpectedExit> {
        let index = self.workers.iter().position(|worker| worker.process.pid() == pid)?;
        let worker = self.workers.remove(index);
        if worker.is_retiring() {
            if let Some(failure) = worker.into_retirement_failure(exit) {
                self.retirement_failure = Some(failure);
            }
            return None;
        }

        let early_failures = worker.early_failures_if_ended(now);
        self.pending_restarts.push(PendingRestart {
            role: worker.role,
            generation: worker.generation,
            early_failures,
            due: now + back_off(early_failures),
        });
        Some(worker.into_unexpected_exit(exit))
    }

    /// Returns the latest failure of a worker that had been retired, and forgets that failure.
    pub(crate) fn take_retirement_failure(&mut self) -> Option<WorkerFailure> {
        self.retirement_failure.take()
    }
}

/// The questions that decide when the master moves on to its next phase, as from starting to serving.
impl<P: WorkerProcess> WorkerPool<P> {
    /// Returns whether a generation has as many ready workers as its conf asks for.
    pub(crate) fn is_ready(&self, spawner: &impl Spawner) -> bool {
        let wanted = spawner.worker_count(Role::Writer) + spawner.worker_count(Role::Reader);
        let ready = self
            .workers
            .iter()
            .filter(|worker| worker.generation == spawner.generation() && worker.is_ready());
        ready.count() >= wanted as usize
    }

    pub(crate) fn has_starting_workers(&self) -> bool {
        self.workers.iter().any(SupervisedWorker::is_starting)
    }

    pub(crate) fn has_retiring_worker(&self, generation: GenerationId) -> bool {
        self.workers.iter().any(|worker| worker.generation == generation && worker.is_retiring())
    }

    /// Returns whether every retired worker has reported that it accepts no more connections.
    pub(crate) fn have_retired_workers_stopped_accepting(&self) -> bool {
        !self.workers.iter().any(SupervisedWorker::is_retiring_but_accepting)
    }

    /// Returns whether any worker belongs to another generation than `current`.
    pub(crate) fn has_other_generations(&self, current: GenerationId) -> bool {
        self.workers.iter().any(|worker| worker.generation != current)
    }

    pub(crate) fn has_writers(&self) -> bool {
        self.workers.iter().any(|worker| worker.role == Role::Writer)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.workers.is_empty()
    }
}
