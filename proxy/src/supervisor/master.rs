//! The master: starting, reloading and shutting down.
//!
//! ```text
//!               +-- Handover <-- Reloading
//!               v                  ^  | on failure
//! Starting --> Serving ------------+<-+
//!               |
//!               +--> Delaying --> Draining(writers) --> Draining(readers) --> exit
//! ```

use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::MemfdFlags;
use rustix::process::{Resource, Rlimit};
use sd_notify::NotifyState;
use tokio::sync::mpsc;

use super::child::Event;
use super::control::Order;
use super::crew::{Crew, FLUSH_PATIENCE, Loss, STOP_PATIENCE, State, TICK, Worker};
use super::failure::Failure;
use super::generation::{Generation, GenerationId, Sockets, bind};
use super::logger::{self, Destination};
use super::pid_file::{Moment, PidFile};
use super::proxy_definition::ProxyDefinition;
use super::signals::{Signal, Signals};
use crate::config::Conf;
use shmeter_pingora::admin::Role;

/// How long a reload waits for the old workers to stop accepting.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(2);
/// How long readers drain at a shutdown. With the default `shutdown_timeout`, all is over in 30 seconds.
const READER_PATIENCE: Duration = Duration::from_secs(2);

enum Phase {
    Starting,
    Serving,
    /// The new workers are starting, while the old ones serve.
    Reloading {
        began: Moment,
        next: Box<Generation>,
        log: Destination,
    },
    /// The old workers have been told to accept no more.
    Handover {
        began: Moment,
        until: Instant,
    },
    /// No longer ready, but still accepting, so that a load balancer has time to notice.
    Delaying {
        until: Instant,
    },
    Draining(Role),
}

struct Master<'a> {
    program: &'a ProxyDefinition,
    current: Generation,
    newest: GenerationId,
    phase: Phase,
    crew: Crew,
    pid_file: PidFile,
    reload_wanted: bool,
    /// Whether workers of another generation may still add series that `current` does not want.
    untidy: bool,
    /// Whether the instance is to end without waiting for open requests.
    is_hasty: bool,
    draining_since: Instant,
    failure: Option<String>,
}

/// Runs an instance until it is told to end.
pub(crate) fn run(conf: &Path, program: &ProxyDefinition) -> Result<(), Failure> {
    let runtime = super::runtime()?;
    let mut signals = runtime.block_on(async { Signals::new() })?;
    let conf = Conf::load_for_master(conf, &program.variables)?;
    logger::install("master");
    Destination::open(&conf.processes.error_log)?.adopt();
    // Each connection takes a descriptor or two, and the usual soft limit is only 1,024.
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });

    let zone = conf.zone.open_as_master()?;
    let pid_file = PidFile::create(&conf.pid_file)?;
    let sockets = bind(&conf, &Sockets::new())?;
    let handover = rustix::fs::memfd_create("shmeter-store", MemfdFlags::CLOEXEC)?;
    let current = Generation::new(GenerationId::default(), conf, sockets, zone, handover.into(), program)?;
    let (sender, events) = mpsc::unbounded_channel();
    let mut master = Master {
        program,
        newest: current.id,
        current,
        phase: Phase::Starting,
        crew: Crew::new(sender),
        pid_file,
        reload_wanted: false,
        untidy: false,
        is_hasty: false,
        draining_since: Instant::now(),
        failure: None,
    };
    runtime.block_on(master.supervise(&mut signals, events));

    let Master { current, failure, pid_file, crew, .. } = master;
    let unflushed = current.metrics.has_unflushed_changes()?;
    let unflushed = unflushed.then(|| "some changes have not reached the store, and wait in the zone".into());
    let is_orphaned =
        current.conf.store.sink_kind().is_some() && rustix::fs::fstat(&current.handover)?.st_size > 0;
    let orphaned =
        is_orphaned.then(|| "no reader took the memory store over, so its last rows are lost".into());
    let failure = failure.or(crew.parting_failure).or(orphaned).or(unflushed);
    let zone = current.metrics.zone().clone();
    drop((runtime, current));
    zone.close()?;
    pid_file.close(failure.as_deref());
    log::info!("stopped");
    failure.map_or(Ok(()), |failure| Err(failure.into()))
}

fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        log::warn!("cannot notify systemd: {error}");
    }
}

