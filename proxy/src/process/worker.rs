//! A worker's life: taking what the master hands it, serving, and obeying.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use pingora::server::configuration::ServerConf;
use shmeter::shm::Zone;
use shmeter::{Flush, Metrics, Reclaim, Reclaiming};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::{mpsc, watch};

use super::control::{self, Order, Report, Role, Roster};
use super::logger;
use super::signals::{Signal, Signals};
use crate::conf::usage::UsageConf;
use crate::net::Server;
use crate::reader::Reader;
use crate::reverse::Reverse;
use crate::{Conf, Failure, Plugin};

const BEAT: Duration = Duration::from_millis(500);
const READER_HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const READER_CONNECTIONS: usize = 512;
/// Idle connections to upstreams that each thread keeps.
const UPSTREAM_POOL: usize = 1024;

/// What a worker serves with.
struct Duty {
    conf: &'static Conf,
    metrics: Metrics,
    sockets: Vec<TcpListener>,
    reports: mpsc::UnboundedSender<Report>,
    draining: watch::Receiver<bool>,
    stopping: watch::Receiver<bool>,
    /// Held by whatever still accepts connections.
    accepting: mpsc::Sender<()>,
}

/// Runs this process as a worker of the master that started it.
pub(crate) fn run(role: Role) -> Result<(), Failure> {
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
                work(role, descriptors, BufReader::new(from_master).lines(), signals, &reports).await;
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
    descriptors: Vec<std::os::fd::OwnedFd>,
    mut orders: Lines<BufReader<OwnedReadHalf>>,
    mut signals: Signals,
    reports: &mpsc::UnboundedSender<Report>,
) -> Result<(), Failure> {
    let inputs = control::receive(&mut orders).await.ok_or("the master has gone")?;
    let conf: &'static Conf = Box::leak(Box::new(Conf::from_inputs(inputs)?));
    // A log that cannot be opened any more is no reason to serve nothing.
    logger::reopen(&conf.processes.log);
    let mut descriptors = descriptors.into_iter();
    let zone = Zone::join(descriptors.next().ok_or("the master sent no zone")?, &conf.paths.zone)?;
    let (handover, is_last) =
        (File::from(descriptors.next().ok_or("the master sent too little")?), Cell::new(false));

    let (draining, stopping, roster) =
        (watch::Sender::new(false), watch::Sender::new(false), watch::Sender::default());
    let (accepting, mut closed) = mpsc::channel(1);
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
            Role::Writer => duty.write().await,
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
                Some(Order::ReopenLog) => logger::reopen(&conf.processes.log),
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
    /// Each thread has a runtime and upstream connections of its own, and shares only the zone.
    async fn write(self) -> Result<(), Failure> {
        let Duty { conf, metrics, sockets, reports, draining, stopping, accepting } = self;
        let plugin = Plugin::from_conf(&metrics, conf)?;
        let settings = Arc::new(ServerConf {
            upstream_keepalive_pool_size: UPSTREAM_POOL,
            // The proxy itself decides when to give up.
            max_retries: usize::MAX,
            ..ServerConf::default()
        });
        let header_timeout = |local: Option<_>| {
            local
                .and_then(|local| conf.http.port(local))
                .map_or(READER_HEADER_TIMEOUT, |port| port.default.header_timeout)
        };
        let serve = |sockets: Vec<TcpListener>| -> Result<_, Failure> {
            let server = Server {
                app: Arc::new(pingora::proxy::http_proxy(
                    &settings,
                    Reverse::metered(conf, &metrics, &plugin)?,
                )),
                plugin: Some(plugin.clone()),
                header_timeout: Box::new(header_timeout),
                most_connections: None,
                draining: draining.clone(),
                stopping: stopping.clone(),
            };
            Ok(server.run(sockets, accepting.clone()))
        };
        let mut others = Vec::new();
        for _ in 1..conf.processes.threads {
            let (runtime, serve) = (
                super::runtime()?,
                serve(sockets.iter().map(TcpListener::try_clone).collect::<Result<_, _>>()?)?,
            );
            others.push(std::thread::Builder::new().spawn(move || runtime.block_on(serve))?);
        }
        let own = serve(sockets)?;
        drop(accepting);
        let _ = reports.send(Report::Ready);
        own.await?;
        while !others.iter().all(std::thread::JoinHandle::is_finished) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    async fn read(
        self,
        mut roster: watch::Receiver<Roster>,
        handover: File,
        is_last: &Cell<bool>,
    ) -> Result<(), Failure> {
        let Duty { conf, metrics, sockets, reports, draining, stopping, accepting } = self;
        let flush = conf.store.flush()?.hand_over_through(handover);
        let flush = conf.usage.iter().map(UsageConf::ledger).fold(flush, Flush::usage);
        let reclaiming =
            Reclaim::new(&metrics).interval(conf.metrics.reclaim_interval).flush(flush).spawn()?;
        let (flushing, mut leaving) =
            (reclaiming.flushing().cloned().ok_or("there is no flush")?, draining.clone());
        let mut has_left = draining.clone();
        let server = Server {
            app: Arc::new(Reader::new(conf, metrics, flushing, roster.clone())?),
            plugin: None,
            header_timeout: Box::new(|_| READER_HEADER_TIMEOUT),
            most_connections: Some(READER_CONNECTIONS),
            draining,
            stopping,
        };
        let serve = async {
            // Answering before the first roster would say that a running instance is not ready.
            let _ = roster.wait_for(|roster| *roster != Roster::default()).await;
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
            let stop = if is_last.get() { Reclaiming::finish } else { Reclaiming::hand_over };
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
