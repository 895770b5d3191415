//! Deciding who is to blame when an attempt fails, and whether to make another attempt.
//!
//! An *attempt* sends the request to one *peer*, which is one IP address and port of one of an upstream's
//! servers.

use std::net::SocketAddr;
use std::sync::Arc;

use pingora::{Error, ErrorType, RetryType};
use shmeter_pingora::request::failure::gateway_status;
use shmeter_pingora::request::target::Target;
use smallvec::SmallVec;

use super::balancer::LoadBalancer;
use super::peer::Peer;
use crate::http::Request;

/// How far an attempt got before it failed.
#[derive(Clone, Copy)]
pub(super) enum Progress {
    /// There was no connection, so the peer has seen none of the request.
    NotConnected,
    /// The request was at least partly sent on a new connection.
    NewConnection,
    /// The request was at least partly sent on a connection that earlier requests had used.
    ReusedConnection,
}

/// The peers that one request has tried.
pub(super) struct RetryState {
    balancer: &'static LoadBalancer,
    /// `proxy_next_upstream_tries`. `None` allows one attempt at each peer.
    max_tries: Option<u32>,
    tried: SmallVec<[SocketAddr; 2]>,
    /// Whether the request has used its one extra attempt at the same peer. A request gets that attempt if a
    /// connection was closed just as the request was sent. It does not count towards `max_tries`.
    has_repeated: bool,
}

impl RetryState {
    pub(super) fn new(balancer: &'static LoadBalancer, max_tries: Option<u32>) -> RetryState {
        RetryState { balancer, max_tries, tried: SmallVec::new(), has_repeated: false }
    }

    /// Chooses the peer for the first attempt. If no peer is available, this logs the fact.
    pub(super) fn first_peer(&mut self, request: &Request) -> Option<Arc<Peer>> {
        let peer = self.untried_peer(request);
        if peer.is_none() {
            log::error!(
                "upstream {} has no server that is up, for {}",
                self.balancer.conf.name,
                summarize(request)
            );
        }
        peer
    }

    /// Handles an attempt at `peer` that failed before the head of a final response arrived. Returns the peer
    /// for the next attempt, or `None` if the request fails with `error`.
    ///
    /// If the client turns out to be at fault, this marks `error` as coming from downstream (the client).
    pub(super) fn next_peer(
        &mut self,
        request: &mut Request,
        peer: Arc<Peer>,
        progress: Progress,
        error: &mut Error,
    ) -> Option<Arc<Peer>> {
        // A peer that is waiting for the rest of a body is not at fault. If it were blamed, one slow client
        // could take every peer out of use. So `as_down` marks the error as the client's.
        let has_connected = !matches!(progress, Progress::NotConnected);
        if has_connected && error.etype == ErrorType::ReadTimedout && !request.session.is_body_done() {
            error.as_down();
        }
        // Only a failure that the peer caused has a gateway status: 504 for a timeout, and otherwise 502.
        let is_peers_fault = gateway_status(error).is_some();
        if !is_peers_fault {
            return None;
        }

        let may_retry = !has_connected || is_safe_to_resend(request, error);
        if may_retry && !self.has_repeated && is_connection_at_fault(progress, error) {
            self.has_repeated = true;
            return Some(peer);
        }

        log_failure(self.balancer, peer.address, request, error);
        peer.record_failure();
        let has_tries_left = self.max_tries.is_none_or(|max| self.tried.len() < max as usize);
        if may_retry && has_tries_left { self.untried_peer(request) } else { None }
    }

    /// Chooses an available peer that the request has not tried, and adds it to `tried`.
    fn untried_peer(&mut self, request: &Request) -> Option<Arc<Peer>> {
        let peer = match &self.balancer.conf.hash {
            Some(hash) => self.balancer.choose(&hash.key.render(&request.scope()), &self.tried)?,
            // An empty key selects round robin.
            None => self.balancer.choose(b"", &self.tried)?,
        };
        self.tried.push(peer.address);
        Some(peer)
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

/// Returns whether an HTTP/2 peer has said that it never began on the request.
fn was_refused(error: &Error) -> bool {
    // Pingora reports such a refusal as an HTTP/2 error that it has decided can be retried.
    error.etype == ErrorType::H2Error && matches!(error.retry, RetryType::Decided(true))
}

/// Returns whether a failure is probably that of the connection, and not of the peer. A healthy peer may
/// close an idle connection, or stop taking new HTTP/2 streams on one, just as a request is sent.
fn is_connection_at_fault(progress: Progress, error: &Error) -> bool {
    let may_have_been_closing = match progress {
        Progress::NotConnected => false,
        Progress::NewConnection => was_refused(error),
        Progress::ReusedConnection => true,
    };
    let timed_out = gateway_status(error) == Some(504);
    may_have_been_closing && !timed_out
}

/// Logs that the peer at `address` has failed a request.
pub(super) fn log_failure(balancer: &LoadBalancer, address: SocketAddr, request: &Request, error: &Error) {
    // The full text of an error may quote headers, which can be secret. So only a failed TLS handshake is
    // logged with its cause, and any other error is logged by its type alone.
    let cause = match &error.etype {
        ErrorType::TLSHandshakeFailure | ErrorType::InvalidCert => {
            format!("TLS fails: {}", error.root_cause().to_string().trim())
        }
        kind => kind.as_str().into(),
    };
    log::error!("upstream {} at {address}: {cause}, for {}", balancer.conf.name, summarize(request));
}

/// Describes a request for the error log. The query is left out, because it may hold a secret.
fn summarize(request: &Request) -> String {
    let head = request.head();
    format!("{} {}", head.method, String::from_utf8_lossy(Target::of(head).path))
}
