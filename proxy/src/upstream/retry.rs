//! Deciding whether to make another attempt when one fails, and logging the failure.
//!
//! An *attempt* sends the request to one *peer*, which is one IP address and port of one of an upstream's
//! servers.

use std::net::SocketAddr;

use pingora::{Error, ErrorType};
use shmeter_pingora::request::failure::{Blame, Shortage, describe, was_refused};
use shmeter_pingora::request::target::Target;

use super::balancer::{ExcludedPeers, LoadBalancer, PeerSet};
use super::peer::Peer;
use crate::http::Request;

/// How far an attempt got before it failed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    /// There was no connection, so the peer has seen none of the request.
    NotConnected,
    /// The request was at least partly sent on a new connection.
    NewConnection,
    /// The request was at least partly sent on a connection that earlier requests had used.
    ReusedConnection,
}

/// The peers that one request has tried.
pub(super) struct RetryState<'a> {
    balancer: &'a LoadBalancer,
    peers: &'a PeerSet,
    /// `proxy_next_upstream_tries`. `None` allows one attempt at each peer.
    max_tries: Option<u32>,
    /// How many peers have been chosen so far.
    tries: u32,
    /// The index of the current attempt's peer.
    current: usize,
    /// The peers that have failed this request.
    excluded: ExcludedPeers,
    /// Whether the current attempt repeats one that met a stale connection, at the same peer. Each peer gets
    /// one such attempt, which does not count towards `max_tries`.
    is_repeating: bool,
}

impl<'a> RetryState<'a> {
    pub(super) fn new(balancer: &'a LoadBalancer, peers: &'a PeerSet, max_tries: Option<u32>) -> Self {
        let excluded = ExcludedPeers::default();
        RetryState { balancer, peers, max_tries, tries: 0, current: 0, excluded, is_repeating: false }
    }

    /// Chooses the peer for the first attempt. If no peer is available, this records and logs the fact.
    pub(super) fn first_peer(&mut self, request: &mut Request) -> Option<&'a Peer> {
        let peer = self.untried_peer(request);
        if peer.is_none() {
            request.info.record_no_server();
            let name = &self.balancer.conf.name;
            log::error!("upstream {name} has no server that is up, {}", summarize(request));
        }
        peer
    }

    /// Returns whether the current attempt must open a connection, and not reuse one.
    pub(super) fn needs_new_connection(&self) -> bool {
        self.is_repeating
    }

    /// Handles an attempt at `peer` that failed before the head of a final response arrived. Returns the peer
    /// for the next attempt, or `None` if the request fails with `error`.
    pub(super) fn next_peer(
        &mut self,
        request: &Request,
        peer: &'a Peer,
        progress: Progress,
        blame: Blame,
        error: &Error,
    ) -> Option<&'a Peer> {
        let may_resend = progress == Progress::NotConnected || is_safe_to_resend(request, error);
        let may_retry = match blame {
            Blame::Client => return None,
            Blame::StaleConnection if may_resend && !self.needs_new_connection() => {
                self.is_repeating = true;
                return Some(peer);
            }
            Blame::Server | Blame::StaleConnection => may_resend,
            // Each address has its own supply of local ports. Any other shortage would fail at every peer.
            Blame::Host => may_resend && Shortage::of(error) == Some(Shortage::Ports),
        };
        log_failure(&self.balancer.conf.name, peer.address, request, error);
        self.is_repeating = false;
        self.excluded.insert(self.current);
        let has_tries_left = self.max_tries.is_none_or(|max| self.tries < max);
        if may_retry && has_tries_left { self.untried_peer(request) } else { None }
    }

    /// Chooses an available peer that the request has not tried.
    fn untried_peer(&mut self, request: &Request) -> Option<&'a Peer> {
        self.current = match &self.balancer.conf.hash {
            Some(hash) => self.peers.choose(&hash.key.render(&request.scope()), &mut self.excluded)?,
            // An empty key selects round robin.
            None => self.peers.choose(b"", &mut self.excluded)?,
        };
        self.tries += 1;
        self.peers.all().get(self.current)
    }
}

/// Returns whether a request that a peer may have seen can be sent again.
fn is_safe_to_resend(request: &Request, error: &Error) -> bool {
    let can_do_no_harm = request.head().method.is_idempotent() || was_refused(error);
    // Pingora keeps only the start of a streamed body, so a long body cannot be sent again.
    let still_has_body = !request.session.retry_buffer_truncated();
    // As in nginx by default, a malformed response is not a reason to try another peer.
    let got_invalid_response = error.etype == ErrorType::InvalidHTTPHeader;
    can_do_no_harm && still_has_body && !got_invalid_response
}

/// Logs that an attempt at the peer at `address` has failed.
pub(super) fn log_failure(upstream: &str, address: SocketAddr, request: &Request, error: &Error) {
    log::error!("upstream {upstream} at {address}: {}, {}", describe(error), summarize(request));
}

/// Describes a request for the error log. The query is left out, because it may hold a secret. The client
/// chooses the path, so the path comes last, where it cannot pass for one of the other facts.
fn summarize(request: &Request) -> String {
    let client = request.scope().client().map_or_else(|| "unknown".into(), |address| address.to_string());
    let id = request.info.request_id();
    let head = request.head();
    let path = String::from_utf8_lossy(Target::of(head).path);
    format!("client {client}, request id {id}, for {} {path}", head.method)
}
