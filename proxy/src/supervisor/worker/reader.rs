//! The work of a reader process: serving scrapes and the API, and running the reclaim loop.
//!
//! The *reclaim loop* is a background thread that removes expired series from the zone (the shared-memory
//! file that holds the metrics), and flushes the zone to the store. The reader sends the master heartbeats
//! while that loop makes progress, and the master replaces a reader whose heartbeats stop. If one of the
//! loop's threads panics or hangs, the reader asks to be replaced, and can then still pass a memory store on.
//!
//! A *drain* begins when the master tells the reader to exit. The reader then accepts no more connections,
//! and lets its open requests finish.

use std::convert::Infallible;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use shmeter::{ReclaimHandle, ThreadFault};
use shmeter_pingora::admin::{AdminServer, WorkerList};
use shmeter_pingora::syntax::address::overlap;
use tokio::time::{sleep, timeout};

use super::context::{CommandState, StatusSender, WorkerContext};
use super::error::WorkerError;
use super::vital_signs::{self, HEARTBEAT_INTERVAL};
use crate::config::Conf;
use crate::net::tls::{Acceptor, TlsServers};
use crate::net::{self, Address, HttpVersions, ListenerConfig, ListenerLookup, Server};
use crate::supervisor::control::Status;

/// How long a TLS handshake, or a request's line and headers, may take to arrive.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
/// The limit on the open connections of each listening socket. At the limit, a new connection closes the
/// oldest.
const MAX_CONNECTIONS: usize = 512;

/// Serves as a reader, and returns once the open requests have ended and the reclaim loop has stopped.
///
/// `handover_file` is the file through which one reader passes the memory store to the next.
pub(super) async fn serve(context: WorkerContext<'_>, handover_file: File) -> Result<(), WorkerError> {
    let WorkerContext { conf, metrics, sockets, accept_guard, to_master, commands } = context;
    vital_signs::count_panics();
    let reclaim = conf.build_reclaim(&metrics, Some(handover_file))?.spawn()?;
    conf.wait_for_quota_totals(&metrics);
    let find_listener = listener_lookup(conf);
    let scraper = metrics.scraper();
    let admin_server = AdminServer::new(conf, metrics, scraper, &reclaim, commands.worker_list.subscribe())?;
    let server = Server {
        app: Arc::new(admin_server),
        plugin: None,
        find_listener,
        max_connections: Some(MAX_CONNECTIONS),
        draining: commands.draining.subscribe(),
        stopping: commands.stopping.subscribe(),
    };

    let serve_http = async {
        // The answer to `/-/ready` comes from the list of workers that the master sends. A reader that served
        // before the first list arrived would say that a running instance is not ready.
        let _ = commands.worker_list.subscribe().wait_for(|list| *list != WorkerList::default()).await;
        to_master.send(Status::Ready);
        net::serve(server, sockets, accept_guard).await
    };
    let supervise_reclaim = async {
        send_heartbeats_until_drain(&reclaim, commands, to_master).await;
        // The reclaim loop stops as soon as the drain begins, so that the next reader can start reclaiming
        // and flushing without waiting for this reader's open scrapes. The outcome is wrapped in `Ok` because
        // `try_join!` would cut those scrapes off on an `Err`.
        Ok(stop_reclaim(reclaim, commands).await)
    };
    let work = async {
        let ((), reclaim_outcome) = tokio::try_join!(serve_http, supervise_reclaim)?;
        reclaim_outcome
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        never = send_heartbeats_while_draining(commands, to_master) => match never {},
    };
    vital_signs::report_panics(to_master);
    outcome
}

/// Returns a function that gives the settings for each address of the conf's `metrics` block. The addresses
/// differ only in whether they use TLS.
fn listener_lookup(conf: &'static Conf) -> ListenerLookup {
    let servers = TlsServers::single(conf.metrics_identity.clone());
    let acceptor = Arc::new(Acceptor::new(servers, conf.ticket_keys.clone()));
    Arc::new(move |local_address: Address| {
        let local_address = local_address.as_ip()?;
        let is_tls = conf.listener.tls_addresses.iter().any(|&address| overlap(address, local_address));
        Some(ListenerConfig {
            header_timeout: HEADER_TIMEOUT,
            // These two values are unused, because a reader does not speak HTTP/2.
            http2_idle_timeout: Duration::ZERO,
            http2_limits: Default::default(),
            tls: is_tls.then(|| acceptor.clone()),
            versions: HttpVersions::Http1Only,
            has_proxy_protocol: false,
        })
    })
}

/// Sends a heartbeat for each interval in which the reclaim loop has made progress, or else reports the loop's
/// fault. Returns when a drain begins.
async fn send_heartbeats_until_drain(
    reclaim: &ReclaimHandle,
    commands: &CommandState,
    to_master: &StatusSender,
) {
    let mut draining = commands.draining.subscribe();
    let mut previous_beats = 0;
    loop {
        let has_drain_begun =
            timeout(HEARTBEAT_INTERVAL, draining.wait_for(|&draining| draining)).await.is_ok();
        if has_drain_begun {
            return;
        }
        vital_signs::report_panics(to_master);
        if let Some(fault) = reclaim.fault() {
            // The master answers with a command to drain. The reader then exits with the fault as its error.
            to_master.send(Status::ReclaimFailed { has_hung: matches!(fault, ThreadFault::Hung { .. }) });
            let _ = draining.wait_for(|&draining| draining).await;
            return;
        }
        // The reclaim loop raises this count for as long as it keeps running.
        let beats = reclaim.beats();
        if beats != previous_beats {
            to_master.send(Status::Heartbeat);
        }
        previous_beats = beats;
    }
}

/// Sends heartbeats from the start of a drain on, and never returns.
///
/// The reclaim loop is stopping by then, so these heartbeats do not depend on its progress. The master's
/// deadline for the exit is what catches a last flush that hangs.
async fn send_heartbeats_while_draining(commands: &CommandState, to_master: &StatusSender) -> Infallible {
    let _ = commands.draining.subscribe().wait_for(|&draining| draining).await;
    loop {
        to_master.send(Status::Heartbeat);
        sleep(HEARTBEAT_INTERVAL).await;
    }
}

/// Stops the reclaim loop. If the instance is shutting down, the loop does a last flush. Otherwise another
/// reader follows, as in a reload, so the loop stops promptly, and saves an in-memory store to the handover
/// file for the next reader.
async fn stop_reclaim(reclaim: ReclaimHandle, commands: &CommandState) -> Result<(), WorkerError> {
    let stop = if commands.is_last_reader.get() { ReclaimHandle::finish } else { ReclaimHandle::hand_over };
    // Stopping waits for the store and the sink, and this thread must go on serving meanwhile.
    let outcome = tokio::task::spawn_blocking(move || stop(reclaim)).await?;
    Ok(outcome?)
}
