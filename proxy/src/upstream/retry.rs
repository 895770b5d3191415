//! Deciding whether to make another attempt when one fails, and logging the failure.
//!
//! An *attempt* sends the request to one *peer*, which is one IP address and port of one of an upstream's
//! servers.

use std::time::Instant;

use http::StatusCode;
use pingora::Error;
use shmeter_pingora::request::failure::{Blame, Shortage, describe, was_refused};
use shmeter_pingora::request::target::Target;

use super::balancer::{ExcludedPeers, LoadBalancer, PeerSet};
use super::conf::BalancingMethod;
use super::load::LoadGuard;
use super::methods::ip_hash_key;
use super::peer::Peer;
use super::retry_policy::RetryPolicy;
use crate::http::Request;
use crate::net::Address;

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
    policy: &'a RetryPolicy,
    /// When `proxy_next_upstream_timeout` runs out.
    deadline: Option<Instant>,
    /// Counts the request as in progress at the current peer.
    load: LoadGuard,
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
    pub(super) fn new(balancer: &'a LoadBalancer, peers: &'a PeerSet, policy: &'a RetryPolicy) -> Self {
        let deadline = policy.time_limit.and_then(|limit| Instant::now().checked_add(limit));
        let excluded = ExcludedPeers::default();
        RetryState {
            balancer,
            peers,
            policy,
            deadline,
            load: LoadGuard::default(),
            tries: 0,
            current: 0,
            excluded,
            is_repeating: false,
        }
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
        let may_resend =
            progress == Progress::NotConnected || self.is_safe_to_resend(request, was_refused(error));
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
        let is_wanted = self.policy.conditions.cover(error) && self.is_within_limits();
        if may_retry && is_wanted { self.another_peer(request) } else { None }
    }

    /// Returns whether a response with `status` is to be dropped, and the request sent to another peer. If no
    /// other peer can be tried, the client gets the response.
    #[inline]
    pub(super) fn rejects(&self, request: &Request, status: StatusCode) -> bool {
        self.policy.conditions.on_statuses.contains(&status)
            && self.is_safe_to_resend(request, false)
            && self.is_within_limits()
            && self.peers.has_another(self.current, &self.excluded)
    }

    /// Ends the attempt whose response `rejects` has dropped. As in nginx, 403 and 404 do not count against the
    /// peer.
    pub(super) fn record_rejection(
        &self,
        request: &mut Request,
        peer: &Peer,
        status: StatusCode,
        now: Instant,
    ) {
        request.info.end_attempt(None, now);
        if matches!(status, StatusCode::FORBIDDEN | StatusCode::NOT_FOUND) {
            peer.record_success();
            return;
        }
        peer.record_failure();
        let name = &self.balancer.conf.name;
        log::warn!(
            "upstream {name} at {}: answered {}, {}",
            peer.address,
            status.as_u16(),
            summarize(request)
        );
    }

    /// Gives up on the current peer, and chooses one that the request has not tried.
    pub(super) fn another_peer(&mut self, request: &Request) -> Option<&'a Peer> {
        self.is_repeating = false;
        self.excluded.insert(self.current);
        self.untried_peer(request)
    }

    /// Hands over the guard that counts the request at the current peer, for the response to keep.
    #[inline]
    pub(super) fn take_load(&mut self) -> LoadGuard {
        std::mem::take(&mut self.load)
    }

    /// Chooses an available peer that the request has not tried.
    fn untried_peer(&mut self, request: &Request) -> Option<&'a Peer> {
        let excluded = &mut self.excluded;
        (self.current, self.load) = match &self.balancer.conf.method {
            BalancingMethod::Hash(hash) => self.peers.choose(&hash.key.render(&request.scope()), excluded)?,
            BalancingMethod::IpHash => self.peers.choose(&ip_hash_key(request.scope().client()), excluded)?,
            _ => self.peers.choose(b"", excluded)?,
        };
        self.tries += 1;
        self.peers.all().get(self.current)
    }

    fn is_within_limits(&self) -> bool {
        let has_tries_left = self.policy.max_tries.is_none_or(|max| self.tries < max);
        has_tries_left && self.deadline.is_none_or(|deadline| Instant::now() < deadline)
    }

    /// Returns whether a request that a peer may have seen can be sent again. `was_refused` is whether the peer
    /// has said that it never began on the request.
    fn is_safe_to_resend(&self, request: &Request, was_refused: bool) -> bool {
        let can_do_no_harm = request.head().method.is_idempotent() || was_refused;
        // Pingora keeps only the start of a streamed body, so a long body cannot be sent again.
        let still_has_body = !request.session.retry_buffer_truncated();
        (can_do_no_harm || self.policy.conditions.resends_non_idempotent) && still_has_body
    }
}

/// Logs that an attempt at the peer at `address` has failed.
pub(super) fn log_failure(upstream: &str, address: Address, request: &Request, error: &Error) {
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
