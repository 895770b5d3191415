//! The master's workers: what state each is in, and when one is killed or replaced.

use std::io;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::child::{Child, Event, News};
use super::control::{Order, Report};
use super::generation::{Generation, GenerationId};
use shmeter_pingora::admin::{Role, WorkerInfo, WorkerList};

pub(super) const TICK: Duration = Duration::from_millis(100);
pub(super) const STOP_PATIENCE: Duration = Duration::from_secs(1);
/// The least that a reader has for its last flush, once it has been told to stop.
pub(super) const FLUSH_PATIENCE: Duration = Duration::from_secs(3);
/// A reader that misses this many ticks is hung. Ticks, unlike time, stand still with the master.
const SILENT_TICKS: u32 = 50;
const STARTING_TICKS: u32 = 300;
/// A worker that fails sooner than this after its start is replaced later each time.
const SETTLED: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Starting,
    Ready,
    /// Told to leave. At the deadline a drain becomes a stop, and a stop a kill.
    Leaving {
        accepting: bool,
        deadline: Instant,
    },
}

pub(super) struct Worker {
    child: Child,
    pub(super) role: Role,
    pub(super) generation: GenerationId,
    pub(super) state: State,
    started: Instant,
    /// Since it last said anything.
    ticks: u32,
    /// How many of its predecessors in a row failed early.
    failures: u32,
    last_words: Option<String>,
    has_failed: bool,
    is_stopping: bool,
    /// The roster that it has been sent.
    told: Option<WorkerList>,
}

impl Worker {
    pub(super) fn is_leaving(&self) -> bool {
        matches!(self.state, State::Leaving { .. })
    }

    /// Sends `Drain` or `Stop`, and allows `patience` for it.
    pub(super) fn dismiss(&mut self, order: Order, patience: Duration) {
        let deadline = Instant::now() + patience;
        self.state = match self.state {
            State::Leaving { accepting, deadline: earlier } => {
                State::Leaving { accepting, deadline: deadline.min(earlier) }
            }
            _ => State::Leaving { accepting: true, deadline },
        };
        self.is_stopping |= matches!(order, Order::Stop);
        self.child.order(order);
    }

    fn vacancy(&self) -> Vacancy {
        let failures = if self.started.elapsed() < SETTLED || self.state == State::Starting {
            self.failures + 1
        } else {
            0
        };
        Vacancy::new(self.role, self.generation, failures)
    }
}

/// The place of a worker that ended unasked.
struct Vacancy {
    role: Role,
    generation: GenerationId,
    failures: u32,
    due: Instant,
}

impl Vacancy {
    fn new(role: Role, generation: GenerationId, failures: u32) -> Vacancy {
        let back_off = (TICK * ((1 << failures.min(16)) / 4)).min(LONGEST_BACK_OFF);
        Vacancy { role, generation, failures, due: Instant::now() + back_off }
    }
}

/// A worker that ended unasked.
pub(super) struct Loss {
    pub(super) generation: GenerationId,
    pub(super) cause: String,
}

pub(super) struct Crew {
    pub(super) workers: Vec<Worker>,
    vacancies: Vec<Vacancy>,
    /// How long a reader may take to stop.
    pub(super) flush_patience: Duration,
    /// What a worker that was leaving last reported as its failure.
    pub(super) parting_failure: Option<String>,
    events: mpsc::UnboundedSender<Event>,
}

impl Crew {
    pub(super) fn new(events: mpsc::UnboundedSender<Event>) -> Crew {
        Crew {
            workers: Vec::new(),
            vacancies: Vec::new(),
            flush_patience: FLUSH_PATIENCE,
            parting_failure: None,
            events,
        }
    }

    /// Starts all the workers of a generation.
    pub(super) fn hire(&mut self, generation: &Generation) -> Result<(), String> {
        for role in [Role::Reader, Role::Writer] {
            for _ in 0..generation.headcount(role) {
                self.start(generation, role, 0).map_err(|error| format!("cannot start a {role}: {error}"))?;
            }
        }
        Ok(())
    }

    fn start(&mut self, generation: &Generation, role: Role, failures: u32) -> io::Result<()> {
        self.workers.push(Worker {
            child: Child::start(role, generation.kit(role), self.events.clone())?,
            role,
            generation: generation.id,
            state: State::Starting,
            started: Instant::now(),
            ticks: 0,
            failures,
            last_words: None,
            has_failed: false,
            is_stopping: false,
            told: None,
        });
        Ok(())
    }

    /// Has a reader flush for the last time, which takes one that is not already handing over.
    pub(super) fn conclude(&mut self, current: &Generation) {
        if !self.workers.iter().any(|worker| worker.role == Role::Reader && !worker.is_leaving())
            && let Err(error) = self.start(current, Role::Reader, 0)
        {
            log::error!("cannot start a reader: {error}");
        }
        self.order_all(|| Order::Conclude);
    }

