//! A worker's life: taking what the master hands it, serving, and obeying.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use shmeter::shm::Zone;
use shmeter::{Metrics, ReclaimHandle};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::{Notify, mpsc, watch};

use super::control::{self, Order, Report};
use super::failure::Failure;
use super::logger;
use super::proxy_definition::ProxyDefinition;
use super::signals::{Signal, Signals};
use crate::config::Conf;
use crate::net::{Door, Server, tls};
use shmeter_pingora::admin::{AdminServer, Role, WorkerList};
use shmeter_pingora::syntax::address::overlap;

const BEAT: Duration = Duration::from_millis(500);
const READER_HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const READER_CONNECTIONS: usize = 512;

/// What a worker serves with.
pub(super) struct Duty {
    pub(super) conf: &'static Conf,
    pub(super) metrics: Metrics,
    pub(super) sockets: Vec<TcpListener>,
    pub(super) reports: mpsc::UnboundedSender<Report>,
    pub(super) draining: watch::Receiver<bool>,
    pub(super) stopping: watch::Receiver<bool>,
    /// Held by whatever still accepts connections.
    pub(super) accepting: mpsc::Sender<()>,
}

/// Runs this process as a worker of the master that started it.
pub(crate) fn run(role: Role, program: &ProxyDefinition) -> Result<(), Failure> {
    let runtime = super::runtime()?;
    let signals = runtime.block_on(async { Signals::new() })?;
    // The end of the master's socket would not reach a worker that is stopped or stuck.
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    rustix::thread::set_name(c"shmeter")?;
    logger::install(role.as_str());

    let socket = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let descriptors = control::receive_descriptors(&socket)
        .map_err(|error| format!("only a master can start a worker: {error}"))?;
    socket.set_nonblocking(true)?;
    let outcome = runtime.block_on(async {
        let (from_master, mut to_master) = UnixStream::from_std(socket)?.into_split();
        let (reports, mut queue) = mpsc::unbounded_channel();
        let work = async move {
            let worked =
                work(role, program, descriptors, BufReader::new(from_master).lines(), signals, &reports)
                    .await;
            worked.inspect_err(|failure| drop(reports.send(Report::Failed(failure.to_string()))))
        };
        let report = async {
            while let Some(report) = queue.recv().await {
                let _ = control::send(&mut to_master, &report).await;
            }
        };
        tokio::join!(work, report).0
    });
    // A query that waits for the store must not keep the process.
    runtime.shutdown_background();
    outcome
}

async fn work(
    role: Role,
    program: &ProxyDefinition,
    descriptors: Vec<std::os::fd::OwnedFd>,
    mut orders: Lines<BufReader<OwnedReadHalf>>,
    mut signals: Signals,
    reports: &mpsc::UnboundedSender<Report>,
) -> Result<(), Failure> {
    let inputs = control::receive(&mut orders).await.ok_or("the master has gone")?;
    let conf: &'static Conf = Box::leak(Box::new(Conf::from_snapshot(inputs, &program.variables)?));
    // A log that cannot be opened any more is no reason to serve nothing.
    logger::reopen(&conf.processes.error_log);
    let mut descriptors = descriptors.into_iter();
    let zone = Zone::join(descriptors.next().ok_or("the master sent no zone")?, &conf.zone.path)?;
    let (handover, is_last) =
        (File::from(descriptors.next().ok_or("the master sent too little")?), Cell::new(false));

    let (draining, stopping, roster) =
        (watch::Sender::new(false), watch::Sender::new(false), watch::Sender::default());
    let ((accepting, mut closed), rotated) = (mpsc::channel(1), Notify::new());
    let duty = Duty {
        conf,
        metrics: Metrics::with_prefix(zone, &conf.metrics.prefix)?,
        sockets: descriptors.map(TcpListener::from).collect(),
        reports: reports.clone(),
        draining: draining.subscribe(),
        stopping: stopping.subscribe(),
        accepting,
    };
    let serve = async {
        match role {
            Role::Writer => duty.write(program, &rotated).await,
            Role::Reader => duty.read(roster.subscribe(), handover, &is_last).await,
        }
    };
    let mut serve = std::pin::pin!(serve);
    let mut is_accepting = true;
    loop {
        tokio::select! {
            served = &mut serve => return served,
            order = control::receive(&mut orders), if !*stopping.borrow() => match order {
                Some(Order::Roster(new)) => drop(roster.send_replace(new)),
                Some(Order::ReopenLog) => {
                    logger::reopen(&conf.processes.error_log);
                    rotated.notify_one();
                }
                Some(Order::Conclude) => is_last.set(true),
                Some(Order::Drain) => drop(draining.send_replace(true)),
                Some(Order::Stop) | None => drop((stopping.send_replace(true), draining.send_replace(true))),
            },
            () = ending(&mut signals) => drop(reports.send(Report::Signalled)),
            None = closed.recv(), if is_accepting => {
                is_accepting = false;
                let _ = reports.send(Report::Closed);
            }
        }
    }
}

/// The next signal to end. The others are the master's business, and reach a worker by `pkill`.
async fn ending(signals: &mut Signals) {
    while !matches!(signals.next().await, Signal::Quit | Signal::Stop) {}
}

impl Duty {
    async fn read(
        self,
        mut roster: watch::Receiver<WorkerList>,
        handover: File,
        is_last: &Cell<bool>,
    ) -> Result<(), Failure> {
        let Duty { conf, metrics, sockets, reports, draining, stopping, accepting } = self;
        let reclaiming = conf.build_reclaim(&metrics, Some(handover))?.spawn()?;
        let (mut leaving, mut has_left) = (draining.clone(), draining.clone());
        let (tls, scraper) = (tls::acceptor(|_| conf.listener.identity.clone(), false)?, metrics.scraper());
        let door = move |local| {
            let tls =
                conf.listener.tls_addresses.iter().any(|&secure| overlap(secure, local)).then(|| tls.clone());
            Some(Door {
                header_timeout: READER_HEADER_TIMEOUT,
                idle_timeout: Duration::ZERO,
                tls,
                has_http2: false,
            })
        };
        let server = Server {
            app: Arc::new(AdminServer::new(conf, metrics, scraper, &reclaiming, roster.clone())?),
            plugin: None,
            doors: Arc::new(door),
            most_connections: Some(READER_CONNECTIONS),
            draining,
            stopping,
        };
        let serve = async {
            // Answering before the first roster would say that a running instance is not ready.
            let _ = roster.wait_for(|roster| *roster != WorkerList::default()).await;
            let _ = reports.send(Report::Ready);
            server.run(sockets, accepting).await
        };
        let reclaim = async {
            let mut seen = 0;
            while tokio::time::timeout(BEAT, leaving.wait_for(|&leaving| leaving)).await.is_err() {
                if std::mem::replace(&mut seen, reclaiming.beats()) != seen {
                    let _ = reports.send(Report::Beat);
                }
            }
            // The turn passes on now, however long the open scrapes take.
            let stop = if is_last.get() { ReclaimHandle::finish } else { ReclaimHandle::hand_over };
            tokio::task::spawn_blocking(move || stop(reclaiming)).await
        };
        // From then on the master's deadline is what bounds it.
        let beat_while_leaving = async {
            let _ = has_left.wait_for(|&leaving| leaving).await;
            while reports.send(Report::Beat).is_ok() {
                tokio::time::sleep(BEAT).await;
            }
        };
        tokio::select! {
            outcome = async { tokio::try_join!(serve, async { Ok(reclaim.await) }) } => Ok(outcome?.1??),
            () = beat_while_leaving => Ok(()),
        }
    }
}
