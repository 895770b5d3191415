//! Deciding who is to blame when an attempt fails: the peer, the client, this host or a stale connection.
//!
//! Only a failure of the peer's own counts toward `max_fails`. Otherwise one slow client, or a moment without
//! file descriptors, could take every healthy peer out of use.
//!
//! An *attempt* sends the request to one *peer*, which is one IP address and port of one of an upstream's
//! servers.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use pingora::{Error, ErrorType};
use shmeter_pingora::request::failure::{Blame, Shortage, explained, find_cause, was_disconnected};

use super::peer::Peer;
use super::retry::Progress;
use crate::http::Request;
use crate::net::Address;

/// A peer that closes its connection after waiting this long for a request's body may just have timed the
/// client out.
const SLOW_UPLOAD: Duration = Duration::from_secs(1);

/// Records an attempt at `peer` that failed before the head of a final response arrived, and returns who is
/// to blame. This corrects `error` if it names the wrong party.
pub(super) fn record_failure(
    request: &mut Request,
    peer: &Peer,
    progress: Progress,
    error: &mut Error,
) -> Blame {
    let awaits_client = progress != Progress::NotConnected && !request.session.is_body_done();
    if awaits_client && error.etype == ErrorType::ReadTimedout {
        // The peer cannot be expected to answer before it has the body. `as_down` blames the client.
        error.as_down();
    }
    if Shortage::of(error).is_some() && !is_local_shortage(error, peer.address) {
        let words = "this host has no address from which to reach the server";
        *error = *explained(ErrorType::ConnectNoRoute, words).into_up();
    }

    let blame = match Blame::before_response(error, progress == Progress::ReusedConnection) {
        Blame::Server if is_http2_connection_closing(progress, error) => Blame::StaleConnection,
        blame => blame,
    };
    let now = Instant::now();
    request.info.fail_attempt(error, blame, now);

    let is_slow_upload = awaits_client && request.info.attempt_duration(now) >= SLOW_UPLOAD;
    let may_have_timed_client_out = is_slow_upload && was_disconnected(error);
    if blame == Blame::Server && !may_have_timed_client_out {
        peer.record_failure();
    }
    blame
}

/// Returns whether an HTTP/2 request has failed only because its connection was coming to an end.
fn is_http2_connection_closing(progress: Progress, error: &Error) -> bool {
    // A reset is about one request, so it shows that the connection was alive.
    let was_reset = find_cause::<h2::Error>(error).is_some_and(h2::Error::is_reset);
    progress == Progress::ReusedConnection && error.etype == ErrorType::H2Error && !was_reset
}

/// Returns whether `error`, from talking to `address`, means that this host has run out of something.
pub(super) fn is_local_shortage(error: &Error, address: Address) -> bool {
    match Shortage::of(error) {
        Some(Shortage::Ports) => !address.as_ip().is_some_and(has_no_source_address),
        Some(Shortage::Descriptors | Shortage::Memory) => true,
        None => false,
    }
}

/// Returns whether this host has no address from which to reach `address`, as when it has no IPv6.
///
/// Linux reports that with the same error as a shortage of ports. But it does not pass, so the peer must be
/// taken out of use. Connecting a UDP socket chooses a source address, takes no TCP port, and sends nothing.
fn has_no_source_address(address: SocketAddr) -> bool {
    let any: IpAddr =
        if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let connected = UdpSocket::bind((any, 0)).and_then(|socket| socket.connect(address));
    connected.is_err_and(|error| error.kind() == io::ErrorKind::AddrNotAvailable)
}