    /// Replaces the workers of `current` whose back-off is over, if their role is still needed.
    pub(super) fn fill_vacancies(&mut self, current: &Generation, roles: &[Role]) {
        self.vacancies.retain(|vacancy| vacancy.generation == current.id && roles.contains(&vacancy.role));
        let due: Vec<Vacancy> =
            self.vacancies.extract_if(.., |vacancy| vacancy.due <= Instant::now()).collect();
        for Vacancy { role, failures, .. } in due {
            match self.start(current, role, failures) {
                Ok(()) => current.restarts.inc([role.as_str()]),
                Err(error) => {
                    log::error!("cannot start a {role}: {error}");
                    self.vacancies.push(Vacancy::new(role, current.id, failures + 1));
                }
            }
        }
    }

    /// Takes in news of a worker. `patience` is for one that has been signalled to drain.
    pub(super) fn hear(&mut self, Event(pid, news): Event, patience: Option<Duration>) -> Option<Loss> {
        let index = self.workers.iter().position(|worker| worker.child.pid == pid)?;
        let worker = &mut self.workers[index];
        worker.ticks = 0;
        match (news, &mut worker.state) {
            (News::Said(Report::Ready), state @ State::Starting) => *state = State::Ready,
            (News::Said(Report::Closed), State::Leaving { accepting, .. }) => *accepting = false,
            (News::Said(Report::Failed(cause)), _) => {
                (worker.last_words, worker.has_failed) = (Some(cause), true)
            }
            (News::Said(Report::Signalled), State::Ready) => {
                worker.dismiss(Order::Drain, patience?);
                self.vacancies.push(Vacancy { due: Instant::now() + TICK, ..worker.vacancy() });
            }
            (News::Said(_), _) => {}
            (News::Exited(_), State::Leaving { .. }) => {
                let worker = self.workers.remove(index);
                self.parting_failure =
                    worker.last_words.filter(|_| worker.has_failed).or(self.parting_failure.take());
            }
            (News::Exited(status), _) => {
                let worker = self.workers.remove(index);
                self.vacancies.push(worker.vacancy());
                let how = worker.last_words.unwrap_or_else(|| {
                    status.map_or_else(|error| error.to_string(), |status| status.to_string())
                });
                return Some(Loss {
                    generation: worker.generation,
                    cause: format!("the {} {pid} ended: {how}", worker.role),
                });
            }
        }
        None
    }

    /// Kills the workers that hang or are overdue.
    pub(super) fn tick(&mut self) {
        for worker in &mut self.workers {
            worker.ticks = worker.ticks.saturating_add(1);
            let fault = match worker.state {
                _ if worker.last_words.is_some() && worker.ticks < SILENT_TICKS => continue,
                State::Starting if worker.ticks > STARTING_TICKS => "has not started in time",
                State::Leaving { deadline, accepting }
                    if deadline <= Instant::now() && !worker.is_stopping =>
                {
                    log::log!(
                        if worker.role == Role::Reader { log::Level::Info } else { log::Level::Warn },
                        "the {} {} has not drained in time, and is stopped",
                        worker.role,
                        worker.child.pid
                    );
                    let patience =
                        if worker.role == Role::Reader { self.flush_patience } else { STOP_PATIENCE };
                    worker.state = State::Leaving { deadline: Instant::now() + patience, accepting };
                    worker.dismiss(Order::Stop, patience);
                    continue;
                }
                State::Leaving { deadline, .. } if deadline <= Instant::now() => "has not stopped in time",
                State::Ready | State::Leaving { .. }
                    if worker.role == Role::Reader && worker.ticks > SILENT_TICKS =>
                {
                    "hangs"
                }
                _ => continue,
            };
            log::warn!("the {} {} {fault}, and is killed", worker.role, worker.child.pid);
            worker.has_failed = worker.role == Role::Reader && worker.is_leaving();
            (worker.last_words, worker.ticks) =
                (Some(format!("{} {fault}", if worker.has_failed { "a reader" } else { "it" })), 0);
            worker.child.kill();
        }
    }

    pub(super) fn is_ready(&self, generation: &Generation) -> bool {
        let ready = self
            .workers
            .iter()
            .filter(|worker| worker.generation == generation.id && worker.state == State::Ready);
        ready.count() as u32 >= generation.headcount(Role::Writer) + generation.headcount(Role::Reader)
    }

    pub(super) fn order_all(&self, order: impl Fn() -> Order) {
        self.workers.iter().for_each(|worker| worker.child.order(order()));
    }

    /// Brings each reader's roster up to date. `serving` is whether the instance wants traffic.
    pub(super) fn publish_roster(&mut self, serving: bool) {
        let members = |leaving: bool| {
            let workers = self.workers.iter().filter(|worker| worker.is_leaving() == leaving);
            workers.map(|worker| WorkerInfo { pid: worker.child.pid, role: worker.role }).collect()
        };
        let has_writer =
            self.workers.iter().any(|worker| worker.role == Role::Writer && worker.state == State::Ready);
        let roster =
            WorkerList { ready: serving && has_writer, workers: members(false), draining: members(true) };
        for reader in &mut self.workers {
            if reader.role == Role::Reader && reader.told.as_ref() != Some(&roster) {
                reader.child.order(Order::Roster(reader.told.insert(roster.clone()).clone()));
            }
        }
    }
}