impl Master<'_> {
    async fn supervise(&mut self, signals: &mut Signals, mut events: mpsc::UnboundedReceiver<Event>) {
        self.current.reload_successful.set((), 1.0);
        self.current.establish();
        if let Err(cause) = self.crew.hire(&self.current) {
            self.fail_to_start(cause);
        }
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while self.advance() {
            tokio::select! {
                biased;
                signal = signals.next() => self.on_signal(signal),
                Some(event) = events.recv() => self.on_event(event),
                _ = ticks.tick() => self.crew.tick(),
            }
        }
    }

    fn is_ending(&self) -> bool {
        matches!(self.phase, Phase::Delaying { .. } | Phase::Draining(_))
    }

    fn on_signal(&mut self, signal: Signal) {
        match signal {
            Signal::Reload => self.reload_wanted = true,
            Signal::ReopenLog => {
                logger::reopen(&self.current.conf.processes.error_log);
                self.crew.order_all(|| Order::ReopenLog);
            }
            Signal::Quit if self.is_ending() => {}
            Signal::Quit => {
                self.begin_ending("shutting down once the open requests are done");
                self.phase =
                    Phase::Delaying { until: Instant::now() + self.current.conf.processes.shutdown_delay };
            }
            Signal::Stop => {
                self.begin_ending("stopping");
                self.stop();
            }
        }
    }

    fn on_event(&mut self, event: Event) {
        let patience = Some(self.current.conf.processes.shutdown_timeout).filter(|_| !self.is_ending());
        let Some(Loss { generation, cause }) = self.crew.hear(event, patience) else { return };
        match &self.phase {
            Phase::Starting => self.fail_to_start(cause),
            Phase::Reloading { next, .. } if next.id == generation => self.abandon_reload(cause),
            _ => log::error!("{cause}"),
        }
    }

    /// Takes whatever step is due. Returns `false` when the last worker has left for good.
    fn advance(&mut self) -> bool {
        let now = Instant::now();
        let any = |crew: &Crew, test: &dyn Fn(&Worker) -> bool| crew.workers.iter().any(test);
        let is_closing = |worker: &Worker| matches!(worker.state, State::Leaving { accepting: true, .. });
        loop {
            match &self.phase {
                Phase::Starting if self.crew.is_ready(&self.current) => self.begin_serving(),
                Phase::Serving if self.reload_wanted => self.begin_reload(),
                Phase::Reloading { next, .. } if self.crew.is_ready(next) => self.hand_over(),
                Phase::Reloading { next, .. }
                    if any(&self.crew, &|new| new.generation == next.id && new.is_leaving()) =>
                {
                    self.abandon_reload("a new worker was signalled to end".into());
                }
                &Phase::Handover { began, until } if until <= now || !any(&self.crew, &is_closing) => {
                    log::info!("reloaded");
                    self.end_reload(began, Ok(()));
                }
                Phase::Delaying { until } if *until <= Instant::now() => {
                    self.dismiss(Role::Writer, || Order::Drain, self.current.conf.processes.shutdown_timeout);
                }
                Phase::Draining(Role::Writer) if !any(&self.crew, &|worker| worker.role == Role::Writer) => {
                    self.dismiss_readers();
                }
                _ => break,
            }
        }
        // During a reload, a worker of the old conf would declare its metrics over the new ones.
        if !matches!(self.phase, Phase::Reloading { .. } | Phase::Draining(_)) {
            self.crew.fill_vacancies(&self.current, &[Role::Writer, Role::Reader]);
            if self.untidy && !any(&self.crew, &|worker| worker.generation != self.current.id) {
                self.untidy = false;
                self.current.establish();
            }
        } else if matches!(self.phase, Phase::Draining(Role::Writer)) {
            self.crew.fill_vacancies(&self.current, &[Role::Reader]);
        }
        if self.is_ending() && std::mem::take(&mut self.reload_wanted) {
            self.pid_file.announce(Moment::now(), Err("the instance is shutting down".into()));
        }
        self.crew.publish_roster(!self.is_ending() && !matches!(self.phase, Phase::Starting));
        !(matches!(self.phase, Phase::Draining(_)) && self.crew.workers.is_empty())
    }

    fn begin_serving(&mut self) {
        let conf = &self.current.conf;
        let scheme = |address: &std::net::SocketAddr| {
            let is_tls = conf.listener.tls_addresses.contains(address)
                || conf.http.ports.find(*address).is_some_and(|port| port.is_tls);
            if is_tls { "https" } else { "http" }
        };
        let list = |addresses: &[std::net::SocketAddr], path: &str| {
            addresses
                .iter()
                .map(|address| format!("{}://{address}{path}", scheme(address)))
                .collect::<Vec<String>>()
                .join(" ")
        };
        let (proxy, metrics) =
            (list(&conf.http.ports.socket_addresses(), "/"), list(&conf.listener.addresses, "/metrics"));
        log::info!("ready: proxying on {proxy} with metrics at {metrics}");
        notify(&[NotifyState::Ready]);
        self.phase = Phase::Serving;
    }

    fn fail_to_start(&mut self, cause: String) {
        self.failure = Some(cause);
        self.stop();
    }

    fn begin_reload(&mut self) {
        self.reload_wanted = false;
        let began = Moment::now();
        notify(
            &[NotifyState::Reloading]
                .into_iter()
                .chain(NotifyState::monotonic_usec_now())
                .collect::<Vec<_>>(),
        );
        match self.prepare_next() {
            Ok((next, log)) => {
                let hired = self.crew.hire(&next);
                self.phase = Phase::Reloading { began, next: Box::new(next), log };
                hired.unwrap_or_else(|cause| self.abandon_reload(cause));
            }
            Err(cause) => {
                self.current.establish();
                self.end_reload(began, Err(cause.to_string()));
            }
        }
    }

    fn prepare_next(&mut self) -> Result<(Generation, Destination), Failure> {
        let conf = Conf::load_for_master(self.current.conf.snapshot.path(), &self.program.variables)?;
        let (old, new) = (&self.current.conf, &conf);
        let changes = [
            ("the shm_zone size", old.zone.size != new.zone.size),
            ("the shm_zone path", old.zone.path != new.zone.path),
            ("the pid file", old.pid_file != new.pid_file),
        ];
        if let Some((what, _)) = changes.iter().find(|(_, changed)| *changed) {
            return Err(format!("changing {what} takes a restart").into());
        }
        let log = Destination::open(&conf.processes.error_log)?;
        let sockets = bind(&conf, &self.current.sockets)?;
        self.newest.0 += 1;
        // The room of a removed metric returns only when every older attachment has gone.
        let zone = self.current.metrics.zone().renew()?;
        Ok((
            Generation::new(self.newest, conf, sockets, zone, self.current.handover.clone(), self.program)?,
            log,
        ))
    }

    fn hand_over(&mut self) {
        let Phase::Reloading { began, next, log } = std::mem::replace(&mut self.phase, Phase::Serving) else {
            return;
        };
        log.adopt();
        self.current = *next;
        self.current.establish();
        self.drain_other_generations();
        self.phase = Phase::Handover { began, until: Instant::now() + HANDOVER_PATIENCE };
    }

    fn abandon_reload(&mut self, cause: String) {
        let Phase::Reloading { began, .. } = self.phase else { return };
        self.current.establish();
        self.drain_other_generations();
        self.end_reload(began, Err(cause));
    }

    fn drain_other_generations(&mut self) {
        for worker in self.crew.workers.iter_mut().filter(|worker| worker.generation != self.current.id) {
            worker.dismiss(Order::Drain, self.current.conf.processes.shutdown_timeout);
        }
        self.untidy = true;
    }

    fn end_reload(&mut self, began: Moment, result: Result<(), String>) {
        if let Err(cause) = &result {
            log::error!(
                "the reload failed, and the old conf goes on: {}",
                cause.lines().next().unwrap_or_default()
            );
        }
        self.phase = Phase::Serving;
        self.current.reload_successful.set((), f64::from(result.is_ok()));
        self.pid_file.announce(began, result);
        notify(&[NotifyState::Ready]);
    }

    fn begin_ending(&mut self, message: &str) {
        match self.phase {
            Phase::Handover { began, .. } => self.end_reload(began, Ok(())),
            _ => self.abandon_reload("the instance is shutting down".into()),
        }
        if !self.is_ending() {
            self.crew.parting_failure = None;
        }
        log::info!("{message}");
        notify(&[NotifyState::Stopping]);
    }

    fn stop(&mut self) {
        if matches!(self.phase, Phase::Draining(Role::Reader)) {
            return self.dismiss(Role::Reader, || Order::Stop, FLUSH_PATIENCE);
        }
        self.is_hasty = true;
        self.dismiss(Role::Writer, || Order::Stop, STOP_PATIENCE);
    }

    /// A slow sink may have what the writers have left of `shutdown_timeout`.
    fn dismiss_readers(&mut self) {
        if self.failure.is_none() {
            self.crew.conclude(&self.current);
        }
        let left = self.current.conf.processes.shutdown_timeout.saturating_sub(self.draining_since.elapsed());
        self.crew.flush_patience = left.max(FLUSH_PATIENCE);
        match self.is_hasty {
            true => self.dismiss(Role::Reader, || Order::Stop, self.crew.flush_patience),
            false => self.dismiss(Role::Reader, || Order::Drain, READER_PATIENCE),
        }
    }

    fn dismiss(&mut self, role: Role, order: fn() -> Order, patience: Duration) {
        self.current.close_sockets(role);
        for worker in self.crew.workers.iter_mut().filter(|worker| worker.role == role) {
            worker.dismiss(order(), patience);
        }
        if !matches!(self.phase, Phase::Draining(_)) {
            self.draining_since = Instant::now();
        }
        self.phase = Phase::Draining(role);
    }
}
